"""The arena: every baseline on every world, through sensors of matched noise."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from ...methods.catalogue import EVERY_METHOD, baselines
from ...methods.contract import Method
from ...models import limits
from ...worlds.sensors import Sensing
from ...worlds.world import World
from ..contract import Better, BlameError, Experiment, Extension, Positive, Section, Setting, Trial
from ..figures import Figure, Sketches
from .trial import OWN, Bout, drawn_world, own_table

if TYPE_CHECKING:
    import pandas as pd

Sensor = Literal["exact", "blur", "confusion", "occlusion", "dropout", "aliasing"]
Sensors = Annotated[list[Sensor], Field(min_length=1)]
Levels = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1)]
Knowledge = Annotated[list[Literal["right", "rough sensor", "rough moves"]], Field(min_length=1)]
Experts = Annotated[list[Literal["soft", "greedy"]], Field(min_length=1)]
_MOST_SKETCHED = 400


class Cross(Section):
    """A further cross. What it leaves out is the scenario's."""

    sensors: Sensors | None = None
    levels: Levels | None = None
    knowledge: Knowledge | None = None
    experts: Experts | None = None


class Scenario(Section):
    sensors: Sensors = ["exact", "blur", "confusion", "occlusion", "dropout", "aliasing"]  # noqa: RUF012
    levels: Levels = [0.5]  # noqa: RUF012
    knowledge: Knowledge = ["right"]  # noqa: RUF012
    experts: Experts = ["soft"]  # noqa: RUF012
    also: list[Cross] = Field(default_factory=list)
    prior_std: Positive = 2.0
    baselines: bool | None = None


class Arena(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = EVERY_METHOD
    metrics: ClassVar[Mapping[str, Better]] = {
        "regret": "lower",
        "policy_kl": "lower",
        "transfer": "lower",
        "level_reached": None,
    }
    size_label = "Trajectories, N"
    ranks = True
    provenance = (
        "The built-in worlds follow their sources' descriptions at a smaller size, "
        "and every parameter is ours. "
        "Regret is 0 for the optimal policy and 1 for one that acts at random."
    )

    def extend(self, worlds: Mapping[str, Extension], metrics: Mapping[str, Extension], seed: int) -> None:
        self._worlds, self._metrics, self._own_levels, self._longest = worlds, metrics, {}, 1
        self.notes["worlds"] = {}
        for name, source in worlds.items():
            with suppress(Exception, SystemExit):  # Its rows will say what is wrong.
                world = drawn_world(source, seed, 0)
                self._longest = max(self._longest, world.mdp.horizon or 1)
                if world.channel is not None:
                    table = own_table(world)
                    self._own_levels[name] = 0.0 if table is None else round(Sensing(table).level, 2)
                if world.mdp.n_states <= _MOST_SKETCHED:
                    self.notes["worlds"][name] = _sketch(world)

    def directions(self) -> Mapping[str, Better]:
        return {**self.metrics, **{name: metric.better for name, metric in self._metrics.items()}}

    def default_methods(self, any_listed: bool) -> Sequence[str]:
        wanted = not any_listed if self.scenario.baselines is None else self.scenario.baselines
        return list(baselines) if wanted else []

    def check_sizes(self, sizes: Sequence[int]) -> None:
        limits.check("the largest size * horizon", max(sizes) * self._longest, limits.SUITE_STEPS)

    def settings(self) -> list[Setting]:
        scenario, found = self.scenario, dict[tuple[Any, ...], None]()
        for world, cross in product(self._worlds, [Cross(), *scenario.also]):
            axes = (
                getattr(cross, axis) or getattr(scenario, axis)
                for axis in ("sensors", "levels", "knowledge", "experts")
            )
            for sensor, level, knowledge, expert in product(*axes):
                seen_by = (
                    (OWN, self._own_levels[world])
                    if world in self._own_levels
                    else (sensor, 0.0 if sensor == "exact" else level)
                )
                found[world, *seen_by, knowledge, expert] = None
        return [
            dict(zip(("world", "sensor", "level", "knowledge", "expert"), values, strict=True))
            for values in found
        ]

    def code_of(self, setting: Setting) -> Any:
        source = self._worlds[str(setting["world"])]
        return (
            source.fingerprint,
            source.family,
            {name: metric.fingerprint for name, metric in self._metrics.items()},
        )

    def scenario_key(self) -> Any:
        return self.scenario.prior_std  # The rest only says which settings there are.

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        name = str(setting["world"])
        try:
            return Bout(self._worlds[name], setting, self._metrics, self.scenario.prior_std, seed, trial)
        except (Exception, SystemExit) as error:
            raise BlameError(f"world {name!r}: {type(error).__name__}: {error}") from error

    def figures(self, summary: "pd.DataFrame", claims: "pd.DataFrame") -> Iterator[Figure]:
        if worlds := self.notes.get("worlds"):
            caption = (
                "The first draw of each world. A state's colour is its true reward, "
                "averaged over actions; or, where "
                "actions differ in reward, the last action's less the first's."
            )
            yield Sketches("worlds", caption, worlds)


def _sketch(world: World) -> dict[str, Any]:
    """Where to draw each state, its reward, and the moves between states."""
    size, places, reward = world.mdp.n_states, world.places, world.reward
    if places is None or places.shape[1] > 2:
        places = np.column_stack([wave(2 * np.pi * np.arange(size) / size) for wave in (np.cos, np.sin)])
    elif places.shape[1] == 1:  # States that share a place on a line are stacked.
        places = np.column_stack([places[:, 0], np.tril(places == places.T, -1).sum(axis=1)])
    pairs, successors = world.mdp.transitions.nonzero()
    links = np.unique(np.sort([pairs // world.mdp.n_actions, successors], axis=0), axis=1).T[: 10 * size]
    shown = reward[:, -1] - reward[:, 0] if np.ptp(reward, axis=1).any() else reward[:, 0]
    return {"places": places.round(2).tolist(), "reward": shown.round(3).tolist(), "links": links.tolist()}


EXPERIMENT = Arena
