"""Showing that a long fit or a long run is under way."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

_QUIET_SECONDS, _REDRAW_SECONDS, _LOG_SECONDS = 2.0, 0.2, 10.0
_line = threading.Lock()  # There is one line, so the fits inside a run, or on other threads, show nothing.


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Yield `show(text)`. It redraws a line in a terminal or a notebook, and elsewhere logs it."""
    is_live, began, width = _is_watched(), monotonic(), 0
    due = began + (_QUIET_SECONDS if is_live else _LOG_SECONDS)

    def show(text: str) -> None:
        nonlocal due, width
        if (now := monotonic()) < due:
            return
        due = now + (_REDRAW_SECONDS if is_live else _LOG_SECONDS)
        line = f"{text} after {timedelta(seconds=round(now - began))}"
        width = max(width, len(line)) if is_live else 0
        print(f"\r{line:<{width}}" if is_live else f"{line}\n", end="", file=sys.stderr, flush=True)

    has_the_line = _line.acquire(blocking=False)
    try:
        yield show if has_the_line else lambda _: None
    finally:
        if has_the_line:
            _line.release()
        if width:
            print(f"\r{'':<{width}}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def run_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `progress(done, total)`."""
    with progress_line() as show:
        yield lambda done, total: show(f"{label}: {done:,} of {total:,}")


@contextmanager
def fit_progress() -> Iterator[Callable[[int, float], None] | None]:
    """Yield a fit's callback, or None if nobody would see it. A script's log gets nothing."""
    if _line.locked() or multiprocessing.parent_process() or not _is_watched():
        yield None
        return
    with progress_line() as show:
        yield lambda iterations, residual: show(
            f"Fitting: iteration {iterations:,}, residual {residual:.2g},"
        )
