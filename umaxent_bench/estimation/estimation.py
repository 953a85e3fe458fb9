"""A model, its data and the settings: all that the search and the diagnostics know of a kind of fit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import QUASI_NEWTON, Descent, Objective, minimise
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.kernels.vectors import residual

from .objective import Likelihood, Penalised
from .parameters import Parameters, is_auto
from .unknown import TableValues

Callback = Callable[[int, float], object]
Report = Callable[[float], object]
Varying = Callable[[Floats], Floats]

MAX_ITER = 10_000
STEP = 1e-5  # For central differences, in a parameter's natural unit.
_SHARE = 16  # Directions of a Jacobian that one thread takes at a time.


class Settings(NamedTuple):
    estimator: str
    tol: float
    max_iter: int
    prior_std: Any  # As given.


class Units(NamedTuple):
    """The independent pieces of the data, such as trajectories, in the caller's order."""

    weights: Floats
    labels: Any  # A pandas index, or None.


def checked_settings(
    estimator: str, tol: float, max_iter: int, prior_std: Any, parameters: Parameters
) -> Settings:
    if estimator != "likelihood":
        arrays.one_of("estimator", estimator, ("likelihood", "em"))
        if parameters.others:
            names = " and ".join(block.name for block in parameters.others)
            raise ValueError(
                f"estimator='em' cannot learn a table, and was asked to learn {names}; use "
                f"estimator='likelihood'"
            )
    if not (prior_std is None or isinstance(prior_std, (float, int)) or is_auto(prior_std)):
        given = prior_std
        if arrays.is_pandas(given) and set(given.index) == set(parameters.weights.names()):
            given = given.reindex(list(parameters.weights.names()))
        prior_std = arrays.read_only(np.array(given, float))[()]
    if (max_iter := arrays.whole_number("max_iter", max_iter)) > 2**62:
        max_iter = 2**62
    return Settings(estimator, arrays.positive_number("tol", tol), max_iter, prior_std)


