"""Data as people hold it gives the right answer, or a message."""

import datetime
import errno
import io
import json
import os
import stat
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import umaxent_bench as ub
from tests.route_oracles import town
from tests.support import ROOT, python
from umaxent_bench.core.tables import Names
from umaxent_bench.core.writing import write_files

LINE = ub.grid("A . . B")
MDP, BLUR = LINE.mdp({"b": "B"}, horizon=None, discount=0.8), LINE.blur(0.7)
STATES, ACTIONS, TRACKS = ub.simulate(MDP, [1], 4, BLUR, seed=0, steps=4)
GPS, CITY = ub.Gaussian(LINE.places, 1.0), ub.network(*town(2))
ROUTE, TURNS = ["n0-n1", "n1-n3"], np.ones((len(CITY.turns), 1))


def fit(**changes):
    return ub.fit_irl(**{"mdp": MDP, "observations": TRACKS, "channel": BLUR, "prior_std": 2} | changes)


def route_fit(**changes):
    return ub.fit_routes(**{"city": CITY, "features": TURNS, "trips": [ROUTE], "prior_std": 2} | changes)


TABLES = {
    "observations": lambda held: fit(observations=held(TRACKS)),
    r"observations\[0\]": lambda held: fit(observations=[held(LINE.places)], channel=GPS),
    "actions": lambda held: fit(actions=held(ACTIONS)),
    "channel": lambda held: fit(channel=held(BLUR)),
    "features": lambda held: LINE.mdp(held(np.eye(4)), horizon=3),
    "available": lambda held: ub.MDP(
        LINE.transitions(), MDP.start, horizon=3, available=held(np.ones((4, 4)))
    ),
    "means": lambda held: ub.Gaussian(held(LINE.places), 1),
    "reward": lambda held: ub.soft_policy(MDP, reward=held(np.eye(4))),
    "points": lambda held: LINE.states(held(LINE.places)),
    "layout": lambda held: ub.grid(held(np.ones((2, 3)))),
    "trips": lambda held: route_fit(trips=held(np.array([ROUTE]))),
    r"trips\[0\]": lambda held: route_fit(trips=[held(np.eye(2))], gps=ub.GPS(10)),
    "features ": lambda held: route_fit(features=held(TURNS)),
}
VECTORS = {
    "sample_weight": lambda held: fit(sample_weight=held(np.ones(4))),
    "task": lambda held: fit(mdp=[MDP], task=held(np.zeros(4))),
    "groups": lambda held: fit().covariance("sandwich", groups=held(np.arange(4))),
    "start": lambda held: LINE.mdp(horizon=3, start=held(MDP.start)),
    r"features\['a'\]": lambda held: LINE.mdp({"a": held(MDP.start)}, horizon=3),
    "counts": lambda held: ub.fit_maxent(np.eye(4), held(np.ones(4)), prior_std=1),
    "origins": lambda held: route_fit().values(held(np.array(ROUTE)), ROUTE),
}


@pytest.mark.parametrize("name", [*TABLES, *VECTORS])
def test_another_librarys_named_axes_are_refused_everywhere(name):
    holders = [pytest.importorskip("xarray").DataArray] + [pytest.importorskip("polars").DataFrame] * (
        name in TABLES
    )
    for held in holders:
        with pytest.raises(ValueError, match=rf"{name.strip()} is a (xarray|polars) .*Convert it to pandas"):
            (TABLES | VECTORS)[name](held)


def test_one_track_as_a_column():
    column = ub.simulate(MDP, [1], 1, BLUR, seed=0, steps=500).observations.T
    for call in (
        lambda: fit(observations=column),
        lambda: fit(observations=column * 1.0, channel=ub.Gaussian(np.arange(4), 1)),
        lambda: ub.fit_mixture(MDP, pd.DataFrame(column), BLUR, kinds=2, prior_std=2),
        lambda: ub.log_likelihood(MDP, [1], column.tolist(), BLUR),
        lambda: ub.baselines["Cloning"](
            ub.IRLProblem(mdp=MDP, observations=column, channel=BLUR, prior_std=2)
        ),
    ):
        with pytest.raises(ValueError, match=r"500 trajectories of one step each.*a list of its own"):
            call()
    assert_array_equal(fit(observations=[column]).weights, fit(observations=column.T).weights)


