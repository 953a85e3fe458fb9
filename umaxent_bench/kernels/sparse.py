"""Compressed sparse rows as plain arrays, without the cost of building a SciPy object."""

from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, kernel


class Rows(NamedTuple):
    """Row `i` holds `values[starts[i]:starts[i + 1]]`. Unsigned indices skip the wraparound."""

    starts: Integers  # uint64
    columns: Integers  # uint32
    values: Floats


def identity(size: int) -> Rows:
    return Rows(np.arange(size + 1, dtype=np.uint64), np.arange(size, dtype=np.uint32), np.ones(size))


def row_of_entry(rows: Rows) -> Integers:
    return np.repeat(np.arange(len(rows.starts) - 1), np.diff(rows.starts).astype(np.int64))


def compress(dense: Floats, absent: float = 0.0) -> Rows:
    """Keep the entries of a C-ordered matrix that differ from `absent`."""
    # Numba builds a plain tuple several times faster than a named one.
    return Rows(*_compress(dense, absent))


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


@kernel
def normalise(starts: Integers, values: Floats, slack_per_entry: float, most_slack: float) -> int:
    """Scale rows in place to sum to 1. Stop at the first that is no distribution, or return -1."""
    for i in range(len(starts) - 1):
        total = 0.0
        for j in range(starts[i], starts[i + 1]):
            if not values[j] >= 0:
                return i
            total += values[j]
        slack = min(slack_per_entry * (starts[i + 1] - starts[i]), most_slack)
        if not abs(total - 1) <= slack + 1e-7:
            return i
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