class Estimation(ABC):
    """A subclass sets `parameters` and `settings`, and gives a likelihood and the model that it fits.

    The search, the priors, held weights and the Hessian's errors then work. The other kinds of error
    need `units` and `unit_logs` too. Nothing here changes once it is made, so any thread may use it.
    """

    parameters: Parameters
    settings: Settings
    rounding = 1e-13  # What rounding leaves of a residual, for features of range 1.
    maximises_likelihood = True
    # In how many dimensions a path with no symmetry moves. None if it cannot stop at a saddle.
    dimensions: int | None = None

    @abstractmethod
    def likelihood(self) -> Likelihood:
        """Return one with buffers of its own."""

    @abstractmethod
    def model(self, tables: TableValues) -> Any:
        """Return the fitted model, as plain data."""

    def objective(self) -> Objective:
        return Penalised(self.likelihood(), self.parameters)

    def prepared(self, start: Floats, max_iter: int) -> tuple[Objective, Floats]:
        """Return the objective for one descent, and where that begins."""
        return self.objective(), start

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        """Iterate from `start` until the residual is within `tol`."""
        objective, start = self.prepared(start, max_iter)
        objective = self.watched(objective, report)
        ranges = self.parameters.ranges
        return interpreted(minimise)(objective, start, ranges, self.rounding, QUASI_NEWTON, tol, max_iter)

    def log_likelihood(self, x: Floats, value: float) -> float | None:
        """Return the sum over the data, given the objective's `value` at `x`."""
        return self.parameters.n * (self.parameters.penalty(x) - value)

    def refuse(self, x: Floats) -> None:
        """The objective is infinite at `x`. Raise an error that says why."""
        self.likelihood().evaluate(self.parameters.tables(x))

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        """Say what is wrong with this solution, if the model knows better than the search."""
        return None

    def first_point(self, seed: int) -> Floats:
        return self.improved_start(np.zeros(self.parameters.size))

    def improved_start(self, x: Floats) -> Floats:
        """Return a better start near one that the user did not choose."""
        return x

    def refined(self, x: Floats, converged: bool) -> "Estimation | None":
        """If the objective is an approximation that is not good enough at this solution, return a better."""
        return None

    def tidied(self, x: Floats) -> Floats:
        """Return the one point, of those that mean the same, which a fit shows."""
        return x

    def units(self) -> Units:
        raise ValueError("this needs each trajectory's own log-likelihood, and this kind of fit has none")

    def unit_logs(self) -> Callable[[TableValues], Floats]:
        """Return a function from tables to the log-likelihood of each unit."""
        raise NotImplementedError

    def information(self, x: Floats, free: Integers) -> Floats:
        """Return the observed information, the priors' share included, in natural units."""
        return self.parameters.n * self.jacobian(lambda: self.gradients(free), x, free)

    def gradients(self, free: Integers) -> Varying:
        """Return a function from a point to the objective's gradient, in natural units."""
        objective = self.objective()
        return lambda x: (objective.evaluate(x)[1] / self.parameters.ranges)[free]

    def outer_products(self, x: Floats, free: Integers, of: Literal["steps", "units"]) -> Floats:
        """Return the sum of the outer products of the scores. By default, a unit is one step."""
        weights = self.units().weights
        scores = self.unit_scores(x, free, lambda logs: np.sqrt(weights) * logs)
        return scores @ scores.T

    def unit_scores(self, x: Floats, free: Integers, combine: Varying, along: Floats | None = None) -> Floats:
        """Return the Jacobian of any linear function of the units' log-likelihoods."""
        counted = self.units().weights > 0

        def combined() -> Varying:
            logs = self.unit_logs()
            return lambda x: combine(np.where(counted, logs(self.parameters.tables(x)), 0.0))

        return self.jacobian(combined, x, free, along)

    def flat_directions(self, x: Floats, free: Integers) -> Floats:
        """Return orthonormal rows, in natural units, along which the likelihood does not change."""
        from scipy.linalg import block_diag

        prior = block_diag(
            *(block.prior_information(x[part]) for block, part in self.parameters.blocks.items())
        )
        information = self.information(x, free) - prior[np.ix_(free, free)]
        sizes, directions = np.linalg.eigh((information + information.T) / 2)
        return np.asarray(directions.T[np.abs(sizes) <= 1e-9 * (np.abs(sizes).max() + self.parameters.n)])

    def jacobian(
        self, make: Callable[[], Varying], x: Floats, free: Integers, along: Floats | None = None
    ) -> Floats:
        """Differentiate in natural units: a row for each free coordinate, or for each row of `along`.

        Many rows are shared among threads, and each share calls `make` for a function of its own.
        """

        def changes(directions: Floats) -> list[Floats]:
            nudges = np.zeros((len(directions), len(x)))
            function = make()
            nudges[:, free] = STEP * directions / self.parameters.ranges[free]
            return [(function(x + nudge) - function(x - nudge)) / (2 * STEP) for nudge in nudges]

        directions = np.eye(len(free)) if along is None else along
        # A user's own function need not be safe to call from two threads.
        alone = len(directions) < 4 * _SHARE or self.parameters.calls_a_function
        shares = np.array_split(directions, 1 if alone else len(directions) // _SHARE)
        return np.array([row for share in in_parallel(changes, shares) for row in share])

    def watched(self, problem: Any, report: Report | None) -> Any:
        return problem if report is None else _Watched(problem, report, self.parameters.ranges, self.rounding)


def null_directions(products: Floats, n: float) -> Floats:
    """Return orthonormal rows along which these outer products of `n` trajectories' scores vanish."""
    squares, directions = np.linalg.eigh(products)
    return np.asarray(directions.T[squares <= 1e-12 * squares[-1] + 1e-17 * n])


class _Watched:
    """Reports each evaluation of an objective, or each EM step."""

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
