"""The E-step that follows the belief: one trajectory at a time, over the *beam* of states that it may be in.

It is forward-backward with beam pruning (Pal, Sutton and McCallum, 2006). The bound on the error is ours.

A state leaves the beam when its filtered belief falls `depth` nats below 1. What has left is not
forgotten: the *pruned mass* is an upper bound on all the probability that is missing, whatever is read later.
A trajectory whose pruned mass passes the tolerance adds nothing, and the caller tries a greater depth.
docs/maths.md derives the bound. Beliefs are held in `tiers`, so at an infinite depth the pass is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.extensions.prefetch import prefetch
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .planning import Plan
from .tiers import TINY, ZERO, Tiered, from_log, plus, shrinkage, tidy, to_log

_RIVAL = math.log(0.03)  # A rival explains a reading at least this well, relative to the whole beam.
_KEPT_SHARE = 1e-7  # A state that holds this share of the pruned mass stays in the beam.
_LEAST_PRUNED = 1e-200  # Stands for whatever underflow takes from the pruned mass's plain floats.
_UNREACHED = -1.0  # As a tier.

# Columns of the beam's tables. A tiered number takes two. The backward pass reuses the pruned mass's.
_PREDICTED, _PREDICTED_TIER, _PRUNED, _BELIEF, _BELIEF_TIER = range(5)
_POSTERIOR = _PRUNED


class Readings(NamedTuple):
    """What was recorded of some trajectories. `rest`, `by_action` and `actions` may be empty."""

    evidence: Rows  # For each symbol, its log-likelihood in the states that explain it best.
    rest: Floats  # For each symbol, an upper bound on that in the other states; by default -inf.
    by_action: Floats  # (steps, S * A), the logs from sensors that depend on the action
    offsets: Integers
    symbols: Integers
    actions: Integers


class Pruning(NamedTuple):
    depth: float
    tolerance: float  # Of the pruned mass, and so of each trajectory's log-likelihood.


class Totals(NamedTuple):
    """Where the E-step adds what it finds. Each may be empty; with no `counts` it only runs forward."""

    counts: Floats  # (T, S, A), the posterior
    began: Floats  # (S,), that of the first step
    moved: Floats  # The expected count of each entry of the transitions, within the trajectories.
    emitted: Floats  # The posterior of each entry of the evidence.
    acted: Floats  # (steps, S * A), each step's posterior
    track_logs: Floats  # (N,)
    step_logs: Floats  # (steps,), the log-probability of a step's symbol and action given the steps before
    beliefs: Floats  # (steps, S): smoothed if there are counts, or else filtered logs


class _Beam(NamedTuple):
    """Step t's states fill the slots from bounds[t] to bounds[t + 1]."""

    bounds: Integers
    states: Integers  # For each slot.
    slots: Floats  # (slots, 5)
    arrivals: Floats  # (S, 3), the first three columns for the step that is being built
    reached: Integers  # The states that have arrivals.
    seen: Floats  # (S,), the step's evidence; -inf where it is not listed
    ahead: Floats  # (S, 3): the next step's posterior over its prediction, that tier, and the posterior


@in_place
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


