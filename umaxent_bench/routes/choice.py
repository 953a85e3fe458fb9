"""What travellers would do on a network: their best routes, random ones, and their flows."""

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers

from .kernels.walks import cheapest, walk
from .network.network import Network
from .sums import Pairs, RouteSums

_DRAWS_A_TIME = 64


def costs_under_a_potential(sums: RouteSums) -> tuple[Floats, bool]:
    """Return minus the rewards, shifted so that routes between the same ends keep their differences.

    Also say whether that left none negative, as it does unless the sums overflow.
    """
    network = sums.network
    costs = -sums.rewards
    if costs.min() < 0 and not sums.plain.overflows:
        onward = sums.plain.column(np.ones(len(network.ids)))
        if np.isfinite(onward).all():
            potential = np.log(onward)
            costs = np.maximum(costs + potential[network.before] - potential[network.after], 0)
    return costs, bool(costs.min() >= 0)


class BestRoutes:
    """Searches for the routes of highest reward. Each takes at least one turn."""

    def __init__(self, sums: RouteSums) -> None:
        costs, self._may_stop = costs_under_a_potential(sums)
        self._turns = sums.network.rows_of(costs)

    def route(self, origin: int, destination: int) -> list[int]:
        """Return the links after the origin, up to the destination."""
        return cheapest_route(self._turns, origin, destination, self._may_stop)


def cheapest_route(turns: Rows, origin: int, destination: int, may_stop: bool = True) -> list[int]:
    before = cheapest(turns, int(origin), int(destination), may_stop)
    links = [int(destination)]
    while before[links[-1]] >= 0:
        links.append(int(before[links[-1]]))
    return links[::-1]


def link_use(network: Network, turn_counts: Floats, origins: Integers, counts: Floats) -> Floats:
    """A link is used by each turn into it, and by each trip that begins on it."""
    size = len(network.ids)
    use = np.bincount(network.after, turn_counts, size) + np.bincount(origins, counts, size)
    return np.asarray(np.maximum(use, 0.0))


def drawn_routes(sums: RouteSums, pairs: Pairs, seed: int, streams: Integers) -> list[Integers]:
    """Each trip has the random stream of this number, so a longer list of pairs extends a shorter."""
    network = sums.network
    routes = dict[int, Integers]()
    for factored, chosen, _, _ in sums.scales(pairs):
        turns = network.rows_of(factored.odds)
        latest = -1
        column = np.empty(0)
        for trip in chosen[np.argsort(pairs.destinations[chosen], kind="stable")].tolist():
            if pairs.destinations[trip] != latest:
                latest = int(pairs.destinations[trip])
                column = factored.column((np.arange(len(network.ids)) == latest).astype(float))
            rng = np.random.default_rng([seed, int(streams[trip])])
            parts = list[Integers]()
            length = 0
            link = pairs.origins[trip]
            while not length:
                limits.check("the length of a simulated route", len(parts) * _DRAWS_A_TIME, limits.HORIZON)
                part = np.full(_DRAWS_A_TIME + 1, link)
                length = walk(turns, column, part, latest, rng.random(_DRAWS_A_TIME))
                link = part[-1]
                parts.append(part[: length or -1])
            routes[trip] = np.concatenate(parts)
    return [routes[trip] for trip in range(len(pairs))]
