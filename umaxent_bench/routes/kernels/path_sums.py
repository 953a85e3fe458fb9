"""Sums over all the routes between two links, G = (I - M)⁻¹, and their gradient in M.

They are selected entries of a sparse inverse, by triangular solves with sparse right-hand sides (Davis,
2006).

With I - M = (I - L) D (I - U), a row of G is found by going up the elimination tree with U, and down
again with L. Only the nodes between a link and the root take part, so the cost of an entry does not
depend on how many others are wanted. Each pass carries several rows, in the lanes of a register.
Links are numbered here in their order of elimination.
"""

import math

import numpy as np

from umaxent_bench.kernels.elimination import Fill
from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.extensions.lanes import lanes_of, load, splat, store, total
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.types import Floats, Integers

LANES = 16
ONES = (1.0,) * LANES
LOWER, UPPER = 0, 1
LEAST_SUM, MOST_SUM = 1e-270, 1e200  # Beyond these, a sum may have lost terms to underflow.


@kernel
def ancestors(fill: Fill, leaves: Integers, slots: Integers, stack: Integers) -> Integers:
    """Return the leaves and all that is above them, each before its parent, as a view of `stack`.

    `slots` is -1 throughout, before and after.
    """
    top = len(stack)
    for leaf in leaves:
        k = np.int64(leaf)
        length = 0
        while k >= 0 and slots[k] < 0:
            stack[length] = k
            slots[k] = 0
            length += 1
            k = np.int64(fill.rows[fill.starts[k]]) if fill.starts[k] < fill.starts[k + 1] else np.int64(-1)
        for i in range(length - 1, -1, -1):
            top -= 1
            stack[top] = stack[i]
    assign_slots(stack[top:], slots, np.bool_(False))
    return stack[top:]


@kernel
def assign_slots(nodes: Integers, slots: Integers, in_use: np.bool_) -> None:
    """Give each node its row in the arrays of a pass, or take that back."""
    for row in range(len(nodes)):
        slots[nodes[row]] = row if in_use else -1


@kernel
def ascend(
    fill: Fill,
    factors: Floats,
    side: np.uint64,
    nodes: Integers,
    slots: Integers,
    x: Floats,
    partner: Floats,
    scale: float,
    adjoint: Floats,
) -> None:
    """Push `x`, (nodes, LANES), up the tree through one side's factor. A node with no slot is passed over.

    Given the `partner` that came down, the factor's `adjoint` gains `scale` times their products.
    """
    starts = fill.starts
    rows = fill.rows
    like = lanes_of(ONES)
    two = np.uint64(2)
    for i in range(len(nodes)):
        own = load(x, i, like)
        k = nodes[i]
        if len(partner):
            scaled = scale * own
            for q in range(starts[k], starts[k + 1]):
                slot = slots[rows[q]]
                if slot >= 0:
                    store(x, slot, load(x, slot, like) + factors[two * q + side] * own)
                    adjoint[two * q + side] += total(scaled * load(partner, slot, like))
        else:
            for q in range(starts[k], starts[k + 1]):
                slot = slots[rows[q]]
                if slot >= 0:
                    store(x, slot, load(x, slot, like) + factors[two * q + side] * own)


@kernel
def descend(
    fill: Fill,
    factors: Floats,
    side: np.uint64,
    nodes: Integers,
    slots: Integers,
    y: Floats,
    partner: Floats,
    scale: float,
    adjoint: Floats,
) -> None:
    """The reverse of `ascend`: pull `y` down the tree. The `partner` is what went up."""
    starts = fill.starts
    rows = fill.rows
    like = lanes_of(ONES)
    two = np.uint64(2)
    for i in range(len(nodes) - 1, -1, -1):
        own = load(y, i, like)
        k = nodes[i]
        if len(partner):
            scaled = scale * load(partner, i, like)
            adjoint[2 * len(rows) + k] -= total(scaled * own) / factors[2 * len(rows) + k]
            for q in range(starts[k], starts[k + 1]):
                slot = slots[rows[q]]
                if slot >= 0:
                    above = load(y, slot, like)
                    own = own + factors[two * q + side] * above
                    adjoint[two * q + side] += total(scaled * above)
        else:
            for q in range(starts[k], starts[k + 1]):
                slot = slots[rows[q]]
                if slot >= 0:
                    own = own + factors[two * q + side] * load(y, slot, like)
        store(y, i, own)


