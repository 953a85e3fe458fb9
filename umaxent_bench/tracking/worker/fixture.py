"""The `benchmark` fixture of a paired run, which has pytest-benchmark's interface and times on request."""

import cProfile
import gc
import json
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO

import pytest

from .profiles import seconds_by_function

Arguments = tuple[Sequence[object], Mapping[str, object]]
Message = dict[str, Any]  # As JSON has it.
_LONGEST_TRACED = 2.0  # Seconds. Tracing memory can make a call several times slower.


class Channel:
    """Lines of JSON to and from the tracker. Whatever the tests print or read cannot reach it."""

    def __init__(self) -> None:
        self._requests: TextIO = os.fdopen(os.dup(0))
        self._replies: TextIO = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def ask(self, reply: Message) -> Message:
        """Reply to the last request, and wait for the next."""
        print(json.dumps(reply, default=_plain), file=self._replies, flush=True)
        if not (line := self._requests.readline()):  # The tracker has gone.
            os._exit(0)
        request: Message = json.loads(line)
        return request


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Statistics(dict[str, float]):
    """Serves both `benchmark.stats["mean"]` and `benchmark.stats.stats.mean`."""

    def __init__(self, seconds: Sequence[float]) -> None:
        super().__init__(min=min(seconds), max=max(seconds), rounds=len(seconds))
        self.update(
            mean=statistics.fmean(seconds),
            median=statistics.median(seconds),
            stddev=statistics.pstdev(seconds),
        )
        vars(self).update(self, stats=self)


class Benchmark:
    enabled, disabled = True, False

    def __init__(self, item: pytest.Item, channel: Channel, project: Path) -> None:
        self.name = item.name
        self.fullname = item.nodeid
        self.group: str | None = None
        self.extra_info: dict[str, object] = {}
        self.stats: Statistics | None = None
        self._channel = channel
        self._project = project

    def __call__(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        return self._serve(_Calls(function, (args, kwargs)), is_repeatable=True)

    def pedantic(
        self,
        target: Callable[..., object],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> object:
        """The tracker chooses the number of calls, unless only one is asked for."""
        calls = _Calls(target, (args, kwargs or {}), setup, teardown)
        return self._serve(calls, is_repeatable=rounds * iterations + warmup_rounds > 1)

    def _serve(self, calls: "_Calls", is_repeatable: bool) -> object:
        if self.stats is not None:
            raise RuntimeError("a test can use the benchmark fixture only once")
        reply: Message = {"is_repeatable": is_repeatable}
        while (request := self._channel.ask(reply))["do"] != "finish":
            if request["do"] == "leave":
                pytest.skip("its answer was checked in an earlier round")
            elif request["do"] == "warm":
                calls.run(1)
                gc.freeze()  # So that no timing pays for a sweep of the imports.
                reply = {}
            elif request["do"] == "examine":
                reply = _examined(calls)
            elif request["do"] == "profile":
                reply = {"functions": _profiled(calls, request["calls"], self._project)}
            else:
                reply = {"seconds": calls.run(request["calls"])}
        if not calls.seconds:
            calls.run(1)
        self.stats = Statistics(calls.seconds)
        return calls.answer


class _Calls:
    def __init__(
        self,
        function: Callable[..., object],
        arguments: Arguments,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., object] | None = None,
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._setup = setup
        self._teardown = teardown
        self.seconds: list[float] = []
        self.answer: object = None

    def run(self, count: int, watching: Callable[[], AbstractContextManager[object]] = nullcontext) -> float:
        """Return the mean seconds of so many calls. Neither the clock nor `watching` sees a setup."""
        function, total = self._function, 0.0
        for batch in [1] * count if self._setup or self._teardown else [count]:
            args, kwargs = (self._setup and self._setup()) or self._arguments
            with watching():
                began = time.perf_counter()
                for _ in range(batch):
                    answer = function(*args, **kwargs)
                total += time.perf_counter() - began
            self.answer = answer
            if self._teardown:
                self._teardown(*args, **kwargs)
        self.seconds.append(total / count)
        return total / count


def _profiled(calls: _Calls, count: int, project: Path) -> dict[str, float]:
    profile = cProfile.Profile()
    calls.run(count, lambda: profile)
    return {name: seconds / count for name, seconds in seconds_by_function(profile, project).items()}


def _examined(calls: _Calls) -> Message:
    """Return roughly how long a call takes, whether it mostly waits, and its peak memory."""
    found: Message = {}

    @contextmanager
    def on_the_processor() -> Iterator[None]:
        began = time.process_time() + sum(os.times()[2:4])  # Its children's time counts too.
        yield
        found["busy_seconds"] = time.process_time() + sum(os.times()[2:4]) - began

    @contextmanager
    def tracing() -> Iterator[None]:
        tracemalloc.start()
        try:
            yield
            found["peak_bytes"] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    found["seconds"] = calls.run(1, on_the_processor)
    if found["seconds"] < _LONGEST_TRACED:
        calls.run(1, tracing)
    return found
