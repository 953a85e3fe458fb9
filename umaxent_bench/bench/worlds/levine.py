"""Objectworld at the size, and with the moves, of Levine, Popović and Koltun's (2011) own toolkit."""

import numpy as np
from scipy import sparse

from umaxent_bench import MDP, grid

from .world import World


def levine(rng: np.random.Generator, side: int = 32, horizon: int = 50, new_maps: int = 4) -> World:
    """Five actions that succeed 70% of the time, a discount of 0.9, and objects on 5% of the cells.

    "Within 3" is a distance under 3. The horizon stands in for none: 0.9⁵⁰ is 0.005.
    """
    area = grid(np.ones((side, side), bool))
    size = area.n_states
    sure = area.transitions()
    outcomes = [*(sure[action::4] for action in range(4)), sparse.eye_array(size, format="csr")]
    moves = [0.625 * own + 0.075 * sum(outcomes) for own in outcomes]

    def one_map(elsewhere: list[World]) -> World:
        spots = area.places[rng.choice(size, max(round(0.05 * size), 2), replace=False)]
        distance = np.linalg.norm(area.places[:, None] - spots, axis=2)
        outer, inner = (rng.permutation(len(spots)) % 2 for _ in range(2))
        nearest = np.column_stack(
            [distance[:, colours == colour].min(axis=1) for colours in (outer, inner) for colour in (0, 1)]
        )
        features = (nearest[..., None] < np.arange(1, side)).reshape(size, -1)
        mdp = MDP(moves, np.full(size, 1 / size), features, horizon=horizon, discount=0.9)
        reward = (nearest[:, 0] < 3) * np.where(nearest[:, 1] < 2, 1.0, -1.0)
        return World(mdp, reward, places=area.places, elsewhere=elsewhere)

    return one_map([one_map([]) for _ in range(new_maps)])
