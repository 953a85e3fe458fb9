"""A fitted route model meets some trips: how likely each is, and which way it went."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.kinds import log_shares, mixed
from umaxent_bench.kernels.types import Floats, Integers

from .choice import BestRoutes, link_use
from .exact import ExactRoutes
from .gps.lattices import LEFT_OUT, Lattices
from .gps.losses import left_out_frame
from .kernels.lattice import Posterior
from .network.network import Network
from .sums import RouteSums
from .trips import UNSEEN, Listed, Routes


class Part(NamedTuple):
    """The trips of one task."""

    numbers: Integers | None  # Theirs among all the trips, unless they are all.
    kinds: Sequence[Any]  # The same trips under each kind's reward, as `ExactTrips` or `TripsByGPS`.


class RouteInference:
    """What a route fit says of some trips.

    They go by their keys if they came in a dict, and arrays are then Series or frames. Otherwise they are
    numbered from 0 in the order given.
    """

    def __init__(self, network: Network, shares: Floats, parts: Sequence[Part], listed: Listed) -> None:
        self._network = network
        self._log_shares = log_shares(shares)[:, None]
        self._parts = parts
        self._size = len(listed.trips)
        self._ids = listed.ids

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"RouteInference({len(self):,} trips)"

    @property
    def log_likelihood(self) -> Any:
        """(N,). For an exact route, given its first and last link; -inf for fixes that no route joins."""
        logs = self._mixed[0]
        return logs if self._ids is None else pd.Series(logs, self._ids, name="log_likelihood", copy=True)

    @property
    def membership(self) -> Any:
        """(N, kinds) probability that each trip is of each kind; NaN for one that has no route."""
        table = np.where(self._mixed[0] > -np.inf, self._mixed[1], np.nan).T
        return table if self._ids is None else pd.DataFrame(table, self._ids).rename_axis(columns="kind")

    def path(self, trip: Any) -> list[Any]:
        """Return the most probable route, as link ids. The pieces of a broken trip follow one another."""
        pieces = self.pieces(self._number_of(trip))
        if not pieces:
            raise _no_route(trip)
        return self._network.ids_of(_joined(pieces))

    def links(self, trip: Any) -> pd.Series:
        """Return the number of times that the trip is expected to have used each link, by link id."""
        number = self._number_of(trip)
        if self._mixed[0][number] == -np.inf:
            raise _no_route(trip)
        kinds, place = self._locate(number)
        shares = self._mixed[1][:, number]
        use = sum(share * kind.use(place) for kind, share in zip(kinds, shares, strict=True) if share > 0)
        return pd.Series(use, self._network.ids, name="expected use")

    def to_frame(self) -> pd.DataFrame:
        """Return every trip's `path` as rows of `trip`, `order` and `link`. One with no route has none."""
        routes = Routes.of([_joined(self.pieces(number)) for number in range(len(self))])
        owners = routes.owners
        return pd.DataFrame(
            {
                "trip": owners if self._ids is None else self._ids.to_flat_index().take(owners),
                "order": np.arange(len(owners)) - routes.starts[owners],
                "link": self._network.ids.to_flat_index().take(routes.links),
            }
        )

    def pieces(self, number: int) -> list[Integers]:
        """For the package: the places of the links of each piece of the most probable route."""
        kinds, place = self._locate(number)
        candidates = [[kind.path(place)] for kind in kinds]
        return [np.array(likeliest([kind.sums for kind in kinds], self._log_shares, candidates)[0])]

    def _number_of(self, trip: Any) -> int:
        if self._ids is not None:
            if trip not in self._numbers:
                raise ValueError(f"trip is {trip!r}, which is not one of the keys of trips")
            return self._numbers[trip]
        if arrays.whole_number("trip", trip, least=0) >= len(self):
            raise ValueError(f"trip is {trip}, but they are numbered 0 to {len(self) - 1}")
        return int(trip)

    def _locate(self, number: int) -> tuple[Sequence[Any], int]:
        numbers, kinds = next(part for part in self._parts if part.numbers is None or number in part.numbers)
        return kinds, int(number if numbers is None else np.searchsorted(numbers, number))

    @cached
    def _numbers(self) -> dict[Any, int]:
        return {key: number for number, key in enumerate(self._ids.tolist())}

    @cached
    def _mixed(self) -> tuple[Floats, Floats]:
        joint = np.empty((len(self._log_shares), len(self)))
        for numbers, kinds in self._parts:
            joint[:, slice(None) if numbers is None else numbers] = [kind.logs for kind in kinds]
        logs, membership = mixed(joint + self._log_shares)
        return arrays.read_only(logs), membership


