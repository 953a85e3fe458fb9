"""The paper's Figures 3, 4 and 5: learning a fugitive's goal from a tower's pings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from ...methods.catalogue import ARGMAX, CONTROLS, EVERY_METHOD
from ...methods.contract import Method
from ...worlds.pings import MOUNTAIN, Terrain, parse_map, shadowed
from ..claims import Claim
from ..contract import Better, Experiment, Probability, Section, Setting
from ..figures import Curves, Figure, Grids, Map
from . import irl_claims
from .pursuit import METRICS, Chase, Condition, Pursuit, Sigma

if TYPE_CHECKING:
    import pandas as pd

_THE_PAPERS = ("TRUE", *CONTROLS, irl_claims.OURS)


class Shadow(Section):
    in_view: Probability
    in_shadow: Probability


class Scenario(Chase, Condition):
    map: list[str]
    no_ping: list[list[Probability]] | None = None
    shadow: Shadow | None = None
    noise: Annotated[dict[str, Sigma], Field(min_length=1)]

    @field_validator("map")
    @classmethod
    def _is_a_map(cls, lines: list[str]) -> list[str]:
        parse_map(lines)
        return lines

    @model_validator(mode="after")
    def _covers_the_map(self) -> Self:
        if (self.no_ping is None) == (self.shadow is None):
            raise ValueError(
                "give exactly one of no_ping (a grid of probabilities) and shadow (a rule for them)"
            )
        rows = parse_map(self.map)
        if self.no_ping is not None and list(map(len, self.no_ping)) != list(map(len, rows)):
            raise ValueError(f"no_ping must have the map's shape: {len(rows)} rows of {len(rows[0])}")
        return self

    def terrain(self) -> Terrain:
        rows = parse_map(self.map)
        if self.shadow is not None:
            return shadowed(rows, self.shadow.in_view, self.shadow.in_shadow)
        probabilities = zip(
            "".join(rows), (probability for row in self.no_ping or () for probability in row), strict=True
        )
        return Terrain(rows, tuple(probability for mark, probability in probabilities if mark != MOUNTAIN))


class Fugitive(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = EVERY_METHOD
    metrics: ClassVar[Mapping[str, Better]] = METRICS
    size_label = "Trajectories, N"
    from_the_paper = True
    provenance = (
        "The paper gives 11 states, four moves that work with probability 0.9, two safe houses, and a tower "
        "whose pings blur with distance and fail behind a mountain. Every other value of the built-in suite "
        "is our reconstruction, chosen because it falls in the paper's regime. We compare with the paper's "
        "stated claims, not its plotted numbers. In the rules, U is the error of all-zero weights."
    )

    def check_sizes(self, sizes: Sequence[int]) -> None:
        self.scenario.check_size(max(sizes))
        self.scenario.mdp(self.scenario.terrain())

    def settings(self) -> list[Setting]:
        return [{"noise": name} for name in self.scenario.noise]

    def draw(self, seed: int, setting: Setting, trial: int) -> Pursuit:
        scenario = self.scenario
        # The noise is left out of the seed, so that every level sees the same journeys.
        return Pursuit(
            scenario, scenario.terrain(), scenario.noise[str(setting["noise"])], scenario, (seed, trial)
        )

    def claims(self, trials: "pd.DataFrame") -> Iterator[Claim]:
        noise = self.scenario.noise
        by_sigma = sorted(noise, key=noise.__getitem__)
        low, high = ("low", "high") if {"low", "high"} <= set(noise) else (by_sigma[0], by_sigma[-1])
        return irl_claims.judge(trials, low, high, self.draw(0, self.settings()[0], 0).zero_weights_error)

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        methods = summary["method"].unique().tolist()
        named = [method for method in methods if not method.endswith(ARGMAX)] or methods
        papers = [method for method in named if method in _THE_PAPERS] or named
        label = "Inverse learning error"
        caption = self.caption(
            5, "A trial's error is nearly all or nothing, so the mean is close to a failure rate."
        )
        controls = [method for method in papers if method in CONTROLS]
        yield Curves("figure5_ile", caption, "ile", label, papers, linear=True, close_up=controls)
        if argmax := [method for method in methods if method not in named]:
            caption = (
                "The controls again, reading each ping as the state most likely to send it, not the "
                "state it names."
            )
            shown = [*(method for method in papers if method not in CONTROLS), *argmax]
            yield Curves("figure5_argmax", caption, "ile", label, shown, linear=True)
        if papers != named:
            caption = "The other methods too, on a scale that tells small errors apart."
            yield Curves("ile_all_methods", caption, "ile", label, named, linear_below=0.1)
        caption = "The error of following the learned policy for one step, and the true optimum after it."
        yield Curves(
            "ile_one_step", caption, "ile_one_step", "One-step learning error", named, linear_below=0.01
        )
        caption = (
            "KL divergence between true and learned trajectories. It keeps falling only for a "
            "consistent method."
        )
        yield Curves("policy_kl", caption, "policy_kl", "Policy KL divergence (nats)", methods)

        terrain = self.scenario.terrain()
        yield Map(
            "figure3_scenario",
            self.caption(3, "The map, with each state's number and probability of no ping."),
            terrain,
        )
        states = [str(state) for state in range(len(terrain.cells))]
        yield Grids(
            "figure4_channel",
            self.caption(4, "The channel: the probability of each symbol from each state."),
            {
                f"noise: {name} (σ = {sigma:g})": terrain.channel(sigma)
                for name, sigma in self.scenario.noise.items()
            },
            rows=states,
            columns=[*states, "none"],
            row_label="True state",
            column_label="State that the ping names",
            label="Probability",
        )


EXPERIMENT = Fugitive
