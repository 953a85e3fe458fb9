"""The fast E-step: scaled forward-backward over a block of trajectories at a time.

Each step's probabilities are rescaled so that they do not underflow (Rabiner, 1989), and each SIMD lane holds
one trajectory.

With recorded actions the chain has a layer for each action, and a last one that sums them all.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined
from umaxent_bench.kernels.extensions.lanes import (
    COLUMNS,
    add_rows,
    lanes_of,
    load,
    log,
    plus_total,
    smallest,
    splat,
    store,
    take_rows,
    total,
)
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.sparse import entries_of
from umaxent_bench.kernels.types import Floats, Integers, Mask

# Underflow loses under 1e-308 / scale of an alpha, and so under 1e-308 * beta / scale of a
# posterior. Keeping scales and betas within these bounds keeps that loss below rounding.
SMALL = 1e-20
TOO_SMALL = 1e-130
TOO_LARGE = 1e140
SAFE_LOG = -600.0  # Evidence is at most 1, so above this likelihood no lost alpha could have mattered.


class Edges(NamedTuple):
    """The pairs of states that some action joins, numbered in order of their source."""

    out_starts: Integers  # (S + 1,)
    targets: Integers  # (E,)
    in_starts: Integers  # (S + 1,)
    in_edges: Integers  # (E,), the edges in order of their target
    in_sources: Integers  # (E,)
    of_entry: Integers  # The edge of each entry of the transitions.


class Scratch(NamedTuple):
    """Room for one block of W trajectories and L steps, however many trajectories there are."""

    alpha: Floats  # (L * S + COLUMNS, W). It ends as the last block's beliefs.
    evidence: Floats  # (L * S + COLUMNS, W), with any rescaling
    beta: Floats  # (2 * S, W)
    spare: Floats  # (2, W)
    cells: Integers  # (L, W), where each step's row of the evidence table starts
    layers: Integers  # (L, 1 + P): how many layers a step uses, then which
    allowed: Floats  # (L * P, W), 1 for the trajectories that use each of those layers


@in_place
def chain_moves(
    starts: Integers, of_entry: Integers, policy: Floats, outcomes: Floats, moves: Floats
) -> None:
    """Fill `moves` (T, layers, E) with each edge's probability. `starts` are the transitions' own."""
    horizon, n_states, n_actions = policy.shape
    summed = moves.shape[1] - 1
    for t in range(horizon):
        probabilities = outcomes[min(t, len(outcomes) - 1)]
        any_action = moves[t, summed]
        moves[t].fill(0.0)
        for s in range(n_states):
            for a in range(n_actions):
                probability = policy[t, s, a]
                for j in entries_of(starts, s * n_actions + a):
                    any_action[of_entry[j]] += probability * probabilities[j]
                if summed:
                    for j in entries_of(starts, s * n_actions + a):
                        moves[t, a, of_entry[j]] = probability * probabilities[j]


@in_place
def flow_counts(
    starts: Integers,
    of_entry: Integers,
    policy: Floats,
    outcomes: Floats,
    flows: Floats,
    ended: Floats,
    counts: Floats,
    moved: Floats,
) -> None:
    """Share each edge's flow among the actions that lead along it, and ended mass among all.

    `moved`, unless empty, gains the expected count of each entry of the transitions.
    """
    horizon, n_states, n_actions = policy.shape
    summed = flows.shape[1] - 1
    for t in range(horizon):
        probabilities = outcomes[min(t, len(outcomes) - 1)]
        any_action = flows[t, summed]
        for s in range(n_states):
            for a in range(n_actions):
                probability = policy[t, s, a]
                flow = 0.0
                if summed or len(moved):
                    for j in entries_of(starts, s * n_actions + a):
                        along = any_action[of_entry[j]] + (flows[t, a, of_entry[j]] if summed else 0.0)
                        flow += probabilities[j] * along
                        if len(moved):
                            moved[j] += probability * probabilities[j] * along
                else:
                    for j in entries_of(starts, s * n_actions + a):
                        flow += probabilities[j] * any_action[of_entry[j]]
                counts[t, s, a] = probability * flow + probability * ended[t, s]


@inlined
def lay_out(
    offsets: Integers,
    symbols: Integers,
    first: int,
    shortest: int,
    more: np.int64,
    n_states: int,
    cells: Integers,
) -> int:
    """Fill `cells` for the block that begins at track `first`. Return its steps, with `more` gaps added."""
    n_tracks = len(offsets) - 1
    width = cells.shape[1]
    steps = max(shortest, 1)
    for track in range(first, min(first + width, n_tracks)):
        steps = max(steps, offsets[track + 1] - offsets[track])
    for lane in range(width):
        begin = offsets[min(first + lane, n_tracks)]
        length = offsets[min(first + lane + 1, n_tracks)] - begin
        for t in range(length):
            cells[t, lane] = (symbols[np.uint64(begin + t)] + 1) * n_states
        for t in range(length, steps + more):
            cells[np.uint64(t), lane] = 0
    return int(steps + more)


@inlined
def weigh(
    first: int, unit: float, sample_weights: Floats, track_logs: Floats, set_aside: Mask, spare: Floats
) -> int:
    """Put a block's weights in the first row of `spare`, and its second row in `track_logs`.

    Return how many of its trajectories are set aside. They get no weight.
    """
    count = 0
    for lane in range(spare.shape[1]):
        track = first + lane
        spare[0, lane] = 0.0
        if track < len(set_aside) and set_aside[track]:
            count += 1
        elif track < len(set_aside):
            spare[0, lane] = unit * sample_weights[track] if len(sample_weights) else unit
            if len(track_logs):
                track_logs[track] = spare[1, lane]
    return count


@inlined
def set_aside_overflows(first: int, spare: Floats, set_aside: Mask) -> None:
    """The first row of `spare` holds the sums of a block's betas."""
    for lane in range(min(spare.shape[1], len(set_aside) - first)):
        set_aside[first + lane] |= not spare[0, lane] < TOO_LARGE


