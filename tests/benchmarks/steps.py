"""Finding the steps in a history: changes between one recorded commit and the next."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tests.benchmarks.decision import SIZE, takes_more_memory
from tests.benchmarks.history import evidence_of
from tests.benchmarks.trees import Commit


class Step(NamedTuple):
    benchmark: str
    before: Commit
    after: Commit
    quantity: str  # "time", "memory", "iterations", "accuracy" or "gap"
    worse: bool
    size: str
    confirmed: bool = True


def neighbours(records):
    """Yield each benchmark's name, with each two successive records that measured it."""
    for name in dict.fromkeys(name for record in records for name in record.benchmarks):
        measured = [record for record in records if record.benchmarks.get(name, {}).get("ratios")]
        for before, after in pairwise(measured):
            yield name, before, after


def seems_to_step(before, after):
    """Say whether two entries differ enough in time that their commits should be timed side by side."""
    slow, fast = sorted((evidence_of(entry).interval() for entry in (before, after)), key=lambda x: -x[0])
    overlap = fast[2] >= slow[0] and slow[1] <= fast[0]
    return before["reference"] != after["reference"] or (slow[0] > SIZE * fast[0] and not overlap)


def is_step(evidence):
    ratio, low, high = evidence.interval()
    return not (1 / SIZE <= ratio <= SIZE or low <= 1 <= high)


def describe(evidence):
    ratio, low, high = evidence.interval()
    return f"{ratio:.3g} times the time " + ("(one round)" if np.isnan(low) else f"({low:.3g} to {high:.3g})")


def find(records):
    steps = []
    for name, before, after in neighbours(records):
        old = before.benchmarks[name]
        new = after.benchmarks[name]
        confirmation = after.confirmations.get(before.commit.id, {}).get(name)
        changes = [*_time(old, new, confirmation), *_answer(old, new)]
        steps += [Step(name, before.commit, after.commit, *change) for change in changes]
    for before, after in pairwise(records):
        for name, entry in after.benchmarks.items():
            if "gap" in entry and before.benchmarks.get(name, {}).get("ratios"):
                steps.append(Step(name, before.commit, after.commit, "gap", True, f"fails: {entry['gap']}"))
    return steps


def _time(old, new, confirmation):
    if confirmation:
        if is_step(evidence := evidence_of(confirmation)):
            yield "time", evidence.interval()[0] > 1, describe(evidence)
    elif old["reference"] == new["reference"] and seems_to_step(old, new):
        ratio = evidence_of(new).interval()[0] / evidence_of(old).interval()[0]
        yield "time", ratio > 1, f"{ratio:.3g} times the time, not yet confirmed", False


def _answer(old, new):
    def both(key):
        return (old[key], new[key]) if key in old and key in new else (0, 0)

    first, second = both("peak_bytes")
    if takes_more_memory(first, second) or takes_more_memory(second, first):
        yield "memory", second > first, f"{first / 1e6:.3g} to {second / 1e6:.3g} MB"
    first, second = both("iterations")
    if max(first, second) > SIZE * min(first, second) + 1:  # Rounding alone moves a count a little.
        yield "iterations", second > first, f"{first} to {second} iterations"
    first, second = both("error")
    # A solver stops anywhere under its tolerance, so only a large move counts.
    if max(first, second) > 10 * min(first, second) and abs(second - first) > new["tolerance"] / 2:
        yield (
            "accuracy",
            second > first,
            f"error {first:.2g} to {second:.2g}, of {new['tolerance']:g} allowed",
        )
