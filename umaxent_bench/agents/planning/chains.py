"""Linear systems in the Markov chain that a policy with no deadline induces."""

from typing import Any

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.elimination import eliminate, long_run_logs, solve_factored
from umaxent_bench.kernels.sparse import Rows, row_of_entry
from umaxent_bench.kernels.types import Floats, Mask

from ..kernels.planning import chain_entries
from ..model.mdp import MDP
from ..model.pattern import Pattern

_FEW_STATES = 200  # Up to here even a dense elimination is quick.
_MOST_PRODUCTS = 400


class Chain:
    """Solves  (I - discount M) x = right,  for an (S, A) policy's chain M.

    Rows of `stops` are zero in `moves`.
    """

    def __init__(
        self, pattern: Pattern, moves: Rows, policy: Floats, discount: float, stops: Mask | None
    ) -> None:
        self._pattern = pattern
        self._moves = moves
        self._policy = policy
        self._discount = discount
        self._stops = stops

    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        """The solution is infinite if the chain can go on for ever, undiscounted."""
        if len(right) > _FEW_STATES and self._pattern.is_tangled:
            solution = self._iterate(right, transposed)
            if solution is not None:
                return solution
        if self._factors is None:
            return np.full(len(right), np.inf)
        fill, rank, _ = self._pattern.elimination
        return solve_factored(fill, self._factors, rank, right, transposed)

    @cached
    def _factors(self) -> Floats | None:
        elimination = self._pattern.elimination
        factors = np.zeros(elimination.size)
        exits = np.full(len(self._policy), 1 - self._discount)
        chain_entries(self._moves, self._policy, self._discount, elimination.places, factors)
        if self._stops is not None:
            exits[elimination.rank[self._stops]] = 1.0
        return factors if eliminate(elimination.fill, factors, exits) < 0 else None

    @cached
    def _matrix(self) -> Any:
        from scipy import sparse

        probabilities = self._policy.ravel()[row_of_entry(self._moves)] * self._moves.values
        places = self._pattern.sources, self._moves.columns.astype(np.int64)
        return sparse.csr_array((probabilities, places), shape=(len(self._policy),) * 2)

    def _iterate(self, right: Floats, transposed: bool) -> Floats | None:
        """Solve by BiCGSTAB. With no stop the chain has the eigenvalue 1, which is taken out and put back."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        matrix = self._matrix.T if transposed else self._matrix
        discount = self._discount
        deflates = self._stops is None
        constant = discount / (1 - discount) if deflates else 0.0
        system = LinearOperator(
            matrix.shape, lambda x: x - discount * (matrix @ x - deflates * x.mean()), dtype=float
        )
        if transposed:
            right = right + constant * right.mean()
        size = np.linalg.norm(right) or 1.0  # BiCGSTAB's tests for a breakdown are absolute.
        with np.errstate(all="ignore"):
            solution = bicgstab(system, right / size, rtol=1e-14, maxiter=_MOST_PRODUCTS // 2)[0]
            allowed = 1e-12 * (1 if deflates else np.clip(np.linalg.norm(solution) / 100, 1, 1e4))
            if not np.linalg.norm(system @ solution - right / size) <= allowed:
                return None
        return np.asarray(size * (solution if transposed else solution + constant * solution.mean()))


def long_run_shares(mdp: MDP, log_policy: Floats) -> Floats:
    """Return the share of time spent in each state, from the start, in a chain of any structure."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    moves, elimination, size = mdp.transition_rows, mdp.pattern.elimination, mdp.n_states
    chain = np.full(elimination.size, -np.inf)
    log_start = np.empty(size)
    with np.errstate(divide="ignore"):
        logs = log_policy.ravel()[row_of_entry(moves)] + np.log(moves.values)
        log_start[elimination.rank] = np.log(mdp.start_vector)
    np.logaddexp.at(chain, elimination.places, logs)
    visits, reached = (found[elimination.rank] for found in long_run_logs(elimination.fill, chain, log_start))

    usable = logs > -np.inf
    edges = mdp.pattern.sources[usable].astype(np.int32), moves.columns[usable].astype(np.int32)
    graph = sparse.csr_array((np.ones(usable.sum()), edges), shape=(size, size))
    count, groups = connected_components(graph, connection="strong")
    closed = visits > -np.inf
    totals, caught = np.full((2, count), -np.inf)
    np.logaddexp.at(totals, groups, visits)
    anchors = np.zeros(count, np.int64)
    np.maximum.at(anchors, groups, elimination.rank)
    caught[:] = reached[np.argsort(elimination.rank)[anchors]]
    shares = np.zeros(size)
    shares[closed] = np.exp(visits[closed] - totals[groups[closed]] + caught[groups[closed]])
    return shares
