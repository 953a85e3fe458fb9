"""The two iterations behind every fit: a quasi-Newton descent, and accelerated EM.

The descent is L-BFGS (Liu and Nocedal, 1989), preconditioned by the objective's own curvature. EM is
accelerated by SQUAREM (Varadhan and Roland, 2008). Each is written once. Given NamedTuples that have the
methods below it runs compiled, and through `interpreted` it runs on any Python objects.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from .extensions.jit import compiled_as, in_place, interpreted, kernel, method
from .types import Floats
from .vectors import Curvature, add_multiple, dot, factorise, moved, reach, residual, solve

# The parameters, their residual, the number of evaluations, the first points of the path, and the
# objective's value (NaN from EM). Numba returns a plain tuple several times faster than a named one.
Descent = tuple[Floats, float, int, Floats, float]

NEWTON = 0  # As `memory`: the curvature is the exact Hessian, so remember no steps.
QUASI_NEWTON = 30
BRIEF_WORK = 3e8  # Multiply-adds that one compiled call, deaf to Ctrl-C, may take.
_M_STEP_LIMIT = 200
_LINE_SEARCH_LIMIT = 30
_LONGEST_REACH, _LONGEST_LEAP = 10.0, 1.0
_CURVATURE_RANGE = 0.5  # Within this, remembered steps correct an old curvature well enough.
_NEWTON_RANGE = 0.003  # Within this, an old one needs no correction.
_PATIENCE = 45
_TRAIL, _TRAIL_CELLS = 16, 400_000


class Objective(Protocol):
    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the value to minimise, and its gradient."""

    def curvature(self) -> Curvature:
        """Return the complete-data Hessian, or an approximation of it, where last evaluated."""


class CompiledObjective(Objective, Protocol):
    def work(self) -> float:
        """Return roughly the multiply-adds of one iteration."""


class StoppingRule(Protocol):
    """A descent ends once the residual of an evaluation is at most `tol`."""

    @property
    def tol(self) -> float: ...

    def residual_of(self, weights: Floats, value: float, gradient: Floats) -> float:
        """Return how far from a solution this evaluation is; infinity if it is not feasible."""


class SmallGradient(NamedTuple):
    """The usual stopping rule."""

    ranges: Floats
    rounding: float
    tol: float

    def residual_of(self, weights: Floats, value: float, gradient: Floats) -> float:
        return residual(gradient, self.ranges, self.rounding) if value < math.inf else math.inf


class FixedPoint(Protocol):
    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        """Return the weights after one E-step and M-step, and the residual before them."""


@method
def evaluate(self: Objective, weights: Floats) -> tuple[float, Floats]:
    return self.evaluate(weights)


@method
def curvature(self: Objective) -> Curvature:
    return self.curvature()


@method
def residual_of(self: StoppingRule, weights: Floats, value: float, gradient: Floats) -> float:
    return self.residual_of(weights, value, gradient)


@method
def em_step(self: FixedPoint, weights: Floats) -> tuple[Floats, float]:
    return self.em_step(weights)


