"""Passing a model through a spectrum's line-spread function."""

import numpy as np
from scipy.sparse import csr_array

from popsynth.core.jit import kernel
from popsynth.core.resample import Edges, pixel_edges, resampling_operator
from popsynth.core.spectrum import Spectrum, TabulatedLSF
from popsynth.core.units import FWHM_PER_SIGMA, Array

_SAMPLES = 2001  # points across a profile in its integrated form


def lsf_operator(spectrum: Spectrum, source_edges: Edges) -> csr_array:
    """The matrix that takes a fine model to the spectrum's pixels, through its LSF.

    `source_edges` are the model's pixel edges in observed ångströms. The LSF is the tabulated one if the
    spectrum has any, else a Gaussian of its `fwhm`, else none. A row sums to 1 where the model covers
    the pixel and the LSF's wings, which for COS reach 2 Å.
    """
    if spectrum.lsf is None:
        sigma = 0.0 if spectrum.fwhm is None else spectrum.fwhm / FWHM_PER_SIGMA
        return resampling_operator(source_edges, spectrum.edges, sigma)
    lsf = spectrum.lsf
    reach, ramps = _ramps(lsf)
    low, high = spectrum.edges
    # The overlaps of the widened pixels give the matrix its shape; the kernel replaces their values.
    operator = resampling_operator(source_edges, (low - reach, high + reach))
    node = np.interp(spectrum.wave, lsf.wave, np.arange(lsf.wave.size))
    arrays = (np.array(each, dtype=float) for each in (*source_edges, low, high))
    indices = (each.astype(np.int64, copy=False) for each in (operator.indptr, operator.indices))
    _fill_weights(*arrays, node, reach, ramps, *indices, operator.data)
    return operator


def _ramps(lsf: TabulatedLSF) -> tuple[float, Array]:
    """Each profile integrated twice, from −reach to reach. The last is repeated, for interpolation."""
    edges = [pixel_edges(offsets) for offsets in lsf.offsets]
    reach = max(max(-low[0], high[-1]) for low, high in edges)
    grid, step = np.linspace(-reach, reach, _SAMPLES, retstep=True)
    shares = np.array(
        [
            np.interp(grid, np.r_[low[0], high], np.r_[0, np.cumsum(profile)] / profile.sum())
            for (low, high), profile in zip(edges, lsf.profiles, strict=True)
        ]
    )
    ramps = (np.cumsum(shares, axis=1) - shares / 2) * step
    return float(reach), np.vstack([ramps, ramps[-1]])


@kernel
def _ramp(x: float, node: float, reach: float, ramps: Array) -> float:
    """max(x, 0) convolved with the LSF between two of its nodes."""
    last = ramps.shape[1] - 1
    position = min(max((x + reach) / (2 * reach), 0.0), 1.0) * last
    i, j = int(node), min(int(position), last - 1)
    t = position - j
    below = ramps[i, j] + t * (ramps[i, j + 1] - ramps[i, j])
    above = ramps[i + 1, j] + t * (ramps[i + 1, j + 1] - ramps[i + 1, j])
    return below + (node - i) * (above - below) + max(x - reach, 0.0)


@kernel
def _fill_weights(
    source_low: Array,
    source_high: Array,
    low: Array,
    high: Array,
    node: Array,
    reach: float,
    ramps: Array,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: Array,
) -> None:
    for i in range(low.size):
        for n in range(starts[i], starts[i + 1]):
            blue, red = source_low[columns[n]], source_high[columns[n]]
            overlap = _ramp(high[i] - blue, node[i], reach, ramps) - _ramp(
                low[i] - blue, node[i], reach, ramps
            )
            overlap -= _ramp(high[i] - red, node[i], reach, ramps) - _ramp(
                low[i] - red, node[i], reach, ramps
            )
            weights[n] = max(overlap, 0.0) / (high[i] - low[i])