@pytest.mark.parametrize(
    "spell",
    [
        lambda day: datetime.date(2024, 2, day),
        lambda day: f"2024-02-{day:02}",
        lambda day: pd.Period(f"2024-02-{day}"),
        lambda day: pd.Timestamp(2024, 2, day, tz="Europe/Paris"),
        lambda day: datetime.time(9, day),
        lambda day: datetime.timedelta(days=day),
        str,
    ],
)
def test_days_left_out_of_an_index(spell):
    def track(days):
        return pd.Series(TRACKS[0, : len(days)], [spell(day) for day in days])

    assert_array_equal(fit(observations=[track([1, 2, 3, 4])]).weights, fit(observations=TRACKS[:1]).weights)
    for tracks in ([track([1, 2, 5, 6])], [track([1, 2, 3]), track([1, 5])]):
        with pytest.raises(ValueError, match="leaves out steps"):
            fit(observations=tracks)


@pytest.mark.parametrize(
    "layout",
    [
        ["S  ", "   ", "  G"],
        "S  \n   \n  G",
        ["S  ", "  G"],
        ["S   G"],
        ["S# ", ".G "],
        ["S ", "G "],
        ["S  ", "#.G", "   "],
    ],
)
def test_spaces_that_may_be_open_cells(layout):
    with pytest.raises(ValueError, match=r"write an open cell as '\.'"):
        ub.grid(layout)


def test_spaces_that_can_be_read():
    layouts = [["####", "#S #", "# G#", "####"], "\n  S . .\n  . . G\n  ", ["S  .  G"], "S G"]
    assert [ub.grid(layout).n_states for layout in layouts] == [4, 6, 3, 2]


def test_points_off_the_map_or_missing():
    with pytest.warns(UserWarning, match=r"2 of 3 are over 3 cells off the map, such as \[5000.0, 0.0\]"):
        assert LINE.states([[5000, 0], [1.5, 2], [0, -9]]).tolist() == [-1, 1, -1]
    points = pd.DataFrame({"y": [0.5, pd.NA], "x": [2.5, 1]}, dtype="Float64")
    assert LINE.states(points).tolist() == LINE.states([[2.5, 0.5], [pd.NA, None]]).tolist() == [2, -1]


@pytest.mark.parametrize("std", [1.0, ub.Parametric(np.exp, np.log(0.01), prior_std=3)])
def test_a_fix_at_null_island_is_left_out_of_a_fit(std):
    places = LINE.places + np.array([5e5, 4e6])
    tracks = ub.simulate(MDP, [1], 100, ub.Gaussian(places, 1), seed=0, steps=20).observations
    tracks[7, 3] = np.nan
    clean = fit(observations=tracks, channel=ub.Gaussian(places, std))
    tracks[7, 3] = 0
    named = r"1 reading is far from every state's mean, and {}.*trajectory 7, step 3 reads \[0.0, 0.0\]"
    with pytest.warns(UserWarning, match=named.format("left out")):
        assert_array_equal(fit(observations=tracks, channel=ub.Gaussian(places, std)).weights, clean.weights)
    assert not tracks[7, 3].any()
    with pytest.warns(UserWarning, match=named.format("kept")):
        clean.infer(tracks)


def test_readings_in_other_units_are_refused():
    tracks = ub.simulate(MDP, [1], 20, ub.Gaussian(LINE.places, 0.1), seed=0, steps=5).observations
    with pytest.raises(ValueError, match="most readings are far from every state's mean"):
        fit(observations=1000 * tracks, channel=ub.Gaussian(LINE.places, 0.1))


OFFICE = ROOT / "examples/office"


def fit_office(cli, **files):
    names = ("transitions", "start", "features", "channel", "trajectories")
    options = [part for name in names for part in (f"--{name}", files.get(name, OFFICE / f"{name}.csv"))]
    return cli("fit", "irl", "--horizon", 8, "--prior-std", 2, "--no-errors", *options)


def test_steps_that_count_from_one_are_refused(cli, tmp_path):
    tracks = pd.read_csv(OFFICE / "trajectories.csv").query("step > 0")
    tracks.to_csv(tmp_path / "late.csv", index=False)
    result = fit_office(cli, trajectories=tmp_path / "late.csv")
    assert result.status != 0
    assert "steps count from 0" in result.err


@pytest.mark.parametrize("words", [("False", "True"), ("no", "YES")])
def test_a_feature_of_truths_is_a_feature(cli, tmp_path, words):
    features = pd.read_csv(OFFICE / "features.csv")
    marked = features.iloc[:, -1] > 0
    for name, cells in {"numbers": (0, 1), "words": words}.items():
        features[features.columns[-1]] = np.where(marked, cells[1], cells[0])
        features.to_csv(tmp_path / f"{name}.csv", index=False)
    numbers, spelled = (fit_office(cli, features=tmp_path / f"{name}.csv") for name in ("numbers", "words"))
    assert (spelled.status, spelled.out) == (0, numbers.out)


