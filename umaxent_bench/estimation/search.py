"""Minimise from several starts, warn of a solution that cannot be trusted, and freeze the best."""

import math
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import reach

from .auto_prior import with_best_prior
from .estimation import Callback, Estimation, Report
from .parameters import is_auto
from .record import Record
from .solutions import Solution, solve_from
from .table_blocks import Function
from .unknown import TableValues

_MOST_REFINEMENTS = 30


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance, or the data do not bound its parameters.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=ub.ConvergenceWarning):
    ...     ub.fit_maxent([[0], [1]], [3, 7], prior_std=1, max_iter=1).converged
    False
    """


class Training(NamedTuple):
    """What the diagnostics need, beside the fitted model."""

    estimation: Estimation
    x: Floats
    tables: TableValues


def search(
    estimation: Estimation,
    start: Floats | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callback | None = None,
) -> tuple[Record, Any, Training]:
    """Solve from `start` and from `restarts` random points. Return the arguments of a `Fit`."""
    restarts, seed = arrays.whole_number("restarts", restarts, 0), arrays.whole_number("seed", seed, 0)
    if restarts:
        limits.check("restarts", restarts, limits.RESTARTS)
    report = None if callback is None else _numbering(callback)
    best = solve_from(estimation, estimation.first_point(seed) if start is None else start, report)
    if best.residual == math.inf:
        _refuse(estimation, best.x)
    if restarts:
        rng = np.random.default_rng(seed)
        for _ in range(restarts):
            other = solve_from(
                estimation, estimation.improved_start(estimation.parameters.scattered(rng)), report
            )
            # A tie, to within what the tolerance leaves open, goes to the earlier start.
            if (not other.converged, other.value + estimation.settings.tol / 10) < (
                not best.converged,
                best.value,
            ):
                best = other
    if (better := estimation.refined(best.x, best.converged)) is not None:
        estimation, best = _refined(better, best, report)
    if is_auto(estimation.settings.prior_std):
        estimation, best = with_best_prior(estimation, best, lambda again, x: solve_from(again, x, report))
    x = estimation.tidied(best.x)
    tables = estimation.parameters.tables(x)
    if trouble := estimation.warning(tables, best.converged) or _trouble(estimation, best):
        warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
    return _record(estimation, x, best), estimation.model(tables), Training(estimation, x, tables)


def _refined(
    estimation: Estimation, solution: Solution, report: Report | None
) -> tuple[Estimation, Solution]:
    """Solve again until the objective is good enough at its own solution."""
    for _ in range(_MOST_REFINEMENTS):
        again = solve_from(estimation, solution.x, report)
        solution = again._replace(iterations=solution.iterations + again.iterations)
        if solution.residual == math.inf:
            _refuse(estimation, solution.x)
        if (better := estimation.refined(solution.x, solution.converged)) is None:
            return estimation, solution
        estimation = better
    return estimation, solution._replace(converged=False)


def _numbering(callback: Callback) -> Report:
    numbers = count(1)
    return lambda left: callback(next(numbers), left)


def _refuse(estimation: Estimation, x: Floats) -> None:
    try:
        estimation.refuse(x)
    except arrays.DivergenceError as error:
        held = "" if estimation.parameters.weights.held is None else ", with those in fixed as they are"
        raise ValueError(f"no weights of these features are feasible{held}: {error}") from None


def _record(estimation: Estimation, x: Floats, solution: Solution) -> Record:
    parameters, weights = estimation.parameters, estimation.parameters.weights
    names = [weights.names()]
    n_free = weights.n_free
    learned = {}
    parametric = []
    for block in parameters.others:
        learned[block.name] = block.reported(x[parameters.blocks[block]])
        names.append(block.names())  # type: ignore[arg-type]
        n_free += block.n_free
        if isinstance(block, Function):
            parametric.append(block.name)
    return Record(
        arrays.read_only(weights.reported(x[: weights.size] if learned else x)),
        solution.converged,
        solution.iterations,
        solution.residual,
        estimation.log_likelihood(x, solution.value),
        estimation.settings.prior_std,
        n_free,
        parameters.n,
        names,
        () if weights.held is None else np.flatnonzero(~np.isnan(weights.held)).tolist(),
        learned,
        parametric,
    )


def _trouble(estimation: Estimation, solution: Solution) -> str | None:
    parameters, (_, tol, max_iter, prior_std) = estimation.parameters, estimation.settings
    lacks_prior = not isinstance(prior_std, (float, int)) and not parameters.weights.precision.all()
    if not solution.converged:
        advice = "raise max_iter" if solution.iterations >= max_iter else "rescale the features, or raise tol"
        advice += ", or set prior_std" if lacks_prior else ""
        if solution.iterations < max_iter and parameters.calls_a_function:
            advice += ". A Parametric may have met the edge of its range: let it take a log or a logit"
        return (
            f"the fit did not converge: its residual is {solution.residual:.3g} after {solution.iterations} "
            f"iterations, and tol is {tol:g}; {advice}"
        )
    if lacks_prior and _is_unbounded(estimation, solution):
        return "the data do not bound the weights: the fit keeps improving as they grow. Set prior_std"
    return None


def _is_unbounded(estimation: Estimation, solution: Solution) -> bool:
    """Near a finite solution, asking for more accuracy barely moves the weights. Here it does."""
    if solution.residual < 1e-13:
        return False
    size, ranges = estimation.parameters.weights.size, estimation.parameters.ranges
    weights = solution.x[:size]
    further = estimation.solve(solution.x, solution.residual * 1e-3, 50)[0][:size]
    return reach(further - weights, ranges) > 1 and reach(further, ranges) > max(reach(weights, ranges), 8)


def rival_solutions(estimation: Estimation, x: Floats, restarts: int, seed: int) -> Iterator[dict[str, Any]]:
    """Solve again from `x`, then from random points, and number the solutions."""
    parameters = estimation.parameters
    objective = estimation.objective()
    rng = np.random.default_rng(seed)

    def same(left: Floats, right: Floats) -> bool:
        if reach(left - right, parameters.ranges) < 0.05:
            return True
        # Points on one level valley floor are one solution; mirror images have a ridge between.
        values = [objective.evaluate(point)[0] for point in (left, (left + right) / 2, right)]
        return max(values) - min(values) < 100 * estimation.settings.tol

    distinct: list[Floats] = []
    for number in range(restarts + 1):
        solution = solve_from(
            estimation, estimation.improved_start(parameters.scattered(rng)) if number else x
        )
        which = None
        point = estimation.tidied(solution.x)
        if solution.converged:
            which = next((i for i, known in enumerate(distinct) if same(known, point)), len(distinct))
            if which == len(distinct):
                distinct.append(point)
        yield {
            "solution": which,
            "converged": solution.converged,
            "objective": -parameters.n * solution.value,
            "log_likelihood": estimation.log_likelihood(point, solution.value),
            "weights": parameters.weights.reported(point[: parameters.weights.size]),
        }
