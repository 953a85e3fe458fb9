"""The correction for terms, against a dense marginal posterior and over simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.bench.worlds.towns import drivers


def sparse_counts(size, n, scale, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 2))
    return features, rng.multinomial(n, softmax(features @ [0.8, -0.5] + rng.normal(scale=scale, size=size)))


def given_the_weights(features, counts, scale, weights):
    """Return minus the log posterior at the effects' mode, half its log determinant, and that mode."""
    effects, n = np.zeros(len(counts)), counts.sum()
    for _ in range(40):
        p = softmax(features @ weights + effects)
        hessian = n * (np.diag(p) - np.outer(p, p)) + np.eye(len(p)) / scale**2
        step = np.linalg.solve(hessian, counts - n * p - effects / scale**2)
        effects += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break
    logits = features @ weights + effects
    joint = weights @ weights / 8 + effects @ effects / scale**2 / 2 - counts @ (logits - logsumexp(logits))
    return joint, np.linalg.slogdet(hessian)[1] / 2, effects


@pytest.mark.parametrize("size", [10, 60, 140], ids=["exactly", "by random directions", "by probes"])
@pytest.mark.slow
def test_the_weights_maximise_the_marginal_posterior(size):
    features, counts = sparse_counts(size, 3 * size, 1.0, seed=0)
    fit = ub.fit_maxent(features, counts, prior_std=2, terms={"own": ub.Effects("element", prior_std=1.0)})
    joint, marginal = (
        minimize(lambda w, k=k: sum(given_the_weights(features, counts, 1.0, w)[:k]), [0, 0], tol=1e-5).x
        for k in (1, 2)
    )
    assert np.linalg.norm(fit.weights - marginal) < 0.2 * np.linalg.norm(joint - marginal)
    effects = given_the_weights(features, counts, 1.0, fit.weights)[2]
    assert_allclose(fit.terms["own"].values, effects, atol=1e-5)
    logits = features @ fit.weights + effects
    assert fit.log_likelihood == pytest.approx(counts @ (logits - logsumexp(logits)), abs=1e-4)


def test_a_fit_from_an_earlier_one_is_not_corrected_twice():
    features, counts = sparse_counts(140, 400, 1.0, seed=1)
    options = {"prior_std": 2, "terms": {"own": ub.Effects("element", prior_std=1.0)}}
    fit = ub.fit_maxent(features, counts, **options)
    assert_allclose(ub.fit_maxent(features, counts, init=fit, **options).weights, fit.weights, atol=0.005)


@pytest.mark.slow
def test_the_scale_of_large_effects_on_sparse_counts():
    scales = []
    for seed in range(15):
        fit = ub.fit_maxent(
            *sparse_counts(200, 2000, 4.0, seed), prior_std=2, terms={"own": ub.Effects("element")}
        )
        scales.append(fit.terms["own"].prior_std)
    assert np.median(scales) == pytest.approx(4.0, rel=0.12)


@pytest.mark.parametrize("scale", ["auto", 0.5])
@pytest.mark.slow
def test_link_effects_leave_the_cost_of_length_unbiased(scale):
    links, nodes = (
        pd.read_csv(ROOT / f"examples/town/{name}.csv", index_col=0) for name in ("links", "nodes")
    )
    city = ub.network(links, nodes)
    features, truth = city.turns[["length", "main", "u_turn"]].astype(float), [-0.015, 0.8, -3.0]
    scores = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        every = features.assign(effect=rng.normal(scale=0.5, size=len(links))[city.turns["to"]])
        model = drivers(city, every, dict(zip(every, [*truth, 1.0], strict=True)))
        routes = model.simulate(*rng.integers(len(links), size=(2, 300)), seed=seed)
        fit = ub.fit_routes(
            city, features, routes, prior_std=5, terms={"link": ub.Effects("to", prior_std=scale)}
        )
        scores.append((fit.weights - truth) / fit.standard_errors())
    assert abs(np.mean(scores, axis=0)[0]) < 0.7  # The joint mode's is 1.5.
    assert np.mean(np.abs(scores) < 1.96) > 0.88
    effects = fit.terms["link"].values[city.turns["to"]]
    assert_allclose(fit.reward, features.to_numpy() @ fit.weights + effects, atol=1e-12)
