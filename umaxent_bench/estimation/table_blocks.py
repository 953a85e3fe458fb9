"""The blocks that learn a table. One stand-in is one block, in however many places it stands.

Their coordinates are 0 at the guess, and a change of 1 in any of them matters about as much.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.kernels.sparse import Rows, log_tilt, row_of_entry, row_sums, same_pattern, values_at
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers
from umaxent_bench.kernels.vectors import Curvature

from .blocks import Block, Point, Slopes
from .record import EntryNames
from .table_gradient import Slope
from .unknown import Filling, Parametric, Slot, precisions

_STEP = 3e-5  # For central differences.


class _Tilted(NamedTuple):
    chances: Floats
    log_ratios: Floats  # To the guess.


class Logits(Block):
    """An `Unknown`: each row is its guess times exp(x), normalised."""

    def __init__(self, slots: Sequence[Slot], name: str, n: float) -> None:
        self.name, self._layout, self._n = name, slots[0].layout, n
        self._guess, self._sources = _shared_guess(slots)
        self._rows = row_of_entry(self._guess)
        self._strength = slots[0].strengths()[self._rows]
        self._imagined = self._strength * self._guess.values
        self.size, self.spread = len(self._rows), np.ones(len(self._rows))
        self.n_free = int(np.count_nonzero(np.diff(self._rows) == 0))

    @property
    def has_prior(self) -> Any:
        return self._strength > 0

    def tables(self, x: Floats) -> Filling:
        return self.at(x).tables

    def at(self, x: Floats) -> Point:
        tilted, tables = self._tilted(x), {}
        for slot, source in self._sources.items():
            own = tilted.chances if source is None else np.append(tilted.chances, 1.0)[source]
            tables[slot] = Rows(slot.guess.starts, slot.guess.columns, own)
        return Point(x, tables, tilted)

    def penalty(self, x: Floats) -> float:
        return -float(self._imagined @ log_tilt(self._guess, x)) / self._n

    def descent(self, point: Point, slopes: Slopes) -> tuple[float, Floats]:
        penalty = -float(self._imagined @ point.inner.log_ratios) / self._n
        return penalty, self._gradient(point.inner, self._gathered(slopes))

    def curvature(self, point: Point, slopes: Slopes) -> Curvature:
        # Between the expected and the observed count, so that a step is close to EM's closed form.
        slope = self._gathered(slopes)
        expected = slope.information + self._strength * point.inner.chances / self._n
        return NO_MATRIX, expected + np.maximum(-self._gradient(point.inner, slope), 0) / 2

    def prior_information(self, x: Floats) -> Floats:
        chances, slopes = self.reported_slopes(x)
        return np.asarray((self._strength * chances)[:, None] * slopes)

    def reported(self, x: Floats) -> Floats:
        return self._tilted(x).chances

    def reported_slopes(self, x: Floats) -> tuple[Floats, Floats]:
        chances = self.reported(x)
        return chances, np.eye(self.size) - (self._rows[:, None] == self._rows) * chances

    def coordinates(self, reported: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(reported, 1e-300)) - np.log(self._guess.values))

    def names(self) -> EntryNames:
        return EntryNames(self.name, self._layout, self._guess)

    def scatter(self) -> Floats:
        return np.full(self.size, 0.5)

    def free(self, x: Floats) -> Integers:
        order = np.lexsort((-self.reported(x), self._rows))
        return np.sort(order[1:][np.diff(self._rows[order]) == 0])  # All but each row's largest.

    def _tilted(self, x: Floats) -> _Tilted:
        log_ratios = log_tilt(self._guess, x)
        return _Tilted(np.exp(log_ratios + np.log(self._guess.values)), log_ratios)

    def _gradient(self, tilted: _Tilted, slope: Slope) -> Floats:
        guess, (chances, logs) = self._guess.values, tilted
        # Near the guess, a strong prior's pull would be lost in a plain difference.
        excess = np.where(logs < 1, guess * np.expm1(np.minimum(logs, 1)), chances - guess)
        ascent = slope.gradient - chances * row_sums(self._guess.starts, slope.gradient)
        return np.asarray(self._strength * excess / self._n - ascent)

    def _gathered(self, slopes: Slopes) -> Slope:
        """Add up the slopes from every place. One in a task with no track has none."""

        def moved(slope: Slope, source: Integers | None) -> Slope:
            if source is None:
                return slope
            return Slope(
                *(np.bincount(source, part, self.size + 1)[: self.size].astype(float) for part in slope)
            )

        found = [moved(slopes[slot], source) for slot, source in self._sources.items() if slot in slopes]
        return reduce(Slope.plus, found) if found else Slope(np.zeros(self.size), np.zeros(self.size))


def _shared_guess(slots: Sequence[Slot]) -> tuple[Rows, dict[Slot, Integers | None]]:
    """Return the rows that any place uses, and where among them each place's entries are.

    A place that uses them all has None. An entry of a row that it ignores lies just past the end.
    """
    first = slots[0]
    ignores = any(slot.ignored is not None and slot.ignored.any() for slot in slots)
    if not ignores and all(same_pattern(slot.guess, first.guess) for slot in slots):
        return first.guess, dict.fromkeys(slots)
    if not ignores or any(slot.layout.shape != first.layout.shape for slot in slots):
        raise ValueError(
            f"one Unknown stands as {first.name} in places that read it differently; give each its own"
        )
    width, keys = first.layout.shape[-1], {}
    for slot in slots:
        rows = row_of_entry(slot.guess)
        used = True if slot.ignored is None else ~slot.ignored[rows]
        keys[slot] = np.where(used, rows * width + slot.guess.columns, np.iinfo(np.int64).max)
    shared, where = np.unique(np.concatenate(list(keys.values())), return_index=True)
    shared, values = shared[:-1], np.concatenate([slot.guess.values for slot in slots])[where[:-1]]
    starts = np.searchsorted(shared // width, np.arange(len(first.guess.starts))).astype(np.uint64)
    guess = Rows(starts, (shared % width).astype(np.uint32), values)
    return guess, {slot: np.searchsorted(shared, own) for slot, own in keys.items()}


class Function(Block):
    """A `Parametric`, differentiated by central differences."""

    def __init__(self, slots: Sequence[Slot], name: str, n: float) -> None:
        assert isinstance(slots[0].given, Parametric)
        self.name, self.slots, self._given, self._n = name, slots, slots[0].given, n
        self._guess: Floats = self._given.guess
        self.size = self.n_free = len(self._guess)
        self.spread = np.ones(self.size)
        entries = sum(len(flat_values(slot.guess)) for slot in slots)
        limits.check(
            f"the parameters * entries of the Parametric in {name}", self.size * entries, limits.CELLS
        )
        self._unit: Floats = np.maximum(np.abs(self._guess), 1e-2) / 30  # For a first look.
        try:
            jacobians = self._jacobians(np.zeros(self.size), {slot: slot.guess for slot in slots})
        except OutOfRangeError as error:
            raise ValueError(
                f"{error}. That is just beside its guess: start further inside the function's range"
            ) from None
        per_unit = np.max([_effects(slot, jacobians[slot]) for slot in slots], axis=0) / self._unit
        # A parameter that does nothing at the guess may do much nearby, so its unit is capped.
        self._unit = 1 / np.where(per_unit > 1e-12, per_unit, 1 / np.maximum(np.abs(self._guess), 1))
        precision = precisions(self._given.prior_std, range(self.size), "parameters")
        self._unit /= np.maximum(1, self._unit * np.sqrt(precision) / 10)
        self._precision = precision * self._unit**2

    @property
    def has_prior(self) -> Any:
        return self._precision > 0

    def tables(self, x: Floats) -> Filling:
        parameters = self.reported(x)
        table = self._given.table_at(parameters)
        return {slot: slot.values_of(table, parameters) for slot in self.slots}

    def at(self, x: Floats) -> Point:
        tables = self.tables(x)
        return Point(x, tables, self._jacobians(x, tables))

    def penalty(self, x: Floats) -> float:
        return float(self._precision @ (x * x)) / 2 / self._n

    def descent(self, point: Point, slopes: Slopes) -> tuple[float, Floats]:
        gradient = self._precision * point.x / self._n
        for slot, jacobian in point.inner.items():
            if slot in slopes:
                gradient -= jacobian @ slopes[slot].gradient
        return self.penalty(point.x), gradient

    def curvature(self, point: Point, slopes: Slopes) -> Curvature:
        # The gradient's size keeps a step within one unit, beyond which the function may be another thing.
        block = np.diag(np.abs(self.descent(point, slopes)[1]) + self._precision / self._n)
        for slot, jacobian in point.inner.items():
            if slot in slopes:
                block += (jacobian * slopes[slot].information) @ jacobian.T
        return block, NO_VECTOR

    def prior_information(self, x: Floats) -> Floats:
        return np.diag(self._precision)

    def reported(self, x: Floats) -> Floats:
        return self._guess + self._unit * x

    def reported_slopes(self, x: Floats) -> tuple[Floats, Floats]:
        return self._unit, np.eye(self.size)

    def coordinates(self, reported: Floats) -> Floats:
        return (reported - self._guess) / self._unit

    def names(self) -> list[str]:
        return [f"{self.name}[{k}]" for k in range(self.size)]

    def scatter(self) -> Floats:
        return np.asarray(1 / np.sqrt(1 + self._precision))

    def _jacobians(self, x: Floats, tables: Filling) -> dict[Slot, Floats]:
        """Return a (size, entries) matrix for each place; for probabilities, of their logs."""
        jacobians = {slot: np.empty((self.size, len(flat_values(table)))) for slot, table in tables.items()}
        for k in range(self.size):
            nudge = _STEP * (np.arange(self.size) == k)
            above, below = self.tables(x + nudge), self.tables(x - nudge)
            for slot, table in tables.items():
                change = _at_entries_of(table, above[slot]) - _at_entries_of(table, below[slot])
                jacobians[slot][k] = (change / table.values if isinstance(table, Rows) else change) / (
                    2 * _STEP
                )
        return jacobians


def flat_values(table: Any) -> Floats:
    return table.values if isinstance(table, Rows) else np.asarray(table)


def _at_entries_of(table: Any, other: Any) -> Floats:
    if isinstance(other, Rows) and not same_pattern(other, table):
        return values_at(other, table)
    return flat_values(other)


def _effects(slot: Slot, jacobian: Floats) -> Any:
    """Return how much a unit of each parameter changes the table in this place."""
    if slot.unit is not None:
        return np.abs(jacobian / slot.unit).max(axis=1)
    return [row_sums(slot.guess.starts, slot.guess.values * slopes**2).max() ** 0.5 for slopes in jacobian]
