import extinction
import numpy as np
import pytest
from astropy import units as u
from hypothesis import given, settings
from hypothesis import strategies as st

from popsynth import InputError, Spectrum
from popsynth.core.attenuation import LAW_NAMES, DustCurve, dust_k
from popsynth.core.medium import air_to_vacuum, vacuum_to_air
from popsynth.core.resample import pixel_edges, resampling_operator
from popsynth.core.units import FLAM

seeded = settings(derandomize=True, deadline=None, max_examples=25)


@seeded
@given(st.sampled_from(["AA", "nm", "um", "Hz"]), st.sampled_from(["Jy", "W/(m2 nm)"]), st.booleans())
def test_units_and_order_change_nothing(wave_unit, flux_unit, descending):
    wave = np.linspace(1200, 7000, 50)[:: -1 if descending else 1] * u.AA
    flux = (1e-17 * wave.value / 1000 * FLAM).to(flux_unit, u.spectral_density(wave))
    spectrum = Spectrum(wave.to(wave_unit, u.spectral()), flux, flux / 10, fwhm=300 * u.km / u.s)
    np.testing.assert_allclose(spectrum.wave, np.linspace(1200, 7000, 50))
    np.testing.assert_allclose(spectrum.flux, 1e-20 * spectrum.wave)
    np.testing.assert_allclose(spectrum.error, 1e-21 * spectrum.wave)
    np.testing.assert_allclose(spectrum.fwhm, spectrum.wave / 999.308, rtol=1e-6)


def test_bad_pixels_are_masked():
    spectrum = Spectrum([1200, 1201, 1202, np.nan] * u.AA, [1, np.nan, 1, 1], [1, 1, 0, 1])
    assert list(spectrum.mask) == [False, True, True]
    assert spectrum.normalised


@pytest.mark.parametrize(
    ("wave", "message"),
    [([1200, 1201], "unit"), ([0.12, 0.13] * u.AA, "implausible"), ([1, 1] * u.um, "repeats")],
)
def test_bad_wavelengths_are_refused(wave, message):
    with pytest.raises(InputError, match=message):
        Spectrum(wave, [1, 1], [1, 1])


def test_air_and_vacuum_of_known_lines():
    np.testing.assert_allclose(
        air_to_vacuum([1548.2, 5006.843, 6562.801]), [1548.2, 5008.240, 6564.614], atol=2e-3
    )
    assert vacuum_to_air(air_to_vacuum(4000.0)) == pytest.approx(4000, abs=1e-7)


@seeded
@given(st.integers(0, 1000), st.floats(0, 2))
def test_resampling_conserves_flux_on_uneven_pixels(seed, sigma):
    rng = np.random.default_rng(seed)
    source = pixel_edges(1300 + np.cumsum(rng.uniform(0.1, 0.2, 300)))
    target = pixel_edges(1280 + np.cumsum(rng.uniform(0.3, 0.6, 250)))
    flux = rng.uniform(0, 1, 300)
    binned = resampling_operator(source, target, sigma) @ flux
    assert binned @ (target[1] - target[0]) == pytest.approx(flux @ (source[1] - source[0]), rel=1e-5)


def test_broadening_adds_in_quadrature():
    wave = np.arange(1290, 1310, 0.01)
    line = resampling_operator(pixel_edges(wave), pixel_edges(wave), 0.4) @ np.exp(
        -((wave - 1300) ** 2) / 0.18
    )
    np.testing.assert_allclose(line, 0.6 * np.exp(-((wave - 1300) ** 2) / 0.5), atol=1e-4)


def test_a_gap_is_not_a_wide_pixel():
    low, high = pixel_edges(np.array([1.0, 2, 3, 20, 21, 22]))
    np.testing.assert_allclose(high - low, 1)


def test_calzetti_matches_another_library():
    wave = np.geomspace(1200, 22000, 200)
    np.testing.assert_allclose(dust_k("calzetti00", wave), extinction.calzetti00(wave, 4.05, 4.05), rtol=1e-6)


@pytest.mark.parametrize(("law", "r_v"), list(zip(LAW_NAMES, [4.05, 2.505, 2.74, 3.41, 3.1], strict=True)))
def test_laws_have_their_published_r_v_and_no_jumps(law, r_v):
    assert dust_k(law, 5500.0) == pytest.approx(r_v, rel=0.02)
    k = dust_k(law, np.geomspace(912, 50000, 5000))
    assert np.all(k > 0)
    assert np.abs(np.diff(k)).max() < 0.11


def test_a_users_curve_is_not_extended():
    curve = DustCurve([100, 200] * u.nm, [10, 5])
    assert dust_k(curve, 4000 / 3) == pytest.approx(7.5)
    with pytest.raises(InputError, match="covers 1000–2000"):
        dust_k(curve, 2500.0)
