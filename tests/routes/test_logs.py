"""Logs as people have them: untidy, keyed, long, and in any reference system."""

import json
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.route_oracles import town, town_features
from tests.routes.test_gps import driven

UTM, CORNER = 32633, np.array([499_000.0, 5_500_000.0])  # In Czechia, where EPSG:5513 is left-handed.


@pytest.fixture(scope="module")
def clean():
    city, features, _, trips = driven(9, 120, seconds=15)
    trips = {f"t{number}": trip for number, trip in enumerate(sorted(trips, key=len, reverse=True))}
    return city, features, trips, ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)


def parked(trip, row, seconds, rng):
    """Stand still at one fix, and go on logging."""
    wait = np.arange(15, seconds + 1, 15)
    places = rng.normal(trip[["x", "y"]].iloc[row], 10, (len(wait), 2))
    still = pd.DataFrame(places, columns=["x", "y"]).assign(time=trip["time"].iloc[row] + wait)
    return pd.concat([trip[: row + 1], still, trip[row + 1 :].assign(time=lambda own: own["time"] + seconds)])


def test_each_blemish_loses_only_itself_and_is_counted(clean):
    city, features, trips, tidy = clean
    rng, messy = np.random.default_rng(0), dict(trips)
    messy["t0"] = parked(trips["t0"], 9, 3600, rng)
    messy["t1"] = pd.concat(
        [trips["t1"], trips["t1"][3:5], trips["t1"][7:8].assign(x=lambda own: own["x"] + 150)]
    )
    furthest = town(9)[1].to_numpy()[np.linalg.norm(town(9)[1] - trips["t2"].iloc[8, :2], axis=1).argmax()]
    wild = pd.DataFrame([[*furthest, 7], [np.nan, 3, 22], [-5e5, 0, 37]], columns=["x", "y", "time"])
    messy["t2"] = pd.concat([trips["t2"], wild.assign(time=wild["time"] + trips["t2"]["time"].iloc[8])])
    last = trips["t3"].iloc[-1]
    other = max(list(trips)[4:40], key=lambda key: np.hypot(*(trips[key].iloc[0] - last)[:2]))
    messy["t3"] = pd.concat(
        [
            trips["t3"],
            messy.pop(other).assign(time=lambda own: own["time"] - own["time"][0] + last["time"] + 15),
        ]
    )
    messy |= {"empty": trips["t0"][:0], "single": trips["t0"][:1], "at sea": trips["t0"] + 1e5}
    with pytest.warns(UserWarning, match="3 of 1.. trips were left out, such as trip 'empty'"):
        fit = ub.fit_routes(city, features, messy, ub.GPS(), prior_std=2)
    assert np.all(np.abs(fit.weights - tidy.weights) < 0.2 * tidy.standard_errors())
    extra = (fit.left_out[:4].astype(int) - tidy.left_out[:4].astype(int))[
        ["repeated", "off_map", "outliers", "breaks"]
    ]
    assert extra.to_numpy().tolist() == [[0, 0, 0, 1], [3, 0, 0, 0], [0, 2, 1, 0], [0, 0, 0, 1]]
    assert fit.left_out.at["t0", "waiting"] == pytest.approx(240, abs=1)
    assert fit.left_out.query("unconnected").index.tolist() == ["empty", "single", "at sea"]

    seen, expected = fit.infer(messy), fit.infer(trips)
    assert [seen.path(key) for key in ("t0", "t1", "t2")] == [
        expected.path(key) for key in ("t0", "t1", "t2")
    ]
    assert seen.path("t3") == expected.path("t3") + expected.path(other)
    assert seen.log_likelihood["at sea"] == -np.inf < seen.log_likelihood["t3"]
    table = seen.to_frame()
    assert table.query("trip == 't1'")[["order", "link"]].to_numpy().tolist() == list(
        map(list, enumerate(seen.path("t1")))
    )
    assert set(table["trip"]) == set(messy) - {"empty", "single", "at sea"}
    with pytest.raises(ValueError, match="trip 'empty' has no route"):
        seen.path("empty")
    assert np.isfinite(fit.standard_errors("sandwich", groups={key: len(key) for key in messy})).all()


