"""Estimating route preferences from GPS fixes, with their spacing and their noise."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.estimation.blocks import Gradients
from umaxent_bench.estimation.estimation import Units
from umaxent_bench.estimation.objective import Likelihood
from umaxent_bench.estimation.table_gradient import TableGradient
from umaxent_bench.estimation.unknown import WEIGHTS, Parametric, TableValues
from umaxent_bench.kernels.types import Floats, Integers

from ..gps.candidates import matchable, typical_spacing
from ..gps.trips import DETOURS, GPSTrips
from ..inference import left_out_counts
from ..network.network import Network
from ..trips import GPS, Fixes, RouteModel, TurnFeatures, read_metres
from .likelihood import Options, RouteEstimation

_LOCAL_ERROR = 1e-3  # Nats that a trip's log-likelihood may lose by its routes being kept near its fixes.
_SAFE_FLOOR = 1e-200  # A trip with a less likely gap is left out, before a search can lose it to underflow.
_STD_DRIFT = 5e-4  # A learned std that moves by this share has its fixes thinned and matched again.
_NOTABLE = 0.1  # A share of the fixes that is too large to leave out without a warning.


class GPSEstimation(RouteEstimation):
    """The search sums over the routes near each trip's fixes. `refined` checks that against all routes."""

    def __init__(
        self, network: Network, features: TurnFeatures, fixes: Fixes, gps: GPS, units: Units, options: Options
    ) -> None:
        self._fixes = fixes
        self._std, self._learned_std = read_metres("std", gps.std)
        self.network = network
        self._units = units
        self._drift = _STD_DRIFT
        self._match(float(self._std[0]))
        guess = Parametric(np.asarray, typical_spacing(self._trips), prior_std=None)
        self._spacing, self._learned_spacing = read_metres("spacing", gps.spacing or guess)
        super().__init__(
            network,
            features,
            units,
            options,
            [learned_table for learned_table in (self._learned_std, self._learned_spacing) if learned_table],
        )

    def likelihood(self) -> Likelihood:
        return self  # It has no buffers.

    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        trips = self._under(tables)
        n = self.parameters.n
        found = self._trips
        weights = self._units.weights / n
        std, spacing = self._metres(tables)
        expected = trips.expect(self._used, self._detours, weights)
        value = float((weights[self._used] * expected.trip_logs[self._used]).sum())
        if value == -np.inf:
            return value, {}
        penalty, in_pivots = self.barrier.at(trips.sums)
        of_pairs = (expected.of_pairs * weights.repeat(np.diff(found.candidates.pair_starts)))[found.joined]
        in_rewards = expected.turn_counts + trips.sums.solve(found.pairs, -of_pairs, -in_pivots / n).counts

        of_links = expected.of_links * weights[found.trip_of_fix[found.fix_of_link]]
        assert self.network.geometry is not None
        driven = (expected.turn_counts * self.network.geometry.lengths[self.network.after]).sum()
        inner = of_links[trips.is_inner].sum()
        in_std = TableGradient(
            np.array([(of_links * trips.std_gradients).sum()]), np.array([2 * of_links.sum() / std**2])
        )
        in_spacing = TableGradient(
            np.array([(driven / spacing - inner) / spacing]), np.array([(inner + 1e-3) / spacing**2])
        )
        # Most of a route's length is known from its fixes, so little of its features' spread is information.
        in_weights = self.weight_slope(in_rewards, expected.turn_counts / 4)
        return value - penalty / n, {
            WEIGHTS: in_weights,
            self._learned_std: in_std,
            self._learned_spacing: in_spacing,
        }

    def refined(self, x: Floats, converged: bool) -> Self | None:
        if (behind_a_barrier := super().refined(x, converged)) is not None:
            return behind_a_barrier
        tables = self.parameters.tables(x)
        std = self._metres(tables)[0]
        better = copy.copy(self)
        if abs(std / self._matched_std - 1) > self._drift:
            better._match(std)
            better._drift = 1.5 * self._drift  # One fix may come and go for ever.
            return better.without_lost_trips(x)
        trips = self._under(tables)
        exact = trips.logs(self._used, floor=_SAFE_FLOOR)
        better._used = self._any_left(self._used[exact[self._used] > -np.inf])
        if np.any(trips.logs(better._used, self._detours)[better._used] < exact[better._used] - _LOCAL_ERROR):
            better._detours = trips.least_detours(better._used, exact, self._detours, _LOCAL_ERROR / 10)
        if len(better._used) < len(self._used) or better._detours is not self._detours:
            return better
        return None

    def without_lost_trips(self, x: Floats) -> Self:
        """Leave out the trips that are impossible at `x`, if the model exists there."""
        try:
            logs = self._under(self.parameters.tables(x)).logs(self._used, self._detours, _SAFE_FLOOR)
        except OutOfRangeError:
            return self
        rest = copy.copy(self)
        rest._used = self._any_left(self._used[logs[self._used] > -np.inf])
        return rest

    def model(self, tables: TableValues) -> RouteModel:
        trips = self._under(tables)
        weights = self._units.weights
        chosen = np.union1d(self._used, np.flatnonzero(self._trips.usable & (weights == 0)))
        counts = left_out_counts(
            self._fixes, self._trips, trips, trips.expect(chosen, self._detours, weights)
        )
        return RouteModel(self.network, self.features, tables[WEIGHTS], GPS(*self._metres(tables)), counts)

    def units(self) -> Units:
        return self._units._replace(
            weights=self._units.weights * np.isin(np.arange(len(self._detours)), self._used)
        )

    def unit_logs(self) -> Callable[[TableValues], Floats]:
        return lambda tables: self._under(tables).logs(self._used, self._detours)

    def _match(self, std: float) -> None:
        self._matched_std = std
        self._trips = matchable(self.network, self._fixes, std)
        self._used = self._any_left(np.flatnonzero(self._trips.usable & (self._units.weights > 0)))
        self._detours = np.full(len(self._trips.usable), DETOURS[0])

    def _any_left(self, used: Integers) -> Integers:
        if not len(used):
            raise ValueError(
                f"trips: none has two fixes that a road joins, and {self._trips.off_map.sum():,} of "
                f"{len(self._fixes.positions):,} fixes are near no link. They must be in the nodes' "
                "coordinates, with x or longitude first, and gps must be in metres"
            )
        return used

    def _metres(self, tables: TableValues) -> tuple[float, float]:
        return float(tables.get(self._learned_std, self._std)[0]), float(
            tables.get(self._learned_spacing, self._spacing)[0]
        )

    def _under(self, tables: TableValues) -> GPSTrips:
        return GPSTrips(self._trips, self.sums(tables), *self._metres(tables))


def losses_worth_a_warning(counts: Integers, spacing_was_given: bool) -> str | None:
    fixes, waiting, off_map, outliers, unconnected = counts.sum(axis=0).tolist()
    notes = []
    if unconnected:
        notes.append(
            f"{unconnected:,} of {len(counts):,} trips were left out, such as trip "
            f"{counts[:, -1].argmax()}: they have under two fixes near a link, no road joins them, or a gap "
            "is hundreds of times the spacing"
        )
    if off_map + outliers > _NOTABLE * (fixes - waiting):
        notes.append(
            f"of {fixes:,} fixes, {off_map:,} are off the map and {outliers:,} are outliers: the std may "
            f"be too small"
        )
    if spacing_was_given and waiting > fixes / 2:
        notes.append(
            f"{waiting:,} of {fixes:,} fixes were thinned, and spacing is that of the rest: leave it to "
            f"be learned"
        )
    return f"{'; '.join(notes)}. See fit.left_out" if notes else None
