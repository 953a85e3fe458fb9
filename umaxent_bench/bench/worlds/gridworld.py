"""After Abbeel and Ng (2004): blocks of cells share a feature, and few blocks are worth anything."""

import numpy as np

from umaxent_bench import grid

from .world import World, on_grid


def gridworld(
    rng: np.random.Generator,
    side: int = 8,
    block: int = 2,
    slip: float = 0.3,
    density: float = 0.1,
    horizon: int = 12,
) -> World:
    area = grid(np.ones((side, side), bool), slip=slip)
    across = -(-side // block)
    features = np.eye(across**2)[area.cells // block @ np.array([across, 1])]
    chosen = rng.permutation(across**2) < max(2, rng.binomial(across**2, density))
    weights = chosen * rng.random(across**2)
    return on_grid(area, features, features @ (weights / weights.max()), horizon, rng)
