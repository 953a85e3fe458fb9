"""What a route fit is given: a collection of trips, and exact routes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.labels import by_task, one_each
from umaxent_bench.kernels.types import Integers

from .network.network import Network, as_id

UNSEEN = -1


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
    every = (
        np.full(size, task)
        if np.ndim(task) == 0 and not isinstance(task, Mapping)
        else one_each("task", task, size, labels)
    )
    return by_task(every, n_tasks, "features") if size else []


class Listed(NamedTuple):
    trips: list[Any]
    labels: Any = None  # A pandas index, to which other inputs are matched.
    ids: Any = None  # The same, if they came in a dict. Results and messages then use its keys.

    def id_of(self, number: int) -> Any:
        return int(number) if self.ids is None else self.ids[number : number + 1].tolist()[0]

    def name_of(self, number: int) -> str:
        return f"trips[{self.id_of(number)!r}]"


def listed_trips(trips: Any) -> Listed:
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
    """Exact routes end to end. Each begins and ends with a link, and has no two unseen stretches in a row."""

    starts: Integers
    links: Integers  # UNSEEN for a stretch.

    @property
    def owners(self) -> Integers:
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    @classmethod
    def of(cls, routes: Sequence[Any]) -> "Routes":
        return cls(np.cumsum([0, *map(len, routes)]), np.concatenate([np.empty(0, np.int64), *routes]))

    def chosen(self, numbers: Any) -> "Routes":
        if numbers is None:
            return self
        lengths = self.starts[np.add(numbers, 1)] - self.starts[numbers]
        starts = np.concatenate([[0], lengths.cumsum()])
        return Routes(
            starts, self.links[np.arange(starts[-1]) + (self.starts[numbers] - starts[:-1]).repeat(lengths)]
        )


class ImpossibleRouteError(ValueError):
    def __init__(self, trip: Any, place: int, cause: str) -> None:
        super().__init__(trip, place, cause)
        self.trip = trip
        self.place = place
        self.cause = cause

    def __str__(self) -> str:
        return f"trips: trip {self.trip!r}, at place {self.place}, {self.cause}"


def read_routes(city: Network, listed: Listed) -> Routes:
    """Read routes of link ids; or, if they are not that, of node ids."""
    given = [_steps(listed, number) for number in range(len(listed.trips))]
    try:
        known = {**city.code_of, None: UNSEEN}
        return _checked(
            city, listed, [_codes(known, listed, number, own) for number, own in enumerate(given)]
        )
    except ImpossibleRouteError:
        if (by_nodes := _links_between_nodes(city, listed, given)) is None:
            raise
    return _checked(city, listed, by_nodes)


def _steps(listed: Listed, number: int) -> list[Any]:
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


def _checked(city: Network, listed: Listed, routes: list[Integers]) -> Routes:
    """Refuse a route with a turn or an unseen stretch that the network does not have."""
    given = Routes.of(routes)
    owners = given.owners
    seen = np.flatnonzero(given.links != UNSEEN)
    if (counts := np.bincount(owners[seen], minlength=len(routes))).min() == 0:
        raise ValueError(f"{listed.name_of(int(counts.argmin()))} has no link")
    # A matcher that labels each fix names a link again and again.
    again = seen[1:][(np.diff(seen) == 1) & (np.diff(owners[seen]) == 0) & (np.diff(given.links[seen]) == 0)]
    again = again[city.find_turns(given.links[again], given.links[again]) < 0]
    steps = (np.diff(owners[seen]) == 0) & ~np.isin(seen[1:], again)
    before = seen[:-1][steps]
    after = seen[1:][steps]
    _refuse_impossible(city, listed, given, before, after)
    kept = np.ones(len(owners), bool)
    kept[again] = False
    kept &= given.links != UNSEEN
    kept[before[after > before + 1] + 1] = True
    return Routes(np.searchsorted(owners[kept], np.arange(len(routes) + 1)), given.links[kept])


def _codes(known: Mapping[Any, int], listed: Listed, number: int, links: list[Any]) -> Integers:
    try:
        return np.array([known[link] for link in links], np.int64)
    except (KeyError, TypeError):
        import pandas as pd

        ids = [as_id(link) for link in links]
        codes = [UNSEEN if pd.isna(link) is True else known.get(link) for link in ids]
    if None in codes:
        place = codes.index(None)
        is_a_position = isinstance(ids[place], tuple) and len(ids[place]) == 2
        cause = (
            f"has {ids[place]!r}, which is not the id of a link"
            + ". For positions, pass gps=GPS()" * is_a_position
        )
        raise ImpossibleRouteError(listed.id_of(number), place, cause)
    return np.array(codes, np.int64)


def _links_between_nodes(city: Network, listed: Listed, given: list[list[Any]]) -> list[Integers] | None:
    """Return None unless nearly every step is between two nodes that a link joins."""
    if city.ends is None:
        return None
    nodes = city.ends.ids.tolist()
    known = {node: code for code, node in enumerate(nodes)} | {None: UNSEEN}
    try:
        paths = [_codes(known, listed, number, own).tolist() for number, own in enumerate(given)]
    except ImpossibleRouteError:
        return None
    between: dict[tuple[int, int], list[int]] = {}
    for link, ends in enumerate(zip(city.ends.sources.tolist(), city.ends.targets.tolist(), strict=True)):
        between.setdefault(ends, []).append(link)
    moves = [move for path in paths for move in pairwise(path) if UNSEEN not in move and move[0] != move[1]]
    if sum(move in between for move in moves) <= 0.9 * len(moves):
        return None
    routes = list[Integers]()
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
                raise ImpossibleRouteError(
                    listed.id_of(number),
                    place,
                    f"goes from node {nodes[move[0]]!r} to node {nodes[move[1]]!r}, but {cause}",
                )
            route += links
        routes.append(np.array(route, np.int64))
    return routes


def _refuse_impossible(
    city: Network, listed: Listed, routes: Routes, before: Integers, after: Integers
) -> None:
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
            listed.id_of(trip),
            int(after[step] - routes.starts[trip]),
            f"goes from link {source!r} to link {target!r}, but {cause}",
        )
