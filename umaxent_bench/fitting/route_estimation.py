"""Estimating route preferences: what exact routes and GPS share, and the former."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..inference.exact_routes import ExactRoutes
from ..kernels.types import NO_VECTOR, Floats
from ..kernels.vectors import Curvature
from ..models.arrays import EndlessError, OutOfRangeError
from ..models.network import Network
from ..models.trips import RouteModel, Routes, TurnFeatures
from ..models.unknown import WEIGHTS, Filling, Slot
from ..planning.route_sums import RouteSums
from .blocks import Slopes, WeightSlope
from .estimation import Estimation, Units, checked_settings
from .feasibility import feasible_point
from .objective import Likelihood
from .parameters import read_parameters


class Cushion(NamedTuple):
    """A penalty that keeps the search off the edge where a loop pays for itself, and the sums diverge.

    A loop far from every trip makes that edge a sheer wall, at which a search would stall. A pivot is one
    less the sum over some loops, so the penalty acts on those below `width`, and is 0 for most fits.
    """

    width: float
    nats: float

    def at(self, sums: RouteSums) -> tuple[float, Floats]:
        """Return the penalty, and its gradient in the pivots if it has any."""
        if sums.plain.overflows or sums.plain.pivots.min() >= self.width:
            return 0.0, NO_VECTOR
        t = np.minimum(sums.plain.pivots / self.width, 1.0)
        return self.nats * float(np.sum(2 * t - t * t / 2 - 1.5 - np.log(t))), self.nats * (
            2 - t - 1 / t
        ) / self.width


_CUSHIONS = Cushion(0.2, 1.0), Cushion(0.02, 0.1), Cushion(0.002, 0.01)


class Options(NamedTuple):
    prior_std: Any
    fixed: Any
    tol: float
    max_iter: int


class RouteEstimation(Estimation):
    rounding = 1e-12

    def __init__(
        self,
        network: Network,
        features: TurnFeatures,
        units: Units,
        options: Options,
        slots: Sequence[Slot] = (),
    ) -> None:
        self.network, self.features, self._units, self.cushion = network, features, units, _CUSHIONS[0]
        n = float(units.weights.sum())
        self.parameters = read_parameters(
            features.names, features.spread, n, options.prior_std, options.fixed, slots
        )
        self.settings = checked_settings(
            "likelihood", options.tol, options.max_iter, options.prior_std, self.parameters
        )

    def sums(self, tables: Filling) -> RouteSums:
        try:
            return RouteSums(self.network, self.features.rewards(tables[WEIGHTS]))
        except EndlessError as loop:
            raise EndlessError(str(loop), loop.gain, self.features.totals(loop.slope)) from None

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

    def refined(self, x: Floats) -> Self | None:
        if self.cushion == _CUSHIONS[-1] or not self.cushion.at(self.sums(self.parameters.tables(x)))[0]:
            return None
        thinner = copy.copy(self)
        thinner.cushion = _CUSHIONS[_CUSHIONS.index(self.cushion) + 1]
        return thinner

    def log_likelihood(self, x: Floats, value: float) -> float:
        if value == np.inf:
            return -np.inf
        return (
            self.parameters.n * (self.parameters.penalty(x) - value)
            + self.cushion.at(self.sums(self.parameters.tables(x)))[0]
        )

    def warning(self, tables: Filling, converged: bool) -> str | None:
        sums = self.sums(tables)
        if not (converged and self.cushion.at(sums)[0]):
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
            return block + np.diag(1e-6 * self.features.spread**2), NO_VECTOR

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

    def evaluate(self, tables: Filling) -> tuple[float, Slopes]:
        sums, n = self.sums(tables), self.parameters.n
        penalty, in_pivots = self.cushion.at(sums)
        value, in_rewards = self._routes.evaluate(sums, self._weighted, -in_pivots / n)
        used = self._weighted[0] + np.abs(self._weighted[0] - in_rewards)
        return value - penalty / n, {WEIGHTS: self.weight_slope(in_rewards, used / 2)}

    def model(self, tables: Filling) -> RouteModel:
        return RouteModel(self.network, self.features, tables[WEIGHTS], None)

    def unit_logs(self) -> Callable[[Filling], Floats]:
        return lambda tables: self._routes.logs(self.sums(tables))
