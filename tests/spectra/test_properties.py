"""Seeded property tests of the readers and their units."""

import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st

from popsynth import InputError
from popsynth.core.units import FLAM
from popsynth.spectra import read_spectrum

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
WAVE_UNITS = {"": u.AA, "A": u.AA, "nm": u.nm, "µm": u.um, "m": u.m, "Hz": u.Hz, "eV": u.eV}
FLUX_UNITS = {
    "": FLAM,
    "1e-17 erg/s/cm^2/Ang": 1e-17 * FLAM,
    "Jy": u.Jy,
    "mJy": u.mJy,
    "erg/s/cm2/Hz": 1e23 * u.Jy,
    "W m-2 nm-1": u.W / u.m**2 / u.nm,
    "photon/s/cm2/A": u.ph / u.s / u.cm**2 / u.AA,
}


def truth(seed):
    random = np.random.default_rng(seed)
    count = random.integers(3, 40)
    wave = random.uniform(1000, 20000) + np.cumsum(random.uniform(0.1, 3, count))
    error = 10 ** random.uniform(-20, -13) * random.uniform(1, 2, count)
    return wave, error * random.normal(5, 5, count), error


@seeded
@given(
    seed=st.integers(0, 2**32),
    separator=st.sampled_from([",", ", ", ";", "\t", "  ", "|"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    above=st.sampled_from(["", "#", "# ", "Haro 11, knot C\n\n", "# z = 0.02\n", "\ufeff"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    wave_unit=st.sampled_from(list(WAVE_UNITS)),
    flux_unit=st.sampled_from(list(FLUX_UNITS)),
    spread=st.sampled_from([("error", 1), ("variance", 2), ("ivar", -2)]),
    order=st.permutations(range(3)),
    compress=st.booleans(),
)
def test_any_way_of_saving_gives_the_same_spectrum(
    tmp_path_factory, seed, separator, ending, above, case, wave_unit, flux_unit, spread, order, compress
):
    wave, flux, error = truth(seed)
    factor = FLAM.to(u.Unit(FLUX_UNITS[flux_unit]), np.ones(wave.size), u.spectral_density(wave * u.AA))
    columns = [
        u.AA.to(WAVE_UNITS[wave_unit], wave, u.spectral()),
        flux * factor,
        (error * factor) ** spread[1],
    ]
    names = [
        case(n) + f" [{x}]" * bool(x) for n, x in (("wave", wave_unit), ("flux", flux_unit), (spread[0], ""))
    ]
    rows = [names, *np.random.default_rng(seed).permutation(np.transpose(columns)).tolist()]
    content = (above + ending.join(separator.join(str(row[i]) for i in order) for row in rows)).encode()
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes(gzip.compress(content) if compress else content)
    spectrum = read_spectrum(path)
    np.testing.assert_allclose([spectrum.wave, spectrum.flux, spectrum.error], [wave, flux, error], rtol=1e-9)
    assert not spectrum.mask.any()


@pytest.mark.parametrize("suffix", [".csv", ".ecsv", ".fits"])
@settings(seeded, max_examples=60)
@given(
    place=st.floats(0, 1),
    length=st.integers(0, 30),
    insert=st.sampled_from([b"", b"x", b",", b"\n", b'"', b" 1 ", b"\xff", b"nan", None]),
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, suffix, place, length, insert):
    wave, flux, error = truth(1)
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    Table({"wave": wave * u.AA, "flux": flux * FLAM, "err": error * FLAM}).write(path, overwrite=True)
    content = path.read_bytes()
    start = int(place * len(content))
    path.write_bytes(content[:start] + (b"" if insert is None else insert + content[start + length :]))
    try:
        spectrum = read_spectrum(path)
    except InputError as refusal:
        assert path.name in str(refusal)
    else:
        assert np.isfinite([spectrum.wave, spectrum.flux, spectrum.error]).all()
        assert np.all(np.diff(spectrum.wave) > 0)