@kernel
def smooth_beams(
    transitions: Rows,
    start: Floats,
    plan: Plan,
    readings: Readings,
    sample_weights: Floats,
    unit: float,
    shortest: int,
    pruning: Pruning,
    room: int,
    totals: Totals,
    over_tolerance: Mask,
) -> float:
    """Return the weighted log-likelihood of the trajectories that it does not mark as `over_tolerance`.

    Each counts for `unit` times its weight, and is padded with gaps to `shortest` steps. An impossible
    one's first such step gets -inf. `sample_weights` may be empty.
    """
    offsets = readings.offsets
    n_states = len(start)
    longest = shortest
    for track in range(len(over_tolerance)):
        longest = max(longest, offsets[track + 1] - offsets[track])
    beam = _Beam(
        np.zeros(longest + 2, np.int64),
        np.empty(room, np.uint32),
        np.empty((room, 5)),
        np.empty((n_states, 3)),
        np.empty(n_states, np.uint32),
        np.empty(n_states),
        np.zeros((n_states, 3)),
    )
    for s in range(n_states):
        beam.arrivals[s, _PREDICTED_TIER] = _UNREACHED
        beam.seen[s] = -math.inf
    log_likelihood = 0.0
    for track in range(len(over_tolerance)):
        begin = offsets[track]
        length = offsets[track + 1] - offsets[track]
        steps = max(length, shortest)
        weight = unit * sample_weights[track] if len(sample_weights) else unit
        if weight == 0:
            continue
        track_log = _filter(transitions, start, plan, readings, begin, length, steps, pruning, beam, totals)
        over_tolerance[track] = math.isnan(track_log)
        if over_tolerance[track]:
            continue
        log_likelihood += weight * track_log
        if len(totals.track_logs):
            totals.track_logs[track] = track_log
        if len(totals.counts) and track_log > -math.inf:
            _smooth(transitions, plan, readings, begin, length, steps, weight, beam, totals)
    return log_likelihood


