"""The χ² of any number of candidates, with the masses solved exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.units import Array
from popsynth.stars.forward import ForwardModel, Kinematics
from popsynth.stars.gram import DustNodes, Tables, fill_grams
from popsynth.stars.masses import solve_masses
from popsynth.stars.observations import Observation
from popsynth.stars.photometry import BandData

SCALE_PRIOR_DEGREES = 3  # of Student's t: its tails let a grossly wrong aperture be fitted, not fought
MAX_TABLE_BYTES = 1e9
_CHI2_ACCURACY = 0.01  # a bound on the error of the dust series; the true error is at least 30 times less
_SCALE_RANGE = np.log(10)
_FREE_SCALE_RANGE = np.log(300)  # around a first guess, for a normalised spectrum
_BATCH = 1024  # candidates at a time, so that their Gram matrices stay in the cache


@dataclass(frozen=True, eq=False)
class Solutions:
    """Best fits or samples, a row each. A component is a population, or one node of a free mix."""

    physical: Array  # [row, component, (age in Myr, Z, E(B−V))]
    masses: Array  # [row, component]
    scales: Array  # [row, spectrum]
    owners: np.ndarray  # each component's population

    def joined(self, other: "Solutions") -> "Solutions":
        """These rows, then the other's."""
        physical, masses, scales = (
            np.concatenate([getattr(self, k), getattr(other, k)]) for k in ("physical", "masses", "scales")
        )
        return Solutions(physical, masses, scales, self.owners)


