import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub
from tests.oracles import maxent_log_likelihood, plain_maxent_em, slope, stochastic

ESTIMATORS = pytest.mark.parametrize("estimator", ["likelihood", "em"])
SEEDS = st.integers(0, 10**6)


def program(seed, size=8, n_features=3, symbols=10, n=500):
    rng = np.random.default_rng(seed)
    features, channel = rng.random((size, n_features)), rng.dirichlet(np.full(symbols, 0.3), size)
    truth = np.exp(features @ rng.uniform(-3, 3, n_features))
    return features, rng.multinomial(n, truth / truth.sum() @ channel).astype(float), channel


@ESTIMATORS
def test_jaynes_die(estimator):
    fit = ub.fit_maxent(np.arange(1, 7)[:, None], [0, 0, 0, 1, 1, 0], prior_std=None, estimator=estimator)
    assert_allclose(fit.distribution, [0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475], atol=5e-5)


@ESTIMATORS
def test_an_identity_channel_gives_classic_maxent(estimator):
    features, counts, _ = program(0, symbols=8)
    fit = ub.fit_maxent(features, counts, np.eye(8), prior_std=None, estimator=estimator, tol=1e-11)
    assert_allclose(fit.distribution @ features, counts @ features / counts.sum(), atol=1e-10)
    assert_allclose(
        fit.weights, ub.fit_maxent(features, counts, prior_std=None, tol=1e-11).weights, atol=1e-8
    )


@ESTIMATORS
def test_a_channel_that_reveals_part_gives_latent_maxent(estimator):
    features, counts = program(1, size=12, n_features=2)[0], np.array([40.0, 25, 20, 15])
    fit = ub.fit_maxent(
        features, counts, np.eye(4).repeat(3, axis=0), prior_std=None, estimator=estimator, tol=1e-11
    )
    joint = fit.distribution.reshape(4, 3)
    completed = counts[:, None] / 100 * joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(fit.distribution @ features, completed.ravel() @ features, atol=1e-10)


@ESTIMATORS
@pytest.mark.parametrize("seed", range(3))
def test_reaches_plain_ems_answer(estimator, seed):
    data = program(seed)
    fit = ub.fit_maxent(*data, prior_std=3, estimator=estimator, tol=1e-12)
    assert_allclose(fit.weights, plain_maxent_em(*data, 1 / (500 * 9), steps=400), atol=1e-7)
    assert fit.iterations < 60


@given(SEEDS, st.sampled_from(["likelihood", "em"]), st.integers(2, 12), st.integers(1, 10**5))
def test_the_residual_is_the_gradient_at_the_weights(seed, estimator, symbols, n):
    features, counts, channel = program(seed, symbols=symbols, n=n)
    fit = ub.fit_maxent(features, counts, channel, prior_std=2, estimator=estimator, tol=1e-7)
    gradient = slope(
        lambda w: (maxent_log_likelihood(features, counts, channel, w) - w @ w / 8) / n, fit.weights
    )
    assert fit.converged
    assert np.abs(gradient).max() == pytest.approx(fit.residual, abs=1e-9)
    assert fit.log_likelihood == pytest.approx(
        maxent_log_likelihood(features, counts, channel, fit.weights), abs=1e-8
    )


@given(SEEDS)
def test_the_order_of_elements_and_symbols_does_not_matter(seed):
    features, counts, channel = program(seed)
    rows, columns = np.random.default_rng(seed).permutation(8), np.random.default_rng(seed).permutation(10)
    shuffled = ub.fit_maxent(
        features[rows], counts[columns], sparse.csc_array(channel[rows][:, columns]), prior_std=3
    )
    assert_allclose(
        shuffled.distribution,
        ub.fit_maxent(features, counts, channel, prior_std=3).distribution[rows],
        atol=1e-7,
    )


@ESTIMATORS
def test_units_and_offsets_of_features_do_not_matter(estimator):
    features, counts, channel = program(2)
    plain = ub.fit_maxent(features, counts, channel, prior_std=None, tol=1e-11)
    odd = ub.fit_maxent(
        features * [1e5, 1e-2, 1] + [0, 0, 1e6], counts, channel, prior_std=None, estimator=estimator
    )
    assert_allclose(odd.distribution, plain.distribution, atol=1e-6)


def test_constant_and_repeated_features_are_harmless():
    features, counts, channel = program(2)
    padded = ub.fit_maxent(np.c_[features, features[:, 0], np.full(8, 7.0)], counts, channel, prior_std=None)
    assert_allclose(
        padded.distribution, ub.fit_maxent(features, counts, channel, prior_std=None).distribution, atol=1e-6
    )


@ESTIMATORS
def test_many_features_need_no_hessian(estimator):
    rng = np.random.default_rng(0)
    channel, counts = 0.8 * np.eye(600) + 0.2 * stochastic(rng, 600, 600), rng.integers(20, 200, 600)
    fit = ub.fit_maxent(np.eye(600), counts, channel, prior_std=1, estimator=estimator)
    explained = fit.distribution * (channel @ (counts / (fit.distribution @ channel)))
    assert_allclose(explained - counts.sum() * fit.distribution, fit.weights, atol=1e-3)


@ESTIMATORS
def test_the_iteration_limit_is_not_convergence(estimator):
    with pytest.warns(ub.ConvergenceWarning, match="did not converge") as caught:
        fit = ub.fit_maxent(*program(0), prior_std=3, estimator=estimator, max_iter=1)
    assert (fit.converged, fit.iterations, len(caught), caught[0].filename) == (False, 1, 1, __file__)


def test_an_unreachable_tolerance_stops_early():
    with pytest.warns(ub.ConvergenceWarning):
        fit = ub.fit_maxent(*program(0), prior_std=3, tol=1e-300)
    assert fit.iterations < 1000
    assert fit.residual < 1e-14


@ESTIMATORS
@pytest.mark.parametrize("channel", [None, [[0.9, 0.1], [0.2, 0.8]]])
def test_data_on_the_boundary_warn_without_a_prior(estimator, channel):
    with pytest.warns(ub.ConvergenceWarning, match="do not bound"):
        ub.fit_maxent([[0], [1]], [5, 95 if channel else 0], channel, prior_std=None, estimator=estimator)


@ESTIMATORS
def test_the_callback_sees_every_iteration(estimator):
    seen = []
    fit = ub.fit_maxent(
        *program(0), prior_std=3, estimator=estimator, callback=lambda *call: seen.append(call)
    )
    assert [count for count, _ in seen] == list(range(1, fit.iterations + 1))
    assert seen[-1][1] == fit.residual


def test_a_fit_is_frozen_and_can_be_pickled():
    fit = ub.fit_maxent(*program(0), prior_std=3)
    with pytest.raises(FrozenInstanceError):
        fit.converged = False
    with pytest.raises(ValueError, match="read-only"):
        fit.weights[0] = 0
    assert pickle.loads(pickle.dumps(fit)).log_likelihood == fit.log_likelihood
