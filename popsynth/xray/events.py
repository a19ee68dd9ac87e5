"""Calibrated event lists: images, aperture counts and light curves, within the good times."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy.special import betainc, gammaincc, gammainccinv, gammaincinv

from popsynth.core.errors import InputError
from popsynth.core.estimate import Estimate, derive
from popsynth.core.files import PathLike
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.units import Array, value_in
from popsynth.inference.ensemble import SAMPLES
from popsynth.xray.fits_files import instrument, open_fits
from popsynth.xray.image import MAX_PIXELS, CountImage, carry, nearest, pixel_size, sky_grid
from popsynth.xray.likelihood import Likelihood, Parameter
from popsynth.xray.uncertainty import simulated_statistics

MAX_TIME_BINS = 1_000_000
_BAND = (0.5, 8) * u.keV


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """The events within `good_times` [intervals, 2]: seconds, sky pixels from 0, and keV."""

    name: str
    time: Array
    x: Array
    y: Array
    energy: Array
    wcs: WCS
    good_times: Array
    live_fraction: float

    @property
    def exposure(self) -> u.Quantity:
        """The live time, from the good-time intervals: a filtered file's EXPOSURE may be stale."""
        return np.diff(self.good_times).sum() * self.live_fraction * u.s

    def photons(self) -> tuple[Array, Array, Array]:
        """The x, y and counts of each event."""
        return self.x, self.y, np.ones(self.x.size)

    def in_band(self, band: u.Quantity) -> "Events":
        """Only the events between two energies."""
        low, high = value_in(band, u.keV, "band")
        kept = (self.energy >= low) & (self.energy < high)
        if not kept.any():
            raise InputError(f"{self.name}: has no events in {low:g}–{high:g} keV. Check `band`.")
        return replace(self, time=self.time[kept], x=self.x[kept], y=self.y[kept], energy=self.energy[kept])

    def image(
        self, centre: SkyCoord, width: u.Quantity, pixel: u.Quantity, band: u.Quantity = _BAND
    ) -> CountImage:
        """A square image. Lists that are binned alike share their pixels, and stack without blur."""
        size = (
            2 * math.ceil(float(value_in(width, u.arcsec, "width") / value_in(pixel, u.arcsec, "pixel")) / 2)
            + 1
        )
        if size**2 > MAX_PIXELS:
            raise InputError(f"{self.name}: the image would be {size} pixels wide. Keep it under 8192.")
        events, grid = self.in_band(band), sky_grid(centre, pixel, size)
        near = events.separation(centre) < size * pixel_size(grid)
        index, inside = nearest(carry(events.x[near], events.y[near], self.wcs, grid), (size, size))
        counts = np.bincount(index[inside], minlength=size**2).reshape(size, size)
        return CountImage(self.name, counts, grid, self.exposure)

    def separation(self, position: SkyCoord) -> Array:
        """Of each event from `position`, in arcseconds."""
        x, y = self.wcs.world_to_pixel(position)
        if not (self.x.min() <= x <= self.x.max() and self.y.min() <= y <= self.y.max()):
            raise InputError(
                f"{self.name}: does not cover {position.to_string('hmsdms')}. Check the position."
            )
        return np.hypot(self.x - x, self.y - y) * pixel_size(self.wcs)


def is_event_file(path: PathLike) -> bool:
    """Whether a FITS file holds events."""
    with open_fits(path, "a FITS file") as file:
        return "EVENTS" in file and not file["EVENTS"].is_image


def read_events(path: PathLike, energy_per_channel: u.Quantity | None = None) -> Events:
    """Read a calibrated event list. `energy_per_channel` converts PI where there is no ENERGY, as on XMM.

    A time is good if every good-time table holds it, so that all the chips have one exposure.
    """
    with open_fits(path, "an event list with sky coordinates") as file:
        table = file["EVENTS"]
        header, names = table.header, [name.upper() for name in table.columns.names]
        time, x, y = (np.array(table.data[name], dtype=float) for name in ("TIME", "X", "Y"))
        if "ENERGY" in names:
            energy = u.Quantity(table.data["ENERGY"], table.columns["ENERGY"].unit, dtype=float).to_value(
                u.keV
            )
        elif energy_per_channel is not None or instrument(header)[0] == "XMM":
            step = 1 * u.eV if energy_per_channel is None else energy_per_channel
            energy = table.data["PI"] * value_in(step, u.keV, "energy_per_channel")
        else:
            raise InputError(f"{path}: has no ENERGY column. Set `energy_per_channel` for its PI column.")
        wcs, columns = WCS(naxis=2), [names.index(name) + 1 for name in "XY"]
        for attribute, key in {
            "ctype": "TCTYP",
            "crval": "TCRVL",
            "crpix": "TCRPX",
            "cdelt": "TCDLT",
        }.items():
            setattr(wcs.wcs, attribute, [header[f"{key}{column}"] for column in columns])
        tables = [_intervals(hdu) for hdu in file if re.match("(STD)?GTI", hdu.name) and len(hdu.data)]
        live = header.get("DTCOR", header.get("DEADC"))
        live = header["LIVETIME"] / header["ONTIME"] if live is None else live
    if not tables:
        raise InputError(f"{path}: has no good-time intervals. Give a file with its GTI extension.")
    edges = np.unique(np.concatenate(tables))
    good = np.all([_within((edges[:-1] + edges[1:]) / 2, intervals) for intervals in tables], axis=0)
    good_times = np.column_stack([edges[:-1], edges[1:]])[good]
    kept = _within(time, good_times) & np.isfinite(x + y)
    if not kept.any():
        raise InputError(f"{path}: has no events in times that are good for every chip. Keep one chip only.")
    return Events(str(path), time[kept], x[kept] - 1, y[kept] - 1, energy[kept], wcs, good_times, float(live))


