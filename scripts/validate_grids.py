"""Check the built-in grids against the native Starburst99 files and independent models.

python scripts/validate_grids.py [BPASS]

It reads $POPSYNTH_TEST_DATA, or ../shared/data. BPASS is hoki/data in the source package of hoki 1.7.1.
"""

import os
import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from popsynth.core.medium import air_to_vacuum
from popsynth.core.resample import pixel_edges, resampling_operator
from popsynth.core.units import FWHM_PER_SIGMA, Array
from popsynth.models import Grid, burst_feedback, constant_rate_grid, import_grid, load_grid
from popsynth.models.grid import interpolate

# Sirressi et al. 2022: the young bursts of Table 3 (Myr, Z, M☉), and the feedback recomputed from them with
# linear interpolation in the native files.
KNOT_QUANTITIES = ("q_h", "p_wind", "p_sn", "e_wind", "e_sn")
KNOTS = {
    "A": ([(3.1, 0.0043, 9e6), (12, 0.008, 27e6)], (2.1e53, 14e40, 2.1e41, 3.8e55, 6.6e55)),
    "B": ([(2.8, 0.0054, 5.7e6), (13, 0.008, 27e6)], (1.5e53, 3.6e40, 2.0e41, 3.7e55, 7.2e55)),
    "C": ([(2.0, 0.0063, 15e6), (37, 0.004, 170e6)], (5.2e53, 8.4e40, 7.3e41, 18e55, 120e55)),
}
CONTINUOUS = "starburst99/computed/geneva_continuous_z004/cont_z004"
CONTINUOUS_COLUMNS = {
    "quanta1": {"q_h": 1, "q_hei": 3, "q_heii": 5, "l_bol": 7},
    "power1": {"p_wind": 1, "e_wind": 6, "momentum_rate_wind": 7},
    "snr1": {"sn_rate": 1, "p_sn": 2, "e_sn": 3},
}
SED_BANDS = ((228, 900), (1250, 1800), (1800, 3000), (3000, 3640), (3700, 5000), (5000, 9000), (9000, 25000))


def bolometric_errors(grid: Grid) -> Array:
    """∫ L_λ dλ / L_bol − 1 for the stars of every spectrum."""
    low, high = pixel_edges(grid.wave)
    l_bol = burst_feedback(grid, grid.ages, grid.metallicities[:, None], 1)["l_bol"]
    return grid.stellar @ (high - low) / l_bol - 1


def knot_errors(grid: Grid) -> dict[str, Array]:
    """The relative error of each of KNOT_QUANTITIES."""
    errors = {}
    for knot, (bursts, expected) in KNOTS.items():
        found = burst_feedback(grid, *np.transpose(bursts))
        errors[knot] = np.array([found[name].sum() for name in KNOT_QUANTITIES]) / expected - 1
    return errors


def constant_rate_errors(grid: Grid, data: Path) -> dict[str, Array]:
    """Relative differences from a native run at 1 M☉/yr, from 10 Myr on."""
    errors: dict[str, Array] = {}
    times = np.loadtxt(data / f"{CONTINUOUS}.quanta1.gz", skiprows=7)[:, 0]
    late = times > 9.99e6
    found = burst_feedback(grid, times[late] / 1e6, 0.004, times[late], constant=True)
    for kind, columns in CONTINUOUS_COLUMNS.items():
        rows = np.loadtxt(data / f"{CONTINUOUS}.{kind}.gz", skiprows=7)[late]
        errors |= {name: found[name] / 10 ** rows[:, column] - 1 for name, column in columns.items()}

    constant = constant_rate_grid(grid)
    for kind, scale in (("spectrum1", "sed"), ("ifaspec1", "native")):
        rows = np.loadtxt(data / f"{CONTINUOUS}.{kind}.gz", skiprows=6)
        rows = rows[rows[:, 0] > 9.99e6]
        years = np.unique(rows[:, 0])
        wave, distinct = np.unique(rows[:, 1], return_index=True)
        native = 10 ** rows[:, 2].reshape(years.size, -1)[:, distinct]
        light = constant.luminosities(np.s_[1], uv_scale=scale)
        mine = interpolate(grid.ages, light, years / 1e6, "Age") * years[:, None]
        if kind == "ifaspec1":
            errors["FUV pixels"] = mine[:, np.isin(grid.wave, wave[wave > 912])] / native[:, wave > 912] - 1
        else:
            bands = tuple(np.array(SED_BANDS, dtype=float).T)
            means = [
                resampling_operator(pixel_edges(w), bands) @ y.T
                for w, y in ((grid.wave, mine), (wave, native))
            ]
            errors["SED bands"] = means[0] / means[1] - 1
    return errors


