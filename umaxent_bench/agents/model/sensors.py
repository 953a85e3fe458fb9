"""Sensors: what a step's reading says about its state, apart from any data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.probabilities import Layout, read_channel
from umaxent_bench.estimation.model.unknown import (
    Learnable,
    LearnedTable,
    Parametric,
    TableValues,
    Unknown,
    bound,
)
from umaxent_bench.kernels.extensions.lanes import buffer
from umaxent_bench.kernels.extensions.runs import RUN
from umaxent_bench.kernels.sparse import Rows, fill_transposed, identity, transposed
from umaxent_bench.kernels.types import Floats, Integers

from .mdp import MDP
from .tracks import SensorKey


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A sensor with D real-valued readings a step: each is its state's mean plus Gaussian noise.

    A track is then a (steps, D) array, in which NaN is a missing value.

    Parameters
    ----------
    means
        (S, D), or (S,) for one reading a step; or a `Parametric`, to be learned.
    std
        The noise's standard deviation, which broadcasts to `means`; or a `Parametric`.

    Examples
    --------
    >>> line = ub.grid("A . . B")
    >>> gps = ub.Gaussian(line.places, std=0.3)
    >>> ub.simulate(line.mdp(horizon=5), [0, 0, 0, 1], 10, gps, seed=0).observations.shape
    (10, 5, 2)
    """

    means: Learnable
    std: Learnable

    def __post_init__(self) -> None:
        _gaussian("", self, None)


@dataclass(frozen=True, eq=False)
class SymbolSensor:
    """A sensor of symbols. With no layout, it is the absence of one: states are seen as they are."""

    rows: Rows  # One for each state, or for each state and action.
    layout: Layout | None
    learned_tables: Mapping[str, LearnedTable] = field(default_factory=dict)

    @property
    def n_symbols(self) -> int:
        return len(self.rows.values) if self.layout is None else self.layout.shape[-1]

    @property
    def per_action(self) -> bool:
        return self.layout is not None and len(self.layout.shape) == 3

    @cached
    def by_symbol(self) -> tuple[Rows, Integers]:
        return transposed(self.rows, self.n_symbols)

    @cached
    def logs_by_symbol(self) -> Rows:
        starts, states, probabilities = self.by_symbol[0]
        with np.errstate(divide="ignore"):
            return Rows(starts, states, np.log(probabilities))

    @cached
    def evidence_table(self) -> Floats:
        """The dense (1 + symbols, S) likelihoods, flat and padded for the kernels. Row 0 is a gap's."""
        n_states = len(self.rows.starts) - 1
        flat = buffer((1 + self.n_symbols) * n_states + RUN, 1).ravel()
        flat.fill(0.0)
        flat[:n_states] = 1
        fill_transposed(self.rows, flat[n_states:-RUN])
        return flat

    def public(self) -> Channel:
        return None if self.layout is None else self.layout.present(self.rows)


@dataclass(frozen=True, eq=False)
class GaussianSensor:
    """A `Gaussian` as kernels take it."""

    means: Floats  # (D * S,), by reading and then by state, as is the next.
    std: Floats
    shape: tuple[int, int]  # (D, S)
    layouts: tuple[Layout, Layout]
    learned_tables: Mapping[str, LearnedTable] = field(default_factory=dict)
    per_action = False

    def public(self) -> Gaussian:
        means = self.shaped(self.means)
        std = self.shaped(self.std)
        layout, given = self.layouts
        padded = (1,) * (std.ndim - len(given.shape)) + given.shape
        std = std[tuple(slice(size) for size in padded)].reshape(given.shape)[()]  # Undoes the broadcast.
        if layout.labels:
            import pandas as pd

            means = pd.DataFrame(means, *layout.labels)
        return Gaussian(means, std)

    @property
    def tables(self) -> tuple[Floats, Floats]:
        """The means and the std, each (D, S)."""
        return self.means.reshape(self.shape), self.std.reshape(self.shape)

    def shaped(self, values: Floats) -> Floats:
        """Return flat values in the shape that `means` was given."""
        return values.reshape(self.shape).T.reshape(self.layouts[0].shape).copy()


Sensor = SymbolSensor | GaussianSensor
Sensors = Mapping[SensorKey, Sensor]
# A sensor as a user gives it: a table, a Gaussian, a dict of these, or None if states are seen exactly.
Channel: TypeAlias = "Learnable | Gaussian | Mapping[str, Learnable | Gaussian | None] | None"


