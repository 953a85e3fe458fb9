"""Terms, against dense references in which each is only some more features with a prior."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit, logsumexp, softmax

import umaxent_bench as ub
from tests.oracles import maxent_log_likelihood, slope, stochastic
from tests.support import ROOT
from umaxent_bench.bench.runner.run import Callables, prepare
from umaxent_bench.estimation.arguments import checked_settings, read_parameters
from umaxent_bench.estimation.fit import Fit
from umaxent_bench.estimation.hessian import Hessian
from umaxent_bench.estimation.model.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.pool import Pool, TaskData
from umaxent_bench.estimation.problem import Problem
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import bind
from umaxent_bench.maxent.domain import Elements


def program(size, n, scale, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 2))
    truth = softmax(features @ [0.8, -0.5] + rng.normal(scale=scale, size=size))
    return features, rng.multinomial(n, truth), truth


def test_effects_and_a_smooth_through_a_channel_are_features_with_a_prior():
    features, _, truth = program(9, 1, 0.7)
    channel = 0.7 * np.eye(9) + 0.3 * stochastic(np.random.default_rng(0), 9, 9)
    counts = np.random.default_rng(0).multinomial(400, truth @ channel)
    terms = {"group": ub.Effects(list("abcabcabc"), prior_std=0.6), "shape": ub.Smooth(0, prior_std=0.9)}
    fit = ub.fit_maxent(features, counts, channel, prior_std=2, terms=terms, tol=1e-10)

    distances = np.abs(features[:, :1] - features[:, 0])
    distances *= 3**0.5 / np.median(distances[np.triu_indices(9, 1)])
    root = np.linalg.cholesky((1 + distances) * np.exp(-distances))
    every = np.hstack([2 * features, 0.6 * np.tile(np.eye(3), (3, 1)), 0.9 * root])

    def loss(u):
        return u @ u / 2 - maxent_log_likelihood(every, counts, channel, u)

    def given_the_weights(terms):
        return loss(np.r_[fit.weights / 2, terms])

    mode = minimize(given_the_weights, np.zeros(12), jac=lambda u: slope(given_the_weights, u), tol=1e-8).x
    u = np.r_[fit.weights / 2, mode]
    covariance = np.linalg.inv(slope(lambda u: slope(loss, u, 1e-4), u, 1e-4))
    assert_allclose(fit.terms["group"].values[list("abc")], 0.6 * u[2:5], atol=1e-5)
    assert_allclose(fit.terms["shape"].values, 0.9 * root @ u[5:], atol=1e-5)
    assert_allclose(fit.standard_errors("hessian"), 2 * covariance.diagonal()[:2] ** 0.5, rtol=1e-3)
    effective = 1 - covariance.diagonal()
    assert fit.terms["group"].effective_parameters == pytest.approx(effective[2:5].sum(), rel=0.02)
    assert fit.aic == pytest.approx(2 * (2 + effective[2:].sum()) - 2 * fit.log_likelihood, abs=0.1)


@pytest.mark.parametrize("size", [40, 130], ids=["by the Hessian", "by probes"])
def test_the_chosen_scale_is_the_peak_of_the_marginal_likelihood(size):
    features, counts, _ = program(size, 50 * size, 0.5)
    fit = ub.fit_maxent(features, counts, prior_std=2, terms={"own": ub.Effects("element")})

    def minus_log_evidence(scale):
        every = np.hstack([2 * features, scale * np.eye(size)])
        u = np.zeros(size + 2)
        for _ in range(10):
            p = softmax(every @ u)
            hessian = counts.sum() * every.T @ (np.diag(p) - np.outer(p, p)) @ every + np.eye(size + 2)
            step = np.linalg.solve(hessian, (counts - counts.sum() * p) @ every - u)
            u += step / max(1, np.abs(every @ step).max())
        logs = every @ u - logsumexp(every @ u)
        return u @ u / 2 - counts @ logs + np.linalg.slogdet(hessian)[1] / 2

    best = minimize_scalar(minus_log_evidence, bounds=(0.2, 1), options={"xatol": 1e-3}).x
    assert fit.terms["own"].prior_std == pytest.approx(best, rel=0.08)


def test_a_term_that_the_data_do_not_need_costs_almost_nothing():
    terms = {"own": ub.Effects("element"), "shape": ub.Smooth()}
    losses = []
    for seed in range(8):
        features, counts, truth = program(50, 2000, 0.0, seed)
        fits = (ub.fit_maxent(features, counts, prior_std=2, terms=some) for some in (None, terms))
        losses.append([2000 * truth @ np.log(truth / fit.distribution) for fit in fits])
    linear, with_terms = np.mean(losses, axis=0)
    assert with_terms < linear + 0.5  # Nats, over all 2,000 observations.


@pytest.mark.slow
def test_a_hundred_thousand_effects():
    features, counts, truth = program(10**5, 10**6, 0.5)
    fit = ub.fit_maxent(features, counts, prior_std=2, terms={"own": ub.Effects("element")})
    assert fit.converged
    assert fit.terms["own"].prior_std == pytest.approx(0.5, rel=0.06)
    # Each element's log count has the variance of its effect, and that of counting.
    precisions = 1 / (0.5**2 + 1 / (10**6 * truth))
    centred = features - np.average(features, axis=0, weights=precisions)
    expected = np.linalg.inv((centred.T * precisions) @ centred).diagonal() ** 0.5
    assert_allclose(fit.standard_errors(), expected, rtol=0.06)


def curved_map(seed):
    area = ub.grid(["." * 7] * 7, slip=0.1)
    features = np.random.default_rng(seed).uniform(-1, 1, (49, 2))
    return area, area.mdp(features, horizon=10), 1.5 * np.cos(3 * features[:, 0]) + features[:, 1]


@pytest.mark.slow
def test_a_smooth_carries_to_a_new_map_and_survives_saving(tmp_path):
    area, mdp, reward = curved_map(0)
    tracks = ub.simulate(mdp, None, 500, area.blur(0.7), reward=reward, seed=0).observations
    terms = {"shape": ub.Smooth(), "place": ub.Effects("state")}
    linear, fit = (ub.fit_irl(mdp, tracks, area.blur(0.7), prior_std=2, terms=t) for t in (None, terms))
    fit.save(tmp_path / "fit.npz")
    _, elsewhere, truth = curved_map(1)
    errors = [np.std(one.on(elsewhere).reward[:, 0] - truth) / truth.std() for one in (linear, fit)]
    assert errors[1] < 0.3 < 0.7 < errors[0]
    assert_array_equal(ub.load(tmp_path / "fit.npz").on(elsewhere).reward, fit.on(elsewhere).reward)
    assert fit.draws(50, seed=0).shape == (50, 2)
    again = ub.fit_irl(mdp, tracks, area.blur(0.7), prior_std=2, terms=terms, init=fit)
    assert_allclose(again.reward, fit.reward, atol=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": ub.Effects("street")}, r"terms\['a'\] names the column 'street'"),
        (lambda: {"a": ub.Smooth("speed")}, "speed"),
        (lambda: {"a": ub.Effects(["x", None, "y"])}, "missing 1 labels, such as that of element 1"),
        (lambda: {"a": ub.Effects(pd.Series(["x", "y"]))}, r"terms\['a'\]"),
        (lambda: {"a": ub.Effects("element", per_kind=True)}, "no kinds"),
        (lambda: {"a": "element"}, "must be Effects"),
        (lambda: [ub.Smooth()], "must be a dict"),
        *[
            (lambda s=s: {"a": ub.Smooth(prior_std=s)}, "positive")
            for s in (0, -1, np.nan, np.inf, None, "x")
        ],
    ],
)
def test_a_bad_term_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        ub.fit_maxent([[0], [1], [2]], [3, 4, 5], prior_std=2, terms=make())


class Coins(Likelihood):
    """The example of docs/development.md: each entry's reward is the log odds of a coin."""

    def __init__(self, heads):
        self.signs = 2.0 * heads - 1

    def set_reward(self, reward, tables):
        self.logs = log_expit(self.signs * reward)

    def log_likelihoods(self):
        return Logs(self.logs)

    def gradient(self, membership):
        return Gradient(self.logs.mean(), -self.signs * np.expm1(self.logs) / len(self.logs))

    def curvature(self):
        return -np.exp(self.logs) * np.expm1(self.logs) / len(self.logs)


