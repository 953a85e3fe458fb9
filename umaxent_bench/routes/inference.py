"""A fitted route model meets some trips: how likely each is, and which way it went."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Pandas
from umaxent_bench.estimation.model.kinds import log_shares, mixed
from umaxent_bench.kernels.types import Floats, Integers

from .choice import BestRoutes, link_use
from .exact import ExactRoutes
from .gps.lattices import LEFT_OUT, Lattices
from .gps.losses import left_out_frame, refuse_a_broken_map
from .kernels.lattice import Posterior
from .kernels.tidying import WILD
from .model import RouteModel
from .strays import Strays
from .sums import RouteSums
from .trips import BREAK, UNSEEN, Listed, Routes

_REASONS = "", "waiting", "off_map", "outliers", "repeated", "incomplete"  # By the code of a fix's status.


class InferredTrips(NamedTuple):
    """The trips of one task."""

    numbers: Integers | None  # Theirs among all the trips, unless they are all.
    # The same trips as `ExactTrips` or `TripsByGPS`: for each kind, and then for any strays.
    kinds: Sequence[Any]


class RouteInference:
    """What a route fit says of some trips.

    They go by their keys if they came in a dict, and arrays are then Series or frames. Otherwise they are
    numbered from 0 in the order given.

    Examples
    --------
    >>> import pandas as pd
    >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
    >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
    >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
    >>> seen = fit.infer([[0, None, 3]])
    >>> seen.log_likelihood.shape, seen.membership.shape
    ((1,), (1, 1))
    """

    def __init__(
        self, model: RouteModel, parts: Sequence[InferredTrips], listed: Listed, lost: Integers | None = None
    ) -> None:
        """`lost` counts the faults of exact routes."""
        self._network = model.network
        self._shares = model.shares
        self._log_shares = log_shares(model.shares_with_strays())[:, None]
        self._lost = lost
        self._parts = parts
        self._size = len(listed.trips)
        self._ids = listed.ids

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"RouteInference({len(self):,} trips)"

    @property
    def log_likelihood(self) -> Floats | Pandas:
        """(N,). For an exact route, given its first and last link; -inf for fixes that no route joins."""
        logs = self._mixed[0]
        return logs if self._ids is None else pd.Series(logs, self._ids, name="log_likelihood", copy=True)

    @property
    def membership(self) -> Floats | Pandas:
        """(N, kinds) probability that each trip is of each kind; NaN for one that has no route.

        A stray shows nothing of its driver's kind, so it has the kinds' shares.
        """
        of_kinds = self._mixed[1][: len(self._shares)] + self._shares[:, None] * self._stray_probabilities
        table = np.where(self._mixed[0] > -np.inf, of_kinds, np.nan).T
        return table if self._ids is None else pd.DataFrame(table, self._ids).rename_axis(columns="kind")

    @property
    def left_out(self) -> pd.DataFrame:
        """A row for each trip, as in the fit's own `left_out`."""
        assert self._lost is not None
        return left_out_frame(self._lost, self._stray_probabilities, self._ids, by_gps=False)

    def path(self, trip: Hashable) -> list[Hashable]:
        """Return the most probable route, as link ids. The pieces of a broken trip follow one another.

        Parameters
        ----------
        trip : key or int
            The trip's key, or its position if the trips came in a list.

        Returns
        -------
        list
            The link ids.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> seen = fit.infer([[0, None, 3]])
        >>> seen.path(0)
        [0, 1, 3]
        """
        pieces = self.pieces(self._number_of(trip))
        if not pieces:
            raise _no_route(trip)
        return self._network.ids_of(joined(pieces))

    def links(self, trip: Hashable) -> pd.Series:
        """Return the number of times that the trip is expected to have used each link, by link id.

        Parameters
        ----------
        trip : key or int
            The trip's key, or its position if the trips came in a list.

        Returns
        -------
        Series
            By link id.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> seen = fit.infer([[0, None, 3]])
        >>> seen.links(0).round(2).tolist()
        [1.0, 0.75, 0.25, 1.0]
        """
        number = self._number_of(trip)
        if self._mixed[0][number] == -np.inf:
            raise _no_route(trip)
        kinds, place = self._locate(number)
        shares = self._mixed[1][:, number]
        use = sum(share * kind.use(place) for kind, share in zip(kinds, shares, strict=True) if share > 0)
        return pd.Series(use, self._network.ids, name="expected use")

    def to_frame(self) -> pd.DataFrame:
        """Return every trip's `path` as rows of a table. One with no route has none.

        Returns
        -------
        DataFrame
            With the columns `trip`, `order` and `link`.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> seen = fit.infer([[0, None, 3]])
        >>> seen.to_frame()["link"].tolist()
        [0, 1, 3]
        """
        routes = Routes.of([joined(self.pieces(number)) for number in range(len(self))])
        owners = routes.owners
        return pd.DataFrame(
            {
                "trip": owners if self._ids is None else self._ids.to_flat_index().take(owners),
                "order": np.arange(len(owners)) - routes.starts[owners],
                "link": self._network.ids.to_flat_index().take(routes.links),
            }
        )

    def fixes(self) -> pd.DataFrame:
        """Return where each GPS fix lies on its trip's most probable route, from which to make travel times.

        Returns
        -------
        DataFrame
            A row for each fix, with its trip, its link, its distance along that and its time. A fix that was
            left out has the reason.

        Examples
        --------
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"x": [0, 200, 400], "y": 0}, list("abc"))
        >>> city = ub.network(pd.DataFrame({"source": list("ab"), "target": list("bc")}), nodes)
        >>> trip = pd.DataFrame({"x": [50, 150, 250, 350], "y": 5, "time": [0, 10, 20, 30]})
        >>> fit = ub.fit_routes(city, city.turns[["length"]], [trip], ub.GPS(5.0), prior_std=1)
        >>> fit.infer([trip]).fixes()["link"].tolist()
        [0, 0, 1, 1]
        """
        raise ValueError("these trips are exact routes, which have no fixes; use to_frame()")

    def pieces(self, number: int) -> list[Integers]:
        """For the package: the places of the links of each piece of the most probable route.

        :meta private:
        """
        kinds, place = self._locate(number)
        candidates = [[kind.path(place)] for kind in kinds]
        if not candidates[0][0]:
            return []
        route = np.array(likeliest([kind.sums for kind in kinds], self._log_shares, candidates)[0])
        return [piece[piece != BREAK] for piece in np.split(route, np.flatnonzero(route == BREAK))]

    def drawn_pieces(self, rng: np.random.Generator) -> list[list[Integers]]:
        """For the package: each trip's pieces, which for fixes are drawn from the posterior.

        :meta private:
        """
        return [self.pieces(number) for number in range(len(self))]

    @property
    def _stray_probabilities(self) -> Floats:
        return np.asarray(self._mixed[1][len(self._shares) :].sum(axis=0))

    def _number_of(self, trip: Hashable) -> int:
        if self._ids is not None:
            if trip not in self._numbers:
                raise ValueError(f"trip is {trip!r}, which is not one of the keys of trips")
            return self._numbers[trip]
        if (number := arrays.whole_number("trip", trip, least=0)) >= len(self):
            raise ValueError(f"trip is {trip}, but they are numbered 0 to {len(self) - 1}")
        return number

    def _locate(self, number: int) -> tuple[Sequence[Any], int]:
        numbers, kinds = next(part for part in self._parts if part.numbers is None or number in part.numbers)
        return kinds, int(number if numbers is None else np.searchsorted(numbers, number))

    @cached
    def _numbers(self) -> dict[Hashable, int]:
        return {} if self._ids is None else {key: number for number, key in enumerate(self._ids.tolist())}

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
        return left_out_frame(counts, self._stray_probabilities, self._ids, by_gps=True)

    def fixes(self) -> pd.DataFrame:
        """Return a row for each fix, with its place on its trip's most probable route.

        Returns
        -------
        DataFrame
            `trip`; `fix`, its position among that trip's fixes as given; `time`, in seconds, if it has one;
            `link`; `along`, the metres from that link's start; `x` and `y` of that place, in the nodes'
            coordinates; and `left_out`. That is "" for a fix that was matched, and otherwise the name of a
            column of `left_out`, or "incomplete" for one that lacks its place or its time.
        """
        fixes = self._parts[0].kinds[0].followed.tidied.fixes
        trip_of = fixes.trip_of
        statuses, links, along = (
            np.zeros_like(trip_of),
            np.full(len(trip_of), -1),
            np.full(len(trip_of), np.nan),
        )
        likeliest_kinds = self._mixed[1].argmax(axis=0)[trip_of]
        for numbers, kinds in self._parts:
            for number, kind in enumerate(kinds):
                own = (likeliest_kinds == number) & (numbers is None or np.isin(trip_of, numbers))
                if own.any():
                    statuses[own], links[own], along[own] = (values[own] for values in kind.matched_fixes())
        is_unconnected = (statuses == WILD) & (self._mixed[0][trip_of] == -np.inf)
        assert self._network.geometry is not None
        places = np.full((len(links), 2), np.nan)
        places[links >= 0] = self._network.geometry.places_along(links[links >= 0], along[links >= 0])
        table = pd.DataFrame(
            {
                "trip": trip_of if self._ids is None else self._ids.to_flat_index().take(trip_of),
                "fix": fixes.rows,
                "time": np.where(fixes.is_timed[trip_of], fixes.times, np.nan),
                "link": pd.Series(self._network.ids_of(links), dtype=object).where(links >= 0, None),
                "along": along,
                "x": places[:, 0],
                "y": places[:, 1],
                "left_out": np.where(is_unconnected, "unconnected", np.take(_REASONS, statuses)),
            }
        )
        return table.iloc[np.lexsort((fixes.rows, trip_of))].reset_index(drop=True)

    def drawn_pieces(self, rng: np.random.Generator) -> list[list[Integers]]:
        """The likeliest route has fewer loops and detours than a typical one, so it would not compare."""
        refuse_a_broken_map([[kind.followed for kind in kinds] for _, kinds in self._parts])
        kind_of = (self._mixed[1].cumsum(axis=0)[:-1] < rng.random(len(self))).sum(axis=0)
        pieces = dict[int, list[Integers]]()
        for numbers, kinds in self._parts:
            of_kinds = [kind.drawn_pieces(rng) for kind in kinds]
            own = range(len(self)) if numbers is None else numbers.tolist()
            pieces |= {number: of_kinds[kind_of[number]][number] for number in own}
        return [pieces[number] for number in range(len(self))]

    def pieces(self, number: int) -> list[Integers]:
        """With kinds, it is the likeliest kind's."""
        kinds, _ = self._locate(number)
        kind = kinds[int(self._mixed[1][:, number].argmax()) if len(kinds) > 1 else 0]
        return list(kind.best_pieces[number])


