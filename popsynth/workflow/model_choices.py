"""Keys that several tables share: a grid, a filter or a dust law, by name or as a user's file."""

from pathlib import Path
from typing import Annotated

from astropy import units as u

from popsynth.core.attenuation import LAW_NAMES, DustCurve, DustLaw
from popsynth.core.errors import InputError
from popsynth.workflow.settings import name_or_path


def _filter_names() -> list[str]:
    from popsynth.models.filters import filter_names

    return filter_names()


GridName = Annotated[str | Path, name_or_path("grid", lambda: ("geneva", "padova"))]
FilterName = Annotated[str | Path, name_or_path("filter", _filter_names)]
LawName = Annotated[str | Path, name_or_path("attenuation law", lambda: LAW_NAMES)]


def dust_law(choice: str | Path) -> DustLaw:
    """A built-in law's name, or the curve in a table of rest wavelengths and k = A/E(B−V)."""
    if not isinstance(choice, Path):
        return choice
    from popsynth.core.tables import numbers, read_table

    table = read_table(choice)
    if len(table.columns) != 2:
        raise InputError(f"{choice}: give two columns of numbers: the rest wavelength, and k = A/E(B−V).")
    wave, k = (numbers(table, name) for name in table.colnames)
    return DustCurve(wave * (table.columns[0].unit or u.AA), k, str(choice))
