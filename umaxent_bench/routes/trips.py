"""What a route fit is given: trips, as routes or as GPS fixes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.labels import by_task, one_each
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.core.sequences import with_gaps
from umaxent_bench.estimation.unknown import LearnedTable, Parametric, bound
from umaxent_bench.kernels.types import Floats, Integers

from .network.network import Network, as_id

UNSEEN = -1


@dataclass(frozen=True, eq=False)
class GPS:
    """A sensor that gives positions along a route, at no known times.

    Parameters
    ----------
    std
        The standard deviation of a fix's error in each coordinate, in metres; or a `Parametric` that gives
        that one number, to learn it.
    spacing
        The mean distance driven between fixes, in metres. None learns it.

    Examples
    --------
    >>> ub.GPS(20, spacing=500)
    GPS(std=20.0, spacing=500.0)
    >>> noise_to_learn = ub.GPS(ub.Parametric(np.exp, np.log(20), prior_std=1))
    """

    std: Any
    spacing: float | None = None

    def __post_init__(self) -> None:
        metres, learned_table = read_metres("std", self.std)
        object.__setattr__(self, "std", self.std if learned_table else float(metres[0]))
        if self.spacing is not None:
            object.__setattr__(self, "spacing", arrays.positive_number("spacing", self.spacing))


def checked_gps(gps: object) -> GPS:
    if not isinstance(gps, GPS):
        raise ValueError(f"gps must be a GPS(std), or None for exact routes, not {type(gps).__name__}")
    return gps


def read_metres(name: str, given: Any) -> tuple[Floats, LearnedTable | None]:
    """Read one positive number, or a Parametric that gives one."""

    def read(value: Any) -> tuple[Floats, Layout]:
        metres = arrays.floats(name, value, {0: "()", 1: "(1,)"}).ravel()
        if len(metres) != 1:
            raise ValueError(f"{name} must be one number of metres, not {len(metres)}")
        if not 1e-3 <= metres[0] <= 1e7:
            raise arrays.OutOfRangeError(f"{name} is {metres[0]}, but must be from 0.001 to 1e7 metres")
        return metres, Layout((1,))

    if not isinstance(given, Parametric):
        return read(arrays.positive_number(name, given))[0], None
    metres, _, learned_table = bound(name, given, read)
    assert learned_table is not None
    return metres, replace(learned_table, unit=metres)


def read_tasks(task: Any, size: int, labels: Any, n_tasks: int, has_tasks: bool) -> list[tuple[int, Any]]:
    """Return each task that has any trips, with their numbers; or None for those, if it has all."""
    if task is None and n_tasks > 1:
        raise ValueError(f"task is needed: for each trip, which of the {n_tasks} tables of features it has")
    if task is not None and not has_tasks:
        raise ValueError(
            "task needs a list of tables of features, one for each task, but there is a single one"
        )
    if task is None:
        return [(0, None)]
    every = np.full(size, task) if np.ndim(task) == 0 else one_each("task", task, size, labels)
    return by_task(every, n_tasks, "features") if size else []


def listed_trips(trips: Any) -> tuple[list[Any], Any]:
    """Return the trips, and their labels if they came as a Series."""
    is_a_table = arrays.is_pandas(trips) and trips.ndim == 2
    if is_a_table or not arrays.is_sequence("trips", trips):
        raise ValueError(
            f"trips must be a list with an entry for each trip, not a {type(trips).__name__}. For a long "
            "table, use [rows for _, rows in table.groupby('trip')]"
        )
    if not (listed := list(trips)):
        raise ValueError("trips is empty: there is no data")
    return listed, trips.index if arrays.is_pandas(trips) else None


class Routes(NamedTuple):
    """Exact routes end to end. Each begins and ends with a link, and has no two unseen stretches in a row."""

    starts: Integers
    links: Integers  # UNSEEN for a stretch.

    @property
    def owners(self) -> Integers:
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def chosen(self, numbers: Any) -> "Routes":
        return self if numbers is None else Routes(*_chosen(self.starts, self.links, numbers))


def _chosen(starts: Integers, steps: Any, numbers: Any) -> tuple[Integers, Any]:
    lengths = starts[np.add(numbers, 1)] - starts[numbers]
    new = np.concatenate([[0], lengths.cumsum()])
    return new, steps[np.arange(new[-1]) + (starts[numbers] - new[:-1]).repeat(lengths)]


class ImpossibleRouteError(ValueError):
    def __init__(self, trip: int, place: int, cause: str) -> None:
        super().__init__(trip, place, cause)
        self.trip = trip
        self.place = place
        self.cause = cause

    def __str__(self) -> str:
        return f"trips: trip {self.trip}, at place {self.place}, {self.cause}"


def read_routes(city: Network, trips: Sequence[Any]) -> Routes:
    """Refuse a route with a link, a turn or an unseen stretch that the network does not have."""
    listed = []
    known = {**city.code_of, None: UNSEEN}
    for number, trip in enumerate(trips):
        if not arrays.is_sequence(f"trips[{number}]", trip) or (arrays.is_pandas(trip) and trip.ndim == 2):
            raise ValueError(
                f"trips[{number}] must be a sequence of link ids. Put a single route in a list of its own"
            )
        _refuse_unsorted_times(f"trips[{number}]", trip)
        listed.append(_codes(known, number, trip.tolist() if hasattr(trip, "tolist") else list(trip)))
    given = Routes(np.cumsum([0, *map(len, listed)]), np.concatenate([np.empty(0, np.int64), *listed]))
    owners = given.owners
    seen = np.flatnonzero(given.links != UNSEEN)
    if (counts := np.bincount(owners[seen], minlength=len(trips))).min() == 0:
        raise ValueError(f"trips[{counts.argmin()}] has no link")
    same_trip = np.diff(owners[seen]) == 0
    before = seen[:-1][same_trip]
    after = seen[1:][same_trip]
    _refuse_impossible(city, given, before, after)
    kept = np.sort(np.concatenate([seen, before[after > before + 1] + 1]))
    return Routes(np.searchsorted(owners[kept], np.arange(len(trips) + 1)), given.links[kept])


def _codes(known: Mapping[Any, int], number: int, links: list[Any]) -> Integers:
    try:
        return np.array([known[link] for link in links], np.int64)
    except (KeyError, TypeError):
        import pandas as pd

        ids = [as_id(link) for link in links]
        codes = [UNSEEN if pd.isna(link) is True else known.get(link) for link in ids]
    if None in codes:
        place = codes.index(None)
        hint = (
            ". For positions, pass gps=GPS(std)"
            if isinstance(ids[place], tuple) and len(ids[place]) == 2
            else ""
        )
        raise ImpossibleRouteError(number, place, f"has {ids[place]!r}, which is not the id of a link{hint}")
    return np.array(codes, np.int64)


def _refuse_impossible(city: Network, routes: Routes, before: Integers, after: Integers) -> None:
    """These are the places of neighbours among the links that were seen."""
    sources = routes.links[before]
    targets = routes.links[after]
    unseen = after > before + 1
    possible = city.find_turns(sources, targets) >= 0
    far = unseen & ~possible
    possible[far] = city.connects(sources[far], targets[far])
    for step in np.flatnonzero(far & (sources == targets)).tolist():  # It must go round a loop.
        onward = city.after[city.before == sources[step]]
        possible[step] = city.connects(onward, np.full(len(onward), sources[step])).any()
    if not possible.all():
        step = int(possible.argmin())
        trip = int(routes.owners[after[step]])
        source, target = city.ids_of([sources[step], targets[step]])
        cause = (
            "no route joins them"
            if unseen[step]
            else "there is no such turn. Put None where links were not seen"
        )
        raise ImpossibleRouteError(
            trip,
            int(after[step] - routes.starts[trip]),
            f"goes from link {source!r} to link {target!r}, but {cause}",
        )


class Fixes(NamedTuple):
    """Trips end to end, in metres. A position that is missing, or is no place on Earth, is not finite."""

    starts: Integers
    positions: Floats

    def chosen(self, numbers: Any) -> "Fixes":
        return self if numbers is None else Fixes(*_chosen(self.starts, self.positions, numbers))


def read_fixes(city: Network, trips: Sequence[Any]) -> Fixes:
    if city.geometry is None:
        raise ValueError("gps needs the network's nodes, or the geometry of its links")
    listed = []
    for number, trip in enumerate(trips):
        name = f"trips[{number}]"
        _refuse_unsorted_times(name, trip)
        if arrays.is_pandas(trip) and trip.ndim == 2:
            trip = _coordinates(name, trip, city.geometry.projection is not None)
        positions = _positions(name, trip)
        if positions.shape[1] != 2:
            raise ValueError(f"{name} must have shape (fixes, 2), not {positions.shape}")
        limits.check(f"the number of fixes in {name}", len(positions), limits.FIXES_A_TRIP)
        listed.append(positions)
    positions = np.concatenate(listed)
    limits.check("the number of fixes", len(positions), limits.FIXES)
    if city.geometry.projection is not None and len(positions):
        positions = city.geometry.projection.to_metres(positions)
    return Fixes(np.cumsum([0, *map(len, listed)]), np.ascontiguousarray(positions))


def _refuse_unsorted_times(name: str, trip: Any) -> None:
    if arrays.is_pandas(trip) and trip.index.dtype.kind in "mM" and not trip.index.is_monotonic_increasing:
        raise ValueError(
            f"{name} has times that are out of order; sort it, or pass .to_numpy() to keep this order"
        )


def _positions(name: str, trip: Any) -> Floats:
    given = with_gaps(name, trip)
    return arrays.floats(name, given, {2: "(fixes, 2)"}) if given.size else np.empty((0, 2))


def _coordinates(name: str, frame: Any, in_degrees: bool) -> Floats:
    for columns in (["lon", "lat"], ["x", "y"]) if in_degrees else (["x", "y"],):
        if set(columns) <= set(frame.columns):
            return np.asarray(frame[columns].to_numpy(float, na_value=np.nan))
    if frame.columns.tolist() == [0, 1]:
        return np.asarray(frame.to_numpy(float, na_value=np.nan))
    raise ValueError(
        f"{name} needs the columns {'lon and lat' if in_degrees else 'x and y'}, as the nodes have"
    )
