"""The list of commands."""

from typing import Annotated

import typer

from popsynth import __version__
from popsynth.cli import results, targets

# Without rich's help and tracebacks, which double the time to start.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"popsynth {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Stellar populations, feedback and outflows of starbursts. Start with: popsynth demo -o demo"""


for command in (targets.check, targets.fit, results.show):
    app.command()(command)
