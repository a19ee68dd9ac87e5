import numpy as np
import pytest
from astropy import units as u
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp

import popsynth
from popsynth.feedback.recovery import recovery_test
from popsynth.feedback.stellar import stellar_feedback
from popsynth.models import burst_feedback, load_grid
from popsynth.spectra.masks import MaskOptions
from popsynth.stars import KNOT_B, Burst, Population, StellarModel
from popsynth.stars.fit import set_up
from popsynth.stars.nuisance import variance_scale

METALS = (0.004, 0.008)
ONE = StellarModel([Population((1, 40), METALS)])


def test_the_posterior_and_evidence_match_a_sum_over_a_grid(knot):
    """Two populations at low S/N: an age and both masses are free, and every pixel is summed."""
    populations = [Population((1, 10), 0.004, 0.1), Population(50, 0.004, 0.1)]
    model = StellarModel(populations, fit_kinematics=False, scale_noise=False)
    spectrum = knot.observe([Burst(3.5, 0.004, 1e6, 0.1), Burst(50, 0.004, 5e6, 0.1)], snr=1.5)[0]
    result = knot.fit(spectrum, "posterior", model=model)

    problem = set_up(spectrum, knot.redshift, knot.distance, 1, model, MaskOptions(), ())
    used = problem.observations[0].spectrum.select(problem.observations[0].used)
    log_age = np.log(10) * (np.arange(150) + 0.5) / 150
    log_mass = np.stack(
        np.meshgrid(np.linspace(11, 17, 500), np.linspace(3, 19, 400), indexing="ij"), axis=-1
    )
    masses, data, log_p = np.exp(log_mass), used.flux / used.error, []
    for age in np.exp(log_age):
        design = (
            problem.forward.rest_spectra(np.array([[age, 0.004, 0.1], [50, 0.004, 0.1]]), np.ones(2)).observe(
                used
            )
            / used.error
        )
        log_p.append(
            masses @ (design @ data)
            - 0.5 * (np.sum(masses @ (design @ design.T) * masses, axis=-1) + data @ data)
        )
    ratio_variance = 2 * np.log(10) ** 2
    log_p = (
        np.array(log_p)
        - np.diff(log_mass)[..., 0] ** 2 / (2 * ratio_variance)
        - np.log(2 * np.pi * ratio_variance) / 2
    )
    cell = (6 / 499) * (16 / 399) / 150 / (10 * np.log(10))
    assert result["stars.log_evidence"].best == pytest.approx(logsumexp(log_p) + np.log(cell), abs=0.06)
    weights = np.exp(log_p - logsumexp(log_p))
    axes = {
        "pop1.age": (log_age, (1, 2)),
        "pop1.mass": (log_mass[:, 0, 0], (0, 2)),
        "pop2.mass": (log_mass[0, :, 1], (0, 1)),
    }
    for name, (values, others) in axes.items():
        marginal, estimate = weights.sum(axis=others), result[f"stars.{name}"]
        shares = np.interp(
            np.log([estimate.low, estimate.median, estimate.high]), values, np.cumsum(marginal) - marginal / 2
        )
        np.testing.assert_allclose(shares, [0.16, 0.5, 0.84], atol=0.04)


def test_intervals_hold_the_truth_with_understated_and_correlated_noise(knot):
    rng, inside = np.random.default_rng(0), []
    for _ in range(16):
        truth = Burst(np.exp(rng.uniform(0, np.log(40))), 0.004 * 2 ** rng.random(), 1e7, rng.uniform(0, 0.8))
        spectra = [
            s.replace(flux=s.flux + 2 * 5**0.5 * s.error * uniform_filter1d(rng.normal(size=s.wave.size), 5))
            for s in knot.observe([truth], noise=False)
        ]
        result = knot.fit(spectra, "posterior", model=ONE)
        estimates = {name: result[f"stars.pop1.{name}"] for name in ("age", "mass", "ebv", "metallicity")}
        inside += [e.low <= getattr(truth, name) <= e.high for name, e in estimates.items()]
    assert 0.55 < np.mean(inside) < 0.85


def test_the_variance_scale_is_the_noise_power():
    noise = np.random.default_rng(0).normal(size=40000)
    assert variance_scale(0.5 * noise) == 1
    assert variance_scale(noise) == pytest.approx(1, abs=0.06)
    assert variance_scale(2 * 5**0.5 * uniform_filter1d(noise, 5)) == pytest.approx(20, rel=0.1)


def test_monte_carlo_agrees_with_the_posterior_where_that_is_gaussian(knot):
    spectra = [s.replace(error=s.error / 3) for s in knot.observe([Burst(8.25, 0.0056, 1e7, 0.2)], snr=6)]
    posterior, refits = (knot.fit(spectra, errors, model=ONE) for errors in ("posterior", "monte-carlo"))
    assert refits["stars.spectrum1.noise_scale"].best == pytest.approx(3, rel=0.1)
    for name in ("pop1.ebv", "pop1.metallicity", "spectrum1.velocity", "spectrum2.flux_scale"):
        assert refits[f"stars.{name}"].samples.std() == pytest.approx(
            posterior[f"stars.{name}"].samples.std(), rel=0.35
        )
    assert knot.fit(spectra, "monte-carlo", model=ONE).summary() == refits.summary()


