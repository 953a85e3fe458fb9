"""The second start, on data whose likelihood has several peaks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.support import ROOT, parts_of
from umaxent_bench.bench.worlds.towns import drivers
from umaxent_bench.estimation.search import driver as search

AREA = ub.grid(["." * 6] * 6, slip=0.1)
BLUR = AREA.blur(2)


def sharp_agent(seed, n=300, sensor=BLUR):
    rng = np.random.default_rng(seed)
    mdp, truth = AREA.mdp(rng.normal(size=(36, 3)), horizon=12), rng.normal(scale=3, size=3)
    return mdp, truth, ub.simulate(mdp, truth, n, sensor, seed=seed).observations


def assert_the_second_start_is_needed_and_enough(fit, truth, monkeypatch):
    found, from_the_truth = fit(), fit(init=truth)
    assert found.converged
    assert found.log_likelihood == pytest.approx(from_the_truth.log_likelihood, abs=0.05)
    monkeypatch.setattr(search, "on_the_best_peak", lambda problem, solution, report: solution)
    assert fit().log_likelihood < found.log_likelihood - 5


@pytest.mark.parametrize(("seed", "n"), [(45, 300), (104, 300), (233, 300), (398, 300), (250, 1500)])
def test_a_noisy_fit_leaves_a_worse_peak(seed, n, monkeypatch):
    mdp, truth, tracks = sharp_agent(seed, n)
    assert_the_second_start_is_needed_and_enough(
        lambda **start: ub.fit_irl(mdp, tracks, BLUR, prior_std=3, **start), truth, monkeypatch
    )


@pytest.mark.parametrize("setting", ["tasks and weights", "learned sensor", "fixed", "no prior", "Gaussian"])
def test_it_does_so_with_other_options(setting, monkeypatch):
    sensor = ub.Gaussian(AREA.places, 2.0) if setting == "Gaussian" else BLUR
    mdp, truth, tracks = sharp_agent(233 if setting == "Gaussian" else 250, sensor=sensor)
    options = {"mdp": mdp, "channel": sensor, "prior_std": 3} | {
        "tasks and weights": {
            "mdp": [mdp] * 5,
            "task": np.arange(300) % 5,
            "sample_weight": np.arange(300) % 3,
        },
        "learned sensor": {"channel": ub.Parametric(lambda x: AREA.blur(x[0]), [2.0], prior_std=0.01)},
        "fixed": {"fixed": {2: truth[2]}},
        "no prior": {"prior_std": 1e6},
        "Gaussian": {},
    }[setting]
    assert_the_second_start_is_needed_and_enough(
        lambda **start: ub.fit_irl(observations=tracks, **options, **start), truth, monkeypatch
    )


@pytest.mark.parametrize("seed", [4, 22, 80])
@pytest.mark.slow
def test_a_mixture_that_split_on_the_wrong_side_finds_its_small_kind(seed, monkeypatch):
    links, nodes = (
        pd.read_csv(ROOT / f"examples/town/{name}.csv", index_col=0) for name in ("links", "nodes")
    )
    city, rng = ub.network(links, nodes), np.random.default_rng(seed)
    features = city.turns[["length", "main", "u_turn"]].astype(float)
    truth, few = np.array([[-0.02, 1.0, -3], [-0.008, 0, -3]]), rng.binomial(400, 0.15)
    routes = []
    for weights, count in zip(truth, (400 - few, few), strict=True):
        kind = drivers(city, features, dict(zip(features, weights, strict=True)))
        routes += kind.simulate(*rng.integers(len(links), size=(2, count)), seed=seed)
    assert_the_second_start_is_needed_and_enough(
        lambda **start: ub.fit_routes(city, features, routes, prior_std=5, kinds=2, **start),
        truth,
        monkeypatch,
    )


def test_a_start_that_the_user_gives_keeps_its_peak():
    mdp, _, tracks = sharp_agent(250)
    default, from_zero = (ub.fit_irl(mdp, tracks, BLUR, prior_std=3, init=init) for init in (None, [0, 0, 0]))
    assert from_zero.log_likelihood < default.log_likelihood - 100


def test_the_order_of_many_tracks_does_not_matter():
    mdp, truth, tracks = sharp_agent(7, 8500)
    tracks[::17] = ub.simulate(mdp, -truth, 500, BLUR, seed=1).observations
    shuffled = np.random.default_rng(0).permutation(tracks)
    # With a start of its own there is no second one, which would hide a bad warm start.
    first, second = (
        ub.fit_irl(mdp, given, BLUR, prior_std=3, init=[0, 0, 0]) for given in (tracks, shuffled)
    )
    assert first.iterations == second.iterations
    assert_allclose(first.weights, second.weights, atol=1e-8)


def test_a_subsample_ignores_order_and_heeds_weights():
    mdp, _, readings = sharp_agent(0, 400)
    ragged = [track[: 1 + number % 12] for number, track in enumerate(readings)] + [[]]
    few, again = (parts_of(mdp, given, BLUR)[1].subsample(40) for given in (ragged, ragged[::-1]))
    assert few.total_weight == 40
    assert_array_equal(few.readings[None], again.readings[None])

    tracks = parts_of(mdp, readings, BLUR)[1]
    heavy = tracks.chosen(np.arange(400), np.r_[399.0, np.ones(399)])[0].subsample(40)
    place = heavy.sample_weights.argmax()
    assert heavy.sample_weights[place] == 20
    assert_array_equal(heavy.readings[None].reshape(-1, 12)[place], readings[0])
