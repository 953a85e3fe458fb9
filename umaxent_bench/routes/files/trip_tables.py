"""Trips from tables that use people's own ids: exact routes, fixes, or a fleet's whole log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from umaxent_bench.core.sequences import MISSING_WORDS
from umaxent_bench.core.tables import Table, read_table
from umaxent_bench.kernels.types import Floats, Integers

from ..gps.splitting import split_trips
from ..gps.times import NO_TIME, in_seconds, with_dates
from ..trips import MOST_FAULTY, UNSEEN, ImpossibleRouteError, Route
from .street_tables import OSMNX_ID, PLACES, Streets, places_in, with_osmnx_ids

_ORDER = "step", "time", "timestamp"


@dataclass(frozen=True)
class Trips:
    table: Table
    trips: dict[str, Route | pd.DataFrame]
    rows: Mapping[str, Integers]  # Of each trip, in order.
    tasks: dict[str, int] | None
    note: str = ""

    @contextmanager
    def naming_impossible_steps(self) -> Iterator[None]:
        try:
            yield
        except ImpossibleRouteError as error:
            row = self.table.cells.index[self.rows[str(error.trip)][error.place]]
            cause = error.cause.replace("Put None", "Put a row with an empty link")
            self.table.fail(f"row {row}: trip {error.trip!r} {cause}")


def read_routes_table(path: Path, streets: Streets) -> Trips:
    """A route's rows name its links, or else its nodes. They go in order of `step`, a number or a time."""
    required: list[str | tuple[str, ...]] = [
        "trip",
        _ORDER,
        ("link", "node", "u"),
        *filter(None, [streets.task_column]),
    ]
    table = read_table(path, required, ["link", "node", *OSMNX_ID, *_ORDER]).without_repeated_rows()
    table = with_osmnx_ids(table)
    order = next(name for name in _ORDER if name in table)
    rows = _rows_of_trips(table, order, _times(table, order, gaps=False), may_repeat=False)
    column, names = (
        ("link", streets.links) if "link" in table or "node" not in table else ("node", streets.nodes)
    )
    if column not in table:
        table.fail("header: it needs the column link, or node, or u, v and key")
    cells = table.cells[column].astype(object)
    is_unknown = cells.map({text: names.code(text) is None for text in cells.unique()}).to_numpy(bool)
    is_unknown = is_unknown & ~cells.str.casefold().isin(MISSING_WORDS).to_numpy()
    ids = cells.to_numpy(copy=True)
    # A few unknown ids are passed on, so that the fit cuts their trips. Many are refused here, by their row.
    is_passed_on = is_unknown & (table.cells["trip"][is_unknown].nunique() <= MOST_FAULTY * len(rows))
    codes = table.rows(~is_passed_on).codes(column, names, empty=UNSEEN)
    ids[~is_passed_on] = np.array([*names.labels, None], object)[codes]
    routes = {name: ids[own].tolist() for name, own in rows.items()}
    empty = [name for name, route in routes.items() if all(step is None for step in route)]
    if len(empty) > MOST_FAULTY * len(rows):
        table.refuse(np.isin(np.arange(len(ids)), rows[empty[0]]), "trip", f"which has no {column}")
    lone = [f"{name!r}, in row {table.cells.index[own[0]]}" for name, own in rows.items() if len(own) == 1]
    note = (
        f"{path}: a trip of one row shows no choice, and its name may be a slip: trip {'; '.join(lone[:8])}"
    )
    return Trips(table, routes, rows, _tasks(table, streets, rows), note if lone else "")


def read_fixes_table(
    path: Path,
    streets: Streets,
    split_by: Sequence[str],
    time: str | None,
    cutting: Mapping[str, float | None],
) -> Trips:
    """With `split_by`, those columns name vehicles, whose fixes `split_trips` cuts with these options."""
    orders = (time,) if time else _ORDER[::-1] if split_by else ("time", "timestamp", "step")
    places = [name for pair in PLACES for name in pair]
    required: list[str | tuple[str, ...]] = [
        *(split_by or ["trip"]),
        orders,
        *filter(None, [streets.task_column]),
    ]
    table = read_table(path, required, [*orders, *places, "date"]).without_repeated_rows()
    order = next(name for name in orders if name in table)
    times = _times(table, order, gaps=order != "step")
    if order != "step" and "date" in table and order != "date":
        times = with_dates(f"{path}", times, table.cells[["date"]].astype(object))
    log = places_in(table, gaps=True).assign(time=times)
    if streets.crs:
        log.attrs["crs"] = streets.crs
    if split_by:
        for number, column in enumerate(split_by):
            vehicles = table.names("vehicles", column, order)
            log[number] = np.array(vehicles.labels, object)[table.codes(column, vehicles)]
        try:
            found = split_trips(log, by=list(range(len(split_by))), time="time", **cutting)
        except ValueError as error:
            table.fail(str(error).replace("log: the column 'time'", f"column {order}"))
        trips = {"/".join(map(str, key)): own for key, own in found.items()}
        if not trips:
            table.fail(f"column {order}: no vehicle has two fixes that are close enough in time to be a trip")
        rows = {name: own.index.to_numpy() for name, own in trips.items()}
        return Trips(table, trips, rows, _tasks(table, streets, rows))
    rows = _rows_of_trips(table, order, times, may_repeat=True)
    counts_rows = order == "step" and all(np.all(np.diff(times[own]) == 1) for own in rows.values())
    log = log.drop(columns="time") if counts_rows else log
    return Trips(
        table, {name: log.iloc[own] for name, own in rows.items()}, rows, _tasks(table, streets, rows)
    )


def _times(table: Table, column: str, gaps: bool) -> Floats:
    cells = table.cells[column].astype(object)
    is_given = ~cells.str.casefold().isin(NO_TIME).to_numpy()
    times = np.full(len(cells), np.nan)
    if cells[is_given].iloc[:: 1 + len(cells) // 1000].str.contains(r"\d[-/: Tt]\w|\d\.\d+\.\d").mean() < 0.5:
        times[is_given] = in_seconds(column, pd.Series(table.rows(is_given).numbers(column)))
    else:
        try:
            times = in_seconds(column, cells)
        except ValueError as error:
            quoted = cells.isin([text for text in cells.unique() if repr(text) in str(error)])
            table.fail(f"row {quoted.idxmax()}: {error}")
    if np.isnan(times).all() or not gaps:
        table.refuse(np.isnan(times), column, "but needs a number or a time")
    return times


def _rows_of_trips(table: Table, order: str, times: Floats, may_repeat: bool) -> dict[str, Integers]:
    names = table.names("trips", "trip", order)
    trips = table.codes("trip", names)
    if not may_repeat:
        table.refuse_repeats(f"trip and {order}", trips, np.unique(times, return_inverse=True)[1])
    return dict(
        zip(names.labels, np.split(np.lexsort((times, trips)), np.bincount(trips).cumsum()[:-1]), strict=True)
    )


def _tasks(table: Table, streets: Streets, rows: Mapping[str, Integers]) -> dict[str, int] | None:
    if not (streets.task_column and streets.tasks):
        return None
    task_of = table.codes(streets.task_column, streets.tasks)
    differs = np.zeros(len(task_of), bool)
    for own in rows.values():
        differs[own] = task_of[own] != task_of[own[0]]
    table.refuse(differs, streets.task_column, "but this trip begins in another task")
    return {name: int(task_of[own[0]]) for name, own in rows.items()}
