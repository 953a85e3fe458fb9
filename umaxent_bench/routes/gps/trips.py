"""The likelihood of trips seen by GPS, summed over every route that they may have taken."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from ..kernels.gps import LOG_OUTLIER, Posteriors, follow_trips, link_densities
from ..sums import RouteSums, shares_of_work
from .candidates import MatchableTrips

FLOOR = 1e-290  # A gap between fixes that is less likely than this cannot be computed.
DETOURS = (1e3, 2e3, 4e3, 8e3, math.inf)  # Metres that a route may stray from its fixes.


class Expected(NamedTuple):
    """Each array is 0 for a trip that was not chosen, or is impossible."""

    trip_logs: Floats  # -inf for such a trip.
    of_pairs: Floats  # The chance of each pair of ends.
    of_links: Floats  # The chance that each fix is on each of its links.
    turn_counts: Floats  # Weighted, and summed over the trips.


class GPSTrips:
    """Trips under one model. It only reads what it is given."""

    def __init__(self, trips: MatchableTrips, sums: RouteSums, std: float, spacing: float) -> None:
        network = sums.network
        candidates = trips.candidates
        assert network.geometry is not None
        self.trips = trips
        self.sums = sums
        self._geometry = network.geometry
        lengths = network.geometry.lengths
        fix_of = trips.fix_of_link
        # A route with no fix on it is less likely, the longer it is.
        self.unseen = RouteSums(network, sums.rewards - lengths[network.after] / spacing)
        if self.unseen.plain.overflows:
            raise OutOfRangeError("the weights are too extreme for the sums over routes to be computed")
        self.std = std
        self.spacing = spacing
        densities, self.std_gradients, _, self.offsets = link_densities(
            network.geometry.starts, network.geometry.points, trips.links, candidates.positions[fix_of], std
        )
        is_an_end = np.zeros(len(candidates.gaps), bool)
        is_an_end[candidates.trip_starts[:-1][trips.usable]] = is_an_end[
            candidates.trip_starts[1:][trips.usable] - 1
        ] = True
        self.is_inner = ~is_an_end[fix_of]
        self.evidence = densities / np.where(self.is_inner, spacing, lengths[trips.links])
        self.pair_logs = np.full(len(trips.joined), np.inf)
        self.pair_logs[trips.joined] = sums.solve(trips.pairs).logs

    def logs(self, chosen: Integers, detours: Floats | None = None, floor: float = FLOOR) -> Floats:
        """Return each trip's log-likelihood. With `detours` it is a lower bound, and quicker."""
        return self._follow(chosen, detours, NO_VECTOR, floor).trip_logs

    def expect(self, chosen: Integers, detours: Floats | None, sample_weights: Floats) -> Expected:
        return self._follow(chosen, detours, sample_weights, FLOOR)

    def least_detours(self, chosen: Integers, exact: Floats, at_least: Floats, tolerance: float) -> Floats:
        """Return for each trip the least detour under which its log-likelihood is nearly `exact`."""
        detours = at_least.copy()
        ladder = np.array(DETOURS)
        while len(chosen := chosen[detours[chosen] < math.inf]):
            chosen = chosen[self.logs(chosen, detours)[chosen] < exact[chosen] - tolerance]
            detours[chosen] = ladder[np.searchsorted(ladder, detours[chosen], side="right")]
        return detours

    def outliers(self, expected: Expected) -> Integers:
        """Count each trip's fixes that are more likely than not to be unrelated to its route."""
        trips = self.trips
        on_route = np.bincount(trips.fix_of_link, expected.of_links, len(trips.trip_of_fix))
        counts = np.bincount(trips.trip_of_fix[on_route < 0.5], minlength=len(expected.trip_logs))
        return np.where(expected.trip_logs > -np.inf, counts, 0)

    def _follow(
        self, chosen: Integers, detours: Floats | None, sample_weights: Floats, floor: float
    ) -> Expected:
        trips, network, factored = self.trips, self.sums.network, self.unseen.plain
        n_trips = len(trips.waiting)
        backwards = len(sample_weights) > 0
        found = Posteriors(
            np.full(n_trips, -np.inf), np.zeros(len(trips.joined)), np.zeros(len(trips.links) * backwards)
        )
        circles = np.empty((len(network.ids), 3))
        everywhere = np.full(n_trips, np.inf)
        circles[network.elimination.rank] = self._geometry.circles
        parts = shares_of_work(network, int(np.diff(trips.candidates.trip_starts)[chosen].sum()) // 2)

        def part(number: int) -> Floats:
            adjoint = np.zeros(len(factored.factors) * backwards)
            own = chosen[number::parts].copy()
            fill = network.elimination.fill
            data: Any = self.evidence, self.pair_logs, sample_weights, floor, found, adjoint
            if detours is not None:
                follow_trips(fill, factored.factors, circles, trips.candidates, own, detours, *data)
                own = own[found.trip_logs[own] == -np.inf]
            follow_trips(fill, factored.factors, circles, trips.candidates, own, everywhere, *data)
            return adjoint

        adjoint = reduce(lambda total, own: np.add(total, own, out=total), in_parallel(part, range(parts)))
        turn_counts = factored.counts(adjoint) if backwards else NO_VECTOR
        return Expected(
            found.trip_logs + trips.off_map * LOG_OUTLIER, found.of_pairs, found.of_links, turn_counts
        )
