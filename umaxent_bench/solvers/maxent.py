"""Classic, latent and uncertain maximum entropy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels import maxent
from ..kernels.jit import Floats, interpreted
from ..kernels.optimise import NEWTON, QUASI_NEWTON, Solution, minimise, squarem
from ..kernels.sparse import multiply_left
from ..models import arrays
from ..models.program import ObservedProgram, observed_program
from .estimation import Callback, Estimation, Settings, affords_hessian, checked_settings, watched
from .fit import Fit

_SMALL_PROGRAM = 10**5  # Entries. A larger one iterates in Python, where Ctrl-C can stop it.


class _MaxEntEstimation(Estimation):
    maximises_likelihood = True  # Here EM solves the same equation.

    def __init__(self, data: ObservedProgram, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.n, self.spread, self.names = data.n, data.spread, data.feature_names

    def objective(self, ridge: float | None = None) -> maxent.Program:
        data = self.data
        size, n_features = data.features.shape
        return maxent.Program(
            data.features,
            data.spread,
            data.channel,
            data.frequencies,
            self.settings.ridge if ridge is None else ridge,
            data.exact,
            affords_hessian(size, n_features),
            np.empty(size),
            np.empty(size),
        )

    def solve(self, start: Floats, tol: float, max_iter: int, callback: Callback | None = None) -> Solution:
        program = self.objective()
        compiled = callback is None and program.features.size + len(program.channel.values) <= _SMALL_PROGRAM
        if self.settings.estimator == "em" and not program.exact:
            iterate = squarem if compiled else interpreted(squarem)
            return iterate(watched(program, callback), start, self.spread, tol, max_iter)
        memory = NEWTON if program.exact and program.full_hessian else QUASI_NEWTON
        descend = minimise if compiled else interpreted(minimise)
        return descend(watched(program, callback), start, self.spread, memory, tol, max_iter)

    def log_likelihood(self, weights: Floats) -> float:
        return -self.n * float(self.objective(ridge=0.0).evaluate(weights)[0])

    def predictions(self, weights: Floats) -> Floats:
        # The square root makes the Jacobian's Gram matrix the Fisher information.
        distribution = np.exp(self.log_distribution(weights))
        return 2 * np.sqrt(multiply_left(distribution, self.data.channel, len(self.data.symbols)))

    def log_distribution(self, weights: Floats) -> Floats:
        return maxent.log_distribution(self.data.features, weights, np.empty(len(self.data.features)))


@dataclass(frozen=True, eq=False, repr=False)
class MaxEntFit(Fit):
    """What `fit_maxent` returns."""

    _estimation: _MaxEntEstimation

    @cached_property
    def distribution(self) -> Floats:
        """(X,) fitted probabilities, in the order of the rows of `features`."""
        distribution: Floats = arrays.read_only(np.exp(self._log_distribution()))
        return distribution

    def _log_distribution(self) -> Floats:
        return self._estimation.log_distribution(self.weights.copy())


def fit_maxent(
    features: Any,
    counts: Any,
    channel: Any = None,
    *,
    prior_std: float | None,
    estimator: str = "likelihood",
    tol: float = 1e-8,
    max_iter: int = 10_000,
    callback: Callback | None = None,
) -> MaxEntFit:
    """Fit  p(x) ∝ exp(weights · features[x])  to counts of the symbols that a sensor reported.

    Solves  E_posterior[features] - E_p[features] = weights / (N prior_std²),  from zero weights.

    Parameters
    ----------
    features
        (X, K).
    counts
        (Ω,) times that each symbol was seen; they need not be whole numbers.
    channel
        (X, Ω), dense or sparse: `channel[x, w]` is the chance of symbol `w` from element `x`.
        None means that elements are seen exactly.
    prior_std
        Standard deviation of a Gaussian prior on each weight, or None for no prior.
    estimator
        "likelihood" solves the equation directly; "em" is the paper's algorithm.
    tol, max_iter
        Stop when no entry of the residual exceeds `tol`, or after `max_iter` evaluations of it.
    callback
        Called as `callback(iterations, residual)` after each evaluation.
    """
    data = observed_program(features, counts, channel)
    settings = checked_settings(data.n, prior_std, estimator, tol, max_iter)
    return MaxEntFit._solving(_MaxEntEstimation(data, settings), callback)
