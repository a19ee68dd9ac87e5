"""The accuracy of a spectrum's flux scale, from photometry of the same aperture."""

from typing import Any, Protocol

import numpy as np
from astropy import units as u

from popsynth.core.errors import InputError
from popsynth.core.estimate import Estimate, derive
from popsynth.core.resample import Edges
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import FWHM_PER_SIGMA, Array, value_in
from popsynth.spectra.extraction import Aperture

F_NU = u.erg / (u.s * u.cm**2 * u.Hz)
_MAX_FILLED = 0.2  # of a band's signal that may be interpolated across masked pixels
_SAMPLES = 2000
_SEEING_REACH = 4.0  # standard deviations


class Band(Protocol):
    """A filter curve, as `popsynth.models.filters.load_filter` gives it."""

    @property
    def name(self) -> str: ...

    def weights(self, edges: Edges) -> Array: ...


def check_flux(
    spectrum: Spectrum, band: Band, measured: u.Quantity, error: u.Quantity | None = None
) -> Result:
    """Compare synthetic photometry with a `measured` AB magnitude (`u.ABmag`) or F_ν of the same aperture.

    Neither should be corrected for reddening. `error` is in magnitudes or in F_ν. The result has
    `flux_check.magnitude` (synthetic, AB) and `flux_check.ratio` (spectrum over photometry).
    """
    if spectrum.normalised:
        raise InputError(f"{spectrum.name}: is normalised, so it has no flux scale to check. Give flux_unit.")
    weights, good = band.weights(spectrum.edges), ~spectrum.mask
    if (filled := weights[~good].sum() / weights.sum()) > _MAX_FILLED:
        raise InputError(f"{spectrum.name}: {filled:.0%} of {band.name} is masked. Choose another band.")
    flux = float(weights @ np.interp(spectrum.wave, spectrum.wave[good], spectrum.flux[good]))
    noise = np.linalg.norm((weights * spectrum.error)[good]) if spectrum.has_errors else 0.0
    reference = float(value_in(u.Quantity(measured, subok=True).to(F_NU), F_NU, "the measured flux"))
    if not (flux > 0 and reference > 0):
        raise InputError(
            f"{spectrum.name}: it or its photometry has no positive flux in {band.name}. Check both."
        )
    if error is None:
        spread = 0.0
    elif u.Quantity(error).unit == u.mag:
        spread = 0.4 * np.log(10) * error.value
    else:
        spread = float(value_in(error, F_NU, "the photometry's error")) / reference
    draws = random_stream(0, "flux check").standard_normal((2, _SAMPLES))
    synthetic = Estimate(flux, flux * np.exp(noise / flux * draws[0]), F_NU)
    photometry = Estimate(reference, reference * np.exp(spread * draws[1]), F_NU)
    magnitude = derive(lambda f: f.to_value(u.ABmag) * u.mag, synthetic, unit=u.mag)
    return Result(
        {"flux_check.magnitude": magnitude, "flux_check.ratio": derive(np.divide, synthetic, photometry)}
    )


def aperture_flux(
    image: u.Quantity, wcs: Any, aperture: Aperture, seeing: u.Quantity, name: str = "the image"
) -> u.Quantity:
    """The flux that `aperture` would take from a sky-subtracted `image` in flux per pixel.

    The image is first blurred by a Gaussian of FWHM `seeing`, to the resolution of the spectrum's cube
    (Sirressi et al. 2022, section 2.3).
    """
    from scipy.ndimage import gaussian_filter  # slow to import

    sigma = float(value_in(seeing, u.arcsec, "seeing")) / FWHM_PER_SIGMA
    footprint = aperture.place(wcs, image.shape, name, _SEEING_REACH * sigma)
    # Blurring the weights is the same as blurring the image, and shows which pixels matter.
    pixels = [sigma / np.diff(edges[:2])[0] for edges in (footprint.y, footprint.x)]
    weights = gaussian_filter(footprint.weights, pixels, mode="constant", truncate=_SEEING_REACH)
    cutout = image[footprint.rows, footprint.columns]
    valid = np.isfinite(cutout)
    if weights[valid].sum() < 0.99 * footprint.weights.sum():
        raise InputError(f"{name}: lacks data in or just around the aperture. Give an image that covers it.")
    return np.sum(weights[valid] * cutout[valid])
