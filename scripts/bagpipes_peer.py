"""The CPU time of Bagpipes with nautilus on the benchmark knot. Needs bagpipes and nautilus-sampler.

Usage: bagpipes_peer.py [STOP_AFTER_SECONDS]
"""

import contextlib
import io
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from popsynth import Spectrum

AGES = (0.001, 0.004), (0.004, 0.04), (0.04, 0.15)  # Gyr


class _OutOfTime(Exception):
    """Raised in the likelihood, to leave the sampler."""


def instructions(redshift: float) -> dict[str, Any]:
    """Three bursts behind one screen of free slope, and a velocity dispersion: 12 parameters.

    There is no nebular emission, since Bagpipes' continuum comes with lines that the knot lacks.
    """
    burst = {"massformed": (4.0, 10.0), "metallicity": (0.05, 2.0), "metallicity_prior": "log_10"}  # Z☉
    return {f"burst{n}": burst | {"age": age, "age_prior": "log_10"} for n, age in enumerate(AGES, 1)} | {
        "redshift": redshift,
        "dust": {"type": "Salim", "Av": (0.0, 3.2), "delta": (-1.0, 0.4), "B": 0.0},
        "veldisp": (10.0, 300.0),
    }


def _columns(spectra: Sequence[Spectrum]) -> np.ndarray:
    """[pixel, (wavelength, flux, error)]: Bagpipes takes one spectrum."""
    parts = []
    for spectrum in sorted(spectra, key=lambda s: s.wave[0]):
        ignored = spectrum.mask.copy()
        ignored[[0, -1]] = True  # Bagpipes stretches these pixels over the gap between the arms
        parts.append(np.column_stack([spectrum.wave, spectrum.flux, np.where(ignored, 1.0, spectrum.error)]))
    return np.vstack(parts)


@contextlib.contextmanager
def prepared_fit(spectra: Sequence[Spectrum], redshift: float) -> Iterator[Any]:
    """A `bagpipes.fit` with its models set up: silent, on one thread, and in a temporary folder."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        patch.dict(os.environ),  # Bagpipes sets PYTHONWARNINGS
    ):
        import bagpipes

        # Bagpipes remembers the folder in which it was imported.
        with patch.object(bagpipes.utils, "working_dir", str(Path.cwd())), threadpool_limits(1):
            galaxy = bagpipes.galaxy("knot", lambda _: _columns(spectra), photometry_exists=False)
            fit = bagpipes.fit(galaxy, instructions(redshift))
            model = fit.fitted_model
            model.lnlike(model.prior.transform(np.full(model.ndim, 0.5)))  # the first call builds the models
            yield fit


def time_bagpipes(spectra: Sequence[Spectrum], redshift: float, stop_after: float) -> tuple[float, bool]:
    """The CPU seconds spent in the fit, without imports and set-up, and whether it finished.

    It stops at the first likelihood call after `stop_after` seconds, so it overruns while nautilus trains.
    """
    with prepared_fit(spectra, redshift) as fit:
        lnlike, start = fit.fitted_model.lnlike, time.process_time()

        def limited(parameters: np.ndarray) -> float:
            if time.process_time() - start >= stop_after:
                raise _OutOfTime
            return lnlike(parameters)

        fit.fitted_model.lnlike = limited
        try:
            fit.fit(sampler="nautilus")
        except _OutOfTime:
            return time.process_time() - start, False
        return time.process_time() - start, True


def main(stop_after: str = "20") -> None:
    """Time the benchmark knot."""
    from knots import REDSHIFT, observe

    from popsynth.stars import KNOT_B

    seconds, finished = time_bagpipes(observe(KNOT_B, seed=0), REDSHIFT, float(stop_after))
    print(f"Bagpipes with nautilus {'finished in' if finished else 'was stopped after'} {seconds:.1f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
