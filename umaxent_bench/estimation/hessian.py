"""A Hessian that is too large to form: products with it from gradients, and solves by conjugate gradients.

Each product is a finite difference of two gradients (Pearlmutter, 1994), and the conjugate gradients
(Hestenes and Stiefel, 1952) have a diagonal preconditioner.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats, Mask
from umaxent_bench.kernels.vectors import dot, factorise, reach, solve

from .derivatives import difference_rule
from .model.unknown import WEIGHTS
from .parameters.blocks import Weights
from .problem import Problem

_STEP = 1e-4  # A finite difference moves no coordinate by more than this, in standardised units.
_LATELY, _NEAR, _EXACT = 5, 0.01, 1e-18
_NEGLIGIBLE_SCALE = 1e-5
_MOST_LANCZOS_STEPS, _DRAW_ERROR = 200, 3e-3


class Solved(NamedTuple):
    solution: Floats
    reached: float  # The target times the solution, which rises to its true value with the error squared.
    converged: bool
    residual: Floats  # The target less the product, in every coordinate, even those that were not solved for.
    # This is False if conjugate gradients met negative curvature, or left the feasible set, before
    # converging.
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
        self.ranges = problem.parameters.ranges
        self._difference = difference_rule(problem.pool, problem.parameters)
        self._objective = objective
        self._gradient = self._gradient_at(x)
        self._rough = self._objective.curvature()
        self._rough_diagonal = self._n * np.concatenate([self._rough[0].diagonal(), self._rough[1]])
        factorise(*self._rough, self.ranges)

    def rough_shares(self, block: Weights, part: slice) -> Floats:
        """Return roughly the data's share in the curvature of each coordinate, as if all were independent."""
        ratios = block.precision / self._rough_diagonal[part]
        # For a term, the search's curvature is the geometric mean of the whole and the prior's.
        return np.asarray(np.maximum(1 - (ratios if block.key == WEIGHTS else ratios**2), 0))

    def times(self, vector: Floats) -> Floats:
        """Return the product, in every coordinate."""
        step = _STEP / max(reach(vector, self.ranges), 1e-300)
        here = None if self._central else self._gradient
        return self._difference(self._gradient_at, self._x, step * vector, here) * (self._n / step)

    def gradient_change(self, step: Floats) -> Floats:
        """Return the change in the gradient of minus the log posterior, over a step from `x`."""
        return (self._gradient_at(self._x + step) - self._gradient) * self._n

    def solve(
        self,
        target: Floats,
        start: Floats | None,
        is_enough: Callable[[float, float], bool],
        most: int,
        among: Mask | None = None,
    ) -> Solved:
        """Iterate until `is_enough(reached, lately)`, where the second is its rise in the last few steps.

        That is about as much as is still to come (Hestenes and Stiefel, 1952). `among` narrows the
        coordinates that are solved for.
        """
        among = self._among if among is None else among
        solution = np.zeros(len(target))
        residual = target.copy()
        direction = np.zeros(len(target)) if start is None else start * among.astype(float)
        is_warm = bool(direction.any())
        rises = list[float]()
        # This is the size of the last residual. Starting at infinity makes the first direction the steepest
        # one.
        size = math.inf
        for step in range(most):
            if step or not is_warm:
                eased = self._preconditioned(residual, among)
                before, size = size, dot(residual, eased)
                if size <= _EXACT * sum(rises):
                    return Solved(solution, sum(rises), True, residual)
                direction *= size / before
                direction += eased
            product = self.times(direction)
            if not (bend := dot(direction, product)) > 0:
                is_near = len(rises) > _LATELY and sum(rises[-_LATELY:]) < _NEAR * sum(rises)
                return Solved(solution, sum(rises), False, residual, is_near)
            length = dot(residual, direction) / bend
            solution += length * direction
            residual -= length * product
            rises.append(length * length * bend)
            if len(rises) > _LATELY and is_enough(sum(rises), sum(rises[-_LATELY:])):
                return Solved(solution, sum(rises), True, residual)
        return Solved(solution, sum(rises), False, residual)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return a random vector whose covariance is the inverse, or NaN if that is not positive definite.

        Lanczos's method applies the inverse square root to random signs (Chow and Saad, 2014).
        """
        from scipy.linalg import eigh_tridiagonal

        scales = self._among / np.sqrt(np.where(self._among, self._rough_diagonal, 1.0))
        length = math.sqrt(self._among.sum())
        basis = [rng.choice([-1.0, 1.0], len(scales)) * self._among / length]
        diagonal, beside = list[float](), list[float]()
        mix = np.empty(0)
        for _ in range(_MOST_LANCZOS_STEPS):
            ahead = scales * self.times(scales * basis[-1])
            diagonal.append(dot(ahead, basis[-1]))
            sizes, mixes = eigh_tridiagonal(np.nan_to_num(diagonal), np.array(beside))
            if not (np.isfinite(diagonal[-1]) and sizes[0] > 0):
                return scales * np.nan
            earlier, mix = np.append(mix, 0.0), mixes @ (mixes[0] / np.sqrt(sizes))
            ahead -= diagonal[-1] * basis[-1] + (beside[-1] * basis[-2] if beside else 0.0)
            beside.append(math.sqrt(dot(ahead, ahead)))
            if np.linalg.norm(mix - earlier) < _DRAW_ERROR * np.linalg.norm(mix) or not beside[-1]:
                break
            basis.append(ahead / beside[-1])
        return np.asarray(length * scales * sum(map(np.multiply, mix, basis)))

    def _preconditioned(self, residual: Floats, among: Mask) -> Floats:
        eased = residual * among
        solve(*self._rough, eased, eased)
        eased *= among
        eased /= self._n
        return eased

    def _gradient_at(self, x: Floats) -> Floats:
        self._spent()
        return self._objective.evaluate(x)[1]
