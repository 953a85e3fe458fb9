"""The one check of real-valued readings: it finds those that no state explains.

A symbol that no state emits makes its trajectory impossible, which is an error. A Gaussian rules nothing
out, so one wild reading would instead outweigh all the others. A fit therefore takes it as a gap. A score
keeps it, or a model could gain by explaining less.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from umaxent_bench.core.sequences import Steps
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from ..kernels.gaussian import unexplained
from .population import Task
from .sensors import GaussianSensor
from .tracks import Part

_WILD_STDS = 12.0
_WILD_MEDIANS = 30.0  # Where the sensor is only a guess: times the median miss of all the readings.
_MOST_WILD = 0.5  # Of the readings. Beyond it, the fault is the sensor's description.
_SAMPLED, _LISTED = 200, 3


def check_readings(tasks: Sequence[Task], parts: Sequence[Part], *, leave_out: bool) -> None:
    places = list[str]()
    count = 0
    for task, tracks, numbers in parts:
        for key, sensor in tasks[task].sensors.items():
            if isinstance(sensor, GaussianSensor):
                readings = tracks.readings[key]
                steps = Steps(tracks.offsets, NO_VECTOR, numbers)
                wild = _wild_steps(sensor, readings)
                if len(tracks.sample_weights):
                    wild = wild[tracks.sample_weights.repeat(tracks.lengths)[wild] > 0]
                of = "" if key is None else f" of {key!r}"
                places += [
                    f"{steps.place(step)}{of} reads {readings[step].tolist()}" for step in wild[:_LISTED]
                ]
                count += len(wild)
                if leave_out and len(wild):
                    _leave_out(readings, wild, places[-1])
    if count:
        outcome = "left out" if leave_out else "kept, as the model has no faults"
        warnings.warn(
            f"observations: {count:,} {'reading is' if count == 1 else 'readings are'} far from every "
            f"state's mean, and {outcome}: {'; '.join(places[:_LISTED])}",
            stacklevel=4,
        )


def _leave_out(readings: Floats, wild: Integers, example: str) -> None:
    if len(wild) > max(_MOST_WILD * (~np.isnan(readings).all(axis=1)).sum(), _LISTED):
        raise ValueError(
            f"observations: most readings are far from every state's mean: {example}. Check their units and "
            "order against the Gaussian's means, and its std"
        )
    readings[wild] = np.nan  # They are our own copy.


def _wild_steps(sensor: GaussianSensor, readings: Floats) -> Integers:
    tables = sensor.tables
    limit = _WILD_STDS**2 + 2 * sensor.shape[0]
    wild = np.flatnonzero(unexplained(readings, *tables, limit))
    if len(wild) and sensor.learned_tables:
        some = readings[~np.isnan(readings).all(axis=1)]
        typical = np.median(unexplained(some[:: 1 + len(some) // _SAMPLED].copy(), *tables, 0.0))
        wild = wild[unexplained(readings[wild], *tables, limit + _WILD_MEDIANS**2 * typical) > 0]
    return wild
