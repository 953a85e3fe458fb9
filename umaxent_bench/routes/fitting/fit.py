"""Route choice: what drivers prefer, from their exact routes or from raw GPS."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from umaxent_bench.core.inputs import Fixed, Matrix, PerTrack, PriorStd
from umaxent_bench.core.labels import read_sample_weight
from umaxent_bench.estimation.arguments import checked_settings, read_parameters
from umaxent_bench.estimation.fit import Init, starting_point
from umaxent_bench.estimation.model.kinds import ONE_KIND, read_kinds
from umaxent_bench.estimation.pool import Pool
from umaxent_bench.estimation.problem import Callback
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import Terms, bind
from umaxent_bench.kernels.types import Floats, Integers

from ..exact import ExactRoutes
from ..features import is_for_tasks, read_tables
from ..gps.fixes import read_fixes
from ..gps.losses import WHERE_TO_LOOK, counts_of_faults, worth_a_warning
from ..gps.sensor import GPS, checked_gps
from ..network.network import Network, checked_network
from ..trips import Routes, TripList, listed_trips, read_routes, read_tasks
from .data import RouteData
from .gps_problem import GPSProblem, Sensing
from .likelihood import SeenRoutes, Trips
from .problem import ROUNDING, RouteProblem
from .rounds import match_until_settled, settle_routes
from .route_fit import RouteFit


def fit_routes(
    city: Network,
    features: Matrix | Sequence[Matrix],
    trips: TripList,
    gps: GPS | None = None,
    *,
    prior_std: PriorStd,
    terms: Terms = None,
    kinds: int | None = None,
    strays: bool | None = None,
    task: PerTrack | None = None,
    fixed: Fixed = None,
    sample_weight: PerTrack | None = None,
    init: Init = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    callback: Callback | None = None,
    restarts: int = 0,
    seed: int = 0,
) -> RouteFit:
    """Fit what drivers prefer: a route's probability, given its ends, goes as exp(the reward of its turns).

    This is maximum entropy IRL on a network, which transport research calls recursive logit. It needs no
    starting point.

    Parameters
    ----------
    city : Network
        From `network`.
    features
        A DataFrame or a (turns, K) array, dense or sparse, with a row for each of `city.turns`. Or a list of
        them, the tasks, such as peak and off-peak, which share one set of weights.
    trips : list or dict
        A list, or a dict whose keys every result then uses. Each is a route of link ids or of node ids, in
        which None stands for any stretch that was not seen. With `gps`, each is a frame of fixes with `x` and
        `y`, `lon` and `lat`, or points, and a `time`; or (fixes, 2) positions in the nodes' coordinates.
    gps : GPS, optional
        The sensor. The fit sums over every route that the fixes allow, with no map matching first.
    terms : dict, optional
        A dict of named `Effects` and `Smooth` terms, which are added to the linear reward.
    kinds : int
        How many hidden kinds of driver there are. Each has its own weights, and shares any term that is not
        `per_kind`.
    strays : bool
        Whether some trips may have no destination, as when a taxi cruises. Their share is learned, and they
        do not move the weights. By default there are strays with `gps`, and none among exact routes.
    task : (N,) array, optional
        (N,), the number of each trip's table of features.
    seed : int
        The same seed gives the same result.
    prior_std, fixed, sample_weight, init, tol, max_iter, callback, restarts
        As for `fit_irl`.

    Returns
    -------
    RouteFit
        Its `left_out` says what each trip lost, and how probably it is a stray.

    References
    ----------
    Fosgerau, Frejinger and Karlström (2013). A link based network route choice model with unrestricted
    choice set. Transportation Research Part B, 56.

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
    tables = read_tables(checked_network(city), features)
    has_tasks = is_for_tasks(city, features)
    listed = listed_trips(trips)
    size = len(listed.trips)
    sample_weights = read_sample_weight(sample_weight, size, listed.labels)
    sample_weights = sample_weights if len(sample_weights) else np.ones(size)
    tasks = read_tasks(task, size, listed.labels, len(tables), has_tasks)
    hidden = ONE_KIND if kinds is None else read_kinds(kinds)
    if not isinstance(strays, bool | np.bool_ | None):
        raise ValueError(f"strays must be True, False or None, not {strays!r}")
    strays = gps is not None if strays is None else bool(strays)
    n = float(sample_weights.sum())
    parts: Sequence[Trips]
    if gps is None:
        routes, faults = read_routes(city, listed)
        parts = _seen_routes(city, routes, sample_weights * (np.diff(routes.starts) > 0), tasks)
    else:
        sensing = Sensing.begun(gps, read_fixes(city, listed, checked_gps(gps).guess), sample_weights, tasks)
        parts = sensing.first_parts(city, hidden.number)
    data = RouteData(tables, parts, hidden.number, n)
    pool = Pool(tables, data.tasks(), n, hidden, () if terms is None else bind(terms, tables, hidden))
    parameters = read_parameters(pool, np.max([table.ranges for table in tables], axis=0), prior_std, fixed)
    settings = checked_settings("likelihood", tol, max_iter, prior_std, parameters, ROUNDING)
    common = pool, parameters, settings, data, has_tasks, listed.labels, strays
    problem = RouteProblem(*common) if gps is None else GPSProblem(*common, sensing=sensing)

    start = starting_point(init, problem)
    if start is not None:
        start = start._replace(x=problem.improved_start(start.x))
    check = settle_routes if gps is None else match_until_settled
    record, model, training = search(problem, start, restarts, seed, callback, check)
    if gps is None and (strays or faults.summary):
        model = model._replace(left_out=counts_of_faults(faults))
    if losses := faults.summary if gps is None else worth_a_warning(model.left_out, listed):
        warnings.warn(losses + WHERE_TO_LOOK, stacklevel=2)
    return RouteFit(record, model._replace(trip_ids=listed.ids), training)


def _seen_routes(
    city: Network, routes: Routes, sample_weights: Floats, tasks: list[tuple[int, Integers | None]]
) -> list[SeenRoutes]:
    parts = [
        SeenRoutes(
            task,
            numbers,
            sample_weights if numbers is None else sample_weights[numbers],
            ExactRoutes(city, routes.chosen(numbers)),
        )
        for task, numbers in tasks
    ]
    if not any(counts.any() for part in parts for counts in part.routes.weighted(part.sample_weights)[:2]):
        raise ValueError("trips: no route has a link between its two ends that was seen, so there is no data")
    return parts
