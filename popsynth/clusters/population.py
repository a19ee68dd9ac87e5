"""The fitted clusters as a population: what is complete, its distributions, and how efficiently it formed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy import units as u

from popsynth.clusters.distributions import (
    MIN_CLUSTERS,
    fit_age_function,
    fit_luminosity_function,
    fit_mass_function,
    schechter_integral,
    turnover,
)
from popsynth.clusters.photometry import V_BAND
from popsynth.core.errors import InputError, unknown_name
from popsynth.core.estimate import Estimate, derive
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.units import Array, value_in
from popsynth.inference.ensemble import SAMPLES
from popsynth.models.filters import builtin_name

LIGHTEST_CLUSTER = 100.0  # M☉: the mass function is extended down to this for the formation rate
_MARGIN = 0.5  # mag: counts have already fallen short of a power law at their peak
_COLOUR_PERCENTILE = 16
_OLDEST = 200.0  # Myr, by default


def describe_population(
    result: Result,
    *,
    min_mass: u.Quantity | None = None,
    max_age: u.Quantity | None = None,
    magnitude_limits: Mapping[str, float] | None = None,
    sfr: u.Quantity | Estimate | None = None,
    efficiency_age: u.Quantity = (1, 10) * u.Myr,
    seed: int = 0,
) -> Result:
    """Luminosity, mass and age functions of the clusters in `result`, from their best fits.

    The mass and age functions take formed masses above `min_mass` and ages up to `max_age`. By default that
    is the mass which stays brighter than each band's completeness limit (`magnitude_limits`, AB) to that age.
    With `sfr`, on the grid's IMF, the cluster formation efficiency over `efficiency_age` is added.
    """
    table, found = result.tables["clusters/table"], Result()
    limits, depths = _magnitude_limits(result, magnitude_limits or {})
    for band, limit, (mags, _) in zip(
        result.meta["clusters"]["bands"], limits, _detections(result), strict=True
    ):
        if np.sum(mags < limit) >= MIN_CLUSTERS:
            found |= fit_luminosity_function(mags, limit, band, seed)

    ages, masses, ebv = (np.array(table[name][table["counted"]]) for name in ("age", "mass", "ebv"))
    axis = result.arrays["clusters/model/ages"].to_value(u.Myr)
    start, end = value_in(efficiency_age, u.Myr, "efficiency_age")
    oldest = max(min(_OLDEST, np.percentile(ages, 90) if ages.size else 0), end)
    if max_age is not None:
        oldest = float(value_in(max_age, u.Myr, "max_age"))
    young = ages <= oldest
    faded = young & (ages >= ages[young].max(initial=0) / 3)  # these set the limit
    visible = _mass_limits(result, depths, float(np.median(ebv[faded])) if faded.any() else 0.0)
    complete = _complete_mass(result, visible[axis <= max(oldest, axis[0])].max(axis=0))
    floor = complete if min_mass is None else float(value_in(min_mass, u.Msun, "min_mass"))
    found.arrays["clusters/mass_limits"] = visible * u.Msun
    settings = {"min_mass": floor if np.isfinite(floor) else None, "max_age_myr": oldest}
    found.meta["clusters"] = result.meta["clusters"] | {"population": settings}
    sample = young & (masses >= floor)
    if sample.sum() < MIN_CLUSTERS:
        found.notes["clusters.no_mass_function"] = (
            f"Fewer than {MIN_CLUSTERS} clusters up to {oldest:.3g} Myr are above the completeness limit, so "
            "there is no mass function, age function or formation efficiency. Set min_mass and max_age."
        )
        return found
    if floor < complete / 2:
        found.flags["clusters.incomplete"] = (
            f"Up to {oldest:.3g} Myr the catalogue looks complete only above {complete:.2g} M☉, so a mass "
            f"function from {floor:.2g} M☉ may be too shallow, and the age function too steep."
        )
    found |= fit_mass_function(masses[sample] * u.Msun, floor * u.Msun, seed)
    if oldest > 2 * axis[0]:
        found |= fit_age_function(ages[sample] * u.Myr, [axis[0], oldest] * u.Myr, seed)
    if start < end <= oldest:
        rate = _formation_rate(found, masses[sample & (ages >= start) & (ages <= end)], end - start, seed)
        found.estimates["clusters.formation_rate"] = rate
        if sfr is not None:
            found.estimates["clusters.formation_efficiency"] = derive(lambda a, b: a / b, rate, sfr)
    elif sfr is not None:
        raise InputError(
            f"efficiency_age is {start:g}–{end:g} Myr, but the complete sample ends at {oldest:.3g} Myr. "
            "Give a range within it, or raise max_age."
        )
    return found


def _detections(result: Result) -> list[tuple[Array, Array]]:
    """Each band's magnitudes and errors, of the sources that count as clusters."""
    mags, weights = (result.arrays[f"clusters/data/{name}"] for name in ("magnitudes", "weights"))
    seen = (weights > 0) & result.arrays["clusters/members"][:, None]
    return [(m[rows], w[rows] ** -0.5) for m, w, rows in zip(mags.T, weights.T, seen.T, strict=True)]


