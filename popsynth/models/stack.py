"""Joining grids of one metallicity each into one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.units import Array
from popsynth.models.grid import Grid, check_size, interpolate


def stack_metallicities(layers: Sequence[Grid], name: str) -> Grid:
    """One grid over the ages and feedback quantities that all `layers` have. Their names say their source."""
    layers = sorted(layers, key=lambda layer: layer.metallicities[0])
    first = layers[0]
    for previous, layer in pairwise(layers):
        pair = f"{previous.name} and {layer.name}"
        if previous.metallicities[0] == layer.metallicities[0]:
            raise InputError(f"{pair}: both have Z = {layer.metallicities[0]:g}. Import only one of them.")
        differing = [
            key for key in ("imf", "tracks", "settings") if layer.meta.get(key) != first.meta.get(key)
        ]
        if not np.array_equal(layer.wave, first.wave):
            differing.append("wavelengths")
        if differing:
            raise InputError(f"{pair}: differ in their {' and '.join(differing)}. Import them separately.")

    limits = list(dict.fromkeys(limit for layer in layers for limit in layer.meta["limits"]))
    ages = _shared_ages([layer.ages for layer in layers], name)
    if any(not np.array_equal(layer.ages, ages) for layer in layers):
        limits.append("The metallicities came with different ages, and were interpolated to those of one.")
    check_size(len(layers) * ages.size * first.wave.size, name)
    parts: dict[str, Any] = {
        cube: np.concatenate(
            [interpolate(layer.ages, getattr(layer, cube), ages, "Age", axis=1) for layer in layers],
            dtype=np.float32,
        )
        for cube in ("stellar", "nebular", "native_uv")
        if all(getattr(layer, cube) is not None for layer in layers)
    }
    names = [key for key in first.feedback if all(key in layer.feedback for layer in layers)]
    times = _shared_ages([layer.feedback_ages for layer in layers], name) if names else np.empty(0)
    feedback = {
        key: np.concatenate(
            [interpolate(g.feedback_ages, g.feedback[key], times, "Age", axis=1) for g in layers]
        )
        for key in names
    }
    return replace(
        first,
        name=name,
        ages=ages,
        metallicities=np.concatenate([layer.metallicities for layer in layers]),
        feedback_ages=times,
        feedback=feedback,
        meta=first.meta | {"limits": limits},
        **parts,
    )


def _shared_ages(axes: Sequence[Array], name: str) -> Array:
    """The finest of the axes, over the range that all of them cover."""
    start, end = max(axis[0] for axis in axes), min(axis[-1] for axis in axes)
    if start > end:
        raise InputError(
            f"{name}: the metallicities have no range of ages in common. Import them separately."
        )
    finest = max((axis[(axis >= start) & (axis <= end)] for axis in axes), key=len)
    return np.union1d(finest, [start, end])
