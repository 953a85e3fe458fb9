"""Forecasting real pedestrians, whose positions are given synthetic noise and gaps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from umaxent_bench import grid
from umaxent_bench.agents.grids import Grid
from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats

from ...datasets.eth import SECONDS_A_STEP, Scene, read_scene
from ...methods import extrapolation, forecasting
from ...methods.contract import Method, Seed, stream
from ..contract import Better, Experiment, Positive, Scored, Section, Setting, Trial, digest
from ..figures import Bars, Figure, Line, Panel, Picture
from .over_tracks import mean_over_tracks, misses, with_interval

if TYPE_CHECKING:
    import pandas as pd

Steps = Annotated[int, Field(ge=1, le=1000)]
_LEAST_HELD_OUT = 5


class Scenario(Section):
    least_steps: Steps
    least_metres: Annotated[float, Field(ge=0)]
    noise: Positive
    gaps: Annotated[float, Field(ge=0, lt=1)]
    training_share: Annotated[float, Field(gt=0, lt=1)]
    seen: Steps
    ahead: Steps
    cell: Positive
    area: Annotated[list[float], Field(min_length=4, max_length=4)]
    discount: Annotated[float, Field(ge=0, lt=1)]
    prior_std: Positive

    def grid(self) -> Grid:
        left, right, bottom, top = self.area
        shape = [max(round(length / self.cell), 1) for length in (top - bottom, right - left)]
        limits.check("the area's cells", shape[0] * shape[1], limits.STATES)
        return grid(np.ones(shape, bool), moves=9, cell=self.cell, origin=(left, bottom))


class _Trial(Trial):
    """One random split into training and held-out tracks, and one draw of the noise."""

    def __init__(self, scenario: Scenario, scene: Scene, key: Seed) -> None:
        self._scenario = scenario
        self._exits = scene.exits
        self._grid = scenario.grid()
        rng = stream(key, "noise")
        truth = [scene.tracks[i] for i in rng.permutation(len(scene.tracks))]
        noisy = [
            arrays.read_only(
                np.where(
                    rng.random((len(track), 1)) < scenario.gaps, np.nan, rng.normal(track, scenario.noise)
                )
            )
            for track in truth
        ]
        cut = _training_size(scenario, scene)
        scored = [i for i in range(cut, len(truth)) if len(truth[i]) >= scenario.seen + scenario.ahead]
        self._training = noisy[:cut]
        self._held_out = [noisy[i] for i in scored]
        self._truth = [truth[i] for i in scored]

    def problem(self, n: int, seed: Seed, perfect: bool) -> forecasting.ForecastProblem:
        scenario = self._scenario
        shared = scenario.model_dump(include={"noise", "seen", "ahead", "discount", "prior_std"})
        given: Document = {
            "training": self._training[:n],
            "held_out": list(self._held_out),
            "exits": arrays.read_only(self._exits),
        }
        return forecasting.ForecastProblem(grid=self._grid, seed=seed, **given, **shared)

    def digest(self, n: int) -> str:
        return digest(*self._training[:n], *self._held_out)

    def score(self, answer: forecasting.Forecasts, n: int = 0) -> Scored:
        positions, forecasts, *_ = answer
        last = self._scenario.seen + self._scenario.ahead - 1
        ahead = misses(
            [np.atleast_2d(place) for place in forecasts], [track[[last]] for track in self._truth]
        )
        return mean_over_tracks("forecast_error", ahead) | mean_over_tracks(
            "position_error", misses(positions, self._truth)
        )

    def sketch(self, answer: forecasting.Forecasts) -> object:
        """Forecast a made-up walker, since the data's own rows may not be published."""
        if (fit := getattr(answer, "fit", None)) is None:
            return None
        ahead = fit.infer([_made_up_walker(self._scenario)]).forecast(0, self._scenario.ahead)[-1]
        return ahead.reshape(self._grid.open.shape).round(4).tolist()


