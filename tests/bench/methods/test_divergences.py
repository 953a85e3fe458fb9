"""IQ-Learn, AIRL and f-IRL, each against a property from its paper; their counts; and the reward distance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import mdp_of
from umaxent_bench.bench.experiments.arena.starc import DistanceFrom

RNG = np.random.default_rng(0)
MOVES, START = RNG.dirichlet(np.full(4, 0.5), (4, 2)), RNG.dirichlet(np.ones(4))
REWARD, HORIZON = np.array([1.0, -0.5, 0.0, 0.4]), 6
MDP = ub.MDP(MOVES, START, horizon=HORIZON)


def exact_problem(mdp=MDP, n=20_000):
    drawn = ub.simulate(mdp, REWARD, n, seed=0)
    return ub.IRLProblem(mdp=mdp, observations=drawn.states, actions=drawn.actions, channel=None, prior_std=9)


def state_marginal(reward):
    values, policies = np.zeros(4), []
    for _ in range(HORIZON):
        q = reward[:, None] + MOVES @ values
        values = logsumexp(q, axis=1)
        policies.insert(0, np.exp(q - values[:, None]))
    visits = [START]
    for policy in policies[:-1]:
        visits.append(np.einsum("s,sa,san->n", visits[-1], policy, MOVES))
    return np.mean(visits, axis=0)


def test_counts_are_those_of_an_enumeration():
    model = random_model(2, features=2, horizon=2)
    symbols = model.sample(np.array([1.0, -1]), 5, np.random.default_rng(0))[2]
    problem = ub.IRLProblem(mdp=mdp_of(model), observations=symbols, channel=model.channel, prior_std=2)
    first, second = model.channel.T[symbols.T]
    joint = np.einsum("s,is,san,in->isan", model.start, first, model.transitions, second)
    joint /= joint.sum(axis=(1, 2, 3), keepdims=True)
    expected = [joint.sum(axis=(0, 3)), np.outer(joint.sum(axis=(0, 1, 2)), [0.5, 0.5])]
    assert_allclose(problem.counts(), expected, atol=1e-12)


def test_iq_learn_implies_the_reward_for_which_its_policy_is_soft_optimal():
    """Garg and others' inverse soft Bellman operator is a bijection between Q-values and rewards."""
    found, values = ub.baselines["IQ-Learn"](exact_problem(n=500)), np.zeros(4)
    for _ in range(400):
        q = found.reward + 0.9 * MOVES @ values
        values = logsumexp(q, axis=1)
    assert_allclose(found.policy, np.exp(q - values[:, None]), atol=1e-9)


def test_iq_learn_with_no_penalty_clones_the_expert():
    problem = exact_problem(n=500)
    counts = problem.counts().sum(axis=0)
    cloned = counts / counts.sum(axis=1, keepdims=True)
    free, penalised = (ub.baselines["IQ-Learn"](problem, alpha=alpha).policy for alpha in (1e6, 1e-3))
    assert_allclose(free, cloned, atol=1e-3)
    assert np.abs(penalised - cloned).max() > 0.02


def test_airl_recovers_a_reward_of_the_state_up_to_a_constant():
    """Fu, Luo and Levine prove this for certain moves, and report it for random ones."""
    for moves in (np.eye(4)[(np.arange(4)[:, None] + [0, 1]) % 4], MOVES):
        weights = ub.baselines["AIRL"](exact_problem(ub.MDP(moves, START, horizon=HORIZON))).weights
        assert_allclose(weights - weights.mean(), REWARD - REWARD.mean(), atol=0.08)


def test_f_irl_minimises_the_divergence_between_the_marginals():
    features = np.array([[1.0], [0.0], [2.0], [-1.0]])  # They cannot match the expert's marginal exactly.
    problem = exact_problem()
    expert = np.bincount(problem.observations.ravel()) / problem.observations.size
    best = minimize(lambda w: -expert @ np.log(state_marginal(features @ w)), [0.0], tol=1e-10).x
    found = ub.baselines["f-IRL"](replace(problem, mdp=ub.MDP(MOVES, START, features, horizon=HORIZON)))
    assert_allclose(found.weights, best, atol=2e-3)
    assert_allclose(state_marginal(ub.baselines["f-IRL"](problem).weights), expert, atol=1e-3)


def test_the_reward_distance_ignores_shaping_and_scale_and_nothing_else():
    rng = np.random.default_rng(1)
    truth, other = rng.normal(size=(2, 4, 2))
    potential = rng.normal(size=4)
    distance = DistanceFrom(ub.MDP(MOVES, START, horizon=None, discount=0.8), truth)
    shaped = 3 * truth + 0.8 * MOVES @ potential - potential[:, None] + 7
    assert [distance.to(shaped), distance.to(-shaped)] == pytest.approx([0, 1], abs=1e-7)
    shapings = 0.8 * MOVES.reshape(8, 4) - np.eye(4).repeat(2, axis=0)
    left = np.array([truth.ravel(), other.ravel()]) @ (np.eye(8) - shapings @ np.linalg.pinv(shapings))
    left /= np.linalg.norm(left, axis=1, keepdims=True)
    assert distance.to(other) == pytest.approx(np.linalg.norm(left[0] - left[1]) / 2, abs=1e-7)
    assert distance.to(np.ones((4, 2))) == pytest.approx(0.5**0.5)


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_each_learns_gridworld_from_exact_tracks(tmp_path):
    (suite := tmp_path / "exact.toml").write_text("""
        format = 1
        experiment = "arena"
        trials = 10
        sizes = [1024]
        scenario = { sensors = ["exact"], tuning = { trials = 2, prior_stds = [0.3, 1.0, 3.0] } }
        worlds = [{ name = "Gridworld" }]
        methods = [{ name = "IQ-Learn" }, { name = "AIRL" }, { name = "f-IRL" }]
    """)
    regrets = ub.run_suite(suite, out=tmp_path / "out", jobs=1).groupby("method")["regret"].mean()
    assert (regrets < 0.15).tolist() == [True] * 3
