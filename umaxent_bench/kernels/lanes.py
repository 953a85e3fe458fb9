"""`WIDTH` numbers, such as one for each trajectory of a block, held in SIMD registers.

Numba vectorises a loop over trajectories, but stores its sums to memory after every edge of
the chain. Values of this type stay in registers from edge to edge. Each function's Python
body says what it means, and runs when compiling is switched off; the builder beneath it
says the same to LLVM, which splits the vector to suit the processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import Floats, Integers

WIDTH = 16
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


def gather(table: Floats, offset: int, indices: Integers, row: int) -> Lanes:
    return np.array(table[offset + indices[row]])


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
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            given = (a, b, c, d)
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
        masks = (ir.Constant(ir.VectorType(_INT, half), list(range(i, i + half))) for i in (0, half))
        vector = combine(builder, *(builder.shuffle_vector(vector, vector, mask) for mask in masks))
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


@_compiles(gather, _LANES, types.Array, types.Integer, types.Array, types.Integer)
def _gather(builder: Any, table: Any, offset: Any, indices: Any, row: Any) -> Any:
    # Single loads: the gather instruction is several times slower under recent x86 microcode.
    base, first = builder.gep(table, [offset]), builder.mul(row, row.type(WIDTH))
    lanes = ir.Constant(_VECTOR, ir.Undefined)
    for lane in range(WIDTH):
        index = builder.load(builder.gep(indices, [builder.add(first, row.type(lane))]))
        lanes = builder.insert_element(lanes, builder.load(builder.gep(base, [index])), _INT(lane))
    return lanes


_compiles(splat, _LANES, types.Float)(_repeat)
_compiles(total, types.float64, _LanesType)(lambda b, lanes: _fold(b, lanes, _arithmetic("fadd")))
_compiles(smallest, types.float64, _LanesType)(lambda b, lanes: _fold(b, lanes, _lesser))
_compiles(operator.add, _LANES, _LanesType, _LanesType)(_arithmetic("fadd"))
_compiles(operator.sub, _LANES, _LanesType, _LanesType)(_arithmetic("fsub"))
_compiles(operator.mul, _LANES, _LanesType, _LanesType)(_arithmetic("fmul"))
_compiles(operator.truediv, _LANES, _LanesType, _LanesType)(_arithmetic("fdiv"))
