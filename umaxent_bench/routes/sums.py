"""The sum of exp(reward) over all routes between two links, G, in logs and at any size.

This is the normaliser of recursive logit (Fosgerau, Frejinger and Karlström, 2013). It comes from one sparse
factorisation. A pair whose sum would underflow is solved again, with the rewards shifted by a potential.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.arrays import DivergenceError, OutOfRangeError
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.elimination import eliminate, solve_factored
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from .kernels.path_sums import LANES, MOST_SUM, add_up_routes, assign_lanes, reverse_elimination, sum_routes
from .network.network import Network

_WORK_A_PART, _MOST_PARTS = 4e5, 8  # The first is in entries of the factors that are visited.
_NEAR = 300.0  # An origin whose log sum is within this of a solved one is tried under the same potential.
_MOST_SWEEPS = 4**6


def shares_of_work(network: Network, passes: int) -> int:
    """Return into how many parts to cut this many passes over the tree. It does not depend on the threads."""
    a_pass = 15 * len(network.elimination.fill.rows) / len(network.ids) ** 0.5
    worth = passes * a_pass / max(_WORK_A_PART, 2 * network.elimination.size)
    return int(2 ** int(math.log2(min(max(worth, 1), _MOST_PARTS, max(passes, 1)))))


class Pairs:
    """Origins and destinations that some route joins, in blocks that one pass over the tree can serve.

    They are ordered so that a block's ends are close together.
    """

    def __init__(self, network: Network, origins: Integers, destinations: Integers) -> None:
        self.origins = origins
        self.destinations = destinations
        self.order = np.arange(len(origins))
        if len(origins):
            distinct, rank = np.unique(network.elimination.rank[origins], return_inverse=True)
            blocks_a_strip = (
                1 if len(origins) >= 3 * len(distinct) else round((len(distinct) / LANES) ** 0.5) or 1
            )
            self.order = np.lexsort(
                (network.elimination.rank[destinations], rank // (LANES * blocks_a_strip))
            )
        self.nodes = tuple(network.elimination.rank[ends[self.order]] for ends in (origins, destinations))
        self.cuts, self.lanes = assign_lanes(self.nodes[0], len(network.ids))

    def __len__(self) -> int:
        return len(self.origins)


class Factored:
    """The factors of I - M, where M[a, b] = exp(reward + potential[a] - potential[b]).

    A potential changes no route's probability, but brings the sums that start near one place into range.
    """

    def __init__(self, network: Network, rewards: Floats, potential: Floats | None = None) -> None:
        self.network = network
        self.potential = potential
        self._fill = network.elimination.fill
        with np.errstate(over="ignore", invalid="ignore"):
            if potential is not None:
                rewards = np.nan_to_num(
                    rewards + potential[network.before] - potential[network.after],
                    nan=-np.inf,
                    neginf=-np.inf,
                )
            self.odds = np.exp(rewards)
        self.factors = network.elimination.matrix(self.odds)
        self.pivots = self.factors[-len(network.ids) :]
        failed = eliminate(self._fill, self.factors, NO_VECTOR)
        self.overflows = not (self.factors.max() < MOST_SUM**0.5 and self.pivots[failed] > -(MOST_SUM**0.5))
        if failed >= 0 and not self.overflows:
            raise self._loop_through(failed)

    def sums(self, pairs: Pairs, multipliers: Floats | None, adjoint: Floats) -> Floats:
        """Return G for each pair, or 0 where it is out of range. `adjoint` is as for `sum_routes`."""
        ordered = NO_VECTOR if multipliers is None else multipliers[pairs.order]
        sums = np.empty(len(pairs))
        blocks = len(pairs.cuts) - 1
        parts = shares_of_work(self.network, blocks)

        def part(number: int) -> Floats:
            own = np.zeros(len(adjoint)) if number else adjoint
            cuts = pairs.cuts[blocks * number // parts : blocks * (number + 1) // parts + 1]
            sum_routes(
                self._fill,
                self.factors,
                cuts,
                pairs.nodes[0],
                pairs.nodes[1],
                pairs.lanes,
                ordered,
                sums,
                own,
            )
            return own

        reduce(lambda total, own: np.add(total, own, out=total), in_parallel(part, range(parts)))
        in_order = np.empty(len(pairs))
        in_order[pairs.order] = sums
        return in_order

    def column(self, right: Floats) -> Floats:
        """Return G @ right."""
        return solve_factored(self._fill, self.factors, self.network.elimination.rank, right, False)

    def counts(self, adjoint: Floats, last: int | None = None) -> Floats:
        """Return a gradient in each turn's reward, from one in the factors, which is overwritten."""
        reverse_elimination(self._fill, self.factors, adjoint, len(self.pivots) - 1 if last is None else last)
        return np.asarray(adjoint[self.network.elimination.places] * self.odds)

    def link_of(self, node: int) -> object:
        return self.network.ids_of(np.flatnonzero(self.network.elimination.rank == node))[0]

    def loop_use(self, node: int) -> Floats:
        """Return each turn's mean use in the loops through this node, by way of earlier ones.

        One less the node's pivot is the sum over those loops.
        """
        adjoint = np.zeros(len(self.factors))
        adjoint[node - len(self.pivots)] = -1 / (1 - self.pivots[node])
        return self.counts(adjoint, node)

    def _loop_through(self, node: int) -> DivergenceError:
        return DivergenceError(
            f"going round and round through link {self.link_of(node)!r} would pay without bound. Every loop "
            "must cost something: add a feature that is 1 for every turn, or one for U-turns",
            math.log(1 - self.pivots[node]),
            self.loop_use(node),
        )


