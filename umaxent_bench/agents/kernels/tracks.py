"""Work on whole trajectories: drawing them, decoding them, and finding repeats."""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers


@inlined
def _pick(probabilities: Floats, first: np.int64, last: np.int64, draw: float) -> np.int64:
    """Return the entry at which the running sum passes `draw`, and never one of chance 0."""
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
def best_path(
    transitions: Rows,
    outcomes: Floats,
    start: Floats,
    log_policy: Floats,
    evidence: Rows,
    action_evidence: Floats,
    symbols: Integers,
    actions: Integers,
) -> tuple[Integers, float]:
    """Return one trajectory's likeliest states, with actions summed out, and their log-probability.

    This is Viterbi's algorithm. The data are as in the beam's `Readings`.
    """
    starts, successors, _ = transitions
    _, n_states, n_actions = log_policy.shape
    steps = len(symbols)
    path = np.empty(len(symbols), np.int64)
    came_from = np.empty((steps, n_states), np.uint32)
    arriving, scores, acts = np.empty(n_states), np.empty(n_states), np.empty(n_actions)
    # For each target, `reach` is relative to `top`, the likeliest action that leads there.
    best = -math.inf
    reach = np.empty(n_states)
    top = np.empty(n_states)
    # Each state's moves, listed where its entries begin. They are kept for as long as the plan stays the
    # same.
    targets, tops, rests = (
        np.empty(len(successors), np.uint32),
        np.empty(len(successors)),
        np.empty(len(successors)),
    )
    listed_to, listed_at = np.empty(n_states, np.uint64), np.empty(n_states, np.int64)
    for s in range(n_states):
        arriving[s] = math.log(start[s]) if start[s] else -math.inf
        reach[s] = 0.0
        top[s] = -math.inf
        listed_at[s] = -1
    for t in range(steps):
        path[t] = 0
        action = actions[t] if len(actions) else -1
        when = min(t, len(outcomes) - 1)
        is_steady = action < 0 and len(action_evidence) == 0 and t < steps - 1
        stamp = min(t, max(len(log_policy), len(outcomes)) - 1) if is_steady else steps + t
        for s in range(n_states):
            scores[s] = arriving[s] if symbols[t] < 0 else -math.inf
        for j in range(evidence.starts[max(symbols[t], 0)], evidence.starts[symbols[t] + 1]):
            scores[evidence.columns[j]] = arriving[evidence.columns[j]] + evidence.values[j]
        arriving.fill(-math.inf)
        for s in range(n_states):
            if not scores[s] > -math.inf:
                continue
            first = starts[s * n_actions]
            if listed_at[s] != stamp:
                peak = -math.inf
                for a in range(n_actions):
                    is_allowed = action < 0 or action == a
                    acts[a] = log_policy[min(t, len(log_policy) - 1), s, a] if is_allowed else -math.inf
                    if len(action_evidence):
                        acts[a] += action_evidence[t, s * n_actions + a]
                    peak = max(peak, acts[a])
                if not scores[s] + peak > -math.inf:
                    continue
                if t == steps - 1:
                    staying = 0.0
                    for a in range(n_actions):
                        staying += 1.0 if acts[a] == peak else math.exp(acts[a] - peak)
                    if scores[s] + peak + math.log(staying) > best:
                        best = scores[s] + peak + math.log(staying)
                        path[t] = s
                    continue
                for a in range(n_actions):
                    for j in entries_of(starts, s * n_actions + a):
                        if outcomes[when, j] > 0:
                            top[successors[j]] = max(top[successors[j]], acts[a])
                for a in range(n_actions):
                    for j in entries_of(starts, s * n_actions + a):
                        target = successors[j]
                        if acts[a] > -math.inf and outcomes[when, j] > 0:
                            odds = 1.0 if acts[a] == top[target] else math.exp(acts[a] - top[target])
                            reach[target] += odds * outcomes[when, j]
                listed_at[s] = stamp
                listed_to[s] = first
                for j in range(first, starts[(s + 1) * n_actions]):
                    target = successors[j]
                    if reach[target] > 0:
                        move = listed_to[s]
                        targets[move], tops[move], rests[move] = target, top[target], math.log(reach[target])
                        listed_to[s] = move + np.uint64(1)
                        reach[target] = 0.0
                        top[target] = -math.inf
            for move in range(first, listed_to[s]):
                score = scores[s] + tops[move] + rests[move]
                if score > arriving[targets[move]]:
                    arriving[targets[move]] = score
                    came_from[t, targets[move]] = s
    for t in range(steps - 2 if best > -math.inf else -1, -1, -1):
        path[t] = came_from[t, path[t + 1]]
    return path, best if steps else 0.0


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
    """Fill `joint` (kinds, steps) with each kind's log-chance given the earlier steps, plus its `logs`."""
    kinds = len(log_shares)
    for track in range(len(offsets) - 1):
        for step in range(offsets[track], offsets[track + 1]):
            total = -math.inf
            for kind in range(kinds if step > offsets[track] else 0):
                total = np.logaddexp(total, joint[kind, step - 1])
            for kind in range(kinds):
                before = log_shares[kind] if total == -math.inf else joint[kind, step - 1] - total
                joint[kind, step] = before + logs[kind, step]
