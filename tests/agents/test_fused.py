"""The likelihood that plans many states at once, against the general one, whose kernels are others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from umaxent_bench.agents.fitting import track_likelihood, track_problem
from umaxent_bench.agents.inference import scaled, smoothing


def town(rng):
    """It has 19 states, so a chunk is partly filled; and a wall, so its bands need two groups."""
    is_open = np.ones((4, 5), bool)
    is_open[1, 2] = False
    area = ub.grid(is_open, slip=0.2)
    available = (rng.random((19, 4)) < 0.8) | (np.arange(4) == 0)
    moves, features = area.mdp(horizon=1).transitions, rng.normal(size=(19, 4, 3))
    mdp = ub.MDP(moves, rng.dirichlet(np.ones(19)), features, horizon=11, discount=0.9, available=available)
    return mdp, area.blur(0.7)


def objectives(monkeypatch, fit):
    problem, x, *_ = fit._training
    quick = problem.objective()
    with monkeypatch.context() as patched:
        patched.setattr(track_problem, "fused_pass", lambda *_: None)
        return quick, problem.objective(), x


def assert_alike(quick, general, x):
    assert quick.value(x) == pytest.approx(general.value(x), rel=1e-12)
    for own, other in zip(quick.evaluate(x), general.evaluate(x), strict=True):
        assert_allclose(own, other, rtol=1e-10, atol=1e-13)
    for own, other in zip(quick.curvature(), general.curvature(), strict=True):
        assert_allclose(own, other, rtol=1e-9, atol=1e-13)


@pytest.fixture
def handed_over(monkeypatch):
    calls, plan = [], track_likelihood.TrackLikelihood._plan_in_full

    def noting(self):
        calls.extend([self] * bool(self._fused))
        plan(self)

    monkeypatch.setattr(track_likelihood.TrackLikelihood, "_plan_in_full", noting)
    return calls


@pytest.mark.parametrize("banded", [False, True])
@pytest.mark.parametrize("is_rich", [False, True])
@pytest.mark.filterwarnings("ignore::umaxent_bench.ConvergenceWarning")
def test_it_is_the_general_likelihood(monkeypatch, handed_over, banded, is_rich):
    monkeypatch.setattr(smoothing, "best_shape", lambda *_: scaled.Shape(8, 0.0, banded))
    rng = np.random.default_rng(0)
    mdp, blur = town(rng)
    seen = ub.simulate(mdp, [1, -1, 0.5], 21, blur, seed=0).observations
    tracks = [np.where(rng.random(11) < 0.2, -1, track)[: rng.integers(1, 12)] for track in seen]
    options = {"prior_std": 1, "sample_weight": np.arange(21) % 4, "max_iter": 1}
    if is_rich:
        terms = {"state": ub.Effects("state", prior_std=0.3)}
        fit = ub.fit_mixture(mdp, tracks, ub.Unknown(blur, strength=5), kinds=2, terms=terms, **options)
    else:
        fit = ub.fit_irl(mdp, tracks, blur, **options)
    quick, general, x = objectives(monkeypatch, fit)
    assert quick._likelihood._tasks[0].likelihoods[0]._fused
    for _ in range(3):  # A mixture keeps its forward pass from the second on.
        assert_alike(quick, general, rng.normal(size=len(x)) / 2)
    assert not handed_over


@pytest.mark.parametrize("kinds", [1, 2])
def test_wild_weights_go_to_the_general_likelihood_and_tame_ones_come_back(monkeypatch, handed_over, kinds):
    line = ub.grid("A . . . B")
    mdp = line.mdp({"b": "B"}, horizon=6)
    tracks = ub.simulate(mdp, [0.0], 40, seed=0).states
    quick, general, x = objectives(monkeypatch, ub.fit_mixture(mdp, tracks, kinds=kinds, prior_std=1))
    wild = np.where(np.arange(len(x)) < kinds, 400.0, x)
    assert_alike(quick, general, wild)
    assert np.isfinite(quick.value(wild))
    assert handed_over
    handed_over.clear()
    assert_alike(quick, general, x + 0.1)
    assert not handed_over
