"""Using a fit: inference against enumeration, simulation against exact chances, and mixtures."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import umaxent_bench as ub
from tests.enumeration import beliefs, best_path, drawn, evidence, mixed_log_likelihoods, random_tables
from tests.oracles import slope, stochastic
from tests.support import chain, mdp_of_tables, peak_bytes

FEATURES = np.random.default_rng(0).normal(size=(3, 2, 2))
TIMINGS = pytest.mark.parametrize("timing", [(5, 1.0), (None, 0.5)])


def check_inference(fit, kinds, shares, data, actions, tables):
    seen = fit.infer(data, actions=actions)
    assert_allclose(seen.log_likelihood, mixed_log_likelihoods(kinds, shares, tables), atol=1e-11)
    for i, table in enumerate(tables):
        smoothed, membership = beliefs(kinds, shares, table)
        assert_allclose(seen.smoothed(i), smoothed, atol=1e-12)
        assert_allclose(seen.membership[i], membership, atol=1e-12)
        assert_allclose(
            seen.filtered(i),
            [beliefs(kinds, shares, table[: t + 1])[0][-1] for t in range(len(table))],
            atol=1e-12,
        )
        assert_allclose(
            seen.forecast(i, 2),
            beliefs(kinds, shares, np.vstack([table, np.ones((2, 3, 2))]))[0][-2:],
            atol=1e-12,
        )
        assert seen.path(i).tolist() == best_path(kinds, shares, table)


@TIMINGS
@pytest.mark.parametrize("with_actions", [False, True])
def test_inference_through_a_channel(e_step, timing, with_actions):
    truth, rng = random_tables(6, *timing), np.random.default_rng(6)
    channel = stochastic(rng, 3, 4)
    _, symbols, actions = drawn(truth, channel, 16, rng, with_actions=with_actions)
    fit = ub.fit_irl(mdp_of_tables(truth, FEATURES), symbols[6:], channel, prior_std=2)
    tables = [evidence((3, 2), actions[i], one=(channel, symbols[i])) for i in range(6)]
    check_inference(fit, [replace(truth, reward=fit.reward)], [1], symbols[:6], actions[:6], tables)


@TIMINGS
@pytest.mark.parametrize("form", ["own weights", "shared weights"])
@pytest.mark.parametrize("per_action", [False, True])
def test_a_mixture_with_several_sensors(timing, form, per_action):
    truth, rng = random_tables(7, *timing), np.random.default_rng(7)
    door, means = stochastic(rng, *(3, 2)[: 1 + per_action], 3), rng.normal(size=(3, 2))
    halves = [
        drawn(replace(truth, reward=sign * 3 * FEATURES[..., 0]), door, n, rng)
        for sign, n in ((1, 14), (-1, 10))
    ]
    states, symbols, actions = (first + second for first, second in zip(*halves, strict=True))
    readings = [
        np.where(rng.random((len(path), 2)) < 0.3, np.nan, rng.normal(means[path], 0.7)) for path in states
    ]
    tables = [
        evidence((3, 2), actions[i], a=(door, symbols[i]), b=(means, 0.7, readings[i])) for i in range(24)
    ]
    own, data = form == "own weights", {"a": symbols, "b": readings}
    mdp = (
        mdp_of_tables(truth, FEATURES) if own else [mdp_of_tables(truth, sign * FEATURES) for sign in (1, -1)]
    )
    fit = ub.fit_mixture(
        mdp, data, {"a": door, "b": ub.Gaussian(means, 0.7)}, kinds=2, actions=actions, prior_std=2, tol=1e-10
    )

    def kinds(weights):
        rewards = [FEATURES @ row for row in (weights.reshape(2, 2) if own else [weights, -weights])]
        return [replace(truth, reward=reward) for reward in rewards]

    def objective(x):
        return mixed_log_likelihoods(kinds(x[2:]), softmax(x[:2]), tables).sum() - x[2:] @ x[2:] / 8

    assert fit.weights.shape == ((2, 2) if own else (2,))
    assert fit.shares.min() > 0.05
    assert not own or fit.shares[0] > fit.shares[1]
    assert_allclose(slope(objective, np.r_[np.log(fit.shares), fit.weights.ravel()]), 0, atol=1e-7)
    check_inference(
        fit,
        kinds(fit.weights),
        fit.shares,
        {key: value[:4] for key, value in data.items()},
        actions[:4],
        tables[:4],
    )

    def step_scores(x):  # The first kind's share, then the weights.
        totals = [
            mixed_log_likelihoods(kinds(x[1:]), [x[0], 1 - x[0]], [table[: t + 1] for t in range(len(table))])
            for table in tables
        ]
        return np.concatenate([np.diff(total, prepend=0) for total in totals])

    scores = slope(step_scores, np.r_[fit.shares[0], fit.weights.ravel()])
    expected = np.linalg.inv(scores @ scores.T + np.diag([0] + [1 / 4] * fit.weights.size)).diagonal() ** 0.5
    assert_allclose(fit.standard_errors("opg"), [*expected[1:], expected[0], expected[0]], rtol=1e-5)


def test_one_kind_is_a_plain_fit():
    truth, channel = random_tables(8), np.eye(3) * 0.7 + 0.1
    data = drawn(truth, channel, 50, np.random.default_rng(0))[1], ub.Unknown(channel, strength=9)
    mdp = mdp_of_tables(truth, FEATURES)
    plain = ub.fit_irl(mdp, *data, prior_std=2, tol=1e-10)
    for fit in (
        ub.fit_mixture(mdp, *data, kinds=1, prior_std=2, tol=1e-10),
        ub.fit_mixture([mdp], *data, prior_std=2, tol=1e-10),
    ):
        assert_allclose(
            [*fit.weights.ravel(), *fit.channel.ravel(), *fit.shares, fit.bic],
            [*plain.weights, *plain.channel.ravel(), 1, plain.bic],
            atol=1e-7,
        )


def test_bic_finds_the_number_of_kinds():
    area = ub.grid("A . . . B")
    mdp, sensor = area.mdp({"a": "A", "b": "B"}, horizon=12), area.blur(0.7)
    tracks = np.vstack(
        [
            ub.simulate(mdp, weights, n, sensor, seed=n).observations
            for weights, n in (([1, 0], 100), ([0, 1], 300))
        ]
    )
    fits = [ub.fit_mixture(mdp, tracks, sensor, kinds=kinds, prior_std=2) for kinds in (1, 2, 3)]
    assert np.argmin([fit.bic for fit in fits]) == 1
    assert_allclose(fits[1].shares, [0.75, 0.25], atol=0.03)
    assert ub.fit_mixture(mdp, tracks, sensor, kinds=2, prior_std=2, init=fits[1]).iterations == 1


def line_fit(horizon=6):
    return ub.fit_irl(ub.MDP(chain(4), np.eye(4)[0], horizon=horizon), [[0, 1, 2]], prior_std=1)


def test_impossible_blank_and_empty_tracks():
    seen = line_fit().infer([[0, 3], [-1, -1], [], [0, 1]])
    assert_allclose(seen.log_likelihood[:3], [-np.inf, 0, 0], atol=1e-15)
    assert (seen.smoothed(2).shape, seen.filtered(2).shape, seen.path(2).shape) == ((0, 4), (0, 4), (0,))
    assert_allclose(seen.forecast(2, 2), seen.smoothed(1), atol=1e-15)
    with pytest.raises(ValueError, match="trajectory 0 has probability zero at step 1"):
        seen.path(0)
    with pytest.raises(ValueError, match="the horizon is 6, so at most 4 are left"):
        seen.forecast(3, 5)


def test_scoring_many_tracks_holds_no_more_than_a_fit():
    mdp, channel = ub.MDP(chain(12), np.full(12, 1 / 12), horizon=10), 0.7 * np.eye(12) + 0.025
    tracks = ub.simulate(mdp, np.arange(12) / 20, 10**5, channel, seed=0).observations
    fit, fitting = peak_bytes(lambda: ub.fit_irl(mdp, tracks, channel, prior_std=2, tol=1e-2))
    assert peak_bytes(lambda: fit.infer(tracks).log_likelihood)[1] <= fitting < 2 * tracks.nbytes


@pytest.mark.parametrize("timing", [(3, 1.0), (None, 0.5)])
def test_simulation_follows_the_exact_chances(timing):
    truth, rng, n = (
        replace(random_tables(9, *timing), reward=FEATURES @ [1, -1]),
        np.random.default_rng(9),
        200_000,
    )
    door, means, std = stochastic(rng, 3, 2, 3), rng.normal(size=(3, 2)), np.array([0.5, 2])
    sensors, mdp = {"door": door, "gps": ub.Gaussian(means, std)}, mdp_of_tables(truth, FEATURES)
    states, actions, seen = ub.simulate(mdp, [1, -1], n, sensors, seed=0, steps=3)
    chances = truth.joint(np.ones((3, 3, 2)))[1]
    shares = np.bincount((states * 2 + actions) @ [36, 6, 1], minlength=216) / n
    assert np.all(np.abs(shares - chances) <= 4.5 * np.sqrt(chances / n))
    for state, action in np.ndindex(3, 2):
        assert_allclose(
            np.bincount(seen["door"][(states == state) & (actions == action)], minlength=3)
            / np.sum((states == state) & (actions == action)),
            door[state, action],
            atol=0.02,
        )
    errors = (seen["gps"] - means[states]) / std
    assert_allclose([errors.mean(axis=(0, 1)), errors.std(axis=(0, 1))], [[0, 0], [1, 1]], atol=0.006)
    assert_array_equal(ub.simulate(mdp, [1, -1], 5, seed=0, steps=3).observations, states[:5])
    if timing[0]:
        assert_allclose(ub.occupancy(mdp, [1, -1])[2].ravel(), chances.reshape(36, 6).sum(axis=0), atol=1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_long_run_shares_of_any_chain(seed):
    """Two deterministic actions give absorbing, periodic and passing states."""
    rng = np.random.default_rng(seed)
    moves, start, weights = (
        np.eye(12)[rng.integers(12, size=(12, 1)).repeat(2, axis=1)],
        stochastic(rng, 12),
        rng.normal(size=12),
    )
    moves[:4, 1] = np.eye(12)[rng.integers(12, size=4)]
    mdp = ub.MDP(moves, start, horizon=None, discount=0.8)
    policy = ub.soft_policy(mdp, weights)
    lazy = (np.eye(12) + np.einsum("sa,sap->sp", policy, moves)) / 2
    assert_allclose(
        ub.occupancy(mdp, weights),
        (start @ np.linalg.matrix_power(lazy, 2**16))[:, None] * policy,
        atol=1e-10,
    )