def joined(pieces: Sequence[Integers]) -> Integers:
    """A piece may begin on the link at which the one before it ended."""
    later = (own[int(own[0] == before[-1]) :] for before, own in pairwise(pieces))
    return np.concatenate([np.empty(0, np.int64), *pieces[:1], *later])


def _no_route(trip: Hashable) -> ValueError:
    return ValueError(f"trip {trip!r} has no route: it is empty, or has no two fixes that a road joins")


def likeliest(
    kinds: Sequence[RouteSums], log_shares: Floats, candidates: Sequence[Sequence[Sequence[int]]]
) -> Sequence[Sequence[int]]:
    """From each kind's route for each trip, choose the one that is the most probable under the mixture."""
    if len(kinds) == 1:
        return candidates[0]
    routes = ExactRoutes(kinds[0].network, Routes.of([route for own in candidates for route in own]))
    logs = mixed(np.array([routes.logs(sums) for sums in kinds]) + log_shares)[0]
    return [candidates[kind][trip] for trip, kind in enumerate(logs.reshape(len(kinds), -1).argmax(axis=0))]


class ExactTrips:
    def __init__(self, sums: RouteSums, routes: Routes, strays: Strays | None) -> None:
        """`strays` is given if the `sums` are theirs."""
        self._strays = strays
        self.sums = sums
        self._routes = routes

    @cached
    def logs(self) -> Floats:
        routes = ExactRoutes(self.sums.network, self._routes)
        logs = routes.logs(self.sums) + (
            self._strays.for_circling(self.sums, routes.use) if self._strays else 0.0
        )
        return np.where(np.diff(self._routes.starts) > 0, logs, -np.inf)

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
        firsts = route.links[route.piece_ends()[0]]
        return link_use(self.sums.network, counts, firsts, np.ones(len(firsts)))

    @cached
    def _best(self) -> BestRoutes:
        return BestRoutes(self.sums)


