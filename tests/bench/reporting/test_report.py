import csv
import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import umaxent_bench as ub
from tests.support import ROOT, suite_file
from umaxent_bench.bench.experiments.intervals import mean_interval, median_interval
from umaxent_bench.bench.reporting.curves import draw_accuracy_against_time
from umaxent_bench.bench.reporting.results import read_results

pytestmark = pytest.mark.slow

NAMES = ["<script>alert(1)</script>", "=SUM(A1)", r"_50% $\nope$ a|b & c", "NA", "007", "'quoted"]


def guess(problem):
    return problem.rng.normal(size=problem.features.shape[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("report")
    ub.run_suite(suite_file(path, trials=8), out=path / "out", jobs=1, methods=dict.fromkeys(NAMES, guess))
    return path / "out"


def test_the_page_is_self_contained_and_in_order(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'<h2 id="(\w+)"', page) == [
        "verdicts",
        "figures",
        "tables",
        "differences",
        "time",
        "parameters",
        "provenance",
    ]
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<img") == len(list(folder.glob("*.png"))) == len(list(folder.glob("*.pdf"))) == 3


def test_names_stay_text(folder):
    page, results = (folder / "report.html").read_text(encoding="utf-8"), read_results(folder)
    assert "<script" not in page
    assert all(f"<td>{name}</td>" in html.unescape(page) for name in NAMES)
    assert r"\_50\% \$\textbackslash{}nope\$ a\textbar{}b \& c &" in (folder / "tables.tex").read_text()
    assert r"| \_50% \$\\nope\$ a\|b \& c |" in (folder / "tables.md").read_text()
    for name in ("trials.csv", "summary.csv", "differences.csv"):
        cells = {cell for row in csv.reader((folder / name).read_text().splitlines()) for cell in row}
        assert ("'=SUM(A1)" in cells, "=SUM(A1)" in cells) == (True, False)
    assert results.trials["method"].unique().tolist()[3:] == NAMES
    assert [text.get_text() for text in draw_accuracy_against_time(results).legends[0].texts][3:] == NAMES


def test_the_summary_and_the_differences_come_from_the_trials(folder):
    results = read_results(folder)
    scores = results.trials.pivot(index="trial", columns=["method", "n"], values="kld")
    summary = results.summary.query("metric == 'kld'").set_index(["method", "n"])
    assert_allclose(summary[["mean", "median"]], scores[summary.index].agg(["mean", "median"]).T, rtol=1e-6)
    row = pd.read_csv(folder / "differences.csv").query(
        "method == 'ML MaxEnt' and minus == 'uMaxEnt' and n == 64"
    )
    assert row["difference"].item() == pytest.approx(
        (scores["ML MaxEnt", 64] - scores["uMaxEnt", 64]).mean(), rel=1e-6
    )


def test_intervals():
    samples = np.random.default_rng(0).exponential(size=(400, 100))
    expected = stats.bootstrap([samples[0]], np.mean, method="percentile", random_state=0).confidence_interval
    assert_allclose(mean_interval(samples[0]), expected, atol=0.015)
    assert 0.93 < np.mean([low < np.log(2) < high for low, high in map(median_interval, samples)]) < 0.99


def test_report_rebuilds_without_solving(cli, folder, tmp_path, monkeypatch):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.png", "*.html", ".*"))
    monkeypatch.delattr("umaxent_bench.bench.runner.work.Job.run")
    assert cli("report", copy).status == 0
    assert {path.name for path in folder.iterdir()} == {path.name for path in copy.iterdir()}
    assert all(
        (copy / name).read_bytes() == (folder / name).read_bytes()
        for name in ("trials.csv", "differences.csv")
    )


@pytest.mark.parametrize("name", ["borlange", "latent", "bus"])
def test_published_folders_make_a_report(cli, tmp_path, name):
    copy = shutil.copytree(ROOT / "results" / name, tmp_path / name)
    assert cli("report", copy).status == 0
    assert (copy / "report.html").read_text(encoding="utf-8").count("<img") == len(
        list((ROOT / "results" / name).glob("*.png"))
    )


def test_a_folder_that_cannot_be_read(cli, folder, tmp_path):
    assert "not a result folder" in cli("report", tmp_path).err
    assert not list(tmp_path.iterdir())
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "manifest.json").write_text('{"format": 2}')
    assert "this release reads format 1" in cli("report", copy).err


def test_settings_round_trip_exactly(cli, tmp_path):
    suite = suite_file(
        tmp_path,
        "sensitivity",
        "[[methods]]\nname = 'ML'",
        sigmas=[1.41421356, 0.1 + 0.2],
        trials=1,
        sizes=[4],
    )
    suite.write_text(re.sub(r'(?m)^"(?!right).*\n', "", suite.read_text(encoding="utf-8")), encoding="utf-8")
    assert cli("run", suite, "--out", tmp_path / "out", "--jobs", 1).status == 0
    summary = tmp_path / "out/summary.csv"
    assert ",0.30000000000000004," in summary.read_text(encoding="utf-8")
    summary.write_bytes(
        summary.read_bytes().replace(b"1.41421356", b"1.414214")
    )  # As the first release wrote it.
    assert read_results(tmp_path / "out").summary["sigma"].unique().tolist() == [1.41421356, 0.1 + 0.2]


def test_a_changed_scenario_gets_verdicts_that_say_so(cli, folder, tmp_path):
    assert "s Figure 1" in (folder / "report.html").read_text(encoding="utf-8")
    done = cli(
        "run",
        suite_file(tmp_path, "ile", "[[methods]]\nname = 'OnePass'", horizon=5),
        "--out",
        tmp_path / "out",
        "--jobs",
        1,
    )
    page = re.sub(r'base64,[^"]*', "", (tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert not re.search(r"figure \d", page, re.IGNORECASE)
    assert "not the built-in one" in page
    assert done.out.count("named reading, changed scenario: undecided. It needs") == 5
    assert (tmp_path / "out/figure5_ile.png").exists()


@pytest.mark.parametrize(
    ("epsilon", "case"), [(1e-6, "named reading"), (0.1, "named reading, changed scenario")]
)
def test_a_methods_option_is_part_of_the_scenario(tmp_path, no_figures, epsilon, case):
    method = f"[[methods]]\nname = 'cHiddenDataEM'\noptions = {{ epsilon = {epsilon} }}"
    ub.run_suite(suite_file(tmp_path, "ile", method, trials=1), out=tmp_path / "out", jobs=1)
    assert set(read_results(tmp_path / "out").claims["case"]) == {case}