def test_rs_word_for_a_gap(cli, tmp_path):
    pd.read_csv(OFFICE / "trajectories.csv").to_csv(tmp_path / "r.csv", na_rep="NA", index=False)
    assert ",NA" in (tmp_path / "r.csv").read_text()
    plain, from_r = fit_office(cli), fit_office(cli, trajectories=tmp_path / "r.csv")
    assert (from_r.status, from_r.out) == (0, plain.out)


def test_a_pair_of_numbers_is_not_a_number():
    assert [Names("", names).code("1") for names in (["1,0", "1,1"], ["1.0", "1.1"], ["1,0", "2,0"])] == [
        None,
        None,
        0,
    ]
    assert [Names("", ["1", "2"]).code(text) for text in ("1.0", "1,0", "1,1")] == [0, 0, None]


def test_a_wrapper_that_repeats_each_action():
    gymnasium = pytest.importorskip("gymnasium")

    class Twice(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    lake = gymnasium.make("FrozenLake-v1")
    assert ub.MDP.from_gymnasium(gymnasium.wrappers.RecordEpisodeStatistics(lake), horizon=3).n_states == 16
    with pytest.raises(ValueError, match="wrapped in Twice, which has its own step"):
        ub.MDP.from_gymnasium(gymnasium.wrappers.TimeLimit(Twice(lake), 5), horizon=3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ub.fit_mixture([MDP] * 1001, TRACKS, BLUR, prior_std=1),
        lambda: fit(observations=[pd.Series([0, 1], pd.Index([0, 999_999], name="step"))] * 2000),
        lambda: ub.Parametric(np.exp, np.zeros(10**5), prior_std=1),
    ],
)
def test_a_size_past_a_limit_is_refused_at_once(call):
    with pytest.raises(ValueError, match="above the limit"):
        call()


@pytest.mark.skipif(os.name != "posix", reason="needs modes and pipes")
def test_the_writer_keeps_modes_links_and_pipes(tmp_path):
    private, link, pipe, heard = tmp_path / "private", tmp_path / "link", tmp_path / "pipe", []
    private.touch(0o600)
    link.symlink_to(private)
    os.mkfifo(pipe)
    dies = "import os, umaxent_bench.core.writing as w; os.fsync = lambda _: os._exit(0)"
    python(f"{dies}; w.write_file({str(link)!r}, b'lost')")
    assert private.read_bytes() == b""
    next(tmp_path.glob(".*.draft")).unlink()
    listener = threading.Thread(target=lambda: heard.append(pipe.read_bytes()))
    listener.start()
    write_files({link: b"new", pipe: b"through"})
    listener.join()
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode), heard) == (
        b"new",
        0o600,
        [b"through"],
    )
    assert (link.is_symlink(), pipe.is_fifo(), len(list(tmp_path.iterdir()))) == (True, True, 3)


def test_a_full_disk_keeps_the_old_output(cli, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fit().save(tmp_path / "fit.npz")
    (tmp_path / "tracks.csv").write_text("trajectory,step,observation\na,0,1\na,1,2\n")
    (tmp_path / "out.csv").write_text("good")
    monkeypatch.setattr("os.fsync", full)
    done = cli(
        "infer",
        tmp_path / "fit.npz",
        "--trajectories",
        tmp_path / "tracks.csv",
        "--out",
        tmp_path / "out.csv",
    )
    assert (done.status, "out.csv: No space left" in done.err, (tmp_path / "out.csv").read_text()) == (
        2,
        True,
        "good",
    )


@pytest.mark.parametrize("fault", ["too few names", "too few states", "a huge array"])
def test_a_damaged_fit(fault, tmp_path):
    fit().save(tmp_path / "fit.npz")
    with np.load(tmp_path / "fit.npz") as archive:
        content = dict(archive)
    changes = {"too few names": {"parameter_names": []}, "too few states": {"names": {"states": ["a"]}}}
    header = json.loads(content["header"].tobytes()) | changes.get(fault, {})
    np.savez(
        tmp_path / "fit.npz", **content | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    )
    if fault == "a huge array":
        claim = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            claim, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
        )
        with zipfile.ZipFile(tmp_path / "fit.npz", "a") as archive:
            archive.writestr("huge.npy", claim.getvalue())
    with pytest.raises(ValueError, match=r"is damaged.*(do not fit one another|claims the shape)"):
        ub.load(tmp_path / "fit.npz")
