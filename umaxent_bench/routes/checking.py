"""How well a fit explains some trips."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers

from .choice import cheapest_route
from .network.network import Network


def link_lengths(network: Network) -> Floats:
    """In metres; or, with no geometry, by the links' `length`; or else 1 each."""
    if network.geometry is not None:
        return network.geometry.lengths
    links = network.links
    return np.asarray(links["length"], float) if "length" in links else np.ones(len(links))


def errors_of(lengths: Floats, found: Sequence[Any], truths: Sequence[Any]) -> Floats:
    """Return Newson and Krumm's error: the length wrongly added or missed, over the true length."""
    errors = []
    for route, truth in zip(found, truths, strict=True):
        surplus = Counter(np.asarray(route).tolist())
        surplus.subtract(np.asarray(truth).tolist())
        errors.append(
            sum(abs(count) * lengths[link] for link, count in surplus.items()) / lengths[truth].sum()
        )
    return np.array(errors)


def cheapest_routes(network: Network, link_costs: Floats, firsts: Any, lasts: Any) -> list[list[int]]:
    turns = network.rows_of(link_costs[network.after])
    return [
        [first, *(cheapest_route(turns, first, last) if first != last else ())]
        for first, last in zip(firsts, lasts, strict=True)
    ]


def check_table(
    network: Network,
    logs: Floats,
    seen: Sequence[Integers],
    predicted: Sequence[Any],
    simulated: Sequence[Any],
) -> Any:
    """`logs` is for each trip, and the rest for each piece of one."""
    import pandas as pd

    lengths = link_lengths(network)
    shortest = cheapest_routes(network, lengths, *([route[end] for route in seen] for end in (0, -1)))
    places = np.arange(len(lengths)) if network.ends is None else network.ends.targets

    def shape_of(routes: Sequence[Any]) -> dict[str, float]:
        loops = [len(set(places[route].tolist())) < len(route) for route in routes]
        return {
            "mean length": float(np.mean([lengths[route].sum() for route in routes])),
            "share with a loop": float(np.mean(loops)),
        }

    scored = logs > -np.inf
    columns = {
        "seen": {"trips": scored.sum(), "trips with no route": (~scored).sum(), **shape_of(seen)},
        "model": {
            "log-likelihood": logs[scored].mean(),
            "route error": errors_of(lengths, predicted, seen).mean(),
            **shape_of(simulated),
        },
        "shortest path": {"route error": errors_of(lengths, shortest, seen).mean(), **shape_of(shortest)},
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
