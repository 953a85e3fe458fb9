"""What keeps the arena from being won without the data, and its Routes division."""

import json
import shutil
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import umaxent_bench as ub
from tests.support import ROOT, arena_file, suite_file
from umaxent_bench.bench.experiments.arena.towns import Towns
from umaxent_bench.bench.methods.terms import relevant_features
from umaxent_bench.bench.reporting.results import read_results
from umaxent_bench.bench.runner.run import Callables, prepare
from umaxent_bench.bench.worlds.drawn_rules import counts, objects
from umaxent_bench.bench.worlds.towns import town

pytestmark = pytest.mark.slow

NEW_MAPS = "[scenario]\nsensors = ['exact']\n[[worlds]]\nname = '{}'\noptions = {{ new_maps = 2 }}\n"


def rows_of(world):
    maps = world, *world.elsewhere
    return np.vstack([one.mdp.features for one in maps]), np.concatenate([one.reward[:, 0] for one in maps])


def test_counts_draws_one_rule_for_all_its_maps():
    def rules(features, reward):
        for size in range(3, 7):
            for cells in combinations(range(9), size):
                blue = features[:, cells].sum(axis=1)
                for good, bad in permutations(range(size + 1), 2):
                    if np.array_equal(1.0 * (blue == good) - (blue == bad), reward):
                        yield cells, good, bad

    found = [list(rules(*rows_of(counts(np.random.default_rng(seed), new_maps=3)))) for seed in range(4)]
    assert [len(one) for one in found] == [1] * 4
    assert len({one[0] for one in found}) == 4


def test_objects_draws_one_rule_for_all_its_maps():
    def rules(features, reward):
        return {
            (first, second, sign)
            for first, second in permutations(range(16), 2)
            for sign in (-1, 1)
            if np.array_equal(sign * features[:, first] * (2 * features[:, second] - 1), reward)
        }

    found = [rules(*rows_of(objects(np.random.default_rng(seed), new_maps=3))) for seed in range(6)]
    assert all(found)
    assert len(set.union(*found)) >= 5


@pytest.mark.parametrize(("world", "least", "most"), [("Binaryworld", 0, 1e-9), ("Counts", 0.6, 1.5)])
def test_no_data_wins_only_where_the_rule_is_fixed(tmp_path, no_figures, world, least, most):
    suite = arena_file(tmp_path, NEW_MAPS.format(world) + "[[methods]]\nname = 'No data'")
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, trials=4)
    assert least <= trials["new_map"].mean() <= most


def test_no_data_trails_on_every_ranked_world_of_the_stored_run():
    standings = read_results(ROOT / "results/arena").standings
    assert standings.edition == "Arena version 3"
    ranked = standings.trials[standings.trials["division"].isin(standings.ranked_divisions)]
    for world in ranked["world"].unique():
        means = standings.ranking("ranked_regret", "world", world)["mean"]
        assert means["No data"] - means.drop(standings.controls).min() >= 0.15


def test_a_name_does_not_seed_a_method(tmp_path, no_figures):
    def guess(problem):
        return problem.rng.normal(size=problem.mdp.n_features)

    suite = arena_file(tmp_path, "[scenario]\nbaselines = false\n[[worlds]]\nname = 'Garnet'")
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, methods={"A": guess, "B": guess})
    regrets = trials.groupby("method")["regret"].agg(list)
    assert regrets["A"] == regrets["B"]
    assert len(set(regrets["A"])) > 2


def test_only_the_built_in_suite_has_a_version(tmp_path):
    def edition(path, **worlds):
        return prepare(path, Callables({}, worlds, {}, {}), None).job.experiment.edition()

    ours = ROOT / "suites/arena.toml"
    (tmp_path / "easier.toml").write_text(ours.read_text().replace("levels = [0.5]", "levels = [0.1]"))
    assert edition(ours) == "Arena version 3"
    assert (
        edition(tmp_path / "easier.toml") == edition(ours, Mine=counts) == edition(arena_file(tmp_path)) == ""
    )


def test_a_folder_of_another_version_opens_but_takes_no_entry(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1/arena", tmp_path / "old")
    manifest = json.loads((tmp_path / "old/manifest.json").read_text())
    manifest["suite"]["scenario"]["version"] = 2
    (tmp_path / "old/manifest.json").write_text(json.dumps(manifest))
    assert read_results(tmp_path / "old").standings.edition == "Arena version 2"
    with pytest.raises(ValueError, match="of arena version 2, and this release runs version 3"):
        ub.run_suite(arena_file(tmp_path), out=tmp_path / "out", beside=tmp_path / "old")


def test_the_features_that_matter_are_found():
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(100, 8)) * 1.0
    assert relevant_features(rows, (rows[:, 2] != rows[:, 5]) + rng.normal(scale=0.2, size=100)) == [2, 5]


@pytest.mark.parametrize("form", ["states", "sparse", "pairs", "none"])
def test_terms_carries_a_reward_that_no_weight_can_say_to_another_map(form):
    area, rng = ub.grid(np.ones((4, 4), bool), slip=0.1), np.random.default_rng(0)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    rows = corners[rng.permutation(16) % 4]
    shaped = {"states": np.asarray, "sparse": sparse.csr_array, "none": lambda rows: None}.get(
        form, lambda rows: rows[:, None].repeat(4, axis=1)
    )
    truth = area.mdp(np.eye(16), horizon=8)
    tracks = ub.simulate(truth, 1.0 * (rows[:, 0] != rows[:, 1]), 400, seed=0).states
    mdp = ub.MDP(truth.transitions, truth.start, shaped(rows), horizon=8)
    answer = ub.baselines["Terms"](ub.IRLProblem(mdp=mdp, observations=tracks, prior_std=2))
    assert answer.converged
    assert np.corrcoef(answer.reward[:, 0], rows[:, 0] != rows[:, 1])[0, 1] > 0.97
    if form != "none":
        elsewhere = answer.reward_of(shaped(corners))[:, 0]
        assert elsewhere - elsewhere[0] == pytest.approx([0, 1, 1, 0], abs=0.15)


def test_a_towns_routes_come_with_the_probabilities_that_it_states():
    drawn, rng = town(np.random.default_rng(0), 3), np.random.default_rng(1)
    routes = pd.Series(map(tuple, drawn.routes(6000, rng)))
    ends = routes.map(lambda route: (route[0], route[-1]))
    stated = np.exp(drawn.log_probabilities(list(map(list, routes))))
    # The chance that two trips with the same ends take the same route, in two ways.
    alike = routes.groupby(routes).transform("size") - 1
    assert np.mean(alike / (ends.groupby(ends).transform("size") - 1)) == pytest.approx(
        stated.mean(), abs=0.02
    )


def test_the_routes_division_with_a_method_left_out_of_a_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Towns, "runs", lambda _, setting, method: method != "Fastest path" or setting["interval"] < 99
    )
    methods = "".join(
        f"[[methods]]\nname = '{name}'\n" for name in ("Learned reward", "Popular roads", "Fastest path")
    )
    suite = suite_file(
        tmp_path, "arena-routes", methods, trials=1, sizes=[200], side=5, intervals=[20.0, 100.0]
    )
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1)
    assert (len(trials), trials["error"].isna().all()) == (5, True)
    dense = trials[trials["interval"] == 20].set_index("method")["route_kl"]
    assert 0 < dense["Learned reward"] < dense["Fastest path"] < 2
    assert (tmp_path / "out/routes_kl.png").exists()
