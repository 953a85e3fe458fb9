"""What a fit minimises: any likelihood, with the priors and the chain rule of its blocks."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.kernels.types import NO_VECTOR, Floats
from umaxent_bench.kernels.vectors import Curvature

from .blocks import Gradients, Point
from .parameters import Parameters
from .unknown import TableValues


class Likelihood(Protocol):
    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        """Return the mean log-likelihood, and its slope in each table.

        Where the model does not exist, raise `OutOfRangeError`, and the search steps back.
        """


class Penalised:
    """Minus the mean log-likelihood and the log priors, as a function of one vector."""

    def __init__(self, likelihood: Likelihood, parameters: Parameters) -> None:
        self._likelihood = likelihood
        self._blocks = list(parameters.blocks.items())
        self._points: list[Point] = []  # This and the next are from where it was last evaluated.
        self._slopes: Gradients = {}

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        try:
            block, _ = self._blocks[0]
            if len(self._blocks) == 1:
                self._points = [point := block.at(x)]
                tables = point.tables
            else:
                self._points = [block.at(x[part]) for block, part in self._blocks]
                tables = {key: table for point in self._points for key, table in point.tables.items()}
            mean, self._slopes = self._likelihood.evaluate(tables)
        except OutOfRangeError:
            mean = -math.inf
        if not mean > -math.inf:
            return math.inf, np.full(len(x), np.nan)
        if len(self._blocks) == 1:
            penalty, gradient = block.descent(point, self._slopes)
            return penalty - mean, gradient
        value = -mean
        gradient = np.empty(len(x))
        for number, (block, part) in enumerate(self._blocks):
            penalty, gradient[part] = block.descent(self._points[number], self._slopes)
            value += penalty
        return value, gradient

    def curvature(self) -> Curvature:
        if len(self._blocks) == 1:
            return self._blocks[0][0].curvature(self._points[0], self._slopes)
        pairs = zip(self._blocks, self._points, strict=True)
        return joined([block.curvature(point, self._slopes) for (block, _), point in pairs if block.size])

    def work(self) -> float:
        return math.inf


def joined(parts: Sequence[Curvature]) -> Curvature:
    """Put curvatures along one diagonal. A dense part that comes after a diagonal one keeps only its own."""
    if len(parts) == 1:
        return parts[0]
    dense = next((i for i, (block, _) in enumerate(parts) if not len(block)), len(parts))
    size = sum(len(block) for block, _ in parts[:dense])
    first = 0
    blocks = np.zeros((size, size))
    for block, _ in parts[:dense]:
        blocks[first : first + len(block), first : first + len(block)] = block
        first += len(block)
    diagonals = [block.diagonal() if len(block) else diagonal for block, diagonal in parts[dense:]]
    return blocks, np.concatenate([NO_VECTOR, *diagonals])
