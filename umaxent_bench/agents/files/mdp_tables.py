"""MDPs from tables that use people's own names: one, or one for each task."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Sparse
from umaxent_bench.core.model_tables import amounts_in, checked_distributions, feature_matrix
from umaxent_bench.core.tables import Names, Table, natural_order, read_table
from umaxent_bench.estimation.model.unknown import guessed
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..model.mdp import MDP, changed

if TYPE_CHECKING:
    import pandas as pd

Read = TypeVar("Read")


class Paths(NamedTuple):
    transitions: Path
    start: Path | None
    features: Path | None
    terminal: Path | None


class NamedMDPs(NamedTuple):
    mdps: list[MDP]
    states: Names
    actions: Names
    tasks: Names | None


def read_mdps(
    paths: Paths,
    end_states: Sequence[str],
    task_column: str | None,
    horizon: int | None,
    discount: float,
    strengths: Mapping[str, float],
) -> NamedMDPs:
    """A table with the `task_column` has rows for each task, and any other serves them all.

    The default start is uniform. A table that `strengths` names is a guess, to be learned.
    """
    optional = [task_column] if task_column else []
    transitions = read_table(paths.transitions, ["state", "action", "next_state", "probability"], optional)
    start = read_table(paths.start, ["state", "probability"], optional) if paths.start else None
    features = read_table(paths.features, ["state"], ["action", *optional]) if paths.features else None
    terminal = read_table(paths.terminal, ["state"], optional) if paths.terminal else None
    tasks = _task_names(task_column, [transitions, start, features, terminal])
    reader = _Reader(transitions, terminal, end_states, task_column, tasks)

    ends = [reader.ends(table) for table in reader.by_task(terminal)]
    ends_everywhere = np.all(ends, axis=0)
    moves = reader.each(
        transitions,
        lambda table, task: guessed(
            "transitions",
            reader.moves(table or transitions, ends_everywhere if task is None else ends[task]),
            strengths,
        ),
    )
    firsts = reader.each(start, lambda table, _: guessed("start", reader.start(table), strengths))
    values = reader.each(features, lambda table, _: reader.features(table))
    mdps = []
    for task, parts in enumerate(zip(moves, firsts, values, strict=True)):
        try:
            mdp = MDP(*parts, horizon=horizon, discount=discount, terminal=ends[task])
        except ValueError as error:
            raise ValueError(reader.in_names(str(error), task)) from None
        names = reader.states.labels if features is None else parts[2].columns.tolist()
        mdps.append(changed(mdp, feature_table=replace(mdp.feature_table, names=names)))
    return NamedMDPs(mdps, reader.states, reader.actions, tasks)


def _task_names(column: str | None, tables: Sequence[Table | None]) -> Names | None:
    if column is None:
        return None
    first = next((table for table in tables if table is not None and column in table), None)
    if first is None:
        raise ValueError(
            f"--task: none of the transitions, start, features and terminal has the column {column!r}, so "
            "the tasks would all be the same"
        )
    tasks = first.names("tasks", column, "state")
    limits.check("the number of tasks", len(tasks), limits.TASKS)
    return tasks


class _Reader:
    def __init__(
        self,
        transitions: Table,
        terminal: Table | None,
        end_states: Sequence[str],
        column: str | None,
        tasks: Names | None,
    ) -> None:
        self._column = column
        self._tasks = tasks
        states = transitions.names("states", "state", "action")
        # An end state needs no rows of its own, but something must lead to it.
        listed = Names("end states", [*end_states, *(terminal.names("", "state").labels if terminal else ())])
        reached = transitions.names("", "next_state").labels if len(listed) else []
        only_reached = [
            name for name in reached if states.code(name) is None and listed.code(name) is not None
        ]
        self.states = Names("states", sorted([*states.labels, *only_reached], key=natural_order))
        self.actions = transitions.names("actions", "action", "state", "next_state")
        self._n_pairs = len(self.states) * len(self.actions)
        limits.check(f"states * actions in {transitions.path}", self._n_pairs, limits.CELLS)
        self._ends = np.zeros(len(self.states), bool)
        for name in end_states:
            if (code := self.states.code(name)) is None:
                raise ValueError(f"--terminal: {name!r} is not a file, nor one of {self.states}")
            self._ends[code] = True

    def by_task(self, table: Table | None) -> list[Table | None]:
        if self._tasks is None or self._column is None:
            return [table]
        if table is None or self._column not in table:
            return [table] * len(self._tasks)
        codes = table.codes(self._column, self._tasks)
        if len(missing := np.setdiff1d(np.arange(len(self._tasks)), codes)):
            table.fail(f"there is no row for the task {self._tasks.labels[missing[0]]!r}")
        return [table.rows(codes == task) for task in range(len(self._tasks))]

    def each(self, table: Table | None, read: Callable[[Table | None, int | None], Read]) -> list[Read]:
        """Read a table for each task. One that they share is read once, and so is learned once."""
        tables = self.by_task(table)
        if tables[0] is table:
            return [read(table, None)] * len(tables)
        return [read(own, task) for task, own in enumerate(tables)]

    def ends(self, table: Table | None) -> Mask:
        ends = self._ends.copy()
        if table is not None:
            ends[table.codes("state", self.states)] = True
        return ends

    def moves(self, table: Table, ends: Mask) -> Sparse:
        places = self._pairs(table), table.codes("next_state", self.states)
        table.refuse_repeats("state, action and next_state", *places)
        ending = ends.repeat(len(self.actions))
        kept = ~ending[places[0]]
        staying = np.flatnonzero(ending)
        probabilities = np.concatenate([amounts_in(table, "probability")[kept], np.ones(len(staying))])
        pairs = np.concatenate([places[0][kept], staying])
        successors = np.concatenate([places[1][kept], staying // len(self.actions)])
        moves = sparse.csr_array(
            (probabilities, (pairs, successors)), shape=(self._n_pairs, len(self.states))
        )
        hint = ". Every state needs rows for every action, unless it is given as --terminal"
        return checked_distributions(table, moves, lambda pair: f"from {self._pair_name(pair)}", hint)

    def start(self, table: Table | None) -> Floats:
        if table is None:
            return np.full(len(self.states), 1 / len(self.states))
        codes = table.codes("state", self.states)
        table.refuse_repeats("state", codes)
        first = np.bincount(codes, amounts_in(table, "probability"), len(self.states)).astype(float)
        checked_distributions(table, sparse.csr_array(first[None]), lambda _: "of all the starts")
        return first

    def features(self, table: Table | None) -> pd.DataFrame:
        if table is None:
            return None
        table = replace(table, cells=table.cells.drop(columns=self._column or [], errors="ignore"))
        if "action" in table:
            return feature_matrix(
                table, ["state", "action"], self._pairs(table), self._n_pairs, self._pair_name
            )
        rows = table.codes("state", self.states)
        states = self.states
        return feature_matrix(table, ["state"], rows, len(states), lambda s: f"state {states.labels[s]!r}")

    def in_names(self, message: str, task: int) -> str:
        """Reword an error from `MDP`, which knows the states by number."""
        message = re.sub(
            r"state (\d+)", lambda found: f"state {self.states.labels[int(found[1])]!r}", message
        )
        message = message.replace("terminal=", "--terminal")
        return message if self._tasks is None else f"task {self._tasks.labels[task]!r}: {message}"

    def _pairs(self, table: Table) -> Integers:
        return table.codes("state", self.states) * len(self.actions) + table.codes("action", self.actions)

    def _pair_name(self, pair: int) -> str:
        state, action = divmod(pair, len(self.actions))
        return f"state {self.states.labels[state]!r}, action {self.actions.labels[action]!r}"
