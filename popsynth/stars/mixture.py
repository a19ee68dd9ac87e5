"""A free star-formation history: any non-negative mix of grid nodes, behind each population's dust screen."""

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.progress import track
from popsynth.core.units import Array
from popsynth.stars.library import Library
from popsynth.stars.likelihood import Likelihood, Solutions

_AGE_STEP = 0.12  # dex: closer ages are nearly combinations of their neighbours
_RIDGE = 1e-11  # of each template's norm: keeps the normal equations positive definite
_EBV_STARTS = 5


def _nodes(library: Library) -> tuple[np.ndarray, Array, np.ndarray]:
    """The components' templates, their ages and metallicities, and their populations."""
    templates, values, owners = [], [], []
    for p, block in enumerate(library.block_of):
        axes = block.grid.ages[block.ages], block.grid.metallicities[block.metallicities]
        ages, metals = (
            np.flatnonzero((nodes >= 0.98 * low) & (nodes <= 1.02 * high))
            for nodes, (low, high) in zip(axes, library.bounds[p], strict=False)
        )
        if not (ages.size and metals.size):
            raise InputError(f"pop{p + 1}: its ranges hold no node of the grid. Widen them, or fit a burst.")
        steps = np.floor(np.log10(axes[0][ages] / axes[0][ages[0]]) / _AGE_STEP)
        for age in np.union1d(ages[np.unique(steps, return_index=True)[1]], ages[-1:]):
            for z in metals:
                templates.append(block.offset + age * block.shape[1] + z)
                values.append((axes[0][age], axes[1][z]))
                owners.append(p)
    return np.array(templates), np.array(values), np.array(owners)


def fit_mixtures(likelihood: Likelihood, start: Array | None) -> tuple[Array, Solutions]:
    """Non-negative least squares for the masses, inside a search over the reddenings and flux scales."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import minimize, nnls

    library, tables = likelihood.library, likelihood.tables
    templates, values, owners = _nodes(library)
    products, probes = tables.products_among(templates), tables.probes[:, templates]
    ebv_slots = library.slots[owners, 2]
    free = np.r_[np.unique(ebv_slots), np.arange(likelihood.lower.size)[likelihood.scales]]
    free = free[likelihood.upper[free] > likelihood.lower[free]]

    def fit(x: Array, realisation: int) -> tuple[float, Array]:
        dust = np.exp(-np.outer(x[ebv_slots], tables.nodes))
        scales = np.r_[np.exp(x[likelihood.scales]), np.ones(likelihood.is_limit.size - likelihood.spectra)]
        grams, pulls = [], []
        for s, scale in enumerate(scales):
            own = slice(*tables.starts[s : s + 2])
            g = np.einsum("kim,im->ki", probes[..., own], dust[:, own])
            gram = (g.T * tables.signs[s]) @ g
            if s < likelihood.spectra:
                gram += tables.weights[s] * np.einsum(
                    "ijm,im,jm->ij", products[..., own], *[dust[:, own]] * 2
                )
            grams.append(scale**2 * gram)
            pulls.append(scale * np.sum(tables.data[realisation, templates, own] * dust[:, own], axis=1))
        squares, counted = likelihood.squares[realisation], ~likelihood.is_limit
        for _ in range(8):  # an upper limit counts while the model lies above it
            gram, pull = np.tensordot(counted, grams, 1), counted @ np.array(pulls)
            norm = np.sqrt(np.diag(gram))
            factor = np.linalg.cholesky(gram / np.outer(norm, norm) + _RIDGE * np.eye(norm.size))
            masses = (
                nnls(factor.T, solve_triangular(factor, pull / norm, lower=True), maxiter=10_000)[0] / norm
            )
            exceeded = ~likelihood.is_limit | (np.array(pulls) @ masses > squares)
            if np.array_equal(exceeded, counted):
                break
            counted = exceeded
        penalty = likelihood.scale_penalty(x[likelihood.scales] - likelihood.scale_centres[realisation])[0]
        return counted @ squares - 2 * pull @ masses + masses @ gram @ masses + penalty.sum(), masses

    def descend(x: Array, realisation: int) -> tuple[float, Array]:
        def cost(moved: Array) -> float:
            x[free] = moved
            return fit(x, realisation)[0]

        if not free.size:
            return cost(x[free]), x
        bounds = np.column_stack([likelihood.lower[free], likelihood.upper[free]])
        options = {"eps": 1e-6, "ftol": 1e-7}
        return cost(minimize(cost, x[free], method="L-BFGS-B", bounds=bounds, options=options).x), x

    if start is None:
        starts = np.linspace(likelihood.lower, likelihood.upper, _EBV_STARTS)
        starts[:, likelihood.scales] = starts[:, likelihood.scales].mean(axis=0)
    else:
        starts = start[None]
    best = np.array(
        [
            min((descend(x.copy(), r) for x in starts), key=lambda found: found[0])[1]
            for r in track(range(len(likelihood.squares)), "Fitting the free history")
        ]
    )
    physical = np.dstack([np.tile(values, (len(best), 1, 1)), best[:, ebv_slots]])
    masses = np.array([fit(x, r)[1] for r, x in enumerate(best)])
    return best[:, None], Solutions(physical, masses, np.exp(best[:, likelihood.scales]), owners)
