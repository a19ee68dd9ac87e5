"""Results in the terminal."""

import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from popsynth.core.result import Result


def print_result(result: "Result", as_json: bool = False) -> None:
    """Print a summary for people, or one strict JSON object for programs."""
    print(json.dumps(result.summary(), allow_nan=False, indent=1) if as_json else repr(result))


def say(message: str) -> None:
    """Tell the user something, outside the output that a program may be reading."""
    print(printable(message), file=sys.stderr)


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))
