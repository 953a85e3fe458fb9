"""The IRL baselines, written against the same contract as a user's method.

The controls assume the fugitive's symbols: one for each state, then "no ping".
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ..kernels.jit import Floats, Integers
from ..models.tracks import GAP, observed_tracks
from ..solvers.estimation import Settings, checked_settings
from ..solvers.irl import MAX_ITER, IRLFit, TargetEstimation, TrackEstimation, Variant, fit_irl
from ..solvers.objectives import ExpectationMaximisation
from ..solvers.smoothing import Smoother
from .contract import IRLProblem, Method, sees_truth

_TOL = 1e-6
_EPSILON = 1e-6


@sees_truth
def true_states(problem: IRLProblem, tol: float = _TOL) -> IRLFit:
    return _match_states(problem, problem.observations, tol)


def most_likely(problem: IRLProblem, reading: str = "named", tol: float = _TOL) -> IRLFit:
    return _match_states(problem, _read(problem, reading, drop_missed=False), tol)


def without_errors(problem: IRLProblem, reading: str = "named", tol: float = _TOL) -> IRLFit | Floats:
    states = _read(problem, reading, drop_missed=True)
    return _match_states(problem, states, tol) if np.any(states != GAP) else np.zeros(problem.mdp.n_features)


def hidden_data_em(
    problem: IRLProblem,
    reading: str = "named",
    epsilon: float = _EPSILON,
    causal: bool = True,
    tol: float = _TOL,
) -> IRLFit | Floats:
    """Noisy pings taken as exact can imply impossible moves, so the E-step allows rare jumps."""
    if not 0 < epsilon < 1:
        raise ValueError(f"epsilon must lie between 0 and 1, not {epsilon}")
    states = _read(problem, reading, drop_missed=True)
    if np.all(states == GAP):
        return np.zeros(problem.mdp.n_features)
    return _em(problem, states, None, tol, _variant(problem, causal, epsilon))


def uncertain_em(problem: IRLProblem, tol: float = _TOL) -> IRLFit:
    return _em(problem, problem.observations, problem.channel, tol, _variant(problem))


def uncertain_likelihood(problem: IRLProblem, tol: float = _TOL) -> IRLFit:
    return fit_irl(
        problem.mdp,
        problem.observations,
        problem.channel,
        actions=problem.actions,
        prior_std=problem.prior_std,
        tol=tol,
    )


def one_pass(problem: IRLProblem, tol: float = _TOL) -> IRLFit:
    """One E-step under the uniform policy, which zero weights give, and one M-step."""
    mdp, settings = problem.mdp, _settings(problem, tol)
    tracks = observed_tracks(mdp, problem.observations, problem.channel, None)
    em = ExpectationMaximisation(
        Smoother(mdp, tracks, padded=True), settings.ridge, own_starts=problem.own_starts
    )
    em.expect(np.zeros(mdp.n_features))
    return IRLFit._solving(
        TargetEstimation(mdp, em.dual.target, len(tracks), settings, Variant(), em.dual.start)
    )


@sees_truth
def noncausal_true_states(problem: IRLProblem, tol: float = _TOL) -> IRLFit:
    return _match_states(problem, problem.observations, tol, causal=False)


def _read(problem: IRLProblem, reading: str, drop_missed: bool) -> Integers:
    """Replace each ping by the state that it names, or by the state most likely to send it."""
    if reading not in ("named", "argmax"):
        raise ValueError(f"reading must be 'named' or 'argmax', not {reading!r}")
    assert problem.channel is not None
    meaning = problem.channel.argmax(axis=0)
    if reading == "named":
        meaning[:-1] = np.arange(problem.mdp.n_states)
    if drop_missed:
        meaning[-1] = GAP
    return np.asarray(meaning[problem.observations])


def _settings(problem: IRLProblem, tol: float) -> Settings:
    return checked_settings(len(problem.observations), problem.prior_std, "em", tol, MAX_ITER)


def _variant(problem: IRLProblem, causal: bool = True, leak: float = 0.0) -> Variant:
    if not causal and problem.mdp.discount != 1:
        raise ValueError("the non-causal model needs discount = 1")
    return Variant(causal, leak, problem.own_starts)


def _match_states(problem: IRLProblem, states: Integers, tol: float, causal: bool = True) -> IRLFit:
    """Match the mean features of the recorded steps, scaled up to a whole trajectory."""
    mdp, kept = problem.mdp, states != GAP
    discounts = mdp.discount ** np.arange(states.shape[1])
    visits = np.bincount(states[kept], np.broadcast_to(discounts, states.shape)[kept], mdp.n_states)
    target = visits * discounts.sum() / visits.sum()  # The features are indicators of the states.
    start = None
    if problem.own_starts and kept[:, 0].any():
        start = np.bincount(states[kept[:, 0], 0], minlength=mdp.n_states) / kept[:, 0].sum()
    variant = _variant(problem, causal)
    return IRLFit._solving(
        TargetEstimation(mdp, target, len(states), _settings(problem, tol), variant, start)
    )


def _em(
    problem: IRLProblem, observations: Integers, channel: Floats | None, tol: float, variant: Variant
) -> IRLFit:
    tracks = observed_tracks(problem.mdp, observations, channel, None)
    return IRLFit._solving(TrackEstimation(problem.mdp, tracks, _settings(problem, tol), variant))


CONTROLS = ("ML", "WOERR", "cHiddenDataEM")
ARGMAX = " (argmax)"
METHODS: Mapping[str, Method] = {
    "TRUE": true_states,
    "ML": most_likely,
    "WOERR": without_errors,
    "cHiddenDataEM": hidden_data_em,
    "uMaxCausalEntIRL": uncertain_em,
    "uMaxCausalEntIRL-MLE": uncertain_likelihood,
    "OnePass": one_pass,
    "ML (argmax)": partial(most_likely, reading="argmax"),
    "WOERR (argmax)": partial(without_errors, reading="argmax"),
    "cHiddenDataEM (argmax)": partial(hidden_data_em, reading="argmax"),
    "MaxEntIRL": noncausal_true_states,
    "HiddenDataEM": partial(hidden_data_em, causal=False),
}
