"""The [stars] table: the stellar fit and its feedback."""

from typing import Annotated, Any, Literal

from astropy import units as u
from pydantic import BeforeValidator, Field, model_validator

from popsynth.core.attenuation import LAW_NAMES, transmission
from popsynth.core.result import Result
from popsynth.workflow.model_choices import FilterName, GridName, LawName, dust_law
from popsynth.workflow.settings import Bounds, Quantity, Settings, with_unit
from popsynth.workflow.state import RunState

Tie = Annotated[str, Field(pattern=r"^pop\d$")]
Factor = Annotated[
    float, Field(ge=0), BeforeValidator(lambda value: float(value) if isinstance(value, bool) else value)
]
_FLUX_UNITS = ("mJy", "erg / (s cm2 AA)")


class PriorSettings(Settings):
    """A peaked prior on a population's parameter, such as `{ normal = [3, 1] }`."""

    normal: tuple[float, float] | None = Field(None, description="The mean and the standard deviation.")
    lognormal: tuple[float, float] | None = Field(
        None, description="The median, and the standard deviation in dex."
    )
    bounds: Bounds | None = Field(None, description="Where it is cut. Default: at zero and the grid's ends.")

    @model_validator(mode="after")
    def _one_shape(self) -> "PriorSettings":
        if (self.normal is None) == (self.lognormal is None):
            raise ValueError("give either normal = [mean, sigma] or lognormal = [median, dex]")
        return self


class PopulationSettings(Settings):
    """One entry of `populations`. A parameter is [low, high], a value, a prior, or a tie such as "pop1"."""

    age: Bounds | Tie | PriorSettings | None = Field(
        None, description="Myr. Default: from 1 Myr to the end of the grid."
    )
    metallicity: Bounds | Tie | PriorSettings | None = Field(
        None, description="Mass fraction. Default: the whole grid."
    )
    ebv: Bounds | Tie | PriorSettings | None = Field(
        None, description="E(B−V) of its dust screen. Default: up to 3, and most likely low."
    )
    mass: Bounds | Tie | PriorSettings | None = Field(None, description="Solar masses formed. Default: any.")
    history: Literal["episode", "burst", "constant", "free"] = Field(
        "episode",
        description="From an instant to the whole range of `age`; one age; a constant rate that has lasted "
        "`age`; or a rate that varies freely over that range.",
    )
    grid: GridName | None = Field(None, description='Its own grid, such as "padova" for stars past 200 Myr.')


class BandSettings(Settings):
    """One entry of `photometry`, as observed: Milky Way reddening is removed for you."""

    filter: FilterName = Field(description="A built-in band, or a file with its curve.")
    flux: Annotated[Quantity, with_unit(*_FLUX_UNITS, positive=False)] | None = Field(
        None, description='Such as "1.2 mJy".'
    )
    flux_error: Annotated[Quantity, with_unit(*_FLUX_UNITS)] | None = Field(
        None, description="The error of `flux`."
    )
    ab: float | None = Field(None, description="An AB magnitude, in place of `flux`.")
    vega: float | None = Field(None, description="A Vega magnitude, in place of `flux`.")
    error: float | None = Field(None, gt=0, description="The error of the magnitude.")
    upper_limit: float | None = Field(
        None, gt=0, description="In place of an error: the value is a limit at this many standard deviations."
    )

    @model_validator(mode="before")
    @classmethod
    def _is_whole(cls, band: Any) -> Any:
        if isinstance(band, dict):
            given = {key for key, value in band.items() if value is not None} & set(cls.model_fields) - {
                "filter"
            }
            valid = [{"flux", "flux_error"}, {"ab", "error"}, {"vega", "error"}]
            if given not in valid + [{key, "upper_limit"} for key in ("flux", "ab", "vega")]:
                raise ValueError(
                    "give flux and flux_error, or ab or vega and error; or upper_limit for the error"
                )
            if isinstance(band.get("upper_limit"), bool):
                raise ValueError("give upper_limit as the limit's significance, such as 3")
        return band


