"""Borlänge's car trips: does the solver recover the published estimates?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ...datasets.roads import City, read_borlange
from ...methods.contract import Answer, Method, Seed
from ...methods.routing import Preferences, RouteChoiceProblem, learned, length_alone
from ..claims import Claim, ClaimPart, Finding, TooSmallError, judged
from ..contract import Better, Experiment, Scored, Section, Setting, Trial, digest
from ..figures import Figure, Line, Panel, Picture

if TYPE_CHECKING:
    import pandas as pd

_OURS = "Learned reward"
_FEATURES = ("time", "left_turn", "link", "u_turn")


class Scenario(Section):
    """The published weights."""

    time: float
    left_turn: float
    link: float
    u_turn: float


class _Trial(Trial):
    def __init__(self, city: City) -> None:
        self._city = city

    def problem(self, n: int, seed: Seed, perfect: bool) -> RouteChoiceProblem:
        city = self._city
        trips = [trip.copy() for trip in self._city.trips[:n]]
        return RouteChoiceProblem(
            city=city.network, features=city.features.copy(), trips=trips, prior_std=None, seed=seed
        )

    def digest(self, n: int) -> str:
        return digest(np.concatenate(self._city.trips[:n]))

    def score(self, answer: Answer, n: int = 0) -> Scored:
        fit: Answer = answer.fit if isinstance(answer, Preferences) else answer
        table = fit.to_frame(errors="sandwich")
        scores = {"log_likelihood": fit.infer(self._city.trips[:n]).log_likelihood.sum()}
        for name in table.index.intersection(_FEATURES):
            scores |= {name: table.at[name, "weight"], f"{name}_error": table.at[name, "standard_error"]}
        return scores


class Borlange(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {_OURS: learned, "Time alone": length_alone}
    metrics: ClassVar[Mapping[str, Better]] = {
        "log_likelihood": "higher",
        **{f"{name}{suffix}": None for name in _FEATURES for suffix in ("", "_error")},
    }
    long_fits = True
    size_label = "Trips, N"
    provenance = (
        "The network, the trips and the features are those of Fosgerau, Frejinger and Karlström (2013). The "
        "published weights are from main.m in the data's repository; we found no paper with them. Nothing "
        "is synthetic. Errors are of the sandwich kind."
    )
    data_needed = "the folder with linkIncidence.txt, observationsForEstimBAI.txt and the two ATTRIBUTE files"
    data_source = "get it from Input/ in github.com/maitien86/RecursiveLogit.Classical.V2"

    def load(self, path: Path) -> Sequence[Path]:
        self.data = city = read_borlange(path)
        return city.files

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data.trips)]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.data)

    def claims(self, trials: pd.DataFrame) -> Iterator[Claim]:
        def recovered() -> Finding:
            published = self.scenario.model_dump()
            rows = trials[trials["method"] == _OURS].dropna(subset=list(_FEATURES))
            if rows.empty:
                raise TooSmallError(f"a fit by {_OURS}")
            found = rows.iloc[-1]
            close = all(abs(found[name] - value) <= 0.0005 for name, value in published.items())
            values = (f"{name} {found[name]:.4f}, published {value}" for name, value in published.items())
            return Finding(close, "; ".join(values))

        part = ClaimPart("the weights agree", "each is within 0.0005", "a weight differs", recovered)
        yield judged(1, "The fit is the published one", [part])

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        ours = summary[(summary["method"] == _OURS) & (summary["n"] == summary["n"].max())].set_index(
            "metric"
        )["mean"]
        published = self.scenario.model_dump()
        if set(published) <= set(ours.dropna().index):
            points = [(value, ours[name]) for name, value in published.items()]
            lines = [
                Line("U-turn, time, left turn and link", points, joined=False),
                Line("Equal", [(-5, -5), (0, 0)]),
            ]
            panel = Panel("", lines, labels=("Published weight", "Our weight"))
            yield Picture("borlange_estimates", "Our estimates against the published ones.", [panel])


EXPERIMENT = Borlange
