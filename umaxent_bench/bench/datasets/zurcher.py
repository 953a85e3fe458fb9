"""Harold Zurcher's bus records: Rust's raw .asc files, or a table of states and decisions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from umaxent_bench.agents.files.track_tables import read_trajectories
from umaxent_bench.agents.model.tracks import GAP
from umaxent_bench.core.tables import Names
from umaxent_bench.kernels.types import Floats, Integers

from ..worlds.replacement import ACTIONS
from . import MissingDataError, files

MILES_A_STATE = 5000
_HEADER = 11
_REPLACED_AT = [5, 8]
# Rust's groups 1 to 4: the numbers for each bus, and the buses.
_GROUPS = {"g870": (36, 15), "rt50": (60, 4), "t8h203": (81, 48), "a530875": (128, 37)}


class Fleet(NamedTuple):
    states: Integers  # (buses, months), padded with gaps, as is the next
    actions: Integers
    files: list[Path]
    first_gains: Integers  # Of the buses whose first month, which is dropped, is known.

    def advance_counts(self) -> list[int]:
        """Count the months in which a bus gained 0, 1, 2 and more states."""
        gains = _gains(self.states, self.actions)
        return list(np.bincount(np.concatenate([gains, self.first_gains]), minlength=1).tolist())

    def described(self) -> str:
        groups = {name: number for number, name in enumerate(_GROUPS, 1)}
        known = {file.name: groups.get(file.stem.casefold()) for file in self.files}
        return ", ".join(
            name if group is None else f"group {group} ({name})" for name, group in known.items()
        )


def _gains(states: Integers, actions: Integers) -> Integers:
    """As in Rust's estimates, the month of a replacement counts as at least one state."""
    before = states[..., :-1]
    after = states[..., 1:]
    action = actions[..., :-1]
    seen = (before != GAP) & (after != GAP) & (action != GAP)
    gains = np.where(action == 1, np.maximum(after, 1), after - before)[seen]
    return np.asarray(gains[gains >= 0])


def read_fleet(path: Path, n_states: int) -> Fleet:
    """Read one file; or a folder's files of groups 1 to 4, or else its other raw files or its
    bus_engines.csv.
    """
    paths = [path]
    if path.is_dir():
        try:
            raw = files.find(path, "*.[aA][sS][cC]")
            paths = [file for name in _GROUPS for file in raw if file.stem.casefold() == name] or raw
        except MissingDataError:
            paths = [files.only(path, "bus_engines.csv")]
    is_raw = paths[0].suffix.casefold() == ".asc"
    buses = [bus for file in paths for bus in (_raw if is_raw else _table)(file, n_states)]
    padded = np.full((2, len(buses), max(len(states) for states, _ in buses)), GAP)
    for number, bus in enumerate(buses):
        padded[:, number, : len(bus[0])] = bus
    states, actions = padded
    if is_raw:
        return Fleet(
            states[:, 1:].copy(), actions[:, 1:].copy(), paths, _gains(states[:, :2], actions[:, :2])
        )
    # A table has lost its first month, so a nearly new engine is taken to have begun at 0.
    firsts = states[:, 0]
    return Fleet(
        states, actions, paths, firsts[(firsts != GAP) & (firsts <= _gains(states, actions).max(initial=0))]
    )


def _table(path: Path, n_states: int) -> list[tuple[Integers, Integers]]:
    states = Names("mileage states", [str(state) for state in range(n_states)])
    records = read_trajectories(path, {None: states}, Names("actions", ACTIONS))
    if records.actions is None:
        raise ValueError(f"{path} has no action column")
    buses = list(zip(records.observations[None], records.actions, strict=True))
    for name, (mileage, decisions) in zip(records.names.labels, buses, strict=True):
        falls = (np.diff(mileage) < 0) & (mileage[1:] != GAP) & (decisions[:-1] == 0)
        if falls.any():
            raise ValueError(
                f"{path}: the mileage of bus {name!r} falls after step {falls.argmax()}, though its "
                f"engine was kept"
            )
    return buses


def _looks_like_buses(rows: Floats) -> bool:
    months, years = rows[:, [1, 9]], rows[:, [2, 10]]
    dated = np.all((months >= 1) & (months <= 12) & (years >= 1) & (years <= 99))
    return bool(dated and rows.min() >= 0 and np.all(np.diff(rows[:, _HEADER:]) >= 0))


def _raw(path: Path, n_states: int) -> list[tuple[Integers, Integers]]:
    """One column: for each bus, a header and then its monthly odometer readings."""
    column = files.numbers(path, 1, "one of Rust's bus files").ravel()
    length, count = _GROUPS.get(path.stem.casefold(), (None, None))
    sizes = [length] if length else range(_HEADER + 2, len(column) + 1)
    rows = next(
        (
            rows
            for size in sizes
            if not len(column) % size and _looks_like_buses(rows := column.reshape(-1, size))
        ),
        None,
    )
    if rows is None or len(rows) != (count or len(rows)):
        wanted = f"{count} buses of {length} numbers each" if count else "buses of equal length"
        raise ValueError(
            f"{path} is truncated, or is not one of Rust's bus files: its {len(column):,} numbers are not "
            f"{wanted}, with {_HEADER} header values and then rising odometer readings"
        )
    buses: list[tuple[Integers, Integers]] = []
    for row in rows:
        odometer = row[_HEADER:]
        replaced_at = np.unique([0, *row[_REPLACED_AT]])
        engine = np.searchsorted(replaced_at, odometer, side="right") - 1
        states = ((odometer - replaced_at[engine]) // MILES_A_STATE).astype(np.int64)
        if states.max() >= n_states:
            raise ValueError(
                f"{path}: bus {row[0]:.0f} reaches mileage state {states.max()}, "
                f"but the scenario has {n_states} states"
            )
        buses.append((states, (np.diff(engine, append=engine[-1]) > 0).astype(np.int64)))
    return buses
