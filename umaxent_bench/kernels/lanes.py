"""`WIDTH` numbers, such as one for each trajectory of a block, held in SIMD registers.

Numba vectorises a loop over trajectories, but stores its sums to memory after every edge of
the chain. Values of this type stay in registers from edge to edge. Each function's Python
body says what it means, and runs when compiling is switched off; the builder beneath it
says the same to LLVM, which splits the vector to suit the processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import Floats, Integers

WIDTH, COLUMNS = 32, 4
_LEAST_EXPONENT = -708.0
Lanes = Floats


def buffer(rows: int) -> Floats:
    """Return an empty (rows, WIDTH) array aligned to a cache line, so that no load spans two."""
    flat = np.empty(rows * WIDTH + 8)
    skip = -flat.ctypes.data % 64 // 8
    return flat[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


def splat(number: float) -> Lanes:
    return np.full(WIDTH, number)


def load(array: Floats, row: int) -> Lanes:
    return np.array(array[row])


def store(array: Floats, row: int, lanes: Lanes) -> None:
    array[row] = lanes


def spread_rows(table: Floats, starts: Integers, row: int, column: int, out: Floats, first: int) -> None:
    """Copy `COLUMNS` entries from each lane's own place in a flat table, transposed, into `out`."""
    out[first : first + COLUMNS] = table[starts[row] + column + np.arange(COLUMNS)[:, None]]


def exp(lanes: Lanes) -> Lanes:
    """For numbers up to 0. Below -708 the answer stays at 3e-308."""
    return np.exp(np.maximum(lanes, _LEAST_EXPONENT))


def total(lanes: Lanes) -> float:
    return float(lanes.sum())


def smallest(lanes: Lanes) -> float:
    return float(lanes.min())


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT = ir.IntType(32)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _compiles(function: Any, result: Any, *kinds: Any) -> Callable[[Any], None]:
    """Register `build(builder, *arguments)` as the compiled form of `function`.

    A C-ordered array arrives as the address of its data, and an integer as 64 bits.
    """

    def register(build: Any) -> None:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None, e: Any = None, f: Any = None) -> Any:
            given = (a, b, c, d, e, f)
            return result if all(map(isinstance, given, kinds)) else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def unwrap(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Integer):
                    return context.cast(builder, value, kind, types.int64)
                return value

            built = build(builder, *map(unwrap, signature.args, values))
            return context.get_dummy_value() if result is types.none else built

        type_callable(function)(lambda context: typer)
        lower_builtin(function, *kinds)(lower)

    return register


def _row(builder: Any, data: Any, row: Any) -> Any:
    vectors = builder.bitcast(data, ir.VectorType(data.type.pointee, WIDTH).as_pointer())
    return builder.gep(vectors, [row])


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, WIDTH), None))


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    """Combine halves until one number is left: a fixed order, so the same sum on any processor."""
    while (half := vector.type.count // 2) > 0:
        halves = (_shuffle(builder, vector, vector, range(i, i + half)) for i in (0, half))
        vector = combine(builder, *halves)
    return builder.extract_element(vector, _INT(0))


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _arithmetic(instruction: str) -> Any:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


@_compiles(load, _LANES, types.Array, types.Integer)
def _load(builder: Any, data: Any, row: Any) -> Any:
    return builder.load(_row(builder, data, row), align=8)


@_compiles(store, types.none, types.Array, types.Integer, _LanesType)
def _store(builder: Any, data: Any, row: Any, lanes: Any) -> None:
    builder.store(lanes, _row(builder, data, row), align=8)


def _shuffle(builder: Any, left: Any, right: Any, picks: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(picks)), list(picks)))


@_compiles(spread_rows, types.none, *[types.Array] * 2, *[types.Integer] * 2, types.Array, types.Integer)
def _spread_rows(builder: Any, table: Any, starts: Any, row: Any, column: Any, out: Any, first: Any) -> None:
    # Short loads and shuffles: the gather instruction is slow under recent x86 microcode.
    base, piece = builder.gep(table, [column]), ir.VectorType(ir.DoubleType(), COLUMNS).as_pointer()
    starts = builder.gep(starts, [builder.mul(row, row.type(WIDTH))])
    places = (builder.gep(base, [builder.load(builder.gep(starts, [_INT(lane)]))]) for lane in range(WIDTH))
    parts = [builder.load(builder.bitcast(place, piece), align=8) for place in places]
    while len(parts) > 2:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    for k in range(COLUMNS):
        lanes = _shuffle(builder, parts[0], parts[1], range(k, WIDTH * COLUMNS, COLUMNS))
        builder.store(lanes, _row(builder, out, builder.add(first, first.type(k))), align=8)


@_compiles(exp, _LANES, _LanesType)
def _exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2^k exp(r), with k whole and |r| <= log(2) / 2, where Taylor's series is short."""

    def constant(number: float) -> Any:
        return ir.Constant(_VECTOR, [number] * WIDTH)

    def multiply_add(left: Any, right: Any, number: Any) -> Any:
        return _arithmetic("fadd")(builder, _arithmetic("fmul")(builder, left, right), number)

    x = builder.select(builder.fcmp_ordered("<", x, constant(_LEAST_EXPONENT)), constant(_LEAST_EXPONENT), x)
    rounder = constant(1.5 * 2**52 + 1023)  # Adding this leaves 2^k's exponent in the lowest bits.
    biased = multiply_add(x, constant(1 / math.log(2)), rounder)
    for part_of_log_2 in (0.6931471803691238, 1.9082149292705877e-10):  # k times the first is exact.
        x = multiply_add(builder.fsub(biased, rounder), constant(-part_of_log_2), x)
    series = constant(1 / math.factorial(13))
    for power in reversed(range(13)):
        series = multiply_add(series, x, constant(1 / math.factorial(power)))
    bits = ir.VectorType(ir.IntType(64), WIDTH)
    two_to_the_k = builder.shl(builder.bitcast(biased, bits), ir.Constant(bits, [52] * WIDTH))
    return builder.fmul(series, builder.bitcast(two_to_the_k, _VECTOR))


_compiles(splat, _LANES, types.Float)(_repeat)
_compiles(total, types.float64, _LanesType)(lambda b, lanes: _fold(b, lanes, _arithmetic("fadd")))
_compiles(smallest, types.float64, _LanesType)(lambda b, lanes: _fold(b, lanes, _lesser))
_compiles(operator.add, _LANES, _LanesType, _LanesType)(_arithmetic("fadd"))
_compiles(operator.sub, _LANES, _LanesType, _LanesType)(_arithmetic("fsub"))
_compiles(operator.mul, _LANES, _LanesType, _LanesType)(_arithmetic("fmul"))
_compiles(operator.truediv, _LANES, _LanesType, _LanesType)(_arithmetic("fdiv"))
