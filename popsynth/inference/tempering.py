"""Posteriors with many modes, and their evidence, on the unit cube.

Particles cool from the uniform distribution to the posterior (sequential Monte Carlo: Del Moral et al. 2006),
and teach a mixture its shape as they go. That mixture then proposes jumps for independent Metropolis
chains, which give the samples and the test of convergence; its importance weights give the evidence. Steps along
differences of particles (ter Braak 2006) reach where it is poor. All this happens in z = Φ⁻¹(u), without walls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from popsynth.core.jit import kernel
from popsynth.core.progress import track
from popsynth.core.units import Array
from popsynth.inference.convergence import Convergence, diagnose
from popsynth.inference.ensemble import SAMPLES
from popsynth.inference.proposal import Mixture

# points [m, n] -> (ln density [m], values that go with each point [m, k]). It may be an unbiased estimate.
Density = Callable[[Array], tuple[Array, Array]]

_PARTICLES = 1024
_COMPONENTS = 16
_TRAINING = 6000
_KEPT_SHARE = 0.3  # of the effective particles, at each step of cooling
_WARM = 0.25  # the proposal keeps a mixture from about this inverse temperature, as a safety net
_CHAINS = 32
_JUMPS = 11  # per local step of a chain
_STEPS = 128  # in a round
_ROUNDS = 12
_WANTED = 400  # effective samples
_BATCH = 512


@dataclass(frozen=True)
class Tempered:
    """Samples in random order, what the density returned with each, and ln ∫ density."""

    points: Array
    extras: Array
    log_evidence: float
    log_evidence_error: float
    convergence: Convergence


class _Walk:
    """Metropolis moves. A state is a row: z, ln density, ln(normal density / proposal density), extras."""

    def __init__(self, density: Density, size: int, rng: np.random.Generator) -> None:
        self._density, self.size, self.rng = density, size, rng
        self.proposal = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    def states(self, z: Array) -> Array:
        parts = []
        for part in np.array_split(z, -(-len(z) // _BATCH)):
            log_density, extras = self._density(np.clip(ndtr(part), 1e-12, 1 - 1e-12))
            parts.append(np.column_stack([part, np.fmax(log_density, -1e200), self._ratio(part), extras]))
        return np.vstack(parts)

    def use(self, proposal: Mixture, states: Array) -> None:
        self.proposal = proposal
        states[:, self.size + 1] = self._ratio(states[:, : self.size])

    def step(self, states: Array, others: Array, beta: float, jumps: int) -> tuple[Array, float, Array]:
        """One local step and some jumps. Gives the states, the share that jumped, and the jumps' ln weights."""
        rng, count, size = self.rng, len(states), self.size
        moved = rng.random((count, size)) < rng.choice([1.5 / size, 0.35, 1], (count, 1))
        reach = np.exp(rng.uniform(-2, 0.3, (count, 1))) / np.sqrt(
            np.maximum(moved.sum(axis=1, keepdims=True), 1)
        )
        a, b = others[rng.integers(len(others), size=(2, count)), :size]
        trials = self.states(
            np.vstack([states[:, :size] + moved * reach * (a - b), self.proposal.draw(count * jumps, rng)])
        )
        options = np.vstack([states, trials]).reshape(jumps + 2, count, -1)
        tempered = beta * options[..., size]
        local = tempered[:2] - 0.5 * np.sum(options[:2, :, :size] ** 2, axis=-1)
        weights = tempered + options[..., size + 1]
        chosen = _accept(local[1] - local[0], weights, rng.standard_exponential((jumps + 1, count)))
        return options[chosen, np.arange(count)], float(np.mean(chosen > 1)), weights[2:]

    def _ratio(self, z: Array) -> Array:
        return -0.5 * (
            np.einsum("ij,ij->i", z, z) + self.size * math.log(2 * math.pi)
        ) - self.proposal.log_density(z)


@kernel
def _accept(local_gain: Array, weights: Array, allowance: Array) -> np.ndarray:
    """Which option each chain ends on: 0 is its state, 1 its local step, and the rest its jumps in turn."""
    chosen = np.empty(local_gain.size, np.int64)
    for chain in range(chosen.size):
        current = int(local_gain[chain] > -allowance[0, chain])
        for jump in range(2, len(weights)):
            if weights[jump, chain] - weights[current, chain] > -allowance[jump - 1, chain]:
                current = jump
        chosen[chain] = current
    return chosen


