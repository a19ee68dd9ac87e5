"""Simulated clusters: a population, its catalogue, and images of it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Table

from popsynth.clusters.catalogue import LIMIT_SIGMA, MAG_PER_RELATIVE_ERROR, MAX_CLUSTERS, Catalogue
from popsynth.clusters.images import MAX_PIXELS, Image
from popsynth.clusters.model import ClusterModel, ClusterSEDs, milky_way_extinction
from popsynth.clusters.profiles import point_spread
from popsynth.core.errors import InputError
from popsynth.core.files import PathLike, atomic_output
from popsynth.core.seeds import random_stream
from popsynth.core.units import FWHM_PER_SIGMA, Array, value_in
from popsynth.models.filters import FilterLike

# The bands of Sirressi et al. 2022, table 1.
HARO11_BANDS = (
    "acs_sbc_f140lp",
    "acs_hrc_f220w",
    "wfc3_uvis_f275w",
    "wfc3_uvis_f336w",
    "acs_wfc_f435w",
    "acs_wfc_f550m",
    "wfc3_uvis_f555w",
    "wfc3_uvis_f665n",
    "wfc3_uvis_f814w",
)
_ZERO_POINT = 25.0  # AB, of one electron per second
_EXPOSURE = 2000.0  # s
_DEPTH_RADIUS = 4.0  # pixels


def draw_clusters(
    count: int,
    *,
    mass: u.Quantity = (1e5, 1e8) * u.Msun,
    slope: float = -2.0,
    age: u.Quantity = (1, 100) * u.Myr,
    ebv: tuple[float, float] = (0.0, 0.5),
    seed: int = 0,
) -> Table:
    """Columns age, ebv and mass (formed): dN/dM ∝ M^slope, and flat in log age and in reddening."""
    if not 0 < count <= MAX_CLUSTERS:
        raise InputError(f"count is {count}. Give 1 to {MAX_CLUSTERS} clusters.")
    rng = random_stream(seed, "cluster population")
    power = slope + 1 or 1e-6
    masses = np.interp(rng.random(count), [0, 1], value_in(mass, u.Msun, "mass") ** power) ** (1 / power)
    ages = np.exp(np.interp(rng.random(count), [0, 1], np.log(value_in(age, u.Myr, "age"))))
    return Table({"age": ages * u.Myr, "ebv": rng.uniform(*ebv, count) * u.mag, "mass": masses * u.Msun})


def simulate_catalogue(
    clusters: Table,
    distance: u.Quantity | None = None,
    redshift: float = 0.0,
    *,
    bands: Sequence[FilterLike] = HARO11_BANDS,
    model: ClusterModel | None = None,
    error: float = 0.05,
    depth: float = math.inf,
    seed: int = 0,
) -> Catalogue:
    """Photometry of `clusters` (columns age, ebv, mass) with `error` mag, over a 3σ `depth` in AB mag."""
    seds = ClusterSEDs(model or ClusterModel(), bands, distance, redshift)
    rng = random_stream(seed, "cluster catalogue")
    true = _true_magnitudes(seds, clusters)
    noise = 10 ** (-0.4 * depth) / LIMIT_SIGMA
    scatter = np.hypot(error, [band.extra_error for band in seds.bands])
    flux = 10 ** (-0.4 * (true + scatter * rng.standard_normal(true.shape))) + noise * rng.standard_normal(
        true.shape
    )
    flux[flux < LIMIT_SIGMA * noise] = np.nan
    errors, limits = (
        np.hypot(error, MAG_PER_RELATIVE_ERROR * noise / flux),
        np.where(np.isnan(flux), depth, np.nan),
    )
    table = Table({f"true_{name}": clusters[name] for name in ("age", "ebv", "mass")})
    return Catalogue(seds.bands, -2.5 * np.log10(flux), errors, limits, table, {"simulated": True})


def simulate_field(
    clusters: Table,
    distance: u.Quantity | None = None,
    redshift: float = 0.0,
    *,
    bands: Sequence[FilterLike] = HARO11_BANDS,
    model: ClusterModel | None = None,
    shape: tuple[int, int] = (512, 512),
    pixel_scale: u.Quantity = 0.04 * u.arcsec,
    centre: u.Quantity = (9.2196, -33.5548) * u.deg,
    depth: float = 26.5,
    ebv_mw: float = 0.0,
    seed: int = 0,
) -> list[Image]:
    """North-up images in electrons per second, centred on `centre` (RA, Dec), with sky and photon noise.

    `clusters` has columns age, ebv and mass; ra and dec, or x and y; and optionally fwhm, an angle, for
    anything resolved, such as a knot's diffuse light. `depth` is the AB magnitude of 3σ within 4 pixels.
    Cameras without tabulated encircled energies get the point-spread function of WFC3/UVIS.
    """
    from astropy.wcs import WCS

    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"shape is {shape}. Give at most {MAX_PIXELS} pixels.")
    seds = ClusterSEDs(model or ClusterModel(), bands, distance, redshift)
    rng, scale = random_stream(seed, "cluster field"), float(value_in(pixel_scale, u.arcsec, "pixel_scale"))
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], value_in(centre, u.deg, "centre")
    wcs.wcs.crpix, wcs.wcs.cdelt = (np.array(shape[::-1]) + 1) / 2, np.array([-scale, scale]) / 3600
    if "x" in clusters.colnames:
        x, y = np.array(clusters["x"], float), np.array(clusters["y"], float)
    else:
        x, y = wcs.world_to_pixel_values(*(value_in(clusters[name], u.deg, name) for name in ("ra", "dec")))
    sigmas = np.zeros(len(clusters))
    if "fwhm" in clusters.colnames:
        sigmas = value_in(clusters["fwhm"], u.arcsec, "fwhm") / scale / FWHM_PER_SIGMA
    sky_noise = 10 ** (-0.4 * (depth - _ZERO_POINT)) / (LIMIT_SIGMA * math.sqrt(math.pi) * _DEPTH_RADIUS)
    images = []
    for band, mags in zip(seds.bands, _true_magnitudes(seds, clusters).T, strict=True):
        data, fluxes = (
            np.zeros(shape),
            10 ** (-0.4 * (mags + milky_way_extinction(band, ebv_mw) - _ZERO_POINT)),
        )
        profile = point_spread(band, scale)
        for sigma in np.unique(sigmas):
            alike = sigmas == sigma
            profile.widened(sigma).draw(data, x[alike], y[alike], fluxes[alike])
        data += np.sqrt(sky_noise**2 + data / _EXPOSURE) * rng.standard_normal(shape)
        images.append(
            Image(band, data, _ZERO_POINT, scale, wcs, gain=_EXPOSURE, name=f"simulated {band.name}")
        )
    return images


def write_image(image: Image, path: PathLike, overwrite: bool = False) -> Path:
    """Save a simulated image with the keywords of a drizzled HST one, as `read_image` reads them."""
    header = image.wcs.to_header()
    camera, _, element = image.band.name.upper().rpartition("_")
    instrument, _, detector = camera.partition("_")
    header.update(INSTRUME=instrument.replace("JWST", "NIRCAM"), DETECTOR=detector, FILTER=element)
    header.update(
        BUNIT="ELECTRONS/S", EXPTIME=image.gain, PHOTPLAM=image.band.pivot, ORIGIN="simulated by popsynth"
    )
    header["PHOTFLAM"] = 10 ** (-0.4 * (image.zero_point + 2.408)) / image.band.pivot**2
    with atomic_output(path, overwrite) as temporary:
        fits.writeto(temporary, image.data, header)
    return Path(path)


def _true_magnitudes(seds: ClusterSEDs, clusters: Table) -> Array:
    ages, masses = value_in(clusters["age"], u.Myr, "age"), value_in(clusters["mass"], u.Msun, "mass")
    return seds.magnitudes(ages, np.array(clusters["ebv"], float), masses)
