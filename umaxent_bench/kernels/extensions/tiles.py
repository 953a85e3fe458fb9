"""Lanes that hold a tile: `RUN` neighbouring numbers from each of `ROWS` places in an array, read flat.

As in `lanes`, each function's Python body says what it means, and the builder says it to LLVM.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..types import Floats, Integers
from .lanes import Lanes
from .simd import INT32, LanesType, arithmetic, compiles, joined, shuffle

ROWS, RUN = 8, 8
Starts = tuple[int, ...]  # One for each row.


def spaced(stride: int) -> Starts:
    """Rows `stride` apart. With 0, a load repeats one run, and an addition sums the rows."""
    return tuple(row * stride for row in range(ROWS))


def listed(starts: Integers, row: int) -> Starts:
    return tuple(starts[row].tolist())


def load_tile(flat: Floats, starts: Starts, first: int) -> Lanes:
    return np.asarray(flat.ravel()[_cells(starts, first)])


def store_tile(flat: Floats, starts: Starts, first: int, tile: Lanes) -> None:
    flat.ravel()[_cells(starts, first)] = tile


def add_tile(flat: Floats, starts: Starts, first: int, tile: Lanes) -> None:
    np.add.at(flat.ravel(), _cells(starts, first), tile)


def row_totals(tile: Lanes) -> Lanes:
    return np.asarray(tile.reshape(ROWS, RUN).sum(axis=1))


def tile_of(rows: Lanes) -> Lanes:
    """Fill each row with its own number."""
    return rows.repeat(RUN)


def _cells(starts: Starts, first: int) -> Integers:
    assert min(starts) + first >= 0, "NumPy would wrap this around"
    return np.add.outer(np.add(starts, first), np.arange(RUN)).ravel()


_TILE, _STARTS = LanesType(ROWS * RUN), types.UniTuple(types.int64, ROWS)
_PLACE = types.Array, types.UniTuple, types.Integer


def _packed(builder: Any, numbers: list[Any]) -> Any:
    starts = ir.Constant(ir.ArrayType(ir.IntType(64), ROWS), ir.Undefined)
    for row, number in enumerate(numbers):
        starts = builder.insert_value(starts, number, row)
    return starts


def _runs(builder: Any, flat: Any, starts: Any, first: Any) -> list[Any]:
    base, run = builder.gep(flat, [first]), ir.VectorType(ir.DoubleType(), RUN).as_pointer()
    return [
        builder.bitcast(builder.gep(base, [builder.extract_value(starts, row)]), run) for row in range(ROWS)
    ]


def _rows(builder: Any, tile: Any) -> list[Any]:
    return [shuffle(builder, tile, tile, range(row * RUN, (row + 1) * RUN)) for row in range(ROWS)]


@compiles(spaced, lambda *_: _STARTS, types.Integer)
def _spaced(builder: Any, stride: Any) -> Any:
    return _packed(builder, [builder.mul(stride, stride.type(row)) for row in range(ROWS)])


@compiles(listed, lambda *_: _STARTS, types.Array, types.Integer)
def _listed(builder: Any, starts: Any, row: Any) -> Any:
    first = builder.gep(starts, [builder.mul(row, row.type(ROWS))])
    numbers = (builder.load(builder.gep(first, [INT32(k)])) for k in range(ROWS))
    return _packed(builder, [builder.sext(number, row.type) for number in numbers])


@compiles(load_tile, lambda *_: _TILE, *_PLACE)
def _load_tile(builder: Any, *place: Any) -> Any:
    return joined(builder, [builder.load(run, align=8) for run in _runs(builder, *place)])[0]


@compiles(store_tile, lambda *_: types.none, *_PLACE, LanesType)
def _store_tile(builder: Any, flat: Any, starts: Any, first: Any, tile: Any) -> None:
    for run, row in zip(_runs(builder, flat, starts, first), _rows(builder, tile), strict=True):
        builder.store(row, run, align=8)


@compiles(add_tile, lambda *_: types.none, *_PLACE, LanesType)
def _add_tile(builder: Any, flat: Any, starts: Any, first: Any, tile: Any) -> None:
    for run, row in zip(_runs(builder, flat, starts, first), _rows(builder, tile), strict=True):
        builder.store(arithmetic("fadd")(builder, builder.load(run, align=8), row), run, align=8)


@compiles(row_totals, lambda *_: LanesType(ROWS), LanesType)
def _row_totals(builder: Any, tile: Any) -> Any:
    while (size := tile.type.count) > ROWS:
        neighbours = (shuffle(builder, tile, tile, range(k, size, 2)) for k in (0, 1))
        tile = arithmetic("fadd")(builder, *neighbours)
    return tile


@compiles(tile_of, lambda *_: _TILE, LanesType)
def _tile_of(builder: Any, rows: Any) -> Any:
    return shuffle(builder, rows, rows, [row for row in range(ROWS) for _ in range(RUN)])
