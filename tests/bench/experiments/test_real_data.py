"""The readers and suites of real data. The files that these tests make are simulated."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import umaxent_bench as ub
from tests.support import ROOT, real_data, suite_file
from umaxent_bench.bench.datasets.beacons import read_walks
from umaxent_bench.bench.datasets.mice import read_mice
from umaxent_bench.bench.datasets.zurcher import read_fleet
from umaxent_bench.bench.runner.suite import read_suite

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]


def test_the_raw_bus_file_gives_the_table_and_rusts_mileage_steps():
    raw, table = (read_fleet(real_data(name), 90) for name in ("zurcher/a530875.asc", "bus_engines.csv"))
    assert_array_equal([raw.states, raw.actions], [table.states, table.actions])
    assert raw.advance_counts() == [1682, 2555, 55]


def test_every_bus_and_the_datas_own_steps_are_used(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for bus in range(40):
        odometer = 5000 * np.cumsum(rng.choice([2, 3], 30)) + 20_100
        rows += [bus, 1, 80, 1, 82, odometer[rng.integers(8, 28)] + 50, 0, 0, 0, 1, 80, *odometer]
    (tmp_path / "mine.asc").write_text("\n".join(map(str, rows)) + "\n\x1a")
    trials = ub.run_suite(
        suite_file(tmp_path, "bus", trials=1, blurs=[0.0]), out=tmp_path / "out", jobs=1, data=tmp_path
    )
    notes = json.loads((tmp_path / "out/manifest.json").read_text())["notes"]
    assert (trials["n"].tolist(), trials["replacement_error"].max() < 1e-5) == ([40, 40], True)
    assert notes["advance_counts"][0] == 0 < 400 < min(notes["advance_counts"][2:])
    assert np.all(np.diff(notes["demand"]["points"], axis=0)[:, 1] < 0)
    assert pd.read_csv(tmp_path / "out/claims.csv")["verdict"].tolist() == ["undecided"]


def test_bluetooth(tmp_path):
    methods = (
        "[[methods]]\nname = 'Strongest receiver'\n[[methods]]\nname = 'Learned'\noptions = { each = "
        "['gain'] }"
    )
    trials = ub.run_suite(
        suite_file(tmp_path, "bluetooth", methods, trials=1),
        out=tmp_path / "out",
        jobs=1,
        data=real_data("bluetooth"),
    )
    assert trials["position_error"].tolist() == pytest.approx(
        [4.15, 1.64], abs=0.1
    )  # An independent implementation's.
    assert np.all(
        (trials["position_error_low"] < trials["position_error"])
        & (trials["position_error"] < trials["position_error_high"])
    )


def test_pedestrians(tmp_path):
    methods = "[[methods]]\nname = 'Kalman filter'\n"
    methods += "[[methods]]\nname = 'Hidden destination'\noptions = { tol = 1e-2 }"
    trials = ub.run_suite(
        suite_file(tmp_path, "pedestrians", methods, trials=1),
        out=tmp_path / "out",
        jobs=1,
        data=real_data("eth"),
    )
    kalman, ours = trials["forecast_error"]
    assert ours < 2 < kalman < 3


@pytest.mark.parametrize(
    ("suite", "folder", "name"),
    [
        ("bus", "zurcher", "a530875.asc"),
        ("mice", "mice", "restricted.csv"),
        ("bluetooth", "bluetooth", "cnf/tetam.dev"),
        ("bluetooth", "bluetooth", "trk/straight_01_all_sensors.mbd"),
        ("pedestrians", "eth", "obsmat.txt"),
        ("pedestrians", "eth", "destinations.txt"),
    ],
)
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) * 3 // 5],
        lambda _: b"<html>Not found</html>\n",
        lambda _: b"",
        lambda _: b"\xff\xfe\x00",
    ],
)
def test_a_truncated_or_wrong_file_is_named(cli, tmp_path, suite, folder, name, damage):
    path = shutil.copytree(real_data(folder), tmp_path / "data", copy_function=shutil.copyfile) / name
    path.write_bytes(damage(path.read_bytes()))
    done = cli("run", suite, "--data", tmp_path / "data", "--out", tmp_path / "out")
    assert (done.status, str(path) in done.err) == (2, True), done.err


@pytest.mark.parametrize("suite", ["bus", "bluetooth", "pedestrians", "classifier", "mice"])
def test_absent_data_says_where_to_get_it(cli, tmp_path, suite):
    done = cli("run", suite, "--data", tmp_path)
    assert (done.status, "github.com/" in done.err) == (4, True), done.err


def test_rusts_first_months_and_groups(tmp_path):
    raw = real_data("zurcher")
    assert read_fleet(next(raw.rglob("t8h203.asc")), 90).advance_counts() == [1016, 2263, 33]
    for name in ("g870", "rt50", "t8h203"):
        shutil.copy(next(raw.rglob(f"{name}.asc")), tmp_path)
    shutil.copy(tmp_path / "rt50.asc", tmp_path / "d309.asc")  # Of none of the four groups.
    _, experiment = read_suite(ROOT / "suites/bus.toml")
    experiment.load(tmp_path)
    assert experiment.notes["reference"] == pytest.approx([11.727, 4.826], abs=1e-3)
    assert (
        experiment.remark()
        == "These are the 67 buses of group 1 (g870.asc), group 2 (rt50.asc), group 3 (t8h203.asc)."
    )


def test_impossible_signals_are_left_out():
    walks = read_walks(real_data("bluetooth"), 0.05)
    assert (walks.impossible, max(np.nanmax(walk) for walk in walks.signals) < 0) == (2, True)


def test_memory_and_switching_predict_the_mice_better_than_counts(tmp_path):
    names = "Table of counts", "Memory and switching goals"
    methods = "\n".join(f"[[methods]]\nname = '{name}'" for name in names)
    suite = suite_file(tmp_path, "mice", methods, trials=1)
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, data=real_data("mice"))
    counts, ours = trials["bits"]
    assert trials["converged"].all()
    assert -0.315 < counts < ours < -0.25
    assert trials["lead"].tolist() == pytest.approx([0, ours - counts])


def test_a_mouse_cannot_jump(tmp_path):
    rows = [
        (track, step, [0, 1, 4][step], [0, 1, 3][step], track % 2) for track in range(4) for step in range(3)
    ]
    table = pd.DataFrame(rows, columns=["trajectory", "step", "state", "action", "held_out"])
    table[::-1].to_csv(tmp_path / "mice.csv", index=False)
    assert read_mice(tmp_path / "mice.csv")[1].places.tolist() == [[0, 1, 4]] * 2
    table.loc[5, "state"] = 3
    table[::-1].to_csv(tmp_path / "mice.csv", index=False)
    with pytest.raises(ValueError, match="row 8: state is '3', which is not where the last action leads"):
        read_mice(tmp_path / "mice.csv")
