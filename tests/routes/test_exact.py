"""Exact routes, against dense linear algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.oracles import slope
from tests.route_oracles import Dense, town, town_features
from tests.support import real_data
from umaxent_bench.bench.datasets.roads import read_borlange
from umaxent_bench.core import threads
from umaxent_bench.estimation.search import strategy
from umaxent_bench.routes.fitting.barriers import MARGIN, LoopBarrier

TRUTH = np.array([-0.6, 0.2, -1.0])


def model(city, features, weights):
    turn = city.turns[["from", "to"]].iloc[0].tolist()
    return ub.fit_routes(city, features, [turn], prior_std=None, fixed=dict(enumerate(weights)))


def drawn(side, n, seed=0, weights=TRUTH):
    city = ub.network(*town(side))
    features, ends = town_features(city.turns), np.random.default_rng(seed).choice(city.links.index, (2, n))
    return city, features, model(city, features, weights).simulate(*ends, seed=seed)


def tangle(seed):
    """A random network with loops, parallel links and self-loops, whose rewards have either sign."""
    rng = np.random.default_rng(seed)
    ends = np.vstack(
        [np.column_stack([np.arange(9), np.roll(np.arange(9), 1)]), rng.integers(9, size=(12 + 8 * seed, 2))]
    )
    city = ub.network(pd.DataFrame(ends, columns=["source", "target"]))
    height = rng.normal(scale=1.5, size=len(ends))
    turns = city.turns
    features = np.column_stack(
        [np.ones(len(turns)), rng.normal(size=len(turns)) + height[turns["to"]] - height[turns["from"]]]
    )
    return city, features, np.array([-3.0, 1.0]), rng


@pytest.mark.parametrize("seed", range(4))
def test_the_likelihood_its_gradient_and_the_flows(seed):
    city, features, weights, rng = tangle(seed)
    fit, ids = model(city, features, weights), city.links.index
    origins, destinations = rng.choice(ids, (2, 40))
    routes = fit.simulate(origins, destinations, seed=seed)
    routes = [
        [link if k in (0, len(r) - 1) or rng.random() < 0.6 else None for k, link in enumerate(r)]
        for r in routes
    ]
    routes += [[3, None, 3], [None, 2, None, None, 5, None, 5, None]]
    counts = rng.integers(0, 4, len(routes))

    def logs(weights):
        dense = Dense(ids, city.turns, features @ weights)
        return np.array([dense.log_likelihood(route) for route in routes])

    dense = Dense(ids, city.turns, features @ weights)
    assert_allclose(fit.infer(routes).log_likelihood, logs(weights), atol=1e-9)
    assert_allclose(fit.values(origins, destinations), np.log(dense.g[origins, destinations]), atol=1e-9)
    expected = sum(n * dense.flows(o, d) for n, o, d in zip(counts, origins, destinations, strict=False))
    assert_allclose(fit.flows(origins, destinations, counts[:40]), expected, atol=1e-8)
    assert_allclose(fit.infer([[3, None, 5]]).links(0), dense.flows(3, 5), atol=1e-9)

    best = ub.fit_routes(city, features, routes, prior_std=2, sample_weight=counts, tol=1e-9)
    assert best.log_likelihood == pytest.approx(counts @ logs(best.weights), abs=1e-8)
    scores = (4 * slope(logs, best.weights, 1e-5) - slope(logs, best.weights, 2e-5)) / 3
    assert_allclose(scores @ counts, best.weights / 4, atol=1e-6)
    hessian = np.linalg.inv(
        np.eye(2) / 4 - slope(lambda w: slope(logs, w, 1e-4) @ counts, best.weights, 1e-4)
    )
    products, groups = (scores * counts) @ scores.T + np.eye(2) / 4, np.arange(len(routes)) % 5
    summed = (scores * counts) @ np.eye(5)[groups]
    assert_allclose(best.covariance("hessian"), hessian, rtol=1e-4)
    assert_allclose(best.covariance("opg"), np.linalg.inv(products), rtol=1e-5)
    assert_allclose(best.covariance("sandwich"), hessian @ products @ hessian, rtol=1e-4)
    assert_allclose(
        best.covariance("sandwich", groups=groups),
        hessian @ (5 / 4 * summed @ summed.T + np.eye(2) / 4) @ hessian,
        rtol=1e-4,
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_most_probable_route_and_random_ones(seed):
    city, features, weights, _ = tangle(seed)
    fit, dense = model(city, features, weights), Dense(city.links.index, city.turns, features @ weights)
    best = dense.logs
    for k in range(len(best)):
        best = np.maximum(best, best[:, [k]] + best[k])
    pairs = [(0, 4), (7, 2), (6, 6)]
    seen = fit.infer([[o, None, d] for o, d in pairs])
    for number, pair in enumerate(pairs):
        path = seen.path(number)
        assert ((path[0], path[-1]), dense.logs[path[:-1], path[1:]].sum()) == (
            pair,
            pytest.approx(best[pair]),
        )
    routes = fit.simulate([0] * 4000, 4, seed=seed)
    use = np.array([np.bincount(route, minlength=len(best)) for route in routes])
    assert np.all(np.abs(use.mean(axis=0) - dense.flows(0, 4)) <= 4.5 * use.std(axis=0) / 4000**0.5 + 2e-3)
    assert fit.simulate([0] * 5, 4, seed=seed) == routes[:5]


@pytest.mark.parametrize("sharpness", [60.0, 3000.0])
def test_sums_far_beyond_the_range_of_floats(sharpness):
    city, features, routes = drawn(6, 30)
    weights, ids = TRUTH * sharpness, city.links.index
    fit, dense = model(city, features, weights), Dense(ids, city.turns, features @ weights)
    expected = dense.log_sums_from(ids[0], 40)
    assert expected.min() < -800
    assert_allclose(fit.values(ids[0], ids), expected, rtol=1e-11, atol=1e-9)
    far = ids[expected.argmin()]
    flows, (route,) = fit.flows([ids[0], far], [far, ids[0]]), fit.simulate(ids[0], far, seed=0)
    total = slope(
        lambda w: model(city, features, w).values([ids[0], far], [far, ids[0]]).sum(), weights, 1e-3
    )[0]
    lengths = city.links["length"] / 100
    assert flows @ lengths - lengths[ids[0]] - lengths[far] == pytest.approx(total, rel=1e-6)
    assert fit.infer([route]).log_likelihood[0] > -10
    again = ub.fit_routes(city, features, routes, prior_std=5, init=weights)
    assert_allclose(again.weights, ub.fit_routes(city, features, routes, prior_std=5).weights, atol=1e-4)


@pytest.mark.parametrize("reward", [-1.0, 0.0, 2.0])
def test_a_ladder_with_more_routes_than_a_float_can_count(reward):
    rungs = np.arange(1501).repeat(2)[1:-1]
    city = ub.network(pd.DataFrame({"source": rungs, "target": rungs + 1}))
    fit, last = model(city, np.ones(len(city.turns)), [reward]), len(rungs) - 1
    assert fit.values(0, last)[0] == pytest.approx(1500 * reward + 1499 * np.log(2), rel=1e-12)
    assert_allclose(fit.flows(0, last)[1:-1], 0.5)
    assert len(fit.infer([[0, None, last]]).path(0)) == len(fit.simulate(0, last, seed=0)[0]) == 1501


def test_a_fit_needs_no_start_whatever_the_units_and_signs():
    city, features, routes = drawn(5, 400)
    fit = ub.fit_routes(city, features, routes, prior_std=None)
    assert np.all(np.abs(fit.weights - TRUTH) < 3 * fit.standard_errors())
    assert fit.restarts(4)["solution"].tolist() == [0] * 5
    units = np.array([-1e5, 1e-4, 1])
    for init in (None, [9, 9, 9] / units):
        assert_allclose(
            ub.fit_routes(city, features * units, routes, prior_std=None, init=init).weights * units,
            fit.weights,
            atol=1e-4,
        )
    chosen = ub.fit_routes(city, features, routes, prior_std="auto", fixed={"u_turn": -1})
    assert chosen.prior_std == pytest.approx(np.sqrt(np.mean(chosen.weights[:2] ** 2)), rel=0.02)
    twice = ub.fit_routes(city, features.assign(again=features["main"]), routes, prior_std=1)
    assert twice.to_frame(errors=True)["determined"].tolist() == [True, False, True, False]


def test_features_that_no_weights_can_make_feasible():
    city, features, routes = drawn(3, 20)
    with pytest.raises(ValueError, match=r"no weights .* feasible: going round .* link 'n.*1 for every turn"):
        ub.fit_routes(city, features[["main"]], routes, prior_std=1)
    with pytest.raises(ValueError, match="with those in fixed"):
        ub.fit_routes(city, features, routes, prior_std=1, fixed={"length": 0})


def test_a_far_loop_that_the_best_weights_would_make_pay():
    """The trips want a weight above 0 for main roads, which an island's loop of them cannot bear."""
    (links, nodes), (_, _, routes) = town(5), drawn(5, 400, weights=[-0.6, 0.35, -1])
    island = pd.DataFrame({"source": list("abc"), "target": list("bca"), "main": 3}, index=["ab", "bc", "ca"])
    city = ub.network(
        pd.concat([links.astype({"main": int}), island]),
        pd.concat([nodes, nodes.iloc[[0, 1, 5]].set_axis(list("abc")) + 1e4]),
    )
    features = town_features(city.turns)
    with pytest.warns(ub.ConvergenceWarning, match="feasibility boundary.* link '(ab|bc|ca)'"):
        fit = ub.fit_routes(city, features, routes, prior_std=None)
    mainland = ub.network(links, nodes)
    on_the_edge = town_features(mainland.turns) @ np.array([[1, 0], [-1 / 3, 0], [0, 1]])
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(
        ub.fit_routes(mainland, on_the_edge, routes, prior_std=None).log_likelihood, abs=0.2
    )


