"""The paper's EM as its baselines run it: on Ziebart's non-causal model, or with moves that may jump."""

from typing import Any

import numpy as np

from umaxent_bench.agents.fitting.em import EMEstimation, Expect
from umaxent_bench.agents.fitting.irl import IRLFit
from umaxent_bench.agents.inference.smoothing import Agent, Counts
from umaxent_bench.agents.kernels.hidden_data import fill_stretches, find_stretches
from umaxent_bench.agents.kernels.planning import Plan
from umaxent_bench.agents.model.mdp import changed
from umaxent_bench.agents.model.population import Population
from umaxent_bench.agents.model.tracks import Sample
from umaxent_bench.agents.planning.noncausal import NonCausalPlanner
from umaxent_bench.estimation.estimation import MAX_ITER
from umaxent_bench.estimation.search import search
from umaxent_bench.kernels.sparse import compress, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR

from .contract import IRLProblem
from .observed import Observed


class _BaselineEM(EMEstimation):
    def __init__(self, problem: IRLProblem, tol: float, causal: bool, max_iter: int) -> None:
        data = Observed(problem)
        population = Population([data.task], planner=None if causal else NonCausalPlanner)
        super().__init__(population, Sample.of(data.tracks), problem.prior_std, None, "em", tol, max_iter)
        self.own_starts = problem.own_starts


class _JumpingEM(_BaselineEM):
    """States are seen exactly or not at all, and with chance `jump` a move leads to a random state."""

    def __init__(self, problem: IRLProblem, jump: float, tol: float, causal: bool, max_iter: int) -> None:
        super().__init__(problem, tol, causal, max_iter)
        self._jump = jump
        self.dimensions = None

    def e_step(self) -> Expect:
        mdp = self.mdp
        tracks = self.sample.parts[0].tracks
        horizon = self.mdp.horizon or 1
        codes = find_stretches(tracks.offsets, tracks.readings[None], horizon, mdp.n_states)
        codes, repeats = np.unique(codes, return_counts=True)
        stretches: Any = np.column_stack(np.unravel_index(codes, (horizon + 1, mdp.n_states + 1) * 2)) - [
            0,
            1,
            0,
            1,
        ]
        shares = repeats / len(tracks)
        counts = Counts(np.empty((horizon, *mdp.action_mask.shape)), np.empty(mdp.n_states), NO_VECTOR)

        def expect(plan: Plan) -> tuple[float, Counts]:
            model = mdp.transition_rows, mdp.start_vector, plan.policy, plan.outcomes
            return fill_stretches(*model, self._jump, stretches, shares, counts.taken, counts.first), counts

        return expect

    def agents(self, model: Population) -> list[Agent]:
        """For the diagnostics, write the jumps out as dense transitions."""
        ((mdp, plan, _),) = super().agents(model)
        moves = mdp.transition_rows
        dense = np.full((len(plan.outcomes), len(moves.starts) - 1, mdp.n_states), self._jump / mdp.n_states)
        dense[:, row_of_entry(moves), moves.columns] += (1 - self._jump) * plan.outcomes
        jumping = changed(mdp, transition_rows=compress(dense[0]))
        return [Agent(jumping, plan._replace(outcomes=dense.reshape(len(dense), -1)))]


def by_em(problem: IRLProblem, tol: float, causal: bool, max_iter: int = MAX_ITER) -> IRLFit:
    return IRLFit(*search(_BaselineEM(problem, tol, causal, max_iter)))


def by_em_with_jumps(
    problem: IRLProblem, jump: float, tol: float, causal: bool, max_iter: int = MAX_ITER
) -> IRLFit:
    return IRLFit(*search(_JumpingEM(problem, jump, tol, causal, max_iter)))
