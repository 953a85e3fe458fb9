"""Stopping a fit: at its time limit, or at Ctrl-C."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from types import FrameType
from typing import TypeVar

from numba.core import event

_POLL = 0.05

Result = TypeVar("Result")


class TimedOut(BaseException):
    """Not an Exception, so that a method's own `except Exception` lets it through."""


def timed_out_message(limit: float) -> str:
    return f"timed out: the fit passed its time limit of {limit:g} s"


def grace(limit: float) -> float:
    """How long past its limit a fit may stay deaf, in compiled code, before its worker is ended."""
    return 3 + limit / 4


class Stopwatch(event.Listener):  # type: ignore[misc]
    """Seconds since it was made, less those that Numba spent compiling or loading."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._paused_at = 0.0
        self._depth = 0

    def on_start(self, _: object) -> None:
        self._paused_at = self._paused_at if self._depth else time.perf_counter()
        self._depth = self._depth + 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        self._began += 0 if self._depth else time.perf_counter() - self._paused_at

    @property
    def compiling(self) -> bool:
        return self._depth > 0

    @property
    def seconds(self) -> float:
        return (self._paused_at if self._depth else time.perf_counter()) - self._began


def timed(call: Callable[[], Result], limit: float | None, may_exit: bool) -> tuple[Result, float]:
    """Return the answer and its seconds, or raise `TimedOut`. Stopping deaf code needs `may_exit`."""
    watch = Stopwatch()
    with event.install_listener("numba:compiler_lock", watch):
        try:
            if limit is None:
                answer = call()
            elif threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
                with _alarm(watch, limit, may_exit):
                    answer = call()
            else:
                answer = _in_a_thread(call, watch, limit, may_exit)
        except Exception:
            if limit is None or watch.seconds <= limit:  # Numba may have turned the alarm into an error.
                raise
    if limit is not None and (seconds := watch.seconds) > limit:
        raise TimedOut
    return answer, watch.seconds if limit is None else seconds


@contextmanager
def _watchdog(limit: float, may_exit: bool) -> Iterator[Callable[[float], None]]:
    """Yield a way to have the process ended, a little after so many seconds. It needs no interpreter lock."""
    with open(os.devnull, "w") as nowhere:

        def arm(seconds: float) -> None:
            if may_exit:
                faulthandler.dump_traceback_later(seconds + grace(limit), exit=True, file=nowhere)

        try:
            yield arm
        finally:
            if may_exit:
                faulthandler.cancel_dump_traceback_later()


@contextmanager
def _alarm(watch: Stopwatch, limit: float, may_exit: bool) -> Iterator[None]:
    with _watchdog(limit, may_exit) as arm:

        def ring(_: int, frame: FrameType | None) -> None:
            if watch.compiling or watch.seconds <= limit:
                arm(max(limit - watch.seconds, 0) + 30 * watch.compiling)
            elif frame and frame.f_code.co_filename not in (
                __file__,
                contextlib.__file__,
            ):  # Never while tidying up.
                raise TimedOut

        earlier = signal.signal(signal.SIGALRM, ring)
        arm(limit)
        signal.setitimer(signal.ITIMER_REAL, limit, _POLL)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier)


def _in_a_thread(call: Callable[[], Result], watch: Stopwatch, limit: float, may_exit: bool) -> Result:
    """Where there are no signals, as on Windows or a Dask worker.

    A thread that will not stop ends its worker if it `may_exit`, and is otherwise left behind.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(run,), daemon=True)
    with _watchdog(limit, may_exit) as arm:
        arm(limit)
        thread.start()
        while thread.is_alive() and (watch.compiling or watch.seconds <= limit):
            arm(max(limit - watch.seconds, 0) + 30 * watch.compiling)
            thread.join(_POLL)
        if thread.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(TimedOut)
            )
            thread.join(2 * grace(limit) if may_exit else 10 * _POLL)
            raise TimedOut
    return outcome.result()


@contextmanager
def heeding_ctrl_c() -> Iterator[Callable[[], None]]:
    """Yield a check that raises if Ctrl-C was pressed, even if Numba or a method then swallowed it."""
    pressed = False

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def check() -> None:
        if pressed:
            raise KeyboardInterrupt from None

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, note)
    try:
        yield check
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        check()
