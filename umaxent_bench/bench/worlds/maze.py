"""The labyrinth of Rosenberg and others (2021): a binary tree of 127 places, entered at its root."""

import numpy as np

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats, Integers

N_PLACES, HOME, WATER = 127, 0, 100
LEFT, RIGHT, BACK, STAY = range(4)
PLACES = np.arange(N_PLACES)
IS_DEAD_END = PLACES >= N_PLACES // 2
# (places, actions): where each action leads. A move that does not exist stays in place.
NEXT_PLACE: Integers = np.column_stack(
    [
        np.where(IS_DEAD_END, PLACES, 2 * PLACES + 1),
        np.where(IS_DEAD_END, PLACES, 2 * PLACES + 2),
        np.maximum((PLACES - 1) // 2, HOME),
        PLACES,
    ]
)
EXISTS = (PLACES[:, None] != NEXT_PLACE) | (np.arange(4) == STAY)
IS_ADJACENT = (np.eye(N_PLACES, dtype=bool)[NEXT_PLACE]).any(axis=1) & ~np.eye(N_PLACES, dtype=bool)


def maze_mdp(discount: float, only_real_moves: bool = False) -> ub.MDP:
    """Return the maze with no horizon. Its one feature marks the water."""
    identity = np.eye(N_PLACES)
    return ub.MDP(
        identity[NEXT_PLACE],
        identity[HOME],
        identity[:, [WATER]],
        horizon=None,
        discount=discount,
        available=EXISTS if only_real_moves else None,
    )


def misreading(probability: float) -> Floats:
    """Return the (places, places) channel that reports an adjacent place with this probability."""
    neighbours = IS_ADJACENT / IS_ADJACENT.sum(axis=1, keepdims=True)
    return np.asarray((1 - probability) * np.eye(N_PLACES) + probability * neighbours)


def floor_plan() -> Floats:
    """Return (places, 2) coordinates, in which the corridors alternate between across and along."""
    plan = np.zeros((N_PLACES, 2))
    for place in range(1, N_PLACES):
        level = (place + 1).bit_length() - 2
        plan[place] = plan[NEXT_PLACE[place, BACK]]
        plan[place, level % 2] += (-1) ** place * 4 / 2 ** (level // 2)
    return plan
