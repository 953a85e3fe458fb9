from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub
from tests.oracles import Model, learning_errors, random_model, slope
from tests.support import chain, mdp_of

ESTIMATORS = pytest.mark.parametrize("estimator", ["likelihood", "em"])
SEEDS = st.integers(0, 10**6)


def sampled(model, n, seed=0, steps=None):
    rng = np.random.default_rng(seed)
    return model.sample(rng.normal(size=model.features.shape[-1]), n, rng, steps)


@given(SEEDS, st.sampled_from([(5, 1.0), (1, 1.0), (3, 0.5), (None, 0.9)]))
def test_soft_policy(seed, timing):
    model = random_model(seed, states=5, actions=3, horizon=timing[0], discount=timing[1])
    weights = np.random.default_rng(seed).normal(size=3) * 3
    expected = np.exp(model.log_policy(weights)[0])
    assert_allclose(
        ub.soft_policy(mdp_of(model), weights), expected if timing[0] else expected[0], atol=1e-12
    )


def test_soft_policy_with_no_horizon_on_a_large_sparse_problem():
    transitions, reward = chain(300), np.sin(np.arange(300) / 9)
    model = Model(
        transitions.toarray().reshape(300, 2, 300), np.eye(300)[0], reward[:, None, None], None, None, 0.95
    )
    mdp = ub.MDP(transitions, model.start, reward[:, None], horizon=None, discount=0.95)
    assert_allclose(ub.soft_policy(mdp, [2]), np.exp(model.log_policy(np.array([2.0]))[0][0]), atol=1e-11)


@given(SEEDS, st.sampled_from([1.0, 0.7]))
@example(16727, 1.0)  # Unguarded leaps go round in a cycle here.
def test_em_ends_at_the_papers_constraint(seed, discount):
    model = random_model(seed, horizon=3, discount=discount)
    tracks = [row[: 1 + number % 3] for number, row in enumerate(sampled(model, 7, seed)[2])]
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=2, estimator="em")
    residual = (
        model.posterior_features(fit.weights, tracks)
        - model.expected_features(fit.weights)
        - fit.weights / 28
    )
    assert fit.converged
    assert np.abs(residual).max() == pytest.approx(fit.residual, abs=1e-11)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_accelerated_em_reaches_plain_ems_answer(seed):
    model = random_model(seed, features=2, horizon=3)
    tracks, weights = sampled(model, 8, seed)[2], np.zeros(2)
    for _ in range(150):
        weights = model.match(model.posterior_features(weights, tracks), 1 / 8, weights)
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=1, estimator="em", tol=1e-10)
    assert_allclose(fit.weights, weights, atol=1e-6)
    assert fit.iterations < 40


@pytest.mark.parametrize(("horizon", "discount"), [(3, 1.0), (3, 0.5), (None, 0.8)])
def test_the_likelihood_fit_is_a_stationary_point(e_step, horizon, discount):
    model = random_model(7, horizon=horizon, discount=discount)
    tracks = sampled(model, 10, steps=3)[2]
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=2, tol=1e-10)
    assert_allclose(slope(lambda w: model.infer(w, tracks)[0] - w @ w / 8, fit.weights), 0, atol=1e-7)
    assert fit.log_likelihood == pytest.approx(model.infer(fit.weights, tracks)[0], abs=1e-10)


def test_the_estimators_agree_with_deterministic_moves_and_one_start():
    moves = chain(4).toarray().reshape(4, 2, 4)
    model = replace(random_model(8, states=4, horizon=5), transitions=moves, start=np.eye(4)[1])
    tracks = sampled(model, 50)[2]
    fits = [
        ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=2, estimator=e, tol=1e-10)
        for e in ("likelihood", "em")
    ]
    assert_allclose(fits[0].weights, fits[1].weights, atol=1e-7)


def test_em_on_exact_data_is_feature_matching():
    model = random_model(9, discount=0.8)
    states, actions, _ = sampled(model, 40)
    target = model.discounts @ model.features[states, actions].mean(axis=0)
    fit = ub.fit_irl(mdp_of(model), states, actions=actions, prior_std=2, estimator="em", tol=1e-10)
    matched = ub.match_features(mdp_of(model), target, 40, prior_std=2, tol=1e-10)
    assert_allclose(fit.weights, matched.weights, atol=1e-8)
    assert_allclose(matched.weights, model.match(target, 1 / 160, np.zeros(3)), atol=1e-6)
    assert matched.log_likelihood is None


@ESTIMATORS
def test_every_form_of_the_same_problem_gives_the_same_fit(estimator):
    model = replace(random_model(10), features=np.eye(3)[:, None].repeat(2, axis=1))
    tracks, options = sampled(model, 30)[2], {"prior_std": 2, "estimator": estimator, "tol": 1e-10}
    expected = ub.fit_irl(mdp_of(model), tracks, model.channel, **options)
    with np.errstate(divide="ignore"):
        logs = np.log(model.channel.T)[tracks]
    for transitions, features, data in [
        (sparse.coo_array(model.transitions.reshape(6, 3)), None, (tracks, sparse.csr_array(model.channel))),
        (model.transitions, np.eye(3), (list(logs),)),
        (model.transitions, None, (logs,)),
    ]:
        fit = ub.fit_irl(ub.MDP(transitions, model.start, features, horizon=4), *data, **options)
        assert_allclose(fit.reward, expected.reward, atol=1e-8)
        assert_allclose(fit.policy, expected.policy, atol=1e-8)
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)


@given(SEEDS)
@pytest.mark.slow
def test_inverse_learning_error(seed):
    model, rng = random_model(seed, states=5, actions=3), np.random.default_rng(seed)
    truth, learned = rng.normal(size=(2, 3))
    for weights in (learned, np.zeros(3), 2 * truth):
        expected = learning_errors(model.transitions, model.features @ truth, model.features @ weights)[0]
        assert ub.inverse_learning_error(mdp_of(model), truth, weights) == pytest.approx(expected, abs=1e-9)


def test_frozen_lake():
    env = gymnasium.make("FrozenLake-v1", is_slippery=True)
    lake = env.unwrapped.desc.ravel()
    mdp = ub.MDP.from_gymnasium(env, np.c_[lake == b"G", lake == b"H"], horizon=20)
    policy, rng, tracks = ub.soft_policy(mdp, [2.0, -0.5]), np.random.default_rng(0), []
    for episode in range(600):
        track = [env.reset(seed=episode)[0]]
        for t in range(19):
            track.append(env.unwrapped.step(rng.choice(4, p=policy[t, track[-1]]))[0])
        tracks.append(np.where(rng.random(20) < 0.2, rng.integers(16, size=20), track))
    fit = ub.fit_irl(mdp, tracks, 0.8 * np.eye(16) + 0.2 / 16, prior_std=None)
    assert np.all(np.abs(fit.weights - [2.0, -0.5]) < 3 * fit.standard_errors())
    assert fit.standard_errors().max() < 0.5  # Small enough to tell each weight from 0.


def test_a_gymnasium_end_state_absorbs():
    mdp = ub.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), horizon=5)
    assert_allclose(mdp.transitions.toarray().reshape(48, 4, 48)[47, :, 47], 1)
    with pytest.raises(ValueError, match="must list its transitions"):
        ub.MDP.from_gymnasium(gymnasium.make("CartPole-v1"), horizon=5)
