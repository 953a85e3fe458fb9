"""Planning for many states at once, which pays where a state's actions lead to the same few targets.

It is soft value iteration (Ziebart, 2010), with one state in each SIMD lane.

`plan_chain` does the work of `back_up` and `chain_moves`, and `pull_back_chain` that of `flow_counts` and
`reward_gradient`.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined
from umaxent_bench.kernels.extensions.lanes import Lanes, exp, lanes_of, larger, load, log, splat, store
from umaxent_bench.kernels.types import Floats, Integers

WIDTH = 16
_ONES = (1.0,) * WIDTH


class Slots(NamedTuple):
    """States come in C chunks of `WIDTH`, and each has D slots for the E edges that leave it.

    An array over slots is (C * D, WIDTH), over actions (C * A, WIDTH), and over states (C, WIDTH). A
    kernel's `scratch` has room for one over states, two over actions, and one over slots.
    """

    probabilities: Floats  # (C * A * D, WIDTH), that an action leads along a slot
    edges: Integers  # (E, 3): its slot, read flat; its target; and its place among the chain's moves


@inlined
def _cleared(scratch: Floats, n_states: int, n_actions: int) -> tuple[Floats, Floats, Floats]:
    """Clear `scratch`, and return its parts after the first, which is the one over states."""
    chunks = (n_states + WIDTH - 1) // WIDTH
    for row in range(len(scratch)):
        store(scratch, row, splat(0.0, lanes_of(_ONES)))
    middle, last = chunks * (1 + n_actions), chunks * (1 + 2 * n_actions)
    return scratch[chunks:middle], scratch[middle:last], scratch[last:]


@inlined
def _lay_out(reward: Floats, scratch: Floats) -> tuple[Floats, Floats, Floats]:
    """As `_cleared`, with the reward in the first that it returns."""
    n_states, n_actions = reward.shape
    rewards, advantages, along = _cleared(scratch, n_states, n_actions)
    for s in range(n_states):
        for a in range(n_actions):
            rewards[np.uint64(s // WIDTH * n_actions + a), np.uint64(s % WIDTH)] = reward[s, a]
    return rewards, advantages, along


@inlined
def _choose(probabilities: Floats, rewards: Floats, ahead: Floats, logs: Floats, policy: Floats) -> Lanes:
    """Return one chunk's values, from its `rewards` (A, WIDTH) and what is `ahead` (D, WIDTH) in each slot.

    It fills the first A rows of `policy`, and of its `logs`.
    """
    n_actions, depth = len(rewards), len(ahead)
    zero = splat(0.0, lanes_of(_ONES))
    best = splat(-math.inf, zero)
    for a in range(n_actions):
        q = load(rewards, a, zero)
        for slot in range(depth):
            q = q + load(probabilities, a * depth + slot, zero) * load(ahead, slot, zero)
        store(logs, a, q)
        best = larger(q, best)
    sums = zero
    for a in range(n_actions):
        odds = exp(load(logs, a, zero) - best)
        store(policy, a, odds)
        sums = sums + odds
    share, log_sums = splat(1.0, zero) / sums, log(sums)
    for a in range(n_actions):
        store(policy, a, share * load(policy, a, zero))
        store(logs, a, load(logs, a, zero) - best - log_sums)
    return best + log_sums


@in_place
def plan_chain(
    slots: Slots, reward: Floats, discount: float, scratch: Floats, policy: Floats, moves: Floats
) -> None:
    """Fill `policy` (T * C * A, WIDTH) and `moves` (T, 1, places), for an (S, A) reward."""
    probabilities, edges = slots
    n_actions = reward.shape[1]
    rewards, logs, along = _lay_out(reward, scratch)
    chunks = len(rewards) // n_actions
    depth = len(along) // chunks
    values, by_slot = scratch.reshape(scratch.size), along.reshape(along.size)
    zero = splat(0.0, lanes_of(_ONES))
    for t in range(len(moves) - 1, -1, -1):
        for edge in range(len(edges)):
            by_slot[edges[edge, 0]] = discount * values[edges[edge, 1]]
        for chunk in range(chunks):
            first = chunk * n_actions
            own, acting = probabilities[first * depth :], policy[t * len(rewards) + first :]
            ahead = along[chunk * depth : (chunk + 1) * depth]
            store(scratch, chunk, _choose(own, rewards[first : first + n_actions], ahead, logs, acting))
            for slot in range(depth):
                leaving = zero
                for a in range(n_actions):
                    leaving = leaving + load(own, a * depth + slot, zero) * load(acting, a, zero)
                store(ahead, slot, leaving)
        for edge in range(len(edges)):
            moves[np.uint64(t), 0, edges[edge, 2]] = by_slot[edges[edge, 0]]


@inlined
def _pass_on(
    probabilities: Floats, policy: Floats, counts: Floats, demand: Lanes, totals: Floats, along: Floats
) -> None:
    """Add to `totals` (A, WIDTH) one chunk's `counts` beyond what the `policy` gives its `demand`.

    `along` (D, WIDTH) gets the share of that excess that each slot passes on.
    """
    n_actions, depth = len(totals), len(along)
    for a in range(n_actions):
        excess = load(counts, a, demand) - demand * load(policy, a, demand)
        store(counts, a, excess)
        store(totals, a, load(totals, a, demand) + excess)
    for slot in range(depth):
        passed_on = splat(0.0, demand)
        for a in range(n_actions):
            passed_on = passed_on + load(probabilities, a * depth + slot, demand) * load(counts, a, demand)
        store(along, slot, passed_on)


@inlined
def _gather(totals: Floats, gradient: Floats) -> None:
    n_states, n_actions = gradient.shape
    for s in range(n_states):
        for a in range(n_actions):
            gradient[s, a] = totals[np.uint64(s // WIDTH * n_actions + a), np.uint64(s % WIDTH)]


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
    totals, counts, along = _cleared(scratch, n_states, n_actions)
    chunks = len(totals) // n_actions
    depth = len(along) // chunks
    inherited, by_slot = scratch.reshape(scratch.size), along.reshape(along.size)
    by_state = visits.reshape(len(flows), chunks * WIDTH)
    zero = splat(0.0, lanes_of(_ONES))
    for t in range(len(flows)):
        for s in range(n_states):
            by_state[t, s] = ended[t, s]
        for edge in range(len(edges)):
            by_slot[edges[edge, 0]] = flows[t, 0, edges[edge, 2]]
        for chunk in range(chunks):
            first = chunk * n_actions
            own, acting = probabilities[first * depth :], policy[t * len(totals) + first :]
            leaving = along[chunk * depth : (chunk + 1) * depth]
            mass = zero
            for a in range(n_actions):
                flow = load(visits, t * chunks + chunk, zero)
                for slot in range(depth):
                    flow = flow + load(own, a * depth + slot, zero) * load(leaving, slot, zero)
                count = flow * load(acting, a, zero)
                store(counts, a, count)
                mass = mass + count
            store(visits, t * chunks + chunk, mass)
            demand = mass - discount * load(scratch, chunk, zero)
            store(scratch, chunk, zero)
            _pass_on(own, acting, counts, demand, totals[first : first + n_actions], leaving)
        for edge in range(len(edges)):
            inherited[edges[edge, 1]] += by_slot[edges[edge, 0]]
    _gather(totals, gradient)
