import pytest

from popsynth import InputError
from popsynth.core.lines import ABSORPTION, EMISSION, line
from popsynth.core.medium import vacuum_to_air


def test_names_round_the_wavelength_in_air():
    numbered = [each for each in (EMISSION | ABSORPTION).values() if " " in each.name]
    assert len(numbered) > 100
    for each in numbered:
        assert float(vacuum_to_air(each.wave)) == pytest.approx(float(each.name.split()[-1]), abs=1.01), each


def test_hydrogen_follows_rydberg():
    levels = {"Lyalpha": (1, 2), "Lybeta": (1, 3), "Halpha": (2, 3), "Hbeta": (2, 4), "Pabeta": (3, 5)}
    levels |= {f"H{n}": (2, n) for n in range(8, 19)} | {f"Pa{n}": (3, n) for n in range(8, 17)}
    for name, (low, high) in levels.items():
        assert line(name).wave == pytest.approx(1e8 / 109678.77 / (low**-2 - high**-2), rel=1.5e-5)
        assert line(name).ion == "H I"


def test_doublets_have_strengths_of_two_to_one():
    for strong, weak in (
        ("Si IV 1393", "Si IV 1402"),
        ("C IV 1548", "C IV 1550"),
        ("Na I 5890", "Na I 5896"),
    ):
        assert line(strong).f / line(weak).f == pytest.approx(2, rel=0.02)


def test_an_unknown_line_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'Hbeta'"):
        line("beta")
