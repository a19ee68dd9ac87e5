"""The built-in cluster model and Yggdrasil's files."""

import gzip

import numpy as np
import pytest
from astropy import units as u

from popsynth import InputError
from popsynth.clusters import ClusterModel
from popsynth.clusters.model import ClusterSEDs
from popsynth.core.attenuation import dust_k
from popsynth.models import burst_feedback, load_grid, write_grid
from popsynth.models.filters import load_filter
from popsynth.models.nebular import nebular_lines
from popsynth.models.yggdrasil import import_yggdrasil

CLEAR = np.zeros(1)


@pytest.fixture(scope="module")
def native_table(data):
    return next((data / "yggdrasil").glob("Z=*"))


def write_spectra(folder, metallicity, fraction, ages=(1.0, 10.0, 100.0)):
    """Stars flat in F_λ and fading as 1/age, with Hα in one bin."""
    wave, text = (
        np.arange(1000.0, 12000.0, 10.0),
        "Mass available for star formation (Msolar): 1.00000e+006\n",
    )
    for age in ages:
        flux = 1e37 / age * (1 + 100 * metallicity) + fraction * 1e39 / age * (wave == 6570)
        text += (
            f"\nAge (Myr): {age:e}\nGas mass converted into stars at current age: 1.00000e+006\n"
            f"Stellar mass (Msolar) at current age: {1e6 - 2e3 * age:e}\n"
            f"Wavelength data points: {wave.size}\n"
            "Wavelength unit: AA\nEnergy unit: erg\nWavelength (AA)   Flux (erg s^-1 AA^-1)\n"
        )
        text += "".join(f"{w} {f:e}\n" for w, f in zip(wave, flux, strict=True))
    path = folder / f"Z={metallicity}_kroupa_IMF_fcov_{fraction}_SFR_inst_Spectra"
    path.write_text(text)
    return path


@pytest.mark.parametrize("redshift", [0, 0.025])
def test_the_built_in_grid_matches_yggdrasil(native_table, redshift):
    theirs, ours = ClusterModel(native_table), ClusterModel(metallicity=0.02, covering_fraction=1)
    bands, ages = theirs.loaded_grid.meta["bands"][1:11], theirs.loaded_grid.ages[1:34]
    tables = [ClusterSEDs(model, bands, 10 * u.Mpc, redshift).table(ages, CLEAR) for model in (ours, theirs)]
    assert (ages[0], ages[-1]) == pytest.approx((1.01, 1007))
    assert np.abs(tables[0] - tables[1]).max() < 0.15


def test_a_magnitude_table_keeps_its_numbers_through_a_grid_file(native_table, tmp_path):
    write_grid(import_yggdrasil(native_table), tmp_path / "grid.h5")
    rows = np.loadtxt(native_table, skiprows=1)
    for redshift, distance in ((0, 10 * u.pc), (0.1, 10 ** (38.259 / 5 + 1) * u.pc)):  # H0 = 72, Ωm = 0.27
        seds = ClusterSEDs(
            ClusterModel(tmp_path / "grid.h5"), ["wfc3_uvis_f275w", "acs_wfc_f814w"], distance, redshift
        )
        wanted = rows[rows[:, 0] == redshift]
        assert seds.table(wanted[:, 1] / 1e6, CLEAR)[:, 0] - 15 == pytest.approx(wanted[:, [5, 14]], abs=2e-3)
    assert seds.feedback(np.array([2.0]))["q_h"] == burst_feedback(load_grid("padova"), 2, 0.02, 1)["q_h"]


def test_a_magnitude_table_refuses_what_it_lacks(native_table, tmp_path):
    with pytest.raises(InputError, match="no magnitudes in wfc3_uvis_f555w"):
        ClusterSEDs(ClusterModel(native_table), ["wfc3_uvis_f555w"], 1 * u.Mpc)
    with pytest.raises(InputError, match="only covering fraction 1"):
        ClusterSEDs(ClusterModel(native_table, covering_fraction=0.5), ["acs_wfc_f555w"], 1 * u.Mpc)
    cut = tmp_path / native_table.stem
    cut.write_bytes(gzip.decompress(native_table.read_bytes())[:100_000])
    with pytest.raises(InputError, match="cut off"):
        import_yggdrasil(cut)


def test_the_native_spectra_layout(data):
    grid = import_yggdrasil(next((data / "yggdrasil").glob("EXCERPT_two*")))
    assert (grid.metallicities.tolist(), grid.meta["covering_fraction"]) == ([0.004], 0.5)
    assert grid.ages == pytest.approx([0.01, 3036])
    assert grid.stellar[0, 0, 3] == pytest.approx(1.58760670e33)
    assert grid.feedback["mass_returned"][0] == pytest.approx([0, 0.239])


def test_stars_and_gas_are_attenuated_apart_before_the_integral(tmp_path):
    paths = [write_spectra(tmp_path, z, f) for z in (0.004, 0.016) for f in (0, 0.5)]
    band = load_filter("wfc3_uvis_f606w")
    seds = ClusterSEDs(ClusterModel(paths, metallicity=0.008, covering_fraction=0.3), [band], 10 * u.pc)
    stars = 2e31 * 10 ** (-0.4 * 0.7 * dust_k("calzetti00", band.wave))
    line = 0.3 * 1e34 * 10 ** (-0.4 * 0.7 / 0.44 * dust_k("ccm89", 6570.0))
    photons = np.trapezoid(stars * band.throughput * band.wave, band.wave)
    photons += line * 6570 * np.interp(6570, band.wave, band.throughput)
    f_nu = (
        photons / np.trapezoid(band.throughput * 2.998e18 / band.wave, band.wave) / (4 * np.pi * 3.0857e19**2)
    )
    assert seds.table(np.ones(1), np.array([0.7])).item() == pytest.approx(
        -2.5 * np.log10(f_nu) - 48.6, abs=1e-3
    )


def test_bad_sets_of_spectra(tmp_path):
    path = write_spectra(tmp_path, 0.004, 0.5)
    with pytest.raises(InputError, match="do not make a grid"):
        import_yggdrasil([path, write_spectra(tmp_path, 0.02, 1)])
    path.write_text(path.read_text()[:-4])
    with pytest.raises(InputError, match="cut off"):
        import_yggdrasil(path)
    with pytest.raises(InputError, match="only its name"):
        import_yggdrasil(path.rename(tmp_path / "model.txt"))


def test_h_alpha_matches_yggdrasil(data):
    wave, flux = np.loadtxt(next((data / "yggdrasil").glob("EXCERPT_halpha*")), unpack=True)
    grid = load_grid("padova")
    lines, luminosities = nebular_lines(np.array([0.01]), 0.004, 0.5e6 * grid.feedback["q_h"][1, :1])
    theirs = (flux.max() - np.median(flux)) * np.gradient(wave)[flux.argmax()]
    assert luminosities[0, np.abs(lines - 6564.6).argmin()] == pytest.approx(theirs, rel=0.08)


def test_a_narrow_band_sees_h_alpha_only_at_its_redshift():
    colours = [
        np.diff(
            ClusterSEDs(ClusterModel(), ["wfc3_uvis_f665n", "acs_wfc_f550m"], 1 * u.Mpc, z).table(
                np.full(1, 2), CLEAR
            )
        )
        for z in (0.0206, 0.04)
    ]
    assert colours[0] > 2.5
    assert abs(colours[1]) < 0.5
