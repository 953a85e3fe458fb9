"""The careful E-step: one trajectory at a time, in logarithms, over the states it can be in.

It cannot underflow, and its cost follows the evidence's support instead of the state count.
"""

import math

import numpy as np

from .jit import Floats, Integers, kernel
from .sparse import Rows


@kernel
def room_needed(evidence: Rows, offsets: Integers, symbols: Integers, shortest: int, n_states: int) -> int:
    """Return the most (step, state) pairs that one trajectory can occupy."""
    most = 0
    for track in range(len(offsets) - 1):
        room = n_states * (1 + max(shortest - (offsets[track + 1] - offsets[track]), 0))
        for i in range(offsets[track], offsets[track + 1]):
            symbol = symbols[i]
            room += (
                n_states
                if symbol < 0
                else int(np.int64(evidence.starts[symbol + 1] - evidence.starts[symbol]))
            )
        most = max(most, room)
    return most


@kernel
def smooth_in_logs(
    transitions: Rows,
    log_outcomes: Floats,
    log_start: Floats,
    log_policy: Floats,
    evidence: Rows,
    offsets: Integers,
    symbols: Integers,
    actions: Integers,
    shortest: int,
    room: int,
    counts: Floats,
    step_logs: Floats,
) -> tuple[float, int, int]:
    """Return the summed log-likelihood, and the first impossible trajectory and step, or -1, -1.

    A row of `evidence` holds a symbol's log-probability in each state that can emit it.
    `counts` (T, S, A) gets the mean posterior. `step_logs`, laid out as `symbols`, gets each
    step's log-probability given the steps before. Those two and `actions` may be empty.
    """
    starts, successors, _ = transitions
    _, n_states, n_actions = log_policy.shape
    n_tracks, longest = len(offsets) - 1, shortest
    for track in range(n_tracks):
        longest = max(longest, offsets[track + 1] - offsets[track])
    # Step t's possible states fill the slots from bounds[t] to bounds[t + 1].
    bounds, states = np.zeros(longest + 2, np.int64), np.empty(room, np.uint32)
    log_alpha, log_predicted = np.empty(room), np.empty(room)
    sums, seen, slot_of = np.empty(n_states), np.full(n_states, -math.inf), np.full(n_states, -1)
    posterior, posterior_ahead = np.empty(n_states), np.empty(n_states)
    counts.fill(0.0)
    log_likelihood = 0.0

    for track in range(n_tracks):
        begin, length = offsets[track], offsets[track + 1] - offsets[track]
        steps = max(length, shortest)
        for t in range(steps + 1):  # One step more, so that the last action leads somewhere.
            symbol = symbols[begin + t] if t < length else -1
            emitters = range(evidence.starts[max(symbol, 0)], evidence.starts[symbol + 1])
            for j in emitters:
                seen[evidence.columns[j]] = evidence.values[j]
            end = bounds[t]
            if t == 0:
                for i in range(n_states if symbol < 0 else len(emitters)):
                    s = i if symbol < 0 else evidence.columns[np.int64(emitters.start) + i]
                    if log_start[s] > -math.inf:
                        states[end], log_predicted[end], sums[s] = s, log_start[s], 1.0
                        end += 1
            else:
                action = actions[begin + t - 1] if len(actions) and t <= length else -1
                acting, moving = min(t, len(log_policy)) - 1, min(t, len(log_outcomes)) - 1
                for slot in range(bounds[t - 1], bounds[t]):
                    s = states[slot]
                    for a in range(max(action, 0), n_actions if action < 0 else action + 1):
                        leaving = log_alpha[slot] + log_policy[acting, s, a]
                        for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                            target, term = successors[j], leaving + log_outcomes[moving, j]
                            if (symbol >= 0 and seen[target] == -math.inf) or not term > -math.inf:
                                continue
                            # A running logsumexp: log_predicted is the peak, and sums is relative to it.
                            held = slot_of[target]
                            if held < 0:
                                slot_of[target], states[end] = end, target
                                log_predicted[end], sums[target] = term, 1.0
                                end += 1
                            elif term <= log_predicted[held]:
                                sums[target] += math.exp(term - log_predicted[held])
                            else:
                                sums[target] = 1 + sums[target] * math.exp(log_predicted[held] - term)
                                log_predicted[held] = term
            if end == bounds[t]:
                return -math.inf, track, t
            bounds[t + 1] = end

            peak, scale = -math.inf, 0.0
            for slot in range(bounds[t], end):
                s = states[slot]
                slot_of[s] = -1
                log_predicted[slot] += math.log(sums[s])
                log_alpha[slot] = log_predicted[slot] + (0.0 if symbol < 0 else seen[s])
                peak = max(peak, log_alpha[slot])
            for slot in range(bounds[t], end):
                scale += math.exp(log_alpha[slot] - peak)
            log_scale = peak + math.log(scale)
            for slot in range(bounds[t], end):
                log_alpha[slot] -= log_scale
            log_likelihood += log_scale
            if len(step_logs) and length:
                step_logs[begin + min(t, length - 1)] += log_scale
            for j in emitters:
                seen[evidence.columns[j]] = -math.inf

        if len(counts) == 0:
            continue
        for slot in range(bounds[steps], bounds[steps + 1]):
            posterior_ahead[states[slot]] = math.exp(log_alpha[slot]) / n_tracks
        for t in range(steps - 1, -1, -1):
            action = actions[begin + t] if len(actions) and t < length else -1
            acting, moving = min(t, len(log_policy) - 1), min(t, len(log_outcomes) - 1)
            for slot in range(bounds[t + 1], bounds[t + 2]):
                slot_of[states[slot]] = slot
            for slot in range(bounds[t], bounds[t + 1]):
                s = states[slot]
                posterior[s] = 0.0
                for a in range(max(action, 0), n_actions if action < 0 else action + 1):
                    leaving, share = log_alpha[slot] + log_policy[acting, s, a], 0.0
                    for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                        held = slot_of[successors[j]]
                        if held >= 0:
                            term = leaving + log_outcomes[moving, j] - log_predicted[held]
                            share += posterior_ahead[successors[j]] * math.exp(term)
                    counts[min(t, len(counts) - 1), s, a] += share
                    posterior[s] += share
            for slot in range(bounds[t + 1], bounds[t + 2]):
                slot_of[states[slot]] = -1
            posterior, posterior_ahead = posterior_ahead, posterior
    return log_likelihood, -1, -1
