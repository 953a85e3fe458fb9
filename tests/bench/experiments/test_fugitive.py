"""The scenario, its baselines and its metrics."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.benchmarks.cases import BASELINES
from tests.benchmarks.references import baseline_residual
from tests.oracles import Model, learning_errors, random_model
from tests.support import ROOT, chain
from umaxent_bench.agents.planning.behaviour import planned
from umaxent_bench.bench.methods.catalogue import EVERY_METHOD as METHODS
from umaxent_bench.bench.runner.suite import read_suite
from umaxent_bench.bench.worlds.pings import shadowed

SUITE = ROOT / "suites/ile.toml"
GOAL = np.eye(11)[10]


def drawn(noise="low", **changes):
    scenario = read_suite(SUITE)[0].scenario | changes
    trial = read_suite(SUITE, scenario=scenario)[1].draw(0, {"noise": noise}, 0)
    moves = trial.mdp.transitions.toarray().reshape(11, 4, 11)
    indicators = np.eye(11)[:, None].repeat(4, axis=1)
    return trial, Model(
        moves, trial.mdp.start, indicators, trial.problem(1, 0, False).channel, trial.mdp.horizon
    )


def test_check_values():
    (trial, low), high = drawn(), drawn("high")[1]
    assert_allclose([low.channel[10, 10], high.channel[10, 10]], [0.418972, 0.143064], atol=5e-7)
    assert low.start @ planned(trial.mdp, GOAL).latest.values[0] == pytest.approx(15.8583567611, abs=1e-10)
    scores = trial.score(np.zeros(11))
    assert_allclose([scores["ile"], scores["ile_one_step"]], [157.794741, 7.889737], atol=5e-7)
    assert [np.sum(model.channel.argmax(axis=0)[:11] != np.arange(11)) for model in (low, high)] == [1, 6]


@pytest.mark.parametrize("starts", ["known", "data"])
@pytest.mark.parametrize("method", [*BASELINES.split(), *(name for name in METHODS if "argmax" in name)])
def test_each_baseline_solves_its_own_equation(method, starts):
    trial, model = drawn("high", starts=starts)
    pings, states = (trial.problem(40, 0, perfect).observations for perfect in (False, True))
    fit = METHODS[method](trial.problem(40, 0, method in ("TRUE", "MaxEntIRL")), tol=1e-9)
    assert baseline_residual(method, model, fit.weights, states, pings, starts == "data") < 1e-8


@pytest.mark.parametrize("method", ["WOERR", "cHiddenDataEM"])
def test_with_no_ping_kept_the_weights_are_zero(method):
    problem = replace(drawn()[0].problem(1, 0, False), observations=np.full((1, 10), 11))
    assert_array_equal(METHODS[method](problem), np.zeros(11))


def tiny_problem(model):
    """Pings name the state or, as symbol 3, go missing."""
    rng = np.random.default_rng(0)
    states = model.sample(rng.normal(size=3), 12, rng)[0]
    pings = np.where(rng.random(states.shape) < 0.3, 3, states)
    mdp, channel = ub.MDP(model.transitions, model.start, horizon=4), np.c_[0.7 * np.eye(3), np.full(3, 0.3)]
    return states, ub.IRLProblem(
        mdp=mdp, observations=pings, channel=channel, prior_std=2, named_symbols=True
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_non_causal_ancestors_against_enumeration(seed):
    model = replace(random_model(seed), features=np.eye(3)[:, None].repeat(2, axis=1), channel=np.eye(3))
    states, problem = tiny_problem(model)
    weights = METHODS["MaxEntIRL"](replace(problem, observations=states, channel=None), tol=1e-11).weights
    assert_allclose(
        np.bincount(states.ravel(), minlength=3) / 12,
        model.expected_features(weights, False) + weights / 48,
        atol=1e-10,
    )
    weights = METHODS["HiddenDataEM"](problem, epsilon=1e-14, tol=1e-11).weights
    tracks = np.where(problem.observations == 3, -1, problem.observations)
    target = model.posterior_features(weights, tracks, causal=False)
    assert_allclose(target, model.expected_features(weights, False) + weights / 48, atol=1e-10)


@pytest.mark.parametrize(("ancestor", "causal"), [("MaxEntIRL", "TRUE"), ("HiddenDataEM", "cHiddenDataEM")])
def test_with_deterministic_moves_the_ancestors_are_causal(ancestor, causal):
    states, problem = tiny_problem(replace(random_model(0), transitions=chain(3).toarray().reshape(3, 2, 3)))
    problem = replace(problem, observations=states, channel=None) if causal == "TRUE" else problem
    assert_allclose(*(METHODS[name](problem, tol=1e-11).weights for name in (ancestor, causal)), atol=1e-8)


def test_metrics_against_enumeration():
    trial, model = drawn(horizon=3)
    weights = np.random.default_rng(0).normal(size=11)
    true, learned = (model.paths(w, 3)[2] for w in (GOAL, weights))
    possible = np.isfinite(true)
    errors = learning_errors(model.transitions, model.features @ GOAL, model.features @ weights)
    expected = [
        *errors,
        np.exp(true[possible]) @ (true[possible] - learned[possible]),
        weights[10] > weights[3],
    ]
    policy = np.exp(model.log_policy(weights)[0])
    for answer in (
        weights,
        ub.Estimate(weights=weights),
        ub.Estimate(reward=weights),
        ub.Estimate(reward=weights, policy=policy),
    ):
        assert_allclose(list(trial.score(answer).values()), expected, atol=1e-9)
    assert trial.score(ub.Estimate(reward=weights, policy=np.eye(4)[[0] * 11]))["policy_kl"] == np.inf


def test_trajectories_follow_the_model():
    trial, model = drawn()
    pings, states = (trial.problem(40_000, 0, perfect).observations for perfect in (False, True))
    expected = model.start
    for t, policy in enumerate(np.exp(model.log_policy(GOAL)[0])):
        joint = np.bincount(states[:, t] * 12 + pings[:, t], minlength=132).reshape(11, 12) / 40_000
        chances = expected[:, None] * model.channel
        assert np.all(np.abs(joint - chances) <= 5 * np.sqrt(chances / 40_000) + 1e-4)
        expected = np.einsum("s,sa,sap->p", expected, policy, model.transitions)


def test_a_greedy_expert_with_sure_moves_goes_straight_home():
    states = drawn(expert="greedy", move_success=1.0)[0].problem(200, 0, True).observations
    assert (states[:, 5:] == 10).all()


def test_a_larger_n_extends_a_smaller_and_methods_cannot_change_it():
    small, large = drawn()[0].problem(5, 0, False), drawn()[0].problem(50, 0, False)
    assert_array_equal(small.observations, large.observations[:5])
    assert not small.observations.flags.writeable
    assert not small.channel.flags.writeable


def test_a_mountain_shades_what_lies_behind_it():
    assert shadowed(("T.^.1", "....2"), 0, 1).missed == (0, 0, 1, 1, 0, 0, 0, 1, 1)
