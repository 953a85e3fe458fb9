"""Errors of whole rewards and of terms, against fits in which each term is only some more features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.core import limits

AREA = ub.grid(["A . .", ". . B"], slip=0.1)
BLUR = AREA.blur(0.5)


def errors_of(rows, covariance):
    return np.sqrt(np.einsum("ik,kl,il->i", rows, covariance, rows))


@pytest.mark.parametrize("prior_std", [2, None])
def test_differences_between_states_are_known_though_no_weight_is(prior_std):
    mdp = AREA.mdp(horizon=8)
    tracks = ub.simulate(mdp, [0.5, 0, 0, -0.5, 0, 1], 2000, BLUR, seed=0).observations
    fit = ub.fit_irl(mdp, tracks, BLUR, prior_std=prior_std)
    pinned = ub.fit_irl(mdp, tracks, BLUR, prior_std=None, fixed={2: 0})
    assert fit.standard_errors().min() > 0.8
    assert fit.reward_errors().shape == fit.reward.shape
    assert_allclose(fit.reward_errors(2)[:, 0], pinned.standard_errors(), rtol=0.02, atol=1e-9)
    assert_allclose(fit.reward_errors((2, 1)), fit.reward_errors(2), atol=1e-9)
    assert_allclose(fit.reward_errors()[:, 0], errors_of(np.eye(6) - 1 / 6, pinned.covariance()), rtol=0.02)


def test_what_the_data_cannot_determine_is_infinite():
    fit = ub.fit_maxent(np.eye(3), [40, 60], [[1, 0], [0, 1], [0, 1]], prior_std=None)
    assert np.isinf(fit.reward_errors(1)[2])


@pytest.mark.parametrize("is_large", [False, True], ids=["exactly", "by Lanczos"])
def test_a_programs_terms_against_a_dense_posterior(is_large, monkeypatch):
    rng = np.random.default_rng(0)
    features, groups = rng.normal(size=(60, 2)), np.arange(60) % 7
    counts = rng.multinomial(3000, softmax(features @ [0.8, -0.5] + rng.normal(size=60)))
    terms = {"own": ub.Effects("element", prior_std=1.0), "group": ub.Effects(groups, prior_std=0.5)}
    fit = ub.fit_maxent(features, counts, prior_std=2, terms=terms, fixed={1: -0.5})
    if is_large:
        monkeypatch.setattr(limits, "DIAGNOSED_WEIGHTS", 10)

    every, p = np.hstack([features[:, :1], np.eye(60), np.eye(7)[groups]]), fit.distribution
    precisions = np.repeat([1 / 4, 1, 4], [1, 60, 7])
    covariance = np.linalg.inv(3000 * every.T @ (np.diag(p) - np.outer(p, p)) @ every + np.diag(precisions))
    found = [fit.reward_errors(kind="hessian"), fit.term_errors("group", kind="hessian")]
    expected = [
        errors_of(every - every.mean(axis=0), covariance),
        errors_of(np.eye(7) - 1 / 7, covariance[61:, 61:]),
    ]
    for errors, exact in zip(found, expected, strict=True):
        assert_allclose(errors, exact, rtol=0.2 if is_large else 1e-4)
        assert np.mean(errors / exact) == pytest.approx(1, abs=0.04)
    assert found[1].index.equals(fit.terms["group"].values.index)


def test_a_route_model_subtracts_nothing_and_a_new_link_has_its_priors_error(tmp_path):
    links = pd.DataFrame({"source": list("sbbcb"), "target": list("bcctc"), "minutes": [1, 2, 3, 1, 2]})
    city, wider = ub.network(links[:4]), ub.network(links)
    trips = [[0, 1, 3]] * 75 + [[0, 2, 3]] * 25
    terms = {"link": ub.Effects("to", prior_std=0.3)}
    fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=2, terms=terms)

    def rows(turns):  # A weight, and the effects of links 1 to 4.
        return np.column_stack([turns["minutes"], np.eye(5)[turns["to"], 1:]])

    slow_less_fast = np.array([1, -1, 1, 0, 0])
    p = np.exp(fit.infer(trips[:1]).log_likelihood[0])
    information = 100 * p * (1 - p) * np.outer(slow_less_fast, slow_less_fast)
    covariance = np.linalg.inv(information + np.diag([1 / 4] + [1 / 0.09] * 4))
    own = rows(city.turns)
    assert_allclose(fit.reward_errors(kind="hessian"), errors_of(own, covariance), rtol=1e-4)
    assert_allclose(fit.reward_errors(1, kind="hessian"), errors_of(own - own[1], covariance), atol=1e-5)
    assert_allclose(
        fit.term_errors("link", kind="hessian")[[1, 2, 3]], covariance.diagonal()[1:4] ** 0.5, 1e-4
    )
    moved = fit.on(wider, wider.turns[["minutes"]])
    assert_allclose(moved.reward_errors(kind="hessian"), errors_of(rows(wider.turns), covariance), rtol=1e-4)
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="training data"):
        ub.load(tmp_path / "fit.npz").reward_errors()


def test_kinds_tasks_and_a_learned_sensor_together():
    features = np.random.default_rng(0).normal(size=(2, 6, 2))
    mdps = [AREA.mdp(own, horizon=8) for own in features]
    runs = [(task, weights, n) for task in (0, 1) for weights, n in (([1, 0], 200), ([-1, 0.5], 80))]
    tracks = np.vstack([ub.simulate(mdps[t], w, n, BLUR, seed=n + t).observations for t, w, n in runs])
    sensor = ub.Parametric(lambda x: AREA.blur(x[0]), [0.6], prior_std=0.3)
    options = {"task": np.repeat([0, 1], 280), "kinds": 2, "prior_std": 2}
    fit = ub.fit_mixture(mdps, tracks, sensor, **options)
    covariance = fit.covariance()
    for task, kind in np.ndindex(2, 2):
        own = slice(2 * kind, 2 * kind + 2)
        expected = errors_of(features[task] - features[task].mean(axis=0), covariance[own, own])
        assert_allclose(fit.reward_errors()[task][kind, :, 0], expected, rtol=1e-6)

    terms = {"place": ub.Effects("state", prior_std=0.3, per_kind=True), "shape": ub.Smooth(prior_std=0.2)}
    rich = ub.fit_mixture(mdps, tracks, sensor, terms=terms, **options)
    place = rich.term_errors("place")
    assert place.shape == (6, 2)
    assert place[0].mean() < place[1].mean() < 0.3  # The smaller kind says less.
    assert np.shape(rich.term_errors("shape")) == np.shape(rich.terms["shape"].values)
    assert rich.reward_errors()[1].mean() > 1.2 * fit.reward_errors()[1].mean()


@pytest.mark.parametrize("reference", [3, -1, 0.5, "a", True, (0, 0), ()])
def test_a_bad_reference_is_named(reference):
    with pytest.raises(ValueError, match="reference is"):
        ub.fit_maxent([[0], [1], [2]], [3, 4, 5], prior_std=2).reward_errors(reference)


def test_the_command_tabulates_and_draws_the_errors_of_terms(cli, tmp_path):
    counts = pd.read_csv(ROOT / "examples/die/counts.csv")["count"] * [1, 3, 1, 1, 2, 1]
    pd.DataFrame({"observation": range(6), "count": counts}).to_csv(tmp_path / "counts.csv", index=False)
    pd.DataFrame({"element": range(6), "pips": range(6)}).to_csv(tmp_path / "features.csv", index=False)
    given = [f"--{name}={tmp_path}/{name}.csv" for name in ("features", "counts", "terms-out")]
    done = cli("fit", "maxent", *given, "--prior-std=2", "--effects=element", f"--plot={tmp_path}/w.svg")
    assert done.status == 0, done.err
    fit = ub.fit_maxent(
        np.arange(6)[:, None], counts.to_numpy(), prior_std=2, terms={"e": ub.Effects("element")}
    )
    assert_allclose(
        pd.read_csv(tmp_path / "terms-out.csv")["element effects error"], fit.term_errors("e"), 1e-4
    )
    assert "Element effects, ± 1.96" in (tmp_path / "w.svg").read_text()
    cli("fit", "maxent", *given, "--prior-std=2", "--effects=element", "--no-errors")
    assert list(pd.read_csv(tmp_path / "terms-out.csv")) == ["element", "element effects"]
