"""Baselines that learn a policy, and no reward."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from umaxent_bench.agents.baselines.observed import Observed
from umaxent_bench.agents.baselines.totals import best_response
from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Floats

from .contract import TOL, Estimate, IRLProblem, require_horizon

_PLAIN_STEPS = 60


def cloning(problem: IRLProblem, pseudocount: float = 0.5, tol: float = TOL) -> Estimate:
    """Baum-Welch on one policy for all steps, with known moves, and `pseudocount` added to each action."""
    data = Observed(problem)
    policy, converged, iterations = data.baum_welch(arrays.positive_number("pseudocount", pseudocount), tol)
    return Estimate(policy=policy, converged=converged, iterations=iterations)


def projection(problem: IRLProblem, tol: float = 1e-3, max_iter: int = 2000) -> Estimate:
    """Abbeel and Ng's (2004) projection method, on OnePass's feature totals.

    It mixes optimal policies until the mixture's totals are within `tol` a step of the target, or
    can come no nearer by more than that. The mixture is its answer; it does not recover the reward.
    Projecting onto a line crawls near the end, so later steps project onto the hull of all that follow.
    """
    require_horizon(problem)
    mdp = problem.mdp
    target = Observed(problem).totals_under_uniform()[0]
    visits, totals = best_response(mdp, None)
    by_chance = visits
    slack = tol * (mdp.horizon or 1)
    iterations = 0
    converged = False
    corners = [(visits, totals)]
    while not converged and iterations < max_iter:
        weights = target - totals
        iterations = iterations + 1
        margin = math.sqrt(weights.dot(weights))
        corners.append(best_response(mdp, weights / (margin or 1.0)))
        converged = bool(margin <= slack or weights @ (corners[-1][1] - totals) <= slack * margin)
        shares = _nearest_mixture(np.array([own for _, own in corners]) - target)
        visits, totals = (_mixed(shares, part) for part in zip(*corners, strict=True))
        corners = [(visits, totals)] if iterations < _PLAIN_STEPS else list(compress(corners, shares > 0))
    # Where the mixture never goes, it acts as the uniform policy from which it began.
    visits = (visits + 1e-9 * by_chance).reshape(-1, *mdp.action_mask.shape) + 1e-100 * mdp.available
    return Estimate(
        policy=visits / visits.sum(axis=2, keepdims=True), converged=converged, iterations=iterations
    )


def _mixed(shares: Floats, tables: Sequence[Floats]) -> Floats:
    return np.asarray(np.tensordot(shares, np.array(tables), axes=1))


def _nearest_mixture(points: Floats) -> Floats:
    """Return the shares of the mixture of these points that is nearest to the origin."""
    from scipy.optimize import nnls

    if len(points) == 2:
        line = points[0] - points[1]
        second = min(max(points[0].dot(line) / (line.dot(line) or 1.0), 0.0), 1.0)
        return np.array([1 - second, second])
    system = np.vstack([points.T / (np.abs(points).max() or 1.0), np.ones(len(points))])
    shares = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(points))[0]
    return np.asarray(shares / shares.sum())