class MaskSettings(Settings):
    """A factor on the width of each automatic mask: false or 0 switches it off, and 2 doubles it."""

    gaps: Factor = Field(1, description="Detector gaps and their edges.")
    geocoronal: Factor = Field(1, description="Airglow: Lyα and O I.")
    sky: Factor = Field(1, description="Optical sky lines and telluric bands.")
    lya: Factor = Field(1, description="Lyα of the target and the Milky Way, with damping wings.")
    interstellar: Factor = Field(1, description="The target's interstellar absorption.")
    milky_way: Factor = Field(1, description="The Milky Way's absorption.")
    nebular: Factor = Field(1, description="Nebular emission lines.")
    wolf_rayet: Factor = Field(1, description="He II 1640 and the blue and red bumps.")
    forest: Factor = Field(1, description="The Lyα forest, from z = 1.")


class StarsSettings(Settings):
    """Fit stellar populations to all spectra. Gives `stars.*` and `feedback.*`."""

    populations: list[PopulationSettings] | None = Field(
        None, description="One to five. Default: episodes of 1–4, 4–40 and 40–100 Myr."
    )
    method: Literal["default", "sirressi2022"] = Field(
        "default",
        description="The paper's has independent screens and metallicities, Calzetti's law and white noise.",
    )
    old_stars: bool | None = Field(
        None, description="Add stars older than the populations. Default: when the data can see them."
    )
    errors: Literal["posterior", "monte-carlo", "none"] = Field(
        "posterior", description="How errors are found."
    )
    refits: int = Field(100, description="The number of Monte Carlo refits.")
    effort: float = Field(1, gt=0, le=100, description="Multiplies the longest that the posterior may run.")
    grid: GridName = Field("geneva", description="A built-in grid, or a file from `popsynth grid import`.")
    attenuation: LawName | None = Field(
        None,
        description=f"{', '.join(LAW_NAMES)}, or a table of rest ångströms and k = A/E(B−V). "
        "Default: the curve is fitted.",
    )
    covering_fraction: float = Field(1, description="The share of the nebular continuum that is emitted.")
    uv_scale: Literal["sed", "native"] = Field(
        "sed", description="The FUV level: energy-conserving, or the native files'."
    )
    max_snr: float | None = Field(
        None, description="A cap on S/N per bin. Default: none, or 20 in the paper's method."
    )
    flux_scale_error: float = Field(
        0.1, description="The prior width of each spectrum's flux scale; 0 fixes it."
    )
    fit_kinematics: bool = Field(True, description="Fit the stars' velocity and broadening in each spectrum.")
    polynomial: int = Field(0, description="The degree of each spectrum's calibration polynomial.")
    scale_noise: bool = Field(
        True, description="Fit the size of the errors, and let bad stretches and bands lose weight."
    )
    window: Bounds | None = Field(None, description="Rest ångströms: fit only this range of the spectra.")
    rest_mask: tuple[Bounds, ...] = Field(
        (), description="Ranges in rest ångströms to leave out of this fit."
    )
    check_redshift: bool = Field(
        True, description="Refuse a redshift or frame that a spectrum's lines contradict."
    )
    masks: MaskSettings = Field(default_factory=MaskSettings, description="The automatic masks.")
    photometry: list[BandSettings] = Field(
        [], description="Bands of the same aperture, fitted with the spectra."
    )
    feedback_max_age: float = Field(
        40, gt=0, description="Myr: `feedback.*` sums the stars younger than this."
    )
    compare: bool = Field(False, description="Also compare one, two and three bursts and a constant rate.")
    recovery: int = Field(
        0, ge=0, le=1000, description="Simulations of the best fit to refit, for bias and coverage."
    )


