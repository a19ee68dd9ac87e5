"""What an emission-line fit assumes: its lines, components and test."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from astropy import units as u

from popsynth.core.errors import InputError, unknown_name
from popsynth.core.lines import EMISSION, Line
from popsynth.core.units import value_in

KMS = u.km / u.s
FLUX = u.erg / (u.s * u.cm**2)

# He I 5016 and 6678 lie in the wings of [O III] and [S II], and would pass for gas in motion.
DEFAULT_LINES = (
    *("[O II] 3726", "[O II] 3729", "Hgamma", "[O III] 4363", "Hbeta", "[O III] 4959", "[O III] 5007"),
    *("He I 5016", "[N II] 6548", "Halpha", "[N II] 6583", "He I 6678", "[S II] 6716", "[S II] 6731"),
)
# Lines from one upper level: the weaker, the stronger, and their flux ratio in PyNeb's atomic data.
DOUBLETS = {"oiii_4959": ("oiii_5007", 1 / 2.984), "nii_6548": ("nii_6583", 1 / 2.942)}
COMPONENT_NAMES = {1: ("narrow",), 2: ("narrow", "broad"), 3: ("narrow", "intermediate", "broad")}
MAX_LINES = 100


def line_key(name: str) -> str:
    """A line's name within result names: "[O III] 5007" is oiii_5007."""
    ion, _, wavelength = name.rpartition(" ")
    return "_".join(re.sub(r"\W", "", part, flags=re.ASCII).lower() for part in (ion, wavelength) if part)


@dataclass(frozen=True)
class LineModel:
    """The settings of a line fit. None of them is a starting value.

    add_lines    names from `core.lines.EMISSION`, or `Line(name, rest vacuum ångströms)`
    omit_lines   default lines to leave out; mask the data too if one lies near a fitted line
    components   the most Gaussians to try, 1 to 3. Each is kept only if it passes the test.
    kinematics   "joint", or the one line that sets them, such as "[O III] 4959"
    false_alarm  the accepted chance of keeping a component that is not there
    window       how far to either side of each line the data are used
    tie_doublets whether [O III] 4959, 5007 and [N II] 6548, 6583 keep their atomic ratios
    constraints  lmfit's, by parameter: an expression, a value to fix, or a dict of `min` and `max`
    """

    add_lines: Sequence[str | Line] = ()
    omit_lines: Sequence[str] = ()
    components: int = 2
    kinematics: str = "joint"
    false_alarm: float = 0.003
    window: u.Quantity = field(default_factory=lambda: 2000 * KMS)
    tie_doublets: bool = True
    constraints: Mapping[str, str | float | Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.components not in COMPONENT_NAMES:
            raise InputError(f"components is {self.components}. Give 1, 2 or 3.")
        if not 0 < self.false_alarm <= 1:
            raise InputError(f"false_alarm is {self.false_alarm}. Give a probability above 0.")
        if not 300 <= self.window_kms <= 20000:
            raise InputError(f"window is {self.window}. Give 300 to 20000 km/s.")
        if len(self.add_lines) > MAX_LINES:
            raise InputError(f"add_lines has {len(self.add_lines)} lines. Give at most {MAX_LINES}.")
        for name in set(self.omit_lines) - set(DEFAULT_LINES):
            raise InputError(f"omit_lines: {unknown_name('line', name, DEFAULT_LINES)}")
        if self.kinematics not in (choices := ["joint", *(line.name for line in self.lines.values())]):
            raise InputError(f"kinematics: {unknown_name('line', self.kinematics, choices)}")

    @property
    def window_kms(self) -> float:
        """`window` as a plain number."""
        return float(value_in(self.window, KMS, "window"))

    @property
    def lines(self) -> dict[str, Line]:
        """The lines to look for, by key, from blue to red."""
        chosen = [_line(line) for line in (*DEFAULT_LINES, *self.add_lines) if line not in self.omit_lines]
        by_key = {line_key(line.name): line for line in chosen}
        return dict(sorted(by_key.items(), key=lambda item: item[1].wave))

    @property
    def ties(self) -> dict[str, tuple[str, float]]:
        """The doublets that are tied, as in DOUBLETS."""
        return DOUBLETS if self.tie_doublets else {}

    def describe(self) -> dict[str, Any]:
        """The resolved settings, as plain data."""
        return {
            "lines": {line.name: line.wave for line in self.lines.values()},
            "components": self.components,
            "kinematics": self.kinematics,
            "false_alarm": self.false_alarm,
            "window": f"{self.window_kms:g} km / s",
            "tie_doublets": self.tie_doublets,
            "constraints": dict(self.constraints),
        }


def _line(line: str | Line) -> Line:
    if isinstance(line, str):
        if line not in EMISSION:
            raise InputError(f"add_lines: {unknown_name('emission line', line, EMISSION)}")
        return EMISSION[line]
    if not (line_key(line.name)[:1].isalpha() and 0 < line.wave < float("inf")):
        raise InputError(
            f"add_lines: give {line} a name that starts with a letter, and a positive wavelength."
        )
    return line
