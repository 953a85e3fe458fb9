"""The E-step that follows the belief: one trajectory at a time, over the *beam* of states that it may be in.

A state leaves the beam when its filtered belief falls `depth` nats below 1. What has left is not
forgotten: the *doubt* is an upper bound on all the probability that is missing, whatever is read later.
A trajectory whose doubt passes the tolerance adds nothing, and the caller tries a greater depth.
docs/maths.md derives the bound. Beliefs are held in `tiers`, so at an infinite depth the pass is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .planning import Plan
from .tiers import TINY, ZERO, Tiered, from_log, plus, shrinkage, tidy, to_log

_RIVAL = math.log(0.03)  # A rival explains a reading at least this well, relative to the whole beam.
_DOUBTED = 1e-7  # A state that holds this share of the doubt stays in the beam.
_LEAST_DOUBT = 1e-200  # Stands for whatever underflow takes from the doubt's plain floats.
_UNREACHED = -1.0  # As a tier.

# Columns of the beam's tables. A tiered number takes two. The backward pass reuses the doubt's.
_PREDICTED, _PREDICTED_TIER, _DOUBT, _BELIEF, _BELIEF_TIER = range(5)
_POSTERIOR = _DOUBT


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
    tolerance: float  # Of the doubt, and so of each trajectory's log-likelihood.


class Totals(NamedTuple):
    """Where the E-step adds what it finds. Any may be empty; with no `counts` it only runs forward."""

    counts: Floats  # (T, S, A), the posterior
    began: Floats  # (S,), that of the first step
    moved: Floats  # The expected count of each entry of the transitions, within the trajectories.
    emitted: Floats  # The posterior of each entry of the evidence.
    acted: Floats  # (steps, S * A), each step's posterior
    track_logs: Floats  # (N,)
    step_logs: Floats  # (steps,), the log-chance of a step's symbol and action given the steps before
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
    weights: Floats,
    unit: float,
    shortest: int,
    pruning: Pruning,
    room: int,
    totals: Totals,
    doubtful: Mask,
) -> float:
    """Return the weighted log-likelihood of the trajectories that it does not mark as `doubtful`.

    Each counts for `unit` times its weight, and is padded with gaps to `shortest` steps. An impossible
    one's first such step gets -inf. `weights` may be empty.
    """
    offsets, n_states, longest = readings.offsets, len(start), shortest
    for track in range(len(doubtful)):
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
        beam.arrivals[s, _PREDICTED_TIER], beam.seen[s] = _UNREACHED, -math.inf
    log_likelihood = 0.0
    for track in range(len(doubtful)):
        begin, length = offsets[track], offsets[track + 1] - offsets[track]
        steps, weight = max(length, shortest), unit * weights[track] if len(weights) else unit
        if weight == 0:
            continue
        track_log = _filter(transitions, start, plan, readings, begin, length, steps, pruning, beam, totals)
        doubtful[track] = math.isnan(track_log)
        if doubtful[track]:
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
    """Fill the beam, and return the trajectory's log-likelihood; or NaN if the doubt is too great."""
    (starts, emitters, logs), rests, by_action, _, symbols, actions = readings
    bounds, states, slots, arrivals, reached, seen, _ = beam
    step_logs, beliefs, least = totals.step_logs, totals.beliefs, from_log(-pruning.depth)
    heeds_actions = len(step_logs) > 0 and (len(actions) > 0 or len(by_action) > 0)
    # The doubt is exp(log_doubt). Its shares are in the slots, or `adrift`: in any state at all.
    track_log, log_doubt, adrift = 0.0, -math.inf, 0.0
    for t in range(steps + 1):  # One step more, so that the last action leads somewhere.
        symbol = symbols[begin + t] if t < length else -1
        listed = range(starts[max(symbol, 0)], starts[symbol + 1])
        rest = rests[symbol] if symbol >= 0 and len(rests) else -math.inf
        peak = 0.0 if symbol < 0 else rest
        for j in listed:
            seen[emitters[j]], peak = logs[j], max(peak, logs[j])

        n_reached, acting, dropped = 0, ZERO, ZERO
        if t:
            step = begin + t - 1 if t <= length else -1
            n_reached = _move(transitions, plan, by_action, actions, t - 1, step, beam)
        else:
            dropped = from_log(rest - peak)
            for i in range(len(start) if symbol < 0 else len(listed)):
                s = np.uint32(i) if symbol < 0 else emitters[np.int64(listed.start) + i]
                if start[s] > 0:
                    arrivals[s, _PREDICTED], arrivals[s, _PREDICTED_TIER] = tidy(start[s], 0.0)
                    arrivals[s, _DOUBT], reached[n_reached] = 0.0, s
                    n_reached += 1

        end, whole, leaked = bounds[t], ZERO, 0.0
        for i in range(n_reached):
            s = reached[i]
            mass, tier = predicted = arrivals[s, _PREDICTED], arrivals[s, _PREDICTED_TIER]
            arrivals[s, _PREDICTED_TIER] = _UNREACHED
            acting = plus(acting, predicted) if heeds_actions else acting
            is_listed = symbol < 0 or seen[s] > -math.inf
            if not is_listed and rest == -math.inf:
                continue
            chance, chance_tier = (1.0, 0.0) if symbol < 0 else from_log(max(seen[s], rest) - peak)
            joint = tidy(mass * chance, tier + chance_tier)
            doubt = arrivals[s, _DOUBT] * chance * shrinkage(chance_tier)
            if is_listed:
                states[end], slots[end, _DOUBT], whole = s, doubt, plus(whole, joint)
                slots[end, _PREDICTED], slots[end, _PREDICTED_TIER] = predicted
                slots[end, _BELIEF], slots[end, _BELIEF_TIER] = joint
                end += 1
            else:
                dropped, leaked = plus(dropped, joint), leaked + doubt
        for j in listed:
            seen[emitters[j]] = -math.inf

        log_whole, log_acting = to_log(whole), to_log(acting) if t and heeds_actions else 0.0
        if len(step_logs) and 0 < t <= length:
            step_logs[begin + t - 1] += log_acting
        if len(step_logs) and t < length and log_acting > -math.inf:
            step_logs[begin + t] = peak + log_whole - log_acting
        if log_whole == -math.inf:
            return -math.inf if log_doubt == -math.inf and dropped[0] == 0 else math.nan
        track_log += peak + log_whole

        if adrift > 0 and symbol >= 0:
            bar = peak + log_whole + _RIVAL
            end, adrift = _place_doubt(readings.evidence, symbol, peak, rest, bar, adrift, t, end, beam)
        placed = 0.0
        for slot in range(bounds[t], end):
            placed += slots[slot, _DOUBT]
        adrift, kept = adrift + leaked, bounds[t]
        doubted = _DOUBTED * (placed + adrift)
        for slot in range(bounds[t], end):
            mass, tier = joint = slots[slot, _BELIEF], slots[slot, _BELIEF_TIER]
            mass, tier = tidy(mass / whole[0], tier - whole[1])
            if tier < least[1] or (tier == least[1] and mass > least[0]) or slots[slot, _DOUBT] > doubted:
                states[kept], slots[kept, _BELIEF], slots[kept, _BELIEF_TIER] = states[slot], mass, tier
                for column in range(_BELIEF):
                    slots[kept, column] = slots[slot, column]
                if len(beliefs) and t < length and not len(totals.counts):
                    beliefs[begin + t, states[kept]] = to_log((mass, tier))
                kept += 1
            else:
                dropped, adrift = plus(dropped, joint), adrift + slots[slot, _DOUBT]
                placed -= slots[slot, _DOUBT]
        bounds[t + 1] = kept

        if log_doubt > -math.inf or dropped[0] > 0:
            adrift = max(adrift, _LEAST_DOUBT)
            log_unit, log_dropped = log_doubt - log_whole, to_log(dropped) - log_whole
            log_doubt = np.logaddexp(log_unit + math.log(max(placed, 0.0) + adrift), log_dropped)
            if not log_doubt < math.log(pruning.tolerance):
                return math.nan
            rescale = math.exp(log_unit - log_doubt)
            adrift = max(adrift * rescale + math.exp(log_dropped - log_doubt), _LEAST_DOUBT)
            for slot in range(bounds[t], kept):
                slots[slot, _DOUBT] *= rescale
    return track_log


