"""The [outflow] table: emission lines, their diagnostics and the outflow's energetics."""

from typing import Annotated, Any, Literal

from astropy import units as u
from pydantic import Field

from popsynth.core.result import Result
from popsynth.workflow.model_choices import LawName, dust_law
from popsynth.workflow.settings import Quantity, Settings, with_unit
from popsynth.workflow.state import RunState


class LineSettings(Settings):
    """A line that is not in popsynth's list."""

    name: str = Field(description='Its name, such as "[Fe II] 4288".')
    wavelength: Annotated[Quantity, with_unit("AA")] = Field(description="Its rest wavelength, in vacuum.")


class OutflowSettings(Settings):
    """Gives gas.* and outflow.*."""

    radius: Annotated[Quantity, with_unit("pc")] | None = Field(
        None, description='The size of the outflow, such as "525 pc". Rates need it.'
    )
    components: int = Field(2, ge=1, le=3, description="The most Gaussians to try. Each must pass the test.")
    kinematics: str = Field(
        "joint",
        description='"joint", or the one line that sets velocities and widths, such as "[O III] 4959".',
    )
    false_alarm: float = Field(0.003, gt=0, le=1, description="The accepted chance of a spurious component.")
    window: Annotated[Quantity, with_unit("km/s")] = Field(
        default_factory=lambda: 2000 * u.km / u.s,
        description="How far to either side of a line the fit reaches.",
    )
    add_lines: list[str | LineSettings] = Field(
        [], description='More lines: names such as "[O I] 6300", or { name, wavelength } tables.'
    )
    omit_lines: list[str] = Field([], description="Default lines to leave out.")
    tie_doublets: bool = Field(
        True, description="Hold the [O III] and [N II] doublets at their atomic ratios."
    )
    constraints: dict[str, str | float | dict[str, float]] = Field(
        {}, description="lmfit constraints by parameter: an expression, a fixed value, or { min, max }."
    )
    samples: int = Field(
        1000, ge=100, le=20_000, description="Refits with added noise, for errors and limits."
    )
    temperature: Annotated[Quantity, with_unit("K")] = Field(
        default_factory=lambda: 1e4 * u.K, description="Assumed for case B, the density and the mass."
    )
    density_floor: Annotated[Quantity, with_unit("cm-3")] = Field(
        default_factory=lambda: 10 * u.cm**-3,
        description="A density that may lie below this is an upper limit.",
    )
    attenuation: LawName = Field(
        "ccm89", description="The dust law of the gas: a name or a table, as for the stars."
    )
    imf: Literal["salpeter", "kroupa"] | None = Field(
        None, description="Of the star formation rate. Default: the stellar fit's, or else Salpeter."
    )
    density: Literal["broad", "total"] | Annotated[Quantity, with_unit("cm-3")] = Field(
        "broad", description='The outflow\'s: that [S II] density, or an assumed one such as "100 cm-3".'
    )
    helium: float = Field(1.16, gt=0, description="The factor on the hydrogen mass for helium.")
    v_max_widths: float = Field(2.0, gt=0, description="v_max is |Δv| plus this many σ.")
    geometry: float = Field(1.0, gt=0, description="The factor on M v / R: 3 for a filled sphere or cone.")
    binding_mass: Literal["stars", "virial"] | Annotated[Quantity, with_unit("Msun")] | None = Field(
        None, description="The mass within the radius, for the escape velocity. Default: stars if fitted."
    )
    virial_factor: float = Field(5.0, gt=0, description="The virial mass is this times σ² R / G.")
    halo_extent: float = Field(
        1.0, ge=1, description="Where an isothermal halo ends, in radii; 1 is no halo."
    )


def check(settings: OutflowSettings, state: RunState) -> list[str]:
    """Refuse what `run` would, and say which lines the spectra cover."""
    from popsynth.core.attenuation import dust_k
    from popsynth.gas.constraints import usable_constraints
    from popsynth.gas.design import Design
    from popsynth.gas.inputs import NotCoveredError

    model = _line_model(settings)
    try:
        design = Design(state.spectra, state.redshift, model)
    except NotCoveredError as error:
        return [f"There will be no gas or outflow results. {error}"]
    usable_constraints(model, design, model.components)
    dust_k(dust_law(settings.attenuation), [5000])
    found = [f"Emission lines covered: {', '.join(line.name for line in design.lines.values())}."]
    if missing := [line.name for key, line in model.lines.items() if key not in design.lines]:
        found.append(f"Not covered: {', '.join(missing)}.")
    if not state.spectra[design.windows[0].spectrum].normalised:
        found.append(f"Luminosities are for a distance of {state.distance:.4g}.")
    return found


def run(settings: OutflowSettings, state: RunState) -> Result:
    """Fit the lines, against the stellar model if there is one. A lack of lines spares earlier results."""
    from popsynth.feedback.outflow_rates import outflow_energetics
    from popsynth.gas import diagnose_gas, fit_lines
    from popsynth.gas.inputs import NotCoveredError

    keys: dict[str, Any] = {
        "continua": state.continua,
        "model": _line_model(settings),
        "samples": settings.samples,
    }
    try:
        lines = fit_lines(state.spectra, state.redshift, seed=state.seed, **keys)
    except NotCoveredError as error:
        if not state.result.meta.keys() & {"lya", "stars", "absorption"}:
            raise
        return Result(notes={"gas.missing": f"There are no gas or outflow results. {error}"})
    stellar = state.result.meta.get("stars", {}).get("imf") or {}
    gas = diagnose_gas(
        lines,
        distance=state.given_distance,
        magnification=state.magnification,
        imf=settings.imf or (stellar if stellar.get("slopes") else "salpeter"),
        attenuation=dust_law(settings.attenuation),
        **_pick(settings, "temperature density_floor"),
    )
    constants = _pick(
        settings, "radius density helium v_max_widths geometry binding_mass virial_factor halo_extent"
    )
    return gas | outflow_energetics(state.result | gas, **constants)


def _line_model(settings: OutflowSettings) -> Any:
    from popsynth.core.lines import Line
    from popsynth.gas import LineModel

    added = [
        x if isinstance(x, str) else Line(x.name, x.wavelength.to_value(u.AA)) for x in settings.add_lines
    ]
    keys = "omit_lines components kinematics false_alarm window tie_doublets constraints"
    return LineModel(added, **_pick(settings, keys))


def _pick(settings: OutflowSettings, keys: str) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in keys.split()}
