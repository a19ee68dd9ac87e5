"""The energetics of a fitted broad component."""

from dataclasses import replace
from typing import Any

from astropy import units as u

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.estimate import Estimate, as_estimate, derive
from popsynth.core.result import Result
from popsynth.core.units import value_in
from popsynth.feedback import outflow
from popsynth.gas.limits import known
from popsynth.models import atomic

_SYMMETRIC = 0.05  # a shift below this share of the broad σ counts as none


def outflow_energetics(
    result: Result,
    radius: u.Quantity | None = None,
    *,
    density: u.Quantity | str = "broad",
    helium: float = 1.16,
    v_max_widths: float = 2.0,
    geometry: float = 1.0,
    binding_mass: u.Quantity | str | None = None,
    virial_factor: float = 5.0,
    halo_extent: float = 1.0,
) -> Result:
    """The `outflow.*` results of `result`, which has been through `diagnose_gas`.

    Without `radius`, only those that need none. `density` is the outflow's: "broad" or "total" for that
    [S II] density, or a value. `binding_mass` sets the escape velocity: "stars", "virial" or a value; by
    default the stellar fit's mass if `result` has one. `feedback.outflow` explains the rest.
    """
    gas = result.meta.get("gas", {})
    if "temperature_k" not in gas:
        raise InputError("this result has no gas diagnostics. Give one from diagnose_gas.")
    if binding_mass is None:
        binding_mass = "stars" if "stars.mass" in result else "virial"
    _check(result, radius, density, binding_mass, halo_extent)
    emissivity = float(atomic.emissivity("hbeta", gas["temperature_k"])) * outflow.HBETA_EMISSIVITY.unit
    found, flags, notes = _width(result), dict[str, str](), {}

    if radius is not None and gas["component_names"]:
        if isinstance(binding_mass, str):
            virial = outflow.virial_mass(result["gas.narrow.sigma"], radius, virial_factor)
            found["binding_mass"] = result["stars.mass"] if binding_mass == "stars" else virial
        else:
            found["binding_mass"] = as_estimate(binding_mass).to(u.Msun)
        found["v_escape"] = outflow.escape_velocity(found["binding_mass"], radius, halo_extent)

    if not gas["broad"]:
        chance = result.get("gas.false_alarm")
        why = (
            f" (false-alarm probability {chance.best:.2g})"
            if chance and chance.best > gas["false_alarm"]
            else ""
        )
        notes["undetected"] = f"No broad component is detected{why}, so there is no outflow rate."
    else:
        offset, sigma = result["gas.broad.velocity"], result["gas.broad.sigma"]
        flags |= _direction(offset, sigma)
        found["v_max"] = speed = outflow.max_velocity(offset, sigma, v_max_widths)
        n_e = result.get(f"gas.{density}.n_e") if isinstance(density, str) else density
        light = result.get("gas.broad.l_hbeta")
        if n_e is None:
            notes["density"] = (
                f"The {density} [S II] doublet gives no density, so there is no outflow mass or rate. "
                'To assume one, set density = "100 cm-3", or density = "total".'
            )
        if light is None:
            notes["luminosity"] = (
                "There is no broad Hβ or Hα luminosity, so there is no outflow mass or rate."
            )
        if n_e is not None and light is not None:
            found["mass"] = outflow.ionised_mass(light, n_e, helium, emissivity)
            found["energy"] = outflow.energy(found["mass"], speed)
        if radius is None:
            notes["radius"] = 'Rates and the escape velocity need a size. Set one, such as radius = "525 pc".'
        else:
            found |= _rates(found, result.get("gas.total.sfr"), radius, geometry)

    if lost := [name for name in found if name not in known(found)]:
        notes["unmeasured"] = f"Not measured: {', '.join(lost)} ({found[lost[0]].note})."
    meta = {
        "detected": gas["broad"],
        "radius": None if radius is None else str(radius),
        "density": str(density),
        "helium": helium,
        "hbeta_emissivity": str(emissivity),
        "v_max_widths": v_max_widths,
        "geometry": geometry,
        "binding_mass": str(binding_mass),
        "virial_factor": virial_factor,
        "halo_extent": halo_extent,
        "imf": gas["imf"],
        "method": f"The broad component is taken as an outflow of speed v = |Δv| + {v_max_widths:g}σ and "
        f"mass M = {helium:g} m_p L(Hβ) / (ε n_e). Its mass rate is {geometry:g} × M v / R, its power ½Ṁv² "
        f"and its energy ½Mv². The mass loading is for the IMF {gas['imf']['name']}.",
        "citations": ["Sirressi et al. 2022"],
    }
    estimates = {f"outflow.{name}": value for name, value in known(found).items()}
    return Result(
        estimates,
        meta={"outflow": meta},
        flags={f"outflow.{name}": flag for name, flag in flags.items()},
        notes={f"outflow.{name}": note for name, note in notes.items()},
    )


