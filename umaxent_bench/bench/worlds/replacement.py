"""After Rust (1987), with a horizon: keep a wearing engine, or pay to replace it."""

import numpy as np

from umaxent_bench import MDP
from umaxent_bench.kernels.types import Floats

from .world import World

ACTIONS = KEEP, REPLACE = ("keep", "replace")


def engine_moves(states: int, advances: Floats) -> Floats:
    """Return (S, 2, S), where `advances[k]` is the probability of gaining k states in one step."""
    mileage = np.arange(states)
    moves = np.zeros((states, 2, states))
    for advance, probability in enumerate(advances):
        moves[mileage, 0, np.minimum(mileage + advance, states - 1)] += probability
    moves[:, 1] = moves[0, 0]
    return moves


def engine_features(states: int, wear: float) -> Floats:
    """Return (S, 2, 2). The weights are then the cost of replacing, and of `wear` times the state."""
    features = np.zeros((states, 2, 2))
    features[:, 1, 0] = -1
    features[:, 0, 1] = -wear * np.arange(states)
    return features


def replacement(rng: np.random.Generator, states: int = 20, cost: float = 5.0, horizon: int = 30) -> World:
    """The decisions are recorded, as in Rust's data; only the mileage is seen through the sensor."""
    features = engine_features(states, 1 / states)
    uniform = np.full(states, 1 / states)
    weights = np.array([cost, 1.0]) * rng.uniform(0.75, 1.25, 2)
    mdp = MDP(engine_moves(states, np.array([0.35, 0.6, 0.05])), uniform, features, horizon=horizon)
    harder_use = MDP(
        engine_moves(states, np.array([0.1, 0.4, 0.5])), np.eye(states)[0], features, horizon=horizon
    )
    return World(mdp, features @ weights, places=np.arange(states), transfer=harder_use, records_actions=True)
