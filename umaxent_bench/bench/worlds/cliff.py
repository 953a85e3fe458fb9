"""A walk beside a drop, in wind: where a causal agent takes care, and a non-causal one hopes."""

import numpy as np

from umaxent_bench import MDP, grid

from .world import World


def cliff(
    rng: np.random.Generator,
    height: int = 4,
    width: int = 6,
    wind: float = 0.2,
    prize: float = 3.0,
    fall: float = 2.0,
    horizon: int = 20,
) -> World:
    """The bottom row is the start, the drop and the goal. Neither the drop nor the goal can be left."""
    area = grid(["." * width] * (height - 1) + ["S" + "v" * (width - 2) + "G"])
    size = area.n_states
    drop = area.marked("v")
    goal = area.marked("G")
    calm = area.transitions().toarray().reshape(size, 4, size)
    ends = drop + goal > 0
    calm[ends] = np.eye(size)[ends, None]

    def mdp(gusts: float, start: np.ndarray) -> MDP:
        moves = (1 - gusts) * calm + gusts * calm[:, [1]]  # A gust moves the walker down instead.
        return MDP(moves, start / start.sum(), horizon=horizon)

    gusts = wind * rng.uniform(0.75, 1.25)
    reward = prize * goal - fall * rng.uniform(0.75, 1.25) * drop
    return World(
        mdp(gusts, area.marked("S")), reward, places=area.places, transfer=mdp(gusts / 4, 1.0 - ends)
    )
