"""Goals that switch along a track, and agents that remember their last action."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm

import umaxent_bench as ub
from tests.oracles import slope
from tests.support import ROOT

RNG = np.random.default_rng(0)
MOVES, START = RNG.dirichlet(np.ones(3), (3, 2)), RNG.dirichlet(np.ones(3))
FEATURES, CHANNEL, MEANS = RNG.normal(size=(3, 2)), RNG.dirichlet(np.ones(2), 3), RNG.normal(size=(3, 1))
WEIGHTS, SWITCHES = np.array([[1.5, -1.0], [-1.0, 1.0]]), np.array([[0.8, 0.2], [0.3, 0.7]])


def policies(rewards, horizon, discount):
    """For (kinds, S, last actions, A) rewards, return (kinds, steps, S, last actions, A)."""
    values, found = np.zeros(rewards.shape[:-1]), []
    for _ in range(horizon or 400):
        later = values[:, :, 1:] if values.shape[2] > 1 else values.repeat(2, axis=2)
        q = rewards + discount * np.einsum("san,kna->ksa", MOVES, later)[:, :, None]
        values = logsumexp(q, axis=-1)
        found.insert(0, np.exp(q - values[..., None]))
    return np.stack(found[:3] if horizon else found[:1] * 3, axis=1)


def enumerated(fit, likelihoods, actions, horizon, discount):
    """Return the (kind, state) * 3 probabilities of one track's readings, path by path."""
    policy = policies(fit.reward.reshape(2, 3, -1, 2), horizon, discount)
    switches, joint = np.broadcast_to(fit.switches, (3, 2, 2)), np.zeros((2, 3) * 3)
    for kinds, states, taken in product(*(product(range(size), repeat=3) for size in (2, 3, 2))):
        p = (
            fit.shares[kinds[0]]
            * START[states[0]]
            * all(a in (-1, own) for a, own in zip(actions, taken, strict=True))
        )
        for t in range(3):
            last = 1 + taken[t - 1] if t and policy.shape[3] > 1 else 0
            p *= policy[kinds[t], t, states[t], last, taken[t]] * likelihoods[t, states[t]]
            if t:
                p *= (
                    MOVES[states[t - 1], taken[t - 1], states[t]]
                    * switches[states[t], kinds[t - 1], kinds[t]]
                )
        joint[tuple(np.ravel([kinds, states], "F"))] += p
    return joint


@pytest.mark.parametrize("switching", [True, "state"])
@pytest.mark.parametrize(
    ("sensor", "memory", "horizon"),
    [
        ("exact", False, 3),
        ("symbols", False, None),
        ("logs", False, 4),
        ("exact", True, None),
        ("symbols", True, 3),
        ("real", True, 3),
    ],
)
def test_a_fit_is_that_of_an_enumeration(switching, sensor, memory, horizon, tmp_path):
    discount = 1.0 if horizon else 0.7
    mdp = ub.MDP(MOVES, START, FEATURES, horizon=horizon, discount=discount)
    channel = {"symbols": CHANNEL, "logs": CHANNEL, "real": ub.Gaussian(MEANS, 0.6)}.get(sensor)
    _, actions, seen, _ = ub.simulate(mdp, WEIGHTS, 60, channel, switches=SWITCHES, steps=3, seed=0)
    actions[:, 1] = -1
    likelihoods = (
        norm.pdf(seen, MEANS.T, 0.6)
        if sensor == "real"
        else (np.eye(3) if channel is None else CHANNEL).T[seen]
    )
    if sensor == "logs":
        seen, channel = np.log(likelihoods), None
    mdp, channel = ub.with_memory(mdp, channel) if memory else (mdp, channel)
    terms = {"habit": ub.Effects("last_action", "action", prior_std=1, per_kind=True)} if memory else None
    fit = ub.fit_mixture(
        mdp, seen, channel, actions=actions, kinds=2, switching=switching, prior_std=2, terms=terms
    )
    fit.save(tmp_path / "fit.npz")
    found = ub.load(tmp_path / "fit.npz").on(mdp).infer(seen, actions=actions)
    assert found.log_likelihood.sum() == pytest.approx(fit.log_likelihood, abs=1e-8)
    assert fit.switches.shape == (3, 2, 2)[switching is True :]
    for track in range(2):
        joint = enumerated(fit, likelihoods[track], actions[track], horizon, discount)
        assert found.log_likelihood[track] == pytest.approx(np.log(joint.sum()), abs=1e-9)
        beliefs = np.array([np.einsum(f"abcdef->{axes}", joint) for axes in ("ab", "cd", "ef")]) / joint.sum()
        assert_allclose(found.kinds(track), beliefs.sum(axis=2), atol=1e-9)
        assert_allclose(found.membership[track], beliefs.sum(axis=2).mean(axis=0), atol=1e-9)
        assert_allclose(found.smoothed(track).reshape(3, 3, -1).sum(axis=2), beliefs.sum(axis=1), atol=1e-9)
        assert_allclose(found.filtered(track)[-1], found.smoothed(track)[-1], atol=1e-9)
        if not memory:
            assert found.path(track).tolist() == list(np.unravel_index(joint.argmax(), joint.shape)[1::2])


