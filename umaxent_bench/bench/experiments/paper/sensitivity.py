"""The fugitive on random maps, across noise levels, and when the learner's assumptions fail."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats

from ...methods.catalogue import EVERY_METHOD
from ...methods.contract import Method, stream
from ...worlds.pings import Terrain, random_rows, shadowed
from ..contract import Better, Experiment, Setting
from ..figures import Figure, Grids
from .ile import Shadow
from .programs import CountRange, between
from .pursuit import METRICS, Chase, Condition, Pursuit, Sigma

if TYPE_CHECKING:
    import pandas as pd

_SIGMA_LABEL = "Ping noise, σ"


class Scenario(Chase):
    rows: CountRange
    columns: CountRange
    shadow: Shadow
    sigmas: Annotated[list[Sigma], Field(min_length=1)]
    conditions: Annotated[dict[str, Condition], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_drawable(self) -> Self:
        limits.check("rows * columns", self.rows[1] * self.columns[1], limits.MAP_CELLS)
        if len(set(self.sigmas)) < len(self.sigmas):
            raise ValueError("sigmas holds a value twice")
        return self

    def random_terrain(self, rng: np.random.Generator) -> Terrain:
        rows = random_rows(rng, between(rng, self.rows), between(rng, self.columns))
        return shadowed(rows, self.shadow.in_view, self.shadow.in_shadow)


class _Trial(Pursuit):
    def score(self, answer: object, n: int = 0) -> dict[str, float]:
        scores = super().score(answer, n)
        zero_error = self.zero_weights_error
        return {
            **scores,
            "accurate": float(scores["ile"] < 0.05 * zero_error),
            "ile_zero_weights": zero_error,
        }


class Sensitivity(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = EVERY_METHOD
    metrics: ClassVar[Mapping[str, Better]] = {"accurate": "higher", **METRICS, "ile_zero_weights": None}
    size_label = "Trajectories, N"
    provenance = "This experiment is not in the paper, and every parameter is ours."

    def check_sizes(self, sizes: Sequence[int]) -> None:
        self.scenario.check_size(max(sizes))

    def settings(self) -> list[Setting]:
        return [
            {"condition": name, "sigma": sigma}
            for name in self.scenario.conditions
            for sigma in self.scenario.sigmas
        ]

    def draw(self, seed: int, setting: Setting, trial: int) -> Pursuit:
        scenario = self.scenario
        terrain = scenario.random_terrain(stream(seed, trial, "map"))
        condition = scenario.conditions[str(setting["condition"])]
        return _Trial(scenario, terrain, float(setting["sigma"]), condition, (seed, trial))

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        sigmas, conditions = self.scenario.sigmas, self.scenario.conditions
        columns = [f"{sigma:g}" for sigma in sigmas]
        methods = summary["method"].unique().tolist()
        last = summary[summary["n"] == summary["n"].max()]

        def panels(metric: str, statistic: str) -> dict[str, Floats]:
            table = last[last["metric"] == metric].pivot(
                index="method", columns=["condition", "sigma"], values=statistic
            )
            return {name: table[name].loc[methods, sigmas].to_numpy() for name in conditions}

        caption = (
            "Where each method works: the share of random maps on which its error at the largest N "
            "is under 5% of zero weights'."
        )
        yield Grids(
            "accuracy",
            caption,
            panels("accurate", "mean"),
            methods,
            columns,
            "",
            _SIGMA_LABEL,
            "Share of maps learned accurately",
        )
        caption = "Median KL divergence between true and learned trajectories, at the largest N."
        yield Grids(
            "policy_kl",
            caption,
            panels("policy_kl", "median"),
            methods,
            columns,
            "",
            _SIGMA_LABEL,
            "Policy KL divergence (nats)",
            "log",
        )


EXPERIMENT = Sensitivity