@in_place
def smooth_blocks(
    ones: tuple[float, ...],
    edges: Edges,
    start: Floats,
    moves: Floats,
    table: Floats,
    symbols: Integers,
    actions: Integers | None,
    unit: float,
    shortest: int,
    forward_only: bool,
    step_probabilities: Floats,
    offsets: Integers,
    sample_weights: Floats,
    track_logs: Floats,
    set_aside: Mask,
    scratch: Scratch,
    flows: Floats,
    ended: Floats,
    began: Floats,
    emitted: Floats,
) -> tuple[float, int]:
    """Return the weighted log-likelihood, and how many trajectories are `set_aside`.

    Those are the ones marked before, and any for which scaled arithmetic cannot be trusted. They count
    for nothing. If one shows only on the way back, the sums are spoiled: it returns NaN, and must run again.

    A block is as wide as `ones`. `table` is a flat (1 + symbols, S) array of evidence, whose first
    row, of ones, is a gap's; spare entries follow it.
    Trajectories are padded with gaps to `shortest` steps, and each
    counts for `unit` times its weight.

    With `forward_only`, the backward pass runs only where it is needed as a check. `sample_weights`,
    `step_probabilities`, `track_logs` and `emitted` may be empty. `flows` gets
    alpha(source) evidence(target) beta(target) for each edge. `ended` (T, S) gets the posterior mass
    that follows no edge, because its trajectory ends, and `began` (S,) that of the first
    step. `emitted`, shaped as `table`, gets
    the posterior where each symbol was seen. `step_probabilities`, laid out as `symbols`, gets the
    probability of each step's symbol and action given the steps before.
    """
    out_starts, targets, in_starts, in_edges, in_sources, _ = edges
    alpha, evidence, beta, spare, cells, layers, allowed = scratch
    width = len(ones)
    n_states = len(start)
    n_tracks = len(offsets) - 1
    last_time = len(moves) - 1
    summed = moves.shape[1] - 1
    room = layers.shape[1] - 1
    zero = splat(0.0, lanes_of(ones))
    one = splat(1.0, zero)
    # As vectors, they share one compiled `fill`.
    flows.reshape(flows.size).fill(0.0)
    ended.reshape(ended.size).fill(0.0)
    began.fill(0.0)
    emitted.reshape(emitted.size).fill(0.0)
    log_likelihood = 0.0
    n_aside = 0
    mode = flush_subnormals()

    for first in range(0, n_tracks, width):
        live = min(width, n_tracks - first)
        more = 0 if actions is None else 1
        # A last recorded action needs an edge to lead along, and so one more step.
        steps = lay_out(offsets, symbols, first, shortest, np.int64(more), n_states, cells)
        if actions is not None:
            for t in range(steps):
                layers[t, 0] = 0
            for lane in range(width):
                begin = offsets[min(first + lane, n_tracks)]
                length = offsets[min(first + lane + 1, n_tracks)] - begin
                for t in range(steps):
                    action = actions[begin + t] if t < length else -1
                    layer = action if action >= 0 else summed
                    slot = 0
                    while slot < layers[t, 0] and layers[t, 1 + slot] != layer:
                        slot += 1
                    if slot == layers[t, 0]:
                        layers[t, 0] = slot + 1
                        layers[t, 1 + slot] = layer
                        store(allowed, t * room + slot, zero)
                    allowed[t * room + slot, lane] = 1.0

        # Alphas are rescaled only when their sum nears underflow.
        scale = one
        logs = zero
        for t in range(steps):
            when = max(min(t - 1, last_time), 0)
            row = t * n_states
            rescale = smallest(scale) < SMALL
            before = scale
            shrink = one
            scale = zero
            arrived = zero
            if rescale:
                logs = logs + log(before)
                shrink = one / before
            used = 0 if t == 0 else 1 if actions is None else layers[t - 1, 0]
            for s in range(0, n_states, COLUMNS):
                take_rows(table, cells, t, s, evidence, row + s, one)
            for s in range(n_states):
                predicted = zero if t else splat(start[s], one)
                for slot in range(used):
                    layer = 0 if actions is None else layers[t - 1, 1 + slot]
                    arriving = zero
                    for j in range(in_starts[s], in_starts[s + 1]):
                        source = load(alpha, row - n_states + in_sources[j], one)
                        arriving = arriving + moves[when, np.uint64(layer), in_edges[j]] * source
                    if actions is not None:
                        arriving = arriving * load(allowed, (t - 1) * room + slot, one)
                    predicted = predicted + arriving
                if actions is not None:
                    arrived = arrived + predicted
                seen = load(evidence, row + s, one)
                if rescale:
                    seen = seen * shrink
                    store(evidence, row + s, seen)
                store(alpha, row + s, predicted * seen)
                scale = scale + predicted * seen
            if not smallest(scale) > TOO_SMALL:
                store(spare, 1, scale)
                for lane in range(live):
                    if not spare[1, lane] > TOO_SMALL:  # It starts afresh, only to keep its lane finite.
                        set_aside[first + lane] = True
                        spare[1, lane] = 1.0
                        for s in range(n_states):
                            alpha[row + s, lane] = start[s]
                scale = load(spare, 1, one)
            if len(step_probabilities):
                acting = one if actions is None else arrived / before  # The probability of the last action.
                store(spare, 0, acting)
                store(spare, 1, scale / (acting * before * shrink))
                for lane in range(live):
                    place = offsets[first + lane] + t
                    end = offsets[first + lane + 1]
                    if t and place <= end:
                        step_probabilities[place - 1] *= spare[0, lane]
                    if place < end:
                        step_probabilities[place] = spare[1, lane]

        logs = logs + log(scale)
        store(spare, 1, logs)
        n_aside += weigh(first, unit, sample_weights, track_logs, set_aside, spare)
        log_likelihood += total(logs * load(spare, 0, one))
        ending = load(spare, 0, one) / scale
        all_betas = zero

        if forward_only and smallest(logs) > SAFE_LOG:
            continue
        for t in range(steps - 1, -1, -1):
            when = min(t, last_time)
            row = t * n_states
            here = (t & 1) * n_states
            ahead = (~t & 1) * n_states
            used = 0 if t == steps - 1 else 1 if actions is None else layers[t, 0]
            for s in range(n_states):
                source = load(alpha, row + s, one)
                backward = ending
                if actions is None and t == steps - 1:
                    ended[when, s] += total(source * ending)
                for slot in range(used):
                    layer = 0 if actions is None else layers[t, 1 + slot]
                    mask = one if actions is None else load(allowed, t * room + slot, one)
                    masked = source * mask
                    leaving = zero
                    for j in range(out_starts[s], out_starts[s + 1]):
                        target = load(beta, ahead + targets[j], one)
                        leaving = leaving + moves[when, np.uint64(layer), j] * target
                        edge = when, np.uint64(layer), j
                        flows[edge] = plus_total(flows[edge], masked * target)
                    backward = backward + leaving * mask
                all_betas = all_betas + backward
                if t == 0:
                    began[s] += total(source * backward)
                if len(emitted) or (width == 1 and not forward_only):
                    store(alpha, row + s, source * backward)
                backward = backward * load(evidence, row + s, one)
                store(beta, here + s, backward)
            ending = zero
            if len(emitted):
                for s in range(n_states, n_states + COLUMNS):
                    store(alpha, row + s, zero)
                for s in range(0, n_states, COLUMNS):
                    add_rows(emitted, cells, t, s, alpha, row + s, one)
        if not total(all_betas) < TOO_LARGE * width:
            store(spare, 0, all_betas)
            set_aside_overflows(first, spare, set_aside)
            log_likelihood = math.nan

    restore_subnormals(mode)
    return log_likelihood, n_aside
