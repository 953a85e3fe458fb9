"""Rounding numbers below 2e-308 to zero, for the length of a kernel.

x86 processors take up to a hundred times as long over them, and the tails of a blur are full of
them. Elsewhere these functions do nothing.
"""

import platform
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

_IS_X86 = platform.machine().casefold() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 0x8040  # Both for results and for operands.
_WORD = ir.IntType(32)


def flush_subnormals() -> int:
    """Return the thread's earlier mode, which the caller must restore."""
    return 0


def restore_subnormals(mode: int) -> None:
    return None


def _control(builder: ir.IRBuilder, instruction: str, place: ir.Value) -> None:
    if _IS_X86:
        address = builder.bitcast(place, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{instruction}"), [address]
        )


type_callable(flush_subnormals)(lambda context: lambda: types.uint32)
type_callable(restore_subnormals)(lambda context: lambda mode: types.none)


@lower_builtin(flush_subnormals)
def _flush(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    place = cgutils.alloca_once_value(builder, _WORD(0))
    _control(builder, "stmxcsr", place)
    earlier = builder.load(place)
    builder.store(builder.or_(earlier, _WORD(_FLUSH_TO_ZERO)), place)
    _control(builder, "ldmxcsr", place)
    return earlier


@lower_builtin(restore_subnormals, types.uint32)
def _restore(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    _control(builder, "ldmxcsr", cgutils.alloca_once_value(builder, values[0]))
    return context.get_dummy_value()
