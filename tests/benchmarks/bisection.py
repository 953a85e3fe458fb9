"""`make bench-bisect`: find the commit at which a benchmark's time or memory steps."""

import numpy as np

from tests.benchmarks import commands, steps
from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.decision import MOST_ROUNDS, Evidence, takes_more_memory
from tests.benchmarks.timing import time_both
from tests.benchmarks.trees import BuildError, Repository, UsageError


def peaks(evidence):
    found = evidence.by_side("peak_bytes")
    return found.get("base", 0), found.get("new", 0)


def largest_step(evidence):
    """Return the name of the largest slowdown; failing that, of more memory, or of the largest gain."""
    compared = {name: found for name, found in evidence.items() if found.compared}
    ratios = {name: found.interval()[0] for name, found in compared.items() if steps.is_step(found)}
    if max(ratios.values(), default=0) > 1:
        return max(ratios, key=ratios.get), "time"
    for name, found in compared.items():
        if takes_more_memory(*peaks(found)):
            return name, "memory"
    return (min(ratios, key=ratios.get), "time") if ratios else (None, None)


def narrow(commits, is_bad):
    """Return the last good commit, and those after it up to the first bad one.

    `is_bad` returns None for a commit that cannot be judged, so more than one may be left.
    """
    good, bad, skipped = 0, len(commits) - 1, set()
    while untried := [place for place in range(good + 1, bad) if place not in skipped]:
        place = min(untried, key=lambda place, middle=(good + bad) / 2: abs(place - middle))
        verdict = is_bad(commits[place])
        if verdict is None:
            skipped.add(place)
        elif verdict:
            bad = place
        else:
            good = place
    return commits[good], commits[good + 1 : bad + 1]


def bisect(repository, good, bad, names, time_both=time_both):
    commits = repository.between(good, bad)
    if len(commits) == 1:
        raise UsageError("GOOD and BAD are the same commit")

    def compare(first, second, names, **rule):
        evidence = {name: Evidence() for name in names}
        time_both(repository.build(first), repository.build(second), evidence, **rule)
        return evidence

    def describe(evidence):
        before, after = peaks(evidence)
        return steps.describe(evidence) if quantity == "time" else f"{after / before:.3g} times the memory"

    whole = compare(good, bad, names)
    name, quantity = largest_step(whole)
    if name is None:
        for name, found in whole.items():
            failures = (
                f"fails at {(good if side == 'base' else bad).id[:7]}: {why}"
                for side, why in found.failures.items()
            )
            print(f"{name}: {'; '.join(failures) or steps.describe(found)}")
        if not any(found.compared for found in whole.values()):
            raise UsageError("no benchmark that was chosen runs at both GOOD and BAD")
        print(f"No step from {good.id[:7]} to {bad.id[:7]}: no time differs clearly by over 10%")
        return 3
    print(f"{name} takes {describe(whole[name])} at {bad.id[:7]}. Searching {len(commits) - 1} commits.")
    halfway = np.sqrt(whole[name].interval()[0])

    def unclear(evidence):
        if len(evidence.ratios) < 2:
            return True
        _, low, high = evidence.interval()
        return quantity == "time" and low < halfway < high and len(evidence.ratios) < MOST_ROUNDS

    def is_bad(commit):
        try:
            found = compare(good, commit, [name], unsettled=unclear)[name]
        except BuildError as error:
            print(f"Skipped. {error}")
            return None
        if found.failures:
            print(f"Skipped. {name} fails at {commit}: {'; '.join(found.failures.values())}")
            return None
        if quantity == "time":
            verdict = (found.interval()[0] > halfway) == (halfway > 1)
        else:
            verdict = peaks(found)[1] > np.mean(peaks(whole[name]))
        print(f"{commit}: {describe(found)}, so it is {'bad' if verdict else 'good'}")
        return verdict

    last_good, suspects = narrow(commits, is_bad)
    final = compare(last_good, suspects[-1], [name])[name]
    print(f"Side by side, {suspects[-1].id[:7]} takes {describe(final)} of {last_good.id[:7]}.")
    if not (steps.is_step(final) if quantity == "time" else takes_more_memory(*peaks(final))):
        print(f"No one commit makes a step. The change is gradual, and half of it has come by {suspects[-1]}")
        return 3
    if len(suspects) > 1:
        print(f"Skipped commits hide the step. It is at one of: {'; '.join(map(str, suspects))}")
        return 3
    print(f"The step is at {suspects[0]}")
    return 0


def main():
    repository = Repository()
    if not commands.option("GOOD"):
        raise UsageError("give the commit before the step, as in: make bench-bisect GOOD=main~8 ONLY=routes")
    good = repository.commit(commands.option("GOOD"), "GOOD")
    bad = repository.commit(commands.option("BAD") or "HEAD", "BAD")
    names = commands.chosen(CASES)
    return bisect(repository, good, bad, [name for name in names if name != COMPILE] or names)


if __name__ == "__main__":
    commands.run(main)
