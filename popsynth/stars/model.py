"""What a user says about the stars: the populations, their priors, and how they meet the data."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from astropy import units as u

from popsynth.core.attenuation import DustLaw
from popsynth.core.errors import InputError, unknown_name
from popsynth.core.files import PathLike
from popsynth.core.units import value_in
from popsynth.models.grid import Grid

MAX_POPULATIONS = 5
MAX_EBV = 3.0
MAX_POLYNOMIAL = 10
UNITS = {"age": u.Myr, "metallicity": u.one, "ebv": u.mag, "mass": u.Msun}


@dataclass(frozen=True)
class Population:
    """One population. Each parameter is a pair of bounds, one value to fix it, or "pop1" to tie it to that.

    Plain numbers are Myr, a mass fraction, magnitudes and solar masses formed. None leaves the whole range
    of the grid (for the age, from 1 Myr). With `history="constant"` the age is how long stars have formed.
    With `history="free"` the population is any non-negative mix of the ages and metallicities in its ranges.
    """

    age: Any = None
    metallicity: Any = None
    ebv: Any = (0.0, 0.8)
    mass: Any = (0.0, math.inf)
    history: Literal["burst", "constant", "free"] = "burst"
    grid: Grid | PathLike | None = None  # default: the model's

    def __post_init__(self) -> None:
        _check_choice("history", self.history, ("burst", "constant", "free"))
        for name, unit in UNITS.items():
            given = getattr(self, name)
            if given is None or isinstance(given, str):
                continue
            values = given if isinstance(given, tuple | list) or np.ndim(given) else [given]
            ends = [float(value_in(x, unit, name) if isinstance(x, u.Quantity) else x) for x in values]
            if len(ends) not in (1, 2) or not 0 <= ends[0] <= ends[-1] or math.isinf(ends[0]):
                raise InputError(f"{name} is {given}. Give one value or [low, high], not below zero.")
            if name == "ebv" and ends[-1] > MAX_EBV:
                raise InputError(f"ebv reaches {ends[-1]:g}, past the limit of {MAX_EBV:g}. Lower it.")
            if name == "mass" and ends[-1] == 0:
                raise InputError("mass is fixed at zero. Leave that population out instead.")
            object.__setattr__(self, name, (ends[0], ends[-1]))


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(unknown_name(name, str(value), choices))


# The age ranges of Sirressi et al. 2022, table 3.
THREE_BURSTS = (Population(age=(1, 4)), Population(age=(4, 40)), Population(age=(40, 100)))


@dataclass(frozen=True)
class StellarModel:
    """The populations, and the choices that they share. docs/stars.md explains each."""

    populations: tuple[Population, ...] = THREE_BURSTS
    grid: Grid | PathLike = "geneva"
    attenuation: DustLaw = "calzetti00"
    covering_fraction: float = 1.0  # of the nebular continuum
    uv_scale: Literal["sed", "native"] = "sed"
    max_snr: float = 20.0
    flux_scale_error: float = 0.1  # prior width of each spectrum's log flux scale; 0 fixes it
    fit_kinematics: bool = True
    polynomial: int = 0  # degree of each spectrum's calibration polynomial
    scale_noise: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "populations", tuple(self.populations))
        _check_choice("uv_scale", self.uv_scale, ("sed", "native"))
        for name, value, low, high in (
            ("the number of populations", len(self.populations), 1, MAX_POPULATIONS),
            ("covering_fraction", self.covering_fraction, 0, 1),
            ("max_snr", self.max_snr, 1, math.inf),
            ("flux_scale_error", self.flux_scale_error, 0, 1),
            ("polynomial", self.polynomial, 0, MAX_POLYNOMIAL),
        ):
            if not low <= value <= high:
                raise InputError(f"{name} is {value}. Give a value from {low} to {high}.")
        if self.is_mixture and any(
            p.history != "free" or p.mass != Population.mass for p in self.populations
        ):
            raise InputError('with history = "free", every population must be free and have no mass bounds.')

    @property
    def is_mixture(self) -> bool:
        """Whether the star-formation history is free."""
        return any(population.history == "free" for population in self.populations)


@dataclass(frozen=True)
class Band:
    """One photometric datum: `flux` ± `error`, as F_ν or AB magnitudes, without Milky Way reddening.

    For an upper limit, `flux` is the limit and `upper_limit` its significance in standard deviations.
    """

    filter: PathLike
    flux: u.Quantity
    error: u.Quantity | None = None
    upper_limit: float | None = None


@dataclass(frozen=True)
class Burst:
    """A population with known values, to simulate: Myr, mass fraction, solar masses formed, magnitudes."""

    age: Any
    metallicity: float
    mass: Any
    ebv: Any = 0.0
    history: Literal["burst", "constant"] = "burst"
    grid: Grid | PathLike | None = None


# The best fit to knot B of Haro 11: Sirressi et al. 2022, table 3.
KNOT_B = (Burst(2.8, 0.0054, 5.7e6, 0.09), Burst(13, 0.008, 2.7e7, 0.18), Burst(72, 0.004, 2.8e8, 0.4))
