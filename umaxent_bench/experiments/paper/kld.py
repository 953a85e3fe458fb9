"""The paper's Figure 1: random MaxEnt programs seen through random channels."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from ...fitting.maxent import MaxEntFit, fit_maxent
from ...kernels.types import Floats, Integers
from ...methods.contract import MaxEntProblem, Method, sees_truth, stream
from ..claims import Claim, Finding, Scores, TooSmallError, judged
from ..contract import Better, Experiment, Positive, Section, Setting
from ..figures import Curves, Figure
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
        scores = Scores(trials, "kld")

        def keeps_improving() -> Finding:
            decades = [10**power for power in range(19) if scores.sizes[0] <= 10**power <= scores.sizes[-1]]
            if len(decades) < 2:
                raise TooSmallError("sizes at two or more powers of ten")
            medians = [scores.at("uMaxEnt", n).median() for n in decades]
            falls = all(later < earlier for earlier, later in pairwise(medians))
            return falls, "medians " + ", ".join(f"{median:.2g}" for median in medians)

        def reaches_the_limit() -> Finding:
            ours, limit = scores.last("uMaxEnt").mean(), scores.last("Inf Obs").mean()
            return abs(ours - limit) <= 0.1 * limit, f"uMaxEnt {ours:.3g}; Inf Obs {limit:.3g}"

        def control_stalls() -> Finding:
            last, early = scores.last("ML MaxEnt", 1000).median(), scores.at("ML MaxEnt", 1000).median()
            ours = scores.last("uMaxEnt").median()
            return (
                last > 10 * ours and last > 0.9 * early,
                f"last {last:.3g}; at 1,000 {early:.3g}; uMaxEnt {ours:.3g}",
            )

        yield judged(1, "uMaxEnt keeps improving with N", "Its median falls at every decade", keeps_improving)
        yield judged(
            2,
            "uMaxEnt reaches Inf Obs",
            "At the largest N its mean is within 10% of Inf Obs's",
            reaches_the_limit,
        )
        yield judged(
            3,
            "ML MaxEnt settles higher, and more data does not help",
            "At the largest N its median is over 10 times uMaxEnt's, and over 90% of its own at 1,000",
            control_stalls,
        )

    def figures(self, summary: "pd.DataFrame", claims: "pd.DataFrame") -> Iterator[Figure]:
        caption = (
            "Error on random programs. Some have too few symbols to determine their weights, which puts a "
            "floor under the mean."
        )
        yield Curves("figure1_kld", self.caption(1, caption), "kld", KLD_LABEL, statistics=("mean", "median"))


EXPERIMENT = RandomPrograms
