"""What every kind of fit shares: its settings, and the equation that it solves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..kernels.jit import Floats
from ..kernels.optimise import Objective, Solution
from ..kernels.vectors import largest
from ..models import arrays

Callback = Callable[[int, float], object]

# Multiply-adds that one Hessian may cost. Past this, or that many weights, only its diagonal is built.
_HESSIAN_WORK, _HESSIAN_WEIGHTS = 5e7, 500


class Settings(NamedTuple):
    ridge: float  # 1 / (N prior_std^2)
    estimator: str
    tol: float
    max_iter: int


def checked_settings(
    n: float, prior_std: float | None, estimator: str, tol: float, max_iter: int
) -> Settings:
    if not isinstance(estimator, str) or estimator not in ("likelihood", "em"):
        raise ValueError(f"estimator must be 'likelihood' or 'em', not {estimator!r}")
    ridge = 0.0
    if prior_std is not None:
        prior_std = arrays.positive_number("prior_std", prior_std)
        ridge = 1 / n / prior_std / prior_std
        if ridge > 1e200:
            raise ValueError(f"prior_std is {prior_std}, which is too small to compute with")
    max_iter = min(arrays.whole_number("max_iter", max_iter), 2**62)
    return Settings(ridge, estimator, arrays.positive_number("tol", tol), max_iter)


def affords_hessian(rows: int, n_features: int) -> bool:
    return n_features <= _HESSIAN_WEIGHTS and rows * n_features**2 <= _HESSIAN_WORK


class Estimation(ABC):
    """A model, its data and the settings. A fit keeps one, to answer questions later."""

    settings: Settings
    n: float
    spread: Floats  # Each feature's range: the natural unit of its weight is 1 / spread.
    names: Sequence[Any]
    maximises_likelihood: bool

    @abstractmethod
    def solve(self, start: Floats, tol: float, max_iter: int, callback: Callback | None = None) -> Solution:
        """Iterate from `start` until the residual is within `tol`."""

    @abstractmethod
    def objective(self) -> Objective:
        """Return minus the mean log-likelihood plus the prior's term, or the dual if no data."""

    @abstractmethod
    def log_likelihood(self, weights: Floats) -> float | None:
        """Return the sum over the data, without the prior."""

    @abstractmethod
    def predictions(self, weights: Floats) -> Floats:
        """Return numbers that change with the weights exactly where the data can tell."""


class Watched:
    """Reports each evaluation of an objective, or each EM step, to a callback."""

    def __init__(self, inner: Any, callback: Callback) -> None:
        self._inner, self._callback, self._count = inner, callback, 0
        self.curvature = getattr(inner, "curvature", None)

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(weights)
        self._report(largest(gradient))
        return value, gradient

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        after, residual = self._inner.em_step(weights)
        self._report(residual)
        return after, residual

    def _report(self, residual: float) -> None:
        self._count += 1
        self._callback(self._count, residual)


def watched(problem: Any, callback: Callback | None) -> Any:
    return problem if callback is None else Watched(problem, callback)
