"""The baselines on a problem of one's own, against enumeration or a method that they reduce to."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.enumeration import Tables, best_path, evidence
from tests.oracles import random_model
from tests.support import chain, mdp_of

MODEL = random_model(2, features=2, horizon=3)
STATES, ACTIONS, SYMBOLS = MODEL.sample(np.array([1.0, -1]), 40, np.random.default_rng(0))
NOISY = ub.IRLProblem(mdp=mdp_of(MODEL), observations=SYMBOLS, channel=MODEL.channel, prior_std=2)
EXACT = replace(NOISY, observations=STATES, channel=None, actions=ACTIONS)
RIDGE = 1 / 160


def weights_of(name, problem, **options):
    return ub.baselines[name](problem, tol=1e-10, **options).weights


@pytest.mark.parametrize(
    "name", ["TRUE", "ML", "WOERR", "cHiddenDataEM", "uMaxCausalEntIRL", "OnePass", "Viterbi"]
)
def test_with_exact_data_they_all_match_the_true_features(name):
    problem = EXACT if name == "TRUE" else replace(EXACT, channel=np.eye(3))
    expected = MODEL.match(MODEL.features[STATES, ACTIONS].sum(axis=1).mean(axis=0), RIDGE, np.zeros(2))
    options = {"epsilon": 1e-100} if name == "cHiddenDataEM" else {}
    assert_allclose(weights_of(name, problem, **options), expected, atol=1e-4)


def test_viterbi_matches_the_enumerated_best_paths():
    indicators = np.eye(3)[:, None].repeat(2, axis=1)
    chance = Tables(np.zeros((3, 2)), MODEL.transitions, MODEL.start, 3, 1.0)
    paths = [best_path([chance], [1], evidence((3, 2), one=(MODEL.channel, track))) for track in SYMBOLS]
    expected = replace(MODEL, features=indicators).match(
        np.bincount(np.ravel(paths), minlength=3) / 40, RIDGE, np.zeros(3)
    )
    assert_allclose(
        weights_of("Viterbi", replace(NOISY, mdp=ub.MDP(MODEL.transitions, MODEL.start, horizon=3))),
        expected,
        atol=1e-4,
    )


def test_a_decoded_steps_action_is_shared_among_those_that_fit_the_move():
    mdp = ub.MDP(chain(3), np.full(3, 1 / 3), np.broadcast_to([[0.0], [1.0]], (3, 2, 1)), horizon=3)
    fit = ub.baselines["ML"](
        ub.IRLProblem(mdp=mdp, observations=[[0, 1, 2], [1, 0, 1]], prior_std=None), tol=1e-10
    )
    assert fit.policy[0, 0, 1] == pytest.approx((3 + 2 * 0.5) / 6)


def test_robust_irl_ends_at_the_non_causal_fixed_point():
    weights = weights_of("RobustIRL", NOISY)
    target = MODEL.posterior_features(weights, SYMBOLS, causal=False)
    assert_allclose(target, MODEL.expected_features(weights, causal=False) + RIDGE * weights, atol=1e-9)


def test_learned_is_the_likelihood_fit_with_an_unknown_channel():
    expected = ub.fit_irl(
        NOISY.mdp, SYMBOLS, ub.Unknown(MODEL.channel, strength=10), prior_std=2, tol=1e-10
    ).weights
    assert_allclose(weights_of("uMaxCausalEntIRL-Learned", NOISY), expected, atol=1e-12)
    assert_allclose(
        weights_of("uMaxCausalEntIRL-Learned", NOISY, strength=1e12),
        weights_of("uMaxCausalEntIRL-MLE", NOISY),
        atol=1e-7,
    )


@pytest.mark.parametrize("problem", [EXACT, NOISY])
def test_cloning_is_a_fixed_point_of_baum_welch(problem):
    policy = ub.baselines["Cloning"](problem, tol=1e-12).policy
    myopic = replace(
        MODEL,
        features=np.log(policy)[..., None],
        discount=0.0,
        channel=np.eye(3) if problem is EXACT else MODEL.channel,
    )
    counts = myopic.infer(np.ones(1), problem.observations, problem.actions)[1].sum(axis=(0, 1)) + 0.5
    assert_allclose(policy, counts / counts.sum(axis=1, keepdims=True), atol=1e-9)


def test_projection_mixes_policies_to_match_one_passes_totals():
    tracks = MODEL.sample(np.array([1.0, -1]), 300, np.random.default_rng(1))[2]
    answer = ub.baselines["Projection"](replace(NOISY, observations=tracks), tol=1e-6)
    visits, totals = MODEL.start, 0
    for policy in answer.policy:
        totals = totals + np.einsum("s,sa,sak->k", visits, policy, MODEL.features)
        visits = np.einsum("s,sa,sap->p", visits, policy, MODEL.transitions)
    assert answer.converged
    assert_allclose(totals, MODEL.posterior_features(np.zeros(2), tracks), atol=1e-5)


@pytest.mark.parametrize("name", ["cHiddenDataEM", "HiddenDataEM"])
@pytest.mark.parametrize("actions", [None, [[1, 1, 1]] * 2])
def test_a_first_reading_may_contradict_a_single_start(name, actions):
    mdp = ub.MDP(chain(3), [1, 0, 0], horizon=3)
    fit = ub.baselines[name](
        ub.IRLProblem(
            mdp=mdp,
            observations=[[1, 1, 2], [0, 1, 2]],
            channel=0.7 * np.eye(3) + 0.1,
            actions=actions,
            prior_std=2,
        )
    )
    assert fit.converged
    assert fit.weights.argmax() == 2


@pytest.mark.parametrize(
    "name", [name for name in ub.baselines if name not in ("TRUE", "MaxEntIRL", "Zero weights")]
)
def test_any_sensor_and_unavailable_actions(name):
    available = np.arange(8).reshape(4, 2) % 7 > 0
    mdp = ub.MDP(chain(4), np.full(4, 0.25), np.eye(4)[:, [3]], horizon=6, available=available)
    sensor = {"a": 0.6 * np.eye(4) + 0.1, "b": 0.8 * np.eye(4) + 0.05}
    tracks = ub.simulate(mdp, [2], 200, sensor, seed=0).observations
    policy = ub.baselines[name](
        ub.IRLProblem(mdp=mdp, observations=tracks, channel=sensor, prior_std=2)
    ).policy.reshape(-1, 4, 2)
    assert np.all(policy[:, ~available] == 0)
    assert policy[0, 2, 1] > 0.6


@pytest.mark.parametrize("seed", range(4))
def test_rough_fits_choose_the_discount_that_close_ones_would(seed):
    area, rng = ub.grid(np.ones((4, 4), bool), slip=0.2), np.random.default_rng(seed)
    features, blur = rng.normal(size=(16, 4)), area.blur(0.7)
    mdps = [area.mdp(features, horizon=8, discount=discount) for discount in (1, 0.9, 0.7, 0.5, 0.3)]
    tracks = ub.simulate(mdps[seed], rng.normal(size=4), 60, blur, seed=seed).observations
    best = max(
        (ub.fit_irl(mdp, tracks, blur, prior_std=2) for mdp in mdps), key=lambda fit: fit.log_likelihood
    )
    problem = ub.IRLProblem(mdp=mdps[0], observations=tracks, channel=blur, prior_std=2)
    assert_allclose(ub.baselines["Discounted"](problem).weights, best.weights, atol=1e-4)
