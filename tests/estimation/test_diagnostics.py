from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.enumeration import drawn, evidence, random_tables
from tests.oracles import random_model, slope, stochastic
from tests.support import mdp_of, mdp_of_tables

FLIP = [[0.9, 0.1], [0.1, 0.9]]


def test_standard_error_in_closed_form():
    fit = ub.fit_maxent([[0], [1]], [300, 700], FLIP, prior_std=None)
    assert fit.standard_errors()[0] == pytest.approx(
        np.sqrt(0.3 * 0.7 / 1000) / (0.8 * 0.25 * 0.75), rel=1e-6
    )


def test_irl_standard_errors_invert_the_observed_information():
    model = random_model(2, features=2, horizon=3)
    tracks = model.sample(np.ones(2), 15, np.random.default_rng(0))[2]
    fit = ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=2)
    hessian = slope(
        lambda w: slope(lambda v: model.infer(v, tracks)[0] - v @ v / 8, w, 1e-3), fit.weights, 1e-3
    )
    assert_allclose(fit.standard_errors("hessian"), np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=1e-4)


def coverage(fits, truth):
    return np.mean([np.abs(fit.weights - truth) < 1.96 * fit.standard_errors() for fit in fits], axis=0)


@pytest.mark.slow
def test_maxent_intervals_cover():
    rng, truth = np.random.default_rng(0), np.array([1.0, -2.0])
    features, channel = rng.random((8, 2)), rng.dirichlet(np.full(10, 0.3), 8)
    chances = np.exp(features @ truth) @ channel
    samples = rng.multinomial(5000, chances / chances.sum(), 1000)
    fits = (ub.fit_maxent(features, counts, channel, prior_std=None) for counts in samples)
    assert_allclose(coverage(fits, truth), 0.95, atol=0.021)  # Three standard errors of 1,000 draws.


@pytest.mark.slow
def test_irl_intervals_cover():
    model, rng, truth = (
        random_model(0, states=4, features=2, symbols=6, horizon=6),
        np.random.default_rng(0),
        np.array([0.5, -0.5]),
    )
    samples = model.sample(truth, 500 * 1500, rng)[2].reshape(500, 1500, 6)
    fits = (ub.fit_irl(mdp_of(model), tracks, model.channel, prior_std=None) for tracks in samples)
    assert_allclose(coverage(fits, truth), 0.95, atol=0.03)  # Three standard errors of 500 draws.


@pytest.mark.parametrize("prior_std", [0.3, None])
def test_too_few_symbols_are_reported_whatever_the_prior(prior_std):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.random((6, 3)), columns=["a", "b", "c"])
    fit = ub.fit_maxent(features, [55, 45], rng.dirichlet([1, 1], 6), prior_std=prior_std)
    assert "cannot determine 2 of the 3 directions" in fit.identifiability()
    assert "a, b, c" in fit.identifiability()
    assert np.isinf(fit.standard_errors()).tolist() == [prior_std is None] * 3


@pytest.mark.parametrize("timing", [{"horizon": 4}, {"horizon": None, "discount": 0.9999}])
@pytest.mark.parametrize("room", [10**7, 300])
def test_a_constant_added_to_every_state_is_reported(timing, room, monkeypatch):
    monkeypatch.setattr("umaxent_bench.agents.fitting.step_scores._JACOBIAN_CELLS", room)
    model = random_model(3)
    tracks = model.sample(np.zeros(3), 200, np.random.default_rng(0))[2]
    text = ub.fit_irl(
        ub.MDP(model.transitions, model.start, **timing), tracks, model.channel, prior_std=1
    ).identifiability()
    assert "cannot determine 1 of the 3 directions" in text
    assert "Adding one constant to every weight changes nothing" in text


def test_only_the_loose_weights_lose_their_errors():
    table = ub.fit_maxent([[0, 5], [1, 5]], [300, 700], FLIP, prior_std=None).to_frame(errors=True)
    assert table["determined"].tolist() == [True, False]
    assert table["standard_error"].tolist() == [pytest.approx(0.096609, rel=1e-4), np.inf]


def test_one_long_track_can_determine_every_weight():
    model = random_model(2, horizon=None, discount=0.9)
    states, actions, _ = model.sample(np.zeros(3), 1, np.random.default_rng(0), steps=200)
    fit = ub.fit_irl(mdp_of(model), states, actions=actions, prior_std=None)
    assert fit.identifiability() == "The data determine all 3 weights."


def test_restarts_find_mirror_solutions():
    """The channel cannot tell left from right, so weights of either sign fit as well."""
    fit = ub.fit_maxent([[-1], [0], [1]], [90, 10], [[1, 0], [0, 1], [1, 0]], prior_std=None)
    table = fit.restarts(12, seed=1)
    found = table.groupby("solution")["weights"].first().str[0]
    assert_allclose(sorted(found), [-np.arccosh(4.5), np.arccosh(4.5)], atol=1e-6)
    assert table["objective"].equals(fit.restarts(12, seed=1)["objective"])


@pytest.mark.parametrize("estimator", ["likelihood", "em"])
def test_restarts_of_a_convex_problem_agree(estimator):
    model = random_model(2)
    states, actions, _ = model.sample(np.ones(3), 50, np.random.default_rng(0))
    fit = ub.fit_irl(mdp_of(model), states, actions=actions, prior_std=2, estimator=estimator)
    assert fit.restarts(5)["solution"].tolist() == [0] * 6
    if estimator == "em":
        with pytest.raises(ValueError, match="need a likelihood fit"):
            fit.standard_errors()


def test_a_fit_prints_and_converts():
    fit = ub.fit_maxent(pd.DataFrame({"heads": [0, 1]}), [300, 700], FLIP, prior_std=None)
    assert repr(fit).startswith("MaxEntFit: converged in")
    assert repr(fit).split()[-2:] == ["heads", "1.09861"]
    assert fit.to_frame().loc["heads", "weight"] == pytest.approx(np.log(3))


@pytest.mark.parametrize("per_action", [False, True])
def test_the_three_kinds_of_covariance(e_step, per_action):
    truth, rng = random_tables(3, 3), np.random.default_rng(3)
    features, channel = rng.normal(size=(3, 2, 2)), stochastic(rng, *(3, 2)[: 1 + per_action], 4)
    _, symbols, actions = drawn(truth, channel, 15, rng)
    fit = ub.fit_irl(mdp_of_tables(truth, features), symbols, channel, actions=actions, prior_std=2)
    tables = [
        evidence((3, 2), taken, one=(channel, seen)) for seen, taken in zip(symbols, actions, strict=True)
    ]

    def by_track(weights):
        return replace(truth, reward=features @ weights).log_likelihoods(tables)

    def by_step(weights):
        begun = ([table[: t + 1] for t in range(len(table))] for table in tables)
        return np.hstack(
            [
                np.diff(replace(truth, reward=features @ weights).log_likelihoods(one), prepend=0)
                for one in begun
            ]
        )

    prior, steps, tracks = np.eye(2) / 4, slope(by_step, fit.weights), slope(by_track, fit.weights)
    inverse = np.linalg.inv(prior - slope(lambda w: slope(by_track, w, 1e-3).sum(axis=1), fit.weights, 1e-3))
    assert_allclose(fit.covariance("hessian"), inverse, rtol=1e-4)
    assert_allclose(fit.covariance("opg"), np.linalg.inv(steps @ steps.T + prior), rtol=1e-6)
    assert_allclose(fit.covariance("sandwich"), inverse @ (tracks @ tracks.T + prior) @ inverse, rtol=1e-4)
