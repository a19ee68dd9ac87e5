import shutil

import h5py
import numpy as np
import pytest
from astropy import units as u
from astropy.table import MaskedColumn, Table

from popsynth import Estimate, InputError, Result, read_result
from popsynth.core.estimate import derive
from popsynth.models import load_grid
from popsynth.models.grid_file import grids_folder


def gaussian(mean, sigma, unit, seed=0):
    return Estimate(mean, np.random.default_rng(seed).normal(mean, sigma, 20000), unit)


def test_errors_propagate_as_the_textbook_says():
    speed = derive(lambda d, t: d / t, gaussian(10, 0.3, "km"), gaussian(2, 0.08, "s", 1), unit="m/s")
    assert speed.best == 5000
    assert (speed.high - speed.low) / 2 == pytest.approx(5000 * 0.05, rel=0.03)


def test_limits_follow_the_formula():
    density = Estimate(10, unit="cm-3", limit="upper")
    assert derive(lambda n: 1 / n, density, unit="cm3").limit == "lower"
    assert derive(lambda n: 2 * n, density, unit="cm-3").limit == "upper"
    both = derive(lambda a, b: a / b, density, Estimate(3, unit="cm-3", limit="upper"))
    assert np.isnan(both.best)
    assert both.summary()["best"] is None


@pytest.fixture
def result():
    table = Table({"id": ["α <b>", "x"], "age": [1.5, 2] * u.Myr, "m": MaskedColumn([1.0, 2], mask=[0, 1])})
    return Result(
        {"b.q": gaussian(1e53, 1e52, "1/s"), "a.n": Estimate(10, unit="cm-3", limit="upper", note="floor")},
        {"a/flux": np.arange(3.0) * u.Unit("1e-17 erg/s"), "a/mask": np.array([True, False])},
        {"a/table": table, "a/empty": table[:0]},
        {"a": {"bounds": np.array([1, 2]), "radius": 5 * u.pc}},
        {"a.flag": "Read me."},
        {"a.note": "Å <b> was assumed."},
    )


def test_a_result_survives_its_file(result, tmp_path):
    result.write(tmp_path / "r.h5")
    again = read_result(tmp_path / "r.h5")
    assert list(again.summary().items()) == list(result.summary().items())
    assert again["a.n"].note == "floor"
    assert np.all(again.arrays["a/flux"] == result.arrays["a/flux"])
    assert again.arrays["a/mask"].dtype == bool
    assert list(again.tables["a/table"]["id"]) == ["α <b>", "x"]
    assert list(again.tables["a/table"]["m"].mask) == [False, True]
    assert (again.meta, again.flags) == ({"a": {"bounds": [1, 2], "radius": "5.0 pc"}}, result.flags)
    assert again.notes == (Result() | result).notes == {"a.note": "Å <b> was assumed."}
    assert Table.read(tmp_path / "r.h5", path="a/table")["age"].unit == u.Myr
    with h5py.File(tmp_path / "r.h5") as file:
        bare = []
        file.visititems(
            lambda n, x: bare.append(n) if hasattr(x, "shape") and "unit" not in x.attrs else None
        )
    assert not bare


def test_files_are_guarded(result, tmp_path):
    path = tmp_path / "r.h5"
    result.write(path)
    with pytest.raises(InputError, match="already exists"):
        result.write(path)
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + b"x" * 8 + whole[middle + 8 :]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_result(path)
    result.write(path, overwrite=True)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="Upgrade"):
        read_result(path)
    assert [p.name for p in tmp_path.iterdir()] == ["r.h5"]


def test_logarithmic_units_convert_as_values_and_not_by_a_factor():
    column = Estimate(19.35, [19.0, 20.0], u.dex(u.cm**-2)).to(u.cm**-2)
    assert column.best == pytest.approx(10**19.35)
    np.testing.assert_allclose(column.samples, [1e19, 1e20])
    faint = Estimate(3631e-10, unit=u.Jy, limit="upper").to(u.ABmag)
    assert (faint.best, faint.limit) == (pytest.approx(25, abs=1e-3), "lower")


def test_a_result_and_a_grid_open_while_h5py_has_them_open(tmp_path):
    Result({"a.b": Estimate(2.0)}).write(tmp_path / "r.h5")
    shutil.copy(grids_folder() / "padova.h5", tmp_path / "g.h5")
    with h5py.File(tmp_path / "r.h5"), h5py.File(tmp_path / "g.h5"):
        assert read_result(tmp_path / "r.h5")["a.b"].best == 2
        assert load_grid(tmp_path / "g.h5").ages.size == 108
