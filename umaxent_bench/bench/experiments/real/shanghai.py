"""Shanghai's taxis: what a learned reward earns on real routes, and what survives synthetic GPS."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats
from umaxent_bench.routes.trips import Route

from ...datasets.roads import City, read_shanghai
from ...methods.contract import Method, Seed, stream
from ...methods.map_matching import route_errors
from ...methods.routing import METHODS, RouteChoiceProblem, as_preferences
from ...worlds.driving import drive
from ..contract import Better, Experiment, Positive, Scored, Section, Setting, Trial, digest
from ..figures import Figure, Line, Panel, Picture

if TYPE_CHECKING:
    import pandas as pd

Count = Annotated[int, Field(ge=1)]
_SHOWN = ("Learned reward", "Matched first")


class Scenario(Section):
    gps_routes: Count
    tuning_routes: Count
    speed: Positive
    intervals: list[Positive]
    noises: list[Positive]


class _Trial(Trial):
    """Every setting of one trial lays its fixes on the same routes."""

    def __init__(self, scenario: Scenario, city: City, setting: Setting, key: Seed) -> None:
        self._city = city
        self._noise = float(setting["noise"]) or None
        order = stream(key, "routes").permutation(len(city.trips))
        count = int(setting["routes"])
        self._truth = self._trips = [city.trips[i] for i in order[:count]]
        self._tuning: list[tuple[Floats, Route]] = []
        if self._noise:
            rng = stream(key, "driving")
            others = [city.trips[i] for i in order[-scenario.tuning_routes :]]
            sensor = float(setting["interval"]), scenario.speed, self._noise
            self._trips = [drive(city.network, route, *sensor, rng) for route in self._truth]
            self._tuning = [(drive(city.network, route, *sensor, rng), route) for route in others]

    def problem(self, n: int, seed: Seed, perfect: bool) -> RouteChoiceProblem:
        return RouteChoiceProblem(
            city=self._city.network,
            features=self._city.features.copy(),
            trips=[trip.copy() for trip in self._trips[:n]],
            gps=self._noise and ub.GPS(self._noise),
            tuning=list(self._tuning),
            prior_std=None,
            seed=seed,
        )

    def digest(self, n: int) -> str:
        return digest(np.concatenate(self._trips[:n]))

    def score(self, answer: object, n: int = 0) -> Scored:
        found = as_preferences(answer)
        network = self._city.network
        held_out = self._city.held_out
        known = set(map(tuple, self._city.trips))
        is_new = np.array([tuple(route) not in known for route in held_out])
        scores = dict[str, float]()
        if (logs := found.logs_of(held_out)) is not None:
            scores |= {"log_likelihood": logs.mean(), "new_routes_log_likelihood": logs[is_new].mean()}
        if (predicted := found.predicted(network, held_out)) is not None:
            errors = route_errors(network, predicted, held_out)
            scores |= {"prediction_error": errors.mean(), "new_routes_error": errors[is_new].mean()}
        matched = found.matched
        if self._noise and matched is None and found.fit and getattr(found.fit, "gps", None):
            paths = found.fit.infer(self._trips[:n]).to_frame().groupby("trip")["link"].agg(list)
            matched = [paths.get(trip, []) for trip in range(len(self._trips[:n]))]  # A lost trip misses all.
        if self._noise and matched is not None:
            scores["matching_error"] = route_errors(network, matched, self._truth[:n]).mean()
        return scores


class Shanghai(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = METHODS
    metrics: ClassVar[Mapping[str, Better]] = {
        "log_likelihood": "higher",
        "new_routes_log_likelihood": "higher",
        "prediction_error": "lower",
        "new_routes_error": "lower",
        "matching_error": "lower",
    }
    long_fits = True
    size_label = "The most training routes, N"
    provenance = (
        "The network and the taxi routes are real: those of Zhao and Liang (arXiv 2206.10598), in their "
        "first split. The GPS is synthetic, and it and the features are ours; an interval of 0 means exact "
        "routes. The log-likelihood is the mean over held-out routes. An error is the length wrongly added "
        "or missed, as a share of the route's. New routes are the held-out ones that are not also among the "
        "10,000 training routes."
    )
    data_needed = "the folder with edge.txt, node.txt and cross_validation/"
    data_source = "get it from data/ in github.com/liangchunyaobing/RCM-AIRL"

    def load(self, path: Path) -> Sequence[Path]:
        self.data = city = read_shanghai(path)
        if (needed := self.scenario.gps_routes + self.scenario.tuning_routes) > len(city.trips):
            raise ValueError(
                f"gps_routes and tuning_routes ask for {needed:,} routes, but there are {len(city.trips):,}"
            )
        self.notes["routes"] = len(city.trips)
        return city.files

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data.trips)]

    def settings(self) -> list[Setting]:
        some, scenario = self.scenario.gps_routes, self.scenario
        exact = [(routes, 0.0, 0.0) for routes in (self.notes.get("routes", some), some)]
        cases = dict.fromkeys([*exact, *product([some], scenario.intervals, scenario.noises)])
        return [dict(zip(("routes", "interval", "noise"), case, strict=True)) for case in cases]

    def runs(self, setting: Setting, method: str) -> bool:
        """Through GPS, the question is only whether to match first."""
        if setting["noise"]:
            return method in _SHOWN or method not in METHODS
        return method != "Matched first"

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, self.data, setting, (seed, trial))

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        noisy = summary[(summary["n"] == summary["n"].max()) & (summary["noise"] > 0)]
        for metric, label in [
            ("log_likelihood", "Held-out log-likelihood"),
            ("matching_error", "Error of the matched route"),
        ]:
            panels = []
            for noise, rows in noisy[noisy["metric"] == metric].groupby("noise"):
                lines = [
                    Line(
                        name,
                        own[["interval", "mean"]].to_numpy(),
                        band=own[["mean_low", "mean_high"]].to_numpy(),
                    )
                    for name in _SHOWN
                    if len(own := rows[rows["method"] == name])
                ]
                panels.append(
                    Panel(
                        f"Noise of {noise:g} m",
                        lines,
                        labels=("Seconds between fixes", label),
                        to_scale=False,
                    )
                )
            if panels:
                caption = f"{label}, from synthetic GPS on real routes. Bands are 95% intervals over draws."
                yield Picture(f"shanghai_{metric}", caption, panels)


EXPERIMENT = Shanghai
