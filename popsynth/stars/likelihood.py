"""The whitened model of any number of candidates, without touching a pixel.

Over one spectrum, a dust factor is a sum of a few smooth functions, weighted by its values at their nodes.
Each template times each function is whitened once, and projected on the few dozen directions that models
span. A candidate is then a short sum of rows of that table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popsynth.core.jit import kernel
from popsynth.core.units import Array
from popsynth.stars.dust import Curve
from popsynth.stars.forward import ForwardModel, Solutions
from popsynth.stars.noise import Noise
from popsynth.stars.parameters import Parameters
from popsynth.stars.photometry import BandData

_EBV_RANGE, _WIDEST_RANGE = 0.35, 1.5  # about the first fit's: there the dust factor is within its tolerance
# σ: a direction in which typical templates differ by less is dropped. The second is for white noise.
_NEGLIGIBLE = (0.135, 0.04)
_SKETCH = 112  # random models that find the directions; doubled while they need most of them
_DEEPEST = 30.0  # optical depths from the reference: beyond it, single precision would overflow
_LANES = 8  # directions are kept in multiples of this, which the processor adds at once


@dataclass(frozen=True, eq=False)
class Segment:
    """A spectrum or a band. `table` [template, node, direction] and `data` [direction] are whitened."""

    table: Array
    data: Array
    nodes: Curve
    reference: Array  # the optical depth at the nodes that the table already holds
    is_limit: bool = False


def spectrum_segment(forward: ForwardModel, templates: Array, noise: Noise, reference: Array) -> Segment:
    """`templates` [bin, template] are on all bins; `reference` is E(B−V), then any shape of the curve."""
    curve, flux = forward.curve(noise.terms.observation.fitted.wave), noise.terms.flux
    nodes, functions, depth = _dust_functions(forward, curve, reference)
    rng, count = np.random.default_rng(0), _SKETCH
    # Each template is brought to a level of 1, and the flux unit goes into the functions.
    weights = np.zeros(len(templates))
    weights[noise.terms.used] = functions.sum(axis=1)
    levels = functions.sum() / (weights @ templates)
    scale = noise.model.sum() / functions.sum()
    unit = np.multiply(templates, levels, out=np.empty(templates.shape, np.float32))[noise.terms.used]
    while True:
        dust = np.exp(np.outer(nodes.depth - nodes.depth.mean(), rng.uniform(-0.2, 0.2, count)))
        models = unit @ rng.standard_normal((levels.size, count), np.float32) * (functions @ dust)
        # With the data among the directions, χ² errs only by the square of what a model loses.
        whitened = noise.covariance.whiten(
            np.column_stack([flux, models * (scale / np.sqrt(count * levels.size))])
        )
        data, length = whitened[:, 0], np.linalg.norm(whitened[:, 0])
        models = whitened[:, 1:] - np.outer(data / length, data / length @ whitened[:, 1:])
        squares, axes = np.linalg.eigh(models.T @ models)
        rank = int(np.sum(squares > max(_NEGLIGIBLE[noise.terms.white] ** 2, 1e-13 * squares[-1])))
        if rank < 0.8 * count:
            break
        count *= 2
    kept = min(rank + (-rank - 1) % _LANES, int(np.sum(squares > 1e-13 * squares[-1])))
    kept_axes = (axes / np.sqrt(np.abs(squares) + 1e-300))[:, count - kept :]
    duals = noise.covariance.dual(np.column_stack([data / length, models @ kept_axes]))
    probes = np.einsum("bn,bd->bnd", functions.astype(np.float32), (scale * duals).astype(np.float32))
    table = unit.T @ probes.reshape(flux.size, -1) / (scale * levels[:, None])
    return Segment(table.reshape(len(table), -1, kept + 1), np.r_[length, np.zeros(kept)], nodes, depth)


def band_segment(forward: ForwardModel, band: BandData, reference: Array) -> Segment:
    """As `spectrum_segment`."""
    nodes, functions, depth = _dust_functions(forward, band.curve, reference)
    table = (band.templates.T @ functions / band.error)[..., None]
    return Segment(table, np.array([band.flux / band.error]), nodes, depth, band.is_limit)


def _dust_functions(forward: ForwardModel, curve: Curve, reference: Array) -> tuple[Curve, Array, Array]:
    """The nodes, the functions [wavelength, node] with the reference dust in them, and its depth at nodes."""
    model, bounds = forward.library.model, forward.library.bounds[:, 2]
    reach = np.abs(bounds - reference[0]).max()
    if model.as_published:  # white noise leaves no slack
        nodes, functions = curve.interpolation([(reach, 2e-5)], 1)
    else:  # pooled screens stay close to the common one, and a user's need not
        pooled = all(priors[2].given is None for priors in forward.library.population_priors)
        far = min(reach, _WIDEST_RANGE)
        near = min(far, _EBV_RANGE + reference[0] / 2) if pooled else far
        nodes, functions = curve.interpolation([(near, 5e-3), (far, 0.2)], 4 if model.fits_curve else 1)
    depth, at_nodes = (reference[0] * each(reference[1:]) for each in (curve, nodes))
    return nodes, functions * np.exp(-depth)[:, None], at_nodes


class Likelihood:
    """The segments of one fit, spectra first, side by side. χ² is |data − Σ mass · vector|²."""

    def __init__(self, parameters: Parameters, segments: Sequence[Segment]) -> None:
        self.parameters, self.library, self.segments = parameters, parameters.library, segments
        self.data = np.concatenate([segment.data for segment in segments])
        self.is_limit = np.concatenate([np.full(s.data.size, s.is_limit) for s in segments])
        # The table holds each flux scale's centre, which is e³³ for a normalised spectrum.
        centres = np.zeros(len(segments))
        centres[: len(parameters.scale_priors)] = [prior.centre for prior in parameters.scale_priors]
        tables = [
            s.table.reshape(len(s.table), -1) * np.exp(c) for s, c in zip(segments, centres, strict=True)
        ]
        self._table = np.hstack(tables, dtype=np.float32)
        self._shapes = np.array([segment.table.shape[1:] for segment in segments], np.uint64)
        self._nodes = Curve(*np.hstack([(s.nodes.wave, s.nodes.depth) for s in segments]))
        self._reference = np.concatenate([s.reference - c for s, c in zip(segments, centres, strict=True)])
        owners = np.repeat(np.arange(len(segments)), [segment.reference.size for segment in segments])
        self._scaled = 1.0 * (np.arange(len(parameters.scale_priors))[:, None] == owners)
        self._screens, screen_of = np.unique(self.library.slots[:, 2], return_inverse=True)
        self._layout = np.column_stack([self.library.layout, self.library.mass_slots, screen_of])

    def vectors(self, values: Array, present: np.ndarray) -> np.ndarray:
        """[row, mass, direction] per solar mass, for `Parameters.values`; zero where not `present`."""
        library, parameters = self.library, self.parameters
        ages, shares = parameters.components(values)
        depth = np.atleast_2d(self._nodes(values[:, parameters.shapes])).T
        scales = self._scaled.T @ values.T[parameters.scales] + self._reference[:, None]
        dust = (scales - values.T[self._screens, None] * depth).astype(np.float32, order="C")
        np.exp(dust.clip(-_DEEPEST, _DEEPEST, out=dust), out=dust)
        vectors = np.zeros((*present.shape, self.data.size), np.float32)
        positions = np.array([ages.T, values.T[library.slots[:, 1]], shares.T])
        _sum_rows(
            positions,
            self._layout,
            library.log_nodes,
            dust,
            self._table,
            self._shapes,
            np.ascontiguousarray(present),
            vectors,
        )
        return vectors

    def solutions(self, values: Array, masses: Array) -> tuple[Solutions, Array]:
        """In physical units, and their χ². An absent mass is allowed 2σ, in place of others' light."""
        vectors = self.vectors(values, np.ones(masses.shape, bool)).astype(float)
        models = np.einsum("nm,nmd->nd", masses, vectors)
        residuals = np.where(self.is_limit, np.maximum(models - self.data, 0), models - self.data)
        alike = np.einsum("nmd,nd->nm", vectors, models) ** 2 / (
            np.einsum("nd,nd->n", models, models)[:, None] + 1e-300
        )
        precision = np.maximum(np.einsum("nmd,nmd->nm", vectors, vectors) - alike, 1e-300)
        allowed = np.where(
            masses > 0, masses, np.minimum(2 / np.sqrt(precision), self.library.mass_bounds[:, 1])
        )
        return self.parameters.solutions(values, masses, allowed), np.einsum("nd,nd->n", residuals, residuals)


