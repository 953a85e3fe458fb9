"""The likelihood of tracks as a function of a model's weights and learned tables."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core.arrays import DivergenceError
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.estimation.blocks import Gradients, WeightSlope
from umaxent_bench.estimation.objective import joined
from umaxent_bench.estimation.table_gradient import TableGradient
from umaxent_bench.estimation.unknown import WEIGHTS, TableValues
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats
from umaxent_bench.kernels.vectors import Curvature

from ..inference.expectation import EStep, table_gradients
from ..inference.smoothing import Counts
from ..inference.tasks import agents_of, planners_for
from ..kernels.matching import feature_variances
from ..model.mdp import MDP, reward_from
from ..model.population import Population
from ..model.tracks import Part
from ..planning.arrival import ArrivalPlanner
from ..planning.catalogue import plan_for_weights, planner_for

# Past this many weights, or this many multiply-adds, only a stand-in for the Hessian's diagonal is built.
_HESSIAN_WEIGHTS, _HESSIAN_WORK, _DENSE_HESSIAN_WORK = 500, 5e7, 2e10
_KEPT_CELLS = (
    2 * 10**5
)  # Steps times states times actions, over all tasks. Past this, none keeps its buffers.
_SHARED_CELLS, _MOST_SHARES = 2 * 10**4, 8  # Tasks of this size are worth sharing among threads.


def affords_hessian(mdp: MDP) -> bool:
    """Sparse features overlap little, so the diagonal serves them. Dense ones are worth more work."""
    features = mdp.feature_table
    pairs = mdp.n_states * mdp.n_actions
    size = len(features.names)
    dense = len(features.rows.values) > 4 * len(features.rows.starts)
    work = (mdp.horizon or 10) * pairs * size**2
    return size <= _HESSIAN_WEIGHTS and work <= (_DENSE_HESSIAN_WORK if dense else _HESSIAN_WORK)


class _Term(NamedTuple):
    """Some tasks' share of the mean log-likelihood."""

    value: float
    gradient: Floats  # In the weights.
    slopes: dict[Any, TableGradient]  # By slot.
    information: list[Floats] | None = None  # For each kind's weights: a matrix, or its diagonal.

    def plus(self, other: "_Term") -> "_Term":
        slopes = self.slopes | {
            learned_table: slope.plus(self.slopes.get(learned_table))
            for learned_table, slope in other.slopes.items()
        }
        both = (
            self.information and other.information and list(map(np.add, self.information, other.information))
        )
        return _Term(self.value + other.value, self.gradient + other.gradient, slopes, both)


class _TaskLikelihood:
    def __init__(self, population: Population, part: Part, unit: float, dense: bool) -> None:
        self._population = population
        self._part = part
        self._unit = unit
        self._dense = dense
        self._task = task = population.tasks[part.task]
        self._planners = planners_for(population, part.task)
        self._e_step = EStep(part.tracks, unit)
        self._moves = any("transition_rows" in mdp.learned_tables for mdp in task.mdps)
        self._learned = [key for key, sensor in task.sensors.items() if sensor.learned_tables]
        self._is_plain = len(task.mdps) == 1 and not (
            self._learned or task.mdps[0].learned_tables or population.learned_shares
        )
        self._counts: list[Counts] = []

    @property
    def cells(self) -> int:
        mdps = self._task.mdps
        return max(mdps[0].horizon or 1, self._part.tracks.longest) * mdps[0].action_mask.size * len(mdps)

    def evaluate(self, model: Population) -> _Term:
        number = self._part.task
        try:
            agents = agents_of(model, number, self._planners)
        except DivergenceError:
            refuse_divergence(model, number)
            raise
        value, self._counts, of_sensors = self._e_step.expect(
            agents, model.tasks[number].sensors, self._moves, self._learned
        )
        if not value > -np.inf:
            return _Term(value, model.weights, {})
        if self._is_plain:
            (planner,), (counts,) = self._planners, self._counts
            return _Term(
                value, planner.mdp.feature_table.totals(planner.pull_back(counts.taken, NO_VECTOR)), {}
            )
        gradients, found = [], []
        for kind, planner in enumerate(self._planners):
            in_reward, of_moves = table_gradients(planner, self._counts[kind])
            gradients.append(planner.mdp.feature_table.totals(in_reward))
            if learned_tables := self._task.mdps[kind].learned_tables:
                first = planner.mdp.start_rows
                of_start = TableGradient.of_counts(first, self._counts[kind].first[first.columns])
                found += [
                    (learned_tables.get("transition_rows"), of_moves),
                    (learned_tables.get("start_rows"), of_start),
                ]
        for (key, field), slope in of_sensors.items():
            found.append((self._task.sensors[key].learned_tables.get(field), slope))
        if self._population.learned_shares:
            tracks_of_each = np.array([counts.first.sum() for counts in self._counts])
            found.append(
                (self._population.learned_shares, TableGradient.of_counts(model.shares, tracks_of_each))
            )
        slopes: dict[Any, TableGradient] = {}
        for learned_table, own in found:
            if learned_table and own:
                slopes[learned_table] = own.plus(slopes.get(learned_table))
        return _Term(
            value, np.concatenate(gradients) if model.own_weights else reduce(np.add, gradients), slopes
        )

    def information(self) -> list[Floats]:
        """What the expected steps would say of each kind's weights if they were seen, where last
        evaluated.
        """
        pairs = zip(self._planners, self._counts, strict=True)
        if self._dense:
            return [planner.information(counts.taken) for planner, counts in pairs]
        no_ridge = np.zeros(self._task.mdps[0].n_features)
        return [
            feature_variances(planner.mdp.feature_table.rows, counts.taken.sum(axis=0), no_ridge)
            for planner, counts in pairs
        ]

    def forget(self) -> None:
        self._e_step = EStep(self._part.tracks, self._unit)
        self._counts = []
        for planner in self._planners:
            planner.forget()


