"""Where sensors meet data: what each step says about the state, and the gradient's way back."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..caching import cached
from ..kernels.extensions.tiles import RUN
from ..kernels.gaussian import add_log_densities, moments
from ..kernels.sparse import Rows, compress, row_of_entry
from ..kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers
from ..models import limits
from ..models.mdp import MDP
from ..models.sensors import GaussianSensor, Sensors, SymbolSensor
from ..models.tracks import GAP, Tracks
from .slope import Slope

Slopes = dict[tuple[Any, str], Slope]  # By a sensor's key and the name of its field.


class Evidence(ABC):
    """Each step has a symbol, and each symbol a likelihood in each state."""

    symbols: Integers
    n_symbols: int
    n_states: int
    constants: Floats = NO_VECTOR  # Taken out of each step's logs, to keep them in range.
    by_action: Floats = NO_MATRIX  # (steps, S * A) logs, from sensors that depend on the action

    @property
    @abstractmethod
    def table(self) -> Floats:
        """The dense (1 + symbols, S) evidence, flat and padded for the kernel. Its first row is a gap's."""

    @cached
    def log_rows(self) -> Rows:
        """For each symbol, its log-likelihood in the states that can emit it."""
        return self._log_rows()

    def _body(self, flat: Floats) -> Floats:
        return flat[self.n_states : -RUN].reshape(-1, self.n_states)

    @abstractmethod
    def _log_rows(self) -> Rows: ...

    @abstractmethod
    def extent(self) -> tuple[int, float]:
        """Return the number of entries that are not zero, and how many states a step allows on average."""

    @abstractmethod
    def from_table(self, emitted: Floats) -> Floats:
        """Turn a posterior laid out as `table` into the form that `slopes` takes."""

    @abstractmethod
    def from_rows(self, emitted: Floats) -> Floats:
        """The same, from one laid out as `log_rows`."""

    @abstractmethod
    def slopes(self, emitted: Floats, acted: Floats, keys: Any) -> Slopes:
        """Return the slopes of the sensors named in `keys`."""


