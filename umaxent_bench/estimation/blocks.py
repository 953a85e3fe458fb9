"""Every learned thing is a block of parameters, with a prior and a way to its tables.

Here are the weights.
"""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers
from umaxent_bench.kernels.vectors import Curvature, penalise, penalty_of

from .unknown import WEIGHTS, TableValues

Gradients = Mapping[
    Any, Any
]  # Keyed as a `TableValues`: a `TableGradient` for each table, and a `WeightSlope`.


class WeightSlope(NamedTuple):
    """Of the mean log-likelihood, in all the weights."""

    gradient: Floats
    # Gives the negated Hessian or any stand-in for it, dense or diagonal. It only speeds the search.
    curvature: Callable[[], Curvature] | None = None


class Point(NamedTuple):
    x: Floats  # One block's coordinates.
    tables: TableValues
    inner: Any = None  # What its chain rule needs.


class Block(ABC):
    """`n` counts the trajectories.

    The objective is minus the mean log-likelihood and the log prior over `n`.
    """

    name: str
    size: int
    n_free: int
    ranges: Floats  # The natural unit of each coordinate is 1 / spread.

    @property
    @abstractmethod
    def has_prior(self) -> Any:
        """(size,) booleans."""

    @abstractmethod
    def tables(self, x: Floats) -> TableValues:
        """Return the block's values in each place where it stands, or raise `OutOfRangeError`."""

    def at(self, x: Floats) -> Point:
        return Point(x, self.tables(x))

    @abstractmethod
    def penalty(self, x: Floats) -> float:
        """Return minus the log prior, over `n`."""

    @abstractmethod
    def descent(self, point: Point, slopes: Gradients) -> tuple[float, Floats]:
        """Return the penalty, and the objective's gradient."""

    @abstractmethod
    def curvature(self, point: Point, slopes: Gradients) -> Curvature:
        """Return a stand-in for the objective's Hessian."""

    @abstractmethod
    def prior_information(self, x: Floats) -> Floats:
        """Return the prior's (size, size) curvature, in natural units."""

    @abstractmethod
    def reported(self, x: Floats) -> Floats:
        """Return the parameters as a user knows them."""

    @abstractmethod
    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        """Return their Jacobian in natural units, as a scale for each and a matrix with entries near 1."""

    @abstractmethod
    def coordinates(self, reported: Floats) -> Floats: ...

    @abstractmethod
    def names(self) -> Iterable[Any]: ...

    @abstractmethod
    def scatter(self) -> Floats:
        """Return how far a restart should stray in each coordinate."""

    def free(self, x: Floats) -> Integers:
        """Return coordinates that can reach any table, none of them redundant."""
        return np.arange(self.size)


class Weights(Block):
    """A Gaussian prior around 0.

    The coordinates are the weights that are not `held`, which is NaN for those.
    """

    name = WEIGHTS

    def __init__(
        self, names: Sequence[Any], ranges: Floats, precision: Floats, n: float, held: Floats | None = None
    ) -> None:
        self._names = names
        self.held = held
        self.loose = None if held is None else np.flatnonzero(np.isnan(held))
        if self.loose is not None:
            ranges = ranges[self.loose]
            precision = precision[self.loose]
        self.ranges = ranges
        self.precision = precision
        self.ridge = precision / n
        self.size = self.n_free = len(ranges)

    @property
    def has_prior(self) -> Any:
        return self.precision > 0

    def tables(self, x: Floats) -> TableValues:
        return {WEIGHTS: x if self.held is None else self.reported(x)}

    def penalty(self, x: Floats) -> float:
        return penalty_of(x, self.ridge)

    def descent(self, point: Point, slopes: Gradients) -> tuple[float, Floats]:
        gradient = np.empty(self.size)
        return penalise(point.x, self.ridge, self.coordinates(slopes[WEIGHTS].gradient), gradient), gradient

    def curvature(self, point: Point, slopes: Gradients) -> Curvature:
        given = slopes[WEIGHTS].curvature
        if given is None:
            return NO_MATRIX, self.ranges**2 + self.ridge
        block, diagonal = given()
        if not len(block):
            return NO_MATRIX, self.coordinates(diagonal) + self.ridge
        block = (block if self.loose is None else block[np.ix_(self.loose, self.loose)]).copy()
        block.ravel()[:: self.size + 1] += self.ridge
        return block, NO_VECTOR

    def prior_information(self, x: Floats) -> Floats:
        return np.diag(self.precision / self.ranges**2)

    def reported(self, x: Floats) -> Floats:
        if self.held is None:
            return x.copy()
        weights = self.held.copy()
        weights[self.loose] = x
        return weights

    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        if self.held is None:
            return 1 / self.ranges, np.eye(self.size)
        scales = np.zeros(len(self.held))
        matrix = np.zeros((len(self.held), self.size))
        scales[self.loose] = 1 / self.ranges
        matrix[self.loose] = np.eye(self.size)
        return scales, matrix

    def coordinates(self, reported: Floats) -> Floats:
        return reported if self.loose is None else reported[self.loose]

    def names(self) -> Sequence[Any]:
        return self._names

    def scatter(self) -> Floats:
        return 2 / self.ranges


def read_fixed(fixed: Any, names: Sequence[Any]) -> Floats | None:
    """Return each weight's held value, and NaN for the others; or None if none is held."""
    if fixed is None:
        return None
    if not hasattr(fixed, "items"):
        raise ValueError(
            f"fixed must map the names or numbers of weights to values, not be a {type(fixed).__name__}"
        )
    held = np.full(len(names), np.nan)
    listed = list(names)
    for key, value in fixed.items():
        is_number = isinstance(key, numbers.Integral) and not isinstance(key, bool)
        if listed.count(key) == 1 and not isinstance(key, bool):
            place = listed.index(key)
        elif (
            is_number and 0 <= key < len(listed) and not any(isinstance(n, numbers.Integral) for n in listed)
        ):
            place = int(key)
        else:
            shown = ", ".join(map(repr, listed[:8])) + (", ..." if len(listed) > 8 else "")
            raise ValueError(
                f"fixed has the key {key!r}, which is not the name or number of one weight: {shown}"
            )
        if isinstance(value, bool) or not (
            isinstance(value, numbers.Real) and abs(float(value)) <= limits.MAGNITUDE
        ):
            raise ValueError(f"fixed[{key!r}] must be a finite number, not {value!r}")
        if not np.isnan(held[place]):
            raise ValueError(f"fixed holds the weight {listed[place]!r} twice")
        held[place] = value
    return None if np.isnan(held).all() else held
