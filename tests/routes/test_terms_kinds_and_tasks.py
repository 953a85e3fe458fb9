"""Routes with terms, kinds, tasks and sparse features in combination, against dense linear algebra."""

from itertools import count, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

import umaxent_bench as ub
from tests.oracles import slope
from tests.route_oracles import Dense, town, town_features
from tests.routes.test_exact import drawn, model
from tests.support import real_data
from umaxent_bench.bench.datasets.roads import read_shanghai
from umaxent_bench.bench.methods.map_matching import route_errors
from umaxent_bench.estimation.search import evidence


@pytest.mark.parametrize(("kinds", "n_tasks", "is_sparse"), list(product([None, 2], [1, 2], [False, True])))
@pytest.mark.slow
def test_a_combination(kinds, n_tasks, is_sparse, tmp_path):
    city, features, routes = drawn(3, 30, 2, [-0.8, 0.0, -1.5])
    routes += drawn(3, 20, 1, [-1.5, 0.9, -3.0])[2]
    ids, turns = city.links.index, city.turns
    tables = [features.to_numpy(), features.to_numpy() * [1.3, 0.2, 1]][:n_tasks]
    task = np.arange(50) % n_tasks
    counts = 0.5 + np.arange(50) % 3
    given = [sparse.csr_array(table) if is_sparse else table for table in tables]
    terms = {"link": ub.Effects("to", prior_std=0.3, per_kind=bool(kinds and is_sparse))}
    of_tasks = {"task": task} if n_tasks > 1 else {}
    options = {"prior_std": 1, "terms": terms, "kinds": kinds, "sample_weight": counts, "tol": 1e-9}
    fit = ub.fit_routes(city, given if n_tasks > 1 else given[0], routes, **options, **of_tasks)
    effects = pd.DataFrame(fit.terms["link"].values).loc[ids].to_numpy()
    entered = ids.get_indexer(turns["to"])

    def rewards(x, table):
        own = x[fit.weights.size :].reshape(effects.shape)[entered]
        return table @ x[: fit.weights.size].reshape(-1, 3).T + own

    def joint(x):
        models = [[Dense(ids, turns, reward) for reward in rewards(x, table).T] for table in tables]
        logs = [
            [one.log_likelihood(route) for one in models[k]] for route, k in zip(routes, task, strict=True)
        ]
        return np.log(fit.shares) + logs

    x = np.r_[fit.weights.ravel(), effects.ravel()]
    gradient = slope(lambda x: counts @ logsumexp(joint(x), axis=1), x)
    assert fit.converged
    assert_allclose(gradient[fit.weights.size :], effects.ravel() / 0.3**2, atol=1e-5)
    assert_allclose(fit.shares, np.average(softmax(joint(x), axis=1), 0, counts), atol=1e-6)

    fit.save(tmp_path / "fit.npz")
    for one in (fit, ub.load(tmp_path / "fit.npz")):
        seen = one.infer(routes, **of_tasks)
        assert_allclose(seen.log_likelihood, logsumexp(joint(x), axis=1), atol=1e-9)
        assert_allclose(seen.membership, softmax(joint(x), axis=1), atol=1e-9)
        last = rewards(x, tables[-1])
        assert_allclose(one.reward[-1] if n_tasks > 1 else one.reward, last.squeeze(), atol=1e-12)
        models = [Dense(ids, turns, reward) for reward in last.T]
        where = {"task": 1} if n_tasks > 1 else {}
        flows = fit.shares @ [model.flows(ids[0], ids[-1]) for model in models]
        assert_allclose(one.flows(ids[0], ids[-1], **where), flows, atol=1e-9)
        values = fit.shares @ [np.log(model.g[0, -1]) for model in models]
        assert_allclose(one.values(ids[0], ids[-1], **where), values)
        others = one.simulate([ids[0]] * 40, ids[-1], seed=0, **where)
        logs = one.infer(one.predict(ids[0], ids[-1], **where) + others, **where).log_likelihood
        assert logs[0] >= logs.max() - 1e-9
    assert np.isfinite(fit.standard_errors()[: fit.weights.size]).all()


