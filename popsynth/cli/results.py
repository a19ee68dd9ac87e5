"""The commands that start from saved results."""

from pathlib import Path
from typing import Annotated

import typer

import popsynth
from popsynth.cli.options import AsJson
from popsynth.cli.printing import print_result


def show(result: Annotated[Path, typer.Argument(metavar="RESULT.h5")], as_json: AsJson = False) -> None:
    """Print a saved result."""
    print_result(popsynth.read_result(result), as_json)
