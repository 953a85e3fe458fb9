import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub
from tests.support import chain

FEATURES, COUNTS = [[0.0], [1], [2]], [5, 7]
CHANNEL = np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
MOVES = chain(3).toarray().reshape(3, 2, 3)


def changed(array, place, value):
    array = np.array(array, dtype=float)
    array[place] = value
    return array


def broken_sparse():
    matrix = chain(3).tocsc()
    matrix.indices[0] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"channel": CHANNEL.T},
            "channel has 2 rows, but there are 3 elements. Its columns sum to 1, so pass its transpose",
        ),
        (
            {"channel": np.c_[CHANNEL, [0, 0, 0]].T, "counts": [1, 1, 1]},
            "row 0 sums to 1.6, not 1. Its columns sum to 1",
        ),
        ({"channel": changed(CHANNEL, 1, [1.5, -0.5])}, "channel row 1 holds -0.5"),
        ({"channel": changed(CHANNEL, (2, 0), np.nan)}, "channel row 2 holds nan"),
        ({"channel": changed(CHANNEL, (1, 0), 0.4)}, "channel row 1 sums to 0.9"),
        ({"channel": changed(CHANNEL, (1, 0), 0.498)}, "channel row 1 sums to 0.998"),
        ({"channel": np.full((3, 100), 0.0097), "counts": np.ones(100)}, "channel row 0 sums to 0.97"),
        ({"channel": [[1, 0]] * 3}, "symbol 1, which no element"),
        ({"features": changed(FEATURES, 1, np.inf)}, "features[1, 0] is inf"),
        ({"features": changed(FEATURES, 2, np.nan)}, "features[2, 0] is nan"),
        ({"features": [0, 1, 2]}, "features must have shape (elements, features)"),
        ({"features": [[0], [1, 2], [3]]}, "features must be a rectangular array"),
        ({"features": np.broadcast_to(0.0, (10**6, 10**6))}, "above the limit of 250,000,000"),
        ({"counts": [0, 0]}, "no data"),
        ({"counts": []}, "no data"),
        ({"counts": [1, -2]}, "counts[1] is -2.0"),
        ({"counts": [1, np.nan]}, "counts[1] is nan"),
        ({"counts": [1, 2, 3]}, "counts has 3 entries, but there are 2 symbols"),
        ({"counts": [1j, 2]}, "counts must be a rectangular array of real numbers"),
        ({"counts": ["a", "b"]}, "counts must hold real numbers"),
        ({"counts": pd.Series({"hot": 5, "cold": 7})}, "counts has the label 'hot'"),
        ({"prior_std": 0}, "prior_std must be a positive"),
        ({"prior_std": 1e-200}, "prior_std is 1e-200"),
        ({"estimator": "EM"}, "estimator must be 'likelihood' or 'em'"),
        ({"tol": np.nan}, "tol must be a positive"),
        ({"max_iter": 2.5}, "max_iter must be a whole number"),
    ],
)
def test_bad_programs(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ub.fit_maxent(
            **{"features": FEATURES, "counts": COUNTS, "channel": CHANNEL, "prior_std": 1, **change}
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": changed(MOVES, (2, 1, 2), 0.9)}, "state 2, action 1 sums to 0.9"),
        ({"transitions": MOVES.transpose(1, 0, 2)}, "pass its transpose(1, 0, 2)"),
        ({"transitions": chain(3).T}, "(S * A, S), not (3, 6)"),
        ({"transitions": broken_sparse()}, "transitions is not a valid sparse matrix"),
        ({"transitions": sparse.coo_array((10**12, 10**12))}, "above the limit"),
        ({"start": [0.5, 0.4, 0]}, "start sums to 0.9"),
        ({"start": [0.5, 0.5]}, "start has 2 entries, but there are 3 states"),
        ({"features": np.ones((3, 3, 1))}, "(3, K) or (3, 2, K), not (3, 3, 1)"),
        ({"features": pd.DataFrame(FEATURES, index=list("abc"))}, "features has the label 'a'"),
        ({"horizon": 10**9}, "horizon is 1,000,000,000, above the limit of 1,000,000"),
        ({"horizon": 0}, "horizon must be a whole number of at least 1"),
        ({"horizon": None}, "discount must be below 1"),
        ({"discount": 1.1}, "discount must be at most 1"),
    ],
)
def test_bad_mdps(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ub.MDP(**{"transitions": MOVES, "start": [1, 0, 0], "horizon": 3, **change})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [[0], [0, 1, 1, 0]]}, "trajectory 1 has 4 steps, but the horizon is 3"),
        ({"observations": [[0, 1], [0, 2]]}, "trajectory 1, step 1 is 2"),
        ({"observations": [[0, -2]]}, "trajectory 0, step 1 is -2"),
        ({"observations": [[], [0, 0.5]]}, "trajectory 1, step 1 is 0.5"),
        ({"observations": [[0, np.inf]]}, "trajectory 0, step 1 is inf"),
        ({"observations": np.array([[0, 2**32]])}, "step 1 is 4294967296"),
        ({"observations": [0, 1]}, "a list of its own"),
        ({"observations": []}, "no data"),
        ({"observations": np.empty((4, 0), int)}, "no data"),
        ({"observations": [[-1, -1]]}, "no data"),
        ({"observations": pd.DataFrame({"trajectory": [0], "step": [0], "observation": [1]})}, "long-form"),
        ({"observations": [pd.Series([0, 1], index=[1, 0])]}, "unsorted index"),
        ({"observations": [np.zeros((2, 3))]}, "channel must be None"),
        (
            {"observations": [np.zeros((2, 4))], "channel": None},
            "4 log-likelihoods a step, but there are 3 states",
        ),
        (
            {"observations": [[[0, 0, 0], [0, np.nan, 0]]], "channel": None},
            "trajectory 0, step 1 has the log-likelihood nan",
        ),
        ({"actions": [[0, 2]]}, "actions: trajectory 0, step 1 is 2"),
        ({"actions": [[0, 0, 0]]}, "trajectory 0 has 3 steps, but in observations it has 2"),
        ({"actions": [[0, 0], [0, 0]]}, "actions has 2 trajectories"),
        ({"mdp": MOVES}, "mdp must be an MDP"),
        (
            {"mdp": ub.MDP(MOVES, [1, 0, 0], horizon=None, discount=0.9), "estimator": "em"},
            "needs an MDP with a horizon",
        ),
    ],
)
def test_bad_trajectories(change, message):
    usual = {
        "mdp": ub.MDP(MOVES, [1, 0, 0], horizon=3),
        "observations": [[0, 1]],
        "channel": CHANNEL,
        "prior_std": 1,
    }
    with pytest.raises(ValueError, match=re.escape(message)):
        ub.fit_irl(**usual | change)


