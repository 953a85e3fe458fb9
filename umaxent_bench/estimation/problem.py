"""The data, the parameters and the settings of a fit: all that the search and the diagnostics know of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Descent, Objective, minimise
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import residual

from .derivatives import Derivatives
from .following import count_followers, minimise_with_followers
from .objective import Penalised
from .parameters import Parameters
from .pool import Pool, PooledLikelihood
from .terms.contract import is_auto
from .terms.fitted import FittedTerms
from .unknown import TableValues

Callback = Callable[[int, float], object]
Report = Callable[[float], object]
Kind = TypeVar("Kind", bound="Problem")

MAX_ITER = 10_000
_ROUGH_STEPS, _ROUGH_STEPS_WITH_TERMS = 3, 6  # A rough search stops when so many steps gain less than
_ROUGH_NATS = 0.1  # this,
_ROUGH_SHARE = 1e-3  # plus this share of the priors' penalty, which grows with the effective parameters.
_REMEMBERED_CELLS, _LEAST_MEMORY = 25 * 10**5, 5  # Of the steps that a quasi-Newton search keeps.


class Settings(NamedTuple):
    estimator: str
    tol: float
    max_iter: int
    prior_std: Any  # As given.
    rounding: float = 1e-13  # What rounding leaves of a residual, for features of range 1.
    # In how many dimensions a path with no symmetry moves. None if it cannot stop at a saddle.
    dimensions: int | None = None
    is_rough: bool = False  # Whether a search may stop once it gains little, as while the scales move.


def checked_settings(
    estimator: str,
    tol: float,
    max_iter: int,
    prior_std: Any,
    parameters: Parameters,
    rounding: float = 1e-13,
    dimensions: int | None = None,
) -> Settings:
    if estimator != "likelihood":
        arrays.one_of("estimator", estimator, ("likelihood", "em"))
        if parameters.others:
            names = " and ".join(block.name for block in parameters.others)
            raise ValueError(
                f"estimator='em' cannot learn a table, and was asked to learn {names}; use "
                f"estimator='likelihood'"
            )
        if parameters.terms:
            raise ValueError("estimator='em' does not take terms; use estimator='likelihood'")
    if not (prior_std is None or isinstance(prior_std, (float, int)) or is_auto(prior_std)):
        given = prior_std
        if arrays.is_pandas(given) and set(given.index) == set(parameters.weights.names()):
            given = given.reindex(list(parameters.weights.names()))
        prior_std = arrays.read_only(np.array(given, float))[()]
    if (max_iter := arrays.whole_number("max_iter", max_iter)) > 2**62:
        max_iter = 2**62
    return Settings(estimator, arrays.positive_number("tol", tol), max_iter, prior_std, rounding, dimensions)


@dataclass(eq=False)
class Problem(ABC):
    """A subject gives `model`. The search, priors, terms, tasks, kinds and errors then work.

    It may replace the other methods to be faster, or to say more. Nothing changes a problem once it is made,
    so any thread may use it.
    """

    pool: Pool
    parameters: Parameters
    settings: Settings

    maximises_likelihood = True

    @abstractmethod
    def model(self, tables: TableValues, terms: FittedTerms) -> Any:
        """Return the fitted model, as plain data."""

    def objective(self) -> Objective:
        """Return one with buffers of its own."""
        return Penalised(PooledLikelihood(self.pool), self.parameters)

    def value_function(self) -> Callable[[Floats], float]:
        """Return the objective without its gradient, which a subject may find sooner."""
        objective = self.objective()
        return lambda x: objective.evaluate(x)[0]

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        """Iterate from `start` until the residual is within `tol`."""
        return quasi_newton(self, self.objective(), start, tol, max_iter, report)

    def improved_start(self, x: Floats) -> Floats:
        """Return a better start near one that the user did not choose."""
        return x

    def subsample(self, size: int, x: Floats) -> "Problem | None":
        """Return the problem of the weights alone on about `size` units, with the rest held as at `x`.

        It is searched for other peaks, so None means that there are none to expect.
        """
        return None

    def log_likelihood(self, x: Floats, value: float) -> float | None:
        """Return the sum over the data, given the objective's `value` at `x`."""
        return self.parameters.n * (self.parameters.penalty(x) - value)

    def refuse(self, tables: TableValues) -> None:
        """The objective is infinite here. Raise an error that says why."""
        PooledLikelihood(self.pool).evaluate(tables)

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        """Say what is wrong with this solution, if the subject knows better than the search."""
        return None

    def derivatives(self, x: Floats, directions: Floats) -> Derivatives:
        return Derivatives(self.objective, self.pool, self.parameters, x, directions)


def roughly(problem: Kind, is_rough: bool = True) -> Kind:
    """Return the same problem, for a search that may stop once it gains little; or for one that may not."""
    return replace(problem, settings=problem.settings._replace(is_rough=is_rough))


def quasi_newton(
    problem: Problem, objective: Objective, start: Floats, tol: float, max_iter: int, report: Report | None
) -> Descent:
    memory = min(QUASI_NEWTON, max(_REMEMBERED_CELLS // (len(start) or 1), _LEAST_MEMORY))
    objective = watched(problem, objective, report)
    ranges, rounding = problem.parameters.ranges, problem.settings.rounding
    if problem.settings.is_rough:
        objective = _UntilLevel(objective, problem.parameters)
    elif problem.parameters.terms and 0 < (count := count_followers(problem.parameters)) < max_iter / 4:
        memory = max(memory - count // 2, _LEAST_MEMORY)  # Their rows take the room.
        return minimise_with_followers(objective, start, count, ranges, rounding, memory, tol, max_iter)
    return interpreted(minimise)(objective, start, ranges, rounding, memory, tol, max_iter)


def watched(problem: Problem, iteration: Any, report: Report | None) -> Any:
    """Have an objective report each evaluation, or an EM iteration each step."""
    if report is None:
        return iteration
    return _Watched(iteration, report, problem.parameters.ranges, problem.settings.rounding)


class _UntilLevel:
    """Ends a search that has all but stopped gaining, by telling it that the gradient is 0."""

    def __init__(self, inner: Objective, parameters: Parameters) -> None:
        self._inner = inner
        self._parameters = parameters
        self._steps = _ROUGH_STEPS_WITH_TERMS if parameters.terms else _ROUGH_STEPS
        self._best = [math.inf]  # Each new low.
        self.curvature = inner.curvature

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(x)
        if value < self._best[-1]:
            self._best.append(value)
            least_gain = _ROUGH_NATS / self._parameters.n + _ROUGH_SHARE * self._parameters.penalty(x)
            if self._best[-1 - self._steps :][0] - value < least_gain:
                return value, np.zeros(len(x))
        return value, gradient

    def work(self) -> float:
        return math.inf


class _Watched:
    def __init__(self, inner: Any, report: Report, ranges: Floats, rounding: float) -> None:
        self._inner = inner
        self._report = report
        self._ranges = ranges
        self._rounding = rounding
        self.curvature = getattr(inner, "curvature", None)

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self._inner.evaluate(x)
        self._report(residual(gradient, self._ranges, self._rounding))
        return value, gradient

    def em_step(self, x: Floats) -> tuple[Floats, float]:
        after, left = self._inner.em_step(x)
        self._report(left)
        return after, left

    def work(self) -> float:
        return math.inf
