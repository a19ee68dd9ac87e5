"""A recovery test on a user's own target: simulate its best fit, refit, and count."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table

from popsynth.core.errors import InputError
from popsynth.core.progress import track
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.feedback.stellar import stellar_feedback
from popsynth.spectra.masks import MaskOptions
from popsynth.stars import Band, StellarModel
from popsynth.stars.best_fit import BestFit, find_best_fit
from popsynth.stars.fit import Errors, add_errors
from popsynth.stars.problem import Problem, set_up

_TESTED = (
    "age",
    "metallicity",
    "ebv",
    "mass",
    "light_weighted_age",
    "q_h",
    "p_wind",
    "p_sn",
    "e_wind",
    "e_sn",
)


def recovery_test(
    spectra: Any,
    redshift: float,
    *,
    distance: u.Quantity | None = None,
    magnification: float = 1.0,
    model: StellarModel = StellarModel(),
    masks: MaskOptions = MaskOptions(),
    photometry: Sequence[Band] = (),
    errors: Errors = "posterior",
    trials: int = 30,
    max_age: u.Quantity = 40 * u.Myr,
    seed: int = 0,
) -> Result:
    """Refit `trials` simulations of the best fit, with the target's bins, masks and fitted errors.

    Arguments as in `fit_stars`. The table `recovery/table` gives each quantity's truth, the median and
    scatter of the recovered medians, their bias, and how often the 68% and 95% intervals held it.
    """
    if trials < 2 or errors == "none":
        raise InputError("a recovery test needs errors, and at least two trials.")

    def summarised(best: BestFit, kind: Errors, trial: int) -> Result:
        result = add_errors(best, kind, seed + trial)[0]
        return result | stellar_feedback(result, max_age) if "stars.mass" in result else result

    best = find_best_fit(
        set_up(spectra, redshift, distance, magnification, model, masks, photometry),
    )
    truth, rng = summarised(best, "none", 0), random_stream(seed, "recovery")
    names = [name for name in truth if name.split(".")[-1] in _TESTED and not name.startswith("feedback.pop")]
    percentiles = np.empty((trials, len(names), 5))
    for trial in track(range(trials), "Refitting simulations"):
        refit = summarised(find_best_fit(_simulated(best, truth, rng)), errors, trial + 1)
        if refit.meta["stars"]["errors"] == "none":
            raise InputError("a recovery test needs a free parameter. Give one a range.")
        percentiles[trial] = [np.percentile(refit[name].samples, [2.5, 16, 50, 84, 97.5]) for name in names]

    true, medians = (
        np.array([0 if truth[name].limit else truth[name].best for name in names]),
        percentiles[..., 2],
    )
    table = Table({"name": names, "unit": [str(truth[name].unit) for name in names], "truth": true})
    table["recovered"], table["scatter"] = np.median(medians, axis=0), medians.std(axis=0)
    table["bias"] = table["recovered"] - true
    for column, low, high in (("coverage_68", 1, 3), ("coverage_95", 0, 4)):
        table[column] = np.mean(
            (percentiles[..., low] <= true * (1 + 1e-9)) & (true * (1 - 1e-9) <= percentiles[..., high]),
            axis=0,
        )
    method = f"The best fit was simulated {trials} times with the target's fitted errors, and refitted."
    found = Result(tables={"recovery/table": table}, meta={"recovery": {"trials": trials, "method": method}})
    if missed := [name for name, share in zip(names, table["coverage_95"], strict=True) if share < 0.7]:
        found.notes["recovery.missed"] = (
            f"In simulations of the best fit, the 95% intervals often miss: {', '.join(missed)}. "
            "That is expected of a value at a bound, or of a population that the data do not need."
        )
    return found


def _simulated(best: BestFit, truth: Result, rng: np.random.Generator) -> Problem:
    """The same problem, with the model of `truth` and a draw of the fitted errors in place of the data."""
    problem, observations, bands = best.problem, [], []
    for s, (observation, noise) in enumerate(zip(problem.observations, best.conditions.noise, strict=True)):
        flux = np.array(truth.arrays[f"stars/spectrum{s + 1}/stellar"])
        flux[observation.used] += noise.covariance.draw(rng)
        observations.append(replace(observation, spectrum=observation.spectrum.replace(flux=flux)))
    for number, band in enumerate(problem.bands):
        flux = rng.normal(truth.tables["stars/photometry"]["model"][number], band.error)
        bands.append(band if band.is_limit else replace(band, flux=flux))
    return replace(problem, observations=observations, bands=bands)
