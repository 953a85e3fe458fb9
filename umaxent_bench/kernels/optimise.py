"""The two iterations behind every fit: a quasi-Newton descent and accelerated EM.

Each is written once. Given a NamedTuple that has the methods below it runs compiled, and
through `interpreted` it runs on any Python object.
"""

import math
from typing import Any, Protocol

import numpy as np
from numba import types
from numba.extending import overload_method

from .jit import OPTIONS, Floats, kernel
from .vectors import dot, factorise, largest, moved, reach, solve

# The weights, the largest entry of their residual, and the number of evaluations.
Solution = tuple[Floats, float, int]

NEWTON = 0  # As `memory`: the curvature is the exact Hessian, so remember no steps.
QUASI_NEWTON = 30
_M_STEP_LIMIT = 200
_LINE_SEARCH_LIMIT = 30
_LONGEST_REACH, _LONGEST_LEAP = 10.0, 1.0
_CURVATURE_RANGE = 0.2  # Within this, remembered steps correct an old curvature well enough.
_PATIENCE = 45


class Objective(Protocol):
    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the value to minimise, and its gradient."""

    def curvature(self) -> Floats:
        """Return the complete-data Hessian (K, K), or a diagonal (1, K), where last evaluated."""


class FixedPoint(Protocol):
    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        """Return the weights after one E-step and M-step, and the residual before them."""


_METHOD = {**OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


# Functions passed as arguments defeat Numba's disk cache; methods of an argument do not.
@overload_method(types.BaseNamedTuple, "evaluate", jit_options=_METHOD, strict=False)
def _evaluate(self: Any, weights: Any) -> Any:
    return self.instance_class.evaluate


@overload_method(types.BaseNamedTuple, "curvature", jit_options=_METHOD, strict=False)
def _curvature(self: Any) -> Any:
    return self.instance_class.curvature


@overload_method(types.BaseNamedTuple, "em_step", jit_options=_METHOD, strict=False)
def _em_step(self: Any, weights: Any) -> Any:
    return self.instance_class.em_step


@kernel
def minimise(
    objective: Objective, weights: Floats, spread: Floats, memory: int, tol: float, max_iter: int
) -> Solution:
    """Run L-BFGS seeded with the objective's curvature; with no memory, that is damped Newton.

    `spread` holds each feature's range, which makes step limits independent of units.
    """
    steps, changes = np.empty((memory, len(weights))), np.empty((memory, len(weights)))
    value, gradient = objective.evaluate(weights)
    evaluations, stored, stalled = 1, np.int64(0), 0
    best, factors, factored_at = largest(gradient), steps, weights
    while tol < largest(gradient) < math.inf and evaluations < max_iter and stalled < 20:
        if stored == 0 or reach(moved(weights, -1.0, factored_at), spread) > _CURVATURE_RANGE:
            factors, factored_at = objective.curvature(), weights
            factorise(factors, spread)
        direction = _direction(factors, gradient, steps, changes, stored)
        slope = dot(gradient, direction)
        longest = (_LONGEST_REACH + reach(weights, spread)) / max(reach(direction, spread), 1e-300)
        step, low, high = min(1.0, longest), 0.0, math.inf
        rounding = 1e-11 * (1 + abs(value))
        trial, trial_value, trial_gradient, accepted = weights, value, gradient, False
        for _ in range(min(_LINE_SEARCH_LIMIT, max_iter - evaluations)):
            trial = moved(weights, step, direction)
            trial_value, trial_gradient = objective.evaluate(trial)
            evaluations += 1
            trial_slope = dot(trial_gradient, direction)
            # Near the solution values differ by rounding alone, so the slope decides.
            accepted = trial_value < value + 1e-4 * step * slope or (
                trial_value <= value + rounding and trial_slope <= -0.8 * slope
            )
            if accepted and (trial_slope >= 0.9 * slope or step >= longest or high < math.inf):
                break
            if accepted:
                low, step = step, min(4 * step, longest)
            else:
                high, step = step, low + 0.3 * (step - low)
        if not accepted:
            if stored == 0:
                break
            stored = np.int64(0)
            value, gradient = objective.evaluate(weights)
            continue
        progressed = trial_value < value - rounding or largest(trial_gradient) < best
        stalled, best = 0 if progressed else stalled + 1, min(best, largest(trial_gradient))
        stored = _remember(steps, changes, stored, weights, trial, gradient, trial_gradient)
        weights, value, gradient = trial, trial_value, trial_gradient
    return weights, largest(gradient), evaluations


@kernel
def _remember(
    steps: Floats,
    changes: Floats,
    stored: np.int64,
    weights: Floats,
    trial: Floats,
    gradient: Floats,
    trial_gradient: Floats,
) -> np.int64:
    """Add a step and its change of gradient to the ring, if the curvature along it is positive."""
    curvature = 0.0
    for k in range(len(weights)):
        curvature += (trial[k] - weights[k]) * (trial_gradient[k] - gradient[k])
    if len(steps) == 0 or curvature <= 0:
        return stored
    slot = stored % len(steps)
    for k in range(len(weights)):
        steps[slot, k] = trial[k] - weights[k]
        changes[slot, k] = trial_gradient[k] - gradient[k]
    return stored + 1


@kernel
def _direction(
    factors: Floats,
    gradient: Floats,
    steps: Floats,
    changes: Floats,
    stored: np.int64,
) -> Floats:
    """The two-loop recursion of L-BFGS."""
    memory, size = steps.shape
    kept = min(int(stored), memory)
    shares, products = np.empty(kept), np.empty(kept)
    direction = moved(gradient, -2.0, gradient)
    for age in range(kept):
        i = (stored - 1 - age) % memory
        products[age] = dot(steps[i], changes[i])
        shares[age] = dot(steps[i], direction) / products[age]
        for k in range(size):
            direction[k] -= shares[age] * changes[i, k]
    direction = solve(factors, direction)
    if kept:
        latest = changes[(stored - 1) % memory]
        direction = moved(direction, products[0] / dot(latest, solve(factors, latest)) - 1, direction)
    for age in range(kept - 1, -1, -1):
        i = (stored - 1 - age) % memory
        share = shares[age] - dot(changes[i], direction) / products[age]
        for k in range(size):
            direction[k] += share * steps[i, k]
    return direction


@kernel
def m_step_stop(residual: float) -> tuple[float, int]:
    """Return an M-step's `tol` and `max_iter`. Extrapolation magnifies its error, so be strict."""
    return max(1e-4 * min(residual, 1e-2), 1e-13), int(np.int64(_M_STEP_LIMIT))


