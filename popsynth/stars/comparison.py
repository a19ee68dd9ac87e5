"""The same data under several star-formation histories."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from popsynth.core.result import Result
from popsynth.stars.best_fit import Problem, find_best_fit
from popsynth.stars.fit import add_errors
from popsynth.stars.library import Library
from popsynth.stars.model import THREE_BURSTS, Population, StellarModel


def standard_histories(model: StellarModel) -> dict[str, StellarModel]:
    """One and two bursts, and a constant rate, over all of the model's ranges; and its own three bursts.

    A model with another number of populations gets three bursts in the default age ranges.
    """
    library = Library(model)
    bounds = library.bounds[[block.bursts is library.blocks[0].bursts for block in library.block_of]]
    age, metallicity, ebv = zip(bounds[..., 0].min(axis=0), bounds[..., 1].max(axis=0), strict=True)
    anything = Population(age, metallicity, ebv, grid=model.populations[0].grid)
    three = model.populations
    if [population.history for population in three] != ["burst"] * 3:
        anything = replace(anything, age=(min(age[0], 1), max(age[1], 100)))
        three = tuple(replace(anything, age=burst.age) for burst in THREE_BURSTS)
    histories = {
        "one_burst": (anything,),
        "two_bursts": (anything, anything),
        "three_bursts": three,
        "constant": (replace(anything, history="constant"),),
    }
    return {name: replace(model, populations=populations) for name, populations in histories.items()}


def fit_alike(problems: Mapping[str, Problem], seed: int) -> dict[str, Result]:
    """Posteriors of several models for the same bins, with one set of kinematics and noise scales.

    Both come from the best-fitting model: otherwise a poor model would hide its misfit in larger errors.
    """
    richest = max(problems, key=lambda name: problems[name].forward.library.count)
    fits = {richest: find_best_fit(problems[richest])}
    for name in (name for name in problems if name != richest):
        fits[name] = find_best_fit(problems[name], fits[richest].kinematics)
    noise = list(fits.values())[int(np.argmin([fit.chi2 for fit in fits.values()]))].variance_scales()
    return {name: add_errors(fits.pop(name), noise, "posterior", seed) for name in problems}
