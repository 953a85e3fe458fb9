"""The arena's divisions, experts, new maps, tuning, and running beside stored results."""

import json

import numpy as np
import pandas as pd
import pytest

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.bench.experiments.intervals import mean_interval, median_interval, skewed_mean_interval
from umaxent_bench.bench.reporting.results import read_results
from umaxent_bench.bench.reporting.standings import Standings
from umaxent_bench.bench.runner.run import Callables, prepare
from umaxent_bench.bench.worlds.levine import levine

pytestmark = pytest.mark.slow

SUITE = """
format = 1
experiment = "arena"
trials = 10
[scenario]
version = 2
baselines = false
sensors = ["blur"]
tuning = { trials = 6, prior_stds = [0.001, 2.0] }
divisions = [
    { name = "Plain", sizes = [8, 32] },
    { name = "Unruly", sizes = [32], experts = ["mixed"], sensors = ["by action"], steps = 3 },
    { name = "New", sizes = [32], worlds = ["Objectworld"], ranked_by = "new_map" },
    { name = "Shown", sizes = [8], worlds = ["Patrol"], ranked_by = "nothing" },
]
[[worlds]]
name = "Garnet"
options = { states = 6, features = 3, horizon = 5 }
[[worlds]]
name = "Objectworld"
options = { side = 5, objects = 4, horizon = 5, new_maps = 2 }
[[worlds]]
name = "Patrol"
[[methods]]
name = "OnePass"
[[methods]]
name = "Cloning"
sweep = { pseudocount = [0.5, 2.0] }
"""
LINE = ub.grid("A . . . B")


def wants_a_wide_prior(problem):
    return ub.baselines["OnePass" if problem.prior_std > 1 else "Zero weights"](problem)


def line(rng):
    def with_goal(goal, **more):
        goal = LINE.marked(goal)
        return ub.World(LINE.mdp(goal[:, None], horizon=6), goal, np.eye(5), **more)

    return with_goal("B", elsewhere=[with_goal("A")])


def run_line(tmp_path, **given):
    path = tmp_path / "line.toml"
    path.write_text(
        'format = 1\nexperiment = "arena"\ntrials = 1\nsizes = [2000]\n[scenario]\nbaselines = false'
    )
    return ub.run_suite(path, out=tmp_path / "out", jobs=1, worlds={"Line": line}, **given)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    home = tmp_path_factory.mktemp("divisions")
    (home / "suite.toml").write_text(SUITE)
    ub.run_suite(home / "suite.toml", out=home / "out", jobs=1, methods={"Mine": wants_a_wide_prior})
    return home


def test_the_overall_score_is_the_mean_of_the_ranked_divisions(stored):
    trials, board = (pd.read_csv(stored / "out" / name) for name in ("trials.csv", "leaderboard.csv"))
    assert trials["error"].isna().all()
    assert sorted(trials["trial"].unique()) == list(range(10))
    own = trials[trials["method"] == "OnePass"].groupby("division")
    expected = (own["regret"].mean()[["Plain", "Unruly"]].sum() + own["new_map"].mean()["New"]) / 3
    rows = board[board["metric"] == "ranked_regret"].set_index(["by", "part", "method"])
    assert rows.loc[("all", "all", "OnePass"), "mean"] == pytest.approx(expected, rel=1e-6)
    cloning = rows.loc["division", "New", "Cloning"]
    assert (cloning["applied"], cloning["leads"]) == (0, False)
    tables = (stored / "out/tables.md").read_text()
    assert "Arena version" not in tables
    for table in tables.split("## ")[1:]:
        assert ("| n/a" in table) == ("n/a did not apply" in table)
        assert ("| **" in table) == ("Bold is the best" in table)


def test_a_users_method_is_tuned_as_ours_are(stored):
    tuned = json.loads((stored / "out/manifest.json").read_text())["tuned"]
    assert tuned["Plain"]["Mine"] == "Mine (prior_std=2)"
    assert tuned["Plain"]["Cloning"].startswith("Cloning (pseudocount=")


def test_a_sweep_past_the_budget_is_refused(tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.replace("[0.5, 2.0]", "[0.5, 1.0, 2.0]"))
    with pytest.raises(ValueError, match="3 settings, but every method is tuned on at most 2"):
        ub.run_suite(tmp_path / "suite.toml", out=tmp_path / "out")


def test_a_method_alone_gets_the_row_that_it_would_have_had(stored, tmp_path, no_figures):
    (tmp_path / "mine.toml").write_text('format = 1\nexperiment = "arena"\ntrials = 1\n')
    given = {"out": tmp_path / "out", "jobs": 1, "beside": stored / "out"}
    trials = ub.run_suite(tmp_path / "mine.toml", methods={"Again": wants_a_wide_prior}, **given)
    assert list(trials["method"].unique()) == ["OnePass", "Cloning", "Mine", "Again"]
    again, mine = (trials.loc[trials["method"] == name, "regret"].to_numpy() for name in ("Again", "Mine"))
    assert again == pytest.approx(mine, abs=1e-12)
    for options, message in [({"trials": 11}, "and 10 trials"), ({"methods": {"Mine": len}}, "another name")]:
        with pytest.raises(ValueError, match=message):
            ub.run_suite(tmp_path / "mine.toml", **given, **options)


def test_on_a_new_seed_the_leaders_are_run_again(stored, tmp_path, no_figures):
    (tmp_path / "mine.toml").write_text('format = 1\nexperiment = "arena"\ntrials = 1\n')
    given = {"out": tmp_path / "out", "jobs": 1, "beside": stored / "out", "seed": 5, "trials": 2}
    trials = ub.run_suite(tmp_path / "mine.toml", methods={"Again": wants_a_wide_prior}, **given)
    assert {"OnePass", "Again"} <= set(trials["method"]) <= {"OnePass", "Cloning", "Again"}
    assert not set(trials["digest"]) & set(pd.read_csv(stored / "out/trials.csv")["digest"])


