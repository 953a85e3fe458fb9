"""The paper's Figure 1: random MaxEnt programs seen through random channels."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from umaxent_bench import MaxEntFit, fit_maxent
from umaxent_bench.kernels.types import Floats, Integers

from ...methods.contract import MaxEntProblem, Method, sees_truth, stream
from ..claims import Claim
from ..contract import Better, Experiment, Positive, Section, Setting
from ..figures import Curves, Figure
from . import kld_claims
from .programs import KLD_LABEL, CountRange, ProgramTrial, between, log_softmax, uncertain_maxent

if TYPE_CHECKING:
    import pandas as pd


class Scenario(Section):
    elements: CountRange
    features_per_element: Annotated[float, Field(gt=0, le=1)]
    symbols_per_element: Annotated[float, Field(gt=0, le=10)]
    weight_limit: Positive
    channel_concentration: Positive
    prior_std: Positive
    infinite_observations: Annotated[float, Field(ge=1, le=1e18)]


def most_likely_maxent(problem: MaxEntProblem, tol: float = 1e-6) -> MaxEntFit:
    """Take each symbol for the element most likely to emit it."""
    assert problem.channel is not None
    counts = np.bincount(problem.channel.argmax(axis=0), problem.counts, len(problem.features))
    return fit_maxent(problem.features, counts, prior_std=problem.prior_std, tol=tol)


@sees_truth
def infinite_observations(problem: MaxEntProblem, tol: float = 1e-6) -> MaxEntFit:
    return uncertain_maxent(problem, tol=tol)


class _Trial(ProgramTrial):
    def __init__(self, scenario: Scenario, seed: int, trial: int) -> None:
        rng = stream(seed, trial, "program")
        size = between(rng, scenario.elements)
        n_features = rng.integers(2, max(2, int(size * scenario.features_per_element)), endpoint=True)
        n_symbols = rng.integers(2, max(2, int(size * scenario.symbols_per_element)), endpoint=True)
        features = rng.random((size, n_features))
        weights = rng.uniform(-scenario.weight_limit, scenario.weight_limit, n_features)
        channel = rng.dirichlet(np.full(n_symbols, scenario.channel_concentration), size)
        super().__init__(features, log_softmax(features, weights), channel, scenario.prior_std, (seed, trial))
        self._infinity = scenario.infinite_observations

    def perfect_data(self, elements: Integers) -> tuple[Floats, Floats]:
        return self._infinity * self.truth @ self.channel, self.channel


class RandomPrograms(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        "uMaxEnt": uncertain_maxent,
        "ML MaxEnt": most_likely_maxent,
        "Inf Obs": infinite_observations,
    }
    metrics: ClassVar[Mapping[str, Better]] = {"kld": "lower"}
    size_label = "Observations, N"
    from_the_paper = True
    provenance = (
        "The paper fixes the design: random programs, the three methods and the KL divergence. Every "
        "parameter is our reconstruction. We compare with the paper's stated claims, not its "
        "plotted numbers."
    )

    def draw(self, seed: int, setting: Setting, trial: int) -> ProgramTrial:
        return _Trial(self.scenario, seed, trial)

    def claims(self, trials: "pd.DataFrame") -> Iterator[Claim]:
        return kld_claims.judge(trials)

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        methods = summary["method"].unique().tolist()
        papers = [method for method in methods if method in self.methods] or methods
        caption = (
            "Error on random programs. Some have too few symbols to determine their weights, which puts a "
            "floor under the mean."
        )
        both = ("mean", "median")
        floor = kld_claims.FLOOR, "Errors below this line count as level"
        yield Curves("figure1_kld", self.caption(1, caption), "kld", KLD_LABEL, papers, both, floor=floor)
        if papers != methods:
            yield Curves("kld_all_methods", "The same, with every method.", "kld", KLD_LABEL, methods, both)


EXPERIMENT = RandomPrograms
