"""From archive files to a spectrum that is ready to fit."""

from popsynth.core.lazy import lazy_exports

_MODULES = {
    "binning": ["rebin"],
    "coaddition": ["coadd"],
    "copies": ["refuse_copies"],
    "cos": ["read_cos_lsf"],
    "cube": ["open_cube"],
    "extraction": ["extract_spectrum", "make_aperture"],
    "flux_check": ["aperture_flux", "check_flux"],
    "lya": ["fit_lya", "rectify"],
    "lya_fit": ["LyaOptions"],
    "masks": ["MaskOptions", "automatic_masks"],
    "noise": ["estimate_errors", "rescale_errors"],
    "reading": ["read_spectrum"],
    "wolf_rayet": ["measure_wolf_rayet"],
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _MODULES)
