import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from scipy.integrate import cumulative_trapezoid

from popsynth import InputError, xray
from popsynth.xray.pha import group_channels

RESPONSE = xray.stand_in_response()
QUICK = {"errors": "none", "simulations": 0}
TRUTH = "wabs(n_h=0.3) * powerlaw(gamma=1.8, norm=1e-4)"
LONG = 2e4 * u.ks  # a million counts


@pytest.fixture
def written(tmp_path):
    spectrum = xray.simulate_spectrum(TRUTH, RESPONSE, 20 * u.ks)
    xray.write_pha(spectrum, tmp_path / "s.pi")
    return tmp_path / "s.pi", spectrum


def best(spectra, model="wabs * powerlaw", **options):
    result = xray.fit_spectra(spectra, model, options=xray.SpectralOptions(**options), **QUICK)
    return {name.removeprefix("xray."): estimate.best for name, estimate in result.items()}


def test_written_files_fit_as_the_spectrum_does_wherever_they_move(written, tmp_path):
    path, spectrum = written
    fits.setval(path, "RESPFILE", value="/old/folder/s.rmf", ext=1)
    assert best(xray.read_pha(path))["statistic"] == pytest.approx(best(spectrum)["statistic"], abs=1e-3)


def test_areascal_scales_the_model_and_the_background(written):
    path, spectrum = written
    for file in (path, path.with_name("s_bkg.pi")):
        fits.setval(file, "AREASCAL", value=0.5, ext=1)
    assert best(xray.read_pha(path))["norm"] == pytest.approx(2 * best(spectrum)["norm"], rel=1e-3)


def test_rates_and_a_subset_of_channels_read_like_counts(written):
    path, spectrum = written
    with fits.open(path, "update") as file:
        rows = file[1].data[10:400]
        columns = [
            fits.Column("CHANNEL", "J", array=rows["CHANNEL"]),
            fits.Column("RATE", "E", array=rows["COUNTS"] / 2e4),
        ]
        file[1] = fits.BinTableHDU.from_columns(columns, file[1].header)
    assert best(xray.read_pha(path))["statistic"] == pytest.approx(best(spectrum)["statistic"], abs=1e-3)


def test_bad_channels_are_left_out_and_groups_never_span_an_ignored_range(written):
    spectrum = written[1]
    quality = np.where(np.arange(512) == 60, 5, 0)
    clean, spiked = (
        replace(spectrum, quality=quality, counts=spectrum.counts + n * quality) for n in (0, 1000)
    )
    assert best(spiked)["statistic"] == best(clean)["statistic"]
    groups = group_channels(spectrum, (0.5, 8), 10**6, ignore=[(2, 3)])
    assert groups.shape[0] == 2
    groups = group_channels(spectrum, (0.5, 8), 1, min_background_counts=3)
    assert (groups @ spectrum.background)[:-1].min() >= 3


@pytest.mark.parametrize(
    ("file", "keyword", "value", "message"),
    [
        ("s.pi", "RESPFILE", "gone.rmf", "its RESPFILE is 'gone.rmf', which is missing"),
        ("s.pi", "RESPFILE", "none", "names no response"),
        ("s.pi", "ANCRFILE", "none", "s.rmf: holds no effective area"),
        ("s.pi", "RESPFILE", "s.arf", "s.arf: is damaged or is not an OGIP response"),
        ("s.pi", "DETCHANS", 1024, "has 1024 channels, and .*s.rmf has 512"),
        ("s.pi", "HDUCLAS2", "NET", "raw Poisson counts"),
        ("s.pi", "BACKFILE", "s.pi", "its own background"),
        ("s_bkg.pi", "EXPOSURE", 0, "s_bkg.pi: its EXPOSURE is 0"),
        ("s.arf", "INSTRUME", "EPN", "s.arf: is for STAND-IN EPN"),
    ],
)
def test_bad_headers_are_named(written, file, keyword, value, message):
    fits.setval(written[0].with_name(file), keyword, value=value, ext=1)
    with pytest.raises(InputError, match=message):
        xray.read_pha(written[0])


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_real_files_that_are_mismatched_cut_off_or_empty(data, tmp_path):
    folder = shutil.copytree(data / "xray/chandra_3c273", tmp_path / "copy", copy_function=shutil.copyfile)
    with pytest.raises(InputError, match="energy bins differ"):
        xray.read_pha(folder / "3c273.pi.gz", arf=next((data / "xray/chandra_lowcount").glob("*arf3*")))
    with pytest.raises(InputError, match=r"3c273\.pi\.gz: has no counts in good channels of 500–8000 keV"):
        best(xray.read_pha(folder / "3c273.pi.gz"), band=[500, 8000] * u.keV)
    (folder / "3c273.rmf.gz").write_bytes((folder / "3c273.rmf.gz").read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"3c273\.rmf\.gz: is damaged"):
        xray.read_pha(folder / "3c273.pi.gz")


