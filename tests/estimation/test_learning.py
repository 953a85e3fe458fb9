"""Learned channels, moves and starts."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

import umaxent_bench as ub
from tests.benchmarks import problems
from tests.enumeration import drawn, evidence, log_slope, random_tables
from tests.oracles import maxent_log_likelihood, slope, stochastic
from tests.support import chain, mdp_of_tables, peak_bytes

FEATURES = np.random.default_rng(0).normal(size=(3, 2, 2))


def small(seed=4, timing=(3, 1.0), n=40, per_action=False):
    truth, rng = random_tables(seed, *timing), np.random.default_rng(seed)
    channel = stochastic(rng, *(3, 2)[: 1 + per_action], 4)
    return truth, channel, *drawn(truth, channel, n, rng)


def normalised(table):
    return table / table.sum(axis=-1, keepdims=True)


def log_prior(guess, strength, table):
    return (np.asarray(strength)[..., None] * guess * np.log(np.where(guess > 0, table, 1))).sum()


@pytest.mark.parametrize(
    ("timing", "per_action"), [((3, 1.0), False), ((None, 0.4), False), ((3, 0.8), True)]
)
@pytest.mark.parametrize(
    "form", [np.asarray, lambda table: sparse.csr_array(table.reshape(-1, table.shape[-1]))]
)
def test_a_joint_fit_is_a_stationary_point(timing, per_action, form):
    truth, channel, _, symbols, actions = small(timing=timing, n=20, per_action=per_action)
    guesses = {
        name: normalised(np.sqrt(table))
        for name, table in (("channel", channel), ("transitions", truth.transitions), ("start", truth.start))
    }
    strengths = {
        "channel": np.linspace(2, 9, channel.size // 4).reshape(channel.shape[:-1]),
        "transitions": 5.0,
        "start": 2.0,
    }
    unknown = {
        name: ub.Unknown(guess if name == "start" else form(guess), strength=strengths[name])
        for name, guess in guesses.items()
    }
    mdp = ub.MDP(unknown["transitions"], unknown["start"], FEATURES, horizon=timing[0], discount=timing[1])
    fit = ub.fit_irl(mdp, symbols, unknown["channel"], actions=actions, prior_std=[1, 3], tol=1e-10)
    seen_by = fit.channel.toarray().reshape(channel.shape) if sparse.issparse(fit.channel) else fit.channel
    found = {
        "channel": seen_by,
        "transitions": fit.mdp.transitions.toarray().reshape(3, 2, 3),
        "start": fit.mdp.start,
    }

    def log_likelihood(weights, channel, **tables):
        tracks = [
            evidence((3, 2), taken, one=(channel, seen)) for seen, taken in zip(symbols, actions, strict=True)
        ]
        return replace(truth, reward=FEATURES @ weights, **tables).log_likelihoods(tracks).sum()

    def objective(weights=fit.weights, **changed):
        tables = {name: normalised(table) for name, table in (found | changed).items()}
        priors = sum(log_prior(guesses[name], strengths[name], table) for name, table in tables.items())
        return log_likelihood(weights, **tables) + priors - (weights / [1, 3]) @ (weights / [1, 3]) / 2

    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.weights, **found), abs=1e-10)
    assert_allclose(slope(objective, fit.weights), 0, atol=1e-7)
    for name, table in found.items():
        assert np.array_equal(table > 0, guesses[name] > 0)
        assert np.abs(table - guesses[name]).max() > 0.01
        assert_allclose(
            log_slope(lambda changed, name=name: objective(**{name: changed}), table), 0, atol=1e-7
        )


@pytest.mark.parametrize("timing", [(3, 1.0), (None, 0.4)])
def test_parametric_tables_are_stationary_too(e_step, timing):
    truth, channel, states, symbols, actions = small(timing=timing, n=20)
    readings = [np.random.default_rng(i).normal(2.0 * path)[:, None] for i, path in enumerate(states)]
    functions = {
        "door.channel": lambda x: normalised(channel ** np.exp(x[0])),
        "gps.means": lambda x: x[0] * np.arange(3)[:, None],
        "gps.std": lambda x: x[0],
        "transitions": lambda x: expit(x[0]) * truth.transitions + expit(-x[0]) / 3,
        "start": lambda x: softmax(x[0] * np.arange(3)),
    }
    given = {name: ub.Parametric(function, [0.7], prior_std=2) for name, function in functions.items()}
    mdp = ub.MDP(given["transitions"], given["start"], FEATURES, horizon=timing[0], discount=timing[1])
    sensors = {"door": given["door.channel"], "gps": ub.Gaussian(given["gps.means"], given["gps.std"])}
    fit = ub.fit_irl(mdp, {"door": symbols, "gps": readings}, sensors, actions=actions, prior_std=2, tol=1e-9)

    def objective(x):
        door, means, std, moves, start = (
            function([value]) for function, value in zip(functions.values(), x[2:], strict=True)
        )
        tracks = zip(symbols, readings, actions, strict=True)
        tables = [
            evidence((3, 2), taken, a=(door, seen), b=(means, std, read)) for seen, read, taken in tracks
        ]
        offsets = x - [0, 0, *[0.7] * 5]
        return (
            replace(truth, reward=FEATURES @ x[:2], transitions=moves, start=start)
            .log_likelihoods(tables)
            .sum()
            - offsets @ offsets / 8
        )

    assert list(fit.parameters) == list(functions)
    assert_allclose(slope(objective, np.concatenate([fit.weights, *fit.parameters.values()])), 0, atol=2e-7)
    assert fit.channel["gps"].std == fit.parameters["gps.std"][0]
    again = ub.log_likelihood(
        fit.mdp, fit.weights, {"door": symbols, "gps": readings}, fit.channel, actions=actions
    )
    assert again == pytest.approx(fit.log_likelihood, abs=1e-10)


@pytest.mark.parametrize("strength", [1e9, 1e15])
def test_a_very_strong_guess_gives_the_fixed_table_fit(strength):
    truth, channel, _, symbols, _ = small()
    fixed = ub.fit_irl(mdp_of_tables(truth, FEATURES), symbols, channel, prior_std=2, tol=1e-8)
    mdp = ub.MDP(
        *(ub.Unknown(table, strength=strength) for table in (truth.transitions, truth.start)),
        FEATURES,
        horizon=3,
    )
    for sensor in (
        ub.Unknown(channel, strength=strength),
        ub.Parametric(lambda x: normalised(channel ** x[0]), 1, prior_std=strength**-0.5),
    ):
        assert_allclose(
            ub.fit_irl(mdp, symbols, sensor, prior_std=2, tol=1e-8).weights, fixed.weights, atol=1e-6
        )
    assert ub.log_likelihood(mdp, fixed.weights, symbols, sensor) == pytest.approx(
        fixed.log_likelihood, abs=1e-10
    )


def test_exact_states_give_the_smoothed_counts():
    """With one action there is nothing to plan, so the moves have a closed form."""
    mdp = ub.MDP(
        ub.Unknown(np.full((2, 1, 2), 0.5), strength=4), ub.Unknown([0.5, 0.5], strength=2), horizon=4
    )
    fit = ub.fit_irl(mdp, [[0, 0, 0, 1], [0, 1, 1], [0, 0]], prior_std=1, tol=1e-10)
    assert_allclose(fit.mdp.transitions.toarray(), [[5 / 9, 4 / 9], [2 / 5, 3 / 5]], atol=1e-9)
    assert_allclose(fit.mdp.start, [0.8, 0.2], atol=1e-9)
    frame = fit.to_frame(errors=True)
    assert frame.loc["start[0]", "standard_error"] == pytest.approx(np.sqrt(0.8 * 0.2 / 5), rel=1e-6)
    assert frame.index[2] == "transitions[0, 0, 0]"
    with pytest.warns(UserWarning, match="N is only 3, so it favours large models"):
        assert (fit.aic, fit.bic) == pytest.approx(np.array([2, np.log(3)]) * 5 - 2 * fit.log_likelihood)


def sigma_model(n, seed):
    model = problems.small_world(1)[0]
    mdp = ub.MDP(model.transitions, model.start, np.eye(12)[:, [11]], horizon=10)
    return mdp, model.sample(np.eye(12)[11], n, np.random.default_rng(seed))[2]


@pytest.mark.slow
def test_intervals_on_a_learned_sigma_cover():
    mdp, tracks = sigma_model(400 * 100, 0)
    sensor, covered = ub.Parametric(lambda x: problems.blur(x[0]), [1.2], prior_std=None), []
    for sample in tracks.reshape(400, 100, 10):
        fit = ub.fit_irl(mdp, sample, sensor, prior_std=None)
        misses = np.abs([fit.weights[0] - 1, fit.parameters["channel"][0] - 0.6])
        covered.append([misses < 1.96 * fit.standard_errors(kind) for kind in ("hessian", "opg", "sandwich")])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.033)  # Three standard errors of 400 draws.


def test_a_fit_steps_back_from_where_a_function_has_no_table():
    mdp, tracks = sigma_model(300, 1)
    tried = []

    def sensor(x):
        tried.append(x[0])
        return x[0] * problems.blur(0.55) + (1 - x[0]) * problems.blur(3.0)

    fit = ub.fit_irl(mdp, tracks, ub.Parametric(sensor, [0.1], prior_std=None), prior_std=2)
    assert fit.converged
    assert 0.9 < fit.parameters["channel"][0] < 1 < max(tried)


def test_a_sparse_function_may_change_its_zeros():
    area = ub.grid(np.ones((1, 40), bool))
    mdp = area.mdp(area.places[:, :1] / 40, horizon=8)
    tracks = ub.simulate(mdp, [1], 400, area.blur(0.5), seed=0).observations
    fits = [
        ub.fit_irl(
            mdp,
            tracks,
            ub.Parametric(
                lambda x, reach=reach: area.blur(x[0], reach=reach and reach * x[0]), 1.5, prior_std=None
            ),
            prior_std=2,
        )
        for reach in (None, 9)
    ]
    assert_allclose(*(fit.parameters["channel"] for fit in fits), atol=1e-5)


@pytest.mark.slow
def test_memory_grows_with_the_non_zero_entries():
    def fitted(size):
        mdp = ub.MDP(
            ub.Unknown(0.5 * chain(size) + 0.5 * chain(size)[np.arange(2 * size) ^ 1], strength=5),
            np.arange(size) == 0,
            horizon=5,
        )
        blur = ub.Unknown((sparse.eye_array(size) + chain(size)[::2] + chain(size)[1::2]) / 3, strength=5)
        return ub.fit_irl(mdp, [[0, 1, 2, 3, 4], [0, 0, 1, -1, 3]], blur, prior_std=1)

    fitted(2000)
    (small_fit, small_peak), (large_fit, large_peak) = (
        peak_bytes(lambda size=size: fitted(size)) for size in (2000, 10_000)
    )
    assert large_peak < 5.5 * small_peak < 150e6
    assert_allclose(large_fit.channel[:5, :9].toarray(), small_fit.channel[:5, :9].toarray(), atol=1e-4)


def test_free_moves_and_the_reward_can_stand_in_for_each_other():
    truth = random_tables(5, None, 0.7)
    states, _, actions = drawn(truth, np.eye(3), 200, np.random.default_rng(0), longest=6)
    mdp = ub.MDP(ub.Unknown(truth.transitions, strength=5), truth.start, FEATURES, horizon=None, discount=0.7)
    blind, told = (ub.fit_irl(mdp, states, actions=taken, prior_std=2) for taken in (None, actions))
    assert "can stand in for each other" in blind.identifiability()
    assert not blind.to_frame(errors=True)["determined"][:2].any()
    assert told.identifiability().startswith("The data determine all")


def test_an_unknown_channel_in_maxent():
    rng = np.random.default_rng(0)
    features, guess, counts = (
        rng.random((4, 2)),
        (stochastic(rng, 4, 4) + np.eye(4)) / 2,
        np.array([300.0, 50, 200, 90]),
    )
    frame = pd.DataFrame(guess, index=list("abcd"), columns=list("wxyz"))
    strength = pd.Series([40.0, 30, 20, 10], index=list("dcba"))
    fit = ub.fit_maxent(
        pd.DataFrame(features, index=list("abcd")),
        counts,
        ub.Unknown(frame, strength=strength),
        prior_std=2,
        tol=1e-11,
    )

    def objective(weights, table):
        table = normalised(table)
        return (
            maxent_log_likelihood(features, counts, table, weights)
            + log_prior(guess, [10, 20, 30, 40], table)
            - weights @ weights / 8
        )

    assert fit.channel.columns.tolist() == list("wxyz")
    assert_allclose(
        slope(lambda weights: objective(weights, fit.channel.to_numpy()), fit.weights), 0, atol=1e-7
    )
    assert_allclose(
        log_slope(lambda table: objective(fit.weights, table), fit.channel.to_numpy()), 0, atol=1e-7
    )


def test_errors_include_an_estimated_matrixs_own():
    """Rogan and Gladen's variance, for a prevalence seen through a test of estimated accuracy."""
    channel, n, sizes = np.array([[0.9, 0.1], [0.2, 0.8]]), 1000, np.array([200, 100])
    fit = ub.fit_maxent([[0], [1]], [620, 380], ub.Unknown(channel, strength=sizes), prior_std=None)
    variance = (0.38 * 0.62 / n + 0.6**2 * 0.09 / sizes[0] + 0.4**2 * 0.16 / sizes[1]) / 0.7**2
    assert fit.distribution[1] == pytest.approx(0.4, abs=1e-6)
    assert fit.standard_errors()[0] == pytest.approx(np.sqrt(variance) / (0.4 * 0.6), rel=1e-5)


