"""Drawn towns, with two kinds of driver who have tastes that no feature shows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import logsumexp

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats
from umaxent_bench.routes.network.network import Network

if TYPE_CHECKING:
    import pandas as pd

_BLOCK, _JITTER = 250.0, 50.0  # Metres.
_CLOSED, _MAIN = 0.1, 0.25  # The shares of the streets that are missing, and of the rows that are main roads.
_METRES_A_MINUTE = 500.0, 800.0  # On side streets, and on main roads.
_EFFECT_STD = 0.5
# For the direct kind and the roundabout kind: the ranges from which each weight is drawn.
_WEIGHTS = {
    "minutes": [(-6.0, -4.0), (-2.5, -1.5)],
    "link": [(-1.0, -0.5), (-1.5, -1.0)],
    "main": [(0.0, 0.5), (-0.8, 0.0)],
    "turning": [(-1.2, -0.4), (-0.5, -0.2)],
    "u_turn": [(-5.0, -3.0), (-4.0, -2.0)],
}


class Town(NamedTuple):
    city: Network
    features: pd.DataFrame
    kinds: list[ub.RouteFit]  # A fit for each, with its weights fixed.
    shares: Floats

    def routes(self, count: int, rng: np.random.Generator) -> list[list[Hashable]]:
        """Draw routes between random links."""
        ends = np.array([rng.choice(self.city.links.index, 2, replace=False) for _ in range(count)]).T
        each = [kind.simulate(*ends, seed=int(rng.integers(2**32))) for kind in self.kinds]
        return [each[kind][trip] for trip, kind in enumerate(rng.choice(2, count, p=self.shares))]

    def log_probabilities(self, routes: list[list[Hashable]]) -> Floats:
        logs = [kind.infer(routes).log_likelihood for kind in self.kinds]
        return np.asarray(logsumexp(logs, axis=0, b=self.shares[:, None]))


def town(rng: np.random.Generator, side: int) -> Town:
    city = streets(rng, side)
    features = city.turns.assign(link=1.0)[list(_WEIGHTS)].astype(float)
    effects = rng.normal(scale=_EFFECT_STD, size=len(city.links))[city.turns["to"]]
    kinds = []
    for kind in range(2):
        weights = {name: rng.uniform(*ranges[kind]) for name, ranges in _WEIGHTS.items()} | {"effect": 1.0}
        kinds.append(drivers(city, features.assign(effect=effects), weights))
    direct = rng.uniform(0.6, 0.85)
    return Town(city, features, kinds, np.array([direct, 1 - direct]))


def drivers(city: Network, features: pd.DataFrame, weights: Mapping[str, float]) -> ub.RouteFit:
    """Return the route model that has these weights, as a fit in which all of them are fixed."""
    a_turn = city.turns[["from", "to"]].iloc[0].tolist()
    return ub.fit_routes(city, features, [a_turn], prior_std=None, fixed=weights)


def streets(rng: np.random.Generator, side: int) -> Network:
    """A jittered grid of two-way streets. Only those along a row may be missing, and never in the first."""
    import pandas as pd

    number = np.arange(side**2).reshape(side, side)
    places = _BLOCK * np.indices(number.shape).reshape(2, -1).T + rng.normal(scale=_JITTER, size=(side**2, 2))
    one_way = []
    for along_rows, lines in enumerate((number.T, number)):
        for place, line in enumerate(lines):
            is_main = rng.random() < _MAIN
            kept = rng.random(side - 1) >= _CLOSED * (along_rows and place > 0 and not is_main)
            one_way += [(*ends, is_main) for ends in zip(line[:-1][kept], line[1:][kept], strict=True)]
    both_ways = one_way + [(target, source, is_main) for source, target, is_main in one_way]
    links = pd.DataFrame(both_ways, columns=["source", "target", "main"])
    lengths = np.linalg.norm(places[links["source"]] - places[links["target"]], axis=1)
    links["minutes"] = lengths / np.take(_METRES_A_MINUTE, links["main"].astype(int))
    return ub.network(links, pd.DataFrame(places, columns=["x", "y"]))
