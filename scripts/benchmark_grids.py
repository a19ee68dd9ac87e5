"""Time loading, importing and using grids, in CPU seconds on one thread.

The peer for importing is numpy.genfromtxt on the same files, which only parses them.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from popsynth.models import burst_feedback, constant_rate_grid, import_grid, load_grid


def report(label: str, job: Callable[[], object]) -> None:
    start = time.process_time()
    job()
    print(f"{label:48}{time.process_time() - start:8.3f} s")


def main() -> None:
    data = Path(os.environ.get("POPSYNTH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    for name in ("geneva", "padova"):
        report(f"Load {name}", partial(load_grid, name))
    grid = load_grid("geneva")
    report("Constant-rate grid", partial(constant_rate_grid, grid))
    for count in (10**4, 10**5):
        ages, metallicities = np.geomspace((1, 0.001), (200, 0.04), count).T
        report(f"All feedback of {count:,} bursts", partial(burst_feedback, grid, ages, metallicities, 1e6))

    runs = sorted((data / "starburst99" / "computed").glob("geneva_z*"))
    import_grid(data / "starburst99" / "others" / "v7_web_2022")  # so that no module's import is timed
    report("Import one Starburst99 run", partial(import_grid, runs[0]))
    files = [file for file in runs[0].glob("*.gz") if "ewidth" not in file.name]
    report("Parse that run with numpy.genfromtxt", lambda: [np.genfromtxt(f, skip_header=7) for f in files])
    report("Import five runs", partial(import_grid, runs))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
