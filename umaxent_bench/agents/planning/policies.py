"""Policies that are not soft-optimal, for experts and baselines, and where any plan leads."""

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..kernels.planning import Plan, greedy, visit
from ..model.mdp import MDP
from .contract import empty_plan

TIE = 1e-9


def greedy_plan(mdp: MDP, reward: Floats) -> Plan:
    """Return the optimal plan over a horizon, with tied actions mixed evenly. No state may be terminal."""
    plan = empty_plan(mdp)
    reward = reward + mdp.action_mask
    for t in reversed(range(len(plan.policy))):
        q, plan.policy[t] = greedy(mdp.transition_rows, reward, plan.values[t + 1], mdp.discount, TIE, 1)
        plan.values[t] = q.max(axis=1)
    with np.errstate(divide="ignore"):
        np.log(plan.policy, out=plan.log_policy)
    return plan


def uniform_policy(mdp: MDP) -> Floats:
    allowed = mdp.action_mask == 0
    return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))


def plan_of_policy(mdp: MDP, policy: Floats) -> Plan:
    """Wrap a (T, S, A) or (S, A) policy that no reward gave."""
    plan = empty_plan(mdp)
    with np.errstate(divide="ignore"):
        plan.policy[:] = policy
        plan.log_policy[:] = np.log(policy)
    return plan


def state_visits(mdp: MDP, plan: Plan) -> Floats:
    """Return the (T, S) distribution of the state at each step."""
    visits = np.empty(plan.policy.shape[:2])
    visit(mdp.transition_rows, mdp.start_vector, plan, 1.0, visits)
    return visits
