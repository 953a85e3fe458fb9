"""Episodes that end, and tasks that share one reward."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests import enumeration
from tests.benchmarks import problems
from tests.oracles import slope
from tests.support import mdp_of_tables, peak_bytes
from umaxent_bench.agents.planning.contract import Planner

ROOM = ub.grid(["S..A", ".#..", "B..."], slip=0.1)
MUD = np.arange(ROOM.n_states) % 3 == 1
TIMINGS = [(4, 1.0), (4, 0.7), (None, 0.7), (None, 1.0)]


def to(goal, **timing):
    return ROOM.mdp({"step": np.ones(ROOM.n_states), "mud": MUD}, **{"horizon": None} | timing, terminal=goal)


def trips(goals, n, channel=None, weights=(-2.5, -1.0)):
    drawn = [ub.simulate(to(goal), weights, n, channel, seed=ord(goal)).observations for goal in goals]
    return [trip for some in drawn for trip in some], np.arange(len(goals)).repeat(n)


def ending(seed, horizon, discount):
    tables = enumeration.random_tables(seed, horizon, discount)
    moves = 0.7 * tables.transitions + 0.1
    moves[2] = [0, 0, 1]
    return replace(
        tables, reward=tables.reward - 3, transitions=moves, start=np.array([0.5, 0.4, 0.1]), terminal=(2,)
    )


@pytest.mark.parametrize(("horizon", "discount"), TIMINGS)
def test_an_end_state_is_a_paid_exit_to_a_sink_with_one_action(horizon, discount):
    tables = ending(0, horizon, discount)
    moves, reward, allowed = np.zeros((4, 2, 4)), np.zeros((4, 2)), np.ones((4, 2), bool)
    moves[:2, :, :3], moves[2:, :, 3], allowed[2:, 1] = tables.transitions[:2], 1, False
    reward[:3], reward[2] = tables.reward, tables.reward[2].mean()
    timing = {"horizon": horizon or 400, "discount": discount}
    plain = ub.MDP(moves, [*tables.start, 0], **timing, available=allowed)
    mdp = mdp_of_tables(tables)
    policy, visits = (
        ub.soft_policy(plain, reward=reward),
        ub.occupancy(plain, reward=reward).sum(axis=2)[:, :3],
    )
    assert_allclose(
        ub.soft_policy(mdp, reward=tables.reward)[..., :2, :], policy[:, :2] if horizon else policy[0, :2]
    )
    assert_allclose(
        ub.occupancy(mdp, reward=tables.reward).sum(axis=-1), visits if horizon else visits.sum(axis=0)
    )


@pytest.mark.parametrize(("horizon", "discount"), TIMINGS)
def test_the_gradients_of_an_episode(horizon, discount, e_step):
    tables, channel = ending(1, horizon, discount), 0.7 * np.eye(3) + 0.1
    _, symbols, actions = enumeration.drawn(tables, channel, 6, np.random.default_rng(1))
    evidences = [
        enumeration.evidence((3, 2), a, one=(channel, s)) for s, a in zip(symbols, actions, strict=True)
    ]
    found = ub.gradients(mdp_of_tables(tables), tables.reward, symbols, channel, actions=actions)

    def total(**changes):
        return replace(tables, **changes).log_likelihoods(evidences).sum()

    assert_allclose(found.log_likelihood, tables.log_likelihoods(evidences), atol=1e-11)
    assert_allclose(
        found.reward.ravel(), slope(lambda r: total(reward=r.reshape(3, 2)), tables.reward.ravel()), atol=1e-7
    )
    in_moves = enumeration.log_slope(lambda moves: total(transitions=moves), tables.transitions)
    assert_allclose(found.transitions, in_moves * [[[1]], [[1]], [[0]]], atol=1e-6)


def test_an_end_states_rows_are_ignored():
    tables = ending(2, None, 1.0)
    expected = ub.soft_policy(mdp_of_tables(tables), reward=tables.reward)
    for rows in (0.0, 7.0, 1 / 3):
        moves = tables.transitions.copy()
        moves[2] = rows
        mdp = ub.MDP(
            moves,
            tables.start,
            horizon=None,
            terminal=[False, False, True],
            available=[[1, 1], [1, 1], [0, 0]],
        )
        assert_array_equal(ub.soft_policy(mdp, reward=tables.reward), expected)
        assert (mdp.terminal.tolist(), mdp.transitions.toarray()[4:].tolist()) == ([2], [[0, 0, 1]] * 2)


def test_the_edge_between_arriving_and_never_arriving():
    """Two ways to wait and one to leave give V = r + log(2 exp V + 1), which is finite for r < -log 2."""
    mdp = ub.MDP([[[1, 0], [1, 0], [0, 1]], [[0, 0]] * 3], [1, 0], horizon=None, terminal=1)
    for gap in (1.0, 1e-3, 1e-6):
        leaving = ub.soft_policy(mdp, reward=[-np.log(2) - gap, 0])[0, 2]
        assert leaving == pytest.approx(-np.expm1(-gap), rel=1e-7)
    for gap in (0.0, 1e-6, 1.0, 500.0):
        with pytest.raises(ValueError, match=r"without bound.*larger cost.*or give a horizon"):
            ub.soft_policy(mdp, reward=[-np.log(2) + gap, 0])


@pytest.mark.parametrize("slip", [0.0, 0.1])
def test_a_fit_finds_weights_under_which_trips_end(slip):
    room = ub.grid(np.ones((6, 6), bool), slip=slip)
    features, blur = {"step": np.ones(36), "mud": np.arange(36) % 5 == 1}, room.blur(0.5)
    mdps = [room.mdp(features, horizon=None, terminal=[goal]) for goal in (0, 35)]
    tracks = [
        trip for k in (0, 1) for trip in ub.simulate(mdps[k], [-2.5, -1], 100, blur, seed=k).observations
    ]
    fit = ub.fit_irl(mdps, tracks, blur, task=np.arange(200) // 100, prior_std=None)
    assert np.all(np.abs(fit.weights - [-2.5, -1]) < 3 * fit.standard_errors())
    assert fit.restarts(4)["solution"].tolist() == [0] * 5


def test_features_under_which_no_trip_would_end():
    line = ub.grid("S . G")
    mdp = line.mdp({"step": [1, 1, 0], "goal": "G"}, horizon=None, terminal="G")
    assert ub.fit_irl(mdp, [[0, 0, 1, 2]], prior_std=2, init=[5, 5]).weights[0] < -np.log(3)
    with pytest.raises(ValueError, match=r"no weights of these features are feasible, with those in fixed"):
        ub.fit_irl(mdp, [[0, 1, 2]], prior_std=2, fixed={"step": -1})
    with pytest.raises(ValueError, match=r"no weights of these features are feasible: never"):
        ub.fit_irl(line.mdp({"goal": "G"}, horizon=None, terminal="G"), [[0, 1, 2]], prior_std=2)


def test_kinds_of_traveller_on_several_tasks():
    (dry, task), (wet, _) = trips("AB", 150, weights=(-2.5, -4)), trips("AB", 50, weights=(-5, 2))
    both = np.concatenate([task, task[::3]])
    fit = ub.fit_mixture([to("A"), to("B")], dry + wet, kinds=2, task=both, prior_std=5)
    assert_allclose(fit.shares, [0.75, 0.25], atol=0.1)
    assert (np.sign(fit.weights[:, 1]).tolist(), fit.policy[1].shape) == ([-1, 1], (2, 11, 4))


def test_large_and_tangled_episodes_agree_with_a_long_horizon():
    moves, start, features = problems.tangled_world(400, 2, 1)
    reward, ends = features[:, 0] / 3 - 2, range(0, 400, 10)
    expected = ub.soft_policy(ub.MDP(moves, start, horizon=600, terminal=ends), reward=reward)[0]
    assert_allclose(
        ub.soft_policy(ub.MDP(moves, start, horizon=None, terminal=ends), reward=reward), expected, atol=1e-9
    )


def test_simulated_trips_run_until_all_arrive_and_extend_one_another():
    few, many = (ub.simulate(to("A"), [-1.45, 0], n, ROOM.blur(1), seed=0) for n in (5, 3000))
    steps, goal = few.states.shape[1], to("A").terminal[0]
    assert many.states.shape[1] > 40
    assert np.all(many.states[:, -1] == goal)
    assert not np.all(many.states[:, -2] == goal)
    assert_array_equal(np.array(many)[:, :5, :steps], few)
    expected = ub.occupancy(to("A"), [-1.45, 0]).sum() - 1
    assert (many.states != goal).sum(axis=1).mean() == pytest.approx(expected, rel=0.06)


def test_copies_of_one_task_are_that_task():
    tracks, _ = trips("A", 60, ROOM.blur(0.7))
    slip = ub.Parametric(lambda x: ROOM.transitions(x[0]), [0.2], prior_std=0.2)
    mdps = [ub.MDP(slip, to("A").start, to("A").features, horizon=None, terminal=[3]) for _ in range(4)]
    one = ub.fit_irl(mdps[0], tracks, ROOM.blur(0.7), prior_std=5, tol=1e-9)
    split = ub.fit_irl(mdps, tracks, ROOM.blur(0.7), task=np.arange(60) % 3, prior_std=5, tol=1e-9)
    assert split.bic == pytest.approx(one.bic, abs=1e-6)
    for kind in ("hessian", "opg", "sandwich"):
        assert_allclose(
            split.to_frame(errors=kind).astype(float), one.to_frame(errors=kind).astype(float), rtol=1e-4
        )
    assert_allclose(split.policy[-1], one.policy, atol=1e-7)
    assert_allclose(split.posterior(7), one.posterior(7), atol=1e-7)


def test_tasks_with_other_ends_share_one_unknown_table():
    tracks, task = trips("AB", 100)
    moves = ub.Unknown(ROOM.transitions(0.3), strength=2)
    mdps = [
        ub.MDP(moves, to(goal).start, to(goal).features, horizon=None, terminal=to(goal).terminal)
        for goal in "AB"
    ]
    fit = ub.fit_irl(mdps, tracks, task=task, prior_std=5, tol=1e-9)
    to_a, to_b = (mdp.transitions.toarray().reshape(11, 4, 11) for mdp in fit.mdp)
    assert_array_equal(np.delete(to_a, [3, 7], axis=0), np.delete(to_b, [3, 7], axis=0))
    assert (to_a[3, 0, 3], to_b[3, 0, 3] < 1) == (1, True)
    objective, x = fit._training.problem.objective(), fit._training.x + 0.01
    assert_allclose(objective.evaluate(x)[1], slope(lambda x: objective.evaluate(x)[0], x), atol=1e-7)


@pytest.mark.slow
def test_many_tasks_are_planned_once_an_evaluation_and_not_kept(monkeypatch):
    area, plans = ub.grid(np.ones((12, 12), bool), slip=0.1), []
    mdps = [area.mdp(np.ones((144, 1)), horizon=60, terminal=[goal]) for goal in range(0, 144, 2)]
    tracks = [ub.simulate(mdp, [-2.0], 1, seed=k, steps=12).states[0] for k, mdp in enumerate(mdps)]
    plan = Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *given: plans.append(1) or plan(*given))
    ub.fit_irl(mdps[:9], tracks[:9], task=range(9), prior_std=5)
    plans.clear()
    fit, peak = peak_bytes(lambda: ub.fit_irl(mdps, tracks, task=range(72), prior_std=5))
    assert (fit.converged, len(plans)) == (True, 72 * fit.iterations)
    assert peak < 72 * (2 * 60 * 144 * 4 * 8) / 3


def test_features_are_matched_by_name_across_tasks_and_by_on():
    tracks, task = trips("AB", 30)
    turned = ROOM.mdp({"mud": MUD, "step": np.ones(11)}, horizon=None, terminal="B")
    fit = ub.fit_irl([to("A"), turned], tracks, task=pd.Series(task)[::-1], prior_std=5)
    assert_allclose(fit.weights, ub.fit_irl([to("A"), to("B")], tracks, task=task, prior_std=5).weights)
    assert_allclose(fit.on(turned).policy, ub.soft_policy(to("B"), fit.weights))


def test_a_fit_moves_to_another_map(tmp_path):
    blur = ub.Parametric(lambda x: ROOM.blur(x[0]), [1.0], prior_std=1)
    fit = ub.fit_irl(to("A"), trips("A", 50, ROOM.blur(0.5))[0], blur, prior_std=5)
    assert_array_equal(fit.on(to("B")).channel, fit.channel)
    hall = ub.grid("S . . G")
    mdp = hall.mdp({"step": np.ones(4), "mud": [0, 1, 0, 0]}, horizon=5)
    fit.on(mdp, hall.blur(1)).save(tmp_path / "moved.npz")
    moved = ub.load(tmp_path / "moved.npz")
    expected = ub.log_likelihood(mdp, fit.weights, [[0, 1, 3]], hall.blur(1))
    assert moved.infer([[0, 1, 3]]).log_likelihood[0] == pytest.approx(expected, abs=1e-12)
    for other, channel, message in [
        (mdp, None, "own sensor does not suit this MDP; pass a channel"),
        (hall.mdp({"step": np.ones(4), "sand": "G"}, horizon=5), hall.blur(1), "lacks the feature 'mud'"),
        (to("B"), blur, "on takes plain tables"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.on(other, channel)


def test_the_learning_error_stops_at_the_end():
    mdp = ub.MDP([[[1, 0], [0, 1]], [[0, 0]] * 2], [1, 0], horizon=None, terminal=[1])
    assert ub.inverse_learning_error(mdp, [0, 1], [1, 0], discount=0.5) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: to([11]), r"terminal\[0\] is 11, but the states are"),
        (lambda: to(ROOM.marked("A")), "looks like a mask"),
        (lambda: to([]), "list the end states in terminal="),
        (
            lambda: ub.grid("S # G").mdp(horizon=None, terminal="G"),
            "in state 0, from which it can never reach",
        ),
        (lambda: ub.fit_irl([to("A"), to("B")], [[0]], prior_std=1), "task is needed"),
        (lambda: ub.fit_irl(to("A"), [[0]], task=[0], prior_std=1), "task needs a list of MDPs"),
        (lambda: ub.fit_irl([to("A"), to("B")], [[0], [0]], task=[0, 2], prior_std=1), r"task\[1\] is 2"),
        (
            lambda: ub.fit_irl([to("A"), to("B")], [[0], [0]], task=[0], prior_std=1),
            r"task must have shape \(2,\)",
        ),
        (
            lambda: ub.fit_irl([to("A"), to("B")], [[0], [0], [0, 11]], task=[1, 0, 1], prior_std=1),
            "trajectory 2, step 1",
        ),
        (
            lambda: ub.fit_irl([to("A"), to("B")], [[0], [0], [7, 4]], task=[1, 0, 1], prior_std=1),
            "trajectory 2 has probability zero",
        ),
        (
            lambda: ub.fit_irl([to("A"), to("B")], [[0], [0]], [None] * 3, task=[0, 1], prior_std=1),
            "channel lists 3",
        ),
        (
            lambda: ub.fit_irl([to("A"), ROOM.mdp(horizon=3)], [[0], [0]], task=[0, 1], prior_std=1),
            r"mdp\[1\] has 11 features",
        ),
        (
            lambda: ub.fit_irl([to("A")] * 2, [[0, 0]] * 2, task=[0, 1], prior_std=1, estimator="em"),
            "several tasks",
        ),
        (lambda: ub.fit_irl(to("A", horizon=3), [[0]], prior_std=1, estimator="em"), "terminal states"),
        (lambda: ub.match_features(to("A", horizon=3), [1, 1], 5, prior_std=1), "terminal states"),
        (
            lambda: ub.baselines["ML"](
                ub.IRLProblem(mdp=to("A", horizon=3), observations=[[0]], prior_std=1)
            ),
            "terminal states",
        ),
        (lambda: ub.soft_policy(to("A"), [-3, 0], reward=np.zeros(11)), "not both"),
        (
            lambda: ub.occupancy(ub.grid("S # G").mdp(horizon=None, discount=0.9, terminal="G"), [0, 0]),
            "may never reach",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
