"""Reading tracks, and checking them against the sensors that read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Observations, PerTrack, Sequences
from umaxent_bench.core.labels import by_task, in_order_of, one_each, read_sample_weight
from umaxent_bench.core.sequences import Container, Steps, container, number_of, read_steps, refuse_misaligned
from umaxent_bench.kernels.types import Array, Floats, Integers

from ..kernels.tracks import copy_symbols
from .population import Task
from .readings import check_readings
from .sensors import GaussianSensor, Sensor, SymbolSensor
from .tracks import GAP, Part, Sample, SensorKey, Tracks

if TYPE_CHECKING:
    import pandas as pd


class _Recording(NamedTuple):
    """What was passed, in one order of trajectories but not yet read."""

    observations: dict[SensorKey, Container]  # By sensor.
    actions: Container | None
    sample_weights: Floats


def read_sample(
    tasks: Sequence[Task],
    observations: Observations,
    actions: Sequences | None = None,
    sample_weight: PerTrack | None = None,
    task: PerTrack | None = None,
    *,
    may_be_blank: bool = False,
    may_be_impossible: bool = False,
    is_scored: bool = False,
) -> Sample:
    """Read the arguments of `fit_irl` that have an entry for each trajectory."""
    keys = list(tasks[0].sensors)
    by_sensor: dict[SensorKey, Sequences]
    if keys == [None]:
        by_sensor = {None: observations}
    elif isinstance(observations, Mapping) and set(observations) == set(keys):
        by_sensor = dict(observations.items())
    else:
        had = list(observations) if isinstance(observations, Mapping) else type(observations).__name__
        raise ValueError(f"observations must be a dict with the channel's keys, {keys}, not {had}")
    leader = by_sensor[keys[0]]
    labels = leader.index if arrays.is_pandas(leader) else None
    seen = {keys[0]: container(_name(keys[0]), leader)}
    size = len(seen[keys[0]])
    for key in keys[1:]:
        seen[key] = _beside(_name(key), by_sensor[key], _name(keys[0]), size, labels)
    taken = None if actions is None else _beside("actions", actions, _name(keys[0]), size, labels)
    refuse_misaligned({_name(key): own for key, own in seen.items()}, taken)
    recording = _Recording(seen, taken, read_sample_weight(sample_weight, size, labels))

    groups = [(0, None)] if task is None else by_task(one_each("task", task, size, labels), len(tasks))
    parts = []
    is_blank = not may_be_blank
    shows_no_choice = size > 1 and not may_be_impossible
    for k, numbers in groups:
        parts.append(part := Part(k, _tracks(tasks[k], recording, numbers, may_be_impossible), numbers))
        is_blank = is_blank and _is_empty(part, tasks[k])
        shows_no_choice = shows_no_choice and _shows_no_choice(part, tasks[k])
    if is_blank:
        raise ValueError("observations: nothing was recorded, so there is no data")
    if shows_no_choice:
        raise ValueError(
            f"observations holds {size:,} trajectories of one step each, and data with no move in it cannot "
            "show a reward. If it is a single trajectory, put it in a list of its own; if not, end one "
            "with a gap"
        )
    check_readings(tasks, parts, leave_out=not is_scored)
    return Sample(
        parts,
        size,
        float(recording.sample_weights.sum()) if len(recording.sample_weights) else float(size),
        labels,
    )


def read_tracks(
    task: Task,
    observations: Observations,
    actions: Sequences | None = None,
    sample_weight: PerTrack | None = None,
    **checks: bool,
) -> Tracks:
    """The same, for one task."""
    return read_sample([task], observations, actions, sample_weight, None, **checks).parts[0].tracks


def _name(key: SensorKey) -> str:
    return "observations" if key is None else f"observations[{key!r}]"


def _beside(name: str, given: Sequences, leader: str, size: int, labels: pd.Index | None) -> Container:
    """Return more data on the `leader`'s trajectories, in their order."""
    listed = container(name, in_order_of(name, given, labels))
    if len(listed) != size:
        raise ValueError(f"{name} has {len(listed)} trajectories, but {leader} has {size}")
    return listed