def test_effects_follow_their_labels_to_another_network_and_onto_a_map():
    city, features, routes = drawn(4, 200)
    terms = {"link": ub.Effects("to", prior_std=0.3), "turn": ub.Effects("from", "to", prior_std=0.2)}
    fit = ub.fit_routes(city, features, routes, prior_std=2, terms=terms)
    links, nodes = town(4)
    links.loc["new"] = ["n0", "n5", False]
    other = ub.network(links.iloc[:0:-1], nodes)
    turns = other.turns
    expected = (
        town_features(turns).to_numpy() @ fit.weights
        + fit.terms["link"].values.reindex(turns["to"], fill_value=0).to_numpy()
        + fit.terms["turn"].values.reindex(pd.MultiIndex.from_frame(turns[["from", "to"]]), fill_value=0)
    )
    assert_allclose(fit.on(other, town_features(turns)).reward, expected, atol=1e-12)
    coloured = city.plot(fit.terms["link"].values).collections[1].get_array()
    assert coloured.max() == fit.terms["link"].values.max()


@pytest.mark.slow
def test_shanghai_with_link_and_turn_effects():
    city, features, trips, held_out, _ = read_shanghai(real_data("shanghai"))
    terms = {"link": ub.Effects("to"), "turn": ub.Effects("from", "to")}
    fit = ub.fit_routes(city, features, trips, prior_std=None, terms=terms)
    predicted = fit.predict([route[0] for route in held_out], [route[-1] for route in held_out])
    assert fit.infer(held_out).log_likelihood.mean() > -3.40
    assert route_errors(city, predicted, held_out).mean() < 0.33


@pytest.mark.parametrize("sign", [1, -1])
def test_a_kind_with_no_share_may_rest_against_the_feasibility_boundary(sign):
    """Its weights then have their prior's information, and the other kind's are as if it were alone."""
    city, features, routes = drawn(3, 40)
    features = features * sign
    alone = ub.fit_routes(city, features, routes, prior_std=2, tol=1e-9)
    problem = ub.fit_routes(city, features, routes, prior_std=2, kinds=2)._training.problem
    inside, outside = 1.0, 0.0
    for _ in range(30):
        middle = (inside + outside) / 2
        x = np.r_[alone.weights, middle * alone.weights, 0, -200]
        is_feasible = problem.objective().evaluate(x)[0] < np.inf
        inside, outside = (middle, outside) if is_feasible else (inside, middle)
    x = np.r_[alone.weights, inside * alone.weights, 0, -200]
    expected = block_diag(np.linalg.inv(alone.covariance("hessian")), np.eye(3) / 2**2)
    for one_sided in (False, True):
        derivatives = problem.derivatives(x, np.eye(8)[:6])
        derivatives.one_sided = one_sided
        assert_allclose(derivatives.information(), expected, rtol=1e-3, atol=1e-6)
    assert_allclose(derivatives.outer_products("units")[3:], 0, atol=1e-12)


def test_probes_that_fail_late_leave_the_scale_near_where_sound_ones_put_it(monkeypatch):
    city, features, _ = drawn(9, 1)
    rng = np.random.default_rng(0)
    table = np.column_stack([features, rng.normal(size=len(features))])
    truth = model(city, table, [-1.2, 0.2, -2.0, 1.0])
    routes = truth.simulate(*rng.choice(city.links.index, (2, 2000)), seed=0)
    options = {"prior_std": 2, "terms": {"turn": ub.Effects("from", "to")}}
    sound = ub.fit_routes(city, features, routes, **options).terms["turn"]

    probe, calls = evidence._probe, count()

    def fails_after_two_rounds(*arguments):
        trace, solution = probe(*arguments)
        return trace if next(calls) < 2 else np.nan, solution

    monkeypatch.setattr(evidence, "_probe", fails_after_two_rounds)
    fit = ub.fit_routes(city, features, routes, **options)
    assert next(calls) > 2
    assert fit.converged
    assert fit.terms["turn"].prior_std == pytest.approx(sound.prior_std, rel=0.05)
