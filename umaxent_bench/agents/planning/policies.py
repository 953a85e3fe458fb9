"""Policies that are not soft-optimal, for experts and baselines, and where any plan leads."""

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.probabilities import distributions
from umaxent_bench.kernels.sparse import compress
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


def read_policy(mdp: MDP, given: object) -> Floats:
    shape = mdp.horizon or 1, mdp.n_states, mdp.n_actions
    policy = arrays.floats("policy", given, {2: "(S, A)", 3: "(T, S, A)"})
    if policy.shape not in (shape, shape[1:]):
        raise ValueError(f"policy must have shape {shape} or {shape[1:]}, not {policy.shape}")
    distributions(
        compress(policy.reshape(-1, mdp.n_actions)), lambda row: f"policy in state {row % mdp.n_states}"
    )
    barred = (policy > 0) & (mdp.action_mask < 0)
    if barred.any():
        *_, state, action = arrays.first_true(barred)
        raise ValueError(f"policy takes action {action} in state {state}, where it is unavailable")
    return np.asarray(policy / policy.sum(axis=-1, keepdims=True))
