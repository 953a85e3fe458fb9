"""Threads for a single fit. Work is split the same way however many there are, so results match."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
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
    from joblib import cpu_count

    cores = int(cpu_count())
    return max(1, min(cores, int(os.environ.get("NUMBA_NUM_THREADS") or cores)))


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The threads last for one call only, so a fork or a second caller finds none half-used.

    The caller takes the items that no other has begun, since a new thread can wait milliseconds for a core.
    """
    helpers = min(thread_count(), len(items)) - 1 if len(items) > 1 else 0
    if not helpers:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(helpers, initializer=_SERIAL.set, initargs=(True,))
    try:
        try:
            jobs = [pool.submit(function, item) for item in items]
        except RuntimeError:  # No thread may start once the main one has ended.
            pool.shutdown(cancel_futures=True)
            return [function(item) for item in items]
        with one_thread():
            own = {job: function(item) for job, item in zip(jobs, items, strict=True) if job.cancel()}
        return [own[job] if job in own else job.result() for job in jobs]
    finally:
        pool.shutdown(cancel_futures=True)
