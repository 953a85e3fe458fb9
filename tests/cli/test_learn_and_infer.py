"""Learned tables, several sensors, and saved fits, on the command line."""

import io
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import COMMAND, ROOT


@pytest.fixture
def office(cli, tmp_path):
    """Fit the example, whose hall is renamed to something that a spreadsheet would run."""
    for path in (ROOT / "examples/office").iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("hall", "-hall"))

    def run(*more, **files):
        paths = {
            name: [tmp_path / f"{name}.csv"]
            for name in ("transitions", "start", "features", "channel", "trajectories")
        } | files
        return cli(
            "fit",
            "irl",
            "--horizon=8",
            "--prior-std=2",
            *(f"--{name}={path}" for name in paths for path in paths[name]),
            *more,
        )

    return run


def test_learned_tables_are_written_as_they_are_read(office, tmp_path):
    names = "channel", "transitions", "start"
    learned = office(
        *(f"--learn={name}=10" for name in names),
        "--tables-out",
        tmp_path / "learned",
        "--out",
        tmp_path / "a.csv",
    )
    again = office(
        "--out", tmp_path / "b.csv", **{name: [tmp_path / f"learned/{name}.csv"] for name in names}
    )
    assert (
        learned.out.splitlines()[0].split()[-1]
        == again.out.splitlines()[0].split()[-1]
        != office().out.splitlines()[0].split()[-1]
    )
    assert_allclose(*(pd.read_csv(tmp_path / name)["weight"] for name in ("a.csv", "b.csv")), atol=1e-4)
    assert "\n'-hall," in (tmp_path / "learned/channel.csv").read_text()


def test_a_learned_maxent_channel(cli, tmp_path):
    files = [f"--{name}={ROOT}/examples/die/{name}.csv" for name in ("features", "counts", "channel")]
    assert (
        cli("fit", "maxent", *files, "--prior-std=2", "--learn=channel=50", "--tables-out", tmp_path).status
        == 0
    )
    features, counts, channel = (
        pd.read_csv(ROOT / f"examples/die/{name}.csv", index_col=0)
        for name in ("features", "counts", "channel")
    )
    expected = ub.fit_maxent(features, counts["count"], ub.Unknown(channel, strength=50), prior_std=2).channel
    written = (
        pd.read_csv(tmp_path / "channel.csv")
        .pivot(index="element", columns="observation", values="probability")
        .fillna(0)
    )
    assert_allclose(written.loc[expected.index, expected.columns], expected, atol=1e-6)


def test_several_sensors_a_saved_fit_and_new_tracks(cli, office, tmp_path):
    table = pd.read_csv(tmp_path / "trajectories.csv")
    odd = table["step"] % 2 == 1
    split = table.assign(Badge=table["observation"].where(odd), door=table["observation"].mask(odd)).drop(
        columns="observation"
    )
    split.to_csv(tmp_path / "split.csv", index=False)
    sensors = [f"{name}={tmp_path}/channel.csv" for name in ("badge", "door")]
    both = office("--save", tmp_path / "two.npz", channel=sensors, trajectories=[tmp_path / "split.csv"])
    assert both.out == office("--save", tmp_path / "one.npz").out
    outputs = [
        cli("infer", tmp_path / fit, "--trajectories", tmp_path / tracks).out
        for fit, tracks in (("one.npz", "trajectories.csv"), ("two.npz", "split.csv"))
    ]
    assert outputs[0] == outputs[1]

    day = table[table["trajectory"] == "day001"].set_index("step")
    symbols, actions = (
        day[column].map({name: k for k, name in enumerate(sorted(table[column].dropna().unique()))})
        for column in ("observation", "action")
    )
    beliefs = ub.load(tmp_path / "one.npz").infer([symbols], actions=[actions]).smoothed(0)
    written = pd.read_csv(io.StringIO(outputs[0])).query("trajectory == 'day001'")
    assert (
        written["state"].tolist()
        == np.array(["'-hall", "kitchen", "lobby", "office"])[beliefs.argmax(axis=1)].tolist()
    )
    assert_allclose(written["probability"], beliefs.max(axis=1), rtol=1e-5)


def test_a_fit_from_python_and_an_impossible_track(cli, tmp_path):
    sensors = {"eye": None, "gps": ub.Gaussian([[0, 0], [5, 5]], 1)}
    ub.fit_irl(
        ub.MDP(np.eye(2)[:, None], [0.5, 0.5], horizon=2),
        {"eye": [[0]], "gps": [[[0, 0]]]},
        sensors,
        prior_std=1,
    ).save(tmp_path / "fit.npz")
    (tmp_path / "new.csv").write_text("trajectory;step;eye;gps_0;gps_1\na;0;;4,5;\nb;0;0;;\nb;1;1;;\n")
    done = cli("infer", tmp_path / "fit.npz", "--trajectories", tmp_path / "new.csv")
    assert done.out.splitlines()[1:] == ["a,0,1,0.999955", "b,0,,", "b,1,,"]
    assert (done.status, "1 are impossible" in done.err) == (3, True)


