"""The data, the parameters and the settings of a fit: all that the search and the diagnostics know of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, TypeVar

from umaxent_bench.kernels.optimise import Descent, Objective
from umaxent_bench.kernels.types import Floats

from .derivatives import Derivatives
from .model.unknown import TableValues
from .objective import Penalised
from .parameters.vector import Parameters
from .pool import Pool, PooledLikelihood
from .terms.fitted import FittedTerms

Callback = Callable[[int, float], object]
Report = Callable[[float], object]
Kind = TypeVar("Kind", bound="Problem")

MAX_ITER = 10_000


class Settings(NamedTuple):
    estimator: str
    tol: float
    max_iter: int
    prior_std: float | Floats | Literal["auto"] | None  # As given.
    rounding: float = 1e-13  # What rounding leaves of a residual, for features of range 1.
    # In how many dimensions a path with no symmetry moves. None if it cannot stop at a saddle.
    dimensions: int | None = None
    is_rough: bool = False  # Whether a search may stop once it gains little, as while the scales move.


class Approximation(Protocol):
    """An objective that is cheap but inexact, until it is told to be exact."""

    @property
    def objective(self) -> Objective: ...

    @property
    def was_exact(self) -> bool:
        """Whether its latest evaluation was."""

    def become_exact(self) -> None: ...


@dataclass(eq=False)
class Problem(ABC):
    """A subject gives `model`. The search, priors, terms, tasks, kinds and errors then work.

    It may replace the other methods to offer a faster search, or to say more. search/strategy.py chooses
    among what it offers. Nothing changes a problem once it is made,
    so any thread may use it.
    """

    pool: Pool
    parameters: Parameters
    settings: Settings

    maximises_likelihood = True

    @abstractmethod
    def model(self, tables: TableValues, terms: FittedTerms) -> object:
        """Return the fitted model, as plain data."""

    def objective(self) -> Objective:
        """Return one with buffers of its own."""
        return Penalised(PooledLikelihood(self.pool), self.parameters)

    def value_function(self) -> Callable[[Floats], float]:
        """Return the objective without its gradient, which a subject may find sooner."""
        objective = self.objective()
        return lambda x: objective.evaluate(x)[0]

    @property
    def is_rough(self) -> bool:
        """Whether a search may stop once it gains little, because a better problem will follow."""
        return self.settings.is_rough

    def is_brief(self) -> bool:
        """Say whether the fit is sure to end before anyone could want to see its progress."""
        return False

    def own_search(self, start: Floats, tol: float, max_iter: int, report: Report | None) -> Descent | None:
        """Solve by a method of the subject's own, such as EM; or return None for the general search."""
        return None

    def may_search_in_roots(self) -> bool:
        return False

    def warm_start(self, max_iter: int) -> tuple[Objective, Floats] | None:
        """Return an objective with a better curvature, and a better start than 0, if they are cheap."""
        return None

    def approximation(self) -> Approximation | None:
        return None

    def gives_up_at_the_boundary(self) -> bool:
        """Say whether a search should stop, for a barrier to be added, if it keeps meeting the boundary."""
        return False

    def improved_start(self, x: Floats) -> Floats:
        """Return a better start near one that the user did not choose."""
        return x

    def subsample(self, size: int, x: Floats) -> Problem | None:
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
