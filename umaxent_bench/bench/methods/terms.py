"""The linear reward with terms, whose scales the fit chooses."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

import umaxent_bench as ub
from umaxent_bench.core.inputs import Sparse
from umaxent_bench.kernels.types import Floats

from .contract import Estimate, IRLProblem
from .rebuilt import FeatureRows, fitted, with_features

_MOST_STATES, _MOST_FEATURES = 1000, 100  # Past these, the smooth function takes every feature.
_RELEVANT = 0.15  # Of the most relevant feature's inverse squared length.


def terms(problem: IRLProblem, tol: float = 1e-5) -> Estimate | ub.IRLFit:
    """Add an effect for each state, and a smooth function of those features that seem to matter."""
    mdp = problem.mdp
    if mdp.features is None:  # The weights are then the states' effects.
        return fitted(problem, mdp, prior_std="auto", tol=tol)
    rows = FeatureRows(mdp).own
    relevant: list[int] = []
    if len(rows) == mdp.n_states <= _MOST_STATES and rows.shape[1] <= _MOST_FEATURES:
        table = fitted(problem, with_features(mdp, None), prior_std=1.0, tol=1e-3).weights
        relevant = relevant_features(rows, table)
    both = {"smooth": ub.Smooth(*relevant), "state": ub.Effects(np.arange(mdp.n_states))}
    fit = fitted(problem, mdp, prior_std="auto", terms=both, tol=tol)
    rows_a_state = mdp.features.shape[0] // mdp.n_states

    def reward_of(features: Floats | Sparse) -> Floats:
        size = features.shape[0] // rows_a_state
        still = [sparse.eye_array(size, format="csr")] * mdp.n_actions  # A reward needs no moves.
        elsewhere = ub.MDP(still, np.full(size, 1 / size), features, horizon=1)
        return np.asarray(fit.on(elsewhere, still[0], labels={"state": None}).reward)

    return Estimate(
        reward=fit.reward,
        policy=fit.policy,
        reward_of=reward_of,
        converged=fit.converged,
        iterations=fit.iterations,
    )


terms.chooses_its_prior = True  # type: ignore[attr-defined]


def relevant_features(rows: Floats, values: Floats) -> list[int]:
    """Regress the values on the rows by a Gaussian process with a length for each feature; keep the short."""
    count = rows.shape[1]
    scaled = rows / np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
    gaps = ((scaled[:, None] - scaled) ** 2).reshape(-1, count)
    target = (values - values.mean()) / (values.std() or 1.0)
    identity = np.eye(len(rows))

    def surprise(x: Floats) -> tuple[float, Floats]:
        """Minus the log evidence, at the inverse squared lengths and the variances of signal and noise."""
        likeness = np.exp(-gaps @ x[:count]).reshape(identity.shape)
        factor = cho_factor(x[-2] * likeness + x[-1] * identity)
        inverse = cho_solve(factor, identity)
        pull = inverse @ target
        slope = (inverse - np.outer(pull, pull)) / 2
        in_signal = slope * likeness
        gradient = np.append(-x[-2] * in_signal.ravel() @ gaps, [in_signal.sum(), slope.trace()])
        return pull @ target / 2 + np.log(factor[0].diagonal()).sum(), gradient

    start = np.append(np.full(count, 2 / count), [0.5, 0.5])
    bounds = [(0, 2)] * count + [(0.01, 10), (0.01, 2)]
    best = minimize(surprise, start, jac=True, bounds=bounds, options={"maxiter": 40, "ftol": 1e-4}).x[:count]
    return np.flatnonzero(best > _RELEVANT * best.max()).tolist()
