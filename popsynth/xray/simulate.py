"""Simulated spectra and images, and analytic stand-ins for an instrument."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from scipy.sparse import csc_array
from scipy.special import ndtr

from popsynth.core.errors import InputError
from popsynth.core.files import PathLike
from popsynth.core.seeds import random_stream
from popsynth.core.units import Array, value_in
from popsynth.xray.image import CountImage, sky_grid
from popsynth.xray.image_model import ImageProblem, PointSource, Source
from popsynth.xray.model import Model, Place
from popsynth.xray.pha import CountSpectrum
from popsynth.xray.response import Response


def stand_in_response() -> Response:
    """An analytic CCD like Chandra's ACIS: 600 cm² and 0.1 keV FWHM at 1.5 keV. It is no calibration."""
    edges, channel_edges = np.linspace(0.2, 11, 541), np.linspace(0, 12, 513)
    energy = (edges[:-1] + edges[1:]) / 2
    area = 680 * np.exp(-((0.55 / energy) ** 2.5)) / (1 + (energy / 4.5) ** 3.5)
    spread = np.diff(ndtr((channel_edges[:, None] - energy) / np.sqrt(0.03**2 + 5e-4 * energy)), axis=0)
    matrix = csc_array(np.where(spread > 1e-6, spread, 0) * area)
    channels = channel_edges[:-1], channel_edges[1:]
    return Response(
        "stand-in", (edges[:-1], edges[1:]), np.arange(1, 513), channels, matrix, ("STAND-IN", "CCD")
    )


def stand_in_psf(fwhm: float, half_size: int, slope: float = 1.5) -> Array:
    """A King profile (1 + r²/r₀²)^−slope, with `fwhm` in pixels, that sums to 1. It is no calibration."""
    core = fwhm / 2 / np.sqrt(2 ** (1 / slope) - 1)
    size, fine = 2 * half_size + 1, 5
    offsets = (np.arange(size * fine) + 0.5) / fine - size / 2
    profile = (1 + (offsets[:, None] ** 2 + offsets**2) / core**2) ** -slope
    return profile.reshape(size, fine, size, fine).sum(axis=(1, 3)) / profile.sum()


def predict_rate(
    model: str,
    response: Response,
    band: u.Quantity,
    *,
    redshift: float = 0.0,
    distance: u.Quantity | None = None,
    tables: Mapping[str, PathLike] | None = None,
) -> u.Quantity:
    """The count rate in the channels centred in `band`, of a model whose parameters are all fixed."""
    (low, high), middle = value_in(band, u.keV, "band"), np.mean(response.channel_energies, axis=0)
    return (
        _rates(model, response, Place(redshift, distance), tables)[(middle >= low) & (middle < high)].sum()
        / u.s
    )


def _rates(text: str, response: Response, place: Place, tables: Mapping[str, PathLike] | None) -> Array:
    model = Model(text, place, tables)
    if model.parameters:
        raise InputError(f'model "{text}": {", ".join(model.parameters)} must be fixed here. Give values.')
    photons = sum(amplitude.value * shape.value for amplitude, shape in model.on(response.energies)({}))
    return response.matrix @ np.ravel(photons)


def simulate_image(
    centre: SkyCoord,
    pixel: u.Quantity,
    size: int,
    psf: Array,
    sources: Sequence[tuple[Source, float]],
    *,
    background: float,
    exposure: u.Quantity,
    seed: int = 0,
) -> CountImage:
    """Poisson counts of sources, each given with its expected counts, on `background` counts per pixel."""
    image = CountImage("simulated", np.ones((size, size)), sky_grid(centre, pixel, size), exposure, psf)
    still = [replace(s, fixed_position=True) if isinstance(s, PointSource) else s for s, _ in sources]
    likelihood = ImageProblem(image, still, centre, None, background=True).likelihood
    if len(likelihood.parameters) > len(sources) + 1:
        raise InputError("a simulated Gaussian has no width. Give its fwhm.")
    truth = np.array([*(counts for _, counts in sources), background])
    counts = likelihood.simulate(truth, 1, random_stream(seed, "xray.simulate_image"))[0]
    return replace(image, counts=counts.reshape(size, size))


def simulate_spectrum(
    model: str,
    response: Response,
    exposure: u.Quantity,
    *,
    redshift: float = 0.0,
    distance: u.Quantity | None = None,
    tables: Mapping[str, PathLike] | None = None,
    background: str = "powerlaw(gamma=0.7, norm=1e-7)",
    background_area: float = 10.0,
    seed: int = 0,
) -> CountSpectrum:
    """Poisson counts of `model`, whose parameters are all fixed, through a response.

    `background` is the model of the background in the source's region. Its own region is
    `background_area` times as large.
    """
    seconds, rng = float(value_in(exposure, u.s, "exposure")), random_stream(seed, "xray.simulate")

    def counts(text: str) -> Array:
        return seconds * _rates(text, response, Place(redshift, distance), tables)

    sky, ones = counts(background), np.ones(response.channels.size)
    seen, beside = rng.poisson([counts(model) + sky, background_area * sky]).astype(float)
    return CountSpectrum(
        "simulated", seen, seconds, response, beside, ones / background_area, seconds, 0 * ones, ones
    )
