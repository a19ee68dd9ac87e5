"""From archive files to a spectrum that is ready to fit."""

from popsynth.spectra import instruments
from popsynth.spectra.binning import rebin
from popsynth.spectra.coaddition import coadd
from popsynth.spectra.cos import read_cos_lsf
from popsynth.spectra.cube import open_cube
from popsynth.spectra.extraction import extract_spectrum, make_aperture
from popsynth.spectra.flux_check import aperture_flux, check_flux
from popsynth.spectra.lya import fit_lya, rectify
from popsynth.spectra.lya_fit import LyaOptions
from popsynth.spectra.masks import MaskOptions, automatic_masks
from popsynth.spectra.noise import estimate_errors, rescale_errors
from popsynth.spectra.reading import read_spectrum
from popsynth.spectra.wolf_rayet import measure_wolf_rayet

__all__ = [
    "LyaOptions",
    "MaskOptions",
    "aperture_flux",
    "automatic_masks",
    "check_flux",
    "coadd",
    "estimate_errors",
    "extract_spectrum",
    "fit_lya",
    "instruments",
    "make_aperture",
    "measure_wolf_rayet",
    "open_cube",
    "read_cos_lsf",
    "read_spectrum",
    "rebin",
    "rectify",
    "rescale_errors",
]
