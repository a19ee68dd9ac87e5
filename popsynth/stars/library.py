"""The grid nodes that a model's priors reach, and the map from its parameters to those templates."""

from dataclasses import dataclass

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.files import PathLike
from popsynth.core.units import Array
from popsynth.models import constant_rate_grid, load_grid
from popsynth.models.grid import Grid, locate
from popsynth.models.imf import mass_conversion
from popsynth.stars.model import Population, StellarModel

AXES = ("age", "metallicity", "ebv")
_YOUNGEST_DEFAULT = 1.0  # Myr: spectra hardly change before it


@dataclass(frozen=True, eq=False)
class Block:
    """The nodes used of one grid, as templates `offset` onwards, metallicity running fastest."""

    grid: Grid  # of the history that its populations have
    bursts: Grid
    ages: slice
    metallicities: slice
    offset: int
    per_mass: float  # solar masses in this grid's IMF per solar mass in the first population's

    @property
    def shape(self) -> tuple[int, int]:
        """Ages and metallicities."""
        return self.ages.stop - self.ages.start, self.metallicities.stop - self.metallicities.start


class Library:
    """Lays a model out as arrays.

    A parameter vector holds ln age, ln Z and E(B−V), once for each that is not tied; a fixed one has equal
    bounds. `slots[population, axis]` indexes it. Masses are kept apart, and `mass_slots` indexes those.
    """

    def __init__(self, model: StellarModel) -> None:
        self.model = model
        populations = model.populations
        self.count = len(populations)
        bursts = [_as_grid(model.grid if p.grid is None else p.grid) for p in populations]
        grids = [
            constant_rate_grid(grid) if p.history == "constant" else grid
            for p, grid in zip(populations, bursts, strict=True)
        ]
        sources = np.array([[_source(populations, p, axis) for axis in AXES] for p in range(self.count)])
        owners, slots = np.unique(3 * sources + np.arange(3), return_inverse=True)
        self.slots = slots.reshape(self.count, 3)
        self.bounds = np.array(  # [population, axis, low or high], in Myr, Z and mag
            [
                [
                    _range(populations[source], axis, grids[source])
                    for source, axis in zip(row, AXES, strict=True)
                ]
                for row in sources
            ]
        )
        self.blocks, self.block_of = _blocks(grids, bursts, self.bounds)
        self.size = sum(block.shape[0] * block.shape[1] for block in self.blocks)

        limits = self.bounds.copy()
        limits[:, :2] = np.log(limits[:, :2])
        self.lower, self.upper = limits.reshape(-1, 2)[owners].T
        mass_owners, self.mass_slots = np.unique(
            [_source(populations, p, "mass") for p in range(self.count)], return_inverse=True
        )
        self.mass_bounds = np.array([populations[p].mass or (0, np.inf) for p in mass_owners])

        # For the kernel: each population's first template and node counts, and the logarithms of its nodes.
        self.layout = np.array([(block.offset, *block.shape) for block in self.block_of])
        self.log_nodes = np.full((self.count, 2, self.layout[:, 1:].max()), np.inf)
        for p, block in enumerate(self.block_of):
            self.log_nodes[p, 0, : block.shape[0]] = np.log(block.grid.ages[block.ages])
            self.log_nodes[p, 1, : block.shape[1]] = np.log(block.grid.metallicities[block.metallicities])

    def walls(self, slot: int) -> Array:
        """The bounds of one parameter and the nodes between, where the model has its kinks."""
        populations, axes = np.nonzero(self.slots == slot)
        low, high = self.lower[slot], self.upper[slot]
        nodes = np.unique(self.log_nodes[populations, axes]) if axes[0] < 2 else np.empty(0)
        return np.r_[low, nodes[(nodes > low + 1e-7) & (nodes < high - 1e-7)], high]

    def physical(self, x: Array) -> Array:
        """[..., population, axis] in Myr, Z and mag."""
        values = x[..., self.slots]
        values[..., :2] = np.exp(values[..., :2])
        return np.clip(values, self.bounds[..., 0], self.bounds[..., 1])

    def corners(self, physical: Array, owners: np.ndarray | None = None) -> tuple[np.ndarray, Array]:
        """The four templates around each component, and their weights: both [..., component, 4].

        `owners` gives each component's population; by default they are the populations.
        """
        index = np.empty((*physical.shape[:-1], 4), int)
        weight = np.empty(index.shape)
        for number, block in enumerate(self.block_of):
            p = number if owners is None else owners == number
            young, old, a = locate(block.grid.ages[block.ages], physical[..., p, 0], "age")
            poor, rich, z = locate(block.grid.metallicities[block.metallicities], physical[..., p, 1], "Z")
            nodes = [age * block.shape[1] + metals for age in (young, old) for metals in (poor, rich)]
            index[..., p, :] = block.offset + np.stack(nodes, axis=-1)
            weight[..., p, :] = np.stack([(1 - a) * (1 - z), (1 - a) * z, a * (1 - z), a * z], axis=-1)
        return index, weight

    def luminosities(self, block: Block, pixels: slice, covering_fraction: float | None = None) -> Array:
        """[grid pixel, template] of one block, in erg/s/Å per solar mass."""
        covering = self.model.covering_fraction if covering_fraction is None else covering_fraction
        cube = block.grid.luminosities(
            (block.metallicities, block.ages, pixels), covering, self.model.uv_scale
        )
        columns = np.multiply(cube.T, block.per_mass, dtype=float, order="C")
        return columns.reshape(len(columns), block.shape[0] * block.shape[1])

    def interchangeable(self) -> list[list[int]]:
        """Groups of populations that only their order tells apart."""
        groups: dict[Population, list[int]] = {}
        for p, population in enumerate(self.model.populations):
            shared = [np.sum(self.slots == slot) for slot in self.slots[p]]
            shared.append(np.sum(self.mass_slots == self.mass_slots[p]))
            if set(shared) == {1}:
                groups.setdefault(population, []).append(p)
        return [group for group in groups.values() if len(group) > 1]


