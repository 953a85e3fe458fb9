"""Recording, bisecting and the page, on a toy repository whose commits state their own costs."""

import json
import re
import shutil

import pytest

from tests.benchmarks import cases, richer_cases
from tests.support import ROOT
from tests.tracking.toy import Toy
from umaxent_bench.tracking import bisection, history, page, recording, steps, timing
from umaxent_bench.tracking.evidence import Answer, Comparison
from umaxent_bench.tracking.repository import Repository
from umaxent_bench.tracking.trees import opened_project

SUBJECT = "Speed up <script>alert(1)</script> & more"


class Costed(Toy):
    rounds, interrupt_after, machine_speed = 0, None, 1.0

    def add(self, subject="Change", kernel="", **costs):
        name = self.commit(
            {"costs.json": json.dumps(costs), "umaxent_bench/kernels/sums.py": kernel}, subject
        )
        return Repository(self.root).commit(name)

    def time_both(
        self, base, new, evidence, unsettled=Comparison.wants_another_round, measured=lambda name: None
    ):
        costs = {"base": base, "new": new}
        costs = {side: json.loads((tree.folder / "costs.json").read_text()) for side, tree in costs.items()}
        for name, found in evidence.items():
            found.failures = {side: "Absent" for side in costs if name not in costs[side]}
            while not found.failures and unsettled(found):
                if self.rounds == self.interrupt_after:
                    raise KeyboardInterrupt
                self.rounds += 1
                found.add_round(*([self.machine_speed * own[name]] for own in costs.values()))
                found.answers = {
                    side: Answer(
                        own.get("peak_bytes", 1000), own.get("iterations", 5), own.get("error", 1e-9), 1e-6
                    )
                    for side, own in costs.items()
                }
                measured(name)

    def record(self, commits, names=("fit", "routes")):
        with opened_project(self.root) as project:
            recorder = recording.Recorder(project, self.history)
            for commit in commits:
                recorder.record(commit, names)
            recorder.confirm(names)

    def bisect(self, good, bad):
        with opened_project(self.root) as project:
            return bisection.bisect(project, good, bad, ["fit", "routes"], 0.1)

    def commits_in(self, ranges, count=None):
        return recording.commits_in(Repository(self.root), ranges, count, self.history)

    def stored(self, name, key):
        return [record.benchmarks[name].get(key) for record in history.records(self.history)]

    @property
    def history(self):
        return self.root.parent / "history"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    made = Costed(tmp_path / "repository")
    monkeypatch.setattr(timing, "time_both", made.time_both)
    monkeypatch.setattr(timing, "profile_both", lambda *_: None)
    return made


def test_ratios_form_one_line_across_machines_from_the_first_commit_that_runs_each(toy, monkeypatch):
    commits = [toy.add(fit=2), toy.add(fit=1, routes=4), toy.add(fit=1, routes=6)]
    toy.record(commits[:2])
    toy.machine_speed = 2.0
    monkeypatch.setattr(recording, "this_machine", lambda: "A slower one")
    toy.record(commits)
    assert toy.stored("fit", "ratios") == [[1] * 3, [0.5] * 3, [0.5] * 3]
    assert toy.stored("fit", "seconds") == [[2] * 3, [1] * 3, [2] * 3]
    assert toy.stored("routes", "reference") == [None, commits[1].id, commits[1].id]
    assert len(set(toy.stored("fit", "machine"))) == 2
    records = history.records(toy.history)
    assert "numba" in records[0].versions
    assert [(step.benchmark, step.after, step.is_worse, step.size[:20]) for step in steps.find(records)] == [
        ("fit", commits[1], False, "0.5 times the time ("),
        ("routes", commits[2], True, "1.5 times the time ("),
    ]
    assert [steps.behind_its_best(records, name) for name in ("fit", "routes")] == [None, (1.5, commits[1])]


