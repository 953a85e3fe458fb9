"""After Bogert, Gui and Doshi (2022), on a random map: a single goal, and a mountain in the way."""

import numpy as np

from umaxent_bench import grid

from .pings import MOUNTAIN, REAL_HOUSE, random_rows
from .world import World, on_grid


def fugitive(
    rng: np.random.Generator, height: int = 4, width: int = 4, slip: float = 0.1, horizon: int = 10
) -> World:
    area = grid(random_rows(rng, height, width), slip=slip, walls=MOUNTAIN)
    return on_grid(area, None, area.marked(REAL_HOUSE), horizon, rng)
