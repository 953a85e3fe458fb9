"""Minimising from one start, and stepping away from saddles.

A saddle is found by looking for negative curvature with a few steps of Lanczos's method (1950).
"""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.arrays import DivergenceError
from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import looks_symmetric

from ..pool import PooledLikelihood
from ..problem import Callback, Problem, Report
from .feasibility import feasible_point
from .strategy import solve

_PROBE = 1e-4
_MOST_PROBES, _MOST_ESCAPES = 12, 10


class Solution(NamedTuple):
    x: Floats
    converged: bool
    iterations: int
    residual: float
    value: float  # The objective's.


class Descending:
    """The best solution so far, the problem that it solves, and the count of all the evaluations."""

    def __init__(self, problem: Problem, solution: Solution, report: Report | None) -> None:
        self.problem = problem
        self.solution = solution
        self.iterations = solution.iterations
        self.why_given_up: str | None = None
        self._report = report

    def attempt(self, problem: Problem, start: Floats | None = None) -> Solution:
        """Solve a neighbouring problem, from the present solution unless there is a `start`."""
        other = solve_from(problem, self.solution.x if start is None else start, self._report)
        self.iterations += other.iterations
        return other

    def accept(self, problem: Problem, solution: Solution) -> None:
        refuse_if_infinite(problem, solution)
        self.problem = problem
        self.solution = solution
        self.why_given_up = None

    def resume(self, problem: Problem, start: Floats | None = None) -> None:
        self.accept(problem, self.attempt(problem, start))

    def give_up(self, why: str) -> None:
        """Mark the solution as not converged, since the rounds around it ran out. The first cause stays."""
        if self.solution.converged:
            self.solution = self.solution._replace(converged=False)
            self.why_given_up = why

    def spend(self) -> None:
        """Count an evaluation that did not move the solution."""
        self.iterations += 1
        if self._report:
            self._report(self.solution.residual)


def numbering(callback: Callback) -> Report:
    numbers = count(1)
    return lambda left: callback(next(numbers), left)


def refuse_if_infinite(problem: Problem, solution: Solution) -> None:
    if solution.residual == math.inf:
        try:
            problem.refuse(problem.parameters.tables(solution.x))
        except DivergenceError as error:
            fixed = "" if problem.parameters.weights.fixed is None else ", with those in fixed as they are"
            raise ValueError(f"no weights of these features are feasible{fixed}: {error}") from None


def solve_from(problem: Problem, start: Floats, report: Report | None = None) -> Solution:
    """Symmetry can hold a path to a saddle, where the residual is 0 too. Leave any such point."""
    tol = problem.settings.tol
    max_iter = problem.settings.max_iter
    x, left, iterations, trail, value = solve(problem, start, tol, max_iter, report)
    if left == math.inf and problem.maximises_likelihood:
        feasible = feasible_point(problem.parameters, PooledLikelihood(problem.pool).evaluate, start)
        if feasible is not None:
            x, left, iterations, trail, value = solve(problem, feasible, tol, max_iter, report)
    ranges = problem.parameters.ranges
    dimensions = None if problem.parameters.terms else problem.settings.dimensions
    escapes = 0
    while dimensions is not None and len(x) and (escapes := escapes + 1) <= _MOST_ESCAPES:
        if not (left <= tol and looks_symmetric(trail, ranges, dimensions, *problem.parameters.telling(x))):
            break
        objective = problem.objective()
        if (ahead := _way_down(objective, x, trail, ranges)) is None:
            break
        if iterations >= max_iter:
            return Solution(x, False, iterations, left, value)
        other, other_left, more, trail, other_value = solve(
            problem, ahead, tol, max_iter - iterations, report
        )
        iterations += more
        # EM's fixed point need not be a maximum, so it may lead back, or somewhere worse.
        if not other_value < value - (0 if problem.maximises_likelihood else 100 * tol):
            break
        x = other
        left = other_left
        value = other_value
    return Solution(x, bool(left <= tol), iterations, left, value)


def _way_down(objective: Objective, x: Floats, trail: Floats, ranges: Floats) -> Floats | None:
    """Look for negative curvature by Lanczos's method, from directions that the path never tried."""
    value, gradient = objective.evaluate(x)
    _, sizes, tried = np.linalg.svd((trail - trail[0]) * ranges, full_matrices=False)
    basis = np.empty((0, len(x)))
    products = list[Floats]()
    rng = np.random.default_rng(0)
    while len(basis) < min(len(x), _MOST_PROBES):
        direction = _apart(products[-1], basis) if products else np.zeros(len(x))
        if np.linalg.norm(direction) < 1e-7:  # Those directions are spent.
            known = np.linalg.svd(np.vstack([tried[sizes > 1e-6 * sizes[0]], basis]), full_matrices=False)
            direction = _apart(rng.normal(size=len(x)), known[2][known[1] > 1e-6])
            if np.linalg.norm(direction) < 1e-7:
                break
        basis = np.vstack([basis, direction / np.linalg.norm(direction)])
        change = objective.evaluate(x + _PROBE * basis[-1] / ranges)[1] - gradient
        products.append(np.nan_to_num(change) / ranges / _PROBE)
    if not products:
        return None
    hessian = basis @ np.transpose(products)
    curvatures, mixes = np.linalg.eigh((hessian + hessian.T) / 2)
    if curvatures[0] > -1e-9:
        return None
    direction = mixes[:, 0] @ basis / ranges
    for step in (1.0, -1.0, 0.2, -0.2, 0.04, -0.04):
        least_gain = 2 * abs(step * gradient @ direction) + 1e-10 * (1 + abs(value))
        if objective.evaluate(x + step * direction)[0] < value - least_gain:
            return np.asarray(x + step * direction)
    return None


def _apart(vector: Floats, orthonormal: Floats) -> Floats:
    for _ in range(2):
        vector = vector - (orthonormal @ vector) @ orthonormal
    return vector
