"""The problem of estimating route preferences, whose search must stay among the feasible rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.estimation.derivatives import Derivatives
from umaxent_bench.estimation.model.kinds import mixed
from umaxent_bench.estimation.model.unknown import WEIGHTS, TableValues
from umaxent_bench.estimation.problem import Problem
from umaxent_bench.estimation.search.feasibility import feasible_point
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.types import Floats

from ..model import RouteModel
from ..strays import Strays, fitted_strays
from .barriers import MARGIN, NO_BARRIER, Barrier
from .data import RouteData
from .likelihood import RouteLikelihood, Trips

if TYPE_CHECKING:
    import pandas as pd

ROUNDING = 1e-12
# With terms, a penalty of up to this many nats is accepted, since it only tempers the effects on a few real
# loops.
_TOLERATED = 2.0


@dataclass(eq=False)
class RouteProblem(Problem):
    data: RouteData
    has_tasks: bool
    labels: "pd.Index | None"  # Of the trips.
    has_strays: bool = False

    def changed(
        self,
        barrier: Barrier | None = None,
        parts: Sequence[Trips] | None = None,
        strays: Strays | None = None,
    ) -> Self:
        """Return the same problem behind another barrier, with trips prepared otherwise, or other strays."""
        data = self.data.changed(barrier, parts, strays)
        return replace(self, data=data, pool=self.pool._replace(tasks=data.tasks()))

    def with_strays_learned(self, of_tasks: Sequence[Sequence[RouteLikelihood]], tables: TableValues) -> Self:
        """Learn the strays' logit from `likelihoods_at`, or later their share. Those then follow it."""
        if self.data.strays is None:
            counts = [self._seen_turns(kinds, tables) for kinds in of_tasks]
            strays = fitted_strays(
                [self.data.features[part.task] for part in self.data.parts], counts, self.pool.n
            )
        else:
            probabilities = np.concatenate([self._stray_probabilities(kinds, tables) for kinds in of_tasks])
            weights = np.concatenate([part.sample_weights for part in self.data.parts])
            strays = self.data.strays.with_best_share(probabilities, weights)
        problem = self.changed(strays=strays)
        for kinds, of_kinds in zip(of_tasks, problem.data.stray_logs, strict=True):
            for likelihood, logs in zip(kinds, of_kinds, strict=True):
                likelihood.mix_with(strays, logs)
        return problem

    def membership(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        return mixed(self.pool.joint_logs(kinds, tables).own)[1]

    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        return self._model(tables, terms, self.likelihoods_at(tables) if self.data.strays else ())

    def _model(
        self, tables: TableValues, terms: FittedTerms, of_tasks: Sequence[Sequence[RouteLikelihood]]
    ) -> RouteModel:
        shares = self.pool.kinds.shares(tables).values
        weights = tables[WEIGHTS].reshape(len(shares), -1)
        model = RouteModel(
            self.data.features, self.has_tasks, weights, shares, terms, strays=self.data.strays
        )
        if self.data.strays is None:
            return model
        probabilities = np.empty(sum(len(part.sample_weights) for part in self.data.parts))
        for part, kinds in zip(self.data.parts, of_tasks, strict=True):
            own = slice(None) if part.numbers is None else part.numbers
            probabilities[own] = self._stray_probabilities(kinds, tables)
        return model._replace(stray_probabilities=probabilities)

    def _seen_turns(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        pairs = zip(kinds, self.membership(kinds, tables), strict=True)
        return np.asarray(np.sum([kind.seen_turns(own) for kind, own in pairs], axis=0))

    def _stray_probabilities(self, kinds: Sequence[RouteLikelihood], tables: TableValues) -> Floats:
        of_kinds = np.array([kind.stray_probabilities() for kind in kinds])
        return np.asarray(np.minimum(np.sum(self.membership(kinds, tables) * of_kinds, axis=0), 1.0))

    def gives_up_at_the_boundary(self) -> bool:
        return self.data.barrier is MARGIN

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
        return self.penalty(tables) <= (
            _TOLERATED if self.parameters.terms and self.data.barrier is MARGIN else 0
        )

    def penalty(self, tables: TableValues) -> float:
        """Return the barrier's, in nats."""
        return sum(
            self.data.barrier.at(one.sums)[0] for kinds in self.likelihoods_at(tables) for one in kinds
        )

    def likelihoods_at(self, tables: TableValues) -> list[Any]:
        """Return each task's likelihoods, one for each kind, with their rewards set."""
        found = [task.likelihoods() for task in self.pool.tasks]
        for task, kinds in zip(self.pool.tasks, found, strict=True):
            self.pool.set_rewards(task, kinds, tables)
        return found
