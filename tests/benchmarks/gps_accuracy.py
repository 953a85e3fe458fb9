"""Print the error of a small GPS fit on each of some towns, for the package in the tree that is named.

The drives come from a dense model, and not from the package, so that both sides of the gate get the same.
"""

import json
import sys

import numpy as np

from tests.route_oracles import Dense, town, town_features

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


def error(ub, seed):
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


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    import umaxent_bench

    has_gps = "GPS" in umaxent_bench.__all__
    print(json.dumps([error(umaxent_bench, seed) for seed in range(TOWNS)] if has_gps else None))
