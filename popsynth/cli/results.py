"""The commands that start from saved results."""

from pathlib import Path
from typing import Annotated

import typer

import popsynth
from popsynth.cli.options import AsJson, Overwrite
from popsynth.cli.printing import print_result, say

ResultFile = Annotated[Path, typer.Argument(metavar="RESULT.h5", help="What `fit` or `batch` saved.")]


def show(result: ResultFile, as_json: AsJson = False) -> None:
    """Print a saved result."""
    print_result(popsynth.read_result(result), as_json)


def plot(
    result: ResultFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Default: RESULT_figures.")
    ] = None,
    format: Annotated[str, typer.Option(help="png, pdf or svg.")] = "png",
    overwrite: Overwrite = False,
) -> None:
    """Save the figures of a result."""
    folder = output or result.parent / f"{result.stem}_figures"
    figures = popsynth.plot(popsynth.read_result(result), folder, format=format, overwrite=overwrite)
    say(f"Saved {len(figures)} figures in {folder}.")


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULT.h5...", help="One or more results.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    figures: Annotated[bool, typer.Option(help="Include the figures.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Write one self-contained HTML page."""
    popsynth.report(results, output, figures=figures, overwrite=overwrite)
    say(f"Wrote {output}. Open it in a browser.")
