"""The global minimum: relaxed differential evolution, then re-scans through every cell of the grid.

The model is smooth within a cell of the grid and kinked at its walls, so nearly every cell can hold a local
minimum. Arrays here are [realisation, member, parameter]: all Monte Carlo refits run as one.
"""

from itertools import product

import numpy as np

from popsynth.core.units import Array
from popsynth.inference.evolution import evolve
from popsynth.inference.least_squares import minimise
from popsynth.stars.likelihood import Likelihood

_MEMBERS = 64  # or one per two cells, if that is more
_GENERATIONS = 1
_STEPS = 24
_FINALISTS = 16
_MAX_RESCANS = 6
_INSET = 1e-9  # keeps a point on a wall inside its own cell


class Search:
    """Searches every realisation that `likelihood` holds."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._likelihood, self._rng = likelihood, rng
        self._lower, self._upper = likelihood.lower, likelihood.upper
        library = likelihood.library
        self._walls = {slot: library.walls(slot) for slot in np.unique(library.slots[:, :2])}
        cells = []  # the bounds that pin one population in one cell, and that population's reddening
        for age, metals, ebv in library.slots:
            for i, j in product(range(self._walls[age].size - 1), range(self._walls[metals].size - 1)):
                cells.append(
                    (age, metals, ebv, *self._walls[age][i : i + 2], *self._walls[metals][j : j + 2])
                )
        table, rows = np.array(cells), np.arange(len(cells))
        self._cell_lower, self._cell_upper = (np.tile(x, (rows.size, 1)) for x in (self._lower, self._upper))
        self._moved = np.zeros((2, *self._cell_lower.shape), bool)  # the pinned parameters; the reddening
        for axis in range(2):
            where = rows, table[:, axis].astype(int)
            self._cell_lower[where], self._cell_upper[where] = _inset(
                *table[:, 3 + 2 * axis : 5 + 2 * axis].T
            )
            self._moved[0][where] = True
        self._moved[1][rows, table[:, 2].astype(int)] = True

    def run(self, known: Array | None = None, members: int | None = None) -> tuple[Array, Array]:
        """The best few minima of each realisation, best first, and their costs. `known` points join in."""
        starts = self.draw(
            len(self._likelihood.squares), members or max(_MEMBERS, len(self._cell_lower) // 2)
        )
        if known is not None:
            starts[:, : len(known)] = known
        x, cost = evolve(self.relax, starts, self._lower, self._upper, _GENERATIONS, self._rng)
        x, cost = self._polish(_distinct(x, cost)[0], np.arange(len(x)))
        active = np.arange(len(x))
        for _ in range(_MAX_RESCANS):
            found, found_cost = self._rescan(x[active], active)
            improved = found_cost[:, 0] < cost[active, 0] - 0.02
            x[active], cost[active] = _distinct(
                np.hstack([x[active], found]), np.hstack([cost[active], found_cost])
            )
            if not (active := active[improved]).size:
                break
        return x, cost

    def survey(self, best: Array, reach: float) -> Array:
        """The local minima, from every cell and from random starts, within `reach` of the least cost."""
        scanned, starts = (
            self._scan(best[None, None], np.zeros(1, int)),
            self.relax(self.draw(1, 2 * _MEMBERS)),
        )
        x, cost = (np.hstack(pair)[0] for pair in zip(scanned, starts, strict=True))
        return np.vstack([best, x[cost < cost.min() + reach]])

    def draw(self, problems: int, members: int) -> Array:
        """Random points within the bounds, with the flux scales at their centres."""
        points = self._rng.uniform(self._lower, self._upper, (problems, members, self._lower.size))
        points[..., self._likelihood.scales] = (self._lower + self._upper)[self._likelihood.scales] / 2
        return points

    def relax(
        self,
        x: Array,
        realisations: np.ndarray | None = None,
        bounds: tuple[Array, Array] | None = None,
        *,
        mass_bounds: Array | None = None,
        tolerance: float = 0.02,
        steps: int = _STEPS,
    ) -> tuple[Array, Array]:
        """Gauss–Newton from every point. `mass_bounds` has one entry per row of `x`."""
        which = np.repeat(np.arange(len(x)) if realisations is None else realisations, x.shape[1])
        limits = None if mass_bounds is None else np.repeat(mass_bounds, x.shape[1], axis=0)
        lower, upper = (np.broadcast_to(b, x.shape).reshape(which.size, -1) for b in bounds or self._bounds)

        def equations(points: Array, rows: np.ndarray) -> tuple[Array, Array, Array]:
            return self._likelihood.evaluate(points, which[rows], None if limits is None else limits[rows])[
                :3
            ]

        found = minimise(
            equations, x.reshape(lower.shape), lower, upper, tolerance=tolerance, max_steps=steps
        )
        return found.x.reshape(x.shape), found.cost.reshape(x.shape[:2])

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._lower, self._upper

    def _rescan(self, finalists: Array, realisations: np.ndarray) -> tuple[Array, Array]:
        x = _distinct(*self._scan(finalists, realisations))[0]
        return self._polish(np.hstack([x, self._neighbours(finalists[:, 0])]), realisations)

    def _scan(self, finalists: Array, realisations: np.ndarray) -> tuple[Array, Array]:
        """Move each population of the best point through each of its cells, relaxing all parameters."""
        x = np.where(self._moved[0], (self._cell_lower + self._cell_upper) / 2, finalists[:, :1])
        # A population without mass has no gradient, so it tries other reddenings too.
        masses = self._likelihood.evaluate(np.ascontiguousarray(finalists[:, 0]), realisations)[3]
        idle = np.zeros(finalists[:, :1].shape, bool)
        for p, slot in enumerate(self._likelihood.library.slots[:, 2]):
            idle[:, 0, slot] = masses[:, p] == 0
        x = np.where(self._moved[1] & idle, self.draw(*x.shape[:2]), x)
        return self.relax(x, realisations, (self._cell_lower, self._cell_upper))

    def _neighbours(self, best: Array) -> Array:
        """The best point, moved along one axis at a time to the middle of each cell beside it."""
        moved = []
        for slot, walls in self._walls.items():
            middles = (walls[1:] + walls[:-1]) / 2
            for side in (-1, 1) if middles.size > 1 else ():
                cell = np.searchsorted(walls, best[:, slot] + side * 10 * _INSET) - 1
                inside = cell == np.searchsorted(walls, best[:, slot] - side * 10 * _INSET) - 1
                moved.append(best.copy())
                moved[-1][:, slot] = middles[np.clip(cell + side * inside, 0, middles.size - 1)]
        return np.stack([best, *moved], axis=1)

    def _polish(self, x: Array, realisations: np.ndarray) -> tuple[Array, Array]:
        """Descend within each point's cell, and cross the walls that it ends on. Gives the best few."""
        points, costs = x.reshape(-1, x.shape[-1]).copy(), np.full(x[..., 0].size, np.inf)
        which = np.repeat(realisations, x.shape[1])
        active, stale = np.arange(costs.size), np.zeros(costs.size, int)
        for _ in range(30):
            lower, upper = (np.tile(bound, (active.size, 1)) for bound in self._bounds)
            for slot, walls in self._walls.items():
                value = points[active, slot]
                nearest = walls[np.abs(value[:, None] - walls).argmin(axis=1)]
                across = np.where(np.abs(value - nearest) < 10 * _INSET, 2 * nearest - value, value)
                cell = np.clip(np.searchsorted(walls, across) - 1, 0, walls.size - 2)
                lower[:, slot], upper[:, slot] = _inset(walls[cell], walls[cell + 1])
            bounds = lower[:, None], upper[:, None]
            moved, new = self.relax(points[active, None], which[active], bounds, tolerance=1e-3, steps=20)
            gain = costs[active] - new[:, 0]
            stale[active] = np.where(gain > 2e-3, 0, stale[active] + 1)
            points[active], costs[active] = moved[:, 0], new[:, 0]
            behind = (
                costs.reshape(len(x), -1) - costs.reshape(len(x), -1).min(axis=1, keepdims=True)
            ).ravel()
            # A point goes on while it gains, unless it is too far behind to catch up at that rate.
            hopeful = behind[active] < 1 + 10 * gain
            if not (active := active[(stale[active] < 2) & hopeful]).size:
                break
        return _distinct(points.reshape(x.shape), costs.reshape(x.shape[:2]))


def _inset(low: Array, high: Array) -> tuple[Array, Array]:
    margin = np.minimum(_INSET, (high - low) / 2)
    return low + margin, high - margin


def _distinct(x: Array, cost: Array) -> tuple[Array, Array]:
    """The best few of each row, with repeats of one minimum last."""
    rows = np.arange(len(x))[:, None]
    order = np.argsort(cost, axis=1)
    repeat = np.diff(cost[rows, order], axis=1, prepend=-np.inf) < 2e-3
    kept = order[rows, np.argsort(repeat, axis=1, kind="stable")[:, np.arange(_FINALISTS) % cost.shape[1]]]
    return x[rows, kept], cost[rows, kept]
