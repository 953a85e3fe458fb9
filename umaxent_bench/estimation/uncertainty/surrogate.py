"""Learning a cheap approximation of a posterior from its gradients, by a Gaussian process.

It is fitted to the gradients that the warm-up meets (Rasmussen, 2003).
"""

import numpy as np

from umaxent_bench.kernels.surrogate import WIDTH, Surrogate
from umaxent_bench.kernels.types import Floats

_SPREAD = 3.0  # The kernel's squared length scale is this times the number of dimensions.
_TOLERANCE = 0.02


def surrogate_of(points: Floats, pulls: Floats) -> Surrogate:
    """Both are (M, D). With no points it is the standard normal."""
    count, size = points.shape

    def in_chunks(rows: Floats) -> Floats:
        padded = np.vstack([rows, np.zeros((-count % WIDTH, size))])
        return np.ascontiguousarray(padded.reshape(-1, WIDTH, size).swapaxes(1, 2)).reshape(-1, WIDTH)

    return Surrogate(in_chunks(points), in_chunks(pulls), _SPREAD * size)


def fitted_pulls(points: Floats, gradients: Floats, earlier: Floats, nugget: float, steps: int) -> Floats:
    """Match the energy's (M, D) gradients at M points, starting from the `earlier` pulls of the first few.

    The units make the energy nearly |z|² / 2. It takes at most `steps` of conjugate gradients.
    """
    spread = _SPREAD * points.shape[1]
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
    pulls[: len(earlier)] = earlier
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
    return pulls
