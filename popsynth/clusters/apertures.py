"""Measuring sources in one image through apertures. Positions are pixels from 0."""

import math
from dataclasses import dataclass

import numpy as np

from popsynth.clusters.images import Image
from popsynth.core.units import Array

_CHUNK_VALUES = 500_000
_CLIP = 3.0  # standard deviations
_WINDOW = 1.2  # pixels: the Gaussian weight of a centroid


@dataclass(frozen=True)
class Aperture:
    """A circle and its sky annulus, in pixels."""

    radius: float
    inner: float
    outer: float

    def scaled(self, factor: float) -> "Aperture":
        """The same on the sky, in an image with `factor` times as many pixels per arcsecond."""
        return Aperture(self.radius * factor, self.inner * factor, self.outer * factor)


@dataclass(frozen=True)
class Fluxes:
    """Sky-subtracted sums, NaN where an aperture is not wholly on valid pixels."""

    flux: Array
    sky_error: Array  # of `flux`, if the background's pixels were independent
    sky: Array  # per pixel


def measure(
    data: np.ndarray, x: Array, y: Array, aperture: Aperture, rms: np.ndarray | None = None
) -> Fluxes:
    """The sky is the 3σ-clipped mean of the pixels whose centres are in the annulus."""
    reach = math.ceil(aperture.outer) + 1
    dy, dx = (axis.ravel() for axis in np.mgrid[-reach : reach + 1, -reach : reach + 1])
    near = (np.hypot(dx, dy) > aperture.inner - 1) & (np.hypot(dx, dy) < aperture.outer + 1)
    dx, dy = dx[near], dy[near]
    sky, scatter, count = np.full((3, x.size), np.nan)
    for rows in _chunks(x.size, dx.size):
        column, row = np.rint(x[rows, None]).astype(int) + dx, np.rint(y[rows, None]).astype(int) + dy
        distance = np.hypot(column - x[rows, None], row - y[rows, None])
        ring = (distance >= aperture.inner) & (distance < aperture.outer)
        sky[rows], scatter[rows], count[rows] = clipped_mean(
            np.where(ring, pixels_at(data, column, row), np.nan)
        )
    if rms is not None:
        scatter = np.fmax(scatter, pixels_at(rms, np.rint(x).astype(int), np.rint(y).astype(int)))
    area = math.pi * aperture.radius**2
    sky[count < math.pi * (aperture.outer**2 - aperture.inner**2) / 3] = np.nan
    flux = circle_sums(data, x, y, aperture.radius) - area * sky
    return Fluxes(flux, scatter * np.sqrt(area + area**2 / np.maximum(count, 1)), sky)


def circle_sums(data: np.ndarray, x: Array, y: Array, radius: float) -> Array:
    """Sums with each pixel's exact share, NaN for a circle that leaves the image or holds a NaN."""
    offsets = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    edges, sums = np.r_[offsets, offsets[-1] + 1] - 0.5, np.empty(x.size)
    for rows in _chunks(x.size, offsets.size**2):
        column, row = (np.rint(axis[rows, None, None]).astype(int) for axis in (x, y))
        across, up = column + edges - x[rows, None, None], row + edges[:, None] - y[rows, None, None]
        shares = np.diff(np.diff(_corner_area(across, up, radius), axis=1), axis=2)
        values = pixels_at(data, column + offsets, row + offsets[:, None])
        sums[rows] = np.sum(np.where(shares > 1e-6, values, 0) * shares, axis=(1, 2))
    return sums


def _corner_area(x: Array, y: Array, radius: float) -> Array:
    """The signed area of the circle within the rectangle from its centre to (x, y)."""

    def under_arc(end: Array) -> Array:
        return (end * np.sqrt((radius - end) * (radius + end)) + radius**2 * np.arcsin(end / radius)) / 2

    width, height = np.minimum(np.abs(x), radius), np.minimum(np.abs(y), radius)
    leaves = np.minimum(
        np.sqrt((radius - height) * (radius + height)), radius
    )  # where the top edge meets the circle
    beyond = np.where(width > leaves, under_arc(width) - under_arc(leaves), 0)
    return np.sign(x) * np.sign(y) * (height * np.minimum(width, leaves) + beyond)


def _chunks(count: int, values_each: int) -> list[slice]:
    step = max(_CHUNK_VALUES // values_each, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def centroids(data: np.ndarray, x: Array, y: Array, sky: Array) -> tuple[Array, Array]:
    """Gaussian-windowed centroids (Bertin & Arnouts 1996's XWIN), or NaN where there is no source."""
    dy, dx = (axis.ravel() for axis in np.mgrid[-4:5, -4:5])
    column, row = np.rint(x[:, None]).astype(int) + dx, np.rint(y[:, None]).astype(int) + dy
    light = np.nan_to_num(pixels_at(data, column, row) - sky[:, None])
    for _ in range(8):
        across, up = column - x[:, None], row - y[:, None]
        weights = light * np.exp(-(across**2 + up**2) / (2 * _WINDOW**2))
        total = np.where(weights.sum(axis=1) > 0, weights.sum(axis=1), np.nan)
        x, y = (
            p + np.clip(1.5 * (weights * d).sum(axis=1) / total, -0.5, 0.5) for p, d in ((x, across), (y, up))
        )
    return x, y


def noise_factor(image: Image, aperture: Aperture) -> float:
    """How much more blank apertures scatter than independent pixels would: drizzling correlates them."""
    step = max(2 * aperture.outer, math.sqrt(image.data.size / 2000))
    y, x = (axis.ravel() for axis in np.mgrid[0 : image.data.shape[0] : step, 0 : image.data.shape[1] : step])
    blank = measure(image.data, x, y, aperture, image.rms)
    usable = np.isfinite(blank.flux) & (blank.sky_error > 0)
    if usable.sum() < 50:
        return 1.0
    low, middle = np.percentile(
        blank.flux[usable] / blank.sky_error[usable], [15.87, 50]
    )  # sources lie above
    return max(float(middle - low), 1.0)


def pixels_at(data: np.ndarray, column: np.ndarray, row: np.ndarray) -> Array:
    """NaN off the image."""
    inside = (column >= 0) & (column < data.shape[1]) & (row >= 0) & (row < data.shape[0])
    return np.where(inside, data[row * inside, column * inside].astype(float), np.nan)


def clipped_mean(values: Array) -> tuple[Array, Array, Array]:
    """Each row's mean, standard deviation and count, without NaN and outliers."""
    valid = np.isfinite(values)
    ordered, last = np.sort(values, axis=1), np.maximum(valid.sum(axis=1) - 1, 0)
    low, centre, high = (
        ordered[np.arange(len(values)), np.rint(q * last).astype(int)] for q in (0.16, 0.5, 0.84)
    )
    values = np.nan_to_num(values)
    # A photon counter's sparse sky has no spread between these percentiles, and nothing to clip.
    spread = np.where(low < centre, (high - low) / 2, np.inf)
    for _ in range(2):
        kept = valid & (np.abs(values - centre[:, None]) <= _CLIP * spread[:, None])
        count = kept.sum(axis=1)
        centre = (values * kept).sum(axis=1) / np.maximum(count, 1)
        scatter = np.sqrt(((values - centre[:, None]) ** 2 * kept).sum(axis=1) / np.maximum(count - 1, 1))
        spread = np.maximum(spread, scatter)
    return centre, scatter, count