class TripsByGPS:
    """A trip is scored in pieces between its stops, but its route is found through them."""

    def __init__(
        self,
        sums: RouteSums,
        numbers: Integers | None,
        build: Callable[[bool], Lattices],
        stops: int,
        strays: Strays | None,
    ) -> None:
        """`build` takes whether to cut at the stops. `strays` is given if the `sums` are theirs."""
        self._strays = strays
        self._sums = sums
        self._own = slice(None) if numbers is None else numbers
        self._build = build
        self._has_stops = stops > 0

    @cached
    def logs(self) -> Floats:
        logs = self._scored.trip_logs(self._posterior)
        if self._strays:
            logs += self._strays.for_circling(self._sums, self._scored.use(self._posterior))
        return logs[self._own]

    @cached
    def best_pieces(self) -> list[list[Integers]]:
        return self.followed.pieces_along(self._best_edges)

    def drawn_pieces(self, rng: np.random.Generator) -> list[list[Integers]]:
        return self.followed.pieces_along(self.followed.drawn_edges(self._followed_posterior, rng))

    def matched_fixes(self) -> tuple[Integers, Integers, Floats]:
        return self.followed.matched_fixes(self._best_edges)

    @cached
    def _best_edges(self) -> Integers:
        return self.followed.best_edges(self._sums)

    def left_out(self) -> Integers:
        return self._scored.left_out(self._posterior)

    def use(self, trip: int) -> Floats:
        lattices = self.followed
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
    def followed(self) -> Lattices:
        return self._build(False) if self._has_stops else self._scored

    @cached
    def _followed_posterior(self) -> Posterior:
        return self.followed.posterior(self._sums) if self._has_stops else self._posterior
