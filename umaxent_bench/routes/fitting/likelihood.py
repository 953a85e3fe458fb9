"""The likelihood of one task's trips: what exact routes and GPS share, and the former."""

from abc import abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.unknown import TableValues
from umaxent_bench.kernels.types import Floats, Integers

from ..exact import ExactRoutes
from ..features import TurnFeatures
from ..sums import RouteSums
from .barriers import Barrier


class RouteLikelihood(Likelihood):
    """`n` is the total of the sample weights, over all tasks."""

    sums: RouteSums
    _use: Floats  # Roughly how much each turn was used, at the last gradient.

    def __init__(self, features: TurnFeatures, barrier: Barrier, n: float) -> None:
        self._features = features
        self._barrier = barrier
        self._n = n

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        self.release()  # So that two sets of factors are never held at once.
        self.sums = RouteSums(self._features.network, reward)

    def gradient(self, membership: Floats | None) -> Gradient:
        penalty, in_pivots = self._barrier.at(self.sums)
        found = self._gradient(membership, None if in_pivots is None else -in_pivots / self._n)
        return found._replace(barrier=penalty / self._n)

    def curvature(self) -> Floats:
        return self._use

    def weight_curvature(self) -> Floats:
        moments = self._features.second_moments(self._use)
        floor = 1e-6 * self._ranges**2
        return np.asarray(moments + (np.diag(floor) if moments.ndim == 2 else floor))

    def release(self) -> None:
        vars(self).pop("sums", None)

    @cached
    def _ranges(self) -> Floats:
        return self._features.ranges

    @abstractmethod
    def _gradient(self, membership: Floats | None, in_pivots: Floats | None) -> Gradient:
        """`in_pivots` is the barrier's gradient, which is carried back to the turns along with the rest."""


class Trips(Protocol):
    """One task's trips, ready to fit."""

    @property
    def task(self) -> int: ...

    @property
    def numbers(self) -> Integers | None:
        """Theirs among all the trips, unless they are all."""

    @property
    def sample_weights(self) -> Floats: ...

    def likelihood(
        self, kind: int, features: TurnFeatures, barrier: Barrier, n: float
    ) -> RouteLikelihood: ...


class SeenRoutes(NamedTuple):
    task: int
    numbers: Integers | None
    sample_weights: Floats
    routes: ExactRoutes

    def likelihood(self, kind: int, features: TurnFeatures, barrier: Barrier, n: float) -> RouteLikelihood:
        return ExactLikelihood(self, features, barrier, n)


class ExactLikelihood(RouteLikelihood):
    def __init__(self, trips: SeenRoutes, features: TurnFeatures, barrier: Barrier, n: float) -> None:
        super().__init__(features, barrier, n)
        self._routes = trips.routes
        self._weights = trips.sample_weights / n

    def log_likelihoods(self) -> Logs:
        return Logs(self._routes.logs(self.sums))

    def _gradient(self, membership: Floats | None, in_pivots: Floats | None) -> Gradient:
        counts = self._counts if membership is None else self._routes.weighted(self._weights * membership)
        value, in_reward = self._routes.evaluate(self.sums, counts, in_pivots)
        self._use = (counts[0] + np.abs(counts[0] - in_reward)) / 2  # Between the seen and the expected.
        return Gradient(value, in_reward)

    @cached
    def _counts(self) -> tuple[Floats, Floats, Floats]:
        return self._routes.weighted(self._weights)
