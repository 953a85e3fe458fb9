"""Classic, latent and uncertain maximum entropy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels import maxent
from ..kernels.extensions.jit import interpreted
from ..kernels.optimise import BRIEF_WORK, NEWTON, QUASI_NEWTON, Objective, Solution, descend, squarem
from ..kernels.sparse import Rows, multiply, multiply_left, row_of_entry
from ..kernels.types import Floats, Integers
from ..kernels.vectors import Curvature
from ..models import arrays
from ..models.probabilities import Layout
from ..models.program import ObservedProgram, observed_program
from ..models.unknown import Filling, precisions
from .estimation import MAX_ITER, Callback, Estimation, Report, Scores, checked_settings
from .evidence import Slope
from .fit import Fit, starting_point
from .parameters import Parameters, Penalised
from .search import best_solution

# Multiply-adds that one Hessian may cost. Past this, or that many weights, only its diagonal is built.
_HESSIAN_WORK, _HESSIAN_WEIGHTS = 5e7, 500
_M_STEP_EVALUATIONS = 5


def _program(data: ObservedProgram, channel: Rows, ridge: Floats) -> maxent.Program:
    size, n_features = data.features.shape
    full = n_features <= _HESSIAN_WEIGHTS and size * n_features**2 <= _HESSIAN_WORK
    return maxent.Program(
        data.features,
        data.spread,
        channel,
        data.frequencies,
        ridge,
        data.exact,
        full,
        np.empty(size),
        np.empty(size),
    )


class _Counts:
    """The data term of a program whose channel is learned."""

    def __init__(self, data: ObservedProgram) -> None:
        self._data, self._latest = data, _program(data, data.channel, np.zeros(len(data.spread)))

    def evaluate(self, weights: Floats, tables: Filling) -> tuple[float, Floats, Mapping[Any, Slope]]:
        ((given, channel),) = tables.items()
        frequencies, self._latest = self._data.frequencies, self._latest._replace(channel=channel)
        value, gradient = self._latest.evaluate(weights)
        joint = self._latest.distribution[row_of_entry(channel)] * channel.values
        chances = np.bincount(channel.columns, joint, len(frequencies))
        counts = joint * (frequencies / np.maximum(chances, 1e-300))[channel.columns]
        return -value, -gradient, {given: Slope.of_counts(channel, counts)}

    def curvature(self, ridge: Floats) -> Curvature:
        return self._latest._replace(ridge=ridge).curvature()


class _MaxEntEstimation(Estimation):
    maximises_likelihood = True  # Here EM solves the same equation.
    rounding = maxent.ROUNDING

    def __init__(
        self, data: ObservedProgram, prior_std: Any, estimator: str, tol: float, max_iter: int
    ) -> None:
        precision = precisions(prior_std, data.feature_names, "features")
        self.data = data
        self.parameters = Parameters(
            data.feature_names, data.spread, precision, data.n, [data.slot] if data.slot else ()
        )
        self.settings = checked_settings(estimator, tol, max_iter, self.parameters)
        self.dimensions = None if data.exact else self.parameters.size

    def objective(self) -> Objective:
        if self.parameters.maps:
            return Penalised(_Counts(self.data), self.parameters)
        return _program(self.data, self.data.channel, self.parameters.ridge)

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Solution:
        program: Any = self.objective()
        problem, spread = self.watched(program, report), self.parameters.spread
        if self.settings.estimator == "likelihood" or self.data.exact:
            memory = NEWTON if self.data.exact and program.full_hessian else QUASI_NEWTON
            return descend(problem, start, spread, self.rounding, memory, tol, max_iter)
        # Compiled only if even the longest run is brief, since Ctrl-C cannot stop it.
        brief = problem.work() * _M_STEP_EVALUATIONS * max_iter <= 10 * BRIEF_WORK
        return (squarem if brief else interpreted(squarem))(problem, start, spread, tol, max_iter)

    def log_likelihood(self, x: Floats) -> float:
        weights = x[: self.parameters.n_weights]
        return -self.data.n * float(_program(self.data, self.channel(x), 0 * weights).evaluate(weights)[0])

    def channel(self, x: Floats) -> Rows:
        channel: Rows = next(iter(self.parameters.tables(x).values()), self.data.channel)
        return channel

    def log_distribution(self, x: Floats) -> Floats:
        features = self.data.features
        return maxent.log_distribution(features, x[: self.parameters.n_weights], np.empty(len(features)))

    def outer_products(self, x: Floats, free: Integers, scores: Scores) -> Floats:
        chances, slopes = self._chances(x), self._slopes(x, free)
        seen = chances if scores == "expected" else self.data.frequencies
        slopes *= np.sqrt(self.data.n * seen) / np.maximum(chances, 1e-300)
        return slopes @ slopes.T

    def information(self, x: Floats, free: Integers) -> Floats:
        if self.parameters.maps:
            return super().information(x, free)
        data, p, centred = self.data, np.exp(self.log_distribution(x)), self._centred(x)
        posterior = p * multiply(data.channel, data.frequencies / np.maximum(self._chances(x), 1e-300))
        prior = np.diag(self.parameters.precision / data.spread**2)
        return np.asarray(
            self.outer_products(x, free, "steps") + data.n * (centred * (p - posterior)) @ centred.T + prior
        )

    def _chances(self, x: Floats) -> Floats:
        return multiply_left(np.exp(self.log_distribution(x)), self.channel(x), len(self.data.symbols))

    def _centred(self, x: Floats) -> Floats:
        """Return the (K, X) features less their mean, in natural units."""
        features = self.data.features
        return np.ascontiguousarray(
            ((features - np.exp(self.log_distribution(x)) @ features) / self.data.spread).T
        )

    def _slopes(self, x: Floats, free: Integers) -> Floats:
        """Return the Jacobian of the symbols' chances, which for the weights has a closed form."""
        p, channel, size = np.exp(self.log_distribution(x)), self.channel(x), len(self.data.symbols)
        of_weights = [multiply_left(p * feature, channel, size) for feature in self._centred(x)]
        return np.array([*of_weights, *self.jacobian(lambda: self._chances, x, free[len(of_weights) :])])


