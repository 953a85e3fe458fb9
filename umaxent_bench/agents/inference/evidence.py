"""Where sensors meet data: what each step says about the state, and the gradient's way back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.kernels.extensions.runs import RUN
from umaxent_bench.kernels.sparse import Rows, compress, read_transposed
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers

from ..kernels.gaussian import add_log_densities
from ..model.mdp import MDP
from ..model.sensors import GaussianSensor, Sensors, SymbolSensor
from ..model.tracks import SensorKey, Tracks
from .sensor_gradients import Gradients, seen_entries, sensor_gradients

_PLAUSIBLE = 10.0  # A beam holds about as many states as come within these nats of a reading's best.
_SAMPLED = 64


class Evidence(ABC):
    """Each step has a symbol, and each symbol a likelihood in each state."""

    symbols: Integers
    n_states: int
    constants: Floats = NO_VECTOR  # Taken out of each step's logs, to keep them in range.
    by_action: Floats = NO_MATRIX  # (steps, S * A) logs, from sensors that depend on the action
    rest: Floats = NO_VECTOR  # For each symbol, a bound on the logs that `log_rows` leaves out.

    @property
    @abstractmethod
    def log_rows(self) -> Rows:
        """For each symbol, its log-likelihood in the states that can emit it."""

    @abstractmethod
    def of(self, tracks: Tracks, depth: float) -> "Evidence":
        """Return that of some of the tracks, whose rows reach at least `depth` nats below their best."""

    @abstractmethod
    def gradients(self, emitted: Floats, acted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        """Return the gradients of the sensors named in `keys`, given a posterior laid out as `log_rows`."""


class Extent(NamedTuple):
    entries: int  # Those of the table that are not zero.
    possible: float  # The states that a step allows, on average,
    plausible: float  # and those that it makes plausible.


class TabledEvidence(Evidence):
    """Evidence that the scaled kernels can take too."""

    n_symbols: int

    @property
    @abstractmethod
    def table(self) -> Floats:
        """The dense (1 + symbols, S) evidence, flat and padded for the kernel. Its first row is a gap's."""

    def unpadded(self, flat: Floats) -> Floats:
        """Return the (symbols, S) part of an array laid out as `table`."""
        return flat[self.n_states : -RUN].reshape(-1, self.n_states)

    @abstractmethod
    def table_gradients(self, emitted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        """As `gradients`, given a posterior laid out as `table`."""

    @abstractmethod
    def extent(self) -> Extent: ...

    def _sampled_symbols(self) -> Integers:
        return self.symbols[:: 1 + len(self.symbols) // _SAMPLED]


class SymbolEvidence(TabledEvidence):
    """From one channel, so that its size does not depend on the data's."""

    def __init__(self, key: SensorKey, channel: SymbolSensor, symbols: Integers) -> None:
        self._key = key
        self._channel = channel
        self.symbols = symbols
        self.n_symbols = channel.n_symbols
        self.n_states = len(channel.rows.starts) - 1

    @property
    def table(self) -> Floats:
        return self._channel.evidence_table

    @property
    def log_rows(self) -> Rows:
        return self._channel.logs_by_symbol

    def of(self, tracks: Tracks, depth: float) -> Evidence:
        return SymbolEvidence(self._key, self._channel, tracks.readings[self._key])

    def extent(self) -> Extent:
        _, columns, probabilities = self._channel.rows
        sample = self._sampled_symbols()
        # A few rows tell what share of the entries is plausible.
        some = probabilities[:: 1 + len(probabilities) // 10**4 | 1]
        share = np.mean(some > np.exp(-_PLAUSIBLE) * some.max())
        emitters = np.append(np.bincount(columns, minlength=self.n_symbols), self.n_states)  # A gap is -1.
        possible = float(emitters[sample].sum() / max(len(sample), 1))
        return Extent(len(columns), possible, float(share * possible))

    def table_gradients(self, emitted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        rows = self._channel.rows
        counts = np.empty(len(rows.values))
        read_transposed(rows, emitted[self.n_states :], counts)
        return self._gradients_of(counts)

    def gradients(self, emitted: Floats, acted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        counts = np.empty(len(emitted))
        counts[self._channel.by_symbol[1]] = emitted
        return self._gradients_of(counts)

    def _gradients_of(self, counts: Floats) -> Gradients:
        return {(self._key, "rows"): TableGradient.of_counts(self._channel.rows, counts)}


class StepEvidence(TabledEvidence):
    """From any sensors at once: every step is a symbol of its own, and has a row of logs."""

    def __init__(self, mdp: MDP, sensors: Sensors, tracks: Tracks) -> None:
        self._mdp = mdp
        self._sensors = sensors
        self._tracks = tracks
        self.n_symbols, self.n_states = steps, n_states = int(tracks.offsets[-1]), mdp.n_states
        limits.check("one trajectory's steps * states", steps * cells_a_step(mdp, sensors), limits.CELLS)
        self.symbols = np.arange(steps, dtype=np.int32)
        logs = np.zeros((steps, n_states))
        self.constants = np.zeros(steps)
        if any(sensor.per_action for sensor in sensors.values()):
            self.by_action = np.zeros((steps, n_states * mdp.n_actions))
        for key, sensor in sensors.items():
            readings = tracks.readings[key]
            if isinstance(sensor, GaussianSensor):
                add_log_densities(readings, *sensor.tables, logs, self.constants)
            elif readings.ndim == 2:
                logs += self._less_peaks(readings[:, sensor.rows.columns])  # A state may have copies.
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

    @property
    def log_rows(self) -> Rows:
        return self._log_rows

    @cached
    def _table(self) -> Floats:
        flat = np.zeros((1 + self.n_symbols) * self.n_states + RUN)
        flat[: self.n_states] = 1
        np.exp(self._logs.ravel(), out=flat[self.n_states : -RUN])
        return flat

    @cached
    def _log_rows(self) -> Rows:
        return compress(self._logs, -np.inf)

    def of(self, tracks: Tracks, depth: float) -> Evidence:
        return StepEvidence(self._mdp, self._sensors, tracks)

    def extent(self) -> Extent:
        logs = self._logs[self._sampled_symbols()]
        possible, plausible = (np.sum(logs > least) / max(len(logs), 1) for least in (-np.inf, -_PLAUSIBLE))
        return Extent(self._logs.size, float(possible), float(plausible))

    def table_gradients(self, emitted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        return sensor_gradients(self._sensors, keys, self._tracks, self.unpadded(emitted), NO_MATRIX)

    def gradients(self, emitted: Floats, acted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        return sensor_gradients(
            self._sensors, keys, self._tracks, self.log_rows._replace(values=emitted), acted
        )


def _seen_columns(channel: SymbolSensor, readings: Integers) -> tuple[Floats, Integers]:
    count, of_step, entries, places = seen_entries(channel, readings)
    table = np.zeros((count, len(channel.rows.starts) - 1))
    table[0] = 1.0
    table[places] = channel.rows.values[entries]
    return table, of_step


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


def evidence_of(mdp: MDP, sensors: Sensors, tracks: Tracks) -> TabledEvidence:
    """Return evidence that leaves no state out."""
    if not has_symbols(sensors, tracks):
        return StepEvidence(mdp, sensors, tracks)
    ((key, channel),) = sensors.items()
    assert isinstance(channel, SymbolSensor)
    return SymbolEvidence(key, channel, tracks.readings[key])