@pytest.fixture(scope="module")
def knot_b(knot):
    result = knot.fit(knot.observe(), "posterior")
    return result | stellar_feedback(result)


def test_the_default_fit_holds_the_truth_and_repeats(knot, knot_b):
    assert knot_b.meta["stars"]["convergence"]["converged"]
    truth = burst_feedback(load_grid(), *np.transpose([(b.age, b.metallicity, b.mass) for b in KNOT_B[:2]]))
    for name in ("q_h", "p_wind", "p_sn", "e_sn"):
        estimate = knot_b[f"feedback.{name}"]
        assert estimate.percentile(1) < truth[name].sum() < estimate.percentile(99)
    assert np.array_equal(
        knot.fit(knot.observe(), "posterior")["stars.mass"].samples, knot_b["stars.mass"].samples
    )


def test_a_reloaded_result_gives_figures_and_feedback_under_another_cut(knot_b, tmp_path):
    knot_b.write(tmp_path / "b.h5")
    stored = popsynth.read_result(tmp_path / "b.h5")
    for cut, populations in ((4, [1]), (40, [1, 2]), (1000, [1, 2, 3])):
        total = sum(knot_b[f"feedback.pop{n}.l_bol"].samples for n in populations)
        np.testing.assert_allclose(stellar_feedback(stored, cut * u.Myr)["feedback.l_bol"].samples, total)
    now = stored.arrays["feedback/history/q_h"][0, 0].value
    assert now == pytest.approx(sum(knot_b[f"feedback.pop{n}.q_h"].best for n in (1, 2, 3)))
    figures = popsynth.plot(stored, tmp_path)
    assert set(figures) == {"stars_fit", "stars_wind_lines", "stars_ages", "stars_corner", "feedback_history"}


def test_unmeasured_parameters_are_named(knot):
    model = StellarModel([Population((1, 4), METALS), Population((40, 100), METALS, (0.7, 0.8))])
    result = knot.fit(knot.observe(KNOT_B[:1])[0], "posterior", model=model)
    assert set(result.meta["stars"]["prior_only"]) == {
        f"pop2.{name}" for name in ("age", "metallicity", "ebv", "mass")
    }


def test_a_recovery_test_finds_no_bias_in_a_well_measured_burst(knot):
    spectra = knot.observe([Burst(8.25, 0.0056, 1e7, 0.2)])
    table = recovery_test(spectra, knot.redshift, distance=knot.distance, model=ONE, trials=8).tables[
        "recovery/table"
    ]
    assert {"stars.pop1.age", "feedback.q_h"} <= set(table["name"])
    assert np.all(np.abs(table["bias"]) < 1.5 * table["scatter"])
    assert table["coverage_95"].mean() > 0.8


def test_a_model_with_nothing_free_is_only_compared_with_the_data(knot):
    model = StellarModel([Population(b.age, b.metallicity, b.ebv, b.mass) for b in KNOT_B])
    result = knot.fit(knot.observe(KNOT_B)[0], "posterior", model=model)
    assert result["stars.chi2"].best == pytest.approx(result["stars.dof"].best, rel=0.15)
    assert result["stars.pop1.mass"].best == KNOT_B[0].mass
    assert result["stars.pop1.mass"].low is None


def test_a_spectrum_that_no_model_matches_is_called_no_fit(knot):
    spectrum = knot.observe(KNOT_B)[0]
    assert "stars.spectrum1.no_fit" not in knot.fit(spectrum, model=ONE).flags
    ripples = spectrum.replace(flux=spectrum.flux * (1 + 0.3 * np.sin(spectrum.wave / 3)))
    assert "frame" in knot.fit(ripples, model=ONE).flags["stars.spectrum1.no_fit"]


def test_a_best_fit_far_from_the_posterior_is_flagged(data):
    """In J1429, bursts of 1 and 4 Myr fit slightly better than the far more probable one of 2.8 Myr."""
    fuv = {"path": data / "fuv/classy/J1429+0643_SB99fit.fits.gz", "instrument": "cos", "fwhm": "0.84 AA"}
    fuv |= {"flux_unit": "1.987e-15 erg / (s cm2 AA)", "frame": "rest"}
    spectra = [fuv, {"path": data / "optical/J1429+0643_sdss_spec.fits"}]
    populations = [{"age": age, "metallicity": METALS} for age in ((1, 4), (4, 40), (40, 100))]
    target = popsynth.Target(
        redshift=0.1736, ebv_mw=0.01, spectrum=spectra, stars={"populations": populations}
    )
    result = popsynth.run(target)
    assert result["stars.pop1.age"].best < 2 < 2.5 < result["stars.pop1.age"].low
    assert "pop1.age" in result.flags["stars.best_fit_apart"]
