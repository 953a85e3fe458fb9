"""Estimating route preferences, and keeping the search inside the feasible rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.estimation.derivatives import Derivatives
from umaxent_bench.estimation.feasibility import feasible_point
from umaxent_bench.estimation.pool import Task
from umaxent_bench.estimation.problem import Problem, Report
from umaxent_bench.estimation.solutions import Descending, Solution
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.estimation.unknown import WEIGHTS, TableValues
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats

from ..features import TurnFeatures
from ..model import RouteModel
from .barriers import LEAST_NATS, MARGIN, NO_BARRIER, Barrier, LoopBarrier
from .likelihood import RouteLikelihood, Trips

ROUNDING = 1e-12
_NATS_A_TRIP = 10.0  # Roughly what its route holds. The density of its fixes presses on no boundary.
_BUMP_SHARE = 0.25  # Of a longer burst.
_TOLERATED = 2.0  # Nats of the margin, with terms. It then only tempers the effects on a few real loops.
_FIRST_BURST, _MOST_BUMPS = 40, 12  # Evaluations; and those of them that may be infeasible.


def tasks_of(
    parts: Sequence[Trips], features: Sequence[TurnFeatures], barrier: Barrier, n: float, kinds: int
) -> list[Task]:
    def likelihoods(part: Trips) -> list[RouteLikelihood]:
        return [part.likelihood(kind, features[part.task], barrier, n) for kind in range(kinds)]

    cells = kinds * features[0].network.elimination.size
    return [
        Task([part.task] * kinds, partial(likelihoods, part), part.sample_weights, part.numbers, cells, True)
        for part in parts
    ]


@dataclass(eq=False)
class RouteProblem(Problem):
    features: Sequence[TurnFeatures]  # Of each task.
    has_tasks: bool
    parts: Sequence[Any]  # Trips
    labels: Any  # Of the trips: a pandas index, or None.
    barrier: Barrier = MARGIN

    def changed(self, barrier: Barrier | None = None, parts: Sequence[Trips] | None = None) -> Self:
        """Return the same problem behind another barrier, or with its trips prepared otherwise."""
        barrier = barrier or self.barrier
        parts = parts or self.parts
        tasks = tasks_of(parts, self.features, barrier, self.pool.n, self.pool.kinds.number)
        return replace(self, pool=self.pool._replace(tasks=tasks), parts=parts, barrier=barrier)

    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        shares = self.pool.kinds.shares(tables).values
        return RouteModel(
            self.features, self.has_tasks, tables[WEIGHTS].reshape(len(shares), -1), shares, terms
        )

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        """With only the margin, stop early if the search keeps running into the feasibility boundary."""
        if self.barrier is not MARGIN:
            return super().solve(start, tol, max_iter, report)
        residuals = list[float]()
        is_last = bool(self.parameters.terms) and not self.settings.is_rough  # It starts from a fit.
        burst = _FIRST_BURST * (4 if is_last else 1)

        def noting(left: float) -> None:
            residuals.append(left)
            if report:
                report(left)

        while True:
            allowed = min(burst, max_iter - len(residuals))
            start, left, spent, trail, value = super().solve(start, tol, allowed, noting)
            if (
                left <= tol
                or spent < burst
                or len(residuals) >= max_iter
                or residuals[-spent:].count(np.inf) > max(_MOST_BUMPS, _BUMP_SHARE * spent)
            ):
                return start, left, len(residuals), trail, value
            burst *= 4

    def improved_start(self, x: Floats) -> Floats:
        """Start well inside the boundary, where routes that wander do not swamp the sums."""
        inside = feasible_point(self.parameters, self.likelihoods_at, x)
        if inside is None:
            return x
        further = x + 1.5 * (inside - x)
        try:
            self.likelihoods_at(self.parameters.tables(further))
        except OutOfRangeError:
            return inside
        return further

    def log_likelihood(self, x: Floats, value: float) -> float:
        if value == np.inf:
            return -np.inf
        return self.parameters.n * (self.parameters.penalty(x) - value) + self.penalty(
            self.parameters.tables(x)
        )

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        if not converged or self.is_inside(tables):
            return None
        every = (one.sums.plain for kinds in self.likelihoods_at(tables) for one in kinds)
        factors = min(every, key=lambda factors: factors.pivots.min())
        return (
            "the weights lie on the feasibility boundary: a loop through link "
            f"{factors.link_of(int(factors.pivots.argmin()))!r} nearly pays for itself, and holds them back. "
            "Add a feature that is 1 for every turn, or one for U-turns; or remove that link"
        )

    def derivatives(self, x: Floats, directions: Floats) -> Derivatives:
        # A barrier's curvature is not information, and would shrink the standard errors.
        bare = self if self.penalty(self.parameters.tables(x)) == 0 else self.changed(NO_BARRIER)
        return Derivatives(bare.objective, bare.pool, self.parameters, x, directions, self.labels)

    def is_inside(self, tables: TableValues) -> bool:
        return self.penalty(tables) <= (_TOLERATED if self.parameters.terms and self.barrier is MARGIN else 0)

    def penalty(self, tables: TableValues) -> float:
        """Return the barrier's, in nats."""
        return sum(self.barrier.at(one.sums)[0] for kinds in self.likelihoods_at(tables) for one in kinds)

    def likelihoods_at(self, tables: TableValues) -> list[Any]:
        """Return each task's likelihoods, one for each kind, with their rewards set."""
        found = [task.likelihoods() for task in self.pool.tasks]
        for task, kinds in zip(self.pool.tasks, found, strict=True):
            self.pool.set_rewards(task, kinds, tables)
        return found


def keep_feasible(descent: Descending) -> None:
    """If the search met the feasibility boundary, go on behind a barrier, which is thinned in stages."""
    problem = descent.problem
    assert isinstance(problem, RouteProblem)
    if problem.settings.max_iter <= _FIRST_BURST or _is_inside(problem, descent.solution):
        return
    if problem.barrier is MARGIN:
        barrier = LoopBarrier.against(problem.parameters.n * min(abs(descent.solution.value), _NATS_A_TRIP))
        descent.resume(problem.changed(barrier))
        while barrier.nats > LEAST_NATS:
            barrier = LoopBarrier(barrier.nats / 10)
            descent.resume(problem.changed(barrier))
    plain = problem.changed(MARGIN)
    solution = descent.attempt(plain)
    if _is_inside(plain, solution):  # After all, so it needs no barrier.
        descent.accept(plain, solution)


def _is_inside(problem: RouteProblem, solution: Solution) -> bool:
    return solution.converged and problem.is_inside(problem.parameters.tables(solution.x))
