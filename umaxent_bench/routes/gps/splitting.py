"""Cutting a fleet's log into trips."""

from __future__ import annotations

import logging
from collections.abc import Hashable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.tidying import find_stops
from ..network.places import points_in
from ..network.projection import DEGREES, Projection
from .stops import silence_seconds, stop_radii, stop_seconds
from .timeline import check_timeline
from .times import in_seconds, with_dates

if TYPE_CHECKING:
    import pandas as pd
    import pyproj


class SplitTrips(dict[Any, "pd.DataFrame"]):
    """A dict of trips. `dropped` counts, by cause, the rows of the log that are in none."""

    dropped: dict[str, int]

    def __repr__(self) -> str:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.dropped.items())
        return f"{len(self):,} trips of {sum(map(len, self.values())):,} fixes; dropped {causes}"


def split_trips(
    log: pd.DataFrame,
    *,
    by: Hashable | list[Hashable],
    time: Hashable,
    stop: float | None = None,
    silence: float | None = None,
    radius: float | None = None,
) -> SplitTrips:
    """Cut a long table of vehicles' fixes into trips, at each stop and silence.

    Parameters
    ----------
    log : DataFrame
        A DataFrame with `x` and `y`, `lon` and `lat`, or points. Its rows may be in any order.
    by
        The name of the column with the vehicle, or a list of names.
    time
        The name of the column with seconds or dates. Times of day are joined to any column named `date`.
    stop, radius
        A vehicle that stays within so many metres for so many seconds has stopped. By default the radius
        follows from how each vehicle's fixes scatter while it stands, and the time is about a minute.
    silence
        A longer gap between two fixes, in seconds, also ends a trip. By default it is a minute, or 4.5 of
        the log's usual gaps if that is longer.

    Returns
    -------
    dict
        From (vehicle, number of its trip) to that trip's rows, whose times are in the column `time`. With a
        list for `by`, a key has each of those values. Its attribute `dropped` counts the rows that are in no
        trip, which it also logs.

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
    for name, value in {"stop": stop, "silence": silence, "radius": radius}.items():
        if value is not None:
            arrays.positive_number(name, value)
    vehicle_of, vehicles = _vehicles(log, by if isinstance(by, list) else [by])
    moments = _column(log, "time", time)
    seconds = with_dates("log", in_seconds(f"log: the column {time!r}", moments), log)
    positions = _in_metres(*points_in("log", log, prefers_degrees=True))
    is_whole = (vehicle_of >= 0) & np.isfinite(seconds) & np.isfinite(positions).all(axis=1)
    check_timeline(f"log: the column {time!r}", vehicle_of[is_whole], seconds[is_whole], positions[is_whole])

    order = np.lexsort((*positions.T, seconds, vehicle_of))
    order = order[is_whole[order]]
    owners, places, clock = vehicle_of[order], positions[order], seconds[order]
    radii = (
        stop_radii(owners, places, len(vehicles)) if radius is None else np.full(len(vehicles), float(radius))
    )
    stops = (
        stop_seconds(owners, places, clock, radii) if stop is None else np.full(len(vehicles), float(stop))
    )
    is_first = np.diff(owners, prepend=-1) != 0
    is_first |= np.diff(clock, prepend=0) > (silence or silence_seconds(owners, clock))
    starts = np.flatnonzero(is_first)
    stopped = find_stops(
        np.append(starts, len(order)), places, clock, radii[owners[starts]], stops[owners[starts]]
    )
    is_first |= stopped
    bounds = np.append(np.flatnonzero(is_first), len(order))
    is_alone = np.diff(bounds) == 1
    in_a_stop = (stopped | np.append(stopped[1:], False))[bounds[:-1]]

    rows = log.assign(time=moments.array if moments.dtype.kind == "M" else seconds).iloc[order]
    trips = SplitTrips()
    counts = np.zeros(len(vehicles), int)
    for first, beyond in pairwise(bounds.tolist()):
        if beyond - first > 1:
            trips[*vehicles[owners[first]], int(counts[owners[first]])] = rows.iloc[first:beyond]
            counts[owners[first]] += 1
    trips.dropped = {
        "stopped": int((is_alone & in_a_stop).sum()),
        "alone": int((is_alone & ~in_a_stop).sum()),
        "incomplete": len(log) - len(order),
    }
    if any(trips.dropped.values()):
        logging.getLogger(__name__).warning("Note: the log gave %r", trips)
    return trips


def _vehicles(log: pd.DataFrame, by: list[Hashable]) -> tuple[Integers, list[tuple[Hashable, ...]]]:
    """Return the number of each row's vehicle, or -1 if a part of its name is missing; and those names."""
    import pandas as pd

    if not by:
        raise ValueError("by is an empty list, but must name the column with the vehicle")
    columns = pd.DataFrame({number: _column(log, "by", label).array for number, label in enumerate(by)})
    codes = columns.groupby(list(columns), observed=True).ngroup().fillna(-1).to_numpy(np.int64)
    numbers, firsts = np.unique(codes, return_index=True)
    return codes, list(
        zip(*(own.iloc[firsts[numbers >= 0]].tolist() for _, own in columns.items()), strict=True)
    )


def _column(log: pd.DataFrame, argument: str, label: Hashable) -> pd.Series:
    for column in log.columns.tolist():
        if column == label:
            return log[column]
    if label is not None and label in log.index.names:
        return log.index.get_level_values(label)
    raise ValueError(f"{argument} is {label!r}, but the log has only the columns {log.columns.tolist()}")


def _in_metres(points: Floats, crs: pyproj.CRS | str | None) -> Floats:
    """With no reference system, x and y are degrees if all of them could be, as they are from OSMnx."""
    known = points[np.isfinite(points).all(axis=1)]
    if crs is None and np.all(np.abs(known) <= [180, 90]):
        crs = DEGREES
    if crs is None or not len(known):
        return points
    return Projection.around(crs, np.median(known, axis=0, keepdims=True)).to_metres(points)
