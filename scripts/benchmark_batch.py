"""Time a batch of simulated knots on one core and on two, locally and on a local dask cluster.

These are wall times, so the machine must be idle. They include starting the workers (for dask, their
imports but not the cluster) and writing the summary. Memory is that of the whole process tree.
"""

import argparse
import logging
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import LocalCluster

import popsynth
from popsynth.workflow.demo import write_demo


def write_knots(folder: Path, count: int, errors: str) -> list[Path]:
    """Knot B, with new noise each time."""
    targets = []
    for seed in range(count):
        inputs = write_demo(folder / f"inputs{seed}", seed=seed, errors=errors)
        targets.append(folder / f"knot{seed:04}.toml")
        targets[-1].write_text(f'extends = "{inputs.as_posix()}"\n')
    return targets


def measure(label: str, targets: list[Path], output: Path, **where: Any) -> tuple[float, Any]:
    """Run one batch, print its time and memory, and return the time and the summary."""
    megabytes, done = [], threading.Event()

    def watch() -> None:
        me = psutil.Process()
        while not done.wait(1):
            try:
                megabytes.append(sum(p.memory_info().rss for p in [me, *me.children(recursive=True)]) / 1e6)
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    summary = popsynth.batch(targets, output, **where)
    seconds = time.perf_counter() - start
    done.set()
    peaks = " ".join(f"{max(part, default=0):.0f}" for part in np.array_split(megabytes, 4))
    fitted = np.sum(summary["status"] == "fitted")
    print(f"{label:16}{seconds:8.1f} s  {fitted} fitted; peak MB in each quarter of the run: {peaks}")
    shutil.rmtree(output)
    return seconds, summary


def main(count: int, errors: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        targets, output = write_knots(Path(scratch), count, errors), Path(scratch) / "results"
        popsynth.run(targets[0])  # compiles, if this machine has not yet
        print(f'{count} knots, errors = "{errors}"')
        runs = [measure(f"{jobs} local", targets, output, jobs=jobs) for jobs in (1, 2)]
        for workers in (1, 2):
            with LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
            ) as cluster:
                runs.append(measure(f"{workers} on dask", targets, output, scheduler=cluster))
    times, summaries = zip(*runs, strict=True)
    print(f"Two cores against one: {times[0] / times[1]:.2f}× locally, {times[2] / times[3]:.2f}× on dask")
    same = all(summary.as_array().tolist() == summaries[0].as_array().tolist() for summary in summaries)
    print(f"Identical numbers in all four: {same}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--errors", default="none", choices=("none", "monte-carlo", "posterior"))
    main(**vars(parser.parse_args()))
