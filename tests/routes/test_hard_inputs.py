"""Networks and routes of the kinds that people report to OSMnx, map matchers and GIS tools."""

from itertools import pairwise

import geopandas
import networkx
import numpy as np
import osmnx
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.route_oracles import town, town_features
from tests.routes.test_exact import drawn, model

LINKS, NODES = town(3)


def streets(rows, columns):
    graph = networkx.convert_node_labels_to_integers(
        networkx.grid_2d_graph(rows, columns).to_directed(), label_attribute="at"
    )
    nodes = pd.DataFrame([at for _, at in graph.nodes(data="at")], columns=["x", "y"]) * 200.0
    return networkx.to_pandas_edgelist(graph), nodes


@pytest.mark.parametrize("shape", [(2, 400), (30, 30), (1, 600)])
@pytest.mark.slow
def test_a_plain_grid_is_feasible(shape):
    city = ub.network(*streets(*shape))
    features, origins = city.turns[["length", "u_turn"]], np.arange(0, 1100, 11)
    trips = model(city, features, [-0.008, -1]).simulate(origins, origins + 25, seed=0)
    fit, helped = (
        ub.fit_routes(city, features, trips, prior_std=5, init=init) for init in (None, [-0.02, -1])
    )
    assert_allclose(fit.weights, helped.weights, rtol=1e-3)


def test_running_out_of_tries_is_not_called_infeasible(monkeypatch):
    monkeypatch.setattr("umaxent_bench.estimation.search.feasibility._MOST_PLANES", 1)
    city = ub.network(*streets(5, 5))
    with pytest.raises(ValueError, match=r"there may be some. Give init"):
        ub.fit_routes(city, city.turns[["length"]], [city.turns.iloc[0, :2].tolist()], prior_std=5)


def arc(radius, start, stop, points=9):
    angles = np.linspace(start, stop, points)
    return shapely.LineString(radius * np.column_stack([np.cos(angles), np.sin(angles)]))


@pytest.mark.parametrize("points", [3, 9, 50])
def test_a_roundabout_has_no_u_turn_and_turns_full_circle(points):
    lines = [arc(15, 0, np.pi, points), arc(15, np.pi, 2 * np.pi, points)]
    halves = ub.network(pd.DataFrame({"source": list("ab"), "target": list("ba"), "geometry": lines})).turns
    whole = ub.network(
        pd.DataFrame({"source": ["a"], "target": "a", "geometry": arc(15, 0, 2 * np.pi, 2 * points)})
    ).turns
    for turns in (halves, whole):
        assert not turns["u_turn"].any()
        assert turns["turning"].sum() == pytest.approx(2 * np.pi)


def test_a_u_turn_between_junctions_at_one_place_is_still_one():
    links = pd.DataFrame({"source": list("abbc"), "target": list("bacb")}, ["ab", "ba", "bc", "cb"])
    turns = ub.network(links, pd.DataFrame({"x": [0, 0, 100], "y": 0}, list("abc"))).turns
    assert turns["u_turn"].tolist() == (turns["from"] == turns["to"].str[::-1]).tolist()


def test_a_u_turn_on_a_bent_street_turns_only_along_it():
    line = shapely.LineString([(0, 0), (100, 0), (100, 100)])
    links = pd.DataFrame({"source": list("ab"), "target": list("ba"), "geometry": line})
    turns = ub.network(links, pd.DataFrame({"x": [0, 100], "y": [0, 100]}, list("ab"))).turns
    assert (turns["u_turn"].all(), turns["turning"].tolist()) == (True, pytest.approx([np.pi / 2] * 2))
    with pytest.raises(ValueError, match="Give the nodes too"):
        ub.network(links)


