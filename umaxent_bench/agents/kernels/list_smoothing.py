"""A rough E-step, over a short list of states for each step. It has no bound on what the lists leave out.

It is sparse forward-backward (Pal, Sutton and McCallum, 2006).
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.extensions.prefetch import prefetch
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .block_smoothing import TOO_SMALL
from .planning import Plan


@kernel
def smooth_lists(
    transitions: Rows,
    start: Floats,
    plan: Plan,
    evidence: Rows,
    offsets: Integers,
    sample_weights: Floats,
    negligible: float,
    surprising: float,
    left: Mask,
    counts: Floats,
    began: Floats,
    listed: Floats,
) -> float:
    """Add to `counts` (T, S, A) and `began` the tracks not `left`. Return their weighted log-likelihood.

    `evidence` has a row of probabilities for every step. A state whose belief is `negligible` leads nowhere.
    A track is left if a step after its first is `surprising`, or if it underflows. `listed`, unless empty,
    gets the posterior, laid out as `evidence`.
    """
    starts, successors, _ = transitions
    rows, states, seen = evidence
    policy, outcomes = plan.policy, plan.outcomes
    times, n_states, n_actions = policy.shape
    room = longest = 0
    for track in range(len(sample_weights)):
        room = max(room, int(np.int64(rows[offsets[track + 1]] - rows[offsets[track]])))
        longest = max(longest, offsets[track + 1] - offsets[track])
    # The states that lead on from a track's step t have the slots from bounds[t] to bounds[t + 1].
    bounds = np.zeros(longest + 1, np.uint64)
    entries = np.empty(room, np.uint64)  # Of the evidence.
    predicted = np.empty(room)
    beliefs = np.empty(room)  # Filtered, and then smoothed.
    arriving = np.zeros(n_states)  # Only the next step's states are cleared and read.
    ahead = np.zeros(n_states)  # The next step's posterior over its prediction.
    log_likelihood = 0.0
    for track in range(len(sample_weights)):
        begin = offsets[track]
        length = offsets[track + 1] - begin if sample_weights[track] > 0 and not left[track] else 0
        track_log = 0.0
        for t in range(length):
            when = np.uint64(min(t, times - 1))
            prediction = arriving if t else start
            scale = 0.0
            for i in entries_of(rows, begin + t):
                scale += prediction[states[i]] * seen[i]
            if not scale > max(TOO_SMALL, surprising if t else 0.0):
                left[track] = True
                break
            track_log += math.log(scale)
            share = 1 / scale
            slot = bounds[t]
            for i in entries_of(rows, begin + t):
                entries[slot] = i
                predicted[slot] = prediction[states[i]]
                beliefs[slot] = predicted[slot] * seen[i] * share
                slot += np.uint64(beliefs[slot] > negligible)
            bounds[t + 1] = slot
            if t + 1 == length:
                break
            for i in entries_of(rows, begin + t + 1):
                arriving[states[i]] = 0.0
                prefetch(policy, (min(t + 1, times - 1) * n_states + states[i]) * n_actions)
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            for slot in entries_of(bounds, t):
                s = states[entries[slot]]
                for a in range(n_actions):
                    leaving = beliefs[slot] * policy[when, s, a]
                    for j in entries_of(starts, s * n_actions + a):
                        arriving[successors[j]] += leaving * probabilities[j]
        if left[track]:
            continue
        log_likelihood += sample_weights[track] * track_log

        for t in range(length - 1, -1, -1):
            when = np.uint64(min(t, times - 1))
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            ending = sample_weights[track] if t + 1 == length else 0.0
            for slot in range(bounds[max(t - 1, 0)], bounds[t]):
                prefetch(counts, (min(t - 1, times - 1) * n_states + states[entries[slot]]) * n_actions)
            for slot in entries_of(bounds, t):
                s = states[entries[slot]]
                belief = beliefs[slot]
                posterior = 0.0
                for a in range(n_actions):
                    onward = ending
                    for j in entries_of(starts, s * n_actions + a):
                        onward += probabilities[j] * ahead[successors[j]]
                    share = belief * policy[when, s, a] * onward
                    counts[when, s, a] += share
                    posterior += share
                beliefs[slot] = posterior
                if len(listed):
                    listed[entries[slot]] = posterior
            for slot in range(bounds[t + 1], bounds[min(t + 2, length)]):
                ahead[states[entries[slot]]] = 0.0
            for slot in entries_of(bounds, t):
                if t == 0:
                    began[states[entries[slot]]] += beliefs[slot]
                elif predicted[slot] > TOO_SMALL:
                    ahead[states[entries[slot]]] = beliefs[slot] / predicted[slot]
    return log_likelihood
