"""Searching for a large `Unknown` in the square roots of its entries.

In logits, an entry's curvature is its own size, which spans many powers of ten and keeps changing. In square
roots, all the entries of a row curve alike, so a quasi-Newton search needs a fraction of the steps.
"""

import math
from typing import Any

import numpy as np

from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Descent, minimise
from umaxent_bench.kernels.roots import residual_in_logits
from umaxent_bench.kernels.types import Floats

from .objective import Penalised
from .parameters import Parameters
from .pool import PooledLikelihood
from .problem import Problem, Report
from .table_blocks import MANY_ENTRIES, Logits, Roots

_MOST_STRENGTH = 1e4  # A stronger prior holds a table so near its guess that only logits have the digits.
_MEMORY = 5
_SHORT_TRAIL = 4  # A symmetry of a large table leaves it more dimensions than any trail could show.


def suits_roots(problem: Problem) -> bool:
    return bool(problem.parameters.others) and not problem.settings.is_rough and bool(_large(problem))


def solve_in_roots(
    problem: Problem, start: Floats, tol: float, max_iter: int, report: Report | None
) -> Descent:
    """The start, the result and the residuals are all in the problem's own coordinates."""
    objective = _InRoots(problem, tol, report)
    is_large = len(start) >= MANY_ENTRIES
    memory = _MEMORY if is_large else QUASI_NEWTON
    roots, _, spent, trail, value = interpreted(minimise)(
        objective, objective.roots(start), problem.parameters.ranges, 0.0, memory, 0.0, max_iter
    )
    left = objective.left if roots is objective.latest else objective.residual_at(roots)
    trail = trail[:_SHORT_TRAIL] if is_large else trail
    return objective.logits(roots), left, spent, np.array([objective.logits(one) for one in trail]), value


def _large(problem: Problem) -> list[Logits]:
    """A mixture's shares count too, since that of a needless kind falls to 0."""
    shares = problem.parameters.others[-1] if problem.pool.kinds.number > 1 else None
    return [
        block
        for block in problem.parameters.others
        if isinstance(block, Logits)
        and (block.size >= MANY_ENTRIES or block is shares)
        and block.strength.max() <= _MOST_STRENGTH
    ]


class _InRoots:
    """It ends a search that is within `tol` in logits, by telling it that the gradient is 0."""

    def __init__(self, problem: Problem, tol: float, report: Report | None) -> None:
        plain = problem.parameters
        twins: dict[Any, Roots] = {block: Roots(block) for block in _large(problem)}
        rooted = Parameters(
            plain.weights, [twins.get(one, one) for one in plain.others], plain.n, plain.terms
        )
        self._parts = [(block, twin, plain.blocks[block]) for block, twin in twins.items()]
        self._inner = Penalised(PooledLikelihood(problem.pool), rooted)
        self._is_root = np.zeros(plain.size, bool)
        for _, _, part in self._parts:
            self._is_root[part] = True
        self._ranges = plain.ranges
        self._problem = problem
        self._tol = tol
        self._report = report
        self.curvature = self._inner.curvature
        self.latest: Floats | None = None
        self.left = math.inf

    def roots(self, x: Floats) -> Floats:
        roots = x.copy()
        for block, twin, part in self._parts:
            roots[part] = twin.coordinates(block.reported(x[part]))
        return roots

    def logits(self, roots: Floats) -> Floats:
        x = roots.copy()
        for block, twin, part in self._parts:
            x[part] = block.coordinates(twin.reported(roots[part]))
        return x

    def evaluate(self, roots: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(roots)
        self.latest = roots
        self.left = self._residual(roots, gradient)
        if self._report:
            self._report(self.left)
        return value, gradient if self.left > self._tol else gradient * 0

    def residual_at(self, roots: Floats) -> float:
        return self._residual(roots, self._inner.evaluate(roots)[1])

    def work(self) -> float:
        return math.inf

    def _residual(self, roots: Floats, gradient: Floats) -> float:
        return residual_in_logits(
            gradient, roots, self._is_root, self._ranges, self._problem.settings.rounding
        )
