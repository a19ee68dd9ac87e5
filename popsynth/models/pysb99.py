"""pySTARBURST99 (pySB99) output folders as a Grid.

The layout is that which its source saves (github.com/CalumHawcroft/Starburst): input.txt, and arrays of log₁₀
values against time. Early versions start each name with "rot" or "VMS" where those apply, and save no times.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.progress import track
from popsynth.core.units import Array
from popsynth.models.fuv_library import note_lost_lines, with_fuv_lines
from popsynth.models.grid import Grid, check_size
from popsynth.models.histories import accumulate
from popsynth.models.imf import power_law_imf
from popsynth.models.model_text import BURSTS_ONLY, damaged, read_bytes, read_columns
from popsynth.models.splice import sample, sed_grid
from popsynth.models.stack import stack_metallicities

FILE_NAME = re.compile(r"(rot)?(VMS)?pySB_\w+\.npy")
_METALLICITIES = {"MWC": 0.02, "MW": 0.014, "LMC": 0.006, "SMC": 0.002, "IZw18": 0.0004, "XMP": 1e-5}
_TABLES = {
    "q_h": "ion_flux_HI.txt",
    "q_hei": "ion_flux_HeI.txt",
    "q_heii": "ion_flux_HeII.txt",
    "l_bol": "bololum.txt",
    "p_wind": "windpower.txt",
    "momentum_rate_wind": "windmom.txt",
}
_EARLY_AGES = np.arange(500) / 10  # Myr: fixed in the source of the versions that save no times
_HIRES = "pySB_hires_spectrum.npy"


def read_pysb99(paths: Sequence[Path], name: str = "pysb99") -> Grid:
    """A grid from output folders, one per metallicity. A file stands for its folder."""
    folders = list(dict.fromkeys(path if path.is_dir() else path.parent for path in paths))
    fine = all(_find(folder, _HIRES) for folder in folders)
    layers = [_as_grid(folder, fine) for folder in track(folders, "Reading pySB99 runs")]
    return note_lost_lines(stack_metallicities(layers, name))


def _as_grid(folder: Path, fine: bool) -> Grid:
    mass, metallicity, meta = _read_settings(folder / "input.txt")
    steps = _ages(folder, "timesteps.txt")
    ages = _ages(folder, "SED_times.txt", "times_spectra.txt", "timesteps.txt")

    def spectra(file: str, wavelengths: str, times: Array) -> tuple[Array, Array]:
        wave = read_columns(_need(folder, wavelengths), 1)[:, 0]
        logs = _read_array(_need(folder, file), (times.size, wave.size))
        wave, distinct = np.unique(wave, return_index=True)
        return wave, 10.0 ** logs[times > 0][:, distinct] / mass  # age zero has no logarithm

    wave, stellar = spectra("pySB_SED_stellar.npy", "SED_wavelength.txt", ages)
    _, total = spectra("pySB_SED_stellar_and_nebular.npy", "SED_wavelength.txt", ages)
    nebular = np.maximum(total - stellar, 0)
    grid = sed_grid(str(folder), metallicity, ages[ages > 0], wave, stellar, nebular)
    if fine:
        fuv, total = spectra(_HIRES, "spectrum_wavelength.txt", ages)
        grid = with_fuv_lines(grid, fuv, np.maximum(total - sample(wave, nebular, fuv), 0)[None])
    else:
        meta["limits"].append("There are no high-resolution FUV lines: the FUV is sampled at 10 Å.")

    feedback = {}
    for key, file in _TABLES.items():
        if path := _find(folder, file):
            logs = read_columns(path, 1)[:, 0]
            if logs.size != steps.size:
                raise damaged(path, f"it has {logs.size} of {steps.size} time steps")
            feedback[key] = 10.0 ** logs[None, steps > 0] / mass
    if "p_wind" in feedback:
        feedback["e_wind"] = accumulate(steps[steps > 0], feedback["p_wind"])
    return replace(grid, feedback_ages=steps[steps > 0], feedback=feedback, meta=meta)


def _read_settings(path: Path) -> tuple[float, float, dict[str, Any]]:
    """The mass formed, the metallicity, and the grid's metadata."""
    text = read_bytes(path).decode("latin-1")
    if "Continuous star formation" in text:
        raise InputError(f"{path}: {BURSTS_ONLY}")
    settings = dict(re.findall(r"^(.+?) = (.*?)\s*$", text, re.MULTILINE))
    try:
        (mass,), slopes, masses = (
            [float(number) for number in re.findall(r"\d+\.?\d*(?:e[-+]?\d+)?", settings[key])]
            for key in ("M_total", "IMF_exponents", "IMF_mass_limits")
        )
        imf, label = power_law_imf(slopes, masses[: len(slopes) + 1]), settings["Metallicity input"]
    except (KeyError, ValueError, IndexError) as error:
        raise damaged(path, "it lacks the mass, IMF or metallicity") from error
    if label not in _METALLICITIES:
        raise InputError(
            f"{path}: has the metallicity {label!r}, and grids run in log Z. "
            f"Import runs at {', '.join(_METALLICITIES)}."
        )
    meta = {
        "code": "pySTARBURST99",
        "imf": imf,
        "tracks": f"pySB99, rotation {'on' if settings.get('Rotation input') == 'True' else 'off'}",
        "settings": {key: value for key, value in settings.items() if "library" in key},
        "limits": ["There are no high-resolution optical lines.", "Supernova rates are not imported."],
        "credits": ["pySTARBURST99: Hawcroft et al. 2025."],
    }
    return mass, _METALLICITIES[label], meta


def _ages(folder: Path, *names: str) -> Array:
    """Myr, from the first of the files that exists."""
    path = next((path for name in names if (path := _find(folder, name))), None)
    return _EARLY_AGES if path is None else read_columns(path, 1)[:, 0] / 1e6


def _read_array(path: Path, shape: tuple[int, int]) -> Array:
    try:
        logs = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise damaged(path, "it is not a whole NumPy array of numbers") from error
    check_size(logs.size, path)
    if logs.shape != shape:
        raise InputError(
            f"{path}: has shape {logs.shape}, but there are {shape[0]} ages and {shape[1]} wavelengths. "
            "Save the spectra's ages, in years, as SED_times.txt beside it."
        )
    if np.isnan(logs).any():
        raise damaged(path, "it holds NaN")
    return np.asarray(logs, dtype=float)


def _find(folder: Path, name: str) -> Path | None:
    return next(
        (path for start in ("", "rot", "VMS", "rotVMS") if (path := folder / (start + name)).exists()), None
    )


def _need(folder: Path, name: str) -> Path:
    if (path := _find(folder, name)) is None:
        raise InputError(f"{folder}: has no {name}. Run pySB99 again, saving its SEDs and spectra.")
    return path
