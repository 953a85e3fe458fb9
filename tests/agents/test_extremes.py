"""Arithmetic under sharp weights, long horizons, tiny noise and discounts near 1."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import mdp_of

LINE = ub.grid("A . . B")


def held(mdp, weights, channel, track):
    """A fit with these very weights."""
    return ub.fit_irl(mdp, [track], channel, prior_std=None, fixed=dict(enumerate(weights)))


@pytest.mark.parametrize(
    ("cells", "discount", "weight"), [(40, 0.95, 2), (40, 0.99, 2), (40, 1 - 1e-7, 2), (1200, 0.999, 50)]
)
def test_a_symmetric_corridor_has_half_its_time_in_each_half(cells, discount, weight):
    mdp = ub.grid("A" + "." * (cells - 2) + "B", slip=0.1).mdp(
        {"a": "A", "b": "B"}, horizon=None, discount=discount
    )
    shares = ub.occupancy(mdp, [weight, weight]).sum(axis=1)
    assert (shares[: cells // 2].sum(), shares.sum()) == pytest.approx((0.5, 1), abs=1e-5)


def test_the_path_through_an_exit_that_was_all_but_impossible():
    mdp = ub.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [1, 0], [[1], [0]], horizon=1000)
    assert held(mdp, [2.0], None, [0, 0]).infer([[0, 0, 1, 1, 1]]).path(0).tolist() == [0, 0, 1, 1, 1]


def test_an_action_that_only_a_far_state_allows():
    mdp = ub.MDP(np.full((2, 2, 2), 0.5), [0.5, 0.5], horizon=3, available=[[True, False], [True, True]])
    seen = held(mdp, [0, 0], ub.Gaussian([0, 1], 0.02), [0.0]).infer([[0.0]], actions=[[1]])
    assert_allclose(
        [seen.filtered(0)[0], seen.smoothed(0)[0], seen.forecast(0, 1)[0]], [[0, 1], [0, 1], [0.5, 0.5]]
    )


def test_a_wild_reading_that_every_state_shares_changes_no_belief():
    mdps, gps = [LINE.mdp({"goal": goal}, horizon=6) for goal in "AB"], ub.Gaussian(LINE.places, 0.5)
    tracks = np.vstack([ub.simulate(mdp, [1], 20, gps, seed=0).observations for mdp in mdps])
    fit, wild = ub.fit_mixture(mdps, tracks, gps, prior_std=2, init=[1]), tracks.copy()
    wild[:, 2, 1] = 1e9
    with pytest.warns(UserWarning, match="40 readings are far"):
        seen, expected = fit.infer(wild), fit.infer(tracks)
    assert_allclose(seen.membership, expected.membership, atol=1e-12)
    assert_allclose(seen.smoothed(0), expected.smoothed(0), atol=1e-12)


def test_a_feature_that_varies_by_rounding_alone():
    tracks = ub.simulate(LINE.mdp({"b": "B"}, horizon=6), [1], 50, seed=0).states
    for fitted in (
        lambda column: ub.fit_irl(LINE.mdp({"b": "B", "c": column}, horizon=6), tracks, prior_std=2),
        lambda column: ub.fit_maxent(np.column_stack([np.arange(4), column]), [1, 2, 3, 9], prior_std=2),
    ):
        assert_allclose(fitted([0.3, 0.1 + 0.2] * 2).weights, fitted([0.3] * 4).weights, atol=1e-9)


def test_a_discount_near_1_on_a_network_of_trips():
    area = ub.grid(np.ones((15, 15), bool))
    moves = area.transitions().toarray().reshape(225, 4, 225)
    moves[[0, 224]] = np.eye(225)[[0, 224], None]
    features = np.ones((225, 1))
    features[[0, 224]] = 0
    ending = ub.MDP(moves, np.full(225, 1 / 225), features, horizon=None, terminal=[0, 224])
    tracks = ub.simulate(ending, [-2.0], 100, seed=0).states
    nearly = ub.MDP(moves, ending.start, features, horizon=None, discount=1 - 1e-9)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = ub.fit_irl(nearly, tracks, prior_std=5)
            outcome = "" if fit.converged else str(caught[0].message)
        except ValueError as error:
            outcome = str(error)
    # An end state's own choices earn log 4 a step, so a step elsewhere seems that much cheaper.
    assert "terminal=" in outcome or fit.weights[0] == pytest.approx(-2 + np.log(4), abs=0.15)


@pytest.mark.slow
def test_a_learned_std_that_collapses():
    mdp = LINE.mdp({"b": "B"}, horizon=6)
    tracks = ub.simulate(
        mdp, [0.3], 100, ub.Gaussian(np.arange(4), [1e-99, 0.3, 0.3, 0.3]), seed=0
    ).observations.round(9)
    sensor = ub.Gaussian(np.arange(4), ub.Parametric(np.exp, np.full(4, -1.0), prior_std=None))
    with pytest.warns(ub.ConvergenceWarning, match="the learned std has collapsed.*a floor"):
        fit = ub.fit_irl(mdp, tracks, sensor, prior_std=2)
    with pytest.raises(ValueError, match="no standard errors, since the learned std has collapsed"):
        fit.standard_errors()


def test_three_kinds_fitted_to_one():
    mdp = LINE.mdp({"b": "B"}, horizon=6)
    for seed in range(4):
        fit = ub.fit_mixture(mdp, ub.simulate(mdp, [1], 200, seed=seed).states, kinds=3, prior_std=2)
        table = fit.to_frame(errors=True)
        assert not (table["determined"] & np.isinf(table["standard_error"])).any()


def test_log_likelihoods_that_are_all_missing():
    with pytest.raises(ValueError, match="nothing was recorded"):
        ub.fit_irl(LINE.mdp(horizon=3), np.full((5, 3, 4), np.nan), prior_std=1)


def test_kinds_that_differ_in_what_is_available():
    moves, start = LINE.transitions(), np.full(4, 0.25)
    mdps = [
        ub.MDP(moves, start, np.eye(4)[:, 3:], horizon=4, available=np.tile(np.arange(4) != barred, (4, 1)))
        for barred in (2, 3)
    ]
    drawn = [ub.simulate(mdp, [0.5], 20, seed=0) for mdp in mdps]
    tracks, actions = (np.vstack([one[part] for one in drawn]) for part in (0, 1))
    fit = ub.fit_mixture(mdps, tracks, actions=actions, prior_std=2)
    logs = fit.infer([*tracks, [1, 0, 1]], actions=[*actions, [2, 3]]).log_likelihood
    assert (logs[:-1].sum(), logs[-1]) == (pytest.approx(fit.log_likelihood), -np.inf)


def log_chain(model, weights):
    with np.errstate(divide="ignore"):
        return logsumexp(model.log_policy(weights)[0][..., None] + np.log(model.transitions), axis=2)


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 30, 1000]),
    st.sampled_from([5, 400]),
    st.sampled_from([1, 1e-2, 1e-4]),
)
@pytest.mark.filterwarnings("ignore:observations:UserWarning")
def test_beliefs_and_paths_against_logarithms(seed, sharpness, horizon, std):
    """The track is drawn with no regard for the reward, so it is often absurdly unlikely."""
    model, rng = random_model(seed, states=4, horizon=horizon), np.random.default_rng(seed)
    weights, means = sharpness * rng.normal(size=3), rng.normal(size=4)
    readings = rng.normal(means[rng.integers(4, size=5)], std)
    evidence, chain = (
        -(((readings[:, None] - means) / std) ** 2) / 2 - np.log(std * np.sqrt(2 * np.pi)),
        log_chain(model, weights),
    )
    with np.errstate(divide="ignore"):
        alphas = [best := np.log(model.start) + evidence[0]]
    for t in range(1, 5):
        alphas.append(logsumexp(alphas[-1][:, None] + chain[t - 1], axis=0) + evidence[t])
        best = (best[:, None] + chain[t - 1]).max(axis=0) + evidence[t]
    seen = held(mdp_of(model), weights, ub.Gaussian(means, std), readings).infer([readings])
    path = seen.path(0)
    score = (
        np.log(model.start[path[0]])
        + evidence[range(5), path].sum()
        + chain[range(4), path[:-1], path[1:]].sum()
    )
    assert (seen.log_likelihood[0], score) == pytest.approx(
        (logsumexp(alphas[-1]), best.max()), rel=1e-9, abs=1e-6
    )
    assert_allclose(seen.filtered(0), np.exp(alphas - logsumexp(alphas, axis=1, keepdims=True)), atol=1e-5)
    assert_allclose(seen.smoothed(0)[-1], seen.filtered(0)[-1], atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([1, 30, 1000]), st.sampled_from([0.9, 0.9999, 1 - 1e-8]))
def test_long_run_shares_are_stationary(seed, sharpness, discount):
    model = random_model(seed, states=6, horizon=None, discount=discount)
    weights = sharpness * np.random.default_rng(seed).normal(size=3)
    shares = ub.occupancy(mdp_of(model), weights)
    assert_allclose(np.einsum("sa,sat->t", shares, model.transitions), shares.sum(axis=1), atol=1e-9)
    assert (shares.min() >= 0, shares.sum()) == (True, pytest.approx(1))
