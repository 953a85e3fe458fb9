"""A fit to many tracks starts on a subsample, which tells it where to begin and how the objective curves.

The subsample's fit is the start, and the outer products of its scores (Berndt, Hall, Hall and Hausman, 1974)
precondition the search.
"""

from collections.abc import Callable, Sequence

import numpy as np

from umaxent_bench.estimation.derivatives import Derivatives, axes
from umaxent_bench.estimation.objective import Penalised
from umaxent_bench.estimation.pool import PooledLikelihood, TaskData
from umaxent_bench.estimation.problem import Problem
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Objective, SmallGradient, minimise
from umaxent_bench.kernels.types import NO_VECTOR, Floats
from umaxent_bench.kernels.vectors import Curvature

from ..model.mdp import MDP
from ..model.tracks import Part, Tracks

_MANY_TRACKS, _FEW_WEIGHTS = 8000, 30
_THINNING = 17
_TOL, _MAX_ITER = 2e-3, 30  # Closer would only fit the subsample's own noise.
_RANGE = 3.0  # In standardised units. Further from the subsample's fit, its curvature says little.
_BATCH_STEPS = 2 * 10**4


def suits_a_warm_start(problem: Problem, mdp: MDP, tracks: Tracks, max_iter: int) -> bool:
    """It is for a plain fit of a few weights to many tracks."""
    parameters = problem.parameters
    return bool(
        len(tracks) >= _MANY_TRACKS
        and len(problem.pool.tasks) == 1
        and 0 < parameters.size == parameters.weights.size <= _FEW_WEIGHTS <= max_iter
        # Otherwise the weights could drift along a direction that neither a prior nor the data fix.
        and (parameters.weights.precision.all() or problem.settings.dimensions == parameters.size)
        and tracks.offsets[-1]
        >= _MANY_TRACKS * (mdp.horizon or 10) / 2  # Planning is not the expensive part.
    )


def warm_started(
    problem: Problem,
    whole: Objective,
    part: Part,
    tasks_of: Callable[[Sequence[Part], float], list[TaskData]],
    derivatives: Callable[[Floats, Floats, Sequence[Part]], Derivatives],
) -> tuple[Objective, Floats]:
    """Return the `whole` objective with the subsample's curvature, and a better start than 0."""
    parameters = problem.parameters
    ranges = parameters.ranges
    zero = np.zeros(parameters.size)
    few = part.tracks.subsample(len(part.tracks) // _THINNING)
    pool = problem.pool._replace(
        tasks=tasks_of([part._replace(tracks=few)], few.total_weight), n=few.total_weight
    )
    objective = Penalised(PooledLikelihood(pool), parameters)
    rule = SmallGradient(ranges, 0.0, _TOL)
    x, left, *_ = interpreted(minimise)(objective, zero, ranges, rule, QUASI_NEWTON, _MAX_ITER)
    if not left <= _TOL:
        return whole, zero
    # The complete data's curvature is too steep wherever the noise hides much. The steps' scores are not.
    batches = [part._replace(tracks=some) for some in few.batches(_BATCH_STEPS)]
    products = derivatives(x, axes(parameters, np.arange(len(x))), batches).outer_products("steps")
    curvature = products * (np.outer(ranges, ranges) / few.total_weight) + np.diag(parameters.weights.ridge)
    return (_WithCurvature(whole, x, ranges, curvature), x) if np.isfinite(curvature).all() else (whole, zero)


class _WithCurvature:
    def __init__(self, whole: Objective, centre: Floats, ranges: Floats, curvature: Floats) -> None:
        self._whole = whole
        self._centre = centre
        self._ranges = ranges
        self._curvature = curvature
        self._latest = centre

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        self._latest = weights
        return self._whole.evaluate(weights)

    def curvature(self) -> Curvature:
        if np.abs((self._latest - self._centre) * self._ranges).max() > _RANGE:
            return self._whole.curvature()
        return self._curvature.copy(), NO_VECTOR