def test_closing_a_street_and_saving(tmp_path):
    city, features, routes = drawn(3, 50)
    links, nodes = town(3)
    closed = ub.network(links.drop(["n4-n5", "n5-n4"]), nodes)
    fit = ub.fit_routes(city, features, routes, prior_std=2).on(
        closed, town_features(closed.turns).iloc[::-1, ::-1]
    )
    expected = Dense(closed.links.index, closed.turns, town_features(closed.turns) @ fit.weights).flows(
        "n3-n4", "n5-n8"
    )
    fit.save(tmp_path / "fit.npz")
    for same in (fit, ub.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(same.flows(["n3-n4"], ["n5-n8"]), expected, atol=1e-12)
        assert (repr(same), same.aic, same.gps, same.left_out) == (repr(fit), fit.aic, None, None)


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    city, features, routes = drawn(8, 300)
    monkeypatch.setattr("umaxent_bench.routes.sums.shares_of_work", lambda *_: 4)
    found = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(ub.fit_routes(city, features, routes, prior_std=2).weights)
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("trips", "message"),
    [
        (
            [["n0-n1"], ["n0-n1", "n1-n2", "n4-n5"]],
            "trip 1, at place 2, goes from link 'n1-n2' to link 'n4-n5', but there is no such turn",
        ),
        ([["n0-n1", "n1-n9"]], "trip 0, at place 1, has 'n1-n9', which is not the id"),
        ([["n0-n1", None, "far"]], "no route joins them"),
        ([["far", None, "far"]], "no route joins them"),
        ([[None]], r"trips\[0\] has no link"),
        (["n0-n1", "n1-n2"], "Put a single route in a list"),
        ([np.zeros((3, 2))], r"pass gps=GPS"),
        ([], "trips is empty"),
        ([["n0-n1", None, "n7-n8"]], "there is no data"),
        (pd.DataFrame({"trip": [0], "link": ["n0-n1"]}), "groupby"),
    ],
)
def test_bad_trips_are_named(trips, message):
    links = pd.concat([town(3)[0], pd.DataFrame({"source": ["p"], "target": ["q"]}, ["far"])])
    city = ub.network(links)
    with pytest.raises(ValueError, match=message):
        ub.fit_routes(city, np.ones(len(city.turns)), trips, prior_std=1)


