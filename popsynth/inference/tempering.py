"""Posteriors with many modes, and their evidence, by parallel tempering on the unit cube.

Independent ladders of chains swap states non-reversibly, and their temperatures are re-spaced so that all swaps
succeed equally often (Syed et al. 2022). Chains move by differences of past states (ter Braak & Vrugt 2008).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from popsynth.core.jit import kernel
from popsynth.core.progress import track
from popsynth.core.units import Array
from popsynth.inference.convergence import Convergence, diagnose
from popsynth.inference.ensemble import SAMPLES

# points [m, n] -> (ln density [m], values that go with each point [m, k])
Density = Callable[[Array], tuple[Array, Array]]

_LADDERS = 16
_RUNGS = 16
_ARCHIVE = 1024
_THIN = 4
_TUNING = (40, 60, 100, 200, 400)
_ROUND = 1000


@dataclass(frozen=True)
class Tempered:
    """Samples in random order, what the density returned with each, and ln ∫ density."""

    points: Array
    extras: Array
    log_evidence: float
    log_evidence_error: float
    convergence: Convergence


class _Ladders:
    def __init__(self, density: Density, groups: np.ndarray, rng: np.random.Generator) -> None:
        self._density, self._groups, self._rng = density, groups, rng
        points = rng.random((_RUNGS * _LADDERS * 8, groups.shape[1]))
        log_density, extras = density(points)
        order = np.argsort(-log_density)[: _RUNGS * _LADDERS]
        self.state = np.column_stack([points, log_density, extras])[order].reshape(_RUNGS, _LADDERS, -1)
        self.betas = np.r_[np.geomspace(1, 1e-4, _RUNGS - 1), 0]
        self._archive = rng.random((_RUNGS, _ARCHIVE, groups.shape[1]))
        self._step = 0

    def run(self, steps: int) -> tuple[Array, Array, Array]:
        size = self._groups.shape[1]
        cold, levels, refusals = [], [], np.zeros(_RUNGS - 1)
        trial, inside = np.empty((_RUNGS * _LADDERS, size)), np.empty(_RUNGS * _LADDERS, np.int64)
        for _ in range(steps):
            count = _propose(self.state, self._archive, self._groups, self._rng, trial, inside)
            log_density, extras = self._density(trial[:count])
            _advance(
                self.state,
                trial,
                inside,
                log_density,
                extras,
                self.betas,
                self._step % 2,
                self._rng,
                refusals,
            )
            self._step += 1
            if not self._step % _THIN:
                start = self._step // _THIN * _LADDERS % _ARCHIVE
                self._archive[:, start : start + _LADDERS] = self.state[..., :size]
                cold.append(self.state[0].copy())
                levels.append(self.state[..., size].copy())
        return np.array(cold), np.array(levels), refusals / (steps * _LADDERS)

    def respace(self, refusals: Array) -> None:
        barrier = np.r_[0, np.cumsum(refusals + 1e-3)]
        floor = self.betas[-2] / 10
        logs = np.interp(np.linspace(0, barrier[-1], _RUNGS), barrier, np.log(self.betas + floor))
        self.betas = np.r_[1, np.exp(logs[1:-1]) - floor, 0]


def sample_tempered(
    density: Density, groups: np.ndarray, rng: np.random.Generator, effort: float = 1.0
) -> Tempered:
    ladders = _Ladders(density, groups, rng)
    for steps in _TUNING:
        ladders.respace(ladders.run(steps)[2])
    size = groups.shape[1]
    runs = []
    for _ in track(range(math.ceil(6 * effort)), "Sampling the posterior"):
        runs.append(ladders.run(_ROUND))
        cold, levels = (np.concatenate([run[part] for run in runs]) for part in range(2))
        convergence = diagnose(cold[..., :size])
        if convergence.converged:
            break
    ratios = logsumexp(-np.diff(ladders.betas)[:, None] * levels[:, 1:], axis=0) - math.log(len(levels))
    evidence = np.sum(logsumexp(ratios, axis=1) - math.log(_LADDERS))
    samples = rng.choice(cold.reshape(-1, cold.shape[-1]), SAMPLES, replace=False)
    error = ratios.sum(axis=0).std() / math.sqrt(_LADDERS)
    return Tempered(samples[:, :size], samples[:, size + 1 :], float(evidence), float(error), convergence)


@kernel
def _propose(
    state: Array,
    archive: Array,
    groups: np.ndarray,
    rng: np.random.Generator,
    trial: Array,
    inside: np.ndarray,
) -> int:
    rungs, ladders, size = state.shape[0], state.shape[1], trial.shape[1]
    count = 0
    for rung in range(rungs):
        for ladder in range(ladders):
            a, b = int(rng.random() * archive.shape[1]), int(rng.random() * archive.shape[1])
            kind, group = rng.random(), int(rng.random() * groups.shape[0])
            gamma = min(1.3 * math.exp(-2.5 * rng.random()), 1.0) * (0.6 if kind < 0.4 else 1.0)
            allowed = True
            for i in range(size):
                value = state[rung, ladder, i]
                if rung == rungs - 1:
                    value = rng.random()
                elif kind < 0.4 or (groups[group, i] if kind < 0.7 else rng.random() < 0.25):
                    value += gamma * (archive[rung, a, i] - archive[rung, b, i])
                trial[count, i] = value
                allowed &= 0 < value < 1
            inside[count] = rung * ladders + ladder
            count += allowed
    return count


@kernel
def _advance(
    state: Array,
    trial: Array,
    inside: np.ndarray,
    log_density: Array,
    extras: Array,
    betas: Array,
    parity: int,
    rng: np.random.Generator,
    refusals: Array,
) -> None:
    ladders, size = state.shape[1], trial.shape[1]
    for k in range(log_density.size):
        rung, ladder = inside[k] // ladders, inside[k] % ladders
        if betas[rung] == 0 or math.log(rng.random()) < betas[rung] * (
            log_density[k] - state[rung, ladder, size]
        ):
            for i in range(size):
                state[rung, ladder, i] = trial[k, i]
            state[rung, ladder, size] = log_density[k]
            for i in range(extras.shape[1]):
                state[rung, ladder, size + 1 + i] = extras[k, i]
    for rung in range(betas.size - 1):
        for ladder in range(ladders):
            gain = (betas[rung] - betas[rung + 1]) * (
                state[rung + 1, ladder, size] - state[rung, ladder, size]
            )
            chance = 1.0 if gain >= 0 else math.exp(gain) if gain < 0 else 0.0
            refusals[rung] += 1 - chance
            if rung % 2 == parity and rng.random() < chance:
                for i in range(state.shape[2]):
                    state[rung, ladder, i], state[rung + 1, ladder, i] = (
                        state[rung + 1, ladder, i],
                        state[rung, ladder, i],
                    )
