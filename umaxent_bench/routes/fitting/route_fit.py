"""A fit to routes, and what it predicts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import read_sample_weight
from umaxent_bench.estimation.fit import Fit
from umaxent_bench.estimation.kinds import log_shares
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.terms import fitted
from umaxent_bench.kernels.types import Floats, Integers

from ..choice import BestRoutes, drawn_routes, link_use
from ..features import is_for_tasks, read_tables
from ..files import saving
from ..gps.candidates import matchable, typical_spacing
from ..inference import ExactTrips, GPSInference, Part, RouteInference, TripsByGPS, left_out_frame, likeliest
from ..model import RouteModel
from ..network.network import Network, checked_network
from ..sums import Pairs, RouteSums
from ..trips import GPS, checked_gps, listed_trips, read_fixes, read_routes, read_tasks

_KEPT_TASKS = 8  # Whose factors a fit keeps, once it has made them.


@dataclass(frozen=True, eq=False, repr=False)
class RouteFit(Fit[RouteModel]):
    """Fitted route preferences, on a network. It is frozen, and has the members of any fit.

    Origins and destinations are link ids: N of each, or one for all. With tasks, so is `task`.

    Attributes
    ----------
    weights
        (K,), or (kinds, K) in order of share.
    shares
        (kinds,), the share of the trips that each kind makes.
    reward
        (turns,), for each of `city.turns`; with several kinds, (turns, kinds). With tasks, a list of those.
    network
        The one that it applies to.
    gps
        The `GPS` in plain numbers, learned where they were unknown; or None.
    left_out
        After a fit to GPS, a DataFrame that counts what each trip lost.

    Examples
    --------
    >>> import pandas as pd
    >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]},
    ...                      index=["in", "fast", "slow", "out"])
    >>> city = ub.network(links)
    >>> trips = [["in", "fast", "out"]] * 3 + [["in", "slow", "out"]]
    >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
    >>> fit.flows("in", "out", 100).round().tolist(), fit.infer([["in", None, "out"]]).path(0)
    ([100.0, 75.0, 25.0, 100.0], ['in', 'fast', 'out'])
    >>> closed = ub.network(links.drop("fast"))
    >>> fit.on(closed, closed.turns[["minutes"]]).predict("in", "out")
    [['in', 'slow', 'out']]
    """

    _codec = Codec(saving.write, saving.read)

    @property
    def network(self) -> Network:
        return self._model.network

    @property
    def shares(self) -> Floats:
        return self._model.shares.copy()

    @property
    def reward(self) -> Any:
        of_kinds = (self._model.rewards(task) for task in range(len(self._model.tasks)))
        of_tasks = [kinds[0] if len(kinds) == 1 else np.column_stack(kinds) for kinds in of_kinds]
        return of_tasks if self._model.has_tasks else of_tasks[0]

    @property
    def gps(self) -> GPS | None:
        return self._model.gps

    @property
    def left_out(self) -> pd.DataFrame | None:
        """A row for each training trip, or None for exact routes.

        Of its `fixes`, it counts those thinned from a `waiting` car, those `off_map`, and `outliers`. A trip
        that is `unconnected` was not used at all.
        """
        return None if self._model.left_out is None else left_out_frame(self._model.left_out)

    def infer(self, trips: Any, gps: GPS | None = None, *, task: Any = None) -> RouteInference:
        """Score any trips, and find their routes. They are exact, or positions with `gps=fit.gps` or another.

        The result has `log_likelihood` (N,), `membership` (N, kinds), `path(i)` and `links(i)`. What `gps`
        leaves to be learned is taken from the fit.
        """
        listed, labels = listed_trips(trips)
        tasks = self._tasks(task, len(listed), labels)
        if gps is None:
            routes = read_routes(self.network, listed)
            parts = [
                Part(numbers, [ExactTrips(sums, routes.chosen(numbers)) for sums in kinds])
                for kinds, numbers in tasks
            ]
            return RouteInference(self.network, self.shares, parts, len(listed))
        known = {name: getattr(self.gps, name, None) for name in ("std", "spacing")}
        known |= {name: value for name, value in vars(checked_gps(gps)).items() if isinstance(value, float)}
        fixes = read_fixes(self.network, listed)
        if (std := known["std"]) is None:
            raise ValueError("gps needs its std as a number here, since this fit learned none")
        parts = []
        for kinds, numbers in tasks:
            own = fixes.chosen(numbers)
            found = matchable(self.network, own, std)
            spacing = known["spacing"] or typical_spacing(found)
            parts.append(Part(numbers, [TripsByGPS(sums, own, found, std, spacing) for sums in kinds]))
        return GPSInference(self.network, self.shares, parts, len(listed))

    def predict(self, origins: Any, destinations: Any, *, task: Any = None) -> list[list[Any]]:
        """Return the most probable route, as link ids, between each pair of ends.

        With kinds, it is the most probable of the kinds' own best routes.
        """
        firsts, lasts, labels = self._ends(origins, destinations)
        self._refuse_cut_off(firsts, lasts)
        routes: dict[int, Any] = {}
        for kinds, numbers in self._by_task(task, len(firsts), labels):
            ends = list(zip(firsts[numbers].tolist(), lasts[numbers].tolist(), strict=True))
            candidates = [
                [[first, *(best.route(first, last) if first != last else ())] for first, last in ends]
                for best in map(BestRoutes, kinds)
            ]
            routes.update(
                zip(
                    numbers.tolist(),
                    likeliest(kinds, log_shares(self.shares)[:, None], candidates),
                    strict=True,
                )
            )
        return [self.network.ids_of(routes[pair]) for pair in range(len(firsts))]

    def flows(self, origins: Any, destinations: Any, counts: Any = None, *, task: Any = None) -> pd.Series:
        """Return the expected trips on each link, by its id, if `counts` trips join each pair of ends."""
        firsts, lasts, labels = self._ends(origins, destinations)
        counts = np.full(len(firsts), 1 if counts is None else counts) if np.ndim(counts) == 0 else counts
        trips = read_sample_weight(counts, len(firsts), labels, "counts", may_be_zero=True)
        self._refuse_cut_off(firsts, lasts, trips > 0)
        in_turns = np.zeros(len(self.network.before))
        for kinds, numbers in self._by_task(task, len(firsts), labels):
            numbers = numbers[trips[numbers] > 0]
            pairs = Pairs(self.network, firsts[numbers], lasts[numbers])
            for share, sums in zip(self.shares, kinds, strict=True):
                in_turns += share * sums.solve(pairs, trips[numbers]).counts
        return pd.Series(
            link_use(self.network, in_turns, firsts, trips), self.network.ids, name="expected trips"
        )

    def values(self, origins: Any, destinations: Any, *, task: Any = None) -> Floats:
        """Return (N,) logsums: the log of the sum of exp(reward) over all routes; -inf where there is none.

        With kinds, it is the mean of theirs, by their shares.
        """
        firsts, lasts, labels = self._ends(origins, destinations)
        joined = self.network.connects(firsts, lasts)
        logs = np.where(joined, 0.0, -np.inf)
        for kinds, numbers in self._by_task(task, len(firsts), labels):
            numbers = numbers[joined[numbers]]
            pairs = Pairs(self.network, firsts[numbers], lasts[numbers])
            for share, sums in zip(self.shares, kinds, strict=True):
                logs[numbers] += share * sums.solve(pairs).logs
        return logs

    def simulate(self, origins: Any, destinations: Any, *, seed: int, task: Any = None) -> list[list[Any]]:
        """Draw a route, as link ids, between each pair of ends. Each trip draws its kind first."""
        firsts, lasts, labels = self._ends(origins, destinations)
        self._refuse_cut_off(firsts, lasts)
        seed = arrays.whole_number("seed", seed, least=0)
        # A stream that no trip's route uses.
        kind_of = np.random.default_rng([seed, 0, 1]).choice(len(self.shares), len(firsts), p=self.shares)
        routes: dict[int, Any] = {}
        for kinds, numbers in self._by_task(task, len(firsts), labels):
            for kind, sums in enumerate(kinds):
                own = numbers[kind_of[numbers] == kind]
                drawn = drawn_routes(sums, Pairs(self.network, firsts[own], lasts[own]), seed, own)
                routes.update(zip(own.tolist(), drawn, strict=True))
        return [self.network.ids_of(routes[pair]) for pair in range(len(firsts))]

    def on(self, city: Network, features: Any, *, labels: Any = None) -> "RouteFit":
        """Return the same weights and terms on another network, such as this one with a street closed.

        Effects that were given an array of labels keep those of the turns that they know, unless `labels` has
        the new network's under the term's name.
        """
        names = self._model.tasks[0].feature_names
        tables = [
            table.in_order_of(names, "features", "the fit")
            for table in read_tables(checked_network(city), features)
        ]
        terms = fitted.moved(self._model.terms, tables, labels)
        model = self._model._replace(tasks=tables, has_tasks=is_for_tasks(city, features), terms=terms)
        try:
            for task in range(len(tables)):
                model.sums(task)
        except arrays.DivergenceError as error:
            raise ValueError(f"city: under this fit's weights, {error}") from None
        return RouteFit(self._record._replace(labels=None, terms=terms), model, self._training)

    def __repr__(self) -> str:
        if self._model.left_out is None:
            return super().__repr__()
        fixes, waiting, off_map, outliers, unconnected = self._model.left_out.sum(axis=0).tolist()
        return (
            f"{super().__repr__()}\nleft out, of {fixes:,} fixes: {waiting:,} waiting, {off_map:,} off "
            f"the map, "
            f"{outliers:,} outliers; and {unconnected:,} of {len(self._model.left_out):,} trips, as "
            f"unconnected"
        )

    @cached
    def _kept_sums(self) -> dict[int, list[RouteSums]]:
        return {}

    def _tasks(self, task: Any, size: int, labels: Any) -> Iterator[tuple[list[RouteSums], Any]]:
        """For each task that is named, yield each kind's sums and the trips' numbers, or None for all."""
        for number, numbers in read_tasks(task, size, labels, len(self._model.tasks), self._model.has_tasks):
            kinds = self._kept_sums.get(number) or self._model.sums(number)
            if number < _KEPT_TASKS:
                self._kept_sums[number] = kinds
            yield kinds, numbers

    def _by_task(self, task: Any, size: int, labels: Any) -> Iterator[tuple[list[RouteSums], Integers]]:
        for kinds, numbers in self._tasks(task, size, labels) if size else ():
            yield kinds, np.arange(size) if numbers is None else numbers

    def _ends(self, origins: Any, destinations: Any) -> tuple[Integers, Integers, Any]:
        """Return the origins, the destinations, and the pairs' labels or None."""
        if (
            arrays.is_pandas(origins)
            and arrays.is_pandas(destinations)
            and not origins.index.equals(destinations.index)
        ):
            destinations = arrays.aligned("destinations", destinations, origins.index.tolist(), "origins")
        firsts = self.network.codes("origins", origins)
        lasts = self.network.codes("destinations", destinations)
        if len(firsts) != len(lasts) and 1 not in (len(firsts), len(lasts)):
            raise ValueError(f"origins has {len(firsts)} links, but destinations has {len(lasts)}")
        size = max(len(firsts), len(lasts)) * (min(len(firsts), len(lasts)) > 0)
        return (
            np.resize(firsts, size),
            np.resize(lasts, size),
            origins.index if arrays.is_pandas(origins) else None,
        )

    def _refuse_cut_off(self, firsts: Integers, lasts: Integers, wanted: Any = True) -> None:
        cut_off = wanted & ~self.network.connects(firsts, lasts)
        if cut_off.any():
            pair = int(cut_off.argmax())
            origin, destination = self.network.ids_of([firsts[pair], lasts[pair]])
            raise ValueError(
                f"no route leads from origins[{pair}], link {origin!r}, to destinations[{pair}], link "
                f"{destination!r}; {cut_off.sum():,} pairs have none. Keep those whose values() are finite"
            )
