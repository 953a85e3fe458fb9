"""Single routes over a network's turns: the cheapest, and random ones.

A row of `turns` holds the links that one link leads to.
"""

import heapq
import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers


@kernel
def cheapest(
    turns: Rows, sources: Integers, costs: Floats, targets: Integers, margin: float
) -> tuple[Floats, Integers, Integers]:
    """Run Dijkstra's search onward from sources that have these costs already.

    Return each link's cost, the source that it came from, and the link before it, or -1 if that is the
    source. The search ends once the targets are settled, or any that are not cost `margin` more than the
    first. With a negative margin it never ends early, and so allows negative costs.
    """
    starts, following, prices = turns
    n_links = len(starts) - 1
    best = np.full(n_links, math.inf)
    came_from = np.empty(n_links, np.int32)
    before = np.empty(n_links, np.int32)
    wanted = np.zeros(n_links, np.bool_)
    left = 0
    limit = math.inf
    for target in targets:
        left += not wanted[target]
        wanted[target] = True
    heap = [(math.inf, np.int64(0))]
    for i in range(len(sources)):
        for turn in range(starts[sources[i]], starts[sources[i] + 1]):
            onto = np.int64(following[turn])
            if costs[i] + prices[turn] < best[onto]:
                best[onto] = costs[i] + prices[turn]
                came_from[onto] = i
                before[onto] = -1
                heapq.heappush(heap, (best[onto], onto))
    while heap[0][0] < limit:
        cost, link = heapq.heappop(heap)
        if cost > best[link]:
            continue
        if wanted[link] and margin >= 0:
            wanted[link] = False
            left = left - 1
            limit = min(limit, cost + margin)
            if left == 0:
                break
        for turn in range(starts[link], starts[link + 1]):
            onto = np.int64(following[turn])
            if cost + prices[turn] < best[onto]:
                best[onto] = cost + prices[turn]
                came_from[onto] = came_from[link]
                before[onto] = link
                heapq.heappush(heap, (best[onto], onto))
    return best, came_from, before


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
