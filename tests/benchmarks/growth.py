"""How one evaluation of the likelihood and its gradient grows, one large whole fit, and the cliffs.

Each size runs in a process of its own. Memory is the most that Python, NumPy and Numba held at
once, beyond the validated input.
"""

import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import umaxent_bench as ub
from tests.benchmarks import cliffs, commands, problems

OUT = Path(__file__).resolve().parents[2] / "results" / "growth"
SWEEPS = {
    "Trajectories": ("12 states, horizon 10", [10**power for power in range(2, 7)]),
    "States": ("sparse grid, horizon 32, 100 trajectories", [side * side for side in (10, 32, 100, 317)]),
    "States, by GPS": (
        "a Gaussian, horizon 32, 100 trajectories",
        [side * side for side in (10, 32, 100, 317)],
    ),
    "Horizon": ("12 states, 1,024 trajectories", [10, 100, 1000, 10000]),
}


def problem(sweep, size):
    if sweep.startswith("States"):
        moves, start, features, channel = problems.large_world(side := round(size**0.5))
        channel = channel if sweep == "States" else ub.Gaussian(problems.cell_places(side), 1.0)
        mdp = ub.MDP(moves, start, horizon=32)
        return mdp, ub.simulate(mdp, features.sum(axis=1) / 4, 100, channel, seed=0).observations, channel
    model, _, _, pings = (
        problems.small_world(size) if sweep == "Trajectories" else problems.small_world(1024, size)
    )
    return ub.MDP(model.transitions, model.start, horizon=model.horizon), pings, model.channel


def measure(sweep, size):
    mdp, pings, channel = problem(sweep, size)
    estimation = ub.fit_irl(mdp, pings, channel, prior_std=2, tol=1e9)._training.problem
    objective, weights, times = estimation.objective(), np.sin(np.arange(mdp.n_states)) / 4, []
    objective.evaluate(weights)
    while sum(times) < 1 or len(times) < 3:
        began = time.perf_counter()
        objective.evaluate(weights)
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    estimation.objective().evaluate(weights)
    return {
        "sweep": sweep,
        "size": size,
        "seconds": np.median(times),
        "megabytes": tracemalloc.get_traced_memory()[1] / 1e6,
    }


def large_fit():
    moves, start, features, channel = problems.large_world(100)
    truth = np.array([0.1, -0.05, 0.02, 0.08])
    pings = problems.sample_large_world(moves, start, features @ truth, channel, 100, 1000)
    began = time.perf_counter()
    fit = ub.fit_irl(ub.MDP(moves, start, features, horizon=100), pings, channel, prior_std=2)
    return {
        "converged": fit.converged,
        "iterations": fit.iterations,
        "seconds": time.perf_counter() - began,
        "largest_weight_error": np.abs(fit.weights - truth).max(),
        "peak_resident_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,  # Linux's unit.
    }


def plot(table):
    figure = Figure((14, 6), layout="constrained")
    for (top, bottom), (sweep, (title, _)) in zip(
        figure.subplots(2, len(SWEEPS), sharex="col").T, SWEEPS.items(), strict=True
    ):
        rows = table[table["sweep"] == sweep]
        for axes, column in ((top, "seconds"), (bottom, "megabytes")):
            axes.loglog(rows["size"], rows[column], "o-", color="#0072B2", label="Measured")
        slope = (rows["seconds"] / rows["size"]).iloc[-1]
        top.loglog(rows["size"], slope * rows["size"], ":", color="0.4", label="In proportion")
        bottom.set_ylim(0.01, 1000)
        top.set(title=title, ylabel="Seconds an evaluation")
        bottom.set(xlabel=sweep, ylabel="Peak memory beyond the input (MB)")
    top.legend(frameon=False)
    figure.savefig(OUT / "growth.png", dpi=130)


def main():
    cliff_names = {f"cliffs/{cliff.__name__}": cliff for cliff in cliffs.CLIFFS}
    names = commands.chosen([*SWEEPS, "large_fit", *cliff_names])
    tables = {"growth": [], "large_fit": [], "cliffs": []}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in names:
            if name in SWEEPS:
                tables["growth"] += [pool.submit(measure, name, size).result() for size in SWEEPS[name][1]]
            elif name in cliff_names:
                tables["cliffs"] += pool.submit(cliffs.rows, cliff_names[name]).result()
            else:
                tables["large_fit"].append(pool.submit(large_fit).result())
    for rows in filter(None, tables.values()):
        print(pd.DataFrame(rows).to_string(index=False))
    if not commands.option("ONLY"):  # A part of a table must not replace the stored whole.
        OUT.mkdir(parents=True, exist_ok=True)
        for name, rows in tables.items():
            pd.DataFrame(rows).to_csv(OUT / f"{name}.csv", index=False, float_format="%.4g")
        plot(pd.DataFrame(tables["growth"]))


if __name__ == "__main__":
    commands.run(main)