@inlined
def _place_doubt(
    evidence: Rows,
    symbol: int,
    peak: float,
    rest: float,
    bar: float,
    adrift: float,
    t: int,
    end: int,
    beam: _Beam,
) -> tuple[int, float]:
    """Suppose that the doubt which is adrift landed on every rival: each state whose evidence passes `bar`.

    What stays adrift then fades. With too many rivals to follow, it all stays, and has the best evidence.
    Return the new end of the step's slots, and what is still adrift.
    """
    (starts, emitters, logs), states, slots, seen = evidence, beam.states, beam.slots, beam.seen
    listed, first, rivals = range(starts[symbol], starts[symbol + 1]), beam.bounds[t], 0
    for j in listed:
        if logs[j] > bar:
            beam.reached[rivals], seen[emitters[j]] = emitters[j], logs[j]
            rivals += 1
        else:
            rest = max(rest, logs[j])
    few = rivals <= 2 * (end - first) + 32
    for slot in range(first, end if few else first):
        if seen[states[slot]] > -math.inf:
            slots[slot, _DOUBT] += adrift * math.exp(seen[states[slot]] - peak)
            seen[states[slot]] = -math.inf
    for i in range(rivals):
        s = beam.reached[i]
        if few and seen[s] > -math.inf:
            states[end], slots[end, _DOUBT] = s, adrift * math.exp(seen[s] - peak)
            slots[end, _PREDICTED], slots[end, _PREDICTED_TIER] = ZERO
            slots[end, _BELIEF], slots[end, _BELIEF_TIER] = ZERO
            end += 1
        seen[s] = -math.inf
    return end, adrift * math.exp(rest - peak) if few else adrift


