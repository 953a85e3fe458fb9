"""Trajectories from a long table, with a row for each step and a column for each sensor."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Observations
from umaxent_bench.core.tables import Names, Table, read_table
from umaxent_bench.kernels.types import Array, Integers

from ..model.tracks import GAP, ImpossibleTrackError, SensorKey

Reading = Names | Sequence[str]  # A sensor's symbols, or the columns of its real values.


@dataclass(frozen=True)
class Trajectories:
    table: Table
    names: Names
    # By sensor. A lone one has the key None, and the column "observation".
    observations: dict[SensorKey, list[Array] | Array]
    actions: list[Array] | Array | None
    tracks: Integers  # Of each row, as is the next.
    steps: Integers
    column: str  # The first sensor's.
    tasks: Integers | None = None  # Of each trajectory.

    @property
    def readings(self) -> Observations:
        """The observations, as `fit_irl` takes them."""
        return self.observations.get(None, self.observations)

    @contextmanager
    def naming_impossible_steps(self) -> Iterator[None]:
        try:
            yield
        except ImpossibleTrackError as error:
            track, step = error.places[0]
            others = [self.names.labels[track] for track, _ in error.places[1:]]
            also = f" So are {len(others):,} more: {Names('trajectories', others)}." if others else ""
            self.table.refuse(
                (self.tracks == track) & (self.steps == step),
                self.column,
                f"which cannot happen at step {step} of trajectory {self.names.labels[track]!r} under the "
                f"start distribution, the transitions and the channel, so it is impossible.{also} "
                f"{error.remedies}",
            )
            raise


def read_trajectories(
    path: Path,
    sensors: Mapping[Any, Reading],
    actions: Names,
    horizon: int | None = None,
    tasks: tuple[str, Names] | None = None,
) -> Trajectories:
    """`tasks` is the column that says which task a trajectory is in, and their names."""
    columns = {
        key: ["observation" if key is None else str(key)] if isinstance(one, Names) else list(one)
        for key, one in sensors.items()
    }
    wanted = [column for own in columns.values() for column in own]
    table = read_table(path, ["trajectory", "step", *wanted, *(tasks or ())[:1]], ["action"])
    for column in () if "action" in table else set(table.cells) - set(wanted):
        if difflib.SequenceMatcher(None, column.casefold(), "action").ratio() > 0.8:
            table.fail(
                f"header: the column {column!r} would be ignored; call it 'action', or something unlike it"
            )
    names = table.names("trajectories", "trajectory", "step")
    tracks = table.codes("trajectory", names)
    steps = _steps(table, horizon)
    lengths = np.zeros(len(names), steps.dtype)
    table.refuse_repeats("trajectory and step", tracks, steps)
    np.maximum.at(lengths, tracks, steps + 1)
    limits.check(f"the number of steps in {path}", int(lengths.sum()), limits.CELLS)
    ends = lengths.cumsum()
    places = (ends - lengths)[tracks] + steps

    def sequences(own: list[str], reading: Reading) -> list[Array] | Array:
        if isinstance(reading, Names):
            flat: Array = np.full(ends[-1], GAP, np.int32)
            flat[places] = table.codes(own[0], reading, empty=GAP)
        else:
            flat = np.full((ends[-1], len(own)), np.nan)
            flat[places] = np.column_stack([table.numbers(column, gaps=True) for column in own])
        return np.split(flat, ends[:-1]) if np.ptp(lengths) else flat.reshape(len(names), -1, *flat.shape[1:])

    taken = sequences(["action"], actions) if "action" in table else None
    seen = {key: sequences(columns[key], reading) for key, reading in sensors.items()}
    task = None if tasks is None else _task_of_each(table, tracks, *tasks)
    return Trajectories(table, names, seen, taken, tracks, steps, wanted[0], task)


def _task_of_each(table: Table, tracks: Integers, column: str, names: Names) -> Integers:
    of_row = table.codes(column, names)
    firsts = np.unique(tracks, return_index=True)[1]
    table.refuse(
        of_row != of_row[firsts][tracks], column, "but an earlier row puts this trajectory in another"
    )
    return of_row[firsts]


def _steps(table: Table, horizon: int | None) -> Integers:
    numbers = table.numbers("step")
    table.refuse((numbers < 0) | (numbers != np.floor(numbers)), "step", "but steps are whole numbers from 0")
    beyond = f"but with a horizon of {horizon} the steps run from 0 to {horizon - 1}" if horizon else None
    table.refuse(
        numbers >= (horizon or limits.HORIZON),
        "step",
        beyond or f"beyond the limit of {limits.HORIZON:,} steps",
    )
    table.refuse(
        (numbers == numbers.min()) & (numbers > 0),
        "step",
        "and no step is lower, but steps count from 0. Renumber them; or, if the first steps went "
        "unrecorded, add a row for step 0 with no observation",
    )
    return numbers.astype(np.int32)
