"""Models and data from tables that use people's own names, matched by name."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..kernels.jit import Floats, Integers
from . import arrays, limits
from .mdp import MDP
from .tables import Names, Table, natural_order, read_table
from .tracks import GAP, ImpossibleTrackError


@dataclass(frozen=True)
class Trajectories:
    table: Table
    names: Names
    observations: list[Integers]
    actions: list[Integers] | None
    tracks: Integers  # Of each row, as is the next.
    steps: Integers

    @contextmanager
    def naming_impossible_steps(self) -> Iterator[None]:
        try:
            yield
        except ImpossibleTrackError as error:
            self.table.refuse(
                (self.tracks == error.track) & (self.steps == error.step),
                "observation",
                f"which cannot happen at step {error.step} of trajectory {self.names.labels[error.track]!r} "
                "under the start distribution, the transitions and the channel",
            )
            raise


def read_trajectories(path: Path, symbols: Names, actions: Names, horizon: int | None = None) -> Trajectories:
    table = read_table(path, ["trajectory", "step", "observation"], ["action"])
    if "action" not in table:
        for column in table.cells:
            if difflib.SequenceMatcher(None, column.casefold(), "action").ratio() > 0.8:
                table.fail(
                    f"header: the column {column!r} would be ignored; call it 'action', or "
                    "something unlike it"
                )
    names = table.names("trajectories", "trajectory", "step")
    tracks, numbers = table.codes("trajectory", names), table.numbers("step")
    table.refuse((numbers < 0) | (numbers % 1 != 0), "step", "but steps are whole numbers from 0")
    beyond = f"but with a horizon of {horizon} the steps run from 0 to {horizon - 1}" if horizon else None
    table.refuse(
        numbers >= (horizon or limits.HORIZON),
        "step",
        beyond or f"beyond the limit of {limits.HORIZON:,} steps",
    )
    steps, lengths = numbers.astype(np.int64), np.zeros(len(names), np.int64)
    table.refuse_repeats("trajectory and step", tracks, steps)
    np.maximum.at(lengths, tracks, steps + 1)
    limits.check(f"the number of steps in {path}", int(lengths.sum()), limits.CELLS)
    ends = lengths.cumsum()

    def sequences(column: str, known: Names) -> list[Integers]:
        flat = np.full(ends[-1], GAP)
        flat[(ends - lengths)[tracks] + steps] = table.codes(column, known, empty=GAP)
        return list(np.split(flat, ends[:-1]))

    taken = sequences("action", actions) if "action" in table else None
    return Trajectories(table, names, sequences("observation", symbols), taken, tracks, steps)


def _amounts(table: Table, column: str) -> Floats:
    numbers = table.numbers(column)
    table.refuse(numbers < 0, column, "which is negative")
    return numbers


def _distributions(table: Table, matrix: Any, place: Callable[[int], str], hint: str = "") -> Any:
    rows = arrays.sparse_rows(str(table.path), matrix)
    arrays.distributions(rows, lambda row: f"{table.path}: the probability {place(row)}", lambda: hint)
    return matrix


def read_channel(path: Path, source: str, sources: Names) -> tuple[Any, Names]:
    """Read a long table (source, observation, probability), or a matrix with a column a symbol."""
    table = read_table(path, [source], ["observation", "probability"])
    rows, hint = table.codes(source, sources), ""
    if "observation" in table or "probability" in table:
        table = read_table(path, [source, "observation", "probability"])
        symbols = table.names("channel's symbols", "observation", source)
        columns, chances = table.codes("observation", symbols), _amounts(table, "probability")
        table.refuse_repeats(f"{source} and observation", rows, columns)
    else:
        table.refuse_repeats(source, rows)
        symbols = Names("channel's symbols", sorted(table.others(source), key=natural_order))
        if not symbols:
            table.fail(
                "header: it needs a column for each symbol, or the columns observation and probability"
            )
        chances = np.concatenate([_amounts(table, symbol) for symbol in symbols.labels])
        rows, columns = np.tile(rows, len(symbols)), np.repeat(np.arange(len(symbols)), len(rows))
    matrix = sparse.csr_array((chances, (rows, columns)), shape=(len(sources), len(symbols)))
    if arrays.sums_to_one(matrix, axis=0):
        hint = ". Each symbol's sums to 1 instead, so the table may be transposed"
    return _distributions(table, matrix, lambda row: f"from {source} {sources.labels[row]!r}", hint), symbols


def _feature_matrix(
    table: Table, keys: list[str], rows: Integers, size: int, place: Callable[[int], str]
) -> pd.DataFrame:
    table.refuse_repeats(" and ".join(keys), rows)
    for missing in np.setdiff1d(np.arange(size), rows):
        table.fail(f"there is no row for {place(int(missing))}")
    matrix = pd.DataFrame({name: table.numbers(name) for name in table.others(*keys)}, index=rows)
    if matrix.empty:
        table.fail("header: it needs a column for each feature")
    adds_up = np.isclose(2 * matrix, matrix.sum()).all(axis=1)
    named_so = table.cells[keys[0]].str.contains(r"\b(?:totals?|sum)\b", case=False)
    table.refuse(named_so & adds_up, keys[0], "which looks like a row of totals; remove it, or rename it")
    return matrix.sort_index()


def read_program(
    features: Path, counts: Path, channel: Path | None
) -> tuple[pd.DataFrame, Floats, Any, Names]:
    """Return `fit_maxent`'s features, counts and channel, and the elements' names."""
    table = read_table(features, ["element"])
    elements = table.names("elements", "element")
    matrix = _feature_matrix(table, ["element"], table.codes("element", elements), len(elements), str)
    emissions, symbols = (None, elements) if channel is None else read_channel(channel, "element", elements)

    table = read_table(counts, ["observation"], ["count"])
    seen = table.codes("observation", symbols)
    if "count" in table:
        table.refuse_repeats("observation", seen)
    elif table.others("observation"):
        table.fail("header: it needs a count column; or, for one row a sighting, no column but observation")
    amounts = _amounts(table, "count") if "count" in table else np.ones(len(seen))
    if emissions is not None:
        table.refuse(
            (emissions.sum(axis=0)[seen] == 0) & (amounts > 0), "observation", "which no element emits"
        )
    return matrix, np.bincount(seen, amounts, len(symbols)).astype(float), emissions, elements


def read_mdp(
    transitions: Path, start: Path | None, features: Path | None, horizon: int | None, discount: float
) -> tuple[MDP, Names, Names]:
    """Return the MDP, and the names of its states and actions. The default start is uniform."""
    table = read_table(transitions, ["state", "action", "next_state", "probability"])
    states, actions = (
        table.names("states", "state", "action"),
        table.names("actions", "action", "state", "next_state"),
    )
    n_pairs = len(states) * len(actions)
    limits.check(f"states * actions in {transitions}", n_pairs, limits.CELLS)

    def pairs(table: Table) -> Integers:
        return table.codes("state", states) * len(actions) + table.codes("action", actions)

    def pair_name(pair: int) -> str:
        return (
            f"state {states.labels[pair // len(actions)]!r}, action {actions.labels[pair % len(actions)]!r}"
        )

    places = pairs(table), table.codes("next_state", states)
    table.refuse_repeats("state, action and next_state", *places)
    moves = sparse.csr_array((_amounts(table, "probability"), places), shape=(n_pairs, len(states)))
    _distributions(
        table, moves, lambda pair: f"from {pair_name(pair)}", ". Every state needs rows for every action"
    )

    first = np.full(len(states), 1 / len(states))
    if start is not None:
        table = read_table(start, ["state", "probability"])
        table.refuse_repeats("state", table.codes("state", states))
        first = np.bincount(table.codes("state", states), _amounts(table, "probability"), len(states)).astype(
            float
        )
        _distributions(table, sparse.csr_array(first[None]), lambda _: "of all the starts")

    names, values = states.labels, None
    if features is not None:
        table = read_table(features, ["state"], ["action"])
        if "action" in table:
            matrix = _feature_matrix(table, ["state", "action"], pairs(table), n_pairs, pair_name)
            values = matrix.to_numpy().reshape(len(states), len(actions), -1)
        else:
            matrix = _feature_matrix(
                table,
                ["state"],
                table.codes("state", states),
                len(states),
                lambda s: f"state {states.labels[s]!r}",
            )
            values = matrix.to_numpy()
        names = matrix.columns.tolist()
    mdp = MDP(moves, first, values, horizon=horizon, discount=discount)
    vars(mdp)["_feature_names"] = names
    return mdp, states, actions
