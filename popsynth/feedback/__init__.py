"""What the stars supply, what the outflow carries, and the budget of the two."""

from popsynth.core.lazy import lazy_exports

_MODULES = {
    "budget": ["feedback_budget"],
    "comparison": ["compare_models"],
    "outflow_rates": ["outflow_energetics"],
    "recovery": ["recovery_test"],
    "stellar": ["stellar_feedback"],
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _MODULES)
