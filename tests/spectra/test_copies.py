import numpy as np
import pytest
from astropy import units as u

from popsynth import InputError, Spectrum
from popsynth.core.units import FLAM
from popsynth.spectra import refuse_copies

WAVE = np.arange(1200, 1700, 0.237)
# Lines as sharp as a pixel, which independent observations share.
SOURCE = 1e-15 * (WAVE / 1400) ** -2 * np.random.default_rng(99).uniform(0.5, 1, WAVE.size)


def observe(snr=10, seed=0):
    flux = np.random.default_rng(seed).normal(SOURCE, SOURCE / snr)
    return Spectrum(WAVE * u.AA, flux * FLAM, SOURCE / snr * FLAM, name=f"seed{seed}")


def count(rate, seed):
    counts = np.random.default_rng(seed).poisson(rate, WAVE.size)
    return Spectrum(WAVE * u.AA, (counts - 0.01) * 1e-16 * FLAM, np.sqrt(counts) * 1e-16 * FLAM)


def rounded(values, digits):
    return np.array([float(f"{value:.{digits}g}") for value in values])


def in_janskys(spectrum):
    factor = FLAM.to(u.Jy, 1, u.spectral_density(WAVE * u.AA))
    flux, error = (rounded(factor * each, 4) * u.Jy for each in (spectrum.flux, spectrum.error))
    return Spectrum(rounded(WAVE / 10, 5) * u.nm, flux, error)


COPIES = {
    "same": lambda s: s,
    "a pixel less": lambda s: s.select(np.arange(WAVE.size) != 700),
    "trimmed": lambda s: s.select(slice(300, 500)).scaled(3),
    "few pixels": lambda s: s.select(slice(300, 310)),
    "every other": lambda s: s.select(slice(None, None, 2)).scaled(0.5),
    "dereddened": lambda s: s.dereddened(0.3),
    "normalised": lambda s: s.scaled(1e15).replace(normalised=True),
    "other errors": lambda s: s.replace(error=2 * s.error, flux=rounded(s.flux, 3)),
    "janskys": in_janskys,
}


@pytest.mark.parametrize("kind", COPIES)
@pytest.mark.parametrize("original", [observe(1), observe(30), count(0.3, 0)], ids=["1", "30", "counts"])
def test_a_copy_is_refused(original, kind):
    copy = COPIES[kind](original)
    for one, other in [(original, copy), (copy, original)]:
        with pytest.raises(InputError, match=r"spectrum 3: .* spectrum 1 .*count twice"):
            refuse_copies([one, observe(seed=5), other])


@pytest.mark.parametrize("snr", [0.5, 10, 1000])
def test_independent_observations_pass(snr):
    refuse_copies([observe(snr, seed) for seed in range(4)] + [observe(100 * snr, 9)])
    refuse_copies([observe(snr, seed).select(slice(20)) for seed in range(10)])


@pytest.mark.parametrize("rate", [0.02, 0.2, 2])
def test_independent_counts_pass(rate):
    refuse_copies([count(rate, seed) for seed in range(5)])


def test_complementary_parts_pass():
    whole = observe()
    refuse_copies([whole.select(WAVE < 1400), whole.select(WAVE >= 1400)])
    refuse_copies([whole.select(WAVE < 1450), whole.select(WAVE > 1400)])
    refuse_copies([whole.replace(mask=side == WAVE // 20 % 2) for side in (0, 1)])
    refuse_copies([whole, whole.replace(mask=WAVE > 0)])
