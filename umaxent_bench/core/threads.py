"""Threads for a single fit. Work is split the same way however many there are, so results match."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_SERIAL = ContextVar("serial", default=False)


@contextmanager
def one_thread() -> Iterator[None]:
    token = _SERIAL.set(True)
    try:
        yield
    finally:
        _SERIAL.reset(token)


def thread_count() -> int:
    """The cores that this process may use, or fewer if NUMBA_NUM_THREADS says so."""
    if _SERIAL.get():
        return 1
    cores = _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
    return max(1, min(cores, int(os.environ.get("NUMBA_NUM_THREADS") or cores)))


@cache
def _cores(allowed: int) -> int:
    """A container's quota may be lower still. Reading it takes longer than some evaluations."""
    try:
        from joblib import cpu_count
    except RuntimeError:  # It cannot be imported once the main thread has ended.
        return allowed
    return int(cpu_count())


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The threads last for one call only, so a fork or a second caller finds none half-used.

    The caller takes items too, since a new thread can wait milliseconds for a core.
    """
    count = min(thread_count(), len(items)) if len(items) > 1 else 1
    if count == 1:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results = dict[int, Result]()
    errors = list[BaseException]()

    def work(kept: type[BaseException]) -> None:
        _SERIAL.set(True)
        while not errors:
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[number] = function(item)
            except kept as error:
                errors.append(error)

    helpers = []
    try:
        with suppress(RuntimeError):  # If no thread can start, the caller does it all.
            for _ in range(count - 1):
                (helper := threading.Thread(target=work, args=(BaseException,))).start()
                helpers.append(helper)
        copy_context().run(work, Exception)  # Ctrl-C is not kept, so a helper's error cannot hide it.
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]
