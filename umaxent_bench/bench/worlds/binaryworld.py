"""After Wulfmeier, Ondrúška and Posner (2015): only the number of blue neighbours matters."""

from dataclasses import replace

import numpy as np

from umaxent_bench.agents.grids import grid

from .world import World, on_grid


def binaryworld(
    rng: np.random.Generator, side: int = 8, slip: float = 0.3, horizon: int = 12, new_maps: int = 0
) -> World:
    """Features are the colours of the 3 by 3 cells around. Four blue ones are good, and five are bad."""
    area = grid(np.ones((side, side), bool), slip=slip)
    blue = rng.random((side + 2, side + 2)) < 0.5
    features = np.lib.stride_tricks.sliding_window_view(blue, (3, 3)).reshape(area.n_states, 9)
    count = features.sum(axis=1)
    world = on_grid(area, features, 1.0 * (count == 4) - (count == 5), horizon, rng)
    return replace(world, elsewhere=[binaryworld(rng, side, slip, horizon) for _ in range(new_maps)])
