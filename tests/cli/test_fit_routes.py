import json
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT

TOWN, FEATURES = ROOT / "examples/town", ["length", "main", "u_turn"]


@pytest.fixture
def fit(cli):
    common = [f"--links={TOWN}/links.csv", f"--nodes={TOWN}/nodes.csv", "--prior-std=5"]
    return lambda *more: cli("fit", "routes", *common, *(f"--feature={name}" for name in FEATURES), *more)


@pytest.fixture(scope="module")
def city():
    return ub.network(*(pd.read_csv(TOWN / f"{name}.csv", index_col=0) for name in ("links", "nodes")))


def routes_in(path):
    return [rows["link"].tolist() for _, rows in pd.read_csv(path).groupby("trip")]


def test_exact_trips_with_a_held_weight_agree_with_python(fit, city, tmp_path):
    outputs = [f"--{name}={tmp_path / name}" for name in ("out", "flows-out", "routes-out", "save")]
    assert fit(f"--trips={TOWN}/trips.csv", "--fixed=u_turn=-3", *outputs).status == 0
    trips = routes_in(TOWN / "trips.csv")
    expected = ub.fit_routes(city, city.turns[FEATURES], trips, prior_std=5, fixed={"u_turn": -3})
    assert_allclose(pd.read_csv(tmp_path / "out")["weight"], expected.weights, rtol=1e-5)
    assert_allclose(ub.load(tmp_path / "save").weights, expected.weights, rtol=1e-5)
    assert routes_in(tmp_path / "routes-out") == trips
    flows = expected.flows([trip[0] for trip in trips], [trip[-1] for trip in trips])
    assert_allclose(pd.read_csv(tmp_path / "flows-out", index_col=0)["flow"][flows.index], flows, atol=1e-3)


