"""Searching for a large `Unknown` in the square roots of its entries.

In logits, an entry's curvature is its own size, which spans many powers of ten and keeps changing. In square
roots, all the entries of a row curve alike, so a quasi-Newton search needs a fraction of the steps.
"""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Descent, minimise
from umaxent_bench.kernels.roots import residual_in_logits
from umaxent_bench.kernels.types import Floats, Mask

from ..objective import Penalised
from ..parameters.blocks import Block
from ..parameters.table_blocks import MANY_ENTRIES, Logits, Roots
from ..parameters.vector import Parameters
from ..pool import PooledLikelihood
from ..problem import Problem, Report
from .stopping import reporting

_MOST_STRENGTH = 1e4  # A stronger prior holds a table so near its guess that only logits are precise enough.
_MEMORY = 5
# A path through a large table has too many dimensions for its first points to reveal a symmetry, so few are
# kept.
_SHORT_TRAIL = 4


def suits_roots(problem: Problem) -> bool:
    has_tables = bool(problem.parameters.others) and not problem.is_rough
    return has_tables and bool(_large(problem)) and problem.may_search_in_roots()


def solve_in_roots(
    problem: Problem, start: Floats, tol: float, max_iter: int, report: Report | None
) -> Descent:
    """The start, the result and the residuals are all in the problem's own coordinates."""
    change = _ChangeOfVariables(problem)
    objective = Penalised(PooledLikelihood(problem.pool), change.parameters)
    rule = _SmallInLogits(change.is_root, problem.parameters.ranges, problem.settings.rounding, tol)
    is_large = len(start) >= MANY_ENTRIES
    memory = _MEMORY if is_large else QUASI_NEWTON
    roots, left, spent, trail, value = interpreted(minimise)(
        objective, change.roots(start), rule.ranges, reporting(rule, report), memory, max_iter
    )
    trail = trail[:_SHORT_TRAIL] if is_large else trail
    return change.logits(roots), left, spent, np.array([change.logits(one) for one in trail]), value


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


class _ChangeOfVariables:
    def __init__(self, problem: Problem) -> None:
        plain = problem.parameters
        pairs = [(block, Roots(block)) for block in _large(problem)]
        twins = dict[Block, Block](pairs)
        others = [twins.get(block, block) for block in plain.others]
        self.parameters = Parameters(plain.weights, others, plain.n, plain.terms)
        self._parts = [(block, twin, plain.blocks[block]) for block, twin in pairs]
        self.is_root = np.zeros(plain.size, bool)
        for _, _, part in self._parts:
            self.is_root[part] = True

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


class _SmallInLogits(NamedTuple):
    """The usual stopping rule, so that `tol` means the same whichever coordinates are searched."""

    is_root: Mask
    ranges: Floats
    rounding: float
    tol: float

    def residual_of(self, weights: Floats, value: float, gradient: Floats) -> float:
        return residual_in_logits(gradient, weights, self.is_root, self.ranges, self.rounding)
