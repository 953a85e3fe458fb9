"""The arena's scores, and users' own worlds and metrics."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import umaxent_bench as ub
from tests.enumeration import Tables
from tests.oracles import random_model
from tests.support import ROOT, arena_file, chain

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

ONE_METHOD = "[[methods]]\nname = 'OnePass'\n"


def corridor(rng, length=5):
    mdp = ub.MDP(
        0.8 * chain(length) + 0.2 * chain(length)[np.arange(2 * length) ^ 1],
        np.full(length, 1 / length),
        horizon=6,
    )
    return ub.World(mdp, rng.normal(size=length))


def run(folder, text="", **options):
    return ub.run_suite(
        arena_file(folder, text),
        **{"out": folder / "out", "jobs": 1, "worlds": {"corridor": corridor}, **options},
    )


def test_every_baseline_runs_on_every_world(tmp_path):
    trials = run(
        tmp_path, "[scenario]\nversion = 2\nsensors = ['exact', 'occlusion']\n", worlds=None, trials=1
    )
    assert (trials["world"].nunique(), list(trials["method"].unique())) == (8, [*ub.baselines, "No data"])
    assert trials["converged"].all()
    regret = trials.pivot(index="world", columns=["sensor", "method"], values="regret")
    assert_allclose(regret.xs("Zero weights", axis=1, level="method"), 1, atol=1e-9)
    divergence = trials[trials["world"] != "Patrol"].pivot(
        index="world", columns=["sensor", "method"], values="policy_kl"
    )["exact"]
    for method in ("uMaxCausalEntIRL", "OnePass", "ML", "Viterbi"):
        assert_allclose(divergence[method], divergence["TRUE"], rtol=1e-3)
    assert set(trials.loc[trials["transfer"].isna(), "method"]) == {"Cloning", "Projection"}


def test_regret_against_every_deterministic_policy(tmp_path):
    model, guess = random_model(1, states=2, horizon=3, discount=0.8), np.array([[0.3, -1], [0.2, 0.9]])
    truth, other = model.features[..., 0], random_model(2, states=2)
    timing = {"horizon": 3, "discount": 0.8}
    world = ub.World(
        ub.MDP(model.transitions, model.start, **timing),
        truth,
        transfer=ub.MDP(other.transitions, other.start, **timing),
    )
    policies = [np.eye(2)[np.reshape(choices, (3, 2))] for choices in product(range(2), repeat=6)]

    def regret(moves, policy=None):
        def worth(reward, policy):
            chances = Tables(reward, moves.transitions, moves.start, 3, 0.8).joint(
                np.ones((3, 2, 2)), policy
            )[1]
            return chances @ (reward.ravel()[np.array(list(product(range(4), repeat=3)))] @ model.discounts)

        best, chosen = (
            max(worth(truth, one) for one in policies),
            max(policies, key=lambda one: worth(guess, one)),
        )
        return (best - worth(truth, chosen if policy is None else policy)) / (
            best - worth(truth, np.full((3, 2, 2), 0.5))
        )

    methods = {
        "reward": lambda _: ub.Estimate(reward=guess),
        "policy": lambda _: ub.Estimate(policy=[[0.6, 0.4], [0.5, 0.5]]),
    }
    rows = run(
        tmp_path,
        "[scenario]\nsensors = ['exact']\nbaselines = false\n",
        worlds={"tiny": lambda _: world},
        methods=methods,
        trials=1,
    )
    expected = [[regret(model), regret(other)], [regret(model, np.array([[[1, 0], [0.5, 0.5]]] * 3)), np.nan]]
    assert_allclose(rows[["regret", "transfer"]], expected, atol=1e-12)


def test_settings_are_crossed_and_a_learner_is_told_only_its_share(tmp_path):
    told = []

    def spy(problem):
        told.append((problem.channel[2, 2], problem.mdp.transitions[4, 1], problem.observations.tobytes()))
        return np.zeros(5)

    text = (
        "[scenario]\nsensors = ['confusion']\nbaselines = false\nknowledge = ['right', 'rough sensor', "
        "'rough moves']\n"
    )
    rows = run(tmp_path, text, methods={"spy": spy})
    (right, other, halved, doubled, *unchanged), moves, data = zip(*told, strict=True)
    assert rows["knowledge"].unique().tolist() == ["right", "rough sensor", "rough moves"]
    assert (halved > right, doubled < other, unchanged) == (True, True, [right, other])
    assert_allclose(moves, [0.8] * 4 + [0.9, 0.6])
    assert len(set(data)) == 2
    assert_allclose(rows["level_reached"], 0.5, atol=1e-6)


def test_a_world_with_its_own_sensor(tmp_path):
    def sensed(channel):
        return lambda rng: ub.World(corridor(rng).mdp, np.arange(5), channel)

    rows = run(
        tmp_path,
        worlds={"table": sensed(0.5 * np.eye(5) + 0.1), "gps": sensed(ub.Gaussian(np.arange(5), 0.5))},
        trials=1,
    )
    assert rows["sensor"].unique().tolist() == ["own"]
    assert rows.loc[~rows["applicable"], ["world", "method"]].to_numpy().tolist() == [
        ["gps", "uMaxCausalEntIRL-Learned"]
    ]
    assert rows["error"].isna().all()


def test_sweeps_and_workers(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def size(world, estimate, power=1):\n    return world.mdp.n_states ** power\n"
    )
    text = """[scenario]