def _made_up_walker(scenario: Scenario) -> Floats:
    left, right, bottom, top = scenario.area
    start = np.array([0.9 * right + 0.1 * left, (bottom + top) / 2])
    return np.asarray(start + np.arange(scenario.seen)[:, None] * np.array([-1.4, -0.1]) * SECONDS_A_STEP)


def _training_size(scenario: Scenario, scene: Scene) -> int:
    return round(scenario.training_share * len(scene.tracks))


class Pedestrians(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "Random walk": forecasting.random_walk,
        "One reward": forecasting.one_reward,
        "Kalman filter": extrapolation.kalman,
        "Straight lines": extrapolation.straight_lines,
        "No reward": partial(forecasting.hidden_destination, reward=False),
        "Planned exit": forecasting.planned_exit,
        "Hidden destination": forecasting.hidden_destination,
    }
    metrics: ClassVar[Mapping[str, Better]] = with_interval("forecast_error") | with_interval(
        "position_error"
    )
    long_fits = True
    size_label = "Training tracks, N"
    provenance = (
        "The tracks are real: the ETH walking pedestrians of Pellegrini, Ess, Schindler and Van Gool "
        "(2009). The noise and the gaps are synthetic, and they and the other parameters below are ours. "
        "An error is in metres, and its interval resamples the held-out tracks of one split."
    )
    data_needed = "the folder of the ETH walking pedestrians' seq_eth, with obsmat.txt and destinations.txt"
    data_source = "get it from datasets/ETH/seq_eth in github.com/crowdbotp/OpenTraj"

    def load(self, path: Path) -> Sequence[Path]:
        scene = read_scene(path)
        scenario = self.scenario
        kept = [
            track
            for track in scene.tracks
            if len(track) >= scenario.least_steps
            and np.linalg.norm(track[-1] - track[0]) > scenario.least_metres
        ]
        scorable = sum(len(track) >= scenario.seen + scenario.ahead for track in kept)
        if scorable * (1 - scenario.training_share) < _LEAST_HELD_OUT:
            raise ValueError(
                f"{scene.files[0]} has only {scorable} tracks long enough to forecast; it may be truncated"
            )
        points = np.vstack(kept)
        left, right, bottom, top = scenario.area
        if np.any(points < [left, bottom]) or np.any(points > [right, top]):
            raise ValueError(
                f"{scene.files[0]} has positions from {points.min(axis=0).round(1)} to "
                f"{points.max(axis=0).round(1)}, outside the scenario's area, {scenario.area}"
            )
        self.data = scene._replace(tracks=kept)
        self.notes["tracks"] = len(kept)
        return scene.files

    def default_sizes(self) -> Sequence[int]:
        return [_training_size(self.scenario, self.data)]

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if max(sizes) > (most := _training_size(self.scenario, self.data)):
            raise ValueError(f"sizes asks for {max(sizes)} training tracks, but there are {most}")

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, self.data, (seed, trial))

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        scenario = self.scenario
        seconds = self.scenario.ahead * SECONDS_A_STEP
        yield Bars(
            "pedestrians_error",
            "Mean errors on held-out tracks, with 95% intervals over tracks.",
            {
                "forecast_error": f"Error of a forecast {seconds:g} s ahead (m)",
                "position_error": "Error of the smoothed position (m)",
            },
        )
        left, _, bottom, _ = scenario.area
        rows, columns = scenario.grid().open.shape
        extent = left, left + columns * scenario.cell, bottom, bottom + rows * scenario.cell
        walker = [Line("Readings of a made-up walker, heading left", _made_up_walker(scenario), joined=False)]
        if panels := [
            Panel(name, walker, shades, extent) for name, shades in self.notes.get("sketches", {}).items()
        ]:
            caption = (
                "Where each fitted model expects a made-up walker to be, "
                f"{seconds:g} s after the last reading."
            )
            yield Picture("pedestrians_forecast", caption, panels, "Probability of each cell")


EXPERIMENT = Pedestrians
