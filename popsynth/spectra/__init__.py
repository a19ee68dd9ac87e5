"""From archive files to a spectrum that is ready to fit."""

from importlib import import_module
from typing import Any

# Imported on first use, so that a run pays only for what it does.
_MODULES = {
    "binning": ["rebin"],
    "coaddition": ["coadd"],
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
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted([*_HOMES, "instruments"])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'popsynth.spectra' has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
