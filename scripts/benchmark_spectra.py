"""Time reading, rebinning, coaddition and cube extraction against specutils and photutils, in CPU time.

It writes a simulated 3 GB cube to a temporary folder; `--cube-gb` changes the size.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"

import numpy as np  # noqa: E402
from astropy import units as u  # noqa: E402

from popsynth import Spectrum  # noqa: E402
from popsynth.core.units import FLAM  # noqa: E402
from popsynth.spectra import coadd, extract_spectrum, open_cube, read_spectrum, rebin  # noqa: E402
from popsynth.spectra.simulated_files import write_muse_cube, write_x1dsum  # noqa: E402

CENTRE = (9.22, -33.555)
POSITION = (9.22003, -33.55504)
PLANES = 3681
PEER_MAX_PIXELS = 30_000  # specutils takes minutes beyond


def seconds(job: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def noisy(pixels: int, seed: int) -> Spectrum:
    wave = 1150 + 0.003 * seed + 0.01 * np.arange(pixels)
    flux = np.random.default_rng(seed).normal(1e-14, 2e-15, pixels)
    return Spectrum(wave * u.AA, flux * FLAM, np.full(pixels, 2e-15) * FLAM)


def row(job: str, ours: float, theirs: float | None, pixels: int) -> None:
    peer = "| | |" if theirs is None else f"| {1e3 * theirs:.0f} | {theirs / ours:.1f} |"
    print(f"| {job} | {pixels:,} | {1e3 * ours:.2f} | {1e9 * ours / pixels:.0f} {peer}")


def resample(pixels: int) -> None:
    from specutils.manipulation import FluxConservingResampler

    parts, resampler = [noisy(pixels, seed) for seed in range(4)], FluxConservingResampler()
    theirs = [part.to_specutils() for part in parts] if pixels <= PEER_MAX_PIXELS else []
    bins = rebin(parts[0], 0.4).wave * u.AA
    peer = seconds(lambda: resampler(theirs[0], bins), 2) if theirs else None
    row("Rebin to 0.4 Å", seconds(lambda: rebin(parts[0], 0.4), 5), peer, pixels)
    # The peer only resamples three exposures to the first one's pixels, and does not add them.
    grid = parts[0].wave * u.AA
    peer = seconds(lambda: [resampler(each, grid) for each in theirs[1:]], 1) if theirs else None
    row("Coadd four exposures", seconds(lambda: coadd(parts)), peer, pixels)


def read(folder: Path) -> None:
    import specutils
    from astropy.table import Table

    text, x1d = folder / "spectrum.txt", folder / "a_x1dsum.fits"
    for pixels in (50_000, 500_000):
        spectrum = noisy(pixels, 0)
        columns = np.transpose([spectrum.wave, spectrum.flux, spectrum.error])
        np.savetxt(text, columns, fmt="%.8e", header="wave flux error")
        peer = seconds(lambda: Table.read(text, format="ascii"), 2)
        row("Read text (peer: astropy's table only)", seconds(lambda: read_spectrum(text), 2), peer, pixels)
    write_x1dsum(x1d, noisy(50_000, 0), "G130M", 2000 * u.s)
    peer = seconds(lambda: specutils.Spectrum.read(x1d, format="HST/COS"))
    row(
        "Read an x1dsum, rescale and coadd (peer: read only)",
        seconds(lambda: read_spectrum(x1d)),
        peer,
        32768,
    )


def extract(path: str, tool: str) -> None:
    """Run in a process of its own, to measure its peak memory."""
    from astropy.coordinates import SkyCoord
    from astropy.io import fits
    from astropy.wcs import WCS

    def with_photutils() -> np.ndarray:
        with fits.open(path) as hdus:
            circle = CircularAperture(WCS(hdus[1].header).celestial.world_to_pixel(position), 1.25 / 0.2)
            mask = circle.to_mask(method="exact")
            box = (slice(None), *mask.get_overlap_slices(hdus[1].shape[1:])[0])
            np.sum(hdus["STAT"].data[box] * mask.data**2, axis=(1, 2))
            return 1e-20 * np.sum(hdus["DATA"].data[box] * mask.data, axis=(1, 2))

    def with_popsynth() -> np.ndarray:
        return extract_spectrum(open_cube(path), position, vignetting=False).flux

    if tool == "photutils":
        from photutils.aperture import CircularAperture
    position, job = SkyCoord(*POSITION, unit="deg"), with_photutils if tool == "photutils" else with_popsynth
    flux, spent = job(), seconds(job)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps({"flux": flux.tolist(), "seconds": spent, "mb": int(peak.split()[1]) / 1024}))


def cube(path: Path, gigabytes: float) -> None:
    side = math.ceil(math.sqrt(gigabytes * 1e9 / (8 * PLANES)))
    wave = np.arange(4600.0, 9400)
    source = (CENTRE, Spectrum(wave * u.AA, np.full(wave.size, 1e-15) * FLAM), 0.8 * u.arcsec)
    write_muse_cube(path, [source], CENTRE, (PLANES, side, side), 1e-19 * FLAM)
    print(f"\nA 1.25″ aperture in a simulated cube of {path.stat().st_size / 1e9:.2f} GB:")
    fluxes = []
    for tool in ("popsynth", "photutils"):
        output = subprocess.check_output([sys.executable, __file__, "--extract", str(path), tool])
        found = json.loads(output)
        fluxes.append(np.array(found["flux"]))
        print(f"  {tool}: {found['seconds']:.3f} s, peak memory of the process {found['mb']:.0f} MB")
    print(f"  largest relative difference: {np.abs(fluxes[0] / fluxes[1] - 1).max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cube-gb", type=float, default=3.0)
    parser.add_argument("--extract", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.extract:
        extract(*arguments.extract)
        return
    print("| Job | Pixels | popsynth (ms) | ns a pixel | Peer (ms) | Ratio |\n|---|---|---|---|---|---|")
    for pixels in (3_000, 30_000, 300_000):
        resample(pixels)
    with tempfile.TemporaryDirectory() as folder:
        read(Path(folder))
        cube(Path(folder) / "cube.fits", arguments.cube_gb)


if __name__ == "__main__":
    main()
