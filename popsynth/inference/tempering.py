"""Posteriors with many modes, and their evidence, on the unit cube.

Particles cool from the uniform distribution to the posterior (sequential Monte Carlo: Del Moral et al. 2006),
and teach a mixture its shape as they go. That mixture then proposes jumps for independent Metropolis
chains, which give the samples and the test of convergence; its importance weights give the evidence.
Steps along differences of particles (ter Braak 2006) reach where it is poor. All this happens in z = Φ⁻¹(u),
which has no walls.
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
from popsynth.inference.proposal import Mixture, distinct_count
from popsynth.inference.resampling import systematic_indices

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
        """A local step and some jumps. Gives the states, the share that jumped, and the ln weights."""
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
    """Sample `density`. `modes` [m, n] are known peaks, kept even if too narrow for cooling to find.

    Rounds of chains, each with a better proposal, run until they converge or `effort` is spent.
    """
    size = modes.shape[1]
    walk = _Walk(density, size, rng)
    particles, warm, mixture = _cool(walk)
    walk.use(mixture, particles)
    strays, peaks = _neglected(walk, modes, particles)
    chains = np.vstack([rng.choice(particles, 3 * _CHAINS), strays])
    seen, history, weights = [particles], [], []
    for number in track(range(1 + math.ceil(_ROUNDS * effort)), "Sampling the posterior"):
        training = rng.permutation(np.vstack(seen))[:_TRAINING, :size]
        count = int(np.clip(distinct_count(training) / (8 * size), _COMPONENTS / 4, _COMPONENTS))
        fresh = Mixture.around(training, count, rng).refitted(training, 10)
        walk.use(Mixture.blend([fresh, mixture, warm, peaks], [0.55, 0.33, 0.08, 0.04]), chains)
        mixture = fresh
        if not number:  # a wide, short round that only teaches
            for _ in range(_STEPS // 2):
                seen.append(chains := walk.step(chains, training, 1.0, _JUMPS // 2)[0])
            chains = rng.choice(chains, _CHAINS, replace=False)
            continue
        for _ in range(_STEPS):
            chains, _, weight = walk.step(chains, training, 1.0, _JUMPS)
            seen.append(chains)
            history.append(chains)
            weights.append(weight)
        convergence = diagnose(np.array(history)[..., : size + 1])
        if convergence.converged and convergence.effective_samples >= _WANTED * effort:
            break
    means = logsumexp(np.concatenate(weights), axis=0) - math.log(len(weights) * _JUMPS)
    evidence = logsumexp(means) - math.log(_CHAINS)
    error = np.exp(means - evidence).std() / math.sqrt(_CHAINS - 1)
    samples = rng.permutation(np.vstack(history))[:SAMPLES]
    return Tempered(
        ndtr(samples[:, :size]), samples[:, size + 2 :], float(evidence), float(error), convergence
    )


def _neglected(walk: _Walk, modes: Array, particles: Array) -> tuple[Array, Mixture]:
    """Chains in those `modes` that the proposal most neglects, and a mixture that covers them."""
    size = walk.size
    chains = walk.states(ndtri(np.clip(np.resize(modes, (max(len(modes), _CHAINS), size)), 0.01, 0.99)))
    visited = []
    for step in range(70):
        if step == 20:  # of those that are as high as the particles
            high = chains[:, size] > np.percentile(particles[:, size], 5)
            chains = chains[np.lexsort([chains[:, size] + chains[:, size + 1], high])[-_CHAINS:]]
        chains = walk.step(chains, particles, 1.0, 0)[0]
        visited.append(chains[:, :size])
    points = np.vstack(visited[20:])
    return chains, Mixture.around(points, _COMPONENTS // 2, walk.rng).refitted(points, 6)


def _cool(walk: _Walk) -> tuple[Array, Mixture, Mixture]:
    """Particles of the posterior, and mixtures fitted to the warm and the cold ones.

    Each half of the particles jumps by the other half's mixture. A mixture overrates the points that it was
    fitted to, so they would leave it too readily, and the smaller modes would empty.
    """
    rng, size, count = walk.rng, walk.size, _PARTICLES // 2
    halves = [walk.states(rng.standard_normal((4 * count, size))) for _ in range(2)]
    mixtures = warm = [Mixture.around(half[:, :size], _COMPONENTS // 2, rng) for half in halves]
    beta = 0.0
    while beta < 1:
        step = _cooling_step(np.vstack(halves)[:, size], 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        for n, half in enumerate(halves):
            weights = np.exp(step * (half[:, size] - half[:, size].max()))
            halves[n] = half[systematic_indices(weights, count, rng.random())]
        seen = list(halves)
        jumped = 0.0
        for _ in range(8):
            for own, other in ((0, 1), (1, 0)):
                mixtures = [
                    m.refitted(seen[n][:, :size], 2) if n == other else m for n, m in enumerate(mixtures)
                ]
                walk.use(mixtures[other], halves[own])
                halves[own], share, _ = walk.step(halves[own], halves[other], beta, 2)
                seen[own], jumped = np.vstack([seen[own], halves[own]]), jumped + share / 2
            if jumped > 0.7:
                break
        warm = mixtures if beta < _WARM else warm
    return np.vstack(halves), Mixture.blend(warm, [1, 1]), Mixture.blend(mixtures, [1, 1])


def _cooling_step(levels: Array, rest: float) -> float:
    """The longest step, up to `rest`, that keeps enough of the possible particles effective."""
    possible = levels[levels > -1e199] - levels.max()
    step = rest
    while (weights := np.exp(step * possible)).sum() ** 2 < _KEPT_SHARE * possible.size * (weights @ weights):
        step *= 0.8
    return step