class GPSInference(RouteInference):
    @property
    def left_out(self) -> pd.DataFrame:
        """A row for each trip, as in the fit's own `left_out`."""
        counts = np.empty((len(self), len(LEFT_OUT)), np.int64)
        for numbers, kinds in self._parts:
            own = np.arange(len(self)) if numbers is None else numbers
            each = np.array([kind.left_out() for kind in kinds])
            counts[own] = each[self._mixed[1][:, own].argmax(axis=0), own]
        return left_out_frame(counts, self._ids)

    def pieces(self, number: int) -> list[Integers]:
        """With kinds, it is the likeliest kind's."""
        kinds, _ = self._locate(number)
        kind = kinds[int(self._mixed[1][:, number].argmax()) if len(kinds) > 1 else 0]
        return list(kind.best_pieces[number])


def _joined(pieces: Sequence[Integers]) -> Integers:
    """A piece may begin on the link at which the one before it ended."""
    later = (own[int(own[0] == before[-1]) :] for before, own in pairwise(pieces))
    return np.concatenate([np.empty(0, np.int64), *pieces[:1], *later])


def _no_route(trip: Any) -> ValueError:
    return ValueError(f"trip {trip!r} has no route: it has no two fixes that a road joins")


def likeliest(
    kinds: Sequence[RouteSums], log_shares: Floats, candidates: Sequence[Sequence[Any]]
) -> Sequence[Any]:
    """From each kind's route for each trip, choose the one that is the most probable under the mixture."""
    if len(kinds) == 1:
        return candidates[0]
    routes = ExactRoutes(kinds[0].network, Routes.of([route for own in candidates for route in own]))
    logs = mixed(np.array([routes.logs(sums) for sums in kinds]) + log_shares)[0]
    return [candidates[kind][trip] for trip, kind in enumerate(logs.reshape(len(kinds), -1).argmax(axis=0))]


class ExactTrips:
    def __init__(self, sums: RouteSums, routes: Routes) -> None:
        self.sums = sums
        self._routes = routes

    @cached
    def logs(self) -> Floats:
        return ExactRoutes(self.sums.network, self._routes).logs(self.sums)

    def path(self, trip: int) -> list[int]:
        given = self._routes.chosen([trip]).links.tolist()
        route = list[int]()
        for place, link in enumerate(given):
            route += self._best.route(route[-1], given[place + 1])[:-1] if link == UNSEEN else [link]
        return route

    def use(self, trip: int) -> Floats:
        route = self._routes.chosen([trip])
        filled = ExactRoutes(self.sums.network, route, given_ends=False)
        _, counts = filled.evaluate(self.sums, filled.weighted(np.ones(1)))
        return link_use(self.sums.network, counts, route.links[:1], np.ones(1))

    @cached
    def _best(self) -> BestRoutes:
        return BestRoutes(self.sums)


class TripsByGPS:
    """A trip is scored in pieces between its stops, but its route is found through them."""

    def __init__(
        self, sums: RouteSums, numbers: Integers | None, build: Callable[[bool], Lattices], stops: int
    ) -> None:
        """`build` takes whether to cut at the stops."""
        self._sums = sums
        self._own = slice(None) if numbers is None else numbers
        self._build = build
        self._has_stops = stops > 0

    @cached
    def logs(self) -> Floats:
        return self._scored.trip_logs(self._posterior)[self._own]

    @cached
    def best_pieces(self) -> list[list[Integers]]:
        return self._followed.best_pieces(self._sums)

    def left_out(self) -> Integers:
        return self._scored.left_out(self._posterior)

    def use(self, trip: int) -> Floats:
        lattices = self._followed
        alone = np.zeros(len(lattices.has_a_piece))
        alone[np.arange(len(alone))[self._own][trip]] = 1
        turns = lattices.turn_counts(self._followed_posterior, alone)
        network = self._sums.network
        return link_use(
            network,
            turns,
            np.arange(len(network.ids)),
            lattices.origin_counts(self._followed_posterior, alone),
        )

    @cached
    def _scored(self) -> Lattices:
        return self._build(True)

    @cached
    def _posterior(self) -> Posterior:
        return self._scored.posterior(self._sums)

    @cached
    def _followed(self) -> Lattices:
        return self._build(False) if self._has_stops else self._scored

    @cached
    def _followed_posterior(self) -> Posterior:
        return self._followed.posterior(self._sums) if self._has_stops else self._posterior
