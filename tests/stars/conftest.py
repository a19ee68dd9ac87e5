import numpy as np
import pytest
from astropy import units as u

from popsynth.stars import KNOT_B, fit_stars, simulate


class Knot:
    """Simulates and fits at the redshift and distance of Haro 11."""

    redshift, distance = 0.0206, 88.5 * u.Mpc
    arms = ((np.arange(1160, 1790, 0.4), 0.84), (np.arange(4650, 7000, 1.25), 2.7))

    def observe(self, bursts=KNOT_B, redshift=redshift, **options):
        return [
            simulate(bursts, wave * u.AA, redshift, fwhm=fwhm * u.AA, distance=self.distance, **options)
            for wave, fwhm in self.arms
        ]

    def fit(self, spectra, errors="none", **options):
        return fit_stars(spectra, self.redshift, distance=self.distance, errors=errors, **options)


@pytest.fixture(scope="session")
def knot():
    return Knot()
