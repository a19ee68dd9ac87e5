import numpy as np
import pytest
from astropy import units as u

from popsynth.gas import haro11_gas, simulate_lines


@pytest.fixture(scope="session")
def simulate():
    """A MUSE-like spectrum at z = 0.0206 of a knot of Haro 11, or of other gas."""

    def build(gas="B", snr=300, seed=0, span=(4650, 7000), step=1.25, fwhm=2.7, **keys):
        gas = haro11_gas(gas) if isinstance(gas, str) else gas
        wave = np.arange(*span, step) * u.AA
        return simulate_lines(gas, wave, 0.0206, fwhm=fwhm * u.AA, snr=snr, seed=seed, **keys)

    return build
