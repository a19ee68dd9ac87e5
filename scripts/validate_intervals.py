"""How often the stellar fit's intervals hold the truth, on simulated knots drawn from the priors.

Usage: validate_intervals.py [joint | fuv | correlated | monte-carlo] [KNOTS] [LOG.jsonl]
With a log, an interrupted run continues where it stopped.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from astropy import units as u
from knots import DISTANCE, FUV, OPTICAL, REDSHIFT, draw_knot
from scipy.ndimage import uniform_filter1d
from threadpoolctl import threadpool_limits

from popsynth import Spectrum
from popsynth.core.units import C_KMS
from popsynth.feedback.stellar import stellar_feedback
from popsynth.models import burst_feedback, load_grid
from popsynth.stars import Burst, StellarModel, fit_stars, simulate
from popsynth.stars.likelihood import SCALE_PRIOR_DEGREES
from popsynth.stars.nuisance import KINEMATIC_PRIOR

MODEL = StellarModel()


def true_values(bursts: list[Burst]) -> dict[str, float]:
    """By result name."""
    values = {
        f"stars.pop{p + 1}.{key}": float(getattr(burst, key))
        for key in ("age", "mass", "ebv", "metallicity")
        for p, burst in enumerate(bursts)
    }
    young = burst_feedback(load_grid(), *np.transpose([(b.age, b.metallicity, b.mass) for b in bursts[:2]]))
    return values | {f"feedback.{key}": float(young[key].sum()) for key in ("q_h", "p_wind", "p_sn")}


def observe(bursts: list[Burst], case: str, rng: np.random.Generator) -> list[Spectrum]:
    """Spectra at S/N 20, with velocity, broadening and flux scale drawn from their priors."""
    spectra = []
    for wave, fwhm in (FUV,) if case == "fuv" else (FUV, OPTICAL):
        velocity, variance = rng.normal(0, KINEMATIC_PRIOR)
        redshift, sigma = (1 + REDSHIFT) * (1 + velocity / C_KMS) - 1, np.sqrt(abs(variance)) * u.km / u.s
        clean = simulate(bursts, wave, redshift, fwhm=fwhm, distance=DISTANCE, broadening=sigma, noise=False)
        noise = rng.standard_normal(wave.size)
        if case == "correlated":  # twice as large as the errors say, and a running mean over five pixels
            noise = 2 * np.sqrt(5) * uniform_filter1d(noise, 5, mode="wrap")
        scale = np.clip(MODEL.flux_scale_error * rng.standard_t(SCALE_PRIOR_DEGREES), -2, 2) if spectra else 0
        spectra.append(clean.replace(flux=clean.flux + noise * clean.error).scaled(np.exp(scale)))
    return spectra


def trial(case: str, seed: int) -> dict:
    """Each quantity's truth and percentiles in one knot."""
    rng = np.random.default_rng([seed, len(case)])
    bursts = draw_knot(MODEL, rng)
    spectra, start = observe(bursts, case, rng), time.process_time()
    errors = "monte-carlo" if case == "monte-carlo" else "posterior"
    result = fit_stars(spectra, REDSHIFT, distance=DISTANCE, errors=errors, seed=seed)  # type: ignore[arg-type]
    result |= stellar_feedback(result)
    values = {
        name: [truth, *np.percentile(result[name].samples, [2.5, 16, 84, 97.5])]
        for name, truth in true_values(bursts).items()
    }
    converged = "stars.not_converged" not in result.flags
    return {"values": values, "converged": converged, "seconds": time.process_time() - start}


def report(trials: list[dict]) -> None:
    """Coverage, and the median width of the 68% interval over the prior's (in log, except for E(B−V))."""
    seconds, converged = (np.array([t[key] for t in trials]) for key in ("seconds", "converged"))
    print(f"{len(trials)} knots, {converged.mean():.1%} converged, median {np.median(seconds):.1f} s")
    for name in trials[0]["values"]:
        values = np.array([t["values"][name] for t in trials]).T
        truth, far_low, low, high, far_high = values if "ebv" in name else np.log(np.maximum(values, 1e-30))
        width = np.median(high - low) / np.ptp(np.percentile(truth, [16, 84]))
        inner, outer = (
            np.mean((low <= truth) & (truth <= high)),
            np.mean((far_low <= truth) & (truth <= far_high)),
        )
        print(f"{name:24} 68%: {inner:.1%}  95%: {outer:.1%}  width/prior: {width:.2f}")


def main(case: str = "joint", knots: str = "1000", log: str | None = None) -> None:
    """Run the knots that the log lacks."""
    trials = (
        [json.loads(line) for line in Path(log).read_text().splitlines()]
        if log and Path(log).exists()
        else []
    )
    with threadpool_limits(1):
        for seed in range(len(trials), int(knots)):
            trials.append(trial(case, seed))
            if log:
                with Path(log).open("a") as file:
                    print(json.dumps(trials[-1]), file=file)
    report(trials)


if __name__ == "__main__":
    main(*sys.argv[1:])
