"""Several numbers, such as one for each trajectory of a block, held in SIMD registers.

Numba vectorises a loop over trajectories, but stores its sums to memory after every edge of
the chain. Values of this type stay in registers from edge to edge. Their width is part of the
type, and comes from the length of a tuple, so one kernel compiles to blocks of any width.

Each function's Python body says what it means, and runs when compiling is switched off; the
builder beneath it says the same to LLVM, which splits the vector to suit the processor.
"""

import ctypes
import math
import operator

import numpy as np
from llvmlite import binding, ir
from numba import types

from ..types import Floats, Integers
from .simd import INT32, LanesType, arithmetic, compiles, joined, same_lanes, shuffle

HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
# A kernel holds a few such values at once, which must not spill from the registers.
WIDTH = 32 if HAS_WIDE_REGISTERS else 16
COLUMNS = 4
ONES = (1.0,) * WIDTH
_LEAST_EXPONENT = -708.0
Lanes = Floats


def buffer(rows: int, width: int) -> Floats:
    """Return an empty (rows, width) array aligned to a cache line, so that no load spans two."""
    flat = np.empty(rows * width + 8)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(flat.data)) % 64 // 8
    return flat[skip : skip + rows * width].reshape(rows, width)


def lanes_of(numbers: tuple[float, ...]) -> Lanes:
    return np.array(numbers)


def splat(number: float, like: Lanes) -> Lanes:
    return np.full(len(like), number)


def load(array: Floats, row: int, like: Lanes) -> Lanes:
    return np.array(array[row])


def store(array: Floats, row: int, lanes: Lanes) -> None:
    array[row] = lanes


def take_rows(
    table: Floats, starts: Integers, row: int, column: int, out: Floats, first: int, like: Lanes
) -> None:
    """Copy `COLUMNS` entries from each lane's own place in a flat table, transposed, into `out`."""
    out[first : first + COLUMNS] = table[starts[row] + column + np.arange(COLUMNS)[:, None]]


def add_rows(
    table: Floats, starts: Integers, row: int, column: int, rows: Floats, first: int, like: Lanes
) -> None:
    """The reverse of `take_rows`: add `COLUMNS` rows to each lane's own place in the table."""
    np.add.at(table, starts[row] + column + np.arange(COLUMNS)[:, None], rows[first : first + COLUMNS])


def exp(lanes: Lanes) -> Lanes:
    """For numbers up to 0. Below -708 the answer is 0."""
    return np.where(lanes < _LEAST_EXPONENT, 0.0, np.exp(np.maximum(lanes, _LEAST_EXPONENT)))


def log(lanes: Lanes) -> Lanes:
    """For finite numbers of at least 1e-300."""
    return np.log(lanes)


def larger(left: Lanes, right: Lanes) -> Lanes:
    return np.where(left > right, left, right)


def total(lanes: Lanes) -> float:
    return float(lanes.sum())


def plus_total(number: float, lanes: Lanes) -> float:
    return number + total(lanes)


def smallest(lanes: Lanes) -> float:
    return float(lanes.min())


def _row(builder: ir.IRBuilder, data: ir.Value, row: ir.Value, like: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(data, like.type.as_pointer()), [row])


def _repeat(builder: ir.IRBuilder, scalar: ir.Value, like: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.Constant(like.type, ir.Undefined), scalar, INT32(0))
    return shuffle(builder, first, first, [0] * like.type.count)


