"""`make reproduce` ends by comparing its run with the stored one, and logs its progress on the way."""

import shutil

import pandas as pd
import pytest

from tests.support import ROOT, suite_file


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "results/ile", tmp_path / "ile")


def scale(folder, method, metric, factor):
    summary = pd.read_csv(folder / "summary.csv")
    summary.loc[(summary["method"] == method) & (summary["metric"] == metric), "mean"] *= factor
    summary.to_csv(folder / "summary.csv", index=False)


def test_other_times_and_rounding_agree(cli, run):
    scale(run, "ML", "seconds", 3)
    scale(run, "ML", "ile", 1 + 1e-5)
    done = cli("verify", run, "--stored", ROOT / "results")
    assert (done.status, done.out.startswith("This run agrees")) == (0, True)


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_better_result_disagrees_as_a_worse_one_does(cli, run, factor):
    scale(run, "ML", "ile", factor)
    done = cli("verify", run, "--stored", ROOT / "results")
    first, last = done.out.splitlines()
    assert (done.status, last) == (3, "This run does not agree with the stored results of ile.")
    assert first.startswith("ile: ML's mean ile moved")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("claims.csv", ",holds", ",undecided", "was 'holds', and is 'undecided'"),
        ("manifest.json", '"trials": 100', '"trials": 5', "The suites differ in trials"),
    ],
)
def test_another_verdict_or_suite_disagrees(cli, run, file, old, new, message):
    (run / file).write_bytes((run / file).read_bytes().replace(old.encode(), new.encode()))
    done = cli("verify", run, "--stored", ROOT / "results")
    assert (done.status, message in done.out) == (3, True)


def test_a_redirected_run_logs_its_progress(cli, tmp_path, no_figures, monkeypatch):
    monkeypatch.setattr("umaxent_bench.core.progress._LOG_SECONDS", 0)
    done = cli("run", suite_file(tmp_path), "--out", tmp_path / "out", "--jobs", 1)
    assert "Fitting suite: 2 of 18 after 0:" in done.err
