"""Sparse Gaussian elimination of  I - M,  where M has no negative entry.

The pattern comes from the elimination tree of a fill-reducing order (Davis, 2006).

Such a matrix needs no pivoting, so the pattern of its factors is found once, and serves any values.
The factors are  I - M = (I - L) D (I - U),  and L and U have no negative entry either. One flat array
holds them: L and U of entry p at 2p and 2p + 1, and then the pivots D. Before elimination, it holds M.
"""

import math
from typing import NamedTuple

import numpy as np

from .extensions.jit import kernel
from .extensions.subnormals import flush_subnormals, restore_subnormals
from .types import Floats, Integers

_UNORDERED_NODES = 32  # So few that no order is worth SciPy's import.


class Fill(NamedTuple):
    """The pattern of L, which is that of U transposed. Nodes are numbered in order of elimination."""

    starts: Integers  # (n + 1,) uint64. Column j has the entries from starts[j] to starts[j + 1].
    rows: Integers  # uint32, ascending in each column. A column's first is its parent in the tree.
    row_starts: Integers  # (n + 1,) uint64, for the next two
    row_columns: Integers  # uint32, the columns that have an entry in each row
    row_entries: Integers  # uint64, and where that entry is


class Elimination(NamedTuple):
    fill: Fill
    rank: Integers  # (n,), each node's place in the order
    places: Integers  # Where each edge of the graph lies in the flat array.

    @property
    def size(self) -> int:
        return 2 * len(self.fill.rows) + len(self.rank)

    def matrix(self, edge_values: Floats) -> Floats:
        """Return the flat array that holds M. Parallel edges add up."""
        return np.bincount(self.places, edge_values, self.size).astype(float, copy=False)


def plan_elimination(sources: Integers, targets: Integers, n_nodes: int) -> Elimination:
    """Choose an order that keeps the factors sparse, for a graph with these edges."""
    rank: Integers = np.arange(n_nodes)
    if n_nodes > _UNORDERED_NODES:
        rank = _minimum_degree(sources, targets, n_nodes)
        rank = _depth_first(_fill_of(rank[sources], rank[targets], n_nodes))[rank]
    sources, targets = rank[sources], rank[targets]
    later, earlier = np.maximum(sources, targets), np.minimum(sources, targets)
    fill = _fill_of(sources, targets, n_nodes)
    columns = np.arange(n_nodes).repeat(np.diff(fill.starts).astype(np.int64))
    entries = np.searchsorted(columns * n_nodes + fill.rows, earlier * n_nodes + later)
    places = np.where(later == earlier, 2 * len(fill.rows) + later, 2 * entries + (sources < targets))
    return Elimination(fill, rank, places)


def _fill_of(sources: Integers, targets: Integers, n_nodes: int) -> Fill:
    later, earlier = np.maximum(sources, targets), np.minimum(sources, targets)
    order = np.argsort(later, kind="stable")
    return Fill(*_fill_in(np.searchsorted(later[order], np.arange(n_nodes + 1)), earlier[order]))


@kernel
def _depth_first(fill: Fill) -> Integers:
    """Renumber the nodes so that each subtree is one run.

    The fill is the same, and near nodes share cache.
    """
    n_nodes = len(fill.starts) - 1
    sizes = np.full(n_nodes, 1)
    numbers = np.empty(n_nodes, np.int64)
    free = np.empty(n_nodes + 1, np.int64)
    for k in range(n_nodes):
        if fill.starts[k] < fill.starts[k + 1]:
            sizes[fill.rows[fill.starts[k]]] += sizes[k]
    free[n_nodes] = n_nodes - 1
    for k in range(n_nodes - 1, -1, -1):
        parent = np.int64(fill.rows[fill.starts[k]]) if fill.starts[k] < fill.starts[k + 1] else n_nodes
        numbers[k] = free[parent]
        free[k] = free[parent] - 1
        free[parent] -= sizes[k]
    return numbers


