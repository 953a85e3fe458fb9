"""Penalties that keep a search off the feasibility boundary, where some loop pays for itself.

The sums over routes diverge there. A loop far from every trip makes that boundary abrupt, at which a
search would stall. A pivot of the factors is one less the sum over some loops.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..sums import RouteSums

LEAST_NATS = 0.011  # With less, rounding in the pivots would keep a search from converging.


class Barrier(Protocol):
    def at(self, sums: RouteSums) -> tuple[float, Floats | None]:
        """Return the penalty, and its gradient in the pivots if it has any."""


class _Margin(NamedTuple):
    """It acts only on pivots below `width`, and so is 0 for most fits. But it can miss a long loop."""

    width: float

    def at(self, sums: RouteSums) -> tuple[float, Floats | None]:
        if sums.plain.overflows or sums.plain.pivots.min() >= self.width:
            return 0.0, None
        t = np.minimum(sums.plain.pivots / self.width, 1.0)
        return float(np.sum(2 * t - t * t / 2 - 1.5 - np.log(t))), (2 - t - 1 / t) / self.width


MARGIN = _Margin(0.2)


class LoopBarrier(NamedTuple):
    """So many nats times log det G, a sum over every loop. It is smooth and convex, but never 0."""

    nats: float

    @classmethod
    def against(cls, objective: float) -> "LoopBarrier":
        """Return the first of the stages. More data press harder on the boundary."""
        return cls(10.0 ** max(math.floor(math.log10(abs(objective) + 1)) - 2, 0))

    def at(self, sums: RouteSums) -> tuple[float, Floats | None]:
        if sums.plain.overflows:
            return 0.0, None
        return -self.nats * float(np.log(sums.plain.pivots).sum()), -self.nats / sums.plain.pivots


NO_BARRIER = LoopBarrier(0.0)
