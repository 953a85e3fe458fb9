"""`make bench-gps`: GPS fits on the working tree, beside the linear fit of BASE. See docs/speed.md."""

import json
import pickle
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks import commands
from tests.benchmarks.commands import ROOT

PAIRS = 5
BASE_STD = 10  # Metres. The Poisson likelihood of ed6b03e needs one, and takes no times.


def porto(folder):
    """Plain frames and arrays, which any release can read."""
    import osmnx

    from umaxent_bench.bench.datasets.drives import read_porto

    city = read_porto(Path(folder))
    nodes, links = osmnx.graph_to_gdfs(osmnx.load_graphml(city.files[0]))
    return links, nodes, city.features, city.trips


def town():
    links, nodes, log = (
        pd.read_csv(ROOT / f"examples/town/{name}.csv", index_col=0) for name in ("links", "nodes", "fixes")
    )
    return links, nodes, ["length", "main", "u_turn"], [fixes[["x", "y"]] for _, fixes in log.groupby("trip")]


def jittered(trips, copies):
    """Copies that are moved by about two metres each, so that no two are alike."""
    rng = np.random.default_rng(0)
    return [trip + rng.normal(size=trip.shape) * [2e-5, 2e-5, 0] for _ in range(copies) for trip in trips]


def timed_fit(ub, job):
    links, nodes, features, trips = job["data"]
    city = ub.network(links, nodes)
    features = city.turns[features] if isinstance(features, list) else features
    is_new = hasattr(ub, "split_trips")
    trips = trips if is_new else [trip.to_numpy()[:, :2] for trip in trips]
    gps = ub.GPS(job.get("std") or (None if is_new else BASE_STD))
    options = {"prior_std": 5}
    ub.fit_routes(city, features, trips[:3], gps, tol=1e3, **options)  # Loads the kernels.
    if job.get("effects"):
        options |= {"kinds": 2, "terms": {"link": ub.Effects("to"), "turn": ub.Effects("from", "to")}}
    times = []
    for _ in range(job.get("repeats", 1)):
        began = time.perf_counter()
        fit = ub.fit_routes(city, features, trips, gps, **options)
        times.append(time.perf_counter() - began)
    assert fit.converged
    return min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measured(tree, **job):
    """Return the seconds and the peak gigabytes, in a process of its own."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(pickle.dumps(job))
        file.flush()
        return json.loads(commands.output_in(tree, "-m", "tests.benchmarks.gps_speed", "--in", file.name))


def main():
    ref = commands.option("BASE") or "HEAD"
    base, new = commands.base_and_working_tree()
    before, now = (measured(tree, data=town(), std=15, repeats=7)[0] for tree in (base, new))
    print(f"examples/town: {before:.3g} s at {ref}, {now:.3g} s now; {before / now:.3g}x", flush=True)
    data = porto(sys.argv[1])
    pairs = [[measured(tree, data=data) for tree in (base, new)] for _ in range(PAIRS)]
    ratios = [now[0] / then[0] for then, now in pairs]
    (before, _), (linear, memory) = np.median(pairs, axis=0)
    print(
        f"Porto, linear: {before:.3g} s at {ref}, {linear:.3g} s now; {np.median(ratios):.3g} times as long "
        f"({min(ratios):.3g} to {max(ratios):.3g})",
        flush=True,
    )
    more, more_memory = measured(new, data=(*data[:3], jittered(data[3], 10)))
    print(
        f"Ten times Porto's trips: {more / linear:.3g} times as long, and {more_memory:.2f} GB against "
        f"{memory:.2f}",
        flush=True,
    )
    rich = measured(new, data=data, effects=True)[0]
    print(f"Porto, with effects and two kinds: {rich:.3g} s now; {before / rich:.3g}x that linear fit")


if __name__ == "__main__" and sys.argv[1] != "--in":
    commands.run(main)
elif __name__ == "__main__":
    import umaxent_bench

    warnings.simplefilter("ignore")  # A raw log always loses something.
    print(json.dumps(timed_fit(umaxent_bench, pickle.loads(Path(sys.argv[2]).read_bytes()))))