def test_ends_that_no_route_joins():
    city = ub.network(pd.DataFrame({"source": list("ab"), "target": list("bc")}))
    fit = model(city, np.ones(1), [-1.0])
    assert fit.values([0, 1], [1, 0]).tolist() == [-1, -np.inf]
    assert fit.flows([0, 1], [1, 0], [2, 0]).tolist() == [2, 2]
    with pytest.warns(UserWarning, match="no route"):
        assert fit.flows([0, 1], [1, 0], [2, 3]).tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"no route leads from origins\[1\], link 1"):
        fit.simulate([0, 1], [1, 0], seed=0)


def test_borlange_gives_the_published_estimates():
    city, features, trips, *_ = read_borlange(real_data("borlange"))
    fit = ub.fit_routes(city, features, trips, prior_std=None)
    assert_allclose(fit.weights, [-2.494, -0.933, -0.411, -4.459], atol=5e-4)
    assert_allclose(fit.standard_errors("sandwich"), [0.098, 0.030, 0.013, 0.114], atol=5e-4)
    assert fit.log_likelihood == pytest.approx(-6302.93, abs=0.005)


def test_a_search_behind_the_barrier_ends_at_a_solution_that_lies_inside(monkeypatch):
    city, features, routes = drawn(5, 300)
    plain = ub.fit_routes(city, features, routes, prior_std=2, tol=1e-9)
    monkeypatch.setattr(strategy, "FIRST_BURST", 2)
    monkeypatch.setattr(strategy, "_MOST_INFEASIBLE", -1)
    monkeypatch.setattr(strategy, "_MOST_INFEASIBLE_SHARE", -1)
    search, barriers = strategy.quasi_newton, []

    def watched(problem, *given):
        barriers.append(problem.data.barrier)
        monkeypatch.setattr(strategy, "FIRST_BURST", 99)
        return search(problem, *given)

    monkeypatch.setattr(strategy, "quasi_newton", watched)
    fit = ub.fit_routes(city, features, routes, prior_std=2, tol=1e-9)
    assert len(set(barriers)) >= 4
    assert fit.converged
    assert_allclose([*fit.weights, fit.log_likelihood], [*plain.weights, plain.log_likelihood], atol=1e-6)


@pytest.mark.parametrize("kinds", [None, 2])
@pytest.mark.parametrize("barrier", [MARGIN, LoopBarrier(3.0)])
def test_the_gradient_of_a_barrier_that_is_in_play(barrier, kinds):
    """A U-turn that pays makes some pivots small, and a few routes leave the barrier much of the gradient."""
    city, features, routes = drawn(4, 20)
    fit = ub.fit_routes(city, features, routes, prior_std=2, kinds=kinds, tol=1e3)
    problem = fit._training.problem.changed(barrier)
    x = np.zeros(problem.parameters.size)
    x[: fit.weights.size] = np.tile([-1.5, 0.0, 2.0], kinds or 1)
    while problem.changed(MARGIN).penalty(problem.parameters.tables(x)) < 0.01:
        x[2 : fit.weights.size : 3] += 0.005
    objective = problem.objective()
    assert_allclose(
        objective.evaluate(x)[1], slope(lambda x: objective.evaluate(x)[0], x, 1e-6), rtol=1e-6, atol=1e-8
    )
