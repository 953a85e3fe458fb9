"""The three equations of IRL: feature matching, the likelihood, and the paper's EM."""

import math

import numpy as np

from ..kernels.jit import Floats, interpreted
from ..kernels.matching import Matching, feature_variances, hessian
from ..kernels.optimise import NEWTON, QUASI_NEWTON, Solution, m_step_stop, minimise
from ..kernels.planning import reward_gradient, visit
from ..kernels.sparse import multiply_left
from ..kernels.vectors import largest, moved
from ..models.mdp import MDP
from .estimation import affords_hessian
from .planning import empty_plan, replan, solve_chain
from .smoothing import Smoother

_SMALL_PLAN = 10**5  # Entries. A larger one iterates in Python, where Ctrl-C can stop it.


def _affords_hessian(mdp: MDP) -> bool:
    return mdp.horizon is not None and affords_hessian(
        mdp.horizon * mdp.n_states * mdp.n_actions, mdp.n_features
    )


def matching(
    mdp: MDP, target: Floats, ridge: float, causal: bool = True, start: Floats | None = None
) -> Matching:
    plan = empty_plan(mdp, causal)
    return Matching(
        mdp._transitions,
        mdp._features,
        mdp.start if start is None else start,
        target,
        mdp.discount,
        ridge,
        causal,
        _affords_hessian(mdp),
        plan,
        np.empty(plan.policy.shape[:2]),
        np.empty(plan.policy.shape[1:]),
    )


def match(dual: Matching, weights: Floats, spread: Floats, tol: float, max_iter: int) -> Solution:
    descend = minimise if dual.plan.policy.size <= _SMALL_PLAN else interpreted(minimise)
    return descend(dual, weights, spread, NEWTON if dual.full_hessian else QUASI_NEWTON, tol, max_iter)


class Likelihood:
    """Minus the mean log-likelihood, plus the prior's term."""

    def __init__(self, smoother: Smoother, ridge: float) -> None:
        self._smoother, self._ridge, self._mdp = smoother, ridge, smoother.mdp
        self._plan = empty_plan(self._mdp)

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        mdp, tracks, counts = self._mdp, self._smoother.tracks, self._smoother.counts
        policy = replan(mdp, mdp._reward(weights), self._plan).policy
        mean = (self._smoother.run(self._plan) - tracks.log_constant) / len(tracks)
        if mdp.horizon is None:
            arrivals = multiply_left(counts.ravel(), mdp._transitions, mdp.n_states)
            surplus = counts[0].sum(axis=1) - mdp.discount * arrivals
            demand = solve_chain(mdp, policy[0], mdp.discount, surplus, transposed=True)
            ascent = counts[0] - demand[:, None] * policy[0]
        else:
            ascent = reward_gradient(mdp._transitions, policy, counts, mdp.discount)
        shrinkage = self._ridge * weights
        return float(shrinkage @ weights) / 2 - mean, shrinkage - mdp._feature_totals(ascent)

    def curvature(self) -> Floats:
        mdp, counts = self._mdp, self._smoother.counts
        if not _affords_hessian(mdp):
            return feature_variances(mdp._features, counts.sum(axis=0), mdp.n_features, self._ridge)
        visits = counts.sum(axis=2)
        return hessian(
            mdp._transitions,
            mdp._features,
            self._plan,
            visits,
            mdp.n_features,
            mdp.discount,
            1.0,
            self._ridge,
        )


class ExpectationMaximisation:
    """Matches the features that the current model expects, given the observations.

    With `own_starts`, matching starts from the posterior's first states instead of the MDP's.
    """

    def __init__(
        self, smoother: Smoother, ridge: float, causal: bool = True, own_starts: bool = False
    ) -> None:
        mdp = self._mdp = smoother.mdp
        self._smoother, self._own_starts = smoother, own_starts
        self._discounts = mdp.discount ** np.arange(mdp.horizon or 0)
        self.dual = matching(mdp, np.empty(mdp.n_features), ridge, causal)

    def expect(self, weights: Floats) -> float:
        """Set the dual's target from an E-step at `weights`, and return the residual there."""
        mdp, dual, counts = self._mdp, self.dual, self._smoother.counts
        replan(mdp, mdp._reward(weights), dual.plan, dual.causal)
        if not self._smoother.run(dual.plan) > -math.inf:
            return math.inf
        if self._own_starts:
            dual.start[:] = counts[0].sum(axis=1)
        mass = self._discounts @ counts.reshape(len(counts), -1)
        dual.target[:] = mdp._feature_totals(mass.reshape(dual.totals.shape))
        totals = visit(mdp._transitions, dual.start, dual.plan, mdp.discount, dual.visits)
        return largest(moved(mdp._feature_totals(totals) - dual.target, dual.ridge, weights))

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        residual = self.expect(weights)
        if residual == math.inf:
            return weights, residual
        return match(self.dual, weights, self._mdp._spread, *m_step_stop(residual))[0], residual