class Likelihood:
    """The data and templates of one fit. A candidate is the library's parameters, then each ln flux scale."""

    def __init__(
        self,
        forward: ForwardModel,
        observations: Sequence[Observation],
        bands: Sequence[BandData],
        kinematics: Sequence[Kinematics],
    ) -> None:
        self.library = library = forward.library
        self.spectra = len(observations)
        self._bands = bands
        self.is_limit = np.array([False] * self.spectra + [band.is_limit for band in bands])
        used = [observation.spectrum.select(observation.used) for observation in observations]
        self._templates = [
            forward.templates(spectrum, motion) / spectrum.error[:, None]
            for spectrum, motion in zip(used, kinematics, strict=True)
        ]
        # One whitened vector per segment.
        self.data = [s.flux / s.error for s in used] + [np.array([band.flux / band.error]) for band in bands]

        max_ebv = 2 * library.bounds[:, 2, 1].max()
        depths = [forward.optical_depth(spectrum.wave) for spectrum in used] + [band.depth for band in bands]
        self._dust = [
            DustNodes(depth, max_ebv, _CHI2_ACCURACY / max(float(vector @ vector), 1e3))
            for depth, vector in zip(depths, self.data, strict=True)
        ]
        starts = np.cumsum([0] + [dust.nodes.size for dust in self._dust])
        if 4 * library.size**2 * starts[self.spectra] > MAX_TABLE_BYTES:
            raise InputError(
                f"{library.size} templates for {self.spectra} spectra need over "
                f"{MAX_TABLE_BYTES / 1e9:g} GB. Narrow the ranges of age, metallicity or ebv."
            )
        products = [dust.products(t) for dust, t in zip(self._dust, self._templates, strict=False)]
        self._band_tables = [
            dust.projections(band.templates, np.full((1, band.depth.size), 1 / band.error))
            for dust, band in zip(self._dust[self.spectra :], bands, strict=True)
        ]
        empty = np.empty((0, 0, 0))
        nodes = np.concatenate([dust.nodes for dust in self._dust])
        self.tables = Tables(nodes, starts, np.hstack(products), empty, empty, empty, empty)
        self._set_scales([spectrum.normalised for spectrum in used])
        self.set_data([vector[None] for vector in self.data])

    def _set_scales(self, normalised: list[bool]) -> None:
        """Photometry sets the flux scale, or else the first calibrated spectrum."""
        width = self.library.model.flux_scale_error
        detected = [band for band in self._bands if not band.is_limit]
        levels = [vector.sum() / t.sum() for vector, t in zip(self.data, self._templates, strict=False)]
        reference = None if detected and any(normalised) == all(normalised) else int(np.argmin(normalised))
        level = levels[reference] if reference is not None else detected[0].flux / detected[0].templates.sum()
        guess = np.where(normalised, np.log(np.abs(np.array(levels) / level)), 0.0)
        reach = np.where(normalised, _FREE_SCALE_RANGE, _SCALE_RANGE if width else 0.0)
        if reference is not None and not detected:
            reach[reference] = 0.0
        self.scale_width = np.where(normalised, np.inf, width or np.inf)
        self.lower, self.upper = (
            np.r_[self.library.lower, guess - reach],
            np.r_[self.library.upper, guess + reach],
        )
        self.scales = slice(self.library.lower.size, None)

    def set_data(
        self,
        realisations: Sequence[Array],
        variance_scale: Array | None = None,
        nuisance: Sequence[Array] = (),
        scale_centres: Array | None = None,
    ) -> None:
        """Fit `realisations`: whitened [realisation, pixel] per segment, with each variance scaled.

        `nuisance` holds whitened vectors [vector, pixel] per spectrum. Each joins the model with a standard
        normal coefficient, and is marginalised (Woodbury's identity).
        """
        tables = self.tables
        weights = np.ones(len(self.data)) if variance_scale is None else 1 / variance_scale
        depth = max([1, *map(len, nuisance)])
        probes, signs = (
            np.zeros((depth, self.library.size, tables.nodes.size)),
            np.zeros((weights.size, depth)),
        )
        data, squares = [], []
        for s, vectors in enumerate(realisations):
            own, weighted = slice(*tables.starts[s : s + 2]), weights[s] * vectors
            if s >= self.spectra:
                probes[:1, :, own], signs[s, 0] = self._band_tables[s - self.spectra], weights[s]
                data.append(weighted[:, :, None] * self._band_tables[s - self.spectra])
            else:
                if nuisance and (count := len(nuisance[s])):
                    precision = np.eye(count) + weights[s] * nuisance[s] @ nuisance[s].T
                    basis = np.linalg.solve(np.linalg.cholesky(precision), weights[s] * nuisance[s])
                    probes[:count, :, own] = self._dust[s].projections(self._templates[s], basis)
                    signs[s, :count] = -1
                    weighted = weighted - (vectors @ basis.T) @ basis
                data.append(self._dust[s].projections(self._templates[s], weighted))
            squares.append(np.sum(weighted * vectors, axis=1))
        self.squares = np.column_stack(squares)  # [realisation, segment]
        self.scale_centres = (
            np.zeros((len(self.squares), self.spectra)) if scale_centres is None else scale_centres
        )
        self.tables = replace(
            tables, probes=probes, signs=signs, data=np.concatenate(data, axis=2), weights=weights
        )

    def grams(self, x: Array, realisation: np.ndarray, derivatives: bool) -> tuple[Array, Array]:
        """Gram matrices and projections per candidate and segment: see `fill_grams`."""
        library, tables = self.library, self.tables
        dust = np.exp(np.multiply(x[:, library.slots[:, 2], None], -tables.nodes, order="C"))
        shape = len(x), len(self.data), library.count * (4 if derivatives else 1)
        gram, projection = np.empty((*shape, shape[2])), np.empty(shape)
        fill_grams(
            x,
            library.slots,
            library.layout,
            library.log_nodes,
            tables.nodes,
            dust,
            realisation,
            tables.starts,
            tables.products,
            tables.probes,
            tables.signs,
            tables.data,
            tables.weights,
            gram,
            projection,
        )
        return gram, projection

    def overlaps(self, spectrum: int, vectors: Array, solutions: Solutions) -> Array:
        """[solution, vector]: the products of whitened `vectors` with each solution's whitened model."""
        dust = self._dust[spectrum]
        index, weight = self.library.corners(solutions.physical, solutions.owners)
        light = solutions.masses[..., None] * np.exp(-solutions.physical[..., 2:] * dust.nodes)
        tables = dust.projections(self._templates[spectrum], vectors)
        products = [np.einsum("ncjm,ncj,ncm->n", table[index], weight, light) for table in tables]
        return solutions.scales[:, spectrum, None] * np.reshape(products, (len(vectors), len(index))).T

    def solutions(self, x: Array, masses: Array) -> Solutions:
        """Candidates in physical units. Populations that only their order tells apart go youngest first."""
        physical, masses = self.library.physical(x), masses.copy()
        for group in self.library.interchangeable():
            order = np.arange(len(x))[:, None], np.array(group)[np.argsort(physical[:, group, 0], axis=1)]
            physical[:, group], masses[:, group] = physical[order], masses[order]
        return Solutions(physical, masses, np.exp(x[:, self.scales]), np.arange(self.library.count))

    def scale_penalty(self, offset: Array) -> tuple[Array, Array]:
        """−2 ln prior of each ln flux scale, and the weight of its Gauss–Newton step."""
        spread = SCALE_PRIOR_DEGREES * self.scale_width**2
        power = SCALE_PRIOR_DEGREES + 1
        return power * np.log1p(offset**2 / spread), power / (spread + offset**2)

    def evaluate(
        self, x: Array, realisation: np.ndarray, mass_bounds: Array | None = None
    ) -> tuple[Array, Array, Array, Array]:
        """Cost, gradient and curvature as `minimise` takes them, and the masses [candidate, population].

        The cost is χ² plus the flux scales' prior. `mass_bounds` is [candidate, mass, low or high].
        """
        library, (count, size) = self.library, x.shape
        if mass_bounds is None:
            mass_bounds = np.repeat(library.mass_bounds[None], count, axis=0)
        cost, gradient, curvature = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
        masses = np.empty(mass_bounds.shape[:2])
        for part in (slice(start, start + _BATCH) for start in range(0, count, _BATCH)):
            solve_masses(
                *self.grams(x[part], realisation[part], derivatives=True),
                self.squares[realisation[part]],
                np.exp(x[part, self.scales]),
                self.is_limit,
                library.slots,
                library.mass_slots,
                mass_bounds[part],
                *(output[part] for output in (cost, gradient, curvature, masses)),
            )
        offset = x[:, self.scales] - self.scale_centres[realisation]
        penalty, weight = self.scale_penalty(offset)
        gradient[:, self.scales] += weight * offset
        curvature.reshape(count, -1)[:, self.scales.start * (size + 1) :: size + 1] += weight
        return cost + penalty.sum(axis=1), gradient, curvature, masses[:, library.mass_slots]
