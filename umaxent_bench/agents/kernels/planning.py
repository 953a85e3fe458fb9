"""The Bellman backup, soft and hard; state visits; and the likelihood's gradient.

The soft backup is that of maximum causal entropy IRL (Ziebart, 2010). The gradient is its reverse-mode
derivative, which docs/maths.md writes out.

An unavailable action has a reward of -inf.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.extensions.lanes import ONES, WIDTH, exp, lanes_of, load, log, store
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats, Integers

_STEEPEST_TILT = -500.0  # In logs. A move that underflowed to 0 would make possible data look impossible.


class Plan(NamedTuple):
    """How an agent acts. An array with one time step holds at every step."""

    policy: Floats  # (T, S, A)
    log_policy: Floats  # (T, S, A)
    values: Floats  # (T + 1, S)
    outcomes: Floats  # (1, entries), the transitions' values; or (T, entries), tilted


@inlined
def action_values(
    transitions: Rows, reward: Floats, later: Floats, discount: float, q: Floats, best: Floats
) -> None:
    """The one backup: fill `q` (S, A) with  r + discount P later,  and `best` with each row's largest."""
    starts, successors, probabilities = transitions
    n_states, n_actions = reward.shape
    for s in range(n_states):
        peak = -math.inf
        for a in range(n_actions):
            future = 0.0
            for j in entries_of(starts, s * n_actions + a):
                future += probabilities[j] * later[successors[j]]
            q[s, a] = reward[s, a] + discount * future
            peak = max(peak, q[s, a])
        best[s] = peak


@inlined
def _tilt(
    transitions: Rows, reward: Floats, later: Floats, odds: Floats, outcomes: Floats, q: Floats, best: Floats
) -> None:
    """The non-causal model has  Q = r + log(P exp V'),  and tilts each outcome by exp V'.

    Unless the values are far apart, one exponential for each state serves every action. `odds` is scratch.
    """
    starts, successors, probabilities = transitions
    n_states, n_actions = reward.shape
    peak = -math.inf
    for s in range(n_states):
        peak = max(peak, later[s])
    is_steep = False
    for s in range(n_states):
        odds[s] = math.exp(later[s] - peak)
        is_steep |= later[s] - peak < _STEEPEST_TILT
    for s in range(n_states):
        best[s] = -math.inf
        for a in range(n_actions):
            entries = entries_of(starts, s * n_actions + a)
            if is_steep:
                peak = -math.inf
                for j in entries:
                    peak = max(peak, later[successors[j]])
                for j in entries:
                    odds[successors[j]] = math.exp(max(later[successors[j]] - peak, _STEEPEST_TILT))
            future = 0.0
            for j in entries:
                future += probabilities[j] * odds[successors[j]]
            share = 1 / future
            for j in entries:
                outcomes[j] = probabilities[j] * odds[successors[j]] * share
            q[s, a] = reward[s, a] + peak + np.log(future)
            best[s] = max(best[s], q[s, a])


@kernel
def back_up(transitions: Rows, reward: Floats, discount: float, plan: Plan, tilts: Floats | None) -> None:
    """Fill `plan` from its last row of values, with  V = logsumexp Q.

    The non-causal model passes the plan's outcomes as `tilts`, with a row to fill for each step. Given None,
    Numba does not compile that model.
    """
    policy, log_policy, values, _ = plan
    horizon, n_states, n_actions = policy.shape
    like = lanes_of(ONES)
    pair_blocks = (n_states * n_actions + WIDTH - 1) // WIDTH
    state_blocks = (n_states + WIDTH - 1) // WIDTH
    blocks = np.empty((pair_blocks + state_blocks, WIDTH))
    flat = blocks.reshape(blocks.size)
    odds = flat[: pair_blocks * WIDTH]
    sums = flat[pair_blocks * WIDTH :]
    for t in range(horizon - 1, -1, -1):
        q = log_policy[t]
        probabilities = policy[t]
        best = values[t]
        if tilts is None or len(tilts) == 1:
            action_values(transitions, reward, values[t + 1], discount, q, best)
        else:
            _tilt(transitions, reward, values[t + 1], sums, tilts[t], q, best)
        for s in range(n_states):
            for a in range(n_actions):
                q[s, a] -= best[s]
                odds[np.uint64(s * n_actions + a)] = q[s, a]
        for pair in range(n_states * n_actions, len(odds)):
            odds[pair] = 0.0
        for block in range(pair_blocks):
            store(blocks, block, exp(load(blocks, block, like)))
        for s in range(n_states):
            total = 0.0
            for a in range(n_actions):
                total += odds[np.uint64(s * n_actions + a)]
            sums[s] = total
            share = 1 / total
            for a in range(n_actions):
                probabilities[s, a] = odds[np.uint64(s * n_actions + a)] * share
        for s in range(n_states, len(sums)):
            sums[s] = 1.0
        for block in range(pair_blocks, len(blocks)):
            store(blocks, block, log(load(blocks, block, like)))
        for s in range(n_states):
            best[s] += sums[s]
            for a in range(n_actions):
                q[s, a] -= sums[s]


