"""The E-step of the hidden-data baselines: states are seen exactly or not at all, and any move may jump.

It follows Bogert, Lin, Doshi and Kulic (2016). Each hidden stretch between two seen states is smoothed once,
however many tracks share it.
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers


@kernel
def find_stretches(offsets: Integers, states: Integers, horizon: int, n_states: int) -> Integers:
    """Return each stretch's (time, state + 1, end time, end state + 1), as the digits of one number."""
    codes = np.empty(len(states) + len(offsets) - 1, np.int64)
    found = 0
    base = (horizon + 1) * (n_states + 1)
    for track in range(len(offsets) - 1):
        beginning = 0
        for t in range(offsets[track + 1] - offsets[track]):
            if states[offsets[track] + t] >= 0:
                end = t * (n_states + 1) + states[offsets[track] + t] + 1
                codes[found] = beginning * base + end
                found = found + 1
                beginning = end
        codes[found] = beginning * base + horizon * (n_states + 1)
        found = found + 1
    return codes[:found]


@kernel
def fill_stretches(
    transitions: Rows,
    start: Floats,
    policy: Floats,
    outcomes: Floats,
    jump: float,
    stretches: Integers,
    shares: Floats,
    counts: Floats,
    began: Floats,
) -> float:
    """Fill `counts` (T, S, A) and `began` (S,) with the posterior, and return the mean log-likelihood.

    A stretch runs from one seen state to the next. Its row is (time, state, end time, end state), and
    the rows are sorted, so that those with one beginning share a pass. A state of -1 is the start's
    distribution, or any state at the horizon. `shares` says how often each occurs in a trajectory.
    With probability `jump`, a move leads to a random state.
    """
    starts, successors, _ = transitions
    horizon, n_states, n_actions = policy.shape
    alpha, beta = np.empty((horizon + 1, n_states)), np.empty((horizon + 1, n_states))
    counts.fill(0.0)
    began.fill(0.0)
    log_likelihood, first = 0.0, 0
    while first < len(stretches):
        time = stretches[first, 0]
        state = stretches[first, 1]
        last = first
        while last < len(stretches) and stretches[last, 0] == time and stretches[last, 1] == state:
            last += 1
        end = stretches[last - 1, 2]
        for s in range(n_states):
            alpha[time, s] = start[s] if state < 0 else s == state
            beta[time, s] = 0.0
        for t in range(time, end):
            probabilities, acting = outcomes[min(t, len(outcomes) - 1)], policy[t]
            here, arriving = alpha[t], alpha[t + 1]
            arriving.fill(jump / n_states)
            beta[t + 1].fill(0.0)
            for s in range(n_states):
                if here[s] > 0:
                    for a in range(n_actions):
                        leaving = (1 - jump) * here[s] * acting[s, a]
                        for j in entries_of(starts, s * n_actions + a):
                            arriving[successors[j]] += leaving * probabilities[j]
        for row in range(first, last):
            t, seen = stretches[row, 2], stretches[row, 3]
            if seen < 0:
                for s in range(n_states):
                    beta[t, s] += shares[row]
            else:
                log_likelihood += shares[row] * math.log(alpha[t, seen])
                beta[t, seen] += shares[row] / alpha[t, seen]
        for t in range(end - 1, time - 1, -1):
            probabilities, acting = outcomes[min(t, len(outcomes) - 1)], policy[t]
            here, taken, backward, later = alpha[t], counts[t], beta[t], beta[t + 1]
            jumped = 0.0
            for s in range(n_states):
                jumped += later[s]
            jumped *= jump / n_states
            for s in range(n_states):
                if here[s] > 0:
                    for a in range(n_actions):
                        ahead = 0.0
                        for j in entries_of(starts, s * n_actions + a):
                            ahead += probabilities[j] * later[successors[j]]
                        ahead = acting[s, a] * ((1 - jump) * ahead + jumped)
                        taken[s, a] += here[s] * ahead
                        backward[s] += ahead
        if state < 0:
            for s in range(n_states):
                began[s] += alpha[0, s] * beta[0, s]
        first = last
    return log_likelihood