def _reference(result: Result) -> int:
    """The band that was searched; of a catalogue, the one nearest to V."""
    meta = result.meta["clusters"]
    if "reference" in meta["photometry"]:
        return meta["bands"].index(meta["photometry"]["reference"])
    return int(np.abs(np.asarray(result.arrays["clusters/pivots"]) - V_BAND).argmin())


def _magnitude_limits(result: Result, given: Mapping[str, float]) -> tuple[Array, Array]:
    """Per band: where its counts are complete, and how faint a cluster found elsewhere is still measured.

    The first is short of the counts' peak, of the artificial clusters' 90% limit, and of where clusters fade
    from the band that was searched. The second is short of where errors reach the selection's. The user's
    limit replaces both.
    """
    meta, reference = result.meta["clusters"], _reference(result)
    limits, depths = np.full((2, len(meta["bands"])), np.nan)
    for index, (mags, errors) in enumerate(_detections(result)):
        if mags.size >= MIN_CLUSTERS:
            faint = mags >= np.percentile(mags, 80)
            depth = np.median(mags[faint] + 2.5 * np.log10(meta["selection"]["max_error"] / errors[faint]))
            limits[index] = turnover(mags) - _MARGIN
            depths[index] = max(limits[index], depth - _MARGIN)
    if "clusters.completeness.limit_90" in result:
        limits[reference] = np.fmin(limits[reference], result["clusters.completeness.limit_90"].best)
    depths[reference] = limits[reference]
    chosen = np.zeros(limits.size, bool)
    for band, limit in given.items():
        if (name := builtin_name(band) or band) not in meta["bands"]:
            raise InputError(f"magnitude_limits: {unknown_name('band', band, meta['bands'])}")
        index = meta["bands"].index(name)
        limits[index], depths[index], chosen[index] = limit, limit, True
    found_at_all = limits[reference] + _lowest_colours(result, reference, limits[reference])
    return np.where(chosen, limits, np.fmin(limits, found_at_all)), depths


def _lowest_colours(result: Result, reference: int, limit: float) -> Array:
    """Per band, a low percentile of its magnitude less the reference's, among the clusters within `limit`."""
    mags, weights = (result.arrays[f"clusters/data/{name}"] for name in ("magnitudes", "weights"))
    bright = result.arrays["clusters/members"] & (weights[:, reference] > 0) & (mags[:, reference] < limit)
    colours = mags[bright] - mags[bright, reference, None]
    return np.array(
        [
            np.percentile(colour[seen], _COLOUR_PERCENTILE) if seen.any() else np.nan
            for colour, seen in zip(colours.T, weights[bright].T > 0, strict=True)
        ]
    )


def _mass_limits(result: Result, limits: Array, ebv: float) -> Array:
    """[age, band]: the mass that is as bright as each limit, behind that reddening."""
    column = np.abs(np.asarray(result.arrays["clusters/model/ebv"]) - ebv).argmin()
    return 10 ** (0.4 * (result.arrays["clusters/model/magnitudes"][:, column] - limits))


def _complete_mass(result: Result, per_band: Array) -> float:
    """A cluster must show in the band that was searched, in those required, and in enough in all."""
    meta: dict[str, Any] = result.meta["clusters"]
    required = [
        meta["bands"].index(builtin_name(band) or band) for band in meta["selection"]["required_bands"]
    ]
    enough = np.sort(per_band)[meta["selection"]["min_bands"] - 1]
    return float(np.max([enough, *per_band[[_reference(result), *required]]]))


def _formation_rate(fits: Result, masses: Array, myr: float, seed: int) -> Estimate:
    """The mass seen and that of the lighter clusters, per year.

    Below the limit, the preferred mass function is continued with the conventional slope of −2: the fitted
    slope's error would swamp an extrapolation over decades.
    """
    if not masses.size:
        return Estimate(np.nan, unit=u.Msun / u.yr, note="no complete cluster is in efficiency_age")
    name, rng = "clusters.mass_function.", random_stream(seed, "cluster formation rate")
    floor, cutoff = fits[name + "min_mass"].best, fits[name + "schechter_mass"]
    slope = fits[name + ("slope" if cutoff.limit else "schechter_slope")]
    slopes = np.r_[slope.best, slope.samples]
    cutoffs = np.full(slopes.size, 1e9) if cutoff.limit else np.r_[cutoff.best, cutoff.samples] / floor
    per_log_mass = np.exp(-1 / cutoffs) / schechter_integral(
        slopes, cutoffs, 1.0
    )  # at the limit, per cluster seen
    unseen = per_log_mass * floor * max(np.log(floor / LIGHTEST_CLUSTER), 0)
    # Each cluster's weight varies as a Poisson count does. Light ones go in groups, whose variances add.
    groups = np.array_split(np.sort(masses), min(masses.size, 500))
    sizes, sums = np.array([[group.size, group.sum()] for group in groups]).T
    weights = np.vstack([np.ones(sizes.size), rng.gamma(sizes, 1 / sizes, (SAMPLES, sizes.size))])
    rates = (weights @ sums + unseen * (weights @ sizes)) / (myr * 1e6)
    return Estimate(rates[0], rates[1:], u.Msun / u.yr)
