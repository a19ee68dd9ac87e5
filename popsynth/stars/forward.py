"""The one forward model: from the grid's nodes to observed pixels.

F(λ) = Σ_p M_p · S(age_p, Z_p; λ/(1+z)) · exp(−c·k·E_p) · μ / (4π D_L² (1+z)), with c = 0.4 ln 10.
"""

from dataclasses import dataclass

import numpy as np
from astropy import units as u
from scipy.sparse import csr_array

from popsynth.core.attenuation import TAU_PER_MAG, dust_k
from popsynth.core.distance import luminosity_distance, sphere_area
from popsynth.core.errors import InputError
from popsynth.core.resample import Edges, pixel_edges, resampling_operator
from popsynth.core.spectrum import Spectrum
from popsynth.core.units import C_KMS, FWHM_PER_SIGMA, Array
from popsynth.stars.library import Library


@dataclass(frozen=True)
class Kinematics:
    """The stars' velocity from the target's redshift (km/s), and their broadening's variance (km²/s²)."""

    velocity: float = 0.0
    variance: float = 0.0


AT_REST = Kinematics()


def dilution(redshift: float, distance: u.Quantity | None, magnification: float) -> float:
    """Observed flux density over rest-frame luminosity density, in 1/cm²."""
    if not 0 < magnification < np.inf:
        raise InputError(f"magnification is {magnification}. Give a positive number.")
    return magnification / (sphere_area(luminosity_distance(redshift, distance)) * (1 + redshift))


def instrument_operator(
    wave: Array, fwhm: Array, spectrum: Spectrum, redshift: float, kinematics: Kinematics
) -> tuple[csr_array, slice]:
    """What takes a rest-frame model of resolution `fwhm` to the pixels of `spectrum`, and the part it reads.

    The model is broadened by the difference in resolution, and by the stars' own broadening.
    """
    stretch = (1 + redshift) * (1 + kinematics.velocity / C_KMS)
    rest = spectrum.wave / stretch
    low, high = pixel_edges(wave)
    variance = kinematics.variance * (rest / C_KMS) ** 2
    if spectrum.fwhm is not None:
        variance += ((spectrum.fwhm / stretch) ** 2 - np.interp(rest, wave, fwhm) ** 2) / FWHM_PER_SIGMA**2
    pixels: Edges = spectrum.edges[0] / stretch, spectrum.edges[1] / stretch
    # Smooth the steps of model pixels that are much wider than the data's.
    steps = 0.4 * np.maximum(np.interp(rest, wave, high - low) - 1.5 * (pixels[1] - pixels[0]), 0)
    sigma = np.sqrt(np.maximum(variance, steps**2))
    reach = 5 * sigma.max()
    part = slice(np.searchsorted(high, pixels[0][0] - reach), np.searchsorted(low, pixels[1][-1] + reach))
    return resampling_operator((low[part], high[part]), pixels, sigma), part


@dataclass(frozen=True, eq=False)
class ForwardModel:
    """A library seen at one redshift and distance."""

    library: Library
    redshift: float
    dilution: float

    def optical_depth(self, wave: Array) -> Array:
        """c·k at observed wavelengths: the optical depth per magnitude of E(B−V)."""
        return TAU_PER_MAG * dust_k(self.library.model.attenuation, wave / (1 + self.redshift))

    def templates(self, spectrum: Spectrum, kinematics: Kinematics = AT_REST) -> Array:
        """[pixel, template]: flux density per solar mass, without dust."""
        columns = []
        for block in self.library.blocks:
            operator, part = instrument_operator(
                block.grid.wave, block.grid.fwhm, spectrum, self.redshift, kinematics
            )
            columns.append((operator * self.dilution) @ self.library.luminosities(block, part))
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def rest_spectra(self, physical: Array, masses: Array, owners: np.ndarray | None = None) -> "RestSpectra":
        """Each population's light, given its components: see `Library.corners`."""
        library = self.library
        index, weight = library.corners(physical, owners)
        owners = np.arange(library.count) if owners is None else owners
        spectra, ebv = [], []
        for p, block in enumerate(library.block_of):
            own = owners == p
            age, metals = np.divmod(index[own].ravel() - block.offset, block.shape[1])
            nodes = (metals + block.metallicities.start, age + block.ages.start)
            light = block.grid.luminosities(nodes, library.model.covering_fraction, library.model.uv_scale)
            spectra.append(block.per_mass * self.dilution * (masses[own, None] * weight[own]).ravel() @ light)
            ebv.append(physical[own, 2][0])
        return RestSpectra(self, spectra, np.array(ebv))


@dataclass(frozen=True, eq=False)
class RestSpectra:
    """Each population's flux density on its grid's own pixels, and the reddening still to be applied."""

    forward: ForwardModel
    spectra: list[Array]
    ebv: Array

    def observe(self, spectrum: Spectrum, kinematics: Kinematics = AT_REST) -> Array:
        """[population, pixel]: the flux density of each on the pixels of `spectrum`."""
        library, redshift = self.forward.library, self.forward.redshift
        operators = {
            block: instrument_operator(block.grid.wave, block.grid.fwhm, spectrum, redshift, kinematics)
            for block in library.blocks
        }
        rows = [
            operators[block][0] @ light[operators[block][1]]
            for block, light in zip(library.block_of, self.spectra, strict=True)
        ]
        return np.array(rows) * np.exp(-np.outer(self.ebv, self.forward.optical_depth(spectrum.wave)))
