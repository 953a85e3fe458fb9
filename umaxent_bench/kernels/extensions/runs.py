"""Lanes that hold a run: as many neighbouring numbers of an array, read flat, as fill one register.

As in `lanes`, each function's Python body says what it means, and the builder says it to LLVM.
"""

import numpy as np
from llvmlite import ir
from numba import types

from ..types import Floats
from .lanes import HAS_WIDE_REGISTERS, Lanes
from .simd import LanesType, compiles

RUN = 8 if HAS_WIDE_REGISTERS else 4
ONES = (1.0,) * RUN
_RUN_TYPE = LanesType(RUN)


def load_run(flat: Floats, first: int) -> Lanes:
    assert first >= 0, "NumPy would wrap this around"
    return np.asarray(flat.ravel()[first + np.arange(RUN)])


def store_run(flat: Floats, first: int, run: Lanes) -> None:
    assert first >= 0, "NumPy would wrap this around"
    flat.ravel()[first + np.arange(RUN)] = run


def add_run(flat: Floats, first: int, run: Lanes) -> None:
    store_run(flat, first, load_run(flat, first) + run)


def _in_order(result: ir.Value) -> ir.Value:
    """An array with gaps between its entries cannot be read flat."""
    return lambda flat, *_: result if flat.layout == "C" else None


def _address(builder: ir.IRBuilder, flat: ir.Value, first: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(flat, [first]), _RUN_TYPE.vector.as_pointer())


@compiles(load_run, _in_order(_RUN_TYPE), types.Array, types.Integer)
def _load_run(builder: ir.IRBuilder, flat: ir.Value, first: ir.Value) -> ir.Value:
    return builder.load(_address(builder, flat, first), align=8)


@compiles(store_run, _in_order(types.none), types.Array, types.Integer, LanesType)
def _store_run(builder: ir.IRBuilder, flat: ir.Value, first: ir.Value, run: ir.Value) -> None:
    builder.store(run, _address(builder, flat, first), align=8)


@compiles(add_run, _in_order(types.none), types.Array, types.Integer, LanesType)
def _add_run(builder: ir.IRBuilder, flat: ir.Value, first: ir.Value, run: ir.Value) -> None:
    place = _address(builder, flat, first)
    builder.store(builder.fadd(builder.load(place, align=8), run, flags=["contract"]), place, align=8)
