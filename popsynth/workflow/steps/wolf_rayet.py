"""The [wolf_rayet] table."""

from popsynth.core.distance import MIN_HUBBLE_FLOW_REDSHIFT
from popsynth.core.result import Result
from popsynth.workflow.settings import Settings
from popsynth.workflow.state import RunState


class WolfRayetSettings(Settings):
    """Measure He II 1640 and the blue and red bumps above the [stars] fit. Gives `wolf_rayet.*`."""


def run(settings: WolfRayetSettings, state: RunState) -> Result:
    """Measure the features that the spectra cover."""
    from popsynth.spectra.wolf_rayet import measure_wolf_rayet

    has_distance = state.given_distance is not None or state.redshift >= MIN_HUBBLE_FLOW_REDSHIFT
    return measure_wolf_rayet(
        state.spectra,
        state.continua,
        state.redshift,
        stars=state.result,
        distance=state.distance if has_distance else None,
        magnification=state.magnification,
        seed=state.seed,
    )