def read_sensors(channel: Channel, mdp: MDP) -> Sensors:
    if not isinstance(channel, Mapping):
        return {None: _sensor(None, channel, mdp)}
    if not channel or None in channel:
        raise ValueError("channel, as a dict, needs at least one sensor, and a name for each")
    return {key: _sensor(key, sensor, mdp) for key, sensor in channel.items()}


def filled(sensors: Sensors, tables: TableValues) -> Sensors:
    """Return plain sensors, with these values for their learned tables."""
    if not any(sensor.learned_tables for sensor in sensors.values()):
        return sensors
    return {
        key: replace(
            sensor,
            learned_tables={},
            **{name: tables[learned_table] for name, learned_table in sensor.learned_tables.items()},
        )
        if sensor.learned_tables
        else sensor
        for key, sensor in sensors.items()
    }


def public(sensors: Sensors) -> Channel:
    return sensors[None].public() if None in sensors else {key: one.public() for key, one in sensors.items()}


def _sensor(key: SensorKey, given: Channel, mdp: MDP) -> Sensor:
    prefix = "" if key is None else f"{key}."
    if isinstance(given, SymbolSensor | GaussianSensor):  # From `with_memory`.
        layout = given.layout if isinstance(given, SymbolSensor) else given.layouts[0]
        if layout is None or layout.shape[0] != mdp.n_states:
            raise ValueError("channel is from with_memory, but not for this MDP")
        return given
    if given is None:
        return SymbolSensor(identity(mdp.n_states), None)
    if isinstance(given, Gaussian):
        return _gaussian(prefix, given, mdp.n_states)
    name = "channel" if key is None else f"channel[{key!r}]"
    read = partial(read_channel, name, range(mdp.n_states), "states", mdp.n_actions)
    rows, layout, learned_table = bound(f"{prefix}channel", given, read)
    return SymbolSensor(rows, layout, {"rows": learned_table} if learned_table else {})


def _gaussian(prefix: str, given: Gaussian, n_states: int | None) -> GaussianSensor:
    for name in ("means", "std"):
        if isinstance(getattr(given, name), Unknown):
            raise ValueError(f"{name} cannot be an Unknown, which is for probabilities; use a Parametric")
    if isinstance(given.means, Parametric) and given.means is given.std:
        raise ValueError("means and std must not be the same Parametric")
    means, layout, learned_means = bound(f"{prefix}means", given.means, partial(_read_means, n_states))
    std, std_layout, learned_std = bound(f"{prefix}std", given.std, partial(_read_std, layout))
    learned_tables = {
        name: replace(learned_table, unit=std)
        for name, learned_table in (("means", learned_means), ("std", learned_std))
        if learned_table
    }
    return GaussianSensor(
        means, std, (len(means) // layout.shape[0], layout.shape[0]), (layout, std_layout), learned_tables
    )


def _read_means(n_states: int | None, means: Learnable) -> tuple[Floats, Layout]:
    labels = None
    if arrays.is_pandas(means):
        means = arrays.aligned("means", means, range(len(means)), "states")
        labels = (range(len(means)), means.columns.tolist()) if means.ndim == 2 else None
    table = arrays.require_finite("means", arrays.floats("means", means, {1: "(S,)", 2: "(S, D)"}))
    if n_states not in (None, len(table)):
        raise ValueError(f"means has {len(table)} rows, but there are {n_states} states")
    return table.T.ravel(), Layout(table.shape, labels=labels)


def _read_std(means: Layout, std: Learnable) -> tuple[Floats, Layout]:
    if arrays.is_pandas(std):
        readings = means.labels[1] if means.labels else range(means.shape[-1])
        if std.ndim == 2:
            std = arrays.aligned("std", std, range(means.shape[0]), "states")
        std = arrays.aligned("std", std, readings, "columns of means", axis=std.ndim - 1)
    given = arrays.floats("std", std, {0: "()", 1: "(D,)", 2: "(S, D)"})
    wrong = ~((given >= 1e-100) & (given <= 1e100))
    if wrong.any():
        place = arrays.first_true(wrong)
        raise arrays.OutOfRangeError(
            f"std{place or ''} is {given[tuple(place)]}, but must be positive and finite"
        )
    try:
        return np.broadcast_to(given, means.shape).T.flatten(), Layout(given.shape)
    except ValueError:
        raise ValueError(
            f"std has shape {given.shape}, which does not broadcast to means' {means.shape}"
        ) from None
