import gzip
from dataclasses import replace
from pathlib import Path

import extinction
import numpy as np
import pytest
from astropy import units as u
from astropy.cosmology import Planck18
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import differential_evolution

from popsynth import InputError, Spectrum
from popsynth.core.attenuation import LAW_NAMES, DustCurve
from popsynth.core.units import FLAM
from popsynth.models import load_grid
from popsynth.spectra import read_spectrum
from popsynth.spectra.masks import MaskOptions
from popsynth.stars import KNOT_B, Burst, Population, StellarModel, fit_stars, simulate, stellar_continuum
from popsynth.stars.best_fit import find_best_fit
from popsynth.stars.model import THREE_BURSTS
from popsynth.stars.problem import set_up
from popsynth.stars.search import Search
from popsynth.stars.uncertainty import sample_posterior

NARROW = StellarModel(
    tuple(replace(p, metallicity=(0.004, 0.008)) for p in THREE_BURSTS), method="sirressi2022"
)
ONE = replace(NARROW, populations=[Population((1, 40), (0.004, 0.008))])
PAPER = replace(NARROW, populations=THREE_BURSTS)


def assert_recovered(result, bursts, rel=2e-3):
    for number, burst in enumerate(bursts, start=1):
        for name in ("age", "metallicity", "mass", "ebv"):
            assert result[f"stars.pop{number}.{name}"].best == pytest.approx(getattr(burst, name), rel=rel)


@pytest.mark.parametrize(
    "model", [NARROW, PAPER, replace(NARROW, attenuation="reddy16", covering_fraction=0.3)]
)
def test_a_noise_free_knot_is_recovered(knot, model):
    result = knot.fit(knot.observe(noise=False, model=model), model=model)
    assert result["stars.chi2"].best < 1e-3
    assert_recovered(result, KNOT_B, 5e-3)


@pytest.mark.parametrize(("redshift", "distance"), [(0, 5 * u.Mpc), (0.3, None)])
@pytest.mark.parametrize(("file", "uv_scale"), [("ifaspec1", "native"), ("spectrum1", "sed")])
def test_masses_match_a_spectrum_from_the_native_files(data, redshift, distance, file, uv_scale):
    with gzip.open(data / f"starburst99/computed/geneva_z004/burst_z004.{file}.gz", "rt") as lines:
        rows = np.loadtxt([line for line in lines if line.startswith(" .30100E+07")])
    rest = np.arange(1250, 1750, 0.4) if file == "ifaspec1" else np.arange(1260, 7000, 4.0)
    sigma = 1.0 if file == "ifaspec1" else 25.0
    fine = np.arange(1150, 7200, 0.05)
    smooth = gaussian_filter1d(np.interp(fine, rows[:, 1], 10 ** rows[:, 2]), sigma / 0.05)
    luminosity = (
        7.0 * np.interp(rest, fine, smooth) * 10 ** (-0.4 * extinction.calzetti00(rest, 0.2 * 4.05, 4.05))
    )
    d_l = (Planck18.luminosity_distance(redshift) if distance is None else distance).to_value(u.cm)
    flux = luminosity / (4 * np.pi * d_l**2 * (1 + redshift)) * FLAM
    width = np.hypot(2.355 * sigma, 0.4) * (1 + redshift) * u.AA
    spectrum = Spectrum(rest * (1 + redshift) * u.AA, flux, flux / 20, fwhm=width)
    model = StellarModel(
        (Population((1, 10) if file == "ifaspec1" else 3.01, 0.004),),
        uv_scale=uv_scale,
        method="sirressi2022",
    )
    result = fit_stars(spectrum, redshift, distance=distance, model=model, errors="none")
    assert_recovered(result, [Burst(3.01, 0.004, 7e6, 0.2)], 0.01 if file == "ifaspec1" else 0.05)


@pytest.mark.parametrize(
    ("model", "tolerance"),
    [*((replace(NARROW, attenuation=law), 0.3) for law in LAW_NAMES), (StellarModel(), 0.5)],
)
def test_the_pixel_free_chi2_equals_the_sum_on_the_pixels(knot, model, tolerance):
    """Up to a constant, over the posterior."""
    problem = set_up(knot.observe(model=model), knot.redshift, knot.distance, 1, model, MaskOptions(), ())
    best = find_best_fit(problem)
    samples, slow = sample_posterior(best, 1, np.random.default_rng(0)), np.zeros(60)
    for s, (noise, motion) in enumerate(zip(best.conditions.noise, best.conditions.kinematics, strict=True)):
        spectrum = problem.observations[s].fitted
        whiten = noise.covariance.whiten(np.eye(spectrum.wave.size))
        for row in range(slow.size):
            one = samples.solutions[row : row + 1]
            flux = one.scales[0, s] * problem.forward.starlight(one).observe(spectrum, motion).sum(axis=0)
            slow[row] += np.sum((whiten @ (flux - spectrum.flux)) ** 2)
    assert slow.std() > 2
    assert np.std(slow - samples.chi2[:60]) < tolerance


