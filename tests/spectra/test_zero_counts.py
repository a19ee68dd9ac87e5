import numpy as np
import pytest
from astropy import units as u

from popsynth import Spectrum
from popsynth.core.counts import ZERO_COUNT_NOTE
from popsynth.core.units import FLAM
from popsynth.spectra import coadd, read_spectrum

WAVE = np.linspace(1400, 1800, 8000)
PER_COUNT = 1e-16 * (WAVE / 1400) ** 6
CONVENTIONS = {
    "sqrt": np.sqrt,
    "gehrels": lambda n: 1 + np.sqrt(n + 0.75),
    "gehrels or 0": lambda n: np.where(n > 0, 1 + np.sqrt(n + 0.75), 0),
    "floor": lambda n: np.maximum(np.sqrt(n), 0.02),
    "tiny": lambda n: np.maximum(np.sqrt(n), 1e-12),
    "nan": lambda n: np.where(n > 0, np.sqrt(n), np.nan),
    "inf": lambda n: np.where(n > 0, np.sqrt(n), np.inf),
}


def observe(rate, convention="sqrt", background=0.0, seed=0):
    counts = np.random.default_rng(seed).poisson(rate + background, WAVE.size)
    return (counts - background) * PER_COUNT, CONVENTIONS[convention](counts) * PER_COUNT


def build(flux, error):
    return Spectrum(WAVE * u.AA, flux * FLAM, error * FLAM)


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("background", [0, 0.1])
@pytest.mark.parametrize("rate", [0.1, 0.3, 1, 3, 6])
def test_every_pixel_is_kept_and_the_mean_variance_too(rate, background, convention, tmp_path):
    flux, error = observe(rate, convention, background)
    np.savetxt(tmp_path / "s.txt", np.c_[WAVE, flux, error])
    stated = np.mean(np.nan_to_num(error / PER_COUNT, posinf=0) ** 2)
    for spectrum in (build(flux, error), read_spectrum(tmp_path / "s.txt")):
        assert not spectrum.mask.any()
        np.testing.assert_allclose(spectrum.flux, flux)
        assert np.mean((spectrum.error / PER_COUNT) ** 2) == pytest.approx(stated, rel=0.02)
        assert np.min(spectrum.error / PER_COUNT) > 0.4 * np.sqrt(min(rate, 1))
        assert spectrum.notes.count(ZERO_COUNT_NOTE) == (convention != "gehrels")
        assert "third column" not in " ".join(spectrum.notes)


def test_a_weighted_mean_is_nearly_unbiased_and_a_line_keeps_its_errors():
    line = np.abs(WAVE - 1600) < 0.3
    spectrum = build(*observe(1 + 100 * line))
    counts, variance = spectrum.flux / PER_COUNT, (spectrum.error / PER_COUNT) ** 2
    assert np.average(counts[~line], weights=1 / variance[~line]) == pytest.approx(1, abs=0.06)
    assert np.median(variance[line]) == pytest.approx(100, rel=0.15)


@pytest.mark.parametrize("convention", ["sqrt", "tiny", "nan"])
@pytest.mark.parametrize(("rate", "length"), [(0.3, 200), (1, 50), (5, 10)])
def test_gaps_and_padding_stay_masked(rate, length, convention):
    flux, error = observe(rate, convention)
    gaps = np.zeros(WAVE.size, bool)
    gaps[:length] = gaps[4000 : 4000 + length] = gaps[-length:] = True
    flux[gaps], error[gaps] = 0, CONVENTIONS[convention](np.zeros(1)) * PER_COUNT[gaps]
    mask = build(flux, error).mask
    assert mask[gaps].all()
    assert mask[~gaps].sum() < 12 / rate  # the empty pixels that touch a gap


def test_an_absorption_line_keeps_its_empty_pixels():
    assert not build(*observe(30 * np.exp(-6 * np.exp(-0.5 * ((WAVE - 1600) / 0.3) ** 2)))).mask.any()


@pytest.mark.parametrize("snr", [0.5, 1, 2, 3, 10, "counts"])
@pytest.mark.parametrize("missing", [0, np.nan])
def test_dead_pixels_stay_masked(snr, missing):
    if snr == "counts":
        flux, error = observe(30)
    else:
        flux, error = np.random.default_rng(0).normal(snr, 1, WAVE.size) * PER_COUNT, PER_COUNT.copy()
    dead = np.arange(WAVE.size) % 97 == 5
    flux[dead], error[dead] = 0, missing
    spectrum = build(flux, error)
    assert np.array_equal(spectrum.mask, dead)
    assert np.array_equal(spectrum.error[~dead], build(flux, np.where(dead, 1, error)).error[~dead])
    assert not spectrum.notes


def test_a_smooth_error_that_is_missing_at_zero_counts():
    flux = observe(1)[0]
    assert not build(flux, np.where(flux > 0, PER_COUNT, np.nan)).mask.any()


def test_exposures_coadd_to_the_true_flux_and_variance():
    whole = coadd([build(*observe(0.4, seed=seed)) for seed in range(5)])
    assert not whole.mask.any()
    assert np.mean(whole.flux / PER_COUNT) == pytest.approx(0.4, rel=0.03)
    assert np.mean((whole.error / PER_COUNT) ** 2) == pytest.approx(0.4 / 5, rel=0.05)
    assert whole.notes.count(ZERO_COUNT_NOTE) == 1


@pytest.mark.parametrize(("column", "power"), [("variance", 2), ("ivar", -2)])
def test_other_kinds_of_error_column(column, power, tmp_path):
    flux, error = observe(1, "nan")
    np.savetxt(
        tmp_path / "s.txt", np.c_[WAVE, flux, np.nan_to_num(error**power)], header=f"wave flux {column}"
    )
    assert not read_spectrum(tmp_path / "s.txt").mask.any()


def test_the_shared_case(data):
    path = data.parent / "cases/stars/low_counts.txt.gz"
    spectrum, error = read_spectrum(path), np.loadtxt(path)[:, 2]
    assert not spectrum.mask.any()
    assert np.mean(spectrum.error**2) == pytest.approx(np.mean(error**2), rel=1e-6, abs=0)
    assert np.min(spectrum.flux / spectrum.error) > -1