class SymbolEvidence(Evidence):
    """From one channel, so that its size does not depend on the data's."""

    def __init__(self, key: Any, channel: SymbolSensor, symbols: Integers) -> None:
        self._key, self._channel, self.symbols = key, channel, symbols
        self.n_symbols, self.n_states = channel.n_symbols, len(channel.rows.starts) - 1

    @cached
    def _places(self) -> tuple[Integers, Integers]:
        return self._channel.rows.columns, row_of_entry(self._channel.rows)

    @property
    def table(self) -> Floats:
        return self._channel.evidence_table

    def _log_rows(self) -> Rows:
        starts, states, chances = self._channel.by_symbol[0]
        with np.errstate(divide="ignore"):
            return Rows(starts, states, np.log(chances))

    def extent(self) -> tuple[int, float]:
        columns, sample = self._channel.rows.columns, self.symbols[:: 1 + len(self.symbols) // 10**4]
        emitters = np.append(np.bincount(columns, minlength=self.n_symbols), self.n_states)  # A gap is -1.
        return len(columns), float(emitters[sample].sum() / max(len(sample), 1))

    def from_table(self, emitted: Floats) -> Floats:
        return self._body(emitted)[self._places]

    def from_rows(self, emitted: Floats) -> Floats:
        counts = np.empty(len(emitted))
        counts[self._channel.by_symbol[1]] = emitted
        return counts

    def slopes(self, emitted: Floats, acted: Floats, keys: Any) -> Slopes:
        return {(self._key, "rows"): Slope.of_counts(self._channel.rows, emitted)}


class StepEvidence(Evidence):
    """From any sensors at once: every step is a symbol of its own, and has a row of logs."""

    def __init__(self, mdp: MDP, sensors: Sensors, tracks: Tracks) -> None:
        self._sensors, self._readings = sensors, tracks.readings
        self.n_symbols, self.n_states = steps, n_states = int(tracks.offsets[-1]), mdp.n_states
        limits.check("one trajectory's steps * states", steps * cells_a_step(mdp, sensors), limits.CELLS)
        self.symbols, logs = np.arange(steps, dtype=np.int32), np.zeros((steps, n_states))
        self.constants = np.zeros(steps)
        if any(sensor.per_action for sensor in sensors.values()):
            self.by_action = np.zeros((steps, n_states * mdp.n_actions))
        for key, sensor in sensors.items():
            readings = tracks.readings[key]
            if isinstance(sensor, GaussianSensor):
                add_log_densities(readings, *_gaussian_tables(sensor), logs, self.constants)
            elif readings.ndim == 2:
                logs += self._less_peaks(readings.copy())
            else:
                table, rows = _seen_columns(sensor, readings)
                with np.errstate(divide="ignore"):
                    (self.by_action if sensor.per_action else logs)[:] += np.log(table)[rows]
        self._logs = self._less_peaks(logs)

    def _less_peaks(self, logs: Floats) -> Floats:
        """Move each step's largest log to the constants, before it can round another sensor's away."""
        peaks = np.nan_to_num(logs.max(axis=1), neginf=0.0)
        self.constants += peaks
        logs -= peaks[:, None]
        return logs

    @property
    def table(self) -> Floats:
        return self._table

    @cached
    def _table(self) -> Floats:
        flat = np.zeros((1 + self.n_symbols) * self.n_states + RUN)
        flat[: self.n_states] = 1
        np.exp(self._logs.ravel(), out=flat[self.n_states : -RUN])
        return flat

    def _log_rows(self) -> Rows:
        return compress(self._logs, -np.inf)

    def extent(self) -> tuple[int, float]:
        entries = np.count_nonzero(self._logs > -np.inf)
        return self._logs.size, float(entries / max(self.n_symbols, 1))

    def from_table(self, emitted: Floats) -> Floats:
        return self._body(emitted)

    def from_rows(self, emitted: Floats) -> Floats:
        posterior = np.zeros(self._logs.shape)
        posterior[row_of_entry(self.log_rows), self.log_rows.columns] = emitted
        return posterior

    def slopes(self, emitted: Floats, acted: Floats, keys: Any) -> Slopes:
        found: Slopes = {}
        for key in keys:
            sensor, readings = self._sensors[key], self._readings[key]
            if isinstance(sensor, GaussianSensor):
                mass, first, second = moments(readings, *_gaussian_tables(sensor), emitted).reshape(3, -1)
                found[key, "means"] = Slope(first / sensor.std, mass / sensor.std**2)
                found[key, "std"] = Slope((second - mass) / sensor.std, 2 * mass / sensor.std**2)
            else:
                counts = _symbol_counts(sensor, readings, acted if sensor.per_action else emitted)
                found[key, "rows"] = Slope.of_counts(sensor.rows, counts)
        return found


def _gaussian_tables(sensor: GaussianSensor) -> tuple[Floats, Floats]:
    return sensor.means.reshape(sensor.shape), sensor.std.reshape(sensor.shape)


def _seen_entries(channel: SymbolSensor, readings: Integers) -> tuple[int, Integers, Any, Any]:
    """Number the symbols that occur. Return their count, each step's, and the channel's entries for them."""
    seen, of_step = np.unique(np.append(readings, GAP), return_inverse=True)
    number = np.zeros(channel.n_symbols, np.int64)
    number[seen[1:]] = np.arange(1, len(seen))
    entries = np.flatnonzero(number[channel.rows.columns])
    return (
        len(seen),
        of_step[:-1],
        entries,
        (number[channel.rows.columns[entries]], row_of_entry(channel.rows)[entries]),
    )


def _seen_columns(channel: SymbolSensor, readings: Integers) -> tuple[Floats, Integers]:
    count, of_step, entries, places = _seen_entries(channel, readings)
    table = np.zeros((count, len(channel.rows.starts) - 1))
    table[0], table[places] = 1.0, channel.rows.values[entries]
    return table, of_step


def _symbol_counts(channel: SymbolSensor, readings: Integers, posterior: Floats) -> Floats:
    from scipy import sparse

    count, of_step, entries, places = _seen_entries(channel, readings)
    steps = len(of_step)
    by_symbol = (
        sparse.csc_array((np.ones(steps), of_step, np.arange(steps + 1)), shape=(count, steps)) @ posterior
    )
    counts = np.zeros(len(channel.rows.values))
    counts[entries] = by_symbol[places]
    return counts


def cells_a_step(mdp: MDP, sensors: Sensors) -> int:
    return mdp.n_states * (mdp.n_actions if any(one.per_action for one in sensors.values()) else 1)


def has_symbols(sensors: Sensors, tracks: Tracks) -> bool:
    (key, sensor), *others = sensors.items()
    return (
        not others
        and isinstance(sensor, SymbolSensor)
        and not sensor.per_action
        and tracks.readings[key].ndim == 1
    )


def evidence_of(mdp: MDP, sensors: Sensors, tracks: Tracks) -> Evidence:
    if not has_symbols(sensors, tracks):
        return StepEvidence(mdp, sensors, tracks)
    ((key, channel),) = sensors.items()
    assert isinstance(channel, SymbolSensor)
    return SymbolEvidence(key, channel, tracks.readings[key])
