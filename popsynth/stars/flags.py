"""What a user should know before trusting a stellar fit."""

from itertools import product

import numpy as np

from popsynth.core.result import Result
from popsynth.core.units import Array
from popsynth.spectra.masks import lost_wind_lines
from popsynth.stars import nuisance
from popsynth.stars.best_fit import BestFit
from popsynth.stars.library import AXES
from popsynth.stars.prior import MASS_SCATTER
from popsynth.stars.search import Search
from popsynth.stars.uncertainty import Samples

STOCHASTIC_MASS = 1e5  # M☉: it holds about 200 O stars at birth, so Q(H) scatters by over 10%
_NEEDED = 9.49  # Δχ² of 95% for a population's four parameters
_PRIOR_LIKE = 0.15  # the largest difference between cumulative distributions that counts as none
_NO_FIT = 10.0  # χ² per bin; real starbursts give 0.3–6
_LABELS = {"age": "age", "metallicity": "metallicity", "ebv": "E(B−V)", "mass": "mass"}


def unneeded_populations(best: BestFit, variance_scale: Array, rng: np.random.Generator) -> list[int]:
    """The most populations that can go together while the others, refitted, do nearly as well."""
    likelihood, library = best.likelihood, best.likelihood.library
    empty = [p for p in range(library.count) if not best.solution.masses[0, best.solution.owners == p].any()]
    if library.model.is_mixture or len(library.mass_bounds) == 1:
        return empty
    likelihood.set_data([v[None] for v in likelihood.data], variance_scale, best.nuisance_vectors(False))
    search, count = Search(likelihood, rng), len(library.mass_bounds)
    dropped = np.array(list(product((False, True), repeat=count))[:-1])  # the first row drops nothing
    starts = search.draw(len(dropped), 8)
    starts[:, :2] = best.minima[:2]
    bounds = np.where(dropped[..., None], 0.0, library.mass_bounds)
    cost = search.relax(starts, np.zeros(len(dropped), int), mass_bounds=bounds, tolerance=0.3, steps=12)[
        1
    ].min(axis=1)
    spare = np.flatnonzero(cost < cost[0] + _NEEDED)
    unneeded = dropped[max(spare, key=lambda row: (dropped[row].sum(), -cost[row]))][library.mass_slots]
    for group in library.interchangeable():  # the others can stand in for any one, so the faintest are meant
        light = np.sum([parts[group].sum(axis=1) / parts.sum() for parts in best.components], axis=0)
        unneeded[group] = np.argsort(np.argsort(light)) < unneeded[group].sum()
    return sorted({*empty, *np.flatnonzero(unneeded).tolist()})


def stellar_flags(
    best: BestFit, samples: Samples | None, result: Result, variance_scale: Array, unneeded: list[int]
) -> dict[str, str]:
    """Sentences, by dotted name."""
    flags = _data_flags(best, variance_scale)
    library = best.likelihood.library
    for p in range(library.count):
        name = f"pop{p + 1}"
        if p in unneeded:
            flags[f"stars.{name}.not_needed"] = (
                f"The data do not need {name}: without it the others, refitted, do nearly as well. Its "
                "values and its feedback are allowed rather than measured."
            )
            continue
        if not library.model.is_mixture and (stuck := _at_bounds(best, p)):
            flags[f"stars.{name}.at_bound"] = f"The best fit of {name} is at a bound: {', '.join(stuck)}."
        if _on_stand_in_lines(best, p, result):
            flags[f"stars.{name}.fuv_lines"] = (
                f"{name} gives much of the FUV light at an age for which the grid has no FUV lines of its "
                "own, so its share, and the light-weighted age, are less certain than the errors say."
            )
        if f"stars.{name}.mass" in result and result[f"stars.{name}.mass"].median < STOCHASTIC_MASS:
            flags[f"stars.{name}.stochastic"] = (
                f"{name} has under {STOCHASTIC_MASS:.0e} M☉, too few massive stars to fill the IMF: its age, "
                "mass and feedback are less certain than the errors say."
            )
    if samples is not None and samples.run is not None:
        if not samples.run.convergence.converged:
            flags["stars.not_converged"] = (
                f"The posterior has {samples.run.convergence}, so its intervals are rough. "
                "Raise `effort`, or narrow the priors."
            )
        if unmeasured := result.meta["stars"]["prior_only"]:
            flags["stars.prior_only"] = f"These only return their priors: {', '.join(unmeasured)}."
        needed = [f"pop{p + 1}" for p in range(library.count) if p not in unneeded]
        if apart := _outside_posterior(result, needed):
            flags["stars.best_fit_apart"] = (
                f"The best fit, which the figures show, lies far outside the posterior in {', '.join(apart)}."
                " Many more solutions fit about as well elsewhere, so quote the medians."
            )
    return flags