def _minimum_degree(sources: Integers, targets: Integers, n_nodes: int) -> Integers:
    """SciPy gives its order only with a factorisation, so ask for the cheapest one."""
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    edges = sparse.csc_array((np.ones(len(sources)), (sources, targets)), shape=(n_nodes, n_nodes))
    dominant = sparse.csc_matrix(sparse.eye_array(n_nodes) * (2.0 * len(sources) + 1) - edges)
    dominant.indices, dominant.indptr = dominant.indices.astype(np.intc), dominant.indptr.astype(np.intc)
    order = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return np.asarray(spilu(dominant, drop_tol=1.0, fill_factor=1, **order).perm_c, np.int64)


@kernel
def _fill_in(
    bounds: Integers, neighbours: Integers
) -> tuple[Integers, Integers, Integers, Integers, Integers]:
    """Row i of L holds every node on the tree's paths from i's earlier neighbours up to i."""
    n_nodes = len(bounds) - 1
    parent, seen_by = np.full(n_nodes, -1), np.full(n_nodes, -1)
    starts, row_starts = np.zeros(n_nodes + 1, np.uint64), np.zeros(n_nodes + 1, np.uint64)
    for i in range(n_nodes):
        seen_by[i] = i
        row_starts[i + 1] = row_starts[i]
        for edge in range(bounds[i], bounds[i + 1]):
            k = neighbours[edge]
            while seen_by[k] != i:
                if parent[k] < 0:
                    parent[k] = i
                starts[k + 1] += np.uint64(1)
                row_starts[i + 1] += np.uint64(1)
                seen_by[k] = i
                k = parent[k]
    following = np.empty(n_nodes, np.uint64)
    for j in range(n_nodes):
        following[j] = starts[j]
        seen_by[j] = -1
        starts[j + 1] += starts[j]
    size = np.int64(starts[n_nodes])
    found = 0
    rows = np.empty(size, np.uint32)
    row_columns = np.empty(size, np.uint32)
    row_entries = np.empty(size, np.uint64)
    for i in range(n_nodes):
        seen_by[i] = i
        for edge in range(bounds[i], bounds[i + 1]):
            k = neighbours[edge]
            while seen_by[k] != i:
                rows[following[k]] = i
                row_columns[found] = k
                row_entries[found] = following[k]
                following[k] += np.uint64(1)
                found += 1
                seen_by[k] = i
                k = parent[k]
    return starts, rows, row_starts, row_columns, row_entries


@kernel
def eliminate(fill: Fill, factors: Floats, exits: Floats) -> int:
    """Turn M into its factors. Return -1, or the first node whose pivot is not positive.

    The sum over all paths is finite exactly if every pivot is positive. For a Markov chain, give in
    `exits` each node's probability of leaving it, which is overwritten. A pivot is then a sum, not a
    difference, and keeps its digits however small it is (Grassmann, Taksar and Heyman, 1985).
    """
    starts, rows, row_starts, row_columns, row_entries = fill
    n_nodes = len(starts) - 1
    one = np.uint64(1)
    pairs = factors[: 2 * len(rows)].reshape(len(rows), 2)
    pivots = factors[2 * len(rows) :]
    work = np.empty((n_nodes, 2))
    mode = flush_subnormals()
    for j in range(n_nodes):
        for q in range(starts[j], starts[j + 1]):
            work[rows[q], 0], work[rows[q], 1] = pairs[q, 0], pairs[q, 1]
        loops = pivots[j]
        for r in range(row_starts[j], row_starts[j + 1]):
            k = row_columns[r]
            p = row_entries[r]
            into, out_of = pairs[p, 1] * pivots[k], pairs[p, 0] * pivots[k]
            loops += pairs[p, 0] * into
            if len(exits):
                exits[j] += pairs[p, 0] * exits[k]
            for q in range(p + one, starts[k + one]):
                i = rows[q]
                work[i, 0] += pairs[q, 0] * into
                work[i, 1] += pairs[q, 1] * out_of
        pivot = 1 - loops
        if len(exits):
            pivot = exits[j]
            for q in range(starts[j], starts[j + 1]):
                pivot += work[rows[q], 1]
        pivots[j] = pivot
        if not pivot > 0:
            restore_subnormals(mode)
            return j
        for q in range(starts[j], starts[j + 1]):
            pairs[q, 0], pairs[q, 1] = work[rows[q], 0] / pivot, work[rows[q], 1] / pivot
    restore_subnormals(mode)
    return -1


