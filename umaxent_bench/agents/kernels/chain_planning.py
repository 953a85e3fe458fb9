"""From a reward straight to the chain that its plan induces, and from that chain's flows back.

These do the work of `back_up` and `chain_moves`, and of `flow_counts` and `reward_gradient`, for many states
at once. That pays where a state's actions lead to the same few targets, as they do on a grid.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place
from umaxent_bench.kernels.extensions.lanes import exp, lanes_of, larger, load, log, splat, store
from umaxent_bench.kernels.types import Floats, Integers

WIDTH = 16
_ONES = (1.0,) * WIDTH


class Slots(NamedTuple):
    """States come in C chunks of `WIDTH`, and each has D slots for the E edges that leave it.

    An array over slots is (C * D, WIDTH), over actions (C * A, WIDTH), and over states (C, WIDTH).
    """

    probabilities: Floats  # (C * A * D, WIDTH), that an action leads along a slot
    edges: Integers  # (E, 3): its slot, read flat; its target; and its place among the chain's moves


@in_place
def plan_chain(
    slots: Slots, reward: Floats, discount: float, scratch: Floats, policy: Floats, moves: Floats
) -> None:
    """Fill `policy` (T * C * A, WIDTH) and `moves` (T, 1, places), for an (S, A) reward.

    `scratch` has room for an array over states, two over actions, and one over slots.
    """
    probabilities, edges = slots
    n_states, n_actions = reward.shape
    chunks = (n_states + WIDTH - 1) // WIDTH
    depth = len(probabilities) // (chunks * n_actions)
    rewards = scratch[chunks : chunks * (1 + n_actions)]
    along = scratch[chunks * (1 + 2 * n_actions) :]
    values, by_slot = scratch.reshape(scratch.size), along.reshape(along.size)
    zero = splat(0.0, lanes_of(_ONES))
    for row in range(len(scratch)):
        store(scratch, row, zero)
    for s in range(n_states):
        for a in range(n_actions):
            rewards[np.uint64(s // WIDTH * n_actions + a), np.uint64(s % WIDTH)] = reward[s, a]
    for t in range(len(moves) - 1, -1, -1):
        for edge in range(len(edges)):
            by_slot[edges[edge, 0]] = discount * values[edges[edge, 1]]
        for chunk in range(chunks):
            first_action = chunk * n_actions
            own = t * chunks * n_actions + first_action
            best = splat(-math.inf, zero)
            for a in range(n_actions):
                q = load(rewards, first_action + a, zero)
                for slot in range(depth):
                    probability = load(probabilities, (first_action + a) * depth + slot, zero)
                    q = q + probability * load(along, chunk * depth + slot, zero)
                store(policy, own + a, q)
                best = larger(q, best)
            sums = zero
            for a in range(n_actions):
                odds = exp(load(policy, own + a, zero) - best)
                store(policy, own + a, odds)
                sums = sums + odds
            store(scratch, chunk, best + log(sums))
            share = splat(1.0, zero) / sums
            for a in range(n_actions):
                store(policy, own + a, share * load(policy, own + a, zero))
            for slot in range(depth):
                leaving = zero
                for a in range(n_actions):
                    probability = load(probabilities, (first_action + a) * depth + slot, zero)
                    leaving = leaving + probability * load(policy, own + a, zero)
                store(along, chunk * depth + slot, leaving)
        for edge in range(len(edges)):
            moves[np.uint64(t), 0, edges[edge, 2]] = by_slot[edges[edge, 0]]


@in_place
def pull_back_chain(
    slots: Slots,
    discount: float,
    scratch: Floats,
    policy: Floats,
    flows: Floats,
    ended: Floats,
    visits: Floats,
    gradient: Floats,
) -> None:
    """Fill `gradient` (S, A) with that in the reward, and `visits` (T * C, WIDTH) with the states' counts."""
    probabilities, edges = slots
    n_states, n_actions = gradient.shape
    chunks = (n_states + WIDTH - 1) // WIDTH
    depth = len(probabilities) // (chunks * n_actions)
    totals = scratch[chunks : chunks * (1 + n_actions)]
    counts = scratch[chunks * (1 + n_actions) : chunks * (1 + 2 * n_actions)]
    along = scratch[chunks * (1 + 2 * n_actions) :]
    inherited, by_slot = scratch.reshape(scratch.size), along.reshape(along.size)
    by_state = visits.reshape(len(flows), chunks * WIDTH)
    zero = splat(0.0, lanes_of(_ONES))
    for row in range(len(scratch)):
        store(scratch, row, zero)
    for t in range(len(flows)):
        for s in range(n_states):
            by_state[t, s] = ended[t, s]
        for edge in range(len(edges)):
            by_slot[edges[edge, 0]] = flows[t, 0, edges[edge, 2]]
        for chunk in range(chunks):
            first_action = chunk * n_actions
            own = t * chunks * n_actions + first_action
            mass = zero
            for a in range(n_actions):
                flow = load(visits, t * chunks + chunk, zero)
                for slot in range(depth):
                    probability = load(probabilities, (first_action + a) * depth + slot, zero)
                    flow = flow + probability * load(along, chunk * depth + slot, zero)
                count = flow * load(policy, own + a, zero)
                store(counts, a, count)
                mass = mass + count
            store(visits, t * chunks + chunk, mass)
            demand = mass - discount * load(scratch, chunk, zero)
            store(scratch, chunk, zero)
            for a in range(n_actions):
                excess = load(counts, a, zero) - demand * load(policy, own + a, zero)
                store(counts, a, excess)
                store(totals, first_action + a, load(totals, first_action + a, zero) + excess)
            for slot in range(depth):
                passed_on = zero
                for a in range(n_actions):
                    probability = load(probabilities, (first_action + a) * depth + slot, zero)
                    passed_on = passed_on + probability * load(counts, a, zero)
                store(along, chunk * depth + slot, passed_on)
        for edge in range(len(edges)):
            inherited[edges[edge, 1]] += by_slot[edges[edge, 0]]
    for s in range(n_states):
        for a in range(n_actions):
            gradient[s, a] = totals[np.uint64(s // WIDTH * n_actions + a), np.uint64(s % WIDTH)]
