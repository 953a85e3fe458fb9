"""Evidence for a large map, which lists at each step only the states that explain its readings.

A k-d tree over the sensors' means (Bentley, 1975) finds them, with an upper bound on the likelihood of all
the other states.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.shortlists import SensorIndex, boxes_around, probable_entries, shortlists
from ..model.mdp import MDP
from ..model.sensors import GaussianSensor, Sensors, SymbolSensor
from ..model.tracks import GAP, SensorKey, Tracks
from .beam import first_depth
from .evidence import Evidence, cells_a_step, evidence_of, has_symbols
from .sensor_gradients import Gradients, sensor_gradients

_FEWEST_STATES, _FEWEST_CELLS = 300, 2 * 10**5  # Below either, a dense table costs less than an index.
BATCH_CELLS = 10**7  # Of evidence that has a row for every step. More is built afresh, a batch at a time.
# Shares of the states, past which the scaled kernels are the faster: with their table kept, and rebuilt.
_MOST_LISTED = 0.08, 0.14
_SAMPLED = 64
_STEPS_A_PART = 1024
_IMPROBABLE = 1e-9  # As a posterior.


class ShortlistEvidence(Evidence):
    """Every step is a symbol of its own, or a gap."""

    def __init__(self, index: SensorIndex, sensors: Sensors, tracks: Tracks, depth: float) -> None:
        self._index = index
        self._sensors = sensors
        self._tracks = tracks
        self.n_states = len(index.order)
        steps = int(tracks.offsets[-1])
        readings, symbols = _side_by_side(sensors, tracks, slice(None))
        is_gap = np.isnan(readings).all(axis=1) & (symbols < 0).all(axis=1)
        self.symbols = np.where(is_gap, GAP, np.arange(steps)).astype(np.int32)
        # With no reading just before, the states left out may hold nearly all of the prediction.
        is_unsure = np.append(True, is_gap)
        is_unsure[tracks.offsets] = True
        depths = depth + math.log(self.n_states) * is_unsure[:-1]
        self.constants, self.rest = np.empty(steps), np.empty(steps)

        def listed(first: int) -> Rows:
            span = slice(first, first + _STEPS_A_PART)
            given = readings[span], symbols[span], depths[span]
            return Rows(*shortlists(index, *given, self.constants[span], self.rest[span]))

        self._rows = _stacked(in_parallel(listed, range(0, steps or 1, _STEPS_A_PART)))

    @property
    def log_rows(self) -> Rows:
        return self._rows

    def of(self, tracks: Tracks, depth: float) -> Evidence:
        return ShortlistEvidence(self._index, self._sensors, tracks, depth)

    def narrowed(self, emitted: Floats) -> Evidence:
        """Rule out the states that this posterior, laid out as `log_rows`, makes improbable.

        A step that has none keeps its row: its track has no weight, or needed a wider beam.
        """
        starts, columns, logs = self._rows
        narrow = copy.copy(self)
        kept_starts, kept, narrow.rest = probable_entries(starts, emitted, _IMPROBABLE, self.rest)
        narrow._rows = Rows(kept_starts, columns[kept], logs[kept])
        return narrow

    def gradients(self, emitted: Floats, acted: Floats, keys: Sequence[SensorKey]) -> Gradients:
        return sensor_gradients(self._sensors, keys, self._tracks, self._rows._replace(values=emitted), acted)


def is_worth_listing(mdp: MDP, tracks: Tracks) -> bool:
    return bool(mdp.n_states >= _FEWEST_STATES and int(tracks.offsets[-1]) * mdp.n_states >= _FEWEST_CELLS)


def quickest_evidence(
    mdp: MDP, sensors: Sensors, tracks: Tracks, is_learned: bool = False
) -> tuple[Callable[[Tracks], Evidence], float]:
    """Return what makes the evidence of any of these tracks, and how many cells that takes a step."""
    whole = partial(evidence_of, mdp, sensors)
    if has_symbols(sensors, tracks):
        return whole, 0
    steps = int(tracks.offsets[-1])
    can_list = all(
        isinstance(sensor, GaussianSensor) or (not sensor.per_action and tracks.readings[key].ndim == 1)
        for key, sensor in sensors.items()
    )
    if can_list and is_worth_listing(mdp, tracks):
        index = _index_of(sensors, mdp.n_states)
        depth = first_depth(mdp.n_states, tracks.longest)
        readings, symbols = _side_by_side(sensors, tracks, slice(None, None, 1 + steps // _SAMPLED | 1))
        depths = np.full(len(readings), depth)
        unused = np.empty(len(readings))
        starts = shortlists(index, readings, symbols, depths, unused, unused)[0]
        listed = int(starts[-1]) / max(int(np.count_nonzero(np.diff(starts))), 1)
        is_rebuilt = is_learned or steps * mdp.n_states > BATCH_CELLS
        if listed <= _MOST_LISTED[is_rebuilt] * mdp.n_states:
            return partial(ShortlistEvidence, index, sensors, depth=depth), 2 * listed
    return whole, cells_a_step(mdp, sensors)


def _stacked(parts: Sequence[Rows]) -> Rows:
    firsts = np.cumsum([0, *(len(part.values) for part in parts)], dtype=np.uint64)
    starts = [part.starts[:-1] + first for part, first in zip(parts, firsts, strict=False)]
    _, columns, logs = zip(*parts, strict=True)
    return Rows(np.concatenate([*starts, firsts[-1:]]), np.concatenate(columns), np.concatenate(logs))


def _index_of(sensors: Sensors, n_states: int) -> SensorIndex:
    gaussians = [sensor.tables for sensor in sensors.values() if isinstance(sensor, GaussianSensor)]
    means, std = (np.vstack([np.empty((0, n_states)), *(pair[k] for pair in gaussians)]) for k in (0, 1))
    order = np.arange(n_states)
    if gaussians:
        from scipy.spatial import cKDTree

        places = means.T / std.mean(axis=1)
        order = cKDTree(places, leafsize=8, compact_nodes=False).indices.astype(np.int64)
    boxes = boxes_around(means, std, order)
    leaves = np.empty(n_states, np.int64)
    leaves[order] = np.arange(len(boxes) - n_states, len(boxes))
    channels = Rows(np.zeros(1, np.uint64), np.empty(0, np.uint32), np.empty(0))
    for sensor in sensors.values():
        if isinstance(sensor, SymbolSensor):
            starts, states, logs = channels
            own = sensor.logs_by_symbol
            starts = np.append(starts, starts[-1] + own.starts[1:])
            channels = Rows(starts, np.append(states, own.columns), np.append(logs, own.values))
    return SensorIndex(boxes, order, leaves, channels)


def _side_by_side(sensors: Sensors, tracks: Tracks, steps: slice) -> tuple[Floats, Integers]:
    """Return the (steps, D) readings of all the Gaussians, and the atlas's row for each channel's symbol."""
    count = len(range(tracks.offsets[-1])[steps])
    first_row = 0
    readings = [np.empty((count, 0))]
    symbols = [np.empty((count, 0), np.int64)]
    for key, sensor in sensors.items():
        own = tracks.readings[key][steps]
        if isinstance(sensor, GaussianSensor):
            readings.append(own)
        else:
            symbols.append(np.where(own < 0, GAP, own + np.int64(first_row))[:, None])
            first_row += sensor.n_symbols
    return np.ascontiguousarray(np.hstack(readings)), np.ascontiguousarray(np.hstack(symbols))
