"""The last step of a run. It has no table."""

from popsynth.core.result import Result
from popsynth.workflow.state import RunState


def run(state: RunState) -> Result:
    """The budget of whatever the other steps found."""
    if not any(name.startswith(("feedback.", "clusters.feedback.")) for name in state.result):
        return Result()
    from popsynth.feedback.budget import feedback_budget

    return feedback_budget(state.result)
