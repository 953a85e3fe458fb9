"""Solving  (I - discount M) x = right  for a Markov chain M, by BiCGSTAB (van der Vorst, 1992).

It suits a chain that mixes fast, whose factors would fill in.
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, kernel
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import add_multiple, dot


@in_place
def _apply(chain: Rows, discount: float, deflates: bool, vector: Floats, out: Floats) -> None:
    starts, columns, probabilities = chain
    mean = 0.0
    for s in range(len(vector) if deflates else 0):
        mean += vector[s]
    mean /= len(vector)
    for s in range(len(vector)):
        ahead = 0.0
        for j in entries_of(starts, s):
            ahead += probabilities[j] * vector[columns[j]]
        out[s] = vector[s] - discount * (ahead - mean)


@kernel
def bicgstab(
    chain: Rows, discount: float, deflates: bool, right: Floats, tolerance: float, most_steps: int
) -> tuple[Floats, float]:
    """Return the solution and the norm of its true residual. `right` has the norm 1.

    With `deflates`, the mean is taken out of each product with M, which removes its eigenvalue 1.
    """
    size = len(right)
    solution = np.zeros(size)
    residual = right.copy()
    direction = right.copy()
    # The usual shadow residual, `right` itself, breaks down when that is sparse.
    shadow = np.empty(size)
    for s in range(size):
        shadow[s] = right[s] + math.sin((s + 1.0) ** 2) / math.sqrt(size)
    product = np.empty(size)
    correction = np.empty(size)
    overlap = dot(shadow, residual)
    for _ in range(most_steps):
        _apply(chain, discount, deflates, direction, product)
        step = overlap / dot(shadow, product)
        add_multiple(solution, step, direction)
        add_multiple(residual, -step, product)
        if not dot(residual, residual) > tolerance**2:
            break
        _apply(chain, discount, deflates, residual, correction)
        damping = dot(correction, residual) / dot(correction, correction)
        add_multiple(solution, damping, residual)
        add_multiple(residual, -damping, correction)
        if not dot(residual, residual) > tolerance**2:
            break
        earlier, overlap = overlap, dot(shadow, residual)
        share = overlap / earlier * step / damping
        for s in range(size):
            direction[s] = residual[s] + share * (direction[s] - damping * product[s])
    _apply(chain, discount, deflates, solution, product)
    add_multiple(product, -1.0, right)
    return solution, math.sqrt(dot(product, product))
