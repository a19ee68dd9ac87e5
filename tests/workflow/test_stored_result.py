"""Results of format 1 must stay readable, so never write simulated_format_1.h5 again.

It is popsynth 0.1.0's fit, with 40 Monte Carlo refits, of a simulated FUV spectrum: 10⁷ M☉ at 3 Myr and
10⁸ M☉ at 15 Myr, with Z = 0.008. To keep it small, `stars/model` was cut to 1200–1650 Å.
"""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy import units as u

import popsynth
from popsynth import InputError
from popsynth.feedback import stellar_feedback

STORED = Path(__file__).with_name("simulated_format_1.h5")


@pytest.fixture(scope="module")
def result():
    return popsynth.read_result(STORED)


def test_it_opens_whole_and_agrees_with_plain_h5py(result):
    datasets = {}
    with h5py.File(STORED) as file:
        assert file.attrs["format_version"] == 1
        file.visititems(lambda name, item: datasets.update({name: item} if hasattr(item, "shape") else {}))
        assert all("unit" in dataset.attrs for dataset in datasets.values())
        for name in ("contents", "meta", "flags"):
            json.loads(datasets.pop(name)[()])
        for name, estimate in result.items():
            dataset = datasets.pop(f"estimates/{name}")
            np.testing.assert_array_equal(estimate.samples, dataset[()])
            assert (estimate.best, estimate.median) == (dataset.attrs["best"], dataset.attrs["median"])
            assert estimate.unit == dataset.attrs["unit"]
        for name, array in result.arrays.items():
            np.testing.assert_array_equal(np.asarray(array), datasets.pop(name)[()])
    assert not datasets
    assert result["feedback.q_h"].samples.size == 40
    assert result["stars.pop1.age"].median == pytest.approx(3, abs=0.1)
    assert result["stars.pop1.mass"].median == pytest.approx(1e7, rel=0.1)
    assert not any(STORED.with_name(name).exists() for name in result.meta["run"]["inputs"])
    assert not re.search(r'"(/|[A-Z]:\\)', json.dumps(result.meta))  # no absolute path


def test_a_result_without_notes_keeps_its_flags(result, tmp_path):
    assert result.notes == {}
    flags = {"gas.bpt": "BPT class: total star-forming."}
    (result | popsynth.Result(flags=flags)).write(tmp_path / "r.h5")
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        del file["notes"]
    again = popsynth.read_result(tmp_path / "r.h5")
    assert (again.flags, again.notes) == (flags, {})


def test_it_gives_its_figures_and_a_report(result, tmp_path):
    assert {"spectrum1_data", "stars_fit", "stars_wind_lines", "feedback_history"} <= set(
        popsynth.plot(result)
    )
    popsynth.report(STORED, tmp_path / "report.html", figures=False)
    assert "Simulated knot" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["q_h", "p_wind", "p_sn", "e_wind", "e_sn"])
def test_it_gives_feedback_under_another_age_cut(result, name):
    for cut, stored in {40: f"feedback.{name}", 10: f"feedback.pop1.{name}"}.items():
        found = stellar_feedback(result, cut * u.Myr)[f"feedback.{name}"]
        np.testing.assert_allclose(
            [found.best, *found.samples], [result[stored].best, *result[stored].samples]
        )
    assert result[f"feedback.pop2.{name}"].best > 0


def test_a_newer_format_is_named(tmp_path):
    with h5py.File(shutil.copyfile(STORED, tmp_path / "new.h5"), "r+") as file:
        file.attrs["format_version"] = 2
        del file["contents"]
    with pytest.raises(InputError, match=r"new\.h5: has format 2.*Upgrade"):
        popsynth.read_result(tmp_path / "new.h5")


@pytest.mark.parametrize("damage", ["empty", "cut off", "a sample", "a setting"])
def test_damage_is_named(result, tmp_path, damage):
    whole, sample = STORED.read_bytes(), result["stars.pop2.mass"].samples[0].tobytes()
    damaged = {
        "empty": b"",
        "cut off": whole[:-100],
        "a sample": whole.replace(sample, bytes(8)),
        "a setting": whole.replace(b'"redshift": 0.02', b'"redshift": 0.03'),
    }
    (tmp_path / "bad.h5").write_bytes(damaged[damage])
    with pytest.raises(InputError, match=r"bad\.h5: is damaged"):
        popsynth.read_result(tmp_path / "bad.h5")


def test_a_folder_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        popsynth.read_result(tmp_path)
