"""Showing that a long fit is under way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from .problem import Callback

_QUIET_SECONDS, _SECONDS_BETWEEN = 2.0, 0.2


@contextmanager
def shown(callback: Callback | None) -> Iterator[Callback | None]:
    """Yield the callback; or else one that keeps a line up to date in a terminal or a notebook."""
    if callback is not None or not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        yield callback
        return
    began = monotonic()
    due = began + _QUIET_SECONDS
    width = 0

    def show(iterations: int, residual: float) -> None:
        nonlocal due, width
        if (now := monotonic()) >= due:
            line = f"Fitting: iteration {iterations:,}, residual {residual:.2g}, after {now - began:.0f} s"
            width = max(width, len(line))
            due = now + _SECONDS_BETWEEN
            print(f"\r{line:<{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{'':<{width}}\r", end="", file=sys.stderr, flush=True)
