"""The paper's EM, which matches the features that the current model expects, given the readings.

This is uMaxCausalEntIRL (Bogert, Gui and Doshi, 2022). The E-step is a forward-backward pass, the M-step is
feature matching, and SQUAREM accelerates the pair.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from umaxent_bench.core.inputs import Fixed, PriorStd
from umaxent_bench.estimation.parameters.blocks import Weights
from umaxent_bench.estimation.parameters.vector import Parameters
from umaxent_bench.estimation.pool import Pool
from umaxent_bench.estimation.problem import Report, Settings
from umaxent_bench.estimation.search.stopping import ReportingSteps
from umaxent_bench.estimation.terms.contract import Terms, is_auto
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import Descent, m_step_stop, squarem
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import residual

from ..inference.expectation import EStep
from ..inference.smoothing import Agent, Counts
from ..kernels.matching import excess
from ..kernels.planning import Plan
from ..model.mdp import MDP, changed, reward_from
from ..model.population import Population
from ..model.tracks import Sample
from ..planning.horizon import HorizonPlanner
from .duals import dual_of, require_plain_horizon, solve_dual
from .track_problem import TrackData, TrackProblem, read_tracks_problem, rounding_over

# From a plan to the mean log-likelihood, and the mean counts up to the horizon.
Expect = Callable[[Plan], tuple[float, Counts]]
_STEADY = 0.03  # In standardised units. One Hessian serves all the M-steps that stay so near.
_REMEDY = "use estimator='likelihood'"


@dataclass(eq=False)
class EMProblem(TrackProblem):
    own_starts: bool = (
        False  # Whether matching starts from the posterior's first states instead of the MDP's.
    )

    maximises_likelihood = False

    @property
    def mdp(self) -> MDP:
        return self.data.population.tasks[0].mdps[0]

    def e_step(self) -> Expect:
        mdp = self.mdp
        sensors = self.data.population.tasks[0].sensors
        step = EStep(self.data.parts[0].tracks, shortest=mdp.horizon or 0)

        def expect(plan: Plan) -> tuple[float, Counts]:
            value, counts, _ = step.expect(Agent(mdp, plan), sensors)
            return value, counts

        return expect

    def own_search(self, start: Floats, tol: float, max_iter: int, report: Report | None) -> Descent:
        weights = self.parameters.weights
        steps = _Steps(self.mdp, weights, self.e_step(), self.data.population.planner, self.own_starts)
        x, left, iterations, trail, _ = interpreted(squarem)(
            ReportingSteps(steps, report) if report else steps, start, weights.ranges, tol, max_iter
        )
        return x, left, iterations, trail, weights.penalty(x) - steps.log_likelihood


def read_em_problem(
    population: Population,
    sample: Sample,
    prior_std: PriorStd,
    fixed: Fixed,
    tol: float,
    max_iter: int,
    terms: Terms = None,
) -> tuple[Pool, Parameters, Settings, TrackData]:
    """Return the arguments of an `EMProblem`."""
    if len(population.tasks) > 1:
        raise ValueError(f"estimator='em' does not take several tasks; {_REMEDY}")
    if is_auto(prior_std):
        raise ValueError(f"estimator='em' does not take prior_std='auto'; {_REMEDY}")
    pool, parameters, settings, data = read_tracks_problem(
        population, sample, prior_std, fixed, "em", tol, max_iter, terms=terms
    )
    require_plain_horizon(population.tasks[0].mdps[0], "estimator='em'", _REMEDY)
    return pool, parameters, settings._replace(dimensions=None if population.planner else 0), data


class _Steps:
    def __init__(
        self,
        mdp: MDP,
        weights: Weights,
        expect: Expect,
        planner: type[HorizonPlanner] | None,
        own_starts: bool,
    ) -> None:
        if weights.fixed is not None:  # What the fixed weights give is a constant part of the reward.
            assert weights.estimated is not None
            base = mdp.action_mask + reward_from(mdp, np.nan_to_num(weights.fixed))
            mdp = changed(mdp, action_mask=base, feature_table=mdp.feature_table.picked(weights.estimated))
        self._mdp = mdp
        self._expect = expect
        self._own_starts = own_starts
        self._ranges = weights.ranges
        self._dual = dual_of(
            mdp, np.zeros(weights.size), weights.ridge, planner, steadiness=weights.ranges / _STEADY
        )
        self._rounding = rounding_over(mdp.horizon or 0)
        self.log_likelihood = -math.inf  # The mean, before the latest step.

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        mdp, dual, features = self._mdp, self._dual, self._mdp.feature_table
        dual.evaluate(weights)
        self.log_likelihood, counts = self._expect(dual.plan)
        if not self.log_likelihood > -math.inf:
            return weights, math.inf
        if self._own_starts:
            dual.start[:] = counts.first
            dual.evaluate(weights)
        mass = mdp.discounts @ counts.taken.reshape(len(counts.taken), -1)
        dual.target[:] = features.totals(mass.reshape(dual.totals.shape))
        left = residual(
            excess(features.rows, dual.totals, dual.target, dual.ridge, weights), self._ranges, self._rounding
        )
        return solve_dual(dual, weights, self._ranges, *m_step_stop(left, self._rounding))[0], left