@inlined
def _share_ties(q: Floats, best: Floats, tie: float, policy: Floats) -> None:
    n_states, n_actions = q.shape
    for s in range(n_states):
        tied = 0
        for a in range(n_actions):
            tied += q[s, a] >= best[s] - tie
        share = 1 / tied
        for a in range(n_actions):
            policy[s, a] = (q[s, a] >= best[s] - tie) * share


@kernel
def greedy(
    transitions: Rows,
    reward: Floats,
    values: Floats,
    discount: float,
    tie: float,
    sweeps: int,
    policy: Floats,
) -> Floats:
    """Return Q after some sweeps from `values`. The last sweeps fill `policy` (T, S, A), from its end.

    It mixes the actions that are within `tie` of the best.
    """
    q = np.empty(reward.shape)
    for left in range(sweeps - 1, -1, -1):
        later = values
        values = np.empty(len(later))
        action_values(transitions, reward, later, discount, q, values)
        if left < len(policy):
            _share_ties(q, values, tie, policy[left])
    return q


@in_place
def chain_entries(
    transitions: Rows, policy: Floats, discount: float, places: Integers, matrix: Floats
) -> None:
    """Add to a flat `matrix` the discounted chain that an (S, A) policy induces."""
    starts, _, probabilities = transitions
    n_states, n_actions = policy.shape
    for s in range(n_states):
        for a in range(n_actions):
            for j in entries_of(starts, s * n_actions + a):
                matrix[places[j]] += discount * policy[s, a] * probabilities[j]


@kernel
def visit(transitions: Rows, start: Floats, plan: Plan, discount: float, visits: Floats) -> Floats:
    """Fill `visits` (T, S) with each step's state distribution; return discounted (S, A) totals."""
    starts, successors, _ = transitions
    policy, outcomes = plan.policy, plan.outcomes
    _, n_states, n_actions = policy.shape
    totals = np.zeros((n_states, n_actions))
    arriving = np.empty(n_states)
    for s in range(n_states):
        arriving[s] = start[s]
    weight = 1.0
    for t in range(len(visits)):
        probabilities = outcomes[min(t, len(outcomes) - 1)]
        acting = policy[min(t, len(policy) - 1)]
        for s in range(n_states):
            visits[t, s] = arriving[s]
            arriving[s] = 0.0
        for s in range(n_states):
            for a in range(n_actions):
                mass = visits[t, s] * acting[s, a]
                totals[s, a] += weight * mass
                for j in entries_of(starts, s * n_actions + a):
                    arriving[successors[j]] += mass * probabilities[j]
        weight *= discount
    return totals


@kernel
def reward_gradient(
    transitions: Rows,
    policy: Floats,
    values: Floats,
    counts: Floats,
    discount: float,
    planned: Floats,
    gradient: Floats,
) -> None:
    """Add to `gradient` that of  sum counts * log policy  with respect to the (S, A) reward.

    `planned`, unless empty, gains its gradient with respect to the log of each transition.
    """
    starts, successors, probabilities = transitions
    horizon, n_states, n_actions = policy.shape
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
                for j in entries_of(starts, s * n_actions + a):
                    passed_on[successors[j]] += excess * probabilities[j]
                if len(planned):
                    for j in entries_of(starts, s * n_actions + a):
                        planned[j] += discount * excess * probabilities[j] * values[t + 1, successors[j]]
        inherited, passed_on = passed_on, inherited
