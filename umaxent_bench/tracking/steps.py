"""Finding the steps in a history: changes between one recorded commit and the next."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from .evidence import THRESHOLD, Comparison, takes_more_memory
from .history import Entry, Record, evidence_of
from .repository import Commit

Quantity = Literal["time", "memory", "iterations", "accuracy", "gap", "reference"]
_Change = tuple[Quantity, bool, str]


class Step(NamedTuple):
    benchmark: str
    before: Commit
    after: Commit
    quantity: Quantity
    is_worse: bool
    size: str

    def __str__(self) -> str:
        kind = "break " if self.quantity == "reference" else "worse " if self.is_worse else "better"
        return f"{self.before.short}..{self.after.short} {kind} {self.benchmark}: {self.size}"


def names_in(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in reversed(records) for name in record.benchmarks))


def measured(records: Sequence[Record], name: str) -> list[Record]:
    return [record for record in records if record.benchmarks.get(name, {}).get("ratios")]


def neighbours(records: Sequence[Record]) -> Iterator[tuple[str, Record, Record]]:
    """Yield each benchmark's name, with each two successive records that measured it."""
    for name in names_in(records):
        for before, after in pairwise(measured(records, name)):
            yield name, before, after


def ratio_between(before: Entry, after: Entry) -> float:
    """Return the second time over the first, if that is clearly past the threshold; and otherwise 1."""
    old, new = evidence_of(before).interval(), evidence_of(after).interval()
    overlap = old.low <= new.ratio <= old.high and new.low <= old.ratio <= new.high
    ratio = new.ratio / old.ratio
    return ratio if max(ratio, 1 / ratio) > 1 + THRESHOLD and not overlap else 1.0


def seems_to_step(before: Entry, after: Entry) -> bool:
    """Say whether two entries differ enough in time that their commits should be timed side by side."""
    return before["reference"] != after["reference"] or ratio_between(before, after) != 1


def behind_its_best(records: Sequence[Record], name: str) -> tuple[float, Commit] | None:
    """If a benchmark is now clearly slower than at its best, return by what factor, and that commit."""
    if not (timed := measured(records, name)):
        return None
    latest = timed[-1].benchmarks[name]
    alike = [record for record in timed if record.benchmarks[name]["reference"] == latest["reference"]]
    best = min(alike, key=lambda record: evidence_of(record.benchmarks[name]).interval().ratio)
    ratio = ratio_between(best.benchmarks[name], latest)
    return (ratio, best.commit) if ratio > 1 else None


def describe(evidence: Comparison) -> str:
    ratio, low, high = evidence.interval()
    return f"{ratio:.3g} times the time " + (
        "(one round)" if math.isnan(low) else f"({low:.3g} to {high:.3g})"
    )


def find(records: Sequence[Record]) -> list[Step]:
    steps = []
    for name, before, after in neighbours(records):
        old, new = before.benchmarks[name], after.benchmarks[name]
        confirmation = after.confirmations.get(before.commit.id, {}).get(name)
        changes = [*_in_time(old, new, confirmation), *_in_the_answer(old, new)]
        steps += [Step(name, before.commit, after.commit, *change) for change in changes]
    for before, after in pairwise(records):
        for name, entry in after.benchmarks.items():
            if "gap" in entry and measured([before], name):
                steps.append(Step(name, before.commit, after.commit, "gap", True, f"fails: {entry['gap']}"))
    return steps


def _in_time(old: Entry, new: Entry, confirmation: Entry | None) -> Iterator[_Change]:
    if is_a_break := old["reference"] != new["reference"]:
        references = f"from {old['reference'][:7]} to {new['reference'][:7]}"
        yield "reference", False, f"the reference changes {references}, so the ratios do not compare"
    if confirmation:
        if (evidence := evidence_of(confirmation)).is_a_step:
            yield "time", evidence.interval().ratio > 1, describe(evidence)
    elif not is_a_break and (ratio := ratio_between(old, new)) != 1:
        yield "time", ratio > 1, f"{ratio:.3g} times the time, not yet confirmed"


def _in_the_answer(old: Entry, new: Entry) -> Iterator[_Change]:
    def both(key: Literal["peak_bytes", "iterations", "error"]) -> tuple[float, float]:
        return (old[key], new[key]) if key in old and key in new else (0, 0)

    first, second = both("peak_bytes")
    if takes_more_memory(first, second) or takes_more_memory(second, first):
        yield "memory", second > first, f"{first / 1e6:.3g} to {second / 1e6:.3g} MB"
    first, second = both("iterations")
    if (
        max(first, second) > (1 + THRESHOLD) * min(first, second) + 1
    ):  # Rounding alone moves a count a little.
        yield "iterations", second > first, f"{first} to {second} iterations"
    first, second = both("error")
    allowed = new.get("tolerance", 0.0)
    # A solver stops anywhere under its tolerance, so only a large move counts.
    if max(first, second) > 10 * min(first, second) and abs(second - first) > allowed / 2:
        limit = f", of {allowed:g} allowed" if allowed else ""
        yield "accuracy", second > first, f"error {first:.2g} to {second:.2g}{limit}"
