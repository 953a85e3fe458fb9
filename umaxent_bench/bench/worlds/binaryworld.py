"""After Wulfmeier, Ondrúška and Posner (2015): only the number of blue neighbours matters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from umaxent_bench import grid
from umaxent_bench.kernels.types import Array, Floats

from .world import World, on_grid


def binaryworld(
    rng: np.random.Generator, side: int = 8, slip: float = 0.3, horizon: int = 12, new_maps: int = 0
) -> World:
    """Features are the colours of the 3 by 3 cells around. Four blue ones are good, and five are bad."""

    def rule(colours: Floats) -> Floats:
        count = colours.sum(axis=1)
        return np.asarray(1.0 * (count == 4) - (count == 5))

    first, *others = (coloured_map(rng, rule, side, slip, horizon) for _ in range(1 + new_maps))
    return replace(first, elsewhere=others)


def coloured_map(
    rng: np.random.Generator, rule: Callable[[Array], Floats], side: int, slip: float, horizon: int
) -> World:
    """`rule` gives the reward from the (S, 9) features."""
    area = grid(np.ones((side, side), bool), slip=slip)
    blue = rng.random((side + 2, side + 2)) < 0.5
    features = np.lib.stride_tricks.sliding_window_view(blue, (3, 3)).reshape(area.n_states, 9)
    return on_grid(area, features, rule(features), horizon, rng)
