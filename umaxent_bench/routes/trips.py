"""What a route fit is given: a collection of trips, and exact routes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import PerTrack
from umaxent_bench.core.labels import by_task, one_each
from umaxent_bench.kernels.types import Array, Integers, Mask

from .network.network import Network, as_id

if TYPE_CHECKING:
    import pandas as pd

UNSEEN, BREAK = -1, -2  # Between two links of a route: a stretch that was not seen, and a cut.
MOST_FAULTY = 0.05  # Of the trips. More than this is no slip, but the wrong map or the wrong ids.

# Link ids or node ids. None marks a stretch that was not seen.
Route: TypeAlias = Sequence[Hashable] | Array
Trip: TypeAlias = "Route | pd.DataFrame | ArrayLike"  # A route, or GPS fixes.
TripList: TypeAlias = "Sequence[Trip] | Mapping[Hashable, Trip] | pd.Series"


def read_tasks(
    task: PerTrack | None, size: int, labels: pd.Index | None, n_tasks: int, has_tasks: bool
) -> list[tuple[int, Integers | None]]:
    """Return each task that has any trips, with their numbers; or None for those, if it has all."""
    if task is None and n_tasks > 1:
        raise ValueError(f"task is needed: for each trip, which of the {n_tasks} tables of features it has")
    if task is not None and not has_tasks:
        raise ValueError(
            "task needs a list of tables of features, one for each task, but there is a single one"
        )
    if task is None:
        return [(0, None)]
    every = (
        np.full(size, task)
        if not isinstance(task, Mapping) and np.ndim(task) == 0
        else one_each("task", task, size, labels)
    )
    return [*by_task(every, n_tasks, "features")] if size else []


class Listed(NamedTuple):
    trips: list[Any]
    labels: pd.Index | None = None  # A pandas index, to which other inputs are matched.
    ids: pd.Index | None = None  # The same, if they came in a dict. Results and messages then use its keys.

    def id_of(self, number: int) -> Hashable:
        return int(number) if self.ids is None else self.ids[number : number + 1].tolist()[0]

    def name_of(self, number: int) -> str:
        return f"trips[{self.id_of(number)!r}]"


def listed_trips(trips: TripList) -> Listed:
    if isinstance(trips, Mapping):
        import pandas as pd

        keys = list(trips)
        are_pairs = len({len(key) if isinstance(key, tuple) else 0 for key in keys}) == 1
        ids = pd.Index(keys, tupleize_cols=are_pairs)
        listed = Listed(list(trips.values()), ids, ids)
    elif (arrays.is_pandas(trips) and trips.ndim == 2) or not arrays.is_sequence("trips", trips):
        raise ValueError(
            f"trips must be a list or a dict with an entry for each trip, not a {type(trips).__name__}. For "
            "a long table, use split_trips, or dict(list(table.groupby('trip')))"
        )
    else:
        listed = Listed(list(trips), trips.index if arrays.is_pandas(trips) else None)
    if not listed.trips:
        raise ValueError("trips is empty: there is no data")
    return listed


class Routes(NamedTuple):
    """Exact routes end to end. Each is empty, or has a link at each end and no two marks in a row."""

    starts: Integers
    links: Integers  # Or a mark: UNSEEN or BREAK.

    @property
    def owners(self) -> Integers:
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    @classmethod
    def of(cls, routes: Sequence[Integers | Sequence[int]]) -> Routes:
        return cls(np.cumsum([0, *map(len, routes)]), np.concatenate([np.empty(0, np.int64), *routes]))

    def piece_ends(self) -> tuple[Integers, Integers]:
        """Return the places of the first and the last link of each piece."""
        cuts = np.flatnonzero(self.links == BREAK)
        has_links = np.diff(self.starts) > 0
        firsts = np.concatenate([self.starts[:-1][has_links], cuts + 1])
        return np.sort(firsts), np.sort(np.concatenate([self.starts[1:][has_links], cuts]) - 1)

    def chosen(self, numbers: Integers | list[int] | None) -> Routes:
        if numbers is None:
            return self
        lengths = self.starts[np.add(numbers, 1)] - self.starts[numbers]
        starts = np.concatenate([[0], lengths.cumsum()])
        return Routes(
            starts, self.links[np.arange(starts[-1]) + (self.starts[numbers] - starts[:-1]).repeat(lengths)]
        )


class ImpossibleRouteError(ValueError):
    def __init__(self, trip: Hashable, place: int, cause: str) -> None:
        super().__init__(trip, place, cause)
        self.trip = trip
        self.place = place
        self.cause = cause

    def __str__(self) -> str:
        return f"trips: trip {self.trip!r}, at place {self.place}, {self.cause}"


class Faults(NamedTuple):
    """What was wrong with some exact routes. Each array has a count for each trip."""

    unknown: Integers  # Ids that the network lacks.
    breaks: Integers
    empty: Integers
    first: ValueError | None

    @property
    def trips(self) -> int:
        return int(np.count_nonzero(self.unknown + self.breaks + self.empty))

    @property
    def are_many(self) -> bool:
        return self.trips > MOST_FAULTY * len(self.empty)

    @property
    def summary(self) -> str | None:
        if self.first is None:
            return None
        example = str(self.first).removeprefix("trips: ")
        return f"{self.trips:,} of {len(self.empty):,} trips were cut or left out; {example}"


def read_routes(city: Network, listed: Listed) -> tuple[Routes, Faults]:
    """Read routes of link ids, or else of node ids. A few faulty ones are cut at each fault."""
    given = [_steps(listed, number) for number in range(len(listed.trips))]
    known = {**city.code_of, None: UNSEEN}
    errors = list[ImpossibleRouteError]()
    coded = [_codes(known, listed, number, own, errors) for number, own in enumerate(given)]
    routes, faults = _checked(city, listed, coded, errors)
    if faults.are_many and (by_nodes := _links_between_nodes(city, listed, given)) is not None:
        routes, faults = _checked(city, listed, *by_nodes)
    if faults.first is not None and faults.are_many:
        if faults.trips > 1 and isinstance(faults.first, ImpossibleRouteError):
            faults.first.cause += f". {faults.trips:,} of the {len(given):,} trips have a fault"
        raise faults.first
    return routes, faults


def _steps(listed: Listed, number: int) -> list[Hashable]:
    trip = listed.trips[number]
    if type(trip) is list:
        return trip
    name = "a trip" if type(trip) is np.ndarray else listed.name_of(number)
    if arrays.is_pandas(trip) and trip.ndim == 2:
        raise ValueError(
            f"{name} is a table. For fixes, pass gps=GPS(); for a route, pass its column of link ids"
        )
    if not arrays.is_sequence(name, trip):
        raise ValueError(f"{name} must be a sequence of link ids. Put a single route in a list of its own")
    if arrays.is_pandas(trip) and trip.index.dtype.kind in "mM":
        trip = trip.sort_index(kind="stable")
    return list(trip.tolist() if hasattr(trip, "tolist") else trip)


def _checked(
    city: Network, listed: Listed, routes: list[Integers], errors: list[ImpossibleRouteError]
) -> tuple[Routes, Faults]:
    """Cut each route at every BREAK, and at each turn or unseen stretch that the network does not have.

    `errors` has the cause of each BREAK, or at least of each trip's first.
    """
    given = Routes.of(routes)
    owners, links = given.owners, given.links
    seen = np.flatnonzero(links >= 0)
    # A matcher that labels each fix names a link again and again.
    again = seen[1:][(np.diff(seen) == 1) & (np.diff(owners[seen]) == 0) & (np.diff(links[seen]) == 0)]
    again = again[city.find_turns(links[again], links[again]) < 0]
    steps = (np.diff(owners[seen]) == 0) & ~np.isin(seen[1:], again)
    before, after = seen[:-1][steps], seen[1:][steps]
    breaks_so_far = np.cumsum(links == BREAK)
    is_cut = breaks_so_far[after] > breaks_so_far[before]
    is_impossible = ~is_cut & ~_are_possible(city, links[before], links[after], after > before + 1)
    is_cut |= is_impossible

    def per_trip(places: Integers) -> Integers:
        return np.bincount(owners[places], minlength=len(routes))

    empty = (per_trip(seen) == 0).astype(np.int64)
    first: ValueError | None = errors[0] if errors else None
    if first is None and empty.any():
        first = ValueError(f"{listed.name_of(int(empty.argmax()))} has no link")
    if first is None and is_impossible.any():
        step = int(is_impossible.argmax())
        first = _impossible_step(city, listed, given, int(before[step]), int(after[step]))

    kept = np.setdiff1d(seen, again, assume_unique=True)
    marked = is_cut | (after > before + 1)
    places = np.searchsorted(kept, after[marked])
    mended = np.insert(links[kept], places, np.where(is_cut[marked], BREAK, UNSEEN))
    starts = np.searchsorted(
        np.insert(owners[kept], places, owners[after[marked]]), np.arange(len(routes) + 1)
    )
    unknown = per_trip(np.flatnonzero(links == BREAK))
    return Routes(starts, mended), Faults(unknown, per_trip(after[is_cut]), empty, first)


def _codes(
    known: Mapping[Hashable, int],
    listed: Listed,
    number: int,
    links: list[Hashable],
    errors: list[ImpossibleRouteError],
) -> Integers:
    """An id that is not `known` becomes a BREAK, and the trip's first such is added to `errors`."""
    try:
        return np.array([known[link] for link in links], np.int64)
    except (KeyError, TypeError):
        import pandas as pd

        ids = [as_id(link) for link in links]
        codes = [UNSEEN if pd.isna(link) is True else known.get(link, BREAK) for link in ids]
    if BREAK in codes:
        place = codes.index(BREAK)
        is_a_position = isinstance(step := ids[place], tuple) and len(step) == 2
        cause = (
            f"has {ids[place]!r}, which is not the id of a link"
            + ". For positions, pass gps=GPS()" * is_a_position
        )
        errors.append(ImpossibleRouteError(listed.id_of(number), place, cause))
    return np.array(codes, np.int64)


