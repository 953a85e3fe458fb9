"""The property that defines each world, and the sensors' levels."""

import inspect
import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT
from umaxent_bench.agents.baselines.totals import matched
from umaxent_bench.bench.experiments.arena.trial import with_slipping_scaled
from umaxent_bench.bench.worlds.catalogue import WORLDS
from umaxent_bench.bench.worlds.sensors import SENSORS, at_level
from umaxent_bench.bench.worlds.world import distances


def drawn(name, seed=0):
    return WORLDS[name](np.random.default_rng(seed))


def moves_of(mdp):
    return mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)


def unexplained(world):
    """The share of the reward's variance that the best linear reward leaves."""
    features, reward = np.c_[world.mdp.features, np.ones(world.mdp.n_states)], world.reward[:, 0]
    return np.var(reward - features @ np.linalg.lstsq(features, reward)[0]) / np.var(reward)


def test_the_suite_file_states_every_parameter():
    for entry in tomllib.loads((ROOT / "suites/arena.toml").read_text(encoding="utf-8"))["worlds"]:
        if entry["name"] in WORLDS:  # The others are these at a larger size, with new maps.
            _, *options = inspect.signature(WORLDS[entry["name"]]).parameters.values()
            defaults = {option.name: option.default for option in options if option.name != "new_maps"}
            assert entry["options"] == defaults


@pytest.mark.parametrize("name", WORLDS)
def test_each_is_seeded_and_has_a_transfer_task(name):
    world = drawn(name)
    assert 10 <= world.mdp.n_states <= 300
    assert np.array_equal(world.reward, drawn(name).reward)
    assert not np.array_equal(world.reward, drawn(name, 1).reward)
    assert np.abs(moves_of(world.mdp) - moves_of(world.transfer)).max() > 0.04


def test_the_fugitive_has_one_goal():
    assert sorted(drawn("Fugitive").reward[:, 0]) == [0] * 14 + [1]


def test_the_gridworlds_blocks_share_a_sparse_reward():
    world = drawn("Gridworld")
    blocks = world.reward[:, 0].reshape(4, 2, 4, 2)
    assert np.ptp(blocks, axis=(1, 3)).max() == 0
    assert 0 < np.mean(blocks > 0) <= 0.25
    assert moves_of(world.mdp)[27, 3, 28] == pytest.approx(0.7)


def test_the_objectworlds_reward_needs_two_features_at_once():
    world = drawn("Objectworld")
    near_first, near_second = world.mdp.features[:, [2, 5]].T  # Within 3 of one colour, and 2 of the other.
    assert_allclose(world.reward[:, 0], near_first * (2 * near_second - 1))
    assert np.mean([unexplained(drawn("Objectworld", seed)) for seed in range(10)]) > 0.01


def test_the_binaryworlds_features_say_little_alone():
    world = drawn("Binaryworld")
    colours = world.mdp.features[:, 4].reshape(8, 8)
    for row, column in np.ndindex(6, 6):
        blue = colours[row : row + 3, column : column + 3].sum()
        assert world.reward[8 * row + column + 9, 0] == {4: 1, 5: -1}.get(blue, 0)
    assert unexplained(world) > 0.7


def test_at_the_cliff_the_non_causal_model_misreads_caution():
    world = drawn("Cliff")
    visits = ub.occupancy(world.mdp, world.reward[:, 0]).sum(axis=(0, 2))
    assert visits[23] > 2 * visits[19:23].sum() > 1  # It mostly arrives, and sometimes falls.
    assert visits[13:17].sum() < visits[7:11].sum() / 2  # It keeps a row back from the edge.
    causal, other = (matched(world.mdp, visits, 10**6, 10, 1e-8, causal).weights for causal in (True, False))
    assert causal[23] - causal[20] == pytest.approx(world.reward[23, 0] - world.reward[20, 0], abs=0.01)
    assert abs(other[23] - other[20] - (causal[23] - causal[20])) > 1


def test_the_patrol_walks_in_long_stretches():
    world = drawn("Patrol")
    weights = np.linalg.lstsq(world.mdp.features.reshape(48, -1), world.reward.ravel())[0]
    headings = ub.simulate(world.mdp, weights, 200, seed=0).states % 2
    assert np.mean(headings[:, 1:] == headings[:, :-1]) > 0.7
    assert distances(world)[0, 1] == 0


def test_the_garnet_is_sparse_and_measured_in_moves():
    world = drawn("Garnet")
    assert np.all((moves_of(world.mdp) > 0).sum(axis=2) == 3)
    linked = moves_of(world.mdp).any(axis=1)
    assert np.array_equal(distances(world) == 1, (linked | linked.T) & ~np.eye(30, dtype=bool))


def test_replacement_is_rare_and_costly():
    world = drawn("Replacement")
    weights = [-world.reward[0, 1], -20 * world.reward[1, 0]]
    assert 0.01 < ub.occupancy(world.mdp, weights)[..., 1].sum() / 30 < 0.1
    assert np.ptp(moves_of(world.mdp)[:, 1], axis=0).max() == 0


@pytest.mark.parametrize("sensor", sorted(set(SENSORS) - {"exact"}))
@pytest.mark.parametrize("level", [0.25, 0.5, 0.75])
def test_each_sensor_reaches_its_level(sensor, level):
    family, parameter = at_level(sensor, level, distances(drawn("Gridworld")), np.random.default_rng(0))
    channel, gaps, _ = family(parameter)
    joint = np.c_[(1 - gaps) * channel, np.full(64, gaps)] / 64
    left = -sum(
        chance * np.log(chance / joint[:, symbol].sum())
        for (_, symbol), chance in np.ndenumerate(joint)
        if chance
    )
    assert left / np.log(64) == pytest.approx(family(parameter).level, abs=1e-12)
    assert left / np.log(64) == pytest.approx(
        level, abs=0.01 if sensor in ("occlusion", "aliasing") else 1e-6
    )


@pytest.mark.parametrize("factor", [0.5, 2])
def test_rough_moves_scale_the_chance_of_slipping(factor):
    area = ub.grid(np.ones((3, 3), bool), slip=0.2)
    assert_allclose(
        moves_of(with_slipping_scaled(area.mdp(horizon=2), factor))[4],
        area.transitions(0.2 * factor).toarray()[16:20],
    )