@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("case", ["learned tables", "gaussian", "episodes", "listed kinds", "tasks"])
def test_the_gradient_with_whatever_else_is_learned(case, memory):
    plain = ub.MDP(MOVES, START, FEATURES, horizon=5)
    channel = ub.Gaussian(MEANS, 0.6) if case == "gaussian" else CHANNEL
    seen = ub.simulate(plain, WEIGHTS, 30, channel, switches=SWITCHES, seed=0).observations
    tracks, mdps, options = [track[: 2 + n % 4] for n, track in enumerate(seen)], [plain], {"kinds": 2}
    if case == "learned tables":
        mdps = [ub.MDP(ub.Unknown(MOVES, strength=5), ub.Unknown(START, strength=5), FEATURES, horizon=5)]
        channel = ub.Unknown(CHANNEL, strength=5)
    elif case == "gaussian":
        channel = ub.Gaussian(
            ub.Parametric(lambda x: MEANS + x, [0.1], prior_std=1), ub.Parametric(np.exp, [0], prior_std=1)
        )
    elif case == "episodes":
        mdps = [ub.MDP(MOVES, START, FEATURES, horizon=None, discount=0.9, terminal=[2])]
    else:
        mdps = [plain, ub.MDP(MOVES[::-1], START, -FEATURES, horizon=5)]
        options = {"kinds": 2, "task": np.arange(30) % 2} if case == "tasks" else {}
    if memory:
        mdps, channel = [ub.with_memory(mdp)[0] for mdp in mdps], ub.with_memory(mdps[0], channel)[1]
    fit = ub.fit_mixture(
        mdps if mdps[1:] else mdps[0],
        tracks,
        channel,
        switching="state",
        prior_std=2,
        tol=1e3,
        sample_weight=1 + np.arange(30) % 3,
        **options,
    )
    objective = fit._training.problem.objective()
    x = np.random.default_rng(1).normal(scale=0.3, size=len(fit._training.x))
    assert_allclose(objective.evaluate(x)[1], slope(lambda x: objective.evaluate(x)[0], x), atol=1e-7)


@pytest.fixture(scope="module")
def corridor():
    line = ub.grid("A . . . B")
    return line, line.mdp({"a": "A", "b": "B"}, horizon=None, discount=0.8), np.array([[2.0, 0], [0, 2.5]])


@pytest.mark.parametrize("sigma", [None, 0.7])
def test_switches_and_rewards_are_recovered(corridor, sigma):
    line, mdp, weights = corridor
    switches, channel = np.array([[0.93, 0.07], [0.15, 0.85]]), sigma and line.blur(sigma)
    drawn = ub.simulate(mdp, weights, 400, channel, switches=switches, shares=[0.8, 0.2], steps=30, seed=0)
    fit = ub.fit_mixture(mdp, drawn.observations, channel, kinds=2, switching=True, prior_std=3)
    table = fit.to_frame(errors=True)
    truth = np.concatenate([weights.ravel(), switches.ravel(), [0.8, 0.2]])
    assert np.abs((table["weight"] - truth) / table["standard_error"]).max() < 3
    assert_allclose(fit.switches, switches, atol=0.03)
    assert fit.reward_errors().shape == (2, 5, 4)
    seen = fit.infer(drawn.observations)
    assert np.mean([seen.kinds(track).argmax(axis=1) == drawn.kinds[track] for track in range(50)]) > 0.8
    still = ub.fit_mixture(mdp, drawn.observations, channel, kinds=2, prior_std=3)
    assert_allclose(
        still.infer(drawn.observations).kinds(3), still.infer(drawn.observations).membership[[3] * 30]
    )
    ranking = ub.compare({"still": still.infer(drawn.observations), "switching": seen})
    assert ranking.loc["still", "difference"] < -5 * ranking.loc["still", "standard_error"]