def prior_only(best: BestFit, samples: Samples) -> list[str]:
    """The parameters whose posterior cannot be told from their prior."""
    library, solutions, names = best.likelihood.library, samples.solutions, []
    rng = np.random.default_rng(0)
    x = rng.uniform(
        best.likelihood.lower, best.likelihood.upper, (len(solutions.masses), best.likelihood.lower.size)
    )
    prior = best.likelihood.solutions(x, solutions.masses).physical
    for p in range(library.count):
        for axis, label in enumerate(AXES):
            before, after = np.sort(prior[:, p, axis]), np.sort(solutions.physical[:, p, axis])
            shift = np.abs(np.searchsorted(before, after) - np.arange(after.size)).max() / after.size
            if before[0] < before[-1] and shift < _PRIOR_LIKE:
                names.append(f"pop{p + 1}.{label}")
        if np.log(solutions.masses[:, p]).std() > 0.8 * MASS_SCATTER:
            names.append(f"pop{p + 1}.mass")
    return names


def _outside_posterior(result: Result, populations: list[str]) -> list[str]:
    """Best values beyond the 95% interval by more than the 68% one's width. One on a bound is just past."""
    names = []
    for name in (f"{population}.{key}" for population in populations for key in ("age", "ebv", "mass")):
        if (estimate := result.estimates.get(f"stars.{name}")) is not None:
            first, low, high, last = np.percentile(estimate.samples, [2.5, 16, 84, 97.5])
            if high > low and not first - (high - low) < estimate.best < last + (high - low):
                names.append(name)
    return names


def _on_stand_in_lines(best: BestFit, p: int, result: Result) -> bool:
    grid, forward = best.likelihood.library.block_of[p].grid, best.problem.forward
    until = grid.meta.get("fuv_lines_until_myr")
    if not until or all(
        o.spectrum.wave[0] > 2000 * (1 + forward.redshift) for o in best.problem.observations
    ):
        return False
    age, metals, share = (
        result[f"stars.pop{p + 1}.{key}"].best for key in ("age", "metallicity", "light_fraction")
    )
    return share > 0.15 and age > np.interp(np.log(metals), np.log(grid.metallicities), until)


def _at_bounds(best: BestFit, p: int) -> list[str]:
    library = best.likelihood.library
    values = [*best.solution.physical[0, p], best.solution.masses[0, p]]
    bounds = [*library.bounds[p], library.mass_bounds[library.mass_slots[p]]]
    return [
        f"{label} = {bound:g}"
        for label, value, (low, high) in zip(_LABELS.values(), values, bounds, strict=True)
        for bound in (low, high)
        if low < high and np.isclose(value, bound, rtol=1e-4, atol=1e-7)
    ]


def _data_flags(best: BestFit, variance_scale: Array) -> dict[str, str]:
    problem, flags = best.problem, {}
    spectra = [observation.spectrum for observation in problem.observations]
    if lost := lost_wind_lines(spectra, problem.forward.redshift):
        flags["stars.wind_lines"] = (
            f"Masked or not covered: {', '.join(lost)}. These wind lines carry the youngest age, "
            "which is less certain without them."
        )
    for s, spectrum in enumerate(spectra):
        key, scale, motion = f"stars.spectrum{s + 1}", best.solution.scales[0, s], best.kinematics[s]
        if (misfit := np.mean(best.residuals[s] ** 2)) > _NO_FIT:
            flags[f"{key}.no_fit"] = (
                f"{spectrum.name}: the model does not fit it (χ² is {misfit:.0f} per bin), so no stellar "
                "value can be trusted. Check the redshift, `frame`, the errors and the priors."
            )
        if variance_scale[s] > 2:
            flags[f"{key}.noise"] = (
                f"{spectrum.name}: the residuals are larger or more correlated than its errors allow, so the "
                f"intervals use errors {np.sqrt(variance_scale[s]):.1f} times as large."
            )
        if abs(np.log(scale)) > 3 * best.likelihood.scale_width[s]:
            flags[f"{key}.flux_scale"] = (
                f"{spectrum.name} is {scale:.2f} times as bright as the other data imply. Check its aperture "
                "and unit; the masses are those of the data that set the scale."
            )
        if abs(motion.velocity) >= nuisance.MAX_VELOCITY / 2 or motion.variance >= nuisance.MAX_BROADENING**2:
            flags[f"{key}.kinematics"] = (
                f"{spectrum.name}: the stars lie at {motion.velocity:+.0f} km/s, broadened by "
                f"{np.sqrt(motion.variance):.0f} km/s. Check the redshift, the frame and the resolution."
            )
    return flags
