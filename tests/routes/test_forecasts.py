"""Checks and forecasts that must not mislead, demand between nodes, and each fix's place."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.route_oracles import Dense, town, town_features
from tests.routes.test_exact import drawn, model
from tests.routes.test_logs import FORMS, as_points, in_system
from tests.routes.town import LINKS, NODES, TRUTH, fitted, routes_and_trips, true_drivers
from umaxent_bench.bench.worlds.driving import drive


@pytest.mark.parametrize("fault", ["one row a street", "inverted"])
def test_a_map_that_breaks_most_trips_is_refused(fault):
    rng = np.random.default_rng(0)
    is_closed = (rng.random(254) < 0.5).repeat(2) & (LINKS.index % 2 == rng.integers(2, size=254).repeat(2))
    links = LINKS[~is_closed] if fault == "inverted" else LINKS
    wrong = (
        links.assign(source=links["target"], target=links["source"]) if fault == "inverted" else links[::2]
    )
    city, broken = ub.network(links, NODES), ub.network(wrong, NODES)
    drivers, ends = true_drivers(city), rng.choice(links.index, (2, 80))
    routes = drivers.simulate(*ends[:, np.isfinite(drivers.values(*ends))], seed=0)
    trips = [drive(city, route, 15, 10, 10, rng) for route in routes if len(route) > 1]
    with pytest.raises(ValueError, match=r"the map breaks \d+ of the \d+ trips"):
        ub.fit_routes(broken, broken.turns[list(TRUTH)], trips, ub.GPS(), prior_std=5)
    with pytest.raises(ValueError, match="one-way streets may point the wrong way"):
        true_drivers(broken).check(trips, ub.GPS())


def test_a_trip_in_pieces_is_checked_whole():
    routes, trips = routes_and_trips(30)
    cut = [trip.assign(time=trip["time"] + 3600 * (trip.index > len(trip) // 2)) for trip in trips]
    jumps = [trip.drop(trip.index[len(trip) // 2 :][:1]) for trip in trips]
    drivers = true_drivers()
    exact = drivers.check(routes).loc[["route error", "mean length"], "model"]
    for given in (cut, jumps):
        assert_allclose(drivers.check(given, ub.GPS()).loc[exact.index, "model"], exact, rtol=0.15)


@pytest.mark.slow
def test_loops_seen_through_gps_are_as_common_as_they_are():
    routes, trips = routes_and_trips(600, seconds=45)
    fit = fitted(trips)
    true, table = fit.check(routes).at["share with a loop", "seen"], fit.check(trips)
    assert table.at["share with a loop", "seen"] == pytest.approx(true, abs=0.05)
    assert table.at["share with a loop", "model"] == pytest.approx(true, abs=0.06)


def with_a_ring(side, links=LINKS):
    corners = NODES.loc[80].to_numpy() + side * np.array([[1, 0], [1, 1], [0, 1]])
    nodes = pd.concat([NODES, pd.DataFrame(corners, [901, 902, 903], ["x", "y"])])
    ring = pd.DataFrame(
        {"source": [80, 901, 902, 903], "target": [901, 902, 903, 80], "main": 1}, range(601, 605)
    )
    return ub.network(pd.concat([links, ring]), nodes)


def test_a_new_loop_that_costs_almost_nothing_is_refused_and_named():
    cheap, dear = with_a_ring(69), with_a_ring(120)
    with pytest.raises(
        ValueError, match=r"loop through the links \[601, 602, 603, 604\] costs almost nothing"
    ):
        true_drivers().on(cheap, cheap.turns[list(TRUTH)])
    assert true_drivers().on(dear, dear.turns[list(TRUTH)]).flows(0, 400)[601] < 0.1
    closed = with_a_ring(69, LINKS[1:])
    with pytest.warns(ub.ConvergenceWarning, match="feasibility boundary"):
        drivers = true_drivers(cheap)
    assert drivers.on(closed, closed.turns[list(TRUTH)]).network is closed  # That loop is not new.


@pytest.mark.parametrize("kinds", [None, 2])
def test_demand_between_nodes_against_a_dense_model(kinds):
    city, features, routes = drawn(3, 60)
    terms = {"link": ub.Effects("to", prior_std=0.3)}
    fit = ub.fit_routes(
        city,
        [features, 1.3 * features],
        routes,
        task=np.arange(60) % 2,
        prior_std=1,
        terms=terms,
        kinds=kinds,
    )
    links, turns = city.links, city.turns
    demand = pd.DataFrame(
        {"from": ["n0", "n4", "n0", "n2"], "to": ["n8", "n3", "n0", "n8"], "n": [5, 2, 7, 1.5]}
    )
    of_links = (1.3 * features.iloc[:, :2]).groupby(turns["to"]).first().loc[links.index]
    flows, values = np.zeros(len(links)), np.zeros(4)
    rewards = np.reshape(fit.reward[1], (len(turns), -1)).T
    for share, weights, reward in zip(fit.shares, np.atleast_2d(fit.weights), rewards, strict=True):
        dense = Dense(links.index, turns, reward)
        first = np.exp(of_links @ weights[:2] + fit.terms["link"].values[links.index]).to_numpy()
        for row, origin, destination, n in demand.query("`from` != to").itertuples():
            ahead, behind = (
                first * (links["source"] == origin).to_numpy() @ dense.g,
                dense.g @ (links["target"] == destination),
            )
            total = ahead @ (links["target"] == destination)
            flows += share * n * ahead * behind / total
            values[row] += share * np.log(total)
    ends, options = (demand["from"], demand["to"]), {"task": 1, "between": "nodes"}
    assert_allclose(fit.flows(*ends, demand["n"], **options), flows, atol=1e-9)
    assert_allclose(fit.values(*ends, **options), values, atol=1e-9)
    for found in (fit.predict(*ends, **options), fit.simulate(*ends, seed=0, **options)):
        assert [route and (links["source"][route[0]], links["target"][route[-1]]) for route in found] == [
            ("n0", "n8"), ("n4", "n3"), [], ("n2", "n8")
        ]  # fmt: skip
    drawn_links = np.concatenate(fit.simulate(["n0"] * 3000, "n8", seed=0, **options))
    expected = fit.flows("n0", "n8", **options)
    assert_allclose(
        pd.Series(drawn_links).value_counts().reindex(links.index, fill_value=0) / 3000, expected, atol=0.04
    )


def test_a_first_link_that_no_turn_enters_is_paid_for():
    links = pd.DataFrame({"source": list("ssab"), "target": list("abtt"), "minutes": [5, 1, 1, 2]})
    city = ub.network(links)
    fit = model(city, city.turns[["minutes"]], [-1])
    assert fit.predict("s", "t", between="nodes") == [[1, 3]]
    assert_allclose(fit.values("s", "t", between="nodes"), np.logaddexp(-6, -3))


def test_closing_a_street_gives_the_other_flows_and_names_the_stranded():
    links, nodes = town(3)
    closed = ub.network(links[links["target"] != "n8"], nodes)
    fit = model(ub.network(links, nodes), town_features(ub.network(links, nodes).turns), [-0.8, 0.2, -2])
    after = fit.on(closed, town_features(closed.turns))
    demand = pd.DataFrame({"from": "n0", "to": ["n8", "n5", "n7"], "trips": [30, 20, 10]}, list("abc"))
    with pytest.warns(UserWarning, match="30 of 60 trips are stranded.*node 'n8'"):
        flows = after.flows(demand["from"], demand["to"], demand["trips"], between="nodes")
    assert flows.attrs["stranded"] == ["a"]
    assert_allclose(flows, after.flows("n0", ["n5", "n7"], [20, 10], between="nodes"))
    assert np.isfinite(after.values(demand["from"], demand["to"], between="nodes")).tolist() == [
        False,
        True,
        True,
    ]
    with pytest.raises(ValueError, match="'n9', which is not the id of a node"):
        after.flows("n0", "n9", between="nodes")
    with pytest.raises(ValueError, match="between must be"):
        after.flows("n0", "n5", between="zones")


def test_each_fix_has_its_place_or_the_reason_that_it_has_none():
    routes, trips = routes_and_trips(40, noise=3)
    trip = max(trips, key=len).copy()
    trip.loc[3, "x"], trip.loc[6, "y"], trip.loc[12, "x"] = np.nan, -9000, trip.loc[0, "x"] + 1
    trip.loc[12, "y"] = trip.loc[0, "y"]
    messy = pd.concat([trip, trip[8:9].assign(x=trip["x"][8] + 20)]).sample(frac=1, random_state=0)
    given = dict(enumerate(trips)) | {"messy": messy, "single": trip[:1]}
    seen = fitted(trips, kinds=2).infer(given)
    table = seen.fixes()
    assert len(table) == sum(map(len, given.values()))
    own = table[table["trip"] == "messy"]
    assert own["fix"].tolist() == list(range(len(messy)))
    assert_allclose(own["time"], messy["time"])
    reasons = {row: why for row, why in zip(messy.index, own["left_out"], strict=True) if why}
    assert reasons == {3: "incomplete", 6: "off_map", 8: "repeated", 12: "outliers"}
    assert table["left_out"].iloc[-1] == "unconnected"
    assert table["link"].isna().equals(table["left_out"] != "")

    matched = table[table["left_out"] == ""]
    fixes = pd.concat(given.values())[(table["left_out"] == "").to_numpy()]
    assert np.hypot(*(matched[["x", "y"]].to_numpy() - fixes[["x", "y"]].to_numpy()).T).max() < 15
    starts = NODES.loc[LINKS["source"][matched["link"].tolist()]].to_numpy()
    assert_allclose(np.hypot(*(matched[["x", "y"]].to_numpy() - starts).T), matched["along"], atol=1e-3)
    assert (
        np.mean([link in routes[trip] for trip, link in matched[["trip", "link"]].values if trip != "messy"])
        > 0.97
    )
    assert set(matched.query("trip == 0")["link"]) <= set(seen.path(0))
    with pytest.raises(ValueError, match="no fixes"):
        true_drivers().infer(routes).fixes()


def test_a_fixs_place_is_in_the_nodes_own_coordinates():
    links, nodes = town(3)
    city = ub.network(links, as_points(nodes, 4326))
    corners = nodes.loc[["n0", "n1", "n2"]].to_numpy()
    places = np.array([0.5 * corners[0] + 0.5 * corners[1], 0.3 * corners[1] + 0.7 * corners[2]])
    trip = FORMS["degrees"](pd.DataFrame(places, columns=["x", "y"]).assign(time=[0, 25]), None)
    table = model(city, town_features(city.turns), [-0.8, 0.2, -2]).infer([trip], ub.GPS(5)).fixes()
    assert_allclose(table[["x", "y"]], in_system(places, 4326), atol=1e-6)
