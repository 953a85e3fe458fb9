"""Files of every released format must open for ever. Add fixtures for a new one; never edit these."""

import json
import runpy
import shutil

import pandas as pd
import pytest

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.bench.reporting.results import read_results
from umaxent_bench.estimation.search import scales
from umaxent_bench.estimation.uncertainty.diagnostics import Diagnosis
from umaxent_bench.tracking import history

FORMAT_1 = ROOT / "tests/fixtures/format-1"


@pytest.mark.slow
def test_a_format_1_result_folder(cli, tmp_path):
    copy = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    results = read_results(copy)
    assert (len(results.trials), len(results.summary), len(results.claims)) == (16, 40, 10)
    assert cli("report", copy).status == 0
    assert "<td>WOERR</td>" in (copy / "report.html").read_text(encoding="utf-8")


def test_a_format_1_suite_gives_the_same_data_and_scores(cli, tmp_path, no_figures):
    assert cli("run", FORMAT_1 / "suite.toml", "--out", tmp_path, "--jobs", 1).status == 0
    done = cli("compare", FORMAT_1 / "run", tmp_path)
    assert (done.status, done.out.count("same"), "Note" in done.out) == (0, 8, False)


def test_a_stored_history():
    (timing,) = (
        one for one in history.plain_timings(FORMAT_1 / "history") if one.benchmark == "fit/TRUE/N=4"
    )
    assert (timing.iterations > 1, timing.median > 0) == (True, True)
    entry = history.records(ROOT / "tests/fixtures/format-2/history")[0].benchmarks["fit/TRUE/N=4"]
    assert (entry["iterations"] > 1, entry["seconds"][0] > 0) == (True, True)


@pytest.mark.parametrize("name", ["maxent", "irl", "mixture"])
def test_a_format_1_saved_fit(name):
    fit, expected = (
        ub.load(FORMAT_1 / f"fits/{name}.npz"),
        json.loads((FORMAT_1 / "fits/expected.json").read_text())[name],
    )
    assert fit.to_frame()["weight"].to_dict() == expected["parameters"]
    found = fit.distribution if name == "maxent" else fit.infer(expected["tracks"]).log_likelihood
    assert [*found, fit.bic] == pytest.approx(expected["values"], rel=1e-12)


@pytest.mark.parametrize("version", [2, 3, 4, 5])
@pytest.mark.parametrize("name", ["irl", "routes", "gps"])
def test_a_later_saved_fit(name, version):
    folder = ROOT / f"tests/fixtures/format-{version}/fits"
    fit = ub.load(folder / f"{name}.npz")
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert fit.to_frame()["weight"].to_dict() == expected["parameters"]
    found = fit.infer(expected["data"], **expected["options"]).log_likelihood
    assert [*found, fit.bic] == pytest.approx(expected["values"], rel=1e-12)
    if name == "gps":
        assert [fit.gps.std, fit.gps.spacing] == expected["gps"]
        assert fit.left_out["fixes"].tolist() == expected["fixes"]


def test_a_saved_fit_with_memory_and_switching():
    folder = ROOT / "tests/fixtures/format-5/fits"
    fit = ub.load(folder / "switching.npz")
    expected = json.loads((folder / "expected.json").read_text())["switching"]
    assert fit.switches.ravel().tolist() == pytest.approx(expected["switches"], rel=1e-12)
    assert fit.infer(expected["data"]).log_likelihood.tolist() == pytest.approx(expected["values"], rel=1e-12)


@pytest.mark.parametrize("release", ["047ab5f", "f42727c", "ed6b03e", "da40cdc"])
@pytest.mark.slow
def test_a_program_written_against_a_release_prints_what_it_did(release, capsys, monkeypatch):
    program = ROOT / f"tests/fixtures/programs/{release}.py"
    runpy.run_path(program)
    capsys.readouterr()
    # CHANGELOG.md lists two defaults that moved. With those undone, every number must be the same.
    monkeypatch.setattr(Diagnosis, "_automatic", property(lambda self: self._by_hessian))
    monkeypatch.setattr(scales, "_with_tilt", lambda descent, _: descent.problem)
    runpy.run_path(program)
    found, expected = (
        json.loads(capsys.readouterr().out),
        json.loads(program.with_suffix(".json").read_text()),
    )
    assert found == {name: pytest.approx(values, rel=1e-5, abs=1e-5) for name, values in expected.items()}


@pytest.mark.slow
def test_an_arena_folder_from_f42727c(cli, tmp_path):
    copy = shutil.copytree(FORMAT_1 / "arena", tmp_path / "arena")
    keys = ["by", "part", "n", "metric", "method"]
    before = pd.read_csv(copy / "leaderboard.csv", index_col=keys).xs("regret", level="metric")
    assert cli("report", copy).status == 0
    after = pd.read_csv(copy / "leaderboard.csv", index_col=keys).xs("ranked_regret", level="metric")
    assert after.loc[before.index, "applied"].tolist() == before["applied"].tolist()
    pd.testing.assert_series_equal(after.xs("all")["score"], before.xs("all")["score"])
