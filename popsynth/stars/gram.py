"""Sums over pixels, done once, from which any candidate's χ² follows without touching a pixel.

Over a short range of the optical depth t = c·k(λ), exp(−t·E) = Σ_m L_m(t)·exp(−t_m·E), with Chebyshev nodes
t_m and Lagrange weights L_m. So Σ_λ w·T_i·T_j·exp(−t·E) = Σ_m H_ijm·exp(−t_m·E), and H holds all the pixels.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import ive

from popsynth.core.jit import kernel
from popsynth.core.units import Array

_MAX_SPAN = 8.0  # of t·E in one band of nodes: beyond it, cancellation spoils the sum
_CHUNK = 192  # pixels, which need few nodes because their range of t is short
_ORDERS = np.arange(1, 41)


def _node_count(span: float, tolerance: float) -> int:
    """Enough nodes for exp(−x) over `span`, by its Chebyshev coefficients (Abramowitz & Stegun 9.6.34)."""
    error = 2 * ive(_ORDERS, span / 2) * np.exp(span / 2)  # relative to the middle of the range
    return int(_ORDERS[np.argmax(error < max(tolerance, 1e-15))])


@cache
def _chebyshev(count: int) -> tuple[Array, Array]:
    """The roots of T_count, and the matrix that takes T_0(x), T_1(x)... to their Lagrange weights at x."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    return np.cos(angles), np.cos(np.outer(np.arange(count), angles)) * np.r_[1, [2] * (count - 1)][
        :, None
    ] / count


def _interpolation(depth: Array, low: float, high: float, count: int) -> tuple[Array, Array]:
    """Chebyshev nodes from `low` to `high`, and their Lagrange weights [depth, node]."""
    roots, to_weights = _chebyshev(count)
    middle, half = (high + low) / 2, max((high - low) / 2, 1e-9)
    return middle + half * roots, chebvander((depth - middle) / half, count - 1) @ to_weights


