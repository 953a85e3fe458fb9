"""`track bisect`: find the commit at which a benchmark's time or memory steps."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from . import steps, timing
from .evidence import BASE, MOST_ROUNDS, Comparison, takes_more_memory
from .libraries import BuildError
from .reports import as_columns, function_rows
from .repository import Commit
from .trees import Project

Item = TypeVar("Item")


def narrow(commits: Sequence[Item], is_bad: Callable[[Item], bool | None]) -> tuple[Item, Sequence[Item]]:
    """Return the last good commit, and those after it up to the first bad one.

    `is_bad` returns None for a commit that cannot be judged, so more than one may be left.
    """
    good, bad, skipped = 0, len(commits) - 1, set[int]()
    while untried := [place for place in range(good + 1, bad) if place not in skipped]:
        _, place = min((abs(2 * place - good - bad), place) for place in untried)
        verdict = is_bad(commits[place])
        if verdict is None:
            skipped.add(place)
        elif verdict:
            bad = place
        else:
            good = place
    return commits[good], commits[good + 1 : bad + 1]


@dataclass(frozen=True)
class _Change:
    """The one that is being followed, with its evidence over the whole range."""

    name: str
    whole: Comparison
    is_in_time: bool

    def is_a_step(self, found: Comparison) -> bool:
        return found.is_a_step if self.is_in_time else takes_more_memory(*found.peaks)

    def is_past_halfway(self, found: Comparison) -> bool:
        if self.is_in_time:
            return (found.interval().ratio > self._halfway) == (self._halfway > 1)
        return found.peaks[1] > sum(self.whole.peaks) / 2

    def is_unclear(self, found: Comparison) -> bool:
        if len(found.ratios) < 2:
            return True
        _, low, high = found.interval()
        return self.is_in_time and low < self._halfway < high and len(found.ratios) < MOST_ROUNDS

    def size(self, found: Comparison) -> str:
        before, after = found.peaks
        return steps.describe(found) if self.is_in_time else f"{after / max(before, 1):.3g} times the memory"

    @property
    def _halfway(self) -> float:
        return math.sqrt(self.whole.interval().ratio)


def _largest_change(evidence: Mapping[str, Comparison]) -> _Change | None:
    """Return the largest slowdown; failing that, more memory; failing that, the largest gain."""
    timed = {name: found for name, found in evidence.items() if found.is_timed}
    ratios = {name: found.interval().ratio for name, found in timed.items() if found.is_a_step}
    larger = [name for name, found in timed.items() if takes_more_memory(*found.peaks)]
    if max(ratios.values(), default=0) > 1:
        name = max(ratios, key=ratios.__getitem__)
    elif larger:
        return _Change(larger[0], timed[larger[0]], False)
    elif ratios:
        name = min(ratios, key=ratios.__getitem__)
    else:
        return None
    return _Change(name, timed[name], True)


def bisect(project: Project, good: Commit, bad: Commit, names: Sequence[str], threshold: float) -> bool:
    """Print the search, whose last line names the commit, and say whether it found one."""
    commits = project.repository.between(good, bad)
    if len(commits) == 1:
        raise ValueError("--good and --bad are the same commit")

    def compare(
        first: Commit,
        second: Commit,
        names: Sequence[str],
        rule: timing.Rule = Comparison.wants_another_round,
    ) -> dict[str, Comparison]:
        evidence = {name: Comparison(threshold=threshold) for name in names}
        timing.time_both(project.at(first), project.at(second), evidence, rule)
        return evidence

    if (change := _largest_change(whole := compare(good, bad, names))) is None:
        _explain_no_step(whole, good, bad, threshold)
        return False
    name = change.name
    print(f"{name} takes {change.size(change.whole)} at {bad.short}. Searching {len(commits) - 1} commits.")

    def is_bad(commit: Commit) -> bool | None:
        try:
            found = compare(good, commit, [name], change.is_unclear)[name]
        except BuildError as error:
            found = Comparison(failures={BASE: str(error)})
        if not found.is_timed:
            print(f"Skipped {commit}: {'; '.join(found.failures.values()) or 'it skips the benchmark'}")
            return None
        verdict = change.is_past_halfway(found)
        print(f"{commit}: {change.size(found)}, so it is {'bad' if verdict else 'good'}")
        return verdict

    last_good, suspects = narrow(commits, is_bad)
    final = compare(last_good, suspects[-1], [name])[name]
    if not final.is_timed:
        raise ValueError(f"{name} fails only at times: {'; '.join(final.failures.values())}")
    print(f"Side by side, {suspects[-1].short} takes {change.size(final)} of {last_good.short}.")
    if not change.is_a_step(final):
        print(f"No one commit makes a step. The change is gradual, and half of it has come by {suspects[-1]}")
        return False
    if change.is_in_time:
        timing.profile_both(project.at(last_good), project.at(suspects[-1]), {name: final})
    if rows := list(function_rows(final)):
        print(f"Where the time changed most\n{as_columns(rows)}")
    if len(suspects) > 1:
        print(f"Skipped commits hide the step. It is at one of: {'; '.join(map(str, suspects))}")
        return False
    print(f"The step is at {suspects[0]}")
    return True


def _explain_no_step(evidence: Mapping[str, Comparison], good: Commit, bad: Commit, threshold: float) -> None:
    for name, found in evidence.items():
        failures = [
            f"fails at {(good if side == BASE else bad).short}: {why}" for side, why in found.failures.items()
        ]
        print(f"{name}: {steps.describe(found) if found.is_timed else '; '.join(failures) or 'skipped'}")
    if not any(found.is_timed for found in evidence.values()):
        raise ValueError("no benchmark that was chosen runs at both --good and --bad")
    print(f"No step from {good.short} to {bad.short}: no time differs clearly by over {threshold:.1%}")
