"""Every learned thing is a block of parameters, with a prior and a way to its tables.

Here are the weights, whose block serves the terms too.
"""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Fixed, Labels
from umaxent_bench.core.labels import place_of
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers, Mask
from umaxent_bench.kernels.vectors import Curvature, dot, penalise, penalty_of

from ..model.unknown import WEIGHTS, TableValues
from ..terms.contract import LEAST_SCALE, BoundTerm

# Keyed as `TableValues`: a TableGradient for each table, and a LinearGradient for the weights and each term.
Gradients = Mapping[Hashable, Any]


class LinearGradient(NamedTuple):
    """Of the mean log-likelihood, in the weights or in a term's coefficients."""

    gradient: Floats
    curvature: Callable[[], Curvature | None]  # It approximates the negated Hessian, if there is one.


class Point(NamedTuple):
    x: Floats  # One block's coordinates.
    tables: TableValues
    inner: Any = None  # What its chain rule needs.


class Tilt(NamedTuple):
    """An addition to the weights' penalty, which laplace.py works out for a fit with terms.

    It approximates half the log determinant of the effects' Hessian, which is bounded below. So it is linear
    near its origin and then saturates. An unbounded one would make the weights diverge on a flat likelihood.
    """

    slope: Floats
    origin: Floats  # The weights at which the correction is 0.
    depth: float  # The correction levels off at minus this value.

    def at(self, x: Floats) -> tuple[float, Floats]:
        """Return its value and gradient."""
        rise = dot(self.slope, x - self.origin)
        if rise >= 0:
            return rise, self.slope
        share = math.tanh(rise / self.depth)
        return self.depth * share, (1 - share**2) * self.slope


class Block(ABC):
    """`n` counts the trajectories.

    The objective is minus the mean log-likelihood and the log prior over `n`.
    """

    name: str
    size: int
    n_free: int
    ranges: Floats  # The standardised unit of each coordinate is 1 / range.

    @property
    @abstractmethod
    def has_prior(self) -> Mask:
        """(size,) booleans."""

    @property
    def gaussian_precision(self) -> Floats:
        """Each coordinate's, where its prior is a Gaussian around 0; and otherwise 0."""
        return np.zeros(self.size)

    @abstractmethod
    def tables(self, x: Floats) -> TableValues:
        """Return the block's values in each place where it stands, or raise `OutOfRangeError`."""

    def at(self, x: Floats) -> Point:
        return Point(x, self.tables(x))

    @abstractmethod
    def penalty(self, x: Floats) -> float:
        """Return minus the log prior, over `n`."""

    @abstractmethod
    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        """Return the penalty, and the objective's gradient."""

    @abstractmethod
    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        """Return a stand-in for the objective's Hessian."""

    @abstractmethod
    def times_prior(self, x: Floats, directions: Floats) -> Floats:
        """Return the product of each row with the Hessian of minus the log prior."""

    @abstractmethod
    def reported(self, x: Floats) -> Floats:
        """Return the parameters as a user knows them."""

    @abstractmethod
    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        """Return their Jacobian in standardised units, as a scale for each and a well-scaled matrix."""

    @abstractmethod
    def coordinates(self, reported: Floats) -> Floats: ...

    @abstractmethod
    def names(self) -> Iterable[Hashable]: ...

    @abstractmethod
    def scatter(self) -> Floats:
        """Return how far a restart should stray in each coordinate."""

    def free(self, x: Floats) -> Integers:
        """Return coordinates that can reach any table, none of them redundant."""
        return np.arange(self.size)

    def telling(self, x: Floats) -> Mask:
        """Mark the coordinates that only a symmetry would leave at 0, or at the size of another."""
        return np.ones(self.size, bool)


