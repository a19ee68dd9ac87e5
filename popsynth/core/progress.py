"""Progress of long work, shown only to a person at a terminal."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `steps` behind a progress bar that disappears when they end."""
    if not sys.stderr.isatty():
        return steps
    from rich.console import Console
    from rich.progress import track as bar

    return bar(steps, description, total=total, transient=True, console=Console(stderr=True))
