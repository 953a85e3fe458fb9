"""The definition of every benchmark, for `make bench` and for the tracker.

A case sets up its problem, and returns what to time and a check of the answer. The check returns
the answer's error, the most that is allowed, and the iteration count if there is one. Cases use the
public API alone, so that they run against old commits too.
"""

import inspect
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.benchmarks import problems, references
from tests.benchmarks.references import PRIOR_STD
from tests.oracles import slope
from tests.route_oracles import town, town_features

TRUTH = np.eye(12)[11]
FIRST_FITS = """
import numpy as np, umaxent_bench as ub
mdp, channel = ub.MDP(np.array([np.eye(2)] * 2), [1, 0], horizon=2), [[0.9, 0.1], [0.1, 0.9]]
for estimator in ("likelihood", "em"):
    assert ub.fit_irl(mdp, [[0, 1]], channel, prior_std=1, estimator=estimator).converged
    fit = ub.fit_maxent([[0], [1]], [3, 7], channel, prior_std=None, estimator=estimator)
ub.inverse_learning_error(mdp, [0, 1], [1, 0])
print(f"{fit.distribution[1]:.4f}")
"""


def package(*needed):
    """Skip a benchmark at a commit that is older than a public name that it needs."""
    import umaxent_bench as ub

    for name in set(needed) - set(ub.__all__):
        pytest.skip(f"this commit has no {name}")
    return ub


def within(tolerance, error, iterations=None):
    error = float(np.abs(error).max())
    assert error <= tolerance, f"the answer's error is {error:.3g}, and at most {tolerance:g} is allowed"
    return {"error": error, "tolerance": tolerance, "iterations": iterations}


def small_mdp(model):
    return package().MDP(model.transitions, model.start, horizon=model.horizon, discount=model.discount)


def score(n):
    model, _, _, pings = problems.small_world(n)

    def check(value):
        expected = references.smooth(model, TRUTH, references.evidence_of(model.channel, pings))[0]
        return within(1e-11, value / expected - 1)

    return partial(package().log_likelihood, small_mdp(model), TRUTH, pings, model.channel), check


def grid_policy():
    ub, (moves, start, features, _) = package(), problems.large_world(32)
    expected = problems.sparse_passes(moves, start, features.sum(axis=1), 64)[0]
    run = partial(ub.soft_policy, ub.MDP(moves, start, features, horizon=64), np.ones(4))
    return run, lambda policy: within(1e-12, policy - expected)


def baseline(name, n):
    ub, (model, states, _, pings) = package(), problems.small_world(n)
    seen, channel = (states, None) if name in ("TRUE", "MaxEntIRL") else (pings, model.channel)
    given = {"mdp": small_mdp(model), "observations": seen, "channel": channel, "prior_std": PRIOR_STD}
    if "baselines" in ub.__all__:
        run = partial(ub.baselines[name], ub.IRLProblem(**given, named_symbols=True))
    else:  # Release 047ab5f, which had no public baselines, and will not change.
        from umaxent_bench.experiments import contract, irl_methods

        run = partial(irl_methods.METHODS[name], contract.IRLProblem(**given, _seed=0))

    def check(fit):
        residual = references.baseline_residual(name, model, fit.weights, states, pings)
        return within(1.01e-6, residual, fit.iterations)

    return run, check


def stationary(fit, log_likelihood, n):
    """Check a fit by differences of a likelihood that is written apart from the package."""
    gradient = slope(log_likelihood, fit.weights) - fit.weights / PRIOR_STD**2
    return within(1.1e-6, gradient / n, fit.iterations)


def noisy_fit(n, steps=10, horizon=10, with_actions=False):
    model, _, actions, pings = problems.small_world(n, steps)
    model = replace(model, horizon=horizon, discount=1.0 if horizon else 0.9)
    actions = np.where(np.arange(steps) % 2, -1, actions) if with_actions else None
    expected = partial(references.log_likelihood, model, pings, actions)
    run = partial(
        package().fit_irl, small_mdp(model), pings, model.channel, actions=actions, prior_std=PRIOR_STD
    )
    return run, lambda fit: stationary(fit, expected, n)


def sparse_fit():
    ub, (moves, start, features, channel) = package(), problems.large_world(32)
    truth = np.array([0.1, -0.05, 0.02, 0.08])
    pings = problems.sample_large_world(moves, start, features @ truth, channel, 16, 64)
    mdp = ub.MDP(moves, start, features, horizon=16)
    return partial(ub.fit_irl, mdp, pings, channel, prior_std=PRIOR_STD), partial(near, truth=truth)


def near(fit, truth):
    assert fit.converged
    return within(4, (fit.weights - truth) / fit.standard_errors(), fit.iterations)