@dataclass(eq=False)
class CoinProblem(Problem):
    def model(self, tables, terms):
        return self.pool.reward(0, 0, tables)


def test_a_new_likelihood_gets_priors_terms_and_errors():
    rng = np.random.default_rng(0)
    features, groups, heads = rng.normal(size=(200, 2)), np.arange(200) % 4, rng.random(200) < 0.7
    domains = [Elements(features, range(2), range(200))]
    terms = bind({"group": ub.Effects(groups, prior_std=0.5)}, domains)
    pool = Pool(domains, [TaskData([0], lambda: [Coins(heads)], np.ones(200))], 200.0, terms=terms)
    parameters = read_parameters(pool, np.ptp(features, axis=0), 2.0)
    fit = Fit(
        *search(CoinProblem(pool, parameters, checked_settings("likelihood", 1e-10, 99, 2.0, parameters)))
    )

    every, precisions = np.hstack([features, np.eye(4)[groups]]), np.repeat([1 / 4, 4], [2, 4])
    x = np.r_[fit.weights, fit.terms["group"].values]
    p = 1 / (1 + np.exp(-every @ x))
    slopes = (heads - p) @ every - precisions * x
    assert_allclose(slopes[2:], 0, atol=1e-7)
    covariance = np.linalg.inv((every.T * p * (1 - p)) @ every + np.diag(precisions))
    # The weights also answer to half the log determinant of the groups' information, as those follow them.
    information = np.linalg.inv(covariance)
    of_log_det = (p * (1 - p) * (1 - 2 * p) / information.diagonal()[2:][groups]) @ every / 2
    following = information[:2, 2:] / information.diagonal()[2:]
    assert_allclose(slopes[:2], of_log_det[:2] - following @ of_log_det[2:], atol=4e-3)
    assert_allclose(fit.covariance("hessian"), covariance[:2, :2], rtol=1e-4)


