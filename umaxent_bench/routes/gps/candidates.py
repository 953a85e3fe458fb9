"""From raw fixes to the links that each may be on, leaving out and counting what the model cannot use."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..kernels.gps import Candidates, link_densities, waiting_fixes
from ..kernels.path_sums import LANES
from ..network.network import Network
from ..sums import Pairs
from ..trips import Fixes

_REACH = 5.0  # In standard deviations. A fix is on no link that is further away.
_MOST_LINKS = 96  # For one fix.
_MOST_TRIMMED = 5  # Fixes that may be dropped from each end, to find ends that a route joins.
_FIXES_A_QUERY = 2000


class MatchableTrips(NamedTuple):
    """A trip with fewer than two usable fixes, or whose ends no route joins, has no fix here."""

    candidates: Candidates
    links: Integers  # The candidates' own numbers.
    pairs: Pairs  # Of ends that some route joins,
    joined: Mask  # and which of all the pairs those are.
    waiting: Integers  # For each trip, the fixes that were thinned,
    off_map: Integers  # and those near no link, or at an end that leads nowhere.

    @property
    def usable(self) -> Mask:
        return np.diff(self.candidates.trip_starts) > 0

    @property
    def fix_of_link(self) -> Integers:
        return _owners(self.candidates.fix_starts)

    @property
    def trip_of_fix(self) -> Integers:
        return _owners(self.candidates.trip_starts)


def _owners(starts: Integers) -> Integers:
    return np.arange(len(starts) - 1).repeat(np.diff(starts))


def matchable(network: Network, fixes: Fixes, std: float) -> MatchableTrips:
    n_trips = len(fixes.starts) - 1
    trip_of = _owners(fixes.starts)
    numbers = np.flatnonzero((np.abs(fixes.positions) < 1e9).all(axis=1))
    trip_starts = np.searchsorted(trip_of[numbers], np.arange(n_trips + 1))
    waits = waiting_fixes(trip_starts, fixes.positions[numbers], std) == 1
    waiting = np.bincount(trip_of[numbers[waits]], minlength=n_trips)
    numbers = numbers[~waits]

    near = _links_near(network, fixes.positions[numbers], std, _REACH * std)
    on_map = np.flatnonzero([len(links) for links in near])
    bounds = np.searchsorted(trip_of[numbers[on_map]], np.arange(n_trips + 1))
    kept = list[int]()
    links = list[Integers]()
    counts = np.zeros(n_trips, np.int64)
    for trip in range(n_trips):
        own = on_map[bounds[trip] : bounds[trip + 1]]
        first, chain = _joined_chain(network, [near[fix] for fix in own])
        kept += numbers[own[first : first + len(chain)]].tolist()
        links += chain
        counts[trip] = len(chain)
    found = np.diff(bounds)
    off_map = np.diff(fixes.starts) - waiting - np.where(counts > 0, counts, found)

    trip_starts = np.concatenate([[0], counts.cumsum()])
    positions = fixes.positions[kept]
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1) * (np.diff(_owners(trip_starts)) == 0)
    gaps = np.maximum(np.append(steps, 0), np.append(0, steps))[: len(kept)] + _REACH * std
    ends = [(links[first], links[last - 1]) for first, last in pairwise(trip_starts) if last > first]
    none = np.empty(0, np.int64)
    origins = np.concatenate([none, *(np.tile(firsts, len(lasts)) for firsts, lasts in ends)])
    destinations = np.concatenate([none, *(lasts.repeat(len(firsts)) for firsts, lasts in ends)])
    pairs_of_trip = np.zeros(n_trips, np.int64)
    pairs_of_trip[counts > 0] = [len(firsts) * len(lasts) for firsts, lasts in ends]
    flat = np.concatenate([none, *links])
    joined = network.connects(origins, destinations)
    candidates = Candidates(
        trip_starts,
        np.cumsum([0, *map(len, links)]),
        network.elimination.rank[flat],
        positions,
        gaps,
        np.concatenate([[0], pairs_of_trip.cumsum()]),
    )
    pairs = Pairs(network, origins[joined], destinations[joined], _owners(candidates.pair_starts)[joined])
    return MatchableTrips(candidates, flat, pairs, joined, waiting, off_map)


def typical_spacing(trips: MatchableTrips) -> float:
    """Return a first guess: the mean straight step between fixes, with wild ones cut short."""
    steps = np.linalg.norm(np.diff(trips.candidates.positions, axis=0), axis=1)[
        np.diff(trips.trip_of_fix) == 0
    ]
    return max(1.3 * float(np.minimum(steps, 5 * np.median(steps)).mean()), 1.0) if len(steps) else 1.0


def _links_near(network: Network, positions: Floats, std: float, radius: float) -> list[Integers]:
    """Return each position's links, the likeliest first."""
    geometry = network.geometry
    near = list[Integers]()
    assert geometry is not None
    limits.check("gps: the std, in metres,", std, limits.GPS_STD)
    for first in range(0, len(positions), _FIXES_A_QUERY):
        some = positions[first : first + _FIXES_A_QUERY]
        fixes, links = geometry.links_near(some, radius)
        densities, _, distances, _ = link_densities(geometry.starts, geometry.points, links, some[fixes], std)
        # A fix in the middle of a trip favours long links, and one at an end short ones.
        order = np.lexsort((-densities / np.sqrt(geometry.lengths[links]), fixes))
        order = order[distances[order] <= radius]
        cuts = np.searchsorted(fixes[order], np.arange(1, len(some)))
        near += [own[:_MOST_LINKS] for own in np.split(links[order], cuts)]
    return near


def _joined_chain(network: Network, near: list[Integers]) -> tuple[int, list[Integers]]:
    """Return the longest run of a trip's fixes whose ends a route joins, and where it begins."""
    for first, trimmed in sorted(product(range(_MOST_TRIMMED + 1), repeat=2), key=sum):
        chain = near[first : len(near) - trimmed]
        if len(chain) < max(2, (len(near) + 1) // 2 + 1) or trimmed >= len(near):
            continue
        origins = chain[0]
        destinations = chain[-1]
        joins = network.connects(origins.repeat(len(destinations)), np.tile(destinations, len(origins)))
        if joins.any():
            joins = joins.reshape(len(origins), -1)
            return first, [origins[joins.any(axis=1)][:LANES], *chain[1:-1], destinations[joins.any(axis=0)]]
    return 0, []
