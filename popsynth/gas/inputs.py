"""The checks at the door of the emission and absorption analyses."""

from collections.abc import Sequence

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.spectrum import Spectrum
from popsynth.spectra.noise import estimate_errors

SAMPLE_RANGE = (100, 20_000)


class NotCoveredError(InputError):
    """None of the lines that an analysis needs falls on the spectra."""


def check_samples(samples: int) -> None:
    """Limits need samples, so there is no fit without errors."""
    if not SAMPLE_RANGE[0] <= samples <= SAMPLE_RANGE[1]:
        raise InputError(f"samples is {samples}. Give {SAMPLE_RANGE[0]} to {SAMPLE_RANGE[1]}.")


def measured_spectra(
    spectra: Spectrum | Sequence[Spectrum], continua: Spectrum | Sequence[Spectrum]
) -> tuple[list[Spectrum], list[Spectrum | None]]:
    """The spectra, each with errors, and the continuum of each or None."""
    spectra, continua = ([*each] if isinstance(each, Sequence) else [each] for each in (spectra, continua))
    if not all(isinstance(each, Spectrum) for each in (*spectra, *continua)):
        raise InputError(
            "give spectra as popsynth Spectrum objects; read_spectrum makes one from other forms."
        )
    if continua and len(continua) != len(spectra):
        raise InputError(f"there are {len(spectra)} spectra but {len(continua)} continua. Give one for each.")
    for spectrum, continuum in zip(spectra, continua, strict=False):
        if continuum.wave.shape != spectrum.wave.shape or not np.allclose(
            continuum.wave, spectrum.wave, 1e-7
        ):
            raise InputError(
                f"{spectrum.name}: its continuum has other wavelengths. Give it on the same pixels."
            )
    spectra = [spectrum if spectrum.has_errors else estimate_errors(spectrum) for spectrum in spectra]
    return spectra, [*continua] if continua else [None for _ in spectra]
