"""Jobs whose cost once grew faster than the job itself, each beside the plain job that it should resemble."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import umaxent_bench as ub
from tests.benchmarks import problems
from tests.support import parts_of
from umaxent_bench.agents.inference.expectation import EStep
from umaxent_bench.agents.inference.smoothing import Agent
from umaxent_bench.agents.planning.behaviour import planned
from umaxent_bench.core.threads import one_thread

TRUTH = np.array([0.1, -0.05, 0.02, 0.08])


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def warm(function):
    function()
    return timed(function)


def small(n, steps=10, **timing):
    model = problems.small_world(1)[0]
    mdp = ub.MDP(model.transitions, model.start, **timing or {"horizon": steps})
    return (
        mdp,
        ub.simulate(mdp, np.eye(12)[11], n, model.channel, seed=0, steps=steps).observations,
        model.channel,
    )


def diagnostics():
    ub.fit_irl(*small(999), prior_std=2).to_frame(errors=True)
    data = small(10**6)
    fit, seconds = timed(lambda: ub.fit_irl(*data, prior_std=2))
    yield "identifiability(), 10⁶ tracks", timed(fit.identifiability)[1], "the fit", seconds
    yield "standard_errors(), 10⁶ tracks", timed(fit.standard_errors)[1], "the fit", seconds


def many_actions():
    rng = np.random.default_rng(0)
    mdp = ub.MDP(
        rng.dirichlet(np.ones(20), (20, 400)), np.full(20, 0.05), rng.normal(size=(20, 400, 4)), horizon=10
    )
    channel = 0.7 * np.eye(20) + 0.015
    _, actions, seen = ub.simulate(mdp, 5 * TRUTH, 1000, channel, seed=0)
    told, blind = (
        warm(lambda taken=taken: ub.fit_irl(mdp, seen, channel, actions=taken, prior_std=2))[1]
        for taken in (actions, None)
    )
    yield "A fit with 400 actions, recorded", told, "not recorded", blind


def tangled_moves():
    def seconds(size):
        mdp = ub.MDP(*problems.tangled_world(size, 4, 4), horizon=None, discount=0.95)
        tracks = ub.simulate(mdp, 5 * TRUTH, 200, seed=0, steps=20).observations
        return warm(lambda: ub.fit_irl(mdp, tracks, prior_std=2))[1], warm(
            lambda: ub.inverse_learning_error(mdp, TRUTH, -TRUTH)
        )[1]

    for name, large, tenth in zip(
        ("A fit with no horizon", "Inverse learning error"), seconds(20_000), seconds(2000), strict=True
    ):
        yield f"{name}, 20,000 states with random moves", large, "2,000 states", tenth


def dense_features():
    moves, start, few, channel = problems.large_world(32)
    rng, places = np.random.default_rng(0), np.column_stack(np.divmod(np.arange(1024), 32))
    many = np.exp(-((places[:, None] - rng.uniform(0, 32, (100, 2))) ** 2).sum(axis=2) / 50)
    pings = problems.sample_large_world(moves, start, few @ TRUTH, channel, 64, 256)
    (fit, seconds), (_, plain) = (
        warm(lambda one=one: ub.fit_irl(ub.MDP(moves, start, one, horizon=64), pings, channel, prior_std=2))
        for one in (many, few)
    )
    assert fit.converged
    yield f"32×32 with 100 dense features ({fit.iterations} evaluations)", seconds, "4 features", plain


def maxent_errors():
    rng, size = np.random.default_rng(0), 10**5
    features, blur = (
        rng.random((size, 100)),
        sparse.csr_array(
            0.8 * sparse.eye_array(size)
            + 0.2 * sparse.eye_array(size, format="csr")[np.roll(np.arange(size), 1)]
        ),
    )
    ub.fit_maxent(features[:999], np.ones(999), np.eye(999), prior_std=2).standard_errors()
    fit, seconds = timed(lambda: ub.fit_maxent(features, rng.poisson(10, size), blur, prior_std=2))
    yield (
        "MaxEnt standard errors, 10⁵ elements and 100 features",
        timed(fit.standard_errors)[1],
        "the fit",
        seconds,
    )


def long_posterior():
    moves, start, features, channel = problems.large_world(100)
    mdp = ub.MDP(moves, start, features, horizon=None, discount=0.9)
    track = ub.simulate(mdp, TRUTH, 1, channel, seed=0, steps=7000).observations
    fit, seconds = timed(lambda: ub.fit_irl(mdp, track, channel, prior_std=2))
    yield "posterior(), 7,000 steps on 10⁴ states", timed(lambda: fit.posterior(0))[1], "the fit", seconds


def long_track():
    data = small(1, 10**5, horizon=None, discount=0.9)
    seconds, tenth = (
        warm(lambda steps=steps: ub.fit_irl(data[0], data[1][:, :steps], data[2], prior_std=2))[1]
        for steps in (10**5, 10**4)
    )
    tracemalloc.start()
    ub.fit_irl(*data, prior_std=2)
    yield (
        f"A fit to one track of 10⁵ steps ({tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at peak)",
        seconds,
        "10⁴ steps",
        tenth,
    )


def large_maps():
    """The E-step alone, since planning costs the same under any sensor."""
    moves, start, features, near = problems.large_world(316)
    mdp, gps = ub.MDP(moves, start, features, horizon=30), ub.Gaussian(problems.cell_places(316), 1.0)
    agent = Agent(mdp, planned(mdp, TRUTH).latest)

    def seconds(channel):
        sensors, tracks = parts_of(mdp, ub.simulate(mdp, TRUTH, 20, channel, seed=0).observations, channel)
        e_step = EStep(tracks)
        return min(warm(lambda: e_step.expect(agent, sensors))[1] for _ in range(5))

    one = seconds(near)
    for name, channel in {"two sparse sensors": {"a": near, "b": near}, "a Gaussian": gps}.items():
        yield f"An E-step on 99,856 states with {name}", seconds(channel), "one sparse sensor", one


def bad_reading():
    for side, sigma in (10, 0.5), (32, 1.0), (32, 2.0):
        (moves, start, features, _), blur = problems.large_world(side), problems.dense_blur(side, sigma)
        mdp = ub.MDP(moves, start, features, horizon=40)
        clean = ub.simulate(mdp, TRUTH, 500, blur, seed=0).observations
        with one_thread():
            bad, good = (
                min(warm(partial(ub.fit_irl, mdp, pings, blur, prior_std=2))[1] for _ in range(2))
                for pings in (problems.with_a_jump(clean, side), clean)
            )
        yield (
            f"500 tracks on {side}×{side} through a blur of {sigma}, of which one jumps",
            bad,
            "none does",
            good,
        )


def mixture_errors():
    mdp, _, channel = small(1, horizon=None, discount=0.9)

    def fit(kinds, steps):
        goals = 2 * np.eye(12)[[0, 11, 3, 8, 5, 6, 1, 10][:kinds]]
        made = [ub.simulate(mdp, goal, 8, channel, seed=k, steps=steps) for k, goal in enumerate(goals)]
        tracks = np.vstack([one.observations for one in made])
        return ub.fit_mixture(mdp, tracks, channel, kinds=kinds, prior_std=2, tol=1e-4)

    fit(2, 999).standard_errors()
    for kinds in (2, 4, 8):
        found, seconds = timed(partial(fit, kinds, 1000))
        yield (
            f"standard_errors(), {kinds} kinds and tracks of 1,000 steps",
            timed(found.standard_errors)[1],
            "the fit",
            seconds,
        )


def command_seconds(mdp, tracks, channel, *more):
    """Time `fit irl` on these as CSV files, and return its peak megabytes too."""
    moves, emissions, (n, steps) = mdp.transitions.tocoo(), sparse.coo_array(channel), tracks.shape
    tables = {
        "transitions": {
            "state": moves.row // 4,
            "action": moves.row % 4,
            "next_state": moves.col,
            "probability": moves.data,
        },
        "channel": {"state": emissions.row, "observation": emissions.col, "probability": emissions.data},
        "trajectories": {
            "trajectory": np.arange(n).repeat(steps),
            "step": np.tile(np.arange(steps), n),
            "observation": tracks.ravel(),
        },
    }
    report = (
        "import atexit; atexit.register(lambda: "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, columns in tables.items():
            pd.DataFrame(columns).to_csv(Path(folder, name), index=False)
        arguments = [
            "fit",
            "irl",
            *(f"--{name}={folder}/{name}" for name in tables),
            f"--horizon={steps}",
            "--prior-std=2",
            *more,
        ]
        command = [
            sys.executable,
            "-c",
            f"{report}; from umaxent_bench.cli.main import main; main()",
            *arguments,
        ]
        output, seconds = timed(
            lambda: subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        )
    return seconds, int(output.split()[-1]) / 1024


def command_line():
    command_seconds(*small(999))
    (seconds, megabytes), (tenth, _) = command_seconds(*small(10**6)), command_seconds(*small(10**5))
    yield f"fit irl on a CSV of 10⁶ tracks ({megabytes:,.0f} MB at peak)", seconds, "10⁵ tracks", tenth
    moves, start, features, channel = problems.large_world(32)
    data = (
        ub.MDP(moves, start, horizon=16),
        problems.sample_large_world(moves, start, features @ TRUTH, channel, 16, 256),
        channel,
    )
    yield (
        "fit irl on 32×32 with no features",
        command_seconds(*data)[0],
        "with --no-errors",
        command_seconds(*data, "--no-errors")[0],
    )


CLIFFS = [
    diagnostics,
    many_actions,
    tangled_moves,
    dense_features,
    maxent_errors,
    long_posterior,
    long_track,
    large_maps,
    bad_reading,
    mixture_errors,
    command_line,
]


def rows(cliff):
    return [dict(zip(("job", "seconds", "beside", "its_seconds"), row, strict=True)) for row in cliff()]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(*rows(globals()[name]), sep="\n", flush=True)
