"""The feedback of fitted stellar populations, sample by sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u

from popsynth.core.errors import InputError
from popsynth.core.estimate import Estimate
from popsynth.core.result import Result
from popsynth.core.units import Array, value_in
from popsynth.models import FEEDBACK_UNITS, Grid, burst_feedback

PER_POPULATION = ("q_h", "l_bol", "p_wind", "p_sn", "e_wind", "e_sn")
_HISTORY_SAMPLES = 200
_HISTORY_STEPS = 160


def stellar_feedback(result: Result, max_age: u.Quantity = 40 * u.Myr) -> Result:
    """`feedback.*` of the stars younger than `max_age`, each population's own, and their history.

    It needs only `result`, which may have been read from a file. Replace old values by `result | new`.
    """
    cut = float(value_in(max_age, u.Myr, "max_age"))
    if not cut > 0:
        raise InputError(f"max_age is {max_age}. Give a positive age.")
    if "stars/components/mass" not in result.arrays:
        raise InputError(
            "this result has no stellar masses. Feedback needs a fit to flux-calibrated spectra."
        )
    stars = result.meta["stars"]
    populations = [
        _Population(result, n, settings) for n, settings in enumerate(stars["populations"], start=1)
    ]
    if stars.get("old") and stars["old"]["age"][0] < cut:
        populations.append(_Population(result, 0, stars["old"]))
    names = [name for name in FEEDBACK_UNITS if all(name in p.grid.feedback for p in populations)]
    found = Result()
    if missing := [name for name in FEEDBACK_UNITS if name not in names]:
        lacking = ", ".join(missing) if names else "feedback"
        found.notes["feedback.missing"] = f"The grid has no {lacking} tables, so those values are not given."
    if not names:
        return found

    def add(prefix: str, own: list[_Population], age: float, wanted: Sequence[str]) -> None:
        fitted, allowed = ([p.feedback(age, allowed=choice) for p in own] for choice in (False, True))
        for name in wanted:
            values, most = (np.sum([each[name] for each in parts], axis=0) for parts in (fitted, allowed))
            estimate = Estimate(values[0], values[1:], FEEDBACK_UNITS[name])
            found.estimates[f"{prefix}.{name}"] = estimate.or_upper_limit(np.median(most))

    add("feedback", populations, cut, names)
    for population in populations:
        add(
            f"feedback.{population.name}",
            [population],
            np.inf,
            [n for n in population.grid.feedback if n in PER_POPULATION],
        )

    oldest = max(population.ages.max() for population in populations)
    lookback = np.r_[0, np.geomspace(0.05, oldest, _HISTORY_STEPS)]
    past = [population.feedback(lookback=lookback) for population in populations]
    found.arrays["feedback/history/lookback"] = lookback * u.Myr
    for name in set(names) & set(PER_POPULATION):
        total = np.sum([values[name] for values in past], axis=0)
        bands = np.percentile(total[:, 1:] if total.shape[1] > 1 else total, [16, 50, 84], axis=1)
        found.arrays[f"feedback/history/{name}"] = np.vstack([total[:, 0], bands]) * FEEDBACK_UNITS[name]
    method = f"Feedback is summed over the stars younger than {cut:g} Myr, sample by sample."
    found.meta["feedback"] = {"max_age_myr": cut, "imf": result.meta["stars"]["imf"], "method": method}
    return found


class _Population:
    """One fitted population: arrays [best fit and samples, component], and its feedback tables."""

    def __init__(self, result: Result, number: int, settings: dict[str, Any]) -> None:
        self.name = f"pop{number}" if number else "old"
        own = result.arrays["stars/components/population"] == number
        self.ages, self.metallicities, self.masses = (
            np.asarray(result.arrays[f"stars/components/{key}"])[:, own]
            for key in ("age", "metallicity", "mass")
        )
        # Results of the first release do not hold what the data allow.
        self.allowed = np.asarray(
            result.arrays.get("stars/components/allowed_mass", result.arrays["stars/components/mass"])
        )[:, own]
        self.constant, self.youngest = settings["history"] == "constant", settings["age"][0]
        prefix = f"stars/grid{settings['grid']}/"
        tables = {
            k.removeprefix(prefix): np.asarray(v) for k, v in result.arrays.items() if k.startswith(prefix)
        }
        ages, metallicities = tables.pop("age"), tables.pop("metallicity")
        no_light: Any = np.empty(0)
        self.grid = Grid(
            "stored", ages, metallicities, no_light, no_light, no_light, None, None, ages, tables
        )

    def feedback(
        self, cut: float = np.inf, lookback: Array | None = None, allowed: bool = False
    ) -> dict[str, Array]:
        """Of the stars younger than `cut`, per row; or [time, row], as it was at each `lookback` time.

        With `allowed`, absent stars have the most mass that the data allow.
        """
        masses = (self.allowed if allowed else self.masses)[
            : None if lookback is None else _HISTORY_SAMPLES + 1
        ]
        rows = slice(len(masses))
        now = self.ages[rows]
        ages = now if lookback is None else now - lookback[:, None, None]
        if self.constant:
            ages = np.minimum(ages, cut)
            masses = masses * np.maximum(ages, 0) / now
        else:  # an age that sits on the cut counts if its range lies below the cut
            masses = masses * ((ages > 0) & (ages <= cut * (1 + 1e-6)) & (self.youngest < cut))
        born = np.maximum(ages, self.grid.feedback_ages[0]) if lookback is not None else ages
        grid = (
            self.grid
            if lookback is None
            else replace(
                self.grid, feedback={n: t for n, t in self.grid.feedback.items() if n in PER_POPULATION}
            )
        )
        values = burst_feedback(grid, born, self.metallicities[rows], masses, self.constant)
        return {name: value.sum(axis=-1) for name, value in values.items()}
