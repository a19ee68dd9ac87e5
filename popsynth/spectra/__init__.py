"""From archive files to a spectrum that is ready to fit."""

from popsynth.spectra import instruments
from popsynth.spectra.binning import rebin

__all__ = ["instruments", "rebin"]
