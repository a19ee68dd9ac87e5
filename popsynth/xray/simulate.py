"""Simulated spectra and their OGIP files, and analytic stand-ins for an instrument."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Table
from scipy.sparse import csc_array
from scipy.special import ndtr

from popsynth.core.errors import InputError
from popsynth.core.files import PathLike, atomic_output, check_output
from popsynth.core.seeds import random_stream
from popsynth.core.units import Array, value_in
from popsynth.xray.model import Model, Place
from popsynth.xray.pha import CountSpectrum
from popsynth.xray.response import Response


def stand_in_response() -> Response:
    """An analytic CCD like Chandra's ACIS: 600 cm² and 0.1 keV FWHM at 1.5 keV. It is no calibration."""
    edges, channel_edges = np.linspace(0.2, 11, 541), np.arange(513) * 0.0234375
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
        fixed = Model(text, Place(redshift, distance), tables)
        if fixed.parameters:
            raise InputError(f'model "{text}": a simulation needs a value for {", ".join(fixed.parameters)}.')
        photons = sum(amplitude.value * shape.value for amplitude, shape in fixed.on(response.energies)({}))
        return seconds * (response.matrix @ np.ravel(photons))

    sky, ones = counts(background), np.ones(response.channels.size)
    seen, beside = rng.poisson([counts(model) + sky, background_area * sky]).astype(float)
    return CountSpectrum(
        "simulated", seen, seconds, response, beside, ones / background_area, seconds, 0 * ones, ones
    )


def write_pha(spectrum: CountSpectrum, path: PathLike, overwrite: bool = False) -> None:
    """Write a spectrum as OGIP files: `path`, and beside it <stem>_bkg.pi, <stem>.rmf and <stem>.arf."""
    path, response = Path(path), spectrum.response
    back, rmf, arf = (path.with_name(path.stem + ending) for ending in ("_bkg.pi", ".rmf", ".arf"))
    telescope, detector = response.instrument
    common = {
        "TELESCOP": telescope,
        "INSTRUME": detector,
        "FILTER": "NONE",
        "HDUCLASS": "OGIP",
        "CHANTYPE": "PI",
    }
    common |= {
        "COMMENT": f"Written by popsynth: {Path(spectrum.name).name.encode('ascii', 'replace').decode()}"
    }

    def extension(name: str, columns: Mapping[str, object], **keywords: object) -> fits.BinTableHDU:
        table = fits.table_to_hdu(Table(columns))
        table.header.update(common, EXTNAME=name, DETCHANS=response.channels.size, **keywords)
        return table

    def counts(values: Array, backscal: Array, **keywords: object) -> fits.BinTableHDU:
        integers = {"CHANNEL": response.channels, "COUNTS": values}
        flags = {"QUALITY": spectrum.quality.astype("i2"), "GROUPING": spectrum.grouping.astype("i2")}
        columns = (
            {name: column.astype("i4") for name, column in integers.items()} | flags | {"BACKSCAL": backscal}
        )
        fixed = {
            "HDUCLAS1": "SPECTRUM",
            "HDUCLAS3": "COUNT",
            "HDUVERS": "1.2.1",
            "POISSERR": True,
            "AREASCAL": 1.0,
        }
        fixed |= {"CORRFILE": "none", "CORRSCAL": 0.0, "TLMIN1": int(response.channels[0])}
        return extension("SPECTRUM", columns, **fixed, **keywords)

    ones = np.ones(response.channels.size)
    links = {
        "BACKFILE": "none" if spectrum.background is None else back.name,
        "RESPFILE": rmf.name,
        "ANCRFILE": arf.name,
    }
    date = {} if np.isnan(spectrum.mjd) else {"MJD-OBS": spectrum.mjd}
    files = {
        path: [counts(spectrum.counts, ones, HDUCLAS2="TOTAL", EXPOSURE=spectrum.exposure, **links, **date)]
    }
    if spectrum.background is not None:
        size = spectrum.exposure / spectrum.background_exposure / spectrum.background_scale
        unlinked = dict.fromkeys(links, "none")
        files[back] = [
            counts(
                spectrum.background, size, HDUCLAS2="BKG", EXPOSURE=spectrum.background_exposure, **unlinked
            )
        ]

    area = response.matrix.sum(axis=0)
    energies = {"ENERG_LO": response.energies[0] * u.keV, "ENERG_HI": response.energies[1] * u.keV}
    files[arf] = [
        extension(
            "SPECRESP", energies | {"SPECRESP": area * u.cm**2}, HDUCLAS1="RESPONSE", HDUCLAS2="SPECRESP"
        )
    ]
    rows = {
        "N_GRP": np.ones(area.size, "i2"),
        "F_CHAN": np.full(area.size, response.channels[0], "i4"),
        "N_CHAN": np.full(area.size, ones.size, "i4"),
        "MATRIX": (response.matrix / np.where(area > 0, area, 1)).astype("f4").toarray().T,
    }
    low, high = response.channel_energies
    bounds = {"CHANNEL": response.channels.astype("i4"), "E_MIN": low * u.keV, "E_MAX": high * u.keV}
    files[rmf] = [
        extension(
            "MATRIX",
            energies | rows,
            HDUCLAS1="RESPONSE",
            HDUCLAS2="RSP_MATRIX",
            TLMIN4=int(response.channels[0]),
        ),
        extension("EBOUNDS", bounds, HDUCLAS1="RESPONSE", HDUCLAS2="EBOUNDS"),
    ]
    for name in files:
        check_output(name, overwrite)
    for name, extensions in files.items():
        with atomic_output(name, overwrite) as temporary:
            fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto(temporary)
