"""What the IRL experiments share: an expert to imitate, and the reading of a method's answer."""

from __future__ import annotations

import numpy as np

from umaxent_bench import MDP, IRLFit
from umaxent_bench.agents.fitting.irl import plan_of
from umaxent_bench.agents.model.mdp import read_reward, reward_from
from umaxent_bench.agents.planning.catalogue import soft_plan
from umaxent_bench.agents.planning.policies import plan_of_policy, read_policy, state_visits
from umaxent_bench.agents.planning.simulation import paths
from umaxent_bench.core import arrays
from umaxent_bench.core.probabilities import check_distribution
from umaxent_bench.kernels.types import Floats, Integers

from ..methods.contract import Answer, Estimate, Seed, stream


class Expert:
    """`behaviour` is a policy, or a list of (share, policy)."""

    def __init__(self, mdp: MDP, behaviour: Answer, key: Seed) -> None:
        self._mdp = mdp
        self._key = key
        is_mixture = isinstance(behaviour, (list, tuple)) and all(
            isinstance(kind, (list, tuple)) and len(kind) == 2 and np.ndim(kind[0]) == 0 < np.ndim(kind[1])
            for kind in behaviour
        )
        kinds = behaviour if is_mixture else [(1.0, behaviour)]
        self._shares = arrays.floats("shares", [share for share, _ in kinds], {1: "(kinds,)"})
        check_distribution("shares", self._shares)
        self._plans = [plan_of_policy(mdp, read_policy(mdp, policy)) for _, policy in kinds]
        self._visits = [state_visits(mdp, plan)[..., None] * plan.policy for plan in self._plans]

    def demonstrate(self, n: int) -> tuple[Integers, Integers, Floats]:
        """Return (N, T) states, actions, and spare draws for a sensor. A larger N extends a smaller."""
        draws = stream(self._key, "trajectories").random((n, len(self._visits[0]), 3))
        states, actions = paths(self._mdp, self._plans[0].policy, draws)
        if len(self._plans) > 1:
            kinds = np.searchsorted(np.cumsum(self._shares[:-1]), stream(self._key, "kinds").random(n))
            for kind in np.unique(kinds[kinds > 0]):
                own = kinds == kind
                states[own], actions[own] = paths(self._mdp, self._plans[kind].policy, draws[own])
        return arrays.read_only(states), arrays.read_only(actions), draws[..., 2]

    def divergence(self, log_policy: Floats) -> float:
        """Return the KL divergence of another policy's trajectories from the expert's, averaged over
        kinds.
        """
        total = 0.0
        for share, plan, visits in zip(self._shares, self._plans, self._visits, strict=True):
            taken = share * visits > 0
            total += share * float(visits[taken] @ (plan.log_policy[taken] - log_policy[taken]))
        return max(total, 0.0)


def read_answer(mdp: MDP, answer: Answer) -> tuple[Floats | None, Floats]:
    """Read any form that a method may return as an (S, A) reward, if it has one, and (T, S, A) logs."""
    shape = mdp.horizon or 1, mdp.n_states, mdp.n_actions
    if isinstance(answer, IRLFit):
        log_policy = plan_of(answer).log_policy
        if log_policy.shape != shape:
            raise ValueError(f"the fit's policy has shape {log_policy.shape}, but the problem's has {shape}")
        return np.array(answer.reward), log_policy
    estimate = answer if isinstance(answer, Estimate) else Estimate(weights=answer)
    reward = None
    if estimate.reward is not None:
        reward = read_reward(mdp, estimate.reward)
    elif estimate.reward_of is not None:
        reward = reward_in(mdp, estimate)
    elif estimate.weights is not None:
        reward = reward_from(mdp, mdp.feature_table.vector("weights", estimate.weights))
    if estimate.policy is None:
        if reward is None:
            raise ValueError("the method returned neither weights nor a reward")
        return reward, soft_plan(mdp, reward).log_policy
    with np.errstate(divide="ignore"):
        return reward, np.broadcast_to(np.log(read_policy(mdp, estimate.policy)), shape)


def reward_in(mdp: MDP, answer: Answer) -> Floats | None:
    """Return the reward that an answer gives to a map, from its features alone; or None if it cannot."""
    if isinstance(answer, Estimate) and answer.reward_of is not None:
        return read_reward(mdp, answer.reward_of(mdp.features), "what reward_of returned")
    weights = answer.weights if isinstance(answer, (Estimate, IRLFit)) else answer
    if weights is None or (isinstance(answer, IRLFit) and len(answer.weights) != mdp.n_features):
        return None
    return reward_from(mdp, mdp.feature_table.vector("weights", weights))
