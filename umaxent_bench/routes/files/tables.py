"""Networks and trips from tables that use people's own ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import limits
from umaxent_bench.core.tables import Names, Table, read_table
from umaxent_bench.kernels.types import Integers

from ..network.frames import network
from ..network.network import Network
from ..trips import UNSEEN, ImpossibleRouteError

_SHARP = 0.7  # Radians. A lesser bend is no turn.
_PLACES = (["x", "y"], ["lon", "lat"])
_ANGLED = ("left_turn", "right_turn")
DERIVED = ("link", "u_turn", *_ANGLED, "length")


@dataclass(frozen=True)
class Streets:
    network: Network
    features: list[pd.DataFrame]  # Of each task.
    links: Names
    place_columns: list[str] | None
    labels: list[str]  # The columns of the links that the network keeps as text.
    task_column: str | None
    tasks: Names | None


def read_streets(
    links: Path, nodes: Path | None, features: Sequence[str], labels: Sequence[str], task: str | None
) -> Streets:
    """A feature is a column of the links, COLUMN=VALUE for 1 where that holds, or one of `DERIVED`.

    With a `task` column, every link has a row for each task.
    """
    columns = list(dict.fromkeys(name.partition("=")[0].strip() for name in features))
    keys = [task] if task else []
    whole = read_table(links, ["link", "source", "target", *keys], [*columns, *labels, "length"])
    ids = whole.names("links", "link", *keys)
    tasks = whole.names("tasks", task, "link") if task else None
    tables = [whole]
    if task and tasks:
        limits.check("the number of tasks", len(tasks), limits.TASKS)
        task_of = whole.codes(task, tasks)
        tables = [whole.rows(task_of == number) for number in range(len(tasks))]
    orders = [_in_order_of_ids(table, ids) for table in tables]
    labels = [name for name in dict.fromkeys(labels) if name in whole and name != "link"]

    places, place_columns = (None, None) if nodes is None else _places(nodes)
    junctions = whole.names("nodes", "source") if places is None else Names("nodes", places.index)
    if places is None:
        dead_ends = [name for name in whole.names("nodes", "target").labels if junctions.code(name) is None]
        junctions = Names("nodes", [*junctions.labels, *dead_ends])
    ends = {end: whole.codes(end, junctions) for end in ("source", "target")}
    link_of = whole.codes("link", ids)
    firsts = np.unique(link_of, return_index=True)[1]
    for end, codes in ends.items():
        whole.refuse(codes != codes[firsts][link_of], end, "but this link has another in an earlier row")
    frame = pd.DataFrame(
        {name: whole.cells[name].to_numpy(object)[firsts] for name in labels}
        | {end: np.array(junctions.labels, object)[codes[firsts]] for end, codes in ends.items()},
        pd.Index(ids.labels, name="link"),
    )
    try:
        city = network(frame, places)
    except ValueError as error:
        raise ValueError(f"{nodes or links}: {error}") from None
    values = [
        pd.DataFrame({name: _feature(name, table, city, order[city.after]) for name in features})
        for table, order in zip(tables, orders, strict=True)
    ]
    return Streets(city, values, ids, place_columns, labels, task, tasks)


def _in_order_of_ids(table: Table, ids: Names) -> Integers:
    """Return the row of each link, so that the order of the rows cannot change a result."""
    table.refuse_repeats("link", codes := table.codes("link", ids))
    if len(missing := np.setdiff1d(np.arange(len(ids)), codes)):
        table.fail(f"the task of row {table.cells.index[0]} has no row for link {ids.labels[missing[0]]!r}")
    return np.argsort(codes)


def _places(path: Path) -> tuple[pd.DataFrame, list[str]]:
    table = read_table(path, ["node"], [name for pair in _PLACES for name in pair])
    columns = next((pair for pair in _PLACES if all(name in table for name in pair)), None)
    if columns is None:
        table.fail("header: it needs the columns x and y, in metres, or lon and lat")
    names = table.names("nodes", "node")
    table.refuse_repeats("node", codes := table.codes("node", names))
    places = pd.DataFrame(
        {name: table.numbers(name) for name in columns}, np.array(names.labels, object)[codes]
    )
    return places.loc[names.labels], columns


def _feature(name: str, links: Table, city: Network, entered: Integers) -> Any:
    column, is_a_test, value = (part.strip() for part in name.partition("="))
    if is_a_test and column in links:
        values = Names(f"values of {column}", links.cells[column].cat.categories)
        if (code := values.code(value)) is None:
            raise ValueError(f"--feature: {value!r} is not one of {values}")
        alike = [Names("", [values.labels[code]]).code(label) is not None for label in values.labels]
        return np.array(alike, float)[links.cells[column].cat.codes][entered]
    if column in links and column != "link":
        return links.numbers(column)[entered]
    turns = city.turns
    if name == "link":
        return np.ones(len(turns))
    if name in _ANGLED and "angle" in turns:
        return ~turns["u_turn"] & (turns["angle"] * (1 if name == "left_turn" else -1) > _SHARP)
    if name in DERIVED and name in turns:
        return turns[name]
    cause = (
        "needs --nodes"
        if name in DERIVED
        else f"is not a column of {links.path}, nor one of {', '.join(DERIVED)}"
    )
    raise ValueError(f"--feature: {name!r} {cause}")


@dataclass(frozen=True)
class Trips:
    table: Table
    names: Names
    rows: Sequence[Integers]  # Of each trip, in order.
    trips: list[Any]
    tasks: Integers | None

    @contextmanager
    def naming_impossible_steps(self) -> Iterator[None]:
        try:
            yield
        except ImpossibleRouteError as error:
            row = self.table.cells.index[self.rows[error.trip][error.place]]
            cause = error.cause.replace("Put None", "Put a row with an empty link")
            self.table.fail(f"row {row}: trip {self.names.labels[error.trip]!r} {cause}")


def read_trips(path: Path, streets: Streets, are_fixes: bool) -> Trips:
    """A trip's rows go in order of `step`, which may be any rising number, such as seconds."""
    if are_fixes and streets.place_columns is None:
        raise ValueError("--fixes needs --nodes")
    columns = streets.place_columns if are_fixes else ["link"]
    assert columns is not None
    table = read_table(path, ["trip", "step", *columns, *filter(None, [streets.task_column])])
    names = table.names("trips", "trip", "step")
    trips = table.codes("trip", names)
    steps = table.numbers("step")
    table.refuse_repeats("trip and step", trips, np.unique(steps, return_inverse=True)[1])
    rows = np.split(np.lexsort((steps, trips)), np.bincount(trips).cumsum()[:-1])
    tasks = None
    if streets.task_column and streets.tasks:
        task_of = table.codes(streets.task_column, streets.tasks)
        tasks = task_of[[own[0] for own in rows]]
        table.refuse(task_of != tasks[trips], streets.task_column, "but this trip begins in another task")
    if are_fixes:
        places = np.column_stack([table.numbers(column, gaps=True) for column in columns])
        return Trips(table, names, rows, [places[own] for own in rows], tasks)
    links = np.array([*streets.links.labels, None], object)[table.codes("link", streets.links, empty=UNSEEN)]
    table.refuse(np.bincount(trips, pd.notna(links))[trips] == 0, "trip", "which has no link")
    return Trips(table, names, rows, [links[own].tolist() for own in rows], tasks)
