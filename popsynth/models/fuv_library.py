"""The WM-Basic FUV line spectra of Starburst99 and pySB99 (Leitherer et al. 2010), set on the SED's level."""

from dataclasses import replace

import numpy as np

from popsynth.core.units import Array
from popsynth.models.grid import Grid
from popsynth.models.splice import LYMAN_LIMIT, level_ratio, splice

FUV_FWHM = 0.4  # Å

# Where the library is held to the SED's luminosity, in Å. The bands skip Lyβ with O VI, Lyα with N V, and
# C IV, whose profiles differ between the two. The first three follow the converging Lyman lines, whose
# wings the library lacks.
_BANDS = (
    (912, 940),
    (940, 980),
    (980, 1010),
    (1045, 1185),
    (1260, 1500),
    (1580, 1900),
    (1900, 2300),
    (2300, 2850),
    (2850, 3000),
)


def with_fuv_lines(grid: Grid, wave: Array, stars: Array) -> Grid:
    """The library's lines on the SED's level. The library's own is up to twice too high for young bursts."""
    wave, stars = wave[wave > LYMAN_LIMIT], stars[..., wave > LYMAN_LIMIT]
    ratio = level_ratio(grid, wave, stars, _BANDS)
    return splice(grid, wave, stars * ratio, FUV_FWHM, native_uv=1 / ratio)


def note_lost_lines(grid: Grid) -> Grid:
    """Record in `meta["fuv_lines_until_myr"]` the last age with FUV lines at each metallicity; 0 if none."""
    until = np.zeros(grid.metallicities.size)
    limits = grid.meta["limits"]
    if grid.native_uv is not None:
        window = grid.stellar[..., (grid.wave > 1300) & (grid.wave < 1700)]
        # Lines bend the spectrum by several per cent a pixel; the interpolated SED, by under 0.2%.
        has_lines = np.abs(np.diff(window, 2)).mean(axis=2) > 0.005 * window.mean(axis=2)
        until = (has_lines * grid.ages).max(axis=1)
        lost = [
            f"{age:.0f} Myr at Z = {z:g}"
            for age, z in zip(until, grid.metallicities, strict=True)
            if age < grid.ages[-1]
        ]
        limits = [*limits, "The FUV library's Lyman lines are narrower than the SED's: mask Lyα and Lyβ."]
        if lost:
            limits.append(
                f"The FUV library holds only hot stars. Its lines are lost beyond {', '.join(lost)}; "
                "older spectra are the SED there, sampled at 10 Å."
            )
    return replace(grid, meta=grid.meta | {"fuv_lines_until_myr": until.tolist(), "limits": limits})
