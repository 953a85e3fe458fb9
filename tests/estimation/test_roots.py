"""A large table is searched for in square roots, which must not change the answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from umaxent_bench.estimation.search import roots, solutions, strategy

AREA = ub.grid(np.ones((4, 5), bool), slip=0.2)
MDP = AREA.mdp(AREA.places / 4, horizon=8)
BLUR = 0.9 * np.eye(20) + 0.1 * np.random.default_rng(0).dirichlet(np.ones(20), 20)
TRACKS = ub.simulate(MDP, [1.0, -1.0], 200, BLUR, seed=0).observations
GUESS = 0.7 * np.eye(20) + 0.3 / 20


@pytest.mark.parametrize(
    "options",
    [{}, {"fixed": {0: 0.5}}, {"terms": {"state": ub.Effects("state", prior_std=0.3)}}, {"moves": True}],
)
def test_the_answer_is_that_of_logits(monkeypatch, options):
    options = dict(options)
    moves = 0.9 * MDP.transitions.toarray().reshape(20, 4, 20) + 0.1 / 20
    mdp = (
        ub.MDP(ub.Unknown(moves, strength=20), MDP.start, MDP.features, horizon=8)
        if options.pop("moves", 0)
        else MDP
    )

    def fit(**more):
        return ub.fit_irl(
            mdp, TRACKS, ub.Unknown(GUESS, strength=20), prior_std=2, tol=1e-9, **options, **more
        )

    reported = []
    quick = fit(callback=lambda number, left: reported.append(left))
    monkeypatch.setattr(roots, "MANY_ENTRIES", 10**9)
    plain = fit()
    assert quick.converged
    assert (len(reported), reported[-1]) == (quick.iterations, quick.residual)
    assert_allclose(quick.weights, plain.weights, atol=1e-6)
    assert_allclose(quick.channel, plain.channel, atol=1e-6)
    assert quick.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)


@pytest.mark.parametrize(("horizon", "in_roots"), [(12, True), (None, False)])
def test_a_model_with_a_feasibility_boundary_keeps_to_logits(monkeypatch, horizon, in_roots):
    line, searches, solve = ub.grid("A . . . B"), [], strategy.solve_in_roots
    monkeypatch.setattr(strategy, "solve_in_roots", lambda *given: searches.append(1) or solve(*given))
    mdps = [line.mdp(np.ones((5, 1)), horizon=horizon, terminal=goal) for goal in "AB"]
    fit = ub.fit_mixture(mdps, [[2, 1, 0]] * 3 + [[2, 3, 3, 4]], prior_std=2, init=[-3])
    assert (fit.converged, bool(searches)) == (True, in_roots)
    assert fit.shares[0] == pytest.approx(0.75, abs=1e-3)


def test_twin_states_with_one_guess_learn_to_differ():
    """Each track stays in one of two states, which only the symbols that it shows tell apart."""
    mdp, rng = ub.MDP(np.eye(2)[:, None], [0.5, 0.5], [[0], [1]], horizon=10), np.random.default_rng(0)
    tracks = rng.integers(75, size=(200, 10)) + 75 * (np.arange(200) % 2)[:, None]
    fit = ub.fit_irl(
        mdp, tracks, ub.Unknown(np.full((2, 150), 1 / 150), strength=1), prior_std=1, fixed={0: 0}
    )
    assert_allclose(np.sort(fit.channel[:, :75].sum(axis=1)), [0, 1], atol=0.01)


def test_symbols_that_are_never_seen_are_no_sign_of_a_saddle(monkeypatch):
    probed = []
    monkeypatch.setattr(solutions, "_way_down", lambda *arguments: probed.append(arguments))
    guess = np.hstack([0.9 * GUESS, np.full((20, 2), 0.05)])
    assert ub.fit_irl(MDP, TRACKS, ub.Unknown(guess, strength=20), prior_std=2).converged
    assert not probed
