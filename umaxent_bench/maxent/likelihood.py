"""Estimating a MaxEnt distribution from counts of symbols."""

from typing import Any, Literal

import numpy as np

from umaxent_bench.estimation.blocks import Gradients, WeightSlope
from umaxent_bench.estimation.estimation import Estimation, Report, Units, checked_settings, null_directions
from umaxent_bench.estimation.objective import Likelihood
from umaxent_bench.estimation.parameters import read_parameters
from umaxent_bench.estimation.table_gradient import TableGradient
from umaxent_bench.estimation.unknown import WEIGHTS, TableValues
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import (
    BRIEF_WORK,
    NEWTON,
    QUASI_NEWTON,
    Descent,
    Objective,
    descend,
    squarem,
)
from umaxent_bench.kernels.sparse import Rows, multiply, multiply_left, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from .distribution import Distribution
from .kernels import objective as maxent
from .program import ObservedProgram

# Multiply-adds that one Hessian may cost. Past this, or that many weights, only its diagonal is built.
_HESSIAN_WORK, _HESSIAN_WEIGHTS = 5e7, 500
_M_STEP_EVALUATIONS = 5


def _program(
    data: ObservedProgram, features: Floats, offsets: Floats, ranges: Floats, ridge: Floats
) -> maxent.Program:
    size, n_features = features.shape
    full = n_features <= _HESSIAN_WEIGHTS and size * n_features**2 <= _HESSIAN_WORK
    return maxent.Program(
        features,
        offsets,
        ranges,
        data.channel,
        data.frequencies,
        ridge,
        data.exact,
        full,
        np.empty(size),
        np.empty(size),
    )


class _CountLikelihood:
    def __init__(self, data: ObservedProgram) -> None:
        self._data = data
        self._plain = _program(data, data.features, NO_VECTOR, data.ranges, np.zeros(len(data.ranges)))

    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        frequencies = self._data.frequencies
        channel = tables.get(self._data.learned_table, self._data.channel)
        program = self._plain._replace(channel=channel)
        value, gradient = program.evaluate(tables[WEIGHTS])
        joint = program.distribution[row_of_entry(channel)] * channel.values
        probabilities = np.bincount(channel.columns, joint, len(frequencies))
        counts = joint * (frequencies / np.maximum(probabilities, 1e-300))[channel.columns]
        in_weights = WeightSlope(-gradient, program.curvature)
        return -value, {
            WEIGHTS: in_weights,
            self._data.learned_table: TableGradient.of_counts(channel, counts),
        }


class MaxEntEstimation(Estimation):
    """With a known channel the whole search is compiled. EM solves the same equation as the likelihood."""

    rounding = maxent.ROUNDING

    def __init__(
        self, data: ObservedProgram, prior_std: Any, fixed: Any, estimator: str, tol: float, max_iter: int
    ) -> None:
        self._data = data
        learned_tables = [data.learned_table] if data.learned_table else ()
        self.parameters = read_parameters(
            data.feature_names, data.ranges, data.n, prior_std, fixed, learned_tables
        )
        self.settings = checked_settings(estimator, tol, max_iter, prior_std, self.parameters)
        self.dimensions = None if data.exact else self.parameters.size

    def likelihood(self) -> Likelihood:
        return _CountLikelihood(self._data)

    def objective(self) -> Objective:
        if self.parameters.others:
            return super().objective()
        features = self._data.features
        offsets = NO_VECTOR
        weights = self.parameters.weights
        if weights.held is not None:
            features, offsets = (
                np.ascontiguousarray(features[:, weights.loose]),
                features @ np.nan_to_num(weights.held),
            )
        return _program(self._data, features, offsets, weights.ranges, weights.ridge)

    def model(self, tables: TableValues) -> Distribution:
        data = self._data
        scores = np.empty(len(self._data.features))
        maxent.fill_scores(data.features, NO_VECTOR, tables[WEIGHTS], scores)
        return Distribution(scores, tables.get(data.learned_table, data.channel), data.layout)

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        program: Any = self.objective()
        problem = self.watched(program, report)
        ranges = self.parameters.ranges
        if self.settings.estimator == "likelihood" or self._data.exact:
            memory = NEWTON if self._data.exact and program.full_hessian else QUASI_NEWTON
            return descend(problem, start, ranges, self.rounding, memory, tol, max_iter)
        # Compiled only if even the longest run is brief, since Ctrl-C cannot stop it.
        brief = problem.work() * _M_STEP_EVALUATIONS * max_iter <= 10 * BRIEF_WORK
        x, left, iterations, trail, _ = (squarem if brief else interpreted(squarem))(
            problem, start, ranges, tol, max_iter
        )
        return x, left, iterations, trail, program.evaluate(x)[0]

    def units(self) -> Units:
        raise ValueError("groups needs trajectories, and counts do not say which observation came from whom")

    def outer_products(self, x: Floats, free: Integers, of: Literal["steps", "units"]) -> Floats:
        return self._products(x, free, self._data.frequencies)

    def flat_directions(self, x: Floats, free: Integers) -> Floats:
        return null_directions(self._products(x, free, self._probabilities(x)), self.parameters.n)

    def information(self, x: Floats, free: Integers) -> Floats:
        if self.parameters.others:
            return super().information(x, free)
        data = self._data
        p, _ = self._distribution(x)
        posterior = p * multiply(data.channel, data.frequencies / np.maximum(self._probabilities(x), 1e-300))
        centred, prior = self._centred(p), self.parameters.weights.prior_information(x)
        hidden = data.n * (centred * (p - posterior)) @ centred.T
        return np.asarray(self._products(x, free, data.frequencies) + hidden + prior)

    def _products(self, x: Floats, free: Integers, seen: Floats) -> Floats:
        """Sum the outer products of the symbols' scores, which for the weights have a closed form."""
        p, channel = self._distribution(x)
        size = len(self._data.symbols)
        of_weights = [multiply_left(p * feature, channel, size) for feature in self._centred(p)]
        slopes = np.array(
            [*of_weights, *self.jacobian(lambda: self._probabilities, x, free[len(of_weights) :])]
        )
        slopes *= np.sqrt(self._data.n * seen) / np.maximum(self._probabilities(x), 1e-300)
        return slopes @ slopes.T

    def _distribution(self, x: Floats) -> tuple[Floats, Rows]:
        model = self.model(self.parameters.tables(x))
        assert model.channel is not None
        return model.probabilities(), model.channel

    def _probabilities(self, x: Floats) -> Floats:
        return multiply_left(*self._distribution(x), len(self._data.symbols))

    def _centred(self, p: Floats) -> Floats:
        """Return the (K, X) features of the weights that are learned, less their mean, in natural units."""
        centred = (self._data.features - p @ self._data.features) / self._data.ranges
        return np.ascontiguousarray(self.parameters.weights.coordinates(centred.T))
