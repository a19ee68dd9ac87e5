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
class Normal:
    """A normal prior, in the parameter's unit. It is cut at `bounds`, at zero and at the ends of the grid."""

    mean: Any
    sigma: Any
    bounds: Any = None


@dataclass(frozen=True)
class LogNormal:
    """A log-normal prior whose standard deviation is `dex`. It is cut as a Normal is."""

    median: Any
    dex: float
    bounds: Any = None


@dataclass(frozen=True)
class Population:
    """One population. A parameter is bounds, a fixed value, a Normal, a LogNormal, or a tie such as "pop1".

    Plain numbers are Myr, a mass fraction, magnitudes and solar masses formed. None leaves the default prior:
    the whole grid (for the age, from 1 Myr), and for `ebv` that of docs/errors.md. An "episode" lasts from an
    instant to its whole range of ages, as the data ask, and a "burst" has one age. With "constant" the age is
    how long stars have formed, and with "free" it is the range over which the rate is fitted.
    """

    age: Any = None
    metallicity: Any = None
    ebv: Any = None
    mass: Any = (0.0, math.inf)
    history: Literal["episode", "burst", "constant", "free"] = "episode"
    grid: Grid | PathLike | None = None  # default: the model's

    def __post_init__(self) -> None:
        _check_choice("history", self.history, ("episode", "burst", "constant", "free"))
        for name in UNITS:
            given = getattr(self, name)
            if isinstance(given, Normal | LogNormal):
                object.__setattr__(self, name, _plain_prior(name, given))
            elif not (given is None or isinstance(given, str)):
                object.__setattr__(self, name, _plain_bounds(name, given))
        if self.history == "free" and (
            self.mass not in (None, Population.mass) or not isinstance(self.age, tuple | None)
        ):
            raise InputError('with history = "free", give the age as [low, high], and no prior on the mass.')


def _plain(value: Any, unit: u.UnitBase, name: str) -> float:
    return float(value_in(value, unit, name) if isinstance(value, u.Quantity) else value)


def _plain_bounds(name: str, given: Any) -> tuple[float, float]:
    values = given if isinstance(given, tuple | list) or np.ndim(given) else [given]
    ends = [_plain(value, UNITS[name], name) for value in values]
    if len(ends) not in (1, 2) or not 0 <= ends[0] <= ends[-1] or math.isinf(ends[0]):
        raise InputError(f"{name} is {given}. Give one value or [low, high], not below zero.")
    if name == "ebv" and ends[-1] > MAX_EBV:
        raise InputError(f"ebv reaches {ends[-1]:g}, past the limit of {MAX_EBV:g}. Lower it.")
    if name == "mass" and ends[-1] == 0:
        raise InputError("mass is fixed at zero. Leave that population out instead.")
    return ends[0], ends[-1]


def _plain_prior(name: str, prior: Normal | LogNormal) -> Normal | LogNormal:
    centre, width, bounds = vars(prior).values()
    logarithmic = isinstance(prior, LogNormal)
    centre, width = (
        _plain(centre, UNITS[name], name),
        _plain(width, u.dex if logarithmic else UNITS[name], name),
    )
    if not (0 < width < math.inf and 0 <= centre < math.inf) or (logarithmic and not centre):
        raise InputError(f"the {name} prior has centre {centre:g} and width {width:g}. Give positive ones.")
    return type(prior)(centre, width, None if bounds is None else _plain_bounds(name, bounds))


def _rest_ranges(name: str, ranges: Any) -> tuple[tuple[float, float], ...]:
    try:
        pairs = tuple((_plain(low, u.AA, name), _plain(high, u.AA, name)) for low, high in ranges)
    except (TypeError, ValueError):
        pairs = ((0, 0),)
    if not all(0 <= low < high for low, high in pairs):
        example = "[1250, 1700]" if name == "window" else "[[1608, 1623]], in double brackets"
        raise InputError(f"{name} must be in rest ångströms, with low before high, such as {example}.")
    return pairs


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
    attenuation: DustLaw | None = None  # None fits the curve's shape; in the paper's method it is Calzetti's
    covering_fraction: float = 1.0  # of the nebular continuum
    uv_scale: Literal["sed", "native"] = "sed"
    max_snr: float | None = None  # per bin; None is no cap, or 20 in the paper's method
    flux_scale_error: float = 0.1  # prior width of each spectrum's log flux scale; 0 fixes it
    fit_kinematics: bool = True
    polynomial: int = 0  # degree of each spectrum's calibration polynomial
    scale_noise: bool = True
    method: Literal["default", "sirressi2022"] = "default"
    old_stars: bool | None = None  # None adds them when the data can see them, except in the paper's method
    window: Any = None  # [low, high] in rest ångströms: only this range of the spectra is fitted
    rest_mask: Any = ()  # ranges in rest ångströms to leave out
    check_redshift: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "populations", tuple(self.populations))
        object.__setattr__(self, "rest_mask", _rest_ranges("rest_mask", self.rest_mask))
        if self.window is not None:
            object.__setattr__(self, "window", _rest_ranges("window", [self.window])[0])
        _check_choice("uv_scale", self.uv_scale, ("sed", "native"))
        _check_choice("method", self.method, ("default", "sirressi2022"))
        for name, value, low, high in (
            ("the number of populations", len(self.populations), 1, MAX_POPULATIONS),
            ("covering_fraction", self.covering_fraction, 0, 1),
            ("max_snr", self.snr_cap, 1, math.inf),
            ("flux_scale_error", self.flux_scale_error, 0, 1),
            ("polynomial", self.polynomial, 0, MAX_POLYNOMIAL),
        ):
            if not low <= value <= high:
                raise InputError(f"{name} is {value}. Give a value from {low} to {high}.")

    @property
    def as_published(self) -> bool:
        """Whether it is the paper's: independent screens and metallicities, a fixed law, white noise."""
        return self.method == "sirressi2022"

    @property
    def fits_curve(self) -> bool:
        """Whether the shape of the dust curve is fitted."""
        return self.attenuation is None and not self.as_published

    @property
    def law(self) -> DustLaw:
        """The dust law, or the one that a fitted curve departs from."""
        return "calzetti00" if self.attenuation is None else self.attenuation

    @property
    def snr_cap(self) -> float:
        """The highest S/N that a bin or a band keeps."""
        return self.max_snr if self.max_snr is not None else 20.0 if self.as_published else math.inf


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
