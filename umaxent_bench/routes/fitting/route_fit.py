"""A fit to routes, and what it predicts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import one_each, read_sample_weight
from umaxent_bench.estimation.diagnostics import Groups
from umaxent_bench.estimation.fit import Fit
from umaxent_bench.estimation.kinds import log_shares
from umaxent_bench.estimation.reward_errors import Reference
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.terms import fitted
from umaxent_bench.kernels.types import Floats, Integers

from ..checking import check_table
from ..choice import BestRoutes, drawn_routes, link_use
from ..features import TurnFeatures, is_for_tasks, read_tables
from ..files import saving
from ..gps.fixes import read_fixes
from ..gps.lattices import Lattices
from ..gps.losses import in_words, left_out_frame
from ..gps.sensor import GPS, FittedGPS, checked_gps, radius_of, sensor_for
from ..gps.tidying import tidied
from ..inference import ExactTrips, GPSInference, Part, RouteInference, TripsByGPS, likeliest
from ..model import RouteModel
from ..network.network import Network, checked_network
from ..sums import Pairs, RouteSums
from ..trips import Listed, listed_trips, read_routes, read_tasks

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
        The `GPS`, with all that was learned of it; or None.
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
    _ignores_a_constant = False  # It would be paid at every turn.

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

        Of its `fixes`, it counts those thinned as `waiting`, those at a `repeated` time, those `off_map`, and
        `outliers`. It was used in one piece more than it has `breaks`, unless it is `unconnected`.
        """
        counts = self._model.left_out
        return None if counts is None else left_out_frame(counts, self._model.trip_ids)

    def infer(self, trips: Any, gps: GPS | None = None, *, task: Any = None) -> RouteInference:
        """Score any trips, given as to `fit_routes`, and find their routes.

        The result has `log_likelihood` (N,), `membership` (N, kinds), `path(trip)`, `links(trip)` and
        `to_frame()`. Fixes are read through the fit's own `gps`, or take from it what another leaves open.
        """
        listed = listed_trips(trips)
        tasks = self._tasks(task, len(listed.trips), listed.labels)
        if gps is not None or (self.gps is not None and _are_fixes(listed)):
            return self._follow(listed, checked_gps(gps or self.gps), list(tasks))
        routes = read_routes(self.network, listed)
        parts = [
            Part(numbers, [ExactTrips(sums, routes.chosen(numbers)) for sums in kinds])
            for kinds, numbers in tasks
        ]
        return RouteInference(self.network, self.shares, parts, listed)

    def reward_errors(
        self, reference: Reference = None, *, kind: str = "auto", groups: Groups = None
    ) -> Floats | list[Floats]:
        """Return the standard errors of `reward`, terms included.

        Parameters
        ----------
        reference
            The position of a turn in `city.turns`, whose reward is then subtracted from every other's.
        kind, groups
            As for `covariance`.

        Returns
        -------
        array
            In the shape of `reward`. Past 2,000 coefficients of terms they are estimated, to about 7%.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 75 + [[0, 2, 3]] * 25
        >>> ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None).reward_errors().round(2)
        array([0.46, 0.69, 0.23, 0.23])
        """
        errors = self._errors(kind, groups)
        of_tasks = []
        for table in self._model.tasks:
            kinds = [
                errors.of_reward(table, table.reward, k, reference, False) for k in range(len(self.shares))
            ]
            of_tasks.append(kinds[0] if len(kinds) == 1 else np.column_stack(kinds))
        return of_tasks if self._model.has_tasks else of_tasks[0]

    def check(self, trips: Any, gps: GPS | None = None, *, task: Any = None, seed: int = 0) -> pd.DataFrame:
        """Return a table of how well the fit explains these trips, which are best held out from it.

        `log-likelihood` is the mean for a trip. `route error` is the length that the route predicted from a
        trip's ends wrongly adds or misses, as a share of its own. The model's `mean length` and `share with a
        loop` are of routes simulated between those ends. For fixes, the routes `seen` are the fit's own
        matches.
        """
        seen = self.infer(trips, gps, task=task)
        of_trips = [seen.pieces(number) for number in range(len(seen))]
        routes = [piece for pieces in of_trips for piece in pieces]
        if not routes:
            raise ValueError("trips: none has two fixes that a road joins, so there is nothing to check")
        if np.ndim(task) or isinstance(task, Mapping):
            task = one_each("task", task, len(seen), listed_trips(trips).labels).repeat(
                list(map(len, of_trips))
            )
        ends = [self.network.ids_of([route[end] for route in routes]) for end in (0, -1)]
        predicted, simulated = (
            [self.network.codes("route", route) for route in found]
            for found in (self.predict(*ends, task=task), self.simulate(*ends, seed=seed, task=task))
        )
        return check_table(self.network, np.asarray(seen.log_likelihood), routes, predicted, simulated)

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
        trips = np.empty(0)
        if len(firsts) or len(counts):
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
        lines = [super().__repr__(), in_words(self._model.left_out)]
        if isinstance(self.gps, FittedGPS) and self.gps.sensor is not None:
            half, most = (radius_of(self.gps.sensor, share) for share in (0.5, 0.99))
            lines.insert(
                1, f"GPS: half of the fixes err by under {half:.3g} m, and 99% by under {most:.3g} m"
            )
        return "\n".join(lines)

    def _domains(self) -> Sequence[TurnFeatures]:
        return self._model.tasks

    def _follow(self, listed: Listed, gps: GPS, tasks: list[tuple[list[RouteSums], Any]]) -> GPSInference:
        known = self.gps or GPS()
        fixes = read_fixes(self.network, listed, gps.guess or known.guess)
        alike = np.ones(len(listed.trips))
        sensor = sensor_for(gps, known, fixes.distances, alike[fixes.trip_of])
        spacing = gps.spacing or known.spacing
        cut, sensor = tidied(fixes, sensor, alike, spacing)
        whole = tidied(fixes, sensor, alike, spacing, cuts_at_stops=False)[0] if cut.stops else cut

        def build(sums: RouteSums, numbers: Integers | None, cuts_at_stops: bool) -> Lattices:
            return Lattices.built(sums, cut if cuts_at_stops else whole, sensor, numbers)

        parts = [
            Part(
                numbers,
                [TripsByGPS(sums, numbers, partial(build, sums, numbers), cut.stops) for sums in kinds],
            )
            for kinds, numbers in tasks
        ]
        return GPSInference(self.network, self.shares, parts, listed)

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
            and 1 not in (len(origins), len(destinations))
            and not origins.index.equals(destinations.index)
        ):
            destinations = arrays.aligned("destinations", destinations, origins.index.tolist(), "origins")
        firsts = self.network.codes("origins", origins)
        lasts = self.network.codes("destinations", destinations)
        if len(firsts) != len(lasts) and 1 not in (len(firsts), len(lasts)):
            raise ValueError(f"origins has {len(firsts)} links, but destinations has {len(lasts)}")
        size = max(len(firsts), len(lasts)) * (min(len(firsts), len(lasts)) > 0)
        labels = (
            ends.index for ends in (origins, destinations) if arrays.is_pandas(ends) and len(ends) == size
        )
        return np.resize(firsts, size), np.resize(lasts, size), next(labels, None)

    def _refuse_cut_off(self, firsts: Integers, lasts: Integers, wanted: Any = True) -> None:
        cut_off = wanted & ~self.network.connects(firsts, lasts)
        if cut_off.any():
            pair = int(cut_off.argmax())
            origin, destination = self.network.ids_of([firsts[pair], lasts[pair]])
            raise ValueError(
                f"no route leads from origins[{pair}], link {origin!r}, to destinations[{pair}], link "
                f"{destination!r}; {cut_off.sum():,} pairs have none. Keep those whose values() are finite"
            )


def _are_fixes(listed: Listed) -> bool:
    first: Any = next((trip for trip in listed.trips if hasattr(trip, "__len__") and len(trip)), ())
    if arrays.is_pandas(first):
        return bool(first.ndim == 2 or first.dtype.name == "geometry")
    step: Any = first[0] if isinstance(first, (list, tuple, np.ndarray)) and len(first) else None
    return np.shape(step) == (2,) and np.asarray(step).dtype.kind == "f"
