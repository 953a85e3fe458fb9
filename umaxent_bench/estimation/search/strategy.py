"""The one place that chooses how a problem is searched. Every choice ends at the same solution.

docs/development.md says when each is chosen, and what it gains.
"""

import math

from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Descent, Objective, minimise
from umaxent_bench.kernels.types import Floats

from ..problem import Approximation, Problem, Report
from .roots import solve_in_roots, suits_roots
from .stopping import SmallGain, reporting, small_gradient

FIRST_BURST = 40  # The evaluations after which a search first checks whether the boundary holds it up.
_MOST_INFEASIBLE, _MOST_INFEASIBLE_SHARE = 12, 0.25  # It does, if a burst has more such points than both.
_REMEMBERED_CELLS, _LEAST_MEMORY = 25 * 10**5, 5  # These bound the steps that L-BFGS keeps.
# An approximation becomes exact within this many tolerances, or at the least residual that it can resolve.
_NEARLY_SOLVED, _LEAST_RESIDUAL = 30.0, 1e-5


def solve(
    problem: Problem, start: Floats, tol: float, max_iter: int, report: Report | None = None
) -> Descent:
    """Iterate from `start` until the residual is within `tol`."""
    if found := problem.own_search(start, tol, max_iter, report):
        return found
    if problem.gives_up_at_the_boundary():
        return _in_bursts(problem, start, tol, max_iter, report)
    if suits_roots(problem):
        return solve_in_roots(problem, start, tol, max_iter, report)
    if not start.any() and (warm := problem.warm_start(max_iter)):
        return quasi_newton(problem, *warm, tol, max_iter, report)
    if not problem.is_rough and max_iter > 2 and (approximation := problem.approximation()):
        return _approximately_at_first(problem, approximation, start, tol, max_iter, report)
    return quasi_newton(problem, problem.objective(), start, tol, max_iter, report)


def quasi_newton(
    problem: Problem, objective: Objective, start: Floats, tol: float, max_iter: int, report: Report | None
) -> Descent:
    memory = min(QUASI_NEWTON, max(_REMEMBERED_CELLS // (len(start) or 1), _LEAST_MEMORY))
    rule = reporting(small_gradient(problem, tol), report)
    if problem.is_rough:
        rule = SmallGain(rule, problem.parameters)
    return interpreted(minimise)(objective, start, problem.parameters.ranges, rule, memory, max_iter)


def _in_bursts(problem: Problem, start: Floats, tol: float, max_iter: int, report: Report | None) -> Descent:
    """Search in ever longer bursts, and stop after one in which many of the points were not feasible."""
    residuals = list[float]()
    starts_from_a_fit = bool(problem.parameters.terms) and not problem.is_rough
    burst = FIRST_BURST * (4 if starts_from_a_fit else 1)

    def note(residual: float) -> None:
        residuals.append(residual)
        if report:
            report(residual)

    while True:
        allowed = min(burst, max_iter - len(residuals))
        start, left, spent, trail, value = quasi_newton(
            problem, problem.objective(), start, tol, allowed, note
        )
        is_held_up = residuals[-spent:].count(math.inf) > max(
            _MOST_INFEASIBLE, _MOST_INFEASIBLE_SHARE * spent
        )
        if left <= tol or spent < burst or len(residuals) >= max_iter or is_held_up:
            return start, left, len(residuals), trail, value
        burst *= 4


def _approximately_at_first(
    problem: Problem,
    approximation: Approximation,
    start: Floats,
    tol: float,
    max_iter: int,
    report: Report | None,
) -> Descent:
    """The last evaluations are exact, so the result is that of a plain search."""

    def note(residual: float) -> None:
        if residual < max(_NEARLY_SOLVED * tol, _LEAST_RESIDUAL):
            approximation.become_exact()
        if report:
            report(residual)

    descent = quasi_newton(problem, approximation.objective, start, tol, max_iter - 1, note)
    x, left, spent, trail, _ = descent
    if left == math.inf or (left <= tol and approximation.was_exact):
        return descent
    approximation.become_exact()
    x, left, more, _, value = quasi_newton(problem, approximation.objective, x, tol, max_iter - spent, report)
    return x, left, spent + more, trail, value
