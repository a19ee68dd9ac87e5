"""Whether the stellar fit finds the global minimum, on simulated knots drawn from the priors.

The rival is SciPy's differential evolution with a large population, restarted, on the same χ².
Usage: validate_search.py [two | five] [KNOTS] [FIRST SEED]
"""

import sys

import numpy as np
from knots import DISTANCE, REDSHIFT, TWO_METALLICITIES, draw_knot, observe
from scipy.optimize import differential_evolution
from threadpoolctl import threadpool_limits

from popsynth.spectra.masks import MaskOptions
from popsynth.stars import StellarModel
from popsynth.stars.best_fit import BestFit, find_best_fit
from popsynth.stars.fit import set_up


def costs(best: BestFit, x: np.ndarray) -> np.ndarray:
    """χ², plus the flux scale's prior, of candidates [m, parameter]."""
    return best.likelihood.evaluate(np.ascontiguousarray(x), np.zeros(len(x), int))[0]


def slow_minimum(best: BestFit, restarts: int = 3) -> float:
    """The least cost that 100,000 evaluations find, in each of several runs."""
    bounds = np.column_stack([best.likelihood.lower, best.likelihood.upper])
    options = {"popsize": 20, "maxiter": 500, "tol": 0, "atol": 1e-3, "polish": False, "updating": "deferred"}
    strategies = ("randtobest1bin", "best1bin", "currenttobest1bin")
    return min(
        differential_evolution(
            lambda x: costs(best, x.T),
            bounds,
            strategy=strategies[n % 3],
            recombination=0.9,
            seed=n,
            vectorized=True,
            **options,
        ).fun
        for n in range(restarts)
    )


def main(grid: str = "two", knots: str = "100", first: str = "0") -> None:
    """Count the knots whose fit is within 0.1 of the rival's, and not above the truth's χ²."""
    model, found, better = TWO_METALLICITIES if grid == "two" else StellarModel(), 0, 0
    for seed in range(int(first), int(first) + int(knots)):
        bursts = draw_knot(model, np.random.default_rng(seed))
        problem = set_up(observe(bursts, seed), REDSHIFT, DISTANCE, 1, model, MaskOptions(), ())
        best = find_best_fit(problem)
        light = problem.forward.rest_spectra(
            np.array([(b.age, b.metallicity, b.ebv) for b in bursts]), np.array([b.mass for b in bursts])
        )
        used = [o.spectrum.select(o.used) for o in problem.observations]
        truth = sum(np.sum(((s.flux - light.observe(s).sum(axis=0)) / s.error) ** 2) for s in used)
        excess = costs(best, best.minima[:1])[0] - slow_minimum(best)
        found, better = found + (excess < 0.1 and best.chi2 <= truth), better + (excess < -0.1)
        if excess >= 0.1 or best.chi2 > truth:
            print(
                f"seed {seed}: {excess:+.2f} from the rival, {best.chi2 - truth:+.2f} from the truth",
                flush=True,
            )
    print(f"{grid} metallicities: the minimum in {found} of {knots}; the rival missed it in {better}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
