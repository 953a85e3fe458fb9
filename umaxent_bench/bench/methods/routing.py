"""Learning route preferences, from exact routes or from GPS, and the rivals that learn no reward."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

import umaxent_bench as ub
from umaxent_bench.core.inputs import Document
from umaxent_bench.estimation.fit import model_of
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.routes.checking import cheapest_routes, errors_of, link_lengths
from umaxent_bench.routes.network.network import Network
from umaxent_bench.routes.trips import Route

from .contract import Answer, Problem
from .map_matching import tuned_matches

if TYPE_CHECKING:
    import pandas as pd

_POPULARITY_POWERS = (0.1, 0.2, 0.3, 0.45, 0.6, 1.0)
_PRIOR_FOR_KINDS = 5.0
_BACK_OFFS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# A rival's one setting is chosen on this share of the training routes.
_TUNING_SHARE, _MOST_TUNING_ROUTES = 0.2, 2000

SomeRoute = TypeVar("SomeRoute", bound=Route)


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteChoiceProblem(Problem):
    city: Network
    features: pd.DataFrame
    trips: list[Route | pd.DataFrame]  # Routes; or, given `gps`, fixes.
    gps: ub.GPS | None = None
    tuning: Sequence[tuple[Floats, Route]] = ()  # Other trips' fixes, with their true routes.
    minutes: Floats | None = None  # Of each link, at free flow.
    matcher: Callable[[], list[Route]] | None = None  # Gives the pieces of route that a map matcher finds.

    @property
    def noise(self) -> float | None:
        """The GPS's standard deviation in metres, if that is known."""
        return self.gps.std if self.gps and isinstance(self.gps.std, float) else None

    def matches(self) -> list[list[Route]]:
        """Return one or more sets of routes to take as exact, the most accurate first."""
        if self.gps is None:
            return [self.trips]
        if self.matcher:
            return [self.matcher()]
        tuning = [(_metres(fixes), route) for fixes, route in self.tuning]
        assert self.noise is not None
        return tuned_matches(self.city, self.noise, list(map(_metres, self.trips)), tuning)


def _metres(fixes: pd.DataFrame) -> Floats:
    return np.asarray(fixes[["x", "y"]])


class Preferences(NamedTuple):
    """What a route method returns, unless that is a fit."""

    fit: ub.RouteFit | None = None
    matched: list[Route] | None = None  # The route of each trip, if they were fixes.
    link_costs: Floats | None = (
        None  # In place of a fit: it takes the cheapest route, and gives no probabilities.
    )
    log_likelihoods: Callable[[Sequence[Route]], Floats] | None = None  # Or it gives only those, of routes.

    @property
    def converged(self) -> bool:
        return self.fit is None or bool(self.fit.converged)

    @property
    def iterations(self) -> int | None:
        return None if self.fit is None else int(self.fit.iterations)

    def predicted(self, city: Network, routes: Sequence[Route]) -> list[Route] | None:
        """Return a route between the ends of each of these."""
        origins, destinations = ([route[end] for route in routes] for end in (0, -1))
        if self.link_costs is None:
            return None if self.fit is None else list(self.fit.predict(origins, destinations))
        ends = city.codes("origins", origins), city.codes("destinations", destinations)
        return [city.ids_of(route) for route in cheapest_routes(city, self.link_costs, *ends)]

    def logs_of(self, routes: Sequence[Route]) -> Floats | None:
        if self.log_likelihoods:
            return self.log_likelihoods(routes)
        return None if self.fit is None else np.asarray(self.fit.infer(routes).log_likelihood)


def as_preferences(answer: Answer) -> Preferences:
    return answer if isinstance(answer, Preferences) else Preferences(answer)


def _options(problem: RouteChoiceProblem, effects: bool, kinds: int | None, per_kind: bool) -> Document:
    terms = {"link": ub.Effects("to"), "turn": ub.Effects("from", "to")} if effects else {}
    terms |= {"turn by kind": ub.Effects("from", "to", per_kind=True)} if per_kind else {}
    # With no prior, a kind that always takes the shortest route would have endless weights.
    return {
        "prior_std": problem.prior_std or (kinds and _PRIOR_FOR_KINDS),
        "terms": terms or None,
        "kinds": kinds,
    }


def _fitted(problem: RouteChoiceProblem, features: pd.DataFrame, options: Document) -> Preferences:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*See fit.left_out")  # A raw log always loses something.
        return Preferences(ub.fit_routes(problem.city, features, problem.trips, problem.gps, **options))


def learned(
    problem: RouteChoiceProblem, effects: bool = False, kinds: int | None = None, per_kind: bool = False
) -> Preferences:
    """With `effects` each link and turn has one, and with `per_kind` each kind has its own for turns too."""
    options = _options(problem, effects, kinds, per_kind)
    return _fitted(problem, problem.features, options)


def length_alone(problem: RouteChoiceProblem) -> Preferences:
    """The same model with no preferences: only the cost of length, or of time, is learned."""
    return _fitted(problem, problem.features.iloc[:, :1], {"prior_std": problem.prior_std})


