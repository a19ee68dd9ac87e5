"""Stellar populations, feedback and outflows of starbursts."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Estimate": "core.estimate",
    "InputError": "core.errors",
    "Result": "core.result",
    "Spectrum": "core.spectrum",
    "Target": "workflow.target",
    "batch": "workflow.batch",
    "plot": "plots",
    "read_result": "core.result",
    "read_target": "workflow.target_file",
    "report": "workflow.report",
    "run": "workflow.runner",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popsynth' has no attribute {name!r}")
    return getattr(import_module(f"popsynth.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
