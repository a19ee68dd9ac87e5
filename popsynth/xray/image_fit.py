"""Fit sources to X-ray images, and compare a source's profile with the PSF."""

import math
from collections.abc import Sequence

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table

from popsynth.core.errors import InputError
from popsynth.core.estimate import Estimate, derive
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.units import value_in
from popsynth.xray.derived import POWER
from popsynth.xray.image import CountImage
from popsynth.xray.image_model import Frame, ImageProblem, PointSource, Source, Template
from popsynth.xray.likelihood import Likelihood, Parameter
from popsynth.xray.luminosities import FLUX
from popsynth.xray.model import Place
from popsynth.xray.uncertainty import Errors, assess

_CASH = ["Cash 1979, ApJ 228, 939"]


def fit_image(
    images: CountImage | Sequence[CountImage],
    sources: Sequence[Source],
    *,
    centre: SkyCoord | None = None,
    radius: u.Quantity | None = None,
    background: bool = True,
    photon_energy: u.Quantity | None = None,
    redshift: float = 0.0,
    distance: u.Quantity | None = None,
    magnification: float = 1.0,
    errors: Errors = "posterior",
    simulations: int = 1000,
    seed: int = 0,
) -> Result:
    """Fit (PSF ⊗ sources) × exposure + a constant by the Cash statistic, and return `xray.image.*`.

    The region is within `radius` of `centre`, by default the first point source. With an exposure map in
    cm² s, the mean `photon_energy` turns counts into fluxes and luminosities in the image's band.
    """
    problem, rng = (
        ImageProblem(images, sources, centre, radius, background),
        random_stream(seed, "xray.image"),
    )
    unit = problem.frames[0].image.exposure.unit
    if photon_energy is not None and unit == u.s:
        raise InputError(f"{problem.frames[0].image.name}: a flux needs an exposure map in cm² s. Give one.")
    fit = assess(problem.likelihood, problem.solve(rng), errors, simulations, rng)
    estimates = fit.estimates()
    for source in sources:
        exposure = problem.exposures[source.name] * unit
        found = {"rate": derive(np.divide, estimates[f"{source.name}.counts"], exposure, unit=1 / unit)}
        if isinstance(source, Template) and source.expected_rate is not None:
            expected = value_in(source.expected_rate, 1 / unit, "expected_rate") / unit
            found["excess"] = derive(np.divide, found["rate"], expected)
        if photon_energy is not None:
            energy = value_in(photon_energy, u.erg, "photon_energy") * u.erg
            area = Place(redshift, distance, magnification).luminosity_per_flux()
            found["flux"] = derive(np.multiply, found["rate"], energy, unit=FLUX)
            note = "it needs a distance" if math.isnan(area) else ""
            found["l_x"] = derive(
                np.multiply, found["flux"], Estimate(area, unit=u.cm**2, note=note), unit=POWER
            )
        estimates |= {f"{source.name}.{name}": estimate for name, estimate in found.items()}

    result = Result(
        {f"xray.image.{name}": estimate for name, estimate in estimates.items()},
        tables={} if fit.intervals is None else {"xray/image/intervals": fit.intervals},
        flags={f"xray.image.{name}": flag for name, flag in fit.flags.items()},
        notes={f"xray.image.{name}": note for name, note in fit.notes.items()},
    )
    values, places = fit.likelihood.values(fit.points[:1]), []
    positions = {}
    for source in sources:
        if isinstance(source, PointSource):
            offsets = (estimates.get(f"{source.name}.{axis}", Estimate(0)).best for axis in ("east", "north"))
            positions[source.name] = source.position.spherical_offsets_by(*(x * u.arcsec for x in offsets))
    for number, (frame, model) in enumerate(
        zip(problem.frames, fit.likelihood.predict(values), strict=True), 1
    ):
        for name, pixels in {"counts": frame.counts, "model": model.value[0]}.items():
            picture = result.arrays[f"xray/image/{name}{number}"] = np.full(frame.kept.shape, np.nan)
            picture[frame.kept] = pixels
        corner = np.array([frame.box[1].start, frame.box[0].start])
        places.append(
            {n: (frame.image.wcs.world_to_pixel(p) - corner).tolist() for n, p in positions.items()}
        )
    result.meta["xray_image"] = {
        "pixel_arcsec": [frame.pixel for frame in problem.frames],
        "source_pixels": places,
        "source_icrs_deg": {name: [p.icrs.ra.deg, p.icrs.dec.deg] for name, p in positions.items()},
        "method": "The sources were convolved with the PSF, multiplied by the exposure and fitted to the "
        "unbinned counts by the Cash statistic. Any errors are percentiles of the posterior.",
        "citations": _CASH,
    }
    return result


def radial_profile(
    image: CountImage, position: SkyCoord, radii: u.Quantity, *, simulations: int = 1000, seed: int = 0
) -> Result:
    """Fit A·PSF + B to the counts in annuli between `radii`, and return `xray.profile.*`.

    A goodness near 100% says that the source is extended, or that the PSF or the position is wrong.
    """
    edges = value_in(radii, u.arcsec, "radii")
    if edges.size < 4 or np.any(np.diff(edges) <= 0):
        raise InputError(f"radii is {radii}; give at least four, ascending.")
    frame, source = Frame(image, position, edges[-1] * u.arcsec), PointSource("source", position)
    (x, y), (rows, columns) = image.wcs.world_to_pixel(position), np.nonzero(frame.kept)
    distance = np.hypot(columns + frame.box[1].start - x, rows + frame.box[0].start - y) * frame.pixel
    shares = frame.spot(source)({}).value[0] * frame.exposure / frame.exposure_at(source)
    sums = np.array(
        [np.histogram(distance, edges, weights=w)[0] for w in (None, frame.counts, shares, distance)]
    )
    pixels, counts, psf, moment = sums[:, sums[0] > 0]
    total = max(counts.sum(), 1)
    parameters = [
        Parameter("counts", 0, 1000 * total, (total, total), amplitude=True),
        Parameter("background", 0, 10 * total / pixels.sum(), (0, 0)),
    ]
    likelihood = Likelihood(
        lambda v: [v["counts"] * psf + v["background"] * pixels], parameters, counts, 0 * psf, 0 * psf
    )
    best = likelihood.fit(np.array([[total, total / pixels.sum()]]) / 2)
    fit = assess(likelihood, best, "posterior", simulations, random_stream(seed, "xray.profile"))
    table = {
        "radius": moment / pixels * u.arcsec,
        "area": pixels * frame.pixel**2 * u.arcsec**2,
        "counts": counts,
        "model": likelihood.model(fit.best.x)[0][0],
    }
    method = "The PSF plus a constant was fitted to the counts in annuli by the Cash statistic."
    return Result(
        {f"xray.profile.{name}": estimate for name, estimate in fit.estimates().items()},
        tables={"xray/profile": Table(table)},
        meta={"xray_profile": {"method": method, "citations": _CASH}},
        flags={f"xray.profile.{name}": flag for name, flag in fit.flags.items()},
        notes={f"xray.profile.{name}": note for name, note in fit.notes.items()},
    )
