"""Timing each benchmark on two trees, so that both meet the same disturbances.

A round starts a fresh process for each side, pins both to one core, and alternates between them in short
bursts. It gives one ratio for each benchmark, the median over its pairs of bursts.
"""

import math
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import zip_longest

from .evidence import BASE, NEW, Answer, Comparison
from .processes import CAN_PIN, DIED, Message, Worker
from .trees import Tree

_BURST_SECONDS, _FEWEST_PAIRS = 0.004, 3
_LEAST_SECONDS, _ROUND_SECONDS = 0.06, 0.3  # For each side: of one benchmark, and of all if they are few.
_SHARED_SECONDS = 0.1  # A longer call is too long a turn, so the sides run at once instead.
_SLOW_SECONDS = 0.5  # A longer call is made once in a round, with no warm-up.
_PROFILE_SECONDS, _PROFILE_PAIRS = 0.1, 5
_MOST_NAMED, _LEAST_SHARE = 5, 0.1  # Of the functions that grew; and of the largest growth.

Rule = Callable[[Comparison], bool]


class _Pair:
    """A process for each side, in which each benchmark can be run once."""

    def __init__(self, base: Tree, new: Tree, stack: ExitStack, is_profiled: bool = False) -> None:
        self._workers = {BASE: Worker(base, stack, is_profiled), NEW: Worker(new, stack, is_profiled)}
        self._collected = {side: worker.collected() for side, worker in self._workers.items()}
        self._cores = os.sched_getaffinity(0) if CAN_PIN else {0}
        self._waiting: list[str] = []  # The sides whose test has reached the fixture, and not yet ended.
        self._evidence = Comparison()

    @property
    def is_ready(self) -> bool:
        return len(self._waiting) == 2

    @contextmanager
    def running(self, name: str, following: str | None, evidence: Comparison) -> Iterator[None]:
        """Run a test up to its benchmark, and after the block go on to its checks, if they are still due."""
        self._evidence = evidence
        self._waiting = [side for side, found in self._collected.items() if name in found.benchmarks]
        for side in self._workers.keys() - self._waiting:
            errors = self._collected[side].errors
            file = self._collected[NEW].benchmarks.get(name, name).partition("::")[0]
            evidence.failures[side] = errors.get(file) or next(iter(errors.values()), "it was not collected")
        self.share_a_core(False)
        is_checked = bool(evidence.answers)
        for reply in self.ask("start", name=name, next=following).values():
            evidence.is_repeatable = reply.get("is_repeatable", False)
        yield
        self.ask("leave" if is_checked else "finish", is_final=not is_checked)

    def ask(
        self, do: str, sides: Sequence[str] = (BASE, NEW), is_final: bool = True, **details: object
    ) -> dict[str, Message]:
        """Return the replies of the sides whose tests go on. Any other's outcome goes to the evidence."""
        asked = [side for side in sides if side in self._waiting]
        for side in asked:
            self._workers[side].send(do, **details)
        replies = {side: self._workers[side].receive() for side in asked}
        for side, reply in replies.items():
            if reply.get("is_over"):
                self._waiting.remove(side)
                if "failure" in reply:
                    self._evidence.failures[side] = reply["failure"]
                elif is_final and reply.get("skipped"):
                    self._evidence.skipped.add(side)
                elif is_final:
                    self._evidence.answers.setdefault(side, Answer()).note(reply["extra_info"])
        return {side: reply for side, reply in replies.items() if side in self._waiting}

    def share_a_core(self, shares: bool) -> None:
        """Cores differ from moment to moment, so both sides are timed on one."""
        for worker in self._workers.values():
            worker.use_cores({max(self._cores)} if shares else self._cores)


def time_both(
    base: Tree,
    new: Tree,
    evidence: Mapping[str, Comparison],
    is_unsettled: Rule = Comparison.wants_another_round,
    measured: Callable[[str], None] = lambda name: None,
) -> None:
    """Add rounds to each benchmark's evidence while it is unsettled, calling `measured` after each."""
    while names := [name for name, found in evidence.items() if found.can_be_timed and is_unsettled(found)]:
        print(f"  Timing {len(names)} of the benchmarks in a fresh pair of processes", file=sys.stderr)
        with ExitStack() as stack:
            pair = _Pair(base, new, stack)
            for name, following in zip_longest(names, names[1:]):
                found = evidence[name]
                with pair.running(name, following, found):
                    seconds = _timed(pair, found, max(_LEAST_SECONDS, _ROUND_SECONDS / len(names)))
                if seconds and not found.failures:
                    found.add_round(*([own[side] for own in seconds] for side in (BASE, NEW)))
                found.has_no_timing = not seconds
                measured(name)
                if DIED in found.failures.values():
                    break


