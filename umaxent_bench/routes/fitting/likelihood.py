"""Estimating route preferences: what exact routes and GPS share, and the former."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from umaxent_bench.core.arrays import DivergenceError, OutOfRangeError
from umaxent_bench.estimation.blocks import Gradients, WeightSlope
from umaxent_bench.estimation.estimation import Estimation, Report, Units, checked_settings
from umaxent_bench.estimation.feasibility import feasible_point
from umaxent_bench.estimation.objective import Likelihood
from umaxent_bench.estimation.parameters import read_parameters
from umaxent_bench.estimation.unknown import WEIGHTS, LearnedTable, TableValues
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import NO_VECTOR, Floats
from umaxent_bench.kernels.vectors import Curvature

from ..exact import ExactRoutes
from ..network.network import Network
from ..sums import RouteSums
from ..trips import RouteModel, Routes, TurnFeatures
from .barriers import LEAST_NATS, MARGIN, Barrier, LoopBarrier

_FIRST_BURST, _MOST_BUMPS = 40, 12  # Evaluations; and those of them that may lie beyond the edge.


class Options(NamedTuple):
    prior_std: Any
    fixed: Any
    tol: float
    max_iter: int


class RouteEstimation(Estimation):
    """A search that meets the edge goes on behind a barrier, which is then thinned in stages."""

    rounding = 1e-12
    barrier: Barrier

    def __init__(
        self,
        network: Network,
        features: TurnFeatures,
        units: Units,
        options: Options,
        learned_tables: Sequence[LearnedTable] = (),
    ) -> None:
        self.network = network
        self.features = features
        self._units = units
        self.barrier = MARGIN
        self._is_settled = False
        n = float(units.weights.sum())
        self.parameters = read_parameters(
            features.names, features.ranges, n, options.prior_std, options.fixed, learned_tables
        )
        self.settings = checked_settings(
            "likelihood", options.tol, options.max_iter, options.prior_std, self.parameters
        )

    def sums(self, tables: TableValues) -> RouteSums:
        try:
            return RouteSums(self.network, self.features.rewards(tables[WEIGHTS]))
        except DivergenceError as loop:
            raise DivergenceError(str(loop), loop.gain, self.features.totals(loop.slope)) from None

    def units(self) -> Units:
        return self._units

    def improved_start(self, x: Floats) -> Floats:
        """Start well inside the edge, where routes that wander do not swamp the sums."""
        inside = feasible_point(self.parameters, self.sums, x)
        if inside is None:
            return x
        further = x + 1.5 * (inside - x)
        try:
            self.sums(self.parameters.tables(further))
        except OutOfRangeError:
            return inside
        return further

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        """With only the cushion, stop early if the search keeps running into the edge."""
        if self.barrier is not MARGIN:
            return super().solve(start, tol, max_iter, report)
        residuals = list[float]()
        burst = _FIRST_BURST

        def noting(left: float) -> None:
            residuals.append(left)
            if report:
                report(left)

        while True:
            allowed = min(burst, max_iter - len(residuals))
            start, left, spent, trail, value = super().solve(start, tol, allowed, noting)
            if (
                left <= tol
                or spent < burst
                or len(residuals) >= max_iter
                or residuals.count(np.inf) > _MOST_BUMPS
            ):
                return start, left, len(residuals), trail, value
            burst *= 4

    def refined(self, x: Floats, converged: bool) -> Self | None:
        if self._is_settled or self.settings.max_iter <= _FIRST_BURST:
            return None
        sums = self.sums(self.parameters.tables(x))
        better = copy.copy(self)
        if not isinstance(self.barrier, LoopBarrier):
            if converged and not MARGIN.at(sums)[0]:
                return None
            better.barrier = LoopBarrier.against(self.parameters.n * self.objective().evaluate(x)[0])
        elif self.barrier.nats > LEAST_NATS:
            better.barrier = LoopBarrier(self.barrier.nats / 10)
        else:  # If the solution is inside after all, it needs no barrier.
            better.barrier = MARGIN
            better._is_settled = True
            end, left, *_ = better.solve(x, self.settings.tol, self.settings.max_iter)
            if not left <= self.settings.tol or MARGIN.at(self.sums(self.parameters.tables(end)))[0]:
                better.barrier = self.barrier
        return better

    def log_likelihood(self, x: Floats, value: float) -> float:
        if value == np.inf:
            return -np.inf
        return (
            self.parameters.n * (self.parameters.penalty(x) - value)
            + self.barrier.at(self.sums(self.parameters.tables(x)))[0]
        )

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        sums = self.sums(tables)
        if not (converged and self.barrier.at(sums)[0]):
            return None
        return (
            "the weights are held at the edge of what is possible: a loop through link "
            f"{sums.plain.link_of(int(sums.plain.pivots.argmin()))!r} nearly pays for itself, so the "
            "standard errors are too small. Add a feature that is 1 for every turn, or one for U-turns; or "
            "remove that link"
        )

    def weight_slope(self, in_rewards: Floats, used: Floats) -> WeightSlope:
        """From a gradient in the turns' rewards, and roughly how much each turn is `used`."""

        def curvature() -> Curvature:
            values = self.features.values[:, used > 0]
            block = np.einsum("kt,jt->kj", values * used[used > 0], values)
            return block + np.diag(1e-6 * self.features.ranges**2), NO_VECTOR

        return WeightSlope(self.features.totals(in_rewards), curvature)


class ExactEstimation(RouteEstimation):
    def __init__(
        self, network: Network, features: TurnFeatures, routes: Routes, units: Units, options: Options
    ) -> None:
        super().__init__(network, features, units, options)
        self._routes = ExactRoutes(network, routes)
        self._weighted = self._routes.weighted(units.weights / self.parameters.n)
        if not (self._weighted[0].any() or self._weighted[1].any()):
            raise ValueError(
                "trips: no route has a link between its two ends that was seen, so there is no data"
            )

    def likelihood(self) -> Likelihood:
        return self  # It has no buffers.

    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        sums = self.sums(tables)
        n = self.parameters.n
        penalty, in_pivots = self.barrier.at(sums)
        value, in_rewards = self._routes.evaluate(sums, self._weighted, -in_pivots / n)
        used = self._weighted[0] + np.abs(self._weighted[0] - in_rewards)
        return value - penalty / n, {WEIGHTS: self.weight_slope(in_rewards, used / 2)}

    def model(self, tables: TableValues) -> RouteModel:
        return RouteModel(self.network, self.features, tables[WEIGHTS], None)

    def unit_logs(self) -> Callable[[TableValues], Floats]:
        return lambda tables: self._routes.logs(self.sums(tables))