def test_the_best_restart_is_written(cli, tmp_path):
    texts = {
        "features": "element,x\na,-1\nb,0\nc,3",
        "counts": "observation,count\np,55\nq,5\nr,40",
        "channel": "element,p,q,r\na,.3,.1,.6\nb,.1,.9,0\nc,.9,.1,0",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    arguments = [
        "fit",
        "maxent",
        *(f"--{name}={tmp_path / name}" for name in texts),
        "--prior-std=5",
        "--out",
        tmp_path / "w.csv",
    ]
    data = [[-1], [0], [3]], [55, 5, 40], [[0.3, 0.1, 0.6], [0.1, 0.9, 0], [0.9, 0.1, 0]]
    found = ub.fit_maxent(*data, prior_std=5).restarts(10)
    cli(*arguments, "--restarts", 10)
    assert found["objective"].max() > found["objective"][0] + 1
    assert pd.read_csv(tmp_path / "w.csv")["weight"][0] == pytest.approx(
        found["weights"][found["objective"].idxmax()][0], abs=1e-5
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--learn=chanel=3"], "the choices are channel, transitions, start"),
        (["--learn=channel"], "needs a strength"),
        (["--learn=start=5", "--estimator=em"], "cannot learn a table"),
        (["--channel=door=x.csv"], "give each as --channel NAME=CSV"),
    ],
)
def test_bad_options(office, more, message):
    done = office(*more)
    assert (done.status, message in done.err) == (2, True), done.err


def test_learned_tables_never_replace_the_guesses(office, tmp_path):
    assert "already an input" in office("--learn=channel=3", "--tables-out", tmp_path).err


@pytest.mark.slow
def test_a_console_that_lacks_a_letter(tmp_path):
    folder = shutil.copytree(ROOT / "examples/die", tmp_path / "die")
    (folder / "features.csv").write_text(
        (folder / "features.csv").read_text().replace("pips", "σ"), encoding="utf-8"
    )
    arguments = [f"--{path.stem}={path}" for path in folder.iterdir()]
    command = [*COMMAND, "fit", "maxent", *arguments, "--prior-std=2", "--out", tmp_path / "w.csv"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, b"\\u03c3" in done.stdout, pd.read_csv(tmp_path / "w.csv")["feature"][0]) == (
        0,
        True,
        "σ",
    )


def test_tasks_end_states_and_held_weights(cli, tmp_path):
    """Trips along a corridor to either end. Only the end states differ between the tasks."""
    line, rooms = ub.grid("A . . . B"), np.array(["west", "a", "b", "c", "east"])
    features = pd.DataFrame({"step": np.ones(5), "mud": [0, 0, 1, 0, 0]})
    mdps = [line.mdp(features, horizon=None, terminal=goal) for goal in "AB"]
    trips = [trip for k in (0, 1) for trip in ub.simulate(mdps[k], [-2, -1], 30, seed=k).states]
    pairs, successors = line.transitions().nonzero()
    tables = {
        "transitions": {
            "state": rooms[pairs // 4],
            "action": pairs % 4,
            "next_state": rooms[successors],
            "probability": 1,
        },
        "features": features.assign(state=rooms),
        "terminal": {"Goal": ["home", "work"], "state": ["west", "east"]},
        "trajectories": [
            {"trajectory": i, "step": t, "observation": rooms[state], "goal": ["home", "work"][i // 30]}
            for i, trip in enumerate(trips)
            for t, state in enumerate(trip)
        ],
    }
    arguments = ["fit", "irl", "--horizon", "none", "--task", "goal", "--out", tmp_path / "weights.csv"]
    for name, table in tables.items():
        pd.DataFrame(table).to_csv(tmp_path / f"{name}.csv", index=False)
        arguments += [f"--{name}", tmp_path / f"{name}.csv"]
    done = cli(*arguments, "--prior-std", "auto", "--fixed", "Mud=-1", "--save", tmp_path / "fit.npz")
    expected = ub.fit_irl(mdps, trips, task=np.arange(60) // 30, prior_std="auto", fixed={"mud": -1})
    assert (done.status, f"chosen as {expected.prior_std:.4g}" in done.out) == (0, True)
    assert_allclose(pd.read_csv(tmp_path / "weights.csv")["weight"], expected.weights, atol=1e-4)
    done = cli(
        "infer",
        tmp_path / "fit.npz",
        "--trajectories",
        tmp_path / "trajectories.csv",
        "--out",
        tmp_path / "out.csv",
    )
    assert f"log-likelihood {expected.log_likelihood:.2f}"[:-1] in done.out
    assert (
        cli(
            *arguments, "--prior-std", 2, "--learn", "transitions=5", "--tables-out", tmp_path / "learned"
        ).status
        == 0
    )
    assert pd.read_csv(tmp_path / "learned/transitions.csv").columns[0] == "goal"
    for more, message in [
        (["--fixed", "sand=1"], "--fixed: 'sand' is not one of the features (step, mud)"),
        (["--fixed", "mud"], "--fixed needs a feature and a number"),
        (["--terminal", "attic"], "--terminal: 'attic' is not a file, nor one of the states"),
        (["--fixed", "step=0"], "no weights of these features are feasible"),
    ]:
        done = cli(*arguments, "--prior-std", 2, *more)
        assert (done.status, message in done.err) == (2, True), done.err
