"""The gradient of every table, against finite differences of enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import umaxent_bench as ub
from tests.benchmarks import problems, references
from tests.enumeration import beliefs, drawn, evidence, log_slope, random_tables
from tests.oracles import Model, slope, stochastic
from tests.support import mdp_of, mdp_of_tables
from umaxent_bench.agents.kernels.block_smoothing import SMALL
from umaxent_bench.kernels.extensions.runs import RUN

TIMINGS = pytest.mark.parametrize("timing", [(4, 1.0), (4, 0.6), (None, 0.5)])


@TIMINGS
@pytest.mark.parametrize("with_actions", [False, True])
def test_every_table(e_step, timing, with_actions):
    truth, rng = random_tables(1, *timing), np.random.default_rng(1)
    channel, weights = stochastic(rng, 3, 4), rng.random(5) * 3
    _, symbols, actions = drawn(truth, channel, 5, rng, with_actions=with_actions)

    def evidences(channel):
        return [
            evidence((3, 2), taken, one=(channel, seen)) for seen, taken in zip(symbols, actions, strict=True)
        ]

    def total(channel=channel, **changes):
        return weights @ replace(truth, **changes).log_likelihoods(evidences(channel))

    found = ub.gradients(
        mdp_of_tables(truth), truth.reward, symbols, channel, actions=actions, sample_weight=weights
    )
    assert_allclose(found.log_likelihood, truth.log_likelihoods(evidences(channel)), atol=1e-12)
    assert_allclose(
        found.reward, log_slope(lambda odds: total(reward=np.log(odds)), np.exp(truth.reward)), atol=1e-8
    )
    assert_allclose(found.channel, log_slope(total, channel), atol=1e-8)
    assert_allclose(
        found.transitions, log_slope(lambda moves: total(transitions=moves), truth.transitions), atol=1e-7
    )
    assert_allclose(found.start, log_slope(lambda start: total(start=start), truth.start), atol=1e-8)
    for ours, table, weight in zip(found.evidence, evidences(channel), weights, strict=True):
        assert_allclose(ours, weight * beliefs([truth], [1], table)[0], atol=1e-12)


@pytest.mark.parametrize("horizon", [40, None])
def test_a_grid_wider_than_a_register_whose_tracks_need_rescaling(e_step, horizon):
    rng, width = np.random.default_rng(0), RUN + 1
    moves, indicators = problems.grid_moves(2, width).toarray(), np.eye(2 * width)[:, None].repeat(4, axis=1)
    tables = moves.reshape(2 * width, 4, -1), stochastic(rng, 2 * width), indicators
    model = Model(*tables, stochastic(rng, 2 * width, 30), horizon, 0.5)
    weights = rng.normal(size=2 * width)
    pings, tilts = model.sample(weights, 11, rng, steps=40)[2], rng.normal(size=(2, *model.channel.shape))

    def logs(weights=weights, tilt=0.0):
        tilted = replace(model, channel=model.channel * np.exp(tilt))
        return references.log_likelihood(tilted, pings, None, weights, each=True)

    found = ub.gradients(mdp_of(model), model.features @ weights, pings, model.channel)
    assert logs().max() < 2 * np.log(SMALL)
    assert_allclose(found.log_likelihood, logs(), rtol=1e-13)
    assert_allclose(found.reward.sum(axis=1), slope(lambda w: logs(w).sum(), weights), atol=1e-6)
    along_tilts = slope(lambda shares: logs(tilt=np.tensordot(shares, tilts, 1)).sum(), np.zeros(2))
    assert_allclose(np.tensordot(tilts, found.channel), along_tilts, atol=1e-6)


@TIMINGS
@pytest.mark.parametrize("per_action", [False, True])
@pytest.mark.parametrize("batch_cells", [10**7, 12])
def test_several_sensors_and_an_unavailable_action(timing, per_action, batch_cells, monkeypatch):
    monkeypatch.setattr("umaxent_bench.agents.inference.expectation.BATCH_CELLS", batch_cells)
    truth, rng = random_tables(2, *timing), np.random.default_rng(2)
    truth.reward[1, 0], truth.transitions[1, 0] = -np.inf, 0
    door, means, std = (
        stochastic(rng, *(3, 2)[: 1 + per_action], 3),
        rng.normal(size=(3, 2)),
        rng.uniform(0.5, 2, (3, 2)),
    )
    states, symbols, actions = drawn(truth, door, 6, rng)
    readings = [
        np.where(rng.random((len(path), 2)) < 0.3, np.nan, rng.normal(means[path], std[path]))
        for path in states
    ]

    def total(door=door, means=means, std=std, **changes):
        tracks = zip(symbols, readings, actions, strict=True)
        tables = [
            evidence((3, 2), taken, a=(door, seen), b=(means, std, read)) for seen, read, taken in tracks
        ]
        return replace(truth, **changes).log_likelihoods(tables).sum()

    sensors, data = {"door": door, "gps": ub.Gaussian(means, std)}, {"gps": readings, "door": symbols}
    found = ub.gradients(mdp_of_tables(truth), np.maximum(truth.reward, -9), data, sensors, actions=actions)
    assert found.log_likelihood.sum() == pytest.approx(total(), abs=1e-11)
    with np.errstate(divide="ignore"):
        assert_allclose(
            found.reward, log_slope(lambda odds: total(reward=np.log(odds)), np.exp(truth.reward)), atol=1e-8
        )
    assert_allclose(
        found.transitions, log_slope(lambda moves: total(transitions=moves), truth.transitions), atol=1e-7
    )
    assert_allclose(found.channel["door"], log_slope(total, door), atol=1e-8)
    assert_allclose(
        found.channel["gps"]["means"], log_slope(lambda x: total(means=np.log(x)), np.exp(means)), atol=1e-8
    )
    assert_allclose(found.channel["gps"]["std"], log_slope(lambda x: total(std=x), std), atol=1e-8)


def test_sparse_tables_have_sparse_gradients():
    truth, channel = random_tables(3), np.eye(3)
    data = truth.reward, drawn(truth, channel, 9, np.random.default_rng(0))[1]
    mdp = ub.MDP(sparse.csr_array(truth.transitions.reshape(6, 3)), truth.start, horizon=4, discount=0.9)
    thin, dense = (
        ub.gradients(mdp, *data, sparse.csr_array(channel)),
        ub.gradients(mdp_of_tables(truth), *data, channel),
    )
    assert_allclose(thin.transitions.toarray(), dense.transitions.reshape(6, 3), atol=1e-13)
    assert_allclose(thin.channel.toarray(), dense.channel, atol=1e-13)


def test_an_impossible_track_has_a_likelihood_but_no_gradient():
    found = ub.gradients(ub.MDP(np.eye(2)[:, None], [1, 0], horizon=2), [0, 0], [[0, 0], [0, 1]])
    assert found.log_likelihood.tolist() == [0, -np.inf]
    with pytest.raises(ValueError, match="trajectory 1 has probability zero at step 1"):
        _ = found.reward
