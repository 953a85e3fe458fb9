import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import umaxent_bench as ub
from umaxent_bench.estimation.uncertainty import hamiltonian as chain
from umaxent_bench.routes.features import TurnFeatures

GRID = np.linspace(-12, 20, 3201)


def assert_matches_quadrature(draws, log_density, mode):
    chances = np.exp(log_density - log_density.max())
    chances /= chances.sum()
    mean = chances @ GRID
    spread = np.sqrt(chances @ (GRID - mean) ** 2)
    assert mean - mode > 0.25 * spread  # So that a Gaussian at the mode would fail.
    assert draws.mean() == pytest.approx(mean, abs=0.07 * spread)
    assert np.abs(np.searchsorted(np.sort(draws), GRID) / len(draws) - chances.cumsum()).max() < 0.035


def test_a_skewed_maxent_posterior():
    fit = ub.fit_maxent([[0], [1]], [1, 9], [[0.9, 0.1], [0.1, 0.9]], prior_std=3)
    heads = 0.1 + 0.8 / (1 + np.exp(-GRID))
    density = 9 * np.log(heads) + np.log(1 - heads) - GRID**2 / 18
    assert_matches_quadrature(fit.draws(6000, seed=0)[:, 0], density, fit.weights[0])


def test_a_skewed_irl_posterior_with_a_held_weight():
    # Each action leads to its own state, so the one choice is a coin with log odds w + 0.5.
    mdp = ub.MDP(np.tile(np.eye(2), (2, 1, 1)), [1, 0], [[0, 0], [1, 1]], horizon=2)
    fit = ub.fit_irl(mdp, [[0, 1]] * 5, prior_std=3, fixed={1: 0.5})
    draws = fit.draws(4000, seed=1)
    assert_matches_quadrature(draws[:, 0], -5 * np.log1p(np.exp(-GRID - 0.5)) - GRID**2 / 18, fit.weights[0])
    assert_array_equal(draws[:, 1], 0.5)
    assert_array_equal(fit.draws(20, seed=2), fit.draws(20, seed=2))


def test_an_unknown_start_has_its_dirichlet_posterior():
    mdp = ub.MDP(np.tile(np.eye(2), (2, 1, 1)), ub.Unknown([0.5, 0.5], strength=2), [[0], [1]], horizon=2)
    fit = ub.fit_irl(mdp, [[0, 1]] * 5 + [[1, 0]], prior_std=1)
    draws = fit.draws(3000, seed=0)
    assert draws.shape == (3000, len(fit.to_frame()))
    assert_allclose(draws[:, 1:].sum(axis=1), 1)
    assert stats.kstest(draws[:, 1], stats.beta(6, 2).cdf).statistic < 0.04


def test_a_plateau_as_wide_as_a_huge_prior_is_crossed():
    fit = ub.fit_maxent([[0], [1]], [3, 7], [[0.8, 0.2], [0.2, 0.8]], prior_std=1e4)
    assert np.median(fit.draws(1000, seed=0)) == pytest.approx(0.6745e4, rel=0.15)


def test_draws_that_do_not_mix_are_a_warning(monkeypatch):
    monkeypatch.setattr(chain._Chain, "redraw", lambda *_: None)
    fit = ub.fit_maxent([[0], [1]], [3, 7], [[0.8, 0.2], [0.2, 0.8]], prior_std=1e4)
    with pytest.warns(ub.ConvergenceWarning, match="did not mix"):
        fit.draws(500, seed=0)