@pytest.mark.parametrize(("model", "tolerance"), [(PAPER, 0.1), (StellarModel(), 0.5)])
def test_no_other_search_beats_the_fit_of_knot_c(data, model, tolerance):
    spectrum = read_spectrum(data / "fuv/haro11_knot_c.txt.gz", instrument="cos").dereddened(0.01)
    best = find_best_fit(set_up(spectrum, 0.0206, 88.5 * u.Mpc, 1, model, MaskOptions(), ()))
    search = Search(best.likelihood, np.random.default_rng(0))
    ours, bounds = search.cost(best.coordinates[None])[0], [(-4, 4)] * best.coordinates.size
    for _ in range(3):
        assert ours < search.run(members=300)[1][0] + tolerance
    slow = differential_evolution(
        lambda z: search.cost(z.T),
        bounds,
        seed=0,
        tol=0,
        maxiter=400,
        vectorized=True,
        updating="deferred",
        polish=False,
    )
    assert ours < slow.fun + tolerance


def test_flux_units_order_masked_garbage_and_lensing_change_only_what_they_should(knot):
    spectra = knot.observe()
    plain = knot.fit(spectra, model=NARROW)
    spoilt = []
    for s in spectra:
        mask = np.arange(s.wave.size) % 97 == 0
        spoilt.append(
            [
                Spectrum(
                    s.wave[::-1] * u.AA,
                    1e-3 * np.where(mask, bad, s.flux)[::-1] * FLAM,
                    1e-3 * s.error[::-1] * FLAM,
                    mask[::-1],
                    fwhm=s.fwhm * u.AA,
                )
                for bad in (np.nan, 1.0)
            ]
        )
    first, second = (
        knot.fit(list(pair), model=NARROW, magnification=2) for pair in zip(*spoilt, strict=True)
    )
    assert first.summary() == second.summary()
    assert first["stars.pop1.mass"].best == pytest.approx(plain["stars.pop1.mass"].best / 2000, rel=0.05)


def test_ties_fixed_values_and_bounds_hold_and_are_flagged(knot):
    populations = (
        Population((1, 2.5) * u.Myr, (0.004, 0.008)),
        Population((4, 40), "pop1", "pop1", mass=2e7 * u.Msun),
        Population(72, 0.004, mass="pop2"),
    )
    result = knot.fit(knot.observe(), model=replace(PAPER, populations=populations))
    for name in ("metallicity", "ebv"):
        assert result[f"stars.pop2.{name}"].best == result[f"stars.pop1.{name}"].best
    assert [result[f"stars.{name}"].best for name in ("pop2.mass", "pop3.mass", "pop3.age")] == [2e7, 2e7, 72]
    assert "age = 2.5" in result.flags["stars.pop1.at_bound"]


def test_unneeded_and_stochastic_populations_are_noted(knot):
    result = knot.fit(knot.observe([Burst(3.3, 0.006, 4e4, 0.1)]), model=NARROW)
    assert {"stars.pop1.stochastic", "stars.pop2.not_needed", "stars.pop3.not_needed"} <= set(result.notes)
    assert "stars.pop1.not_needed" not in result.notes


def test_five_populations_fit_no_worse_than_three(knot):
    ages = [(1, 4), (4, 8), (8, 40), (40, 100), (100, 200)]
    five = replace(NARROW, populations=[Population(age, (0.004, 0.008)) for age in ages])
    assert knot.fit(knot.observe(noise=False), model=five)["stars.chi2"].best < 0.05


def test_normalised_spectra_give_ages_and_no_masses(knot):
    spectra = [
        Spectrum(s.wave * u.AA, s.flux / s.flux.mean(), s.error / s.flux.mean(), fwhm=s.fwhm * u.AA)
        for s in knot.observe(noise=False)
    ]
    result = fit_stars(spectra, knot.redshift, model=NARROW, errors="none")
    assert result["stars.pop2.age"].best == pytest.approx(13, rel=0.01)
    assert sum(result[f"stars.pop{n}.light_fraction"].best for n in (1, 2, 3)) == pytest.approx(1)
    assert not [name for name in result if name.endswith("mass")]


