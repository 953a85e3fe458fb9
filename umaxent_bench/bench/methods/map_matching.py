"""Map matching, the usual step before fitting routes: Newson and Krumm's (2009), and by our own decoder.

The first holds the distances between all links, so it suits networks of a few thousand.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

import umaxent_bench as ub
from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.routes.checking import errors_of, link_lengths
from umaxent_bench.routes.network.network import Network
from umaxent_bench.routes.trips import Route

from ..worlds.towns import drivers

if TYPE_CHECKING:
    import pandas as pd

_REACH = 5.0  # Standard deviations, within which a link is a candidate.
_BACKSLIDE = 3.0  # And by which a fix may seem to move back along its link.
_BETAS = (5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0)
_STD_FACTORS, _U_TURN_METRES = (0.7, 1.0, 1.4), (0.0, 25.0, 100.0, 400.0)
_MATCHING_WEIGHTS = {"length": -0.01, "link": -0.8, "u_turn": -4.0}


class _Near(NamedTuple):
    """The links near one fix."""

    links: Integers
    distances: Floats
    offsets: Floats  # Along each link, to its nearest point.


class Matcher:
    """Trips are in metres, and so is `u_turn`, a length added for each U-turn."""

    def __init__(self, network: Network, std: float, u_turn: float = 0.0) -> None:
        assert network.geometry is not None
        limits.check("the number of links, for this matcher,", len(network.ids), 5000)
        self._network = network
        self._geometry = network.geometry
        self._std = std
        costs = self._geometry.lengths[network.before] + u_turn * network.turns["u_turn"].to_numpy(float)
        self._between, self._previous = dijkstra(network.graph(costs), return_predecessors=True)

    def prepared(self, trip: Floats) -> tuple[list[_Near], list[Floats]]:
        """Return each fix's candidates, and how far the road between two differs from the straight line."""
        kept, near = list[Floats](), list[_Near]()
        # As they do, drop a fix within two standard deviations of the one before; but keep the trip's end.
        for number, position in enumerate(trip):
            found = self._near(position)
            is_far = not kept or np.linalg.norm(position - kept[-1]) > 2 * self._std
            if len(found.links) and (is_far or number == len(trip) - 1):
                kept.append(position)
                near.append(found)
        excesses = []
        for (before, after), (here, there) in zip(pairwise(near), pairwise(kept), strict=True):
            driven = (
                self._between[np.ix_(before.links, after.links)] + after.offsets - before.offsets[:, None]
            )
            driven = np.where(driven < -_BACKSLIDE * self._std, np.inf, np.abs(driven))
            excesses.append(np.abs(driven - np.linalg.norm(there - here)))
        return near, excesses

    def route(
        self, prepared: tuple[list[_Near], list[Floats]], beta: float, std_factor: float
    ) -> list[Hashable]:
        """Run Viterbi's algorithm."""
        near, excesses = prepared
        misfits = [(found.distances / (std_factor * self._std)) ** 2 / 2 for found in near]
        costs = misfits[0]
        pointers = []
        for excess, misfit in zip(excesses, misfits[1:], strict=True):
            options = costs[:, None] + np.minimum(excess, 1e7) / beta
            pointers.append(options.argmin(axis=0))
            costs = options.min(axis=0) + misfit
        choice = int(costs.argmin())
        route = [int(near[-1].links[choice])]
        for found, pointer in zip(near[-2::-1], pointers[::-1], strict=True):
            origin = found.links[choice := int(pointer[choice])]
            while self._previous[origin, route[-1]] >= 0:
                route.append(int(self._previous[origin, route[-1]]))
        return self._network.ids_of(route[::-1])

    def _near(self, position: Floats) -> _Near:
        geometry = self._geometry
        firsts, owners = geometry.segments
        spans = geometry.points[firsts + 1] - geometry.points[firsts]
        relative = position - geometry.points[firsts]
        lengths = np.linalg.norm(spans, axis=1)
        shares = np.clip((relative * spans).sum(axis=1) / lengths**2, 0, 1)
        distances = np.linalg.norm(relative - shares[:, None] * spans, axis=1)
        close = np.flatnonzero(distances < _REACH * self._std)
        close = close[np.argsort(distances[close], kind="stable")]
        links, nearest = np.unique(owners[close], return_index=True)
        along = (
            lengths.cumsum() - (1 - shares) * lengths - (geometry.lengths.cumsum() - geometry.lengths)[owners]
        )
        return _Near(links, distances[close[nearest]], along[close[nearest]])


def tuned_matches(
    network: Network, std: float, trips: Sequence[Floats], tuning: Sequence[tuple[Floats, Route]]
) -> list[list[Route]]:
    """Match trips with the settings that best recover the known routes of the `tuning` trips.

    A penalty on U-turns can help the routes, yet bias a model of them. So if the best has one, return the
    trips' routes without it too.
    """

    def error(
        matcher: Matcher, prepared: list[tuple[list[_Near], list[Floats]]], setting: tuple[float, float]
    ) -> float:
        routes = [matcher.route(trip, *setting) for trip in prepared]
        return float(route_errors(network, routes, [route for _, route in tuning]).mean())

    best = []
    betas: Sequence[float] = _BETAS
    for u_turn in _U_TURN_METRES:
        matcher = Matcher(network, std, u_turn)
        prepared = [matcher.prepared(fixes) for fixes, _ in tuning]
        errors = {setting: error(matcher, prepared, setting) for setting in product(betas, _STD_FACTORS)}
        setting = min(errors, key=lambda setting: errors[setting])
        best.append((errors[setting], u_turn, matcher, setting))
        betas = [beta for beta in _BETAS if setting[0] / 2 <= beta <= setting[0] * 2]
    chosen = dict.fromkeys([min(best, key=lambda one: one[:2]), best[0]])
    return [
        [matcher.route(matcher.prepared(trip), *setting) for trip in trips]
        for _, _, matcher, setting in chosen
    ]


def matching_model(network: Network) -> ub.RouteFit:
    """Return a fit whose weights are fixed at a mild liking for short routes, with no data."""
    return drivers(network, network.turns.assign(link=1.0)[list(_MATCHING_WEIGHTS)], _MATCHING_WEIGHTS)


def matched_pieces(network: Network, trips: Sequence[pd.DataFrame | Floats]) -> list[Route]:
    """Match fixes with our own decoder, under those weights. A broken trip gives several routes."""
    seen = matching_model(network).infer(trips, ub.GPS())
    return [network.ids_of(piece) for trip in range(len(trips)) for piece in seen.pieces(trip)]


def route_errors(network: Network, found: Sequence[Route], truths: Sequence[Route]) -> Floats:
    """Return their measure for each route: the length wrongly added or missed, over the true length."""
    ours, theirs = ([network.codes("a route", route) for route in routes] for routes in (found, truths))
    return errors_of(link_lengths(network), ours, theirs)
