"""The blocks that learn a table. One stand-in is one block, in however many places it stands.

Their coordinates are 0 at the guess, and a change of 1 in any of them matters about as much.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.kernels.roots import LEAST, fill_gradient, fill_table
from umaxent_bench.kernels.sparse import Rows, log_tilt, row_of_entry, row_sums, same_pattern, values_at
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers, Mask
from umaxent_bench.kernels.vectors import Curvature

from ..model.switches import OFFSET_STD, OFFSETS, LearnedSwitches
from ..model.table_gradient import TableGradient
from ..model.unknown import LearnedTable, Parametric, TableValues, Values, precisions
from ..record import EntryNames
from .blocks import Block, Gradients, Point, Weights

MANY_ENTRIES = 256
_GAINED = 1e-9
_STEP = 3e-5  # For central differences.


class _Tilted(NamedTuple):
    probabilities: Floats
    log_ratios: Floats  # The log of each entry over its guess.


class Logits(Block):
    """An `Unknown`: each row is its guess times exp(x), normalised."""

    def __init__(self, places: Sequence[LearnedTable], name: str, n: float) -> None:
        self.name = name
        originals = [place.copy_of[0] if place.copy_of else place for place in places]
        self._layout = originals[0].layout
        self._n = n
        self._guess, sources = _shared_guess(originals)
        self._sources = {place: _source_of(place, sources) for place in places}
        self._rows = row_of_entry(self._guess)
        self.strength = originals[0].strengths()[self._rows]
        self._imagined = self.strength * self._guess.values
        self.size = len(self._rows)
        self.ranges = np.ones(len(self._rows))
        self.n_free = int(np.count_nonzero(np.diff(self._rows) == 0))

    @property
    def has_prior(self) -> Mask:
        return self.strength > 0

    def with_strength(self, strength: float) -> "Logits":
        other = copy(self)
        other.strength = np.full(self.size, strength)
        other._imagined = strength * self._guess.values
        return other

    def tables(self, x: Floats) -> TableValues:
        return self.at(x).tables

    def at(self, x: Floats) -> Point:
        tilted = self._tilted(x)
        return Point(x, self._placed(tilted.probabilities), tilted)

    def penalty(self, x: Floats) -> float:
        return -float(self._imagined @ log_tilt(self._guess, x)) / self._n

    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        penalty = -float(self._imagined @ point.inner.log_ratios) / self._n
        return penalty, self._gradient(point.inner, self._gathered(gradients))

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        # Between the expected and the observed count, so that a step is close to EM's closed form.
        in_table = self._gathered(gradients)
        expected = in_table.information + self.strength * point.inner.probabilities / self._n
        return NO_MATRIX, expected + np.maximum(-self._gradient(point.inner, in_table), 0) / 2

    def times_prior(self, x: Floats, directions: Floats) -> Floats:
        probabilities = self.reported(x)
        means = [row_sums(self._guess.starts, probabilities * direction) for direction in directions]
        return np.asarray(self.strength * probabilities * (directions - np.reshape(means, directions.shape)))

    def reported(self, x: Floats) -> Floats:
        return self._tilted(x).probabilities

    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        probabilities = self.reported(x)
        return probabilities, np.eye(self.size) - (self._rows[:, None] == self._rows) * probabilities

    def coordinates(self, reported: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(reported, LEAST)) - np.log(self._guess.values))

    def names(self) -> EntryNames:
        return EntryNames(self.name, self._layout, self._guess)

    def scatter(self) -> Floats:
        return np.full(self.size, 0.5)

    def free(self, x: Floats) -> Integers:
        order = np.lexsort((-self.reported(x), self._rows))
        return np.sort(order[1:][np.diff(self._rows[order]) == 0])  # All but each row's largest.

    def telling(self, x: Floats) -> Mask:
        """In a large table, entries that the data never show all lose alike. Mark those that gained."""
        return np.asarray(x > _GAINED) if self.size >= MANY_ENTRIES else super().telling(x)

    def _tilted(self, x: Floats) -> _Tilted:
        log_ratios = log_tilt(self._guess, x)
        return _Tilted(np.exp(log_ratios + np.log(self._guess.values)), log_ratios)

    def _placed(self, probabilities: Floats) -> TableValues:
        tables = {}
        for place, source in self._sources.items():
            own = probabilities if source is None else np.append(probabilities, 1.0)[source]
            tables[place] = Rows(place.guess.starts, place.guess.columns, own)
        return tables

    def _gradient(self, tilted: _Tilted, in_table: TableGradient) -> Floats:
        guess = self._guess.values
        probabilities, logs = tilted
        # Near the guess, a strong prior's pull would be lost in a plain difference.
        excess = np.where(logs < 1, guess * np.expm1(np.minimum(logs, 1)), probabilities - guess)
        ascent = in_table.gradient - probabilities * row_sums(self._guess.starts, in_table.gradient)
        return np.asarray(self.strength * excess / self._n - ascent)

    def _gathered(self, gradients: Gradients) -> TableGradient:
        """Add up the gradients from every place. One in a task with no track has none."""
        total = None
        for place, source in self._sources.items():
            if place in gradients:
                own = gradients[place]
                if source is not None:
                    sums = (np.bincount(source, part, self.size + 1)[: self.size] for part in own)
                    own = TableGradient(*(part.astype(float) for part in sums))
                total = own.plus(total)
        return total or TableGradient(np.zeros(self.size), np.zeros(self.size))


class Roots(Logits):
    """The same `Unknown` in other coordinates, for the search alone: each row is x², normalised."""

    def __init__(self, logits: Logits) -> None:
        vars(self).update(vars(logits))
        self._mean_imagined = self._imagined / self._n

    def at(self, x: Floats) -> Point:
        table = np.empty(self.size)
        log_prior = fill_table(self._guess.starts, x, self._guess.values, self._mean_imagined, table)
        return Point(x, self._placed(table), (table, -log_prior))

    def penalty(self, x: Floats) -> float:
        return float(self.at(x).inner[1])

    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        table, penalty = point.inner
        gradient = np.empty(self.size)
        counts = self._gathered(gradients).gradient
        fill_gradient(self._guess.starts, point.x, table, counts, self._mean_imagined, gradient)
        return penalty, gradient

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        starts = self._guess.starts
        counts = row_sums(starts, self._gathered(gradients).information) + self.strength / self._n
        return NO_MATRIX, 4 * counts / row_sums(starts, point.x**2)

    def coordinates(self, reported: Floats) -> Floats:
        return np.sqrt(np.maximum(reported, LEAST))

    def reported(self, x: Floats) -> Floats:
        return np.asarray(self.at(x).inner[0])


def _source_of(place: LearnedTable, sources: dict[LearnedTable, Integers | None]) -> Integers | None:
    if place.copy_of is None:
        return sources[place]
    original, entries = place.copy_of
    return entries if (source := sources[original]) is None else source[entries]


def _shared_guess(places: Sequence[LearnedTable]) -> tuple[Rows, dict[LearnedTable, Integers | None]]:
    """Return the rows that any place uses, and where among them each place's entries are.

    A place that uses them all has None. An entry of a row that it ignores lies just past the end.
    """
    first = places[0]
    ignores = any(place.ignored is not None and place.ignored.any() for place in places)
    if not ignores and all(same_pattern(place.guess, first.guess) for place in places):
        return first.guess, dict.fromkeys(places)
    if not ignores or any(place.layout.shape != first.layout.shape for place in places):
        raise ValueError(
            f"one Unknown stands as {first.name} in places that read it differently; give each its own"
        )
    width = first.layout.shape[-1]
    keys = {}
    for place in places:
        rows = row_of_entry(place.guess)
        used = True if place.ignored is None else ~place.ignored[rows]
        keys[place] = np.where(used, rows * width + place.guess.columns, np.iinfo(np.int64).max)
    shared, where = np.unique(np.concatenate(list(keys.values())), return_index=True)
    shared = shared[:-1]
    values = np.concatenate([place.guess.values for place in places])[where[:-1]]
    starts = np.searchsorted(shared // width, np.arange(len(first.guess.starts))).astype(np.uint64)
    guess = Rows(starts, (shared % width).astype(np.uint32), values)
    return guess, {place: np.searchsorted(shared, own) for place, own in keys.items()}


class SwitchOffsets(Weights):
    """How the log odds of each switch in each state differ from the usual ones."""

    name = OFFSETS

    def __init__(self, switches: LearnedSwitches, n: float) -> None:
        names = switches.offset_names()
        super().__init__(names, np.ones(len(names)), np.full(len(names), OFFSET_STD**-2), n, key=OFFSETS)

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        return NO_MATRIX, gradients[OFFSETS].information + self.ridge


class Function(Block):
    """A `Parametric`, differentiated by central differences."""

    def __init__(self, places: Sequence[LearnedTable], name: str, n: float) -> None:
        assert isinstance(places[0].given, Parametric)
        self.name = name
        self.places = places
        self._given = places[0].given
        self._n = n
        self._guess: Floats = np.asarray(self._given.guess, float)
        self.size = self.n_free = len(self._guess)
        self.ranges = np.ones(self.size)
        entries = sum(len(flat_values(place.guess)) for place in places)
        limits.check(
            f"the parameters * entries of the Parametric in {name}", self.size * entries, limits.CELLS
        )
        # This provisional unit serves only to take the first Jacobian.
        self._unit: Floats = np.maximum(np.abs(self._guess), 1e-2) / 30
        try:
            jacobians = self._jacobians(np.zeros(self.size), {place: place.guess for place in places})
        except OutOfRangeError as error:
            raise ValueError(
                f"{error}. That is just beside its guess: start further inside the function's range"
            ) from None
        per_unit = (
            np.max(
                [_effects(place, jacobians[place]) for place in places],
                axis=0,
            )
            / self._unit
        )
        # A parameter that does nothing at the guess may do much nearby, so its unit is capped.
        self._unit = 1 / np.where(per_unit > 1e-12, per_unit, 1 / np.maximum(np.abs(self._guess), 1))
        precision = precisions(self._given.prior_std, range(self.size), "parameters")
        self._unit /= np.maximum(1, self._unit * np.sqrt(precision) / 10)
        self._precision = precision * self._unit**2

    @property
    def has_prior(self) -> Mask:
        return np.asarray(self._precision > 0)

    @property
    def gaussian_precision(self) -> Floats:
        return np.asarray(self._precision)

    def tables(self, x: Floats) -> TableValues:
        parameters = self.reported(x)
        table = self._given.table_at(parameters)
        return {place: place.values_of(table, parameters) for place in self.places}

    def at(self, x: Floats) -> Point:
        tables = self.tables(x)
        return Point(x, tables, self._jacobians(x, tables))

    def penalty(self, x: Floats) -> float:
        return float(self._precision @ (x * x)) / 2 / self._n

    def descent(self, point: Point, gradients: Gradients) -> tuple[float, Floats]:
        gradient = self._precision * point.x / self._n
        for place, jacobian in point.inner.items():
            if place in gradients:
                gradient -= jacobian @ gradients[place].gradient
        return self.penalty(point.x), gradient

    def curvature(self, point: Point, gradients: Gradients) -> Curvature:
        # Adding the gradient's size keeps a step within one unit, beyond which the function may be far from
        # linear.
        block = np.diag(np.abs(self.descent(point, gradients)[1]) + self._precision / self._n)
        for place, jacobian in point.inner.items():
            if place in gradients:
                block += (jacobian * gradients[place].information) @ jacobian.T
        return block, NO_VECTOR

    def times_prior(self, x: Floats, directions: Floats) -> Floats:
        return np.asarray(directions * self._precision)

    def reported(self, x: Floats) -> Floats:
        return self._guess + self._unit * x

    def reported_jacobian(self, x: Floats) -> tuple[Floats, Floats]:
        return self._unit, np.eye(self.size)

    def coordinates(self, reported: Floats) -> Floats:
        return (reported - self._guess) / self._unit

    def names(self) -> list[str]:
        return [f"{self.name}[{k}]" for k in range(self.size)]

    def scatter(self) -> Floats:
        return np.asarray(1 / np.sqrt(1 + self._precision))

    def _jacobians(self, x: Floats, tables: TableValues) -> dict[LearnedTable, Floats]:
        """Return a (size, entries) matrix for each place; for probabilities, of their logs."""
        jacobians = {place: np.empty((self.size, len(flat_values(table)))) for place, table in tables.items()}
        for k in range(self.size):
            nudge = _STEP * (np.arange(self.size) == k)
            above = self.tables(x + nudge)
            below = self.tables(x - nudge)
            for place, table in tables.items():
                change = _at_entries_of(table, above[place]) - _at_entries_of(table, below[place])
                jacobians[place][k] = (change / table.values if isinstance(table, Rows) else change) / (
                    2 * _STEP
                )
        return jacobians


def flat_values(table: Values) -> Floats:
    return table.values if isinstance(table, Rows) else np.asarray(table)


def _at_entries_of(table: Rows, other: Values) -> Floats:
    if isinstance(other, Rows) and not same_pattern(other, table):
        return values_at(other, table)
    return flat_values(other)


def _effects(place: LearnedTable, jacobian: Floats) -> Floats:
    """Return how much a unit of each parameter changes the table in this place."""
    if place.unit is not None:
        return np.asarray(np.abs(jacobian / place.unit).max(axis=1))
    return np.asarray(
        [row_sums(place.guess.starts, place.guess.values * row**2).max() ** 0.5 for row in jacobian]
    )
