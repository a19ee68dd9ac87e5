"""X-ray sources: spectra, images, light curves and what follows from them."""

from popsynth.xray.pha import read_pha, stack_spectra
from popsynth.xray.response import read_response
from popsynth.xray.simulate import simulate_spectrum, stand_in_psf, stand_in_response, write_pha
from popsynth.xray.spectral_fit import SpectralOptions, fit_spectra

__all__ = [
    "SpectralOptions",
    "fit_spectra",
    "read_pha",
    "read_response",
    "simulate_spectrum",
    "stack_spectra",
    "stand_in_psf",
    "stand_in_response",
    "write_pha",
]
