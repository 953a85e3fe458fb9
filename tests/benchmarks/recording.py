"""`make bench-record`: time commits beside their references, and store the ratios."""

import platform
from collections import defaultdict

import numpy as np

from tests.benchmarks import commands, history, steps
from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.timing import DIED, time_both
from tests.benchmarks.trees import BuildError, Repository, UsageError
from umaxent_bench.bench.runner import provenance

RELEASES = ("047ab5f", "f42727c", "ed6b03e")  # Oldest first.
FEWEST_ROUNDS, MOST_ROUNDS, REACH = 3, 8, 1.07


def this_machine():
    machine = provenance.machine()
    return f"{machine['cpu']}, {machine['cores']} cores, Python {platform.python_version()}"


def imprecise(evidence):
    if len(evidence.ratios) < FEWEST_ROUNDS:
        return True
    ratio, _, high = evidence.interval()
    return len(evidence.ratios) < MOST_ROUNDS and high > REACH * ratio


def undecided(evidence):
    return imprecise(evidence) and not (len(evidence.ratios) >= FEWEST_ROUNDS and steps.is_step(evidence))


def commits_in(repository, ranges, count):
    """Return the commits of refs and of ranges a..b, both ends included, or `count` spread over them."""
    commits = []
    for text in ranges.split():
        first, dots, last = text.partition("..")
        ends = [
            repository.commit(ref or "HEAD", "An end of RANGE") for ref in (first, last if dots else first)
        ]
        commits += repository.between(*ends)
    commits = sorted(set(commits), key=lambda commit: commit.depth)
    if not count:
        return commits
    if not (count.isdecimal() and int(count)):
        raise UsageError(f"STEPS is {count!r}, but must be a whole number above 0")
    places = np.linspace(len(commits) - 1, 0, min(int(count), len(commits))).round().astype(int)
    return [commits[place] for place in places[::-1]]


class Recorder:
    def __init__(self, repository, folder, releases, time_both=time_both):
        self._repository = repository
        self._folder = folder
        self._releases = releases
        self._time_both = time_both

    def record(self, commit, names):
        record = history.Record(self._folder, commit)
        pending = [name for name in names if _unfinished(name, record.benchmarks.get(name, {}), imprecise)]
        print(f"{commit}: {len(pending)} benchmarks to time" if pending else f"{commit}: already stored")
        references = {name: self._references(name, commit) for name in pending}
        while references:
            waiting = defaultdict(list)
            for name, candidates in references.items():
                waiting[candidates[0]].append(name)
            reference = min(waiting, key=lambda one: one.depth)
            evidence = self._beside_reference(record, reference, waiting[reference])
            for name, found in evidence.items():
                del references[name][0]
                if set(found.failures) != {"base"} or not references[name]:
                    del references[name]
                    if found.failures:
                        where = commit if "new" in found.failures else reference
                        failure = found.failures.get("new") or found.failures["base"]
                        print(f"  {name} does not run at {where.id[:7]}: {failure}")

    def confirm(self, names):
        """Time side by side each two commits between which a benchmark seems to step."""
        suspects = defaultdict(list)
        for name, before, after in steps.neighbours(history.records(self._folder)):
            stored = after.confirmations.get(before.commit.id, {}).get(name, {})
            suspect = name in names and steps.seems_to_step(before.benchmarks[name], after.benchmarks[name])
            if suspect and _unfinished(name, stored, undecided):
                suspects[before.commit, after.commit].append(name)
        for (before, after), suspected in suspects.items():
            print(f"Confirming {len(suspected)} steps from {before.id[:7]} to {after.id[:7]}")
            record = history.Record(self._folder, after)
            entries = record.confirmations.setdefault(before.id, {})
            try:
                self._repository.commit(before.id, "The first")
                self._repository.commit(after.id, "The second")
                self._measure(record, before, entries, suspected, undecided)
            except UsageError as error:
                print(f"  Left unconfirmed. {error}")

    def _references(self, name, commit):
        """Return the commits to try as the reference. A line keeps the one that it began with."""
        for record in history.records(self._folder):
            if reference := record.benchmarks.get(name, {}).get("reference"):
                return [self._repository.commit(reference, f"The reference of {name}")]
        return [*(self._repository.commit(release, "A release") for release in self._releases), commit]

    def _beside_reference(self, record, reference, names):
        evidence = self._measure(record, reference, record.benchmarks, names, imprecise)
        for name, found in evidence.items():
            if found.failures.get("new", DIED) != DIED:  # A killed process says nothing of the commit.
                record.benchmarks[name] = {"gap": found.failures["new"]}
                record.save()
        return evidence

    def _measure(self, record, base, entries, names, unsettled):
        trees = [self._repository.build(commit) for commit in (base, record.commit)]
        record.versions = trees[1].versions
        evidence = {name: history.evidence_of(entries.get(name, {})) for name in names}

        def store(name):
            if not evidence[name].failures:
                entries[name] = {"reference": base.id, **history.entry_of(evidence[name], this_machine())}
                record.save()

        quick = {name: found for name, found in evidence.items() if name != COMPILE}
        self._time_both(*trees, quick, unsettled, store)
        if COMPILE in evidence:
            self._time_both(*trees, {COMPILE: evidence[COMPILE]}, lambda found: not found.ratios, store)
        return evidence


def _unfinished(name, entry, unsettled):
    if name == COMPILE:
        return not entry
    return "gap" not in entry and unsettled(history.evidence_of(entry))


def main():
    repository = Repository()
    names = commands.chosen(CASES)
    commits = commits_in(repository, commands.option("RANGE") or "HEAD", commands.option("STEPS"))
    recorder = Recorder(repository, history.HISTORY, RELEASES)
    broken = 0
    for commit in commits:
        try:
            recorder.record(commit, names)
        except BuildError as error:
            print(f"Skipped. {error}")
            broken += 1
    recorder.confirm(names)
    print(f"Recorded {len(commits) - broken} of {len(commits)} commits. To see them, run make bench-history.")
    return 3 if broken == len(commits) else 0


if __name__ == "__main__":
    commands.run(main)
