"""Each method on a problem that it should solve and the plain linear fit cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub

AREA = ub.grid(np.ones((5, 5), bool), slip=0.1)
SENSOR, LINEAR = AREA.blur(0.5), ub.baselines["uMaxCausalEntIRL-MLE"]


def problem_of(mdp, *journeys):
    tracks = np.vstack([journey.observations for journey in journeys])
    return ub.IRLProblem(mdp=mdp, observations=tracks, channel=SENSOR, prior_std=2)


def likeness(reward, truth):
    return np.corrcoef(reward.reshape(len(truth), -1).mean(axis=1), truth)[0, 1]


def colours(seed):
    features = np.random.default_rng(seed).integers(2, size=(25, 2))
    return features, 1.0 * (features[:, 0] != features[:, 1])


@pytest.mark.parametrize("name", ["DeepMaxEnt", "Kernel"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda x: x[:, None].repeat(4, axis=1)])
def test_exclusive_or_is_learned_and_carries_to_a_new_map(name, form):
    (features, truth), (new_features, new_truth) = colours(0), colours(1)
    mdp = AREA.mdp(form(features), horizon=8)
    problem = problem_of(mdp, ub.simulate(mdp, reward=truth, n=300, channel=SENSOR, seed=0))
    answer = ub.baselines[name](problem)
    assert likeness(answer.reward, truth) > 0.98 > 0.5 > likeness(LINEAR(problem).reward, truth)
    assert likeness(answer.reward_of(form(new_features)), new_truth) > 0.98


@pytest.mark.parametrize("name", ["Tabular", "DeepMaxEnt", "Kernel"])
def test_a_reward_that_the_features_miss(name):
    features, truth = colours(0)
    mdp = AREA.mdp(features if name == "Tabular" else None, horizon=8)
    answer = ub.baselines[name](
        problem_of(mdp, ub.simulate(mdp, reward=truth, n=600, channel=SENSOR, seed=0))
    )
    assert likeness(answer.reward, truth) > 0.9
    assert name != "Tabular" or not answer.reward_of(colours(1)[0]).any()


def test_a_short_sighted_expert():
    features, weights = np.random.default_rng(0).normal(size=(25, 3)), [2, -1, 1]
    journeys = ub.simulate(AREA.mdp(features, horizon=8, discount=0.5), weights, 1000, SENSOR, seed=0)
    problem = problem_of(AREA.mdp(features, horizon=8), journeys)
    assert_allclose(ub.baselines["Discounted"](problem).weights, weights, atol=0.15)
    assert np.abs(LINEAR(problem).weights - weights).max() > 0.7


def test_a_minority_with_another_reward():
    mdp = AREA.mdp(np.random.default_rng(0).normal(size=(25, 2)), horizon=8)
    most, few = ub.simulate(mdp, [1, 0], 350, SENSOR, seed=0), ub.simulate(mdp, [-1, 1], 150, SENSOR, seed=1)
    assert_allclose(ub.baselines["Mixture"](problem_of(mdp, most, few)).weights, [1, 0], atol=0.12)
    assert np.abs(LINEAR(problem_of(mdp, most, few)).weights - [1, 0]).max() > 0.4
    alone = problem_of(mdp, most)
    assert_allclose(ub.baselines["Mixture"](alone).weights, LINEAR(alone).weights, atol=1e-3)


def test_the_posterior_mean():
    mdp, grid = ub.MDP(np.tile(np.eye(2), (2, 1, 1)), [1, 0], [[0], [1]], horizon=2), np.linspace(-9, 18, 999)
    density = np.exp(-5 * np.log1p(np.exp(-grid)) - grid**2 / 18)
    answer = ub.baselines["Bayesian"](
        ub.IRLProblem(mdp=mdp, observations=[[0, 1]] * 5, prior_std=3), draws=3000
    )
    assert answer.weights[0] == pytest.approx(density @ grid / density.sum(), abs=0.12)
