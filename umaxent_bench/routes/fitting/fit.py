"""Route choice: what drivers prefer, from their exact routes or from raw GPS."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import order_of, read_sample_weight
from umaxent_bench.estimation.estimation import Callback, Units
from umaxent_bench.estimation.fit import Fit, starting_point
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.search import search
from umaxent_bench.kernels.types import Floats, Integers

from ..choice import drawn_routes, link_use
from ..files import saving as saved_routes
from ..inference import ExactInference, GPSInference, RouteInference, left_out_frame, route_sums
from ..network.network import Network, checked_network
from ..sums import Pairs, RouteSums
from ..trips import GPS, RouteModel, listed_trips, read_fixes, read_routes, read_turn_features
from .gps_likelihood import GPSEstimation, losses_worth_a_warning
from .likelihood import ExactEstimation, Options, RouteEstimation


@dataclass(frozen=True, eq=False, repr=False)
class RouteFit(Fit[RouteModel]):
    """Fitted route preferences, on a network. It is frozen, and has the members of any fit.

    Origins and destinations are link ids: N of each, or one for all.

    Attributes
    ----------
    weights
        (K,).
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
    >>> fit.on(closed, closed.turns[["minutes"]]).simulate("in", "out", seed=0)
    [['in', 'slow', 'out']]
    """

    _codec = Codec(saved_routes.write, saved_routes.read)

    @property
    def network(self) -> Network:
        return self._model.network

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

    def infer(self, trips: Any, gps: GPS | None = None) -> RouteInference:
        """Score any trips, and find their routes. They are exact, or positions with `gps=fit.gps` or another.

        The result has `log_likelihood` (N,), `path(i)` and `links(i)`. What `gps` leaves to be learned is
        taken from the fit.
        """
        listed, _ = listed_trips(trips)
        if gps is None:
            return ExactInference(self._sums, read_routes(self.network, listed))
        known = {name: getattr(self.gps, name, None) for name in ("std", "spacing")}
        known |= {name: value for name, value in vars(_checked_gps(gps)).items() if isinstance(value, float)}
        fixes = read_fixes(self.network, listed)
        if known["std"] is None:
            raise ValueError("gps needs its std as a number here, since this fit learned none")
        return GPSInference(self._sums, fixes, known["std"], known["spacing"])

    def flows(self, origins: Any, destinations: Any, counts: Any = None) -> pd.Series:
        """Return the expected trips on each link, by its id, if `counts` trips join each pair of ends."""
        firsts, lasts = self._ends(origins, destinations)
        labels = origins.index if arrays.is_pandas(origins) else None
        counts = np.full(len(firsts), 1 if counts is None else counts) if np.ndim(counts) == 0 else counts
        trips = read_sample_weight(counts, len(firsts), labels, "counts", may_be_zero=True)
        in_turns = self._sums.solve(self._pairs(firsts, lasts, trips > 0), trips[trips > 0]).counts
        return pd.Series(
            link_use(self.network, in_turns, firsts, trips), self.network.ids, name="expected trips"
        )

    def values(self, origins: Any, destinations: Any) -> Floats:
        """Return (N,) logsums: the log of the sum of exp(reward) over all routes; -inf where there is
        none.
        """
        firsts, lasts = self._ends(origins, destinations)
        joined = self.network.connects(firsts, lasts)
        logs = np.full(len(firsts), -np.inf)
        logs[joined] = self._sums.solve(Pairs(self.network, firsts[joined], lasts[joined])).logs
        return logs

    def simulate(self, origins: Any, destinations: Any, *, seed: int) -> list[list[Any]]:
        """Draw a route, as link ids, between each pair of ends."""
        firsts, lasts = self._ends(origins, destinations)
        pairs = self._pairs(firsts, lasts, np.ones(len(firsts), bool))
        seed = arrays.whole_number("seed", seed, least=0)
        return [self.network.ids_of(route) for route in drawn_routes(self._sums, pairs, seed)]

    def on(self, city: Network, features: Any) -> "RouteFit":
        """Return the same weights on another network, such as this one with a street closed."""
        table = read_turn_features(checked_network(city), features)
        names = self._model.features.names
        if (order := order_of(table.names, names, "features", "the fit")) is not None:
            table = table._replace(values=table.values[order])
        model = self._model._replace(network=city, features=table._replace(names=names))
        try:
            route_sums(model)
        except arrays.DivergenceError as error:
            raise ValueError(f"city: under this fit's weights, {error}") from None
        return RouteFit(self._record._replace(labels=None), model, self._training)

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
    def _sums(self) -> RouteSums:
        return route_sums(self._model)

    def _ends(self, origins: Any, destinations: Any) -> tuple[Integers, Integers]:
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
        return np.resize(firsts, size), np.resize(lasts, size)

    def _pairs(self, firsts: Integers, lasts: Integers, wanted: Any) -> Pairs:
        cut_off = wanted & ~self.network.connects(firsts, lasts)
        if cut_off.any():
            pair = int(cut_off.argmax())
            origin, destination = self.network.ids_of([firsts[pair], lasts[pair]])
            raise ValueError(
                f"no route leads from origins[{pair}], link {origin!r}, to destinations[{pair}], link "
                f"{destination!r}; {cut_off.sum():,} pairs have none. Keep those whose values() are finite"
            )
        return Pairs(self.network, firsts[wanted], lasts[wanted])


def _checked_gps(gps: object) -> GPS:
    if not isinstance(gps, GPS):
        raise ValueError(f"gps must be a GPS(std), or None for exact routes, not {type(gps).__name__}")
    return gps


def fit_routes(
    city: Network,
    features: Any,
    trips: Any,
    gps: GPS | None = None,
    *,
    prior_std: Any,
    fixed: Any = None,
    sample_weight: Any = None,
    init: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    callback: Callback | None = None,
    restarts: int = 0,
    seed: int = 0,
) -> RouteFit:
    """Fit what drivers prefer: a route's chance, given its ends, goes as exp(the reward of its turns).

    This is maximum entropy IRL on a network, which transport research calls recursive logit. It needs no
    starting point. The arguments that are not listed are those of `fit_irl`.

    Parameters
    ----------
    city
        From `network`.
    features
        A DataFrame or a (turns, K) array, with a row for each of `city.turns`.
    trips
        A list of routes, each a sequence of link ids in which None stands for any stretch that was not
        seen. With `gps`, a list of (fixes, 2) positions in the nodes' coordinates, in order of time.
    gps
        The sensor. The fit sums over every route that could have given the fixes, with no map matching.

    Examples
    --------
    Three drivers in four take the way that is a minute quicker:

    >>> import pandas as pd
    >>> links = pd.DataFrame({"source": list("sbbc"), "target": list("bcct"), "minutes": [1, 2, 3, 1]})
    >>> city = ub.network(links)
    >>> trips = [[0, 1, 3]] * 3 + [[0, 2, 3]]
    >>> ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None).weights.round(2)
    array([-1.1])
    """
    table = read_turn_features(checked_network(city), features)
    listed, labels = listed_trips(trips)
    weights = read_sample_weight(sample_weight, len(listed), labels)
    units = Units(weights if len(weights) else np.ones(len(listed)), labels)
    options = Options(prior_std, fixed, tol, max_iter)
    estimation: RouteEstimation
    if gps is None:
        estimation = ExactEstimation(city, table, read_routes(city, listed), units, options)
    else:
        estimation = GPSEstimation(city, table, read_fixes(city, listed), _checked_gps(gps), units, options)
    start = starting_point(init, estimation.parameters)
    start = estimation.first_point(seed) if start is None else estimation.improved_start(start)
    if isinstance(estimation, GPSEstimation):
        estimation = estimation.without_lost_trips(start)
    record, model, training = search(estimation, start, restarts, seed, callback)
    if gps is not None and (losses := losses_worth_a_warning(model.left_out, gps.spacing is not None)):
        warnings.warn(losses, stacklevel=2)
    return RouteFit(record, model, training)