def test_pandas_inputs_are_matched_by_label():
    expected = ub.fit_maxent(FEATURES, COUNTS, CHANNEL, prior_std=1).weights
    counts = pd.Series(["x"] * 5 + ["y"] * 7).value_counts()
    channel = pd.DataFrame(CHANNEL, index=list("abc"), columns=list("xy")).iloc[::-1]
    assert counts.index.tolist() == ["y", "x"]
    assert_allclose(
        ub.fit_maxent(pd.DataFrame(FEATURES, index=list("abc")), counts, channel, prior_std=1).weights,
        expected,
    )
    assert_allclose(ub.fit_maxent(FEATURES, pd.Series({1: 7, 0: 5}), CHANNEL, prior_std=1).weights, expected)


def test_pandas_inputs_to_irl_are_matched_by_label():
    mdp = ub.MDP(
        MOVES,
        pd.Series({2: 0.75, 0: 0.25}),
        pd.DataFrame({"far": [2, 1, 0], "end": [1, 0, 0]}, index=[2, 1, 0]),
        horizon=3,
    )
    plain = ub.MDP(MOVES, [0.25, 0, 0.75], [[0, 0], [1, 0], [2, 1]], horizon=3)
    value = ub.log_likelihood(
        mdp,
        pd.Series({"end": 3, "far": -1}),
        pd.DataFrame({1: [1], 0: [0]}),
        pd.DataFrame(CHANNEL).iloc[::-1, ::-1],
    )
    assert value == ub.log_likelihood(plain, [-1, 3], [[0, 1]], CHANNEL)


def test_an_mdp_cannot_be_changed_from_outside():
    moves = chain(3)
    mdp = ub.MDP(moves, [1, 0, 0], FEATURES, horizon=3)
    moves.indices[:] = mdp.transitions.indices[:] = mdp.start[:] = mdp.features[:] = 0
    with pytest.raises(AttributeError):
        mdp.horizon = 10
    assert_allclose(
        ub.soft_policy(mdp, [1]), ub.soft_policy(ub.MDP(MOVES, [1, 0, 0], FEATURES, horizon=3), [1])
    )
