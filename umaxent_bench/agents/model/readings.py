"""The one check of real-valued readings: it names those that no state explains.

A symbol that no state emits makes its trajectory impossible, which is an error. A Gaussian rules nothing
out, so one wild reading would instead outweigh all the others in silence.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from umaxent_bench.core.sequences import Steps
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.gaussian import unexplained
from .population import Task
from .sensors import GaussianSensor
from .tracks import Part

_WILD_STDS = 12.0
_WILD_MEDIANS = 30.0  # Where the sensor is only a guess: times the median miss of all the readings.
_SAMPLED, _LISTED = 200, 3


def warn_of_unexplained_readings(tasks: Sequence[Task], parts: Sequence[Part]) -> None:
    places = list[str]()
    count = 0
    for task, tracks, numbers in parts:
        for key, sensor in tasks[task].sensors.items():
            if isinstance(sensor, GaussianSensor):
                readings = tracks.readings[key]
                steps = Steps(tracks.offsets, None, numbers)
                wild = _wild_steps(sensor, readings)
                if len(tracks.sample_weights):
                    wild = wild[tracks.sample_weights.repeat(tracks.lengths)[wild] > 0]
                of = "" if key is None else f" of {key!r}"
                places += [
                    f"{steps.place(step)}{of} reads {readings[step].tolist()}" for step in wild[:_LISTED]
                ]
                count += len(wild)
    if count:
        warnings.warn(
            f"observations: {count:,} {'reading is' if count == 1 else 'readings are'} far from every "
            f"state's mean, and can outweigh all the others: {'; '.join(places[:_LISTED])}. Mark a faulty "
            "reading as NaN",
            stacklevel=4,
        )


def _wild_steps(sensor: GaussianSensor, readings: Floats) -> Integers:
    tables = sensor.tables
    limit = _WILD_STDS**2 + 2 * sensor.shape[0]
    wild = np.flatnonzero(unexplained(readings, *tables, limit))
    if len(wild) and sensor.learned_tables:
        some = readings[~np.isnan(readings).all(axis=1)]
        typical = np.median(unexplained(some[:: 1 + len(some) // _SAMPLED].copy(), *tables, 0.0))
        wild = wild[unexplained(readings[wild], *tables, limit + _WILD_MEDIANS**2 * typical) > 0]
    return wild
