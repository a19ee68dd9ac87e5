"""Figures. They draw results and compute no science."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from popsynth.core.files import PathLike, atomic_output, check_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from popsynth.core.result import Result


def plot(
    result: "Result", folder: PathLike | None = None, *, format: str = "png", overwrite: bool = False
) -> dict[str, "Figure"]:
    """Every figure of `result`, by name. With `folder`, each is also saved there as NAME.FORMAT."""
    figures: dict[str, Figure] = {}
    for module in iter_modules(__path__):
        figures |= getattr(import_module(f"{__name__}.{module.name}"), "figures", lambda _: {})(result)
    if folder is not None:
        paths = [check_output(Path(folder) / f"{name}.{format}", overwrite) for name in figures]
        for path, figure in zip(paths, figures.values(), strict=True):
            with atomic_output(path, overwrite) as temporary:
                figure.savefig(temporary, format=format)
    return figures
