"""Lanes that hold a tile: `RUN` neighbouring numbers from each of several places in an array, read flat.

Each place is a row of the tile. As in `lanes`, the number of rows is part of the type; and each
function's Python body says what it means, and the builder says it to LLVM.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from ..types import Floats, Integers
from .lanes import Lanes
from .simd import INT32, LanesType, arithmetic, compiles, joined, same_lanes, shuffle

RUN = 8
# A kernel holds a few tiles at once. With registers smaller than AVX-512's, tall ones spill to memory.
ROWS = 8 if binding.get_host_cpu_features().get("avx512f") else 2
Starts = tuple[int, ...]  # One for each row.


def spaced(stride: int, like: Lanes) -> Starts:
    """Rows `stride` apart. With 0, a load repeats one run, and an addition sums the rows."""
    return tuple(row * stride for row in range(len(like)))


def listed(starts: Integers, row: int, like: Lanes) -> Starts:
    return tuple(starts[row].tolist())


def load_tile(flat: Floats, starts: Starts, first: int) -> Lanes:
    return np.asarray(flat.ravel()[_cells(starts, first)])


def store_tile(flat: Floats, starts: Starts, first: int, tile: Lanes) -> None:
    flat.ravel()[_cells(starts, first)] = tile


def add_tile(flat: Floats, starts: Starts, first: int, tile: Lanes) -> None:
    np.add.at(flat.ravel(), _cells(starts, first), tile)


def row_totals(tile: Lanes) -> Lanes:
    return np.asarray(tile.reshape(-1, RUN).sum(axis=1))


def tile_of(rows: Lanes) -> Lanes:
    """Fill each row with its own number."""
    return rows.repeat(RUN)


def _cells(starts: Starts, first: int) -> Integers:
    assert min(starts) + first >= 0, "NumPy would wrap this around"
    return np.add.outer(np.add(starts, first), np.arange(RUN)).ravel()


_PLACE = types.Array, types.UniTuple, types.Integer


def _starts_like(*given: Any) -> Any:
    return types.UniTuple(types.int64, same_lanes(*given).vector.count)


def _packed(builder: Any, numbers: list[Any]) -> Any:
    starts = ir.Constant(ir.ArrayType(ir.IntType(64), len(numbers)), ir.Undefined)
    for row, number in enumerate(numbers):
        starts = builder.insert_value(starts, number, row)
    return starts


def _runs(builder: Any, flat: Any, starts: Any, first: Any) -> list[Any]:
    base = builder.gep(flat, [first])
    run = ir.VectorType(ir.DoubleType(), RUN).as_pointer()
    offsets = (builder.extract_value(starts, row) for row in range(starts.type.count))
    return [builder.bitcast(builder.gep(base, [offset]), run) for offset in offsets]


def _rows(builder: Any, tile: Any) -> list[Any]:
    return [shuffle(builder, tile, tile, range(k, k + RUN)) for k in range(0, tile.type.count, RUN)]


@compiles(spaced, _starts_like, types.Integer, LanesType)
def _spaced(builder: Any, stride: Any, like: Any) -> Any:
    return _packed(builder, [builder.mul(stride, stride.type(row)) for row in range(like.type.count)])


@compiles(listed, _starts_like, types.Array, types.Integer, LanesType)
def _listed(builder: Any, starts: Any, row: Any, like: Any) -> Any:
    first = builder.gep(starts, [builder.mul(row, row.type(like.type.count))])
    numbers = (builder.load(builder.gep(first, [INT32(k)])) for k in range(like.type.count))
    return _packed(builder, [builder.sext(number, row.type) for number in numbers])


@compiles(load_tile, lambda _, starts, *__: LanesType(starts.count * RUN), *_PLACE)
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


@compiles(row_totals, lambda tile, *_: LanesType(tile.vector.count // RUN), LanesType)
def _row_totals(builder: Any, tile: Any) -> Any:
    rows = tile.type.count // RUN
    while (size := tile.type.count) > rows:
        neighbours = (shuffle(builder, tile, tile, range(k, size, 2)) for k in (0, 1))
        tile = arithmetic("fadd")(builder, *neighbours)
    return tile


@compiles(tile_of, lambda rows, *_: LanesType(rows.vector.count * RUN), LanesType)
def _tile_of(builder: Any, rows: Any) -> Any:
    return shuffle(builder, rows, rows, [row for row in range(rows.type.count) for _ in range(RUN)])
