"""The one definition of every benchmark, for `make bench` and for the gate.

A case sets up its problem, and returns what to time and a check of the answer. The check returns
the iteration count, if there is one. Cases import the package themselves, so that one which an
older commit cannot run fails alone.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from tests.benchmarks import problems, references
from tests.benchmarks.references import PRIOR_STD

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


def small_mdp(model):
    import umaxent_bench as ub

    return ub.MDP(model.transitions, model.start, horizon=model.horizon)


def e_step(n, in_logs=False):
    from umaxent_bench.models.tracks import observed_tracks
    from umaxent_bench.solvers.planning import plan_for
    from umaxent_bench.solvers.smoothing import Smoother

    model, _, _, pings = problems.small_world(n)
    mdp = small_mdp(model)
    smoother, plan = (
        Smoother(mdp, observed_tracks(mdp, pings, model.channel, None)),
        plan_for(mdp, mdp._reward(TRUTH)),
    )
    smoother._in_blocks = not in_logs

    def check(log_likelihood):
        expected, totals, _ = references.smooth(model, TRUTH, references.evidence_of(model.channel, pings))
        assert_allclose([log_likelihood, *smoother.counts.sum(axis=(0, 2))], [expected, *totals], rtol=1e-11)

    return partial(smoother.run, plan), check


def grid_passes():
    import umaxent_bench as ub
    from umaxent_bench.solvers.planning import empty_plan, replan, state_visits

    moves, start, features, _ = problems.large_world(32)
    mdp, reward = ub.MDP(moves, start, horizon=64), features.sum(axis=1)
    plan, expected = empty_plan(mdp), problems.sparse_passes(moves, start, reward, 64)[1]
    return lambda: state_visits(mdp, replan(mdp, mdp._reward(reward), plan)), partial(
        assert_allclose, desired=expected, atol=1e-13
    )


def hessian():
    from tests.oracles import slope
    from umaxent_bench.solvers.objectives import matching

    model = problems.small_world(1)[0]
    dual = matching(small_mdp(model), np.zeros(12), 0.1)
    dual.evaluate(TRUTH)
    expected = slope(lambda weights: references.dual(model, weights, np.zeros(12), 0.1)[1], TRUTH)
    return dual.curvature, partial(assert_allclose, desired=expected, atol=1e-7)


def irl_method(name, n):
    from umaxent_bench.experiments.contract import IRLProblem
    from umaxent_bench.experiments.irl_methods import METHODS

    model, states, _, pings = problems.small_world(n)
    seen, channel = (states, None) if name in ("TRUE", "MaxEntIRL") else (pings, model.channel)
    problem = IRLProblem(
        mdp=small_mdp(model), observations=seen, channel=channel, prior_std=PRIOR_STD, _seed=0
    )

    def check(fit):
        assert references.baseline_residual(name, model, fit.weights, states, pings) < 1.01e-6
        return fit.iterations

    return partial(METHODS[name], problem), check


def maxent_fit(estimator, n):
    import umaxent_bench as ub

    features, counts, channel = problems.program(n)
    exact = estimator == "classic"
    objective = references.maxent_objective(features, counts, np.eye(20) if exact else channel)

    def check(fit):
        assert np.abs(objective(fit.weights)[1]).max() < 1.01e-8
        return fit.iterations

    options = {} if exact else {"channel": channel, "estimator": estimator}
    return partial(ub.fit_maxent, features, counts, prior_std=PRIOR_STD, **options), check


def grid_fit():
    import umaxent_bench as ub

    moves, start, features, _ = problems.large_world(32)
    truth = np.array([0.1, -0.05, 0.02, 0.08])
    target = problems.sparse_passes(moves, start, features @ truth, 64)[1].sum(axis=0) @ features

    def check(fit):
        assert_allclose(fit.weights, truth, atol=1e-7)
        return fit.iterations

    return partial(
        ub.match_features, ub.MDP(moves, start, features, horizon=64), target, 1, prior_std=1e4
    ), check


def small_suite():
    import umaxent_bench as ub

    def run():
        with tempfile.TemporaryDirectory() as folder:
            return ub.run_suite("kld", out=folder, trials=10, jobs=1)

    def check(trials):
        medians = trials[trials["n"] == 10**6].groupby("method")["kld"].median()
        assert trials["converged"].all()
        assert medians["uMaxEnt"] < 1e-3 < medians["ML MaxEnt"]
        return int(trials["iterations"].sum())

    return run, check


def process(arguments, expected, cold=False):
    tree = Path(find_spec("umaxent_bench").origin).parent.parent

    def run():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            return subprocess.check_output([sys.executable, *arguments], cwd=tree, env=environment, text=True)

    def check(output):
        assert expected in output

    return run, check


IRL_METHODS = (
    "TRUE ML WOERR cHiddenDataEM uMaxCausalEntIRL uMaxCausalEntIRL-MLE OnePass MaxEntIRL HiddenDataEM"
)
COMPILE = "compile"
CASES = {
    "kernel/e_step/N=4": partial(e_step, 4),
    "kernel/e_step/N=1024": partial(e_step, 1024),
    "kernel/e_step_in_logs/N=64": partial(e_step, 64, in_logs=True),
    "kernel/hessian": hessian,
    "kernel/passes/32x32": grid_passes,
    **{
        f"fit/maxent-{kind}/N={n}": partial(maxent_fit, kind, n)
        for kind in ("classic", "likelihood", "em")
        for n in (100, 10**6)
    },
    **{f"fit/{name}/N={n}": partial(irl_method, name, n) for name in IRL_METHODS.split() for n in (4, 2048)},
    "fit/match_features/32x32": grid_fit,
    "suite/kld": small_suite,
    "start-up/help": partial(process, ["-m", "umaxent_bench", "--help"], "compare"),
    "start-up/first_fits": partial(process, ["-c", FIRST_FITS], "0.7500"),
    COMPILE: partial(process, ["-c", FIRST_FITS], "0.7500", cold=True),
}
