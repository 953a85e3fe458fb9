"""Estimating a model of agents from their tracks, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.arrays import DivergenceError
from umaxent_bench.core.inputs import Fixed, PriorStd
from umaxent_bench.estimation.arguments import checked_settings, read_parameters
from umaxent_bench.estimation.derivatives import Derivatives
from umaxent_bench.estimation.model.kinds import ONE_KIND, Kinds, log_shares
from umaxent_bench.estimation.model.likelihood import Likelihood
from umaxent_bench.estimation.model.unknown import WEIGHTS, TableValues
from umaxent_bench.estimation.objective import Penalised
from umaxent_bench.estimation.parameters.vector import Parameters
from umaxent_bench.estimation.pool import Pool, PooledLikelihood, TaskData
from umaxent_bench.estimation.problem import Problem, Settings
from umaxent_bench.estimation.search.feasibility import feasible_point
from umaxent_bench.estimation.terms.contract import Terms, bind
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats

from ..inference.expectation import EStep
from ..inference.fused import fused_pass
from ..inference.narrowing import Narrowing
from ..inference.shortlists import is_worth_listing
from ..inference.smoothing import Agent
from ..inference.tasks import as_they_explain_tracks, for_each_kind, planner_in, refuse_impossible_in
from ..model.mdp import MDP
from ..model.population import Population, Task
from ..model.sensors import Sensors, SymbolSensor
from ..model.switching import Switches
from ..model.tracks import GAP, Part, Sample, Tracks
from ..planning.arrival import ArrivalPlanner
from .step_scores import StepDerivatives
from .switching_likelihood import SharedChain, SwitchingLikelihood
from .track_likelihood import TrackLikelihood, affords_hessian
from .warm_start import suits_a_warm_start, warm_started

_TASKS_TRIED, _TASKS_SAMPLED = 8, 3
_COLLAPSED = 1e-6  # Of a learned std, as a share of its guess.
_NEARLY_UNDISCOUNTED = 1 - 1e-6


def rounding_over(steps: float) -> float:
    return 1e-14 * max(steps, 4)


class TrackData:
    """A population with its stand-ins, and its tracks."""

    def __init__(self, population: Population, sample: Sample, kinds: Kinds = ONE_KIND) -> None:
        self.population = population
        self._kinds = kinds
        self.sample = sample
        # The same likelihood as the sample's, and quicker.
        self.parts = [
            Part(task, tracks.compacted(), None) for task, tracks, _ in sample.parts if tracks.total_weight
        ]
        self.learned_tables = population.learned_tables()
        self._latest: tuple[TableValues | None, Sequence[Task]] = None, population.tasks

    def tasks(self, parts: Sequence[Part], n: float, narrowing: Narrowing | None = None) -> list[TaskData]:
        population = self.population
        full_hessian = all(map(affords_hessian, population.mdps))
        found = []
        for part in parts:
            number, tracks, numbers = part
            mdps = population.tasks[number].mdps
            found.append(
                TaskData(
                    [population.domain_of(number, kind) for kind in range(len(mdps))],
                    partial(self._likelihoods, part, n, full_hessian, narrowing),
                    tracks.sample_weights if len(tracks.sample_weights) else np.ones(len(tracks)),
                    numbers,
                    max(mdps[0].horizon or 1, tracks.longest) * mdps[0].action_mask.size * len(mdps),
                )
            )
        return found

    def filled(self, tables: TableValues) -> Sequence[Task]:
        """Tasks may share a sensor, whose tables are then made once for all."""
        known, tasks = self._latest
        if self.learned_tables and tables is not known:
            tasks = self.population.filled_tasks(tables)
            self._latest = tables, tasks
        return tasks

    def _likelihoods(
        self, part: Part, n: float, full_hessian: bool, narrowing: Narrowing | None
    ) -> list[Likelihood]:
        def filled(tables: TableValues) -> Task:
            return self.filled(tables)[part.task]

        population = self.population
        task = population.tasks[part.task]
        e_step = EStep(part.tracks, 1 / n, narrowing=narrowing)
        if self._kinds.learned_switches:
            chain = SharedChain(self._kinds, e_step)
            return [
                SwitchingLikelihood(
                    task, kind, filled, planner_in(population, mdp), e_step, full_hessian, chain
                )
                for kind, mdp in enumerate(task.mdps)
            ]
        e_steps = for_each_kind(e_step, len(task.mdps))
        # Many tasks cannot all keep the buffers of a fused pass.
        is_alone = len(population.tasks) == 1 and population.planner is None
        return [
            TrackLikelihood(
                task,
                kind,
                filled,
                planner_in(population, mdp),
                e_steps[kind],
                full_hessian,
                fused_pass(mdp, task.sensors, part.tracks, 1 / n) if is_alone else None,
            )
            for kind, mdp in enumerate(task.mdps)
        ]


class Narrowed(NamedTuple):
    """An objective that keeps to the states that its first evaluation found probable."""

    objective: Penalised
    narrowing: Narrowing

    @property
    def was_exact(self) -> bool:
        return not self.narrowing.was_used

    def become_exact(self) -> None:
        self.narrowing.is_on = False


@dataclass(eq=False)
class TrackProblem(Problem):
    data: TrackData

    def model(self, tables: TableValues, terms: FittedTerms) -> Population:
        _, has_tasks, own_weights, planner, *_ = self.data.population
        shares = self.pool.kinds.shares(tables)
        tasks, switches = self.data.filled(tables), self._switches(tables)
        return Population(tasks, has_tasks, own_weights, planner, shares, tables[WEIGHTS], terms, switches)

    def value_function(self) -> Callable[[Floats], float]:
        return Penalised(PooledLikelihood(self.pool), self.parameters).value

    def may_search_in_roots(self) -> bool:
        """A search in square roots can jam against a feasibility boundary."""
        return not any(map(_can_diverge, self.data.population.mdps))

    def warm_start(self, max_iter: int) -> tuple[Objective, Floats] | None:
        part = self.data.parts[0]
        if not suits_a_warm_start(self, self._first_mdp(), part.tracks, max_iter):
            return None
        return warm_started(self, self.objective(), part, self.data.tasks, self._step_derivatives)

    def approximation(self) -> Narrowed | None:
        """With no kinds and no learned table, only the reward moves the posterior, and not far."""
        is_plain = len(self.pool.tasks) == 1 and not self.parameters.others
        if not (is_plain and is_worth_listing(self._first_mdp(), self.data.parts[0].tracks)):
            return None
        narrowing = Narrowing()
        pool = self.pool._replace(tasks=self.data.tasks(self.data.parts, self.pool.n, narrowing))
        return Narrowed(Penalised(PooledLikelihood(pool), self.parameters), narrowing)

    def _first_mdp(self) -> MDP:
        return self.data.population.tasks[self.data.parts[0].task].mdps[0]

    def improved_start(self, x: Floats) -> Floats:
        """Where slips make arrival certain, an agent that flees it has a flat likelihood.

        Start with one in a hurry.
        """
        parts = self.data.parts
        if self._first_mdp().ends is None:
            return x

        def attempt(tables: TableValues) -> None:
            for part in parts[:: 1 + len(parts) // _TASKS_TRIED]:
                for kind, mdp in enumerate(self.data.filled(tables)[part.task].mdps):
                    self._refuse_lingering(mdp, self.data.population.domain_of(part.task, kind), kind, tables)

        hurried = feasible_point(self.parameters, attempt, x)
        return x if hurried is None else hurried

    def subsample(self, size: int, x: Floats) -> TrackProblem | None:
        """Other peaks arise where readings leave the path in doubt, and a few features must explain it.

        With exact states, or with a weight for each state, simulations found none of any account.
        """
        data = self.data
        population = data.population
        has_few_features = population.tasks[0].mdps[0].feature_table.layout is not None
        if not has_few_features or all(
            _is_exact(population.tasks[one.task], one.tracks) for one in data.parts
        ):
            return None
        largest = sorted(data.parts, key=lambda part: -part.tracks.total_weight)[:_TASKS_SAMPLED]
        parts = [part._replace(tracks=part.tracks.subsample(size // len(largest))) for part in largest]
        n = sum(part.tracks.total_weight for part in parts)
        if data.learned_tables:
            population = population._replace(tasks=data.filled(self.parameters.tables(x)))
        few = TrackData(population, Sample(parts, sum(len(part.tracks) for part in parts), n))
        pool = Pool(self.pool.domains, few.tasks(few.parts, n), n)
        return TrackProblem(
            pool, Parameters(self.parameters.weights, (), self.parameters.n), self.settings, few
        )

    def refuse(self, tables: TableValues) -> None:
        super().refuse(tables)
        refuse_impossible_in(self.model(tables, {}), self.data.sample)

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        for table in self.data.learned_tables:
            if table.name.endswith("std") and np.min(tables[table] / table.guess) < _COLLAPSED:
                return (
                    f"the learned {table.name} has collapsed to {tables[table].min():.2g}: some readings "
                    "equal their mean exactly, so the likelihood has no maximum. Give that std a floor, as "
                    "in lambda x: 0.01 + np.exp(x)"
                )
        if not converged and any(_is_nearly_undiscounted(mdp) for mdp in self.data.population.mdps):
            return (
                "the fit did not converge, and a discount so near 1 leaves few digits in the values. If the "
                "trips end, list their end states in terminal=, and use discount=1"
            )
        return None

    def derivatives(self, x: Floats, directions: Floats) -> Derivatives:
        return self._step_derivatives(x, directions, self.data.parts)

    def agents(self, task: int, tables: TableValues) -> tuple[list[Agent], Sensors]:
        """Return one task's agents, as they explain the data, and its sensors."""
        population = self.data.population
        filled = population.tasks[task]
        if self.data.learned_tables:
            (filled,) = population._replace(tasks=[filled]).filled_tasks(tables)
        agents = []
        for kind, log_share in enumerate(log_shares(self.pool.kinds.shares(tables).values).tolist()):
            mdp = filled.mdps[kind]
            reward = self.pool.reward(population.domain_of(task, kind), kind, tables)
            agents.append(Agent(mdp, planner_in(population, mdp).plan(mdp, reward), log_share))
        return as_they_explain_tracks(agents, filled.sensors, self._switches(tables))

    def _switches(self, tables: TableValues) -> Switches | None:
        learned = self.pool.kinds.learned_switches
        return None if learned is None else Switches(*learned.tables(tables))

    def _step_derivatives(self, x: Floats, directions: Floats, parts: Sequence[Part]) -> StepDerivatives:
        sample = self.data.sample
        as_given = self.pool._replace(tasks=self.data.tasks(sample.parts, self.pool.n))
        return StepDerivatives(
            self.objective,
            as_given,
            self.parameters,
            x,
            directions,
            sample.labels,
            parts=parts,
            population=self.data.population,
            agents=self.agents,
        )

    def _refuse_lingering(self, mdp: MDP, domain: int, kind: int, tables: TableValues) -> None:
        if _can_diverge(mdp):
            planner = ArrivalPlanner()
            reward = self.pool.reward(domain, kind, tables)
            try:
                planner.plan(mdp, reward)
                planner.refuse_lingering(reward)
            except DivergenceError as loop:
                raise self.pool.in_weights(loop, domain, kind) from None


