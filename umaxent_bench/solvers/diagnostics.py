"""How far a fit can be trusted: its errors, what the data leave open, and rival solutions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..kernels.jit import Floats
from ..kernels.vectors import reach
from ..models import limits
from .estimation import Estimation

_STEP = 1e-5  # For central differences, in a weight's natural unit.
_JACOBIAN_CELLS = 5 * 10**7


def is_unbounded(estimation: Estimation, weights: Floats, residual: float) -> bool:
    """Near a finite solution, asking for more accuracy barely moves the weights. Here it does."""
    if residual < 1e-13:
        return False
    further = estimation.solve(weights, residual * 1e-3, 50)[0]
    size, moved = reach(weights, estimation.spread), reach(further - weights, estimation.spread)
    return moved > 1 and reach(further, estimation.spread) > max(size, 8)


def _jacobian(function: Callable[[Floats], Floats], weights: Floats, spread: Floats) -> Floats:
    """Differentiate in natural units; one row for each weight."""
    limits.check("the number of weights to diagnose", len(weights), limits.DIAGNOSED_WEIGHTS)
    nudges = np.diag(_STEP / spread)
    return np.array([function(weights + nudge) - function(weights - nudge) for nudge in nudges]) / (2 * _STEP)


def flat_directions(estimation: Estimation, weights: Floats) -> Floats:
    """Return orthonormal rows, in natural units, along which no prediction changes.

    The Hessian would not do: away from the unpenalised optimum it is curved even along these.
    """
    predict = estimation.predictions
    size, room = len(predict(weights)), _JACOBIAN_CELLS // len(weights)
    if size > room:  # Random signed sums of the predictions stay flat in the same directions.
        rng = np.random.default_rng(0)
        buckets, signs = rng.integers(room, size=size), rng.choice([-1.0, 1.0], size=size)

        def predict(weights: Floats) -> Floats:
            return np.bincount(buckets, signs * estimation.predictions(weights), room).astype(float)

    jacobian = _jacobian(predict, weights, estimation.spread)
    squares, directions = np.linalg.eigh(jacobian @ jacobian.T)
    flat: Floats = directions.T[squares <= 1e-12 * squares[-1] + 1e-18 * size]
    return flat


def is_undetermined(flat: Floats) -> Any:
    return np.linalg.norm(flat, axis=0) > 1e-4


def describe(estimation: Estimation, flat: Floats) -> str:
    total = len(estimation.names)
    if not len(flat):
        return f"The data determine {'the weight' if total == 1 else f'all {total} weights'}."
    loose = [str(name) for name, free in zip(estimation.names, is_undetermined(flat), strict=True) if free]
    listed = ", ".join(loose[:12]) + (f" and {len(loose) - 12} more" if len(loose) > 12 else "")
    text = (
        f"The data cannot determine {len(flat)} of the {total} directions in which the weights can "
        f"move. The weights affected: {listed}."
    )
    shift = estimation.spread / np.linalg.norm(estimation.spread)
    if total > 1 and np.linalg.norm(flat @ shift) > 1 - 1e-6:
        text += " Adding one constant to every weight changes nothing."
    chooser = "The prior" if estimation.settings.ridge else "The starting point"
    return f"{text} {chooser} alone sets the fit along {'it' if len(flat) == 1 else 'them'}."


def standard_errors(estimation: Estimation, weights: Floats, flat: Floats) -> Floats:
    """Invert the observed information, the prior's share included; `flat` directions are left out."""
    objective, spread = estimation.objective(), estimation.spread
    information = estimation.n * _jacobian(lambda w: objective.evaluate(w)[1] / spread, weights, spread)
    basis = np.linalg.svd(flat)[2][len(flat) :] if len(flat) else np.eye(len(weights))
    curvatures, directions = np.linalg.eigh(basis @ (information + information.T) @ basis.T / 2)
    directions = directions.T @ basis
    curved = curvatures > 0
    errors: Floats = np.sqrt((directions[curved] ** 2 / curvatures[curved, None]).sum(axis=0)) / spread
    errors[is_undetermined(np.vstack([flat, directions[~curved]]))] = np.inf
    return errors


def restarts(estimation: Estimation, weights: Floats, count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Solve again from `weights`, then from `count` random points, and number the solutions."""
    settings, spread, objective = estimation.settings, estimation.spread, estimation.objective()
    rng = np.random.default_rng(seed)

    def same(left: Floats, right: Floats) -> bool:
        if reach(left - right, spread) < 0.05:
            return True
        # Points on one level valley floor are one solution; mirror images have a ridge between.
        values = [objective.evaluate(point)[0] for point in (left, (left + right) / 2, right)]
        return max(values) - min(values) < 100 * settings.tol

    solutions: list[Floats] = []
    for number in range(count + 1):
        start = rng.normal(scale=2 / spread) if number else weights
        found, residual, _ = estimation.solve(start, settings.tol, settings.max_iter)
        solution = None
        if residual <= settings.tol:
            solution = next((i for i, known in enumerate(solutions) if same(known, found)), len(solutions))
            if solution == len(solutions):
                solutions.append(found)
        yield {
            "solution": solution,
            "converged": residual <= settings.tol,
            "objective": -estimation.n * objective.evaluate(found)[0],
            "log_likelihood": estimation.log_likelihood(found),
            "weights": found.copy(),
        }