@pytest.mark.parametrize("seed", range(3))  # The kinds start in either order.
def test_switches_by_state_are_recovered_and_follow_their_cells(corridor, seed):
    line, mdp, weights = corridor
    switches = np.tile([[0.97, 0.03], [0.03, 0.97]], (5, 1, 1))
    switches[0, 0], switches[4, 1] = [0.7, 0.3], [0.5, 0.5]  # A goal that is reached is soon dropped.
    drawn = ub.simulate(
        mdp, weights, 500, line.blur(0.4), switches=switches, shares=[0.8, 0.2], steps=30, seed=0
    )
    fit = ub.fit_mixture(
        mdp, drawn.observations, line.blur(0.4), kinds=2, switching="state", prior_std=3, seed=seed
    )
    assert_allclose(fit.switches[[0, 4, 2, 2], [0, 1, 0, 1]], switches[[0, 4, 2, 2], [0, 1, 0, 1]], atol=0.08)
    assert_allclose(fit.weights, weights, atol=0.6)
    other = ub.grid(["#...B", "A####"])
    moved = fit.on(other.mdp({"a": "A", "b": "B"}, horizon=None, discount=0.8))
    assert_allclose(moved.switches[:4], fit.switches[1:])
    assert_allclose(moved.switches[4].ravel(), fit.to_frame()["weight"].iloc[4:8])
    assert fit.infer(drawn.observations).forecast(0, 2).sum(axis=1) == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "channel",
    [None, CHANNEL, ub.Unknown(CHANNEL, strength=20), {"a": CHANNEL, "b": ub.Gaussian(MEANS, MEANS**2)}],
)
@pytest.mark.parametrize("features", [FEATURES, None])
def test_memory_changes_nothing_until_the_reward_uses_it(channel, features):
    mdp = ub.MDP(MOVES, START, features, horizon=6, terminal=[2])
    tracks = ub.simulate(mdp, None, 100, channel, reward=[1, 0, -1], seed=0).observations
    terms = {
        "place": ub.Effects("state", prior_std=1),
        "own": ub.Effects(np.array([[0, 1], [1, 1], [0, 0]]), prior_std=1),
    }
    remembering, sensor = ub.with_memory(mdp, channel)
    plain, fit = (
        ub.fit_irl(one, tracks, seen, prior_std=2, terms=terms, tol=1e-9)
        for one, seen in [(mdp, channel), (remembering, sensor)]
    )
    pd.testing.assert_frame_equal(fit.to_frame(), plain.to_frame(), atol=2e-3)
    assert_allclose(fit.reward[::3], plain.reward, atol=2e-3)


def test_a_habit_is_recovered_through_noise_and_on_the_command_line(cli, tmp_path):
    room = ub.grid(["...", "..."], slip=0.05)
    mdp, blur = ub.with_memory(room.mdp(np.zeros((6, 1)), horizon=10), room.blur(0.4))
    repeats = np.tile(np.eye(5, 4, -1), (6, 1))
    tracks = ub.simulate(mdp, None, 1500, blur, reward=-1.5 * repeats, seed=0).observations
    fit = ub.fit_irl(mdp, tracks, blur, prior_std=1, terms={"repeat": ub.Effects(repeats, prior_std=3)})
    assert fit.terms["repeat"].values.sort_index().diff().iloc[1] == pytest.approx(-1.5, abs=0.25)
    with pytest.raises(ValueError, match="channel must be the sensor that with_memory returned"):
        ub.fit_irl(mdp, tracks, prior_std=1)
    files = [
        f"--{name}={ROOT}/examples/office/{name}.csv" for name in ("transitions", "trajectories", "channel")
    ]
    options = (
        "--horizon=16",
        "--prior-std=2",
        "--no-errors",
        f"--save={tmp_path}/fit.npz",
        f"--terms-out={tmp_path}/terms.csv",
    )
    done = cli("fit", "irl", *files, *options, "--memory", "--effects=last_action,action")
    assert done.status == 0, done.err
    assert pd.read_csv(tmp_path / "terms.csv").columns[:3].tolist() == ["state", "last_action", "action"]
    assert cli("infer", tmp_path / "fit.npz", files[1]).status == 0


def test_compare_pairs_the_tracks_and_hides_no_lost_one():
    logs = {"a": [-1, -2, -6, -np.inf], "b": [-2, -4, -9, -np.inf], "lost": [0, 0, -np.inf, -np.inf]}
    expected = [[-3, 0, 0, 1], [-5, -2, 3**-0.5, 1], [-np.inf, -np.inf, np.nan, 2]]
    assert_allclose(ub.compare(logs), expected)
    assert (
        ub.compare({"a": pd.Series([-1, -2.0]), "b": pd.Series([-2, -1.0], [1, 0])})["standard_error"].max()
        == 0
    )
    for models, message in [
        ({"a": [0, 0], "b": [0]}, "has 1 tracks"),
        ({"a": -3.0}, "not the fit"),
        ([[0]], "dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            ub.compare(models)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"switching": "place"}, "False, True or 'state'"), ({"switching": True, "kinds": 1}, "two kinds")],
)
def test_bad_switching_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ub.fit_mixture(ub.MDP(MOVES, START, horizon=2), [[0, 1]], prior_std=1, **{"kinds": 2} | options)
