"""The fast E-step: scaled forward-backward over a block of trajectories at a time."""

import math
from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, kernel
from .lanes import COLUMNS, WIDTH, load, smallest, splat, spread_rows, store, total
from .planning import Plan
from .sparse import Rows

# Underflow loses under 1e-308 / scale of an alpha, and so under 1e-308 * beta / scale of a
# posterior. Keeping scales and betas within these bounds keeps that loss below rounding.
_SMALL, _TOO_SMALL, _TOO_LARGE = 1e-60, 1e-150, 1e140


class Edges(NamedTuple):
    """The pairs of states that some action joins, numbered in order of their source."""

    out_starts: Integers  # (S + 1,)
    targets: Integers  # (E,)
    in_starts: Integers  # (S + 1,)
    in_edges: Integers  # (E,), the edges in order of their target
    in_sources: Integers  # (E,)
    of_entry: Integers  # The edge of each entry of the transitions.


class Scratch(NamedTuple):
    """Room for one block of L steps. Its size does not depend on the number of trajectories."""

    alpha: Floats  # (L * S, WIDTH)
    evidence: Floats  # (L * S + COLUMNS, WIDTH), divided by the previous step's scale
    beta: Floats  # (2 * S, WIDTH)
    allowed: Floats  # (L * A, WIDTH), 1 where a step may have taken an action
    spare: Floats  # (1, WIDTH)
    cells: Integers  # (L, WIDTH), where each step's row of the evidence table starts


@kernel
def chain_moves(transitions: Rows, edges: Edges, plan: Plan, keep: float, moves: Floats) -> None:
    """Fill `moves` (T, layers, E) with each edge's chance: in all, or one layer for each action."""
    horizon, n_states, n_actions = plan.policy.shape
    starts, of_entry, policy, outcomes = transitions.starts, edges.of_entry, plan.policy, plan.outcomes
    moves.fill(0.0)
    for t in range(horizon):
        when = min(t, len(outcomes) - 1)
        for s in range(n_states):
            for a in range(n_actions):
                layer, chance = min(a, moves.shape[1] - 1), keep * policy[t, s, a]
                for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                    moves[t, layer, of_entry[j]] += chance * outcomes[when, j]


@kernel
def flow_counts(
    transitions: Rows, edges: Edges, plan: Plan, keep: float, flows: Floats, loose: Floats, counts: Floats
) -> None:
    """Share each edge's flow among the actions that lead along it, and loose mass among all."""
    horizon, n_states, n_actions = plan.policy.shape
    starts, of_entry, policy, outcomes = transitions.starts, edges.of_entry, plan.policy, plan.outcomes
    for t in range(horizon):
        when = min(t, len(outcomes) - 1)
        for s in range(n_states):
            for a in range(n_actions):
                layer, flow = min(a, flows.shape[1] - 1), 0.0
                for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                    flow += outcomes[when, j] * flows[t, layer, of_entry[j]]
                counts[t, s, a] = policy[t, s, a] * (keep * flow + loose[t, s])


