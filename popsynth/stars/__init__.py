"""Stellar populations from spectra."""

from popsynth.stars.continuum import stellar_continuum
from popsynth.stars.fit import fit_stars
from popsynth.stars.lya_loop import fit_lya_with_stars
from popsynth.stars.model import KNOT_B, Band, Burst, LogNormal, Normal, Population, StellarModel
from popsynth.stars.simulation import simulate
from popsynth.stars.template_redshift import measure_redshift

__all__ = [
    "KNOT_B",
    "Band",
    "Burst",
    "LogNormal",
    "Normal",
    "Population",
    "StellarModel",
    "fit_lya_with_stars",
    "fit_stars",
    "measure_redshift",
    "simulate",
    "stellar_continuum",
]
