"""Networks from plain frames, and from OSMnx's."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.route_oracles import town, town_features
from tests.routes.test_exact import TRUTH, model

LINKS, NODES = town(3)


@pytest.fixture(scope="module")
def graph():
    """A square of 400 m near Leeds, with a curved parallel street, a self-loop and an island."""
    networkx, shapely = pytest.importorskip("networkx"), pytest.importorskip("shapely")

    def place(east, north):
        return -1.5 + east / 65_900, 53.8 + north / 111_300

    graph = networkx.MultiDiGraph(crs="epsg:4326")
    corners = {11: (0, 0), 12: (400, 0), 13: (400, 400), 14: (0, 400), 20: (2000, 0), 21: (2100, 0)}
    for node, corner in corners.items():
        graph.add_node(node, x=place(*corner)[0], y=place(*corner)[1], street_count=2)
    for a, b in [(11, 12), (12, 13), (13, 14), (14, 11), (20, 21)]:
        for u, v in [(a, b), (b, a)]:
            graph.add_edge(
                u,
                v,
                osmid=[u, v],
                highway="residential",
                length=float(np.hypot(*np.subtract(corners[u], corners[v]))),
            )
    curves = {
        (11, 12): [(0, 0), (0, -150), (400, -150), (400, 0)],
        (13, 13): [(400, 400), (500, 400), (500, 500), (400, 400)],
    }
    for (u, v), line in curves.items():
        graph.add_edge(
            u,
            v,
            osmid=1,
            highway=["primary", "trunk"],
            length=700.0,
            geometry=shapely.LineString([place(*p) for p in line]),
        )
    return graph, place


@pytest.mark.parametrize(
    "form", ["degrees", "projected", "web mercator", "feet", "bare geometry", "reset index"]
)
def test_osmnx_frames_as_they_come(graph, form, tmp_path):
    osmnx, pyproj = pytest.importorskip("osmnx"), pytest.importorskip("pyproj")
    graph, place = graph
    nodes, links = osmnx.graph_to_gdfs(
        osmnx.project_graph(graph) if form == "projected" else graph, fill_edge_geometry=form != "degrees"
    )
    if crs := {"web mercator": 3857, "feet": "+proj=utm +zone=30 +units=ft"}.get(form):
        nodes, links = nodes.to_crs(crs), links.to_crs(crs)
    if form == "reset index":
        links = links.reset_index().set_axis(links.index.to_flat_index())
    city = ub.network(links, None if form == "bare geometry" else nodes)
    turns = city.turns.set_index(["from", "to"])
    angles = {
        ((11, 12, 1), (12, 13, 0)): 0,
        ((11, 12, 0), (12, 13, 0)): 90,
        ((12, 13, 0), (13, 13, 0)): -90,
        ((11, 12, 0), (12, 11, 0)): 180,
    }
    assert_allclose(
        np.degrees([turns["angle"].to_dict()[turn] for turn in angles]), list(angles.values()), atol=0.5
    )
    fit = model(city, city.turns[["length"]], [-0.01])
    fit.save(tmp_path / "fit.npz")
    degrees = np.array([place(*p) for p in [(3, 200), (200, -148), (403, 200), (200, 397)]])
    fixes = np.column_stack(
        pyproj.Transformer.from_crs(4326, nodes.crs, always_xy=True).transform(*degrees.T)
    )
    route = [(14, 11, 0), (11, 12, 1), (12, 13, 0), (13, 14, 0)]
    plain = ub.network(*osmnx.graph_to_gdfs(graph)[::-1])
    expected = (
        model(plain, plain.turns[["length"]], [-0.01]).infer([degrees], ub.GPS(5, 400)).log_likelihood[0]
    )
    for same in (fit, ub.load(tmp_path / "fit.npz")):
        seen = same.infer([fixes], ub.GPS(5, 400))
        assert seen.path(0) == route
        assert seen.log_likelihood[0] == pytest.approx(expected, abs=0.01)
        assert same.infer([np.array(route)]).path(0) == route
        assert same.flows(route[0], route[-1])[route[0]] >= 1
        assert same.values([route[0]], [(20, 21, 0)]).tolist() == [-np.inf]


def test_longitude_and_latitude_across_the_date_line():
    degrees = pd.DataFrame(
        {"lon": (179.997 + NODES["x"] / 111_319.5 + 180) % 360 - 180, "lat": NODES["y"] / 110_574.3}
    )
    assert_allclose(
        ub.network(LINKS, degrees).turns[["angle", "length"]],
        ub.network(LINKS, NODES).turns[["angle", "length"]],
        atol=0.01,
    )


def test_a_line_drawn_backwards_and_a_link_of_no_length():
    class Line:
        coords = ((100, 100), (100, 0), (100, 0), (0, 0))

    links = pd.DataFrame({"source": list("abb"), "target": list("bcd"), "geometry": [Line(), None, None]})
    turns = ub.network(
        links, pd.DataFrame({"x": [0, 100, 100, 0], "y": [0, 100, 100, 100]}, list("abcd"))
    ).turns
    assert_allclose(turns[["angle", "length"]], [[0, 0.001], [np.pi / 2, 100]])


def test_given_turns_keep_their_order_and_their_attributes():
    turns = pd.DataFrame({"from": ["b", "a"], "to": ["c", "b"], "toll": [1, 0]}, index=[7, 3])
    city = ub.network(pd.DataFrame({"toll": [4, 5, 6]}, list("abc")), turns=turns)
    assert city.turns.equals(turns.assign(toll_link=[6, 5]))
    changed = city.turns
    changed["toll"] = 9
    assert model(city, city.turns[["toll"]].sort_index(), [-2.0]).values("b", "c").tolist() == [-2]


def test_a_map_of_values_or_of_a_route():
    city = ub.network(LINKS, NODES)
    flows = model(city, town_features(city.turns), TRUTH).flows("n0-n1", "n7-n8")
    for values, most in [(flows[::-1], flows.max()), (["n0-n1", "n1-n2"], 1), (-flows.to_numpy(), 0)]:
        axes = city.plot(values, ax=Figure().subplots())
        assert axes.collections[1].get_clim()[1] == pytest.approx(most)
    assert_allclose(city.plot(["n0-n1"], ax=Figure().subplots()).collections[1].get_segments(), [NODES[:2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ub.network(LINKS, NODES / 1e5 + [121, 31]), "look like degrees.*lon and lat"),
        (
            lambda: ub.network(LINKS, (NODES / 1e5 + [31, 121]).set_axis(["lon", "lat"], axis=1)),
            "may be swapped",
        ),
        (lambda: ub.network(LINKS, NODES[1:]), "no row for 'n0', at which link 'n0-n1'"),
        (lambda: ub.network(LINKS, NODES.assign(x=np.nan)), "is missing"),
        (lambda: ub.network(LINKS, NODES[["x"]]), "needs the columns x and y"),
        (lambda: ub.network(pd.concat([LINKS, LINKS])), "the id 'n0-n1' twice"),
        (lambda: ub.network(LINKS[["main"]]), "needs its ends"),
        (lambda: ub.network(LINKS.assign(geometry="a street"), NODES), "'a street', which is not a shape"),
        (lambda: ub.network(LINKS, turns=pd.DataFrame({"from": ["n0-n1"], "to": ["x"]})), "row 0 has to 'x'"),
        (lambda: ub.network(LINKS.to_dict()), "must be a pandas DataFrame"),
        (lambda: ub.network(LINKS).plot(), "plot needs"),
        (
            lambda: ub.fit_routes(ub.network(LINKS), LINKS[["main"]], [["n0-n1"]], prior_std=1),
            "one for each of the 68 rows",
        ),
        (
            lambda: ub.fit_routes(city := ub.network(LINKS), city.turns[["source"]], [[]], prior_std=1),
            "holds text",
        ),
        (
            lambda: ub.fit_routes(ub.network(LINKS), np.full(68, np.nan), [[]], prior_std=1),
            "is nan for the turn from 'n0-n1'",
        ),
        (lambda: ub.GPS(0), "std must be a positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
