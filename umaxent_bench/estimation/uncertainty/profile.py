"""Letting the parameters that a fit does not report, such as the terms', follow those that it does.

The result is the information of the profile likelihood, which is a Schur complement of the whole Hessian.
With many terms it is found by conjugate gradients.
"""

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.kernels.vectors import dot

from ..derivatives import axes
from ..hessian import Hessian, movable
from ..problem import Problem

_PRODUCTS_A_SOLVE = 50  # This rough count decides whether building the whole Hessian is cheaper.
_MOST_PRODUCTS, _ERROR = 1000, 1e-5


def profile_directions(problem: Problem, x: Floats, kept: Integers) -> Floats:
    """Return a direction for each kept coordinate, along which the other parameters stay at their best.

    The information along these is that about the kept ones, with the others unknown.
    """
    parameters = problem.parameters
    limits.check("the reported parameters times all of them", len(kept) * parameters.size, limits.CELLS)
    directions = axes(parameters, kept)
    following = movable(problem, x)
    following[kept] = False
    others = np.flatnonzero(following)
    if not len(others) or not len(kept):
        return directions
    if len(others) <= min(_PRODUCTS_A_SOLVE * len(kept), limits.DIAGNOSED_WEIGHTS):
        whole = axes(parameters, np.concatenate([kept, others]))
        information = problem.derivatives(x, whole).information()
        if not np.isfinite(information).all():
            return directions * np.nan
        rows = (information + information.T)[len(kept) :] / 2
        sizes = np.sqrt(np.abs(rows[:, len(kept) :].diagonal()))[:, None] + 1e-150
        responses = np.linalg.lstsq(
            rows[:, len(kept) :] / sizes / sizes.T, rows[:, : len(kept)] / sizes, 1e-12
        )[0]
        return np.asarray(directions - (responses / sizes).T @ whole[len(kept) :])
    hessian = Hessian(problem, problem.objective(), x, following, central=True)
    for direction in directions:
        product = hessian.times(direction)
        alone = dot(direction, product)

        def is_enough(explained: float, lately: float, alone: float = alone) -> bool:
            return lately < _ERROR * max(alone - explained, 1e-8 * abs(alone))

        response = hessian.solve(product, None, is_enough, _MOST_PRODUCTS)
        direction -= response.solution if response.converged else np.nan
    return directions
