"""Drawing trajectories from a model, and readings from its sensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Array, Floats, Integers

from ..kernels.tracks import draw_columns, draw_paths
from ..model.mdp import MDP
from ..model.sensors import Channel, GaussianSensor, Sensor, Sensors, SymbolSensor, read_sensors
from ..model.switching import joint_sensors
from .behaviour import planned, planned_kinds

_BLOCK = 32  # Steps drawn at a time, where their number is not known beforehand.


class Simulation(NamedTuple):
    """Drawn trajectories. After a terminal state, a track stays there, and its actions mean nothing."""

    states: Integers  # (N, T)
    actions: Integers  # (N, T)
    observations: Any  # (N, T) symbols, (N, T, D) readings, or a dict of these


class SimulatedKinds(NamedTuple):
    """Drawn trajectories of several kinds of agent."""

    states: Integers
    actions: Integers
    observations: Any
    kinds: Integers  # (N, T)


def paths(mdp: MDP, policy: Floats, draws: Floats) -> tuple[Integers, Integers]:
    """Return states and actions, from (N, T, 2 or more) uniform draws and a (T, S, A) policy."""
    firsts = draw_columns(mdp.start_rows, np.zeros(len(draws), np.int64), draws[:, 0, 0].copy())
    return draw_paths(mdp.transition_rows, policy, firsts, draws)


def symbols(sensor: SymbolSensor, rows: Integers, draws: Floats) -> Integers:
    return draw_columns(sensor.rows, rows.ravel(), draws.flatten()).reshape(rows.shape)


def readings(sensor: Sensor, states: Integers, pairs: Integers, rng: np.random.Generator) -> Array:
    if not isinstance(sensor, GaussianSensor):
        return symbols(sensor, pairs if sensor.per_action else states, rng.random(states.shape))
    limits.check("n * steps * readings", states.size * sensor.shape[0], limits.CELLS)
    means, std = (values.reshape(sensor.shape).T[states] for values in (sensor.means, sensor.std))
    return rng.normal(means, std)


def simulate(
    mdp: MDP,
    weights: ArrayLike | None = None,
    n: int | None = None,
    channel: Channel = None,
    *,
    seed: int,
    steps: int | None = None,
    reward: ArrayLike | None = None,
    switches: ArrayLike | None = None,
    shares: ArrayLike | None = None,
) -> Simulation | SimulatedKinds:
    """Draw `n` trajectories of the soft-optimal agent, and what the sensors report of them.

    One seed gives the same states whatever the channel, and a larger `n` extends a smaller.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    weights, reward
        (K,) weights; or in their place an (S,) or (S, A) reward.
    n : int
        How many trajectories to draw.
    channel
        As for `fit_irl`; an unknown table is taken at its guess.
    seed : int
        The same seed gives the same result.
    steps : int
        The length of each trajectory. By default the horizon or, with none, until all have arrived.
    switches, shares
        For several kinds of agent, as in a `MixtureFit`: the (kinds, kinds) or (S, kinds, kinds) table of
        switches, and the (kinds,) shares at the first step, which are equal by default. The weights or the
        reward then have a first axis of kinds; or `mdp` lists the kinds, which share the weights.

    Returns
    -------
    states, actions : (n, steps) array
        What the agent did.
    observations : array or dict
        What the sensors reported, in the form that `fit_irl` takes.
    kinds : (n, steps) array
        Only with `switches` or `shares`. The result is a named tuple of these.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp(horizon=None, start="A", terminal="B")
    >>> ub.simulate(mdp, reward=[-9, -9, 0], n=2, seed=0).states
    array([[0, 1, 2],
           [0, 1, 2]])
    """
    if switches is None and shares is None:
        return _drawn(
            mdp, planned(mdp, weights, reward).latest.policy, n, read_sensors(channel, mdp), seed, steps
        )
    mdps, joint, plan = planned_kinds(mdp, weights, reward, switches, shares)
    n_states = mdps[0].n_states
    sensors = joint_sensors(read_sensors(channel, mdps[0]), n_states, len(mdps))
    pairs, actions, observations = _drawn(joint, plan.policy, n, sensors, seed, steps)
    return SimulatedKinds(pairs % n_states, actions, observations, pairs // n_states)


def _drawn(
    mdp: MDP, policy: Floats, n: int | None, sensors: Sensors, seed: int, steps: int | None
) -> Simulation:
    n = arrays.whole_number("n", n)
    walking, *reading = np.random.default_rng(arrays.whole_number("seed", seed, least=0)).spawn(
        1 + len(sensors)
    )
    streams = dict(zip(sorted(sensors, key=repr), reading, strict=True))
    if steps is None and mdp.horizon is None:
        states, actions = _until_arrival(mdp, policy, n, walking)
        pairs = states * mdp.n_actions + actions
        cuts = range(0, states.shape[1], _BLOCK)
        length = 1 + np.isin(states, mdp.terminal).argmax(axis=1).max()
        seen = {}
        for key, sensor in sensors.items():
            blocks = [
                readings(sensor, states[:, cut : cut + _BLOCK], pairs[:, cut : cut + _BLOCK], stream)
                for cut, stream in zip(cuts, streams[key].spawn(len(cuts)), strict=True)
            ]
            seen[key] = np.concatenate(blocks, axis=1)[:, :length]
        return Simulation(states[:, :length], actions[:, :length], seen.get(None, seen))
    steps = arrays.whole_number("steps", mdp.horizon if steps is None else steps)
    if steps > (mdp.horizon or steps):
        raise ValueError(f"steps is {steps}, but the horizon is {mdp.horizon}")
    limits.check("n * steps", n * steps, limits.CELLS // 2)
    states, actions = paths(mdp, policy, walking.random((n, steps, 2)))
    pairs = states * mdp.n_actions + actions
    seen = {key: readings(sensor, states, pairs, streams[key]) for key, sensor in sensors.items()}
    return Simulation(states, actions, seen.get(None, seen))


def _until_arrival(mdp: MDP, policy: Floats, n: int, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Each block of steps has a stream of its own, so that a track does not depend on `n`."""
    if mdp.ends is None:
        raise ValueError("steps is needed, since the MDP has no horizon and no terminal state")
    draws = list[Floats]()
    while (steps := _BLOCK * max(2 * len(draws), 1)) <= min(limits.CELLS // 10 // n, limits.HORIZON):
        draws += [stream.random((n, _BLOCK, 2)) for stream in rng.spawn(steps // _BLOCK - len(draws))]
        states, actions = paths(mdp, policy, np.concatenate(draws, axis=1))
        if mdp.ends[states[:, -2]].all():
            return states, actions
    raise ValueError(
        f"steps is needed, since {n:,} trajectories do not all arrive within {steps // 2:,} steps"
    )
