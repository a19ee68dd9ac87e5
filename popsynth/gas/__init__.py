"""Emission lines, nebular diagnostics and interstellar absorption."""

from popsynth.gas.absorption import measure_absorption
from popsynth.gas.diagnostics import diagnose_gas
from popsynth.gas.fit import fit_lines
from popsynth.gas.line_model import LineModel
from popsynth.gas.maps import fit_maps, write_maps
from popsynth.gas.simulate import GasComponent, haro11_gas, simulate_lines

__all__ = [
    "GasComponent",
    "LineModel",
    "diagnose_gas",
    "fit_lines",
    "fit_maps",
    "haro11_gas",
    "measure_absorption",
    "simulate_lines",
    "write_maps",
]
