"""The commands that start from a target file."""

from pathlib import Path
from typing import Annotated

import typer

import popsynth
from popsynth.cli.options import AsJson, Overwrite
from popsynth.cli.printing import print_result, say

TargetFile = Annotated[Path, typer.Argument(metavar="TARGET.toml", help="The target file.")]


def check(target: TargetFile) -> None:
    """Validate a target file and show what it reads, without fitting."""
    from popsynth.workflow.runner import load

    for spectrum in load(popsynth.read_target(target)).spectra:
        print(spectrum)


def fit(
    target: TargetFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The result. Default: TARGET.h5.")
    ] = None,
    figures: Annotated[bool, typer.Option("--figures", help="Save figures in a folder beside it.")] = False,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Run each analysis that has a table in the target file."""
    output = output or target.with_suffix(".h5")
    result = popsynth.run(target, output, overwrite=overwrite)
    print_result(result, as_json)
    say(f"Saved {output}.")
    if figures:
        popsynth.plot(result, output.with_name(f"{output.stem}_figures"), overwrite=overwrite)
