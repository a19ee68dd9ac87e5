"""Kinematics, covering fractions and columns of interstellar absorption lines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy import units as u
from scipy.ndimage import uniform_filter1d

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.estimate import Estimate
from popsynth.core.lines import ABSORPTION, Line
from popsynth.core.result import Result
from popsynth.core.seeds import random_stream
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import C_KMS, Array, Mask, value_in
from popsynth.gas.absorption_profiles import REACH, BinnedLine, Source
from popsynth.gas.inputs import check_samples, measured_spectra
from popsynth.gas.limits import known, within_range
from popsynth.gas.line_model import KMS
from popsynth.spectra.masks import MaskOptions

DEFAULT_LINES = (
    *("Si II 1190", "Si II 1193", "Si II 1260", "Si II 1304", "Si II 1526"),
    *("C II 1334", "Si IV 1393", "Si IV 1402"),
)
_NEIGHBOURS = (*DEFAULT_LINES, "O I 1302", "Si III 1206", "C IV 1548", "C IV 1550")  # strong enough to blend
_TYPICAL = (-550.0, 200.0)  # km/s: the trough that is assumed until one is found
_CORE_SEARCH, _WIDEST = (-900.0, 300.0), (-1800.0, 800.0)
_BIN, _SMOOTHING, _CORE = 20.0, 100.0, 50.0  # km/s
_MAX_HIDDEN, _CLEAN = 0.25, 0.05  # shares of a trough that may be interpolated
_COLUMN_PER_TAU = 3.768e14  # m_e c / πe², in cm⁻² Å per km/s (Savage & Sembach 1991)


@dataclass(frozen=True)
class _Trough:
    """One line within its ion's velocity range. Rows are the data, then the noise draws."""

    line: Line
    depth: Array  # masked bins are interpolated
    error: Array
    hidden: float  # the share of the ion's absorption on masked bins
    core: Array | None  # the mean depth where the ion absorbs most, unless that is masked


def measure_absorption(
    spectra: Spectrum | Sequence[Spectrum],
    redshift: float,
    *,
    continua: Spectrum | Sequence[Spectrum] = (),
    lines: Sequence[str] = DEFAULT_LINES,
    velocity_range: u.Quantity | None = None,
    masks: MaskOptions | None = None,
    samples: int = 1000,
    seed: int = 0,
) -> Result:
    """Measure each of `lines` (names in `core.lines.ABSORPTION`) and each ion: the `absorption.*` results.

    `continua` are the stellar models on the pixels of each spectrum; they are rescaled beside each line.
    Velocities count from `redshift`. An ion is measured out to where its mean profile regains the
    continuum, or over `velocity_range`.
    """
    check_samples(samples)
    for name in set(lines) - ABSORPTION.keys():
        raise InputError(unknown_name("absorption line", name, ABSORPTION))
    given = None if velocity_range is None else value_in(velocity_range, KMS, "velocity_range")
    if given is not None and not (given.shape == (2,) and -2500 <= given[0] < given[1] - 100 <= 2400):
        raise InputError(
            f"velocity_range is {velocity_range}. Give [low, high] within ±2500 km/s, over 100 apart."
        )
    pairs = zip(*measured_spectra(spectra, continua), strict=True)
    sources = [Source(spectrum, stars, redshift, masks or MaskOptions()) for spectrum, stars in pairs]
    wanted = [line for name, line in ABSORPTION.items() if name in lines]
    homes = {
        x: max(sources, key=lambda s: s.quality(x)) for x in wanted if any(s.quality(x) for s in sources)
    }
    if not homes:
        raise InputError(
            f"{', '.join(s.spectrum.name for s in sources) or 'no spectrum'}: none of {', '.join(lines)} is "
            f"covered at redshift {redshift:g}. Give a far-ultraviolet spectrum, or other lines."
        )
    step = max(_BIN, *(source.step(line) for line, source in homes.items()))
    velocity = step * np.arange(-int(REACH / step), int(REACH / step) + 1)
    neighbours = [line for name, line in ABSORPTION.items() if name in {*_NEIGHBOURS, *lines}]
    rng = random_stream(seed, "absorption")

    result, ranges, troughs, local = Result(), {}, [], []
    for ion in dict.fromkeys(line.ion for line in homes):
        binned = [homes[line].binned(line, velocity, samples, rng) for line in homes if line.ion == ion]
        span, own = _troughs(binned, velocity, given, neighbours, result.arrays)
        inside = velocity[(velocity >= span[0]) & (velocity <= span[1])]
        result.estimates |= _measure_ion(ion, own, inside, step) if own else {}
        ranges[ion], troughs = list(span), troughs + own
        local += [each.line.name for each in binned if not each.stellar]
    result.arrays["absorption/velocity"] = velocity * KMS
    measured = [trough.line.name for trough in troughs]
    patched = [f"{t.line.name} ({t.hidden:.0%})" for t in troughs if t.hidden > _CLEAN]
    remarks = {
        "missing": ([x.name for x in wanted if x not in homes], "Off the spectrum or masked: {}."),
        "blended": (
            [x.name for x in homes if x.name not in measured],
            "Not measured, for lack of a continuum or for a blend with the Milky Way, airglow or a neighbour: {}.",
        ),
        "interpolated": (patched, "Part of the trough is masked and was interpolated: {}."),
        "continuum": (
            [name for name in local if name in measured and name.startswith(("Si IV", "C IV", "N V"))],
            "Without a stellar model, stellar winds count as interstellar absorption in {}. Add [stars].",
        ),
    }
    result.flags = {
        f"absorption.{k}": text.format(", ".join(names)) for k, (names, text) in remarks.items() if names
    }
    result.meta["absorption"] = {
        "redshift": redshift,
        "lines": {_key(t.line.name): {"name": t.line.name, "ion": t.line.ion} for t in troughs},
        "velocity_ranges_kms": ranges,
        "bin_kms": step,
        "samples": samples,
        "seed": seed,
        "method": "Absorption lines are normalised by the stellar model (if any) times a straight line fitted "
        "beside them, with Milky Way lines masked. v50, v90 and v95 have that percentage of the equivalent width "
        "to their red. Columns are from the apparent optical depth, and covering fractions from lines of "
        f"different strength. Errors are from {samples} draws of the noise.",
        "citations": ["Savage & Sembach 1991", "Rivera-Thorsen et al. 2017", "Morton 2003"],
    }
    return result


