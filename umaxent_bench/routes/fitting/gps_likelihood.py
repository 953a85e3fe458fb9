"""The likelihood of one task's GPS fixes, with its gradients in their spacing and their noise."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.likelihood import Gradient, Logs
from umaxent_bench.estimation.table_gradient import TableGradient
from umaxent_bench.estimation.unknown import LearnedTable, TableValues
from umaxent_bench.kernels.types import Floats, Integers

from ..features import TurnFeatures
from ..gps.candidates import MatchableTrips
from ..gps.trips import GPSTrips
from ..trips import Fixes
from .barriers import Barrier
from .likelihood import RouteLikelihood


class Metres(NamedTuple):
    """A length that is given, or else learned."""

    given: Floats
    learned: LearnedTable | None

    def at(self, tables: TableValues) -> float:
        return float(tables.get(self.learned, self.given)[0])


class MatchedFixes(NamedTuple):
    """The search sums over the routes near each trip's fixes, which is then checked against all routes."""

    task: int
    numbers: Integers | None
    given_weights: Floats
    fixes: Fixes
    std: Metres
    spacing: Metres
    matched_std: float  # Under which the next were found.
    found: MatchableTrips
    used: Integers  # The trips that count.
    detours: Floats  # How far each trip's routes may stray.

    @property
    def sample_weights(self) -> Floats:
        return self.given_weights * np.isin(np.arange(len(self.detours)), self.used)

    def likelihood(self, features: TurnFeatures, barrier: Barrier, n: float) -> "GPSLikelihood":
        return GPSLikelihood(self, features, barrier, n)


class GPSLikelihood(RouteLikelihood):
    def __init__(self, part: MatchedFixes, features: TurnFeatures, barrier: Barrier, n: float) -> None:
        super().__init__(features, barrier, n)
        self._part = part

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        super().set_reward(reward, tables)
        self._metres = self._part.std.at(tables), self._part.spacing.at(tables)

    @cached
    def trips(self) -> GPSTrips:
        return GPSTrips(self._part.found, self.sums, *self._metres)

    def log_likelihoods(self) -> Logs:
        return Logs(self.trips.logs(self._part.used, self._part.detours))

    def release(self) -> None:
        super().release()
        vars(self).pop("trips", None)

    def _gradient(self, membership: Floats | None, in_pivots: Floats | None) -> Gradient:
        part = self._part
        trips = self.trips
        found = part.found
        network = self.sums.network
        std, spacing = self._metres
        weights = part.given_weights / self._n * (1.0 if membership is None else membership)
        counted = part.used[weights[part.used] > 0]
        expected = trips.expect(counted, part.detours, weights)
        value = float((weights[counted] * expected.trip_logs[counted]).sum())
        # Most of a route's length is known from its fixes, so little of its features' range is information.
        self._use = expected.turn_counts / 4
        if value == -np.inf:
            return Gradient(value, np.zeros(len(network.before)))
        of_pairs = (expected.of_pairs * weights.repeat(np.diff(found.candidates.pair_starts)))[found.joined]
        in_reward = expected.turn_counts + self.sums.solve(found.pairs, -of_pairs, in_pivots).counts

        of_links = expected.of_links * weights[found.trip_of_fix[found.fix_of_link]]
        assert network.geometry is not None
        driven = (expected.turn_counts * network.geometry.lengths[network.after]).sum()
        inner = of_links[trips.is_inner].sum()
        in_std = (of_links * trips.std_gradients).sum(), 2 * of_links.sum() / std**2
        in_spacing = (driven / spacing - inner) / spacing, (inner + 1e-3) / spacing**2
        in_tables = {
            metres.learned: TableGradient(np.array([gradient]), np.array([information]))
            for metres, (gradient, information) in ((part.std, in_std), (part.spacing, in_spacing))
            if metres.learned
        }
        return Gradient(value, in_reward, in_tables)
