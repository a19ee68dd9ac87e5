"""What the steps of one run hand to each other."""

from dataclasses import dataclass, field
from pathlib import Path

from astropy import units as u

from popsynth.core.distance import luminosity_distance
from popsynth.core.result import Result
from popsynth.core.spectrum import Spectrum


@dataclass
class RunState:
    """Each step reads this, and returns a Result that `run` adds to `result`."""

    name: str
    redshift: float
    given_distance: u.Quantity | None = None
    ebv_mw: float = 0.0
    magnification: float = 1.0  # of a gravitational lens: divide luminosities and masses by it
    seed: int = 0
    # On their own pixels, without Milky Way reddening, with only bad pixels and the user's ranges masked.
    # They are not divided by the magnification. [lya] replaces the one that it rectifies.
    spectra: list[Spectrum] = field(default_factory=list)
    # After [stars]: its best model on the pixels of each spectrum, masked where the grid has none.
    continua: list[Spectrum] = field(default_factory=list)
    result: Result = field(default_factory=Result)
    # Add here any file read that no Path in the settings names, such as a response found through a header.
    files_read: list[Path] = field(default_factory=list)

    @property
    def distance(self) -> u.Quantity:
        """The luminosity distance. Ask only where it is needed: a nearby target may have none."""
        return luminosity_distance(self.redshift, self.given_distance)
