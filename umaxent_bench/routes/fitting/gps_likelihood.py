"""The likelihood of one task's GPS fixes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.model.likelihood import Gradient
from umaxent_bench.kernels.types import Floats, Integers

from ..features import TurnFeatures
from ..gps.lattices import Lattices
from ..kernels.lattice import Posterior
from .barriers import Barrier
from .likelihood import RouteLikelihood


class SeenFixes(NamedTuple):
    task: int
    numbers: Integers | None
    sample_weights: Floats  # 0 for a trip that has no route.
    lattices: Sequence[Lattices]  # For each kind.

    def likelihood(self, kind: int, features: TurnFeatures, barrier: Barrier, n: float) -> "GPSLikelihood":
        return GPSLikelihood(self, self.lattices[kind], features, barrier, n)


class GPSLikelihood(RouteLikelihood):
    def __init__(
        self, part: SeenFixes, lattices: Lattices, features: TurnFeatures, barrier: Barrier, n: float
    ) -> None:
        super().__init__(features, barrier, part.sample_weights, n)
        self.lattices = lattices
        self._own = slice(None) if part.numbers is None else part.numbers

    @cached
    def posterior(self) -> Posterior:
        return self.lattices.posterior(self.sums)

    def route_logs(self) -> Floats:
        return self.lattices.trip_logs(self.posterior)[self._own]

    def use(self) -> sparse.csr_array:
        return self.lattices.use(self.posterior)[self._own]

    def among_all_trips(self, membership: Floats | None) -> Floats:
        """Return how much each trip counts for this kind and task."""
        weights = np.zeros(len(self.lattices.has_a_piece))
        weights[self._own] = self._sample_weights if membership is None else self._sample_weights * membership
        return weights

    def release(self) -> None:
        super().release()
        vars(self).pop("posterior", None)

    def _gradient(self, membership: Floats | None, in_pivots: Floats | None) -> Gradient:
        lattices = self.lattices
        weights = self.among_all_trips(membership) / self._n
        value = (weights * np.where(weights > 0, lattices.trip_logs(self.posterior), 0.0)).sum()
        seen = lattices.turn_counts(self.posterior, weights)
        minus_expected = lattices.normaliser_counts(self.sums, self.posterior, weights, in_pivots)
        self._use = (seen + np.abs(minus_expected)) / 2
        return Gradient(float(value), seen + minus_expected)
