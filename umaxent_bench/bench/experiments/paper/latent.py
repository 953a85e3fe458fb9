"""Programs whose elements are pairs (y, z), of which z is never seen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from umaxent_bench import MaxEntFit, fit_maxent
from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Floats

from ...methods.contract import MaxEntProblem, Method, sees_truth, stream
from ..contract import Better, Experiment, Positive, Probability, Section, Setting
from ..figures import Curves, Figure
from .programs import KLD_LABEL, CountRange, ProgramTrial, between, log_softmax, uncertain_maxent

if TYPE_CHECKING:
    import pandas as pd


class Scenario(Section):
    visible_values: CountRange
    hidden_values: CountRange
    weight_limit: Positive
    channel_concentration: Positive
    prior_std: Positive
    noise: Annotated[dict[str, Probability], Field(min_length=1)]


@sees_truth
def complete_data(problem: MaxEntProblem, tol: float = 1e-6) -> MaxEntFit:
    return uncertain_maxent(problem, tol=tol)


def latent_maxent(problem: MaxEntProblem, tol: float = 1e-6) -> MaxEntFit:
    """Take the reported y as exact (Wang, Schuurmans and Zhao's latent maximum entropy)."""
    reveals_y: Floats = np.eye(len(problem.counts))[problem.visible]
    return fit_maxent(
        problem.features, problem.counts, reveals_y, prior_std=problem.prior_std, estimator="em", tol=tol
    )


class LatentPrograms(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "MaxEnt (complete data)": complete_data,
        "Latent MaxEnt": latent_maxent,
        "uMaxEnt": uncertain_maxent,
    }
    metrics: ClassVar[Mapping[str, Better]] = {"kld": "lower"}
    size_label = "Observations, N"
    provenance = "This experiment is not in the paper. Every parameter is ours."

    def check_sizes(self, sizes: Sequence[int]) -> None:
        most_visible, most_hidden = self.scenario.visible_values[1], self.scenario.hidden_values[1]
        limits.check("scenario: elements * visible values", most_visible**2 * most_hidden, limits.CELLS)

    def settings(self) -> list[Setting]:
        return [{"noise": name} for name in self.scenario.noise]

    def draw(self, seed: int, setting: Setting, trial: int) -> ProgramTrial:
        scenario = self.scenario
        rng = stream(seed, trial, "program")
        n_visible = between(rng, scenario.visible_values)
        n_hidden = between(rng, scenario.hidden_values)
        # Fewer features than visible values, so that y alone can determine the weights.
        n_features = rng.integers(1, max(1, n_visible // 2), endpoint=True)
        features = rng.random((n_visible * n_hidden, n_features))
        weights = rng.uniform(-scenario.weight_limit, scenario.weight_limit, n_features)
        confusion = rng.dirichlet(np.full(n_visible, scenario.channel_concentration), n_visible)
        noise = scenario.noise[str(setting["noise"])]
        visible = np.repeat(np.arange(n_visible), n_hidden)
        channel = ((1 - noise) * np.eye(n_visible) + noise * confusion)[visible]
        drawn = ProgramTrial(
            features, log_softmax(features, weights), channel, scenario.prior_std, (seed, trial)
        )
        drawn.visible = arrays.read_only(visible)
        return drawn

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        caption = (
            "Error over whole elements, of which only a part is seen. With no noise, uMaxEnt is "
            "latent MaxEnt."
        )
        yield Curves("latent_kld", caption, "kld", KLD_LABEL, statistics=("mean", "median"))


EXPERIMENT = LatentPrograms
