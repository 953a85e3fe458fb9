"""The arena: every baseline on every world, through sensors of matched noise."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Document

from ...methods.catalogue import EVERY_METHOD, baselines
from ...methods.contract import Method
from ...worlds.experts import EXPERTS
from ...worlds.sensors import Sensing
from ...worlds.world import World
from ..contract import Better, BlameError, Experiment, Extensions, Setting, Trial
from ..figures import Figure, Sketches
from .no_data import MeanReward, no_data
from .scenario import Cross, Division, Scenario
from .trial import OWN, ArenaTrial, drawn_world, own_table

if TYPE_CHECKING:
    import pandas as pd

_NO_DATA, _DRAWS_FOR_NO_DATA = "No data", 200
_MOST_SKETCHED = 400
_AXES = "sensors", "levels", "knowledge", "experts"


class Arena(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {**EVERY_METHOD, _NO_DATA: no_data}
    metrics: ClassVar[Mapping[str, Better]] = {
        "regret": "lower",
        "policy_kl": "lower",
        "transfer": "lower",
        "new_map": "lower",
        "starc": "lower",
        "level_reached": None,
    }
    size_label = "Trajectories, N"
    ranks = True
    seeds_methods_alike = True
    provenance = (
        "The built-in worlds follow their sources' descriptions at a smaller size, and every parameter is "
        "ours. Regret is 0 for the optimal policy and 1 for one that acts at random."
    )

    def extend(self, worlds: Extensions, experts: Extensions, metrics: Extensions, seed: int) -> None:
        self._worlds = worlds
        self._experts = experts
        self._metrics = metrics
        self._own_levels = dict[str, float]()
        self._mean_rewards = dict[str, MeanReward]()
        self._longest = 1
        self._has_new_maps = False
        self.notes["worlds"] = {}
        for name, source in worlds.items():
            with suppress(Exception, SystemExit):  # Its rows will say what is wrong.
                world = drawn_world(source, seed, 0)
                self._longest = max(self._longest, world.mdp.horizon or 1)
                self._has_new_maps |= bool(world.elsewhere)
                if world.channel is not None:
                    table = own_table(world)
                    self._own_levels[name] = 0.0 if table is None else round(Sensing(table).level, 2)
                if world.mdp.n_states <= _MOST_SKETCHED:
                    self.notes["worlds"][name] = _sketch(world)
        self._parts = self._lay_out()

    def directions(self) -> Mapping[str, Better]:
        has_new_maps = self._has_new_maps or "new_map" in self.divisions().values()
        built_in = {
            name: better for name, better in self.metrics.items() if name != "new_map" or has_new_maps
        }
        return {**built_in, **{name: metric.better for name, metric in self._metrics.items()}}

    def default_methods(self, any_listed: bool) -> Sequence[str]:
        wanted = not any_listed if self.scenario.baselines is None else self.scenario.baselines
        return [*baselines, _NO_DATA] if wanted else []

    def default_sizes(self) -> Sequence[int]:
        return sorted({n for part in self.scenario.divisions or () for n in part.sizes})

    def sizes_of(self, setting: Setting, sizes: Sequence[int]) -> Sequence[int]:
        parts = [part for part in self._parts[*setting.values()] if isinstance(part, Division)]
        return sorted({n for part in parts for n in part.sizes}) or sizes

    def tuning(self) -> tuple[int, Sequence[float]] | None:
        tuning = self.scenario.tuning
        return None if tuning is None else (tuning.trials, tuning.prior_stds)

    def divisions(self) -> Mapping[str, str | None]:
        parts = self.scenario.divisions or ()
        every = {part.name: None if part.ranked_by == "nothing" else part.ranked_by for part in parts}
        return {name: metric for name, metric in every.items() if self.scenario.only in (None, name)}

    def edition(self) -> str:
        return f"Arena version {self.scenario.version}" if self.scenario.version else ""

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if self.scenario.divisions and list(sizes) != self.default_sizes():
            raise ValueError("sizes: each of the scenario's divisions has its own, so leave this out")
        limits.check("the largest size * horizon", max(sizes) * self._longest, limits.SUITE_STEPS)

    def settings(self) -> list[Setting]:
        columns = "division", "world", "sensor", "level", "knowledge", "expert"
        return [dict(zip(columns[-len(values) :], values, strict=True)) for values in self._parts]

    def code_of(self, setting: Setting) -> object:
        source = self._worlds[str(setting["world"])]
        return (
            source.fingerprint,
            source.family,
            self._experts[str(setting["expert"])].fingerprint,
            self._steps(setting),
            {name: metric.fingerprint for name, metric in self._metrics.items()},
        )

    def scenario_key(self) -> object:
        return self.scenario.prior_std  # The rest only says which settings there are.

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        name = str(setting["world"])
        try:
            sources = (self._worlds[name], self._experts[str(setting["expert"])])
            steps = self._steps(setting)
            mean_reward = partial(self._mean_reward, name)
            return ArenaTrial(
                *sources, setting, self._metrics, self.scenario.prior_std, seed, trial, mean_reward, steps
            )
        except BlameError:
            raise
        except (Exception, SystemExit) as error:
            raise BlameError(f"world {name!r}: {type(error).__name__}: {error}") from error

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        if worlds := self.notes.get("worlds"):
            caption = (
                "The first draw of each world. A state's colour is its true reward, averaged over actions; "
                "or, where actions differ in reward, the last action's less the first's."
            )
            yield Sketches("worlds", caption, worlds)

    def _mean_reward(self, name: str) -> MeanReward:
        """No trial of any seed shares these draws."""
        if name not in self._mean_rewards:
            draws = (drawn_world(self._worlds[name], _NO_DATA, draw) for draw in range(_DRAWS_FOR_NO_DATA))
            self._mean_rewards[name] = MeanReward(draws)
        return self._mean_rewards[name]

    def _steps(self, setting: Setting) -> int | None:
        return getattr(self._parts[*setting.values()][0], "steps", None)

    def _lay_out(self) -> dict[tuple[str | float, ...], list[Cross]]:
        """Return each setting's values, and the crosses that hold it."""
        scenario = self.scenario
        found = dict[tuple[str | float, ...], list[Cross]]()
        for world, cross in self._meetings():
            axes = (getattr(cross, axis) or getattr(scenario, axis) for axis in _AXES)
            for sensor, level, knowledge, expert in product(*axes):
                if world in self._own_levels:
                    sensor = OWN
                    level = self._own_levels[world]
                division = [cross.name] if isinstance(cross, Division) else []
                values = *division, world, sensor, 0.0 if sensor == "exact" else level, knowledge, expert
                found.setdefault(values, []).append(cross)
        return found

    def _meetings(self) -> list[tuple[str, Cross]]:
        scenario = self.scenario
        parts = self.scenario.divisions or []
        if parts and scenario.also:
            raise ValueError("scenario: give divisions or also, not both")
        if scenario.only is not None:
            _require_known(
                "division", [scenario.only], [part.name for part in parts if part.ranked_by != "nothing"]
            )
        crosses = self._with_new_experts(parts or [Cross(), *scenario.also])
        if not parts:
            return list(product(self._worlds, crosses))
        if len({(part.name, part.ranked_by) for part in parts}) > len({part.name for part in parts}):
            raise ValueError("scenario.divisions: the parts of one division must have one ranked_by")
        if not any(self.divisions().values()):
            raise ValueError("scenario.divisions: at least one must be ranked")
        apart = {world for part in parts if part.ranked_by != "regret" for world in part.worlds or ()}
        ordinary = [world for world in self._worlds if world not in apart]
        meetings = []
        for cross, part in zip(crosses, parts, strict=True):
            _require_known("world", part.worlds or (), self._worlds)
            if scenario.only in (None, part.name):
                meetings += [(world, cross) for world in part.worlds or ordinary]
        return meetings

    def _with_new_experts(self, crosses: Sequence[Cross]) -> list[Cross]:
        """An expert of the suite's own that no cross names joins the first, or the first unruly division."""
        lists = [cross.experts or self.scenario.experts for cross in crosses]
        named = {name for names in lists for name in names}
        _require_known("expert", sorted(named), self._experts)
        unruly = [i for i, names in enumerate(lists) if names != ["soft"] and self.scenario.divisions]
        host = unruly[0] if unruly else 0
        lists[host] = [*lists[host], *(name for name in self._experts if name not in {*named, *EXPERTS})]
        return [
            cross.model_copy(update={"experts": names}) for cross, names in zip(crosses, lists, strict=True)
        ]


def _require_known(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choices = ", ".join(dict.fromkeys(known)) or "none"
            raise ValueError(f"scenario: there is no {kind} {name!r}; the choices are {choices}")


def _sketch(world: World) -> Document:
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
