"""Locating real walkers from Bluetooth signals, with no survey and no true positions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from umaxent_bench import grid
from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Floats

from ...datasets.beacons import Walks, read_walks
from ...methods.contract import Method, Seed
from ...methods.locating import Located, LocatingProblem, path_loss, strongest_receiver, weighted_centroid
from ..contract import Better, Experiment, Positive, Scored, Section, Setting, Trial, digest
from ..figures import Bars, Figure, Line, Panel, Picture
from .over_tracks import mean_over_tracks, misses, with_interval

if TYPE_CHECKING:
    import pandas as pd


class Scenario(Section):
    columns: Annotated[int, Field(ge=1, le=200)]
    rows: Annotated[int, Field(ge=1, le=200)]
    cell: Positive
    seconds: Annotated[float, Field(ge=0.05, le=60)]
    discount: Annotated[float, Field(ge=0, lt=1)]
    prior_std: Positive
    gain: float
    exponent: Positive
    noise: Positive


class _Trial(Trial):
    def __init__(self, scenario: Scenario, walks: Walks) -> None:
        self._scenario = scenario
        self._walks = walks

    def problem(self, n: int, seed: Seed, perfect: bool) -> LocatingProblem:
        scenario = self._scenario
        return LocatingProblem(
            grid=grid(np.ones((scenario.rows, scenario.columns), bool), moves=9, cell=scenario.cell),
            receivers=arrays.read_only(self._walks.receivers),
            signals=list(map(arrays.read_only, self._walks.signals[:n])),
            discount=scenario.discount,
            guess=(scenario.gain, scenario.exponent, scenario.noise),
            prior_std=scenario.prior_std,
            seed=seed,
        )

    def digest(self, n: int) -> str:
        return digest(*self._walks.signals[:n])

    def score(self, answer: Sequence[Floats], n: int = 0) -> Scored:
        errors = misses(_places(answer), self._walks.positions[:n])
        return {**mean_over_tracks("position_error", errors), "bic": getattr(answer, "bic", None)}

    def sketch(self, answer: Sequence[Floats]) -> object:
        return np.round(_places(answer)[0], 2).tolist()


def _places(answer: Sequence[Floats]) -> Sequence[Floats]:
    return answer.places if isinstance(answer, Located) else list(answer)


class BluetoothWalks(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "Textbook guess": partial(path_loss, learn=False),
        "Strongest receiver": strongest_receiver,
        "Weighted centroid": weighted_centroid,
        "No reward": partial(path_loss, each=("gain", "exponent", "noise"), reward=False),
        "Learned": path_loss,
    }
    metrics: ClassVar[Mapping[str, Better]] = {**with_interval("position_error"), "bic": None}
    long_fits = True
    size_label = "Walks, N"
    provenance = (
        "The signals and their noise are real, and nothing is added: the Position Annotated BLE RSSI Dataset "
        "of Daniş, Naskali, Cemgil and Ersoy. Its camera positions are used for scoring only. The map and "
        "the parameters below are ours. An error is in metres, and its interval resamples whole walks."
    )
    data_needed = "the folder of the Position Annotated BLE RSSI Dataset, with cnf/tetam.dev and trk/"
    data_source = "get it from github.com/philotuxo/Position-Annotated-BLE-RSSI-Dataset"

    def load(self, path: Path) -> Sequence[Path]:
        self.data = walks = read_walks(path, self.scenario.seconds)
        first = walks.positions[0][~np.isnan(walks.positions[0]).any(axis=1)]
        self.notes |= {"receivers": walks.receivers.tolist(), "first_walk": first.round(2).tolist()}
        self.notes["impossible_readings"] = walks.impossible
        return walks.files

    def remark(self) -> str:
        count = self.notes.get("impossible_readings")
        return f"{count} readings of 0 dBm or more are impossible, and were left out." if count else ""

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data.signals)]

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if max(sizes) > len(self.data.signals):
            raise ValueError(f"sizes asks for {max(sizes)} walks, but the data has {len(self.data.signals)}")

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, self.data)

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        yield Bars(
            "bluetooth_error",
            "Mean error of the position, with 95% intervals over walks.",
            {"position_error": "Mean error (m)"},
        )
        if "first_walk" not in self.notes:  # A published folder holds none of the data set's own positions.
            return
        known = [
            Line("Receivers", self.notes["receivers"], joined=False),
            Line("True path", self.notes["first_walk"]),
        ]
        sketches = self.notes.get("sketches", {})
        shown = dict.fromkeys([*sketches][:2] + [*sketches][-1:])
        if panels := [Panel(name, [*known, Line("Estimate", sketches[name])]) for name in shown]:
            yield Picture(
                "bluetooth_walk", "The first walk, as the camera saw it and as the methods locate it.", panels
            )


EXPERIMENT = BluetoothWalks
