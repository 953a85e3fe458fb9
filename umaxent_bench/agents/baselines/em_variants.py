"""The paper's EM as its baselines run it: on Ziebart's non-causal model, or with moves that may jump."""

from dataclasses import dataclass, field

import numpy as np

from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.estimation.parameters.vector import Parameters
from umaxent_bench.estimation.pool import Pool
from umaxent_bench.estimation.problem import MAX_ITER, Settings
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.kernels.sparse import compress, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR

from ..fitting.em import EMProblem, Expect, read_em_problem
from ..fitting.irl import IRLFit
from ..fitting.track_problem import TrackData
from ..inference.smoothing import Agent, Counts
from ..kernels.hidden_data import fill_stretches, find_stretches
from ..kernels.planning import Plan
from ..model.mdp import changed
from ..model.population import Population
from ..model.sensors import Sensors
from ..model.tracks import Sample
from ..planning.noncausal import NonCausalPlanner
from .observed import Observed, ObservedTracks


def _arguments(
    problem: ObservedTracks, tol: float, causal: bool, max_iter: int
) -> tuple[Pool, Parameters, Settings, TrackData]:
    data = Observed(problem)
    population = Population([data.task], planner=None if causal else NonCausalPlanner)
    return read_em_problem(population, Sample.of(data.tracks), problem.prior_std, None, tol, max_iter)


@dataclass(eq=False)
class _JumpingEM(EMProblem):
    """States are seen exactly or not at all, and with probability `jump` a move leads to a random state."""

    jump: float = field(kw_only=True)

    def e_step(self) -> Expect:
        mdp = self.mdp
        tracks = self.data.sample.parts[0].tracks
        horizon = self.mdp.horizon or 1
        codes = find_stretches(tracks.offsets, tracks.readings[None], horizon, mdp.n_states)
        codes, repeats = np.unique(codes, return_counts=True)
        ends = np.unravel_index(codes, (horizon + 1, mdp.n_states + 1) * 2)
        stretches = np.column_stack(ends) - np.array([0, 1, 0, 1])
        shares = repeats / len(tracks)
        counts = Counts(np.empty((horizon, *mdp.action_mask.shape)), np.empty(mdp.n_states), NO_VECTOR)

        def expect(plan: Plan) -> tuple[float, Counts]:
            model = mdp.transition_rows, mdp.start_vector, plan.policy, plan.outcomes
            return fill_stretches(*model, self.jump, stretches, shares, counts.taken, counts.first), counts

        return expect

    def agents(self, task: int, tables: TableValues) -> tuple[list[Agent], Sensors]:
        """For the diagnostics, write the jumps out as dense transitions."""
        ((mdp, plan, _),), sensors = super().agents(task, tables)
        moves = mdp.transition_rows
        dense = np.full((len(plan.outcomes), len(moves.starts) - 1, mdp.n_states), self.jump / mdp.n_states)
        dense[:, row_of_entry(moves), moves.columns] += (1 - self.jump) * plan.outcomes
        jumping = changed(mdp, transition_rows=compress(dense[0]))
        return [Agent(jumping, plan._replace(outcomes=dense.reshape(len(dense), -1)))], sensors


def by_em(problem: ObservedTracks, tol: float, causal: bool, max_iter: int = MAX_ITER) -> IRLFit:
    return IRLFit(*search(EMProblem(*_arguments(problem, tol, causal, max_iter), problem.own_starts)))


def by_em_with_jumps(
    problem: ObservedTracks, jump: float, tol: float, causal: bool, max_iter: int = MAX_ITER
) -> IRLFit:
    pool, parameters, settings, data = _arguments(problem, tol, causal, max_iter)
    settings = settings._replace(dimensions=None)
    return IRLFit(*search(_JumpingEM(pool, parameters, settings, data, problem.own_starts, jump=jump)))
