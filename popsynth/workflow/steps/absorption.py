"""The [absorption] table: interstellar absorption lines."""

from typing import Annotated

from astropy import units as u
from pydantic import Field

from popsynth.core.result import Result
from popsynth.workflow.settings import Quantity, Settings, with_unit
from popsynth.workflow.state import RunState

_Velocity = Annotated[Quantity, with_unit("km/s", positive=False)]


class AbsorptionSettings(Settings):
    """Gives absorption.*."""

    lines: list[str] | None = Field(
        None,
        min_length=1,
        description='Such as ["Si II 1260", "Al II 1670"]. Default: Si II, C II and Si IV.',
    )
    velocity_range: tuple[_Velocity, _Velocity] | None = Field(
        None,
        description='Such as ["-700 km/s", "300 km/s"]. Default: until each ion regains the continuum.',
    )
    milky_way: float = Field(
        1.0, ge=0, description="A factor on the width of the Milky Way masks; 0 is none."
    )
    geocoronal: float = Field(1.0, ge=0, description="A factor on the width of the airglow masks; 0 is none.")
    samples: int = Field(1000, ge=100, le=20_000, description="Draws of the noise, for errors and limits.")


def run(settings: AbsorptionSettings, state: RunState) -> Result:
    """Measure the lines, against the stellar model if there is one. A lack of lines spares other results."""
    from popsynth.gas.absorption import DEFAULT_LINES, measure_absorption
    from popsynth.gas.inputs import NotCoveredError
    from popsynth.spectra.masks import MaskOptions

    try:
        return measure_absorption(
            state.spectra,
            state.redshift,
            continua=state.continua,
            lines=settings.lines or DEFAULT_LINES,
            velocity_range=settings.velocity_range and u.Quantity(settings.velocity_range),
            masks=MaskOptions(milky_way=settings.milky_way, geocoronal=settings.geocoronal),
            samples=settings.samples,
            seed=state.seed,
        )
    except NotCoveredError as error:
        return Result(notes={"absorption.missing": f"There are no absorption results. {error}"})