class DustNodes:
    """Nodes for some pixels, good to a relative `tolerance` for reddenings that sum to `max_ebv`."""

    def __init__(self, depth: Array, max_ebv: float, tolerance: float) -> None:
        self._depth, self._max_ebv, self._tolerance = depth, max_ebv, tolerance
        order = np.argsort(depth, kind="stable")
        walls = np.linspace(depth.min(), depth.max(), int(np.ptp(depth) * max_ebv / _MAX_SPAN) + 2)
        cuts = np.r_[0, np.searchsorted(depth[order], walls[1:-1]), depth.size]
        self._bands: list[tuple[np.ndarray, slice]] = []
        nodes, weights, start = [], [], 0
        for pixels in (order[a:b] for a, b in pairwise(cuts) if b > a):
            band_nodes, band_weights = self._fit(depth[pixels], depth[pixels])
            nodes.append(band_nodes)
            weights.append(band_weights)
            self._bands.append((pixels, slice(start, start + band_nodes.size)))
            start += band_nodes.size
        self.nodes = np.concatenate(nodes)
        self._weights = np.zeros((depth.size, start))
        for (pixels, columns), band_weights in zip(self._bands, weights, strict=True):
            self._weights[pixels, columns] = band_weights

    def _fit(self, at: Array, over: Array) -> tuple[Array, Array]:
        count = _node_count((over[-1] - over[0]) * self._max_ebv, self._tolerance)
        return _interpolation(at, over[0], over[-1], count)

    def projections(self, templates: Array, vectors: Array) -> Array:
        """[vector, template, node] = Σ_λ vector·T_i·L_m."""
        return np.array([templates.T @ (self._weights * vector[:, None]) for vector in vectors]).reshape(
            len(vectors), templates.shape[1], self.nodes.size
        )

    def products(self, templates: Array) -> Array:
        """[pair of templates, node] = Σ_λ T_i·T_j·L_m, through the few nodes of each chunk of pixels.

        The pair i ≥ j is row i(i + 1)/2 + j.
        """
        size = templates.shape[1]
        flat = np.flatnonzero(np.tri(size, dtype=bool))
        packed, square = np.zeros((flat.size, self.nodes.size)), np.empty((size, size))
        for band, columns in self._bands:
            for pixels in np.array_split(band, min(-(-band.size // _CHUNK), 24)):
                nodes, weights = self._fit(self._depth[pixels], self._depth[pixels])
                # A symmetric product costs half of a general one, but needs weights above zero. They are
                # lifted by a constant, which can be taken out again because Lagrange weights sum to 1.
                lift, onward = max(-weights.min(), 0), self._fit(nodes, self._depth[band])[1]
                onward -= lift / (1 + lift * nodes.size) * onward.sum(axis=0)
                chunk, sums = templates[pixels], np.empty((nodes.size, flat.size))
                for root, row in zip(np.sqrt(weights.T + lift), sums, strict=True):
                    scaled = chunk * root[:, None]
                    np.matmul(scaled.T, scaled, out=square).take(flat, out=row, mode="clip")
                packed[:, columns] += sums.T @ onward
        return packed


@dataclass(frozen=True, eq=False)
class Tables:
    """Whitened sums of all the data. A segment is a spectrum or a photometric band, and owns a run of nodes.

    A probe is a vector whose projections g change a segment's Gram matrix by `sign`·g·gᵀ: a marginalised
    nuisance subtracts, and a photometric band, which has no `products`, adds.
    """

    nodes: Array
    starts: np.ndarray  # [segment + 1]
    products: Array  # [pair of templates, node of a spectrum]
    probes: Array  # [probe, template, node]
    signs: Array  # [segment, probe]
    data: Array  # [realisation, template, node]
    weights: Array  # [segment]: 1 over the factor by which its variance is scaled

    def products_among(self, templates: np.ndarray) -> Array:
        """[template, template, node] for some of the templates."""
        numbers = templates.astype(np.uint64)
        return self.products[_pair.py_func(numbers[:, None], numbers)]


@kernel
def _pair(i: Any, j: Any) -> Any:
    """The row of `products` for two unsigned template numbers."""
    larger, one = np.maximum(i, j), np.uint64(1)
    return (larger * (larger + one) >> one) + np.minimum(i, j)


@kernel
def fill_grams(
    x: Array,
    slots: np.ndarray,
    layout: np.ndarray,
    log_nodes: Array,
    nodes: Array,
    dust: Array,
    realisation: np.ndarray,
    starts: np.ndarray,
    products: Array,
    probes: Array,
    signs: Array,
    data: Array,
    weights: Array,
    gram: Array,
    projection: Array,
) -> None:
    """Each candidate's Gram matrix [candidate, segment, n, n] and projections on the data [..., n].

    With n the number of populations the basis is their spectra. With n four times that, each spectrum is
    followed by its derivatives in ln age, ln Z and E(B−V). `dust[candidate, population, node]` is
    exp(−t_m·E).
    """
    count = slots.shape[0]
    per = gram.shape[2] // count
    corner = np.empty((count, 4), np.uint64)
    mix = np.zeros((count, 4, 4))  # [population, basis vector, corner]
    share, slope, below = np.empty(2), np.empty(2), np.empty(2, np.int64)
    moment, half, vector = np.empty((3, 4, 4)), np.empty((2, 4, 4)), np.empty(gram.shape[2])
    for row in range(x.shape[0]):
        for p in range(count):
            for axis in range(2):
                value, i, j = x[row, slots[p, axis]], 0, layout[p, 1 + axis] - 1
                while j - i > 1:
                    middle = (i + j) >> 1
                    above = log_nodes[p, axis, middle] <= value
                    i, j = (middle if above else i), (j if above else middle)
                slope[axis] = 1 / (log_nodes[p, axis, j] - log_nodes[p, axis, i]) if j > i else 0.0
                share[axis], below[axis] = (value - log_nodes[p, axis, i]) * slope[axis], i
            for c in range(4):
                old, rich = c >> 1, c & 1
                age, metals = below[0] + old * (slope[0] > 0), below[1] + rich * (slope[1] > 0)
                corner[p, c] = layout[p, 0] + age * layout[p, 2] + metals
                a, z = (share[0] if old else 1 - share[0]), (share[1] if rich else 1 - share[1])
                mix[p, 0, c] = mix[p, 3, c] = a * z
                mix[p, 1, c], mix[p, 2, c] = (2 * old - 1) * slope[0] * z, (2 * rich - 1) * slope[1] * a

        for s in range(starts.size - 1):
            first, last = np.uint64(starts[s]), np.uint64(starts[s + 1])
            stop = last if starts[s] < products.shape[1] else first
            for p in range(count):
                for q in range(p + 1):
                    for c in range(4):
                        for d in range(0, 4, 2):  # six sums at once, so that they share their loads
                            j0, j1 = _pair(corner[p, c], corner[q, d]), _pair(corner[p, c], corner[q, d + 1])
                            s0 = s1 = s2 = s3 = s4 = s5 = 0.0
                            for m in range(first, stop):
                                e = dust[row, p, m] * dust[row, q, m]
                                h0, h1 = e * products[j0, m], e * products[j1, m]
                                s0, s1 = s0 + h0, s1 + h1
                                if per > 1:  # each derivative in E brings a −t
                                    h0, h1 = h0 * nodes[m], h1 * nodes[m]
                                    s2, s3, s4, s5 = s2 - h0, s3 - h1, s4 + h0 * nodes[m], s5 + h1 * nodes[m]
                            moment[0, c, d], moment[1, c, d], moment[2, c, d] = s0, s2, s4
                            moment[0, c, d + 1], moment[1, c, d + 1], moment[2, c, d + 1] = s1, s3, s5
                    for a_ in range(per):
                        for order in range(1 if per == 1 else 2):
                            for d in range(4):
                                total = 0.0
                                for c in range(4):
                                    total += mix[p, a_, c] * moment[order + (a_ == 3), c, d]
                                half[order, a_, d] = total
                        for b in range(per):
                            total = 0.0
                            for d in range(4):
                                total += half[int(b == 3), a_, d] * mix[q, b, d]
                            gram[row, s, p * per + a_, q * per + b] = weights[s] * total
                            gram[row, s, q * per + b, p * per + a_] = weights[s] * total

            for k in range(-1, probes.shape[0]):
                if k >= 0 and signs[s, k] == 0:
                    continue
                table = data[realisation[row]] if k < 0 else probes[k]
                for p in range(count):
                    j0, j1, j2, j3 = corner[p, 0], corner[p, 1], corner[p, 2], corner[p, 3]
                    for a_ in range(per):
                        if a_ == 0 or a_ == 3:
                            s0 = s1 = s2 = s3 = 0.0
                            for m in range(first, last):
                                e = dust[row, p, m] * (-nodes[m] if a_ else 1.0)
                                s0 += e * table[j0, m]
                                s1 += e * table[j1, m]
                                s2 += e * table[j2, m]
                                s3 += e * table[j3, m]
                        vector[p * per + a_] = (
                            s0 * mix[p, a_, 0] + s1 * mix[p, a_, 1] + s2 * mix[p, a_, 2] + s3 * mix[p, a_, 3]
                        )
                for i in range(vector.size):
                    if k < 0:
                        projection[row, s, i] = vector[i]
                    else:
                        for j in range(vector.size):
                            gram[row, s, i, j] += signs[s, k] * vector[i] * vector[j]