def test_a_taxi_that_leaves_the_map_gives_two_pieces(clean):
    _, _, trips, fit = clean
    trip = trips["t0"].copy()
    trip.loc[8:12, "y"] -= 9000
    seen = fit.infer({"whole": trip, "before": trip[:8], "after": trip[13:]})
    assert seen.left_out.loc["whole", ["off_map", "breaks"]].tolist() == [5, 1]
    assert seen.path("whole") == seen.path("before") + seen.path("after")


def test_a_fleets_log_is_cut_at_stops_and_silences(clean, caplog):
    _, _, trips, _ = clean
    rng, rows = np.random.default_rng(0), []
    for number, trip in enumerate(list(trips.values())[:6]):
        trip = parked(trip, 8, 900, rng) if number == 0 else parked(trip, 8, 30, rng) if number == 1 else trip
        rows.append(trip.assign(taxi="AB"[number % 2], time=trip["time"] + 4000 * number))
    log = pd.concat([*rows, pd.DataFrame({"x": 0.0, "y": [0, np.nan], "time": 1e5, "taxi": "A"})]).sample(
        frac=1, random_state=0
    )
    log["when"] = pd.to_datetime(log.pop("time"), unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    found = ub.split_trips(log, by="taxi", time="when")
    assert list(found) == [("A", 0), ("A", 1), ("A", 2), ("A", 3), ("B", 0), ("B", 1), ("B", 2)]
    assert found.dropped == {"stopped": 59, "alone": 1, "incomplete": 1}
    assert "59 stopped" in caplog.text
    assert_allclose(found["A", 2][["x", "y"]], trips["t2"][["x", "y"]])
    seen = clean[3].infer(found)
    assert seen.path(("A", 2)) == clean[3].infer(trips).path("t2")
    assert seen.to_frame()["trip"].iloc[0] == seen.log_likelihood.index[0] == ("A", 0)


def in_system(points, crs):
    return np.column_stack(
        pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform(*(points + CORNER).T)
    )


def as_points(frame, crs):
    """With x and y left stale, as `to_crs` leaves them."""
    places = geopandas.points_from_xy(*(frame[["x", "y"]].to_numpy() + CORNER).T)
    return geopandas.GeoDataFrame(frame, geometry=places, crs=UTM).to_crs(crs)


def with_columns(trip, names, crs):
    return trip.assign(**dict(zip(names, in_system(trip[["x", "y"]].to_numpy(), crs).T, strict=True)))


def dated(trip):
    return pd.to_datetime(trip["time"] + 1.7e9, unit="s", utc=True)


FORMS = {
    "x and y": lambda trip, crs: with_columns(trip, "xy", crs),
    "degrees": lambda trip, _: with_columns(trip, ["Longitude", "LAT"], 4326).drop(columns=["x", "y"]),
    "all four": lambda trip, crs: with_columns(with_columns(trip, ["lon", "lat"], 4326), "xy", crs),
    "points": lambda trip, _: as_points(trip, 3857).rename_geometry("where"),
    "dates": lambda trip, crs: with_columns(trip, "xy", crs).assign(
        time=dated(trip).dt.tz_convert("Asia/Tokyo")
    ),
    "an index of dates": lambda trip, crs: (
        with_columns(trip, "xy", crs).set_index(dated(trip)).drop(columns="time")
    ),
    "text": lambda trip, crs: with_columns(trip, "xy", crs).assign(
        time=dated(trip).dt.strftime("%d %b %Y %H:%M:%S.%f")
    ),
}
IDS = {
    "text": lambda numbers: [f"id {number}" for number in numbers],
    "huge": lambda numbers: np.array(numbers, np.uint64) + np.uint64(2**60),
    "negative": lambda numbers: -np.array(numbers),
}


def fitted(city, trips):
    turns = city.turns
    features = town_features(turns).assign(
        left=(turns["angle"] > 0.7) & ~turns["u_turn"], turning=turns["turning"]
    )
    return ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)


