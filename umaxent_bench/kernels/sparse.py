"""Compressed sparse rows as plain arrays, without the cost of building a SciPy object."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .extensions.jit import in_place, inlined, kernel
from .types import Floats, Integers


class Rows(NamedTuple):
    """Row `i` holds `values[starts[i]:starts[i + 1]]`. Unsigned indices skip the wraparound."""

    starts: Integers  # uint64
    columns: Integers  # uint32
    values: Floats


@lru_cache(maxsize=8)
def identity(size: int) -> Rows:
    return Rows(np.arange(size + 1, dtype=np.uint64), np.arange(size, dtype=np.uint32), np.ones(size))


def row_of_entry(rows: Rows) -> Integers:
    starts = rows.starts.view(np.int64)
    return np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])


def same_pattern(left: Rows, right: Rows) -> bool:
    return left.columns is right.columns or (
        left.starts.tobytes() == right.starts.tobytes() and left.columns.tobytes() == right.columns.tobytes()
    )


def transposed(rows: Rows, width: int) -> tuple[Rows, Integers]:
    """Return the transpose, and where in `rows` each of its entries came from."""
    order = np.argsort(rows.columns, kind="stable")
    starts = np.searchsorted(rows.columns[order], np.arange(width + 1)).astype(np.uint64)
    return Rows(starts, row_of_entry(rows)[order].astype(np.uint32), rows.values[order]), order


def compress(dense: Floats, absent: float = 0.0) -> Rows:
    """Keep the entries of a C-ordered matrix that differ from `absent`."""
    # Numba builds a plain tuple several times faster than a named one.
    return Rows(*_compress(dense, absent))


@inlined
def entries_of(starts: Integers, row: int) -> range:
    """An unsigned index spares Numba its test for a negative one, which shows in a loop this short."""
    return range(starts[np.uint64(row)], starts[np.uint64(row + 1)])


@kernel
def _compress(dense: Floats, absent: float) -> tuple[Integers, Integers, Floats]:
    height, width = dense.shape
    kept = 0
    for i in range(height):
        for j in range(width):
            kept += dense[i, j] != absent
    starts = np.empty(height + 1, np.uint64)
    columns = np.empty(kept, np.uint32)
    values = np.empty(kept)
    starts[0] = kept = 0
    for i in range(height):
        for j in range(width):
            if dense[i, j] != absent:
                columns[kept] = j
                values[kept] = dense[i, j]
                kept += 1
        starts[i + 1] = kept
    return starts, columns, values


@in_place
def normalise(
    starts: Integers, values: Floats, slack_per_entry: float, most_slack: float, optional: Floats
) -> int:
    """Scale rows in place to sum to 1. Stop at the first that is no distribution, or return -1.

    A row may be empty where `optional` has an entry that is not 0.
    """
    for i in range(len(starts) - 1):
        if starts[i] == starts[i + 1] and len(optional) and optional[i] != 0:
            continue
        total = 0.0
        for j in range(starts[i], starts[i + 1]):
            if not values[j] >= 0:
                return i
            total += values[j]
        slack = min(slack_per_entry * (starts[i + 1] - starts[i]), most_slack)
        if not abs(total - 1) <= slack + 1e-7:
            return i
        if abs(total - 1) > 4e-16 * (starts[i + 1] - starts[i]):  # So that reading twice changes no bit.
            for j in range(starts[i], starts[i + 1]):
                values[j] /= total
    return -1


@kernel
def multiply(rows: Rows, vector: Floats) -> Floats:
    """Return `rows @ vector`."""
    starts, columns, values = rows
    out = np.empty(len(starts) - 1)
    for i in range(len(out)):
        total = 0.0
        for j in range(starts[i], starts[i + 1]):
            total += values[j] * vector[columns[j]]
        out[i] = total
    return out


@kernel
def multiply_left(vector: Floats, rows: Rows, width: int) -> Floats:
    """Return `vector @ rows`."""
    starts, columns, values = rows
    out = np.zeros(width)
    for i in range(len(vector)):
        for j in range(starts[i], starts[i + 1]):
            out[columns[j]] += vector[i] * values[j]
    return out


@kernel
def row_sums(starts: Integers, values: Floats) -> Floats:
    """Return, for each entry, the sum of its row."""
    out = np.empty(len(values))
    for i in range(len(starts) - 1):
        total = 0.0
        for j in range(starts[i], starts[i + 1]):
            total += values[j]
        for j in range(starts[i], starts[i + 1]):
            out[j] = total
    return out


@in_place
def share_out(starts: Integers, shares: Floats, counts: Floats, out: Floats) -> None:
    """Fill `out` with each row's total of `counts`, divided among its entries by their `shares`."""
    for i in range(len(starts) - 1):
        total = 0.0
        for j in entries_of(starts, i):
            total += counts[j]
        for j in entries_of(starts, i):
            out[j] = total * shares[j]


@kernel
def values_at(rows: Rows, pattern: Rows) -> Floats:
    """Return the values of `rows`, zeros included, at the entries of `pattern`. Columns are sorted."""
    out = np.zeros(len(pattern.values))
    for i in range(len(rows.starts) - 1):
        k = np.int64(rows.starts[i])
        end = np.int64(rows.starts[i + 1])
        for j in range(pattern.starts[i], pattern.starts[i + 1]):
            while k < end and rows.columns[k] < pattern.columns[j]:
                k += 1
            if k < end and rows.columns[k] == pattern.columns[j]:
                out[j] = rows.values[k]
    return out


@kernel
def log_tilt(rows: Rows, logits: Floats) -> Floats:
    """Return log(new / old) for distributions tilted by exp(logits), accurately even near 0."""
    starts, _, probabilities = rows
    out = np.empty(len(logits))
    for i in range(len(starts) - 1):
        peak = -np.inf
        total = 0.0
        change = 0.0
        for j in range(starts[i], starts[i + 1]):
            peak = max(peak, logits[j])
        for j in range(starts[i], starts[i + 1]):
            total += probabilities[j] * np.exp(logits[j] - peak)
            change += probabilities[j] * np.expm1(logits[j] - peak)
        log_total = np.log1p(change) if total > 0.5 else np.log(total)
        for j in range(starts[i], starts[i + 1]):
            out[j] = logits[j] - peak - log_total
    return out


@in_place
def fill_transposed(rows: Rows, flat: Floats) -> None:
    """Write the transpose into a flat (width, rows) table of zeros."""
    starts, columns, values = rows
    height = len(starts) - 1
    for top in range(0, height, 8):  # Rows in step write to the same cache lines, where they are dense.
        bottom = min(top + 8, height)
        longest = 0
        for i in range(top, bottom):
            longest = max(longest, int(np.int64(starts[i + 1] - starts[i])))
        for k in range(longest):
            for i in range(top, bottom):
                j = starts[i] + np.uint64(k)
                if j < starts[i + 1]:
                    flat[np.int64(columns[j]) * height + i] = values[j]


@in_place
def read_transposed(rows: Rows, flat: Floats, values: Floats) -> None:
    """The reverse of `fill_transposed`: fill `values` with the table's, at the entries of `rows`."""
    starts, columns, _ = rows
    height = np.uint64(len(starts) - 1)
    for i in range(height):
        for j in entries_of(starts, i):
            values[j] = flat[columns[j] * height + i]
