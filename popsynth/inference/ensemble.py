"""Posteriors with one mode, by emcee's ensemble sampler."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from popsynth.core.units import Array
from popsynth.inference.convergence import Convergence, diagnose

SAMPLES = 2000  # kept of every posterior


@dataclass(frozen=True)
class Posterior:
    """Samples [SAMPLES, parameters] in random order, and how far they can be trusted."""

    samples: Array
    convergence: Convergence


def sample_ensemble(
    log_probability: Callable[[Array], Array],
    best: ArrayLike,
    scale: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    rng: np.random.Generator,
    *,
    max_steps: int = 6400,
) -> Posterior:
    """Sample within the bounds, doubling the run until its second half converges or `max_steps` is reached.

    `log_probability` maps points [m, n] to [m], and sees only points within the bounds. Walkers start
    around `best`, spread by `scale`: a rough error per parameter.
    """
    import emcee  # slow to import

    centre, spread = np.asarray(best, dtype=float), np.asarray(scale, dtype=float)
    low, high = np.full(centre.shape, lower), np.full(centre.shape, upper)

    def bounded(standardised: Array) -> Array:
        points = centre + spread * standardised
        inside = np.all((points >= low) & (points <= high), axis=1)
        values = np.full(len(points), -np.inf)
        if inside.any():
            values[inside] = log_probability(points[inside])
        return values

    walkers = max(48, 6 * centre.size)
    box = np.maximum((low - centre) / spread, -1), np.minimum((high - centre) / spread, 1)
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = emcee.EnsembleSampler(walkers, centre.size, bounded, moves=moves, vectorize=True)
    state = emcee.State(
        rng.uniform(*box, (walkers, centre.size)),
        random_state=np.random.RandomState(rng.integers(2**32)).get_state(),
    )
    steps = min(400, max_steps)
    while True:
        state = sampler.run_mcmc(state, steps - sampler.iteration, skip_initial_state_check=True)
        chains = sampler.get_chain(discard=steps // 2)
        convergence = diagnose(chains)
        if convergence.converged or steps >= max_steps:
            flat = chains.reshape(-1, centre.size)
            return Posterior(centre + spread * rng.choice(flat, SAMPLES, len(flat) < SAMPLES), convergence)
        steps = min(2 * steps, max_steps)
