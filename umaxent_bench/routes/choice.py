"""What travellers would do on a network: their best routes, random ones, and their flows."""

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats, Integers

from .kernels.walks import cheapest, walk
from .network.network import Network
from .sums import Pairs, RouteSums

_DRAWS_A_TIME = 64


class BestRoutes:
    """Searches for the routes of highest reward. Each takes at least one turn."""

    def __init__(self, sums: RouteSums) -> None:
        network = sums.network
        costs = -sums.rewards
        self._potential = np.zeros(len(network.ids))
        onward = (
            None if costs.min() >= 0 or sums.plain.overflows else sums.plain.column(np.ones(len(network.ids)))
        )
        if (
            onward is not None and np.isfinite(onward).all()
        ):  # Under this potential, no turn's cost is negative.
            self._potential = np.log(onward)
            costs = np.maximum(costs + self._potential[network.before] - self._potential[network.after], 0)
        self._turns = network.rows_of(costs)
        self._may_stop = costs.min() >= 0

    def costs(
        self, sources: Integers, so_far: Floats, targets: Integers, margin: float
    ) -> tuple[Floats, Integers]:
        """Return the least cost of each target, and the number of the source that it comes from.

        A target that costs over `margin` more than the cheapest may be given too high a cost.
        """
        best, came_from, _ = self._search(sources, so_far, targets, margin)
        return best[targets] + self._potential[targets], came_from[targets]

    def route(self, origin: int, destination: int) -> list[int]:
        """Return the links after the origin, up to the destination."""
        _, _, before = self._search(np.array([origin]), np.zeros(1), np.array([destination]), 0.0)
        links = [int(destination)]
        while before[links[-1]] >= 0:
            links.append(int(before[links[-1]]))
        return links[::-1]

    def _search(
        self, sources: Integers, so_far: Floats, targets: Integers, margin: float
    ) -> tuple[Floats, Integers, Integers]:
        return cheapest(
            self._turns,
            sources,
            so_far - self._potential[sources],
            targets,
            margin if self._may_stop else -1.0,
        )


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
