"""A world of the arena: an MDP, and the true reward that its expert follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from umaxent_bench import MDP
from umaxent_bench.agents.grids import Grid
from umaxent_bench.agents.model.mdp import checked_mdp, read_reward
from umaxent_bench.agents.model.sensors import Channel, read_sensors
from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Matrix
from umaxent_bench.kernels.types import Array, Floats


@dataclass(frozen=True, eq=False)
class World:
    """What a world function returns.

    Parameters
    ----------
    mdp
        The true moves and start, with a horizon, and the features that methods are given.
    reward
        (S,) or (S, A). It need not be linear in the features. It is kept as (S, A).
    channel
        The world's own sensor. With none, it runs with each of the suite's.
    places
        (S, D) coordinates, for sensors that blur or hide a region. With none, the distance between
        two states is the number of moves.
    transfer
        An MDP with the same states and actions but other moves or starts, for the `transfer` metric.
    elsewhere
        Further worlds with the same reward function and other features, for the `new_map` metric. No
        method sees them.
    records_actions
        Whether methods are told the expert's actions.

    Examples
    --------
    >>> line = ub.grid("A . . B")
    >>> ub.World(line.mdp(horizon=6), reward=line.marked("B"), places=line.places).reward.shape
    (4, 4)
    """

    mdp: MDP
    reward: Array
    channel: Channel = None
    _: KW_ONLY
    places: Array | None = None
    transfer: MDP | None = None
    records_actions: bool = False
    elsewhere: Sequence[World] = ()

    def __post_init__(self) -> None:
        shape = checked_mdp(self.mdp).action_mask.shape
        for name, mdp in {"mdp": self.mdp, "transfer": self.transfer or self.mdp}.items():
            if checked_mdp(mdp, name).horizon is None or mdp.learned_tables:
                raise ValueError(f"a world's {name} needs a horizon, and plain tables, since it is the truth")
            if mdp.ends is not None:
                raise ValueError(
                    f"a world's {name} cannot have terminal states; let an end state lead to itself"
                )
            if (mdp.n_states, mdp.n_actions) != shape:
                raise ValueError(
                    f"transfer has {mdp.n_states} states and {mdp.n_actions} actions, but mdp has {shape}"
                )
        if any(sensor.learned_tables for sensor in read_sensors(self.channel, self.mdp).values()):
            raise ValueError("a world's channel must be plain tables, since it is the truth")
        vars(self)["reward"] = arrays.read_only(read_reward(self.mdp, self.reward))
        vars(self)["elsewhere"] = _checked_elsewhere(self.elsewhere, self.mdp)
        if self.places is not None:
            places = arrays.require_finite(
                "places", arrays.floats("places", self.places, {1: "(S,)", 2: "(S, D)"})
            )
            if len(places) != shape[0]:
                raise ValueError(f"places has {len(places)} rows, but there are {shape[0]} states")
            vars(self)["places"] = arrays.read_only(places.reshape(shape[0], -1))


def _checked_elsewhere(given: Sequence[World], mdp: MDP) -> tuple[World, ...]:
    worlds = () if given is None else tuple(given) if np.iterable(given) else (given,)
    for number, other in enumerate(worlds):
        if not isinstance(other, World):
            raise ValueError(f"elsewhere[{number}] must be a World, not {type(other).__name__}")
        if (other.mdp.n_features, other.mdp.n_actions) != (mdp.n_features, mdp.n_actions):
            raise ValueError(
                f"elsewhere[{number}] has {other.mdp.n_features} features and {other.mdp.n_actions} actions, "
                f"but mdp has {mdp.n_features} and {mdp.n_actions}"
            )
    return worlds


def distances(world: World) -> Floats:
    from scipy.sparse.csgraph import shortest_path

    size = world.mdp.n_states
    limits.check("the number of states, for a suite's own sensors", size, limits.SENSED_STATES)
    if world.places is not None:
        return np.asarray(np.linalg.norm(world.places[:, None] - world.places, axis=2))
    pairs, successors = world.mdp.transitions.nonzero()
    links = sparse.csr_array(
        (np.ones(len(pairs)), (pairs // world.mdp.n_actions, successors)), shape=(size, size)
    )
    return np.asarray(np.minimum(shortest_path(links.toarray(), directed=False, unweighted=True), size))


def on_grid(
    area: Grid,
    features: Matrix | None,
    reward: Floats,
    horizon: int,
    rng: np.random.Generator,
    start: str | ArrayLike | None = None,
) -> World:
    """Its transfer task slips half as often, and starts from a random quarter of the cells."""
    size = area.n_states
    starts = rng.permutation(size) < max(size // 4, 1)
    transfer = MDP(area.transitions(area.slip / 2), starts / starts.sum(), features, horizon=horizon)
    return World(
        area.mdp(features, horizon=horizon, start=start), reward, places=area.places, transfer=transfer
    )
