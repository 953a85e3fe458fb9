"""Simulated trips in a drawn town, for `fit_routes`."""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import chain, islice

import numpy as np

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats
from umaxent_bench.routes.network.network import Network

from ...methods.contract import stream
from ...worlds.driving import drive, shift
from ...worlds.towns import drivers, streets
from .cases import CONTAMINATED, Case, Draw, drawn_effects, mixture_rows, seed_from

_FEATURES = ["length", "main", "u_turn"]
_WEIGHTS = np.array([[-0.015, 0.8, -3.0], [-0.008, -0.3, -2.0]])  # Of most drivers, and of a second kind.
_SHARES = 0.85, 0.15
_SIDE, _SIDE_FOR_GPS = 12, 8  # Junctions.
_PRIOR_STD, _EFFECT_STD = 5.0, 0.5
_SECONDS, _SPEED, _NOISE = 15.0, 10.0, 15.0  # Between fixes; metres a second; metres.
_CRUISING, _CRUISED_LINKS = 0.1, 25
_FARES, _WAIT = 5, 90.0  # In a shift; and the seconds between them.


@cache
def _town(seed: int, side: int) -> Network:
    return streets(stream(seed, "town"), side)


def _routes(
    draw: Draw, city: Network, shares: Sequence[float], effects: Floats | None = None
) -> list[list[Hashable]]:
    """Draw routes between random links. A contaminated one goes by way of a third."""
    rng = draw.data_rng()
    features = city.turns[_FEATURES].astype(float)
    features["effect"] = 0.0 if effects is None else effects[city.turns["to"]]
    ends = np.array([rng.choice(len(city.links), 3, replace=False) for _ in range(draw.n)])
    kind_of = rng.choice(len(shares), draw.n, p=shares)
    routes = dict[int, list[Hashable]]()
    kinds = [
        drivers(city, features, dict(zip(features, [*weights, 1.0], strict=True)))
        for weights in _WEIGHTS[: len(shares)]
    ]
    for number, kind in enumerate(kinds):
        own = np.flatnonzero(kind_of == number)
        routes.update(zip(own.tolist(), kind.simulate(*ends[own, :2].T, seed=seed_from(rng)), strict=True))
    for trip in range(CONTAMINATED * (draw.condition == "contaminated")):
        routes[trip] += kinds[0].simulate(*ends[trip, 1:], seed=seed_from(rng))[0][1:]
    return [routes[trip] for trip in range(draw.n)]


def _one_kind(draw: Draw, city: Network) -> list[list[Hashable]]:
    """Under the wrong model, some drivers are of the second kind."""
    return _routes(draw, city, _SHARES if draw.condition == "wrong" else [1.0])


def exact_routes(draw: Draw) -> Case:
    city = _town(draw.seed, _SIDE)
    routes = _one_kind(draw, city)
    fit = partial(ub.fit_routes, city, city.turns[_FEATURES], routes, prior_std=_PRIOR_STD)
    return Case(data=city.codes("routes", list(chain(*routes))), fit=fit, truth=_WEIGHTS[0])


def gps_routes(draw: Draw) -> Case:
    city, rng = _town(draw.seed, _SIDE_FOR_GPS), stream(*draw, "fixes")
    trips = [drive(city, route, _SECONDS, _SPEED, _NOISE, rng) for route in _one_kind(draw, city)]
    fit = partial(ub.fit_routes, city, city.turns[_FEATURES], trips, ub.GPS(), prior_std=_PRIOR_STD)
    return Case(data=np.concatenate(trips).round(3), fit=fit, truth=_WEIGHTS[0])


def strays(draw: Draw) -> Case:
    """One taxi in ten cruises: it turns at random, though never back."""
    city, rng = _town(draw.seed, _SIDE_FOR_GPS), stream(*draw, "fixes")
    routes = _one_kind(draw, city)
    onward = city.turns.query("not u_turn").groupby("from")["to"].agg(list)
    for route in routes[:: round(1 / _CRUISING)]:
        del route[1:]
        while len(route) < _CRUISED_LINKS and route[-1] in onward:
            route.append(int(rng.choice(onward[route[-1]])))
    trips = [drive(city, route, _SECONDS, _SPEED, _NOISE, rng) for route in routes]
    fit = partial(ub.fit_routes, city, city.turns[_FEATURES], trips, ub.GPS(), prior_std=_PRIOR_STD)
    return Case(data=np.concatenate(trips).round(3), fit=fit, truth=_WEIGHTS[0])


def short_stops(draw: Draw) -> Case:
    """A fleet's log, in which each taxi's fares follow one another after a short wait."""
    import pandas as pd

    city, rng = _town(draw.seed, _SIDE_FOR_GPS), draw.data_rng()
    model = drivers(city, city.turns[_FEATURES], dict(zip(_FEATURES, _WEIGHTS[0], strict=True)))
    stops = np.array(
        [rng.choice(len(city.links), _FARES + 1, replace=False) for _ in range(draw.n // _FARES)]
    )
    routes = iter(model.simulate(stops[:, :-1].ravel(), stops[:, 1:].ravel(), seed=seed_from(rng)))
    shifts = [shift(city, list(islice(routes, _FARES)), _WAIT, _SECONDS, _SPEED, _NOISE, rng) for _ in stops]
    log = pd.concat([one.assign(taxi=taxi) for taxi, one in enumerate(shifts)])

    def fit() -> ub.RouteFit:
        trips = ub.split_trips(log, by="taxi", time="time")
        return ub.fit_routes(city, city.turns[_FEATURES], trips, ub.GPS(), prior_std=_PRIOR_STD)

    return Case(data=log.to_numpy().round(3), fit=fit, truth=_WEIGHTS[0])


def link_effects(draw: Draw) -> Case:
    city = _town(draw.seed, _SIDE)
    routes = _routes(draw, city, [1.0], drawn_effects(draw, _EFFECT_STD, len(city.links)))
    terms = {"link": ub.Effects("to")}
    fit = partial(ub.fit_routes, city, city.turns[_FEATURES], routes, prior_std=_PRIOR_STD, terms=terms)
    return Case(
        data=city.codes("routes", list(chain(*routes))), fit=fit, truth=_WEIGHTS[0], true_scale=_EFFECT_STD
    )


def route_mixture(draw: Draw) -> Case:
    city = _town(draw.seed, _SIDE)
    routes = _routes(draw, city, _SHARES)
    return Case(
        data=city.codes("routes", list(chain(*routes))),
        fit=partial(ub.fit_routes, city, city.turns[_FEATURES], routes, prior_std=_PRIOR_STD, kinds=2),
        truth=np.append(_WEIGHTS[:, 0], _SHARES[0]),
        rows_in=partial(mixture_rows, true_weights=_WEIGHTS),
        true_weights=_WEIGHTS,
    )
