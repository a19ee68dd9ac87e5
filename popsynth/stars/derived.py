"""Numbers that follow from the populations: light fractions, mean ages, the UV slope and ξ_ion."""

import numpy as np
from astropy import units as u

from popsynth.core.attenuation import TAU_PER_MAG, dust_k
from popsynth.core.errors import InputError
from popsynth.core.resample import pixel_edges, resampling_operator
from popsynth.core.units import C_KMS, Array
from popsynth.models import burst_feedback
from popsynth.stars.library import Library
from popsynth.stars.likelihood import Solutions

_FUV, _VISUAL = np.array([[1480.0, 1520.0]]), np.array([[5450.0, 5550.0]])
# Rest ångströms that are free of strong lines: Calzetti et al. 1994, table 2.
_SLOPE_WINDOWS = np.reshape(
    [
        *(1268.0, 1284, 1309, 1316, 1342, 1371, 1407, 1515, 1562, 1583),
        *(1677, 1740, 1760, 1833, 1866, 1890, 1930, 1950, 2400, 2580),
    ],
    (-1, 2),
)


class DerivedValues:
    """A value per row of `solutions`; NaN where the grid or the dust curve does not reach."""

    def __init__(self, library: Library, solutions: Solutions) -> None:
        self._library, self._solutions = library, solutions
        self._index, self._weight = library.corners(solutions.physical, solutions.owners)
        self._member = solutions.owners[:, None] == np.arange(library.count)  # [component, population]
        self._constant = self._member @ [p.history == "constant" for p in library.model.populations]
        self._fuv_templates = self._means(_FUV)[0]
        self._fuv = self._light(self._fuv_templates[None], _FUV)[0]

    def all(self) -> dict[str, tuple[Array, u.UnitBase]]:
        """By result name, without the leading "stars."."""
        solutions, found = self._solutions, {}
        (ages, metals, ebv), masses = np.moveaxis(solutions.physical, -1, 0), solutions.masses
        visual = self._light(self._means(_VISUAL), _VISUAL)[0]
        windows = self._means(_SLOPE_WINDOWS)
        with np.errstate(divide="ignore", invalid="ignore"):
            for p, own in enumerate(self._member.T):
                light = np.where(self._fuv[:, own].any(axis=1, keepdims=True), self._fuv[:, own], 1)
                for name, values, unit in (
                    ("age", ages, u.Myr),
                    ("metallicity", metals, u.one),
                    ("ebv", ebv, u.mag),
                ):
                    mean = (
                        _mean(values[:, own], light)
                        if np.ptp(values[:, own], axis=1).any()
                        else values[:, own][:, 0]
                    )
                    found[f"pop{p + 1}.{name}"] = mean, unit
                found[f"pop{p + 1}.mass"] = masses[:, own].sum(axis=1), u.Msun
                found[f"pop{p + 1}.light_fraction"] = _mean(own, self._fuv), u.one
                found[f"pop{p + 1}.light_fraction_v"] = _mean(own, visual), u.one
            return found | {
                "mass": (masses.sum(axis=1), u.Msun),
                "mass_weighted_age": (_mean(np.where(self._constant, ages / 2, ages), masses), u.Myr),
                "light_weighted_age": (_mean(self._light_ages(), self._fuv), u.Myr),
                "light_weighted_metallicity": (_mean(metals, self._fuv), u.one),
                "light_weighted_ebv": (_mean(ebv, self._fuv), u.mag),
                "uv_slope": (self._uv_slope(windows, dusty=True), u.one),
                "uv_slope_intrinsic": (self._uv_slope(windows, dusty=False), u.one),
                "xi_ion": (self._xi_ion(), u.Hz / u.erg),
            }

    def light_shares(self, windows: Array) -> Array:
        """[window, row, component]: shares of the observed light, in rest windows [window, low or high]."""
        light = self._light(self._means(windows), windows)
        return light / light.sum(axis=-1, keepdims=True)

    def _means(self, windows: Array) -> Array:
        """[window, template]: the mean luminosity density per solar mass."""
        columns = []
        for block in self._library.blocks:
            low, high = pixel_edges(block.grid.wave)
            part = slice(np.searchsorted(high, windows.min()), np.searchsorted(low, windows.max()))
            operator = resampling_operator((low[part], high[part]), (windows[:, 0], windows[:, 1]))
            whole = np.where(operator.sum(axis=1) > 0.99, 1, np.nan)
            columns.append(whole[:, None] * (operator @ self._library.luminosities(block, part)))
        return np.hstack(columns)

    def _light(self, means: Array, windows: Array | None) -> Array:
        """[window, row, component]: luminosity densities, behind the dust of `windows` if given."""
        light = np.sum(means[:, self._index] * self._weight, axis=-1) * self._solutions.masses
        if windows is None:
            return light
        try:
            k = dust_k(self._library.model.attenuation, windows.mean(axis=1))
        except InputError:
            return light * np.nan
        return light * np.exp(-TAU_PER_MAG * k[:, None, None] * self._solutions.physical[..., 2])

    def _light_ages(self) -> Array:
        """[row, component]: the mean age of the FUV light. For a constant rate, ∫t·L dt / ∫L dt."""
        node_ages = []
        for block in self._library.blocks:
            grid = block.bursts
            window = (grid.wave > _FUV[0, 0]) & (grid.wave < _FUV[0, 1])
            nodes = np.s_[block.metallicities, : block.ages.stop, window]
            light = grid.luminosities(nodes, self._library.model.covering_fraction).sum(axis=-1, dtype=float)
            ages = grid.ages[: block.ages.stop]
            steps = np.diff(ages, prepend=0)
            total, moment = (
                np.cumsum((y + np.column_stack([y[:, 0], y[:, :-1]])) * steps, axis=1)
                for y in (light, light * ages)
            )
            node_ages.append((moment / total)[:, block.ages].T.ravel())
        constant = np.sum(np.concatenate(node_ages)[self._index] * self._weight, axis=-1)
        return np.where(self._constant, constant, self._solutions.physical[..., 0])

    def _uv_slope(self, means: Array, dusty: bool) -> Array:
        """β in F_λ ∝ λ^β."""
        light = self._light(means, _SLOPE_WINDOWS if dusty else None).sum(axis=-1)
        offset = np.log(_SLOPE_WINDOWS.mean(axis=1)) - np.log(_SLOPE_WINDOWS.mean(axis=1)).mean()
        return offset @ np.log(light) / (offset @ offset)

    def _xi_ion(self) -> Array:
        """Q(H) over the dust-free L_ν at 1500 Å, nebular continuum included."""
        solutions, q_h = self._solutions, 0.0
        for own, block in zip(self._member.T, self._library.block_of, strict=True):
            if "q_h" not in block.grid.feedback:
                return np.full(len(solutions.masses), np.nan)
            ages, metals = solutions.physical[:, own, 0], solutions.physical[:, own, 1]
            q_h += burst_feedback(block.grid, ages, metals, block.per_mass * solutions.masses[:, own])[
                "q_h"
            ].sum(axis=1)
        l_lambda = self._light(self._fuv_templates[None], None)[0].sum(axis=1)
        return q_h / (l_lambda * _FUV.mean() ** 2 / (C_KMS * 1e13))


def _mean(values: Array, weights: Array) -> Array:
    return np.sum(values * weights, axis=1) / weights.sum(axis=1)