@kernel
def solve_factored(fill: Fill, factors: Floats, rank: Integers, right: Floats, transposed: bool) -> Floats:
    """Solve  (I - M) x = right,  or its transpose. Both vectors are in the nodes' own order."""
    starts, rows = fill.starts, fill.rows
    n_nodes = len(rank)
    forward = np.uint64(transposed)
    backward = np.uint64(not transposed)
    pairs = factors[: 2 * len(rows)].reshape(len(rows), 2)
    pivots = factors[2 * len(rows) :]
    x, solution = np.empty(n_nodes), np.empty(n_nodes)
    for node in range(n_nodes):
        x[rank[node]] = right[node]
    for j in range(n_nodes):
        for q in range(starts[j], starts[j + 1]):
            x[rows[q]] += pairs[q, forward] * x[j]
    for j in range(n_nodes - 1, -1, -1):
        total = x[j] / pivots[j]
        for q in range(starts[j], starts[j + 1]):
            total += pairs[q, backward] * x[rows[q]]
        x[j] = total
    for node in range(n_nodes):
        solution[node] = x[rank[node]]
    return solution


@kernel
def long_run_logs(fill: Fill, logs: Floats, log_start: Floats) -> tuple[Floats, Floats]:
    """Eliminate a Markov chain in logarithms, so that no narrow passage rounds to a wall.

    Each closed group of nodes has one anchor, the last to be eliminated. Return the logs of each node's
    visits for one to its anchor, and of the probability that each anchor is ever reached.
    """
    starts, rows, row_starts, row_columns, row_entries = fill
    n_nodes = len(starts) - 1
    one = np.uint64(1)
    pairs = logs[: 2 * len(rows)].reshape(len(rows), 2)
    pivots = logs[2 * len(rows) :]
    work = np.empty((n_nodes, 2))
    exits = np.full(n_nodes, -math.inf)
    shares = np.full(n_nodes, -math.inf)
    reached = log_start.copy()
    for j in range(n_nodes):
        for q in range(starts[j], starts[j + 1]):
            work[rows[q], 0], work[rows[q], 1] = pairs[q, 0], pairs[q, 1]
        for r in range(row_starts[j], row_starts[j + 1]):
            k = row_columns[r]
            p = row_entries[r]
            exits[j] = np.logaddexp(exits[j], pairs[p, 0] + exits[k])
            for q in range(p + one, starts[k + one]):
                i = rows[q]
                work[i, 0] = np.logaddexp(work[i, 0], pairs[q, 0] + pairs[p, 1] + pivots[k])
                work[i, 1] = np.logaddexp(work[i, 1], pairs[q, 1] + pairs[p, 0] + pivots[k])
        pivots[j] = exits[j]
        for q in range(starts[j], starts[j + 1]):
            pivots[j] = np.logaddexp(pivots[j], work[rows[q], 1])
        if pivots[j] == -math.inf:  # An anchor, which from here on absorbs whatever reaches it.
            pivots[j] = exits[j] = shares[j] = 0.0
        for q in range(starts[j], starts[j + 1]):
            i = rows[q]
            pairs[q, 0], pairs[q, 1] = work[i, 0] - pivots[j], work[i, 1] - pivots[j]
            reached[i] = np.logaddexp(reached[i], reached[j] + pairs[q, 1])
    for j in range(n_nodes - 1, -1, -1):
        reached[j] -= pivots[j]
        for q in range(starts[j], starts[j + 1]):
            reached[j] = np.logaddexp(reached[j], reached[rows[q]] + pairs[q, 0])
            shares[j] = np.logaddexp(shares[j], shares[rows[q]] + pairs[q, 0])
    return shares, reached
