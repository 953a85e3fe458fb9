"""Linear systems in the Markov chain that a policy with no deadline induces.

They are solved by sparse Gaussian elimination or, where the factors would fill in, by BiCGSTAB (van der
Vorst, 1992).
"""

import math

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.elimination import eliminate, long_run_logs, solve_factored
from umaxent_bench.kernels.sparse import Rows, row_of_entry
from umaxent_bench.kernels.types import Floats, Mask
from umaxent_bench.kernels.vectors import dot

from ..kernels.bicgstab import bicgstab
from ..kernels.planning import chain_entries
from ..model.mdp import MDP
from ..model.pattern import Pattern

_FEW_STATES = 200  # Up to here even a dense elimination is quick.
_MOST_STEPS = 200  # Of BiCGSTAB, after which the chain is factorised.
# These are relative residuals: the one that is asked for, and the one that is accepted.
_EXACT, _ROUNDING = 1e-14, 1e-12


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

    def solve(self, right: Floats, transposed: bool = False, tolerance: float = 0.0) -> Floats:
        """The solution is infinite if the chain can go on for ever, undiscounted.

        An iterative solution may stop at a relative residual of `tolerance`.
        """
        if len(right) > _FEW_STATES and self._pattern.is_tangled:
            solution = self._iterate(right, transposed, max(tolerance, _EXACT))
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
    def _by_source(self) -> Rows:
        edges = self._pattern.edges
        probabilities = np.zeros(len(edges.targets))
        chain_entries(self._moves, self._policy, 1.0, edges.of_entry, probabilities)
        return Rows(edges.out_starts, edges.targets, probabilities)

    @cached
    def _by_target(self) -> Rows:
        edges = self._pattern.edges
        return Rows(edges.in_starts, edges.in_sources, self._by_source.values.take(edges.in_edges))

    def _iterate(self, right: Floats, transposed: bool, tolerance: float) -> Floats | None:
        """Return None if it fails. With no stop, the chain's eigenvalue 1 is taken out and put back."""
        discount, deflates = self._discount, self._stops is None
        constant = discount / (1 - discount) if deflates else 0.0
        if transposed:
            right = right + constant * right.mean()
        if not 0 < (size := math.sqrt(dot(right, right))) < math.inf:
            return np.zeros(len(right)) if size == 0 else None
        chain = self._by_target if transposed else self._by_source
        solution, left = bicgstab(chain, discount, deflates, right / size, tolerance, _MOST_STEPS)
        # Rounding leaves a residual in proportion to the solution, which is large where episodes are long.
        growth = 1 if deflates else min(max(math.sqrt(dot(solution, solution)) / 100, 1), 1e4)
        if not left <= max(_ROUNDING * growth, 2 * tolerance):
            return None
        if deflates and not transposed:
            solution += constant * solution.mean()
        return size * solution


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