@inlined
def _move(
    transitions: Rows, plan: Plan, by_action: Floats, actions: Integers, t: int, step: int, beam: _Beam
) -> int:
    """Carry step t's beliefs and doubt to the arrivals, and return how many states they reach.

    `step` is its place in the data, or -1 past the trajectory's end.
    """
    (starts, successors, _), (bounds, states, slots, arrivals, reached, _, _) = transitions, beam
    when, outcomes = min(t, len(plan.policy) - 1), plan.outcomes[min(t, len(plan.outcomes) - 1)]
    policy, log_policy, n_actions = plan.policy[when], plan.log_policy[when], plan.policy.shape[2]
    action = actions[step] if len(actions) and step >= 0 else -1
    is_sensed, n_reached = len(by_action) > 0 and step >= 0, 0
    for slot in range(bounds[t], bounds[t + 1]):
        s = states[slot]
        for a in range(max(action, 0), n_actions if action < 0 else action + 1):
            pair, acts, acts_tier = np.uint64(s * n_actions + a), policy[s, np.uint64(a)], 0.0
            if is_sensed or acts < TINY:
                acts, acts_tier = from_log(log_policy[s, a] + (by_action[step, pair] if is_sensed else 0.0))
                if acts == 0:
                    continue
            leaving, leaving_tier = slots[slot, _BELIEF] * acts, slots[slot, _BELIEF_TIER] + acts_tier
            doubt = slots[slot, _DOUBT] * (acts * shrinkage(acts_tier) if acts_tier else acts)
            for j in range(starts[pair], starts[pair + np.uint64(1)]):
                target, chance = successors[j], outcomes[j]
                if arrivals[target, _PREDICTED_TIER] == leaving_tier and chance >= TINY:
                    arrivals[target, _PREDICTED] += leaving * chance
                    arrivals[target, _DOUBT] += doubt * chance
                elif chance > 0:
                    mass, tier = (chance, 0.0) if chance >= TINY else tidy(chance, 0.0)
                    term: Tiered = leaving * mass, leaving_tier + tier
                    if arrivals[target, _PREDICTED_TIER] == _UNREACHED:
                        arrivals[target, _DOUBT], reached[n_reached] = 0.0, target
                        n_reached += 1
                    else:
                        term = plus((arrivals[target, _PREDICTED], arrivals[target, _PREDICTED_TIER]), term)
                    arrivals[target, _PREDICTED], arrivals[target, _PREDICTED_TIER] = term
                    arrivals[target, _DOUBT] += doubt * chance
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
    (starts, successors, _), (bounds, states, slots, _, _, _, ahead) = transitions, beam
    evidence, _, by_action, _, symbols, actions = readings
    counts, began, moved, emitted, acted, _, _, beliefs = totals
    policy, log_policy, _, outcomes = plan
    n_actions = policy.shape[2]
    for slot in range(bounds[steps], bounds[steps + 1]):
        slots[slot, _POSTERIOR] = weight * slots[slot, _BELIEF] * shrinkage(slots[slot, _BELIEF_TIER])
    for t in range(steps, -1, -1):
        action = actions[begin + t] if len(actions) and t < length else -1
        is_sensed, counts_moves = len(by_action) > 0 and t < length, len(moved) > 0 and t + 1 < length
        when, counted = np.uint64(min(t, len(policy) - 1)), np.uint64(min(t, len(counts) - 1))
        chances = outcomes[min(t, len(outcomes) - 1)]
        for slot in range(bounds[t], bounds[t + 1] if t < steps else 0):
            s, posterior = states[slot], 0.0
            for a in range(max(action, 0), n_actions if action < 0 else action + 1):
                pair, acts, acts_tier = np.uint64(s * n_actions + a), policy[when, s, np.uint64(a)], 0.0
                if is_sensed or acts < TINY:
                    sensed = by_action[begin + t, pair] if is_sensed else 0.0
                    acts, acts_tier = from_log(log_policy[when, s, a] + sensed)
                leaving, leaving_tier = slots[slot, _BELIEF] * acts, slots[slot, _BELIEF_TIER] + acts_tier
                if leaving == 0:
                    continue
                share = 0.0
                for j in range(starts[pair], starts[pair + np.uint64(1)]):
                    target, chance = successors[j], chances[j]
                    if ahead[target, _PREDICTED_TIER] != leaving_tier or chance < TINY:
                        chance, tier = tidy(chance, leaving_tier)
                        chance *= shrinkage(tier - ahead[target, _PREDICTED_TIER])
                    flow = chance * ahead[target, _PREDICTED] * leaving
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
            s, posterior = states[slot], slots[slot, _POSTERIOR]
            if posterior > 0:
                ahead[s, _PREDICTED] = posterior / slots[slot, _PREDICTED]
                ahead[s, _PREDICTED_TIER], ahead[s, _POSTERIOR] = slots[slot, _PREDICTED_TIER], posterior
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
