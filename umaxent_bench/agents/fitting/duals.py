"""The convex dual of feature matching, which is also the M-step of the paper's EM.

Its minimum gives the weights whose soft policy has the target's feature totals (Ziebart, Bagnell and Dey,
2010). It is solved by damped Newton where the Hessian is cheap, and otherwise by L-BFGS.
"""

import numpy as np

from umaxent_bench.kernels.optimise import NEWTON, QUASI_NEWTON, Descent, SmallGradient, descend
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..kernels.matching import Matching
from ..model.mdp import MDP
from ..planning.horizon import HorizonPlanner
from .track_likelihood import affords_hessian
from .track_problem import rounding_over

_NEWTON_WORK = 5e7  # A costlier Hessian is worth building only now and then.


def require_plain_horizon(mdp: MDP, what: str, remedy: str) -> None:
    if mdp.horizon is None:
        raise ValueError(f"{what} needs an MDP with a horizon; {remedy}")
    if mdp.ends is not None:
        raise ValueError(f"{what} does not take an MDP with terminal states; {remedy}")


def dual_of(
    mdp: MDP,
    target: Floats,
    ridge: Floats,
    planner: type[HorizonPlanner] | None = None,
    start: Floats | None = None,
    steadiness: Floats = NO_VECTOR,
) -> Matching:
    full_hessian = affords_hessian(mdp)
    size = len(steadiness) if full_hessian else 0
    plan = (planner or HorizonPlanner).empty_plan(mdp)
    return Matching(
        mdp.transition_rows,
        mdp.feature_table.rows,
        mdp.action_mask,
        mdp.start_vector.copy() if start is None else start,
        target,
        mdp.discount,
        ridge,
        full_hessian,
        steadiness,
        np.full((size + 1, size), np.nan),
        np.full(len(ridge), np.nan),
        plan,
        np.empty(plan.policy.shape[:2]),
        np.empty(plan.policy.shape[1:]),
    )


def solve_dual(dual: Matching, weights: Floats, ranges: Floats, tol: float, max_iter: int) -> Descent:
    newton = dual.full_hessian and dual.plan.policy.size * len(weights) ** 2 <= _NEWTON_WORK
    memory = NEWTON if newton else QUASI_NEWTON
    rule = SmallGradient(ranges, rounding_over(len(dual.visits)), tol)
    return descend(dual, weights, ranges, rule, memory, max_iter)
