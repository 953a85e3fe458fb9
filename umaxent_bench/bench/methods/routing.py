"""Learning route preferences, from exact routes or from GPS, and the rivals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats

from .contract import Problem
from .map_matching import tuned_matches


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteProblem(Problem):
    city: Any
    features: Any
    trips: list[Any]  # Routes; or, given `noise`, fixes.
    noise: float | None = None  # The GPS's standard deviation, in metres.
    tuning: Sequence[tuple[Floats, Sequence[Any]]] = ()  # Other trips' fixes, with their true routes.


class Preferences(NamedTuple):
    fit: Any
    matched: list[Any] | None = None  # The route of each trip, if they were fixes.
    is_a_model: bool = True  # False if the fit only serves to find routes, and gives no chances.

    @property
    def converged(self) -> bool:
        return bool(self.fit.converged)

    @property
    def iterations(self) -> int:
        return int(self.fit.iterations)


def _fitted(problem: RouteProblem, features: Any) -> Preferences:
    gps = None if problem.noise is None else ub.GPS(problem.noise)
    fit = ub.fit_routes(problem.city, features, problem.trips, gps, prior_std=problem.prior_std)
    if gps is None:
        return Preferences(fit)
    seen = fit.infer(problem.trips, fit.gps)
    # A trip that is lost has no route, and so the largest share missed.
    routes = [seen.path(i) if log > -float("inf") else [] for i, log in enumerate(seen.log_likelihood)]
    return Preferences(fit, routes)


def learned(problem: RouteProblem) -> Preferences:
    return _fitted(problem, problem.features)


def length_alone(problem: RouteProblem) -> Preferences:
    """The same model with no preferences: only the cost of length, or of time, is learned."""
    return _fitted(problem, problem.features.iloc[:, :1])


def matched_first(problem: RouteProblem) -> Preferences:
    """Match the fixes to the map, and fit those routes as if they were exact."""
    if problem.noise is None:
        return learned(problem)
    routes = tuned_matches(problem.city, problem.noise, problem.trips, problem.tuning)
    return Preferences(
        ub.fit_routes(problem.city, problem.features, routes, prior_std=problem.prior_std), routes
    )


def shortest_path(problem: RouteProblem) -> Preferences:
    """Read no data. The best route under any cost of length is the shortest."""
    turn = problem.city.turns[["from", "to"]].iloc[0].tolist()
    fixed = {problem.features.columns[0]: -10.0}
    fit = ub.fit_routes(problem.city, problem.features.iloc[:, :1], [turn], prior_std=None, fixed=fixed)
    return Preferences(fit, is_a_model=False)


METHODS: dict[str, Callable[[RouteProblem], Preferences]] = {
    "Learned reward": learned,
    "Matched first": matched_first,
    "Length alone": length_alone,
    "Shortest path": shortest_path,
}
