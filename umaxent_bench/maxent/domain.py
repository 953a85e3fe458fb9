"""A program's elements, as the domain of a reward: their log-probabilities, up to a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core.inputs import Labels
from umaxent_bench.core.labels import read_labels
from umaxent_bench.kernels.types import NO_VECTOR, Array, Floats

from .kernels.objective import fill_scores


class Elements(NamedTuple):
    features: Floats  # (X, K)
    feature_names: Labels
    names: Labels

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    @property
    def key(self) -> tuple[str, ...]:
        return ("element",)

    def numbered(self, column: str) -> range | None:
        return self.names if isinstance(self.names, range) else None

    def reward(self, weights: Floats) -> Floats:
        scores = np.empty(len(self.features))
        fill_scores(self.features, NO_VECTOR, weights, scores)
        return scores

    def totals(self, mass: Floats) -> Floats:
        return np.asarray(np.einsum("x,xk->k", mass, self.features))

    def feature_values(self, columns: Sequence[int]) -> Floats:
        return self.features[:, columns]

    def labels(self, name: str, by: str | ArrayLike) -> Array:
        if isinstance(by, str) and by != "element":
            raise ValueError(f"{name} names the column {by!r}, but a program has only 'element'")
        return read_labels(name, self.names if isinstance(by, str) else by, self.names, "elements")