def _fold(builder: ir.IRBuilder, vector: ir.Value, combine: ir.Value) -> ir.Value:
    """Combine halves until one number is left: a fixed order, so the same sum on any processor."""
    while (half := vector.type.count // 2) > 0:
        halves = (shuffle(builder, vector, vector, range(i, i + half)) for i in (0, half))
        vector = combine(builder, *halves)
    return builder.extract_element(vector, INT32(0))


def _lesser(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _greater(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _constant(like: ir.Value, number: float) -> ir.Value:
    return ir.Constant(like.type, [number] * like.type.count)


def _multiply_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, number: ir.Value) -> ir.Value:
    return arithmetic("fadd")(builder, arithmetic("fmul")(builder, left, right), number)


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    series = _constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        series = _multiply_add(builder, series, x, _constant(x, coefficient))
    return series


def _bits(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return builder.bitcast(x, ir.VectorType(ir.IntType(64), x.type.count))


@compiles(lanes_of, lambda numbers, *_: LanesType(numbers.count), types.UniTuple)
def _lanes_of(builder: ir.IRBuilder, numbers: ir.Value) -> ir.Value:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), numbers.type.count), ir.Undefined)
    for lane in range(numbers.type.count):
        vector = builder.insert_element(vector, builder.extract_value(numbers, lane), INT32(lane))
    return vector


@compiles(load, same_lanes, types.Array, types.Integer, LanesType)
def _load(builder: ir.IRBuilder, data: ir.Value, row: ir.Value, like: ir.Value) -> ir.Value:
    return builder.load(_row(builder, data, row, like), align=8)


@compiles(store, lambda *_: types.none, types.Array, types.Integer, LanesType)
def _store(builder: ir.IRBuilder, data: ir.Value, row: ir.Value, lanes: ir.Value) -> None:
    builder.store(lanes, _row(builder, data, row, lanes), align=8)


def _places(
    builder: ir.IRBuilder, table: ir.Value, starts: ir.Value, row: ir.Value, column: ir.Value, like: ir.Value
) -> list[ir.Value]:
    """Each lane's `COLUMNS` entries. Short loads and shuffles beat x86's gather instruction."""
    base = builder.gep(table, [column])
    piece = ir.VectorType(ir.DoubleType(), COLUMNS).as_pointer()
    starts = builder.gep(starts, [builder.mul(row, row.type(like.type.count))])
    offsets = (builder.load(builder.gep(starts, [INT32(lane)])) for lane in range(like.type.count))
    return [builder.bitcast(builder.gep(base, [offset]), piece) for offset in offsets]


def _halves(builder: ir.IRBuilder, parts: list[ir.Value]) -> tuple[ir.Value, ir.Value]:
    parts = joined(builder, parts, 2)
    return parts[0], parts[-1]


_ROW_ARGUMENTS = (
    types.Array,
    types.Array,
    types.Integer,
    types.Integer,
    types.Array,
    types.Integer,
    LanesType,
)


@compiles(take_rows, lambda *_: types.none, *_ROW_ARGUMENTS)
def _take_rows(
    builder: ir.IRBuilder,
    table: ir.Value,
    starts: ir.Value,
    row: ir.Value,
    column: ir.Value,
    out: ir.Value,
    first: ir.Value,
    like: ir.Value,
) -> None:
    pieces = [builder.load(place, align=8) for place in _places(builder, table, starts, row, column, like)]
    halves = _halves(builder, pieces)
    for k in range(COLUMNS):
        lanes = shuffle(builder, *halves, range(k, len(pieces) * COLUMNS, COLUMNS))
        builder.store(lanes, _row(builder, out, builder.add(first, first.type(k)), like), align=8)


@compiles(add_rows, lambda *_: types.none, *_ROW_ARGUMENTS)
def _add_rows(
    builder: ir.IRBuilder,
    table: ir.Value,
    starts: ir.Value,
    row: ir.Value,
    column: ir.Value,
    rows: ir.Value,
    first: ir.Value,
    like: ir.Value,
) -> None:
    places = (_row(builder, rows, builder.add(first, first.type(k)), like) for k in range(COLUMNS))
    halves = _halves(builder, [builder.load(place, align=8) for place in places])
    width = like.type.count
    for lane, place in enumerate(_places(builder, table, starts, row, column, like)):
        piece = shuffle(builder, *halves, range(lane, width * COLUMNS, width))
        builder.store(builder.fadd(builder.load(place, align=8), piece), place, align=8)