@pytest.mark.parametrize("statistic", ["wstat", "cstat"])
def test_unlike_epochs_stack_to_the_truth(statistic):
    low, high = RESPONSE.energies
    coarse = replace(
        RESPONSE,
        energies=(low[::2], high[1::2]),
        matrix=(RESPONSE.matrix[:, ::2] + RESPONSE.matrix[:, 1::2]) / 4,
    )
    sky = "powerlaw(gamma=0.7, norm=2e-5)"
    epochs = [
        xray.simulate_spectrum(TRUTH, response, exposure, background=sky, background_area=area, seed=area)
        for response, exposure, area in ((RESPONSE, LONG, 4), (coarse, 3 * LONG, 20))
    ]
    found = best(xray.stack_spectra(epochs), statistic=statistic)
    assert (found["n_h"], found["gamma"], found["norm"] * 1e4) == pytest.approx((0.3, 1.8, 1), rel=0.015)


def test_w_on_single_channels_is_flagged(written):
    for counts, flagged in ((0, True), (5, False)):
        result = xray.fit_spectra(written[1], options=xray.SpectralOptions(min_counts=counts), **QUICK)
        assert ("xray.sparse" in result.flags) == flagged


def test_a_second_solution_that_the_sampler_never_visits_is_flagged(written):
    truth = "powerlaw(gamma=4, norm=1e-4) + powerlaw(gamma=0.5, norm=2e-5)"
    spectrum = xray.simulate_spectrum(truth, RESPONSE, 200 * u.ks)
    swappable = xray.fit_spectra(spectrum, 'powerlaw(name="a") + powerlaw(name="b")', simulations=0)
    assert "a.gamma" in swappable.flags["xray.other_solution"]
    assert not xray.fit_spectra(written[1], simulations=0).flags


def test_cross_calibration_finds_a_wrong_area():
    first, second = (xray.simulate_spectrum(TRUTH, RESPONSE, LONG, seed=seed) for seed in (1, 2))
    found = best([first, replace(second, exposure=second.exposure / 1.1)], cross_calibrate=True)
    assert (found["calibration2"], found["norm"] * 1e4) == pytest.approx((1.1, 1), rel=0.01)


def test_an_undetected_source_gives_limits_that_match_poisson_statistics():
    empty = xray.simulate_spectrum("powerlaw(gamma=2, norm=0)", RESPONSE, 100 * u.ks, background_area=100)
    result = xray.fit_spectra(
        empty, distance=10 * u.Mpc, options=xray.SpectralOptions(min_counts=1), simulations=0
    )
    assert np.isnan(result["xray.gamma"].best) and np.isnan(result["xray.mechanical_power"].best)
    assert result["xray.l_x"].limit == result["xray.norm"].limit == "upper"
    model = f"powerlaw(gamma=2, norm={result['xray.norm'].best})"
    assert 3 < xray.predict_rate(model, RESPONSE, [0.5, 8] * u.keV) * 100 * u.ks < 15
    assert "not detected" in result.flags["xray.unneeded"]


def test_a_component_that_is_not_there_is_a_limit_and_the_rest_is_measured(written):
    model = 'wabs(n_h=0.3) * (powerlaw + cutoffpl(name="extra", gamma=-2, cutoff=0.1))'
    result = xray.fit_spectra(written[1], model, simulations=0)
    assert result["xray.extra.flux"].limit == "upper" and result["xray.flux"].limit is None
    norms = np.linspace(0, 3, 25) * result["xray.extra.norm"].best
    w = np.array([best(written[1], model.replace("0.1)", f"0.1, norm={n})"))["statistic"] for n in norms])
    below = cumulative_trapezoid(np.exp((w.min() - w) / 2), initial=0)
    assert result["xray.extra.norm"].best == pytest.approx(
        np.interp(0.95, below / below[-1], norms), rel=0.15
    )


def test_the_binaries_and_agn_of_pj1053_come_back_from_a_long_exposure(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "xray_pj1053.py"))
    truth, place = example["TRUTH"], example["PLACE"] | {"tables": example["write_torus"](tmp_path)}
    spectrum = xray.simulate_spectrum(example["TEMPLATE"].format(**truth), RESPONSE, 1e9 * u.ks, **place)
    result = xray.fit_spectra(spectrum, example["MODEL"], **place, **QUICK)
    found = [result[f"xray.{name}"].best for name in example["NAMES"]]
    assert found[:3] == pytest.approx(list(truth.values())[:3], rel=0.02)
    assert found[4:6] == pytest.approx(list(truth.values())[4:6], rel=0.05)
    # The AGN in front of it is no part of the target's luminosity.
    assert result["xray.l_x_unabsorbed"].best == pytest.approx(truth["xrb"], rel=0.02)
    assert result["xray.agn.l_x_unabsorbed"].best == pytest.approx(found[5], rel=1e-4)
