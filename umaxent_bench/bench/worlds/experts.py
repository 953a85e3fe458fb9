"""The built-in experts. One returns a policy, or a list of (share, policy) for several kinds of track."""

from collections.abc import Callable, Mapping

import numpy as np

from umaxent_bench.agents.model.mdp import changed, reward_from
from umaxent_bench.agents.planning.catalogue import soft_plan
from umaxent_bench.agents.planning.policies import greedy_policy, uniform_policy
from umaxent_bench.kernels.types import Floats

from .world import World


def soft(world: World, rng: np.random.Generator) -> Floats:
    """The agent that `fit_irl` assumes."""
    return soft_plan(world.mdp, world.reward).policy


def greedy(world: World, rng: np.random.Generator) -> Floats:
    return greedy_policy(world.mdp, world.reward)


def myopic(world: World, rng: np.random.Generator, discount: float = 0.5, keenness: float = 3.0) -> Floats:
    return soft_plan(changed(world.mdp, discount=discount), keenness * world.reward).policy


def mixed(world: World, rng: np.random.Generator, share: float = 0.3) -> list[tuple[float, Floats]]:
    """Some tracks follow another reward: a random linear one, as varied as the true one."""
    other_reward = reward_from(world.mdp, rng.normal(size=world.mdp.n_features))
    other_reward *= world.reward.std() / (other_reward.std() or 1.0)
    return [(1 - share, soft(world, rng)), (share, soft_plan(world.mdp, other_reward).policy)]


def careless(world: World, rng: np.random.Generator, share: float = 0.2) -> Floats:
    """Some actions are taken at random."""
    return (1 - share) * soft(world, rng) + share * uniform_policy(world.mdp)


EXPERTS: Mapping[str, Callable[..., object]] = {
    expert.__name__: expert for expert in (soft, greedy, myopic, mixed, careless)
}
