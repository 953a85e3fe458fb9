"""The problem of estimating route preferences, whose search must stay among the feasible rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.estimation.derivatives import Derivatives
from umaxent_bench.estimation.feasibility import feasible_point
from umaxent_bench.estimation.kinds import mixed
from umaxent_bench.estimation.pool import Task
from umaxent_bench.estimation.problem import Problem, Report
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.estimation.unknown import WEIGHTS, TableValues
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats

from ..features import TurnFeatures
from ..model import RouteModel
from ..strays import Strays, fitted_strays
from ..sums import RouteSums
from .barriers import MARGIN, NO_BARRIER, Barrier
from .likelihood import RouteLikelihood, Trips

ROUNDING = 1e-12
_BUMP_SHARE = 0.25  # Of a longer burst.
_TOLERATED = 2.0  # Nats of the margin, with terms. It then only tempers the effects on a few real loops.
FIRST_BURST, _MOST_BUMPS = 40, 12  # Evaluations; and those of them that may be infeasible.


@dataclass(eq=False)
class RouteProblem(Problem):
    features: Sequence[TurnFeatures]  # Of each task.
    has_tasks: bool
    parts: Sequence[Any]  # Trips
    labels: Any  # Of the trips: a pandas index, or None.
    has_strays: bool = False
    barrier: Barrier = MARGIN
    strays: Strays | None = None  # They join once the weights are roughly right.
    stray_logs: Sequence[Sequence[Floats]] = ()  # For each part and kind, its trips' as strays.

    def changed(
        self,
        barrier: Barrier | None = None,
        parts: Sequence[Trips] | None = None,
        strays: Strays | None = None,
    ) -> Self:
        """Return the same problem behind another barrier, with trips prepared otherwise, or other strays."""
        new = replace(
            self, barrier=barrier or self.barrier, parts=parts or self.parts, strays=strays or self.strays
        )
        if new.strays is not None and (parts or self.strays is None):
            new.stray_logs = [new._logs_as_strays(part, new.strays) for part in new.parts]
        kinds = self.pool.kinds.number
        cells = kinds * self.features[0].network.elimination.size
        # A copy makes the likelihoods, so that no cycle of references keeps old lattices alive.
        maker = replace(new, pool=self.pool._replace(tasks=()))
        tasks = [
            Task(
                [part.task] * kinds,
                partial(maker._likelihoods, place),
                part.sample_weights,
                part.numbers,
                cells,
                True,
            )
            for place, part in enumerate(new.parts)
        ]
        return replace(new, pool=self.pool._replace(tasks=tasks))

    def with_strays_learned(self, of_tasks: Sequence[Sequence[RouteLikelihood]], tables: TableValues) -> Self:
        """Learn the strays' logit from `likelihoods_at`, or later their share. Those then follow it."""
        if self.strays is None:
            counts = [self._seen_turns(kinds, tables) for kinds in of_tasks]
            strays = fitted_strays([self.features[part.task] for part in self.parts], counts, self.pool.n)
        else:
            probabilities = np.concatenate([self._stray_probabilities(kinds, tables) for kinds in of_tasks])
            weights = np.concatenate([part.sample_weights for part in self.parts])
            strays = self.strays.with_best_share(probabilities, weights)
        problem = self.changed(strays=strays)
        for kinds, of_kinds in zip(of_tasks, problem.stray_logs, strict=True):
            for likelihood, logs in zip(kinds, of_kinds, strict=True):
                likelihood.mix_with(strays, logs)
        return problem

    def membership(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        return mixed(self.pool.joint_logs(kinds, tables).own)[1]

    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        return self._model(tables, terms, self.likelihoods_at(tables) if self.strays else ())

    def _model(
        self, tables: TableValues, terms: FittedTerms, of_tasks: Sequence[Sequence[RouteLikelihood]]
    ) -> RouteModel:
        shares = self.pool.kinds.shares(tables).values
        weights = tables[WEIGHTS].reshape(len(shares), -1)
        model = RouteModel(self.features, self.has_tasks, weights, shares, terms, strays=self.strays)
        if self.strays is None:
            return model
        probabilities = np.empty(sum(len(part.sample_weights) for part in self.parts))
        for part, kinds in zip(self.parts, of_tasks, strict=True):
            own = slice(None) if part.numbers is None else part.numbers
            probabilities[own] = self._stray_probabilities(kinds, tables)
        return model._replace(stray_probabilities=probabilities)

    def _likelihoods(self, place: int) -> list[RouteLikelihood]:
        part = self.parts[place]
        kinds = range(self.pool.kinds.number)
        found = [part.likelihood(kind, self.features[part.task], self.barrier, self.pool.n) for kind in kinds]
        for kind, likelihood in enumerate(found if self.strays else ()):
            likelihood.mix_with(self.strays, self.stray_logs[place][kind])
        return found

    def _seen_turns(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        pairs = zip(kinds, self.membership(kinds, tables), strict=True)
        return np.asarray(np.sum([kind.seen_turns(own) for kind, own in pairs], axis=0))

    def _logs_as_strays(self, part: Trips, strays: Strays) -> list[Floats]:
        features = self.features[part.task]
        sums = RouteSums(features.network, strays.reward(features))
        found = []
        for kind in range(self.pool.kinds.number):
            likelihood = part.likelihood(kind, features, NO_BARRIER, self.pool.n)
            likelihood.sums = sums
            found.append(likelihood.route_logs() + strays.for_circling(sums, likelihood.use()))
        return found

    def _stray_probabilities(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        of_kinds = np.array([kind.stray_probabilities() for kind in kinds])
        return np.asarray(np.minimum(np.sum(self.membership(kinds, tables) * of_kinds, axis=0), 1.0))

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        """With only the margin, stop early if the search keeps running into the feasibility boundary."""
        if self.barrier is not MARGIN:
            return super().solve(start, tol, max_iter, report)
        residuals = list[float]()
        is_last = bool(self.parameters.terms) and not self.settings.is_rough  # It starts from a fit.
        burst = FIRST_BURST * (4 if is_last else 1)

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
