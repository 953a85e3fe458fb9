"""A search among many effects, in which the few other parameters follow them.

Effects can mimic a feature, so the objective has a narrow valley for each weight. Measuring the Hessian's
rows for the weights, and eliminating those from the rest, straightens the valleys.
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import Descent, Objective, minimise
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import Curvature, residual

from .derivatives import STEP
from .parameters import Parameters

_MOST_FOLLOWERS, _LEAST_EFFECTS = 32, 1000
_FLAT = 1e-7  # As a share of the largest curvature.
_SOFTNESS = 0.3  # The stand-in for the effects' curvature is too low, so the followers' should be too.


def count_followers(parameters: Parameters) -> int:
    """Return how many parameters should follow the terms; or 0 if that would not pay."""
    count = parameters.size - sum(block.size for block in parameters.terms)
    effects = sum(block.size for block in parameters.terms if not block.is_dropped)
    return count if count <= _MOST_FOLLOWERS and effects >= _LEAST_EFFECTS else 0


def minimise_with_followers(
    objective: Objective,
    start: Floats,
    count: int,
    ranges: Floats,
    rounding: float,
    memory: int,
    tol: float,
    max_iter: int,
) -> Descent:
    """As `minimise`, where the first `count` parameters follow."""
    value, gradient = objective.evaluate(start)
    left = residual(gradient, ranges, rounding) if value < math.inf else math.inf
    if not tol < left < math.inf:
        return start, left, 1, start[None], value
    rows = np.empty((count, len(start)))
    for k, row in enumerate(rows):
        nudged = start.copy()
        nudged[k] += STEP / ranges[k]
        row[:] = (objective.evaluate(nudged)[1] - gradient) * (ranges[k] / STEP)
    max_iter -= count + 1
    if not (np.isfinite(rows).all() and rows[:, :count].any()):
        x, left, spent, trail, value = interpreted(minimise)(
            objective, start, ranges, rounding, memory, tol, max_iter
        )
        return x, left, spent + count + 1, trail, value
    following = _Following(objective, start, rows, ranges, rounding, tol)
    del rows, row
    z, _, spent, trail, value = interpreted(minimise)(following, start, ranges, 0.0, memory, 0.0, max_iter)
    return following.parameters(z), following.residuals[value], spent + count + 1, trail, value


class _Following:
    """It ends a search that is within `tol` in the parameters, by telling it that the gradient is 0."""

    def __init__(
        self, inner: Objective, start: Floats, rows: Floats, ranges: Floats, rounding: float, tol: float
    ) -> None:
        self._inner = inner
        self._start = start
        self._ranges = ranges
        self._rounding = rounding
        self._tol = tol
        self._count = count = len(rows)
        units = np.outer(ranges[:count], ranges[:count])
        sizes, mixes = np.linalg.eigh((rows[:, :count] + rows[:, :count].T) / (2 * units))
        least = _FLAT * np.abs(sizes).max()
        self._block = _SOFTNESS * (mixes * np.maximum(np.abs(sizes), least)) @ mixes.T * units
        curved = sizes > least
        inverse = (mixes[:, curved] / sizes[curved]) @ mixes[:, curved].T / units
        self._responses = -inverse @ rows[:, count:]
        self.residuals: dict[float, float] = {}  # By the objective's value.

    def parameters(self, z: Floats) -> Floats:
        count = self._count
        x = z.copy()
        x[:count] += np.einsum("ij,j", self._responses, z[count:] - self._start[count:])
        return x

    def evaluate(self, z: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(self.parameters(z))
        self.residuals[value] = left = residual(gradient, self._ranges, self._rounding)
        gradient[self._count :] += np.einsum("i,ij", gradient[: self._count], self._responses)
        gradient *= left > self._tol
        return value, gradient

    def curvature(self) -> Curvature:
        block, diagonal = self._inner.curvature()
        return self._block.copy(), diagonal[self._count - len(block) :]

    def work(self) -> float:
        return math.inf
