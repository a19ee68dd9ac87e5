"""The command line: argument parsing and printing only.

Commands import their work when they run, so that `popsynth --help` loads neither NumPy nor astropy.
"""

import os
import sys

from popsynth.core.errors import InputError


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with 0 on success or 2 on bad input."""
    # Runs use one BLAS thread anyway; this saves starting the others.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from popsynth.cli.app import app

    try:
        app(arguments, prog_name="popsynth")
    except InputError as error:
        from popsynth.cli.printing import printable

        print(f"popsynth: {printable(error)}", file=sys.stderr)
        sys.exit(2)
