"""Simulated knots of a few bursts, for the benchmark and validation scripts of the stellar fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u

from popsynth import Spectrum
from popsynth.stars import Burst, StellarModel, simulate
from popsynth.stars.model import THREE_BURSTS

REDSHIFT = 0.0206
DISTANCE = 88.5 * u.Mpc
FUV = np.arange(1160, 1790, 0.4) * u.AA, 0.84 * u.AA
OPTICAL = np.arange(4650, 7000, 1.25) * u.AA, 2.7 * u.AA
# The model of Sirressi et al. 2022, with the priors of their table 3.
TWO_METALLICITIES = StellarModel(
    tuple(replace(p, metallicity=(0.004, 0.008), ebv=(0.01, 0.8)) for p in THREE_BURSTS),
    method="sirressi2022",
)


def observe(bursts: Sequence[Burst], seed: int, **options: Any) -> list[Spectrum]:
    """An FUV and an optical spectrum at S/N 20."""
    return [
        simulate(bursts, wave, REDSHIFT, fwhm=fwhm, distance=DISTANCE, seed=seed, **options)
        for wave, fwhm in (FUV, OPTICAL)
    ]


def draw_knot(ages: Sequence[tuple[float, float]], rng: np.random.Generator) -> list[Burst]:
    """A burst in each range of ages, with its own metallicity and dust, and a mass of about 3×10⁷ M☉."""
    return [
        Burst(
            np.exp(rng.uniform(*np.log(span))),
            0.004 * 2 ** rng.random(),
            3e7 * 10 ** rng.normal(),
            rng.uniform(0.01, 0.5),
        )
        for span in ages
    ]
