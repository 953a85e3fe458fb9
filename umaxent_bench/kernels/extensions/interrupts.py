"""Keeping Ctrl-C out of the two places where Numba cannot survive an exception.

Python runs a signal's handler at its next line of Python, wherever that is. Numba runs a few such lines while
it turns a kernel's result into Python objects, and does not check them for errors: an interrupt there is a
SystemError, or a crash. And its compiler calls Python from C, where an exception is lost or leaves a module
half made. So results are built here without any Python, and the compiler is interrupted only between kernels.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from llvmlite import ir
from numba import types
from numba.core import boxing, pythonapi
from numba.core.pythonapi import EnvironmentManager
from numba.core.types.containers import BaseNamedTuple


class UninterruptibleBoxing(pythonapi.PythonAPI):  # type: ignore[misc]
    """Takes a result's classes from the kernel's constants, where Numba would unpickle them on every call."""

    def from_native_value(
        self, typ: types.Type, val: ir.Value, env_manager: EnvironmentManager = None
    ) -> ir.Value:
        self._constants = env_manager
        if not isinstance(typ, BaseNamedTuple):
            return super().from_native_value(typ, val, env_manager)
        fields = boxing.box_tuple(
            typ, val, pythonapi._BoxContext(self.context, self.builder, self, env_manager)
        )
        # A NamedTuple's own constructor is written in Python.
        named = self.call_function_objargs(
            self._constant(tuple.__new__), [self._constant(typ.instance_class), fields]
        )
        self.decref(fields)
        return named

    def serialize_object(self, obj: object) -> ir.Value:
        return obj if isinstance(obj, type) else super().serialize_object(obj)

    def unserialize(self, serialized: ir.Value) -> ir.Value:
        if not isinstance(serialized, type):
            return super().unserialize(serialized)
        self.incref(found := self._constant(serialized))
        return found

    def _constant(self, value: object) -> ir.Value:
        return self._constants.read_const(self._constants.add_const(value))


class _Deferral:
    """A handler of Ctrl-C that only notes it, until `deliver` passes it on."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self._handler = handler
        self._is_pending = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._is_pending = True

    def deliver(self) -> None:
        if self._is_pending:
            self._is_pending = False
            self._handler(signal.SIGINT, None)


def _handler_of_this_thread() -> object:
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Hold Ctrl-C back until the end of the block, or until `deliver_ctrl_c`."""
    handler = _handler_of_this_thread()
    if not callable(handler):
        yield
        return
    deferral = _Deferral(handler)
    try:
        signal.signal(signal.SIGINT, deferral)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deferral.deliver()


def deliver_ctrl_c() -> None:
    if isinstance(handler := _handler_of_this_thread(), _Deferral):
        handler.deliver()
