"""A fitted route model meets some trips: how likely each is, and which way it went."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.kinds import log_shares, mixed
from umaxent_bench.kernels.types import Floats, Integers

from .choice import BestRoutes, link_use
from .exact import ExactRoutes
from .gps.candidates import MatchableTrips
from .gps.decoding import Decoder
from .gps.trips import DETOURS, Expected, GPSTrips
from .network.network import Network
from .sums import RouteSums
from .trips import UNSEEN, Fixes, Routes

LEFT_OUT = ("fixes", "waiting", "off_map", "outliers", "unconnected")


class Part(NamedTuple):
    """The trips of one task."""

    numbers: Integers | None  # Theirs among all the trips, unless they are all.
    kinds: Sequence["ExactTrips | TripsByGPS"]  # The same trips, under each kind's reward.


class RouteInference:
    """What a route fit says of some trips, which are numbered from 0 in the order given."""

    def __init__(self, network: Network, shares: Floats, parts: Sequence[Part], size: int) -> None:
        self._network = network
        self._log_shares = log_shares(shares)[:, None]
        self._parts = parts
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"RouteInference({len(self):,} trips)"

    @property
    def log_likelihood(self) -> Floats:
        """(N,). For an exact route, given its first and last link; -inf for fixes that no route joins."""
        return self._mixed[0]

    @property
    def membership(self) -> Floats:
        """(N, kinds) probability that each trip is of each kind; NaN for one that has no route."""
        return np.where(self.log_likelihood > -np.inf, self._mixed[1], np.nan).T

    def path(self, trip: int) -> list[Any]:
        """Return the most probable route, as link ids. With kinds, it is the best of the kinds' own."""
        kinds, place = self._locate(trip)
        if isinstance(kinds[0], ExactTrips):
            candidates = [kind.path(place) for kind in kinds]
            route = likeliest([kind.sums for kind in kinds], self._log_shares, [[one] for one in candidates])[
                0
            ]
        else:
            route = kinds[int(self._membership_of(trip).argmax())].path(place)
        return self._network.ids_of(route)

    def links(self, trip: int) -> pd.Series:
        """Return the number of times that the trip is expected to have used each link, by link id."""
        kinds, place = self._locate(trip)
        shares = self._membership_of(trip)
        use = sum(share * kind.use(place) for kind, share in zip(kinds, shares, strict=True) if share > 0)
        return pd.Series(use, self._network.ids, name="expected use")

    def _membership_of(self, trip: int) -> Floats:
        if self.log_likelihood[trip] == -np.inf:
            raise ValueError(
                f"trip {trip} has no route: it has under two fixes near a link, or no road joins them"
            )
        return self._mixed[1][:, trip]

    def _locate(self, trip: int) -> tuple[Sequence["ExactTrips | TripsByGPS"], int]:
        if arrays.whole_number("trip", trip, least=0) >= len(self):
            raise ValueError(f"trip is {trip}, but they are numbered 0 to {len(self) - 1}")
        numbers, kinds = next(part for part in self._parts if part.numbers is None or trip in part.numbers)
        return kinds, int(trip if numbers is None else np.searchsorted(numbers, trip))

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
            own = slice(None) if numbers is None else numbers
            each = np.array([kind.left_out() for kind in kinds if isinstance(kind, TripsByGPS)])
            counts[own] = each[self._mixed[1][:, own].argmax(axis=0), np.arange(each.shape[1])]
        return left_out_frame(counts)


def likeliest(
    kinds: Sequence[RouteSums], log_shares: Floats, candidates: Sequence[Sequence[Any]]
) -> Sequence[Any]:
    """From each kind's route for each trip, choose the one that is the most probable under the mixture."""
    if len(kinds) == 1:
        return candidates[0]
    flat = [route for own in candidates for route in own]
    routes = ExactRoutes(kinds[0].network, Routes(np.cumsum([0, *map(len, flat)]), np.concatenate(flat)))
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
    def __init__(
        self, sums: RouteSums, fixes: Fixes, found: MatchableTrips, std: float, spacing: float
    ) -> None:
        self.sums = sums
        self._fixes = fixes
        self._matchable = found
        self._trips = GPSTrips(found, sums, std, spacing)

    @cached
    def logs(self) -> Floats:
        return self._trips.logs(np.flatnonzero(self._matchable.usable))

    def left_out(self) -> Integers:
        return left_out_counts(self._fixes, self._matchable, self._trips, self._expected)

    def path(self, trip: int) -> list[int]:
        return self._decoder.route(trip, self._expected.of_pairs)

    def use(self, trip: int) -> Floats:
        expected = self._trips.expect(np.array([trip]), self._detours, np.ones(len(self.logs)))
        first = self._matchable.candidates.trip_starts[trip]
        origins = slice(*self._matchable.candidates.fix_starts[first : first + 2])
        return link_use(
            self.sums.network,
            expected.turn_counts,
            self._matchable.links[origins],
            expected.of_links[origins],
        )

    @cached
    def _decoder(self) -> Decoder:
        return Decoder(self._trips)

    @cached
    def _detours(self) -> Floats:
        possible = np.flatnonzero(self.logs > -np.inf)
        return self._trips.least_detours(possible, self.logs, np.full(len(self.logs), DETOURS[1]), 1e-8)

    @cached
    def _expected(self) -> Expected:
        return self._trips.expect(np.flatnonzero(self.logs > -np.inf), self._detours, np.ones(len(self.logs)))


def left_out_counts(fixes: Fixes, found: MatchableTrips, trips: GPSTrips, expected: Expected) -> Integers:
    lost = expected.trip_logs == -np.inf
    return np.column_stack(
        [np.diff(fixes.starts), found.waiting, found.off_map, trips.outliers(expected), lost]
    )


def left_out_frame(counts: Integers) -> pd.DataFrame:
    return pd.DataFrame(counts, columns=LEFT_OUT, copy=True).astype({"unconnected": bool}).rename_axis("trip")
