"""Route choice: what drivers prefer, from their exact routes or from raw GPS."""

import warnings
from typing import Any

import numpy as np

from umaxent_bench.core.labels import read_sample_weight
from umaxent_bench.estimation.fit import starting_point
from umaxent_bench.estimation.kinds import ONE_KIND, read_kinds
from umaxent_bench.estimation.parameters import read_parameters
from umaxent_bench.estimation.pool import Pool
from umaxent_bench.estimation.problem import Callback, checked_settings
from umaxent_bench.estimation.search import Start, first_point, search
from umaxent_bench.estimation.terms.contract import bind
from umaxent_bench.kernels.types import Floats

from ..exact import ExactRoutes
from ..features import is_for_tasks, read_tables
from ..network.network import Network, checked_network
from ..trips import GPS, Routes, checked_gps, listed_trips, read_fixes, read_routes, read_tasks
from .barriers import MARGIN
from .gps_problem import GPSProblem, check_matching, losses_worth_a_warning, matched_parts, without_lost_trips
from .likelihood import SeenRoutes
from .problem import ROUNDING, RouteProblem, keep_feasible, tasks_of
from .route_fit import RouteFit


def fit_routes(
    city: Network,
    features: Any,
    trips: Any,
    gps: GPS | None = None,
    *,
    prior_std: Any,
    terms: Any = None,
    kinds: int | None = None,
    task: Any = None,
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
        A DataFrame or a (turns, K) array, dense or sparse, with a row for each of `city.turns`. Or a list of
        them, the tasks, such as peak and off-peak, which share one set of weights.
    trips
        A list of routes, each a sequence of link ids in which None stands for any stretch that was not
        seen. With `gps`, a list of (fixes, 2) positions in the nodes' coordinates, in order of time.
    gps
        The sensor. The fit sums over every route that could have given the fixes, with no map matching.
    terms
        A dict of named `Effects` and `Smooth` terms, which are added to the linear reward.
    kinds
        How many hidden kinds of driver there are. Each has its own weights, and shares any term that is not
        `per_kind`.
    task
        (N,), the number of each trip's table of features.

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
    listed, labels = listed_trips(trips)
    sample_weights = read_sample_weight(sample_weight, len(listed), labels)
    sample_weights = sample_weights if len(sample_weights) else np.ones(len(listed))
    tasks = read_tasks(task, len(listed), labels, len(tables), has_tasks)
    hidden = ONE_KIND if kinds is None else read_kinds(kinds)
    bound_terms = () if terms is None else bind(terms, tables, hidden)
    parts: list[Any]
    if gps is None:
        parts = _seen_routes(city, read_routes(city, listed), sample_weights, tasks)
        learned = []
    else:
        parts = matched_parts(city, read_fixes(city, listed), checked_gps(gps), sample_weights, tasks)
        learned = [metres.learned for metres in (parts[0].std, parts[0].spacing) if metres.learned]
    n = float(sample_weights.sum())
    pool = Pool(tables, tasks_of(parts, tables, MARGIN, n, hidden.number), n, hidden, bound_terms)
    parameters = read_parameters(
        pool, np.max([table.ranges for table in tables], axis=0), prior_std, fixed, learned
    )
    settings = checked_settings("likelihood", tol, max_iter, prior_std, parameters, ROUNDING)
    problem = (RouteProblem if gps is None else GPSProblem)(
        pool, parameters, settings, tables, has_tasks, parts, labels
    )

    start = starting_point(init, problem)
    start = (
        Start(first_point(problem, seed))
        if start is None
        else start._replace(x=problem.improved_start(start.x))
    )
    if not isinstance(problem, GPSProblem):
        return RouteFit(*search(problem, start, restarts, seed, callback, keep_feasible))
    record, model, training = search(
        without_lost_trips(problem, start.x), start, restarts, seed, callback, check_matching
    )
    if losses := losses_worth_a_warning(model.left_out, gps is not None and gps.spacing is not None):
        warnings.warn(losses, stacklevel=2)
    return RouteFit(record, model, training)


def _seen_routes(
    city: Network, routes: Routes, sample_weights: Floats, tasks: list[tuple[int, Any]]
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
