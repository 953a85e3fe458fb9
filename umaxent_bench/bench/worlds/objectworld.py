"""After Levine, Popović and Koltun (2011): a reward that needs two objects at once."""

from dataclasses import replace

import numpy as np

from umaxent_bench.agents.grids import grid

from .world import World, on_grid


def objectworld(
    rng: np.random.Generator,
    side: int = 8,
    objects: int = 6,
    slip: float = 0.3,
    horizon: int = 12,
    new_maps: int = 0,
) -> World:
    """Features say whether an object of each inner and outer colour is within 1, 2, 3 and 4 cells."""
    area = grid(np.ones((side, side), bool), slip=slip)
    if not 2 <= objects <= area.n_states:
        raise ValueError(f"objects must be from 2 to {area.n_states}, not {objects}")
    spots = area.places[rng.choice(area.n_states, objects, replace=False)]
    outer, inner = (rng.permutation(objects) % 2 for _ in range(2))
    distance = np.linalg.norm(area.places[:, None] - spots, axis=2)
    nearest = np.column_stack(
        [distance[:, colours == colour].min(axis=1) for colours in (outer, inner) for colour in (0, 1)]
    )
    reward = (nearest[:, 0] <= 3) * np.where(nearest[:, 1] <= 2, 1.0, -1.0)
    features = (nearest[..., None] <= np.arange(1, 5)).reshape(area.n_states, -1)
    world = on_grid(area, features, reward, horizon, rng)
    return replace(world, elsewhere=[objectworld(rng, side, objects, slip, horizon) for _ in range(new_maps)])
