"""Every E-step kernel, against enumeration of every trajectory."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.oracles import Model, random_model
from tests.support import mdp_of, parts_of
from umaxent_bench.agents.inference.expectation import EStep
from umaxent_bench.agents.inference.smoothing import Agent
from umaxent_bench.agents.planning.catalogue import planner_for, soft_plan
from umaxent_bench.agents.planning.noncausal import NonCausalPlanner
from umaxent_bench.kernels.extensions.lanes import WIDTH


def recorded(model, seed, n=2 * WIDTH + 3):
    """Tracks of uneven lengths with gaps, in more than one block."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=model.features.shape[-1])
    _, actions, symbols = model.sample(weights, n, rng, steps=4)
    symbols[rng.random(symbols.shape) < 0.2] = -1
    actions[rng.random(actions.shape) < 0.5] = -1
    lengths = rng.integers(0, 5, n)
    return weights, *(
        [row[:length] for row, length in zip(rows, lengths, strict=True)] for rows in (symbols, actions)
    )


def smoothed(model, weights, tracks, actions=None, causal=True):
    mdp = mdp_of(model)
    sensors, data = parts_of(mdp, tracks, model.channel, actions)
    planner = planner_for(mdp) if causal else NonCausalPlanner()
    agent = Agent(mdp, planner.plan(mdp, model.features @ weights))
    mean, counts, _ = EStep(data, shortest=model.horizon).expect(agent, sensors)
    return mean * len(tracks), counts.taken


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("with_actions", [False, True])
@pytest.mark.parametrize(("causal", "discount"), [(True, 1.0), (True, 0.7), (False, 1.0)])
def test_counts_and_likelihood(e_step, seed, with_actions, causal, discount):
    model = random_model(seed, discount=discount)
    weights, tracks, actions = recorded(model, seed)
    actions = actions if with_actions else None
    expected, posteriors = model.infer(weights, tracks, actions, causal=causal)
    value, counts = smoothed(model, weights, tracks, actions, causal)
    assert value == pytest.approx(expected, abs=1e-10)
    assert_allclose(counts, posteriors.mean(axis=0), atol=1e-13)


def test_a_huge_reward_does_not_rule_out_a_move_of_the_non_causal_model():
    coin = ub.MDP(np.full((2, 1, 2), 0.5), [1, 0], horizon=2)
    sensors, tails = parts_of(coin, [[0, 0]], np.eye(2), None)
    agent = Agent(coin, NonCausalPlanner().plan(coin, np.array([[0.0], [2000.0]])))
    value, counts, _ = EStep(tails).expect(agent, sensors)
    assert -2000 <= value <= -500
    assert_allclose(counts.taken[..., 0], [[1, 0], [1, 0]])


@pytest.mark.parametrize("horizon", [4, None])
def test_per_step_log_likelihoods(e_step, horizon):
    model, rng = random_model(5, horizon=horizon, discount=0.8), np.random.default_rng(5)
    weights, tracks = rng.normal(size=3), [rng.normal(-800, 3, (steps, 3)) for steps in (4, 1, 3)]
    tracks[0][2, 1] = -np.inf
    assert ub.log_likelihood(mdp_of(model), weights, tracks) == pytest.approx(
        model.infer(weights, tracks)[0], abs=1e-9
    )


@pytest.mark.parametrize("leak", [1e-6, 0.2])
def test_the_hidden_data_baselines_explain_impossible_jumps(leak):
    model, rng = (
        replace(random_model(1), channel=np.eye(3), start=np.full(3, 1 / 3)),
        np.random.default_rng(1),
    )
    weights, tracks = rng.normal(size=3), rng.integers(-1, 3, (WIDTH + 5, 4))
    expected, posteriors = model.infer(weights, tracks, leak=leak)
    mdp = mdp_of(model)
    fit = ub.baselines["cHiddenDataEM"](
        ub.IRLProblem(mdp=mdp, observations=tracks, prior_std=1), epsilon=leak
    )
    mean, counts = fit._training.problem.e_step()(soft_plan(mdp, model.features @ weights))
    assert mean * len(tracks) == pytest.approx(expected, abs=1e-10)
    assert_allclose(counts.taken, posteriors.mean(axis=0), atol=1e-12)
    assert_allclose(counts.first, posteriors[:, 0].sum(axis=2).mean(axis=0), atol=1e-12)
    assert fit.log_likelihood == pytest.approx(model.infer(fit.weights, tracks, leak=leak)[0], abs=1e-9)
    assert "determine all 3" in fit.identifiability()


def test_posterior_of_each_trajectory():
    model = random_model(2)
    _, tracks, actions = recorded(model, 2, n=6)
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, actions=actions, prior_std=1)
    for number, expected in enumerate(model.infer(fit.weights, tracks, actions)[1]):
        assert_allclose(fit.posterior(number), expected.sum(axis=2)[: len(tracks[number])], atol=1e-13)
    with pytest.raises(ValueError, match="numbered 0 to 5"):
        fit.posterior(6)


def test_a_track_too_unlikely_for_scaled_arithmetic_is_still_exact():
    model = Model(
        np.array([np.eye(2)] * 2), np.array([1.0, 0]), np.eye(2)[:, None].repeat(2, 1), np.eye(2), 3
    )
    weights, tracks = np.array([1000.0, -1000]), [[0, 1, 1]]
    expected, posteriors = model.infer(weights, tracks)
    value, counts = smoothed(model, weights, tracks)
    assert expected < -3000
    assert value == pytest.approx(expected, rel=1e-13)
    assert_allclose(counts, posteriors[0], atol=1e-12)


def test_evidence_that_favours_an_unreachable_state_does_not_overflow():
    mdp = ub.MDP(np.eye(2)[:, None], [1, 0], horizon=500)
    fit = ub.fit_irl(mdp, [[1] * 500], [[0.999, 0.001], [0, 1]], prior_std=1)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(500 * np.log(0.001), rel=1e-12)


def test_evidence_that_swings_beyond_the_range_of_floats():
    """Early steps rule a state all but out, and later ones bring it back."""
    mdp = ub.MDP(np.eye(2)[:, None], [0.5, 0.5], horizon=30)
    track = np.array([[0, -100.0]] * 10 + [[-100.0, 0]] * 20)
    assert ub.log_likelihood(mdp, [0, 0], [track]) == pytest.approx(np.log(0.5) - 1000, rel=1e-13)
