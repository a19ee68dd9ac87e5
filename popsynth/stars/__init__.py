"""Stellar populations from spectra."""

from popsynth.stars.fit import fit_stars
from popsynth.stars.model import KNOT_B, Band, Burst, Population, StellarModel
from popsynth.stars.simulation import simulate
from popsynth.stars.summary import stellar_continuum

__all__ = [
    "KNOT_B",
    "Band",
    "Burst",
    "Population",
    "StellarModel",
    "fit_stars",
    "simulate",
    "stellar_continuum",
]
