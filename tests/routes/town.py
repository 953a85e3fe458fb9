"""examples/town, with its true drivers."""

import numpy as np
import pandas as pd

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.bench.worlds.driving import drive
from umaxent_bench.bench.worlds.towns import drivers

LINKS, NODES = (pd.read_csv(ROOT / f"examples/town/{name}.csv", index_col=0) for name in ("links", "nodes"))
TRUTH = {"length": -0.012, "main": 0.8, "u_turn": -3.0}
CITY = ub.network(LINKS, NODES)
FEATURES = CITY.turns[list(TRUTH)].astype(float)


def true_drivers(city=CITY):
    return drivers(city, city.turns[list(TRUTH)], TRUTH)


def routes_and_trips(n, seed=0, seconds=15, noise=10):
    rng = np.random.default_rng(seed)
    ends = np.array([rng.choice(len(LINKS), 2, replace=False) for _ in range(n)])
    routes = true_drivers().simulate(*ends.T, seed=seed)
    return routes, [drive(CITY, route, seconds, 10, noise, rng) for route in routes]


def fitted(trips, gps=ub.GPS(), **options):  # noqa: B008
    return ub.fit_routes(CITY, FEATURES, trips, gps, prior_std=5, **options)


def errors_apart(fit, clean):
    return np.abs((fit.weights - clean.weights) / clean.standard_errors()[:3]).max()
