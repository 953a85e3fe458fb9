"""Asking for memory before it is needed, where the processor cannot guess the address."""

from llvmlite import ir
from numba import types

from ..types import Floats
from .simd import INT32, compiles


def prefetch(array: Floats, cell: int) -> None:
    """Begin to load this cell of a C-ordered array, read flat. It may lie out of range."""


@compiles(prefetch, lambda *_: types.none, types.Array, types.Integer)
def _prefetch(builder: ir.IRBuilder, data: ir.Value, cell: ir.Value) -> None:
    address = builder.bitcast(builder.gep(data, [cell]), ir.IntType(8).as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
    intrinsic = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    builder.call(intrinsic, [address, INT32(0), INT32(3), INT32(1)])  # To read, into every level, as data.
