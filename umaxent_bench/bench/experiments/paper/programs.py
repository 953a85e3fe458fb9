"""What the MaxEnt experiments share: a trial that draws counts, and its score."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from umaxent_bench import MaxEntFit, fit_maxent
from umaxent_bench.core import arrays
from umaxent_bench.core.probabilities import check_distribution
from umaxent_bench.estimation.fit import model_of
from umaxent_bench.kernels.types import Floats, Integers

from ...methods.contract import Estimate, MaxEntProblem, Seed, stream
from ..contract import Trial, digest


def _ordered(bounds: list[float]) -> list[float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the first number must not exceed the second")
    return bounds


CountRange = Annotated[
    list[Annotated[int, Field(ge=2, le=1000)]], Field(min_length=2, max_length=2), AfterValidator(_ordered)
]
KLD_LABEL = "KL divergence from the truth (nats)"


def between(rng: np.random.Generator, bounds: list[int]) -> int:
    return int(rng.integers(bounds[0], bounds[1], endpoint=True))


def log_softmax(features: Floats, weights: Floats) -> Floats:
    scores = features @ weights
    return np.asarray(scores - np.logaddexp.reduce(scores))


def uncertain_maxent(problem: MaxEntProblem, estimator: str = "em", tol: float = 1e-6) -> MaxEntFit:
    return fit_maxent(
        problem.features,
        problem.counts,
        problem.channel,
        prior_std=problem.prior_std,
        estimator=estimator,
        tol=tol,
    )


class ProgramTrial(Trial):
    """Counts of symbols from a known distribution. Each size is a fresh draw, seeded by its value."""

    visible: Integers | None = None
    channel_counts: Floats | None = None

    def __init__(
        self, features: Floats, log_truth: Floats, channel: Floats, prior_std: float, key: Seed
    ) -> None:
        self.features, self.channel = arrays.read_only(features), arrays.read_only(channel)
        self.log_truth = log_truth
        self.truth = np.exp(log_truth)
        self._prior_std = prior_std
        self._key = key
        self._samples: dict[int, tuple[Integers, Floats]] = {}

    def emit(self, elements: Integers, rng: np.random.Generator) -> Integers:
        """Return the counts of symbols that these counts of elements give rise to."""
        return np.asarray(rng.multinomial(elements, self.channel).sum(axis=0))

    def perfect_data(self, elements: Integers) -> tuple[Floats, Floats | None]:
        """Return the counts and the channel for a control. By default it sees the elements."""
        return elements.astype(float), None

    def problem(self, n: int, seed: Seed, perfect: bool) -> MaxEntProblem:
        elements, symbols = self._sample(n)
        counts, channel = self.perfect_data(elements) if perfect else (symbols, self.channel)
        return MaxEntProblem(
            features=self.features,
            counts=counts,
            channel=channel,
            prior_std=self._prior_std,
            seed=seed,
            visible=self.visible,
            channel_counts=self.channel_counts,
        )

    def digest(self, n: int) -> str:
        return digest(*self._sample(n))

    def score(self, answer: object, n: int = 0) -> dict[str, float]:
        log_learned = self._log_distribution(answer)
        if len(log_learned) != len(self.truth):
            raise ValueError(
                f"the fit has {len(log_learned)} elements, but the problem has {len(self.truth)}"
            )
        held = self.truth > 0
        return {"kld": max(float(self.truth[held] @ (self.log_truth[held] - log_learned[held])), 0.0)}

    def _log_distribution(self, answer: object) -> Floats:
        if isinstance(answer, MaxEntFit):
            scores = model_of(answer).scores
            return np.asarray(scores - np.logaddexp.reduce(scores))
        if isinstance(answer, Estimate) and answer.distribution is not None:
            given = arrays.vector("distribution", answer.distribution, range(len(self.truth)), "elements")
            check_distribution("distribution", given)
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(given / given.sum()))
        weights = answer.weights if isinstance(answer, Estimate) else answer
        return log_softmax(
            self.features, arrays.vector("weights", weights, range(self.features.shape[1]), "features")
        )

    def _sample(self, n: int) -> tuple[Integers, Floats]:
        if n not in self._samples:
            rng = stream(self._key, "counts", n)
            elements = rng.multinomial(n, self.truth / self.truth.sum())
            self._samples[n] = elements, arrays.read_only(self.emit(elements, rng).astype(float))
        return self._samples[n]
