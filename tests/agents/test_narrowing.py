"""A search that keeps to the probable states ends where a plain one does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.agents.test_pruning import FEATURES, GPS, MDP, MOVES, START, TRACKS, WEIGHTS, exact, gps_logs
from umaxent_bench.agents.fitting import track_problem
from umaxent_bench.agents.inference import narrowing
from umaxent_bench.core.threads import one_thread

pytestmark = pytest.mark.filterwarnings("ignore:observations.*far from every")
SEEN = ub.simulate(MDP, WEIGHTS, 60, GPS, seed=1)
RAGGED = [track[: 1 + 5 * number % 24] for number, track in enumerate(SEEN.observations)]
SOME_ACTIONS = np.where(np.arange(24) % 3, -1, SEEN.actions)
CASES = {
    "clean": (MDP, SEEN.observations, {}),
    "faults": (MDP, [*SEEN.observations, *TRACKS[[1, 5, 8, 9]]], {}),
    "ragged and weighted": (MDP, RAGGED, {"sample_weight": np.arange(60) % 3}),
    "actions": (MDP, SEEN.observations, {"actions": SOME_ACTIONS}),
    "no horizon": (ub.MDP(MOVES, START, FEATURES, horizon=None, discount=0.9), SEEN.observations, {}),
    "a wild start": (MDP, SEEN.observations, {"init": -12 * WEIGHTS}),
    "terms": (MDP, SEEN.observations, {"terms": {"state": ub.Effects("state", prior_std=0.1)}}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_fit_is_that_of_a_plain_search(monkeypatch, case):
    mdp, tracks, options = CASES[case]
    runs, kernel = [], narrowing.smooth_lists
    monkeypatch.setattr(narrowing, "smooth_lists", lambda *given: runs.append(1) or kernel(*given))
    narrow = ub.fit_irl(mdp, tracks, GPS, prior_std=2, **options)
    monkeypatch.setattr(track_problem.TrackProblem, "approximation", lambda _: None)
    plain = ub.fit_irl(mdp, tracks, GPS, prior_std=2, **options)
    assert len(runs) >= 3
    assert narrow.converged
    assert_allclose(narrow.weights, plain.weights, atol=2e-6)
    assert narrow.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3 if case == "terms" else 1e-6)
    if case != "a wild start":  # A wrong gradient from the lists would cost evaluations, and not accuracy.
        assert narrow.iterations <= plain.iterations + 2


@pytest.mark.filterwarnings("ignore::umaxent_bench.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"max_iter": 4}, {"tol": 0.1}])
@pytest.mark.slow
def test_a_search_that_is_cut_short_reports_the_exact_likelihood(options):
    tracks = SEEN.observations[:8]
    fit = ub.fit_irl(MDP, tracks, GPS, prior_std=2, init=-12 * WEIGHTS, **options)
    wanted = sum(exact(gps_logs(track), fit.weights)[0] for track in tracks)
    assert fit.log_likelihood == pytest.approx(wanted, abs=1e-8)
    assert fit.iterations <= options.get("max_iter", 50)


def test_threads_change_no_bit():
    shared = ub.fit_irl(MDP, SEEN.observations, GPS, prior_std=2)
    with one_thread():
        assert_array_equal(ub.fit_irl(MDP, SEEN.observations, GPS, prior_std=2).weights, shared.weights)
