"""Every gradient and Hessian, against finite differences of the oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.oracles import maxent_log_likelihood, random_model, slope, stochastic
from tests.support import mdp_of
from umaxent_bench.agents.fitting.duals import dual_of
from umaxent_bench.agents.planning.noncausal import NonCausalPlanner

RIDGE = 0.3


@pytest.mark.parametrize(("horizon", "discount"), [(4, 1.0), (4, 0.6), (None, 0.9)])
@pytest.mark.parametrize("with_actions", [False, True])
def test_likelihood_gradient(e_step, horizon, discount, with_actions):
    model, rng = random_model(3, horizon=horizon, discount=discount), np.random.default_rng(3)
    weights = rng.normal(size=3)
    _, actions, symbols = model.sample(weights, 3, rng, steps=4)
    tracks = [symbols[0], symbols[1, :2], [-1, symbols[2, 1], -1]]
    taken = [actions[0], [-1, actions[1, 1]], actions[2, :3]] if with_actions else None
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, actions=taken, prior_std=(3 * RIDGE) ** -0.5)
    value, gradient = fit._training.problem.objective().evaluate(weights)

    def expected(weights):
        return RIDGE * weights @ weights / 2 - model.infer(weights, tracks, taken)[0] / 3

    assert value == pytest.approx(expected(weights), abs=1e-11)
    assert_allclose(gradient, slope(expected, weights), atol=2e-8)


@pytest.mark.parametrize(("causal", "discount"), [(True, 1.0), (True, 0.5), (False, 1.0)])
@pytest.mark.parametrize("size", [3, 35])
@pytest.mark.parametrize("of_states", [False, True])
def test_feature_matching_gradient_and_hessian(causal, discount, size, of_states):
    model, rng = random_model(4, features=size, horizon=3, discount=discount), np.random.default_rng(4)
    weights, target = rng.normal(size=(2, size)) / 3
    mdp = mdp_of(model)
    if of_states:
        model.features[:] = model.features[:, :1]
        mdp = ub.MDP(model.transitions, model.start, model.features[:, 0], horizon=3, discount=discount)
    dual = dual_of(mdp, target, np.full(size, RIDGE), None if causal else NonCausalPlanner)

    def gradient(weights):
        return model.expected_features(weights, causal) - target + RIDGE * weights

    assert_allclose(slope(lambda w: dual.evaluate(w)[0], weights), gradient(weights), atol=1e-8)
    assert_allclose(dual.evaluate(weights)[1], gradient(weights), atol=1e-12)
    assert_allclose(dual.curvature()[0], slope(gradient, weights), atol=1e-8)


@pytest.mark.parametrize("exact", [False, True])
def test_maxent_gradient_and_hessian(exact):
    rng = np.random.default_rng(6)
    features, counts, weights = rng.normal(size=(6, 3)), np.array([5.0, 0, 2.5, 9, 1, 3]), rng.normal(size=3)
    channel = np.eye(6) if exact else (stochastic(rng, 6, 6) + np.eye(6)) / 2
    program = ub.fit_maxent(
        features, counts, None if exact else channel, prior_std=(counts.sum() * RIDGE) ** -0.5
    )._training.problem.objective()

    def expected(weights, channel=channel):
        return (
            RIDGE * weights @ weights / 2
            - maxent_log_likelihood(features, counts, channel, weights) / counts.sum()
        )

    value, gradient = program.evaluate(weights)
    assert value == pytest.approx(expected(weights), abs=1e-13)
    assert_allclose(gradient, slope(expected, weights), atol=1e-9)
    dual_hessian = slope(lambda w: slope(lambda v: expected(v, np.eye(6)), w, 1e-4), weights, 1e-4)
    assert_allclose(np.tril(program.curvature()[0]), np.tril(dual_hessian), atol=1e-6)
