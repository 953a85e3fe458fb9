"""Tables for a larger MDP in which each state has several copies, such as one for each last action.

`originals` always gives, for each state of the larger MDP, the state that it is a copy of.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from umaxent_bench.core.probabilities import Layout
from umaxent_bench.estimation.model.unknown import LearnedTable, Reader
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers

from .sensors import GaussianSensor, Sensor, SymbolSensor

Table = TypeVar("Table", Rows, Floats)


def copied_rows(originals: Integers, n_states: int, rows: Rows) -> Rows:
    """The table has one row for each state, or one for each state and action."""
    starts = rows.starts.view(np.int64)
    rows_a_state = (len(starts) - 1) // n_states
    chosen = (originals[:, None] * rows_a_state + np.arange(rows_a_state)).ravel()
    lengths = np.diff(starts)[chosen]
    new_starts = np.concatenate([[0], lengths.cumsum()])
    entries = np.arange(new_starts[-1]) + (starts[chosen] - new_starts[:-1]).repeat(lengths)
    return Rows(new_starts.astype(np.uint64), rows.columns[entries], rows.values[entries])


def _copied_columns(originals: Integers, n_states: int, values: Floats) -> Floats:
    return values.reshape(-1, n_states)[:, originals].ravel()


def entries_behind(copy: Callable[[Table], Table], table: Table) -> Integers:
    """Return, for each entry of the table's copy, the entry of the table that it came from."""
    if isinstance(table, Rows):
        return copy(table._replace(values=np.arange(len(table.values), dtype=float))).values.astype(np.int64)
    return copy(np.arange(len(table), dtype=float)).astype(np.int64)


def copied_stand_in(table: LearnedTable, copy: Callable[[Table], Table], layout: Layout) -> LearnedTable:
    """The copies of an entry are tied, so no more is learned than in the original."""
    entries = entries_behind(copy, table.guess)
    unit = None if table.unit is None else table.unit[entries]
    read = partial(_read_and_copy, table.read, copy, table.layout, layout)
    return LearnedTable(
        table.name, table.given, read, copy(table.guess), layout, unit, copy_of=(table, entries)
    )


def _read_and_copy(
    read: Reader[Any], copy: Callable[[Table], Table], before: Layout, after: Layout, given: object
) -> tuple[Table, Layout]:
    values, layout = read(given)
    # A table of the wrong shape keeps it, so that the caller can refuse it.
    return (copy(values), after) if layout.shape == before.shape else (values, layout)


def copied_sensor(sensor: Sensor, originals: Integers, n_states: int) -> Sensor:
    """Return the sensor that reads every copy of a state as this one reads the state."""
    size = len(originals)
    if isinstance(sensor, SymbolSensor):
        copy_rows = partial(copied_rows, originals, n_states)
        before = sensor.layout or Layout((n_states, n_states), sparse=True)
        layout = Layout((size, *before.shape[1:]), before.sparse)
        learned = {
            name: copied_stand_in(one, copy_rows, layout) for name, one in sensor.learned_tables.items()
        }
        return SymbolSensor(copy_rows(sensor.rows), layout, learned)
    copy = partial(_copied_columns, originals, n_states)
    of_means, of_std = sensor.layouts
    if len(of_std.shape) == len(of_means.shape) and of_std.shape[0] > 1:
        of_std = Layout((size, *of_std.shape[1:]))
    of_means = Layout(
        (size, *of_means.shape[1:]), labels=of_means.labels and (range(size), of_means.labels[1])
    )
    layouts = {"means": of_means, "std": of_std}
    return replace(
        sensor,
        means=copy(sensor.means),
        std=copy(sensor.std),
        shape=(sensor.shape[0], size),
        layouts=(of_means, of_std),
        learned_tables={
            name: copied_stand_in(one, copy, layouts[name]) for name, one in sensor.learned_tables.items()
        },
    )


def entries_of_sensor(sensor: Sensor, field: str, originals: Integers, n_states: int) -> Integers:
    """Return `entries_behind` for one of the tables of `copied_sensor`."""
    if isinstance(sensor, GaussianSensor):
        return entries_behind(partial(_copied_columns, originals, n_states), getattr(sensor, field))
    return entries_behind(partial(copied_rows, originals, n_states), sensor.rows)
