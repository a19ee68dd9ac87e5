"""What the stars supply, what the outflow carries, and the budget of the two."""

from importlib import import_module
from typing import Any

# Imported on use: a stellar fit should not load the line fit, nor the reverse.
_HOMES = {
    "compare_models": "comparison",
    "feedback_budget": "budget",
    "outflow_energetics": "outflow_rates",
    "recovery_test": "recovery",
    "stellar_feedback": "stellar",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
