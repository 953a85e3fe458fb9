"""The type behind `lanes` and `runs`, and the way that their functions are given to LLVM."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.vector = ir.VectorType(ir.DoubleType(), width)
        super().__init__(name=f"Lanes({width})")


INT32 = ir.IntType(32)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def same_lanes(*given: types.Type) -> types.Type:
    return next(kind for kind in given if isinstance(kind, LanesType))


def compiles(
    function: Callable[..., object], result: Callable[..., types.Type], *kinds: type | tuple[type, ...]
) -> Callable[[Callable[..., ir.Value]], None]:
    """Register `build(builder, *arguments)` as the compiled form of `function`.

    A C-ordered array arrives as the address of its data, and an integer as 64 bits.
    """

    def register(build: Callable[..., ir.Value]) -> None:
        def typer(
            a: types.Type,
            b: types.Type | None = None,
            c: types.Type | None = None,
            d: types.Type | None = None,
            e: types.Type | None = None,
            f: types.Type | None = None,
            g: types.Type | None = None,
        ) -> types.Type:
            given = (a, b, c, d, e, f, g)
            return result(*given) if all(map(isinstance, given, kinds)) else None

        def lower(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            def unwrap(kind: types.Type, value: ir.Value) -> ir.Value:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Integer):
                    return context.cast(builder, value, kind, types.int64)
                return value

            built = build(builder, *map(unwrap, signature.args, values))
            return context.get_dummy_value() if built is None else built

        type_callable(function)(lambda context: typer)
        lower_builtin(function, *kinds)(lower)

    return register


def shuffle(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, picks: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INT32, len(picks)), list(picks)))


def arithmetic(instruction: str) -> Callable[..., ir.Value]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def joined(builder: ir.IRBuilder, parts: list[ir.Value], pieces: int = 1) -> list[ir.Value]:
    """Join neighbouring vectors until at most this many are left."""
    while len(parts) > pieces:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    return parts
