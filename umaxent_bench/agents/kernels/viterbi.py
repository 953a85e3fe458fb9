"""The likeliest states of one trajectory, by Viterbi's algorithm."""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import inlined, kernel
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers


class _Moves(NamedTuple):
    """Each state's moves, with the actions summed out, listed from where its entries begin."""

    ends: Integers  # (S,), of each list
    targets: Integers
    logs: Floats  # (entries, 2): of the likeliest action that leads there, and of the rest
    scratch: Floats  # (S, 2): the same for each target, the second not yet a log


@inlined
def _list_moves(transitions: Rows, outcomes: Floats, s: int, acts: Floats, moves: _Moves) -> None:
    """`acts` has the log of each action's probability in state `s`."""
    starts, successors, _ = transitions
    ends, targets, logs, scratch = moves
    n_actions = len(acts)
    for a in range(n_actions):
        for j in entries_of(starts, s * n_actions + a):
            if outcomes[j] > 0:
                scratch[successors[j], 0] = max(scratch[successors[j], 0], acts[a])
    for a in range(n_actions):
        for j in entries_of(starts, s * n_actions + a):
            top = scratch[successors[j], 0]
            if acts[a] > -math.inf and outcomes[j] > 0:
                odds = 1.0 if acts[a] == top else math.exp(acts[a] - top)
                scratch[successors[j], 1] += odds * outcomes[j]
    ends[s] = starts[s * n_actions]
    for j in range(starts[s * n_actions], starts[(s + 1) * n_actions]):
        target = successors[j]
        if scratch[target, 1] > 0:
            targets[ends[s]] = target
            logs[ends[s], 0] = scratch[target, 0]
            logs[ends[s], 1] = math.log(scratch[target, 1])
            ends[s] += np.uint64(1)
            scratch[target, 0] = -math.inf
            scratch[target, 1] = 0.0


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
    """Return the states, with actions summed out, and their log-probability.

    The data are as in the beam's `Readings`. A state's moves are listed anew only when they may have changed.
    """
    _, n_states, n_actions = log_policy.shape
    steps = len(symbols)
    n_entries = len(transitions.columns)
    path = np.empty(steps, np.int64)
    came_from = np.empty((steps, n_states), np.uint32)
    arriving, scores, acts = np.empty(n_states), np.empty(n_states), np.empty(n_actions)
    lists = np.empty(n_states, np.uint64), np.empty(n_entries, np.uint32), np.empty((n_entries, 2))
    moves = _Moves(*lists, np.empty((n_states, 2)))
    listed_for = np.empty(n_states, np.int64)
    best = -math.inf
    for s in range(n_states):
        arriving[s] = math.log(start[s]) if start[s] else -math.inf
        moves.scratch[s, 0] = -math.inf
        moves.scratch[s, 1] = 0.0
        listed_for[s] = -1
    for t in range(steps):
        path[t] = 0
        action = actions[t] if len(actions) else -1
        is_steady = action < 0 and len(action_evidence) == 0 and t < steps - 1
        occasion = min(t, max(len(log_policy), len(outcomes)) - 1) if is_steady else steps + t
        for s in range(n_states):
            scores[s] = arriving[s] if symbols[t] < 0 else -math.inf
        for j in range(evidence.starts[max(symbols[t], 0)], evidence.starts[symbols[t] + 1]):
            scores[evidence.columns[j]] = arriving[evidence.columns[j]] + evidence.values[j]
        arriving.fill(-math.inf)
        for s in range(n_states):
            if not scores[s] > -math.inf:
                continue
            if listed_for[s] != occasion:
                peak = -math.inf
                for a in range(n_actions):
                    is_allowed = action < 0 or action == a
                    acts[a] = log_policy[min(t, len(log_policy) - 1), s, a] if is_allowed else -math.inf
                    if len(action_evidence):
                        acts[a] += action_evidence[t, s * n_actions + a]
                    peak = max(peak, acts[a])
                if not peak > -math.inf:
                    continue
                if t == steps - 1:
                    staying = 0.0
                    for a in range(n_actions):
                        staying += 1.0 if acts[a] == peak else math.exp(acts[a] - peak)
                    if scores[s] + peak + math.log(staying) > best:
                        best = scores[s] + peak + math.log(staying)
                        path[t] = s
                    continue
                _list_moves(transitions, outcomes[min(t, len(outcomes) - 1)], s, acts, moves)
                listed_for[s] = occasion
            for move in range(transitions.starts[s * n_actions], moves.ends[s]):
                target = moves.targets[move]
                score = scores[s] + moves.logs[move, 0] + moves.logs[move, 1]
                if score > arriving[target]:
                    arriving[target] = score
                    came_from[t, target] = s
    for t in range(steps - 2 if best > -math.inf else -1, -1, -1):
        path[t] = came_from[t, path[t + 1]]
    return path, best if steps else 0.0
