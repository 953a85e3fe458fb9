"""Work on whole trajectories: drawing them, counting their states, and finding repeats."""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers


@inlined
def _pick(probabilities: Floats, first: np.int64, last: np.int64, draw: float) -> np.int64:
    """Return the entry at which the running sum passes `draw`, and never one of probability 0."""
    picked = first
    for j in range(first, last):
        if probabilities[j] > 0:
            picked = np.int64(j)
            draw = draw - probabilities[j]
            if draw < 0:
                break
    return picked


@kernel
def draw_columns(table: Rows, rows: Integers, draws: Floats) -> Integers:
    """Draw a column from each of the given rows, by uniform `draws`."""
    out = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        first = np.int64(table.starts[rows[i]])
        last = np.int64(table.starts[rows[i] + 1])
        out[i] = table.columns[_pick(table.values, first, last, draws[i])]
    return out


@kernel
def draw_paths(
    transitions: Rows, policy: Floats, firsts: Integers, draws: Floats
) -> tuple[Integers, Integers]:
    """Return (N, T) states and actions. `draws[i, t]` picks the move into step t, and the action before."""
    n_tracks, steps, _ = draws.shape
    n_actions = policy.shape[2]
    starts = transitions.starts
    states, actions = np.empty((n_tracks, steps), np.int64), np.empty((n_tracks, steps), np.int64)
    for i in range(n_tracks):
        s = firsts[i]
        for t in range(steps):
            after = (t + 1) % steps
            a = _pick(
                policy[min(t, len(policy) - 1), s], np.int64(0), np.int64(n_actions), draws[i, after, 1]
            )
            states[i, t] = s
            actions[i, t] = a
            first = np.int64(starts[s * n_actions + a])
            last = np.int64(starts[s * n_actions + a + 1])
            s = np.int64(transitions.columns[_pick(transitions.values, first, last, draws[i, after, 0])])
    return states, actions


@kernel
def first_copies(offsets: Integers, symbols: Integers, actions: Integers) -> Integers:
    """Return, for each trajectory, the number of the first that equals it. `actions` may be empty.

    If the early ones hardly ever repeat, each later one is taken as its own.
    """
    n_tracks = len(offsets) - 1
    size = 4
    while size < 2 * n_tracks:
        size *= 2
    slots = np.empty(size, np.int64)
    firsts = np.empty(n_tracks, np.int64)
    copies = 0
    for slot in range(size):
        slots[slot] = 0
    for track in range(n_tracks):
        firsts[track] = track
    for track in range(n_tracks):
        if track == max(n_tracks // 8, 256) and copies < track // 100:  # Too few to be worth the search.
            break
        begin = offsets[track]
        length = offsets[track + 1] - offsets[track]
        code = 0
        for t in range(begin, begin + length):
            code = (
                code * 48271 + int(symbols[t]) + 2 + (7919 * int(actions[t]) if len(actions) else 0)
            ) & 0xFFFFFFFFFF
        slot = (code ^ (code >> 20)) * 40503 >> 12 & (size - 1)
        while slots[slot]:
            other = offsets[slots[slot] - 1]
            same = offsets[slots[slot]] - other == length
            for t in range(length if same else 0):
                if symbols[begin + t] != symbols[other + t] or (
                    len(actions) and actions[begin + t] != actions[other + t]
                ):
                    same = False
                    break
            if same:
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] == 0:
            slots[slot] = track + 1
        firsts[track] = slots[slot] - 1
        copies += firsts[track] != track
    return firsts


@kernel
def state_totals(states: Integers, discounts: Floats, n_states: int, n_actions: int) -> tuple[Floats, float]:
    """Return the (S, A) discounted visits of (N, T) states with gaps, all put under the first action.

    Also return what scales them to one whole trajectory, or 0 if there are none.
    """
    totals = np.zeros((n_states + 1, n_actions))
    seen = 0.0
    whole = 0.0
    for track in range(len(states)):
        for t in range(states.shape[1]):
            totals[np.uint64(states[track, t] + 1), 0] += discounts[t]
    for s in range(n_states):
        seen += totals[s + 1, 0]
    for discount in discounts:
        whole += discount
    return totals[1:], whole / seen if seen else 0.0


@in_place
def copy_symbols(given: Floats, count: int, symbols: Integers) -> int:
    """Copy whole numbers below `count`, with -1 for NaN. Return the place of any other, or else -1."""
    for i in range(len(given)):
        if given[i] != given[i]:
            symbols[i] = -1
        elif -1 <= given[i] < count and given[i] == int(given[i]):
            symbols[i] = given[i]
        else:
            return i
    return -1


@in_place
def longest_of(offsets: Integers) -> int:
    longest = 0
    for track in range(len(offsets) - 1):
        longest = max(longest, offsets[track + 1] - offsets[track])
    return longest


@in_place
def running_shares(logs: Floats, log_shares: Floats, offsets: Integers, joint: Floats) -> None:
    """Fill `joint` (kinds, steps) with each kind's log prior at that step, plus its `logs`."""
    kinds = len(log_shares)
    for track in range(len(offsets) - 1):
        for step in range(offsets[track], offsets[track + 1]):
            total = -math.inf
            for kind in range(kinds if step > offsets[track] else 0):
                total = np.logaddexp(total, joint[kind, step - 1])
            for kind in range(kinds):
                before = log_shares[kind] if total == -math.inf else joint[kind, step - 1] - total
                joint[kind, step] = before + logs[kind, step]
