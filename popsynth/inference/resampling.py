"""From weighted samples to equally weighted ones."""

import numpy as np

from popsynth.core.units import Array


def systematic_indices(weights: Array, count: int, offset: float = 0.5) -> np.ndarray:
    """`count` indices in proportion to `weights`, evenly spaced from an `offset` between 0 and 1."""
    shares = np.cumsum(weights)
    return np.searchsorted(shares, (np.arange(count) + offset) * shares[-1] / count)