@inlined
def _filter(
    transitions: Rows,
    start: Floats,
    plan: Plan,
    readings: Readings,
    begin: int,
    length: int,
    steps: int,
    pruning: Pruning,
    beam: _Beam,
    totals: Totals,
) -> float:
    """Fill the beam, and return the trajectory's log-likelihood; or NaN if the pruned mass is too great."""
    (starts, emitters, logs), rests, by_action, _, symbols, actions = readings
    bounds, states, slots, arrivals, reached, seen, _ = beam
    step_logs = totals.step_logs
    beliefs = totals.beliefs
    least = from_log(-pruning.depth)
    heeds_actions = len(step_logs) > 0 and (len(actions) > 0 or len(by_action) > 0)
    # The pruned mass is exp(log_pruned). Its shares are in the slots, or `unplaced`: in any state at all.
    track_log = 0.0
    times, n_states, n_actions = plan.policy.shape
    log_pruned = -math.inf
    unplaced = 0.0
    for t in range(steps + 1):  # One step more, so that the last action leads somewhere.
        symbol = symbols[begin + t] if t < length else -1
        listed = range(starts[max(symbol, 0)], starts[symbol + 1])
        rest = rests[symbol] if symbol >= 0 and len(rests) else -math.inf
        peak = 0.0 if symbol < 0 else rest
        for j in listed:
            seen[emitters[j]] = logs[j]
            peak = max(peak, logs[j])

        n_reached = 0
        acting = ZERO
        dropped = ZERO
        if t:
            step = begin + t - 1 if t <= length else -1
            n_reached = _move(transitions, plan, by_action, actions, t - 1, step, beam)
        else:
            dropped = from_log(rest - peak)
            for i in range(len(start) if symbol < 0 else len(listed)):
                s = np.uint32(i) if symbol < 0 else emitters[np.int64(listed.start) + i]
                if start[s] > 0:
                    arrivals[s, _PREDICTED], arrivals[s, _PREDICTED_TIER] = tidy(start[s], 0.0)
                    arrivals[s, _PRUNED] = 0.0
                    reached[n_reached] = s
                    n_reached += 1

        end = bounds[t]
        whole = ZERO
        leaked = 0.0
        for i in range(n_reached):
            s = reached[i]
            mass, tier = predicted = arrivals[s, _PREDICTED], arrivals[s, _PREDICTED_TIER]
            arrivals[s, _PREDICTED_TIER] = _UNREACHED
            acting = plus(acting, predicted) if heeds_actions else acting
            is_listed = symbol < 0 or seen[s] > -math.inf
            if not is_listed and rest == -math.inf:
                continue
            probability, probability_tier = (1.0, 0.0) if symbol < 0 else from_log(max(seen[s], rest) - peak)
            joint = tidy(mass * probability, tier + probability_tier)
            pruned = arrivals[s, _PRUNED] * probability * shrinkage(probability_tier)
            if is_listed:
                prefetch(plan.policy, (min(t, times - 1) * n_states + s) * n_actions)
                states[end] = s
                slots[end, _PRUNED] = pruned
                whole = plus(whole, joint)
                slots[end, _PREDICTED], slots[end, _PREDICTED_TIER] = predicted
                slots[end, _BELIEF], slots[end, _BELIEF_TIER] = joint
                end += 1
            else:
                dropped = plus(dropped, joint)
                leaked = leaked + pruned
        for j in listed:
            seen[emitters[j]] = -math.inf

        log_whole = to_log(whole)
        log_acting = to_log(acting) if t and heeds_actions else 0.0
        if len(step_logs) and 0 < t <= length:
            step_logs[begin + t - 1] += log_acting
        if len(step_logs) and t < length and log_acting > -math.inf:
            step_logs[begin + t] = peak + log_whole - log_acting
        if log_whole == -math.inf:
            return -math.inf if log_pruned == -math.inf and dropped[0] == 0 else math.nan
        track_log += peak + log_whole

        if unplaced > 0 and symbol >= 0:
            bar = peak + log_whole + _RIVAL
            end, unplaced = _place_pruned(readings.evidence, symbol, peak, rest, bar, unplaced, t, end, beam)
        placed = 0.0
        for slot in range(bounds[t], end):
            placed += slots[slot, _PRUNED]
        unplaced = unplaced + leaked
        kept = bounds[t]
        pruned_share = _KEPT_SHARE * (placed + unplaced)
        for slot in range(bounds[t], end):
            mass, tier = joint = slots[slot, _BELIEF], slots[slot, _BELIEF_TIER]
            mass, tier = tidy(mass / whole[0], tier - whole[1])
            if (
                tier < least[1]
                or (tier == least[1] and mass > least[0])
                or slots[slot, _PRUNED] > pruned_share
            ):
                states[kept] = states[slot]
                slots[kept, _BELIEF] = mass
                slots[kept, _BELIEF_TIER] = tier
                for column in range(_BELIEF):
                    slots[kept, column] = slots[slot, column]
                if len(beliefs) and t < length and not len(totals.counts):
                    beliefs[begin + t, states[kept]] = to_log((mass, tier))
                kept += 1
            else:
                dropped = plus(dropped, joint)
                unplaced = unplaced + slots[slot, _PRUNED]
                placed -= slots[slot, _PRUNED]
        bounds[t + 1] = kept

        if log_pruned > -math.inf or dropped[0] > 0:
            unplaced = max(unplaced, _LEAST_PRUNED)
            log_unit = log_pruned - log_whole
            log_dropped = to_log(dropped) - log_whole
            log_pruned = np.logaddexp(log_unit + math.log(max(placed, 0.0) + unplaced), log_dropped)
            if not log_pruned < math.log(pruning.tolerance):
                return math.nan
            rescale = math.exp(log_unit - log_pruned)
            unplaced = max(unplaced * rescale + math.exp(log_dropped - log_pruned), _LEAST_PRUNED)
            for slot in range(bounds[t], kept):
                slots[slot, _PRUNED] *= rescale
    return track_log


