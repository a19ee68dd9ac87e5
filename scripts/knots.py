"""Simulated knots for the benchmark and validation scripts of the stellar fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u

from popsynth import Spectrum
from popsynth.stars.library import Library
from popsynth.stars.model import THREE_BURSTS, Burst, StellarModel
from popsynth.stars.prior import MassPrior
from popsynth.stars.simulation import simulate

REDSHIFT = 0.0206
DISTANCE = 88.5 * u.Mpc
FUV = np.arange(1160, 1790, 0.4) * u.AA, 0.84 * u.AA
OPTICAL = np.arange(4650, 7000, 1.25) * u.AA, 2.7 * u.AA
# The priors of Sirressi et al. 2022, table 3.
TWO_METALLICITIES = StellarModel(
    tuple(replace(p, metallicity=(0.004, 0.008), ebv=(0.01, 0.8)) for p in THREE_BURSTS)
)


def observe(
    bursts: Sequence[Burst], seed: int, arms: Sequence = (FUV, OPTICAL), **options: Any
) -> list[Spectrum]:
    """Spectra at S/N 20."""
    return [
        simulate(bursts, w, REDSHIFT, fwhm=fwhm, distance=DISTANCE, seed=seed, **options) for w, fwhm in arms
    ]


def draw_knot(model: StellarModel, rng: np.random.Generator) -> list[Burst]:
    """Populations drawn from the priors, with masses around 3×10⁷ M☉."""
    library = Library(model)
    physical = library.physical(rng.uniform(library.lower, library.upper))
    masses = MassPrior(library.mass_bounds).draw(3e7, 1, rng)[0]
    return [Burst(age, z, mass, ebv) for (age, z, ebv), mass in zip(physical, masses, strict=True)]