def _links_between_nodes(
    city: Network, listed: Listed, given: list[list[Hashable]]
) -> tuple[list[Integers], list[ImpossibleRouteError]] | None:
    """Return None unless nearly every step is between two nodes that a link joins."""
    if city.ends is None:
        return None
    known = city.code_of_node | {None: UNSEEN}
    paths = [_codes(known, listed, number, own, []).tolist() for number, own in enumerate(given)]
    between: dict[tuple[int, int], list[int]] = {}
    for link, ends in enumerate(zip(city.ends.sources.tolist(), city.ends.targets.tolist(), strict=True)):
        between.setdefault(ends, []).append(link)
    moves = [move for path in paths for move in pairwise(path) if UNSEEN not in move]
    moves = [move for move in moves if move[0] != move[1] or BREAK in move]
    if sum(move in between for move in moves) <= 0.9 * len(moves):
        return None
    routes, errors = list[Integers](), list[ImpossibleRouteError]()
    for number, path in enumerate(paths):
        route = []
        for place, move in enumerate(pairwise(path), 1):
            links = [UNSEEN] if UNSEEN in move else between.get(move, [])
            if len(links) != 1 and (links or move[0] != move[1]):
                cause = (
                    f"{len(links)} links join them. Give the route as link ids"
                    if links
                    else "no link joins them"
                )
                source, target = given[number][place - 1 : place + 1]
                cause = f"goes from node {source!r} to node {target!r}, but {cause}"
                errors.append(ImpossibleRouteError(listed.id_of(number), place, cause))
                links = [BREAK]
            route += links
        routes.append(np.array(route, np.int64))
    return routes, errors


def _are_possible(city: Network, sources: Integers, targets: Integers, unseen: Mask) -> Mask:
    """Say whether a turn joins each two links; or, across an `unseen` stretch, any route."""
    possible = city.find_turns(sources, targets) >= 0
    far = unseen & ~possible
    possible[far] = city.connects(sources[far], targets[far])
    for step in np.flatnonzero(far & (sources == targets)).tolist():  # It must go round a loop.
        onward = city.after[city.before == sources[step]]
        possible[step] = city.connects(onward, np.full(len(onward), sources[step])).any()
    return possible


def _impossible_step(
    city: Network, listed: Listed, routes: Routes, before: int, after: int
) -> ImpossibleRouteError:
    trip = int(routes.owners[after])
    source, target = city.ids_of(routes.links[[before, after]])
    cause = (
        "no route joins them"
        if after > before + 1
        else "there is no such turn. Put None where links were not seen"
    )
    return ImpossibleRouteError(
        listed.id_of(trip),
        int(after - routes.starts[trip]),
        f"goes from link {source!r} to link {target!r}, but {cause}",
    )
