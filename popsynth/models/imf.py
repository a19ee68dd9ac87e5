"""Initial mass functions, as grids record them, and masses converted between them.

An IMF is plain data: `{"name", "slopes", "masses"}`, a continuous broken power law dN/dm ∝ m^-slope
with `masses` (M☉) as its limits and breaks.
"""

import math
from collections.abc import Sequence
from typing import Any

from popsynth.core.errors import InputError
from popsynth.models.grid import Grid

_MASSIVE = (8.0, 100.0)  # M☉: the stars that are counted when masses are converted
_NAMES = {((2.35,), ()): "Salpeter", ((1.3, 2.3), (0.5,)): "Kroupa"}


def power_law_imf(slopes: Sequence[float], masses: Sequence[float]) -> dict[str, Any]:
    """The record for `grid.meta["imf"]`. The name follows from the numbers, whatever the run was called."""
    slopes, masses = [float(slope) for slope in slopes], [float(mass) for mass in masses]
    shape = _NAMES.get((tuple(slopes), tuple(masses[1:-1])))
    if shape is None:
        breaks = "".join(f", {s:g} above {m:g} M☉" for s, m in zip(slopes[1:], masses[1:-1], strict=True))
        shape = f"Slope {slopes[0]:g}{breaks},"
    return {"name": f"{shape} {masses[0]:g}–{masses[-1]:g} M☉", "slopes": slopes, "masses": masses}


def stars_per_mass(imf: dict[str, Any], low: float = _MASSIVE[0], high: float = math.inf) -> float:
    """How many stars between `low` and `high` M☉ are born per solar mass formed."""
    return _moment(imf, 0, low, high) / _moment(imf, 1, 0, math.inf)


def mass_conversion(source: Grid | dict[str, Any], target: Grid | dict[str, Any]) -> float:
    """The factor that takes a mass formed, or a star formation rate, from one grid's IMF to another's.

    Both masses hold the same number of stars of 8–100 M☉. IMFs may stand in place of the grids.
    """
    return stars_per_mass(_imf_of(source), *_MASSIVE) / stars_per_mass(_imf_of(target), *_MASSIVE)


def _imf_of(model: Grid | dict[str, Any]) -> dict[str, Any]:
    imf = model.meta.get("imf", {}) if isinstance(model, Grid) else model
    if not imf.get("slopes") or imf["masses"][-1] <= _MASSIVE[0]:
        raise InputError(
            f"The IMF {imf.get('name', 'of this grid')} is not a known power law with massive stars, so its "
            "masses cannot be converted. Use grids with the same IMF."
        )
    return imf


def _moment(imf: dict[str, Any], order: int, low: float, high: float) -> float:
    """∫ m^order dN from `low` to `high`, with an arbitrary normalisation."""
    total, height = 0.0, 1.0  # `height` is dN/dm at the start of each segment
    for slope, start, end in zip(imf["slopes"], imf["masses"], imf["masses"][1:], strict=False):
        a, b = (min(max(limit, start), end) for limit in (low, high))
        power = order + 1 - slope
        total += height * start**slope * (math.log(b / a) if power == 0 else (b**power - a**power) / power)
        height *= (end / start) ** -slope
    return total
