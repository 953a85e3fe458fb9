"""Tracks and models as people hold them: the same result, or a message that names the cause."""

import re

import gymnasium
import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import chain, mdp_of

MODEL = random_model(1, symbols=3, horizon=5)
MDP = mdp_of(MODEL)


def spelled(gap):
    return lambda rows: [[gap if value < 0 else value for value in row] for row in rows.tolist()]


def floats(rows):
    return np.where(rows < 0, np.nan, rows)


def masked(rows):
    return np.ma.array(np.abs(rows), mask=rows < 0)


CONTAINERS = {
    **{f"lists with {gap!r}": spelled(gap) for gap in (None, np.nan, pd.NA, pd.NaT, np.ma.masked, "", "NA")},
    "floats": floats,
    "float32": lambda rows: floats(rows).astype(np.float32),
    "int8, Fortran": lambda rows: np.asfortranarray(rows, np.int8),
    "objects": lambda rows: np.array(spelled(None)(rows), object),
    "a masked array": masked,
    "masked, unsigned": lambda rows: masked(rows).astype(np.uint8),
    "masked arrays": lambda rows: list(masked(rows)),
    "lists of masked items": lambda rows: [list(row) for row in masked(rows)],
    "columns": lambda rows: [row[:, None] for row in rows],
    "masked columns": lambda rows: list(masked(rows)[..., None]),
    "(N, T, 1)": lambda rows: floats(rows)[..., None],
    "a generator": lambda rows: (tuple(row) for row in rows),
    "a wide frame": lambda rows: pd.DataFrame(floats(rows)).iloc[:, ::-1],
    "a nullable frame": lambda rows: pd.DataFrame(floats(rows)).astype("Int64"),
    "a Series of lists": lambda rows: pd.Series(spelled(None)(rows)),
    "nullable Series": lambda rows: [pd.Series(row).astype("Int64") for row in floats(rows)],
    "categorical Series": lambda rows: [pd.Series(row).astype("category") for row in floats(rows)],
    "one-column frames": lambda rows: [pd.DataFrame({"seen": row}) for row in floats(rows)],
    "Series by step": lambda rows: [pd.Series(row).rename_axis("step").dropna() for row in floats(rows)],
    "groups of a long table": lambda rows: [
        group for _, group in pd.Series(rows.T.ravel()).groupby(np.arange(rows.size) % len(rows))
    ],
}


@pytest.mark.parametrize("container", CONTAINERS)
@given(seed=st.integers(0, 10**6))
def test_every_container_and_spelling_of_a_gap(container, seed):
    rng, hold = np.random.default_rng(seed), CONTAINERS[container]
    _, actions, symbols = MODEL.sample(np.ones(3), 4, rng)
    for rows in (actions, symbols):
        rows[:, :-1][rng.random((4, 4)) < 0.3] = -1
    gps = ub.Gaussian([0.0, 1, 2], 1)
    sensors, plain = {"a": MODEL.channel, "b": gps}, {"a": symbols, "b": floats(symbols)[..., None]}
    held = {
        "a": hold(symbols),
        "b": plain["b"]
        if container in ("int8, Fortran", "columns", "a generator", "groups of a long table")
        else hold(symbols),
    }
    expected = ub.log_likelihood(MDP, np.ones(3), plain, sensors, actions=actions)
    assert ub.log_likelihood(MDP, np.ones(3), held, sensors, actions=hold(actions)) == expected


def test_every_function_shares_the_reader():
    symbols = MODEL.sample(np.ones(3), 30, np.random.default_rng(0))[2]
    symbols[::2, 1] = -1
    fit = ub.fit_irl(MDP, symbols, MODEL.channel, prior_std=2)
    uses = [
        lambda tracks: ub.fit_irl(MDP, tracks, MODEL.channel, prior_std=2).weights,
        lambda tracks: ub.fit_mixture(MDP, tracks, MODEL.channel, kinds=2, prior_std=2).weights,
        lambda tracks: ub.gradients(MDP, fit.reward, tracks, MODEL.channel).reward,
        lambda tracks: fit.infer(tracks).log_likelihood,
        lambda tracks: (
            ub.baselines["ML"](
                ub.IRLProblem(mdp=MDP, observations=tracks, channel=MODEL.channel, prior_std=2)
            ).weights
        ),
    ]
    assert all(np.array_equal(use(list(masked(symbols))), use(symbols)) for use in uses)