def _timed(pair: _Pair, evidence: Comparison, allowed_seconds: float) -> list[dict[str, float]]:
    """Return each side's seconds for a call, in each pair of bursts."""
    if evidence.is_repeatable and pair.is_ready and evidence.call_seconds <= _SLOW_SECONDS:
        pair.ask("warm")
    if evidence.is_repeatable and pair.is_ready and not evidence.answers:
        examined = pair.ask("examine")
        evidence.call_seconds = max(min((one["seconds"] for one in examined.values()), default=0.0), 1e-7)
        evidence.is_busy = all(one["busy_seconds"] > one["seconds"] / 3 for one in examined.values())
        for side, reply in examined.items():
            evidence.answers[side] = Answer(peak_bytes=reply.get("peak_bytes"))
    once = evidence.call_seconds if evidence.is_repeatable else math.inf
    calls = max(math.ceil(_BURST_SECONDS / max(once, 1e-7)), 1)
    count = (
        1 if once > _SLOW_SECONDS else max(int(allowed_seconds / (calls * max(once, 1e-7))), _FEWEST_PAIRS)
    )
    at_once = CAN_PIN and evidence.is_repeatable and evidence.is_busy and once > _SHARED_SECONDS
    pair.share_a_core(True)
    found = []
    for number in range(count):
        order = [BASE, NEW] if (number + len(evidence.ratios)) % 2 else [NEW, BASE]
        seconds = dict[str, float]()
        for sides in [order] if at_once else [order[:1], order[1:]]:
            replies = pair.ask("time", sides, calls=calls) if pair.is_ready else {}
            seconds |= {side: reply["seconds"] for side, reply in replies.items()}
        if not pair.is_ready:
            return []
        found.append(alone(seconds) if at_once else seconds)
    return found


def alone(shared: Mapping[str, float]) -> dict[str, float]:
    """Return how long two calls would have taken alone, from their times on one shared core."""
    first = min(shared.values())
    return {side: seconds - first / 2 for side, seconds in shared.items()}


def profile_both(base: Tree, new: Tree, evidence: Mapping[str, Comparison]) -> None:
    """Give each benchmark's evidence the functions whose time changed most in the direction of its own."""
    names = list(evidence)
    with ExitStack() as stack:
        pair = _Pair(base, new, stack, is_profiled=True) if names else None
        for name, following in zip_longest(names, names[1:]):
            assert pair is not None
            found = evidence[name]
            once = found.call_seconds if found.is_repeatable else math.inf
            calls, profiles = max(math.ceil(_PROFILE_SECONDS / once), 1), []
            # A failure under the profiler says nothing of the benchmark, so it goes to spare evidence.
            with pair.running(name, following, Comparison(answers={NEW: Answer()})):
                if found.is_repeatable:
                    pair.ask("warm")
                pair.share_a_core(True)
                for _ in range(1 if once > _SLOW_SECONDS else _PROFILE_PAIRS):
                    replies = pair.ask("profile", [BASE], calls=calls) | pair.ask(
                        "profile", [NEW], calls=calls
                    )
                    if pair.is_ready:
                        profiles.append([replies[side]["functions"] for side in (BASE, NEW)])
            found.functions = most_changed(profiles, 1 if found.interval().ratio > 1 else -1)


def most_changed(
    profiles: Sequence[Sequence[Mapping[str, float]]], sign: int
) -> dict[str, tuple[float, float]]:
    """From pairs of profiles, return the most changed functions, with their seconds before and after."""
    changes = {}
    for name in {name for pair in profiles for own in pair for name in own}:
        before = statistics.median(base.get(name, 0.0) for base, _ in profiles)
        change = statistics.median(new.get(name, 0.0) - base.get(name, 0.0) for base, new in profiles)
        changes[name] = sign * change, before, max(before + change, 0.0)
    largest = sorted(changes, key=lambda name: -changes[name][0])[:_MOST_NAMED]
    return {
        name: changes[name][1:]
        for name in largest
        if changes[name][0] > max(_LEAST_SHARE * changes[largest[0]][0], 0)
    }