def test_what_has_no_posterior_is_refused(tmp_path):
    mdp, tracks = ub.grid("A B").mdp(horizon=3), [[0, 1, 1], [0, 0, 1]]
    ub.fit_irl(mdp, tracks, prior_std=1).save(tmp_path / "fit.npz")
    for fit, message in [
        (ub.fit_irl(mdp, tracks, prior_std=None), "need a prior"),
        (ub.fit_irl(mdp, tracks, prior_std=1, estimator="em"), "likelihood fit"),
        (ub.load(tmp_path / "fit.npz"), "training data"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.draws(10, seed=0)


@pytest.mark.parametrize("is_poor", [False, True])
def test_a_surrogate_saves_gradients_and_a_poor_one_is_dropped(monkeypatch, is_poor):
    # Each coordinate is the log of a gamma variable, scaled to a curvature of 1 at its mode.
    shapes, gradients = np.array([4.0, 6, 9, 5, 20, 8]), []

    def value(z):
        return float(shapes @ (np.exp(z / shapes**0.5) - z / shapes**0.5))

    def with_gradient(z):
        gradients.append(z)
        return value(z), shapes**0.5 * np.expm1(z / shapes**0.5)

    if is_poor:
        surrogate_of = chain.surrogate_of
        monkeypatch.setattr(chain, "surrogate_of", lambda points, pulls: surrogate_of(points, 30 + pulls))
    places = chain.run_chain(chain.Energy(value, with_gradient), 6, 6, 6000, np.random.default_rng(0))
    assert (len(gradients) < 1000) != is_poor
    for z, shape in zip(places.T, shapes, strict=True):
        assert stats.kstest(shape * np.exp(z / shape**0.5), stats.gamma(shape).cdf).statistic < 0.03


def test_a_weak_prior_on_a_flat_direction_still_gives_draws():
    # One-sided differences are too rough to show that this direction curves at all.
    mdp = ub.grid("A . B", slip=0.2).mdp(horizon=6)
    tracks = ub.simulate(mdp, [1.0, 0, -1], 5000, seed=0).states
    draws = ub.fit_irl(mdp, tracks, prior_std=100).draws(1000, seed=0)
    assert draws.mean(axis=1).std() == pytest.approx(100 / 3**0.5, rel=0.1)


def test_the_value_alone_is_the_objectives():
    area = ub.grid("A . .\n. . B", slip=0.2)
    mdp, blur = area.mdp({"a": "A", "b": "B"}, horizon=5), area.blur(0.6)
    tracks = ub.simulate(mdp, [1, 0], 30, blur, seed=0).observations
    options = {"task": np.arange(30) % 2, "sample_weight": np.arange(30) % 3, "prior_std": 1}
    terms = {"state": ub.Effects("state", prior_std=0.3)}
    fit = ub.fit_mixture([mdp, mdp], tracks, ub.Unknown(blur, strength=5), kinds=2, terms=terms, **options)
    problem, x, *_ = fit._training
    x = x + np.random.default_rng(0).normal(0, 0.3, len(x))
    assert problem.value_function()(x) == pytest.approx(problem.objective().evaluate(x)[0], rel=1e-13)


def office_log_likelihood(features, channel, transitions, tracks, weights):
    """For many rows of weights at once, by plain soft value iteration and the forward algorithm."""
    rewards, value, policies = weights @ features.T, np.zeros((len(weights), len(features))), []
    for _ in range(tracks.shape[1]):
        q = rewards[..., None] + np.einsum("sat,wt->wsa", transitions, value)
        value = logsumexp(q, axis=2)
        policies.insert(0, np.exp(q - value[..., None]))
    belief, total = np.broadcast_to(np.eye(len(features))[0], (len(weights), len(tracks), len(features))), 0
    for readings, policy in zip(tracks.T, policies, strict=True):
        belief = belief * channel[:, readings].T
        total += np.log(belief.sum(axis=2)).sum(axis=1)
        belief = belief / belief.sum(axis=2, keepdims=True) @ np.einsum("wsa,sat->wst", policy, transitions)
    return total


@pytest.mark.parametrize(("size", "seed"), [(1, 2), (1, 6), (1, 9), (3, 4)])
@pytest.mark.slow
def test_the_tails_of_draws_match_a_grids(size, seed):
    office = ub.grid(["S...#..C", "....#...", "..D....."], slip=0.1)
    features = np.column_stack([office.marked(mark) for mark in "CDS"[:size]])
    mdp, blur = office.mdp(features, horizon=16, start="S"), office.blur(1.0)
    tracks = ub.simulate(mdp, [2.5, 1, -1][:size], 20 + seed, blur, seed=seed).observations
    draws = ub.fit_irl(mdp, tracks, blur, prior_std=5).draws(3000, seed=0)

    # The cells are narrow around the truth, and wide in the tails.
    edges = np.linspace(-16, 16, 321) if size == 1 else np.sinh(np.linspace(-2.7, 2.7, 33)) * 2 + 0.5
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    points, cells = (np.stack(np.meshgrid(*[one] * size), -1).reshape(-1, size) for one in (middles, widths))
    moves = mdp.transitions.toarray().reshape(len(features), 4, -1)
    logs = office_log_likelihood(features, blur, moves, tracks, points) - np.sum(points**2, axis=1) / 50
    mass = softmax(logs) * cells.prod(axis=1)
    for edge in edges:
        assert_allclose(np.mean(draws < edge, axis=0), mass @ (points < edge) / mass.sum(), atol=0.05)


def test_a_kind_with_no_share_has_a_dirichlet_posterior():
    line = ub.grid("A . . . B")
    mdps = [line.mdp({"goal": goal}, horizon=10) for goal in "AB"]
    tracks = ub.simulate(mdps[0], [4], 30, seed=0).states
    fit = ub.fit_mixture(mdps, tracks, prior_std=2, fixed={"goal": 4})
    assert fit.shares[1] < 1e-5
    assert stats.kstest(fit.draws(2000, seed=0)[:, 2], stats.beta(1, 31).cdf).statistic < 0.05


def test_a_needless_kind_with_its_own_weights_still_gives_draws():
    mdp = ub.grid("A . . . B").mdp({"b": "B"}, horizon=10)
    fit = ub.fit_mixture(
        mdp, ub.simulate(mdp, [2], 40, seed=0).states, kinds=2, prior_std=2, init=[[2], [-3]]
    )
    assert fit.shares[1] < 1e-4
    draws = fit.draws(500, seed=0)
    assert_allclose(draws[:, 2:].sum(axis=1), 1)
    assert np.median(np.sum(draws[:, :2] * draws[:, 2:], axis=1)) == pytest.approx(2, abs=0.5)


def test_a_prior_far_wider_than_a_route_weight_is_not_tried_in_full(monkeypatch):
    links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "metres": [100, 200, 300, 100]})
    city, tried = ub.network(links), []
    fit = ub.fit_routes(city, city.turns[["metres"]], [[0, 1, 3]] * 30 + [[0, 2, 3]] * 10, prior_std=5)
    reward = TurnFeatures.reward
    monkeypatch.setattr(TurnFeatures, "reward", lambda self, w: tried.append(w[0]) or reward(self, w))
    assert fit.draws(300, seed=0).mean() == pytest.approx(-0.0113, abs=0.001)
    assert np.abs(tried).max() < 0.5
