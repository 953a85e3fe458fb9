"""Arithmetic for agents with no deadline, whose policy is the same at every step."""

import numpy as np

from .jit import Floats, kernel
from .sparse import Rows


@kernel
def evaluation_matrix(transitions: Rows, policy: Floats, discount: float) -> Floats:
    """Return the dense  I - discount M,  where M is the chain that `policy` induces."""
    starts, successors, chances = transitions
    n_states, n_actions = policy.shape
    matrix = np.zeros((n_states, n_states))
    for s in range(n_states):
        matrix[s, s] = 1.0
        for a in range(n_actions):
            for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                matrix[s, successors[j]] -= discount * policy[s, a] * chances[j]
    return matrix


@kernel
def greedy(
    transitions: Rows, reward: Floats, values: Floats, discount: float, tie: float
) -> tuple[Floats, Floats]:
    """Return Q = r + discount P V, and the policy that mixes actions within `tie` of the best."""
    starts, successors, chances = transitions
    n_states, n_actions = reward.shape
    q, policy = np.empty((n_states, n_actions)), np.empty((n_states, n_actions))
    for s in range(n_states):
        best, tied = -np.inf, 0
        for a in range(n_actions):
            future = 0.0
            for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                future += chances[j] * values[successors[j]]
            q[s, a] = reward[s, a] + discount * future
            best = max(best, q[s, a])
        for a in range(n_actions):
            tied += q[s, a] >= best - tie
        for a in range(n_actions):
            policy[s, a] = (q[s, a] >= best - tie) / tied
    return q, policy


@kernel
def sweep(transitions: Rows, reward: Floats, discount: float, sweeps: int) -> Floats:
    """Return the values after some sweeps of value iteration from zero."""
    starts, successors, chances = transitions
    n_states, n_actions = reward.shape
    values, updated = np.zeros(n_states), np.zeros(n_states)
    for _ in range(sweeps):
        for s in range(n_states):
            updated[s] = -np.inf
            for a in range(n_actions):
                future = 0.0
                for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                    future += chances[j] * values[successors[j]]
                updated[s] = max(updated[s], reward[s, a] + discount * future)
        values, updated = updated, values
    return values
