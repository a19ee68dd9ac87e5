"""Photometric bands as linear data of the stellar fit."""

from dataclasses import dataclass

import numpy as np
from astropy import units as u

from popsynth.core.errors import InputError
from popsynth.core.resample import pixel_edges
from popsynth.core.units import Array, value_in
from popsynth.models.filters import load_filter
from popsynth.stars.forward import ForwardModel
from popsynth.stars.model import Band

FNU = u.erg / (u.s * u.cm**2 * u.Hz)
_LN_PER_MAG = 0.4 * np.log(10)


@dataclass(frozen=True, eq=False)
class BandData:
    """A band in erg/s/cm²/Hz, with what each template puts into it."""

    name: str
    pivot: float
    flux: float
    error: float
    is_limit: bool
    templates: Array  # [grid pixel in the band, template]: its share of the band's flux, per solar mass
    depth: Array  # c·k at those pixels


def prepare_band(band: Band, forward: ForwardModel) -> BandData:
    """Convert the datum, cap its S/N as for the spectra, and integrate the templates under its filter."""
    curve = load_filter(band.filter)
    with u.set_enabled_equivalencies(u.spectral_density(curve.pivot * u.AA)):
        given = band.flux.physical if isinstance(band.flux, u.Magnitude) else band.flux
        flux = float(value_in(given, FNU, f"{curve.name}: the flux"))
        if (band.error is None) == (band.upper_limit is None):
            raise InputError(f"{curve.name}: give either an error or the significance of an upper limit.")
        if band.upper_limit is not None:
            error = flux / band.upper_limit if band.upper_limit > 0 else np.nan
        elif getattr(band.error, "unit", None) == u.mag:
            error = flux * _LN_PER_MAG * float(value_in(band.error, u.mag, "error"))
        else:
            error = float(value_in(band.error, FNU, f"{curve.name}: the error"))
    if not (np.isfinite(flux) and 0 < error < np.inf):
        raise InputError(f"{curve.name}: give a finite flux, and a positive error or limit.")
    error = float(np.hypot(error, flux * _LN_PER_MAG * curve.extra_error))

    library, stretch = forward.library, 1 + forward.redshift
    rows, waves = [], []
    for block in library.blocks:
        low, high = pixel_edges(block.grid.wave)
        weights = curve.weights((low * stretch, high * stretch))
        lit = np.flatnonzero(weights > 1e-6 * weights.max())
        part = slice(lit[0], lit[-1] + 1)
        light = library.luminosities(block, part) * (forward.dilution * weights[part, None])
        rows.append(np.pad(light, ((0, 0), (block.offset, library.size - block.offset - light.shape[1]))))
        waves.append(block.grid.wave[part] * stretch)
    return BandData(
        curve.name,
        curve.pivot,
        flux,
        max(error, abs(flux) / library.model.max_snr),
        band.upper_limit is not None,
        np.vstack(rows),
        forward.optical_depth(np.concatenate(waves)),
    )


def band_flux(
    band: BandData, forward: ForwardModel, physical: Array, masses: Array, owners: np.ndarray
) -> float:
    """The model's flux in the band."""
    index, weight = forward.library.corners(physical, owners)
    light = np.sum(band.templates[:, index] * weight, axis=-1) * np.exp(-np.outer(band.depth, physical[:, 2]))
    return float(light.sum(axis=0) @ masses)
