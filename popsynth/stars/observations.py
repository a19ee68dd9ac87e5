"""From a Spectrum to the bins that the stellar fit compares with its models."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from popsynth.core.errors import InputError
from popsynth.core.resample import pixel_edges, resampling_operator
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import FWHM_PER_SIGMA, Array, Mask
from popsynth.models.grid import Grid
from popsynth.spectra import rebin
from popsynth.spectra.masks import MaskOptions, automatic_masks

FUV_BIN = 0.4  # Å: the sampling of the FUV library
MIN_BINS = 20
_SMOOTHING_BINS = 51
_LYMAN_LIMIT = 912.0  # Å: the gas absorbs what the stars emit below it


@dataclass(frozen=True, eq=False)
class Observation:
    """A spectrum as fitted: binned, masked, no finer than the models, and with its S/N capped."""

    spectrum: Spectrum
    masks: dict[str, Mask]  # by name, on its bins

    @property
    def used(self) -> Mask:
        """The bins that count."""
        return ~self.spectrum.mask


def prepare(
    spectrum: Spectrum, redshift: float, grid: Grid, max_snr: float, masks: MaskOptions
) -> Observation:
    """Mask, bin and degrade `spectrum`, and cap its S/N."""
    if not spectrum.has_errors:
        raise InputError(f"{spectrum.name}: has no errors. Give them, or use read_spectrum to estimate them.")
    inside = covered(spectrum, redshift, grid.wave) & (spectrum.wave > _LYMAN_LIMIT * (1 + redshift))
    if inside.sum() < 2:
        raise InputError(
            f"{spectrum.name}: at z = {redshift:g} it does not overlap the grid's "
            f"{max(grid.wave[0], _LYMAN_LIMIT):.0f}–{grid.wave[-1]:.0f} Å. Check the redshift and the "
            "wavelength unit."
        )
    native = spectrum.select(inside)
    named = {"input": native.mask} | automatic_masks(native, redshift, masks)
    masked = native.replace(mask=np.any(list(named.values()), axis=0))
    binned = rebin(masked, _bin_width(native, redshift, grid)) if not masked.mask.all() else masked
    binned = _degraded(binned, redshift, grid)
    if (count := np.sum(~binned.mask)) < MIN_BINS:
        causes = ", ".join(name for name, mask in named.items() if mask.mean() > 0.05) or "none"
        raise InputError(
            f"{spectrum.name}: only {count} bins are left after masking (largest masks: {causes}), and "
            f"the fit needs {MIN_BINS}. Check the errors, quality flags, mask ranges and redshift."
        )
    level = smoothed(binned.flux, binned.mask)
    if not np.median(level[~binned.mask]) > 0:
        raise InputError(f"{spectrum.name}: its continuum is not above zero. Check the flux column.")
    capped = binned.replace(error=np.maximum(binned.error, np.abs(level) / max_snr))
    first, last = (np.searchsorted(native.wave, edge) for edge in capped.edges)
    running = {name: np.r_[0, np.cumsum(mask)] for name, mask in named.items() if mask.any()}
    return Observation(capped, {name: (n[last] > n[first]) & capped.mask for name, n in running.items()})


def covered(spectrum: Spectrum, redshift: float, wave: Array) -> Mask:
    """The pixels that a model with rest wavelengths `wave` reaches, clear of its ends and gaps by 0.5%."""
    low, high = pixel_edges(wave)
    breaks = np.flatnonzero(low[1:] - high[:-1] > 2 * (high - low)[:-1])
    starts, ends = low[np.r_[0, breaks + 1]] * 1.005, high[np.r_[breaks, -1]] / 1.005
    rest = spectrum.wave[:, None] / (1 + redshift)
    return np.any((rest > starts) & (rest < ends), axis=1)


def model_fwhm(wave: Array, redshift: float, grid: Grid) -> Array:
    """The grid's resolution at observed wavelengths, in observed ångströms."""
    return (1 + redshift) * np.interp(wave / (1 + redshift), grid.wave, grid.fwhm)


def smoothed(flux: Array, mask: Mask) -> Array:
    """The running mean of the unmasked flux."""
    share = uniform_filter1d(1.0 - mask, _SMOOTHING_BINS, mode="constant")
    total = uniform_filter1d(np.where(mask, 0.0, flux), _SMOOTHING_BINS, mode="constant")
    return total / np.maximum(share, 0.5 / _SMOOTHING_BINS)


def _bin_width(spectrum: Spectrum, redshift: float, grid: Grid) -> float:
    """0.4 Å in the FUV; beyond it, a third of the models' finest resolution element."""
    return max(FUV_BIN, float(model_fwhm(spectrum.wave, redshift, grid).min()) / 3)


def _degraded(spectrum: Spectrum, redshift: float, grid: Grid) -> Spectrum:
    """Smooth the data where the models are coarser. A spectrum of unknown resolution gets the models'.

    The errors stay as they were: smoothing removes no noise on the scales that the models have.
    """
    target = model_fwhm(spectrum.wave, redshift, grid)
    own = np.minimum(target, target.min()) if spectrum.fwhm is None else spectrum.fwhm
    low, high = spectrum.edges
    variance = np.maximum(target**2 - own**2, 0) / (FWHM_PER_SIGMA * (high - low)) ** 2  # in bins²
    # Flat bins broaden too: a kernel of σ bins adds σ² + 1/6 to the variance, or 0.8σ if it is narrow.
    sigma = (high - low) * np.where(variance < 0.3, 1.25 * variance, np.sqrt(np.abs(variance - 1 / 6)))
    spectrum = spectrum.replace(fwhm=np.maximum(own, target))
    if not sigma.any():
        return spectrum
    blur = resampling_operator(spectrum.edges, spectrum.edges, sigma)
    share = blur @ (1.0 - spectrum.mask)
    flux = (blur @ np.where(spectrum.mask, 0.0, spectrum.flux)) / np.maximum(share, 1e-9)
    return spectrum.replace(
        flux=np.where(spectrum.mask, spectrum.flux, flux), mask=spectrum.mask | (share < 0.7)
    )