def _tracks(task: Task, recording: _Recording, numbers: Integers | None, may_be_impossible: bool) -> Tracks:
    mdp = task.mdps[0]
    leader = _name(next(iter(recording.observations)))
    offsets = None
    readings = {}
    for key, given in recording.observations.items():
        if mdp.copies > 1 and getattr(task.sensors[key], "layout", True) is None:
            raise ValueError("this MDP has memory, so channel must be the sensor that with_memory returned")
        steps, readings[key] = _readings(_name(key), given, task.sensors[key], numbers)
        if offsets is None:
            offsets = steps.offsets
        else:
            _refuse_other_lengths(_name(key), steps, leader, offsets)
    assert offsets is not None
    taken = (
        None if recording.actions is None else _actions(recording.actions, offsets, mdp.n_actions, numbers)
    )
    sample_weights = (
        recording.sample_weights[numbers]
        if numbers is not None and len(recording.sample_weights)
        else recording.sample_weights
    )
    tracks = Tracks(offsets, readings, taken, sample_weights)
    if mdp.horizon is not None and tracks.longest > mdp.horizon:
        hint = ". The state after the last action is a step too" if tracks.longest == mdp.horizon + 1 else ""
        raise ValueError(
            f"observations: trajectory {number_of(int(tracks.lengths.argmax()), numbers)} has "
            f"{tracks.longest} steps, but the horizon is {mdp.horizon}{hint}"
        )
    if taken is not None and not may_be_impossible and mdp.action_mask.any():
        _refuse_unavailable(tracks, Steps(offsets, taken, numbers), task)
    return tracks


def _shows_no_choice(part: Part, task: Task) -> bool:
    if part.tracks.longest > 1 or part.tracks.actions is not None or task.mdps[0].horizon == 1:
        return False
    return not any(sensor.per_action for sensor in task.sensors.values())


def _is_empty(part: Part, task: Task) -> bool:
    if part.tracks.actions is not None:
        return False
    for key, readings in part.tracks.readings.items():
        are_logs = readings.ndim == 2 and isinstance(task.sensors[key], SymbolSensor)
        if readings.any() if are_logs else not _is_blank(readings):
            return False
    return True


def _is_blank(readings: Array) -> bool:
    if readings.ndim == 1:
        return not len(readings) or (readings[0] == GAP and readings.max() == GAP)
    return bool(np.isnan(readings).all())


def _readings(name: str, given: Container, sensor: Sensor, numbers: Integers | None) -> tuple[Steps, Array]:
    if isinstance(sensor, GaussianSensor):
        labels = sensor.layouts[0].labels
        steps = read_steps(name, given, labels[1] if labels else None, numbers)
        return steps, _real_values(name, steps, sensor.shape[0])
    direct = sensor.layout is None
    steps = read_steps(name, given, range(sensor.n_symbols) if direct else None, numbers)
    if steps.values.ndim == 1 or (steps.values.shape[1] == 1 and not (direct and sensor.n_symbols == 1)):
        return steps, _whole_numbers(name, steps, sensor.n_symbols, "states" if direct else "symbols")
    if not direct:
        raise ValueError(
            f"{name} has {steps.values.shape[1]} numbers a step. For per-step log-likelihoods, channel must "
            "be None; for real-valued readings, a Gaussian"
        )
    return steps, _log_likelihoods(name, steps, sensor.n_symbols)


def _whole_numbers(name: str, steps: Steps, count: int, of: str) -> Integers:
    # Two kinds of number are all that the kernel is compiled for, and it takes no read-only array.
    kind = np.float64 if steps.values.dtype.kind == "f" else np.int64
    flat: Array = steps.values.astype(kind, copy=not steps.values.flags.writeable).ravel()
    symbols = np.empty(len(flat), np.int32)
    if (where := copy_symbols(flat, count, symbols)) >= 0:
        raise ValueError(
            f"{name}: {steps.place(where)} is {flat[where]}; the {of} are the whole numbers 0 to "
            f"{count - 1}, and -1 or NaN means that nothing was recorded"
        )
    return symbols


