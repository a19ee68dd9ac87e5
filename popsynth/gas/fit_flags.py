"""What a user should know about a line fit before trusting it."""

import numpy as np

from popsynth.core.result import Result
from popsynth.core.spectrum import Spectrum
from popsynth.gas.decompose import bounds
from popsynth.gas.design import Design
from popsynth.gas.line_model import line_key
from popsynth.spectra.masks import automatic_masks

_MINOR = {"Hgamma", "He I 5016", "He I 6678"}  # no result is lost without them
_STRONG_EW = 100.0  # Å of Hβ above which a few ångströms of stellar absorption do not matter
_MISFIT = 3.0  # residuals this many times the errors are more than misjudged noise


def line_remarks(
    result: Result, design: Design, spectra: list[Spectrum], bare: set[str], ignored: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Flags and notes. `bare` lines have no stellar model, and `ignored` constraints could not apply."""
    meta, flags, notes = result.meta["gas"], dict[str, str](), dict[str, str]()
    names = meta["component_names"]
    if missing := [n for n in meta["lines"] if line_key(n) not in meta["measured"] and n not in _MINOR]:
        notes["missing"] = (
            f"Off the spectrum or masked: {', '.join(missing)}. Results that need them are left out."
        )
    if not names:
        flags["no_lines"] = (
            "No emission line is detected within 600 km/s of the redshift. Check the redshift. The fluxes "
            "are upper limits for σ = 100 km/s."
        )
    if len(names) > 1 and not meta["broad"]:
        notes["second_peak"] = "The second component is no broader than the first: a second peak, not a wing."
    if unknown := {spectra[w.spectrum].name for w in design.windows if spectra[w.spectrum].fwhm is None}:
        flags["resolution"] = (
            f"{', '.join(sorted(unknown))}: no resolution is given, so the widths include the instrument's, "
            "and a further component counts only if one window shows it alone. Set fwhm or instrument."
        )
    width = result.get("gas.total.ew_hbeta")
    if "hbeta" in bare and width is not None and width.best < _STRONG_EW:
        flags["stellar_absorption"] = (
            f"Hβ has an equivalent width of {width.best:.0f} Å and no stellar model, so stellar absorption "
            "lowers it and raises the reddening. Add a stellar fit ([stars])."
        )
    if (spikes := design.wave[result.arrays["gas/spikes"]]).size:
        places = ", ".join(f"{wave:.0f}" for wave in spikes[np.diff(spikes, prepend=0) > 3][:8])
        notes["spikes"] = f"{spikes.size} pixels were masked as spikes or unlisted lines, near {places} Å."
    if meta["error_scale"] > 1.5:
        (flags if meta["error_scale"] > _MISFIT else notes)["errors"] = (
            f"The residuals exceed the errors, so the errors were raised by up to {meta['error_scale']:.1f} "
            "times. The noise is underestimated or correlated, or the lines need another component."
        )
    reach, widest = bounds(design, 1)[1]
    for name in names:
        if abs(result[f"gas.{name}.velocity"].best) > 0.99 * reach:
            flags["velocity"] = f"The {name} velocity is at its bound of {reach:g} km/s. Check the redshift."
        if result[f"gas.{name}.sigma"].best > 0.99 * widest:
            flags["window"] = (
                f"The {name} component fills its window, so its width is uncertain. Raise window."
            )
    sky = design.gather([automatic_masks(s, design.redshift).get("sky", s.mask) & ~s.mask for s in spectra])
    near = [key for key in meta["measured"] if np.any(sky & (abs(design.velocities(key)) < 150))]
    if on_sky := [design.lines[key].name for key in near if design.lines[key].name not in _MINOR]:
        flags["sky"] = (
            f"From the ground, a telluric band or sky line falls on {', '.join(on_sky)}. Check its removal."
        )
    if ignored:
        notes["constraints"] = (
            f"The constraints on {', '.join(ignored)} name a component or line that the fit lacks."
        )
    return {f"gas.{k}": flag for k, flag in flags.items()}, {f"gas.{k}": note for k, note in notes.items()}
