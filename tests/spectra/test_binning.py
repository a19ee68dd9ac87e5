"""Rebinning and coaddition, with seeded property tests."""

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given, settings
from hypothesis import strategies as st

from popsynth import InputError, Spectrum
from popsynth.spectra import coadd, rebin

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
seeds = st.integers(0, 2**32)


def flat(wave, error=1.0, flux=5.0, **keys):
    return Spectrum(wave * u.AA, np.full(wave.size, flux), np.full(wave.size, error), **keys)


def uneven(seed, masked=0.0):
    random = np.random.default_rng(seed)
    steps = random.uniform(0.7, 1.3, random.integers(5, 400)) * random.uniform(0.01, 0.3)
    steps[steps.size // 2] += random.choice([0, 20])  # a gap
    flux, error = random.normal(5, 2, steps.size), random.uniform(0.5, 2, steps.size)
    mask = (random.random(steps.size) < masked) & (np.arange(steps.size) > 0)
    return Spectrum(
        (1200 + random.uniform(0, 20) + np.cumsum(steps)) * u.AA, flux, error, mask, fwhm=0.2 * u.AA
    )


def integral(spectrum):
    width = np.diff(spectrum.edges, axis=0)[0]
    return width @ spectrum.flux, np.linalg.norm(width * spectrum.error), width.sum()


@seeded
@given(seeds, st.floats(0.005, 50))
def test_rebinning_conserves_flux_variance_and_coverage(seed, width):
    spectrum = uneven(seed)
    bins = rebin(spectrum, width)
    assert integral(bins) == pytest.approx(integral(spectrum), rel=1e-8)
    assert np.all(bins.edges[0][1:] > bins.edges[1][:-1] - 1e-9)
    np.testing.assert_allclose(bins.fwhm, 0.2)


@seeded
@given(seeds, st.floats(0.005, 5), st.floats(0, 0.9))
def test_garbage_under_the_mask_changes_nothing(seed, width, share):
    spectrum = uneven(seed, share)
    spoiled = spectrum.replace(
        flux=np.where(spectrum.mask, 1e30, spectrum.flux), error=np.where(spectrum.mask, 1e-9, spectrum.error)
    )
    other = uneven(seed + 1, share)
    for operation in (lambda s: rebin(s, width), lambda s: coadd([s, other])):
        clean, dirty = operation(spectrum), operation(spoiled)
        np.testing.assert_array_equal(clean.mask, dirty.mask)
        for key in ("wave", "flux", "error"):
            np.testing.assert_array_equal(getattr(clean, key)[~clean.mask], getattr(dirty, key)[~clean.mask])


@seeded
@given(st.lists(seeds, min_size=2, max_size=5))
def test_coadds_of_a_constant_are_constant_on_ordered_pixels(several):
    spectra = [uneven(seed, 0.2) for seed in several]
    whole = coadd([spectrum.replace(flux=np.full(spectrum.wave.size, 3.0)) for spectrum in spectra])
    low, high = whole.edges
    np.testing.assert_allclose(whole.flux[~whole.mask], 3)
    assert np.all(high > low) and np.all(low[1:] > high[:-1] - 1e-9)
    for spectrum in spectra:
        assert not whole.mask[np.searchsorted(high, spectrum.wave[~spectrum.mask])].any()


def test_merging_n_pixels_divides_the_error_by_root_n():
    bins = rebin(flat(np.arange(1200, 1300, 0.025)), 0.04 * u.nm)
    assert bins.wave.size == 250
    np.testing.assert_allclose(bins.error, 0.25)


def test_wide_pixels_stay_and_bad_widths_are_refused():
    spectrum = flat(np.arange(1200, 1300, 0.3))
    assert rebin(spectrum, 0.4) is spectrum
    with pytest.raises(InputError, match="positive"):
        rebin(spectrum, 0)


def test_rebinning_against_specutils():
    from specutils.manipulation import FluxConservingResampler

    wave = np.arange(1200, 1220, 0.05)
    spectrum = Spectrum(wave * u.AA, np.random.default_rng(0).normal(size=wave.size), np.ones(wave.size))
    bins = rebin(spectrum, 0.4)
    theirs = FluxConservingResampler()(spectrum.to_specutils(), bins.wave * u.AA)
    np.testing.assert_allclose(bins.flux[1:-1], theirs.flux.value[1:-1], atol=1e-9)


def test_coadding_shifted_pixels_keeps_a_lines_flux_and_centre():
    def observe(wave, error):
        return Spectrum(wave * u.AA, np.exp(-0.5 * ((wave - 1400) / 0.3) ** 2), np.full(wave.size, error))

    whole = coadd([observe(np.arange(1380, 1410, 0.05), 1), observe(np.arange(1390.013, 1420, 0.061), 2)])
    assert integral(whole)[0] == pytest.approx(0.3 * np.sqrt(2 * np.pi), rel=1e-6)
    assert np.average(whole.wave, weights=whole.flux) == pytest.approx(1400, abs=1e-4)


def test_errors_of_a_binned_coadd_are_right():
    random = np.random.default_rng(1)
    grids = [(np.arange(1300, 1700, 0.01), 1.0), (np.arange(1300.004, 1700, 0.012), 2.0)]
    parts = [Spectrum(w * u.AA, random.normal(0, e, w.size), np.full(w.size, e)) for w, e in grids]
    bins = rebin(coadd(parts), 0.396)
    assert np.std(bins.flux / bins.error) == pytest.approx(1, abs=0.06)
    assert np.median(bins.error) == pytest.approx((39.6 / 1 + 33 / 4) ** -0.5, rel=1e-3)


def test_calibrated_and_normalised_spectra_are_not_coadded():
    spectrum = flat(np.arange(1200.0, 1300))
    with pytest.raises(InputError, match="only one is flux-calibrated"):
        coadd([spectrum, spectrum.replace(normalised=False)])
