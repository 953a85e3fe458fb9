"""The type behind `lanes` and `runs`, and the way that their functions are given to LLVM."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.vector = ir.VectorType(ir.DoubleType(), width)
        super().__init__(name=f"Lanes({width})")


INT32 = ir.IntType(32)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def same_lanes(*given: Any) -> Any:
    return next(kind for kind in given if isinstance(kind, LanesType))


def compiles(function: Any, result: Callable[..., Any], *kinds: Any) -> Callable[[Any], None]:
    """Register `build(builder, *arguments)` as the compiled form of `function`.

    A C-ordered array arrives as the address of its data, and an integer as 64 bits.
    """

    def register(build: Any) -> None:
        def typer(
            a: Any, b: Any = None, c: Any = None, d: Any = None, e: Any = None, f: Any = None, g: Any = None
        ) -> Any:
            given = (a, b, c, d, e, f, g)
            return result(*given) if all(map(isinstance, given, kinds)) else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def unwrap(kind: Any, value: Any) -> Any:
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


def shuffle(builder: Any, left: Any, right: Any, picks: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INT32, len(picks)), list(picks)))


def arithmetic(instruction: str) -> Any:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def joined(builder: Any, parts: list[Any], pieces: int = 1) -> list[Any]:
    """Join neighbouring vectors until at most this many are left."""
    while len(parts) > pieces:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    return parts
