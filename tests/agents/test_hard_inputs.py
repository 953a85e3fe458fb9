"""Inputs of kinds that have broken similar tools."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import chain, mdp_of, parts_of, peak_bytes
from umaxent_bench.agents.inference.expectation import EStep
from umaxent_bench.agents.inference.smoothing import Agent
from umaxent_bench.agents.planning.behaviour import planned

ESTIMATORS = pytest.mark.parametrize("estimator", ["likelihood", "em"])


def line(size=4, horizon=10, **options):
    return ub.MDP(chain(size), np.eye(size)[0], horizon=horizon, **options)


@pytest.mark.parametrize("timing", [{}, {"horizon": None, "discount": 0.9999}])
def test_huge_rewards(timing):
    policy = ub.soft_policy(line(**timing), [-1000, 0, 0, 1000])
    assert_allclose(policy.sum(axis=-1), 1, atol=1e-15)
    assert_allclose(policy.reshape(-1, 4, 2)[0], [[0, 1]] * 4, atol=1e-15)


@ESTIMATORS
def test_an_expert_that_stays_in_the_last_state(estimator):
    fit = ub.fit_irl(line(horizon=50), [[0, 1, 2] + [3] * 47], prior_std=2, estimator=estimator)
    assert fit.converged
    assert fit.weights.argmax() == 3
    assert np.abs(fit.weights).max() < 10


def test_two_actions_zero_reward_one_step():
    mdp = ub.MDP(np.ones((1, 2, 1)), [1], horizon=1)
    assert planned(mdp, [0]).latest.values[0, 0] == pytest.approx(np.log(2), abs=1e-15)
    assert_array_equal(ub.soft_policy(mdp, [0]), [[[0.5, 0.5]]])


def test_discounted_features_from_the_true_weights_give_them_back():
    model, truth = random_model(0, features=2, horizon=3, discount=0.5), np.array([0.7, -1.2])
    fit = ub.match_features(mdp_of(model), model.expected_features(truth), 1, prior_std=None, tol=1e-12)
    assert_allclose(fit.weights, truth, atol=1e-9)


@ESTIMATORS
def test_an_action_that_is_never_taken(estimator):
    mdp = ub.MDP(np.ones((1, 2, 1)), [1], [[[0], [1]]], horizon=5)
    data = {"observations": [[0] * 5] * 4, "actions": [[0] * 5] * 4, "estimator": estimator}
    weight = ub.fit_irl(mdp, **data, prior_std=2, tol=1e-10).weights[0]
    assert 20 / (1 + np.exp(-weight)) == pytest.approx(-weight / 4, abs=1e-8)
    with pytest.warns(ub.ConvergenceWarning, match="the data do not bound the weights"):
        ub.fit_irl(mdp, **data, prior_std=None)


@ESTIMATORS
def test_a_direction_that_is_merely_flat_draws_no_warning(estimator):
    tracks = [[0, 1, 1], [0, 0, 1], [0, 1, 0], [0, 0, 0], [0, 1, 1]]
    fit = ub.fit_irl(line(2, horizon=3), tracks, prior_std=None, estimator=estimator)
    assert fit.weights[1] - fit.weights[0] == pytest.approx(np.log(6 / 4), abs=1e-5)


@pytest.mark.parametrize("absorbing", [[], [0, 2]])
def test_absorbing_states(e_step, absorbing):
    model = replace(random_model(1), start=np.eye(3)[1])
    model.transitions[absorbing] = np.eye(3)[absorbing, None]
    tracks = model.sample(np.ones(3), 20, np.random.default_rng(0))[2]
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=2)
    assert fit.log_likelihood == pytest.approx(model.infer(fit.weights, tracks)[0], abs=1e-10)


@ESTIMATORS
def test_short_trajectories_are_as_if_padded(e_step, estimator):
    short = [[0, 1], [0, 1, 2, 3, 3]]
    padded = [track + [-1] * (10 - len(track)) for track in short]
    fits = [
        ub.fit_irl(line(), tracks, prior_std=2, estimator=estimator, tol=1e-11) for tracks in (short, padded)
    ]
    assert_allclose(fits[0].weights, fits[1].weights, atol=1e-9)


@ESTIMATORS
def test_an_unreachable_state(e_step, estimator):
    fit = ub.fit_irl(line(8, horizon=3), [[0, 1, 2], [0, 0, -1]], prior_std=2, estimator=estimator)
    assert np.isfinite([*fit.policy.ravel(), *fit.posterior(1).ravel(), fit.log_likelihood]).all()
    assert_allclose(fit.weights[3:], 0, atol=1e-9)


@ESTIMATORS
def test_an_impossible_sequence_is_named(estimator):
    with pytest.raises(ValueError, match="trajectory 1 has probability zero at step 2"):
        ub.fit_irl(line(), [[0, 1, 2], [0, -1, 3]], prior_std=2, estimator=estimator)


@ESTIMATORS
def test_one_iteration(estimator):
    with pytest.warns(ub.ConvergenceWarning) as caught:
        fit = ub.fit_irl(line(), [[0, 1, 2]], prior_std=2, estimator=estimator, max_iter=1)
    assert (fit.converged, fit.iterations, len(caught)) == (False, 1, 1)


def test_learning_error_needs_a_discount():
    with pytest.raises(ValueError, match="no horizon, so they would be infinite"):
        ub.inverse_learning_error(line(), np.ones(4), np.ones(4), discount=1)


@pytest.mark.parametrize(
    "options", [{"horizon": 5}, {"horizon": 5, "estimator": "em"}, {"horizon": None, "discount": 0.9}]
)
@pytest.mark.slow
def test_a_sparse_chain_of_fifty_thousand_states(options):
    def fitted(size, estimator="likelihood", **timing):
        mdp = ub.MDP(chain(size), np.arange(size) == 0, **timing)
        tracks = [[0, 1, 2, 3, 4], [0, 0, 1, -1, 3]]
        return ub.fit_irl(mdp, tracks, sparse.eye_array(size), prior_std=1, estimator=estimator, tol=1e-8)

    small = fitted(150, **options)
    large, peak = peak_bytes(lambda: fitted(50_000, **options))
    assert peak < 200e6  # An S x S array would take 20 GB.
    assert_allclose(large.weights[:150], small.weights, atol=1e-6)


def test_the_e_steps_memory_does_not_grow_with_n():
    def peak(n):
        sensors, tracks = parts_of(line(), np.zeros((n, 10), int), 0.6 * np.eye(4) + 0.1)
        agent = Agent(line(), planned(line(), np.ones(4)).latest)
        EStep(tracks).expect(agent, sensors)
        return peak_bytes(lambda: EStep(tracks).expect(agent, sensors))[1]

    assert peak(20_000) < peak(64) + 2000 + 20_000  # A flag for each track.


@pytest.mark.parametrize(
    "convert",
    [
        lambda exact: exact.round(3),
        lambda exact: exact.astype(np.float32),
        np.asfortranarray,
        lambda exact: np.broadcast_to(exact, exact.shape),
        np.ndarray.tolist,
        pd.DataFrame,
        sparse.csr_matrix,
    ],
)
def test_probabilities_in_any_form(convert):
    exact = np.array([[1 / 3, 1 / 3, 1 / 3], [0.8, 0.1, 0.1], [0, 0.25, 0.75]])
    features, counts, channel = np.array([[0.0], [1], [3]]), [30, 20, 25], convert(exact.copy())
    before = repr(channel.data if sparse.issparse(channel) else channel)
    fit = ub.fit_maxent(features, counts, channel, prior_std=2)
    assert_allclose(fit.weights, ub.fit_maxent(features, counts, exact, prior_std=2).weights, atol=1e-6)
    assert repr(channel.data if sparse.issparse(channel) else channel) == before
    assert_array_equal(features, [[0], [1], [3]])
