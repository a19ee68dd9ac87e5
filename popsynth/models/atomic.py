"""The one wrapper of PyNeb (Luridiana et al. 2015), with its default atomic data.

Arguments are plain arrays that broadcast: temperatures in K and electron densities in cm⁻³. Emissivities
are 4πj / (n_e n_ion), in erg cm³/s. Where PyNeb would return NaN, these functions refuse the input, or
return the end of the diagnostic's range.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.medium import air_to_vacuum
from popsynth.core.units import Array

TEMPERATURE_RANGE = (10**3.7, 25000.0)  # what the data of all the ions below cover
DENSITY_RANGE = (1.0, 1e5)  # over which [S II] 6716/6731 falls

_RECOMBINING = {"H I": ("H", 1), "He I": ("He", 1), "He II": ("He", 2)}
_RYDBERG_AA = {"H I": 911.7525, "He II": 227.8373}  # series limits, with the mean fine structure
_TOP_LEVEL = 25  # of Storey & Hummer's tables
_BALMER_UPPER = {"halpha": 3, "hbeta": 4, "hgamma": 5, "hdelta": 6}
_FORBIDDEN = {  # element, spectrum, upper level, lower level
    "oii_3726": ("O", 2, 3, 1),
    "oii_3729": ("O", 2, 2, 1),
    "oiii_4363": ("O", 3, 5, 4),
    "oiii_4959": ("O", 3, 4, 2),
    "oiii_5007": ("O", 3, 4, 3),
    "nii_6548": ("N", 2, 4, 2),
    "nii_6583": ("N", 2, 4, 3),
    "sii_6716": ("S", 2, 3, 1),
    "sii_6731": ("S", 2, 2, 1),
}
_HC = 1.98644586e-8  # erg Å


def recombination_lines(ion: str, temperature: float = 1e4, density: float = 100.0) -> tuple[Array, Array]:
    """Vacuum wavelengths (Å, ascending) and case B emissivities of the lines of "H I", "He I" or "He II".

    H I and He II are from Storey & Hummer 1995, up to level 25; He I is from Porter et al. 2012, 2013.
    Lyman lines are left out, except Lyα.
    """
    if ion not in _RECOMBINING:
        raise InputError(unknown_name("ion", ion, _RECOMBINING))
    _check(temperature, density)
    atom = _atom("RecAtom", *_RECOMBINING[ion])
    if ion == "He I":
        labels = list(atom.labels)
        wave = air_to_vacuum([float(label) for label in labels])  # labelled to the nearest ångström
    else:
        levels = [(2, 1), *((up, low) for up in range(3, _TOP_LEVEL + 1) for low in range(2, up))]
        labels = [f"{up}_{low}" for up, low in levels]
        wave = np.array([_RYDBERG_AA[ion] / (low**-2.0 - up**-2.0) for up, low in levels])
    strength = np.array([float(atom.getEmissivity(temperature, density, label=label)) for label in labels])
    order = np.argsort(wave)
    return wave[order], strength[order]


def emissivity(line: str, temperature: ArrayLike, density: ArrayLike = 100.0) -> Array:
    """Of a Balmer line in case B ("hbeta"), or of a forbidden line ("oiii_5007")."""
    kelvin, electrons = np.broadcast_arrays(*_check(temperature, density))
    points = kelvin.ravel(), electrons.ravel()
    if line in _BALMER_UPPER:
        label = f"{_BALMER_UPPER[line]}_2"
        values = _atom("RecAtom", "H", 1).getEmissivity(*points, label=label, product=False)
    elif line in _FORBIDDEN:
        (values,) = _forbidden([line], *points)
    else:
        raise InputError(unknown_name("line", line, [*_BALMER_UPPER, *_FORBIDDEN]))
    return np.reshape(values, kelvin.shape)


def sii_density(ratio: ArrayLike, temperature: float = 1e4) -> Array:
    """The density that gives [S II] 6716/6731, or the nearer end of DENSITY_RANGE."""
    _check(temperature, 1.0)
    ratios, log_density = _sii_table(float(temperature))
    return np.clip(np.exp(np.interp(np.asarray(ratio, dtype=float), ratios, log_density)), *DENSITY_RANGE)


def oiii_temperature(ratio: ArrayLike, density: ArrayLike = 100.0) -> Array:
    """The temperature that gives [O III] 4363/5007, or the nearer end of TEMPERATURE_RANGE."""
    from scipy.interpolate import RegularGridInterpolator

    ratios, electrons = np.broadcast_arrays(np.asarray(ratio, dtype=float), _check(1e4, density)[1])
    inverse_kelvin, log_density, table = _oiii_table()
    curves = RegularGridInterpolator([log_density], table)(
        np.log(electrons).reshape(-1, 1).clip(0, log_density[-1])
    )
    wanted = np.log(np.maximum(ratios.ravel(), 1e-30))
    inverse = [np.interp(x, curve, inverse_kelvin) for x, curve in zip(wanted, curves, strict=True)]
    return np.clip(1 / np.reshape(inverse, ratios.shape), *TEMPERATURE_RANGE)


def _check(temperature: ArrayLike, density: ArrayLike) -> tuple[Array, Array]:
    kelvin, electrons = np.asarray(temperature, dtype=float), np.asarray(density, dtype=float)
    checks = ("temperature", kelvin, TEMPERATURE_RANGE, "K"), ("density", electrons, DENSITY_RANGE, "cm⁻³")
    for name, values, (low, high), unit in checks:
        outside = ~((values >= low * (1 - 1e-9)) & (values <= high * (1 + 1e-9)))
        if outside.any():
            raise InputError(
                f"{name} {values[outside].flat[0]:g} {unit} is outside the atomic data. "
                f"Give one of {low:.0f}–{high:.0f} {unit}."
            )
    return np.clip(kelvin, *TEMPERATURE_RANGE), electrons


@cache
def _atom(kind: str, element: str, spectrum: int) -> Any:
    import pyneb  # slow to import

    return getattr(pyneb, kind)(element, spectrum)


def _forbidden(lines: list[str], temperature: Array, density: Array) -> list[Array]:
    """Emissivities of lines of one ion, from one solution of its level populations."""
    atom = _atom("Atom", *_FORBIDDEN[lines[0]][:2])
    populations = np.reshape(atom.getPopulations(temperature, density, product=False), (-1, density.size))
    energies = _HC * atom.getEnergy(unit="1/Ang")
    return [
        populations[up - 1] * atom.getA(up, low) * (energies[up - 1] - energies[low - 1]) / density
        for up, low in (_FORBIDDEN[line][2:] for line in lines)
    ]


@cache
def _sii_table(temperature: float) -> tuple[Array, Array]:
    density = np.geomspace(*DENSITY_RANGE[::-1], 201)
    blue, red = _forbidden(["sii_6716", "sii_6731"], np.full(density.size, temperature), density)
    return blue / red, np.log(density)


@cache
def _oiii_table() -> tuple[Array, Array, Array]:
    """The logarithm of the ratio, which is nearly linear in 1/T, against density and temperature."""
    kelvin, density = np.geomspace(*TEMPERATURE_RANGE, 25), np.geomspace(*DENSITY_RANGE, 41)
    auroral, nebular = _forbidden(
        ["oiii_4363", "oiii_5007"], *(x.ravel() for x in np.meshgrid(kelvin, density))
    )
    return 1 / kelvin, np.log(density), np.log(auroral / nebular).reshape(density.size, -1)