def refuse_divergence(model: Population, task: int, or_lingering: bool = False) -> None:
    """Raise `DivergenceError` for a kind that would never arrive, with its gradient in the weights."""
    for kind, mdp in enumerate(model.tasks[task].mdps):
        planner = planner_for(mdp)
        weights = model.weights_of(kind)
        if isinstance(planner, ArrivalPlanner) and mdp.discount == 1:
            try:
                plan_for_weights(planner, mdp, weights)
                if or_lingering:
                    planner.refuse_lingering(reward_from(mdp, weights))
            except DivergenceError as error:
                among = np.arange(model.n_kinds) == kind if model.own_weights else np.ones(1)
                raise DivergenceError(str(error), error.gain, np.outer(among, error.slope).ravel()) from None


class TrackLikelihood:
    """Each task is planned once an evaluation.

    Where their plans are too many to keep, the curvature cannot wait until it is asked for. It is then
    worked out in the first evaluation and in the one after each request, which is near enough.
    """

    def __init__(self, population: Population, parts: Sequence[Part], total_weight: float) -> None:
        self._population = population
        dense = all(map(affords_hessian, population.mdps))
        self._tasks = [_TaskLikelihood(population, part, 1 / total_weight, dense) for part in parts]
        self._keeps = True
        self._shares = [self._tasks]
        if len(parts) > 1:
            cells = sum(task.cells for task in self._tasks)
            self._keeps = cells <= _KEPT_CELLS
            if cells >= _SHARED_CELLS * len(parts):
                self._shares = [self._tasks[i::_MOST_SHARES] for i in range(min(_MOST_SHARES, len(parts)))]
        self._information: list[Floats] = []
        self._wants_information = not self._keeps

    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        model = self._population.filled(tables)
        if len(self._tasks) == 1:
            total = self._tasks[0].evaluate(model)
        else:
            total = reduce(_Term.plus, in_parallel(partial(self._sum_over, model), self._shares))
        if total.information:
            self._information = total.information
            self._wants_information = False
        return total.value, {WEIGHTS: WeightSlope(total.gradient, self._curvature), **total.slopes}

    def _sum_over(self, model: Population, tasks: Sequence[_TaskLikelihood]) -> _Term:
        def term_of(task: _TaskLikelihood) -> _Term:
            term = task.evaluate(model)
            if self._wants_information and term.value > -np.inf:
                term = term._replace(information=task.information())
            if not self._keeps:
                task.forget()
            return term

        return reduce(_Term.plus, map(term_of, tasks))

    def _curvature(self) -> Curvature:
        if self._keeps:
            self._information = self._tasks[0].information()
            for task in self._tasks[1:]:
                self._information = list(map(np.add, self._information, task.information()))
        self._wants_information = not self._keeps
        parts = self._information if self._population.own_weights else [reduce(np.add, self._information)]
        return joined([(part, NO_VECTOR) if part.ndim == 2 else (NO_MATRIX, part) for part in parts])
