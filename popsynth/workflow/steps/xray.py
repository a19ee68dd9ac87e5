"""The [xray] table: spectra, with [xray.image] and [xray.light_curve] inside it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from astropy import units as u
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from popsynth.core.errors import InputError
from popsynth.core.result import Result
from popsynth.workflow.settings import Bounds, InputPath, Quantity, Settings, with_unit
from popsynth.workflow.state import RunState

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord


def sky(text: str) -> "SkyCoord":
    """ICRS coordinates: sexagesimal with the right ascension in hours, or both in decimal degrees."""
    from astropy.coordinates import SkyCoord  # slow to import

    words = text.replace(",", " ").split()
    decimal = len(words) == 2 and not any(mark in text for mark in ":h")
    return SkyCoord(" ".join(words), unit=(u.deg if decimal else u.hourangle, u.deg))


def _position(text: str) -> str:
    try:
        sky(text)
    except ValueError:
        raise ValueError('give a position such as "00:36:52.4 -33:33:16.8" or "9.2185 -33.5547"') from None
    return text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Position = Annotated[str, AfterValidator(_position)]
Angle = Annotated[Quantity, with_unit("arcsec")]
Energy = Annotated[Quantity, with_unit("keV")]
Paths = Annotated[tuple[InputPath, ...], BeforeValidator(_listed)]


class XraySpectrumSettings(Settings):
    """A spectrum whose header does not name its companions, or names the wrong ones."""

    path: InputPath = Field(description="The PHA file.")
    background: InputPath | None = Field(None, description="Replaces BACKFILE.")
    rmf: InputPath | None = Field(None, description="Replaces RESPFILE.")
    arf: InputPath | None = Field(None, description="Replaces ANCRFILE.")


class XrayExposureSettings(Settings):
    """One observation to fit in two dimensions."""

    path: InputPath = Field(description="An image of counts, or an event list.")
    psf: Paths = Field(description="Its PSF on the same pixels, or one for each of several energies.")
    psf_weights: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        (), description="Each PSF's share of the counts."
    )
    exposure_map: InputPath | None = Field(None, description="Its exposure map.")
    exposure_unit: Literal["s", "cm2 s", "cm2"] | None = Field(None, description="For a map without BUNIT.")


class XraySourceSettings(Settings):
    """One source in an image: a point or Gaussian at `position`, or a `template`."""

    name: str = Field(description="One word; its results are xray.image.NAME.*.")
    position: Position | None = Field(None, description="ICRS, sexagesimal or in degrees.")
    fixed_position: bool = Field(False, description="Do not fit the position.")
    fwhm: Literal["free"] | Angle | None = Field(None, description='A Gaussian\'s width, or "free".')
    template: InputPath | None = Field(None, description="A FITS map of the emission, before the PSF.")
    expected_rate: Annotated[Quantity, with_unit("1/s", "1/(cm2 s)")] | None = Field(
        None, description="The template's predicted rate, which gives its excess."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        point = self.position is not None or self.fwhm is not None or self.fixed_position
        if point if self.template else self.position is None or self.expected_rate is not None:
            raise ValueError("give either position (and fwhm) or template (and expected_rate)")
        return self


class XrayImageSettings(Settings):
    """A fit of sources to images."""

    exposures: tuple[XrayExposureSettings, ...] = Field(min_length=1, description="The observations.")
    sources: tuple[XraySourceSettings, ...] = Field(
        min_length=1, description="What to fit, beside a constant."
    )
    radius: Angle = Field(description="Of the fitted region.")
    centre: Position | None = Field(None, description="Of the region; by default the first position.")
    stack: bool = Field(True, description="Sum the observations; otherwise fit them jointly.")
    align_on: tuple[Position, ...] = Field((), description="Field sources that align the observations.")
    align_radius: Angle = Field(2 * u.arcsec, description="Holds a field source's core and the offset.")
    band: Bounds = Field((0.5, 8), description="keV, for event lists.")
    pixel: Angle | None = Field(None, description="For event lists: that of the PSF.")
    photon_energy: Energy | None = Field(None, description="The mean energy, which turns counts into flux.")
    second_source: bool = Field(False, description="Search the residuals for one more point source.")
    false_alarm: float = Field(
        0.01, gt=0, lt=1, description="It joins the fit if its p-value is at most this."
    )
    profile_annuli: int = Field(0, ge=0, le=1000, description="Compare the first source with the PSF.")

    @model_validator(mode="after")
    def _has_centre(self) -> Self:
        if not (self.centre or any(source.position for source in self.sources)):
            raise ValueError("give centre, since no source has a position")
        return self


class XrayLightCurveSettings(Settings):
    """Aperture counts against time."""

    events: InputPath = Field(description="The event list.")
    position: Position = Field(description="ICRS, sexagesimal or in degrees.")
    radius: Angle = Field(description="Of the aperture.")
    annulus: tuple[Angle, Angle] = Field(description="The background's inner and outer radius.")
    bin_time: Annotated[Quantity, with_unit("s")] = Field(description="The length of a bin.")
    band: Bounds = Field((0.5, 8), description="keV.")


class XraySettings(Settings):
    """X-ray spectra, images and light curves."""

    spectra: Annotated[tuple[InputPath | XraySpectrumSettings, ...], BeforeValidator(_listed)] = Field(
        (), description="OGIP spectra, fitted jointly; or tables of path, background, rmf and arf."
    )
    stack: bool = Field(False, description="Sum the spectra, which are epochs of one instrument.")
    epochs: bool = Field(False, description="Also fit each spectrum alone, for its variability.")
    band: Bounds = Field((0.5, 8), description="The fitted energies, keV.")
    ignore: tuple[Bounds, ...] = Field((), description="Ranges to leave out, keV.")
    min_counts: Annotated[int, Field(ge=0)] | Literal["file"] = Field(
        5, description='Per group; 0 for single channels, "file" for the file\'s groups.'
    )
    min_background_counts: int = Field(0, ge=0, description="Per group, in the background's region.")
    statistic: Literal["wstat", "cstat"] = Field("wstat", description="W, or Cash with a fitted background.")
    background_model: str = Field("powerlaw", description='For cstat; "none" ignores the background.')
    absorption: (
        Literal["tbabs", "tbabs_angr", "wabs", "phabs", "ztbabs", "zwabs", "zphabs", "none"] | None
    ) = Field(None, description="The absorber of a power law; tbabs by default.")
    model: str | None = Field(
        None, description='Replaces the absorbed power law: "tbabs * (powerlaw + ...)".'
    )
    tables: dict[str, InputPath] = Field(
        {}, description="XSPEC table models, by the names that `model` uses."
    )
    cross_calibrate: bool = Field(False, description="Fit a factor for each spectrum after the first.")
    errors: Literal["posterior", "profile", "none"] = Field("posterior", description="How errors are found.")
    simulations: int = Field(1000, ge=0, description="For goodness and significance.")
    contours: tuple[str, ...] | None = Field(
        None, description="Two parameters to map; gamma and n_h if free."
    )
    sfr: Annotated[Quantity, with_unit("solMass/yr")] | None = Field(
        None, description="Gives the excess factor."
    )
    l_x_per_sfr: float = Field(2.61e39, gt=0, description="erg/s at 0.5–8 keV per M☉/yr.")
    eddington_ratio: float = Field(1.0, gt=0, description="Assumed for the Eddington mass.")
    mechanical_ratio: float | None = Field(
        None, gt=0, description="Mechanical power over L_X; by default at least 1, which gives a lower limit."
    )
    radio_flux: Annotated[Quantity, with_unit("mJy")] | None = Field(
        None, description="Of a compact radio core."
    )
    radio_frequency: Annotated[Quantity, with_unit("GHz")] | None = Field(
        None, description="Where it was seen."
    )
    radio_is_limit: bool = Field(False, description="The radio flux is an upper limit.")
    energy_per_channel: Energy | None = Field(None, description="Of PI, in event lists without ENERGY.")
    image: XrayImageSettings | None = Field(None, description="A fit of sources to images.")
    light_curve: XrayLightCurveSettings | None = Field(None, description="Aperture counts against time.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.spectra or self.image or self.light_curve):
            raise ValueError("give spectra, [xray.image] or [xray.light_curve]")
        if self.model and self.absorption:
            raise ValueError("give model or absorption, not both: write the absorber into the model")
        if (self.radio_flux is None) != (self.radio_frequency is None):
            raise ValueError("give radio_flux and radio_frequency together")
        if self.epochs and len(self.spectra) < 2:
            raise ValueError("epochs needs at least two spectra")
        return self


def run(settings: XraySettings, state: RunState) -> Result:
    """Each X-ray analysis that the table asks for."""
    result = _spectra(settings, state) if settings.spectra else Result()
    if settings.image:
        result |= _image(settings, settings.image, state)
    if curve := settings.light_curve:
        from popsynth.xray import light_curve, read_events

        result |= light_curve(
            read_events(curve.events, settings.energy_per_channel),
            sky(curve.position),
            curve.radius,
            u.Quantity(curve.annulus),
            curve.bin_time,
            band=curve.band * u.keV,
            simulations=settings.simulations,
            seed=state.seed,
        )
    return result


def _place(state: RunState) -> dict[str, Any]:
    return {
        "redshift": state.redshift,
        "distance": state.given_distance,
        "magnification": state.magnification,
    }


def _spectra(settings: XraySettings, state: RunState) -> Result:
    from popsynth import xray
    from popsynth.core.estimate import Estimate
    from popsynth.xray import derived
    from popsynth.xray.pha import pha_links

    spectra = []
    for given in settings.spectra:
        files = {"path": given} if isinstance(given, Path) else dict(given)
        state.files_read += [path for path in pha_links(**files) if path]
        spectra.append(xray.read_pha(**files))
    absorber = settings.absorption or "tbabs"
    model = settings.model or ("powerlaw" if absorber == "none" else f"{absorber} * powerlaw")
    options = xray.SpectralOptions(
        band=settings.band * u.keV,
        min_counts=settings.min_counts,
        min_background_counts=settings.min_background_counts,
        ignore=[ends * u.keV for ends in settings.ignore],
        statistic=settings.statistic,
        background_model=None if settings.background_model == "none" else settings.background_model,
        cross_calibrate=settings.cross_calibrate,
    )
    shared = _place(state) | {"tables": settings.tables, "options": options, "errors": settings.errors}
    fitted = xray.stack_spectra(spectra) if settings.stack else spectra
    result = xray.fit_spectra(
        fitted, model, simulations=settings.simulations, contours=settings.contours, seed=state.seed, **shared
    )
    if settings.epochs:
        fits = [
            xray.fit_spectra(spectrum, model, simulations=0, contours=(), seed=state.seed + number, **shared)
            for number, spectrum in enumerate(spectra, 1)
        ]
        result |= xray.compare_epochs(spectra, fits)

    luminosity = result["xray.broad.l_x_unabsorbed"]
    found = {
        "mechanical_power": derived.mechanical_power(luminosity, settings.mechanical_ratio),
        "eddington_mass": derived.eddington_mass(luminosity, settings.eddington_ratio),
    }
    if settings.sfr is not None:
        per_sfr = settings.l_x_per_sfr * derived.POWER / derived.SFR
        found["l_x_expected"] = derived.expected_luminosity(settings.sfr, per_sfr)
        for prefix in ("", *(f"{name}." for name in result.meta["xray"]["target_emitters"])):
            found[f"{prefix}excess"] = derived.excess_factor(
                result[f"xray.{prefix}l_x_unabsorbed"], settings.sfr, per_sfr
            )
    if (flux := settings.radio_flux) is not None:
        core = Estimate(
            flux.value / state.magnification,
            unit=flux.unit,
            limit="upper" if settings.radio_is_limit else None,
        )
        radio = derived.radio_luminosity(core, settings.radio_frequency, state.redshift, state.distance)
        hard = result["xray.2_10.l_x_unabsorbed"]
        found["l_radio"], found["radio_loudness"] = radio, derived.radio_loudness(radio, hard)
        found["log_mass_fundamental_plane"] = derived.fundamental_plane_log_mass(radio, hard, state.seed)
    return result | Result({f"xray.{name}": estimate for name, estimate in found.items()})


def _image(common: XraySettings, settings: XrayImageSettings, state: RunState) -> Result:
    import numpy as np

    from popsynth import xray

    sources = [_source(source) for source in settings.sources]
    centre = sky(settings.centre or next(source.position for source in settings.sources if source.position))
    images = _images(settings, centre, common.energy_per_channel)
    shared = {
        "centre": centre,
        "radius": settings.radius,
        "simulations": common.simulations,
        "seed": state.seed,
    }
    fitted = [xray.stack_images(images, state.seed)] if len(images) > 1 and settings.stack else images
    result = Result()
    if settings.second_source:
        result = xray.find_second_source(fitted, sources, **shared)
        if result["xray.second_source.p_value"].best <= settings.false_alarm:
            place = sky(
                " ".join(f"{result[f'xray.second_source.{axis}'].best:.9f}" for axis in ("ra", "dec"))
            )
            sources.append(xray.PointSource("second", place))
    result |= xray.fit_image(
        fitted, sources, photon_energy=settings.photon_energy, errors=common.errors, **_place(state), **shared
    )
    if settings.profile_annuli:
        radii = np.linspace(0, 1, settings.profile_annuli + 1) * settings.radius
        places = list(result.meta["xray_image"]["source_icrs_deg"].values())
        middle = sky("{:.9f} {:.9f}".format(*places[0])) if places else centre
        result |= xray.radial_profile(
            fitted[0], middle, radii, simulations=common.simulations, seed=state.seed
        )
    return result


def _source(settings: XraySourceSettings) -> Any:
    from popsynth import xray
    from popsynth.xray.image import read_map

    if settings.template:
        return xray.Template(settings.name, *read_map(settings.template)[:2], settings.expected_rate)
    point = settings.name, sky(settings.position or ""), settings.fixed_position
    if settings.fwhm is None:
        return xray.PointSource(*point)
    return xray.GaussianSource(*point, None if isinstance(settings.fwhm, str) else settings.fwhm)


def _images(
    settings: XrayImageSettings, centre: "SkyCoord", energy_per_channel: u.Quantity | None
) -> list[Any]:
    from astropy.coordinates import SkyCoord

    from popsynth import xray
    from popsynth.xray.events import Events, is_event_file

    band = settings.band * u.keV
    epochs = [
        xray.read_events(given.path, energy_per_channel)
        if is_event_file(given.path)
        else xray.read_image(given.path)
        for given in settings.exposures
    ]
    if settings.align_on:
        epochs = xray.align(
            epochs, SkyCoord([sky(text) for text in settings.align_on]), settings.align_radius
        )
    images = []
    for epoch, given in zip(epochs, settings.exposures, strict=True):
        if isinstance(epoch, Events):
            if settings.pixel is None:
                raise InputError(f"{given.path}: is an event list. Set `pixel` to that of its PSF.")
            epoch = epoch.image(centre, 3 * settings.radius, settings.pixel, band)
        image = xray.with_psf(epoch, given.psf, given.psf_weights)
        images.append(
            xray.with_exposure_map(image, given.exposure_map, given.exposure_unit)
            if given.exposure_map
            else image
        )
    return images
