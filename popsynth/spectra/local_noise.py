"""How much a broad feature's errors must grow where the continuum is imperfect."""

import numpy as np

from popsynth.core.units import C_KMS, Array


def excess_scatter(residuals: Array, wave: Array, block: float, fitted: int) -> float:
    """The factor, at least 1, by which `residuals` (in errors) scatter too much, singly or in blocks.

    Blocks are `block` km/s wide. `fitted` counts the parameters that absorb scatter on that scale.
    """
    _, index, counts = np.unique(np.log(wave) * C_KMS // block, return_inverse=True, return_counts=True)
    in_blocks = np.sum(np.bincount(index, residuals) ** 2 / counts) / max(
        counts.size - fitted, counts.size / 3
    )
    return float(np.sqrt(np.max([1.0, np.mean(residuals**2), in_blocks])))
