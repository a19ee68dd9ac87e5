import numpy as np
import pytest
from astropy.table import Table

from popsynth import InputError
from popsynth.core.resample import pixel_edges
from popsynth.models.filters import AB_ZERO, ab_magnitude, encircled_energy, filter_names, load_filter

WAVE = np.arange(900.0, 60000.0, 1.0)
EDGES = pixel_edges(WAVE)
FLAT = AB_ZERO * 2.99792458e18 / WAVE**2  # AB magnitude 0


def magnitude(band, flux):
    return float(ab_magnitude(load_filter(band).weights(EDGES) @ flux))


def test_a_source_flat_in_f_nu_has_the_same_magnitude_in_every_space_band():
    names = [name for name in filter_names() if name.startswith(("acs", "wfc3", "wfpc2", "jwst_f1"))]
    names = [name for name in names if load_filter(name).wave[-1] < WAVE[-1]]
    assert len(names) > 80
    assert [magnitude(name, FLAT) for name in names] == pytest.approx([0] * len(names), abs=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("sdss_g", "sdss_g0"), ("GALEX_FUV", "galex_FUV"), ("nircam_f200w", "jwst_f200w")]
)
def test_magnitudes_match_sedpy(ours, theirs):
    from sedpy.observate import Filter

    flux = 1e-15 * (WAVE / 5000) ** 1.5 * (1 + 0.3 * np.sin(WAVE / 90))
    assert magnitude(ours, flux) == pytest.approx(Filter(theirs).ab_mag(WAVE, flux), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "file", "vega_to_ab"),
    [("wfc3_uvis_f438w", "wfc3_uvis_F438W.dat", -0.154), ("wfc3_uvis_f665n", "wfc3_uvis_F665N.dat", 0.243)],
)
def test_rebuilt_curves_match_the_real_systems(data, name, file, vega_to_ab):
    flux = WAVE**3.0 * (1 + 100 * (np.abs(WAVE - 6700) < 2))
    assert magnitude(name, flux) == pytest.approx(magnitude(data / "filters" / file, flux), abs=0.005)
    assert load_filter(name).vega_to_ab == pytest.approx(vega_to_ab, abs=0.015)


def test_the_approximate_curve_is_within_its_stated_error(data):
    for slope in (-3.0, 0.0, 3.0):
        real = magnitude(data / "filters" / "acs_sbc_F140LP.dat.gz", WAVE**slope)
        assert (
            abs(magnitude("acs_sbc_f140lp", WAVE**slope) - real) < load_filter("acs_sbc_f140lp").extra_error
        )


def test_a_line_weighs_as_much_as_a_thin_pixel():
    band = load_filter("wfc3_uvis_f665n")
    assert band.line_weights(np.array([6700.0]))[0] / band.weights(EDGES)[WAVE == 6700][0] == pytest.approx(
        1, 1e-3
    )


def test_users_curves(data, tmp_path):
    ramp = load_filter(data / "filters" / "acs_wfc1_fr656n_6500_C770_thru_ref.fits.gz")
    assert ramp.pivot == pytest.approx(6500, abs=5)
    (tmp_path / "nm.csv").write_text("wave [nm],T\n600,0\n550,80\n500,0\n")
    assert load_filter(tmp_path / "nm.csv").pivot == pytest.approx(5500, abs=10)
    (tmp_path / "microns.txt").write_text("0.5 0\n0.55 1\n0.6 0\n")
    with pytest.raises(InputError, match=r"microns\.txt.*implausible"):
        load_filter(tmp_path / "microns.txt")


def test_refusals():
    with pytest.raises(InputError, match="name the camera"):
        load_filter("F555W")
    with pytest.raises(InputError, match="of this band"):
        load_filter("sdss_u").weights(pixel_edges(np.arange(3700.0, 9000.0)))


def test_encircled_energies_match_the_newer_uvis_table(data):
    table = Table.read(data / "filters" / "wfc3uvis2_aper_007_syn.csv")
    for band in ("F275W", "F438W", "F555W", "F665N", "F814W"):
        row = table[table["FILTER"] == band][0]
        found = encircled_energy(load_filter(f"wfc3_uvis_{band}"), np.array([0.2, 0.4, 0.79]))
        assert found == pytest.approx([row["APER#0.20"], row["APER#0.40"], row["APER#0.79"]], abs=0.035)
