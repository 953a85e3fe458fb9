"""Small dense algebra as loops, which compile far faster than array expressions."""

import math

import numpy as np

from .jit import Floats, kernel


@kernel
def dot(x: Floats, y: Floats) -> float:
    total = 0.0
    for k in range(len(x)):
        total += x[k] * y[k]
    return total


@kernel
def moved(x: Floats, step: float, direction: Floats) -> Floats:
    """Return `x + step * direction`."""
    out = np.empty(len(x))
    for k in range(len(x)):
        out[k] = x[k] + step * direction[k]
    return out


@kernel
def largest(x: Floats) -> float:
    """Return the largest absolute entry, or infinity if any is NaN."""
    peak = 0.0
    for k in range(len(x)):
        peak = math.inf if math.isnan(x[k]) else max(peak, abs(x[k]))
    return peak


@kernel
def reach(x: Floats, spread: Floats) -> float:
    """Return the most by which one of the weights `x` can separate two log-probabilities."""
    peak = 0.0
    for k in range(len(x)):
        peak = max(peak, abs(x[k]) * spread[k])
    return peak


@kernel
def factorise(matrix: Floats, spread: Floats) -> None:
    """Replace a lower triangle by its LDL' factors. A (1, K) matrix stands for a diagonal.

    A tiny ridge, in each feature's own units, keeps steps finite along flat directions.
    """
    size = len(spread)
    for i in range(size):
        ridge = 1e-11 * spread[i] ** 2
        if len(matrix) < size:
            matrix[0, i] = max(matrix[0, i], 0.0) + ridge
            continue
        for j in range(i):
            for k in range(j):
                matrix[i, j] -= matrix[i, k] * matrix[j, k]
        for j in range(i):
            factor = matrix[i, j] / matrix[j, j]
            matrix[i, i] -= factor * matrix[i, j]
            matrix[i, j] = factor
        matrix[i, i] = max(matrix[i, i], 0.0) + ridge


@kernel
def solve(factors: Floats, vector: Floats) -> Floats:
    """Solve a system from the output of `factorise`."""
    size = len(vector)
    out = np.empty(size)
    if len(factors) < size:
        for i in range(size):
            out[i] = vector[i] / factors[0, i]
        return out
    for i in range(size):
        total = vector[i]
        for j in range(i):
            total -= factors[i, j] * out[j]
        out[i] = total
    for i in range(size - 1, -1, -1):
        total = out[i] / factors[i, i]
        for j in range(i + 1, size):
            total -= factors[j, i] * out[j]
        out[i] = total
    return out
