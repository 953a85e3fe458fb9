"""The likelihood of counts of symbols. Its units are the symbols, each weighted by its count."""

from collections.abc import Hashable

import numpy as np

from umaxent_bench.estimation.model.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.kernels.sparse import multiply_left, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from .kernels import objective as maxent
from .program import ObservedProgram

# Multiply-adds that one Hessian may cost. Past this, or that many weights, only its diagonal is built.
_HESSIAN_WORK, _HESSIAN_WEIGHTS = 5e7, 500


def compiled_program(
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


class CountLikelihood(Likelihood):
    def __init__(self, data: ObservedProgram) -> None:
        self._data = data
        self._program = compiled_program(
            data, data.features, NO_VECTOR, data.ranges, np.zeros(len(data.ranges))
        )
        self._no_weights = np.zeros(len(data.ranges))

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        channel = tables.get(self._data.learned_table, self._data.channel)
        self._program = self._program._replace(channel=channel, offsets=reward)
        self._value = -self._program.evaluate(self._no_weights)[0]

    def log_likelihoods(self) -> Logs:
        with np.errstate(divide="ignore"):
            return Logs(np.log(self.symbol_probabilities()))

    def gradient(self, membership: Floats | None) -> Gradient:
        program = self._program
        in_tables: dict[Hashable, TableGradient] = {}
        if self._data.learned_table:
            channel = program.channel
            joint = program.distribution[row_of_entry(channel)] * channel.values
            ratios = program.frequencies / np.maximum(self.symbol_probabilities(), 1e-300)
            in_tables[self._data.learned_table] = TableGradient.of_counts(
                channel, joint * ratios[channel.columns]
            )
        return Gradient(self._value, program.expected - program.distribution, in_tables)

    def curvature(self) -> Floats:
        return self._program.distribution

    def weight_curvature(self) -> Floats:
        block, diagonal = self._program.curvature()
        return block if len(block) else diagonal

    def symbol_probabilities(self) -> Floats:
        return multiply_left(self._program.distribution, self._program.channel, len(self._data.symbols))
