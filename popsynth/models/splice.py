"""Setting a high-resolution spectrum into a grid's coarse SED."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from popsynth.core.resample import pixel_edges
from popsynth.core.units import Array
from popsynth.models.grid import Grid, check_size

LYMAN_LIMIT = 911.753  # vacuum Å
_SERIES_LIMITS = LYMAN_LIMIT * np.arange(2, 5) ** 2  # Balmer, Paschen, Brackett


def sample(wave: Array, spectra: np.ndarray, points: Array) -> Array:
    """`spectra` [..., wavelength] at `points`, interpolated linearly."""
    return np.apply_along_axis(lambda row: np.interp(points, wave, row), -1, spectra)


def sample_nebular(wave: Array, nebular: np.ndarray, points: Array) -> Array:
    """A coarse nebular continuum on fine pixels, with each jump a step at its hydrogen series limit."""
    fine = sample(wave, nebular, points)
    low, high = pixel_edges(points)
    for limit in _SERIES_LIMITS[(wave[0] < _SERIES_LIMITS) & (wave[-1] > _SERIES_LIMITS)]:
        red = int(np.searchsorted(wave, limit))
        between = (points > wave[red - 1]) & (points < wave[red])
        blue_share = np.clip((limit - low[between]) / (high - low)[between], 0, 1)
        fine[..., between] = nebular[..., [red - 1]] * blue_share + nebular[..., [red]] * (1 - blue_share)
    return fine


def level_ratio(grid: Grid, wave: Array, fine: Array, bands: Sequence[tuple[float, float]]) -> Array:
    """The smooth factor that gives `fine` the luminosity of the grid's stars in each of `bands`.

    Its logarithm is a monotone cubic through the bands' centres, and level beyond the first and last.
    """
    members = np.array([(wave >= low) & (wave < high) for low, high in bands]).T * np.gradient(wave)[:, None]
    centres = np.log(wave) @ members / members.sum(axis=0)
    positions = np.clip(np.log(wave), centres[0], centres[-1])
    wanted = sample(grid.wave, grid.stellar, wave) @ members
    knots, ratio = np.zeros_like(wanted), np.ones_like(fine)
    for _ in range(3):  # neighbouring bands pull on each other a little
        found = (fine * ratio) @ members
        knots += np.log(np.divide(wanted, found, out=np.ones_like(found), where=(found > 0) & (wanted > 0)))
        ratio = np.exp(PchipInterpolator(centres, knots, axis=-1)(positions))
    return ratio


def splice(grid: Grid, wave: Array, stellar: Array, fwhm: ArrayLike, native_uv: Array | None = None) -> Grid:
    """The grid with finer stellar spectra in place of its own, over the range of `wave`."""
    steps = np.diff(wave)
    start, end = wave[0] - steps[0], wave[-1] + steps[-1]
    blue, red = grid.wave[grid.wave < start + steps[0] / 2], grid.wave[grid.wave > end - steps[-1] / 2]
    # A coarse pixel close to each end, so that the outermost fine pixel, perhaps in a line, stays narrow.
    if blue.size and blue[-1] < start - steps[0]:
        blue = np.r_[blue, start]
    if red.size and red[0] > end + steps[-1]:
        red = np.r_[end, red]
    check_size(stellar[..., 0].size * (blue.size + wave.size + red.size), grid.name)

    def joined(old: np.ndarray, new: ArrayLike) -> np.ndarray:
        outer = sample(grid.wave, old, np.r_[blue, red])
        middle = np.broadcast_to(new, (*old.shape[:-1], wave.size))
        parts = [outer[..., : blue.size], middle, outer[..., blue.size :]]
        return np.concatenate(parts, axis=-1, dtype=old.dtype)

    parts: dict[str, Any] = {"fwhm": joined(grid.fwhm, fwhm), "stellar": joined(grid.stellar, stellar)}
    if grid.nebular is not None:
        parts["nebular"] = joined(grid.nebular, sample_nebular(grid.wave, grid.nebular, wave))
    if native_uv is not None:
        parts["native_uv"] = joined(np.ones_like(grid.stellar), native_uv)
    elif grid.native_uv is not None:
        parts["native_uv"] = joined(grid.native_uv, 1.0)
    return _close_gaps(replace(grid, wave=np.r_[blue, wave, red], **parts))


def sed_grid(name: str, metallicity: float, ages: Array, wave: Array, stellar: Array, nebular: Array) -> Grid:
    """A grid of one metallicity from a coarse SED [age, wavelength]. Its FWHM is twice its sampling."""
    cubes = stellar[None].astype(np.float32), nebular[None].astype(np.float32)
    return _close_gaps(Grid(name, ages, np.array([metallicity]), wave, 2 * np.gradient(wave), *cubes))


def _close_gaps(grid: Grid) -> Grid:
    """The grid with a point added in any lone long step, which `pixel_edges` would take for a gap."""
    low, high = pixel_edges(grid.wave)
    gaps = np.flatnonzero(low[1:] - high[:-1] > 1e-9 * low[1:])
    if not gaps.size:
        return grid
    parts = {
        name: np.insert(values, gaps + 1, (values[..., gaps] + values[..., gaps + 1]) / 2, axis=-1)
        for name in ("wave", "fwhm", "stellar", "nebular", "native_uv")
        if (values := getattr(grid, name)) is not None
    }
    return _close_gaps(replace(grid, **parts))  # type: ignore[arg-type]