def large_map():
    ub, (moves, start, features, _) = package("Gaussian"), problems.large_world(48)
    mdp, truth = ub.MDP(moves, start, features, horizon=10), problems.large_truth(0)
    cells = problems.sample_large_world(
        moves, start, features @ truth, sparse.eye_array(48 * 48).tocsr(), 10, 20
    )
    fixes = problems.cell_places(48)[cells] + np.random.default_rng(0).normal(size=(20, 10, 2))
    gps = ub.Gaussian(problems.cell_places(48), 1.0)
    return partial(ub.fit_irl, mdp, fixes, gps, prior_std=PRIOR_STD), partial(near, truth=truth)


def bad_reading():
    ub, (moves, start, features, _), blur = package(), problems.large_world(16), problems.dense_blur(16, 0.45)
    mdp, truth = ub.MDP(moves, start, features, horizon=10), problems.large_truth(0)
    pings = problems.sample_large_world(moves, start, features @ truth, sparse.csr_array(blur), 10, 150)
    run = partial(ub.fit_irl, mdp, problems.with_a_jump(pings, 16), blur, prior_std=PRIOR_STD)
    return run, partial(near, truth=truth)


def tasks():
    ub = package("network")  # Tasks came in the same release.
    area = ub.grid(["A......B", *["." * 8] * 6, "C......D"], slip=0.1)
    mdps = [area.mdp({"step": np.ones(64)}, horizon=None, terminal=goal) for goal in "ABCD"]
    trips = [
        trip for mdp in mdps for trip in ub.simulate(mdp, [-2.0], 30, area.blur(0.7), seed=0).observations
    ]
    run = partial(ub.fit_irl, mdps, trips, area.blur(0.7), task=np.arange(120) // 30, prior_std=PRIOR_STD)
    return run, partial(near, truth=-2.0)


def routes(by_gps):
    ub, truth, rng = package("network"), np.array([-1.2, 0.3, -3.0]), np.random.default_rng(0)
    links, nodes = town(side=8)
    city = ub.network(links, nodes)
    features, ends = town_features(city.turns), rng.choice(links.index, (2, 20 if by_gps else 300))
    a_turn = city.turns[["from", "to"]].iloc[0].tolist()
    model = ub.fit_routes(city, features, [a_turn], prior_std=None, fixed=dict(enumerate(truth)))
    trips, gps = [trip for trip in model.simulate(*ends, seed=0) if len(trip) > 4], None
    if by_gps:  # A fix halfway along every other link.
        middles = (nodes.loc[links["source"]].to_numpy() + nodes.loc[links["target"]].to_numpy()) / 2
        trips, gps = (
            [rng.normal(middles[links.index.get_indexer(trip[::2])], 20) for trip in trips],
            ub.GPS(20),
        )

    def check(fit):
        assert fit.converged
        assert fit.weights[0] < 0 < fit.weights[1]
        return within(0.5, fit.weights[0] / truth[0] - 1, fit.iterations)

    return partial(ub.fit_routes, city, features, trips, gps, prior_std=PRIOR_STD), check


def diagnostics():
    model, _, _, pings = problems.small_world(256)
    fitting = partial(package().fit_irl, small_mdp(model), pings, model.channel, prior_std=PRIOR_STD)
    # The first release, which is this benchmark's reference, has only the Hessian's errors.
    kind = ["hessian"] if inspect.signature(fitting().standard_errors).parameters else []

    def run():
        fit = fitting()  # A fit keeps its diagnostics, so each call needs a new one.
        return fit.weights, fit.standard_errors(*kind), fit.identifiability()

    def check(answer):
        expected = partial(references.log_likelihood, model, pings, None)
        information = np.eye(12) / PRIOR_STD**2 - slope(lambda w: slope(expected, w, 1e-3), answer[0], 1e-3)
        assert "cannot determine 1 of the 12" in answer[2]
        return within(1e-3, answer[1] / np.sqrt(np.diag(np.linalg.inv(information))) - 1)

    return run, check


def learned_channel(whole):
    ub, (model, _, _, pings) = package("Unknown"), problems.small_world(2048)
    channel = ub.Parametric(lambda x: problems.blur(np.exp(x[0])), [np.log(1.2)], prior_std=1)
    if whole:
        channel = ub.Unknown(0.95 * problems.blur(1.2) + 0.05 / 13, strength=10)

    def check(fit):
        assert np.abs(fit.channel - model.channel).max() < (0.2 if whole else 0.02)
        learned = replace(model, channel=fit.channel)
        return stationary(fit, partial(references.log_likelihood, learned, pings, None), 2048)

    return partial(ub.fit_irl, small_mdp(model), pings, channel, prior_std=PRIOR_STD), check


def inference():
    ub, (model, _, _, pings) = package("load"), problems.small_world(4096)
    fit = ub.fit_irl(small_mdp(model), pings[:64], model.channel, prior_std=PRIOR_STD)

    def run():
        seen = fit.infer(pings[:, :6])
        return seen.log_likelihood, [(seen.smoothed(i), seen.path(i), seen.forecast(i, 4)) for i in range(8)]

    def check(answer):
        expected = references.log_likelihood(model, pings[:, :6], None, fit.weights)
        return within(1e-11, answer[0].sum() / expected - 1)

    return run, check


def mixture():
    ub, model = package("fit_mixture"), problems.small_world(1)[0]
    rng, goals = np.random.default_rng(0), np.eye(12)[[11, 0]]
    pings = np.vstack([model.sample(goal, n, rng)[2] for goal, n in zip(goals, (384, 128), strict=True)])

    def check(fit):
        assert fit.weights[0].argmax() == 11
        made = np.array(
            [np.exp(references.log_likelihood(model, pings, None, own, each=True)) for own in fit.weights]
        )
        assert_allclose(np.log(fit.shares @ made).sum(), fit.log_likelihood, rtol=1e-11)
        return within(0.06, fit.shares - [0.75, 0.25], fit.iterations)

    return partial(
        ub.fit_mixture, small_mdp(model), pings, model.channel, kinds=2, prior_std=PRIOR_STD
    ), check


def maxent_fit(estimator, n):
    features, counts, channel = problems.program(n)
    exact = estimator == "classic"
    objective = references.maxent_objective(features, counts, np.eye(20) if exact else channel)

    def check(fit):
        return within(1.01e-8, objective(fit.weights)[1], fit.iterations)

    options = {} if exact else {"channel": channel, "estimator": estimator}
    return partial(package().fit_maxent, features, counts, prior_std=PRIOR_STD, **options), check


def grid_fit():
    ub, (moves, start, features, _) = package(), problems.large_world(32)
    truth = np.array([0.1, -0.05, 0.02, 0.08])
    target = problems.sparse_passes(moves, start, features @ truth, 64)[1].sum(axis=0) @ features

    def check(fit):
        return within(1.1e-7, fit.weights - truth, fit.iterations)

    mdp = ub.MDP(moves, start, features, horizon=64)
    return partial(ub.match_features, mdp, target, 1, prior_std=1e4), check


def small_suite():
    def run():
        with tempfile.TemporaryDirectory() as folder:
            return package().run_suite("kld", out=folder, trials=10, jobs=1)

    def check(trials):
        medians = trials[trials["n"] == 10**6].groupby("method")["kld"].median()
        assert trials["converged"].all()
        assert medians["ML MaxEnt"] > 1e-3
        return within(1e-3, medians["uMaxEnt"], int(trials["iterations"].sum()))

    return run, check


def process(arguments, expected, cold=False):
    tree = Path(find_spec("umaxent_bench").origin).parent.parent

    def run():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            return subprocess.check_output([sys.executable, *arguments], cwd=tree, env=environment, text=True)

    def check(output):
        assert expected in output
        return {}

    return run, check


BASELINES = "TRUE ML WOERR cHiddenDataEM uMaxCausalEntIRL uMaxCausalEntIRL-MLE OnePass MaxEntIRL HiddenDataEM"
CASES = {
    "log_likelihood/N=4": partial(score, 4),
    "log_likelihood/N=1024": partial(score, 1024),
    "soft_policy/32x32": grid_policy,
    **{
        f"fit/maxent-{kind}/N={n}": partial(maxent_fit, kind, n)
        for kind in ("classic", "likelihood", "em")
        for n in (100, 10**6)
    },
    **{f"fit/{name}/N={n}": partial(baseline, name, n) for name in BASELINES.split() for n in (4, 2048)},
    "fit/match_features/32x32": grid_fit,
    "fit/sparse_channel/32x32": sparse_fit,
    "fit/large_map/48x48": large_map,
    "fit/bad_reading": bad_reading,
    "fit/tasks": tasks,
    "fit/routes": partial(routes, by_gps=False),
    "fit/routes_by_gps": partial(routes, by_gps=True),
    "fit/no_horizon": partial(noisy_fit, 256, horizon=None),
    "fit/one_long_track": partial(noisy_fit, 1, steps=1000, horizon=None),
    "fit/recorded_actions": partial(noisy_fit, 256, with_actions=True),
    "fit/learned_sigma": partial(learned_channel, whole=False),
    "fit/learned_table": partial(learned_channel, whole=True),
    "fit/mixture": mixture,
    "diagnostics": diagnostics,
    "inference": inference,
    "suite/kld": small_suite,
    "start-up/help": partial(process, ["-m", "umaxent_bench", "--help"], "compare"),
    "start-up/first_fits": partial(process, ["-c", FIRST_FITS], "0.7500"),
}