def matched_first(
    problem: RouteChoiceProblem, effects: bool = False, kinds: int | None = None
) -> Preferences:
    """Match the fixes to the map, and fit those routes as if they were exact. It has strays, as ours has."""
    matches = problem.matches()
    options = _options(problem, effects, kinds, False)
    options["strays"] = problem.gps is not None
    fits = [ub.fit_routes(problem.city, problem.features, routes, **options) for routes in matches]
    known = [route for _, route in problem.tuning]
    best = max(fits, key=lambda fit: fit.infer(known).log_likelihood.sum()) if known else fits[0]
    return Preferences(best, None if problem.gps is None or problem.matcher else matches[0])


def shortest_path(problem: RouteChoiceProblem) -> Preferences:
    return Preferences(link_costs=link_lengths(problem.city))


def fastest_path(problem: RouteChoiceProblem) -> Preferences:
    return Preferences(link_costs=np.asarray(problem.minutes, float))


def popular_roads(problem: RouteChoiceProblem) -> Preferences:
    """A link costs its minutes over (1 + its uses) to some power, which is chosen on held-back routes."""
    city = problem.city
    routes = [city.codes("route", route) for route in problem.matches()[0] if len(route) > 1]
    learning, tuning = _split(problem, routes)
    minutes = np.asarray(problem.minutes, float)

    def costs(some: Sequence[Integers], power: float) -> Floats:
        uses = np.bincount(np.concatenate(some), minlength=len(city.ids))
        return np.asarray(minutes / (1 + uses) ** power, float)

    def error(power: float) -> float:
        firsts, lasts = np.array([(route[0], route[-1]) for route in tuning]).T
        found = cheapest_routes(city, costs(learning, power), firsts, lasts)
        return float(errors_of(link_lengths(city), found, tuning).mean())

    return Preferences(link_costs=costs(routes, min(_POPULARITY_POWERS, key=error)))


def count_table(problem: RouteChoiceProblem) -> Preferences:
    """Count the turns that were taken towards each destination, and back off to the linear fit.

    That fit's probabilities count for some imagined trips, whose number is chosen on held-back routes.
    """
    city = problem.city
    routes = [route for route in problem.matches()[0] if len(route)]
    sums = model_of(ub.fit_routes(city, problem.features, routes, prior_std=problem.prior_std)).sums(0)[0]
    columns: dict[int, Floats] = {}

    def choices(some: Sequence[Route]) -> list[tuple[int, int, int, int, float]]:
        """Each has its route's number and destination, a link, the next or -1, and the fit's probability."""
        found = []
        for number, route in enumerate(some):
            links = city.codes("route", route)
            goal = int(links[-1])
            if goal not in columns:
                columns[goal] = sums.plain.column((np.arange(len(city.ids)) == goal).astype(float))
            odds = np.append(
                sums.plain.odds[city.find_turns(links[:-1], links[1:])] * columns[goal][links[1:]], 1
            )
            steps = zip(pairwise([*links.tolist(), -1]), (odds / columns[goal][links]).tolist(), strict=True)
            found += [(number, goal, *move, probability) for move, probability in steps]
        return found

    def logs(seen: Sequence[Route], strengths: Sequence[float], new: Sequence[Route]) -> Floats:
        learned_from = choices(seen)
        visits = Counter((goal, link) for _, goal, link, _, _ in learned_from)
        taken = Counter((goal, link, after) for _, goal, link, after, _ in learned_from)
        rows = [
            (number, taken[goal, link, after], visits[goal, link], p)
            for number, goal, link, after, p in choices(new)
        ]
        numbers, counts, totals, probabilities = np.array(rows).T
        each = [np.log((counts + strength * probabilities) / (totals + strength)) for strength in strengths]
        return np.array([np.bincount(numbers.astype(int), own) for own in each])

    learning, tuning = _split(problem, routes)
    best = _BACK_OFFS[int(logs(learning, _BACK_OFFS, tuning).sum(axis=1).argmax())]
    return Preferences(log_likelihoods=lambda new: logs(routes, [best], new)[0])


def _split(
    problem: RouteChoiceProblem, routes: Sequence[SomeRoute]
) -> tuple[list[SomeRoute], list[SomeRoute]]:
    shuffled = [routes[number] for number in problem.rng.permutation(len(routes))]
    count = min(max(round(_TUNING_SHARE * len(routes)), 1), _MOST_TUNING_ROUTES)
    return shuffled[count:] or shuffled, shuffled[:count]


METHODS: dict[str, Callable[..., Preferences]] = {
    "Learned reward": learned,
    "Effects": partial(learned, effects=True),
    "Effects and kinds": partial(learned, effects=True, kinds=2),
    "Matched first": matched_first,
    "Matched first, with effects and kinds": partial(matched_first, effects=True, kinds=2),
    "Count table": count_table,
    "Length alone": length_alone,
    "Shortest path": shortest_path,
}
WITH_TIMES = {"Fastest path": fastest_path, "Popular roads": popular_roads}  # These need `minutes`.
