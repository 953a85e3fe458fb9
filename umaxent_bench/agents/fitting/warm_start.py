"""A fit to many tracks is rehearsed on a few, which tell it where to start and how the objective curves."""

import math
from collections.abc import Callable

import numpy as np

from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Objective, minimise
from umaxent_bench.kernels.types import NO_VECTOR, Floats
from umaxent_bench.kernels.vectors import Curvature

_TOL, _MAX_ITER = 2e-3, 30  # Closer would only fit the few tracks' own noise.
_RANGE = 3.0  # In natural units. Further from the rehearsal's end, its curvature says little.


def rehearsed(
    whole: Objective, few: Objective, information: Callable[[Floats], Floats], start: Floats, ranges: Floats
) -> tuple[Objective, Floats]:
    """Return the `whole` objective with the curvature that `information` gives, and a better start."""
    x, left, *_ = interpreted(minimise)(few, start, ranges, 0.0, QUASI_NEWTON, _TOL, _MAX_ITER)
    if left <= _TOL and np.isfinite(curvature := information(x)).all():
        return _Rehearsed(whole, x, ranges, curvature), x
    return whole, start


class _Rehearsed:
    def __init__(self, whole: Objective, centre: Floats, ranges: Floats, curvature: Floats) -> None:
        self._whole = whole
        self._centre = centre
        self._ranges = ranges
        self._curvature = curvature
        self._latest = centre

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        self._latest = weights
        return self._whole.evaluate(weights)

    def curvature(self) -> Curvature:
        if np.abs((self._latest - self._centre) * self._ranges).max() > _RANGE:
            return self._whole.curvature()
        return self._curvature.copy(), NO_VECTOR

    def work(self) -> float:
        return math.inf
