"""What a fit minimises: any likelihood, with the priors and the chain rule of its blocks."""

import math

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import Curvature

from .parameters.blocks import Gradients, Point, joined
from .parameters.vector import Parameters
from .pool import PooledLikelihood

# This power of the damping gave the fewest evaluations on the networks of Shanghai and Borlänge.
_WEIGHTS_SOFTNESS = 1.5


class Penalised:
    """Minus the mean log-likelihood and the log priors, as a function of one vector."""

    def __init__(self, likelihood: PooledLikelihood, parameters: Parameters) -> None:
        self._likelihood = likelihood
        self._parameters = parameters
        self._blocks = list(parameters.blocks.items())
        self._terms = parameters.terms
        self._points: list[Point] = []  # This and the next are from where it was last evaluated.
        self._gradients: Gradients = {}

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        try:
            block, _ = self._blocks[0]
            if len(self._blocks) == 1:
                self._points = [point := block.at(x)]
                tables = point.tables
            else:
                self._points = [block.at(x[part]) for block, part in self._blocks]
                tables = {key: table for point in self._points for key, table in point.tables.items()}
            mean, self._gradients = self._likelihood.evaluate(tables)
        except OutOfRangeError:
            mean = -math.inf
        if not mean > -math.inf:
            return math.inf, np.full(len(x), np.nan)
        if len(self._blocks) == 1:
            penalty, gradient = block.descent(point, self._gradients)
            return penalty - mean, gradient
        value = -mean
        gradient = np.empty(len(x))
        for number, (block, part) in enumerate(self._blocks):
            penalty, gradient[part] = block.descent(self._points[number], self._gradients)
            value += penalty
        return value, gradient

    def value(self, x: Floats) -> float:
        """Return what `evaluate` does, without the gradient and any barrier."""
        try:
            mean = self._likelihood.value(self._parameters.tables(x))
        except OutOfRangeError:
            return math.inf
        return self._parameters.penalty(x) - mean if mean > -math.inf else math.inf

    def curvature(self) -> Curvature:
        pairs = zip(self._blocks, self._points, strict=True)
        parts = [block.curvature(point, self._gradients) for (block, _), point in pairs if block.size]
        if self._terms:
            self._soften(parts)
        return joined(parts)

    def _soften(self, parts: list[Curvature]) -> None:
        """Effects trade off against each other and the weights, and along such mixes only their prior curves.

        The search does best with the geometric mean of that and their own curvature.
        """
        least_share = 1.0
        for term, (_, diagonal) in zip(self._terms, parts[-len(self._terms) :], strict=True):
            of_data = diagonal - term.ridge
            np.sqrt(diagonal * term.ridge, out=diagonal)
            if (total := of_data.sum()) > 0:
                least_share = min(least_share, np.minimum(of_data, diagonal).sum() / total)
        if self._blocks[0][0].size:
            share = least_share**_WEIGHTS_SOFTNESS
            parts[0] = parts[0][0] * share, parts[0][1] * share
