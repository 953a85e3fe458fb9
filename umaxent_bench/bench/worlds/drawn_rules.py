"""Worlds that draw the rule of their reward, so that only the data can reveal it."""

from dataclasses import replace

import numpy as np

from umaxent_bench.kernels.types import Floats

from .binaryworld import coloured_map
from .objectworld import RADII, object_map
from .world import World


def objects(
    rng: np.random.Generator,
    side: int = 8,
    objects: int = 6,
    slip: float = 0.3,
    horizon: int = 12,
    new_maps: int = 0,
) -> World:
    """Objectworld, with the two colours, their distances and the sign drawn."""
    outer, inner = rng.choice(4, 2, replace=False)
    far, near = rng.choice(RADII[1:]), rng.choice(RADII[:-1])
    sign = rng.choice([-1.0, 1.0])

    def rule(nearest: Floats) -> Floats:
        return np.asarray(sign * (nearest[:, outer] <= far) * np.where(nearest[:, inner] <= near, 1.0, -1.0))

    def one_map() -> World:
        # A map that is all one reward has nothing to learn.
        maps = (object_map(rng, rule, side, objects, slip, horizon) for _ in range(100))
        return next(world for world in maps if np.ptp(world.reward))

    return replace(one_map(), elsewhere=[one_map() for _ in range(new_maps)])


def counts(
    rng: np.random.Generator, side: int = 8, slip: float = 0.3, horizon: int = 12, new_maps: int = 0
) -> World:
    """Binaryworld, with 3 to 6 of the nine cells drawn to count, and the good and the bad number of blue."""
    counted = rng.permutation(9) < rng.integers(3, 7)
    good, bad = counted.sum() // 2 + rng.permutation([-1, 0, 1])[:2]

    def rule(colours: Floats) -> Floats:
        count = colours[:, counted].sum(axis=1)
        return np.asarray(1.0 * (count == good) - (count == bad))

    first, *others = (coloured_map(rng, rule, side, slip, horizon) for _ in range(1 + new_maps))
    return replace(first, elsewhere=others)