def test_init_and_restarts():
    mdp, tracks = sigma_model(200, 2)
    for sensor in (
        ub.Parametric(lambda x: problems.blur(x[0]), [1.2], prior_std=1),
        ub.Unknown(problems.blur(1.2), strength=10),
    ):
        fit = ub.fit_irl(mdp, tracks, sensor, prior_std=2)
        assert (
            ub.fit_irl(mdp, tracks, sensor, prior_std=2, init=pickle.loads(pickle.dumps(fit))).iterations
            == 1
            < fit.iterations
        )
        assert_allclose(
            ub.fit_irl(mdp, tracks, sensor, prior_std=2, init=[3.0], restarts=2).weights,
            fit.weights,
            atol=1e-4,
        )


def fitting(channel=None, observations=((0, 1),), **changes):
    options = {
        name: changes.pop(name)
        for name in list(changes)
        if name in ("actions", "estimator", "sample_weight", "init", "prior_std")
    }
    mdp = ub.MDP(**{"transitions": np.full((2, 2, 2), 0.5), "start": [0.5, 0.5], "horizon": 3, **changes})
    return ub.fit_irl(mdp, observations, channel, **{"prior_std": 1, **options})


FLIP = np.array([[0.9, 0.1], [0.1, 0.9]])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda: fitting(ub.Parametric(lambda x: np.eye(3), 1, prior_std=1)),
            "channel: the Parametric's function returned a bad table at [1.0]: channel has 3 rows",
        ),
        (lambda: fitting(ub.Parametric(lambda x: FLIP * x, 2, prior_std=1)), "channel row 0 sums to 2"),
        (
            lambda: fitting(start=ub.Parametric(lambda x: None, 1, prior_std=1)),
            "start: the Parametric's function returned a bad table",
        ),
        (
            lambda: fitting(
                ub.Parametric(lambda x: FLIP if x[0] == 1 else np.full((2, 4), 0.25), 1, prior_std=1)
            ),
            "returned shape (2, 4)",
        ),
        (
            lambda: fitting(start=ub.Parametric(lambda x: [x[0], 1 - x[0]], 0, prior_std=1)),
            "just beside its guess",
        ),
        (lambda: ub.Parametric(FLIP, 1, prior_std=1), "must be callable"),
        (lambda: ub.Unknown(FLIP, strength=-1), "strength must be 0 or more"),
        (lambda: fitting(ub.Unknown(FLIP, strength=[1, 2, 3])), "the strength of channel has shape (3,)"),
        (lambda: ub.Gaussian([[0], [1]], [[1], [0]]), "std[1, 0] is 0.0, but must be positive"),
        (
            lambda: ub.Gaussian([[0], [1]], ub.Parametric(np.log, 0.5, prior_std=1)),
            "std: the Parametric's function returned a bad table",
        ),
        (lambda: ub.Gaussian([[0], [1]], [1, 1, 1]), "does not broadcast"),
        (lambda: ub.Gaussian(ub.Unknown(FLIP, strength=1), 1), "means cannot be an Unknown"),
        (lambda: fitting(ub.Gaussian([[0], [1], [2]], 1)), "means has 3 rows, but there are 2 states"),
        (lambda: fitting(ub.Gaussian(FLIP, 1)), "has 1 readings a step, but the Gaussian's means have 2"),
        (
            lambda: fitting({"a": FLIP, "b": FLIP}, {"a": [[0, 1]], "b": [[0]]}),
            "observations['b']: trajectory 0 has 1 steps, but in observations['a'] it has 2",
        ),
        (lambda: fitting({"a": FLIP}, {"b": [[0]]}), "a dict with the channel's keys, ['a'], not ['b']"),
        (
            lambda: fitting(available=[[1, 1], [1, 0]], actions=[[1, 1]]),
            "trajectory 0, step 1 is 1, which is unavailable in state 1",
        ),
        (
            lambda: fitting(FLIP, available=[[1, 0], [1, 0]], actions=[[0, 1]]),
            "step 1 is 1, which is unavailable in every state",
        ),
        (lambda: fitting(available=[[1, 1], [0, 0]]), "state 1 has no action"),
        (
            lambda: fitting(ub.Unknown(FLIP, strength=1), estimator="em"),
            "estimator='em' cannot learn a table, and was asked to learn channel",
        ),
        (
            lambda: ub.fit_maxent(
                [[0], [1]], [1, 2], ub.Unknown(FLIP, strength=1), prior_std=1, estimator="em"
            ),
            "cannot learn a table",
        ),
        (lambda: fitting(sample_weight=[-1]), "sample_weight[0] is -1.0"),
        (lambda: fitting(sample_weight=[1, 1]), "sample_weight has 2 entries, but there are 1 trajectories"),
        (lambda: fitting(prior_std=[1, 0]), "prior_std[1] is 0.0"),
        (lambda: fitting(init=[1, 2, 3]), "init has 3 entries, but there are 2 weights"),
        (lambda: fitting().covariance("robust"), "kind must be 'auto', 'hessian', 'opg' or 'sandwich'"),
    ],
)
def test_bad_input_names_the_place(attempt, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        attempt()
