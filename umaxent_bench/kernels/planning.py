"""Passes over a finite horizon: the soft backup, state visits, and the likelihood's gradient."""

import math
from typing import NamedTuple

import numpy as np

from .jit import Floats, kernel
from .lanes import WIDTH, exp, load, store
from .sparse import Rows


class Plan(NamedTuple):
    """How an agent acts. An array with one time step holds at every step."""

    policy: Floats  # (T, S, A)
    log_policy: Floats  # (T, S, A)
    values: Floats  # (T + 1, S)
    outcomes: Floats  # (1, entries), the transitions' values; or (T, entries), tilted


@kernel
def back_up(transitions: Rows, reward: Floats, discount: float, causal: bool, plan: Plan) -> None:
    """Fill `plan` from its last row of values:  Q = r + discount P V',  V = logsumexp Q.

    The non-causal model has  Q = r + log(P exp V'),  and tilts each outcome by exp V'.
    """
    starts, successors, chances = transitions
    policy, log_policy, values, outcomes = plan
    horizon, n_states, n_actions = policy.shape
    blocks = np.empty((n_states * n_actions // WIDTH + 1, WIDTH))
    odds = blocks.reshape(blocks.size)
    for t in range(horizon - 1, -1, -1):
        for s in range(n_states):
            peak = -math.inf
            for a in range(n_actions):
                first, last = starts[s * n_actions + a], starts[s * n_actions + a + 1]
                future = 0.0
                if causal:
                    for j in range(first, last):
                        future += chances[j] * values[t + 1, successors[j]]
                else:
                    best = -math.inf
                    for j in range(first, last):
                        best = max(best, values[t + 1, successors[j]])
                    for j in range(first, last):
                        outcomes[t, j] = chances[j] * math.exp(values[t + 1, successors[j]] - best)
                        future += outcomes[t, j]
                    for j in range(first, last):
                        outcomes[t, j] /= future
                    future = best + math.log(future)
                log_policy[t, s, a] = reward[s, a] + discount * future
                peak = max(peak, log_policy[t, s, a])
            values[t, s] = peak
            for a in range(n_actions):
                log_policy[t, s, a] -= peak
                odds[s * n_actions + a] = log_policy[t, s, a]
        for pair in range(n_states * n_actions, len(odds)):
            odds[pair] = 0.0
        for block in range(len(blocks)):
            store(blocks, block, exp(load(blocks, block)))
        for s in range(n_states):
            total = 0.0
            for a in range(n_actions):
                total += odds[s * n_actions + a]
            log_total, share = math.log(total), 1 / total
            values[t, s] += log_total
            for a in range(n_actions):
                policy[t, s, a] = odds[s * n_actions + a] * share
                log_policy[t, s, a] -= log_total


@kernel
def visit(transitions: Rows, start: Floats, plan: Plan, discount: float, visits: Floats) -> Floats:
    """Fill `visits` (T, S) with each step's state distribution; return discounted (S, A) totals."""
    starts, successors, _ = transitions
    policy, outcomes = plan.policy, plan.outcomes
    horizon, n_states, n_actions = policy.shape
    totals, arriving = np.zeros((n_states, n_actions)), np.empty(n_states)
    for s in range(n_states):
        arriving[s] = start[s]
    weight = 1.0
    for t in range(horizon):
        when = min(t, len(outcomes) - 1)
        for s in range(n_states):
            visits[t, s], arriving[s] = arriving[s], 0.0
        for s in range(n_states):
            for a in range(n_actions):
                mass = visits[t, s] * policy[t, s, a]
                totals[s, a] += weight * mass
                for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                    arriving[successors[j]] += mass * outcomes[when, j]
        weight *= discount
    return totals


@kernel
def reward_gradient(transitions: Rows, policy: Floats, counts: Floats, discount: float) -> Floats:
    """Return the gradient of  sum counts * log policy  with respect to the (S, A) reward."""
    starts, successors, chances = transitions
    horizon, n_states, n_actions = policy.shape
    gradient = np.zeros((n_states, n_actions))
    inherited, passed_on = np.zeros(n_states), np.zeros(n_states)
    for t in range(horizon):
        for s in range(n_states):
            demand = -discount * inherited[s]
            inherited[s] = 0.0
            for a in range(n_actions):
                demand += counts[t, s, a]
            for a in range(n_actions):
                excess = counts[t, s, a] - demand * policy[t, s, a]
                gradient[s, a] += excess
                for j in range(starts[s * n_actions + a], starts[s * n_actions + a + 1]):
                    passed_on[successors[j]] += excess * chances[j]
        inherited, passed_on = passed_on, inherited
    return gradient