@kernel
def minimise(
    objective: Objective, weights: Floats, ranges: Floats, rule: StoppingRule, memory: int, max_iter: int
) -> Descent:
    """Run L-BFGS seeded with the objective's curvature; with no memory, that is damped Newton.

    `ranges` holds each feature's range, which makes step limits independent of units.
    """
    steps, changes = np.empty((memory, len(weights))), np.empty((memory, len(weights)))
    trail = np.empty((min(_TRAIL, 1 + _TRAIL_CELLS // (1 + len(weights))), len(weights)))
    room = np.empty((4, max(memory, len(weights))))
    direction = room[3, : len(weights)]
    marked = _add_to_trail(trail, np.int64(0), weights)
    value, gradient = evaluate(objective, weights)
    evaluations = 1
    stored = np.int64(0)
    patience = 20
    milestone = value
    met_boundary = False
    best = left = trial_left = residual_of(rule, weights, value, gradient)
    block = steps
    diagonal = weights
    factored_at = weights
    drift = math.inf
    while rule.tol < left < math.inf and evaluations < max_iter and patience > 0:
        if drift > (_CURVATURE_RANGE if stored else _NEWTON_RANGE):
            block, diagonal = curvature(objective)
            factorise(block, diagonal, ranges)
            factored_at = weights
        slope, longest = _search_direction(
            block, diagonal, weights, gradient, ranges, steps, changes, stored, room
        )
        step = min(1.0, longest)
        low = 0.0
        high = math.inf
        noise = 1e-11 * (1 + abs(value))
        trial = weights
        trial_value = value
        trial_gradient = gradient
        accepted = False
        tries = min(_LINE_SEARCH_LIMIT, max_iter - evaluations)
        for attempt in range(tries):
            step = low if low and high < math.inf and attempt == tries - 1 else step
            trial = moved(weights, step, direction)
            trial_value, trial_gradient = evaluate(objective, trial)
            evaluations += 1
            trial_left = residual_of(rule, trial, trial_value, trial_gradient)
            if trial_left <= rule.tol and trial_value <= value + noise:
                accepted = True
                break
            trial_slope = dot(trial_gradient, direction)
            # Near the solution values differ by rounding alone, so the slope decides.
            accepted = trial_value < value + 1e-4 * step * slope or (
                trial_value <= value + noise and trial_slope <= -0.8 * slope
            )
            # Near the feasibility boundary, a step must get close enough to learn its curvature, or the next
            # step would aim at the boundary again.
            met_boundary |= trial_value == math.inf
            if accepted and (
                trial_slope >= 0.9 * slope or step >= longest or (high < math.inf and not met_boundary)
            ):
                break
            if accepted:
                low = step
                step = min(4 * step, longest, (step + high) / 2)
            else:
                high = step
                step = low + (0.5 if low and met_boundary else 0.3) * (step - low)
        if not accepted:
            if stored == 0:
                break
            stored = np.int64(0)
            drift = math.inf
            value, gradient = evaluate(objective, weights)
            continue
        left = trial_left
        patience -= 1
        if trial_value < milestone - noise / 100 or left < best:
            patience = 20 + evaluations // 3
            milestone = trial_value
        best = min(best, left)
        marked = _add_to_trail(trail, marked, trial) if marked < _TRAIL else marked
        stored, drift = _remember(
            steps, changes, stored, weights, trial, gradient, trial_gradient, factored_at, ranges
        )
        weights = trial
        value = trial_value
        gradient = trial_gradient
    return weights, left, evaluations, trail[:marked], value


@compiled_as(minimise)
def descend(
    objective: CompiledObjective,
    weights: Floats,
    ranges: Floats,
    rule: SmallGradient,
    memory: int,
    max_iter: int,
) -> Descent:
    """Minimise compiled while that is brief, and otherwise in Python, where Ctrl-C can stop it."""
    budget = min(int(BRIEF_WORK / objective.work()), max_iter)
    spent = 0
    if budget >= _M_STEP_LIMIT or budget == max_iter:
        descent = minimise(objective, weights, ranges, rule, memory, budget)
        weights, left, spent, _, _ = descent
        if left <= rule.tol or spent < budget or budget == max_iter:
            return descent
    weights, left, more, trail, value = interpreted(minimise)(
        objective, weights, ranges, rule, memory, max_iter - spent
    )
    return weights, left, spent + more, trail, value


@in_place
def _add_to_trail(trail: Floats, marked: np.int64, point: Floats) -> np.int64:
    if marked == len(trail):
        return marked
    for k in range(len(point)):
        trail[marked, k] = point[k]
    return marked + 1


@in_place
def _remember(
    steps: Floats,
    changes: Floats,
    stored: np.int64,
    weights: Floats,
    trial: Floats,
    gradient: Floats,
    trial_gradient: Floats,
    factored_at: Floats,
    ranges: Floats,
) -> tuple[np.int64, float]:
    """Add a step and its change of gradient to the ring, if the curvature along it is positive.

    Also return how far the trial is from where the curvature was factorised.
    """
    bend = drift = 0.0
    for k in range(len(weights)):
        drift = max(drift, abs(trial[k] - factored_at[k]) * ranges[k])
        bend += (trial[k] - weights[k]) * (trial_gradient[k] - gradient[k])
    if len(steps) == 0 or bend <= 0:
        return stored, drift
    slot = stored % len(steps)
    for k in range(len(weights)):
        steps[slot, k] = trial[k] - weights[k]
        changes[slot, k] = trial_gradient[k] - gradient[k]
    return stored + 1, drift


@in_place
def _search_direction(
    block: Floats,
    diagonal: Floats,
    weights: Floats,
    gradient: Floats,
    ranges: Floats,
    steps: Floats,
    changes: Floats,
    stored: np.int64,
    room: Floats,
) -> tuple[float, float]:
    """Put the direction in the last row of `room`, by L-BFGS's two-loop recursion.

    Return the slope along it, and the longest step.
    """
    memory, size = steps.shape
    kept = min(int(stored), memory)
    direction = room[3, :size]
    for k in range(size):
        direction[k] = -gradient[k]
    for age in range(kept):
        i = np.uint64((stored - 1 - age) % memory)
        if age == 0:  # The others' products were found when they were the latest.
            room[1, i] = dot(steps[i], changes[i])
        share = dot(steps[i], direction) / room[1, i]
        room[0, age] = share
        add_multiple(direction, -share, changes[i])
    solve(block, diagonal, direction, direction)
    if kept:
        latest = changes[(stored - 1) % memory]
        solve(block, diagonal, latest, room[2])
        scale = room[1, (stored - 1) % memory] / dot(latest, room[2])
        for k in range(size):
            direction[k] *= scale
    for age in range(kept - 1, -1, -1):
        i = np.uint64((stored - 1 - age) % memory)
        share = room[0, age] - dot(changes[i], direction) / room[1, i]
        add_multiple(direction, share, steps[i])
    return dot(gradient, direction), (_LONGEST_REACH + reach(weights, ranges)) / max(
        reach(direction, ranges), 1e-300
    )


@in_place
def m_step_stop(left: float, rounding: float) -> tuple[float, int]:
    """Return an M-step's `tol` and `max_iter`. Extrapolation magnifies its error, so be strict."""
    return max(1e-4 * min(left, 1e-2), rounding), int(np.int64(_M_STEP_LIMIT))


@kernel
def squarem(problem: FixedPoint, weights: Floats, ranges: Floats, tol: float, max_iter: int) -> Descent:
    """Iterate EM to its fixed point, extrapolating each pair of steps (Varadhan and Roland, 2008).

    With random moves the likelihood may fall along EM's own path, so it cannot be the
    safeguard. Instead the step rule changes whenever the residual stops setting new lows: their
    third rule is the fastest, but only their first closes in where EM's path spirals or swings.
    """
    cap = 1.0
    lowest = math.inf
    evaluations = 0
    patience = deadline = _PATIENCE
    cautious: np.bool_ = np.bool_(False)
    origin = second = weights
    phase = 0  # Two plain steps, then one that settles the leap.
    trail = np.empty((_TRAIL, len(weights)))
    marked = np.int64(0)
    while True:
        marked = _add_to_trail(trail, marked, weights)
        after, left = em_step(problem, weights)
        evaluations += 1
        if left <= tol or evaluations >= max_iter or (phase < 2 and left == math.inf):
            return weights, left, evaluations, trail[:marked], math.nan
        if left < 0.9 * lowest:
            lowest = left
            deadline = evaluations + patience
        elif evaluations > deadline:
            cautious = np.bool_(not cautious)
            patience = 2 * patience
            lowest = math.inf
            deadline = evaluations + patience
        if phase == 0:
            origin = weights
        elif phase == 1:
            second = after
            after, length = _extrapolated(origin, weights, second, ranges, cap, cautious)
            cap *= 4 if length >= cap else 1
        elif left == math.inf:
            after = second
            cap = 1.0
        weights = after
        phase = (phase + 1) % 3


@kernel
def _extrapolated(
    origin: Floats, first: Floats, second: Floats, ranges: Floats, cap: float, cautious: np.bool_
) -> tuple[Floats, float]:
    step = moved(first, -1.0, origin)
    bend = moved(moved(second, -1.0, first), -1.0, step)
    step_size = bend_size = braking = 1e-300
    for k in range(len(step)):
        step_size += (step[k] * ranges[k]) ** 2
        bend_size += (bend[k] * ranges[k]) ** 2
        braking -= step[k] * bend[k] * ranges[k] ** 2
    length = braking / bend_size if cautious else math.sqrt(step_size / bend_size)
    if not (cautious and 0 < length < 1):  # Less than a plain step damps a swing to and fro.
        length = max(1.0, min(length, cap, _LONGEST_LEAP / (reach(step, ranges) + 1e-300)))
    return moved(moved(origin, 2 * length, step), length * length, bend), length