class Weights(Block):
    """Weights, or a term's coefficients, under a Gaussian prior around 0.

    The coordinates are those that are not `fixed`, which is NaN for them. `key` is theirs among the tables.
    """

    name = WEIGHTS
    is_dropped = False
    tilt: Tilt | None = None

    def __init__(
        self,
        names: Labels,
        ranges: Floats,
        precision: Floats,
        n: float,
        fixed: Floats | None = None,
        key: BoundTerm | str = WEIGHTS,
    ) -> None:
        self._names = names
        self._n = n
        self.key = key
        self.fixed = fixed
        self.estimated = None if fixed is None else np.flatnonzero(np.isnan(fixed))
        if self.estimated is not None:
            ranges = ranges[self.estimated]
            precision = precision[self.estimated]
        self.ranges = ranges
        self.precision = precision
        self.ridge = precision / n
        self.size = self.n_free = len(ranges)

    @property
    def scale(self) -> float:
        """The prior's standard deviation, where all share one."""
        return float(self.precision[0] ** -0.5)

    def with_scale(self, scale: float) -> Weights:
        ranges = self.ranges if self.fixed is None else self.reported(self.ranges)
        precision = np.full(len(ranges), scale**-2)
        kind = _Dropped if self.key != WEIGHTS and scale <= LEAST_SCALE else Weights
        return kind(self._names, ranges, precision, self._n, self.fixed, self.key).with_tilt(self.tilt)

    def with_tilt(self, tilt: Tilt | None) -> Weights:
        tilted = copy(self)
        tilted.tilt = tilt
        return tilted

    @property
    def has_prior(self) -> Mask:
        return self.precision > 0

    @property
    def gaussian_precision(self) -> Floats:
        return self.precision

    def tables(self, x: Floats) -> TableValues:
        return {self.key: x if self.fixed is None else self.reported(x)}

    def penalty(self, x: Floats) -> float:
        return penalty_of(x, self.ridge) + (0.0 if self.tilt is None else self.tilt.at(x)[0])

    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        gradient = np.empty(self.size)
        ascent = self.coordinates(gradients[self.key].gradient)
        penalty = penalise(point.x, self.ridge, ascent, gradient)
        if self.tilt is None:
            return penalty, gradient
        value, slope = self.tilt.at(point.x)
        return penalty + value, gradient + slope

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        given = gradients[self.key].curvature()
        if given is None:
            return NO_MATRIX, self.ranges**2 + self.ridge
        block, diagonal = given
        if not len(block):
            return NO_MATRIX, self.coordinates(diagonal) + self.ridge
        block = (block if self.estimated is None else block[np.ix_(self.estimated, self.estimated)]).copy()
        block.ravel()[:: self.size + 1] += self.ridge
        return block, NO_VECTOR

    def times_prior(self, x: Floats, directions: Floats) -> Floats:
        return directions * self.precision

    def reported(self, x: Floats) -> Floats:
        if self.fixed is None:
            return x.copy()
        weights = self.fixed.copy()
        weights[self.estimated] = x
        return weights

    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        if self.fixed is None:
            return 1 / self.ranges, np.eye(self.size)
        scales = np.zeros(len(self.fixed))
        matrix = np.zeros((len(self.fixed), self.size))
        scales[self.estimated] = 1 / self.ranges
        matrix[self.estimated] = np.eye(self.size)
        return scales, matrix

    def coordinates(self, reported: Floats) -> Floats:
        return reported if self.estimated is None else reported[self.estimated]

    @property
    def term(self) -> BoundTerm:
        """The term whose coefficients these are."""
        assert isinstance(self.key, BoundTerm)
        return self.key

    def names(self) -> Labels:
        return self._names

    def scatter(self) -> Floats:
        return 2 / self.ranges if self.key == WEIGHTS else np.full(self.size, min(self.scale / 3, 1.0))


class _Dropped(Weights):
    """A term that the data do not need. Its coefficients stay at 0, and it is left out of the reward."""

    is_dropped = True

    def tables(self, x: Floats) -> TableValues:
        return {}

    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        return 0.0, np.zeros(self.size)

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        return NO_MATRIX, self.ridge.copy()

    def scatter(self) -> Floats:
        return np.zeros(self.size)


def read_fixed(fixed: Fixed, names: Labels) -> Floats | None:
    """Return each fixed weight's value, and NaN for the others; or None if none is fixed."""
    if fixed is None:
        return None
    if not hasattr(fixed, "items"):
        raise ValueError(
            f"fixed must map the names or numbers of weights to values, not be a {type(fixed).__name__}"
        )
    values = np.full(len(names), np.nan)
    for key, value in fixed.items():
        place = place_of("fixed", key, names, "weight")
        if isinstance(value, bool) or not (
            isinstance(value, numbers.Real) and abs(float(value)) <= limits.MAGNITUDE
        ):
            raise ValueError(f"fixed[{key!r}] must be a finite number, not {value!r}")
        if not np.isnan(values[place]):
            raise ValueError(f"fixed holds the weight {names[place]!r} twice")
        values[place] = value
    return None if np.isnan(values).all() else values


def joined(parts: Sequence[Curvature]) -> Curvature:
    """Put curvatures along one diagonal. A dense part that comes after a diagonal one keeps only its own."""
    if len(parts) == 1:
        return parts[0]
    dense = next((i for i, (block, _) in enumerate(parts) if not len(block)), len(parts))
    size = sum(len(block) for block, _ in parts[:dense])
    first = 0
    blocks = np.zeros((size, size))
    for block, _ in parts[:dense]:
        blocks[first : first + len(block), first : first + len(block)] = block
        first += len(block)
    diagonals = [block.diagonal() if len(block) else diagonal for block, diagonal in parts[dense:]]
    return blocks, np.concatenate([NO_VECTOR, *diagonals])
