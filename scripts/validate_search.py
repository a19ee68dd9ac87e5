"""Whether the stellar fit finds the global minimum, on simulated knots of three bursts.

The rivals minimise the same cost: SciPy's differential evolution, and our own search with 300 members.
Usage: validate_search.py [default | paper] [KNOTS] [FIRST SEED]
"""

import sys

import numpy as np
from knots import DISTANCE, REDSHIFT, TWO_METALLICITIES, draw_knot, observe
from scipy.optimize import differential_evolution
from threadpoolctl import threadpool_limits

from popsynth.spectra.masks import MaskOptions
from popsynth.stars import StellarModel
from popsynth.stars.best_fit import find_best_fit
from popsynth.stars.problem import set_up
from popsynth.stars.search import Search


def scipy_minimum(search: Search, size: int) -> float:
    """The least cost that about 100,000 evaluations find."""
    options = {"popsize": 15, "maxiter": 500, "tol": 0, "polish": False, "updating": "deferred"}
    return differential_evolution(
        lambda z: search.cost(z.T),
        [(-4, 4)] * size,
        strategy="randtobest1bin",
        recombination=0.9,
        seed=0,
        vectorized=True,
        **options,
    ).fun


def main(method: str = "default", knots: str = "100", first: str = "0") -> None:
    """Print how far each fit's cost lies above the better rival's."""
    model, excess = StellarModel() if method == "default" else TWO_METALLICITIES, []
    for seed in range(int(first), int(first) + int(knots)):
        rng = np.random.default_rng(seed)
        bursts = draw_knot([p.age for p in model.populations], rng)
        best = find_best_fit(set_up(observe(bursts, seed), REDSHIFT, DISTANCE, 1, model, MaskOptions(), ()))
        search = Search(best.likelihood, rng)
        rivals = search.run(members=300)[1][0], scipy_minimum(search, best.coordinates.size)
        excess.append(search.cost(best.coordinates[None])[0] - np.array(rivals))
    worst, rival = np.max(excess, axis=1), np.sum(np.array(excess)[:, 1] < -1)
    print(
        f"Of {knots}, {np.sum(worst < 0.1)} are within 0.1 of the minimum, and {np.sum(worst < 1)} within 1."
    )
    print(f"The worst miss is by {worst.max():.1f}. SciPy misses by over 1 in {rival}.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
