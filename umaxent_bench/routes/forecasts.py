"""What a fitted route model predicts for a table of demand: routes, flows and logsums."""

import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from umaxent_bench.estimation.model.kinds import log_shares
from umaxent_bench.kernels.types import Floats, Integers

from .choice import BestRoutes, drawn_routes, link_use
from .demand import Demand
from .inference import likeliest
from .sums import Pairs, RouteSums

# For each task, the sums of each kind on the demand's network, and the numbers of the task's pairs.
ByTask = Iterable[tuple[Sequence[RouteSums], Integers]]


def best_routes(demand: Demand, shares: Floats, tasks: ByTask) -> list[list[Hashable]]:
    _refuse_stranded(demand, np.flatnonzero(~demand.is_joined))
    routes = dict[int, Sequence[int]]()
    for kinds, numbers in tasks:
        ends = list(zip(demand.firsts[numbers].tolist(), demand.lasts[numbers].tolist(), strict=True))
        candidates = [
            [[first, *(best.route(first, last) if first != last else ())] for first, last in ends]
            for best in map(BestRoutes, kinds)
        ]
        found = likeliest(kinds, log_shares(shares)[:, None], candidates)
        routes.update(zip(numbers.tolist(), found, strict=True))
    return [demand.link_ids(routes[pair]) for pair in range(len(routes))]


def random_routes(demand: Demand, shares: Floats, tasks: ByTask, seed: int) -> list[list[Hashable]]:
    _refuse_stranded(demand, np.flatnonzero(~demand.is_joined))
    # The kinds are drawn from a stream that no trip's route uses.
    kind_of = np.random.default_rng([seed, 0, 1]).choice(len(shares), len(demand.firsts), p=shares)
    routes = dict[int, Integers]()
    for kinds, numbers in tasks:
        for kind, sums in enumerate(kinds):
            own = numbers[kind_of[numbers] == kind]
            routes.update(zip(own.tolist(), drawn_routes(sums, _pairs(demand, own), seed, own), strict=True))
    return [demand.link_ids(routes[pair]) for pair in range(len(routes))]


def logsums(demand: Demand, shares: Floats, tasks: ByTask) -> Floats:
    is_joined = demand.is_joined
    logs = np.where(is_joined, 0.0, -np.inf)
    for kinds, numbers in tasks:
        numbers = numbers[is_joined[numbers]]
        pairs = _pairs(demand, numbers)
        for share, sums in zip(shares, kinds, strict=True):
            logs[numbers] += share * sums.solve(pairs).logs
    return logs


def link_flows(demand: Demand, shares: Floats, tasks: ByTask, counts: Floats) -> pd.Series:
    """Pairs that no route joins are left out, and named in a warning and in the result's `attrs`."""
    stranded = np.flatnonzero((counts > 0) & ~demand.is_joined)
    if len(stranded) == np.count_nonzero(counts):
        _refuse_stranded(demand, stranded)
    if len(stranded):
        warnings.warn(
            f"{counts[stranded].sum():,g} of {counts.sum():,g} trips are stranded, and are left out of the "
            f"flows: no route leads from {demand.described(stranded[0])}. The result's attrs['stranded'] "
            "lists every such pair",
            stacklevel=3,
        )
    counts = np.where(demand.is_joined, counts, 0.0)
    in_turns = np.zeros(len(demand.network.before))
    for kinds, numbers in tasks:
        numbers = numbers[counts[numbers] > 0]
        pairs = _pairs(demand, numbers)
        for share, sums in zip(shares, kinds, strict=True):
            in_turns += share * sums.solve(pairs, counts[numbers]).counts
    use = link_use(demand.network, in_turns, demand.firsts, counts)
    flows = pd.Series(use[: len(demand.city.ids)], demand.city.ids, name="expected trips")
    flows.attrs["stranded"] = (stranded if demand.labels is None else demand.labels[stranded]).tolist()
    return flows


def _pairs(demand: Demand, numbers: Integers) -> Pairs:
    return Pairs(demand.network, demand.firsts[numbers], demand.lasts[numbers])


def _refuse_stranded(demand: Demand, stranded: Integers) -> None:
    if len(stranded):
        raise ValueError(
            f"no route leads from {demand.described(int(stranded[0]))}; {len(stranded):,} pairs have none. "
            "Keep those whose values() are finite"
        )