def test_new_maps_need_a_function_of_the_features(tmp_path, no_figures):
    methods = {
        "weights": lambda problem: [1.0],
        "function": lambda problem: ub.Estimate(reward_of=lambda features: features[:, 0]),
        "by heart": lambda problem: ub.Estimate(reward_of=lambda features: LINE.marked("B")),
        "table": lambda problem: ub.Estimate(reward=LINE.marked("B")),
    }
    trials = run_line(tmp_path, methods=methods).set_index("method")
    assert trials["regret"].tolist() == [0] * 4
    assert trials["new_map"].tolist()[:2] == [0, 0]
    assert trials["new_map"]["by heart"] > 1
    assert np.isnan(trials["new_map"]["table"])


def test_an_expert_of_several_kinds(tmp_path, no_figures):
    left, right = (np.eye(4)[[LINE.moves.tolist().index([step, 0])] * 5] for step in (-1, 1))
    trials = run_line(
        tmp_path,
        experts={"split": lambda world, rng: [(0.25, left), (0.75, right)]},
        methods={"count": lambda problem: [np.mean(problem.observations[:, -1] == 4)]},
        metrics={"share": lambda world, estimate: estimate.weights[0]},
    )
    assert trials["expert"].tolist() == ["soft", "split"]
    assert trials["share"][1] == pytest.approx(0.75, abs=0.03)


def test_a_failure_spoils_only_what_failed_and_names_the_line(tmp_path, no_figures):
    with pytest.warns(UserWarning, match="2 fits failed"):
        trials = run_line(
            tmp_path,
            experts={"lost": lambda world, rng: np.ones((2, 2))},
            methods={"right": lambda problem: [1.0]},
            metrics={"broken": lambda world, estimate: 1 / 0, "fine": lambda world, estimate: 7},
        )
    assert trials.loc[0, ["regret", "fine"]].tolist() == [0, 7]
    assert trials["error"][0].startswith("metric 'broken': ZeroDivisionError")
    assert "(test_divisions.py, line " in trials["error"][0]
    assert trials["error"][1].startswith("expert 'lost': ValueError: policy must have shape")
    summary = pd.read_csv(tmp_path / "out/summary.csv").query("expert == 'soft'").set_index("metric")
    assert summary["failed"][["regret", "broken"]].tolist() == [0, 1]


def test_levines_protocol():
    world = levine(np.random.default_rng(0), side=8, new_maps=2)
    moves = world.mdp.transitions.toarray().reshape(64, 5, 64)
    assert sorted(moves[27, 0][moves[27, 0] > 0]) == pytest.approx([0.075] * 4 + [0.7])
    assert (moves[27, 4, 27], world.mdp.discount, len(world.elsewhere)) == (pytest.approx(0.7), 0.9, 2)
    within = world.mdp.features.reshape(64, 4, 7)
    assert np.array_equal(world.reward[:, 0], within[:, 0, 2] * (2 * within[:, 1, 1] - 1))


@pytest.mark.parametrize(("name", "methods"), [("arena", 26), ("arena-full", 26)])
def test_the_built_in_arenas(name, methods):
    assert len(prepare(ROOT / f"suites/{name}.toml", Callables({}, {}, {}, {}), None).methods()) == methods


def test_the_example_entry_gets_its_row(cli, stored, tmp_path, no_figures):
    options = f"--beside={stored}/out", f"--out={tmp_path}", "--jobs=1", "--trials=2"
    done = cli("run", ROOT / "examples/entry/entry.toml", *options)
    assert done.status == 0, done.err
    assert all(name in done.out for name in ("Doubting", "OnePass"))


def test_intervals_cover_the_mean_of_the_arenas_own_scores():
    """Each method's stored trials are the population, overall and in each division and world."""
    standings, rng = read_results(ROOT / "results/arena").standings, np.random.default_rng(0)
    scores = standings.scores("ranked_regret")[0].drop(columns="Zero weights")
    for level in ("division", "world"):
        covered = []
        for _, rows in scores.groupby(level=level):
            population = rows.groupby(level="trial").mean().to_numpy().T
            low, high = skewed_mean_interval(population[:, rng.integers(20, size=(25, 20))])
            truth = population.mean(axis=1, keepdims=True)
            covered.append(np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)))
        assert 0.93 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("metrics", "[[metrics]]\nname = 'size'\ncall = 'builtins:len'"),
        ("scenario", "[scenario]\nbaselines = true"),
        ("worlds", "[[worlds]]\nname = 'Cliff'"),
        ("sizes", "sizes = [7]"),
        ("seed", "seed = 77"),
    ],
)
def test_an_entry_cannot_ask_for_what_would_be_ignored(stored, key, text, tmp_path):
    (tmp_path / "mine.toml").write_text(f'format = 1\nexperiment = "arena"\ntrials = 1\n{text}')
    with pytest.raises(ValueError, match=f"mine.toml: {key}: "):
        ub.run_suite(tmp_path / "mine.toml", out=tmp_path / "out", beside=stored / "out")


def test_few_trials_give_no_interval_that_is_too_short(stored):
    results = read_results(stored / "out")
    few = Standings(results.trials.query("trial < 2"), results.methods, [], results.manifest["metrics"])
    assert few.ranking("regret")[["low", "high", "mean_low", "mean_high"]].isna().all(axis=None)
    assert np.isnan(few.profile("Mine", np.array([0.5]))[1]).all()
    samples = np.random.default_rng(0).normal(size=(2000, 3))
    covered = [low < 0 < high for low, high in map(mean_interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
    assert np.isnan(median_interval(samples[0])).all()
