"""A trial in the fugitive's world: the expert's trajectories, their pings, and a method's score."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ..kernels.chains import greedy
from ..kernels.jit import Floats, Integers
from ..kernels.planning import Plan
from ..kernels.sparse import compress
from ..models import arrays, limits
from ..models.mdp import MDP
from ..solvers.irl import IRLFit
from ..solvers.planning import plan_for, state_visits
from ..solvers.regret import TIE, Regret
from .contract import Better, Estimate, IRLProblem, Positive, Probability, Table, Trial, digest, stream
from .fugitive import OTHER_HOUSE, REAL_HOUSE, World

METRICS: Mapping[str, Better] = {
    "ile": "lower",
    "ile_one_step": "lower",
    "policy_kl": "lower",
    "found_goal": "higher",
}
Sigma = Annotated[float, Field(ge=1e-3, le=1e6)]


class Condition(Table):
    """Ways in which the learner's assumptions can differ from the paper's."""

    expert: Literal["soft", "greedy"] = "soft"
    learner_sigma_factor: Sigma = 1.0
    starts: Literal["known", "data"] = "known"


class Task(Table):
    move_success: Probability
    goal_reward: Positive
    horizon: Annotated[int, Field(ge=1, le=limits.SUITE_HORIZON)]
    discount: Annotated[float, Field(gt=0, le=1)]
    prior_std: Positive
    ile_discount: Annotated[float, Field(gt=0, lt=1)]

    def check_size(self, n: int) -> None:
        limits.check("the largest size * horizon", n * self.horizon, limits.SUITE_STEPS)

    def mdp(self, world: World) -> MDP:
        start = np.full(len(world.cells), 1 / len(world.cells))
        return MDP(world.transitions(self.move_success), start, horizon=self.horizon, discount=self.discount)


class Pursuit(Trial):
    def __init__(self, task: Task, world: World, sigma: float, condition: Condition, key: Any) -> None:
        self._task, self._world, self._condition, self._key = task, world, condition, key
        self.mdp = mdp = task.mdp(world)
        self._true_channel = world.channel(sigma)
        self._channel = arrays.read_only(world.channel(sigma * condition.learner_sigma_factor))
        reward = np.zeros((mdp.n_states, mdp.n_actions))
        reward[world.state(REAL_HOUSE)] = task.goal_reward
        self._expert = plan_for(mdp, reward)
        if condition.expert == "greedy":
            _harden(mdp, reward, self._expert)
        self._visits = state_visits(mdp, self._expert)[..., None] * self._expert.policy
        self._regret = Regret(mdp, reward, task.ile_discount)
        self._states = self._pings = np.empty((0, task.horizon), np.int64)
        self._digests: dict[int, str] = {}

    @cached_property
    def zero_weights_error(self) -> float:
        return self._regret.errors(np.zeros((self.mdp.n_states, self.mdp.n_actions)))[0]

    def problem(self, n: int, seed: Any, perfect: bool) -> IRLProblem:
        states, pings = self._sample(n)
        return IRLProblem(
            mdp=self.mdp,
            observations=states if perfect else pings,
            channel=None if perfect else self._channel,
            prior_std=self._task.prior_std,
            _seed=seed,
            own_starts=self._condition.starts == "data",
        )

    def digest(self, n: int) -> str:
        if n not in self._digests:
            self._digests[n] = digest(*self._sample(n))
        return self._digests[n]

    def score(self, answer: Any) -> dict[str, float]:
        reward, log_policy = reward_and_log_policy(self.mdp, answer)
        ile, one_step = self._regret.errors(reward)
        taken = self._visits > 0
        surprise = self._expert.log_policy[taken] - log_policy[taken]
        real, other = (reward[self._world.state(house)].mean() for house in (REAL_HOUSE, OTHER_HOUSE))
        return {
            "ile": ile,
            "ile_one_step": one_step,
            "policy_kl": max(float(self._visits[taken] @ surprise), 0.0),
            "found_goal": float(real > other),
        }

    def _sample(self, n: int) -> tuple[Integers, Integers]:
        """Trajectory i uses row i of the random numbers, so a larger N extends a smaller one."""
        if n > len(self._states):
            draws = stream(self._key, "trajectories").random((n, self._task.horizon, 3))
            moves = self._world.transitions(self._task.move_success).cumsum(axis=2)
            choices, emissions = self._expert.policy.cumsum(axis=2), self._true_channel.cumsum(axis=1)
            states, pings = np.empty((2, n, self._task.horizon), np.int64)
            state = _pick(self.mdp.start.cumsum()[None], np.zeros(n, np.int64), draws[:, 0, 0])
            for t in range(self._task.horizon):
                if t:
                    pair = state * self.mdp.n_actions + _pick(choices[t - 1], state, draws[:, t, 1])
                    state = _pick(moves.reshape(-1, self.mdp.n_states), pair, draws[:, t, 0])
                states[:, t], pings[:, t] = state, _pick(emissions, state, draws[:, t, 2])
            # Separate copies, so that the pings' `base` does not lead to the states.
            self._states, self._pings = arrays.read_only(states.copy()), arrays.read_only(pings.copy())
        return self._states[:n], self._pings[:n]


def _pick(cumulative: Floats, rows: Integers, draws: Floats) -> Integers:
    """Draw a column from each of the given rows, with one search over all rows end to end."""
    height, width = cumulative.shape
    ladder = (cumulative / cumulative[:, -1:] + np.arange(height)[:, None]).ravel()
    columns = np.searchsorted(ladder, rows + draws, side="right") - rows * width
    return np.asarray(np.minimum(columns, width - 1))


def _harden(mdp: MDP, reward: Floats, plan: Plan) -> None:
    """Replace a soft plan by the optimal one, with ties mixed evenly."""
    values = np.zeros(mdp.n_states)
    for t in reversed(range(len(plan.policy))):
        q, plan.policy[t] = greedy(mdp._transitions, reward, values, mdp.discount, TIE)
        values = q.max(axis=1)
    with np.errstate(divide="ignore"):
        np.log(plan.policy, out=plan.log_policy)


def reward_and_log_policy(mdp: MDP, answer: Any) -> tuple[Floats, Floats]:
    """Read any of the forms that a method may return as an (S, A) reward and (T, S, A) logs."""
    shape = (mdp.horizon or 1, mdp.n_states, mdp.n_actions)
    if isinstance(answer, IRLFit):
        if answer._plan.policy.shape != shape:
            raise ValueError(
                f"the fit's policy has shape {answer._plan.policy.shape}, but the problem's has {shape}"
            )
        return answer.reward.copy(), answer._plan.log_policy
    estimate = answer if isinstance(answer, Estimate) else Estimate(weights=answer)
    if estimate.reward is not None:
        given = arrays.require_finite(
            "reward", arrays.floats("reward", estimate.reward, {1: "(S,)", 2: "(S, A)"})
        )
        if given.shape not in (shape[1:2], shape[1:]):
            raise ValueError(f"reward must have shape {shape[1:2]} or {shape[1:]}, not {given.shape}")
        reward = np.broadcast_to(given.reshape(mdp.n_states, -1), shape[1:]).copy()
    elif estimate.weights is not None:
        reward = mdp._reward(mdp._per_feature("weights", estimate.weights))
    else:
        raise ValueError("the method returned neither weights nor a reward")
    if estimate.policy is None:
        return reward, plan_for(mdp, reward).log_policy
    policy = arrays.floats("policy", estimate.policy, {2: "(S, A)", 3: "(T, S, A)"})
    if policy.shape not in (shape, shape[1:]):
        raise ValueError(f"policy must have shape {shape} or {shape[1:]}, not {policy.shape}")
    arrays.distributions(
        compress(policy.reshape(-1, mdp.n_actions)), lambda row: f"policy in state {row % mdp.n_states}"
    )
    with np.errstate(divide="ignore"):
        return reward, np.broadcast_to(np.log(policy / policy.sum(axis=-1, keepdims=True)), shape)