def _as_grid(grid: Grid | PathLike) -> Grid:
    loaded = grid if isinstance(grid, Grid) else load_grid(grid)
    if loaded.meta.get("bands"):
        raise InputError(f"the grid {loaded.name!r} holds magnitudes, not spectra. Use it for [clusters].")
    return loaded


def _source(populations: tuple[Population, ...], p: int, name: str) -> int:
    """The population whose parameter this one uses."""
    tie = getattr(populations[p], name)
    if not isinstance(tie, str):
        return p
    earlier = [f"pop{number + 1}" for number in range(p)]
    if tie not in earlier:
        raise InputError(f'pop{p + 1}: {name} is {tie!r}. Tie it to an earlier population, such as "pop1".')
    return _source(populations, earlier.index(tie), name)


def _range(population: Population, axis: str, grid: Grid) -> tuple[float, float]:
    whole = {
        "age": (min(max(grid.ages[0], _YOUNGEST_DEFAULT), grid.ages[-1]), grid.ages[-1]),
        "metallicity": (grid.metallicities[0], grid.metallicities[-1]),
        "ebv": Population.ebv,
    }
    return getattr(population, axis) or whole[axis]


def _blocks(grids: list[Grid], bursts: list[Grid], bounds: Array) -> tuple[list[Block], list[Block]]:
    """One block per distinct grid, and the block of each population."""
    blocks: dict[Grid, Block] = {}
    offset = 0
    for grid, burst_grid in dict(zip(grids, bursts, strict=True)).items():
        spans = []
        for axis, nodes in enumerate((grid.ages, grid.metallicities)):
            reached: list[float] = []
            for p in np.flatnonzero([other is grid for other in grids]):
                below, _, share = locate(nodes, bounds[p, axis], f"pop{p + 1}: the {AXES[axis]} prior")
                reached.extend(below + share)
            spans.append(slice(int(min(reached) + 1e-9), int(np.ceil(max(reached) - 1e-9)) + 1))
        per_mass = (
            1.0 if burst_grid is bursts[0] else mass_conversion(bursts[0].meta["imf"], grid.meta["imf"])
        )
        blocks[grid] = Block(grid, burst_grid, spans[0], spans[1], offset, per_mass)
        offset += blocks[grid].shape[0] * blocks[grid].shape[1]
    return list(blocks.values()), [blocks[grid] for grid in grids]
