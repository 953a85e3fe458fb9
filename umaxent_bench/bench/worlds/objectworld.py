"""After Levine, Popović and Koltun (2011): a reward that needs two objects at once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from umaxent_bench import grid
from umaxent_bench.kernels.types import Floats

from .world import World, on_grid

RADII = np.arange(1, 5)


def objectworld(
    rng: np.random.Generator,
    side: int = 8,
    objects: int = 6,
    slip: float = 0.3,
    horizon: int = 12,
    new_maps: int = 0,
) -> World:
    """Features say whether an object of each inner and outer colour is within 1, 2, 3 and 4 cells."""

    def rule(nearest: Floats) -> Floats:
        return np.asarray((nearest[:, 0] <= 3) * np.where(nearest[:, 1] <= 2, 1.0, -1.0))

    first, *others = (object_map(rng, rule, side, objects, slip, horizon) for _ in range(1 + new_maps))
    return replace(first, elsewhere=others)


def object_map(
    rng: np.random.Generator,
    rule: Callable[[Floats], Floats],
    side: int,
    objects: int,
    slip: float,
    horizon: int,
) -> World:
    """`rule` gives the reward from the (S, 4) distances to each outer, and then each inner, colour."""
    area = grid(np.ones((side, side), bool), slip=slip)
    if not 2 <= objects <= area.n_states:
        raise ValueError(f"objects must be from 2 to {area.n_states}, not {objects}")
    spots = area.places[rng.choice(area.n_states, objects, replace=False)]
    outer, inner = (rng.permutation(objects) % 2 for _ in range(2))
    distance = np.linalg.norm(area.places[:, None] - spots, axis=2)
    nearest = np.column_stack(
        [distance[:, colours == colour].min(axis=1) for colours in (outer, inner) for colour in (0, 1)]
    )
    features = (nearest[..., None] <= RADII).reshape(area.n_states, -1)
    return on_grid(area, features, rule(nearest), horizon, rng)