@kernel
def smooth_blocks(
    edges: Edges,
    start: Floats,
    moves: Floats,
    jump: float,
    table: Floats,
    offsets: Integers,
    symbols: Integers,
    actions: Integers | None,
    shortest: int,
    scratch: Scratch,
    flows: Floats,
    loose: Floats,
) -> float:
    """Return the summed log-likelihood, or NaN where scaled arithmetic cannot be trusted.

    `table` is a flat (1 + symbols, S) array of evidence, whose first row, of ones, is a gap's;
    `COLUMNS` spare entries follow it. Every state also reaches every other with chance `jump`.
    Trajectories are padded with gaps to `shortest` steps. `flows` gets the mean over trajectories
    of alpha(source) evidence(target) beta(target) for each edge. `loose` (T, S) gets the posterior
    mass that follows no edge, because it jumps or its trajectory ends.
    """
    out_starts, targets, in_starts, in_edges, in_sources, _ = edges
    alpha, evidence, beta, allowed, spare, cells = scratch
    n_states, n_tracks = len(start), len(offsets) - 1
    last_time = len(moves) - 1
    layers = 1 if actions is None else moves.shape[1]
    zero, one = splat(0.0), splat(1.0)
    flows.fill(0.0)
    loose.fill(0.0)
    log_likelihood, all_betas = 0.0, zero
    product = one  # Of the scales: a logarithm is taken only when it nears underflow.

    for first in range(0, n_tracks, WIDTH):
        live = min(WIDTH, n_tracks - first)
        steps = max(shortest, 1)
        for lane in range(live):
            steps = max(steps, offsets[first + lane + 1] - offsets[first + lane])
        if actions is not None:
            steps += 1  # A last recorded action needs an edge to lead along.
        for lane in range(WIDTH):
            begin = offsets[min(first + lane, n_tracks)]
            length = offsets[min(first + lane + 1, n_tracks)] - begin
            for t in range(steps):
                cells[t, lane] = (symbols[np.uint64(begin + t)] + 1) * n_states if t < length else 0
                if actions is not None:
                    action = actions[begin + t] if t < length else -1
                    for layer in range(layers):
                        allowed[t * layers + layer, lane] = action < 0 or action == layer

        scale = one
        for t in range(steps):
            when, row = max(min(t - 1, last_time), 0), t * n_states
            shrink, jumped, scale = one / scale, splat(jump) * scale, zero
            for s in range(0, n_states, COLUMNS):
                spread_rows(table, cells, t, s, evidence, row + s)
            for s in range(n_states):
                predicted = jumped if t else splat(start[s])
                for layer in range(layers if t else 0):
                    arriving = zero
                    for j in range(in_starts[s], in_starts[s + 1]):
                        source = load(alpha, row - n_states + in_sources[j])
                        arriving = arriving + splat(moves[when, layer, in_edges[j]]) * source
                    if actions is not None:
                        arriving = arriving * load(allowed, (t - 1) * layers + layer)
                    predicted = predicted + arriving
                seen = load(evidence, row + s) * shrink
                store(evidence, row + s, seen)
                store(alpha, row + s, predicted * seen)
                scale = scale + predicted * seen
            product = product * scale
            if not smallest(product) > _SMALL:
                if not smallest(product) > _TOO_SMALL:
                    return math.nan
                store(spare, 0, product)
                product = one
                for lane in range(WIDTH):
                    log_likelihood += math.log(spare[0, lane])

        for lane in range(WIDTH):
            spare[0, lane] = 1 / n_tracks if lane < live else 0.0
        unbound = load(spare, 0) / scale
        for t in range(steps - 1, -1, -1):
            when, row = min(t, last_time), t * n_states
            here, ahead = (t & 1) * n_states, (~t & 1) * n_states
            carried = zero
            for s in range(n_states):
                source, backward = load(alpha, row + s), unbound
                if actions is None and (jump > 0 or t == steps - 1):
                    loose[when, s] += total(source * unbound)
                for layer in range(layers if t < steps - 1 else 0):
                    mask = one if actions is None else load(allowed, t * layers + layer)
                    masked, leaving = source * mask, zero
                    for j in range(out_starts[s], out_starts[s + 1]):
                        target = load(beta, ahead + targets[j])
                        leaving = leaving + splat(moves[when, layer, j]) * target
                        flows[when, layer, j] += total(masked * target)
                    backward = backward + leaving * mask
                all_betas = all_betas + backward
                backward = backward * load(evidence, row + s)
                store(beta, here + s, backward)
                carried = carried + backward
            unbound = splat(jump) * carried

    store(spare, 0, product)
    for lane in range(WIDTH):
        log_likelihood += math.log(spare[0, lane])
    return log_likelihood if total(all_betas) < _TOO_LARGE else math.nan
