"""Learning a stand-in for a posterior from its gradients, by a Gaussian process."""

import numpy as np

from umaxent_bench.kernels.surrogate import Surrogate
from umaxent_bench.kernels.types import Floats

_SPREAD = 4.0  # The kernel's squared length, for each dimension.
_NUGGET = 1e-4
_STEPS = 60


def fit_surrogate(points: Floats, gradients: Floats) -> Surrogate:
    """Match the energy's (M, D) gradients at M points, in units that make it nearly |z|² / 2."""
    from scipy.sparse.linalg import LinearOperator, cg

    count, size = points.shape
    spread = _SPREAD * size
    squares = (points**2).sum(axis=1)
    nearness = np.exp((points @ points.T - (squares[:, None] + squares) / 2) / spread)
    rough_inverse = np.linalg.inv(nearness + 100 * _NUGGET * np.eye(count))

    def gradients_from(flat: Floats) -> Floats:
        pulls = flat.reshape(count, size)
        along = nearness * (points @ pulls.T - (points * pulls).sum(axis=1))
        bend = (along.sum(axis=1)[:, None] * points - along @ points) / spread
        return np.asarray((nearness @ pulls - bend + _NUGGET * pulls) / spread).ravel()

    shape = (points.size,) * 2
    system = LinearOperator(shape, gradients_from, dtype=float)
    rough = LinearOperator(
        shape, lambda flat: (rough_inverse @ flat.reshape(count, size)).ravel(), dtype=float
    )
    pulls, _ = cg(system, (gradients - points).ravel(), M=rough, maxiter=_STEPS, rtol=0.01)
    return Surrogate(points, pulls.reshape(count, size), spread)