@kernel
def squarem(problem: FixedPoint, weights: Floats, spread: Floats, tol: float, max_iter: int) -> Solution:
    """Iterate EM to its fixed point, extrapolating each pair of steps (Varadhan and Roland, 2008).

    With random moves the likelihood may fall along EM's own path, so it cannot be the
    safeguard. Instead the step rule changes whenever the residual stops setting new lows: their
    third rule is the fastest, but only their first closes in where EM's path is a spiral.
    """
    cap, lowest, evaluations = 1.0, math.inf, 0
    patience = deadline = _PATIENCE
    cautious: np.bool_ = np.bool_(False)
    origin = second = weights
    phase = 0  # Two plain steps, then one that settles the leap.
    while True:
        after, residual = problem.em_step(weights)
        evaluations += 1
        if residual <= tol or evaluations >= max_iter or (phase < 2 and residual == math.inf):
            return weights, residual, evaluations
        if residual < 0.9 * lowest:
            lowest, deadline = residual, evaluations + patience
        elif evaluations > deadline:
            cautious, patience = np.bool_(not cautious), 2 * patience
            lowest, deadline = math.inf, evaluations + patience
        if phase == 0:
            origin = weights
        elif phase == 1:
            second = after
            after, length = _leap(origin, weights, second, spread, cap, cautious)
            cap *= 4 if length >= cap else 1
        elif residual == math.inf:
            after, cap = second, 1.0
        weights, phase = after, (phase + 1) % 3


@kernel
def _leap(
    origin: Floats, first: Floats, second: Floats, spread: Floats, cap: float, cautious: np.bool_
) -> tuple[Floats, float]:
    step = moved(first, -1.0, origin)
    bend = moved(moved(second, -1.0, first), -1.0, step)
    step_size = bend_size = braking = 1e-300
    for k in range(len(step)):
        step_size += (step[k] * spread[k]) ** 2
        bend_size += (bend[k] * spread[k]) ** 2
        braking -= step[k] * bend[k] * spread[k] ** 2
    length = braking / bend_size if cautious else math.sqrt(step_size / bend_size)
    length = max(1.0, min(length, cap, _LONGEST_LEAP / (reach(step, spread) + 1e-300)))
    return moved(moved(origin, 2 * length, step), length * length, bend), length
