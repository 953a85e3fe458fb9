"""Rust's bus engines: the published estimates, and how they move when the mileage is blurred."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from ..kernels.jit import Floats, Integers
from ..models import arrays
from ..models.mdp import MDP
from ..models.tracks import GAP
from ..solvers.irl import IRLFit, fit_irl, log_likelihood
from .claims import Claim, Outcome, Scores, judged
from .contract import Better, Experiment, IRLProblem, Method, Setting, Table, Trial, digest, stream
from .figures import Drift, Figure
from .irl_methods import uncertain_likelihood
from .pursuit import reward_and_log_policy

if TYPE_CHECKING:
    import pandas as pd

ACTIONS = KEEP, REPLACE = ("keep", "replace")
_MODELLED = "Noise modelled"


class Published(Table):
    replacement_cost: float
    maintenance_cost: float
    choice_log_likelihood: float


class Scenario(Table):
    states: Annotated[int, Field(ge=2, le=2000)]
    advance_counts: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]
    discount: Annotated[float, Field(gt=0, lt=1)]
    maintenance_scale: Annotated[float, Field(gt=0)]
    blurs: Annotated[list[Annotated[float, Field(ge=0, le=1e6)]], Field(min_length=1)]
    published: Published

    def mdp(self) -> MDP:
        states, chances = np.arange(self.states), np.array(self.advance_counts) / sum(self.advance_counts)
        transitions, features = np.zeros((self.states, 2, self.states)), np.zeros((self.states, 2, 2))
        for advance, chance in enumerate(chances):
            transitions[states, 0, np.minimum(states + advance, self.states - 1)] += chance
        transitions[:, 1] = transitions[0, 0]
        features[:, 1, 0], features[:, 0, 1] = -1, -self.maintenance_scale * states
        return MDP(
            transitions, np.full(self.states, 1 / self.states), features, horizon=None, discount=self.discount
        )

    def channel(self, blur: float) -> Floats:
        """A discrete Gaussian around the true mileage state."""
        if blur == 0:
            return np.eye(self.states)
        weights = np.exp(-((np.subtract.outer(*[np.arange(self.states)] * 2) / blur) ** 2) / 2)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def noise_ignored(problem: IRLProblem, tol: float = 1e-8) -> IRLFit:
    """Take each reading as the state. Readings can move impossibly, so fit the choices alone."""
    assert problem.actions is not None
    kept = problem.observations != GAP
    months, choices = problem.observations[kept][:, None], problem.actions[kept][:, None]
    return fit_irl(problem.mdp, months, actions=choices, prior_std=problem.prior_std, tol=tol)


class _Trial(Trial):
    def __init__(
        self, scenario: Scenario, states: Integers, actions: Integers, blur: float, key: Any
    ) -> None:
        self._scenario, self._mdp = scenario, scenario.mdp()
        self._states, self._actions = states, arrays.read_only(actions)
        self._channel = arrays.read_only(scenario.channel(blur))
        draws = stream(key, "blur").random((*states.shape, 1))
        readings = (draws >= self._channel.cumsum(axis=1)[states, :-1]).sum(axis=2)
        self._readings = arrays.read_only(np.where(states == GAP, GAP, readings))

    def problem(self, n: int, seed: Any, perfect: bool) -> IRLProblem:
        return IRLProblem(
            mdp=self._mdp,
            observations=self._readings[:n],
            actions=self._actions[:n],
            channel=self._channel,
            prior_std=None,
            _seed=seed,
        )

    def digest(self, n: int) -> str:
        return digest(self._readings[:n], self._actions[:n])

    def score(self, answer: Any) -> dict[str, float]:
        reward, log_policy = reward_and_log_policy(self._mdp, answer)
        replacement = reward[0, 0] - reward[0, 1]
        maintenance = (reward[0, 0] - reward[1, 0]) / self._scenario.maintenance_scale
        published, kept = self._scenario.published, (self._states != GAP) & (self._actions != GAP)
        return {
            "replacement_cost": replacement,
            "maintenance_cost": maintenance,
            "replacement_error": abs(replacement - published.replacement_cost),
            "maintenance_error": abs(maintenance - published.maintenance_cost),
            "choice_log_likelihood": log_policy[0, self._states[kept], self._actions[kept]].sum(),
        }


class BusEngines(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        _MODELLED: uncertain_likelihood,
        "Noise ignored": noise_ignored,
    }
    metrics: ClassVar[Mapping[str, Better]] = {
        "replacement_cost": None,
        "maintenance_cost": None,
        "replacement_error": "lower",
        "maintenance_error": "lower",
        "choice_log_likelihood": "higher",
    }
    size_label = "Buses, N"
    provenance = (
        "The records are Harold Zurcher's, and the model and published estimates are John Rust's "
        "(Econometrica, "
        "1987; group 4). The blur on the mileage is synthetic, and ours."
    )
    data_needed = "the bus records, with the columns trajectory, step, observation and action"

    def load(self, path: Path) -> None:
        from ..models.named import read_trajectories
        from ..models.tables import Names

        states = Names("mileage states", [str(state) for state in range(self.scenario.states)])
        records = read_trajectories(path, states, Names("actions", ACTIONS))
        if records.actions is None:
            raise ValueError(f"{path} has no action column")
        self.data = [
            np.full((len(records.names), max(map(len, records.observations))), GAP) for _ in range(2)
        ]
        for padded, tracks in zip(self.data, (records.observations, records.actions), strict=True):
            for row, track in zip(padded, tracks, strict=True):
                row[: len(track)] = track
        with records.naming_impossible_steps():
            log_likelihood(self.scenario.mdp(), np.zeros(2), self.data[0], actions=self.data[1])

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if max(sizes) > len(self.data[0]):
            raise ValueError(f"sizes asks for {max(sizes)} buses, but the data has {len(self.data[0])}")

    def settings(self) -> list[Setting]:
        return [{"blur": blur} for blur in dict.fromkeys(self.scenario.blurs)]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        states, actions = self.data
        return _Trial(self.scenario, states, actions, float(setting["blur"]), (seed, trial))

    def claims(self, trials: "pd.DataFrame") -> Iterator[Claim]:
        def recovered() -> Outcome:
            published = self.scenario.published.model_dump()
            found = {name: Scores(trials, name, blur=0.0).last(_MODELLED).mean() for name in published}
            close = all(abs(found[name] - value) <= 0.001 for name, value in published.items())
            return close, "; ".join(
                f"{name} {found[name]:.5f} (published {value})" for name, value in published.items()
            )

        yield judged(
            1,
            "With no blur, the fit is Rust's published one",
            "Both costs and the choice log-likelihood are within 0.001",
            recovered,
        )

    def figures(self, summary: "pd.DataFrame", claims: "pd.DataFrame") -> Iterator[Figure]:
        published = self.scenario.published
        yield Drift(
            "bus_estimates",
            "Estimates from real records whose mileage has been blurred by synthetic noise.",
            "blur",
            "Synthetic blur (standard deviation, in mileage states)",
            {
                "replacement_cost": ("Replacement cost", published.replacement_cost),
                "maintenance_cost": ("Maintenance cost", published.maintenance_cost),
            },
            "Published, from exact mileage",
        )


EXPERIMENT = BusEngines