@kernel
def _sum_rows(
    positions: Array,
    layout: np.ndarray,
    log_nodes: Array,
    dust: Array,
    table: Array,
    shapes: np.ndarray,
    present: np.ndarray,
    vectors: Array,
) -> None:
    """Interpolate each component's row of the table, and weigh its nodes by `dust` [screen, node, row].

    `positions` holds the ln age, the ln Z and the share of its mass, each [component, row].
    """
    mixed, share = np.zeros(table.shape[1], np.float32), 0.0
    for row in range(len(vectors)):
        for c in range(len(layout)):
            first, ages, metals = layout[c, 0], layout[c, 1], layout[c, 2]
            mass, screen = layout[c, 3], layout[c, 4]
            if not present[row, mass]:
                continue
            joins_next = c + 1 < len(layout) and layout[c + 1, 3] == mass and layout[c + 1, 4] == screen
            share += positions[2, c, row]
            same = (
                joins_next and layout[c + 1, 0] == first and positions[1, c + 1, row] == positions[1, c, row]
            )
            if same and positions[0, c + 1, row] == positions[0, c, row]:
                continue  # an episode that lasts an instant
            young, old, a = _cell(log_nodes[c, 0], ages, positions[0, c, row])
            poor, rich, z = _cell(log_nodes[c, 1], metals, positions[1, c, row])
            young, old = first + young * metals, first + old * metals
            w0, w1 = np.float32(share * (1 - a) * (1 - z)), np.float32(share * (1 - a) * z)
            w2, w3, share = np.float32(share * a * (1 - z)), np.float32(share * a * z), 0.0
            for j in range(mixed.size):
                younger = w0 * table[young + poor, j] + w1 * table[young + rich, j]
                mixed[j] += younger + w2 * table[old + poor, j] + w3 * table[old + rich, j]
            if joins_next:
                continue  # both are behind the same dust
            node = start = source = np.uint64(0)  # unsigned indices cannot wrap, so loops vectorise
            for segment in range(len(shapes)):
                directions = shapes[segment, 1]
                for _ in range(shapes[segment, 0]):
                    factor = dust[screen, node, row]
                    for d in range(directions):
                        vectors[row, mass, start + d] += factor * mixed[source + d]
                    node, source = node + np.uint64(1), source + directions
                start += directions
            mixed[:] = 0


@kernel
def _cell(nodes: Array, count: int, value: float) -> tuple[int, int, float]:
    """The nodes below and above `value`, and the weight of the upper one."""
    below, above = 0, count - 1
    while above - below > 1:
        middle = (below + above) >> 1
        is_above = nodes[middle] <= value
        below, above = (middle if is_above else below), (above if is_above else middle)
    return below, above, (value - nodes[below]) / (nodes[above] - nodes[below]) if above > below else 0.0
