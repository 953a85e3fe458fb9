"""A rough E-step, over a short list of states for each step. It has no bound on what the lists leave out."""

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
    room = 0
    for track in range(len(sample_weights)):
        room = max(room, int(np.int64(rows[offsets[track + 1]] - rows[offsets[track]])))
    predicted = np.empty(room)
    beliefs = np.empty(room)  # Filtered, and then smoothed.
    arriving = np.zeros(n_states)  # Only the next step's states are cleared and read.
    ahead = np.zeros(n_states)  # The next step's posterior over its prediction.
    log_likelihood = 0.0
    for track in range(len(sample_weights)):
        begin = offsets[track]
        length = offsets[track + 1] - begin if sample_weights[track] > 0 and not left[track] else 0
        base = rows[begin]
        track_log = 0.0
        for t in range(length):
            when = np.uint64(min(t, times - 1))
            scale = 0.0
            for i in entries_of(rows, begin + t):
                predicted[i - base] = arriving[states[i]] if t else start[states[i]]
                scale += predicted[i - base] * seen[i]
            if not scale > max(TOO_SMALL, surprising if t else 0.0):
                left[track] = True
                break
            track_log += math.log(scale)
            share = 1 / scale
            for i in entries_of(rows, begin + t):
                beliefs[i - base] = predicted[i - base] * seen[i] * share
            if t + 1 == length:
                break
            for i in entries_of(rows, begin + t + 1):
                arriving[states[i]] = 0.0
                if seen[i] > negligible:
                    prefetch(policy, (min(t + 1, times - 1) * n_states + states[i]) * n_actions)
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            for i in entries_of(rows, begin + t):
                for a in range(n_actions if beliefs[i - base] > negligible else 0):
                    leaving = beliefs[i - base] * policy[when, states[i], a]
                    for j in entries_of(starts, states[i] * n_actions + a):
                        arriving[successors[j]] += leaving * probabilities[j]
        if left[track]:
            continue
        log_likelihood += sample_weights[track] * track_log

        for t in range(length - 1, -1, -1):
            when = np.uint64(min(t, times - 1))
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            for i in entries_of(rows, begin + max(t - 1, 0)):
                if beliefs[i - base] > negligible:
                    prefetch(counts, (min(t - 1, times - 1) * n_states + states[i]) * n_actions)
            for i in entries_of(rows, begin + t):
                s = states[i]
                posterior = 0.0
                for a in range(n_actions if beliefs[i - base] > negligible else 0):
                    onward = sample_weights[track] if t + 1 == length else 0.0
                    for j in entries_of(starts, s * n_actions + a):
                        onward += probabilities[j] * ahead[successors[j]]
                    share = beliefs[i - base] * policy[when, s, a] * onward
                    counts[when, s, a] += share
                    posterior += share
                beliefs[i - base] = posterior
                if len(listed):
                    listed[i] = posterior
            for i in entries_of(rows, begin + min(t + 1, length - 1)):
                ahead[states[i]] = 0.0
            for i in entries_of(rows, begin + t):
                if t == 0:
                    began[states[i]] += beliefs[i - base]
                elif predicted[i - base] > TOO_SMALL:
                    ahead[states[i]] = beliefs[i - base] / predicted[i - base]
    return log_likelihood