def read_tracks_problem(
    population: Population,
    sample: Sample,
    prior_std: PriorStd,
    fixed: Fixed,
    estimator: str,
    tol: float,
    max_iter: int,
    kinds: Kinds = ONE_KIND,
    terms: Terms = None,
) -> tuple[Pool, Parameters, Settings, TrackData]:
    """Return the arguments of a `TrackProblem`."""
    data = TrackData(population, sample, kinds)
    domains = population.domains()
    n = sample.total_weight
    pool = Pool(
        domains, data.tasks(data.parts, n), n, kinds, () if terms is None else bind(terms, domains, kinds)
    )
    ranges = domains[0].mdp.feature_table.ranges
    if len(domains) > 1:
        ranges = np.max([mdp.feature_table.ranges for mdp in population.mdps], axis=0)
    parameters = read_parameters(pool, ranges, prior_std, fixed, data.learned_tables)
    mdp = population.tasks[data.parts[0].task].mdps[0]
    rounding = rounding_over(_steps_summed(mdp, data.parts[0].tracks.longest))
    # A constant added to every state's weight changes nothing.
    shifts = mdp.feature_table.layout is None and mdp.ends is None and parameters.weights.fixed is None
    dimensions = parameters.reported_size - shifts * kinds.number
    settings = checked_settings(estimator, tol, max_iter, prior_std, parameters, rounding, dimensions)
    return pool, parameters, settings, data


def _steps_summed(mdp: MDP, longest: int) -> float:
    """Return roughly over how many steps the rounding errors of a gradient add up."""
    return mdp.horizon or longest / (1e-2 if mdp.discount == 1 else (1 - mdp.discount) ** 0.5)


def _is_exact(task: Task, tracks: Tracks) -> bool:
    """Say whether some sensor gives the state itself at every step."""
    return any(
        isinstance(sensor, SymbolSensor)
        and sensor.layout is None
        and tracks.readings[key].ndim == 1
        and tracks.readings[key].min(initial=0) != GAP
        for key, sensor in task.sensors.items()
    )


def _can_diverge(mdp: MDP) -> bool:
    """Such a model has a feasibility boundary, beyond which its values are infinite."""
    return mdp.horizon is None and mdp.ends is not None and mdp.discount == 1


def _is_nearly_undiscounted(mdp: MDP) -> bool:
    return mdp.horizon is None and _NEARLY_UNDISCOUNTED < mdp.discount < 1