def fit_arguments(settings: StarsSettings, state: RunState) -> dict[str, Any]:
    """What `fit_stars` takes, other than the choice of errors."""
    from dataclasses import fields

    from popsynth.spectra.masks import MaskOptions
    from popsynth.stars import Population, StellarModel

    options = {field.name: getattr(settings, field.name) for field in fields(StellarModel)}
    given = options.pop("populations")
    if given is not None:
        options["populations"] = [Population(**{k: _prior(v) for k, v in p if v is not None}) for p in given]
    options["attenuation"] = settings.attenuation and dust_law(settings.attenuation)
    return {
        "spectra": state.spectra,
        "redshift": state.redshift,
        "distance": state.given_distance,
        "magnification": state.magnification,
        "model": StellarModel(**options),
        "masks": MaskOptions(**dict(settings.masks)),
        "photometry": [_band(band, state.ebv_mw) for band in settings.photometry],
        "seed": state.seed,
    }


def fit(settings: StarsSettings, state: RunState, errors: Any = None) -> Result:
    """The stellar fit alone."""
    from popsynth.stars import fit_stars

    arguments = fit_arguments(settings, state)
    return fit_stars(
        **arguments, errors=errors or settings.errors, refits=settings.refits, effort=settings.effort
    )


def check(settings: StarsSettings, state: RunState) -> list[str]:
    """Build the model and the bins, and screen the spectra as a fit does."""
    from popsynth.spectra.masks import lost_wind_lines
    from popsynth.stars.problem import set_up

    arguments = fit_arguments(settings, state)
    del arguments["seed"]
    problem = set_up(**arguments)
    library = problem.forward.library
    remarks = [
        f"{name}: {age[0]:g}–{age[1]:g} Myr, Z = {z[0]:g}–{z[1]:g}, E(B−V) = {ebv[0]:g}–{ebv[1]:g}, "
        f"from {block.grid.name}."
        for name, block, (age, z, ebv) in zip(library.names, library.block_of, library.bounds, strict=True)
    ]
    for observation in problem.observations:
        masks = ", ".join(f"{name} {mask.sum()}" for name, mask in observation.masks.items()) or "none"
        remarks.append(f"{observation.spectrum.name}: {observation.used.sum()} bins to fit. Masked: {masks}.")
    if lost := lost_wind_lines([o.spectrum for o in problem.observations], state.redshift):
        remarks.append(f"Wind lines masked or not covered: {', '.join(lost)}.")
    return remarks


def run(settings: StarsSettings, state: RunState) -> Result:
    """Fit, leave the continua for the later steps, and add the feedback."""
    from popsynth.feedback.stellar import stellar_feedback
    from popsynth.stars import stellar_continuum

    result, max_age = fit(settings, state), settings.feedback_max_age * u.Myr
    state.continua = [stellar_continuum(result, spectrum) for spectrum in state.spectra]
    if "stars.mass" in result:
        result |= stellar_feedback(result, max_age)
    if settings.compare:
        from popsynth.feedback.comparison import compare_models

        result |= compare_models(**fit_arguments(settings, state), max_age=max_age)
    if settings.recovery:
        from popsynth.feedback.recovery import recovery_test

        errors = "posterior" if settings.errors == "none" else settings.errors
        arguments = fit_arguments(settings, state)
        result |= recovery_test(**arguments, errors=errors, trials=settings.recovery, max_age=max_age)
    return result


def _prior(value: Any) -> Any:
    from popsynth.stars import LogNormal, Normal

    if not isinstance(value, PriorSettings):
        return value
    centre, width = value.normal or value.lognormal or (0, 0)
    return (Normal if value.normal else LogNormal)(centre, width, value.bounds)


def _band(band: BandSettings, ebv_mw: float) -> Any:
    from popsynth.models.filters import load_filter
    from popsynth.stars import Band

    curve = load_filter(band.filter)
    flux: Any = band.flux
    error: Any = band.flux_error
    if flux is None:
        magnitude = band.ab if band.vega is None else band.vega + curve.vega_to_ab
        flux, error = (magnitude * u.ABmag).physical, band.error and band.error * u.mag
    passed = float(transmission("ccm89", curve.pivot, ebv_mw))
    return Band(
        band.filter, flux / passed, error if band.flux_error is None else error / passed, band.upper_limit
    )
