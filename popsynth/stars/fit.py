"""Fit stellar populations to spectra and photometry."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from astropy import units as u

from popsynth.core.distance import luminosity_distance
from popsynth.core.errors import InputError, unknown_name
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import Array
from popsynth.spectra.masks import MaskOptions
from popsynth.stars.best_fit import BestFit, Problem, find_best_fit
from popsynth.stars.distinct import distinct_chances
from popsynth.stars.flags import prior_only, stellar_flags, unneeded_populations
from popsynth.stars.forward import ForwardModel, dilution
from popsynth.stars.library import Library
from popsynth.stars.model import Band, Population, StellarModel
from popsynth.stars.observations import prepare
from popsynth.stars.photometry import prepare_band
from popsynth.stars.summary import summarise
from popsynth.stars.uncertainty import refit_perturbed, sample_posterior

Errors = Literal["posterior", "monte-carlo", "none"]
MAX_SPECTRA = 20
MAX_BANDS = 100
MAX_REFITS = 2000
_METHODS = {
    "posterior": "Intervals come from the posterior, sampled by tempering.",
    "monte-carlo": "Intervals come from refits of the data with added noise.",
    "none": "No errors were computed.",
}


def fit_stars(
    spectra: Any,
    redshift: float,
    *,
    distance: u.Quantity | None = None,
    magnification: float = 1.0,
    model: StellarModel = StellarModel(),
    masks: MaskOptions = MaskOptions(),
    photometry: Sequence[Band] = (),
    errors: Errors = "posterior",
    refits: int = 100,
    effort: float = 1.0,
    seed: int = 0,
) -> Result:
    """Fit `model` to one or more spectra, ours or specutils', that are free of Milky Way reddening.

    `distance` is the luminosity distance, by default that of the redshift. `refits` is the number of Monte
    Carlo refits, and `effort` multiplies the longest that the posterior may run. Gives `stars.*`.
    """
    if errors not in _METHODS:
        raise InputError(unknown_name("kind of errors", errors, _METHODS))
    if not 2 <= refits <= MAX_REFITS:
        raise InputError(f"refits is {refits}. Give 2 to {MAX_REFITS}.")
    problem = set_up(spectra, redshift, distance, magnification, model, masks, photometry)
    best = find_best_fit(problem)
    return add_errors(best, best.variance_scales(), errors, seed, refits=refits, effort=effort)


def set_up(
    spectra: Any,
    redshift: float,
    distance: u.Quantity | None,
    magnification: float,
    model: StellarModel,
    masks: MaskOptions,
    photometry: Sequence[Band],
) -> Problem:
    """Check the input, and bring the data to the bins that are fitted."""
    spectra = [_as_spectrum(s) for s in (spectra if isinstance(spectra, list | tuple) else [spectra])]
    if not 1 <= len(spectra) <= MAX_SPECTRA or len(photometry) > MAX_BANDS:
        raise InputError(f"the stellar fit takes 1 to {MAX_SPECTRA} spectra, and up to {MAX_BANDS} bands.")
    if not -0.01 < redshift < 30:
        raise InputError(f"redshift is {redshift}. Give one from −0.01 to 30.")
    calibrated = not all(s.normalised for s in spectra) or any(b.upper_limit is None for b in photometry)
    if calibrated:
        distance = luminosity_distance(redshift, distance)
    elif photometry or any(
        p.mass != Population.mass and not isinstance(p.mass, str) for p in model.populations
    ):
        raise InputError("normalised spectra set no masses. Remove the mass bounds and the upper limits.")
    library = Library(model)
    forward = ForwardModel(
        library, redshift, dilution(redshift, distance if calibrated else 1 * u.Mpc, magnification)
    )
    observations = [prepare(s, redshift, library.blocks[0].grid, model.max_snr, masks) for s in spectra]
    settings = {
        "distance_mpc": distance.value if calibrated and distance is not None else None,
        "magnification": magnification,
        "masks": asdict(masks),
    }
    return Problem(
        forward, observations, [prepare_band(band, forward) for band in photometry], calibrated, settings
    )


def add_errors(
    best: BestFit, variance_scale: Array, errors: Errors, seed: int, *, refits: int = 100, effort: float = 1.0
) -> Result:
    """Sample around a best fit, and put everything in a Result."""
    if not best.solution.masses.any():
        raise InputError("no positive amount of starlight fits these data. Check the fluxes and the masks.")
    likelihood = best.likelihood
    model, rng = likelihood.library.model, random_stream(seed, "stellar errors")
    unneeded = unneeded_populations(best, variance_scale, rng)
    if errors == "posterior" and model.is_mixture:
        errors = "monte-carlo"
    if not (
        np.any(likelihood.upper > likelihood.lower) or np.ptp(likelihood.library.mass_bounds, axis=1).any()
    ):
        errors = "none"  # every parameter is fixed
    samples = None
    if errors == "posterior":
        samples = sample_posterior(best, variance_scale, effort, rng)
    elif errors == "monte-carlo":
        samples = refit_perturbed(best, variance_scale, refits, rng)
    result = summarise(best, samples, variance_scale)
    if samples is not None and errors == "posterior":
        result.meta["stars"]["prior_only"] = prior_only(best, samples)
        result.meta["stars"]["distinct"] = distinct_chances(best, samples.solutions, rng)
    result.flags |= stellar_flags(best, samples, result, variance_scale, unneeded)
    if not best.problem.calibrated:
        result.flags["stars.normalised"] = (
            "The spectra are normalised, so there are no masses and no feedback."
        )
    histories = ", ".join(population.history for population in model.populations)
    method = (
        f"Stellar populations ({histories}) from the {likelihood.library.blocks[0].bursts.name} grid, "
        f"each behind its own dust screen, were fitted to the masked and binned spectra. {_METHODS[errors]}"
    )
    result.meta["stars"] |= best.problem.settings | {"errors": errors, "seed": seed, "method": method}
    return result


def _as_spectrum(spectrum: Any) -> Spectrum:
    if isinstance(spectrum, Spectrum):
        return spectrum
    from popsynth.spectra import read_spectrum

    return read_spectrum(spectrum)
