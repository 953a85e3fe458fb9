"""Baselines that change one assumption of `fit_irl`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import umaxent_bench as ub

from .contract import TOL, Estimate, IRLProblem
from .rebuilt import fitted, with_discount, with_features

_ROUGH_TOL = 1e-3
_ROUGH_NATS, _ROUGH_SHARE = 0.25, 1e-4  # Of the log-likelihood. A rough fit errs by less.


def bayesian(problem: IRLProblem, draws: int = 100, tol: float = TOL) -> Estimate:
    """After Ramachandran and Amir (2007): the posterior's mean, not its peak."""
    fit = fitted(problem, problem.mdp, tol=tol)
    drawn = fit.draws(draws, seed=int(problem.rng.integers(2**32)))
    weights = drawn[:, : len(fit.weights)].mean(axis=0)
    policy = ub.soft_policy(problem.mdp, weights)
    return Estimate(weights=weights, policy=policy, converged=fit.converged, iterations=fit.iterations)


def discounted(
    problem: IRLProblem, discounts: Sequence[float] = (0.9, 0.7, 0.5, 0.3), tol: float = TOL
) -> Estimate:
    """The expert may look less far ahead than the MDP says. Choose its discount by likelihood.

    Rough fits tell which discounts are worth a close one.
    """
    mdps = [problem.mdp, *(with_discount(problem.mdp, discount) for discount in discounts)]
    rough: list[ub.IRLFit] = []
    for mdp in mdps:
        rough.append(fitted(problem, mdp, tol=max(tol, _ROUGH_TOL), init=rough[-1] if rough else None))
    best_so_far = max(map(_score, rough))
    least = best_so_far - max(_ROUGH_NATS, _ROUGH_SHARE * abs(best_so_far))
    close = [
        fitted(problem, mdp, tol=tol, init=fit)
        for mdp, fit in zip(mdps, rough, strict=True)
        if _score(fit) >= least
    ]
    best = max(close, key=_score)
    iterations = sum(fit.iterations for fit in (*rough, *close))
    return Estimate(weights=best.weights, policy=best.policy, converged=best.converged, iterations=iterations)


def _score(fit: ub.IRLFit) -> float:
    assert fit.log_likelihood is not None
    return fit.log_likelihood


def mixture(problem: IRLProblem, tol: float = 1e-5) -> Estimate:
    """Some tracks may follow another reward. Choose one kind or two by BIC, and answer with the larger."""
    data = (problem.mdp, problem.observations, problem.channel)
    seed = int(problem.rng.integers(2**32))
    one = fitted(problem, problem.mdp, tol=tol)
    two = ub.fit_mixture(
        *data, kinds=2, actions=problem.actions, prior_std=problem.prior_std, tol=tol, seed=seed
    )
    assert one.bic is not None
    assert two.bic is not None
    best, weights = (two, two.weights[0]) if two.bic < one.bic else (one, one.weights)
    policy = ub.soft_policy(problem.mdp, weights)
    iterations = one.iterations + two.iterations
    return Estimate(weights=weights, policy=policy, converged=best.converged, iterations=iterations)


def tabular(problem: IRLProblem, tol: float = TOL) -> Estimate:
    """One weight for each state. It ignores the features, so of a new map it knows nothing."""
    fit = fitted(problem, with_features(problem.mdp, None), tol=tol)
    given = problem.mdp.features
    rows_a_state = 1 if given is None else given.shape[0] // problem.mdp.n_states
    return Estimate(
        reward=fit.reward,
        policy=fit.policy,
        reward_of=lambda features: (
            fit.weights if features is None else np.zeros(features.shape[0] // rows_a_state)
        ),
        converged=fit.converged,
        iterations=fit.iterations,
    )
