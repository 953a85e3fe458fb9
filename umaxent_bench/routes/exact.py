"""The likelihood of exact routes, given their ends, with stretches that were not seen."""

import numpy as np
from scipy import sparse

from umaxent_bench.kernels.types import Floats

from .network.network import Network
from .sums import Pairs, RouteSums
from .trips import UNSEEN, Routes


class ExactRoutes:
    """A route's log-likelihood is the reward of its turns, plus log (M G) for each stretch, less log G.
    Each piece of a route that was cut counts as a route.

    Between two links that differ, M G is G. From a link back to itself it is G - 1, which would cancel,
    so that is summed over the first turns instead.
    """

    def __init__(self, network: Network, routes: Routes, given_ends: bool = True) -> None:
        links = routes.links
        owners = routes.owners
        size = len(routes.starts) - 1
        n_links = len(network.ids)
        seen = np.flatnonzero((np.diff(owners) == 0) & (links[:-1] >= 0) & (links[1:] >= 0))
        turns = network.find_turns(links[seen], links[seen + 1])
        # The (trips, turns) counts of what was seen.
        self.use = sparse.csr_array(
            (np.ones(len(seen)), (owners[seen], turns)), shape=(size, len(network.before))
        )

        gaps = np.flatnonzero(links == UNSEEN)
        circles = gaps[links[gaps - 1] == links[gaps + 1]]
        stretches = gaps[links[gaps - 1] != links[gaps + 1]]
        begins, ends = routes.piece_ends() if given_ends else np.empty((2, 0), np.int64)
        firsts = np.concatenate([stretches - 1, begins])
        lasts = np.concatenate([stretches + 1, ends])
        distinct, pair_of = np.unique(links[firsts] * n_links + links[lasts], return_inverse=True)
        signs = np.concatenate([np.ones(len(stretches)), -np.ones(len(begins))])
        self._signs = sparse.csr_array((signs, (owners[firsts], pair_of)), shape=(size, len(distinct)))
        self._pairs = Pairs(network, *np.divmod(distinct, n_links))

        self._circle_owners = owners[circles]
        starts = links[circles - 1]
        circle, turn = sparse.csr_array(network.graph_of_turns()[starts]).nonzero()
        returns = network.connects(network.after[turn], starts[circle])
        self._circle_of = circle[returns]
        self._first_turns = turn[returns]
        self._ways_back = Pairs(network, network.after[self._first_turns], starts[self._circle_of])

    def logs(self, sums: RouteSums) -> Floats:
        logs = self.use @ sums.rewards + self._signs @ sums.solve(self._pairs).logs
        if len(self._circle_owners):
            logs += np.bincount(self._circle_owners, self._circles(sums)[0], len(logs))
        return np.asarray(logs)

    def weighted(self, sample_weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return what `evaluate` takes: the weighted counts of the turns seen, of the pairs and of the
        circles.
        """
        return sample_weights @ self.use, sample_weights @ self._signs, sample_weights[self._circle_owners]

    def evaluate(
        self, sums: RouteSums, weighted: tuple[Floats, Floats, Floats], in_pivots: Floats | None = None
    ) -> tuple[float, Floats]:
        """Return the weighted log-likelihood, and its gradient in each turn's reward."""
        of_turns, of_pairs, of_circles = weighted
        logs, counts = sums.solve(self._pairs, of_pairs, in_pivots)
        value = (of_turns * sums.rewards).sum() + (of_pairs * logs).sum()
        gradient = of_turns + counts
        if len(of_circles):
            logs, shares = self._circles(sums)
            shares *= of_circles[self._circle_of]
            value += (of_circles * logs).sum()
            gradient += sums.solve(self._ways_back, shares).counts + np.bincount(
                self._first_turns, shares, len(gradient)
            )
        return float(value), gradient

    def _circles(self, sums: RouteSums) -> tuple[Floats, Floats]:
        """Return each circle's log (M G), and each first turn's share of that."""
        terms = sums.rewards[self._first_turns] + sums.solve(self._ways_back).logs
        logs = np.full(len(self._circle_owners), -np.inf)
        np.logaddexp.at(logs, self._circle_of, terms)
        return logs, np.exp(terms - logs[self._circle_of])
