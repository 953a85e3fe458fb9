"""From a reward to the soft policy, with a horizon or without."""

from typing import Any

import numpy as np

from ..kernels.chains import evaluation_matrix
from ..kernels.jit import Floats
from ..kernels.planning import Plan, back_up, visit
from ..kernels.sparse import row_of_entry
from ..models.mdp import MDP, require_mdp

_DENSE_STATES = 200  # Up to here a dense solve beats a sparse one.
_NEWTON_LIMIT = 1000


def empty_plan(mdp: MDP, causal: bool = True) -> Plan:
    steps = mdp.horizon or 1
    shape, chances = (steps, mdp.n_states, mdp.n_actions), mdp._transitions.values
    outcomes = chances[None] if causal else np.empty((steps, len(chances)))
    return Plan(np.empty(shape), np.empty(shape), np.zeros((steps + 1, mdp.n_states)), outcomes)


def replan(mdp: MDP, reward: Floats, plan: Plan, causal: bool = True) -> Plan:
    """Fill `plan` for `reward`. With no horizon, its earlier values are a warm start."""
    back_up(mdp._transitions, reward, mdp.discount, causal, plan)
    if mdp.horizon is not None:
        return plan
    # Newton's method on V = backup(V), which is soft policy iteration.
    backed_up, values = plan.values
    for _ in range(_NEWTON_LIMIT):
        gap = backed_up - values
        # A constant in V does not affect the policy, and at 1 / (1 - discount) it would cost digits.
        gap -= gap.mean()
        settled = not np.abs(gap).max() > 1e-10 * (1 + np.abs(values).max())
        values += solve_chain(mdp, plan.policy[0], mdp.discount, gap)
        values -= values.mean()
        back_up(mdp._transitions, reward, mdp.discount, causal, plan)
        if settled:  # Convergence is quadratic, so that last step reached rounding error.
            return plan
    raise ArithmeticError("soft policy iteration did not settle")


def plan_for(mdp: MDP, reward: Floats, causal: bool = True) -> Plan:
    return replan(mdp, reward, empty_plan(mdp, causal), causal)


def state_visits(mdp: MDP, plan: Plan) -> Floats:
    """Return the (T, S) distribution of the state at each step."""
    visits = np.empty(plan.policy.shape[:2])
    visit(mdp._transitions, mdp._start, plan, 1.0, visits)
    return visits


def solve_chain(
    mdp: MDP, policy: Floats, discount: float, vector: Floats, transposed: bool = False
) -> Floats:
    """Solve  (I - discount M) x = vector,  where M is the chain that an (S, A) policy induces."""
    if mdp.n_states <= _DENSE_STATES:
        dense = evaluation_matrix(mdp._transitions, policy, discount)
        return np.asarray(np.linalg.solve(dense.T if transposed else dense, vector))
    from scipy import sparse
    from scipy.sparse.linalg import splu

    pairs = row_of_entry(mdp._transitions)
    entries = discount * policy.ravel()[pairs] * mdp._transitions.values
    places = pairs // mdp.n_actions, mdp._transitions.columns.astype(np.int64)
    chain = sparse.csc_array((entries, places), shape=(mdp.n_states, mdp.n_states))
    factors: Any = splu(sparse.eye_array(mdp.n_states, format="csc") - chain)
    return np.asarray(factors.solve(vector, "T" if transposed else "N"))


def soft_policy(mdp: MDP, weights: Any) -> Floats:
    """Return the maximum causal entropy policy: (T, S, A), or (S, A) with no horizon.

    Q_t = r + discount P V_{t+1},   V_t = logsumexp_a Q_t,   policy_t = exp(Q_t - V_t).
    """
    require_mdp(mdp)
    policy = plan_for(mdp, mdp._reward(mdp._per_feature("weights", weights))).policy
    return policy if mdp.horizon else policy.reshape(mdp.n_states, mdp.n_actions)
