"""The native files of one Starburst99 run, versions 6 and 7."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from popsynth.core.errors import InputError
from popsynth.core.units import Array
from popsynth.models.imf import power_law_imf
from popsynth.models.model_text import BURSTS_ONLY, damaged, read_bytes, read_columns

FILE_NAME = re.compile(
    r"(?P<stem>.*)\.(?P<kind>input|output|spectrum|ifaspec|hires|quanta|power|snr|yield)(?P<number>\d*)(\.gz)?"
)
# kind: (columns, the wavelength that each spectrum reaches, in Å)
_SPECTRA = {"spectrum": (5, 1e6), "ifaspec": (4, 2998.0), "hires": (4, 6996.0)}
# kind: (columns, the logarithm that stands for zero, {quantity: column}); snr, with its coarse times, is last
_TABLES = {
    "quanta": (8, -10, {"q_h": 1, "q_hei": 3, "q_heii": 5, "l_bol": 7}),
    "power": (12, -30, {"p_wind": 1, "e_wind": 6, "momentum_rate_wind": 7}),
    "yield": (14, -30, {"mass_rate_wind": 10, "mass_rate_sn": 11, "mass_returned": 13}),
    "snr": (11, -30, {"sn_rate": 1, "p_sn": 2, "e_sn": 3}),
}
_TRACKS = {
    1: "Geneva, standard mass loss",
    2: "Geneva, high mass loss",
    3: "Padova",
    4: "Padova with AGB stars",
    5: "Geneva 2012, no rotation",
    6: "Geneva 2012, rotating at 40% of break-up",
}


@dataclass(frozen=True)
class Run:
    """A run's files, by kind, and its settings."""

    files: dict[str, Path]
    mass: float  # M☉ formed
    imf: dict[str, Any]
    tracks: str
    metallicity: float
    supernova_masses: tuple[float, float]  # M☉
    wind_model: int
    atmospheres: int
    last_age: float  # Myr

    def spectra(self, kind: str) -> tuple[Array, Array, Array]:
        """Ages (Myr), the file's wavelengths, and its luminosities [column, age, wavelength] per M☉."""
        path = self.files[kind]
        columns, reach = _SPECTRA[kind]
        rows = read_columns(path, columns)
        count = 1 + np.count_nonzero(np.diff(rows[:, 1]) < 0)
        if len(rows) % count or rows[-1, 1] < reach:
            raise damaged(path, f"its last spectrum ends at {rows[-1, 1]:g} Å")
        blocks = rows.reshape(count, -1, columns)
        ages = blocks[:, 0, 0] / 1e6
        if (blocks[..., 1] != blocks[0, :, 1]).any() or (np.diff(ages) <= 0).any():
            raise damaged(path, "its spectra do not share their wavelengths, or are out of order")
        wave, distinct = np.unique(blocks[0, :, 1], return_index=True)  # ifaspec lists 1150 Å twice
        logs = np.moveaxis(blocks[:, distinct, 2:], 2, 0)
        return ages, wave, _linear(logs if kind == "spectrum" else logs[:1], -15) / self.mass

    def feedback(self) -> tuple[Array, dict[str, Array]]:
        """Ages (Myr), and each quantity per M☉ that the run's files hold."""
        tables = {
            kind: read_columns(self.files[kind], _TABLES[kind][0]) for kind in _TABLES if kind in self.files
        }
        if not tables:
            return np.empty(0), {}
        longest = max(tables.values(), key=len)
        ages, distinct = np.unique(longest[:, 0] / 1e6, return_index=True)
        # The last step may fall short of the last age asked for, which is printed to three digits.
        unfinished = ages.size > 1 and ages[-1] + 2 * (ages[-1] - ages[-2]) < 0.99 * self.last_age
        quantities: dict[str, Array] = {}
        for kind, rows in tables.items():
            if unfinished or len(rows) < len(longest):
                raise damaged(self.files[kind], f"it ends at {rows[-1, 0] / 1e6:g} of {self.last_age:g} Myr")
            _, zero, columns = _TABLES[kind]
            quantities |= {n: _linear(rows[distinct, c], zero) / self.mass for n, c in columns.items()}
        return ages, quantities


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs in some folders, or those to which some files belong. A run's files share their stem."""
    runs: dict[tuple[Path, str], Run] = {}
    for path in paths:
        folder = path if path.is_dir() else path.parent
        groups: dict[str, dict[str, Path]] = {}
        for file in sorted(folder.iterdir(), reverse=True):  # a plain file wins over its gzipped copy
            if (name := FILE_NAME.fullmatch(file.name)) and not file.name.startswith("."):
                groups.setdefault(name["stem"] + name["number"], {})[name["kind"]] = file
        found = {
            stem: files
            for stem, files in groups.items()
            if {"input", "output"} & files.keys() and (path.is_dir() or path in files.values())
        }
        if not found:
            raise InputError(
                f"{path}: has no Starburst99 output1 or input1 file to go with it, and only those give the "
                "mass, IMF and metallicity. Put one beside the run's other files, under the same name."
            )
        runs |= {(folder.resolve(), stem): _read_run(files) for stem, files in found.items()}
    return list(runs.values())


def _read_run(files: dict[str, Path]) -> Run:
    """output1 says what ran, where input1 may have been edited since; but it rounds the mass to 3 digits."""
    run = _read_settings(files, "output" if "output" in files else "input")
    with suppress(InputError, KeyError):
        if abs((mass := _read_settings(files, "input").mass) / run.mass - 1) < 5e-3:
            return replace(run, mass=mass)
    return run


def _read_settings(files: dict[str, Path], kind: str) -> Run:
    """Both files give the settings in one order, each on a line of numbers below its heading."""
    text = read_bytes(files[kind]).decode("latin-1").partition("CONTINUOUS STAR FORMATION")[2]
    scale = 1e6 if kind == "input" else 1.0
    lines = [line for line in text.splitlines() if re.fullmatch(r"\s*[-+]?\.?\d[-+.,\dEe\s]*", line)]
    try:
        values = [[float(word) for word in line.replace(",", " ").split()] for line in lines]
        mode, mass, _, count, _, _, lightest, heaviest, code, wind = (line[0] for line in values[:10])
        rest = [line[0] for line in values[10:]]
        last_age, atmospheres = (rest[4], rest[8]) if kind == "input" else (rest[3], rest[7])
        metallicity = float(re.findall(rf"\b{code:.0f}=(0\.\d+)", text)[0])
        imf = power_law_imf(values[4][: int(count)], values[5][: int(count) + 1])
        tracks = _TRACKS[int(code) // 10]
    except (ValueError, IndexError, KeyError) as error:
        raise damaged(files[kind], "its settings are not those of Starburst99 6 or 7") from error
    if mode > 0:
        raise InputError(f"{files[kind]}: {BURSTS_ONLY}")
    if mass <= 0:
        raise damaged(files[kind], "the mass formed is not positive")
    return Run(
        files,
        mass=mass * scale,
        imf=imf,
        tracks=tracks,
        metallicity=metallicity,
        supernova_masses=(lightest, heaviest),
        wind_model=int(wind),
        atmospheres=int(atmospheres),
        last_age=last_age * scale / 1e6,
    )


def _linear(logs: Array, zero: float) -> Array:
    return np.where(logs > zero, 10.0**logs, 0.0)
