"""Air and vacuum wavelengths, in ångströms."""

import numpy as np
from numpy.typing import ArrayLike

from popsynth.core.units import Array

_AIR_FROM = 2000.0  # by convention, shorter wavelengths are always given in vacuum


def _refractive_index(vacuum: Array) -> Array:
    """Standard air: Morton 2000, ApJS 130, 403, equation 8. Valid from 2000 Å to the near infrared."""
    s2 = (1e4 / np.maximum(vacuum, _AIR_FROM)) ** 2
    return 1 + 8.34254e-5 + 2.406147e-2 / (130 - s2) + 1.5998e-4 / (38.9 - s2)


def vacuum_to_air(wave: ArrayLike) -> Array:
    """Wavelengths below 2000 Å are left as they are."""
    vacuum = np.asarray(wave, dtype=float)
    return np.where(vacuum < _AIR_FROM, vacuum, vacuum / _refractive_index(vacuum))


def air_to_vacuum(wave: ArrayLike) -> Array:
    """Wavelengths below 2000 Å are left as they are."""
    air = np.asarray(wave, dtype=float)
    vacuum = air * _refractive_index(air * _refractive_index(air))
    return np.where(air < _AIR_FROM, air, vacuum)