def _key(name: str) -> str:
    return name.lower().replace("*", "_star").replace(" ", "_").replace(".", "_")


def _troughs(
    binned: list[BinnedLine], velocity: Array, given: Array | None, neighbours: list[Line], arrays: dict
) -> tuple[tuple[float, float], list[_Trough]]:
    """The ion's velocity range, and the lines that can be measured in it. Profiles go into `arrays`."""
    span = _TYPICAL if given is None else (float(given[0]), float(given[1]))
    for rounds_left in reversed(
        range(4 if given is None else 1)
    ):  # the range and the continuum set each other
        inside = (velocity >= span[0]) & (velocity <= span[1])
        profiles = []
        for each in binned:
            shifts = [C_KMS * (other.wave / each.line.wave - 1) for other in neighbours if other != each.line]
            others = np.any([(velocity >= span[0] + s) & (velocity <= span[1] + s) for s in shifts], axis=0)
            if normalised := each.depth(velocity, inside | others):
                profiles.append((each.line, *normalised, each.hidden | others))
        clear = [np.where(mask, 0, np.median(error[inside]) ** -2) for _, _, error, mask in profiles]
        total = np.sum(clear, axis=0)
        if not np.any(total * inside):
            return span, []
        mean = np.sum([w * profile[1][0] for w, profile in zip(clear, profiles, strict=True)], axis=0)
        mean = np.interp(velocity, velocity[total > 0], mean[total > 0] / total[total > 0])
        smooth = uniform_filter1d(mean, 2 * int(_SMOOTHING / 2 / (velocity[1] - velocity[0])) + 1)
        searched = (
            inside if given is not None else (velocity >= _CORE_SEARCH[0]) & (velocity <= _CORE_SEARCH[1])
        )
        deepest = int(np.argmax(np.where(searched, smooth, -np.inf)))
        if rounds_left:
            span = _extent(velocity, smooth, deepest, total)

    troughs, absorbed = [], np.maximum(smooth, 1e-3) * inside
    core = abs(velocity - velocity[deepest]) <= _CORE
    for line, depth, error, mask in profiles:
        hidden = float(absorbed[mask].sum() / absorbed.sum())
        if hidden <= _MAX_HIDDEN:
            centre = depth[:, core & ~mask].mean(axis=1) if np.mean(mask[core]) < 0.5 else None
            troughs.append(
                _Trough(line, _filled(depth[:, inside], mask[inside]), error[inside], hidden, centre)
            )
            arrays[f"absorption/{_key(line.name)}/flux"] = np.where(mask, np.nan, 1 - depth[0])
            arrays[f"absorption/{_key(line.name)}/error"] = np.where(mask, np.nan, error)
    return span, troughs


def _extent(velocity: Array, smooth: Array, deepest: int, weight: Array) -> tuple[float, float]:
    """Where the smoothed profile first regains the continuum, if there is a trough of 4σ between."""
    ends = np.flatnonzero((smooth <= 0.01) | (velocity <= _WIDEST[0]) | (velocity >= _WIDEST[1]))
    first, last = ends[ends <= deepest].max(), ends[ends >= deepest].min()
    signal, weights = smooth[first : last + 1], weight[first : last + 1]
    if last - first < 2 or signal @ weights <= 4 * np.sqrt(weights.sum()):
        return _TYPICAL
    return float(velocity[first]), float(velocity[last])


def _filled(depth: Array, mask: Mask) -> Array:
    """Linear across masked bins, with no absorption just outside the range."""
    padded, nodes = np.pad(depth, [(0, 0), (1, 1)]), np.flatnonzero(np.r_[True, ~mask, True])
    position = np.interp(np.arange(1, mask.size + 1), nodes, np.arange(nodes.size))
    below = position.astype(int)
    return padded[:, nodes[below]] * (1 - position + below) + padded[:, nodes[below + 1]] * (position - below)


