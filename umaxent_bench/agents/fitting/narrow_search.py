"""On a large map, most of a search keeps to the states that its first evaluation found probable."""

import math
from collections.abc import Callable, Sequence

from umaxent_bench.estimation.objective import Penalised
from umaxent_bench.estimation.pool import PooledLikelihood, Task
from umaxent_bench.estimation.problem import Problem, Report, quasi_newton
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import residual

from ..inference.narrowing import Narrowing
from ..inference.shortlists import is_worth_listing
from ..model.mdp import MDP
from ..model.tracks import Tracks

_NEARLY_THERE, _LEAST_RESIDUAL = 30.0, 1e-5  # In tolerances; and what the narrow lists can resolve.


def suits_narrowing(problem: Problem, mdp: MDP, tracks: Tracks, max_iter: int) -> bool:
    """With no kinds and no learned table, only the reward moves the posterior, and that not far."""
    is_plain = len(problem.pool.tasks) == 1 and not problem.parameters.others
    return is_plain and not problem.settings.is_rough and max_iter > 2 and is_worth_listing(mdp, tracks)


def solve_narrowly(
    problem: Problem,
    tasks_of: Callable[[Narrowing], Sequence[Task]],
    start: Floats,
    tol: float,
    max_iter: int,
    report: Report | None,
) -> Descent:
    """The last evaluations have every state, so the result is that of a plain search."""
    narrowing = Narrowing()
    pool = problem.pool._replace(tasks=tasks_of(narrowing))
    objective = _WidensNearTheEnd(
        Penalised(PooledLikelihood(pool), problem.parameters), problem, narrowing, tol
    )
    descent = quasi_newton(problem, objective, start, tol, max_iter - 1, report)
    x, left, spent, trail, _ = descent
    if left == math.inf or (left <= tol and not narrowing.was_used):
        return descent
    narrowing.is_on = False
    x, left, more, _, value = quasi_newton(problem, objective, x, tol, max_iter - spent, report)
    return x, left, spent + more, trail, value


class _WidensNearTheEnd:
    def __init__(self, inner: Penalised, problem: Problem, narrowing: Narrowing, tol: float) -> None:
        self._inner = inner
        self._ranges = problem.parameters.ranges
        self._narrowing = narrowing
        self._near = max(_NEARLY_THERE * tol, _LEAST_RESIDUAL)
        self.curvature = inner.curvature

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(x)
        if residual(gradient, self._ranges, 0.0) < self._near:
            self._narrowing.is_on = False
        return value, gradient

    def work(self) -> float:
        return math.inf
