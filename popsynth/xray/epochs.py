"""How a source's luminosity changes between observations."""

from collections.abc import Sequence

import numpy as np
from astropy.table import Table
from scipy.special import chdtrc

from popsynth.core.estimate import Estimate
from popsynth.core.result import Result
from popsynth.xray.derived import variability
from popsynth.xray.pha import CountSpectrum

_KEPT = (
    "gamma",
    "n_h",
    "soft_fraction",
    "broad.flux",
    "broad.l_x",
    "soft.l_x",
    "hard.l_x",
    "broad.l_x_unabsorbed",
)


def compare_epochs(spectra: Sequence[CountSpectrum], fits: Sequence[Result]) -> Result:
    """`xray.epochs.*` from a `fit_spectra` of each spectrum alone, each with its own seed."""
    estimates = {
        f"{number}.{name}": fit[f"xray.{name}"]
        for number, fit in enumerate(fits, 1)
        for name in _KEPT
        if f"xray.{name}" in fit
    }
    fluxes = [fit["xray.broad.flux"] for fit in fits]
    estimates["variability"] = variability(fluxes)
    if all(flux.samples.size and not flux.limit for flux in fluxes):
        logs = np.log([flux.samples for flux in fluxes])
        values, weights = logs.mean(axis=1), 1 / logs.var(axis=1)
        chi2 = weights @ (values - np.average(values, weights=weights)) ** 2
        estimates["p_constant"] = Estimate(chdtrc(len(fits) - 1, chi2))
    table = Table(
        {"mjd": [s.mjd for s in spectra], "exposure": [s.exposure for s in spectra]}, units={"exposure": "s"}
    )
    return Result(
        {f"xray.epochs.{name}": value for name, value in estimates.items()},
        tables={"xray/epochs": table},
        flags=_by_epoch([fit.flags for fit in fits]),
        notes=_by_epoch([fit.notes for fit in fits]),
    )


def _by_epoch(remarks: list[dict[str, str]]) -> dict[str, str]:
    return {
        name.replace("xray.", f"xray.epochs.{number}.", 1): f"Epoch {number}: {sentence}"
        for number, sentences in enumerate(remarks, 1)
        for name, sentence in sentences.items()
    }
