"""Single routes over a network's turns: the cheapest, and random ones.

The cheapest comes from Dijkstra's search (1959).

A row of `turns` holds the links that one link leads to.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers


class TurnLists(NamedTuple):
    """The turns out of each link and into it, with the links at their other ends."""

    out_starts: Integers
    out_turns: Integers
    out_links: Integers
    in_starts: Integers
    in_turns: Integers
    in_links: Integers


@kernel
def cheapest(turns: Rows, origin: int, destination: int, may_stop: bool) -> Integers:
    """Run Dijkstra's search onward from a link. Return the link before each, or -1 if that is the origin.

    Unless it `may_stop` at the destination, it allows negative costs.
    """
    starts, following, costs = turns
    best = np.full(len(starts) - 1, math.inf)
    before = np.empty(len(starts) - 1, np.int32)
    heap = [(0.0, np.int64(-1))]
    while heap:
        cost, link = heapq.heappop(heap)
        if link >= 0 and cost > best[link]:
            continue
        if link == destination and may_stop:
            break
        here = origin if link < 0 else link
        for turn in range(starts[here], starts[here + 1]):
            onto = np.int64(following[turn])
            if cost + costs[turn] < best[onto]:
                best[onto] = cost + costs[turn]
                before[onto] = link
                heapq.heappush(heap, (best[onto], onto))
    return before


@kernel
def walk(turns: Rows, sums: Floats, route: Integers, destination: int, draws: Floats) -> int:
    """Carry on from `route[0]`, a step for each draw. Return the length, or 0 if it has not ended.

    `turns` holds M, and `sums` the column of G for the destination.
    """
    starts, following, odds = turns
    for step in range(len(draws)):
        link = route[step]
        left = draws[step] * sums[link] - (link == destination)
        if left < 0:
            return step + 1
        route[step + 1] = link
        for turn in range(starts[link], starts[link + 1]):
            share = odds[turn] * sums[following[turn]]
            if share > 0 and left >= 0:
                route[step + 1] = following[turn]
                left = left - share
    return 0
