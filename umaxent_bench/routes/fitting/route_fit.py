"""A fit to routes, and what it predicts."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Matrix, PerTrack
from umaxent_bench.core.labels import read_sample_weight
from umaxent_bench.estimation.fit import Fit
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.terms import fitted
from umaxent_bench.estimation.uncertainty.diagnostics import Groups
from umaxent_bench.estimation.uncertainty.reward_errors import Reference
from umaxent_bench.kernels.types import Floats, Integers

from .. import forecasts
from ..checking import check_table
from ..demand import Demand, Places, first_link_rewards, read_demand
from ..features import TurnFeatures, is_for_tasks, read_tables
from ..files import saving
from ..gps.fixes import read_fixes
from ..gps.lattices import Lattices
from ..gps.losses import counts_of_faults, in_words, left_out_frame
from ..gps.sensor import GPS, FittedGPS, checked_gps, radius_of, sensor_for
from ..gps.tidying import tidied
from ..inference import ExactTrips, GPSInference, InferredTrips, RouteInference, TripsByGPS
from ..loops import refuse_cheap_loops
from ..model import RouteModel
from ..network.network import Network, checked_network
from ..strays import Strays
from ..sums import RouteSums
from ..trips import Listed, TripList, listed_trips, read_routes, read_tasks

_KEPT_TASKS = 8  # A fit caches the factorisations of this many tasks.


@dataclass(frozen=True, eq=False, repr=False)
class RouteFit(Fit[RouteModel]):
    """Fitted route preferences, on a network. It is frozen, and has the members of any fit.

    Origins and destinations are link ids, or node ids with `between="nodes"`: N of each, or one for all. With
    tasks, so is `task`. Weights and forecasts describe the purposeful drivers; scores include any strays.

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
        A DataFrame that counts what each trip lost, with its probability of being a stray.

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
    _ignores_a_constant = False  # A constant would be paid at every turn, so it changes the probabilities.

    @property
    def network(self) -> Network:
        return self._model.network

    @property
    def shares(self) -> Floats:
        return self._model.shares.copy()

    @property
    def reward(self) -> pd.Series | Floats | Sequence[Floats]:
        of_kinds = (self._model.rewards(task) for task in range(len(self._model.tasks)))
        of_tasks = [kinds[0] if len(kinds) == 1 else np.column_stack(kinds) for kinds in of_kinds]
        return of_tasks if self._model.has_tasks else of_tasks[0]

    @property
    def gps(self) -> GPS | None:
        return self._model.gps

    @property
    def left_out(self) -> pd.DataFrame | None:
        """A row for each training trip; or None for exact routes with no strays and no fault.

        Of its `fixes`, it counts those thinned as `waiting`, those at a `repeated` time, those `off_map`, and
        `outliers`. It was used in one piece more than it has `breaks`, unless it is `unconnected`. `stray` is
        the probability that it had no destination. For exact routes, `off_map` counts unknown ids.
        """
        model = self._model
        if model.left_out is None:
            return None
        return left_out_frame(
            model.left_out, model.stray_probabilities, model.trip_ids, model.gps is not None
        )

    def infer(
        self, trips: TripList, gps: GPS | None = None, *, task: PerTrack | None = None
    ) -> RouteInference:
        """Score any trips, and find their routes.

        Parameters
        ----------
        trips : list or dict
            As for `fit_routes`.
        gps : GPS, optional
            Fixes are read through the fit's own sensor, or take from it what this one leaves open.
        task : (N,) array or int, optional
            The number of each table of features, if there are several.

        Returns
        -------
        RouteInference
            The score of each trip, and its routes on request.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> fit.infer([[0, None, 3]]).path(0)
        [0, 1, 3]
        """
        listed = listed_trips(trips)
        tasks = [
            (self._sums(number) + self._model.stray_sums(number), numbers)
            for number, numbers in self._tasks(task, len(listed.trips), listed.labels)
        ]
        if gps is not None or (self.gps is not None and _are_fixes(listed)):
            return self._follow(listed, checked_gps(gps or self.gps), tasks)
        routes, faults = read_routes(self.network, listed)
        if faults.summary:
            warnings.warn(faults.summary, stacklevel=2)
        parts = [
            InferredTrips(
                numbers,
                [
                    ExactTrips(sums, routes.chosen(numbers), self._strays_at(k))
                    for k, sums in enumerate(kinds)
                ],
            )
            for kinds, numbers in tasks
        ]
        return RouteInference(self._model, parts, listed, counts_of_faults(faults))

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

    def check(
        self, trips: TripList, gps: GPS | None = None, *, task: PerTrack | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Say how well the fit explains some trips, which are best held out from it.

        For fixes, the routes that count as seen are drawn from the posterior, and a map that breaks most
        of the trips is refused.

        Parameters
        ----------
        trips : list or dict
            As for `fit_routes`.
        gps : GPS, optional
            As for `infer`.
        task : (N,) array or int, optional
            The number of each table of features, if there are several.
        seed : int
            The same seed gives the same result.

        Returns
        -------
        DataFrame
            `log-likelihood` is the mean for a trip. `route error` is the length that the route predicted from
            a trip's ends wrongly adds or misses, as a share of its own. The model's `mean length` and `share
            with a loop` are of routes simulated between those ends, strays included.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> "route error" in fit.check(trips).to_string()
        True
        """
        seen = self.infer(trips, gps, task=task)
        task_of = np.zeros(len(seen), np.int64)
        for number, numbers in self._tasks(task, len(seen), listed_trips(trips).labels):
            task_of[slice(None) if numbers is None else numbers] = number
        return check_table(self._model, seen, task_of, arrays.whole_number("seed", seed, least=0))

    def predict(
        self, origins: Places, destinations: Places, *, task: PerTrack | None = None, between: str = "links"
    ) -> list[list[Hashable]]:
        """Return the most probable route, as link ids, between each pair of ends.

        With kinds, it is the most probable of the kinds' own best routes.

        Parameters
        ----------
        origins, destinations
            N ids of each, or one for all.
        task : (N,) array or int, optional
            The number of each table of features, if there are several.
        between : {"links", "nodes"}
            What the ids name.

        Returns
        -------
        list of list
            The link ids of each route.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> fit.predict([0], [3])
        [[0, 1, 3]]
        """
        demand = read_demand(self.network, origins, destinations, between)
        return forecasts.best_routes(demand, self.shares, self._by_task(task, demand))

    def flows(
        self,
        origins: Places,
        destinations: Places,
        counts: ArrayLike | None = None,
        *,
        task: PerTrack | None = None,
        between: str = "links",
    ) -> pd.Series:
        """Return the expected trips on each link.

        Parameters
        ----------
        origins, destinations
            N ids of each, or one for all.
        counts
            (N,) trips between each pair; by default, one.
        task : (N,) array, optional
            (N,) numbers of tables of features, or one for all.
        between : {"links", "nodes"}
            Whether the ids are of "links" or of "nodes".

        Returns
        -------
        Series
            By link id. Pairs that no route joins are left out with a warning, and `attrs["stranded"]` lists
            their positions, or their labels if they came in a Series.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city = ub.network(links)
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], [[0, 1, 3]] * 3 + [[0, 2, 3]], prior_std=None)
        >>> fit.flows("b", "t", 100, between="nodes").round().tolist()
        [0.0, 75.0, 25.0, 100.0]
        """
        demand = read_demand(self.network, origins, destinations, between)
        size = len(demand.firsts)
        counts = 1 if counts is None else counts
        counts = np.full(size, counts) if np.ndim(counts) == 0 else counts
        trips = np.empty(0)
        if size or np.size(counts):
            trips = read_sample_weight(counts, size, demand.labels, "counts", may_be_zero=True)
        return forecasts.link_flows(demand, self.shares, self._by_task(task, demand), trips)

    def values(
        self, origins: Places, destinations: Places, *, task: PerTrack | None = None, between: str = "links"
    ) -> Floats:
        """Return the logsum between each pair of ends: the log of the sum of exp(reward) over all routes.

        Between nodes, these make a skim, a table of how costly each journey is.

        Parameters
        ----------
        origins, destinations
            N ids of each, or one for all.
        task : (N,) array or int, optional
            The number of each table of features, if there are several.
        between : {"links", "nodes"}
            What the ids name.

        Returns
        -------
        (N,) array
            It is -inf where there is no route. With kinds, it is the mean of theirs, by their shares.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> fit.values([0], [3]).round(2)
        array([-3.01])
        """
        demand = read_demand(self.network, origins, destinations, between)
        return forecasts.logsums(demand, self.shares, self._by_task(task, demand))

    def simulate(
        self,
        origins: Places,
        destinations: Places,
        *,
        seed: int,
        task: PerTrack | None = None,
        between: str = "links",
    ) -> list[list[Hashable]]:
        """Draw a route, as link ids, between each pair of ends. Each trip draws its kind first.

        Parameters
        ----------
        origins, destinations
            N ids of each, or one for all.
        seed : int
            The same seed gives the same result.
        task : (N,) array or int, optional
            The number of each table of features, if there are several.
        between : {"links", "nodes"}
            What the ids name.

        Returns
        -------
        list of list
            The link ids of each route.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> [(route[0], route[-1]) for route in fit.simulate([0, 0], 3, seed=0)]
        [(0, 3), (0, 3)]
        """
        demand = read_demand(self.network, origins, destinations, between)
        seed = arrays.whole_number("seed", seed, least=0)
        return forecasts.random_routes(demand, self.shares, self._by_task(task, demand), seed)

    def on(
        self, city: Network, features: Matrix | Sequence[Matrix], *, labels: pd.Index | None = None
    ) -> RouteFit:
        """Return the same weights and terms on another network, such as this one with a street closed.

        Parameters
        ----------
        city : Network
            The other network.
        features : (turns, K) array or DataFrame
            The same features, for each of its turns.
        labels : dict, optional
            Effects that were given an array of labels keep those of the turns that they know. Under a term's
            name, this may have the new network's array, or None to leave that term behind.

        Returns
        -------
        RouteFit
            A new loop that costs almost nothing is refused.

        Examples
        --------
        >>> import pandas as pd
        >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
        >>> city, trips = ub.network(links), [[0, 1, 3]] * 3 + [[0, 2, 3]]
        >>> fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None)
        >>> closed = ub.network(links.drop(1))
        >>> fit.on(closed, closed.turns[["minutes"]]).predict([0], [3])
        [[0, 2, 3]]
        """
        names = self._model.tasks[0].feature_names
        tables = [
            table.in_order_of(names, "features", "the fit")
            for table in read_tables(checked_network(city), features)
        ]
        terms = fitted.moved(self._model.terms, self._model.tasks, tables, labels)
        model = self._model._replace(tasks=tables, has_tasks=is_for_tasks(city, features), terms=terms)
        try:
            for task in range(len(tables)):
                old = self._model.rewards(min(task, len(self._model.tasks) - 1))
                for sums, rewards in zip(model.sums(task), old, strict=True):
                    refuse_cheap_loops(sums, self.network, rewards)
        except arrays.DivergenceError as error:
            raise ValueError(f"city: under this fit's weights, {error}") from None
        return RouteFit(self._record._replace(labels=None, terms=terms), model, self._training)

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        if self._model.strays is not None:
            lines.append(f"strays: {self._model.strays.share:.1%} of the trips have no destination")
        if self._model.left_out is not None and self.gps is not None:
            lines.append(in_words(self._model.left_out))
        if isinstance(self.gps, FittedGPS) and self.gps.sensor is not None:
            half, most = (radius_of(self.gps.sensor, share) for share in (0.5, 0.99))
            lines.insert(
                1, f"GPS: half of the fixes err by under {half:.3g} m, and 99% by under {most:.3g} m"
            )
        return "\n".join(lines)

    def _domains(self) -> Sequence[TurnFeatures]:
        return self._model.tasks

    def _follow(
        self, listed: Listed, gps: GPS, tasks: list[tuple[list[RouteSums], Integers | None]]
    ) -> GPSInference:
        known = self.gps or GPS()
        fixes = read_fixes(self.network, listed, gps.guess or known.guess)
        alike = np.ones(len(listed.trips))
        sensor = sensor_for(gps, known, fixes.distances, alike[fixes.trip_of])
        spacing = gps.spacing or known.spacing
        cut, sensor = tidied(fixes, sensor, alike, spacing)
        whole = tidied(fixes, sensor, alike, spacing, cuts_at_stops=False)[0] if cut.stops else cut

        def build(sums: RouteSums, numbers: Integers | None, cuts_at_stops: bool) -> Lattices:
            return Lattices.built(sums, cut if cuts_at_stops else whole, sensor, numbers)

        parts = []
        for kinds, numbers in tasks:
            builders = [cache(partial(build, sums, numbers)) for sums in kinds[: len(self.shares)]]
            # As in the fit, strays are scored on lattices that were built for purposeful drivers.
            builders.append(builders[0])
            of_kinds = [
                TripsByGPS(sums, numbers, builders[place], cut.stops, self._strays_at(place))
                for place, sums in enumerate(kinds)
            ]
            parts.append(InferredTrips(numbers, of_kinds))
        return GPSInference(self._model, parts, listed)

    @cached
    def _kept_sums(self) -> dict[int, list[RouteSums]]:
        return {}

    def _strays_at(self, place: int) -> Strays | None:
        """In a list of each kind's sums, those of any strays come last."""
        return self._model.strays if place == len(self.shares) else None

    def _sums(self, task: int) -> list[RouteSums]:
        kinds = self._kept_sums.get(task) or self._model.sums(task)
        if task < _KEPT_TASKS:
            self._kept_sums[task] = kinds
        return kinds

    def _tasks(
        self, task: PerTrack | None, size: int, labels: pd.Index | None
    ) -> list[tuple[int, Integers | None]]:
        """Return each task that is named, with its trips' numbers, or None for all."""
        return read_tasks(task, size, labels, len(self._model.tasks), self._model.has_tasks)

    def _by_task(self, task: PerTrack | None, demand: Demand) -> Iterator[tuple[list[RouteSums], Integers]]:
        model, size = self._model, len(demand.firsts)
        for number, numbers in self._tasks(task, size, demand.labels) if size else ():
            if demand.network is self.network:
                kinds = self._sums(number)
            else:
                kinds = []
                for kind, rewards in enumerate(model.rewards(number)):
                    firsts = first_link_rewards(
                        model.tasks[number], model.weights[kind], model.terms, number, kind
                    )
                    kinds.append(RouteSums(demand.network, demand.with_connectors(rewards, firsts)))
            yield kinds, np.arange(size) if numbers is None else numbers


def _are_fixes(listed: Listed) -> bool:
    first: Any = next((trip for trip in listed.trips if hasattr(trip, "__len__") and len(trip)), ())
    if arrays.is_pandas(first):
        return bool(first.ndim == 2 or first.dtype.name == "geometry")
    step: Any = first[0] if isinstance(first, (list, tuple, np.ndarray)) and len(first) else None
    return np.shape(step) == (2,) and np.asarray(step).dtype.kind == "f"