def sample_tempered(
    density: Density, modes: Array, rng: np.random.Generator, effort: float = 1.0
) -> Tempered:
    """Sample `density`. `modes` [m, n] are known peaks, which are kept even if too narrow for cooling to find.

    Rounds of chains, each with a better proposal, run until they converge or `effort` is spent.
    """
    size = modes.shape[1]
    walk = _Walk(density, size, rng)
    particles, warm, mixture = _cool(walk)
    seeds = walk.states(ndtri(np.clip(rng.choice(modes, _PARTICLES // 12), 0.01, 0.99)))
    for _ in range(30):
        seeds = walk.step(seeds, particles, 1.0, 0)[0]
    peaks = Mixture.around(seeds[:, :size], 3, rng).refitted(seeds[:, :size], 4)

    chains = np.vstack([rng.choice(particles, 4 * _CHAINS - 8), seeds[:8]])
    seen, history, weights = [particles], [], []
    for number in track(range(1 + math.ceil(_ROUNDS * effort)), "Sampling the posterior"):
        training = rng.permutation(np.vstack(seen))[:_TRAINING, :size]
        fresh = Mixture.around(training, _COMPONENTS, rng).refitted(training, 8)
        walk.use(Mixture.blend([fresh, mixture, warm, peaks], [0.55, 0.33, 0.08, 0.04]), chains)
        mixture = fresh
        if not number:  # a wide, short round that only teaches
            for _ in range(_STEPS // 3):
                seen.append(chains := walk.step(chains, training, 1.0, _JUMPS)[0])
            chains = rng.choice(chains, _CHAINS, replace=False)
            continue
        for _ in range(_STEPS):
            chains, _, weight = walk.step(chains, training, 1.0, _JUMPS)
            seen.append(chains)
            history.append(chains)
            weights.append(weight)
        kept = np.array(history)
        convergence = diagnose(kept[..., : size + 1])
        if convergence.converged and convergence.effective_samples >= _WANTED * effort:
            break
    means = logsumexp(np.concatenate(weights), axis=0) - math.log(len(weights) * _JUMPS)
    evidence = logsumexp(means) - math.log(_CHAINS)
    error = np.exp(means - evidence).std() / math.sqrt(_CHAINS - 1)
    samples = rng.choice(np.vstack(kept), SAMPLES, replace=False)
    return Tempered(
        ndtr(samples[:, :size]), samples[:, size + 2 :], float(evidence), float(error), convergence
    )


def _cool(walk: _Walk) -> tuple[Array, Mixture, Mixture]:
    """Particles of the posterior, and mixtures fitted to the warm and the cold ones."""
    rng, size = walk.rng, walk.size
    particles = walk.states(rng.standard_normal((4 * _PARTICLES, size)))
    mixture = warm = Mixture.around(particles[:, :size], _COMPONENTS, rng)
    beta = 0.0
    while beta < 1:
        levels = particles[:, size] - particles[:, size].max()
        step = _cooling_step(levels, 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        shares = np.cumsum(np.exp(step * levels))
        particles = particles[
            np.searchsorted(shares, (np.arange(_PARTICLES) + rng.random()) * shares[-1] / _PARTICLES)
        ]
        mixture = mixture.refitted(particles[:, :size], 3)
        warm = mixture if beta < _WARM else warm
        walk.use(mixture, particles)
        jumped = 0.0
        for _ in range(4):
            particles, share, _ = walk.step(particles, particles, beta, 2)
            if (jumped := jumped + share) > 0.8:
                break
    return particles, warm, mixture


def _cooling_step(levels: Array, rest: float) -> float:
    """The longest step, up to `rest`, that keeps enough of the possible particles effective."""
    possible = levels[levels > -1e199]
    step = rest
    while (weights := np.exp(step * possible)).sum() ** 2 < _KEPT_SHARE * possible.size * (weights @ weights):
        step *= 0.8
    return step
