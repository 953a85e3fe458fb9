"""Cutting a fleet's log into trips."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Floats

from ..kernels.tidying import STOP_SECONDS, find_stops
from ..network.places import points_in
from ..network.projection import DEGREES, Projection
from .times import in_seconds


class SplitTrips(dict[Any, Any]):
    """A dict of trips. `dropped` counts, by cause, the rows of the log that are in none."""

    dropped: dict[str, int]

    def __repr__(self) -> str:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.dropped.items())
        return f"{len(self):,} trips of {sum(map(len, self.values())):,} fixes; dropped {causes}"


def split_trips(
    log: Any,
    *,
    by: Any,
    time: Any,
    stop: float = STOP_SECONDS,
    silence: float = STOP_SECONDS,
    radius: float = 60.0,
) -> SplitTrips:
    """Cut a long table of vehicles' fixes into trips, at each stop and silence.

    Parameters
    ----------
    log
        A DataFrame with `x` and `y`, `lon` and `lat`, or points. Its rows may be in any order.
    by, time
        The names of the columns with the vehicle, and with seconds or dates.
    stop, radius
        A vehicle that stays within so many metres for so many seconds has stopped.
    silence
        A longer gap between two fixes, in seconds, also ends a trip.

    Returns
    -------
    A dict from (vehicle, number of its trip) to that trip's rows, whose times are in the column `time`. Its
    `dropped` counts the rows that are in no trip, which it also logs.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"taxi": "A", "clock": [0, 30, 60, 900, 930], "x": [0, 300, 600, 600, 900]})
    >>> trips = ub.split_trips(log.assign(y=0), by="taxi", time="clock")
    >>> list(trips), trips["A", 1]["x"].tolist()
    ([('A', 0), ('A', 1)], [600, 900])
    """
    import pandas as pd

    if not isinstance(log, pd.DataFrame):
        raise ValueError(f"log must be a pandas DataFrame, not {type(log).__name__}")
    limits.check("the number of fixes", len(log), limits.FIXES)
    stop, silence, radius = map(
        arrays.positive_number, ("stop", "silence", "radius"), (stop, silence, radius)
    )
    vehicle_of, vehicles = pd.factorize(_column(log, "by", by), sort=True)
    moments = _column(log, "time", time)
    seconds = in_seconds(f"log: the column {time!r}", moments)
    positions = _in_metres(*points_in("log", log, prefers_degrees=True))

    order = np.lexsort((*positions.T, seconds, vehicle_of))
    order = order[((vehicle_of >= 0) & np.isfinite(seconds) & np.isfinite(positions).all(axis=1))[order]]
    owners = vehicle_of[order]
    starts = np.searchsorted(owners, np.arange(len(vehicles) + 1))
    stopped = find_stops(starts, positions[order], seconds[order], radius, stop)
    is_first = stopped | (np.diff(owners, prepend=-1) != 0) | (np.diff(seconds[order], prepend=0) > silence)
    bounds = np.append(np.flatnonzero(is_first), len(order))
    is_alone = np.diff(bounds) == 1
    in_a_stop = (stopped | np.append(stopped[1:], False))[bounds[:-1]]

    is_text = moments.dtype.kind not in "iufmM"
    rows = log.assign(time=seconds if is_text else moments.array).iloc[order]
    trips = SplitTrips()
    counts = np.zeros(len(vehicles), int)
    names = vehicles.tolist()
    for first, beyond in pairwise(bounds.tolist()):
        if beyond - first > 1:
            trips[names[owners[first]], int(counts[owners[first]])] = rows.iloc[first:beyond]
            counts[owners[first]] += 1
    trips.dropped = {
        "stopped": int((is_alone & in_a_stop).sum()),
        "alone": int((is_alone & ~in_a_stop).sum()),
        "incomplete": len(log) - len(order),
    }
    if any(trips.dropped.values()):
        logging.getLogger(__name__).warning("Note: the log gave %r", trips)
    return trips


def _column(log: Any, argument: str, label: Any) -> Any:
    for column in log.columns.tolist():
        if column == label:
            return log[column]
    if label is not None and label in log.index.names:
        return log.index.get_level_values(label)
    raise ValueError(f"{argument} is {label!r}, but the log has only the columns {log.columns.tolist()}")


def _in_metres(points: Floats, crs: Any) -> Floats:
    """With no reference system, x and y are degrees if all of them could be, as they are from OSMnx."""
    known = points[np.isfinite(points).all(axis=1)]
    if crs is None and np.all(np.abs(known) <= [180, 90]):
        crs = DEGREES
    if crs is None or not len(known):
        return points
    return Projection.around(crs, np.median(known, axis=0, keepdims=True)).to_metres(points)