@pytest.mark.parametrize(
    "tracks",
    [
        [pd.Series([0, 1, 1], index=[0, 1, 4])],
        [pd.Series([0, 1], index=[0, 2]), pd.Series([0, 1], index=[0, 2])],
        [pd.Series([0, 1], index=[0, 1]), pd.Series([0, 1], index=[1, 2])],
        [pd.Series([0, 1, 1], index=pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]))],
        [
            pd.DataFrame(np.zeros((2, 3)), index=[0.0, 0.5]),
            pd.DataFrame(np.zeros((3, 3)), index=[0.0, 0.5, 2.0]),
        ],
    ],
)
def test_steps_left_out_of_an_index_are_never_closed_up(tracks):
    with pytest.raises(ValueError, match="Name the index 'step'"):
        ub.log_likelihood(MDP, np.ones(3), tracks)


def test_rows_of_log_likelihoods():
    logs = np.random.default_rng(0).normal(size=(4, 3))
    blank = np.ma.array(logs, mask=np.broadcast_to((np.arange(4) == 1)[:, None], (4, 3)))
    expected = ub.log_likelihood(MDP, np.ones(3), [blank.filled(0)])
    for tracks in ([blank], blank[None], [blank.filled(np.nan)], [[logs[0], None, *logs[2:]]]):
        assert ub.log_likelihood(MDP, np.ones(3), tracks) == expected
    for rows in (np.eye(3), np.full((2, 3), 1 / 3)):
        with pytest.raises(ValueError, match="pass their logs"):
            ub.log_likelihood(MDP, np.ones(3), [rows])


def test_one_more_observation_than_actions():
    mdp, seen = ub.MDP(chain(4), np.eye(4)[0], horizon=4), [[0, 1, 2], [0], [0, 0]]
    values = [
        ub.log_likelihood(mdp, np.arange(4), seen, actions=taken)
        for taken in ([[1, 1], [], [0, 1]], [[1, 1, -1], [-1], [0, 1]])
    ]
    assert values[0] == values[1]


def test_a_sparse_matrix_for_each_action():
    matrices = [sparse.csr_matrix(MODEL.transitions[:, action]) for action in range(2)]
    assert (ub.MDP(matrices, MODEL.start, horizon=2).transitions != MDP.transitions).nnz == 0
    with pytest.raises(ValueError, match=re.escape("transitions[1] has shape (2, 3)")):
        ub.MDP([matrices[0], matrices[1][:2]], MODEL.start, horizon=2)


def test_sparse_and_named_features_and_a_prior_for_each():
    tracks, flat = MODEL.sample(np.ones(3), 30, np.random.default_rng(0))[2], MODEL.features.reshape(6, 3)
    named = pd.DataFrame(flat, columns=list("abc"))
    expected = ub.fit_irl(MDP, tracks, MODEL.channel, prior_std=[1, 2, np.inf]).weights
    for features in (
        sparse.coo_array(flat),
        named.iloc[::-1],
        named.set_index(pd.MultiIndex.from_product([range(3), range(2)])).iloc[::-1],
    ):
        prior = [1, 2, np.inf] if sparse.issparse(features) else pd.Series({"c": np.inf, "b": 2, "a": 1})
        fit = ub.fit_irl(
            ub.MDP(MODEL.transitions, MODEL.start, features, horizon=5),
            tracks,
            MODEL.channel,
            prior_std=prior,
        )
        assert_allclose(fit.weights, expected, atol=1e-12)
    assert fit.to_frame().index.tolist() == list("abc")


