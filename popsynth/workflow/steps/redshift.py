"""`redshift = "auto"`, and the [redshift_fit] table."""

import math
from typing import Literal

from pydantic import Field

from popsynth.core.errors import InputError
from popsynth.core.result import Result
from popsynth.workflow.settings import Settings
from popsynth.workflow.state import RunState


class RedshiftSettings(Settings):
    """Measure the redshift and the line width, within 900 km/s of a given redshift. Gives `redshift.*`."""

    method: Literal["auto", "template", "emission", "ciii1176", "ciii1247"] = Field(
        "auto",
        description="auto: stellar templates if there is an ultraviolet spectrum, else emission lines.",
    )
    adopt: bool = Field(False, description="Use the measured redshift in place of the given one.")


def run(settings: RedshiftSettings, state: RunState) -> Result:
    """Measure, and set the redshift of `state` if it has none (NaN) or if told to."""
    from popsynth.stars.template_redshift import measure_redshift

    if not state.spectra:
        raise InputError(f"{state.name}: has no spectrum to give a redshift. Add a [[spectrum]] table.")
    given = None if math.isnan(state.redshift) else state.redshift
    result = measure_redshift(state.spectra, given, method=settings.method, seed=state.seed)
    if given is None or settings.adopt:
        state.redshift = result["redshift.z"].best
    return result