@kernel
def _cross(pivots: Floats, went_up: Floats, up_slots: Integers, nodes: Integers, down: Floats) -> None:
    """Fill in what goes `down` to these nodes: what went up to them, over their pivots."""
    like = lanes_of(ONES)
    for i in range(len(nodes)):
        slot = up_slots[nodes[i]]
        store(down, i, (1 / pivots[nodes[i]]) * load(went_up, slot, like) if slot >= 0 else splat(0.0, like))


@kernel
def _clear(x: Floats) -> None:
    zero = splat(0.0, lanes_of(ONES))
    for i in range(len(x)):
        store(x, i, zero)


@kernel
def _mass(x: Floats) -> float:
    like = lanes_of(ONES)
    mass = 0.0
    for i in range(len(x)):
        mass += total(load(x, i, like))
    return mass


@kernel
def assign_lanes(origins: Integers, n_nodes: int) -> tuple[Integers, Integers]:
    """Cut pairs, in their order, into blocks of at most LANES origins.

    Return the cuts, and each one's lane.
    """
    cuts = np.zeros(len(origins) + 2, np.int64)
    lanes = np.empty(len(origins), np.int64)
    block_of = np.full(n_nodes, -1)
    lane_of = np.empty(n_nodes, np.int64)
    block = used = 0
    for pair in range(len(origins)):
        is_new = block_of[origins[pair]] != block
        if is_new and used == LANES:
            block = block + 1
            used = 0
        if is_new:
            block_of[origins[pair]] = block
            lane_of[origins[pair]] = used
            used += 1
        lanes[pair] = lane_of[origins[pair]]
        cuts[block + 1] = pair + 1
    return cuts[: block + 2], lanes


@kernel
def sum_routes(
    fill: Fill,
    factors: Floats,
    cuts: Integers,
    origins: Integers,
    destinations: Integers,
    lanes: Integers,
    weights: Floats,
    sums: Floats,
    adjoint: Floats,
) -> None:
    """Fill `sums` with G for the pairs of these blocks, or with 0 where that is out of range.

    Unless `weights` is empty, the factors' `adjoint` gains the gradient of  sum weights * log G.
    """
    n_nodes = len(fill.starts) - 1
    pivots = factors[2 * len(fill.rows) :]
    nothing = np.empty((0, LANES))
    up_slots, down_slots = np.full(n_nodes, -1, np.int32), np.full(n_nodes, -1, np.int32)
    up_stack, down_stack = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)
    lower = np.uint64(LOWER)
    upper = np.uint64(UPPER)
    mode = flush_subnormals()
    room = np.empty((3, n_nodes, LANES))  # Only the rows that are used are ever touched.
    for block in range(len(cuts) - 1):
        first = cuts[block]
        last = cuts[block + 1]
        up = ancestors(fill, origins[first:last], up_slots, up_stack)
        down = ancestors(fill, destinations[first:last], down_slots, down_stack)
        assign_slots(up, up_slots, np.bool_(True))
        assign_slots(down, down_slots, np.bool_(True))
        x = room[0, : len(up)]
        y = room[1, : len(down)]
        y_back = room[2, : len(down)]
        x_back = room[1, : len(up)]
        _clear(x)
        for pair in range(first, last):
            x[up_slots[origins[pair]], lanes[pair]] = 1.0
        ascend(fill, factors, upper, up, up_slots, x, nothing, 0.0, adjoint)
        _cross(pivots, x, up_slots, down, y)
        descend(fill, factors, lower, down, down_slots, y, nothing, 0.0, adjoint)
        in_range = _mass(x) + _mass(y) < MOST_SUM  # One infinity would spoil every lane's gradient.
        for pair in range(first, last):
            found = y[down_slots[destinations[pair]], lanes[pair]]
            sums[pair] = found if in_range and found > LEAST_SUM else 0.0
        if len(weights) and in_range:
            _clear(y_back)
            for pair in range(first, last):
                if sums[pair] > 0:
                    y_back[down_slots[destinations[pair]], lanes[pair]] += weights[pair] / sums[pair]
            ascend(fill, factors, lower, down, down_slots, y_back, y, 1.0, adjoint)
            _cross(pivots, y_back, down_slots, up, x_back)
            descend(fill, factors, upper, up, up_slots, x_back, x, 1.0, adjoint)
        assign_slots(up, up_slots, np.bool_(False))
        assign_slots(down, down_slots, np.bool_(False))
    restore_subnormals(mode)


