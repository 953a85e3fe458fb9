"""`track check`: is the working tree slower, larger or less accurate than a commit?"""

import re
from pathlib import Path

from .evidence import BASE, Comparison, Verdict
from .libraries import BuildError
from .processes import benchmarks_in
from .reports import Report
from .repository import Commit, Repository
from .timing import profile_both, time_both
from .trees import Project


def check(project: Project, commit: Commit, threshold: float, only: str) -> Report:
    new = project.working_tree()
    benchmarks = benchmarks_in(new, only)
    base = project.at(commit)
    evidence = {name: Comparison(threshold=threshold) for name in benchmarks}
    time_both(base, new, evidence)
    if all(found.failures.keys() == {BASE} for found in evidence.values()):
        reason = next(iter(evidence.values())).failures[BASE]
        raise BuildError(f"the base, {base.label}, cannot import or run any of the benchmarks: {reason}")
    for name, found in evidence.items():
        found.is_new = BASE in found.failures and not _has_test(project.repository, commit, benchmarks[name])
    profile_both(base, new, {name: one for name, one in evidence.items() if one.verdict() == Verdict.slower})
    return Report(commit, base.versions, new.versions, evidence)


def _has_test(repository: Repository, commit: Commit, pytest_id: str) -> bool:
    file, *_, function = pytest_id.partition("[")[0].split("::")
    return bool(re.search(rf"\bdef {re.escape(function)}\b", repository.text_of(commit, Path(file))))