@inlined
def _place_pruned(
    evidence: Rows,
    symbol: int,
    peak: float,
    rest: float,
    bar: float,
    unplaced: float,
    t: int,
    end: int,
    beam: _Beam,
) -> tuple[int, float]:
    """Suppose that the unplaced mass landed on every rival: each state whose evidence passes `bar`.

    What stays unplaced then fades. With too many rivals to follow, it all stays, and has the best evidence.
    Return the new end of the step's slots, and what is still unplaced.
    """
    starts, emitters, logs = evidence
    states = beam.states
    slots = beam.slots
    seen = beam.seen
    listed = range(starts[symbol], starts[symbol + 1])
    first = beam.bounds[t]
    rivals = 0
    for j in listed:
        if logs[j] > bar:
            beam.reached[rivals] = emitters[j]
            seen[emitters[j]] = logs[j]
            rivals += 1
        else:
            rest = max(rest, logs[j])
    few = rivals <= 2 * (end - first) + 32
    for slot in range(first, end if few else first):
        if seen[states[slot]] > -math.inf:
            slots[slot, _PRUNED] += unplaced * math.exp(seen[states[slot]] - peak)
            seen[states[slot]] = -math.inf
    for i in range(rivals):
        s = beam.reached[i]
        if few and seen[s] > -math.inf:
            states[end] = s
            slots[end, _PRUNED] = unplaced * math.exp(seen[s] - peak)
            slots[end, _PREDICTED], slots[end, _PREDICTED_TIER] = ZERO
            slots[end, _BELIEF], slots[end, _BELIEF_TIER] = ZERO
            end += 1
        seen[s] = -math.inf
    return end, unplaced * math.exp(rest - peak) if few else unplaced


@inlined
def _move(
    transitions: Rows, plan: Plan, by_action: Floats, actions: Integers, t: int, step: int, beam: _Beam
) -> int:
    """Carry step t's beliefs and pruned mass to the arrivals, and return how many states they reach.

    `step` is its place in the data, or -1 past the trajectory's end.
    """
    starts, successors, _ = transitions
    bounds, states, slots, arrivals, reached, _, _ = beam
    when = min(t, len(plan.policy) - 1)
    outcomes = plan.outcomes[min(t, len(plan.outcomes) - 1)]
    policy, log_policy, n_actions = plan.policy[when], plan.log_policy[when], plan.policy.shape[2]
    action = actions[step] if len(actions) and step >= 0 else -1
    is_sensed = len(by_action) > 0 and step >= 0
    n_reached = 0
    for slot in range(bounds[t], bounds[t + 1]):
        s = states[slot]
        for a in range(max(action, 0), n_actions if action < 0 else action + 1):
            pair = np.uint64(s * n_actions + a)
            acts = policy[s, np.uint64(a)]
            acts_tier = 0.0
            if is_sensed or acts < TINY:
                acts, acts_tier = from_log(log_policy[s, a] + (by_action[step, pair] if is_sensed else 0.0))
                if acts == 0:
                    continue
            leaving = slots[slot, _BELIEF] * acts
            leaving_tier = slots[slot, _BELIEF_TIER] + acts_tier
            pruned = slots[slot, _PRUNED] * (acts * shrinkage(acts_tier) if acts_tier else acts)
            for j in range(starts[pair], starts[pair + np.uint64(1)]):
                target = successors[j]
                probability = outcomes[j]
                if arrivals[target, _PREDICTED_TIER] == leaving_tier and probability >= TINY:
                    arrivals[target, _PREDICTED] += leaving * probability
                    arrivals[target, _PRUNED] += pruned * probability
                elif probability > 0:
                    mass, tier = (probability, 0.0) if probability >= TINY else tidy(probability, 0.0)
                    term: Tiered = leaving * mass, leaving_tier + tier
                    if arrivals[target, _PREDICTED_TIER] == _UNREACHED:
                        arrivals[target, _PRUNED] = 0.0
                        reached[n_reached] = target
                        n_reached += 1
                    else:
                        term = plus((arrivals[target, _PREDICTED], arrivals[target, _PREDICTED_TIER]), term)
                    arrivals[target, _PREDICTED], arrivals[target, _PREDICTED_TIER] = term
                    arrivals[target, _PRUNED] += pruned * probability
    return n_reached


