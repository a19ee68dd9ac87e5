"""CPU time of the cluster fit, against a NumPy loop that finds only each cluster's best grid point."""

import resource
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from astropy import units as u
from threadpoolctl import threadpool_limits

from popsynth import clusters
from popsynth.clusters.model import ClusterSEDs
from popsynth.clusters.simulate import HARO11_BANDS
from popsynth.core.units import Array

HARO11 = 88.5 * u.Mpc, 0.0206
FIVE_BANDS = ("wfc3_uvis_f275w", "wfc3_uvis_f336w", "acs_wfc_f435w", "acs_wfc_f555w", "acs_wfc_f814w")


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def plain_loop(table: Array, magnitudes: Array, errors: Array) -> list[np.intp]:
    """The least χ² on a table of [grid point, band], with the mass solved for."""
    best = []
    for mags, weights in zip(magnitudes, errors**-2, strict=True):
        residuals = mags - table
        best.append(np.argmin(residuals**2 @ weights - (residuals @ weights) ** 2 / weights.sum()))
    return best


def catalogue(count: int, bands: tuple[str, ...], depth: float = np.inf) -> clusters.Catalogue:
    truth = clusters.draw_clusters(count, age=(1, 1000) * u.Myr, ebv=(0, 0.6))
    return clusters.simulate_catalogue(truth, *HARO11, bands=bands, error=0.07, depth=depth)


def main() -> None:
    for bands in (FIVE_BANDS, HARO11_BANDS):
        seds = ClusterSEDs(clusters.ClusterModel(), bands, *HARO11)
        table = seds.table(np.geomspace(1, 14000, 106), np.linspace(0, 1.5, 151)).reshape(-1, len(bands))
        few = catalogue(1000, bands)
        loop = seconds(partial(plain_loop, table, few.magnitudes, few.errors)) / len(few)
        print(f"{len(bands)} bands. NumPy loop on 106 ages × 151 reddenings: {1e6 * loop:.0f} µs a cluster")
        print(
            f"  fit_clusters on {seds.axes()[0].size} ages × 151 reddenings, set-up and percentiles included:"
        )
        for count, depth in ((1000, np.inf), (10_000, np.inf), (100_000, np.inf), (10_000, 27.0)):
            data = catalogue(count, bands, depth)
            took = seconds(
                partial(clusters.fit_clusters, data, *HARO11), 1 if count > 10_000 or depth < np.inf else 3
            )
            limits = f", {np.isfinite(data.limits).any(axis=1).mean():.0%} with upper limits" * (
                depth < np.inf
            )
            print(
                f"  {count:7} clusters{limits}: {took:.3f} s, "
                f"{1e6 * took / count:.0f} µs each, {loop * count / took:.1f}× the loop's speed"
            )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")

    for size, count in ((1024, 500), (3240, 5000)):
        truth = clusters.draw_clusters(count)
        truth["x"], truth["y"] = np.random.default_rng(0).uniform(0, size - 1, (2, count))
        images = clusters.simulate_field(truth, *HARO11, bands=FIVE_BANDS, shape=(size, size), depth=27.5)
        took = seconds(partial(clusters.measure_clusters, images), 1)
        print(f"Photometry of {count} clusters in five images of {size}² pixels: {took:.2f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
