"""Small dense algebra as loops, which compile far faster than array expressions."""

import math

import numpy as np

from .extensions.jit import in_place, kernel
from .extensions.lanes import lanes_of, splat, total
from .extensions.runs import ONES, RUN, add_run, load_run
from .types import Floats

# A block-diagonal matrix: dense over the first parameters, then diagonal over the rest.
Curvature = tuple[Floats, Floats]
SAME_VALUE = 1e-14  # A feature that varies by less than this share of its size differs by rounding alone.
_NARROW = 1 / 4
_LONG = 64


@in_place
def dot(x: Floats, y: Floats) -> float:
    """One running sum would wait on itself at each entry, so a long vector has many."""
    whole = 0 if len(x) < _LONG else len(x) - len(x) % (2 * RUN)
    first = second = splat(0.0, lanes_of(ONES))
    for k in range(0, whole, 2 * RUN):
        first = first + load_run(x, k) * load_run(y, k)
        second = second + load_run(x, k + RUN) * load_run(y, k + RUN)
    result = total(first + second)
    for k in range(np.uint64(whole), np.uint64(len(x))):
        result += x[k] * y[k]
    return result


@in_place
def add_multiple(x: Floats, step: float, direction: Floats) -> None:
    """`x += step * direction`."""
    whole = len(x) - len(x) % RUN
    for k in range(0, whole, RUN):
        add_run(x, k, step * load_run(direction, k))
    for k in range(np.uint64(whole), np.uint64(len(x))):
        x[k] += step * direction[k]


@kernel
def moved(x: Floats, step: float, direction: Floats) -> Floats:
    """Return `x + step * direction`."""
    out = np.empty(len(x))
    for k in range(len(x)):
        out[k] = x[k] + step * direction[k]
    return out


@in_place
def largest(x: Floats) -> float:
    """Return the largest absolute entry, or infinity if any is NaN."""
    peak = 0.0
    for k in range(len(x)):
        peak = math.inf if math.isnan(x[k]) else max(peak, abs(x[k]))
    return peak


@in_place
def reach(x: Floats, ranges: Floats) -> float:
    """Return the most by which one of the weights `x` can separate two log-probabilities."""
    peak = 0.0
    for k in range(len(x)):
        peak = max(peak, abs(x[k]) * ranges[k])
    return peak


@in_place
def residual(gradient: Floats, ranges: Floats, rounding: float) -> float:
    """Return the largest entry of the gradient, so measured that no feature's unit can end a fit.

    An entry counts as it stands, except per unit of its feature's range where that range is narrow,
    or where it is so wide that the entry is down to `rounding` in that unit.
    """
    peak = 0.0
    for k in range(len(gradient)):
        size = abs(gradient[k])
        if ranges[k] < _NARROW or size <= rounding * ranges[k]:
            size /= ranges[k]
        peak = math.inf if math.isnan(size) else max(peak, size)
    return peak


@in_place
def factorise(block: Floats, diagonal: Floats, ranges: Floats) -> None:
    """Replace the lower triangle of a curvature's block by its LDL' factors.

    A tiny ridge, in each feature's own units, keeps steps finite along flat directions.
    """
    for i in range(len(block)):
        for j in range(i):
            left = block[i, j]
            for k in range(j):
                left -= block[i, k] * block[j, k]
            block[i, j] = left
        for j in range(i):
            factor = block[i, j] / block[j, j]
            block[i, i] -= factor * block[i, j]
            block[i, j] = factor
        block[i, i] = max(block[i, i], 0.0) + 1e-11 * ranges[i] ** 2
    for i in range(len(diagonal)):
        diagonal[i] = max(diagonal[i], 0.0) + 1e-11 * ranges[len(block) + i] ** 2


@in_place
def solve(block: Floats, diagonal: Floats, vector: Floats, out: Floats) -> None:
    """Solve a system from the output of `factorise`. `out` may be `vector`."""
    size = len(block)
    for i in range(size):
        left = vector[i]
        for j in range(i):
            left -= block[i, j] * out[j]
        out[i] = left
    for i in range(size - 1, -1, -1):
        left = out[i] / block[i, i]
        for j in range(i + 1, size):
            left -= block[j, i] * out[j]
        out[i] = left
    for i in range(len(diagonal)):
        out[size + i] = vector[size + i] / diagonal[i]


@kernel
def looks_symmetric(trail: Floats, ranges: Floats, dimensions: int, end: Floats, end_ranges: Floats) -> bool:
    """Say whether a path from `trail[0]` bears the marks of a symmetry that it could not break.

    Those are: it never moved; two parameters of its `end` have the same size; or it stayed within fewer
    `dimensions` than its steps could have reached.
    """
    size = len(ranges)
    steps = len(trail) - 1
    sizes = np.empty(min(len(end), 2000))
    for k in range(len(sizes)):
        sizes[k] = abs(end[k]) * end_ranges[k]
        if sizes[k] < 1e-11:
            return True
        for j in range(k):
            if abs(sizes[k] - sizes[j]) < 1e-11 * sizes[k]:
                return True
    basis = np.empty((min(steps, size), size))
    rank = 0
    for step in range(1, steps + 1):
        if rank == len(basis):
            break
        for k in range(size):
            basis[rank, k] = (trail[step, k] - trail[0, k]) * ranges[k]
        whole = dot(basis[rank], basis[rank])
        for j in range(2 * rank):  # Twice over, since the steps are nearly parallel.
            add_multiple(basis[rank], -dot(basis[rank], basis[j % rank]), basis[j % rank])
        rest = dot(basis[rank], basis[rank])
        if rest > 1e-18 * whole:
            for k in range(size):
                basis[rank, k] /= math.sqrt(rest)
            rank += 1
    return steps == 0 or rank < min(max(steps - 1, 2), dimensions)


@in_place
def penalty_of(weights: Floats, ridge: Floats) -> float:
    """Return minus the log of a Gaussian prior, up to a constant."""
    penalty = 0.0
    for k in range(len(ridge)):
        penalty += ridge[k] * weights[k] * weights[k] / 2
    return penalty


@in_place
def penalise(weights: Floats, ridge: Floats, ascent: Floats, gradient: Floats) -> float:
    """Return a Gaussian prior's penalty, and fill `gradient` with its gradient less `ascent`."""
    for k in range(len(ridge)):
        gradient[k] = ridge[k] * weights[k] - ascent[k]
    return penalty_of(weights, ridge)
