import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.bench.experiments.calibration.calibration import FITS, default_fit
from umaxent_bench.bench.experiments.calibration.coverage import coverage_table, readable
from umaxent_bench.bench.reporting.results import read_results

pytestmark = pytest.mark.slow


def run(folder, rows, trials, options="{}", **methods):
    folder.mkdir(exist_ok=True)
    listed = ", ".join(
        f"{{ fit = '{fit}', condition = '{condition}', n = {n}{more} }}" for fit, condition, n, more in rows
    )
    (folder / "suite.toml").write_text(
        f"format = 1\nexperiment = 'calibration'\ntrials = {trials}\n[scenario]\nrows = [{listed}]\n"
        + ("" if methods else f"[[methods]]\nname = 'Default'\noptions = {options}\n")
    )
    ub.run_suite(folder / "suite.toml", out=folder / "out", jobs=1, methods=methods)
    return coverage_table(read_results(folder / "out").summary)


def test_a_few_rows_cover_the_truth_and_compare_flags_one_that_stops(tmp_path, cli, no_figures):
    rows = [("program", "ample", 2000, ""), ("exact routes", "contaminated", 300, "")]
    table = run(tmp_path / "default", rows, 50)
    assert table["coverage"].between(0.86, 0.995).all()
    assert run(tmp_path / "hessian", rows, 50, "{ errors = 'hessian' }")["coverage"][1] < 0.75
    for has_trials in (True, False):
        if not has_trials:
            (tmp_path / "default/out/trials.csv").unlink()
        done = cli("compare", tmp_path / "default/out", tmp_path / "hessian/out")
        assert done.status == 3
        assert "Accuracy regression: Default, exact routes, contaminated, coverage" in done.out
        assert "Accuracy regression: Default, program" not in done.out


def test_every_kind_of_fit_runs_and_is_reported(tmp_path):
    rows = [(fit, "wrong", 40, ", repeats = 1, limit_factor = 2") for fit in FITS] + [
        ("program", "ample", 99, "")
    ]
    table = run(tmp_path, rows, 3)
    assert table["trials"].tolist() == [1] * len(FITS) + [3]
    assert not table["failed"].any()
    assert (tmp_path / "out/calibration.png").exists()
    assert "worse peak" in (tmp_path / "out/tables.md").read_text()


def test_a_failed_fit_counts_as_a_miss(tmp_path, no_figures):
    def fails_half_the_time(case):
        if case.truth[0] > 0:
            raise ValueError("no answer")
        return default_fit(case)._replace(lows=np.full(3, -99), highs=np.full(3, 99))

    with pytest.warns(UserWarning, match="fits failed"):
        table = run(tmp_path, [("program", "ample", 500, "")], 20, flaky=fails_half_the_time)
    covered = pd.read_csv(tmp_path / "out/trials.csv")["error"].isna().sum()
    assert 0 < covered < 20
    assert table[["coverage", "failed"]].iloc[0].tolist() == pytest.approx([covered / 20, 1 - covered / 20])
    wilson = binomtest(covered, 20).proportion_ci(method="wilson")
    assert table[["low", "high"]].iloc[0].tolist() == pytest.approx(list(wilson), abs=1e-4)
    assert readable(table)["aim"][0] == "missed"


def test_the_stored_results_have_every_row_and_the_manual_names_each_miss():
    rows = tomllib.loads((ROOT / "suites/calibration.toml").read_text())["scenario"]["rows"]
    table = readable(coverage_table(read_results(ROOT / "results/calibration").summary))
    assert table[["fit", "condition"]].to_numpy().tolist() == [[row["fit"], row["condition"]] for row in rows]
    reasons = (ROOT / "docs/calibration.md").read_text().partition("## Rows that miss")[2].casefold()
    for row in table[table["aim"] == "missed"].itertuples():
        assert f"{row.fit}, {row.condition}".casefold() in reasons
