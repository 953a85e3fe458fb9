"""After Bogert and Doshi (2014): a guard walks a corridor, and turns round at two posts."""

import numpy as np

from umaxent_bench import MDP

from .world import World


def patrol(rng: np.random.Generator, length: int = 12, stumble: float = 0.1, horizon: int = 24) -> World:
    """State 2 * place + heading. The actions go forward or turn; going forward may fail.

    The features are going forward, turning away from the middle, and for each place, turning back there.
    """
    size = 2 * length
    place, heading = np.divmod(np.arange(2 * length), 2)
    ahead = np.eye(size)[2 * np.clip(place + 2 * heading - 1, 0, length - 1) + heading]
    stay = np.eye(size)
    outward = heading == (2 * place >= length)
    features = np.zeros((size, 2, 2 + length))
    features[:, 0, 0] = ahead.diagonal() == 0
    features[:, 1, 1:] = np.eye(1 + length)[outward * (1 + place)]
    weights = np.concatenate([[1.0], np.full(1 + length, -3.0)])
    weights[[2 + rng.integers(length // 3), 1 + length - rng.integers(length // 3)]] = 2.0

    def mdp(fails: float, start: np.ndarray) -> MDP:
        moves = np.stack([(1 - fails) * ahead + fails * stay, stay[np.arange(size) ^ 1]], axis=1)
        return MDP(moves, start / start.sum(), features, horizon=horizon)

    transfer = mdp(3 * stumble, 1.0 * (place == length // 2))
    return World(mdp(stumble, np.ones(size)), features @ weights, places=place, transfer=transfer)
