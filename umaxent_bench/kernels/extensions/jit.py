"""How kernels are compiled."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core import compiler, compiler_machinery, lowering, typed_passes, untyped_passes
from numba.extending import overload

from .cache import Cache
from .interrupts import UninterruptibleBoxing, deferring_ctrl_c, deliver_ctrl_c

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompactLower(lowering.Lower):  # type: ignore[misc]
    """Asks LLVM for small code.

    Our inner loops run over a sparse row or a few weights. Unrolling and vectorising them makes
    them slower, and doubles the time to compile; `lanes` vectorises what is worth it.
    """

    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        context = self.context.subtarget(get_python_api=partial(UninterruptibleBoxing, self.context))
        context.create_cpython_wrapper(self.library, self.fndesc, self.env, self.call_helper, release_gil)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "umaxent_bench_compact_lowering"
    lowering_class = _CompactLower


# These inline closures and fuse array expressions. Kernels have neither, and skipping them saves a twentieth
# of the time to compile.
_UNNEEDED_PASSES = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites


class _CompactCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        """Compiling makes millions of objects, and the collector's sweeps would be a tenth of its time."""
        deliver_ctrl_c()
        was_on = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_on:
                gc.enable()

    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CompactLowering if step is typed_passes.NativeLowering else step, purpose)
            for step, purpose in pipeline.passes
            if step not in _UNNEEDED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


# Fused multiply-add only: the other fastmath flags break inf and NaN checks or reorder sums.
_OPTIONS: dict[str, object] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "pipeline_class": _CompactCompiler,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function, allocates: bool = True) -> Function:
    """Compile `function` on first use, and keep the machine code on disk."""
    compiled = numba.njit(nogil=True, _nrt=allocates, **_OPTIONS)(function)
    compiled._cache = Cache(function)
    if not numba.config.DISABLE_JIT:
        compiled._compile_for_args = deferring_ctrl_c()(compiled._compile_for_args)
    return cast(Function, compiled)


def in_place(function: Function) -> Function:
    """A kernel that makes no array. With no references to count, it is quicker to compile and to call."""
    return kernel(function, allocates=False)


def inlined(function: Function) -> Function:
    """A part of a kernel, which makes no array, and which Python never calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def method(caller: Function) -> Function:
    """Let kernels use `caller`, which calls the method of its own name on a NamedTuple.

    Functions passed as arguments defeat the disk cache; the methods of an argument do not.
    """

    def implementation(instance: types.NamedTuple, *_: types.Type) -> object:
        return getattr(instance.instance_class, caller.__name__)

    overload(caller, jit_options={**_OPTIONS, "no_cpython_wrapper": True}, strict=False)(implementation)
    return caller


def compiled_as(replacement: Callable[..., object]) -> Callable[[Function], Function]:
    """Make kernels that call the decorated function call the kernel `replacement` instead."""

    def register(function: Function) -> Function:
        def implementation(*_: types.Type) -> object:
            return lambda *arguments: replacement(*arguments)

        overload(function, jit_options={**_OPTIONS, "no_cpython_wrapper": True}, strict=False)(implementation)
        return function

    return register


def interpreted(function: Function) -> Function:
    """Return a kernel's Python source, which takes any object and answers to Ctrl-C."""
    return cast(Function, getattr(function, "py_func", function))
