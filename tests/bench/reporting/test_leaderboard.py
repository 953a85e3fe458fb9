import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import umaxent_bench as ub
from tests.support import arena_file
from umaxent_bench.bench.reporting import exports, leaderboard
from umaxent_bench.bench.reporting.standings import Standings


def standings(scores, controls=(), errors=()):
    """`scores` has, for each method, a (worlds, trials) array."""
    rows = [
        {
            "world": f"w{world}",
            "trial": trial,
            "method": method,
            "regret": score,
            "error": "failed" if np.isnan(score) and method in errors else None,
        }
        for method, table in scores.items()
        for (world, trial), score in np.ndenumerate(table)
    ]
    trials = pd.DataFrame(rows).assign(sensor="blur", level=0.5, knowledge="right", expert="soft", n=8)
    return Standings(trials, list(scores), controls, {"regret": "lower"})


@pytest.mark.slow
def test_the_score_is_the_interquartile_mean_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), []
    truth = stats.trim_mean(rng.random((2, 10**6)) * [[1], [0.2]], 0.25, axis=None)
    for _ in range(100):
        scores = rng.random((2, 31)) * [[1], [0.2]]
        row = standings({"a": scores}).ranking("regret").loc["a"]
        assert row["score"] == pytest.approx(stats.trim_mean(scores, 0.25, axis=None), abs=1e-12)
        covered.append(row["low"] < truth < row["high"])
    assert 0.88 <= np.mean(covered) <= 0.99


def test_bold_is_the_best_and_those_level_with_it_on_paired_trials():
    rng = np.random.default_rng(0)
    base, noise = rng.random((2, 20)), rng.normal(0, 0.05, (2, 20))
    found = standings(
        {
            "oracle": 0 * base,
            "best": base,
            "a little worse": base + 0.01,
            "level": base + noise - noise.mean() + 0.01,
        },
        ["oracle"],
    )
    assert found.ranking("regret")["bold"].to_dict() == {
        "oracle": False,
        "best": True,
        "a little worse": False,
        "level": True,
    }
    assert found.wins().loc["best", ["oracle", "best", "a little worse"]].tolist() == [0, 0.5, 1]
    assert found.profile("best", np.array([0.5]))[0] == pytest.approx(np.mean(base <= 0.5))
    assert re.search(
        r"best & \\textbf\{0\.\d+ \{\[\}", exports.to_latex(leaderboard.tables(found), floating=True).decode()
    )


@pytest.mark.parametrize("errors", [(), ("picky",)])
def test_nothing_is_gained_by_failing_or_by_not_applying(errors):
    scores = np.array([[0.1] * 4, [0.9] * 4])
    found = standings({"steady": scores, "picky": scores * [[1], [np.nan]]}, errors=errors)
    assert found.ranking("regret")["score"].tolist() == pytest.approx([0.5, 0.55])
    by_world = leaderboard.tables(found)[f"By world: regret ({found.title})"]
    assert by_world["w1"].iloc[1] == ("1.00!" if errors else "n/a")


def test_crashes_that_the_quartiles_would_trim_are_counted_and_marked():
    scores = np.random.default_rng(0).random((2, 20)) / 10
    found = standings(
        {"steady": scores, "crashy": np.where(scores > 0.08, np.nan, scores)}, errors=["crashy"]
    )
    rows, crashes = found.ranking("regret"), np.sum(scores > 0.08)
    assert rows["score"]["crashy"] == pytest.approx(rows["score"]["steady"])
    assert rows["mean"].tolist() == pytest.approx([scores.mean(), np.where(scores > 0.08, 1, scores).mean()])
    assert rows[["failed", "bold"]].to_numpy().tolist() == [[0, True], [crashes, False]]
    for table in leaderboard.tables(found).values():
        assert ["!" in " ".join(row) for row in table.to_numpy()] == [False, True]


def test_the_interval_of_a_skewed_score_is_longer_on_the_side_of_its_tail():
    scores = np.random.default_rng(0).exponential(size=(1, 20)) ** 3 + 100
    for sign in (1, -1):
        row = standings({"a": 1000 + sign * scores}).ranking("regret").loc["a"]
        longer, shorter = (row["mean_high"] - row["mean"], row["mean"] - row["mean_low"])[::sign]
        assert shorter == pytest.approx(stats.sem(scores[0]) * stats.t.ppf(0.975, 19))
        assert longer > 1.5 * shorter


def test_with_few_trials_no_one_is_crowned():
    found = standings({"good": np.zeros((2, 4)), "bad": np.ones((2, 4))}).ranking("regret")
    assert not found["bold"].any()
    assert found["mean_low"].isna().all()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, text = (
        tmp_path_factory.mktemp("arena"),
        "[[worlds]]\nname = 'Fugitive'\n[[methods]]\nname = 'TRUE'\n[[methods]]\nname = 'Cloning'\n",
    )
    methods = dict.fromkeys(["Ωμέγα_1 & <b>", "方法"], ub.baselines["OnePass"])
    ub.run_suite(
        arena_file(path, text),
        out=path / "out",
        jobs=1,
        methods=methods,
        metrics={"=peak": lambda _, estimate: estimate.policy.max()},
    )
    return path / "out"


@pytest.mark.slow
def test_the_leaderboard_leads_the_report_and_can_be_rebuilt(cli, folder, tmp_path):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'<h2 id="(\w+)"', page)[0] == "leaderboard"
    assert ("<b>" in page, "<td>Ωμέγα_1 & <b> ‡</td>" in html.unescape(page)) == (False, True)
    assert not re.search("paper|claim", re.sub(r"base64,[^\"]*", "", page), re.IGNORECASE)
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tex", ".*"))
    assert cli("report", copy).status == cli("compare", folder, copy).status == 0
    assert (copy / "tables.tex").read_bytes() == (folder / "tables.tex").read_bytes()


@pytest.mark.slow
def test_greek_names_are_typeset_in_latex(folder):
    assert r"$\Omega$$\mu$" in (folder / "tables.tex").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(folder, tmp_path):
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}\input{{{folder}/tables.tex}}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stdout[-1000:]