@pytest.mark.slow
def test_scales_settle_where_looking_ahead_swings_between_two_peaks():
    arena = prepare(ROOT / "suites/arena.toml", Callables({}, {}, {}, {}), None).job.experiment
    setting = next(one for one in arena.settings() if (one["world"], one["level"]) == ("Garnet", 0.9))
    answer = ub.baselines["Terms"](arena.draw(0, setting, 9).problem(64, 0, False))
    assert answer.converged
    assert answer.iterations < 2500


@pytest.mark.parametrize(("world", "number"), [("Gridworld", 15), ("Garnet", 3), ("Objects", 0)])
@pytest.mark.slow
def test_the_correction_for_terms_does_not_run_away_with_an_expert_who_never_errs(world, number):
    arena = prepare(ROOT / "suites/arena.toml", Callables({}, {}, {}, {}), None).job.experiment
    setting = next(one for one in arena.settings() if (one["world"], one["expert"]) == (world, "greedy"))
    trial = arena.draw(0, setting, number)
    answer = ub.baselines["Terms"](trial.problem(128, 0, False))
    assert answer.converged
    assert trial.score(answer)["regret"] < 0.03


@pytest.mark.parametrize(("reach", "is_near"), [(1e-3, True), (30, False)])
def test_a_solve_that_meets_a_saddle_late_keeps_its_trace(reach, is_near):
    curvatures = np.append(-0.5, np.linspace(1, 8, 199))
    objective = SimpleNamespace(
        evaluate=lambda x: (x @ (curvatures * x) / 2, curvatures * x),
        curvature=lambda: (np.empty((0, 0)), np.ones(200)),
    )
    problem = SimpleNamespace(pool=Pool((), (), 1), parameters=SimpleNamespace(n=1, ranges=np.ones(200)))
    hessian = Hessian(problem, objective, np.zeros(200), np.ones(200, bool))
    found = hessian.solve(np.append(reach, np.ones(199)), None, lambda *_: False, 50)
    assert (found.converged, found.is_near) == (False, is_near)
    if is_near:
        assert found.reached == pytest.approx(np.sum(1 / curvatures[1:]), rel=1e-3)
