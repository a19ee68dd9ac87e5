"""The table that sums up a batch."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Column, MaskedColumn, Table

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.files import atomic_output, check_output
from popsynth.workflow.layout import Outcome, side_by_side
from popsynth.workflow.markup import as_latex

FORMATS = ("ecsv", "fits", "csv", "tex")
_TEXT_COLUMNS = ("target", "name", "status", "reason", "flags", "notes")
_ORIGIN = "popsynth batch"
_CSV_START = "target,name,status,reason,flags"  # a CSV has no creator, but every version's starts so
_FITS_COLUMNS = 999  # the most that the FITS standard allows in one table


def summary_table(outcomes: Sequence[Outcome]) -> Table:
    """A row per target. NAME is the median, or the limit that NAME_limit names; unknowns are masked."""
    columns = [Column([getattr(outcome, key) for outcome in outcomes], key) for key in _TEXT_COLUMNS]
    units = {name: cell["unit"] for outcome in outcomes for name, cell in outcome.estimates.items()}
    for name, unit in units.items():
        cells = [outcome.estimates.get(name, {}) for outcome in outcomes]
        mixed = any(
            cell and cell["unit"] != unit for cell in cells
        )  # such as normalised spectra among others
        parts = {"": [cell.get("best" if cell.get("limit") else "median") for cell in cells]}
        for key in ("low", "high", "best"):
            parts[f"_{key}"] = [
                None if cell.get("limit") and key != "best" else cell.get(key) for cell in cells
            ]
        for suffix, numbers in parts.items():
            values = np.array([math.nan if number is None else number for number in numbers])
            columns.append(
                MaskedColumn(values, name + suffix, np.isnan(values), unit=None if mixed else unit or None)
            )
        columns.append(Column([cell.get("limit") or "" for cell in cells], f"{name}_limit"))
        if mixed:
            columns.append(Column([cell.get("unit", "") for cell in cells], f"{name}_unit"))
    return Table(columns, meta={"creator": _ORIGIN}, copy=False)


def check_summary(folder: Path, format: str, overwrite: bool) -> Path:
    """Where the summary goes. It replaces an earlier batch's, but no other file unless `overwrite`."""
    if format not in FORMATS:
        raise InputError(unknown_name("format", format, FORMATS))
    path = folder / f"summary.{format}"
    marks = (_ORIGIN.encode(), _CSV_START.encode())
    ours = path.is_file() and any(mark in path.read_bytes() for mark in marks)
    return check_output(path, overwrite or ours)


def write_summary(path: Path, table: Table, outcomes: Sequence[Outcome]) -> None:
    """Write in the format that the suffix of `path` names."""
    with atomic_output(path, overwrite=True) as temporary:
        if path.suffix == ".tex":
            tables = map(as_latex, side_by_side(outcomes))
            temporary.write_text(
                "\n".join([f"% {_ORIGIN}. It needs the longtable package.", *tables]), "utf-8"
            )
        elif path.suffix == ".fits":
            _write_fits(temporary, table)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                shown = _with_text(table, _spreadsheet_text) if path.suffix == ".csv" else table
                shown.write(file, format=f"ascii{path.suffix}")


def _with_text(table: Table, convert: Any) -> Table:
    converted = Table(table, copy=False)
    for key in _TEXT_COLUMNS:
        converted.replace_column(key, [convert(text) for text in table[key]])
    return converted


def _spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_fits(path: Path, table: Table) -> None:
    """Columns beyond FITS's limit continue in further extensions, each with the `target` column."""
    from astropy.io import fits

    table = _with_text(table, lambda text: text.encode("unicode_escape").decode())  # FITS text is ASCII
    for column in table.itercols():
        if isinstance(column.unit, u.FunctionUnitBase):  # astropy cannot write dex; the names say "log"
            table.replace_column(column.name, MaskedColumn(column.data))
    others, step = table.colnames[1:], _FITS_COLUMNS - 1
    parts = [table[["target", *others[start : start + step]]] for start in range(0, len(others), step)]
    fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, parts)]).writeto(path)