@pytest.fixture(scope="module")
def small():
    city, _, _, trips = driven(4, 16)
    return trips, fitted(city, trips).weights


@given(
    crs=st.sampled_from([UTM, 4326, 3857, 5513, "+proj=utm +zone=33 +units=ft"]),
    form=st.sampled_from(list(FORMS)),
    ids=st.sampled_from(list(IDS)),
    as_a_dict=st.booleans(),
    seed=st.integers(0, 9),
)
@pytest.mark.slow
def test_one_town_in_any_form_gives_one_fit(small, crs, form, ids, as_a_dict, seed):
    trips, expected = small
    links, nodes = town(4)
    ends = {end: IDS[ids](nodes.index.get_indexer(links[end])) for end in ("source", "target")}
    links = links.assign(**ends).set_axis(IDS[ids](range(len(links))))
    if ids == "huge":
        links["source"] = links["source"].astype(np.int64)
    nodes = as_points(nodes.set_axis(IDS[ids](range(len(nodes)))), crs)
    city = ub.network(*(frame.sample(frac=1, random_state=seed) for frame in (links, nodes)))
    order = np.random.default_rng(seed).permutation(len(trips)).tolist()
    trips = {number: FORMS[form](trips[number], crs).sample(frac=1, random_state=seed) for number in order}
    fit = fitted(city, trips if as_a_dict else list(trips.values()))
    assert_allclose(fit.weights, expected, atol=5e-3)


def test_latitude_first_is_refused(small):
    links, nodes = town(4)
    city = ub.network(links, as_points(nodes, 4326))
    trips = [in_system(trip[["x", "y"]].to_numpy(), 4326) for trip in small[0]]
    fit = fitted(city, trips)
    assert np.isfinite(fit.infer([trips[0], trips[1][:, ::-1]]).log_likelihood).tolist() == [True, False]
    for gps in (None, ub.GPS(), ub.GPS(10)):
        with pytest.raises(ValueError, match="longitude first"):
            fit.infer([trip[:, ::-1] for trip in trips], gps)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_routes_and_flows_go_to_a_gis(small, suffix, tmp_path):
    links, nodes = town(4)
    city = ub.network(links.set_index(["source", "target"]), as_points(nodes, 4326))
    trips = [FORMS["degrees"](trip, None) for trip in small[0]]
    fit = fitted(city, trips)
    flows, routes = fit.flows(("n0", "n1"), ("n14", "n15")), fit.infer(trips).to_frame()
    for values, column in [(flows, "expected trips"), (routes, "order")]:
        city.to_geo(values).to_file(tmp_path / f"{column}.{suffix}")
        read = geopandas.read_file(tmp_path / f"{column}.{suffix}").to_crs(UTM)
        assert_allclose(read[column], values if values is flows else values[column])
    sources = [link[0] for link in routes["link"]]
    assert read["link"].tolist() == list(map(str, routes["link"]))
    assert_allclose([line.coords[0] for line in read.geometry], nodes.loc[sources] + CORNER, atol=0.01)


def test_geojson_is_in_degrees_and_an_undefined_system_is_plain_x_and_y(tmp_path):
    links, nodes = town(4)
    ub.network(links, as_points(nodes, UTM)).to_geo().to_file(tmp_path / "links.geojson")
    first = json.loads((tmp_path / "links.geojson").read_text())["features"][0]["geometry"]["coordinates"][0]
    assert_allclose(first, as_points(nodes, 4326).get_coordinates().iloc[0], atol=1e-7)
    as_points(nodes, UTM).to_file(tmp_path / "nodes.gpkg")
    with closing(sqlite3.connect(tmp_path / "nodes.gpkg")) as database, database:
        database.executescript(
            "UPDATE gpkg_geometry_columns SET srs_id = -1; UPDATE gpkg_contents SET srs_id = -1"
        )
    city = ub.network(links, geopandas.read_file(tmp_path / "nodes.gpkg").set_axis(nodes.index))
    assert city.to_geo().crs is None
    assert_allclose(city.links["length"], ub.network(links, nodes).links["length"])
