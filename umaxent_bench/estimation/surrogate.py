"""Learning a stand-in for a posterior from its gradients, by a Gaussian process."""

import numpy as np

from umaxent_bench.kernels.surrogate import Surrogate
from umaxent_bench.kernels.types import Floats

_SPREAD = 3.0  # The kernel's squared length, for each dimension.
_TOLERANCE = 0.02


def standard_normal(size: int) -> Surrogate:
    return Surrogate(np.empty((0, size)), np.empty((0, size)), _SPREAD * size)


def refitted(earlier: Surrogate, points: Floats, gradients: Floats, nugget: float, steps: int) -> Surrogate:
    """Match the energy's (M, D) gradients at M points, of which the first are the `earlier` ones.

    The units make the energy nearly |z|² / 2. It takes at most `steps` of conjugate gradients.
    """
    spread = earlier.spread
    scaled = points / spread
    squares = (points * scaled).sum(axis=1)
    nearness = np.exp(points @ scaled.T - (squares[:, None] + squares) / 2)
    with_nugget = nearness + nugget * np.eye(len(points))
    rough_inverse = np.linalg.inv(with_nugget + 0.01 * np.eye(len(points)))

    def gradients_from(pulls: Floats) -> Floats:
        along = scaled @ pulls.T
        along = nearness * (along - along.diagonal())
        return np.asarray(with_nugget @ pulls + along @ points - along.sum(axis=1, keepdims=True) * points)

    pulls = np.zeros(points.shape)
    pulls[: len(earlier.pulls)] = earlier.pulls
    target = spread * (gradients - points)
    error = target - gradients_from(pulls)
    enough = _TOLERANCE**2 * np.vdot(target, target)
    direction = np.zeros(points.shape)
    size = 1.0
    for _ in range(steps):
        if not np.vdot(error, error) > enough:
            break
        guess = rough_inverse @ error
        before, size = size, float(np.vdot(error, guess))
        direction = guess + size / before * direction
        change = gradients_from(direction)
        step = size / np.vdot(direction, change)
        pulls += step * direction
        error -= step * change
    return Surrogate(points, pulls, spread)
