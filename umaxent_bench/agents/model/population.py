"""A model of who made some tracks and how they were seen: one kind of agent or several, in some tasks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Labels
from umaxent_bench.estimation.model.kinds import EVERYONE
from umaxent_bench.estimation.model.unknown import LearnedTable, TableValues
from umaxent_bench.estimation.terms.fitted import NO_TERMS, FittedTerms, add_terms
from umaxent_bench.kernels.sparse import Rows, compress
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from . import sensors
from .domain import StatesAndActions
from .mdp import MDP, checked_mdp, filled, reward_from, with_features_as
from .sensors import Channel, Sensors, read_sensors
from .switching import Switches


class Task(NamedTuple):
    mdps: Sequence[MDP]  # One for each kind of agent.
    sensors: Sensors


class Population(NamedTuple):
    """With stand-ins it is what a fit learns; with plain tables and weights, what it has learned."""

    tasks: Sequence[Task]
    has_tasks: bool = False  # Whether the caller listed tasks, even if only one.
    own_weights: bool = False  # Whether each kind has weights of its own.
    planner: type[Any] | None = None  # A class of planner, in place of the one that suits each MDP.
    shares: Rows = EVERYONE  # Of the kinds.
    weights: Floats = NO_VECTOR  # End to end, if they are the kinds' own.
    terms: FittedTerms = NO_TERMS
    switches: Switches | None = None  # With these, the shares are those at a track's first step.

    @property
    def n_kinds(self) -> int:
        return len(self.shares.values)

    @property
    def mdps(self) -> list[MDP]:
        """Each distinct one."""
        return list(dict.fromkeys(mdp for task in self.tasks for mdp in task.mdps))

    @property
    def feature_names(self) -> Labels:
        return _feature_names(self.mdps)

    def domains(self) -> list[StatesAndActions]:
        """Return one for each task; or, where the kinds share their weights, for each kind."""
        mdps = (
            [task.mdps[0] for task in self.tasks]
            if self.own_weights or self.has_tasks
            else self.tasks[0].mdps
        )
        names = _feature_names(mdps) if len(mdps) > 1 else mdps[0].feature_table.names
        return [StatesAndActions(mdp, names) for mdp in mdps]

    def domain_of(self, task: int, kind: int) -> int:
        return task if self.own_weights or self.has_tasks else kind

    def learned_tables(self) -> list[LearnedTable]:
        return list(dict.fromkeys(table for task in self.tasks for table in _learned_tables_of(task)))

    def filled_tasks(self, tables: TableValues) -> list[Task]:
        """Return plain tasks, with these values for their learned tables."""
        mdps = {mdp: filled(mdp, tables) for mdp in self.mdps}
        distinct = {id(task.sensors): task.sensors for task in self.tasks}
        seen_by = {key: sensors.filled(shared, tables) for key, shared in distinct.items()}
        return [Task([mdps[mdp] for mdp in task.mdps], seen_by[id(task.sensors)]) for task in self.tasks]

    def reward(self, task: int, kind: int) -> Floats:
        """Return the (S, A) reward, which is finite even for an unavailable action."""
        weights = self.weights.reshape(self.n_kinds, -1)[kind] if self.own_weights else self.weights
        linear = reward_from(self.tasks[task].mdps[kind], weights)
        return add_terms(linear, self.terms, self.domain_of(task, kind), kind)


def _learned_tables_of(task: Task) -> Iterator[LearnedTable]:
    for part in (*task.sensors.values(), *task.mdps):
        yield from part.learned_tables.values()


def _feature_names(mdps: Sequence[MDP]) -> Labels:
    every = [mdp.feature_table.names for mdp in mdps]
    return next((names for names in every if not isinstance(names, range)), every[0])


def shares_of(values: Floats) -> Rows:
    return compress(np.array(values, float)[None], absent=-1.0)


def is_list_of_mdps(mdp: object) -> TypeGuard[Sequence[MDP]]:
    return not isinstance(mdp, (MDP, str)) and isinstance(mdp, Sequence)


def read_mdps(listed: Sequence[object], what: str, most: int) -> list[MDP]:
    """Check MDPs that share one set of weights, and put their features in one order."""
    if not listed:
        raise ValueError("mdp is an empty list")
    limits.check(f"the number of {what} that mdp lists", len(listed), most)
    mdps = [checked_mdp(mdp, f"mdp[{number}]") for number, mdp in enumerate(listed)]
    names = _feature_names(mdps)
    leader = next(number for number, mdp in enumerate(mdps) if mdp.feature_table.names is names)
    return [
        with_features_as(mdp, names, f"mdp[{number}]", f"mdp[{leader}]") for number, mdp in enumerate(mdps)
    ]


def read_listed_kinds(listed: Sequence[object], channel: Channel | Sequence[Channel]) -> Task:
    mdps = read_kinds_mdps(listed)
    return Task(mdps, read_sensors(channel, mdps[0]))


def read_kinds_mdps(listed: Sequence[object]) -> list[MDP]:
    """Read a list of MDPs, any of which may have made a track."""
    mdps = read_mdps(listed, "kinds", limits.KINDS)
    traits = {
        "n_states": "number of states",
        "n_actions": "number of actions",
        "horizon": "horizon",
        "copies": "memory",
    }
    for number, mdp in enumerate(mdps):
        for field, trait in traits.items():
            if getattr(mdp, field) != getattr(mdps[0], field):
                raise ValueError(
                    f"mdp[{number}] and mdp[0] differ in their {trait}, which all the kinds must share"
                )
    return mdps


def read_tasks(mdp: MDP | Sequence[MDP], channel: Channel | Sequence[Channel], kinds: int = 1) -> list[Task]:
    """Read one MDP, or a list of them with one channel for all or a list of those too."""
    if not is_list_of_mdps(mdp):
        lone = checked_mdp(mdp)
        return [Task([lone] * kinds, read_sensors(channel, lone))]
    mdps = read_mdps(mdp, "tasks", limits.TASKS)
    channels = cast(Sequence[Channel], channel) if _lists_channels(channel, mdps) else [channel] * len(mdps)
    if len(channels) != len(mdps):
        raise ValueError(f"channel lists {len(channels)} sensors, but mdp lists {len(mdps)} tasks")
    # Tasks of one size share a sensor's tables.
    tasks = list[Task]()
    read = dict[object, Sensors]()
    for number, (own, given) in enumerate(zip(mdps, channels, strict=True)):
        key = id(given), own.n_states, own.n_actions
        if key not in read:
            try:
                read[key] = read_sensors(given, own)
            except ValueError as error:
                raise ValueError(f"for mdp[{number}], {error}") from None
        if tasks and set(read[key]) != set(tasks[0].sensors):
            raise ValueError(f"channel[{number}] and channel[0] must name the same sensors")
        tasks.append(Task([own] * kinds, read[key]))
    return tasks


def _lists_channels(channel: Channel | Sequence[Channel], mdps: Sequence[MDP]) -> bool:
    """A list is one table if its items are rows: vectors, or an (A, Ω) matrix for each state."""
    if not isinstance(channel, Sequence) or isinstance(channel, str):
        return False
    if not all(isinstance(item, (list, tuple, np.ndarray)) for item in channel):
        return True
    shapes = {np.asarray(item, object).shape for item in channel}
    if all(len(shape) < 2 for shape in shapes):
        return False
    first = mdps[0]
    by_action = len(channel) == first.n_states and {shape[:-1] for shape in shapes} == {(first.n_actions,)}
    return len(channel) == len(mdps) or not by_action
