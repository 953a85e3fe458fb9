"""The gate's checks of accuracy. Both sides get the same data, and the tracker pairs their losses."""

import json
import sys

import numpy as np
import pytest

from tests.benchmarks.cases import package
from tests.route_oracles import Dense, town, town_features

SUITES = {"kld": ("kld", 40), "ile": ("ile", 5), "arena": ("tests/benchmarks/arena.toml", 8)}
TRUTH = np.array([-1.2, 0.3, -3.0])
TOWNS, TRIPS, METRES_A_FIX, STD = 12, 150, 250.0, 15.0


def route(model, origin, destination, rng):
    links = [origin]
    while not (links[-1] == destination and rng.random() < 1 / model.g[destination, destination]):
        odds = model.m[links[-1]] * model.g[:, destination]
        links.append(rng.choice(len(odds), p=odds / odds.sum()))
    return links


def fixes_along(corners, rng):
    along = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()]
    places = np.arange(rng.uniform(0, along[1]), along[-1], METRES_A_FIX)
    return rng.normal(np.column_stack([np.interp(places, along, axis) for axis in corners.T]), STD)


def gps_error(ub, seed):
    """The mean relative error of the weights of length and of main roads."""
    rng = np.random.default_rng(seed)
    links, nodes = town(side=7, seed=seed)
    city = ub.network(links, nodes)
    features = town_features(city.turns)
    model = Dense(links.index, city.turns, features.to_numpy() @ TRUTH)
    routes = (links.iloc[route(model, *rng.integers(len(links), size=2), rng)] for _ in range(TRIPS))
    corners = (
        nodes.loc[[*one["source"], one["target"].iloc[-1]]].to_numpy() for one in routes if len(one) > 3
    )
    fit = ub.fit_routes(city, features, [fixes_along(one, rng) for one in corners], ub.GPS(STD), prior_std=5)
    assert fit.converged
    return float(np.abs(fit.weights / TRUTH - 1)[:2].mean())


@pytest.mark.benchmark_name("accuracy/routes_by_gps")
def test_gps(benchmark):
    """The drives come from a dense model, and not from the package, so that both sides get the same."""
    ub = package("GPS")
    benchmark.extra_info["losses"] = {"error of the weights": [gps_error(ub, seed) for seed in range(TOWNS)]}


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=pytest.mark.benchmark_name(f"accuracy/{one}")) for one in SUITES]
)
def test_suite(benchmark, name, tmp_path, monkeypatch):
    ub, (suite, trials) = package(*["baselines"] * (name == "arena")), SUITES[name]
    # Drawing would be half of such a short run.
    monkeypatch.setattr(
        sys.modules[ub.run_suite.__module__], "report_files", lambda results: {}, raising=False
    )
    rows = ub.run_suite(suite, out=tmp_path, trials=trials, jobs=1).assign(
        unconverged=lambda own: ~own["converged"]
    )
    assert rows["error"].isna().all()
    metrics = json.loads((tmp_path / "manifest.json").read_text(encoding="utf-8"))["metrics"]
    signs = {metric: {"lower": 1, "higher": -1}[better] for metric, better in metrics.items() if better}
    # A trial is named by its data, so that trials whose data has changed are not paired.
    benchmark.extra_info["losses"] = {
        f"{method}, {metric}": {
            " ".join(own["digest"]): (sign * own[metric]).tolist() for _, own in of_method.groupby("trial")
        }
        for method, of_method in rows.groupby("method")
        for metric, sign in (signs | {"unconverged": 1}).items()
    }