class Sums(NamedTuple):
    logs: Floats  # log G, for each pair
    counts: Floats  # The gradient of  sum multipliers * logs  in each turn's reward: its expected use.


class RouteSums:
    """Raises `DivergenceError`, with a gradient in the turns, if some loop makes the sums infinite."""

    def __init__(self, network: Network, rewards: Floats) -> None:
        self.network = network
        self.rewards = rewards
        self.plain = Factored(network, rewards)

    def solve(self, pairs: Pairs, multipliers: Floats | None = None, in_pivots: Floats | None = None) -> Sums:
        """`in_pivots` is the gradient of anything else, to be carried back to the turns along with this."""
        logs, counts = np.empty(len(pairs)), np.zeros(len(self.rewards))
        for factored, chosen, own, adjoint in self.scales(pairs, multipliers):
            logs[chosen] = own
            if factored is self.plain and in_pivots is not None:
                adjoint[-len(in_pivots) :] += in_pivots
            if multipliers is not None:
                counts += factored.counts(adjoint)
        return Sums(logs, counts)

    def scales(
        self, pairs: Pairs, multipliers: Floats | None = None
    ) -> Iterator[tuple[Factored, Integers, Floats, Floats]]:
        """Yield factors, the pairs that are in range under them, their logs and their adjoint, until all
        are.
        """
        left = np.arange(len(pairs))
        sweeps = 1
        factored = self.plain
        tried = left
        some = pairs
        while True:
            adjoint = np.zeros(0 if multipliers is None else len(factored.factors))
            found = np.zeros(len(tried), bool)
            if not factored.overflows:
                sums = factored.sums(some, None if multipliers is None else multipliers[tried], adjoint)
                found = sums > 0
                logs = np.log(sums[found])
                if factored.potential is not None:
                    logs += (
                        factored.potential[some.destinations[found]] - factored.potential[some.origins[found]]
                    )
                yield factored, tried[found], logs, adjoint
            if found.all() and len(tried) == len(left):
                return
            sweeps = 1 if factored is self.plain or found[0] else 4 * sweeps
            if sweeps > _MOST_SWEEPS:
                raise OutOfRangeError("the weights are too extreme for the sums over routes to be computed")
            left = np.setdiff1d(left, tried[found], assume_unique=True)
            potential = self._potential(int(pairs.origins[left[0]]), sweeps)
            near = np.abs(potential[pairs.origins[left]]) < _NEAR
            tried = left[near | (pairs.origins[left] == pairs.origins[left[0]])]
            factored = Factored(self.network, self.rewards, potential)
            some = Pairs(self.network, pairs.origins[tried], pairs.destinations[tried])

    def _potential(self, landmark: int, sweeps: int) -> Floats:
        """Return roughly log G from one link to every other."""
        from scipy.sparse.csgraph import dijkstra

        network = self.network
        costs = dijkstra(network.graph(np.maximum(-self.rewards, 0) + 1e-6), indices=landmark)
        order, by_target = np.argsort(costs, kind="stable"), np.argsort(network.after, kind="stable")
        starts = np.searchsorted(network.after[by_target], np.arange(len(network.ids) + 1))
        reached = order[: np.isfinite(costs).sum()]
        return add_up_routes(reached, starts, network.before[by_target], self.rewards[by_target], sweeps)
