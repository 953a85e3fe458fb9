"""Choosing the prior's scale by the marginal likelihood, with MacKay's (1992) iteration."""

import copy
import math
from collections.abc import Callable

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats

from .estimation import Estimation
from .solutions import Solution

_BOUNDS = 1e-3, 1e3  # In the natural units of the widest and the narrowest feature.
_MOST_REFITS, _CLOSE = 30, 1e-4


def with_best_prior(
    estimation: Estimation, solution: Solution, solve: Callable[[Estimation, Floats], Solution]
) -> tuple[Estimation, Solution]:
    """Refit until the scale settles. A fit whose scale does not has not converged."""
    if not estimation.maximises_likelihood:
        raise ValueError("prior_std='auto' needs a likelihood: use fit_irl with estimator='likelihood'")
    limits.check("the number of parameters, for prior_std='auto',", len(solution.x), limits.DIAGNOSED_WEIGHTS)
    if not estimation.parameters.weights.size:
        return _with_scale(estimation, None), solution
    scale = estimation.parameters.weights.precision[0] ** -0.5
    low = 0.0
    high = math.inf
    for refit in range(_MOST_REFITS):
        wanted = _best_scale(estimation, solution.x, scale)
        if abs(math.log(wanted / scale)) < _CLOSE or high < low * (1 + _CLOSE):
            return _with_scale(estimation, scale), solution
        low, high = (scale, high) if wanted > scale else (low, scale)
        swings = not low < wanted < high or (refit > 5 and low > 0 and high < math.inf)
        scale = math.sqrt(low * high) if swings else wanted
        estimation = _with_scale(estimation, scale)
        again = solve(estimation, solution.x)
        solution = again._replace(iterations=solution.iterations + again.iterations)
    return estimation, solution._replace(converged=False)


def _with_scale(estimation: Estimation, scale: float | None) -> Estimation:
    other = copy.copy(estimation)
    other.settings = estimation.settings._replace(prior_std=scale and float(scale))
    if scale is not None:
        other.parameters = estimation.parameters.with_prior_std(scale)
    return other


def _best_scale(estimation: Estimation, x: Floats, scale: float) -> float:
    """Run the iteration to its end on the likelihood's quadratic model, which costs no evaluation."""
    weights, size = estimation.parameters.weights, estimation.parameters.weights.size
    information = estimation.information(x, estimation.parameters.free(x))
    if not np.isfinite(information).all():
        return scale
    information = (information + information.T) / 2
    across = information[:size, size:]
    own = (
        information[:size, :size]
        - across @ np.linalg.pinv(information[size:, size:], hermitian=True) @ across.T
    )
    curvatures, directions = np.linalg.eigh(own * weights.ranges * weights.ranges[:, None])
    curvatures = np.maximum(curvatures - scale**-2, 0)
    pulls = (curvatures + scale**-2) * (x[:size] @ directions)
    least, most = _BOUNDS[0] / weights.ranges.max(), _BOUNDS[1] / weights.ranges.min()
    # The model is trusted no further.
    least = max(least, scale / 30)
    most = min(most, scale * 30)
    for _ in range(1000):
        total = curvatures + scale**-2
        determined = max(np.sum(curvatures / total), 1e-300)  # K - trace(covariance) / scale²
        before = scale
        scale = min(max(math.sqrt(np.sum((pulls / total) ** 2) / determined), least), most)
        if abs(scale - before) < 1e-8 * scale:
            break
    return scale
