"""Models and data from tables that use people's own names, matched by name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from umaxent_bench.kernels.types import Floats, Integers

from . import arrays
from .inputs import Sparse
from .probabilities import distributions, sums_to_one
from .tables import Names, Table, natural_order, read_table


def amounts_in(table: Table, column: str) -> Floats:
    numbers = table.numbers(column)
    table.refuse(numbers < 0, column, "which is negative")
    return numbers


def checked_distributions(
    table: Table, matrix: Sparse, place: Callable[[int], str], hint: str = ""
) -> Sparse:
    rows = arrays.sparse_rows(str(table.path), matrix)
    distributions(rows, lambda row: f"{table.path}: the probability {place(row)}", lambda: hint)
    return matrix


def read_channel_table(path: Path, source: str, sources: Names) -> tuple[Sparse, Names]:
    """Read a long table (source, observation, probability), or a matrix with a column a symbol."""
    table = read_table(path, [source], ["observation", "probability"])
    rows = table.codes(source, sources)
    hint = ""
    if "observation" in table or "probability" in table:
        table = read_table(path, [source, "observation", "probability"])
        symbols = table.names("channel's symbols", "observation", source)
        columns = table.codes("observation", symbols)
        probabilities = amounts_in(table, "probability")
        table.refuse_repeats(f"{source} and observation", rows, columns)
    else:
        table.refuse_repeats(source, rows)
        symbols = Names("channel's symbols", sorted(table.others(source), key=natural_order))
        if not symbols:
            table.fail(
                "header: it needs a column for each symbol, or the columns observation and probability"
            )
        probabilities = np.concatenate([amounts_in(table, symbol) for symbol in symbols.labels])
        rows, columns = np.tile(rows, len(symbols)), np.repeat(np.arange(len(symbols)), len(rows))
    matrix = sparse.csr_array((probabilities, (rows, columns)), shape=(len(sources), len(symbols)))
    if sums_to_one(matrix, axis=0):
        hint = ". Each symbol's sums to 1 instead, so the table may be transposed"
    return checked_distributions(
        table, matrix, lambda row: f"from {source} {sources.labels[row]!r}", hint
    ), symbols


def feature_matrix(
    table: Table, keys: list[str], rows: Integers, size: int, place: Callable[[int], str]
) -> pd.DataFrame:
    table.refuse_repeats(" and ".join(keys), rows)
    if len(missing := np.setdiff1d(np.arange(size), rows)):
        table.fail(f"there is no row for {place(int(missing[0]))}")
    matrix = pd.DataFrame({name: table.numbers(name) for name in table.others(*keys)}, index=rows)
    if matrix.empty:
        table.fail("header: it needs a column for each feature")
    adds_up = np.isclose(2 * matrix, matrix.sum()).all(axis=1)
    named_so = table.cells[keys[0]].astype(object).str.contains(r"\b(?:totals?|sum)\b", case=False)
    table.refuse(named_so & adds_up, keys[0], "which looks like a row of totals; remove it, or rename it")
    return matrix.sort_index()


def long_form(table: Floats | Sparse, **axes: Names) -> pd.DataFrame:
    """Return a table of probabilities as this module reads it, with a column for each axis."""
    entries = sparse.coo_array(table if np.ndim(table) == 2 else table[None])
    flat = entries.row.astype(np.int64) * entries.shape[1] + entries.col
    places = np.unravel_index(flat, [len(names) for names in axes.values()])
    columns = {
        axis: np.array(names.labels, object)[place]
        for (axis, names), place in zip(axes.items(), places, strict=True)
    }
    return pd.DataFrame(columns | {"probability": entries.data})