def _real_values(name: str, steps: Steps, dimensions: int) -> Floats:
    values = np.array(
        steps.values[:, None] if steps.values.ndim == 1 else steps.values, np.float64, order="C"
    )
    if values.shape[1] != dimensions and values.size:
        raise ValueError(
            f"{name} has {values.shape[1]} readings a step, but the Gaussian's means have {dimensions}. Each "
            "trajectory is (steps, D); put a single one in a list of its own"
        )
    wild = np.abs(values) > limits.MAGNITUDE
    if wild.any():
        where, column = arrays.first_true(wild)
        raise ValueError(
            f"{name}: {steps.place(where)} reads {values[where, column]}; use NaN for a missing value"
        )
    return values.reshape(-1, dimensions)


def _log_likelihoods(name: str, steps: Steps, n_states: int) -> Floats:
    logs = np.array(steps.values, np.float64, order="C")
    if logs.shape[1] != n_states:
        raise ValueError(
            f"{name} has {logs.shape[1]} log-likelihoods a step, but there are {n_states} states"
        )
    logs[np.isnan(logs).all(axis=1)] = 0.0
    peaks = logs.max(axis=1)
    wild = ~(np.abs(peaks) <= limits.MAGNITUDE) & (peaks != -np.inf)
    if wild.any():
        where = int(wild.argmax())
        raise ValueError(
            f"{name}: {steps.place(where)} has the log-likelihood {peaks[where]}. Use a row of zeros, or of "
            "NaN, where nothing was recorded"
        )
    if logs.size and logs.min() >= 0 and 0 < peaks.max() <= 1:
        raise ValueError(
            f"{name} has a row for each step, which is read as log-likelihoods, but every entry lies between "
            "0 and 1. For one-hot rows or probabilities, pass their logs; if these are logs, subtract 1"
        )
    return logs


def _refuse_other_lengths(name: str, steps: Steps, other: str, offsets: Integers, spare: int = 0) -> None:
    lengths, expected = np.diff(steps.offsets), np.diff(offsets)
    wrong = (lengths > expected) | (lengths < expected - spare)
    if wrong.any():
        track = int(wrong.argmax())
        raise ValueError(
            f"{name}: trajectory {number_of(track, steps.numbers)} has {lengths[track]} steps, but in "
            f"{other} it has {expected[track]}. Mark a gap where nothing was recorded"
        )


def _actions(
    actions: Container, offsets: Integers, n_actions: int, numbers: Integers | None
) -> Integers | None:
    steps = read_steps("actions", actions, None, numbers)
    if steps.values.ndim == 2 and steps.values.shape[1] != 1:
        raise ValueError(f"actions must have one whole number a step, not {steps.values.shape[1]}")
    taken = _whole_numbers("actions", steps, n_actions, "actions")
    _refuse_other_lengths("actions", steps, "observations", offsets, spare=1)
    if len(taken) < offsets[-1]:  # The last state that an episode reaches has no action.
        taken = np.insert(taken, steps.offsets[1:][np.diff(steps.offsets) < np.diff(offsets)], GAP)
    return None if _is_blank(taken) else taken


def _refuse_unavailable(tracks: Tracks, actions: Steps, task: Task) -> None:
    """Where states are hidden, such an action shows as an impossible trajectory instead."""
    allowed = np.any([mdp.action_mask == 0 for mdp in dict.fromkeys(task.mdps)], axis=0)
    taken = actions.values
    recorded = actions.values != GAP
    if len(tracks.sample_weights):
        recorded &= (tracks.sample_weights > 0).repeat(tracks.lengths)
    wrong = recorded & ~allowed.any(axis=0)[taken]
    if wrong.any():
        where = int(wrong.argmax())
        raise ValueError(
            f"actions: {actions.place(where)} is {taken[where]}, which is unavailable in every state"
        )
    for key, sensor in task.sensors.items():
        states = tracks.readings[key]
        if isinstance(sensor, SymbolSensor) and sensor.layout is None and states.ndim == 1:
            wrong = recorded & (states != GAP) & ~allowed[states, taken]
            if wrong.any():
                where = int(wrong.argmax())
                raise ValueError(
                    f"actions: {actions.place(where)} is {taken[where]}, "
                    f"which is unavailable in state {states[where]}"
                )
