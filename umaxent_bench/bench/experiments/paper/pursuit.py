"""A trial in the fugitive's world: the expert's trajectories, their pings, and a method's score."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from umaxent_bench import MDP, Parametric
from umaxent_bench.agents.model.sensors import SymbolSensor, read_sensors
from umaxent_bench.agents.planning.catalogue import soft_plan
from umaxent_bench.agents.planning.policies import greedy_policy
from umaxent_bench.agents.planning.regret import Regret
from umaxent_bench.agents.planning.simulation import symbols
from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers

from ...methods.contract import IRLProblem, Seed
from ...worlds.pings import OTHER_HOUSE, REAL_HOUSE, Terrain
from ..contract import Better, Positive, Probability, Section, Trial, digest
from ..experts import Expert, read_answer

METRICS: Mapping[str, Better] = {
    "ile": "lower",
    "ile_one_step": "lower",
    "policy_kl": "lower",
    "found_goal": "higher",
}
Sigma = Annotated[float, Field(ge=1e-3, le=1e6)]


class Condition(Section):
    """Ways in which the learner's assumptions can differ from the paper's."""

    expert: Literal["soft", "greedy"] = "soft"
    learner_sigma_factor: Sigma = 1.0
    learner_slip_factor: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    starts: Literal["known", "data"] = "known"


class Chase(Section):
    move_success: Probability
    goal_reward: Positive
    horizon: Annotated[int, Field(ge=1, le=limits.SUITE_HORIZON)]
    discount: Annotated[float, Field(gt=0, le=1)]
    prior_std: Positive
    ile_discount: Annotated[float, Field(gt=0, lt=1)]

    def check_size(self, n: int) -> None:
        limits.check("the largest size * horizon", n * self.horizon, limits.SUITE_STEPS)

    def mdp(self, terrain: Terrain, slip_factor: float = 1.0) -> MDP:
        start = np.full(len(terrain.cells), 1 / len(terrain.cells))
        slip = (1 - self.move_success) * slip_factor
        return MDP(terrain.transitions(min(slip, 1.0)), start, horizon=self.horizon, discount=self.discount)


def _channel_at(terrain: Terrain, log_sigma: Floats) -> Floats:
    return terrain.channel(np.exp(log_sigma[0]))


class Pursuit(Trial):
    def __init__(self, chase: Chase, terrain: Terrain, sigma: float, condition: Condition, key: Seed) -> None:
        self._chase = chase
        self._terrain = terrain
        self._condition = condition
        self._sigma = sigma
        self.mdp = mdp = chase.mdp(terrain)
        self._believed = (
            mdp if condition.learner_slip_factor == 1 else chase.mdp(terrain, condition.learner_slip_factor)
        )
        self._channel = arrays.read_only(terrain.channel(sigma * condition.learner_sigma_factor))
        guess = np.log(sigma * condition.learner_sigma_factor)
        self._family = Parametric(partial(_channel_at, terrain), guess, prior_std=1.0)
        reward = np.zeros((mdp.n_states, mdp.n_actions))
        reward[terrain.state(REAL_HOUSE)] = chase.goal_reward
        policy = greedy_policy(mdp, reward) if condition.expert == "greedy" else soft_plan(mdp, reward).policy
        self._expert = Expert(mdp, policy, key)
        self._regret = Regret(mdp, reward, chase.ile_discount)
        self._states: Integers = np.empty((0, chase.horizon), np.int64)
        self._pings: Integers = self._states
        self._digests: dict[int, str] = {}

    @cached
    def zero_weights_error(self) -> float:
        return self._regret.errors(np.zeros((self.mdp.n_states, self.mdp.n_actions)))[0]

    def problem(self, n: int, seed: Seed, perfect: bool) -> IRLProblem:
        states, pings = self._sample(n)
        return IRLProblem(
            mdp=self._believed,
            observations=states if perfect else pings,
            channel=None if perfect else self._channel,
            prior_std=self._chase.prior_std,
            seed=seed,
            named_symbols=True,
            own_starts=self._condition.starts == "data",
            channel_family=None if perfect else self._family,
        )

    def digest(self, n: int) -> str:
        if n not in self._digests:
            self._digests[n] = digest(*self._sample(n))
        return self._digests[n]

    def score(self, answer: object, n: int = 0) -> dict[str, float]:
        reward, log_policy = read_answer(self._believed, answer)
        if reward is None:
            raise ValueError("the method returned neither weights nor a reward")
        ile, one_step = self._regret.errors(reward)
        real, other = (reward[self._terrain.state(house)].mean() for house in (REAL_HOUSE, OTHER_HOUSE))
        return {
            "ile": ile,
            "ile_one_step": one_step,
            "policy_kl": self._expert.divergence(log_policy),
            "found_goal": float(real > other),
        }

    def _sample(self, n: int) -> tuple[Integers, Integers]:
        if n > len(self._states):
            states, _, draws = self._expert.demonstrate(n)
            (tower,) = read_sensors(self._terrain.channel(self._sigma), self.mdp).values()
            self._states = states
            assert isinstance(tower, SymbolSensor)
            self._pings = arrays.read_only(symbols(tower, states, draws))
        return self._states[:n], self._pings[:n]
