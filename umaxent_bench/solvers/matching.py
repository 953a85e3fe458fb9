"""Feature matching, and the paper's EM, whose M-step it is."""

import math

import numpy as np

from ..kernels.matching import Matching, excess
from ..kernels.optimise import NEWTON, QUASI_NEWTON, Solution, descend, m_step_stop
from ..kernels.planning import visit
from ..kernels.types import Floats
from ..kernels.vectors import residual
from ..models.process import Process
from ..models.tracks import Tracks
from .core import Agent, Core
from .likelihood import affords_hessian
from .planning import empty_plan, linear_plan
from .population import Population

_NEWTON_WORK = 5e7  # A dearer Hessian is worth building only now and then.


def rounding_over(steps: float) -> float:
    return 1e-14 * max(steps, 4)


def matching(
    process: Process, target: Floats, ridge: Floats, causal: bool = True, start: Floats | None = None
) -> Matching:
    plan = empty_plan(process, causal)
    return Matching(
        process.transitions,
        process.features.rows,
        process.barrier,
        process.start.copy() if start is None else start,
        target,
        process.discount,
        ridge,
        causal,
        affords_hessian(process),
        plan,
        np.empty(plan.policy.shape[:2]),
        np.empty(plan.policy.shape[1:]),
    )


def match(dual: Matching, weights: Floats, spread: Floats, tol: float, max_iter: int) -> Solution:
    newton = dual.full_hessian and dual.plan.policy.size * len(weights) ** 2 <= _NEWTON_WORK
    return descend(
        dual,
        weights,
        spread,
        rounding_over(len(dual.visits)),
        NEWTON if newton else QUASI_NEWTON,
        tol,
        max_iter,
    )


class ExpectationMaximisation:
    """Matches the features that the current model expects, given the observations.

    With `own_starts`, matching starts from the posterior's first states instead of the MDP's.
    With a `leak`, the E-step allows each move that chance of leading anywhere.
    """

    def __init__(
        self,
        population: Population,
        tracks: Tracks,
        ridge: Floats,
        leak: float = 0.0,
        own_starts: bool = False,
    ) -> None:
        (self._process,), self._sensors, self._own_starts = (
            population.processes,
            population.sensors,
            own_starts,
        )
        process, steps = self._process, self._process.horizon or 0
        self._core, self._rounding = Core(tracks, shortest=steps, leak=leak), rounding_over(steps)
        self.dual = matching(process, np.empty(len(ridge)), ridge, population.causal)

    def expect(self, weights: Floats) -> float:
        """Set the dual's target from an E-step at `weights`, and return the residual there."""
        process, dual, features = self._process, self.dual, self._process.features
        plan = linear_plan(process, weights, dual.causal, dual.plan)
        value, (counts,), _ = self._core.expect([Agent(process, plan)], self._sensors)
        if not value > -math.inf:
            return math.inf
        if self._own_starts:
            dual.start[:] = counts.first
        mass = process.discounts @ counts.taken.reshape(len(counts.taken), -1)
        dual.target[:] = features.totals(mass.reshape(dual.totals.shape))
        totals = visit(process.transitions, dual.start, plan, process.discount, dual.visits)
        return residual(
            excess(features.rows, totals, dual.target, dual.ridge, weights), features.spread, self._rounding
        )

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        left = self.expect(weights)
        if left == math.inf:
            return weights, left
        return match(self.dual, weights, self._process.features.spread, *m_step_stop(left, self._rounding))[
            0
        ], left
