"""Showing how far a long run has got."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_LOG_SECONDS = 10.0


@contextmanager
def shown_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `progress(done, total)`. It draws a bar on a terminal, and logs a line now and then elsewhere."""
    console = Console(stderr=True)
    began = time.monotonic()
    due = began + _LOG_SECONDS
    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=console, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=None)

        def progress(done: int, total: int) -> None:
            nonlocal due
            bar.update(task, completed=done, total=total)
            now = time.monotonic()
            if now >= due and not (console.is_interactive or console.is_jupyter):
                console.out(f"{label}: {done:,} of {total:,} after {timedelta(seconds=round(now - began))}")
                due = now + _LOG_SECONDS

        yield progress
