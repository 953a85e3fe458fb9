"""Predicting the decisions of thirsty mice in a maze, from exact tracks and from noisy ones."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import stats

import umaxent_bench as ub
from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Floats

from ...datasets import files
from ...datasets.mice import Decisions, read_mice
from ...methods import decisions
from ...methods.contract import Method, stream
from ...worlds import maze
from ..contract import Better, Experiment, Positive, Probability, Scored, Section, Setting, Trial, digest
from ..figures import Bars, Figure, Line, Panel, Picture, Sketches
from .over_tracks import with_interval

if TYPE_CHECKING:
    import pandas as pd

Answer = decisions.PolicyTable | ub.IRLFit | ub.MixtureFit

_TO_WATER = [0, 2, 5, 11, 24, 49, maze.WATER]
# The data's own rows may not be published, so the figure follows a made-up mouse.
_MADE_UP_TRACK = [*_TO_WATER, *[maze.WATER] * 4, *_TO_WATER[::-1], *[maze.HOME] * 4]


class Scenario(Section):
    discount: Annotated[float, Field(ge=0, lt=1)]
    prior_std: Positive
    misread: Probability
    published: dict[str, float]


class _Trial(Trial):
    """The authors' split, and one draw of the sensor's noise."""

    def __init__(self, scenario: Scenario, data: tuple[Decisions, Decisions], key: tuple[int, int]) -> None:
        self._scenario = scenario
        self._training, self._held_out = data
        self._channel = arrays.read_only(maze.misreading(scenario.misread))
        self._readings = stream(key, "noise").multinomial(1, self._channel[self._training.places]).argmax(-1)

    def problem(self, n: int, seed: object = None, perfect: bool = False) -> decisions.MazeProblem:
        places, actions, readings = (arrays.read_only(own[:n]) for own in (*self._training, self._readings))
        return decisions.MazeProblem(
            places, actions, readings, self._channel, self._scenario.discount, self._scenario.prior_std
        )

    def digest(self, n: int) -> str:
        return digest(*self._held_out, self._training.places[:n], self._readings[:n])

    def score(self, answer: Answer, n: int = 0) -> Scored:
        bits = self._bits(answer)
        lead = bits - self._bits(decisions.count_table(self.problem(n)))
        return _with_interval("bits", bits) | _with_interval("lead", lead)

    def _bits(self, answer: Answer) -> Floats:
        places, actions = self._held_out
        nats = answer.infer(places, actions=actions).log_likelihood
        return np.asarray(nats / places.shape[1] / np.log(2))

    def sketch(self, answer: Answer) -> dict[str, list[list[float]]] | None:
        """Only a switching model with no memory has one reward for each goal and place."""
        if not isinstance(answer, ub.MixtureFit) or np.shape(answer.reward)[1] != maze.N_PLACES:
            return None
        return {
            "rewards": np.asarray(answer.reward)[:, :, 0].round(2).tolist(),
            "goals": answer.infer([_MADE_UP_TRACK]).kinds(0).round(3).tolist(),
        }


def _with_interval(name: str, of_tracks: Floats) -> dict[str, float]:
    mean, reach = of_tracks.mean(), stats.t.ppf(0.975, len(of_tracks) - 1) * stats.sem(of_tracks)
    return {name: mean, f"{name}_low": mean - reach, f"{name}_high": mean + reach}


class Mice(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "No reward": decisions.no_reward,
        "Places": decisions.fit_decisions,
        "Switching goals": partial(decisions.fit_decisions, switching=True),
        "Table of counts": decisions.count_table,
        "Table of counts, backed off": partial(decisions.count_table, backed_off=True),
        "Memory": partial(decisions.fit_decisions, memory=True),
        "Memory and switching goals": partial(decisions.fit_decisions, memory=True, switching=True),
        "Noisy: table of counts": decisions.count_readings,
        "Noisy: memory, noise ignored": partial(decisions.fit_readings, noise_modelled=False),
        "Noisy: memory, noise modelled": decisions.fit_readings,
    }
    metrics: ClassVar[Mapping[str, Better]] = with_interval("bits", "higher") | with_interval(
        "lead", "higher"
    )
    long_fits = True
    size_label = "Training tracks, N"
    provenance = (
        "The tracks are real: the water-restricted mice of Rosenberg and others (2021), as prepared and "
        "split by Ashwood, Jha and Pillow (2022). The noisy sensor is synthetic, and ours. A score is the "
        "log-likelihood of the exact held-out tracks, in bits for each decision. The lead is that less the "
        "table of counts', and its 95% interval pairs the tracks."
    )
    data_needed = "a CSV file of the mice's tracks: trajectory, step, state, action and held_out"
    data_source = "make restricted.csv from data/mouse_data in github.com/97aditi/dynamic_irl"

    def load(self, path: Path) -> Sequence[Path]:
        path = files.only(path, "restricted.csv") if path.is_dir() else path
        self.data = read_mice(path)
        return [path]

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data[0].places)]

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if max(sizes) > (most := len(self.data[0].places)):
            raise ValueError(f"sizes asks for {max(sizes)} training tracks, but there are {most}")

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self.scenario, self.data, (seed, trial))

    def remark(self) -> str:
        return " ".join(
            f"From its authors' stored parameters, {name} scores {bits:g} on their split. It has no memory."
            for name, bits in self.scenario.published.items()
        )

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        yield Bars(
            "mice_bits",
            f"Held-out log-likelihood, with 95% intervals over tracks. Higher is better. {self.remark()}",
            {"bits": "Bits for each decision", "lead": "Lead over the table of counts (paired)"},
        )
        if (sketch := self.notes.get("sketches", {}).get("Switching goals")) is None:
            return
        plan = {"places": maze.floor_plan(), "links": np.argwhere(np.triu(maze.IS_ADJACENT))}
        yield Sketches(
            "mice_rewards",
            "Each goal's reward at each place, in the model with no memory. Home is at the centre.",
            {f"Goal {goal}": plan | {"reward": reward} for goal, reward in enumerate(sketch["rewards"])},
        )
        steps = np.arange(len(_MADE_UP_TRACK))
        lines = [
            Line(f"Goal {goal}", np.column_stack([steps, probabilities]))
            for goal, probabilities in enumerate(np.transpose(sketch["goals"]))
        ]
        title = "A made-up mouse drinks from step 6 to 11, and is home at 17"
        yield Picture(
            "mice_goals",
            "The probability of each goal along one track.",
            [Panel(title, lines, labels=("Step", "Probability"), to_scale=False)],
        )


EXPERIMENT = Mice
