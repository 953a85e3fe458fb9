"""The places on a network that lie near a GPS fix."""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.types import Floats, Integers

ROWS = 2**32  # A cell's number is its column times this, plus its row.
MOST_CANDIDATES = 32
_FIRST_RADIUS, _WIDE_RADIUS = 25.0, 200.0


class Streets(NamedTuple):
    """Lines as in `Geometry`, and a grid whose cells list the links that come within a quarter of a cell."""

    starts: Integers
    points: Floats
    spans: Floats  # From each point to the next.
    lengths: Floats
    cell: float
    cells: Integers  # Ascending,
    links: Integers  # with a link in each.


class Candidates(NamedTuple):
    """Places near one fix, the nearest first. A link that bends back may have two."""

    links: Integers
    distances: Floats
    across: Floats  # From the fix to the link, or to the line that carries on from its nearer end,
    along: Floats  # and how far along that the foot is.
    visits: Integers  # For each of all the links, the last search that met it; then the number of searches.


@kernel
def room_for_candidates(n_links: int) -> Candidates:
    size = MOST_CANDIDATES
    visits = np.zeros(n_links + 1, np.int64)
    return Candidates(np.empty(size, np.int64), np.empty(size), np.empty(size), np.empty(size), visits)


@kernel
def distances_to_links(streets: Streets, positions: Floats, furthest: float) -> Floats:
    """Return how far each position is from its nearest link; or infinity, if that is beyond `furthest`."""
    found = room_for_candidates(len(streets.lengths))
    distances = np.empty(len(positions))
    for fix in range(len(positions)):
        distances[fix] = math.inf
        radius = _FIRST_RADIUS if abs(positions[fix, 0]) + abs(positions[fix, 1]) < 1e9 else math.inf
        while radius < 3 * furthest and distances[fix] == math.inf:
            if _find_within(streets, positions[fix, 0], positions[fix, 1], min(radius, furthest), found):
                distances[fix] = found.distances[0]
            radius *= 3
    return distances


@in_place
def find_candidates(streets: Streets, x: float, y: float, reach: float, found: Candidates) -> int:
    """Fill in the nearest places within `reach`, and return how many there are."""
    radius = _WIDE_RADIUS
    while True:
        count = _find_within(streets, x, y, min(radius, reach), found)
        if count == MOST_CANDIDATES or radius >= reach:
            return count
        radius *= 2


@in_place
def _find_within(streets: Streets, x: float, y: float, radius: float, found: Candidates) -> int:
    cells = streets.cells
    visits = found.visits
    visits[-1] += 1
    margin = radius + streets.cell / 4
    bottom = math.floor((y - margin) / streets.cell)
    top = math.floor((y + margin) / streets.cell)
    count = 0
    for column in range(math.floor((x - margin) / streets.cell), math.floor((x + margin) / streets.cell) + 1):
        entry = 0
        beyond = len(cells)
        while entry < beyond:
            middle = (entry + beyond) // 2
            if cells[middle] < column * ROWS + bottom:
                entry = middle + 1
            else:
                beyond = middle
        while entry < len(cells) and cells[entry] <= column * ROWS + top:
            link = streets.links[entry]
            if visits[link] != visits[-1]:
                visits[link] = visits[-1]
                count = _add_places_on(streets, link, x, y, radius, found, count)
            entry += 1
    return count


@inlined
def _add_places_on(
    streets: Streets, link: int, x: float, y: float, radius: float, found: Candidates, count: int
) -> int:
    points = streets.points
    first = streets.starts[link]
    last = streets.starts[link + 1] - 2
    nearest = math.inf
    nearest_across = nearest_along = passed = 0.0
    for p in range(first, last + 1):
        span = streets.spans[p]
        run = points[p + 1, 0] - points[p, 0]
        rise = points[p + 1, 1] - points[p, 1]
        along = ((x - points[p, 0]) * run + (y - points[p, 1]) * rise) / span
        across = abs((x - points[p, 0]) * rise - (y - points[p, 1]) * run) / span
        foot = min(max(along, 0.0), span)
        square = across * across + (along - foot) ** 2
        if square <= radius * radius:
            distance = math.sqrt(square)
            if passed + foot - max(nearest_along, 0.0) > 2 * (distance + nearest) + 10:  # It has bent back.
                count = _insert(found, count, link, nearest, nearest_across, nearest_along)
                nearest = math.inf
            if distance < nearest:
                is_past_an_end = (p == first and along < 0) or (p == last and along > span)
                nearest = distance
                nearest_across = across if is_past_an_end else distance
                nearest_along = passed + (along if is_past_an_end else foot)
        passed += span
    return (
        count if nearest == math.inf else _insert(found, count, link, nearest, nearest_across, nearest_along)
    )


@in_place
def _insert(found: Candidates, count: int, link: int, distance: float, across: float, along: float) -> int:
    if count == MOST_CANDIDATES and distance >= found.distances[count - 1]:
        return count
    place = min(count, MOST_CANDIDATES - 1)
    while place and found.distances[place - 1] > distance:
        found.links[place] = found.links[place - 1]
        found.distances[place] = found.distances[place - 1]
        found.across[place] = found.across[place - 1]
        found.along[place] = found.along[place - 1]
        place -= 1
    found.links[place] = link
    found.distances[place] = distance
    found.across[place] = across
    found.along[place] = along
    return min(count + 1, MOST_CANDIDATES)
