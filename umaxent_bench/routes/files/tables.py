"""Networks and trips from tables that use people's own ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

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
    features: pd.DataFrame
    links: Names
    place_columns: list[str] | None


def read_streets(links: Path, nodes: Path | None, features: Sequence[str]) -> Streets:
    """A feature is a column of the links, COLUMN=VALUE for 1 where that holds, or one of `DERIVED`."""
    columns = list(dict.fromkeys(name.partition("=")[0].strip() for name in features))
    table = read_table(links, ["link", "source", "target"], [*columns, "length"])
    ids = table.names("links", "link")
    table.refuse_repeats("link", codes := table.codes("link", ids))
    places, place_columns = (None, None) if nodes is None else _places(nodes)
    junctions = table.names("nodes", "source") if places is None else Names("nodes", places.index)
    if places is None:
        dead_ends = [name for name in table.names("nodes", "target").labels if junctions.code(name) is None]
        junctions = Names("nodes", [*junctions.labels, *dead_ends])
    frame = pd.DataFrame(
        {end: np.array(junctions.labels, object)[table.codes(end, junctions)] for end in ("source", "target")}
    )
    order = np.argsort(codes)  # So that the order of the rows cannot change a result.
    try:
        city = network(frame.iloc[order].set_axis(pd.Index(ids.labels, name="link")), places)
    except ValueError as error:
        raise ValueError(f"{nodes or links}: {error}") from None
    entered = order[city.after]
    return Streets(
        city,
        pd.DataFrame({name: _feature(name, table, city, entered) for name in features}),
        ids,
        place_columns,
    )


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
    table = read_table(path, ["trip", "step", *columns])
    names = table.names("trips", "trip", "step")
    trips = table.codes("trip", names)
    steps = table.numbers("step")
    table.refuse_repeats("trip and step", trips, np.unique(steps, return_inverse=True)[1])
    rows = np.split(np.lexsort((steps, trips)), np.bincount(trips).cumsum()[:-1])
    if are_fixes:
        places = np.column_stack([table.numbers(column, gaps=True) for column in columns])
        return Trips(table, names, rows, [places[own] for own in rows])
    links = np.array([*streets.links.labels, None], object)[table.codes("link", streets.links, empty=UNSEEN)]
    table.refuse(np.bincount(trips, pd.notna(links))[trips] == 0, "trip", "which has no link")
    return Trips(table, names, rows, [links[own].tolist() for own in rows])
