"""`make bench-paths`: time each fast path on the jobs that it serves, beside the same jobs without it.

A path stays in the package only if it saves a fifth of some job's time.
"""

import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import umaxent_bench as ub
from tests.benchmarks import commands, problems, release

PROBLEMS, SECONDS = 3, 1.5


def fugitive(seed):
    """The paper's second experiment, of which `make reproduce` is mostly made."""
    model, _, _, pings = problems.small_world(512, seed=seed)
    mdp = ub.MDP(model.transitions, model.start, horizon=10)
    return lambda: ub.fit_irl(mdp, pings, model.channel, prior_std=2)


def many_tracks(seed):
    model, _, _, pings = problems.small_world(16_384, seed=seed)
    mdp = ub.MDP(model.transitions, model.start, model.features[:, 0], horizon=10)
    return lambda: ub.fit_irl(mdp, pings, model.channel, prior_std=2)


def town(seed):
    mdp, tracks, blur = release.blurred_town(ub, seed)
    return lambda: ub.fit_irl(mdp, tracks, blur, prior_std=1)


def two_kinds(seed):
    mdp, tracks, blur = release.blurred_town(ub, seed, kinds=2)
    return lambda: ub.fit_mixture(mdp, tracks, blur, kinds=2, prior_std=1)


def learned_channel(seed):
    mdp, tracks, blur = release.blurred_town(ub, seed)
    return lambda: ub.fit_irl(mdp, tracks, ub.Unknown(blur, strength=10), prior_std=1)


def draws(seed):
    mdp, tracks, blur = release.blurred_town(ub, seed)
    fit = ub.fit_irl(mdp, tracks, blur, prior_std=1)
    return lambda: fit.draws(500, seed=seed)


def on_a_square(side, seed, sensor_of):
    rng, area = np.random.default_rng(seed), ub.grid(np.ones((side, side), bool), slip=0.1)
    mdp, sensor = area.mdp(rng.normal(size=(side**2, 4)), horizon=30), sensor_of(area)
    tracks = ub.simulate(mdp, rng.normal(size=4) / 2, 100, sensor, seed=seed).observations
    return lambda: ub.fit_irl(mdp, tracks, sensor, prior_std=2)


def wide_blur(seed):
    return on_a_square(32, seed, lambda area: area.blur(3.0))


def large_map(seed):
    return on_a_square(64, seed, lambda area: ub.Gaussian(area.places, 1.0))


def never(*_):
    return None


TRACKS = "umaxent_bench.agents.fitting.track_problem."
SMALL = fugitive, town, two_kinds, learned_channel, draws
# For each path: what to replace to switch it off, and its jobs.
PATHS = {
    "bands": ("umaxent_bench.agents.inference.scaled._BANDED_COSTS", (1e9,) * 3, (*SMALL, wide_blur)),
    "the fused pass": (TRACKS + "fused_pass", never, (*SMALL, wide_blur)),
    "shortlists": ("umaxent_bench.agents.inference.shortlists.is_worth_listing", never, (large_map,)),
    "narrowing": (TRACKS + "TrackProblem.approximation", never, (large_map,)),
    "a warm start": (TRACKS + "suits_a_warm_start", never, (many_tracks,)),
    "square roots": (TRACKS + "TrackProblem.may_search_in_roots", never, (learned_channel, two_kinds)),
    "the surrogate": ("umaxent_bench.estimation.uncertainty.hamiltonian._MOST_DIMENSIONS", 0, (draws,)),
}


def ratio(job, target, replacement):
    """Alternate the two ways, and return the least processor time without the path over that with it."""
    least, deadline, rounds = [np.inf, np.inf], time.perf_counter() + SECONDS, 0
    while rounds < 2 or time.perf_counter() < deadline:
        for way, context in enumerate([nullcontext(), patch(target, replacement)]):
            with context:
                began = time.process_time()
                job()
                least[way] = min(least[way], time.process_time() - began)
        rounds += 1
    return least[1] / least[0]


def main():
    for name in commands.chosen(list(PATHS)):
        target, replacement, jobs = PATHS[name]
        for job in jobs:
            ratios = [ratio(job(seed), target, replacement) for seed in range(PROBLEMS)]
            print(
                f"Without {name}, {job.__name__} takes {np.median(ratios):.2f} times as long "
                f"({min(ratios):.2f} to {max(ratios):.2f})",
                flush=True,
            )


if __name__ == "__main__":
    commands.run(main)
