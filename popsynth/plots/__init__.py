"""Figures. They draw results and compute no science."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.files import PathLike, atomic_output, check_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from popsynth.core.result import Result

_FORMATS = ("png", "pdf", "svg")
# The modules that have `figures(result)`, in the order of a run, and the analysis that each draws.
_AREAS = {
    "spectra": "spectra",
    "redshift": "redshift",
    "lya": "lya",
    "stars": "stars",
    "stellar_samples": "stars",
    "wolf_rayet": "wolf_rayet",
    "absorption": "absorption",
    "gas": "gas",
    "clusters": "clusters",
    "xray": "xray",
    "budget": "budget",
}


def plot(
    result: "Result", folder: PathLike | None = None, *, format: str = "png", overwrite: bool = False
) -> dict[str, "Figure"]:
    """Every figure of `result`, by name. With `folder`, each is also saved there as NAME.FORMAT."""
    if format not in _FORMATS:
        raise InputError(unknown_name("figure format", format, _FORMATS))
    figures = {name: figure for drawn in figures_by_area(result).values() for name, figure in drawn.items()}
    if folder is not None:
        paths = [check_output(Path(folder) / f"{name}.{format}", overwrite) for name in figures]
        for path, figure in zip(paths, figures.values(), strict=True):
            with atomic_output(path, overwrite) as temporary:
                save_figure(figure, temporary, format)
    return figures


def figures_by_area(result: "Result") -> dict[str, dict[str, "Figure"]]:
    """The figures of each analysis that has any."""
    areas: dict[str, dict[str, Figure]] = {}
    for module, area in _AREAS.items():
        if figures := import_module(f"{__name__}.{module}").figures(result):
            areas[area] = areas.get(area, {}) | figures
    return areas


def save_figure(figure: "Figure", destination: Path | BinaryIO, format: str) -> None:
    """Write one figure. A PNG goes straight to its canvas, since `savefig` would draw it twice."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    if format == "png":
        FigureCanvasAgg(figure).print_png(destination)
    else:
        figure.savefig(destination, format=format)
