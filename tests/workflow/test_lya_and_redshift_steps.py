import numpy as np
import pytest
from astropy import units as u

import popsynth
from popsynth import InputError, Target
from popsynth.stars import Burst, simulate

Z, WAVE = 0.031, np.arange(1160, 1790, 0.3)
STARS = {"populations": [{"age": [1, 40], "history": "burst"}], "errors": "none"}


@pytest.fixture(scope="module")
def knot():
    stars = simulate([Burst(3.2, 0.008, 1e7, 0.1)], WAVE * u.AA, Z, fwhm=0.7 * u.AA, snr=30)
    wings = np.exp(-4.26e-20 * 1e21 / (WAVE / (1 + Z) - 1215.67) ** 2)
    return [{"path": stars.replace(flux=stars.flux * wings)}]


def test_one_run_finds_the_redshift_the_column_and_the_age(knot):
    result = popsynth.run(Target(redshift="auto", spectrum=knot, lya={}, stars=STARS, wolf_rayet={}))
    assert result.meta["run"]["redshift"] == result["redshift.z"].best == pytest.approx(Z, abs=1e-4)
    assert result["lya.log_nhi"].best == pytest.approx(21, abs=0.04)
    assert result["stars.pop1.age"].best == pytest.approx(3.2, abs=0.15)
    assert result["wolf_rayet.heii_1640.luminosity"].limit == "upper"


@pytest.mark.parametrize("adopt", [False, True])
def test_a_given_redshift_is_replaced_only_when_asked(knot, adopt):
    result = popsynth.run(Target(redshift=0.032, spectrum=knot, redshift_fit={"adopt": adopt}))
    assert result.meta["run"]["redshift"] == pytest.approx(Z if adopt else 0.032, abs=1e-4)


def test_windows_from_the_target(knot):
    windows = {"continuum_windows": [[1140, 1170], [1265, 1290]], "wing_windows": [[1185, 1226]]}
    result = popsynth.run(Target(redshift=Z, spectrum=knot, lya=windows))
    assert result["lya.log_nhi"].best == pytest.approx(21, abs=0.1)


def test_wolf_rayet_features_need_the_stars(knot):
    with pytest.raises(InputError, match=r"\[stars\]"):
        popsynth.run(Target(redshift=Z, spectrum=knot, wolf_rayet={}))


def test_pox_186_from_its_two_archive_files(data, tmp_path):
    files = [str(data / "fuv" / name) for name in ("leid01010_x1dsum.fits", "le9701010_x1dsum.fits")]
    target = tmp_path / "pox186.toml"
    target.write_text(f'redshift = "auto"\nebv_mw = 0.0385\n[[spectrum]]\npath = {files}\n[lya]\n')
    result = popsynth.run(target)
    assert result["redshift.z"].best == pytest.approx(0.0040705, abs=1.5e-4)
    assert result["lya.log_nhi"].limit is None and "lya.partial_covering" in result.notes
