"""Each shortcut of a large fit gives what the plain way gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.benchmarks import problems, references
from tests.oracles import slope
from umaxent_bench.agents.fitting import warm_start
from umaxent_bench.estimation.derivatives import Derivatives
from umaxent_bench.estimation.pool import PooledLikelihood


def three_kinds(learns_the_sensor, fixed):
    line = ub.grid(["A..B", "...C"], slip=0.1)
    mdps = [line.mdp(dict(zip("abc", goals, strict=True)), horizon=12) for goals in ("ABC", "BCA")]
    rng, tracks = np.random.default_rng(0), []
    for number in range(90):
        seen = ub.simulate(mdps[number % 2], 1.5 * np.eye(3)[number % 3], 1, line.blur(0.6), seed=number)
        tracks.append(seen.observations[0, : rng.integers(0, 13)])
    channel = ub.Parametric(lambda x: line.blur(np.exp(x[0])), [-0.4], prior_std=1)
    options = {"task": np.arange(90) % 2, "sample_weight": rng.integers(0, 4, 90), "fixed": fixed}
    channel = channel if learns_the_sensor else line.blur(0.6)
    return ub.fit_mixture(mdps, tracks, channel, kinds=3, prior_std=2, **options)


@pytest.mark.parametrize(
    ("learns_the_sensor", "fixed"), [(False, None), (True, {"b": 0.5}), (True, {"a": 0, "b": 0.5, "c": 1})]
)
def test_a_mixtures_errors_are_those_of_nudging_one_weight_at_a_time(learns_the_sensor, fixed, monkeypatch):
    def covariances():
        fit = three_kinds(learns_the_sensor, fixed)
        found = [fit.covariance(kind) for kind in ("hessian", "opg", "sandwich")]
        return [*found, fit.covariance("sandwich", groups=np.arange(90) // 5)], fit.identifiability()

    ours, verdict = covariances()
    monkeypatch.setattr(Derivatives, "by_kind", None)
    plain, plain_verdict = covariances()
    assert verdict == plain_verdict
    assert_allclose(ours, plain, rtol=1e-5, atol=1e-7)


def test_a_mixtures_errors_take_no_more_evaluations_for_each_kinds_weights(monkeypatch):
    model, _, _, pings = problems.small_world(60)
    mdp = ub.MDP(model.transitions, model.start, horizon=10)
    fit = ub.fit_mixture(mdp, pings, model.channel, kinds=5, prior_std=2, tol=1e-3)
    calls, evaluate = [], PooledLikelihood.evaluate
    monkeypatch.setattr(PooledLikelihood, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    fit.standard_errors()
    assert len(calls) <= 2 * (12 + 5)


@pytest.mark.parametrize("options", [{}, {"fixed": {3: 0.2}, "sample_weight": np.arange(9000) % 3}])
@pytest.mark.slow
def test_a_warm_started_fit_ends_at_the_same_point_in_fewer_evaluations(options, monkeypatch):
    counts = []
    for seed in range(1, 5):  # One subsample can be unlucky.
        model, _, _, pings = problems.small_world(9000, seed=seed)
        mdp = ub.MDP(model.transitions, model.start, horizon=10)
        monkeypatch.setattr(warm_start, "_MANY_TRACKS", 5000)
        fit = ub.fit_irl(mdp, pings, model.channel, prior_std=2, tol=1e-9, **options)
        monkeypatch.setattr(warm_start, "_MANY_TRACKS", 10**9)
        plain = ub.fit_irl(mdp, pings, model.channel, prior_std=2, tol=1e-9, **options)
        assert fit.converged
        assert_allclose(fit.weights, plain.weights, atol=1e-4)
        counts.append([fit.iterations, plain.iterations])
    warm, cold = np.sum(counts, axis=0)
    assert warm < 0.8 * cold
    if not options:
        ascent = slope(lambda weights: references.log_likelihood(model, pings, None, weights), fit.weights)
        assert_allclose((ascent - fit.weights / 4) / len(pings), 0, atol=1e-7)


@pytest.mark.parametrize("n_tracks", [1, 37])
def test_a_mixture_that_keeps_its_forward_pass_has_the_same_gradient(n_tracks):
    area = ub.grid(np.ones((8, 8), bool), slip=0.3)
    rng, blur = np.random.default_rng(0), area.blur(0.8)
    mdp = area.mdp(rng.normal(size=(64, 3)), horizon=60)  # Long enough to be rescaled.
    whole = ub.simulate(mdp, [0.3, 0, -0.2], n_tracks, blur, seed=0).observations
    tracks = [track[: 60 - number] for number, track in enumerate(whole)]
    problem, x, *_ = ub.fit_mixture(mdp, tracks, blur, kinds=2, prior_std=1)._training
    used = problem.objective()
    for size in (0.1, 0.2, 0.3, 40, 0.1):  # The largest sets tracks aside.
        place = x + rng.normal(0, size, len(x))
        for got, wanted in zip(used.evaluate(place), problem.objective().evaluate(place), strict=True):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)


def test_a_needless_kind_fades_quickly():
    area = ub.grid(np.ones((5, 5), bool), slip=0.3)
    mdp, blur = area.mdp(np.random.default_rng(0).normal(size=(25, 8)), horizon=8), area.blur(0.8)
    tracks = ub.simulate(mdp, np.full(8, 0.5), 16, blur, seed=0).observations
    two = ub.fit_mixture(mdp, tracks, blur, kinds=2, prior_std=0.3)
    assert_allclose(two.weights[0], ub.fit_irl(mdp, tracks, blur, prior_std=0.3).weights, atol=1e-4)
    assert (two.shares[1] < 1e-5, two.iterations < 45) == (True, True)
