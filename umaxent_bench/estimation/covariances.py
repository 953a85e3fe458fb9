"""Covariances from a fit's information and scores: the inverse, and the sandwich (White, 1982)."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats

from .problem import Problem

# So many standard errors from a Gaussian's peak, its log density has fallen by 4.5 nats. A fall of less than
# the second number is the mark of a long tail.
_STANDARD_ERRORS, _LEAST_FALL = 3.0, 2.75


class Spread(NamedTuple):
    """A covariance in natural units. Both arrays have a column for each free coordinate."""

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


def sandwich(by_hessian: Spread, products: Floats, least: float = 0.0) -> Spread:
    """`products` is the covariance of the total score, which equals the information if the model is right.

    Along a direction in which it is under `least` times that, the Hessian's variance is kept. Such scores
    have not met the rare events, such as a U-turn, that the information expects.
    """
    ratios, directions = _against_the_information(by_hessian, products)
    return by_hessian._replace(root=np.sqrt(np.where(ratios < least, 1.0, ratios))[:, None] * directions)


def excess_of_sandwich(by_hessian: Spread, products: Floats) -> Floats:
    """Return the root of what the sandwich adds to the Hessian's covariance, where it adds anything."""
    ratios, directions = _against_the_information(by_hessian, products)
    return np.asarray(np.sqrt(np.maximum(ratios - 1, 0))[:, None] * directions)


def _against_the_information(by_hessian: Spread, products: Floats) -> tuple[Floats, Floats]:
    """Return the generalised eigenvalues, and eigenvectors that are again a root of the inverse."""
    ratios, mixes = np.linalg.eigh(by_hessian.root @ products @ by_hessian.root.T)
    return np.maximum(ratios, 0), mixes.T @ by_hessian.root


def levels_off(problem: Problem, x: Floats, root: Floats, directions: Floats) -> bool:
    """Say whether the posterior falls far more slowly than a Gaussian, as any one parameter moves either way.

    The other parameters follow it, by their covariance with it.
    """
    covariance = root.T @ root
    steps = _STANDARD_ERRORS * (covariance / np.sqrt(covariance.diagonal())[:, None]) @ directions
    value_at = problem.value_function()
    lowest = min(value_at(x + sign * step) for step in steps for sign in (1, -1))
    return problem.parameters.n * (lowest - value_at(x)) < _LEAST_FALL
