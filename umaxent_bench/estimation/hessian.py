"""A Hessian that is too large to form: products with it from gradients, and solves by conjugate gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats, Mask
from umaxent_bench.kernels.vectors import dot, factorise, reach, solve

from .blocks import Weights
from .derivatives import inner_difference
from .problem import Problem
from .unknown import WEIGHTS

_STEP = 1e-4  # In natural units, of the coordinate that moves most.
_LATELY, _NEAR, _EXACT = 5, 0.01, 1e-18
_NEGLIGIBLE_SCALE = 1e-5


class Solved(NamedTuple):
    solution: Floats
    reached: float  # The target times the solution, which rises to its true value with the error squared.
    converged: bool
    # False if, before its rises grew small, it met a direction that does not curve down or is not feasible.
    is_near: bool = True


def movable(problem: Problem, x: Floats) -> Mask:
    """Mark the free coordinates, less those of any term whose prior leaves it no room."""
    parameters = problem.parameters
    marked = np.zeros(parameters.size, bool)
    marked[parameters.free(x)] = True
    for block in parameters.terms:
        if block.scale < _NEGLIGIBLE_SCALE:
            marked[parameters.blocks[block]] = False
    return marked


class Hessian:
    """Of minus the log posterior at `x`, among some coordinates.

    A product takes one evaluation, or two if `central`, which is exact to twice as many digits.
    """

    def __init__(
        self,
        problem: Problem,
        objective: Objective,
        x: Floats,
        among: Mask,
        central: bool = False,
        spent: Callable[[], None] = lambda: None,
    ) -> None:
        self._x = x
        self._among = among
        self._central = central
        self._spent = spent
        self._n = problem.parameters.n
        self._ranges = problem.parameters.ranges
        self._objective = objective
        self._gradient = self._gradient_at(x)
        self._rough = self._objective.curvature()
        self._rough_diagonal = self._n * np.concatenate([self._rough[0].diagonal(), self._rough[1]])
        factorise(*self._rough, self._ranges)

    def rough_shares(self, block: Weights, part: slice) -> Floats:
        """Return roughly the data's share in the curvature of each coordinate, as if all were independent."""
        ratios = block.precision / self._rough_diagonal[part]
        # For a term, the search's curvature is the geometric mean of the whole and the prior's.
        return np.asarray(np.maximum(1 - (ratios if block.key == WEIGHTS else ratios**2), 0))

    def times(self, vector: Floats) -> Floats:
        """Return the product, in every coordinate."""
        step = _STEP / max(reach(vector, self._ranges), 1e-300)
        here = None if self._central else self._gradient
        return inner_difference(self._gradient_at, self._x, step * vector, here) * (self._n / step)

    def solve(
        self, target: Floats, start: Floats | None, is_enough: Callable[[float, float], bool], most: int
    ) -> Solved:
        """Iterate until `is_enough(reached, lately)`, where the second is its rise in the last few steps.

        That is about as much as is still to come (Hestenes and Stiefel, 1952).
        """
        solution = np.zeros(len(target))
        residual = target * self._among
        direction = np.zeros(len(target)) if start is None else start * self._among.astype(float)
        rises = list[float]()
        size = math.inf  # Of the last residual. The first direction is not conjugate to the start.
        for step in range(most):
            if step or start is None:
                eased = self._preconditioned(residual)
                before, size = size, dot(residual, eased)
                if size <= _EXACT * sum(rises):
                    return Solved(solution, sum(rises), True)
                direction *= size / before
                direction += eased
            product = self.times(direction)
            product *= self._among
            if not (bend := dot(direction, product)) > 0:
                is_near = len(rises) > _LATELY and sum(rises[-_LATELY:]) < _NEAR * sum(rises)
                return Solved(solution, sum(rises), False, is_near)
            length = dot(residual, direction) / bend
            solution += length * direction
            residual -= length * product
            rises.append(length * length * bend)
            if len(rises) > _LATELY and is_enough(sum(rises), sum(rises[-_LATELY:])):
                return Solved(solution, sum(rises), True)
        return Solved(solution, sum(rises), False)

    def _preconditioned(self, residual: Floats) -> Floats:
        eased = np.empty(len(residual))
        solve(*self._rough, residual, eased)
        eased *= self._among
        eased /= self._n
        return eased

    def _gradient_at(self, x: Floats) -> Floats:
        self._spent()
        return self._objective.evaluate(x)[1]
