"""After Archibald, McKinnon and Thomas (1995): random sparse moves, with no geometry."""

import numpy as np

from umaxent_bench import MDP

from .world import World


def garnet(
    rng: np.random.Generator,
    states: int = 30,
    actions: int = 3,
    branches: int = 3,
    features: int = 8,
    horizon: int = 12,
) -> World:
    """Each action leads to `branches` random states, with probabilities cut at random from [0, 1]."""
    table = rng.random((states, features))

    def mdp() -> MDP:
        moves = np.zeros((states, actions, states))
        successors = rng.random((states, actions, states)).argsort()[..., :branches]
        np.put_along_axis(moves, successors, rng.dirichlet(np.ones(branches), (states, actions)), axis=2)
        return MDP(moves, np.full(states, 1 / states), table, horizon=horizon)

    return World(mdp(), table @ rng.normal(size=features), transfer=mdp())
