"""How well a fit explains some trips."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers

from .choice import cheapest_route
from .demand import Demand
from .forecasts import best_routes, random_routes
from .inference import RouteInference, joined
from .model import RouteModel
from .network.network import Network

if TYPE_CHECKING:
    import pandas as pd

Routes = Sequence[list[int] | Integers]  # Each has the places of its links.


def link_lengths(network: Network) -> Floats:
    """In metres; or, with no geometry, by the links' `length`; or else 1 each."""
    if network.geometry is not None:
        return network.geometry.lengths
    links = network.links
    return np.asarray(links["length"], float) if "length" in links else np.ones(len(links))


def errors_of(
    lengths: Floats, found: Sequence[Integers | Sequence[int]], truths: Sequence[Integers | Sequence[int]]
) -> Floats:
    """Return Newson and Krumm's error: the length wrongly added or missed, over the true length."""
    errors = []
    for route, truth in zip(found, truths, strict=True):
        surplus = Counter(np.asarray(route).tolist())
        surplus.subtract(np.asarray(truth).tolist())
        errors.append(
            sum(abs(count) * lengths[link] for link, count in surplus.items()) / lengths[truth].sum()
        )
    return np.array(errors)


def cheapest_routes(
    network: Network, link_costs: Floats, firsts: Integers, lasts: Integers
) -> list[list[int]]:
    turns = network.rows_of(link_costs[network.after])
    return [
        [first, *(cheapest_route(turns, first, last) if first != last else ())]
        for first, last in zip(firsts, lasts, strict=True)
    ]


def check_table(model: RouteModel, seen: RouteInference, task_of: Integers, seed: int) -> "pd.DataFrame":
    """Each trip is scored whole, from its first link to its last, however many pieces it is in."""
    import pandas as pd

    network, logs = model.network, np.asarray(seen.log_likelihood)
    lengths = link_lengths(network)
    best, drawn = (
        {number: joined(own) for number, own in enumerate(pieces) if own}
        for pieces in (
            map(seen.pieces, range(len(seen))),
            seen.drawn_pieces(np.random.default_rng([seed, 1])),
        )
    )
    if not best:
        raise ValueError("trips: none has two fixes that a road joins, so there is nothing to check")

    def between_ends(
        routes: dict[int, Integers], route_between: Callable[[Demand, Integers], Routes]
    ) -> Routes:
        """A trip whose ends no route joins gets an empty route, which misses all of it."""
        ends = np.array([(route[0], route[-1]) for route in routes.values()])
        is_joined = network.connects(*ends.T)
        firsts, lasts = ends[is_joined].T
        demand = Demand(network, network, firsts, lasts, None, (network.ids, firsts, lasts))
        found = iter(route_between(demand, task_of[list(routes)][is_joined]))
        return [next(found) if one else [] for one in is_joined]

    def predict(demand: Demand, tasks: Integers) -> Routes:
        of_tasks = [(model.sums(task), np.flatnonzero(tasks == task)) for task in np.unique(tasks).tolist()]
        return [network.codes("route", route) for route in best_routes(demand, model.shares, of_tasks)]

    def simulate(demand: Demand, tasks: Integers) -> Routes:
        of_tasks = [
            (model.sums(task) + model.stray_sums(task), np.flatnonzero(tasks == task))
            for task in np.unique(tasks).tolist()
        ]
        routes = random_routes(demand, model.shares_with_strays(), of_tasks, seed)
        return [network.codes("route", route) for route in routes]

    predicted, simulated = between_ends(best, predict), between_ends(drawn, simulate)
    shortest = between_ends(
        best, lambda demand, _: cheapest_routes(network, lengths, demand.firsts, demand.lasts)
    )
    truths = list(best.values())
    places = np.arange(len(lengths)) if network.ends is None else network.ends.targets

    def shape_of(routes: Routes) -> dict[str, float]:
        routes = [route for route in routes if len(route)] or [[]]
        loops = [len(set(places[route].tolist())) < len(route) for route in routes]
        return {
            "mean length": float(np.mean([lengths[route].sum() for route in routes])),
            "share with a loop": float(np.mean(loops)),
        }

    scored = logs > -np.inf
    columns = {
        "seen": {
            "trips": scored.sum(),
            "trips with no route": (~scored).sum(),
            **shape_of(list(drawn.values())),
        },
        "model": {
            "log-likelihood": logs[scored].mean(),
            "route error": errors_of(lengths, predicted, truths).mean(),
            **shape_of(simulated),
        },
        "shortest path": {"route error": errors_of(lengths, shortest, truths).mean(), **shape_of(shortest)},
    }
    rows = [
        "trips",
        "trips with no route",
        "log-likelihood",
        "route error",
        "mean length",
        "share with a loop",
    ]
    return pd.DataFrame(columns, rows, dtype=float)
