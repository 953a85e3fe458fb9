"""Recording, bisecting and the page, on a toy repository whose commits state their own costs."""

import json
import re
import shutil
import subprocess

import pytest

from tests.benchmarks import bisection, history, page, recording, steps
from tests.benchmarks.decision import Evidence
from tests.benchmarks.trees import BuildError, Repository, UsageError
from tests.support import ROOT

SUBJECT = "Speed up <script>alert(1)</script> & more"


class Toy(Repository):
    def __init__(self, root):
        super().__init__(root)
        (root / "umaxent_bench/kernels").mkdir(parents=True)
        (root / "pyproject.toml").write_text("[project]\n")
        (root / "constraints.txt").write_text("")
        (root / ".gitignore").write_text(".bench\n__pycache__\n")
        subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
        self.rounds = 0
        self.interrupt_after = None
        self.machine_speed = 1.0

    def add(self, subject="Change", source="", kernel="", **costs):
        (self.root / "umaxent_bench/__init__.py").write_text(source)
        (self.root / "umaxent_bench/kernels/sums.py").write_text(kernel)
        (self.root / "costs.json").write_text(json.dumps(costs))
        self.git("add", "--all")
        author = ["-c", "user.name=Toy", "-c", "user.email=toy@example.org", "-c", "commit.gpgsign=false"]
        self.git(*author, "commit", "--allow-empty", "--message", subject).check_returncode()
        return self.commit("HEAD")

    def time_both(
        self, base, new, evidence, unsettled=Evidence.wants_another_round, measured=lambda name: None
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
                    side: {"iterations": own.get("iterations", 5), "peak_bytes": own.get("peak_bytes", 1000)}
                    | {"error": own.get("error", 1e-9), "tolerance": 1e-6}
                    for side, own in costs.items()
                }
                measured(name)

    def record(self, commits, releases, names=("fit", "routes")):
        recorder = recording.Recorder(self, self.history, [one.id for one in releases], self.time_both)
        for commit in commits:
            recorder.record(commit, names)
        recorder.confirm(names)

    def bisect(self, good, bad):
        return bisection.bisect(self, good, bad, ["fit", "routes"], self.time_both)

    @property
    def history(self):
        return self.root.parent / "history"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.delenv("ONLY", raising=False)
    return Toy(tmp_path / "repository")


def test_ratios_form_one_line_across_machines_each_from_its_oldest_release(toy, monkeypatch):
    commits = [toy.add(fit=2), toy.add(fit=1, routes=4), toy.add(fit=1, routes=6)]
    toy.record(commits[:2], commits[:2])
    toy.machine_speed = 3.0
    monkeypatch.setattr(recording, "this_machine", lambda: "A slower one")
    toy.record(commits, commits[:2])
    table = history.load(toy.history).set_index("benchmark")
    assert table.loc["fit", "ratio"].tolist() == [1, 0.5, 0.5]
    assert table.loc["fit", "seconds"].tolist() == [2, 1, 3]
    assert table.loc["routes", "ratio"].fillna(0).tolist() == [0, 1, 1.5]
    assert table.loc["routes", "reference"].tolist()[1:] == [commits[1].id] * 2
    assert table["machine"].nunique() == 2
    assert "numba" in table["versions"].iloc[0]
    found = steps.find(history.records(toy.history))
    assert [(step.benchmark, step.after, step.worse, step.size[:9], step.confirmed) for step in found] == [
        ("fit", commits[1], False, "0.5 times", True),
        ("routes", commits[2], True, "1.5 times", True),
    ]


def test_a_benchmark_that_no_release_runs_starts_from_the_first_commit_that_does(toy):
    commits = [toy.add(fit=1), toy.add(fit=1, routes=4), toy.add(fit=1, routes=2)]
    toy.record(commits[1:], commits[:1])
    assert history.load(toy.history).query("benchmark == 'routes'")["ratio"].tolist() == [1, 0.5]


def test_an_interrupted_recording_loses_no_round_and_repeats_none(toy):
    commits = [toy.add(fit=1, routes=1), toy.add(fit=1, routes=1)]
    toy.interrupt_after = 8
    with pytest.raises(KeyboardInterrupt):
        toy.record(commits, commits[:1])
    stored = [
        len(entry["ratios"])
        for record in history.records(toy.history)
        for entry in record.benchmarks.values()
    ]
    assert stored == [3, 3, 2]
    toy.interrupt_after = None
    for _ in range(2):
        toy.record(commits, commits[:1])
        assert toy.rounds == 12