@compiles(exp, same_lanes, LanesType)
def _exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """exp(x) = 2^k exp(r), with k whole and |r| <= log(2) / 2, where Taylor's series is short."""
    vanishes = builder.fcmp_ordered("<", x, _constant(x, _LEAST_EXPONENT))
    x = builder.select(vanishes, _constant(x, 0.0), x)
    rounder = _constant(x, 1.5 * 2**52 + 1023)  # Adding this leaves 2^k's exponent in the lowest bits.
    biased = _multiply_add(builder, x, _constant(x, 1 / math.log(2)), rounder)
    for part_of_log_2 in (0.6931471803691238, 1.9082149292705877e-10):  # k times the first is exact.
        x = _multiply_add(builder, builder.fsub(biased, rounder), _constant(x, -part_of_log_2), x)
    series = _polynomial(builder, x, [1 / math.factorial(power) for power in range(14)])
    exponent = _bits(builder, biased)
    two_to_the_k = builder.bitcast(builder.shl(exponent, _constant(exponent, 52)), x.type)
    return builder.select(vanishes, _constant(x, 0.0), builder.fmul(series, two_to_the_k))


@compiles(log, same_lanes, LanesType)
def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """log(x) = k log(2) + 2 atanh((m - 1) / (m + 1)), with x = 2^k m and m within √2 of 1."""
    bits = _bits(builder, x)
    root_half = int(np.float64(0.5**0.5).view(np.int64))
    k = builder.ashr(builder.sub(bits, _constant(bits, root_half)), _constant(bits, 52))
    m = builder.bitcast(builder.sub(bits, builder.shl(k, _constant(bits, 52))), x.type)
    z = builder.fdiv(builder.fsub(m, _constant(x, 1.0)), builder.fadd(m, _constant(x, 1.0)))
    series = _polynomial(builder, builder.fmul(z, z), [2 / power for power in range(1, 23, 2)])
    whole = builder.sitofp(builder.trunc(k, ir.VectorType(INT32, x.type.count)), x.type)
    return _multiply_add(builder, whole, _constant(x, math.log(2)), builder.fmul(series, z))


@compiles(plus_total, lambda *_: types.float64, types.Float, LanesType)
def _plus_total(builder: ir.IRBuilder, number: ir.Value, lanes: ir.Value) -> ir.Value:
    """The last two join `number` one at a time, lest LLVM pick x86's slow horizontal addition."""
    while (half := lanes.type.count // 2) > 1:
        halves = (shuffle(builder, lanes, lanes, range(i, i + half)) for i in (0, half))
        lanes = arithmetic("fadd")(builder, *halves)
    for lane in range(lanes.type.count):
        number = builder.fadd(number, builder.extract_element(lanes, INT32(lane)))
    return number


@compiles(operator.mul, same_lanes, types.Float, LanesType)
def _scaled(builder: ir.IRBuilder, number: ir.Value, lanes: ir.Value) -> ir.Value:
    return arithmetic("fmul")(builder, _repeat(builder, number, lanes), lanes)


compiles(splat, same_lanes, types.Float, LanesType)(_repeat)
compiles(total, lambda *_: types.float64, LanesType)(lambda b, x: _fold(b, x, arithmetic("fadd")))
compiles(smallest, lambda *_: types.float64, LanesType)(lambda b, x: _fold(b, x, _lesser))
compiles(larger, same_lanes, LanesType, LanesType)(_greater)
compiles(operator.add, same_lanes, LanesType, LanesType)(arithmetic("fadd"))
compiles(operator.sub, same_lanes, LanesType, LanesType)(arithmetic("fsub"))
compiles(operator.mul, same_lanes, LanesType, LanesType)(arithmetic("fmul"))
compiles(operator.truediv, same_lanes, LanesType, LanesType)(arithmetic("fdiv"))
