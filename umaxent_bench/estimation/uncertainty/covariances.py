"""Covariances from a fit's information and scores: the inverse, and the sandwich (White, 1982)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..problem import Problem

# Three standard errors from its mode, a Gaussian's log density has fallen by 4.5 nats. A posterior that has
# fallen by less than `_LEAST_FALL` there is taken to have a long tail.
_STANDARD_ERRORS, _LEAST_FALL = 3.0, 2.75
_LARGE_RATIO = 1.5
_LEAST_FREEDOM, _AMPLE_FREEDOM = 2.0, 10.0  # With one degree, the interval would be six times as wide.


class Spread(NamedTuple):
    """A covariance in standardised units. Both arrays have a column for each free coordinate."""

    root: Floats  # The covariance is `root.T @ root`.
    unbounded: Floats  # Unit directions with no information, which it leaves out.


def inverse(information: Floats, flat: Floats) -> Spread:
    """`flat` has orthonormal rows along which the information is known to be 0."""
    basis = np.linalg.svd(flat)[2][len(flat) :] if len(flat) else np.eye(len(information))
    information = basis @ (information + information.T) @ basis.T / 2
    # Scaled to a unit diagonal first, since a rare entry's curvature can be tiny and still exact.
    sizes = np.sqrt(np.abs(information.diagonal())) + 1e-150
    curvatures, directions = np.linalg.eigh(information / sizes / sizes[:, None])
    directions = (directions.T / sizes) @ basis
    curved = curvatures > 0
    bad = directions[~curved] / np.linalg.norm(directions[~curved], axis=1, keepdims=True)
    return Spread(directions[curved] / np.sqrt(curvatures[curved])[:, None], np.vstack([flat, bad]))


class Sandwich(NamedTuple):
    """The sandwich, along directions in which it is a multiple of the Hessian's covariance."""

    ratios: Floats  # Of the variance of the total score to the information: 1 if the model is right.
    by_hessian: Spread  # Its root has a row for each ratio.

    @classmethod
    def of(cls, by_hessian: Spread, products: Floats) -> "Sandwich":
        """`products` is the covariance of the total score."""
        ratios, mixes = np.linalg.eigh(by_hessian.root @ products @ by_hessian.root.T)
        return cls(np.maximum(ratios, 0), by_hessian._replace(root=mixes.T @ by_hessian.root))

    def spread(self) -> Spread:
        return self.by_hessian._replace(root=np.sqrt(self.ratios)[:, None] * self.by_hessian.root)

    def excess(self) -> Floats:
        """Return the root of what it adds to the Hessian's covariance, where it adds anything."""
        return self._replace(ratios=np.maximum(self.ratios - 1, 0)).spread().root

    def guarded(self, least: float, scores_along: Callable[[Floats], tuple[Floats, Floats]]) -> "Sandwich":
        """Mend the directions in which too few units inform it. `scores_along` gives scores and weights.

        Where the ratio is under `least`, the units have not met the rare events, such as a U-turn, that the
        information expects, so the Hessian stands. Where a handful of outliers make it large, it has only as
        many degrees of freedom (Satterthwaite, 1946), and is widened to match Student's interval.
        """
        from scipy.special import stdtrit

        ratios = np.where(self.ratios < least, 1.0, self.ratios)
        large = np.flatnonzero(ratios > _LARGE_RATIO)
        if len(large):
            scores, weights = scores_along(self.by_hessian.root[large])
            freedom = (scores**2 @ weights) ** 2 / (scores**4 @ weights)
            widening = (stdtrit(np.maximum(freedom, _LEAST_FREEDOM), 0.975) / stdtrit(np.inf, 0.975)) ** 2
            ratios[large] += (ratios[large] - 1) * np.where(freedom < _AMPLE_FREEDOM, widening - 1, 0.0)
        return self._replace(ratios=ratios)


def levels_off(problem: Problem, x: Floats, root: Floats, directions: Floats) -> bool:
    """Say whether the posterior falls far more slowly than a Gaussian, as any one parameter moves either way.

    The other parameters follow it, by their covariance with it.
    """
    covariance = root.T @ root
    steps = _STANDARD_ERRORS * (covariance / np.sqrt(covariance.diagonal())[:, None]) @ directions
    value_at = problem.value_function()
    lowest = min(value_at(x + sign * step) for step in steps for sign in (1, -1))
    return problem.parameters.n * (lowest - value_at(x)) < _LEAST_FALL
