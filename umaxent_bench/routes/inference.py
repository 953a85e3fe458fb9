"""A fitted route model meets some trips: how likely each is, and which way it went."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers

from .choice import BestRoutes, link_use
from .exact import ExactRoutes
from .gps.candidates import MatchableTrips, matchable, typical_spacing
from .gps.decoding import Decoder
from .gps.trips import DETOURS, Expected, GPSTrips
from .sums import RouteSums
from .trips import UNSEEN, Fixes, RouteModel, Routes

LEFT_OUT = ("fixes", "waiting", "off_map", "outliers", "unconnected")


class RouteInference(ABC):
    """What a route fit says of some trips, which are numbered from 0 in the order given."""

    def __init__(self, sums: RouteSums, size: int) -> None:
        self._sums = sums
        self._network = sums.network
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"RouteInference({len(self):,} trips)"

    @cached
    def log_likelihood(self) -> Floats:
        """(N,). For an exact route, given its first and last link; -inf for fixes that no route joins."""
        return np.asarray(arrays.read_only(self._logs()))

    def path(self, trip: int) -> list[Any]:
        """Return the most probable route, as link ids."""
        return self._network.ids_of(self._path(self._checked(trip)))

    def links(self, trip: int) -> pd.Series:
        """Return the number of times that the trip is expected to have used each link, by link id."""
        return pd.Series(self._use(self._checked(trip)), self._network.ids, name="expected use")

    def _checked(self, trip: int) -> int:
        if arrays.whole_number("trip", trip, least=0) >= len(self):
            raise ValueError(f"trip is {trip}, but they are numbered 0 to {len(self) - 1}")
        return int(trip)

    @abstractmethod
    def _logs(self) -> Floats: ...

    @abstractmethod
    def _path(self, trip: int) -> list[int]: ...

    @abstractmethod
    def _use(self, trip: int) -> Floats: ...


class ExactInference(RouteInference):
    def __init__(self, sums: RouteSums, routes: Routes) -> None:
        super().__init__(sums, len(routes.starts) - 1)
        self._routes = routes

    def _logs(self) -> Floats:
        return ExactRoutes(self._network, self._routes).logs(self._sums)

    def _path(self, trip: int) -> list[int]:
        given = self._routes.one(trip).links.tolist()
        route = list[int]()
        for place, link in enumerate(given):
            route += self._best.route(route[-1], given[place + 1])[:-1] if link == UNSEEN else [link]
        return route

    def _use(self, trip: int) -> Floats:
        route = self._routes.one(trip)
        filled = ExactRoutes(self._network, route, given_ends=False)
        _, counts = filled.evaluate(self._sums, filled.weighted(np.ones(1)))
        return link_use(self._network, counts, route.links[:1], np.ones(1))

    @cached
    def _best(self) -> BestRoutes:
        return BestRoutes(self._sums)


class GPSInference(RouteInference):
    def __init__(self, sums: RouteSums, fixes: Fixes, std: float, spacing: float | None) -> None:
        """With no `spacing`, it is guessed from the fixes."""
        super().__init__(sums, len(fixes.starts) - 1)
        self._fixes = fixes
        self._matchable = matchable(sums.network, fixes, std)
        self._trips = GPSTrips(self._matchable, sums, std, spacing or typical_spacing(self._matchable))

    @property
    def left_out(self) -> pd.DataFrame:
        """A row for each trip, as in the fit's own `left_out`."""
        return left_out_frame(left_out_counts(self._fixes, self._matchable, self._trips, self._expected))

    def _logs(self) -> Floats:
        return self._trips.logs(np.flatnonzero(self._matchable.usable))

    def _path(self, trip: int) -> list[int]:
        return self._decoder.route(self._possible(trip), self._expected.of_pairs)

    def _use(self, trip: int) -> Floats:
        expected = self._trips.expect(np.array([self._possible(trip)]), self._detours, np.ones(len(self)))
        first = self._matchable.candidates.trip_starts[trip]
        origins = slice(*self._matchable.candidates.fix_starts[first : first + 2])
        return link_use(
            self._network, expected.turn_counts, self._matchable.links[origins], expected.of_links[origins]
        )

    def _possible(self, trip: int) -> int:
        if self.log_likelihood[trip] == -np.inf:
            raise ValueError(
                f"trip {trip} has no route: it has under two fixes near a link, or no road joins them"
            )
        return trip

    @cached
    def _decoder(self) -> Decoder:
        return Decoder(self._trips)

    @cached
    def _detours(self) -> Floats:
        possible = np.flatnonzero(self.log_likelihood > -np.inf)
        return self._trips.least_detours(possible, self.log_likelihood, np.full(len(self), DETOURS[1]), 1e-8)

    @cached
    def _expected(self) -> Expected:
        return self._trips.expect(
            np.flatnonzero(self.log_likelihood > -np.inf), self._detours, np.ones(len(self))
        )


def left_out_counts(fixes: Fixes, found: MatchableTrips, trips: GPSTrips, expected: Expected) -> Integers:
    lost = expected.trip_logs == -np.inf
    return np.column_stack(
        [np.diff(fixes.starts), found.waiting, found.off_map, trips.outliers(expected), lost]
    )


def left_out_frame(counts: Integers) -> pd.DataFrame:
    return pd.DataFrame(counts, columns=LEFT_OUT, copy=True).astype({"unconnected": bool}).rename_axis("trip")


def route_sums(model: RouteModel) -> RouteSums:
    return RouteSums(model.network, model.features.rewards(model.weights))
