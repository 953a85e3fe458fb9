"""In the manner of GPIRL (Levine, Popović and Koltun, 2011): a linear reward, plus a Gaussian process."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from umaxent_bench.kernels.types import Floats

from .contract import TOL, Estimate, IRLProblem
from .rebuilt import FeatureRows, fitted, with_features

_MOST_ANCHORS = 500


def kernel(problem: IRLProblem, width: float = 0.5, rank: int = 64, tol: float = TOL) -> Estimate:
    """The process has a squared-exponential kernel, of `width` times the median distance between features.

    Its `rank` leading eigenfunctions become further features, so the fit is a linear one. Unlike GPIRL's,
    the kernel is not learned.
    """
    rows = FeatureRows(problem.mdp)
    scale = np.where(np.ptp(rows.own, axis=0) > 0, np.ptp(rows.own, axis=0), 1)
    anchors = problem.rng.permutation(np.unique(rows.own / scale, axis=0))[:_MOST_ANCHORS]
    length = width * np.median(pdist(anchors)) if len(anchors) > 1 else 1.0

    def likeness(scaled: Floats) -> Floats:
        return np.asarray(np.exp(-cdist(scaled, anchors, "sqeuclidean") / (2 * length**2)))

    sizes, directions = np.linalg.eigh(likeness(anchors))
    kept = np.flatnonzero(sizes > 1e-8 * sizes[-1])[-rank:]

    def expanded(features: Floats) -> Floats:
        smooth = likeness(features / scale) @ directions[:, kept] / np.sqrt(sizes[kept])
        return rows.shaped(np.hstack([features, smooth]))

    fit = fitted(problem, with_features(problem.mdp, expanded(rows.own)), tol=tol)
    return Estimate(
        reward=fit.reward,
        policy=fit.policy,
        reward_of=lambda features: expanded(rows.of(features)) @ fit.weights,
        converged=fit.converged,
        iterations=fit.iterations,
    )
