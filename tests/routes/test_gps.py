"""Raw GPS, against the model's formula in dense linear algebra, and on untidy data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.oracles import slope
from tests.route_oracles import Dense, town, town_features
from tests.routes.test_exact import TRUTH, drawn, model
from umaxent_bench.bench.methods.map_matching import route_errors, tuned_matches
from umaxent_bench.bench.worlds.driving import drive
from umaxent_bench.core import threads


def lines_of(links, nodes):
    return np.stack([nodes.loc[links[end]].to_numpy() for end in ("source", "target")], axis=1)


def poisson_fixes(lines, std, spacing, rng):
    """The model's own sensor, along a route's (links, 2, 2) lines."""
    along = np.concatenate([[0], np.linalg.norm(lines[:, 1] - lines[:, 0], axis=1).cumsum()])
    begin, end = sorted([rng.uniform(*along[:2]), rng.uniform(*along[-2:])])
    places = [begin, *np.sort(rng.uniform(begin, end, rng.poisson((end - begin) / spacing))), end]
    corners = np.vstack([lines[:, 0], lines[-1:, 1]])
    return rng.normal(np.column_stack([np.interp(places, along, axis) for axis in corners.T]), std)


def seen_by_gps(side, n, std=15.0, spacing=400.0, seed=0):
    (city, features, routes), (links, nodes), rng = (
        drawn(side, n, seed),
        town(side),
        np.random.default_rng(seed),
    )
    return (
        city,
        features,
        routes,
        [poisson_fixes(lines_of(links.loc[r], nodes), std, spacing, rng) for r in routes],
    )


def test_the_likelihood_and_link_use_are_the_formulas():
    city, features, _, trips = seen_by_gps(4, 12)
    lines, dense = lines_of(*town(4)), Dense(city.links.index, city.turns, features @ TRUTH)
    trips[0] = np.insert(
        trips[0], 1, [lines[-1].mean(axis=0), lines[0].mean(axis=0)], axis=0
    )  # Outliers on roads,
    trips[1] = np.insert(trips[1], 1, [5e4, 0], axis=0)  # and off the map.
    seen = model(city, features, TRUTH).infer(trips, ub.GPS(15, 400))
    assert_allclose(
        seen.log_likelihood, [dense.gps_log_likelihood(lines, trip, 15, 400) for trip in trips], atol=2e-3
    )
    for number in (0, 1, 2):
        use = slope(
            lambda tilt, trip=trips[number]: dense.gps_log_likelihood(lines, trip, 15, 400, tilt),
            np.zeros(len(lines)),
        )
        assert_allclose(seen.links(number), use, atol=2e-3)
    assert seen.left_out["off_map"].tolist()[:3] == [0, 1, 0]


def test_the_gradient_in_the_weights_the_noise_and_the_spacing():
    city, features, _, trips = seen_by_gps(5, 25)
    trips[0] = np.insert(trips[0], 1, trips[1][:2], axis=0)
    gps = ub.GPS(ub.Parametric(np.exp, np.log(15), prior_std=1))
    fit = ub.fit_routes(city, features, trips, gps, prior_std=2, sample_weight=np.arange(1, 26) % 3)
    objective, x = fit._training.problem.objective(), fit._training.x - 0.05
    assert_allclose(objective.evaluate(x)[1], slope(lambda x: objective.evaluate(x)[0], x), atol=1e-7)


def test_a_fit_recovers_the_weights_the_noise_and_the_spacing(tmp_path):
    city, features, routes, trips = seen_by_gps(8, 300)
    fit = ub.fit_routes(
        city, features, trips, ub.GPS(ub.Parametric(np.exp, np.log(6), prior_std=2)), prior_std=None
    )
    assert np.all(np.abs(fit.weights - TRUTH)[:2] < 3 * fit.standard_errors("sandwich")[:2])
    assert (fit.gps.std, fit.gps.spacing) == pytest.approx((15, 400), rel=0.12)
    assert fit.to_frame().index.tolist()[3:] == ["std[0]", "spacing[0]"]
    fit.save(tmp_path / "fit.npz")
    loaded = ub.load(tmp_path / "fit.npz")
    seen = loaded.infer(trips, loaded.gps)
    assert seen.log_likelihood.sum() == pytest.approx(fit.log_likelihood, abs=0.1)
    assert (repr(loaded), loaded.left_out.equals(fit.left_out)) == (repr(fit), True)
    matched = tuned_matches(city, 15, trips[:200], list(zip(trips[200:], routes[200:], strict=True)))
    ours, theirs = (
        route_errors(city, found, routes[:200]).mean() for found in (map(seen.path, range(200)), matched)
    )
    assert ours < theirs


def test_close_fixes_with_little_noise_give_the_exact_routes_fit():
    city, features, routes = drawn(5, 60, weights=[-0.6, 0.2, -30])
    links, nodes = town(5)
    shares = np.array([0.3, 0.7])[:, None]
    trips = [
        np.vstack([a + shares * (b - a) for a, b in lines_of(links.loc[route], nodes)]) for route in routes
    ]
    options = {"prior_std": 2, "fixed": {"u_turn": -30}}
    fit = ub.fit_routes(city, features, trips, ub.GPS(1, 150), **options)
    seen = fit.infer(trips, fit.gps)
    long_ones = [i for i, route in enumerate(routes) if len(route) > 1]
    assert [seen.path(i) for i in long_ones] == [routes[i] for i in long_ones]
    assert_allclose(fit.weights, ub.fit_routes(city, features, routes, **options).weights, atol=2e-3)


def test_untidy_trips_are_counted_and_spoil_nothing():
    (links, nodes), (_, _, _, clean) = town(8), seen_by_gps(8, 80)
    island = pd.DataFrame({"source": ["p", "q"], "target": ["q", "p"], "main": False}, index=["pq", "qp"])
    city = ub.network(
        pd.concat([links, island]),
        pd.concat([nodes, pd.DataFrame({"x": [9e3, 9.3e3], "y": 0.0}, ["p", "q"])]),
    )
    features, rng, at_sea = town_features(city.turns), np.random.default_rng(0), [9.1e3, 0]
    clean = sorted(clean, key=len, reverse=True)
    furthest = nodes.to_numpy()[np.linalg.norm(nodes - clean[2][2], axis=1).argmax()]
    trips = [
        np.insert(clean[0], 3, rng.normal(clean[0][2], 8, (40, 2)), axis=0),
        np.insert(clean[1], [0, 2, 2], [[-5e5, 0], [np.nan, 3], [150, 5e3]], axis=0),
        np.insert(clean[2], 2, furthest, axis=0),
        np.insert(clean[3], [2, len(clean[3])], at_sea, axis=0),
        *clean[4:],
        np.array([clean[0][0], at_sea]),
        clean[0][:1],
        np.empty((0, 2)),
    ]
    with pytest.warns(UserWarning, match="3 of 83 trips were left out, such as trip 80"):
        fit = ub.fit_routes(city, features, trips, ub.GPS(15), prior_std=2)
    tidy = ub.fit_routes(city, features, clean, ub.GPS(15), prior_std=2)
    assert_allclose(fit.weights, tidy.weights, atol=0.03)
    extra = (fit.left_out[:4].astype(int) - tidy.left_out[:4].astype(int))[["waiting", "off_map", "outliers"]]
    assert extra["waiting"][0] >= 38
    assert extra[["off_map", "outliers"]].to_numpy().tolist() == [[0, 0], [3, 0], [0, 1], [1, 1]]
    seen, expected = fit.infer(trips, fit.gps), fit.infer(clean, fit.gps)
    assert [seen.path(i) for i in (1, 2, 3)] == [expected.path(i) for i in (1, 2, 3)]
    assert np.isfinite(seen.log_likelihood).tolist() == [True] * 80 + [False] * 3
    assert np.isfinite(fit.standard_errors("sandwich")).all()
    with pytest.raises(ValueError, match="trip 80 has no route"):
        seen.path(80)


def test_a_route_far_from_its_fixes_is_found():
    """Two banks of a river, with one bridge 12 km upstream."""
    places = np.vstack([np.column_stack([np.arange(41) * 300.0, np.full(41, bank)]) for bank in (0, 400)])
    path = np.concatenate([np.arange(41), np.arange(81, 40, -1)])
    ends = np.vstack([np.column_stack([path[:-1], path[1:]]), np.column_stack([path[1:], path[:-1]])])
    links, nodes = pd.DataFrame(ends, columns=["source", "target"]), pd.DataFrame(places, columns=["x", "y"])
    city = ub.network(links, nodes)
    features, trip = (
        city.turns[["length", "u_turn"]].astype(float) / [100, 1],
        np.array([[100.0, 0], [500, 3], [700, 402], [200, 398]]),
    )
    fit = ub.fit_routes(city, features, [trip], ub.GPS(10, 5000), prior_std=1, fixed={"u_turn": -6})
    dense = Dense(city.links.index, city.turns, features @ fit.weights)
    assert fit.log_likelihood == pytest.approx(
        dense.gps_log_likelihood(lines_of(links, nodes), trip, 10, 5000), abs=1e-3
    )
    assert fit.infer([trip], fit.gps).path(0) == list(range(81))


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    city, features, _, trips = seen_by_gps(5, 30)
    monkeypatch.setattr("umaxent_bench.routes.gps.trips.shares_of_work", lambda *_: 4)
    found = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(ub.fit_routes(city, features, trips, ub.GPS(15), prior_std=2).weights)
    assert_array_equal(*found)


def test_the_rival_matcher_recovers_routes_from_close_fixes():
    (city, _, routes), rng = drawn(5, 30, weights=[-0.6, 0.2, -30]), np.random.default_rng(0)
    routes = [route for route in routes if len(route) > 3]
    trips = [drive(city, route, 10, 9, 3, rng) for route in routes]
    matched = tuned_matches(city, 3, trips[5:], list(zip(trips[:5], routes, strict=False)))
    assert route_errors(city, matched, routes[5:]).mean() < 0.04


@pytest.mark.parametrize(
    ("trips", "gps", "message"),
    [
        ([1e6 + 100 * np.eye(3, 2)], ub.GPS(10), "3 of 3 fixes are near no link.*nodes' coordinates"),
        ([np.zeros((3, 3))], ub.GPS(10), r"trips\[0\] must have shape \(fixes, 2\)"),
        (np.zeros((3, 2)), ub.GPS(10), r"trips\[0\] must have shape"),
        ([pd.DataFrame({"lat": [0], "lon": [0]})], ub.GPS(10), "needs the columns x and y"),
        ([np.zeros((3, 2))], 10, "gps must be a GPS"),
        ([np.zeros((100_001, 2))], ub.GPS(10), "above the limit"),
    ],
)
def test_bad_fixes_are_named(trips, gps, message):
    city, features, _ = drawn(3, 1)
    with pytest.raises(ValueError, match=message):
        ub.fit_routes(city, features, trips, gps, prior_std=1)
