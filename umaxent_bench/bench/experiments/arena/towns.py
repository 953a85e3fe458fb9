"""The arena's Routes division: learn how drivers choose, from GPS in a drawn town."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

import umaxent_bench as ub

from ...methods.contract import Method, Seed, stream
from ...methods.map_matching import matched_pieces, route_errors
from ...methods.routing import (
    METHODS,
    WITH_TIMES,
    Preferences,
    RouteChoiceProblem,
    as_preferences,
    matched_first,
)
from ...worlds.driving import drive
from ...worlds.towns import town
from ..contract import Better, Experiment, Positive, Probability, Scored, Section, Setting, Trial, digest
from ..figures import Figure, Line, Panel, Picture

if TYPE_CHECKING:
    import pandas as pd


class Scenario(Section):
    side: Annotated[int, Field(ge=3, le=200)]
    intervals: list[Positive]
    speed: Positive
    noise: Positive
    tails: Probability
    scored_routes: Annotated[int, Field(ge=1, le=10**6)]
    prior_std: Positive


class _Trial(Trial):
    """Every interval of one trial shares the town and the routes."""

    def __init__(self, scenario: Scenario, seconds: float, key: Seed) -> None:
        self._scenario = scenario
        self._seconds = seconds
        self._key = key
        self._town = town(stream(key, "town"), scenario.side)
        self._scored = self._town.routes(scenario.scored_routes, stream(key, "scored"))
        self._true_logs = self._town.log_probabilities(self._scored)
        self._trips = cache(self._driven)

    def problem(self, n: int, seed: Seed, perfect: bool) -> RouteChoiceProblem:
        city = self._town.city
        trips = [trip.copy() for trip in self._trips(n)]
        return RouteChoiceProblem(
            city=city,
            features=self._town.features.copy(),
            trips=trips,
            gps=ub.GPS(),
            minutes=city.links["minutes"].to_numpy(),
            matcher=cache(partial(matched_pieces, city, trips)),
            prior_std=self._scenario.prior_std,
            seed=seed,
        )

    def digest(self, n: int) -> str:
        return digest(np.concatenate(self._trips(n)).round(3))

    def score(self, answer: object, n: int = 0) -> Scored:
        found = as_preferences(answer)
        if (logs := found.logs_of(self._scored)) is None:
            raise ValueError("the method must give each route a probability: return a fit")
        predicted = found.predicted(self._town.city, self._scored)
        errors = None if predicted is None else route_errors(self._town.city, predicted, self._scored).mean()
        return {"route_kl": float(np.mean(self._true_logs - logs)), "prediction_error": errors}

    def _driven(self, n: int) -> list[pd.DataFrame]:
        scenario, rng = self._scenario, stream(self._key, "fixes", self._seconds)
        return [
            drive(self._town.city, route, self._seconds, scenario.speed, scenario.noise, rng, scenario.tails)
            for route in self._town.routes(n, stream(self._key, "routes"))
        ]


def _with_chances(rule: Method, problem: RouteChoiceProblem) -> Preferences:
    """A rule's one route would be infinitely wrong, so fit how closely matched routes keep to its costs."""
    turns = problem.city.turns
    costs = rule(problem).link_costs[problem.city.codes("turns", turns["to"])]
    return matched_first(
        replace(problem, features=turns[["u_turn"]].assign(link=1.0, cost=costs / costs.mean()))
    )


class Towns(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = METHODS | {
        name: partial(_with_chances, rule) for name, rule in WITH_TIMES.items()
    }
    metrics: ClassVar[Mapping[str, Better]] = {"route_kl": "lower", "prediction_error": "lower"}
    long_fits = True
    seeds_methods_alike = True
    size_label = "Trips, N"
    provenance = (
        "The towns, the drivers and their GPS are synthetic, and every parameter is ours. route_kl is the KL "
        "divergence from the true choice of route, in nats, estimated on new routes."
    )

    def settings(self) -> list[Setting]:
        return [{"interval": seconds} for seconds in self.scenario.intervals]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, float(setting["interval"]), (seed, trial))

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        rows = summary[(summary["n"] == summary["n"].max()) & (summary["metric"] == "route_kl")].dropna(
            subset="mean"
        )
        lines = [
            Line(name, own[["interval", "mean"]].to_numpy())
            for name, own in rows.groupby("method", sort=False)
        ]
        if lines:
            panel = Panel(
                "", lines, labels=("Seconds between fixes", "KL divergence, in nats"), to_scale=False
            )
            yield Picture("routes_kl", "How far each model is from the true choice of route.", [panel])


EXPERIMENT = Towns
