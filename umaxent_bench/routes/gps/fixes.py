"""Reading trips of GPS fixes: arrays, frames or points, with times or without."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.sequences import with_gaps
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..kernels.candidates import distances_to_links
from ..network.geometry import Geometry
from ..network.network import Network
from ..network.places import column_named, points_in
from ..trips import Listed
from .timeline import check_timeline
from .times import in_seconds, times_in

if TYPE_CHECKING:
    import pandas as pd
    import pyproj

REACH = 12.0  # In standard deviations. A fix that is further from every link is off the map.
_NEAR_THE_MAP = 500.0  # Metres.


class Fixes(NamedTuple):
    """Trips end to end, each in order of time. A fix that lacks its place or its time is at NaN."""

    starts: Integers
    positions: Floats  # In metres.
    times: Floats  # In seconds; or, for a trip that has none, a count.
    is_timed: Mask  # For each trip.
    distances: Floats  # To the nearest link; or infinity, if that is beyond the next.
    furthest: float
    rows: Integers  # The place of each among its trip's fixes, as they were given.

    @property
    def trip_of(self) -> Integers:
        return np.arange(len(self.is_timed)).repeat(np.diff(self.starts))


def read_fixes(city: Network, listed: Listed, std: float | None) -> Fixes:
    """`std` is the error, if anything is known of it."""
    geometry = city.geometry
    if geometry is None:
        raise ValueError("gps needs the network's nodes, or the geometry of its links")
    of_trips = []
    times = []
    steps = []
    systems: dict[Hashable, list[int]] = {}
    total = 0
    for number, trip in enumerate(listed.trips):
        name = listed.name_of(number)
        positions, crs, seconds = _read_trip(name, trip, geometry.projection is not None)
        steps.append(_order_of(name, trip, len(positions)) if seconds is None else seconds)
        limits.check(f"the number of fixes in {name}", len(positions), limits.FIXES_A_TRIP)
        limits.check("the number of fixes", total := total + len(positions), limits.FIXES)
        if crs is not None and geometry.projection is None:
            _refuse_unless_metres(name, crs)
        systems.setdefault(crs, []).append(number)
        of_trips.append(positions)
        times.append(seconds)
    sizes = [len(positions) for positions in of_trips]
    trip_of = np.arange(len(sizes)).repeat(sizes)
    positions = _in_metres(geometry, np.concatenate(of_trips), trip_of, systems)
    is_timed = np.array([seconds is not None for seconds in times])
    clock = np.concatenate(steps)
    positions[~np.isfinite(clock) | np.isnan(positions).any(axis=1)] = np.nan
    timed = is_timed[trip_of]
    check_timeline("trips", trip_of[timed], clock[timed], positions[timed])
    order = np.lexsort((*positions.T, clock, trip_of))
    positions, clock = positions[order], clock[order]
    starts = np.cumsum([0, *sizes])
    furthest = max(_NEAR_THE_MAP, REACH * (std or 0.0))
    distances = distances_to_links(geometry.streets, positions, furthest)
    return Fixes(starts, positions, clock, is_timed, distances, furthest, order - starts[trip_of])


def _read_trip(
    name: str, trip: pd.DataFrame | ArrayLike, prefers_degrees: bool
) -> tuple[Floats, pyproj.CRS | str | None, Floats | None]:
    """Return its positions, their reference system if it says one, and its times if it has any."""
    if arrays.is_pandas(trip) and trip.ndim == 1 and trip.dtype.name == "geometry":
        trip = trip.to_frame("geometry")
    if not (arrays.is_pandas(trip) and trip.ndim == 2):
        given = with_gaps(name, () if trip is None else trip.tolist() if arrays.is_pandas(trip) else trip)
        positions = arrays.floats(name, given, {2: "(fixes, 2)"}) if given.size else np.empty((0, 2))
        if positions.shape[1] != 2:
            raise ValueError(f"{name} must have shape (fixes, 2), not {positions.shape}")
        return positions, None, times_in(name, trip.to_frame()) if arrays.is_pandas(trip) else None
    if not len(trip):
        return np.empty((0, 2)), None, None
    if trip.columns.has_duplicates:
        raise ValueError(f"{name} has two columns named {trip.columns[trip.columns.duplicated()][0]!r}")
    positions, crs = points_in(name, trip, prefers_degrees)
    seconds = times_in(name, trip)
    return positions, crs, None if seconds is None or np.isnan(seconds).all() else seconds


def _order_of(name: str, trip: pd.DataFrame, size: int) -> Floats:
    """Return each fix's place in a trip that has no times: by its column `step`, or else as it stands."""
    step = column_named(trip, "step") if arrays.is_pandas(trip) and trip.ndim == 2 and size else None
    if step is None:
        return np.arange(size, dtype=float)
    order = np.argsort(in_seconds(f"{name}: the column {step!r}", trip[step]), kind="stable")
    return np.argsort(order).astype(float)


def _refuse_unless_metres(name: str, crs: pyproj.CRS | str | None) -> None:
    import pyproj

    if not pyproj.CRS(crs).is_projected:
        raise ValueError(f"{name} needs the columns x and y, as the nodes have; or give the nodes a crs")


def _in_metres(
    geometry: Geometry, positions: Floats, trip_of: Integers, systems: dict[Hashable, list[int]]
) -> Floats:
    if geometry.projection is not None:
        for crs, trips in systems.items():
            own = np.isin(trip_of, trips)
            was_missing = np.isnan(positions[own])
            positions[own] = np.where(was_missing, np.nan, geometry.projection.to_metres(positions[own], crs))
    return np.ascontiguousarray(positions)
