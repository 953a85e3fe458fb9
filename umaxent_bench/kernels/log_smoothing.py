"""The careful E-step: one trajectory at a time, in logarithms, over the states it can be in.

It cannot underflow, and its cost follows the evidence's support instead of the state count.
"""

import math
from typing import NamedTuple

import numpy as np

from .extensions.jit import kernel
from .sparse import Rows
from .types import Floats, Integers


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


class Totals(NamedTuple):
    """Where the E-step adds what it finds. Any may be empty; with no `counts` it only runs forward."""

    counts: Floats  # (T, S, A), the posterior
    began: Floats  # (S,), that of the first step
    moved: Floats  # The expected count of each entry of the transitions, within the trajectories.
    emitted: Floats  # The posterior of each entry of the evidence.
    acted: Floats  # (steps, S * A), each step's posterior
    track_logs: Floats  # (N,)
    step_logs: Floats  # (steps,), the log-chance of a step's symbol and action given the steps before
    beliefs: Floats  # (steps, S), for one trajectory: smoothed if there are counts, or else filtered logs


@kernel
def smooth_in_logs(
    transitions: Rows,
    log_outcomes: Floats,
    log_start: Floats,
    log_policy: Floats,
    evidence: Rows,
    action_evidence: Floats,
    offsets: Integers,
    symbols: Integers,
    actions: Integers,
    weights: Floats,
    unit: float,
    shortest: int,
    room: int,
    totals: Totals,
) -> float:
    """Return the weighted log-likelihood. An impossible trajectory's first such step gets -inf.

    A row of `evidence` holds a symbol's log-probability in each state that can emit it.
    `action_evidence` (steps, S * A) holds the logs from sensors that depend on the action. It,
    `actions` and `weights` may be empty. A trajectory counts for `unit` times its weight.
    """
    counts, began, moved, emitted, acted, track_logs, step_logs, beliefs = totals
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
    acts_matter = len(actions) > 0 or len(action_evidence) > 0
    log_likelihood = 0.0

    for track in range(n_tracks):
        begin, length = offsets[track], offsets[track + 1] - offsets[track]
        steps, weight = max(length, shortest), unit * weights[track] if len(weights) else unit
        if weight == 0:
            continue
        track_log = 0.0
        for t in range(steps + 1):  # One step more, so that the last action leads somewhere.
            symbol = symbols[begin + t] if t < length else -1
            emitters = range(evidence.starts[max(symbol, 0)], evidence.starts[symbol + 1])
            for j in emitters:
                seen[evidence.columns[j]] = evidence.values[j]
            end, log_acting = bounds[t], -math.inf if t and acts_matter and len(step_logs) else 0.0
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
                        if len(action_evidence) and t <= length:
                            leaving += action_evidence[begin + t - 1, s * n_actions + a]
                        if acts_matter and len(step_logs):
                            log_acting = np.logaddexp(log_acting, leaving)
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
            log_scale = peak + np.log(scale)
            for slot in range(bounds[t], end):
                log_alpha[slot] -= log_scale
                if len(beliefs) and t < length and not len(counts):
                    beliefs[t, states[slot]] = log_alpha[slot]
            track_log += log_scale
            if len(step_logs) and 0 < t <= length:
                step_logs[begin + t - 1] += log_acting
            if len(step_logs) and t < length and log_acting > -math.inf:
                step_logs[begin + t] = log_scale - log_acting
            for j in emitters:
                seen[evidence.columns[j]] = -math.inf
            if end == bounds[t]:
                break

        log_likelihood += weight * track_log
        if len(track_logs):
            track_logs[track] = track_log
        if len(counts) == 0 or track_log == -math.inf:
            continue
        for slot in range(bounds[steps], bounds[steps + 1]):
            posterior_ahead[states[slot]], slot_of[states[slot]] = weight * math.exp(log_alpha[slot]), slot
        for t in range(steps - 1, -1, -1):
            action = actions[begin + t] if len(actions) and t < length else -1
            acting, moving = min(t, len(log_policy) - 1), min(t, len(log_outcomes) - 1)
            for slot in range(bounds[t], bounds[t + 1]):
                s = states[slot]
                posterior[s] = 0.0
                for a in range(max(action, 0), n_actions if action < 0 else action + 1):
                    leaving, share = log_alpha[slot] + log_policy[acting, s, a], 0.0
                    if len(action_evidence) and t < length:
                        leaving += action_evidence[begin + t, s * n_actions + a]
                    for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                        held = slot_of[successors[j]]
                        if held >= 0:
                            term = leaving + log_outcomes[moving, j] - log_predicted[held]
                            flow = posterior_ahead[successors[j]] * math.exp(term)
                            share += flow
                            if len(moved) and t + 1 < length:
                                moved[j] += flow
                    counts[min(t, len(counts) - 1), s, a] += share
                    posterior[s] += share
                    if len(acted) and t < length:
                        acted[begin + t, s * n_actions + a] = share
                if len(beliefs) and t < length:
                    beliefs[t, s] = posterior[s]
            for slot in range(bounds[t + 1], bounds[t + 2]):
                slot_of[states[slot]] = -1
            for slot in range(bounds[t], bounds[t + 1]):
                slot_of[states[slot]] = slot
            symbol = symbols[begin + t] if len(emitted) and t < length else -1
            for j in range(evidence.starts[max(symbol, 0)], evidence.starts[symbol + 1]):
                if slot_of[evidence.columns[j]] >= 0:
                    emitted[j] += posterior[evidence.columns[j]]
            posterior, posterior_ahead = posterior_ahead, posterior
        for slot in range(bounds[0], bounds[1]):
            slot_of[states[slot]] = -1
            if len(began):
                began[states[slot]] += posterior_ahead[states[slot]]
    return log_likelihood