@pytest.mark.parametrize("estimator", ["likelihood", "em"])
def test_a_weight_of_two_is_the_track_twice(e_step, estimator):
    tracks, copies = MODEL.sample(np.ones(3), 40, np.random.default_rng(0))[2], np.arange(40) % 4
    options = {"channel": MODEL.channel, "prior_std": 2, "estimator": estimator, "tol": 1e-10}
    weighted = ub.fit_irl(MDP, pd.DataFrame(tracks), sample_weight=pd.Series(copies).iloc[::-1], **options)
    repeated = ub.fit_irl(MDP, tracks.repeat(copies, axis=0), **options)
    assert_allclose([*weighted.weights, weighted.bic], [*repeated.weights, repeated.bic], atol=1e-7)
    for kind in ("hessian", "opg", "sandwich") if estimator == "likelihood" else ():
        assert_allclose(weighted.covariance(kind), repeated.covariance(kind), rtol=1e-6)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: ub.fit_maxent(pd.DataFrame([0, 1]).iloc[::-1], [30, 70], prior_std=None),
        lambda: ub.fit_maxent(
            pd.DataFrame([0, 1]).iloc[::-1], [30, 70], [[0.9, 0.1], [0.1, 0.9]], prior_std=None
        ),
        lambda: ub.fit_maxent(
            [[0], [1]], [30, 70], pd.DataFrame([[0.9, 0.1], [0.1, 0.9]]).iloc[:, ::-1], prior_std=None
        ),
        lambda: ub.fit_irl(MDP, pd.DataFrame([[0], [1]]).iloc[::-1], actions=[[0], [1]], prior_std=1),
    ],
)
def test_shuffled_labels_beside_a_plain_array_are_refused(attempt):
    with pytest.raises(ValueError, match="by label or by position"):
        attempt()


@pytest.mark.slow
def test_a_model_or_a_fit_that_joblib_hands_to_a_worker():
    tracks = MODEL.sample(np.ones(3), 30, np.random.default_rng(0))[2]
    fit = ub.fit_irl(MDP, tracks, MODEL.channel, prior_std=2, estimator="em")

    def work(mdp, fit, tracks, channel):
        return ub.fit_irl(mdp, tracks, channel, prior_std=2, estimator="em").weights, fit.posterior(0)

    ((weights, posterior),) = joblib.Parallel(2, max_nbytes=1)(
        [joblib.delayed(work)(MDP, fit, tracks, MODEL.channel)]
    )
    assert np.array_equal(weights, fit.weights)
    assert np.array_equal(posterior, fit.posterior(0))


@pytest.mark.parametrize("horizon", [3, None])
def test_a_myopic_agent(horizon):
    mdp = ub.MDP(MODEL.transitions, MODEL.start, MODEL.features, horizon=horizon, discount=0)
    odds = np.exp(MODEL.features.sum(axis=2))
    assert_allclose(
        ub.soft_policy(mdp, np.ones(3)).reshape(-1, 3, 2)[0], odds / odds.sum(axis=1, keepdims=True)
    )


def test_impossible_tracks_are_counted_and_listed():
    tracks = [[0, 1, 2]] * 70 + [[0, 1, 3], [0, 3]] * 4
    with pytest.raises(
        ValueError,
        match=r"8 trajectories are impossible: trajectory 70 .* step 2, trajectory 71 at step 1.* as gaps",
    ):
        ub.fit_irl(ub.MDP(chain(4), np.eye(4)[0], horizon=4), tracks, prior_std=1)


def test_an_environment_whose_table_omits_its_behaviour():
    from gymnasium.envs.toy_text import TaxiEnv

    with pytest.raises(ValueError, match="fickle_passenger"):
        ub.MDP.from_gymnasium(TaxiEnv(fickle_passenger=True), horizon=5)
    sticky = gymnasium.wrappers.StickyAction(gymnasium.make("FrozenLake-v1"), 0.25)
    with pytest.raises(ValueError, match="wrapped in StickyAction"):
        ub.MDP.from_gymnasium(sticky, horizon=5)
