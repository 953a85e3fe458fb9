"""Networks and their features, from tables that use people's own ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from umaxent_bench.core import limits
from umaxent_bench.core.spelling import as_label
from umaxent_bench.core.tables import Names, Table, read_table
from umaxent_bench.kernels.types import Array, Floats, Integers

from ..network.frames import network
from ..network.network import Network

PLACES = (["x", "y"], ["lon", "lat"])
OSMNX_ID = "u", "v", "key"
_SHARP = 0.7  # Radians. A lesser bend is no turn.
_ANGLED = ("left_turn", "right_turn")
_ENDS = ("source", "u"), ("target", "v")
_SHAPES = "geometry", "wkt"
DERIVED = ("link", "u_turn", *_ANGLED, "turning", "length")


@dataclass(frozen=True)
class Streets:
    network: Network
    features: list[pd.DataFrame]  # Of each task.
    links: Names
    nodes: Names
    crs: str | None
    labels: list[str]  # The columns of the links that the network keeps as text.
    task_column: str | None
    tasks: Names | None


def read_streets(
    links: Path,
    nodes: Path | None,
    crs: str | None,
    features: Sequence[str],
    labels: Sequence[str],
    task: str | None,
) -> Streets:
    """A feature is a column of the links, COLUMN=VALUE for 1 where that holds, or one of `DERIVED`.

    With a `task` column, every link has a row for each task.
    """
    columns = list(dict.fromkeys(name.partition("=")[0].strip() for name in features))
    keys = [task] if task else []
    known = [*columns, *labels, "link", "source", "target", *OSMNX_ID, *_SHAPES, "oneway", "length"]
    whole = with_osmnx_ids(read_table(links, [("link", "key"), *_ENDS, *keys], known).without_repeated_rows())
    if "link" not in whole:
        whole.fail("header: it needs the column link, or u, v and key")
    ids = whole.names("links", "link", *keys)
    tasks = whole.names("tasks", task, "link") if task else None
    tables = [whole]
    if task and tasks:
        limits.check("the number of tasks", len(tasks), limits.TASKS)
        task_of = whole.codes(task, tasks)
        tables = [whole.rows(task_of == number) for number in range(len(tasks))]
    orders = [_in_order_of_ids(table, ids) for table in tables]
    labels = [name for name in dict.fromkeys(labels) if name in whole and name != "link"]

    end_columns = [next(name for name in names if name in whole) for names in _ENDS]
    junctions, places = _junctions(whole, end_columns, nodes)
    link_of = whole.codes("link", ids)
    firsts = np.unique(link_of, return_index=True)[1]
    texts = [name for name in (*labels, *_SHAPES, "oneway") if name in whole]
    frame = (
        whole.cells[list(dict.fromkeys(texts))]
        .iloc[firsts]
        .astype(object)
        .rename(columns={"wkt": "geometry"})
    )
    frame.index = pd.Index(ids.labels, name="link")
    for (end, _), column in zip(_ENDS, end_columns, strict=True):
        codes = whole.codes(column, junctions)
        whole.refuse(codes != codes[firsts][link_of], column, "but this link has another in an earlier row")
        frame[end] = np.array(junctions.labels, object)[codes[firsts]]
    for own in (frame, places):
        if crs and own is not None:
            own.attrs["crs"] = crs
    try:
        city = network(frame, places)
    except ValueError as error:
        name, _, cause = str(error).partition(": ")
        path = {"links": links, "nodes": nodes or links}.get(name)
        cause = cause.replace("pass a GeoDataFrame that has a crs", "give --crs EPSG:4326")
        raise ValueError(f"{path}: {cause}" if path else f"{links}: {error}") from None
    values = [
        pd.DataFrame({name: _feature(name, table, city, order[city.after]) for name in features})
        for table, order in zip(tables, orders, strict=True)
    ]
    return Streets(city, values, ids, junctions, crs, labels, task, tasks)


def with_osmnx_ids(table: Table) -> Table:
    """Where u, v and key stand for a link, add its id, spelled as Python prints it."""
    if "link" in table or not all(name in table for name in OSMNX_ID):
        return table
    u, v, key = (table.cells[name].astype(object) for name in OSMNX_ID)
    ids = ("(" + u + ", " + v + ", " + key + ")").mask((u == "") & (v == ""), "")
    return replace(table, cells=table.cells.assign(link=ids.astype("category")))


def places_in(table: Table, gaps: bool) -> pd.DataFrame:
    """Return each pair of coordinates that the table has. With `gaps`, some cells may be empty."""
    columns = [name for pair in PLACES if all(name in table for name in pair) for name in pair]
    if not columns:
        table.fail("header: it needs the columns x and y, or lon and lat")
    places = pd.DataFrame({name: table.numbers(name, gaps) for name in columns})
    for name in columns:
        if places[name].isna().all():
            table.refuse(places[name].isna().to_numpy(), name, "and so is that whole column")
    for name, most in {"lon": 360, "lat": 90}.items():
        if name in places and not gaps:
            table.refuse(places[name].abs().to_numpy() > most, name, "which is no place on Earth")
    return places


def _junctions(
    links: Table, end_columns: Sequence[str], path: Path | None
) -> tuple[Names, pd.DataFrame | None]:
    if path is None:
        sources = links.names("nodes", end_columns[0])
        dead_ends = [
            name for name in links.names("nodes", end_columns[1]).labels if sources.code(name) is None
        ]
        return Names("nodes", [*sources.labels, *dead_ends]), None
    coordinates = [name for pair in PLACES for name in pair]
    table = read_table(path, [("node", "osmid")], ["node", "osmid", *coordinates]).without_repeated_rows()
    column = "node" if "node" in table else "osmid"
    labels = table.names("nodes", column).labels
    names = Names(f"nodes in {path}", labels)
    table.refuse_repeats(column, codes := table.codes(column, names))
    named = {text: names.code(text) for end in end_columns for text in links.cells[end].cat.categories}
    if lacking := [text for text, code in named.items() if code is None and text]:
        # Either file may hold the slip. If it is the nodes', it leaves one that no link has.
        is_unused = ~np.isin(codes, [code for code in named.values() if code is not None])
        if is_unused.sum() == len(lacking):
            table.refuse(
                is_unused, column, f"which no link of {links.path} has; and {lacking[0]!r} is missing"
            )
    places = places_in(table, gaps=False).set_axis(np.array(labels, object)[codes])
    return names, places.loc[labels]


def _in_order_of_ids(table: Table, ids: Names) -> Integers:
    """Return the row of each link, so that the order of the rows cannot change a result."""
    table.refuse_repeats("link", codes := table.codes("link", ids))
    if len(missing := np.setdiff1d(np.arange(len(ids)), codes)):
        table.fail(f"the task of row {table.cells.index[0]} has no row for link {ids.labels[missing[0]]!r}")
    return np.argsort(codes)


def _holds(cells: pd.Series, value: str) -> Floats:
    """Return 1 where a cell is this value, or is a list that has it, as OSMnx writes for a merged street."""
    members = [
        [text, *map(str, label)] if isinstance(label := as_label(text), tuple) else [text]
        for text in cells.cat.categories
    ]
    values = Names(f"values of {cells.name}", dict.fromkeys(chain(*members)))
    if (code := values.code(value)) is None:
        raise ValueError(f"--feature: {value!r} is not one of {values}")
    wanted = Names("", [values.labels[code]])
    alike = [any(wanted.code(one) is not None for one in own) for own in members]
    return np.asarray(np.array(alike, float)[cells.cat.codes])


def _feature(name: str, links: Table, city: Network, entered: Integers) -> Array:
    column, is_a_test, value = (part.strip() for part in name.partition("="))
    if is_a_test and column in links:
        return _holds(links.cells[column], value)[entered]
    if column in links and column != "link":
        return links.numbers(column)[entered]
    turns = city.turns
    if name == "link":
        return np.ones(len(turns))
    if name in _ANGLED and "angle" in turns:
        return np.asarray(~turns["u_turn"] & (turns["angle"] * (1 if name == "left_turn" else -1) > _SHARP))
    if name in DERIVED and name in turns:
        return np.asarray(turns[name])
    cause = (
        "needs --nodes, or a geometry column"
        if name in DERIVED
        else f"is not a column of {links.path}, nor one of {', '.join(DERIVED)}"
    )
    raise ValueError(f"--feature: {name!r} {cause}")