def _estimate(rows: Array, unit: u.UnitBase = u.one) -> Estimate:
    return Estimate(rows[0], rows[1:], unit)


def _detected(depth: Array) -> bool:
    area = depth.sum(axis=1)
    return bool(area[0] > 3 * area[1:].std())


def _kinematics(depth: Array, velocity: Array, step: float) -> dict[str, Estimate]:
    area = np.maximum(depth.sum(axis=1), 1e-30)
    found = {"centroid": _estimate(np.clip(depth @ velocity / area, velocity[0], velocity[-1]), KMS)}
    # The cumulative share is sorted, so that noise in a faint wing does not set the first crossing.
    shares = np.sort(np.cumsum(depth, axis=1) / area[:, None], axis=1)
    edges = np.r_[velocity[0] - step / 2, velocity + step / 2]
    for percent in (50, 90, 95):
        speeds = [np.interp(1 - percent / 100, np.r_[min(row[0], 0), row], edges) for row in shares]
        found[f"v{percent}"] = _estimate(np.array(speeds), KMS)
    return found


def _measure_line(trough: _Trough, velocity: Array, step: float) -> dict[str, Estimate]:
    line, depth = trough.line, trough.depth
    width = _estimate(depth.sum(axis=1) * step / C_KMS * line.wave, u.AA)
    per_tau = _COLUMN_PER_TAU / (float(line.f or 0) * line.wave) * step
    if not _detected(depth):  # the limit of a line that dips below zero is that of one at zero
        width = Estimate(width.best, width.samples - min(width.best, 0), u.AA).as_limit("upper")
        return {"ew": width}
    floor = np.minimum(trough.error, 0.5)
    tau = -np.log(np.maximum(1 - depth, floor))
    tau -= np.minimum(
        0.5 * (trough.error / np.maximum(1 - depth, floor)) ** 2, 0.1
    )  # noise biases the logarithm
    column = _estimate(np.log10(np.maximum(tau.sum(axis=1) * per_tau, 1)))
    black = bool(np.any(1 - depth[0] <= floor))
    found = {
        "ew": width,
        **_kinematics(depth, velocity, step),
        "log_n": column.as_limit("lower") if black else column,
    }
    return found if trough.core is None else found | {"depth": _estimate(trough.core)}


def _measure_ion(ion: str, troughs: list[_Trough], velocity: Array, step: float) -> dict[str, Estimate]:
    per_line = {trough.line: _measure_line(trough, velocity, step) for trough in troughs}
    found = {
        f"{_key(line.name)}.{k}": value for line, values in per_line.items() for k, value in values.items()
    }
    cleanest = [t for t in troughs if t.hidden <= max(_CLEAN, min(each.hidden for each in troughs))]
    mean = np.average(
        [t.depth for t in cleanest], axis=0, weights=[np.median(t.error) ** -2 for t in cleanest]
    )
    if _detected(mean):
        whole = _kinematics(mean, velocity, step) | _covering(troughs)
        by_strength = sorted(per_line, key=lambda line: float(line.f or 0) * line.wave)
        whole |= _column([per_line[line]["log_n"] for line in by_strength if "log_n" in per_line[line]])
        found |= {f"{_key(ion)}.{name}": value for name, value in whole.items()}
    return {f"absorption.{name}": value for name, value in known(found).items()}


def _covering(troughs: list[_Trough]) -> dict[str, Estimate]:
    """Fit depth = C (1 − exp(−τ fλ)) to the cores. Lines of one strength give only C ≥ depth."""
    cores = {t.line: t.core for t in troughs if t.core is not None}
    if not cores:
        return {}
    depths = np.column_stack(list(cores.values()))
    strength = np.array([float(line.f or 0) * line.wave for line in cores])
    least = _estimate(np.clip(depths[:, np.argmax(strength)], 0, 1)).as_limit("lower")
    if strength.max() < 1.5 * strength.min():
        return {"covering_fraction": least}
    weight = depths[1:].var(axis=0) ** -1
    curves = -np.expm1(
        -np.outer(np.geomspace(0.01, 30 * strength.max() / strength.min(), 300), strength / strength.max())
    )
    overlap, power = depths @ (curves * weight).T, curves**2 @ weight
    fraction = np.clip(overlap / power, 0, 1)
    best = np.argmax(fraction * (2 * overlap - fraction * power), axis=1)
    covering = within_range(_estimate(fraction[np.arange(best.size), best]), high=1.0)
    return {"covering_fraction": least if np.isnan(covering.best) else covering}


def _column(columns: list[Estimate]) -> dict[str, Estimate]:
    """The weakest line's. It is a lower limit unless a stronger line agrees, which rules out saturation."""
    if not columns:
        return {}
    weakest = columns[0]
    thin = len(columns) > 1 and not weakest.limit and np.median(weakest.samples - columns[-1].samples) < 0.05
    return {"log_n": weakest if thin else weakest.as_limit("lower")}
