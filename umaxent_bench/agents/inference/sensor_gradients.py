"""From each step's posterior over the states to the gradient in the sensors' own tables."""

from collections.abc import Sequence

import numpy as np

from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.kernels.sparse import Rows, compress, row_of_entry
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.gaussian import moments
from ..model.sensors import GaussianSensor, Sensors, SymbolSensor
from ..model.tracks import GAP, SensorKey, Tracks

Gradients = dict[tuple[SensorKey, str], TableGradient]  # By a sensor's key and the name of its field.


def added(left: Gradients, right: Gradients) -> Gradients:
    return left | {key: gradient.plus(left.get(key)) for key, gradient in right.items()}


def sensor_gradients(
    sensors: Sensors, keys: Sequence[SensorKey], tracks: Tracks, posterior: Floats | Rows, acted: Floats
) -> Gradients:
    """`posterior` is (steps, S), dense or not. `acted` (steps, S * A) serves sensors of the action."""
    found: Gradients = {}
    for key in keys:
        sensor = sensors[key]
        readings = tracks.readings[key]
        if isinstance(sensor, GaussianSensor):
            rows = posterior if isinstance(posterior, Rows) else compress(posterior)
            mass, first, second = moments(readings, *sensor.tables, rows).reshape(3, -1)
            found[key, "means"] = TableGradient(first / sensor.std, mass / sensor.std**2)
            found[key, "std"] = TableGradient((second - mass) / sensor.std, 2 * mass / sensor.std**2)
        else:
            counts = _symbol_counts(sensor, readings, acted if sensor.per_action else posterior)
            found[key, "rows"] = TableGradient.of_counts(sensor.rows, counts)
    return found


def seen_entries(
    channel: SymbolSensor, readings: Integers
) -> tuple[int, Integers, Integers, tuple[Integers, Integers]]:
    """Number the symbols that occur. Return their count, each step's, and the channel's entries for them."""
    seen, of_step = np.unique(np.append(readings, GAP), return_inverse=True)
    number = np.zeros(channel.n_symbols, np.int64)
    number[seen[1:]] = np.arange(1, len(seen))
    entries = np.flatnonzero(number[channel.rows.columns])
    places = number[channel.rows.columns[entries]], row_of_entry(channel.rows)[entries]
    return len(seen), of_step[:-1], entries, places


def _symbol_counts(channel: SymbolSensor, readings: Integers, posterior: Floats | Rows) -> Floats:
    from scipy import sparse

    count, of_step, entries, places = seen_entries(channel, readings)
    steps = len(of_step)
    counts = np.zeros(len(channel.rows.values))
    if isinstance(posterior, Rows):
        cells = of_step[row_of_entry(posterior)], posterior.columns.astype(np.int64)
        by_symbol = sparse.csr_array((posterior.values, cells), shape=(count, len(channel.rows.starts) - 1))
    else:
        shown = sparse.csc_array((np.ones(steps), of_step, np.arange(steps + 1)), shape=(count, steps))
        by_symbol = shown @ posterior
    if len(entries):
        counts[entries] = np.ravel(by_symbol[places])
    return counts