def as_a_graph(links, nodes):
    graph = networkx.MultiDiGraph(crs="epsg:32633")
    graph.add_nodes_from(
        (node, {"x": x + 5e5, "y": y + 55e5, "street_count": 4}) for node, x, y in nodes.itertuples()
    )
    for number, link in enumerate(links.to_dict("records")):
        length = float(np.hypot(*(nodes.loc[link["source"]] - nodes.loc[link["target"]])))
        graph.add_edge(
            link.pop("source"), link.pop("target"), **{"osmid": number // 2, "length": length} | link
        )
    return graph


def test_an_undirected_graph_is_refused_but_a_closed_direction_is_not():
    graph = as_a_graph(LINKS.assign(oneway=False), NODES)
    with pytest.raises(ValueError, match=r"12 two-way streets.*undirected"):
        ub.network(*osmnx.graph_to_gdfs(osmnx.convert.to_undirected(graph))[::-1])
    nodes, links = osmnx.graph_to_gdfs(graph)
    assert len(ub.network(links[2:], nodes).links) == 22


def test_merging_dual_carriageways_keeps_left_ahead_and_right():
    """Each street is two one-way lanes 16 m apart, so each junction has four nodes."""
    lanes = (np.arange(4)[:, None] * 200.0 + [-8, 8]).ravel()
    nodes = pd.DataFrame([(x, y) for x in lanes for y in lanes], columns=["x", "y"])
    numbers = np.arange(64).reshape(8, 8)
    ends = [
        move[:: 1 if (k % 2) == flip else -1]
        for flip, grid in enumerate([numbers.T, numbers])
        for k, row in enumerate(grid)
        for move in pairwise(row.tolist())
    ]
    graph = as_a_graph(pd.DataFrame(ends, columns=["source", "target"]).assign(oneway=True), nodes)
    merged = osmnx.consolidate_intersections(graph, tolerance=12, dead_ends=True)
    turns = ub.network(*osmnx.graph_to_gdfs(merged)[::-1]).turns
    quarters = turns["angle"] / (np.pi / 2)
    assert len(merged) == 16
    assert_allclose(quarters, quarters.round(), atol=1e-6)
    assert (quarters.abs().round() == 2).equals(turns["u_turn"])
    assert_allclose(turns["turning"], turns["angle"].abs() * ~turns["u_turn"], atol=1e-6)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("form", ["shapes", "text", "renamed"])
def test_a_line_in_parts(form, flipped):
    parts = [[(100, 0), (100, 100)], [(0, 0), (100, 0)][:: -1 if flipped else 1], [(100, 100), (0, 100)]]
    shapes = [shapely.LineString([(0, -50), (0, 0)]), shapely.MultiLineString(parts)]
    links = pd.DataFrame({"source": list("sa"), "target": list("ab"), "geometry": shapes})
    if form == "text":
        links["geometry"] = shapely.to_wkt(shapes)
    elif form == "renamed":
        links = geopandas.GeoDataFrame(links).rename_geometry("geom")
    turns = ub.network(links, pd.DataFrame({"x": 0, "y": [-50, 0, 100]}, list("sab"))).turns
    assert_allclose(turns[["length", "angle", "turning"]], [[300, -np.pi / 2, 1.5 * np.pi]])
    assert "geom" not in turns


def test_parts_that_do_not_meet_are_refused():
    line = shapely.MultiLineString([[(0, 0), (100, 0)], [(200, 0), (300, 0)]])
    with pytest.raises(ValueError, match="does not make one line"):
        ub.network(pd.DataFrame({"source": list("ab"), "target": list("ba"), "geometry": [line, line]}))


def test_huge_ids_are_never_merged():
    ids = 2**60 + np.arange(4)
    assert len(ub.network(pd.DataFrame({"source": ids[:3], "target": ids[1:].astype(np.uint64)})).turns) == 2
    with pytest.raises(ValueError, match="too large to be exact"):
        ub.network(pd.DataFrame({"source": ids[:3], "target": ids[1:].astype(float)}))


@pytest.mark.parametrize(("links", "nodes"), [(50_000, 12_500), (6000, 1500), (400_000, 300_000)])
@pytest.mark.slow
def test_a_tangle_is_refused(links, nodes):
    ends = np.random.default_rng(0).integers(nodes, size=(links, 2))
    city = ub.network(pd.DataFrame(ends, columns=["source", "target"]))
    with pytest.raises(ValueError, match=r"too tangled.*above the limit"):
        model(city, np.ones(len(city.turns)), [-3])


def test_a_hub_is_refused():
    spokes = np.column_stack([np.zeros(1500, int), np.arange(1, 1501)])
    with pytest.raises(ValueError, match="turns at one end of a link is 1,500"):
        ub.network(pd.DataFrame(np.vstack([spokes, spokes[:, ::-1]]), columns=["source", "target"]))


def test_routes_as_matchers_and_osmnx_give_them(tmp_path):
    city, features, routes = drawn(4, 60)
    links = city.links
    by_nodes = [[*links["source"][route], links["target"][route[-1]]] for route in routes]
    fit = ub.fit_routes(city, features, routes, prior_std=2)
    fit.save(tmp_path / "fit.npz")
    for given in (
        by_nodes,
        *([np.repeat(own, 1 + np.arange(len(own)) % 3) for own in some] for some in (routes, by_nodes)),
    ):
        assert_allclose(ub.fit_routes(city, features, given, prior_std=2).weights, fit.weights, rtol=1e-12)
        assert ub.load(tmp_path / "fit.npz").infer(given).path(3) == routes[3]
    gaps = fit.infer([["n0-n1", None, "n2-n3"]]), fit.infer([["n0", "n1", None, "n2", "n3"]])
    assert gaps[0].log_likelihood == gaps[1].log_likelihood

    parallel = ub.network(pd.concat([LINKS, LINKS[:1].set_axis(["again"])]), NODES)
    with pytest.raises(ValueError, match="from node 'n0' to node 'n1', but 2 links join them"):
        ub.fit_routes(parallel, town_features(parallel.turns), [["n0", "n1", "n2"]], prior_std=2)


def test_numbered_nodes_are_not_taken_for_links():
    city = ub.network(*streets(3, 3))
    fit = model(city, city.turns[["length"]], [-0.01])
    assert city.links.loc[fit.infer([[0, 1, 4, 7, 8]]).path(0), "target"].tolist() == [1, 4, 7, 8]


def test_ends_and_counts_are_matched_by_label():
    city, features, _ = drawn(3, 1)
    fit = model(city, features, [-0.6, 0.2, -1])
    ends, counts = pd.Series(["n7-n8", "n5-n2"], list("ab")), pd.Series([1.0, 9.0], list("ba"))
    assert_allclose(fit.flows("n0-n1", ends, counts), fit.flows("n0-n1", ends.tolist(), [9, 1]))
    assert_allclose(fit.flows(ends, "n0-n1", counts), fit.flows(ends.tolist(), "n0-n1", [9, 1]))
    assert fit.flows([], []).tolist() == fit.flows([], [], []).tolist() == [0] * 24
    assert fit.predict([], []) == fit.simulate([], [], seed=0) == fit.values([], []).tolist() == []


@pytest.mark.parametrize(
    "indexes",
    [
        (range(4), range(1, 5)),
        (
            pd.date_range("2024", periods=4, freq="s"),
            pd.date_range("2024-01-01 00:00:01", periods=4, freq="s"),
        ),
    ],
)
def test_two_sensors_with_other_labels_are_refused(indexes):
    line = ub.grid("A . B")
    mdp, channel = line.mdp(horizon=6), {"a": line.blur(1), "b": line.blur(1)}
    first, second = (pd.Series([0, 1, 2, 2], index) for index in indexes)
    for seen, actions in [({"a": [first], "b": [second]}, None), ({"a": [first], "b": [first]}, [second])]:
        with pytest.raises(ValueError, match="different labels in trajectory 0"):
            ub.log_likelihood(mdp, np.zeros(3), seen, channel, actions=actions)


def test_clustered_errors_allow_for_few_groups():
    """One choice between two ways is a logistic regression on a constant."""
    city = ub.network(pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "fast": [0, 1, 0, 0]}))
    fast, groups = np.random.default_rng(0).random(40) < 0.6, np.arange(40) % 5
    fit = ub.fit_routes(
        city, city.turns[["fast"]], [[0, 2 - one, 3] for one in fast.tolist()], prior_std=None, tol=1e-10
    )
    expected = 5 / 4 * np.sum(np.bincount(groups, fast - fast.mean()) ** 2) / (40 * fast.var()) ** 2
    assert fit.covariance("sandwich", groups=groups)[0, 0] == pytest.approx(expected, rel=1e-5)
