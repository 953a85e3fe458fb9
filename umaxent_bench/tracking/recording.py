"""`track record`: time commits beside their references, and store the ratios."""

import platform
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from . import history, steps, timing
from .evidence import BASE, NEW, Comparison
from .history import Entry, Record
from .libraries import BuildError
from .processes import DIED
from .repository import Commit, Repository
from .trees import Project

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 8
_PRECISION = 1.07  # Rounds are added until a ratio's upper bound is within this factor of it.
_ONE_ROUND_SECONDS = 15.0  # A call that takes longer, such as compiling, gets a single round.


@cache
def this_machine() -> str:
    from joblib import cpu_count
    from llvmlite.binding import get_host_cpu_name

    return f"{get_host_cpu_name()}, {cpu_count()} cores, Python {platform.python_version()}"


def commits_in(repository: Repository, ranges: str, count: int | None, folder: Path) -> list[Commit]:
    """Return the commits of refs and of ranges a..b, both ends included, or `count` spread over them.

    A range with no start begins at the last commit before its end that the history in `folder` has.
    """
    if repository.is_shallow:
        raise ValueError("a shallow clone cannot put its commits in order; run git fetch --unshallow")
    commits = set[Commit]()
    for text in ranges.split() or ["HEAD"]:
        start, dots, end = text.partition("..")
        last = repository.commit((end or "HEAD") if dots else start, "An end of --range")
        first = (
            repository.commit(start, "An end of --range") if start else _last_stored(repository, last, folder)
        )
        commits.update(repository.between(first, last))
    ordered = sorted(commits, key=lambda commit: commit.order)
    places = np.linspace(len(ordered) - 1, 0, min(count or len(ordered), len(ordered))).round().astype(int)
    return [ordered[place] for place in places[::-1]]


def _last_stored(repository: Repository, end: Commit, folder: Path) -> Commit:
    for record in reversed(history.records(folder)):
        if (commit := repository.find(record.commit.id)) and (
            commit == end or repository.descendants(commit.id, end.id)
        ):
            return commit
    return end


class Recorder:
    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        self._folder = folder
        self._find = cache(project.repository.find)

    def record(self, commit: Commit, names: Sequence[str]) -> bool:
        """Time whatever is not yet stored, and say whether the commit has any timing."""
        record, stored = Record(self._folder, commit), history.records(self._folder)
        pending = [name for name in names if _is_unfinished(record.benchmarks.get(name, {}), _is_imprecise)]
        print(f"{commit}: {len(pending)} benchmarks to time" if pending else f"{commit}: already stored")
        references = {name: self._references(name, commit, stored) for name in pending}
        while references:
            reference = min((own[0] for own in references.values()), key=lambda one: one.order)
            waiting = [name for name, own in references.items() if own[0] == reference]
            for name, found in self._measure(
                record, reference, record.benchmarks, waiting, _is_imprecise
            ).items():
                del references[name][0]
                if {*found.failures, *found.skipped} != {BASE} or not references[name]:
                    del references[name]
                    self._note_any_gap(record, name, found)
        return any(entry.get("ratios") for entry in record.benchmarks.values())

    def confirm(self, names: Sequence[str]) -> None:
        """Time side by side each two commits between which a benchmark seems to step."""
        suspects = defaultdict(list)
        for name, before, after in steps.neighbours(history.records(self._folder)):
            stored = after.confirmations.get(before.commit.id, {}).get(name, {})
            is_suspect = name in names and steps.seems_to_step(
                before.benchmarks[name], after.benchmarks[name]
            )
            if is_suspect and _is_unfinished(stored, _is_undecided):
                suspects[before.commit, after.commit].append(name)
        for (first, second), suspected in suspects.items():
            if self._find(first.id) and self._find(second.id):
                print(f"Confirming {len(suspected)} steps from {first.short} to {second.short}")
                record = Record(self._folder, second)
                try:
                    self._measure(
                        record, first, record.confirmations.setdefault(first.id, {}), suspected, _is_undecided
                    )
                except BuildError as error:
                    print(f"  Left unconfirmed: {error}")

    def _references(self, name: str, commit: Commit, stored: Sequence[Record]) -> list[Commit]:
        """Return the commits to try in turn: the benchmark's own, those of the others, and then this one.

        One that has gone from the repository, as after a squash, is passed over.
        """
        own = [record.benchmarks[name]["reference"] for record in reversed(steps.measured(stored, name))]
        others = [
            entry["reference"]
            for record in stored
            for entry in record.benchmarks.values()
            if "reference" in entry
        ]
        if own and not self._find(own[0]):
            print(
                f"  The reference of {name}, {own[0][:7]}, has gone. It gets a new one, and its line a break"
            )
        oldest_first = sorted(filter(None, map(self._find, set(others))), key=lambda one: one.order)
        return list(dict.fromkeys([*filter(None, map(self._find, own)), *oldest_first, commit]))

    def _measure(
        self,
        record: Record,
        base: Commit,
        entries: dict[str, Entry],
        names: Sequence[str],
        is_unsettled: timing.Rule,
    ) -> dict[str, Comparison]:
        trees = self._project.at(base), self._project.at(record.commit)
        record.versions = dict(trees[1].versions)
        earlier = {name: entry for name, entry in entries.items() if entry.get("reference") == base.id}
        evidence = {name: history.evidence_of(earlier.get(name, {})) for name in names}

        def store(name: str) -> None:
            if evidence[name].can_be_timed:
                entries[name] = history.entry_of(evidence[name], base, this_machine())
                record.save()

        timing.time_both(*trees, evidence, is_unsettled, store)
        return evidence

    def _note_any_gap(self, record: Record, name: str, found: Comparison) -> None:
        if found.can_be_timed:
            return
        reason = found.failures.get(NEW) or found.failures.get(BASE) or "it was skipped, or timed nothing"
        print(f"  {name} does not run at {record.commit.short}: {reason}")
        if DIED not in found.failures.values():  # A killed process says nothing of the commit.
            record.benchmarks[name] = {"gap": reason}
            record.save()


def _is_imprecise(evidence: Comparison) -> bool:
    if len(evidence.ratios) < _FEWEST_ROUNDS:
        return max(evidence.new_seconds + evidence.base_seconds, default=0) < _ONE_ROUND_SECONDS
    ratio, _, high = evidence.interval()
    return len(evidence.ratios) < _MOST_ROUNDS and high > _PRECISION * ratio


def _is_undecided(evidence: Comparison) -> bool:
    return _is_imprecise(evidence) and not (len(evidence.ratios) >= _FEWEST_ROUNDS and evidence.is_a_step)


def _is_unfinished(entry: Entry, is_unsettled: timing.Rule) -> bool:
    return "gap" not in entry and is_unsettled(history.evidence_of(entry))