@inlined
def _smooth(
    transitions: Rows,
    plan: Plan,
    readings: Readings,
    begin: int,
    length: int,
    steps: int,
    weight: float,
    beam: _Beam,
    totals: Totals,
) -> None:
    """Go back along the beam, sharing each state's posterior among the moves that led to it."""
    starts, successors, _ = transitions
    bounds, states, slots, _, _, _, ahead = beam
    evidence, _, by_action, _, symbols, actions = readings
    counts, began, moved, emitted, acted, _, _, beliefs = totals
    policy, log_policy, _, outcomes = plan
    _, n_states, n_actions = policy.shape
    for slot in range(bounds[steps], bounds[steps + 1]):
        slots[slot, _POSTERIOR] = weight * slots[slot, _BELIEF] * shrinkage(slots[slot, _BELIEF_TIER])
    for t in range(steps, -1, -1):
        action = actions[begin + t] if len(actions) and t < length else -1
        is_sensed = len(by_action) > 0 and t < length
        counts_moves = len(moved) > 0 and t + 1 < length
        when, counted = np.uint64(min(t, len(policy) - 1)), np.uint64(min(t, len(counts) - 1))
        probabilities = outcomes[min(t, len(outcomes) - 1)]
        for slot in range(bounds[max(t - 1, 0)], bounds[t]):
            prefetch(counts, (min(t - 1, len(counts) - 1) * n_states + states[slot]) * n_actions)
        for slot in range(bounds[t], bounds[t + 1] if t < steps else 0):
            s = states[slot]
            posterior = 0.0
            for a in range(max(action, 0), n_actions if action < 0 else action + 1):
                pair = np.uint64(s * n_actions + a)
                acts = policy[when, s, np.uint64(a)]
                acts_tier = 0.0
                if is_sensed or acts < TINY:
                    sensed = by_action[begin + t, pair] if is_sensed else 0.0
                    acts, acts_tier = from_log(log_policy[when, s, a] + sensed)
                leaving = slots[slot, _BELIEF] * acts
                leaving_tier = slots[slot, _BELIEF_TIER] + acts_tier
                if leaving == 0:
                    continue
                share = 0.0
                for j in range(starts[pair], starts[pair + np.uint64(1)]):
                    target = successors[j]
                    probability = probabilities[j]
                    if ahead[target, _PREDICTED_TIER] != leaving_tier or probability < TINY:
                        probability, tier = tidy(probability, leaving_tier)
                        probability *= shrinkage(tier - ahead[target, _PREDICTED_TIER])
                    flow = probability * ahead[target, _PREDICTED] * leaving
                    share += flow
                    if counts_moves:
                        moved[j] += flow
                counts[counted, s, np.uint64(a)] += share
                posterior += share
                if len(acted) and t < length:
                    acted[begin + t, pair] = share
            slots[slot, _POSTERIOR] = posterior

        for slot in range(bounds[t + 1], bounds[t + 2] if t < steps else 0):
            for column in range(3):
                ahead[states[slot], column] = 0.0
        for slot in range(bounds[t], bounds[t + 1]):
            s = states[slot]
            posterior = slots[slot, _POSTERIOR]
            if posterior > 0:
                ahead[s, _PREDICTED] = posterior / slots[slot, _PREDICTED]
                ahead[s, _PREDICTED_TIER] = slots[slot, _PREDICTED_TIER]
                ahead[s, _POSTERIOR] = posterior
            if len(beliefs) and t < length:
                beliefs[begin + t, s] = posterior
        symbol = symbols[begin + t] if len(emitted) and t < length else -1
        for j in range(evidence.starts[max(symbol, 0)], evidence.starts[symbol + 1]):
            emitted[j] += ahead[evidence.columns[j], _POSTERIOR]

    for slot in range(bounds[0], bounds[1]):
        if len(began):
            began[states[slot]] += slots[slot, _POSTERIOR]
        for column in range(3):
            ahead[states[slot], column] = 0.0
