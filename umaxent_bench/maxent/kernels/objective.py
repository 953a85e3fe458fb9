"""The objective of a MaxEnt program seen through a channel, and its EM step.

It is the negative log-likelihood of the symbols, whose gradient is the constraint of uncertain maximum
entropy (Bogert, Gui and Doshi, 2022). The M-step is a classic MaxEnt fit to the posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, kernel
from umaxent_bench.kernels.optimise import NEWTON, QUASI_NEWTON, SmallGradient, descend, evaluate, m_step_stop
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import SAME_VALUE, Curvature, dot, largest, residual

ROUNDING = 5e-15  # What rounding leaves of a residual, for features of range 1.


class Program(NamedTuple):
    """Minimises  -sum_w q(w) log m(w) + ridge . weights^2 / 2,  where m = p @ channel.

    With `exact` set, `frequencies` are over elements, and this is classic MaxEnt's convex dual.
    """

    features: Floats  # (X, K)
    offsets: Floats  # (X,), what fixed weights add to each log-probability; or empty
    ranges: Floats  # (K,)
    channel: Rows  # (X, symbols)
    frequencies: Floats
    ridge: Floats
    exact: bool | np.bool_
    full_hessian: bool
    distribution: Floats  # (X,), p where last evaluated
    expected: Floats  # (X,), the E-step's result where last evaluated

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        # Field by field: Numba counts references again to each array that a callee takes from a tuple.
        return _evaluate(
            weights,
            self.features,
            self.offsets,
            self.channel,
            self.frequencies,
            self.ridge,
            self.exact,
            self.distribution,
            self.expected,
        )

    def curvature(self) -> Curvature:
        return _covariance(self.features, self.distribution, self.ridge, self.full_hessian)

    def work(self) -> float:
        size, n_features = len(self.features), len(self.ranges)
        return size * (30.0 + n_features * (2 + self.full_hessian * n_features / 2)) + 2 * len(
            self.channel.values
        )

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        left = residual(evaluate(self, weights)[1], self.ranges, ROUNDING)
        dual = Program(
            self.features,
            self.offsets,
            self.ranges,
            self.channel,
            self.expected,
            self.ridge,
            np.bool_(True),  # A literal True is a type of its own, and would compile again.
            self.full_hessian,
            self.distribution,
            self.expected,
        )
        memory = NEWTON if self.full_hessian else QUASI_NEWTON
        tol, max_iter = m_step_stop(left, ROUNDING)
        rule = SmallGradient(self.ranges, ROUNDING, tol)
        return descend(dual, weights, self.ranges, rule, memory, max_iter)[0], left


@kernel
def _evaluate(
    weights: Floats,
    features: Floats,
    offsets: Floats,
    channel: Rows,
    frequencies: Floats,
    ridge: Floats,
    exact: bool | np.bool_,
    p: Floats,
    expected: Floats,
) -> tuple[float, Floats]:
    log_p = log_distribution(features, offsets, weights, p)
    if exact:
        value = -dot(frequencies, log_p)
        for x in range(len(p)):
            expected[x] = frequencies[x]
    else:
        value = -_expect(p, channel, frequencies, expected)
    gradient = np.zeros(len(weights))
    for x in range(len(p)):
        excess = p[x] - expected[x]
        for k in range(len(weights)):
            gradient[k] += excess * features[x, k]
    for k in range(len(weights)):
        value += ridge[k] * weights[k] * weights[k] / 2
        gradient[k] += ridge[k] * weights[k]
    return value, gradient


@kernel
def _expect(p: Floats, channel: Rows, frequencies: Floats, expected: Floats) -> float:
    """Fill `expected` with the E-step's result, and return the mean log-likelihood.

    The products are written out here and in `_evaluate`. The calls and temporary arrays of `multiply`
    and its kin would add about 5% to a small fit.
    """
    starts, symbols, probabilities = channel
    ratio = np.zeros(len(frequencies))
    log_likelihood = 0.0
    for x in range(len(p)):
        share = p[x]
        for j in range(starts[x], starts[x + 1]):
            ratio[symbols[j]] += share * probabilities[j]
    for symbol in range(len(ratio)):
        frequency = frequencies[symbol]
        if frequency > 0:
            log_likelihood += frequency * np.log(ratio[symbol])
        ratio[symbol] = frequency / ratio[symbol] if frequency > 0 else 0.0
    for x in range(len(p)):
        explained = 0.0
        for j in range(starts[x], starts[x + 1]):
            explained += probabilities[j] * ratio[symbols[j]]
        expected[x] = p[x] * explained
    return log_likelihood


@in_place
def fill_scores(features: Floats, offsets: Floats, weights: Floats, scores: Floats) -> float:
    """Fill `scores` with  offsets + features @ weights,  and return the largest. `offsets` may be empty."""
    peak = -math.inf
    for x in range(len(scores)):
        score = offsets[x] if len(offsets) else 0.0
        for k in range(len(weights)):
            score += features[x, k] * weights[k]
        scores[x] = score
        peak = max(peak, score)
    return peak


@kernel
def log_distribution(features: Floats, offsets: Floats, weights: Floats, distribution: Floats) -> Floats:
    """Return log p, where p(x) is proportional to exp(offsets[x] + weights . features[x]), and store p."""
    log_p = np.empty(len(features))
    peak = fill_scores(features, offsets, weights, log_p)
    total = 0.0
    for x in range(len(log_p)):
        distribution[x] = math.exp(log_p[x] - peak)
        total += distribution[x]
    log_total = math.log(total)
    for x in range(len(log_p)):
        distribution[x] /= total
        log_p[x] = log_p[x] - peak - log_total
    return log_p


@in_place
def centre(features: Floats, ranges: Floats) -> float:
    """Shift each feature in place to straddle 0, which leaves the model alone, and fill in its range.

    A constant feature gets the range 1. Return the largest, which is infinite if a feature is not finite.
    """
    for k in range(len(ranges)):
        low = math.inf
        high = -math.inf
        poison = 0.0
        for x in range(len(features)):
            low = min(low, features[x, k])
            high = max(high, features[x, k])
            poison += 0.0 * features[x, k]
        varies = high - low > SAME_VALUE * max(abs(low), abs(high))
        ranges[k] = (high - low if varies else 1.0) + poison
        for x in range(len(features)):
            features[x, k] = features[x, k] - (low + (high - low) / 2) if varies else 0.0
    return largest(ranges)


@kernel
def _covariance(features: Floats, distribution: Floats, ridge: Floats, full: bool) -> Curvature:
    size = features.shape[1]
    mean, offset = np.zeros(size), np.empty(size)
    for x in range(len(features)):
        for k in range(size):
            mean[k] += distribution[x] * features[x, k]
    rows = size if full else 0
    covariance = np.zeros((rows, rows))
    variances = np.zeros(size - rows)
    for x in range(len(features)):
        for k in range(size):
            offset[k] = features[x, k] - mean[k]
        for k in range(np.uint64(rows)):
            weighted = distribution[x] * offset[k]
            for j in range(k + np.uint64(1)):
                covariance[k, j] += weighted * offset[j]
        for k in range(len(variances)):
            variances[k] += distribution[x] * offset[k] * offset[k]
    for k in range(size):
        if full:
            covariance[k, k] += ridge[k]
        else:
            variances[k] += ridge[k]
    return covariance, variances


@in_place
def to_shares(counts: Floats) -> float:
    """Scale counts in place to sum to 1, and return their total; or -1, if one is negative."""
    total = 0.0
    for count in counts:
        if count < 0:
            return -1.0
        total += count
    for symbol in range(len(counts) if total else 0):
        counts[symbol] /= total
    return total