def _intervals(table: fits.BinTableHDU) -> Array:
    return np.column_stack([table.data["START"], table.data["STOP"]]).astype(float)


def _within(time: Array, intervals: Array) -> np.ndarray:
    starts, stops = np.sort(intervals, axis=0).T
    return np.searchsorted(starts, time, side="right") > np.searchsorted(stops, time)


def light_curve(
    events: Events,
    position: SkyCoord,
    radius: u.Quantity,
    annulus: u.Quantity,
    bin_time: u.Quantity,
    *,
    band: u.Quantity = _BAND,
    simulations: int = 1000,
    seed: int = 0,
) -> Result:
    """Counts in a circle, less the background of an annulus, in all and in time: `xray.light_curve.*`.

    `p_constant` is the share of simulated steady sources that vary as much, by the W statistic.
    """
    reach, (inner, outer) = value_in(radius, u.arcsec, "radius"), value_in(annulus, u.arcsec, "annulus")
    if not 0 < reach <= inner < outer:
        raise InputError(f"the annulus {annulus} must ascend, and lie outside the radius {radius}.")
    start, stop, step = *events.good_times.ravel()[[0, -1]], float(value_in(bin_time, u.s, "bin_time"))
    if not (step > 0 and (stop - start) / step <= MAX_TIME_BINS):
        raise InputError(f"{events.name}: {bin_time} gives over {MAX_TIME_BINS:,} bins. Give longer ones.")
    edges = np.minimum(start + step * np.arange(math.ceil((stop - start) / step) + 1), stop)
    elapsed = np.r_[0, np.repeat(np.cumsum(np.diff(events.good_times)), 2)][:-1]
    exposure = np.diff(np.interp(edges, events.good_times.ravel(), elapsed)) * events.live_fraction
    events, live = events.in_band(band), exposure > 0
    distance, scale = events.separation(position), float(reach**2 / (outer**2 - inner**2))
    counts, background = (
        np.histogram(events.time[region], edges)[0][live].astype(float)
        for region in (distance <= reach, (distance >= inner) & (distance <= outer))
    )
    exposure, rng = exposure[live], random_stream(seed, "xray.light_curve")
    net = _net_counts(counts.sum(), background.sum(), scale, rng)
    estimates = {
        "counts": Estimate(counts.sum()),
        "background": Estimate(scale * background.sum()),
        "net_counts": net,
        "exposure": Estimate(exposure.sum(), unit=u.s),
        "rate": derive(np.divide, net, exposure.sum() * u.s, unit=1 / u.s),
    }
    if simulations and counts.size > 1:
        rate = Parameter("rate", 0, np.inf, (0, 0))
        steady = Likelihood(
            lambda v: [v["rate"] * exposure], [rate], counts, background, np.full(counts.size, scale)
        )
        best = steady.fit(np.array([[max(counts.sum(), 1) / exposure.sum()]]))
        as_varied = np.sum(simulated_statistics(steady, best, simulations, rng) >= best.cost[0])
        estimates["p_constant"] = Estimate((1 + as_varied) / (1 + simulations))
    low, high = (
        np.where(counts > 0, gammaincinv(np.maximum(counts, 1), 0.1587), 0),
        gammaincinv(counts + 1, 0.8413),
    )
    table = {
        "time": ((edges[:-1] + edges[1:]) / 2 - start)[live] * u.s,
        "exposure": exposure * u.s,
        "counts": counts,
        "background": scale * background,
        "rate": (counts - scale * background) / exposure / u.s,
        "rate_minus": np.hypot(counts - low, scale * np.sqrt(background)) / exposure / u.s,
        "rate_plus": np.hypot(high - counts, scale * np.sqrt(background)) / exposure / u.s,
    }
    method = "Counts in the aperture, less the annulus's background, were binned within the good times."
    return Result(
        {f"xray.light_curve.{name}": estimate for name, estimate in estimates.items()},
        tables={"xray/light_curve": Table(table)},
        meta={"xray_light_curve": {"start_s": start, "method": method, "citations": []}},
    )


def _net_counts(counts: float, background: float, scale: float, rng: np.random.Generator) -> Estimate:
    """With flat priors on the source, which is not negative, and on the background."""
    # Draw the background, weight it by the chance that the total exceeds it, then draw the total above it.
    level = scale * rng.gamma(background + 1, size=10 * SAMPLES)
    above = np.maximum(gammaincc(counts + 1, level), 1e-300)
    chosen = rng.choice(level.size, SAMPLES, p=above / above.sum())
    samples = gammainccinv(counts + 1, above[chosen] * rng.uniform(size=SAMPLES)) - level[chosen]
    net = Estimate(counts - scale * background, np.maximum(samples, 0))
    detected = counts > 0 and betainc(counts, background + 1, scale / (1 + scale)) < 0.05
    return net if detected else net.as_limit("upper")