def test_a_step_that_a_side_by_side_timing_refutes_is_dropped(toy):
    commits = [toy.add(fit=1), toy.add(fit=1)]
    toy.record(commits, commits[:1])
    last = history.records(toy.history)[-1]
    last.benchmarks["fit"]["ratios"] = [1.3] * 3
    last.save()
    assert [step.confirmed for step in steps.find(history.records(toy.history))] == [False]
    toy.record(commits, commits[:1])
    assert steps.find(history.records(toy.history)) == []


def test_the_page_has_every_kind_of_step_and_old_runs_and_needs_no_network(toy):
    commits = [toy.add(fit=1, routes=1), toy.add(SUBJECT, fit=2, iterations=9, peak_bytes=10**7, error=9e-7)]
    toy.record(commits, commits[:1])
    shutil.copytree(ROOT / "tests/fixtures/format-1/history", toy.history, dirs_exist_ok=True)
    text, found = page.page_of(toy.history)
    assert [step.quantity for step in found] == ["time", "memory", "iterations", "accuracy", "gap"]
    assert "<script>" not in text
    assert "Speed up &lt;script&gt;alert(1)&lt;/script&gt; &amp; more" in text
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.index("2 times the time") < text.index("<img")
    assert (text.count("<img"), text.count("fit/TRUE/N=4<")) == (2, 1)


def test_a_history_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "later.json").write_text('{"format": 3}')
    with pytest.raises(UsageError, match="has format 3, but this release reads formats 1 to 2"):
        history.load(tmp_path)


def test_a_range_holds_both_its_ends(toy):
    commits = [toy.add() for _ in range(5)]
    assert recording.commits_in(toy, "HEAD~4..HEAD", "") == commits
    assert recording.commits_in(toy, "HEAD~4..", "3") == commits[::2]
    assert recording.commits_in(toy, "HEAD HEAD~3", "9") == [commits[1], commits[4]]
    for text, count, message in [
        ("nope..HEAD", "", "'nope', which is not a commit"),
        ("--all", "", "'--all', which is not a commit"),
        ("HEAD..HEAD~1", "", "give the older commit first"),
        ("HEAD", "0", "STEPS is '0'"),
    ]:
        with pytest.raises(UsageError, match=message):
            recording.commits_in(toy, text, count)


@pytest.mark.parametrize("culprit", range(1, 7))
def test_the_search_finds_each_commit_in_three_tries(culprit):
    tried = []
    assert bisection.narrow(range(7), lambda commit: tried.append(commit) or commit >= culprit) == (
        culprit - 1,
        range(culprit, culprit + 1),
    )
    assert len(tried) <= 3


@pytest.mark.parametrize("change", [{"fit": 1.4, "routes": 0.2}, {"fit": 0.5}, {"peak_bytes": 10**8}])
def test_bisection_names_the_commit_past_one_that_does_not_build(toy, capsys, change):
    plain = {"fit": 1, "routes": 1}
    commits = [toy.add(**plain), toy.add(**plain), toy.add("Break", "def", **plain), toy.add(**plain)]
    commits += [toy.add("The culprit", **plain | change), toy.add(**plain | change)]
    assert toy.bisect(commits[0], commits[-1]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert f"Skipped. Commit {commits[2]} does not build: SyntaxError: invalid syntax" in lines
    assert lines[-1] == f"The step is at {commits[4].id[:7]} The culprit"


@pytest.mark.parametrize(
    ("costs", "ending"),
    [
        ([1, 1.4, 1.02], "No step from"),
        ([1, 1.08, 1.16, 1.24], "No one commit makes a step"),
        ([1, None, 1.4], "Skipped commits hide the step"),
    ],
)
def test_bisection_says_when_it_cannot_name_one_commit(toy, capsys, costs, ending):
    commits = [toy.add(fit=cost) if cost else toy.add(source="import absent_module") for cost in costs]
    assert toy.bisect(commits[0], commits[-1]) == 3
    assert capsys.readouterr().out.splitlines()[-1].startswith(ending)


def test_an_end_that_does_not_build_is_an_error(toy):
    with pytest.raises(BuildError, match="Break does not build: ModuleNotFoundError"):
        toy.bisect(toy.add(fit=1), toy.add("Break", "import absent_module", fit=1))


def test_only_unchanged_kernels_are_borrowed(toy):
    commits = [toy.add(kernel="a = 1"), toy.add(source="b = 1", kernel="a = 1"), toy.add(kernel="a = 2")]
    compiled = "umaxent_bench/kernels/__pycache__/sums.kernel"
    (toy.build(commits[0]).folder / compiled).parent.mkdir()
    (toy.build(commits[0]).folder / compiled).write_bytes(b"code")
    assert [(toy.build(commit).folder / compiled).exists() for commit in commits] == [True, True, False]
