"""Whether the comparison of histories counts the bursts, on simulated FUV + optical knots at S/N 20.

Bursts are drawn within each history's ages, and knots are kept if every burst gives 15% of the light
somewhere and the ages differ threefold.
Usage: validate_counts.py [default | sirressi2022] [KNOTS OF EACH KIND] [FIRST SEED]
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
from knots import DISTANCE, REDSHIFT, draw_knot, observe
from threadpoolctl import threadpool_limits

from popsynth.feedback.comparison import compare_models
from popsynth.stars import Burst, StellarModel
from popsynth.stars.comparison import standard_histories


def distinct_bursts(model: StellarModel, rng: np.random.Generator) -> list[Burst]:
    """Draw until a knot qualifies. The light is the continuum's, smoothed over 51 pixels."""
    while True:
        bursts = draw_knot([population.age for population in model.populations], rng)
        if np.all(np.diff(np.log(sorted(burst.age for burst in bursts))) >= np.log(3)):
            light = np.array(
                [np.concatenate([s.error for s in observe([b], 0, noise=False)]) for b in bursts]
            )
            if np.all((light / light.sum(axis=0)).max(axis=1) >= 0.15):
                return bursts


def main(method: Any = "default", knots: str = "100", first: str = "100") -> None:
    """Print the confusion table, after each knot's evidences."""
    histories, counts = standard_histories(model := StellarModel(method=method)), Counter[tuple[str, str]]()
    for seed in range(int(first), int(first) + int(knots)):
        for number, truth in enumerate(list(histories)[:3]):
            bursts = distinct_bursts(histories[truth], np.random.default_rng([seed, number]))
            result = compare_models(
                observe(bursts, 3 * seed + number), REDSHIFT, distance=DISTANCE, model=model, seed=seed
            )
            counts[truth, chosen := result.meta["comparison"]["preferred"]] += 1
            table = result.tables["comparison/table"]
            print(
                truth,
                chosen,
                *(np.round(table[key].value, 1) for key in ("log_evidence", "chi2")),
                flush=True,
            )
    for truth in list(histories)[:3]:
        print(f"{truth:14}", *(f"{chosen} {counts[truth, chosen]:3}  " for chosen in histories))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
