"""What every kind of fit shares: its settings, and the equation that it solves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ..kernels.optimise import Objective, Solution
from ..kernels.types import Floats, Integers
from ..kernels.vectors import residual
from ..models import arrays
from .maps import Function
from .parameters import Parameters
from .threads import in_parallel

Callback = Callable[[int, float], object]
Report = Callable[[float], object]
Varying = Callable[[Floats], Floats]
# Whose scores are multiplied: each step's, each trajectory's, or those of all that could be seen.
Scores = Literal["steps", "trajectories", "expected"]

MAX_ITER = 10_000
STEP = 1e-5  # For central differences, in a parameter's natural unit.
_SHARE = 16  # Directions of a Jacobian that one thread takes at a time.


def flat_directions(products: Floats, n: float) -> Floats:
    """Return orthonormal rows along which these outer products of `n` trajectories' scores vanish."""
    squares, directions = np.linalg.eigh(products)
    return np.asarray(directions.T[squares <= 1e-12 * squares[-1] + 1e-17 * n])


class Settings(NamedTuple):
    estimator: str
    tol: float
    max_iter: int


def checked_settings(estimator: str, tol: float, max_iter: int, parameters: Parameters) -> Settings:
    arrays.one_of("estimator", estimator, ("likelihood", "em"))
    if estimator == "em" and parameters.maps:
        names = " and ".join(one.name for one in parameters.maps)
        raise ValueError(
            f"estimator='em' cannot learn a table, and was asked to learn {names}; use estimator='likelihood'"
        )
    max_iter = min(arrays.whole_number("max_iter", max_iter), 2**62)
    return Settings(estimator, arrays.positive_number("tol", tol), max_iter)


class Estimation(ABC):
    """A model, its data and the settings. A fit keeps one, to answer questions later."""

    parameters: Parameters
    settings: Settings
    rounding: float  # What rounding leaves of a residual, for features of range 1.
    maximises_likelihood: bool
    # In how many dimensions a path with no symmetry moves. None if it cannot stop at a saddle.
    dimensions: int | None = None

    @abstractmethod
    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Solution:
        """Iterate from `start` until the residual is within `tol`."""

    @abstractmethod
    def objective(self) -> Objective:
        """Return minus the mean log-likelihood plus the priors' terms, or the dual if no data."""

    @abstractmethod
    def log_likelihood(self, x: Floats) -> float | None:
        """Return the sum over the data, without the priors."""

    @abstractmethod
    def outer_products(self, x: Floats, free: Integers, scores: Scores) -> Floats:
        """Return the sum of the outer products of scores, in natural units of the `free` coordinates."""

    def information(self, x: Floats, free: Integers) -> Floats:
        """Return the observed information, the priors' share included, in the same units."""

        def gradients() -> Varying:
            objective = self.objective()
            return lambda x: (objective.evaluate(x)[1] / self.parameters.spread)[free]

        return self.parameters.n * self.jacobian(gradients, x, free)

    def jacobian(
        self, make: Callable[[], Varying], x: Floats, free: Integers, along: Floats | None = None
    ) -> Floats:
        """Differentiate in natural units: a row for each free coordinate, or for each row of `along`.

        Many rows are shared among threads, and each share calls `make` for a function of its own.
        """

        def changes(directions: Floats) -> list[Floats]:
            nudges, function = np.zeros((len(directions), len(x))), make()
            nudges[:, free] = STEP * directions / self.parameters.spread[free]
            return [(function(x + nudge) - function(x - nudge)) / (2 * STEP) for nudge in nudges]

        directions = np.eye(len(free)) if along is None else along
        # A user's own function need not be safe to call from two threads.
        alone = len(directions) < 4 * _SHARE or any(isinstance(one, Function) for one in self.parameters.maps)
        shares = np.array_split(directions, 1 if alone else len(directions) // _SHARE)
        return np.array([row for share in in_parallel(changes, shares) for row in share])

    def first_point(self, seed: int) -> Floats:
        return np.zeros(self.parameters.size)

    def tidied(self, x: Floats) -> Floats:
        """Return the one point, of those that mean the same, which a fit shows."""
        return x

    def watched(self, problem: Any, report: Report | None) -> Any:
        return problem if report is None else _Watched(problem, report, self)


class _Watched:
    """Reports each evaluation of an objective, or each EM step."""

    def __init__(self, inner: Any, report: Report, estimation: Estimation) -> None:
        self._inner, self._report, self._units = (
            inner,
            report,
            (estimation.parameters.spread, estimation.rounding),
        )
        self.curvature = getattr(inner, "curvature", None)

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(x)
        self._report(residual(gradient, *self._units))
        return value, gradient

    def em_step(self, x: Floats) -> tuple[Floats, float]:
        after, left = self._inner.em_step(x)
        self._report(left)
        return after, left

    def work(self) -> float:
        return math.inf
