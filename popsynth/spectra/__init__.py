"""From archive files to a spectrum that is ready to fit."""

from popsynth.spectra import instruments
from popsynth.spectra.binning import rebin
from popsynth.spectra.coaddition import coadd
from popsynth.spectra.cos import read_cos_lsf
from popsynth.spectra.cube import open_cube
from popsynth.spectra.extraction import extract_spectrum, make_aperture
from popsynth.spectra.flux_check import aperture_flux, check_flux
from popsynth.spectra.masks import MaskOptions, automatic_masks
from popsynth.spectra.noise import estimate_errors, rescale_errors
from popsynth.spectra.reading import read_spectrum

__all__ = [
    "MaskOptions",
    "aperture_flux",
    "automatic_masks",
    "check_flux",
    "coadd",
    "estimate_errors",
    "extract_spectrum",
    "instruments",
    "make_aperture",
    "open_cube",
    "read_cos_lsf",
    "read_spectrum",
    "rebin",
    "rescale_errors",
]
