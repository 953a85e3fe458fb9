"""`make bench-release`: time jobs that are too long for the gate, on the working tree and on BASE."""

import json
import os
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks import commands, problems
from tests.benchmarks.commands import ROOT, output_in

PROBLEMS = 3
WARM_SECONDS = 8
ARENA = "The arena"
ONE_CORE = dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")


def seconds(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def large_map(ub, seed):
    """200 tracks of 40 steps on 100 by 100 cells, of which 600 are walls."""
    is_open = np.random.default_rng(seed).permutation(100 * 100) >= 600
    area = ub.grid(is_open.reshape(100, 100), slip=0.1)
    mdp, gps = area.mdp(problems.large_world(100)[2][is_open], horizon=40), ub.Gaussian(area.places, 1.0)
    fixes = ub.simulate(mdp, problems.large_truth(seed), 200, gps, seed=seed).observations
    fit, taken = warm(lambda: ub.fit_irl(mdp, fixes, gps, prior_std=2))
    return taken, fit.log_likelihood


def many_tracks(ub, seed):
    model, _, _, pings = problems.small_world(16_384, seed=seed)
    mdp = ub.MDP(model.transitions, model.start, horizon=10)
    fit, taken = warm(lambda: ub.fit_irl(mdp, pings, model.channel, prior_std=2))
    return taken, fit.log_likelihood / len(pings)


def blurred_town(ub, seed, kinds=1):
    """128 tracks of 12 steps on 8 by 8 cells, as in the arena."""
    rng, area = np.random.default_rng(seed), ub.grid(np.ones((8, 8), bool), slip=0.3)
    mdp, blur = area.mdp(rng.integers(2, size=(64, 9)), horizon=12), area.blur(0.8)
    each = [ub.simulate(mdp, rng.normal(size=9) / 2, 128 // kinds, blur, seed=seed) for _ in range(kinds)]
    return mdp, np.concatenate([one.observations for one in each]), blur


def warm(function):
    """Return the fastest call in some seconds. A shared machine's slow spells outlast a few short calls."""
    function()
    best, deadline = seconds(function), time.perf_counter() + WARM_SECONDS
    while time.perf_counter() < deadline:
        best = min(best, seconds(function), key=lambda run: run[1])
    return best


def learned_channel(ub, seed):
    mdp, tracks, blur = blurred_town(ub, seed)
    fit, taken = warm(lambda: ub.fit_irl(mdp, tracks, ub.Unknown(blur, strength=10), prior_std=1))
    assert fit.converged
    return taken, 0  # There are many peaks, and two searches may end on different ones.


def two_kinds(ub, seed):
    mdp, tracks, blur = blurred_town(ub, seed, kinds=2)
    fit, taken = warm(lambda: ub.fit_mixture(mdp, tracks, blur, kinds=2, prior_std=1))
    return taken, fit.log_likelihood / len(tracks) / 100  # `tol` leaves the sum open to about 0.01.


def draws(ub, seed):
    """Return the seconds for 100 effective draws of a weight or its square, by the means of batches."""
    mdp, tracks, blur = blurred_town(ub, seed)
    fit = ub.fit_irl(mdp, tracks, blur, prior_std=1)
    fit.draws(10, seed=0)
    drawn, taken = seconds(lambda: fit.draws(2000, seed=seed))
    both = np.hstack([drawn, (drawn - drawn.mean(axis=0)) ** 2])
    effective = 100 / np.mean(both.reshape(100, 20, -1).mean(axis=1).var(axis=0) / both.var(axis=0))
    return 100 * taken / effective, 0


def several_peaks(ub, seed):
    """Twenty fits to 1,000 tracks of a sharp agent under a wide blur, for the cost of the second start."""
    area = ub.grid(np.ones((6, 6), bool), slip=0.1)
    rng, blur = np.random.default_rng(seed), area.blur(2)
    mdps = [area.mdp(rng.normal(size=(36, 3)), horizon=12) for _ in range(20)]
    data = [(mdp, ub.simulate(mdp, rng.normal(scale=3, size=3), 1000, blur, seed=seed)[2]) for mdp in mdps]
    return warm(lambda: [ub.fit_irl(*one, blur, prior_std=3) for one in data])[1], 0  # The peaks may differ.


def link_effects(ub, seed, scale="auto"):
    """Five fits to 300 routes in examples/town, for the cost of the correction for terms."""
    links, nodes = (
        pd.read_csv(ROOT / f"examples/town/{name}.csv", index_col=0) for name in ("links", "nodes")
    )
    city, rng = ub.network(links, nodes), np.random.default_rng(seed)
    features, samples = city.turns[["length", "main", "u_turn"]], []
    for _ in range(5):
        every = features.assign(effect=rng.normal(scale=0.5, size=len(links))[city.turns["to"]])
        truth = dict(zip(every, [-0.015, 0.8, -3, 1], strict=True))
        drivers = ub.fit_routes(
            city, every, [city.turns.iloc[0][["from", "to"]].tolist()], prior_std=1, fixed=truth
        )
        samples.append(drivers.simulate(*rng.integers(len(links), size=(2, 300)), seed=seed))
    options = {"prior_std": 5, "terms": {"link": ub.Effects("to", prior_std=scale)}}
    return warm(lambda: [ub.fit_routes(city, features, routes, **options) for routes in samples])[1], 0


def given_link_effects(ub, seed):
    return link_effects(ub, seed, scale=0.5)


def with_no_horizon(ub, seed, moves, start, features, discount):
    mdp = ub.MDP(moves, start, features, horizon=None, discount=discount)
    weights = np.random.default_rng(seed).normal(size=mdp.n_features)
    drawn = ub.simulate(mdp, weights, 160, steps=22, seed=seed)
    fit, taken = warm(lambda: ub.fit_irl(mdp, drawn.states, actions=drawn.actions, prior_std=1, tol=1e-7))
    return taken, fit.log_likelihood / drawn.states.size / 10


def maze_with_memory(ub, seed, copies=4):
    """The mice's binary tree, by pairs of a place and the last action, with a weight for each place."""
    place, size = np.arange(127).repeat(copies), 127 * copies
    children = [np.where(place < 63, 2 * place + side, place) for side in (1, 2)]
    next_places = np.column_stack([*children, np.maximum((place - 1) // 2, 0), place])
    arrivals = copies * next_places + np.arange(copies - 4, copies)
    habits = np.eye(4 * copies).reshape(copies, 4, -1)[np.arange(size) % copies]
    features = np.dstack([np.eye(127)[place][:, None].repeat(4, axis=1), habits])
    return with_no_horizon(ub, seed, np.eye(size)[arrivals], np.eye(size)[0], features, 0.7)


def maze_with_a_first_step(ub, seed):
    """As `with_memory` lays it out, with a copy for no last action. This one is solved by elimination."""
    return maze_with_memory(ub, seed, copies=5)


def random_mdp(ub, seed):
    """1,000 states and 4 actions, each with 5 successors."""
    rng, moves = np.random.default_rng(seed), np.zeros((1000, 4, 1000))
    successors = rng.random(moves.shape).argsort()[..., :5]
    np.put_along_axis(moves, successors, rng.dirichlet(np.ones(5), (1000, 4)), axis=2)
    return with_no_horizon(ub, seed, moves, np.full(1000, 1e-3), rng.normal(size=(1000, 10)), 0.9)


def endless_grid(ub, seed):
    mdp = ub.grid(np.ones((32, 32), bool), slip=0.1).mdp(horizon=1)
    features = np.random.default_rng(seed).normal(size=(1024, 10))
    return with_no_horizon(ub, seed, mdp.transitions, mdp.start, features, 0.9)


def in_a_process(tree, job, seed, cores=ONE_CORE):
    """Return the seconds, the answer and the peak megabytes."""
    command = "-m", "tests.benchmarks.release", job.__name__, seed
    if not seed:  # So that the compiler's memory does not count.
        output_in(tree, *command, variables=cores)
    return json.loads(output_in(tree, *command, variables=cores))


def first_run(tree, _):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    with tempfile.TemporaryDirectory() as empty:
        return seconds(lambda: output_in(tree, "-c", example, variables={"NUMBA_CACHE_DIR": empty}))[1], 0, 0


def reproduce(tree, _):
    def run(*options):
        with tempfile.TemporaryDirectory() as folder:
            for suite in ("kld", "ile"):
                output_in(
                    tree,
                    "-m",
                    "umaxent_bench",
                    "run",
                    suite,
                    f"--out={folder}/{suite}",
                    *options,
                    check=False,
                )

    run("--trials=2")
    return seconds(run)[1], 0, 0


def arena_fits(tree, suite):
    """Return the processor seconds of a whole run, report and all, and its rows."""
    with tempfile.TemporaryDirectory() as folder:

        def run(name, text, *options):
            (path := Path(folder, f"{name}.toml")).write_text(text)
            command = "-m", "umaxent_bench", "run", path, "--jobs=1", f"--out={folder}/{name}"
            output_in(tree, *command, *options, variables=ONE_CORE)

        run("compiling", re.sub(r"(?m)^(tuning|sweep) = .*\n", "", suite), "--trials=1")
        began = sum(os.times()[2:4])
        run("timed", suite)
        return sum(os.times()[2:4]) - began, pd.read_csv(Path(folder, "timed", "trials.csv"))


def arena(base, new):
    """BASE's own arena and methods, on a core for each tree. A range is over its trials."""
    suite = re.sub(r"(?m)^baselines = .*\n", "", (base.folder / "suites/arena.toml").read_text())
    listing = "import umaxent_bench as ub; print(*ub.baselines, sep='\\n')"
    for name in output_in(base, "-c", listing).decode().splitlines():
        suite += "" if f'name = "{name}"' in suite else f'\n[[methods]]\nname = "{name}"\n'
    with ProcessPoolExecutor(2) as pool:
        (before, old_fits), (now, fits) = pool.map(arena_fits, (base, new), (suite, suite))
    print(f"{ARENA}: {before:.3g} s of processor time before, {now:.3g} s now; {before / now:.3g}x")
    old, own = (one.pivot_table("seconds", "trial", "method", "sum") for one in (old_fits, fits))
    old["Every fit"], own["Every fit"] = old.sum(axis=1), own.sum(axis=1)
    regrets = [one.groupby("method")["regret"].mean().to_dict() for one in (old_fits, fits)]
    regrets[0]["Every fit"], regrets[1]["Every fit"] = old_fits["regret"].mean(), fits["regret"].mean()
    for name in old.sum().nlargest(9).index:
        ratios = old[name] / own[name]
        print(
            f"  {name}: {old[name].sum() / own[name].sum():.3g}x ({ratios.min():.3g} to {ratios.max():.3g}); "
            f"mean regret {regrets[0][name]:.4f} before, {regrets[1][name]:.4f} now"
        )


JOBS = {
    "A fit on 9,400 cells with a Gaussian": lambda tree, seed: in_a_process(tree, large_map, seed),
    "The same Gaussian fit on every core": lambda tree, seed: in_a_process(tree, large_map, seed, {}),
    "A fit to 16,384 tracks on 12 states": lambda tree, seed: in_a_process(tree, many_tracks, seed),
    "A fit that learns a whole channel": lambda tree, seed: in_a_process(tree, learned_channel, seed),
    "A mixture of two kinds": lambda tree, seed: in_a_process(tree, two_kinds, seed),
    "Safer defaults: the second start": lambda tree, seed: in_a_process(tree, several_peaks, seed),
    "Safer defaults: link effects": lambda tree, seed: in_a_process(tree, link_effects, seed),
    "Safer defaults: link effects of a given scale": lambda tree, seed: in_a_process(
        tree, given_link_effects, seed
    ),
    "No horizon: the maze with memory": lambda tree, seed: in_a_process(tree, maze_with_memory, seed),
    "No horizon: the maze with a first step": lambda tree, seed: in_a_process(
        tree, maze_with_a_first_step, seed
    ),
    "No horizon: a random MDP": lambda tree, seed: in_a_process(tree, random_mdp, seed),
    "No horizon: a grid": lambda tree, seed: in_a_process(tree, endless_grid, seed),
    "100 effective draws": lambda tree, seed: in_a_process(tree, draws, seed),
    "The README's example, the first time": first_run,
    "make reproduce, on every core": reproduce,
}


def main():
    names = commands.chosen([*JOBS, ARENA])
    ref = commands.option("BASE") or "HEAD"
    trees = commands.base_and_working_tree()
    for name in names:
        if name == ARENA:
            arena(*trees)
            continue
        seeds = range(1 if JOBS[name] is reproduce else PROBLEMS)
        base, new = np.array([[JOBS[name](tree, seed) for tree in trees] for seed in seeds]).swapaxes(0, 1)
        np.testing.assert_allclose(new[:, 1], base[:, 1], rtol=0, atol=1e-6)
        ratios = base[:, 0] / new[:, 0]
        memory = f"; at most {base[:, 2].max():.0f} MB and {new[:, 2].max():.0f} MB" if new[0, 2] else ""
        print(
            f"{name}: {np.median(base[:, 0]):.3g} s at {ref}, {np.median(new[:, 0]):.3g} s now; "
            f"{np.median(ratios):.3g}x ({ratios.min():.3g} to {ratios.max():.3g}){memory}",
            flush=True,
        )


if __name__ == "__main__" and len(sys.argv) == 1:
    commands.run(main)
elif __name__ == "__main__":
    import umaxent_bench

    found = globals()[sys.argv[1]](umaxent_bench, int(sys.argv[2]))
    print(json.dumps([*found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