@kernel
def reverse_elimination(fill: Fill, factors: Floats, adjoint: Floats, last: int) -> None:
    """Turn a gradient in the factors, up to node `last`, into the gradient in M."""
    starts, rows, row_starts, row_columns, row_entries = fill
    one = np.uint64(1)
    size = len(rows)
    mode = flush_subnormals()
    pairs = factors[: 2 * size].reshape(size, 2)
    pivots = factors[2 * size :]
    in_pairs = adjoint[: 2 * size].reshape(size, 2)
    in_pivots = adjoint[2 * size :]
    work = np.empty((len(pivots), 2))
    for j in range(last, -1, -1):
        in_loops = -in_pivots[j]
        share = 1 / pivots[j] if pivots[j] > 0 else 0.0
        for q in range(starts[j], starts[j + 1]):
            in_pairs[q, 0], in_pairs[q, 1] = in_pairs[q, 0] * share, in_pairs[q, 1] * share
            work[rows[q], 0], work[rows[q], 1] = in_pairs[q, 0], in_pairs[q, 1]
            in_loops += in_pairs[q, 0] * pairs[q, 0] + in_pairs[q, 1] * pairs[q, 1]
        in_pivots[j] = in_loops
        for r in range(row_starts[j], row_starts[j + 1]):
            k = row_columns[r]
            p = row_entries[r]
            into, out_of = pairs[p, 1] * pivots[k], pairs[p, 0] * pivots[k]
            in_into = in_loops * pairs[p, 0]
            in_out_of = 0.0
            for q in range(p + one, starts[k + one]):
                below, beside = work[rows[q], 0], work[rows[q], 1]
                in_into += below * pairs[q, 0]
                in_out_of += beside * pairs[q, 1]
                in_pairs[q, 0] += below * into
                in_pairs[q, 1] += beside * out_of
            in_pairs[p, 0] += in_loops * into + in_out_of * pivots[k]
            in_pairs[p, 1] += in_into * pivots[k]
            in_pivots[k] += in_into * pairs[p, 1] + in_out_of * pairs[p, 0]
    restore_subnormals(mode)


@kernel
def add_up_routes(
    order: Integers, starts: Integers, sources: Integers, rewards: Floats, sweeps: int
) -> Floats:
    """Return a lower bound on log G from the first link of `order` to each, which more sweeps raise.

    The turns into link b are those from starts[b] to starts[b + 1]. Links have their own numbers here.
    """
    logs = np.full(len(starts) - 1, -math.inf)
    for _ in range(sweeps):
        for link in order:
            arriving = 0.0 if link == order[0] else -math.inf
            for turn in range(starts[link], starts[link + 1]):
                arriving = np.logaddexp(arriving, logs[sources[turn]] + rewards[turn])
            logs[link] = arriving
    return logs
