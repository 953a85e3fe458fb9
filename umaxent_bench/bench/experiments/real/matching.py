"""Drives whose routes were checked: how well, and how fast, does each matcher find them?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

import umaxent_bench as ub
from umaxent_bench.routes.network.network import Network
from umaxent_bench.routes.trips import Route

from ...datasets.drives import Drive, read_drives, thinned
from ...methods.contract import Method, Problem, Seed
from ...methods.fast_matching import FastMatcher
from ...methods.map_matching import matching_model, route_errors
from ..contract import Better, Experiment, Positive, Scored, Section, Setting, Trial, digest
from ..figures import Figure, Line, Panel, Picture
from .over_tracks import mean_over_tracks, with_interval

if TYPE_CHECKING:
    import pandas as pd

_OURS = "Our decoder"


class Scenario(Section):
    intervals: list[Positive]


@dataclass(frozen=True, kw_only=True, eq=False)
class MatchingProblem(Problem):
    """A method returns a list of link ids for each drive, which is empty if it finds no route."""

    drives: list[tuple[Network, pd.DataFrame]]  # Each a network, and a frame of lon, lat and time.
    seconds: float


def our_decoder(problem: MatchingProblem) -> list[Route]:
    return [
        matching_model(city).infer([fixes], ub.GPS()).to_frame()["link"].tolist()
        for city, fixes in problem.drives
    ]


def fastmm(
    problem: MatchingProblem,
    radius: float = 50.0,
    error: float = 15.0,
    backwards: float = 20.0,
    speed: float = 50.0,
) -> list[list[int]]:
    """Its table has paths of 500 m, plus what `speed`, in metres a second, covers between two fixes."""
    routes = []
    for city, fixes in problem.drives:
        assert city.geometry is not None
        assert city.geometry.projection is not None
        metres = city.geometry.projection.to_metres(fixes[["lon", "lat"]].to_numpy())
        pieces = FastMatcher(city, 500 + speed * problem.seconds).pieces(metres, radius, error, backwards)
        routes.append([link for piece in pieces for link in piece])
    return routes


class _Trial(Trial):
    def __init__(self, drives: Sequence[Drive], seconds: float) -> None:
        self._drives = drives
        self._seconds = seconds
        self._fixes = [thinned(drive.fixes, seconds) for drive in drives]

    def problem(self, n: int, seed: Seed, perfect: bool) -> MatchingProblem:
        """The networks are new each time, so that every matcher pays for its own set-up."""
        drives = [(city, fixes.copy()) for city, fixes in zip(self._cities(n), self._fixes, strict=False)]
        return MatchingProblem(drives=drives, seconds=self._seconds, prior_std=None, seed=seed)

    def digest(self, n: int) -> str:
        return digest(np.concatenate(self._fixes[:n]))

    def score(self, answer: Sequence[Route], n: int = 0) -> Scored:
        found = zip(self._cities(n), answer, self._drives[:n], strict=True)
        errors = [route_errors(city, [route], [drive.route]) for city, route, drive in found]
        refused = sum(not len(route) for route in answer)
        return {
            **mean_over_tracks("matching_error", errors),
            "worst_error": np.max(errors),
            "refused": refused,
        }

    def _cities(self, n: int) -> list[Network]:
        return [ub.network(drive.links, drive.nodes) for drive in self._drives[:n]]


class Matching(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {_OURS: our_decoder, "fastmm": fastmm}
    metrics: ClassVar[Mapping[str, Better]] = {
        **with_interval("matching_error"),
        "worst_error": "lower",
        "refused": "lower",
    }
    size_label = "Drives, N"
    provenance = (
        "The drives and their maps are real, and Kubička and others labelled the routes (Zenodo record "
        "57731). We only thin the fixes. An error is the length wrongly added or missed, as a share of the "
        "route's, and its interval resamples drives."
    )
    data_needed = "the folder of drives, each with its .nodes, .arcs, .track and .route"
    data_source = "get it from Zenodo's record 57731, or from github.com/caochuntu/GMM"

    def load(self, path: Path) -> Sequence[Path]:
        self.data = drives = read_drives(path)
        return [file for drive in drives for file in drive.files]

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data)]

    def settings(self) -> list[Setting]:
        return [{"interval": seconds} for seconds in self.scenario.intervals]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.data, float(setting["interval"]))

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        rows = summary[(summary["n"] == summary["n"].max()) & (summary["metric"] == "matching_error")]
        is_ours = rows["method"] == _OURS
        lines = [
            Line(name, own.groupby("interval")["mean"].min().reset_index().to_numpy())
            for name, own in (("The best rival", rows[~is_ours]), (_OURS, rows[is_ours]))
            if len(own)
        ]
        panel = Panel(
            "", lines, labels=("Seconds between fixes", "Error of the matched route"), to_scale=False
        )
        yield Picture("matching_error", "The mean error over the drives.", [panel])


EXPERIMENT = Matching
