"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, lowering, typed_passes
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])


class _CompactLower(lowering.Lower):  # type: ignore[misc]
    """Asks LLVM for small code.

    Our inner loops run over a sparse row or a few weights. Unrolling and vectorising them makes
    them slower, and doubles the time to compile; `lanes` vectorises what is worth it.
    """

    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "umaxent_bench_compact_lowering"
    lowering_class = _CompactLower


class _CompactCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CompactLowering if step is typed_passes.NativeLowering else step, purpose)
            for step, purpose in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


# Fused multiply-add only: the other fastmath flags break inf and NaN checks or reorder sums.
OPTIONS: dict[str, Any] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "pipeline_class": _CompactCompiler,
}

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk.

    Numba checks only a function's own file for edits, and names its cache entry after
    `__qualname__`. Putting a hash of every kernel file in that name means that an edit to a
    callee cannot leave a stale caller.
    """
    function.__qualname__ += f"_{_FINGERPRINT}"
    options = {"nogil": True, "no_cfunc_wrapper": True, **OPTIONS}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No cache folder is writable, so compile in every process.
        return cast(Function, numba.njit(**options)(function))


def interpreted(function: Function) -> Function:
    """Return a kernel's Python source, which takes any object and answers to Ctrl-C."""
    return cast(Function, getattr(function, "py_func", function))
