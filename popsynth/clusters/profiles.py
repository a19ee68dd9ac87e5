"""The light profile of a cluster, as a sum of round Gaussians, and drawing it on pixels."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr

from popsynth.core.units import Array
from popsynth.models.filters import Filter, encircled_energy

_REACH = 2.5  # arcsec: how far a profile is drawn
_RADII = np.geomspace(0.1, 2.0, 30)  # arcsec
# Aperture corrections in mag at 0.16″, of two bands without a table: Sirressi et al. 2022, table 1.
_ONE_RADIUS = {"acs_sbc_f140lp": -0.55, "acs_hrc_f220w": -0.23}
_WIDTHS = np.geomspace(0.025, 3.0, 16)


@dataclass(frozen=True, eq=False)
class Profile:
    """`weights` sum to 1; `sigmas` are in pixels; `reach` is the half width of the box that is drawn."""

    weights: Array
    sigmas: Array
    reach: int

    def widened(self, sigma: float) -> "Profile":
        """Convolved with a Gaussian of `sigma` pixels: a cluster's own size."""
        return Profile(self.weights, np.hypot(self.sigmas, sigma), self.reach + round(3 * sigma))

    def draw(self, data: np.ndarray, x: Array, y: Array, fluxes: Array) -> None:
        """Add sources to `data`, integrated over its pixels."""
        for *centre, flux in zip(y, x, fluxes, strict=True):
            spans, shares = [], []
            for middle, size in zip(centre, data.shape, strict=True):
                start, stop = np.clip([round(middle) - self.reach, round(middle) + self.reach + 1], 0, size)
                spans.append(slice(start, stop))
                shares.append(
                    np.diff(ndtr((np.arange(start, stop + 1) - 0.5 - middle) / self.sigmas[:, None]))
                )
            data[tuple(spans)] += (flux * self.weights * shares[0].T) @ shares[1]

    def stamp(self, half_width: int) -> tuple[np.ndarray, Array]:
        """An image of one source of unit flux, a typical quarter pixel off centre, and its x = y."""
        data, centre = np.zeros((2 * half_width + 1,) * 2, np.float32), np.array([half_width + 0.25])
        self.draw(data, centre, centre, np.ones(1))
        return data, centre


def has_point_spread(band: Filter) -> bool:
    """Whether the band has published encircled energies."""
    return band.name in _ONE_RADIUS or encircled_energy(band, _RADII) is not None


def point_spread(band: Filter, pixel_scale: float) -> Profile:
    """The profile with the band's encircled energies. WFC3/UVIS stands in for a camera without a table."""
    energies = encircled_energy(band, _RADII)
    if energies is None:
        energies = encircled_energy(Filter("wfc3_uvis_any", band.wave, band.throughput), _RADII)
        assert energies is not None
    if band.name in _ONE_RADIUS:  # the stand-in's wings are scaled to it
        outside = (1 - 10 ** (0.4 * _ONE_RADIUS[band.name])) / (1 - np.interp(0.16, _RADII, energies))
        energies = 1 - outside * (1 - energies)
    weights = _mixture(tuple(energies))
    return Profile(
        weights[weights > 0], _WIDTHS[weights > 0] / pixel_scale, min(round(_REACH / pixel_scale), 150)
    )


@cache
def _mixture(energies: tuple[float, ...]) -> Array:
    from scipy.optimize import nnls

    enclosed = 1 - np.exp(-0.5 * (np.r_[_RADII, np.inf][:, None] / _WIDTHS) ** 2)
    weights = nnls(enclosed, np.r_[energies, 1.0], maxiter=2000)[0]
    return weights / weights.sum()
