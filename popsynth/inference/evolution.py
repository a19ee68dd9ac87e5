"""Differential evolution whose members are relaxed to a local minimum before they compete."""

from collections.abc import Callable

import numpy as np

from popsynth.core.units import Array

_CROSSOVER = 0.7


def evolve(
    relax: Callable[[Array], tuple[Array, Array]],
    members: Array,
    lower: Array,
    upper: Array,
    generations: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """DE/rand/1/bin (Storn & Price 1997) on `members` [problem, member, parameter].

    `relax` takes such an array, and returns it improved, with its costs [problem, member]; so does this.
    """
    members, cost = relax(members)
    size = members.shape[1]
    for _ in range(generations):
        base, plus, minus = (members[:, rng.permutation(size)] for _ in range(3))
        mutant = base + rng.uniform(0.5, 1, (*cost.shape, 1)) * (plus - minus)
        mutant = np.where(
            (mutant < lower) | (mutant > upper), rng.uniform(lower, upper, mutant.shape), mutant
        )
        trial, trial_cost = relax(np.where(rng.random(members.shape) < _CROSSOVER, mutant, members))
        better = trial_cost < cost
        members[better], cost[better] = trial[better], trial_cost[better]
    return members, cost
