"""What the IRL experiments share: an expert to imitate, and the reading of a method's answer."""

from typing import Any

import numpy as np

from ..fitting.irl import IRLFit, plan_of
from ..kernels.sparse import compress
from ..kernels.types import Floats, Integers
from ..methods.contract import Estimate, stream
from ..models import arrays
from ..models.mdp import MDP, read_reward, reward_from
from ..models.probabilities import distributions
from ..planning.catalogue import soft_plan
from ..planning.policies import greedy_plan, state_visits
from ..planning.simulation import paths


class Expert:
    """`kind` is "soft" or "greedy"."""

    def __init__(self, mdp: MDP, reward: Floats, kind: str, key: Any) -> None:
        self._mdp, self._key = mdp, key
        self._plan = (greedy_plan if kind == "greedy" else soft_plan)(self._mdp, reward)
        self._visits = state_visits(self._mdp, self._plan)[..., None] * self._plan.policy

    def demonstrate(self, n: int) -> tuple[Integers, Integers, Floats]:
        """Return (N, T) states, actions, and spare draws for a sensor. A larger N extends a smaller."""
        draws = stream(self._key, "trajectories").random((n, len(self._visits), 3))
        states, actions = paths(self._mdp, self._plan.policy, draws)
        return arrays.read_only(states), arrays.read_only(actions), draws[..., 2]

    def divergence(self, log_policy: Floats) -> float:
        """Return the KL divergence of another policy's trajectories from the expert's."""
        taken = self._visits > 0
        return max(float(self._visits[taken] @ (self._plan.log_policy[taken] - log_policy[taken])), 0.0)


def read_answer(mdp: MDP, answer: Any) -> tuple[Floats | None, Floats]:
    """Read any form that a method may return as an (S, A) reward, if it has one, and (T, S, A) logs."""
    shape = mdp.horizon or 1, mdp.n_states, mdp.n_actions
    if isinstance(answer, IRLFit):
        log_policy = plan_of(answer).log_policy
        if log_policy.shape != shape:
            raise ValueError(f"the fit's policy has shape {log_policy.shape}, but the problem's has {shape}")
        return answer.reward.copy(), log_policy
    estimate, reward = answer if isinstance(answer, Estimate) else Estimate(weights=answer), None
    if estimate.reward is not None:
        reward = read_reward(mdp, estimate.reward)
    elif estimate.weights is not None:
        reward = reward_from(mdp, mdp.feature_table.vector("weights", estimate.weights))
    if estimate.policy is None:
        if reward is None:
            raise ValueError("the method returned neither weights nor a reward")
        return reward, soft_plan(mdp, reward).log_policy
    policy = arrays.floats("policy", estimate.policy, {2: "(S, A)", 3: "(T, S, A)"})
    if policy.shape not in (shape, shape[1:]):
        raise ValueError(f"policy must have shape {shape} or {shape[1:]}, not {policy.shape}")
    distributions(
        compress(policy.reshape(-1, mdp.n_actions)), lambda row: f"policy in state {row % mdp.n_states}"
    )
    barred = (policy > 0) & (mdp.barrier < 0)
    if barred.any():
        *_, state, action = arrays.first_true(barred)
        raise ValueError(f"policy takes action {action} in state {state}, where it is unavailable")
    with np.errstate(divide="ignore"):
        return reward, np.broadcast_to(np.log(policy / policy.sum(axis=-1, keepdims=True)), shape)