def test_velocity_broadening_and_flux_scale_are_found(knot):
    fuv, optical = knot.observe(
        redshift=1.0206 * (1 + 250 / 299792.458) - 1, broadening=120 * u.km / u.s, noise=False
    )
    result = knot.fit([fuv, optical.scaled(2.0)], model=NARROW)
    assert result["stars.spectrum1.velocity"].best == pytest.approx(250, abs=6)
    assert result["stars.spectrum1.broadening"].best == pytest.approx(120, abs=6)
    assert result["stars.spectrum2.flux_scale"].best == pytest.approx(2, rel=0.15)
    assert result["stars.pop1.mass"].best == pytest.approx(5.7e6, rel=0.15)
    assert "stars.spectrum2.flux_scale" in result.flags
    continuum = stellar_continuum(result, optical)
    smooth_law = np.abs(optical.wave / 1.0206 - 6300) > 15  # the Calzetti law has a small step there
    fitted = np.asarray(result.arrays["stars/spectrum2/model"])
    np.testing.assert_allclose(continuum.flux[smooth_law], fitted[smooth_law], rtol=1e-3)


def test_a_polynomial_absorbs_a_calibration_error(knot):
    truth = [Burst(6.3, 0.006, 1e7, 0.15)]
    bent = [
        s.scaled(1 + 0.08 * np.polynomial.legendre.legval(np.linspace(-1, 1, s.wave.size), [0, 0, 1, -0.5]))
        for s in knot.observe(truth, noise=False)
    ]
    assert knot.fit(bent, model=ONE)["stars.chi2"].best > 300
    result = knot.fit(bent, model=replace(ONE, polynomial=3))
    assert result["stars.chi2"].best < 1
    assert_recovered(result, truth, 0.05)


def test_finer_data_are_degraded_to_the_models():
    truth, wave = [Burst(12, 0.008, 1e7, 0.1)], np.arange(4000, 6000, 0.3)
    model = simulate(truth, wave * u.AA, 0.05, noise=False, snr=10)
    sharp = model.replace(
        fwhm=np.full(wave.size, 0.5), flux=model.flux * (1 + 0.3 * np.sin(wave * 2 * np.pi / 2.1))
    )
    result = fit_stars(sharp, 0.05, model=ONE, errors="none")
    assert result["stars.chi2"].best < 0.05 * result["stars.dof"].best
    assert result["stars.pop1.mass"].best == pytest.approx(1e7, rel=0.1)


def test_uv_slope_and_xi_ion_match_the_spectrum(knot):
    burst, grid = Burst(2.01, 0.004, 1e6, 0.1), load_grid()
    result = knot.fit(knot.observe([burst], noise=False), model=ONE)
    light = grid.luminosities((1, np.argmin(np.abs(grid.ages - 2.01)))).astype(float)
    fuv = (grid.wave > 1268) & (grid.wave < 2580) & (np.abs(grid.wave - 1545) > 20)
    assert result["stars.uv_slope_intrinsic"].best == pytest.approx(
        np.polyfit(np.log(grid.wave[fuv]), np.log(light[fuv]), 1)[0], abs=0.08
    )
    reddening = result["stars.uv_slope"].best - result["stars.uv_slope_intrinsic"].best
    assert reddening == pytest.approx(0.1 * 9.97 / 1.99, abs=0.03)  # Meurer et al. 1999: dA(1600)/dβ = 1.99
    ionising = grid.wave < 911.75
    q_h = np.trapezoid(light[ionising] * grid.wave[ionising], grid.wave[ionising]) / 1.98645e-8
    l_nu = light[np.abs(grid.wave - 1500) < 20].mean() * 1500**2 / 2.99792e18
    assert result["stars.xi_ion"].best == pytest.approx(q_h / l_nu, rel=0.05)


def test_a_users_dust_curve_gives_the_same_as_the_law(knot):
    wave = np.geomspace(1000, 8000, 400)
    curve = DustCurve(wave * u.AA, extinction.ccm89(wave, 3.1, 3.1))
    spectra = knot.observe(KNOT_B[:1], noise=False, model=StellarModel(attenuation="ccm89"))
    assert_recovered(knot.fit(spectra, model=replace(ONE, attenuation=curve)), KNOT_B[:1])


@pytest.mark.parametrize(
    ("populations", "change", "message"),
    [
        ([Population((1, 500))], {}, "age prior 500 is outside the grid"),
        ([Population(metallicity=0.0001)], {}, "metallicity prior 0.0001 is outside"),
        ([Population(ebv="pop2"), Population()], {}, "earlier population"),
        (THREE_BURSTS, {"mask": np.ones(1575, bool)}, "only 0 bins"),
        (THREE_BURSTS, {"wave": np.linspace(400, 800, 1575)}, "does not overlap"),
        (THREE_BURSTS, {"flux": -np.ones(1575)}, "not above zero"),
    ],
)
def test_bad_input_is_named(knot, populations, change, message):
    with pytest.raises(InputError, match=message):
        knot.fit(knot.observe()[0].replace(**change), model=StellarModel(populations))


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/stars.md").read_text("utf-8")
    found = {}
    exec(page.split("```python\n")[1].split("```")[0], found)
    q_h = found["result"]["feedback.q_h"]
    assert q_h.low < 1.5e53 < q_h.high
