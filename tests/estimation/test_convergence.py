"""A fit that says it converged must be at a maximum, whatever its features' units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.oracles import maxent_log_likelihood, random_model
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import squarem

ESTIMATORS = pytest.mark.parametrize("estimator", ["likelihood", "em"])
MIRROR = [[1, 0], [0, 1], [1, 0]]
POWERS = st.lists(st.integers(-9, 9), min_size=2, max_size=2)


@ESTIMATORS
def test_a_stationary_start_that_is_a_minimum_is_left(estimator):
    fit = ub.fit_maxent([[-1], [0], [1]], [90, 10], MIRROR, prior_std=2, estimator=estimator)
    line = np.linspace(0, 4, 4001)
    values = [
        maxent_log_likelihood(np.array([[-1], [0], [1]]), np.array([90, 10]), np.array(MIRROR), np.array([w]))
        - w * w / 8
        for w in line
    ]
    assert abs(fit.weights[0]) == pytest.approx(line[np.argmax(values)], abs=1e-3)


@ESTIMATORS
@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 4])
def test_a_saddle_that_symmetry_leads_to_is_left(estimator, angle):
    """Only the first feature is mirrored, so the path moves, and still never leaves the mirror."""
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    features, channel = np.array([[-1, 0], [0, 0], [1, 0], [0, 1]]) @ turn, np.eye(3)[[0, 1, 0, 2]]
    fit = ub.fit_maxent(features, [60, 10, 30], channel, prior_std=None, estimator=estimator)
    assert_allclose(fit.distribution @ channel, [0.6, 0.1, 0.3], atol=1e-6)


@ESTIMATORS
def test_mirrored_irl_is_left_too(estimator):
    moves = np.eye(4)[[[1, 2, 3]] + [[state] * 3 for state in (1, 2, 3)]]
    mdp = ub.MDP(moves, np.eye(4)[0], [[0], [-1], [0], [1]], horizon=2)
    fit = ub.fit_irl(
        mdp, [[0, 0]] * 90 + [[0, 1]] * 10, [[1, 0], *MIRROR], prior_std=None, estimator=estimator
    )
    assert abs(fit.weights[0]) == pytest.approx(np.arccosh(4.5), abs=1e-4)


@pytest.mark.parametrize("swing", [1.0, 1.5])
def test_em_that_swings_to_and_fro_is_damped(swing):
    class Swinging:
        def em_step(self, weights):
            after = -swing * np.clip(weights, -1, 1)
            return after, np.abs(after - weights).max()

    weights, left, evaluations, *_ = interpreted(squarem)(Swinging(), np.array([0.7]), np.ones(1), 1e-9, 1000)
    assert max(abs(weights[0]), left) <= 1e-9
    assert evaluations < 100


def test_a_symmetric_maximum_is_kept():
    assert ub.fit_maxent([[-1], [0], [1]], [50, 50], MIRROR, prior_std=2).weights.tolist() == [0]


def test_restarts_return_the_best():
    data = [[-1], [0], [2]], [70, 20, 10], [[0.7, 0.1, 0.2], [0.1, 0.8, 0.1], [0.9, 0.1, 0.0]]
    worse = ub.fit_maxent(*data, prior_std=2, init=[3.0])
    best = ub.fit_maxent(*data, prior_std=2, init=[3.0], restarts=8)
    assert best.log_likelihood > worse.log_likelihood + 0.4
    assert best.restarts(8)["objective"].pipe(lambda found: found.max() - found[0]) < 1e-9


@given(POWERS, st.sampled_from(["likelihood", "em"]), st.booleans())
def test_units_do_not_change_a_maxent_fit(powers, estimator, exact):
    rng, scales = np.random.default_rng(0), 10.0 ** np.array(powers)
    features, channel = rng.random((6, 2)), None if exact else rng.dirichlet(np.full(6, 0.3), 6)
    counts = 100 * np.exp(features @ [1, -2]) @ (np.eye(6) if exact else channel) + rng.random(6)
    plain, scaled = (
        ub.fit_maxent(features * by, counts, channel, prior_std=None, estimator=estimator)
        for by in (1, scales)
    )
    assert scaled.converged
    assert_allclose(scaled.weights * scales, plain.weights, atol=1e-5)
    assert_allclose(scaled.standard_errors() * scales, plain.standard_errors(), rtol=1e-4)


@given(POWERS, st.sampled_from([("likelihood", 20), ("em", 20), ("likelihood", None), ("matching", 20)]))
def test_units_do_not_change_an_irl_fit(powers, how):
    model, scales = (
        random_model(0, states=4, features=2, symbols=6, horizon=how[1], discount=0.95),
        10.0 ** np.array(powers),
    )
    states, actions, symbols = model.sample(np.array([0.5, -0.5]), 200, np.random.default_rng(0), steps=20)

    def fitted(by):
        mdp = ub.MDP(model.transitions, model.start, model.features * by, horizon=how[1], discount=0.95)
        if how[0] == "matching":
            return ub.match_features(
                mdp,
                by * (model.discounts @ model.features[states, actions].mean(axis=0)),
                200,
                prior_std=None,
            )
        return ub.fit_irl(mdp, symbols, model.channel, prior_std=None, estimator=how[0], tol=1e-8)

    assert_allclose(fitted(scales).weights * scales, fitted(1).weights, atol=2e-5)


@pytest.mark.parametrize("scale", [1e-9, 0.01, 1, 1e3, 1e5])
def test_tol_is_never_looser_than_the_plain_gradient(scale):
    fit = ub.fit_maxent([[0], [scale]], [20, 80], prior_std=None)
    assert abs(fit.distribution[1] - 0.8) * max(scale, 1) <= 1e-8
