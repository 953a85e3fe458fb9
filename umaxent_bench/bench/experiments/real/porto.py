"""Porto's taxis: from a raw GPS log to predicted routes, as the fixes thin out."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats, Mask

from ...datasets.drives import PORTO_SECONDS, read_porto, thinned
from ...datasets.roads import City
from ...methods.contract import Method, Seed
from ...methods.fast_matching import FastMatcher
from ...methods.map_matching import matched_pieces, matching_model, route_errors
from ...methods.routing import METHODS, WITH_TIMES, RouteChoiceProblem, as_preferences
from ..contract import Better, Experiment, Positive, Scored, Section, Setting, Trial, digest
from ..figures import Figure, Line, Panel, Picture
from .over_tracks import mean_over_tracks, with_interval

if TYPE_CHECKING:
    import pandas as pd

_LABELLING = {"radius": 50.0, "error": 15.0, "backwards": 30.0}  # Metres, for fastmm.
_LONGEST_GAP = 1000.0
_READS_NO_DATA = ("Shortest path", "Fastest path")
_PICTURES = {
    "prediction_error": (
        "Error of the predicted route",
        ("Popular roads", "Effects and kinds", "Matched first, with effects and kinds"),
    ),
    "log_likelihood": (
        "Nats a held-out trip, above the reference",
        ("Learned reward", "Effects and kinds", "Matched first, with effects and kinds"),
    ),
}


class Scenario(Section):
    held_out: Annotated[float, Field(gt=0, lt=1)]
    fewest_links: Annotated[int, Field(ge=2)]
    intervals: list[Positive]
    prior_std: Positive


class _Data(NamedTuple):
    city: City
    routes: list[list[Hashable]]  # Of the held-out trips that fastmm matched in one piece.
    is_direct: Mask  # Which of those have no loop.
    gps: ub.GPS  # The one sensor by which every model is scored,
    reference: Floats  # and each held-out trip's log-likelihood under the matcher's fixed weights.


class _Trial(Trial):
    def __init__(self, scenario: Scenario, data: _Data, seconds: float) -> None:
        self._prior_std = scenario.prior_std
        self._data = data
        self._trips = [thinned(trip, seconds) for trip in data.city.trips]

    def problem(self, n: int, seed: Seed, perfect: bool) -> RouteChoiceProblem:
        city = self._data.city
        links = city.network.links
        trips = [trip.copy() for trip in self._trips[:n]]
        return RouteChoiceProblem(
            city=city.network,
            features=city.features.copy(),
            trips=trips,
            gps=ub.GPS(),
            minutes=(0.06 * links["length"] / links["speed_kph"]).to_numpy(),
            matcher=partial(matched_pieces, city.network, trips),
            prior_std=self._prior_std,
            seed=seed,
        )

    def digest(self, n: int) -> str:
        return digest(np.concatenate(self._trips[:n]))

    def score(self, answer: object, n: int = 0) -> Scored:
        city, routes, is_direct, gps, reference = self._data
        found = as_preferences(answer)
        scores: dict[str, float | None] = {}
        if (predicted := found.predicted(city.network, routes)) is not None:
            errors = route_errors(city.network, predicted, routes)
            scores |= mean_over_tracks("prediction_error", list(errors[is_direct, None]))
            scores["error_with_tours"] = errors.mean()
        if found.fit is not None:
            gains = (
                found.fit.infer(city.held_out, gps).log_likelihood[reference > -np.inf]
                - reference[reference > -np.inf]
            )
            scores |= mean_over_tracks("log_likelihood", list(gains[gains > -np.inf, None]))
            scores["lost_trips"] = np.sum(gains == -np.inf)
        return scores


class Porto(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = METHODS | WITH_TIMES
    metrics: ClassVar[Mapping[str, Better]] = {
        **with_interval("prediction_error"),
        "error_with_tours": "lower",
        **with_interval("log_likelihood", "higher"),
        "lost_trips": "lower",
    }
    long_fits = True
    size_label = "Training trips, N"
    provenance = (
        "The fixes are real and raw: taxis of the ECML/PKDD 2015 data of Moreira-Matias and others, on "
        "streets © OpenStreetMap contributors. The features are ours. The held-out routes are "
        "model-labelled, by fastmm. The log-likelihood is that of the held-out fixes under one sensor, less "
        "that under fixed weights. Intervals resample trips."
    )
    data_needed = "the folder with porto.graphml.gz, from OSMnx, and train.csv"
    data_source = "docs/real-data.md says how to get both, such as from github.com/H0xC0000005/AI6128_proj2"

    def load(self, path: Path) -> Sequence[Path]:
        city = read_porto(path)
        cut = round(len(city.trips) * (1 - self.scenario.held_out))
        city = city._replace(trips=city.trips[:cut], held_out=city.trips[cut:])
        routes = _labelled(city, self.scenario.fewest_links)
        assert city.network.ends is not None
        junctions = [city.network.ends.targets[city.network.codes("route", route)] for route in routes]
        is_direct = np.array([len(set(own)) == len(own) for own in junctions])
        with warnings.catch_warnings(action="ignore"):  # Of the trips that are left out.
            gps = ub.fit_routes(
                city.network, city.features, city.trips, ub.GPS(), prior_std=self.scenario.prior_std
            ).gps
        assert gps is not None
        reference = matching_model(city.network).infer(city.held_out, gps).log_likelihood
        self.data = _Data(city, routes, is_direct, gps, reference)
        self.notes["held_out"] = (
            len(city.held_out),
            int(np.isfinite(reference).sum()),
            len(routes),
            int(is_direct.sum()),
        )
        return city.files

    def remark(self) -> str:
        text = "Of {} held-out trips, {} have fixes to score, {} a labelled route, and {} one with no loop."
        return text.format(*self.notes["held_out"]) if "held_out" in self.notes else ""

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data.city.trips)]

    def settings(self) -> list[Setting]:
        return [{"interval": seconds} for seconds in self.scenario.intervals]

    def runs(self, setting: Setting, method: str) -> bool:
        """What reads no data, and the models that only show what a part adds, need only the densest fixes."""
        return method not in (*_READS_NO_DATA, "Length alone", "Effects") or setting["interval"] == min(
            self.scenario.intervals
        )

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, self.data, max(float(setting["interval"]), PORTO_SECONDS))

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        largest = summary[summary["n"] == summary["n"].max()]
        for metric, (label, methods) in _PICTURES.items():
            rows = largest[largest["metric"] == metric].dropna(subset="mean")
            lines = [
                Line(name, own[["interval", "mean"]].to_numpy())
                for name in methods
                if len(own := rows[rows["method"] == name])
            ]
            if lines:
                panel = Panel("", lines, labels=("Seconds between training fixes", label), to_scale=False)
                yield Picture(f"porto_{metric}", f"{label}, on real GPS.", [panel])


def _labelled(city: City, fewest_links: int) -> list[list[Hashable]]:
    """Match the held-out trips with a matcher that owes nothing to our model."""
    geometry = city.network.geometry
    assert geometry is not None
    assert geometry.projection is not None
    matcher = FastMatcher(city.network, _LONGEST_GAP)
    routes = []
    for trip in city.held_out:
        pieces = matcher.pieces(geometry.projection.to_metres(np.asarray(trip[["lon", "lat"]])), **_LABELLING)
        if len(pieces) == 1 and len(pieces[0]) >= fewest_links:
            routes.append(city.network.ids_of(pieces[0]))
    return routes


EXPERIMENT = Porto
