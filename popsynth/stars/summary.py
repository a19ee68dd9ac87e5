"""A stellar fit as a Result, and its model back out of one."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
from astropy import units as u

from popsynth.core.attenuation import DustCurve
from popsynth.core.errors import InputError
from popsynth.core.estimate import Estimate
from popsynth.core.resample import pixel_edges, resampling_operator
from popsynth.core.result import Result
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import Array
from popsynth.models import FEEDBACK_UNITS
from popsynth.stars import nuisance
from popsynth.stars.best_fit import BestFit
from popsynth.stars.derived import DerivedValues
from popsynth.stars.forward import Kinematics, instrument_operator
from popsynth.stars.library import AXES, Library
from popsynth.stars.likelihood import Solutions
from popsynth.stars.model import UNITS
from popsynth.stars.observations import covered
from popsynth.stars.photometry import FNU
from popsynth.stars.uncertainty import Samples

KMS = u.km / u.s
_CITATIONS = ["Sirressi et al. 2022, MNRAS 510, 4819 (the method)"]


def summarise(best: BestFit, samples: Samples | None, variance_scale: Array) -> Result:
    """The estimates, the data and models to draw, and what the feedback needs."""
    library, problem = best.likelihood.library, best.problem
    rows = best.solution if samples is None else best.solution.joined(samples.solutions)
    result = Result(meta={"stars": _settings(best)})
    for name, (values, unit) in DerivedValues(library, rows).all().items():
        if problem.calibrated or unit != u.Msun:
            note = "the grid or the dust curve does not give it" if np.isnan(values[0]) else ""
            result.estimates[f"stars.{name}"] = Estimate(values[0], values[1:], unit, note=note)

    data_count, free = sum(residual.size for residual in best.residuals), free_parameters(best)
    result.estimates |= {
        "stars.chi2": Estimate(best.chi2),
        "stars.dof": Estimate(data_count - free),
        "stars.bic": Estimate(best.scaled_chi2(variance_scale) + free * np.log(data_count)),
    }
    if samples is not None and (run := samples.run) is not None:
        note = f"±{run.log_evidence_error:.2f}; compare it only through compare_models"
        result.estimates["stars.log_evidence"] = Estimate(run.log_evidence, note=note)
        result.meta["stars"]["convergence"] = asdict(run.convergence) | {
            "converged": run.convergence.converged
        }
    for s in range(len(problem.observations)):
        result |= _spectrum(best, s, rows, samples, variance_scale[s])
    result.arrays |= _rest_model(best)
    if problem.calibrated:
        result.arrays |= _components(library, rows)
    if problem.bands:
        from astropy.table import Table

        columns = [
            [getattr(band, key) for band in problem.bands]
            for key in ("name", "pivot", "flux", "error", "is_limit")
        ]
        names, units = (
            ("filter", "pivot", "flux", "error", "upper_limit", "model"),
            (None, u.AA, FNU, FNU, None, FNU),
        )
        result.tables["stars/photometry"] = Table([*columns, best.band_fluxes], names=names, units=units)
    return result


def free_parameters(best: BestFit) -> int:
    """How many were fitted. In a free mix, only the masses above zero count."""
    likelihood, library = best.likelihood, best.likelihood.library
    free = likelihood.upper > likelihood.lower
    masses = np.sum(np.ptp(library.mass_bounds, axis=1) > 0)
    if library.model.is_mixture:
        free[library.slots[:, :2]], masses = False, np.count_nonzero(best.solution.masses)
    moving = sum(motion != Kinematics() for motion in best.kinematics)
    return int(free.sum() + masses + 2 * moving + library.model.polynomial * likelihood.spectra)


def stellar_continuum(result: Result, spectrum: Spectrum) -> Spectrum:
    """The best model on the pixels of `spectrum`, at its resolution; masked where the grid has none.

    It takes the flux scale, calibration and kinematics of the fitted spectrum that it overlaps most.
    """
    if "stars/model/flux" not in result.arrays:
        raise InputError("this result holds no stellar fit. Give one from fit_stars, or add [stars].")
    wave, fwhm, flux = (result.arrays[f"stars/model/{key}"].value for key in ("wave", "fwhm", "flux"))
    settings = result.meta["stars"]

    def likeness(number: int) -> tuple[float, bool]:
        fitted = result.arrays[f"stars/spectrum{number}/wave"].value[[0, -1]]
        shared = min(fitted[1], spectrum.wave[-1]) - max(fitted[0], spectrum.wave[0])
        return shared > 0 and settings["spectra"][number - 1] == spectrum.name, shared

    number = max(range(1, len(settings["spectra"]) + 1), key=likeness)
    key = f"stars/spectrum{number}"
    motion = Kinematics(
        *(
            result[f"stars.spectrum{number}.{name}"].best ** n
            for n, name in ((1, "velocity"), (2, "broadening"))
        )
    )
    operator, part = instrument_operator(wave, fwhm, spectrum, settings["redshift"], motion)
    calibration = np.interp(
        spectrum.wave, result.arrays[f"{key}/wave"].value, result.arrays[f"{key}/calibration"]
    )
    model = calibration * (operator @ flux[part])
    mask = ~covered(spectrum, settings["redshift"], wave)
    return spectrum.replace(flux=model, error=np.ones(model.size), mask=mask, has_errors=False)


def _spectrum(
    best: BestFit, s: int, rows: Solutions, samples: Samples | None, variance_scale: float
) -> Result:
    observation, motion = best.problem.observations[s], best.kinematics[s]
    spectrum, moved = observation.spectrum, np.empty((0, 2))
    if samples is not None and best.likelihood.library.model.fit_kinematics:
        moved = samples.nuisance[s][:, :2] * nuisance.KINEMATIC_PRIOR
    estimates = {
        "flux_scale": Estimate(rows.scales[0, s], rows.scales[1:, s]),
        "velocity": Estimate(motion.velocity, moved[:, 0], KMS),
        "broadening": Estimate(np.sqrt(motion.variance), np.sqrt(np.maximum(moved[:, 1], 0)), KMS),
        "noise_scale": Estimate(np.sqrt(variance_scale)),
    }
    arrays = {
        "wave": spectrum.wave * u.AA,
        "flux": spectrum.flux * spectrum.unit,
        "error": spectrum.error * spectrum.unit,
        "mask": spectrum.mask,
        "model": best.components[s].sum(axis=0) * spectrum.unit,
        "components": best.components[s] * spectrum.unit,
        "calibration": best.calibrations[s],
    } | {f"masks/{name}": mask for name, mask in observation.masks.items()}
    return Result(
        {f"stars.spectrum{s + 1}.{name}": value for name, value in estimates.items()},
        {f"stars/spectrum{s + 1}/{name}": value for name, value in arrays.items()},
    )


def _rest_model(best: BestFit) -> dict[str, Any]:
    """The observed flux density of the best model, against the rest wavelengths of the first grid."""
    forward, light = best.problem.forward, best.light
    grid = forward.library.blocks[0].grid
    law, kept = forward.library.model.attenuation, np.ones(grid.wave.size, bool)
    if isinstance(law, DustCurve):
        kept = (grid.wave * u.AA > law.wavelength.min()) & (grid.wave * u.AA < law.wavelength.max())
    wave, total = grid.wave[kept], np.zeros(kept.sum())
    depth = forward.optical_depth(wave * (1 + forward.redshift))
    for block, flux, ebv in zip(forward.library.block_of, light.spectra, light.ebv, strict=True):
        if not np.array_equal(block.grid.wave, grid.wave):
            flux = resampling_operator(pixel_edges(block.grid.wave), pixel_edges(grid.wave)) @ flux
        total += flux[kept] * np.exp(-ebv * depth)
    unit = best.problem.observations[0].spectrum.unit
    return {
        "stars/model/wave": wave * u.AA,
        "stars/model/fwhm": grid.fwhm[kept] * u.AA,
        "stars/model/flux": total * unit,
    }


def _components(library: Library, rows: Solutions) -> dict[str, Any]:
    """Every sample's components, and the part of each grid's feedback tables that they reach."""
    arrays = {f"stars/components/{axis}": rows.physical[..., n] * UNITS[axis] for n, axis in enumerate(AXES)}
    arrays |= {"stars/components/mass": rows.masses * u.Msun, "stars/components/population": rows.owners + 1}
    for number, block in enumerate(library.blocks, start=1):
        grid = block.bursts
        ages = slice(np.searchsorted(grid.feedback_ages, grid.ages[block.ages][-1]) + 1)
        arrays[f"stars/grid{number}/age"] = grid.feedback_ages[ages] * u.Myr
        arrays[f"stars/grid{number}/metallicity"] = grid.metallicities[block.metallicities]
        for name, table in grid.feedback.items():
            per_mass = block.per_mass * table[block.metallicities, ages]
            arrays[f"stars/grid{number}/{name}"] = per_mass * FEEDBACK_UNITS[name] / u.Msun
    return arrays


def _settings(best: BestFit) -> dict[str, Any]:
    library, forward = best.likelihood.library, best.problem.forward
    model, grids = library.model, [block.bursts for block in library.blocks]
    populations = [
        dict(zip(AXES, library.bounds[p].tolist(), strict=True))
        | {
            "mass": [
                bound if np.isfinite(bound) else None
                for bound in library.mass_bounds[library.mass_slots[p]].tolist()
            ]
        }
        | {"ties": {name: tie for name in UNITS if isinstance(tie := getattr(population, name), str)}}
        | {"history": population.history, "grid": library.blocks.index(library.block_of[p]) + 1}
        for p, population in enumerate(model.populations)
    ]
    settings = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "grid"}
    return settings | {
        "populations": populations,
        "attenuation": getattr(model.attenuation, "name", model.attenuation),
        "max_snr": model.max_snr if np.isfinite(model.max_snr) else None,
        "grids": [{"name": grid.name} | grid.meta for grid in grids],
        "imf": grids[0].meta.get("imf", {}),
        "redshift": forward.redshift,
        "spectra": [observation.spectrum.name for observation in best.problem.observations],
        "citations": [
            *_CITATIONS,
            *dict.fromkeys(credit for grid in grids for credit in grid.meta.get("credits", [])),
        ],
    }
