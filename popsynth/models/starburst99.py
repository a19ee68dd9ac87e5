"""Starburst99 runs as a Grid."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.medium import air_to_vacuum
from popsynth.core.progress import track
from popsynth.core.units import Array
from popsynth.models.fuv_library import note_lost_lines, with_fuv_lines
from popsynth.models.grid import Grid
from popsynth.models.model_text import damaged
from popsynth.models.splice import sample, sed_grid, splice
from popsynth.models.stack import stack_metallicities
from popsynth.models.starburst99_files import Run, find_runs

_HIRES_FWHM = 0.6  # Å, twice the sampling

_CREDITS = "Starburst99: Leitherer et al. 1999, 2010; Vázquez & Leitherer 2005."


def read_starburst99(paths: Sequence[Path], name: str = "starburst99") -> Grid:
    """A grid from burst runs, one per metallicity. Each path is a folder of runs, or a file of one run."""
    runs = find_runs(paths)
    shared = {kind for kind in ("ifaspec", "hires") if all(kind in run.files for run in runs)}
    layers = [_as_grid(run, shared) for run in track(runs, "Reading Starburst99 runs")]
    return note_lost_lines(stack_metallicities(layers, name))


def _as_grid(run: Run, fine: Collection[str]) -> Grid:
    """One run per solar mass formed, with the high-resolution files of the kinds in `fine` set into it."""
    if "spectrum" not in run.files:
        raise InputError(
            f"{_label(run)}: the run has no spectrum1 file, which sets the flux scale and separates stars "
            "from gas. Add it to the folder, or rerun the model with output 7 switched on."
        )
    ages, wave, (_, stellar, nebular) = run.spectra("spectrum")
    feedback_ages, feedback = run.feedback()
    limits = []
    if "ifaspec" not in fine:
        limits.append("There are no high-resolution FUV lines (ifaspec1): the FUV is sampled at 10 Å.")
    if "hires" not in fine:
        limits.append("There are no high-resolution optical lines (hires1): the optical is sampled at 20 Å.")
    if "p_sn" in feedback:
        limits.append("Starburst99's bursts count about 5% fewer supernovae than their IMF holds.")
    if "mass_returned" in feedback:
        limits.append("The mass returned is that of winds along the tracks and of supernovae, and no more.")
    meta = {
        "code": "Starburst99",
        "imf": run.imf,
        "tracks": run.tracks,
        "settings": {
            "supernova_masses": list(run.supernova_masses),
            "wind_model": run.wind_model,
            "atmospheres": run.atmospheres,
        },
        "limits": limits,
        "credits": [_CREDITS],
    }
    grid = sed_grid(_label(run), run.metallicity, ages, wave, stellar, nebular)
    tables = {key: table[None] for key, table in feedback.items()}
    grid = replace(grid, feedback_ages=feedback_ages, feedback=tables, meta=meta)
    if "ifaspec" in fine:
        grid = with_fuv_lines(grid, *_fine_stars(run, "ifaspec", grid))
    if "hires" in fine:
        air, stars = _fine_stars(run, "hires", grid)
        # The code's Balmer jump falls between two points of the SED, so the stars are bridged across it.
        clear = (air < 3640) | (air > 3650)
        stars = sample(air[clear], stars[..., clear], air)
        grid = splice(grid, air_to_vacuum(air), stars, _HIRES_FWHM)
    return grid


def _fine_stars(run: Run, kind: str, grid: Grid) -> tuple[Array, Array]:
    """A high-resolution file's wavelengths, and its spectra less their nebular continuum."""
    ages, wave, (total,) = run.spectra(kind)
    if ages.shape != grid.ages.shape or not np.allclose(ages, grid.ages, rtol=1e-3):
        shorter = run.files[kind if ages.size <= grid.ages.size else "spectrum"]
        raise damaged(shorter, f"the run's {kind} and spectrum files do not hold the same ages")
    assert grid.nebular is not None
    return wave, np.maximum(total - sample(grid.wave, grid.nebular, wave), 0)


def _label(run: Run) -> str:
    return str(run.files.get("output") or run.files["input"])