@pytest.mark.slow
def test_a_reference_that_was_squashed_away_is_replaced_and_the_break_is_marked(toy, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    root, *branch = (toy.add(f"Number {number}", fit=1) for number in range(4))
    toy.record(branch, ["fit"])
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    toy.git("reset", "--soft", root.id)
    commits = [toy.add(fit=1), toy.add(fit=2)]
    toy.git("reflog", "expire", "--expire=now", "--all")
    toy.git("gc", "--quiet", "--prune=now")
    toy.record(commits, ["fit"])
    assert toy.stored("fit", "reference") == [branch[0].id] * 3 + [commits[0].id] * 2
    text, found = page.page_of(toy.history)
    assert [(step.quantity, step.after) for step in found] == [
        ("time", commits[1]),
        ("reference", commits[0]),
    ]
    assert '<line class="break"' in text


def test_a_slow_call_gets_one_round(toy):
    toy.record([toy.add(fit=40)], ["fit"])
    assert toy.stored("fit", "ratios") == [[1]]


def test_an_interrupted_recording_loses_no_round_and_repeats_none(toy):
    commits = [toy.add(fit=1, routes=1), toy.add(fit=1, routes=1)]
    toy.interrupt_after = 8
    with pytest.raises(KeyboardInterrupt):
        toy.record(commits)
    stored = [
        len(entry["ratios"])
        for record in history.records(toy.history)
        for entry in record.benchmarks.values()
    ]
    assert stored == [3, 3, 2]
    toy.interrupt_after = None
    for _ in range(2):
        toy.record(commits)
        assert toy.rounds == 12


def test_a_step_that_a_side_by_side_timing_refutes_is_dropped(toy):
    commits = [toy.add(fit=1), toy.add(fit=1)]
    toy.record(commits)
    last = history.records(toy.history)[-1]
    last.benchmarks["fit"]["ratios"] = [1.3] * 3
    last.save()
    assert steps.find(history.records(toy.history))[0].size == "1.3 times the time, not yet confirmed"
    toy.record(commits)
    assert steps.find(history.records(toy.history)) == []


def test_the_page_has_every_kind_of_step_and_old_runs_and_needs_no_network(toy):
    commits = [toy.add(fit=1, routes=1), toy.add(SUBJECT, fit=2, iterations=9, peak_bytes=10**7, error=9e-7)]
    toy.record(commits)
    shutil.copytree(ROOT / "tests/fixtures/format-1/history", toy.history, dirs_exist_ok=True)
    text, found = page.page_of(toy.history)
    assert [step.quantity for step in found] == ["time", "memory", "iterations", "accuracy", "gap"]
    assert "<script>" not in text
    assert "Speed up &lt;script&gt;alert(1)&lt;/script&gt; &amp; more" in text
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.index("Slower: 2.00 times its best") < text.rindex("<svg", 0, text.index("<table"))
    assert (text.count("<svg"), text.count("fit/TRUE/N=4<")) == (10, 1)


def test_a_history_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "later.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match="has format 3, but this release reads formats 1 to 2"):
        history.records(tmp_path)


def test_a_range_holds_both_its_ends(toy):
    commits = [toy.add() for _ in range(5)]
    assert toy.commits_in("HEAD~4..HEAD") == commits
    assert toy.commits_in("HEAD~4..", 3) == commits[::2]
    assert toy.commits_in("HEAD HEAD~3", 9) == [commits[1], commits[4]]
    assert toy.commits_in("..HEAD") == commits[4:]
    toy.record(commits[:2])
    assert toy.commits_in("..HEAD") == commits[1:]
    for text, message in [
        ("nope..HEAD", "'nope', which is not a commit"),
        ("--all", "'--all', which is not a commit"),
        ("HEAD..HEAD~1", "give the older commit first"),
    ]:
        with pytest.raises(ValueError, match=message):
            toy.commits_in(text)


def test_a_shallow_clone_is_not_recorded(toy, tmp_path):
    toy.add()
    toy.add()
    toy.git("clone", "--quiet", "--depth=1", toy.root.as_uri(), tmp_path / "shallow")
    with pytest.raises(ValueError, match="git fetch --unshallow"):
        recording.commits_in(Repository(tmp_path / "shallow"), "HEAD", None, toy.history)


def test_only_descendants_of_a_merged_commit_are_blamed(toy):
    toy.add(fit=1)
    toy.git("switch", "--quiet", "--create", "side")
    good, later = (toy.commit({"side": text}) for text in "ab")
    toy.git("switch", "--quiet", "main")
    toy.add("Not a descendant", fit=2)
    toy.git("merge", "--quiet", "--no-edit", "side")
    merge, repository = toy.git("rev-parse", "HEAD"), Repository(toy.root)
    line = repository.between(repository.commit(good), last := toy.add(fit=2))
    assert [commit.id for commit in line] == [good, later, merge, last.id]


def test_our_own_history_opens_whole_under_the_names_that_we_time():
    folder = ROOT / "results/history"
    names = steps.names_in(history.records(folder))
    assert set(names) <= {*cases.CASES, *richer_cases.CASES, "compile"}
    assert page.page_of(folder)[0].count('<a class="card') == len(names) > 40


@pytest.mark.parametrize("culprit", range(1, 7))
def test_the_search_finds_each_commit_in_three_tries(culprit):
    tried = []
    assert bisection.narrow(range(7), lambda commit: tried.append(commit) or commit >= culprit) == (
        culprit - 1,
        range(culprit, culprit + 1),
    )
    assert len(tried) <= 3


@pytest.mark.parametrize("change", [{"fit": 1.4, "routes": 0.2}, {"fit": 0.5}, {"peak_bytes": 10**8}])
@pytest.mark.slow
def test_bisection_names_the_commit_past_one_that_does_not_build(toy, capsys, change):
    plain = {"fit": 1, "routes": 1}
    commits = [toy.add(**plain), toy.add(**plain), toy.add("Break"), toy.add(**plain)]
    commits += [toy.add("The culprit", **plain | change), toy.add(**plain | change)]
    assert toy.bisect(commits[0], commits[-1])
    lines = capsys.readouterr().out.splitlines()
    assert f"Skipped {commits[2]}: Absent" in lines
    assert lines[-1] == f"The step is at {commits[4].id[:7]} The culprit"


@pytest.mark.parametrize(
    ("costs", "ending"),
    [
        ([1, 1.4, 1.02], "No step from"),
        ([1, 1.08, 1.16, 1.24], "No one commit makes a step"),
        ([1, None, 1.4], "Skipped commits hide the step"),
    ],
)
@pytest.mark.slow
def test_bisection_says_when_it_cannot_name_one_commit(toy, capsys, costs, ending):
    commits = [toy.add(fit=cost) if cost else toy.add() for cost in costs]
    assert not toy.bisect(commits[0], commits[-1])
    assert capsys.readouterr().out.splitlines()[-1].startswith(ending)


def test_an_end_that_does_not_run_is_an_error(toy):
    with pytest.raises(ValueError, match="no benchmark that was chosen runs at both"):
        toy.bisect(toy.add(fit=1), toy.add("Break"))


def test_a_copy_shares_our_kernels_and_drops_a_stale_cache_of_numbas(toy):
    commit, cache = toy.add(kernel="a = 1"), "umaxent_bench/kernels/__pycache__"
    with opened_project(toy.root) as project:
        (compiled := project.working_tree().folder / cache).mkdir()
        for name in ("sums.kernel", "sums.nbi"):
            (compiled / name).touch()
        assert [file.name for file in (project.at(commit).folder / cache).iterdir()] == ["sums.kernel"]
    for kernel, is_kept in [("a = 1", True), ("a = 2", False)]:
        toy.add(kernel=kernel)
        with opened_project(toy.root) as project:
            assert (project.working_tree().folder / cache / "sums.nbi").exists() == is_kept