@dataclass(frozen=True, eq=False, repr=False)
class MaxEntFit(Fit):
    """What `fit_maxent` returns."""

    @cached_property
    def distribution(self) -> Floats:
        """(X,) fitted probabilities, in the order of the rows of `features`."""
        distribution: Floats = arrays.read_only(np.exp(self._log_distribution))
        return distribution

    @property
    def channel(self) -> Any:
        """The channel as a plain table, learned if it was unknown; or None."""
        rows, layout = self._channel
        return None if layout is None else layout.present(rows)

    @cached_property
    def _channel(self) -> tuple[Rows, Layout | None]:
        assert isinstance(self._estimation, _MaxEntEstimation)
        return self._estimation.channel(self._x), self._estimation.data.layout

    @cached_property
    def _log_distribution(self) -> Floats:
        assert isinstance(self._estimation, _MaxEntEstimation)
        return self._estimation.log_distribution(self._x)


def log_distribution_of(fit: MaxEntFit) -> Floats:
    """Return the log of `fit.distribution`, which stays finite where that underflows."""
    return fit._log_distribution


def fit_maxent(
    features: Any,
    counts: Any,
    channel: Any = None,
    *,
    prior_std: Any,
    estimator: str = "likelihood",
    tol: float = 1e-8,
    max_iter: int = MAX_ITER,
    callback: Callback | None = None,
    init: Any = None,
    restarts: int = 0,
    seed: int = 0,
) -> MaxEntFit:
    """Fit  p(x) ∝ exp(weights · features[x])  to counts of the symbols that a sensor reported.

    Solves  E_posterior[features] - E_p[features] = weights / (N prior_std²).

    Parameters
    ----------
    features
        (X, K).
    counts
        (Ω,) times that each symbol was seen; they need not be whole numbers.
    channel
        (X, Ω), dense or sparse: `channel[x, w]` is the chance of symbol `w` from element `x`.
        An `Unknown` or `Parametric` is learned. None means that elements are seen exactly.
    prior_std
        Standard deviation of a Gaussian prior on the weights: one number, one for each, or None.
    estimator
        "likelihood" solves the equation directly; "em" is the paper's algorithm.
    tol, max_iter
        Stop when no entry of the residual exceeds `tol`, or after `max_iter` evaluations of it.
    callback
        Called as `callback(iterations, residual)` after each evaluation.
    init
        Weights, or an earlier fit, to start from instead of zero.
    restarts, seed
        How many more, random starts to try. The best fit is returned.
    """
    estimation = _MaxEntEstimation(
        observed_program(features, counts, channel), prior_std, estimator, tol, max_iter
    )
    start = starting_point(init, estimation.parameters)
    return MaxEntFit._of(estimation, best_solution(estimation, start, restarts, seed, callback))