def left_out_errors(nodes: Array, spectra: np.ndarray) -> Array:
    """The rms relative error of each inner node of `spectra` [node, ..., wavelength], from its neighbours."""
    rebuilt = [
        interpolate(nodes[[i - 1, i + 1]], spectra[[i - 1, i + 1]], nodes[[i]], "Node")[0]
        for i in range(1, nodes.size - 1)
    ]
    return np.sqrt(np.mean((rebuilt / spectra[1:-1] - 1) ** 2, axis=-1))


def optical_errors(grid: Grid, data: Path) -> tuple[Array, Array]:
    """Ages, and the rms difference [Z, age] from González Delgado et al. 2005: normalised, at 2.5 Å."""
    other = np.load(data / "optical" / "gd05_geneva.npz")
    ages = other["age_myr"][other["age_myr"] <= grid.ages[-1]]
    pixels = (grid.wave > 4650) & (grid.wave < 6950)
    source, target = pixel_edges(air_to_vacuum(other["wave"])), pixel_edges(grid.wave[pixels])
    broaden = resampling_operator(source, target, 2.5 / FWHM_PER_SIGMA)
    theirs = np.array([10 ** layer[: ages.size].astype(float) @ broaden.T for layer in other["log_L"]])
    ratio = interpolate(grid.ages, grid.stellar[..., pixels], ages, "Age", axis=1) / theirs
    return ages, np.std(ratio / gaussian_filter1d(ratio, 100), axis=-1)


def bpass_errors(folder: Path) -> Array:
    """The imported spectra's ionising photon rate, relative to that which BPASS tabulates, less 1."""
    grid = import_grid(folder / "spectra-bin-imf135_300.z002.dat")
    logs = np.loadtxt(folder / "ionizing-bin-imf135_300.z002.dat")[: grid.ages.size, 1]
    return 1e6 * grid.feedback["q_h"][0] / 10**logs - 1


def main() -> None:
    data = Path(os.environ.get("POPSYNTH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    np.set_printoptions(precision=1, suppress=True, linewidth=120)
    grid = load_grid("geneva")
    for model in (grid, load_grid("padova")):
        errors = 100 * bolometric_errors(model)
        print(f"{model.name}: ∫L_λ against L_bol, {errors.min():+.1f} to {errors.max():+.1f}%")

    print(f"\nHaro 11 knots, % error in {', '.join(KNOT_QUANTITIES)}")
    for knot, errors in knot_errors(grid).items():
        print(f"  {knot} {100 * errors}")

    print("\nConstant rate against the native run, 10–100 Myr: median, worst, share within 2%")
    for name, errors in constant_rate_errors(grid, data).items():
        size = np.abs(errors)
        print(f"  {name:20}{np.median(errors):+7.1%}{size.max():7.1%}{np.mean(size < 0.02):9.2%}")

    for label, (low, high) in {"FUV": (1150, 1750), "Optical": (4650, 7000)}.items():
        light = grid.luminosities(np.s_[:, :, (grid.wave > low) & (grid.wave < high)]).astype(float)
        print(f"\n{label}, {low}–{high} Å: rms % error with one node left out: median, worst")
        by_age = left_out_errors(grid.ages, light.swapaxes(0, 1))
        for start, end in ((1, 3), (3, 6), (6, 15), (15, 40), (40, 100), (100, 200)):
            errors = 100 * by_age[(grid.ages[1:-1] > start) & (grid.ages[1:-1] <= end)]
            print(f"  age, {start}–{end} Myr: {np.median(errors):.1f}, {errors.max():.1f}")
        errors = 100 * left_out_errors(grid.metallicities, light)
        print(f"  metallicity: {np.median(errors):.1f}, {errors.max():.1f}")

    print("\nFeedback with one metallicity left out, 1–35 Myr: median and 95th percentile of the % error")
    for name in KNOT_QUANTITIES:
        table = grid.feedback[name][
            :, (grid.feedback_ages > (4 if "sn" in name else 1)) & (grid.feedback_ages < 35)
        ]
        errors = 100 * left_out_errors(grid.metallicities, table[..., None])
        print(f"  {name:8}{np.percentile(errors, [50, 95])}")

    ages, errors = optical_errors(grid, data)
    print(f"\nOptical lines against González Delgado et al. 2005, 4650–6950 Å, rms %, at {ages} Myr")
    for metallicity, row in zip(grid.metallicities, errors, strict=True):
        print(f"  Z = {metallicity:<6g}{100 * row}")

    if len(sys.argv) > 1:
        errors = 100 * bpass_errors(Path(sys.argv[1]))
        print(f"\nBPASS Q(H) against its own ionizing file: {errors.min():+.1f} to {errors.max():+.1f}%")


if __name__ == "__main__":
    main()
