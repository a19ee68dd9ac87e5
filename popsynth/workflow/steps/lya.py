"""The [lya] table: the column density of neutral hydrogen, and the spectrum without its damping wings."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from popsynth.core.result import Result
from popsynth.workflow.settings import Bounds, Settings
from popsynth.workflow.state import RunState
from popsynth.workflow.steps import stars as stars_step


class LyaSettings(Settings):
    """Fit the Lyα absorption and rectify the spectra. Gives `lya.*`. Bounds are [low, high] or one value."""

    continuum: Literal["auto", "stars", "local"] = Field(
        "auto",
        description="The stellar fit or a polynomial. auto: the stars, given [stars] and no windows.",
    )
    log_nhi: Bounds | None = Field(None, description="The galaxy's log N(HI) in cm⁻². Default: 13 to 23.")
    velocity: Bounds | None = Field(None, description="km/s from the redshift. Default: −600 to 600.")
    doppler: Bounds | None = Field(None, description="The Doppler width b in km/s. Default: 5 to 300.")
    log_nhi_mw: Bounds | None = Field(None, description="The Milky Way's log N(HI), such as a 21 cm value.")
    covering_fraction: Bounds | None = Field(
        None, description="The share of the light behind the gas. Default: 1, unless the trough has a floor."
    )
    degree: int | None = Field(
        None, description="Of the continuum's polynomial. Default: chosen from the data."
    )
    continuum_windows: list[Bounds] = Field(
        [], description="Rest ångströms to which the continuum is fitted."
    )
    wing_windows: list[Bounds] = Field(
        [], description="Rest ångströms to which the Voigt profiles are fitted."
    )


def run(settings: LyaSettings, state: RunState, stars: stars_step.StarsSettings | None = None) -> Result:
    """Fit, and replace the spectra of `state` by the rectified ones."""
    from popsynth.spectra.lya import fit_lya, rectify
    from popsynth.spectra.lya_fit import LyaOptions, lya_spectrum
    from popsynth.spectra.masks import MaskOptions

    options = LyaOptions(**settings.model_dump(exclude={"continuum"}, exclude_none=True))
    masks = MaskOptions(**dict(stars.masks)) if stars else MaskOptions()
    if settings.continuum == "stars" or (settings.continuum == "auto" and stars and not options.wing_windows):
        from popsynth.stars.lya_loop import fit_lya_with_stars

        def fit(spectra: list) -> Result:
            assert stars is not None
            return stars_step.fit(stars, replace(state, spectra=spectra), "none")

        result, state.spectra = fit_lya_with_stars(
            state.spectra,
            state.redshift,
            fit if stars else None,
            options=options,
            masks=masks,
            seed=state.seed,
        )
    else:
        spectrum = state.spectra[lya_spectrum(state.spectra, state.redshift)]
        result = fit_lya(spectrum, state.redshift, options=options, masks=masks, seed=state.seed)
        state.spectra = [rectify(each, result) for each in state.spectra]
    return result