def _check(result: Result, radius: Any, density: Any, binding_mass: Any, halo_extent: float) -> None:
    choices = {"density": ("broad", "total"), "binding_mass": ("stars", "virial")}
    sizes = ("radius", radius, u.pc), ("density", density, u.cm**-3), ("binding_mass", binding_mass, u.Msun)
    for name, value, unit in sizes:
        if name in choices and isinstance(value, str):
            if value not in choices[name]:
                raise InputError(unknown_name(name, value, choices[name]))
        elif value is not None and not value_in(value, unit, name) > 0:
            raise InputError(f"{name} is {value}. Give a positive one.")
    if isinstance(binding_mass, str) and binding_mass == "stars" and "stars.mass" not in result:
        raise InputError(
            'binding_mass is "stars", but no stellar mass was fitted. Add [stars], or give "virial".'
        )
    if not halo_extent >= 1:
        raise InputError(f"halo_extent is {halo_extent}. Give 1 or more.")


def _width(result: Result) -> dict[str, Estimate]:
    """W80 of [O III] 5007, or else of the brightest line."""
    gas = result.meta["gas"]
    names = gas["component_names"]
    totals = {key: flux for key in gas["measured"] if not (flux := result[f"gas.total.flux_{key}"]).limit}
    if not (names and totals):
        return {}
    line = "oiii_5007" if "oiii_5007" in totals else max(totals, key=lambda key: totals[key].best)
    offsets = [0 * u.km / u.s, *(result[f"gas.{name}.velocity"] for name in names[1:])]
    sigmas, fluxes = ([result[f"gas.{name}.{key}"] for name in names] for key in ("sigma", f"flux_{line}"))
    if len(names) > 1:  # an unresolved core, or a faint wing, does not make the whole width a limit
        sigmas, fluxes = (
            [replace(each, best=each.median, limit=None) if each.limit else each for each in part]
            for part in (sigmas, fluxes)
        )
    return {"w80": replace(outflow.w80(offsets, sigmas, fluxes), note=f"of {gas['measured'][line]['name']}")}


def _direction(offset: Estimate, sigma: Estimate) -> dict[str, str]:
    ends = [offset.percentile(percent) or 0.0 for percent in (2.5, 97.5)]
    if ends[0] <= 0 <= ends[1] or abs(offset.best) < _SYMMETRIC * sigma.best:
        return {"symmetric": "The broad component is symmetric: it may be turbulence, not an outflow."}
    if offset.best > 0:
        return {"redshifted": "The broad component is redshifted: it may be an inflow or another region."}
    return {}


def _rates(found: dict[str, Estimate], sfr: Estimate | None, radius: u.Quantity, geometry: float) -> dict:
    speed = found["v_max"]
    rates = {
        "dynamical_time": outflow.dynamical_time(radius, speed),
        "v_max_over_escape": derive(lambda v, escape: v / escape, speed, found["v_escape"]),
    }
    if "mass" in found:
        rates["mass_rate"] = rate = outflow.mass_rate(found["mass"], speed, radius, geometry)
        rates |= {"momentum_rate": outflow.momentum_rate(rate, speed), "power": outflow.power(rate, speed)}
        if sfr is not None:
            rates["mass_loading"] = outflow.mass_loading(rate, sfr)
    return rates