@pytest.mark.slow
def test_fixes_give_the_true_weights_and_routes_and_a_map(fit, tmp_path):
    outputs = [f"--out={tmp_path}/out", f"--routes-out={tmp_path}/routes", f"--map={tmp_path}/map.png"]
    done = fit(f"--fixes={TOWN}/fixes.csv", "--gps-std=25", "--learn-std", *outputs)
    assert done.status == 0
    found = pd.read_csv(tmp_path / "out", index_col=0)
    assert all(abs(found["weight"][:2] - [-0.012, 0.8]) < 3 * found["standard_error"][:2])
    assert float(done.out.split("an error of ")[1].split()[0]) == pytest.approx(15, abs=1.5)
    pairs = list(zip(routes_in(tmp_path / "routes"), routes_in(TOWN / "trips.csv"), strict=True))
    assert sum(len(set(ours) & set(true)) for ours, true in pairs) > 0.85 * sum(
        len(true) for _, true in pairs
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_turn_that_does_not_exist_is_named(fit, tmp_path):
    (tmp_path / "trips.csv").write_text("trip,step,link\nMonday,0,70\nMonday,1,114\nMonday,2,3\n")
    done = fit(f"--trips={tmp_path}/trips.csv")
    assert done.status == 2
    assert all(part in done.err for part in ("Monday", "114"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --trips or --fixes"),
        ([f"--trips={TOWN}/trips.csv", "--gps-std=9"], "need --fixes"),
        ([f"--trips={TOWN}/trips.csv", "--out=weights.xlsx"], "use .csv"),
        ([f"--trips={TOWN}/trips.csv", "--feature=tolls"], "tolls"),
    ],
)
def test_bad_options(fit, arguments, message):
    done = fit(*arguments)
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize("mark", ["n/a", "NaN", "#DIV/0!"])
def test_a_missing_trip_number_does_not_begin_a_new_trip(fit, tmp_path, mark):
    header, first, *rest = (TOWN / "trips.csv").read_text().splitlines()
    (tmp_path / "trips.csv").write_text("\n".join([header, mark + first[1:], *rest]))
    done = fit(f"--trips={tmp_path}/trips.csv")
    assert (done.status, f"row 2: trip is {mark!r}, which marks a missing value" in done.err) == (2, True)


def weights_from(cli, folder, tables, *options):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    given = [f"--{name}={folder}/{name}.csv" for name in (*tables, "out")]
    done = cli(
        "fit", "routes", *given, "--prior-std=5", *(f"--feature={name}" for name in FEATURES), *options
    )
    return done, pd.read_csv(folder / "out.csv")["weight"] if done.status == 0 else None


@pytest.fixture
def tables():
    return {name: pd.read_csv(TOWN / f"{name}.csv") for name in ("links", "nodes", "trips")}


def test_a_geometry_column_gives_what_python_does(cli, tmp_path, tables):
    links, nodes = tables["links"], tables["nodes"].set_index("node")
    ends = zip(nodes.loc[links["source"]].to_numpy(), nodes.loc[links["target"]].to_numpy(), strict=True)
    links["geometry"] = [shapely.LineString([a, (a + b) / 2 + 40, b]).wkt for a, b in ends]
    city = ub.network(links.set_index("link"), nodes)
    expected = ub.fit_routes(city, city.turns[FEATURES], routes_in(TOWN / "trips.csv"), prior_std=5)
    assert_allclose(weights_from(cli, tmp_path, tables)[1], expected.weights, rtol=1e-5)


@pytest.mark.parametrize("form", ["u, v and key", "nodes", "ISO times", "repeated rows", "True and False"])
def test_other_spellings_give_the_clean_weights(cli, tmp_path, tables, form):
    _, expected = weights_from(cli, tmp_path, tables)
    links, trips = tables["links"], tables["trips"]
    if form == "u, v and key":
        tables["links"] = links = links.rename(columns={"source": "u", "target": "v"}).assign(key=0)
        tables["trips"] = trips.join(links.set_index("link")[["u", "v", "key"]], "link").drop(columns="link")
        tables["nodes"] = tables["nodes"].rename(columns={"node": "osmid"})
        del links["link"]
    elif form == "nodes":
        steps = trips.join(links.set_index("link"), "link")
        firsts = steps.groupby("trip").head(1).assign(step=-1, target=steps["source"])
        tables["trips"] = pd.concat([firsts, steps])[["trip", "step", "target"]].rename(
            columns={"target": "node"}
        )
    elif form == "ISO times":
        trips["step"] = pd.to_datetime(1.7e9 + 20 * trips["step"], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    elif form == "repeated rows":
        tables = {name: pd.concat([table, table[3:5]]) for name, table in tables.items()}
    else:
        links["main"] = links["main"] == 1
    done, weights = weights_from(cli, tmp_path, tables)
    assert done.status == 0, done.err
    assert_allclose(weights, expected, rtol=1e-4)


@pytest.mark.slow
def test_a_fleets_log_to_gis_files(cli, tmp_path, tables, city):
    fixes = pd.read_csv(TOWN / "fixes.csv")
    clock = pd.to_datetime(1.7e9 + 5000 * fixes["trip"] + 40 * fixes["step"], unit="s")
    log = fixes[["x", "y"]].assign(cab=fixes["trip"] % 3, when=clock).sample(frac=1, random_state=0)
    del tables["trips"]
    outputs = [f"--flows-out={tmp_path}/flows.geojson", f"--routes-out={tmp_path}/routes.gpkg"]
    outputs += [f"--left-out={tmp_path}/lost.csv", f"--check={tmp_path}/fixes.csv"]
    options = "--split-by=cab", "--time=when", "--crs=EPSG:32633"
    done, weights = weights_from(cli, tmp_path, tables | {"fixes": log}, *options, *outputs)
    trips = ub.split_trips(log, by="cab", time="when")
    assert_allclose(
        weights, ub.fit_routes(city, city.turns[FEATURES], trips, ub.GPS(), prior_std=5).weights, 2e-3
    )
    assert "route error" in done.out
    assert json.loads((tmp_path / "flows.geojson").read_text())["type"] == "FeatureCollection"
    routes = geopandas.read_file(tmp_path / "routes.gpkg")
    assert set(routes["trip"]) == set(pd.read_csv(tmp_path / "lost.csv")["trip"])
    assert routes.crs.to_epsg() == 32633


def test_a_warning_names_the_trip_in_the_commands_own_terms(cli, tmp_path, tables):
    tables["trips"] = tables["trips"].astype({"trip": object})
    tables["trips"].loc[0, "trip"] = 9999
    assert "trip '9999', in row 2" in weights_from(cli, tmp_path, tables)[0].err
    tables["fixes"] = pd.concat(
        [pd.read_csv(TOWN / "fixes.csv"), pd.DataFrame({"trip": [9999], "step": 0, "x": 0, "y": 0})]
    )
    del tables["trips"]
    said = weights_from(cli, tmp_path, tables)[0].err
    assert ("such as trip '9999'" in said, "--left-out" in said, "fit.left_out" in said) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("name", "column", "rows", "value", "message"),
    [
        ("fixes", "y", slice(None), "", "fixes.csv, row 2: y is empty, and so is that whole column"),
        ("nodes", "y", slice(None), "", "nodes.csv, row 2: y is empty"),
        ("nodes", "node", 5, "5x", "nodes.csv, row 7: node is '5x', which no link"),
        ("links", "source", 5, "5x", "links.csv, row 7: source is '5x'"),
        ("links", "main", 5, "#REF!", "links.csv, row 7: main is '#REF!'"),
        ("fixes", "step", 5, "soon", "fixes.csv, row 7: step is 'soon'"),
    ],
)
def test_a_bad_cell_is_named(cli, tmp_path, tables, name, column, rows, value, message):
    tables["fixes"] = pd.read_csv(TOWN / "fixes.csv")
    del tables["trips"]
    tables[name] = tables[name].astype(object)
    tables[name].loc[rows, column] = value
    done, _ = weights_from(cli, tmp_path, tables)
    assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize("name", ["gpkg_flows.gpkg", "(a).gpkg", "a;b.geojson", "a!b.GPKG", "flows.gpkg"])
def test_a_map_may_have_any_name(fit, name, tmp_path):
    done = fit(
        f"--trips={TOWN}/trips.csv", "--crs=EPSG:32629", "--no-errors", f"--flows-out={tmp_path / name}"
    )
    assert done.status == 0, done.err
    read = geopandas.read_file((tmp_path / name).rename(tmp_path / f"plain{Path(name).suffix}"))
    assert read.crs.to_epsg() == (4326 if name.endswith("json") else 32629)
    assert_allclose(read.to_crs(32629).geometry[0].coords[0], [46, -55], atol=0.01)


def test_a_value_counts_in_a_list_of_values(fit, city, tmp_path):
    links = pd.read_csv(TOWN / "links.csv", index_col=0)
    lists = links.index % 2 == 0
    links["highway"] = links["main"].map({1: "primary", 0: "residential"})
    links.loc[lists, "highway"] = [str(["service", one]) for one in links["highway"][lists]]
    links.to_csv(tmp_path / "links.csv")
    held = "--fixed=main=0", "--feature=highway=primary", f"--out={tmp_path}/out"
    assert fit(f"--links={tmp_path}/links.csv", f"--trips={TOWN}/trips.csv", *held).status == 0
    expected = ub.fit_routes(city, city.turns[FEATURES], routes_in(TOWN / "trips.csv"), prior_std=5)
    assert pd.read_csv(tmp_path / "out")["weight"].iloc[-1] == pytest.approx(expected.weights[1], rel=1e-4)