sensors = ['dropout']
[[worlds]]
name = 'Garnet'
sweep = { states = [10, 12] }
[[metrics]]
name = 'size'
call = 'mine.py:size'
[[methods]]
name = 'Cloning'
sweep = { pseudocount = [0.1, 1.0], tol = [1e-4] }
"""
    alone, shared = (
        run(
            tmp_path,
            text,
            jobs=jobs,
            out=tmp_path / str(jobs),
            metrics={"top": lambda _, estimate: estimate.policy.max()},
        )
        for jobs in (1, 2)
    )
    assert_frame_equal(alone.drop(columns="seconds"), shared.drop(columns="seconds"), check_exact=True)
    assert alone.groupby("world")["size"].mean().to_dict() == {
        "Garnet (states=10)": 10,
        "Garnet (states=12)": 12,
        "corridor": 5,
    }
    assert alone.groupby("method")["top"].mean().idxmax() == "Cloning (pseudocount=0.1, tol=0.0001)"


def test_only_an_edited_worlds_rows_are_computed_again(tmp_path):
    def rows(length, scale=1):
        worlds = {"fixed": corridor, "edited": lambda rng: corridor(rng, length)}
        return run(
            tmp_path, ONE_METHOD, worlds=worlds, metrics={"size": lambda world, _: scale * world.mdp.n_states}
        )

    first, again, edited = rows(4), rows(4), rows(6)
    assert_frame_equal(first, again, check_exact=True)
    assert (first["seconds"] == edited["seconds"]).equals(first["world"] == "fixed")
    assert rows(6, scale=2)["size"].equals(2 * edited["size"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"worlds": {"bad": lambda rng: 1 / 0, "good": corridor}}, "world 'bad': ZeroDivisionError"),
        (
            {"worlds": {"bad": lambda rng: "nonsense", "good": corridor}},
            "world 'bad': ValueError: it returned str, not a World",
        ),
        (
            {"worlds": {"bad": lambda rng: ub.World(corridor(rng).mdp, np.ones(5)), "good": corridor}},
            "world 'bad': ValueError: every policy earns the same",
        ),
        (
            {"worlds": {"bad": lambda rng: ub.World(corridor(rng).mdp, [np.nan] * 5), "good": corridor}},
            "world 'bad': OutOfRangeError: reward[0] is nan",
        ),
        ({"metrics": {"bad": lambda world, estimate: {}["key"]}}, "metric 'bad': KeyError: 'key'"),
        (
            {"metrics": {"bad": lambda world, estimate: np.nan}},
            "metric 'bad': ValueError: it returned nan, not a number",
        ),
        (
            {"metrics": {"bad": lambda world, estimate: "1"}},
            "metric 'bad': ValueError: it returned '1', not a number",
        ),
    ],
)
def test_a_world_or_metric_that_fails_is_named(tmp_path, given, message):
    with pytest.warns(UserWarning, match="fits failed"):
        rows = run(tmp_path, ONE_METHOD, **given)
    assert rows.loc[rows["world"] != "good", "error"].str.startswith(message).all()
    assert rows.loc[rows["world"] == "good", "error"].isna().all()


def test_a_metric_that_needs_a_reward_does_not_apply_to_a_policy(tmp_path):
    rows = run(
        tmp_path,
        ONE_METHOD + "[[methods]]\nname = 'Cloning'\n",
        metrics={"peak": lambda _, estimate: estimate.reward.max()},
    )
    assert rows["error"].isna().all()
    assert rows["peak"].isna().equals(rows["method"] == "Cloning")
    assert pd.read_csv(tmp_path / "out/summary.csv")["failed"].sum() == 0


def test_the_gymnasium_example(tmp_path):
    trials = ub.run_suite(ROOT / "examples/arena/lake.toml", out=tmp_path, trials=1, jobs=1)
    assert set(trials["method"]) > set(ub.baselines)
    regret = trials[trials["n"] == 128].groupby("method")["regret"].mean()
    assert regret["TRUE"] < 0.5 * regret["Zero weights"]
