"""A rough E-step, over a short list of states for each step. It has no bound on what the lists leave out."""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.extensions.prefetch import prefetch
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers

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
    counts: Floats,
    began: Floats,
) -> float:
    """Add to `counts` (T, S, A) and `began`. Return the weighted log-likelihood, or -inf if it underflows.

    `evidence` has a row of probabilities for every step.
    """
    starts, successors, _ = transitions
    rows, states, seen = evidence
    policy, outcomes = plan.policy, plan.outcomes
    times, n_states, n_actions = policy.shape
    predicted = np.empty(len(states))
    beliefs = np.empty(len(states))  # Filtered, and then smoothed.
    arriving = np.zeros(n_states)  # Only the next step's states are cleared and read.
    ahead = np.zeros(n_states)  # The next step's posterior over its prediction.
    log_likelihood = 0.0
    for track in range(len(sample_weights)):
        begin = offsets[track]
        length = offsets[track + 1] - begin if sample_weights[track] > 0 else 0
        for t in range(length):
            when = np.uint64(min(t, times - 1))
            scale = 0.0
            for i in entries_of(rows, begin + t):
                predicted[i] = arriving[states[i]] if t else start[states[i]]
                scale += predicted[i] * seen[i]
            if not scale > TOO_SMALL:
                return -math.inf
            log_likelihood += sample_weights[track] * math.log(scale)
            for i in entries_of(rows, begin + t):
                beliefs[i] = predicted[i] * seen[i] / scale
            if t + 1 == length:
                break
            for i in entries_of(rows, begin + t + 1):
                arriving[states[i]] = 0.0
                prefetch(policy, (min(t + 1, times - 1) * n_states + states[i]) * n_actions)
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            for i in entries_of(rows, begin + t):
                for a in range(n_actions):
                    leaving = beliefs[i] * policy[when, states[i], a]
                    for j in entries_of(starts, states[i] * n_actions + a):
                        arriving[successors[j]] += leaving * probabilities[j]

        for t in range(length - 1, -1, -1):
            when = np.uint64(min(t, times - 1))
            probabilities = outcomes[min(t, len(outcomes) - 1)]
            for i in entries_of(rows, begin + max(t - 1, 0)):
                prefetch(counts, (min(t - 1, times - 1) * n_states + states[i]) * n_actions)
            for i in entries_of(rows, begin + t):
                s = states[i]
                posterior = 0.0
                for a in range(n_actions):
                    onward = sample_weights[track] if t + 1 == length else 0.0
                    for j in entries_of(starts, s * n_actions + a):
                        onward += probabilities[j] * ahead[successors[j]]
                    share = beliefs[i] * policy[when, s, a] * onward
                    counts[when, s, a] += share
                    posterior += share
                beliefs[i] = posterior
            for i in entries_of(rows, begin + min(t + 1, length - 1)):
                ahead[states[i]] = 0.0
            for i in entries_of(rows, begin + t):
                if t == 0:
                    began[states[i]] += beliefs[i]
                elif predicted[i] > TOO_SMALL:
                    ahead[states[i]] = beliefs[i] / predicted[i]
    return log_likelihood
