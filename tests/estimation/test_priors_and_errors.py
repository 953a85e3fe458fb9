"""Held weights, the prior that chooses itself, clustered errors, and fits that stay as they were."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, minimize_scalar

import umaxent_bench as ub
from tests.oracles import maxent_log_likelihood, random_model, slope, stochastic
from tests.support import mdp_of

MODEL = random_model(1, horizon=3)
TRACKS = MODEL.sample(np.array([1.0, -0.5, 0.3]), 40, np.random.default_rng(0))[2]
RNG = np.random.default_rng(0)
FEATURES, COUNTS, CHANNEL = (
    RNG.normal(size=(8, 3)),
    RNG.integers(1, 60, 8) * 1.0,
    (stochastic(RNG, 8, 8) + np.eye(8)) / 2,
)
LINE = ub.grid("A . . . B")


@pytest.mark.parametrize("estimator", ["likelihood", "em"])
def test_a_held_maxent_weight(estimator):
    fit = ub.fit_maxent(
        pd.DataFrame(FEATURES, columns=list("abc")),
        COUNTS,
        CHANNEL,
        prior_std=None,
        fixed={"b": 0.7},
        estimator=estimator,
    )

    def loss(free):
        return -maxent_log_likelihood(FEATURES, COUNTS, CHANNEL, np.insert(free, 1, 0.7))

    best = minimize(loss, np.zeros(2), jac=lambda x: slope(loss, x), tol=1e-9).x
    errors = np.sqrt(np.diag(np.linalg.inv(slope(lambda x: slope(loss, x, 1e-4), best, 1e-4))))
    assert_allclose(fit.weights, np.insert(best, 1, 0.7), atol=1e-6)
    assert_allclose(fit.standard_errors("hessian"), np.insert(errors, 1, 0), rtol=1e-4)
    assert fit.aic == pytest.approx(4 + 2 * loss(best))
    assert "(fixed)" in repr(fit)


@pytest.mark.parametrize("estimator", ["likelihood", "em"])
def test_a_weight_held_at_its_estimate_or_at_zero_changes_nothing_else(estimator):
    options = {"prior_std": 2, "estimator": estimator, "tol": 1e-9}
    free = ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, **options)
    held = ub.fit_irl(
        mdp_of(MODEL), TRACKS, MODEL.channel, fixed={0: free.weights[0]}, init=[9, 0, 0], **options
    )
    assert_allclose([*held.weights, held.aic + 2], [*free.weights, free.aic], atol=1e-6)
    without = ub.fit_irl(
        ub.MDP(MODEL.transitions, MODEL.start, MODEL.features[..., 1:], horizon=3),
        TRACKS,
        MODEL.channel,
        **options,
    )
    assert_allclose(
        ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, fixed={0: 0}, **options).weights[1:],
        without.weights,
        atol=1e-7,
    )


@pytest.mark.parametrize("prior_std", [2, None, "auto"])
def test_every_weight_may_be_held(prior_std):
    everything = {"prior_std": prior_std, "fixed": dict(enumerate([1.0, 2, 3]))}
    fit = ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, **everything)
    assert fit.aic == pytest.approx(-2 * MODEL.infer(fit.weights, TRACKS)[0])
    assert fit.to_frame(errors="sandwich")["standard_error"].tolist() == [0, 0, 0]
    learned = ub.fit_irl(mdp_of(MODEL), TRACKS, ub.Unknown(MODEL.channel, strength=3), **everything)
    assert (learned.log_likelihood > fit.log_likelihood, learned.standard_errors()[3:].max() > 0) == (
        True,
        True,
    )
    assert "cannot" not in ub.fit_maxent(FEATURES, COUNTS, **everything).identifiability()
    assert ub.fit_mixture(mdp_of(MODEL), TRACKS, MODEL.channel, kinds=2, **everything).weights.shape == (2, 3)


@pytest.mark.parametrize("fixed", [None, {1: 0.2}])
def test_the_automatic_prior_is_mackays_fixed_point(fixed, tmp_path):
    for fit_with in (
        lambda std: ub.fit_maxent(FEATURES, COUNTS, CHANNEL, prior_std=std, fixed=fixed),
        lambda std: ub.fit_irl(
            mdp_of(MODEL),
            TRACKS,
            ub.Unknown(MODEL.channel, strength=50),
            prior_std=std,
            fixed=fixed,
            tol=1e-8,
        ),
    ):
        fit, free = fit_with("auto"), [0, 2] if fixed else [0, 1, 2]
        determined = len(free) - fit.covariance("hessian").diagonal()[free].sum() / fit.prior_std**2
        assert fit.prior_std**2 == pytest.approx(np.sum(fit.weights[free] ** 2) / determined, rel=2e-3)
        assert_allclose(fit.weights, fit_with(fit.prior_std).weights, atol=1e-6)
        fit.save(tmp_path / "fit.npz")
        assert ub.load(tmp_path / "fit.npz").prior_std == fit.prior_std


def test_the_automatic_prior_is_near_the_exact_marginal_likelihoods_best():
    grid = np.linspace(-3, 3, 6001)
    likelihood = np.exp(140 * grid - 200 * np.logaddexp(0, grid) + 120)
    best = minimize_scalar(lambda s: -likelihood @ np.exp(-((grid / s) ** 2) / 2) / s, bounds=(0.1, 3)).x
    assert ub.fit_maxent([[0], [1]], [60, 140], prior_std="auto").prior_std == pytest.approx(best, rel=0.02)
    assert ub.fit_maxent([[0], [1]], [100, 100], prior_std="auto").prior_std == pytest.approx(1e-3)


def test_errors_clustered_by_group():
    counts, groups = np.arange(40) % 3, np.array(list("abcdefgh") * 5)
    fit = ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, prior_std=2, sample_weight=counts, tol=1e-9)
    scores = slope(lambda w: np.array([MODEL.infer(w, [track])[0] for track in TRACKS]), fit.weights) * counts
    summed = np.array([scores[:, groups == group].sum(axis=1) for group in "abcdefgh"])
    expected = fit.covariance() @ (8 / 7 * summed.T @ summed + np.eye(3) / 4) @ fit.covariance()
    assert_allclose(fit.covariance("sandwich", groups=groups), expected, rtol=1e-6)
    shown = fit.to_frame(errors="sandwich", groups=pd.Series(groups).sample(frac=1, random_state=0))
    assert_allclose(shown["standard_error"], np.sqrt(expected.diagonal()), rtol=1e-6)
    plain = ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, prior_std=2)
    of_prior = plain.covariance("hessian") @ plain.covariance("hessian") / 4
    clustered, unclustered = (
        plain.covariance("sandwich", groups=one) - of_prior for one in (range(40), None)
    )
    assert_allclose(clustered, 40 / 39 * unclustered, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "ask", "message"),
    [
        ({"fixed": {"z": 1}}, repr, "fixed has the key 'z'"),
        ({"fixed": {3: 1}}, repr, "fixed has the key 3"),
        ({"fixed": {0: np.nan}}, repr, r"fixed\[0\] must be a finite number"),
        ({"fixed": [0]}, repr, "fixed must map"),
        ({"prior_std": "best"}, repr, "None or 'auto'"),
        ({"prior_std": "auto", "estimator": "em"}, repr, "does not take prior_std='auto'"),
        ({}, lambda fit: fit.covariance("hessian", groups=range(40)), "groups needs kind='sandwich'"),
        ({}, lambda fit: fit.covariance("sandwich", groups=[0] * 40), "only one group"),
        ({}, lambda fit: fit.covariance("sandwich", groups=[1, None] * 20), r"groups\[1\] is missing"),
        ({}, lambda fit: fit.covariance("sandwich", groups=[0, 1]), r"groups must have shape \(40,\)"),
        ({}, lambda fit: fit.to_frame(errors="robust"), "errors must be"),
    ],
)
def test_bad_input_is_named(options, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(ub.fit_irl(mdp_of(MODEL), TRACKS, MODEL.channel, **{"prior_std": 2} | options))


def test_a_fit_does_not_change_with_its_loops_variable(tmp_path):
    mdp = LINE.mdp({"b": "B"}, horizon=8)
    tracks, fits, at_once = ub.simulate(mdp, [1], 100, LINE.blur(0.7), seed=0).observations, [], []
    for floor in (0.0, 0.3, 0.6):
        blur = ub.Parametric(lambda x: (1 - floor) * LINE.blur(np.exp(x[0])) + floor / 5, [0.0], prior_std=1)  # noqa: B023
        fits.append(ub.fit_irl(mdp, tracks, blur, prior_std=2))
        twin = ub.fit_irl(mdp, tracks, blur, prior_std=2)
        at_once.append((twin.bic, twin.channel.tolist(), twin.posterior(0).tolist()))
    fits[0].save(tmp_path / "fit.npz")
    assert [(fit.bic, fit.channel.tolist(), fit.posterior(0).tolist()) for fit in fits] == at_once
    assert ub.load(tmp_path / "fit.npz").channel.tolist() == at_once[0][1]
    assert np.isfinite(fits[-1].standard_errors()).all()
    for ask in (fits[0].standard_errors, fits[0].identifiability, fits[0].restarts):
        with pytest.raises(ValueError, match="Parametric in channel again, but that has changed"):
            ask()


@pytest.mark.parametrize("columns", [["y", "x"], ["x", "y", "z"]])
def test_one_parametric_is_read_by_each_place_where_it_stands(columns):
    mdp, means = LINE.mdp({"b": "B"}, horizon=8), pd.DataFrame(RNG.normal(size=(5, 3)), columns=list("xyz"))

    def sensors(std):
        return {"one": ub.Gaussian(means[["x", "y"]], std), "two": ub.Gaussian(means[columns], std)}

    truth, form = (
        (np.array([0.3, 2]), lambda x: pd.Series(x, list("xy"))) if len(columns) == 2 else ([0.3], np.array)
    )
    tracks = ub.simulate(mdp, [1], 200, sensors(form(truth)), seed=0).observations
    std = ub.Parametric(lambda x: form(np.exp(x)), np.zeros(len(truth)), prior_std=1)
    assert_allclose(
        np.exp(ub.fit_irl(mdp, tracks, sensors(std), prior_std=2).parameters["one.std"]), truth, rtol=0.05
    )


def test_threads_read_the_same_values():
    mdp, blur = LINE.mdp(horizon=30), LINE.blur(1)
    tracks, names = (
        ub.simulate(mdp, np.arange(5), 3000, blur, seed=0).observations,
        ["reward", "start", "channel"],
    )
    expected = [getattr(ub.gradients(mdp, np.ones(5), tracks, blur), name) for name in names]
    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            found = [ub.gradients(mdp, np.ones(5), tracks, blur)] * 3
            for got, wanted in zip(pool.map(getattr, found, names), expected, strict=True):
                assert_array_equal(got, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Python warns of any fork beside threads.
def test_a_fork_while_another_thread_works_out_errors():
    import signal

    inside, release, main = threading.Event(), threading.Event(), threading.current_thread()

    def channel(x):
        if threading.current_thread() is not main:
            inside.set()
            release.wait(60)
        return LINE.blur(np.exp(x[0]))

    fit = ub.fit_irl(
        LINE.mdp(horizon=3), [[0, 1, 2], [4, 4, 2]], ub.Parametric(channel, [0.0], prior_std=1), prior_std=1
    )
    thread = threading.Thread(target=fit.standard_errors)
    thread.start()
    inside.wait(60)
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(int(not np.isfinite(fit.standard_errors()).all()))
    status = os.waitpid(child, 0)[1]
    release.set()
    thread.join()
    assert status == 0
