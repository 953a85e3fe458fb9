"""Policies that are not soft-optimal, for experts and baselines, and where any plan leads."""

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..kernels.planning import Plan, greedy, visit
from ..model.mdp import MDP
from .contract import bare_plan, empty_plan

TIE = 1e-9


def greedy_policy(mdp: MDP, reward: Floats) -> Floats:
    """Return the optimal (T, S, A) policy, with tied actions mixed evenly. No state may be terminal."""
    policy = np.empty((mdp.horizon or 1, *reward.shape))
    last = np.zeros(mdp.n_states)
    greedy(mdp.transition_rows, reward + mdp.action_mask, last, mdp.discount, TIE, len(policy), policy)
    return policy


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


def follow(mdp: MDP, policy: Floats) -> tuple[Floats, Floats]:
    """Return where a (T, S, A) or (1, S, A) policy leads: (T, S), and the discounted (S, A) totals."""
    visits = np.empty((mdp.horizon or 1, mdp.n_states))
    plan = bare_plan(mdp, policy)
    return visits, visit(mdp.transition_rows, mdp.start_vector, plan, mdp.discount, visits)
