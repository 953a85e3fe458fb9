"""The likelihood of one task's trips: what exact routes and GPS share, and the former."""

from abc import abstractmethod
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.model.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.kernels.vectors import dot

from ..exact import ExactRoutes
from ..features import TurnFeatures
from ..strays import Strays
from ..sums import RouteSums
from .barriers import Barrier


class RouteLikelihood(Likelihood):
    """`n` is the total of the sample weights, over all tasks.

    With strays, each kind's likelihood is mixed with theirs. The kinds' shares add up to 1, so the whole is
    still one mixture of the kinds and the strays.
    """

    sums: RouteSums
    _use: Floats  # Roughly how much each turn was used, at the last gradient.

    def __init__(self, features: TurnFeatures, barrier: Barrier, sample_weights: Floats, n: float) -> None:
        self._features = features
        self._barrier = barrier
        self._sample_weights = sample_weights
        self._n = n
        self._strays: tuple[Strays, Floats] | None = None
        self._holds_strays = False

    def mix_with(self, strays: Strays, logs: Floats) -> None:
        """`logs` are the trips' log-likelihoods as strays, which no weight changes."""
        self._strays = strays, logs
        vars(self).pop("_mixed", None)

    def hold_membership(self) -> None:
        self._holds_strays = True

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        self.release()  # So that two sets of factors are never held at once.
        self.sums = RouteSums(self._features.network, reward)

    def log_likelihoods(self) -> Logs:
        return Logs(self.route_logs() if self._strays is None else self._mixed[0])

    def seen_turns(self, membership: Floats) -> Floats:
        return np.asarray((self._sample_weights * membership) @ self.use())

    def stray_probabilities(self) -> Floats:
        return np.zeros(len(self._sample_weights)) if self._strays is None else self._mixed[1]

    def gradient(self, membership: Floats | None) -> Gradient:
        penalty, in_pivots = self._barrier.at(self.sums)
        if self._strays is not None:
            membership = (1 - self.stray_probabilities()) * (1.0 if membership is None else membership)
        found = self._gradient(membership, None if in_pivots is None else -in_pivots / self._n)
        if self._strays is not None:
            logs = np.where(self._sample_weights > 0, self._mixed[0], 0.0)
            found = found._replace(value=dot(self._sample_weights, logs) / self._n)
        return found._replace(barrier=penalty / self._n)

    @abstractmethod
    def route_logs(self) -> Floats:
        """Return each trip's log-likelihood under this reward alone."""

    @abstractmethod
    def use(self) -> sparse.csr_array:
        """Return each trip's use of each turn, as (trips, turns)."""

    def curvature(self) -> Floats:
        return self._use

    def weight_curvature(self) -> Floats:
        moments = self._features.second_moments(self._use)
        floor = 1e-6 * self._ranges**2
        return np.asarray(moments + (np.diag(floor) if moments.ndim == 2 else floor))

    def release(self) -> None:
        vars(self).pop("sums", None)
        if not self._holds_strays:
            vars(self).pop("_mixed", None)

    @cached
    def _mixed(self) -> tuple[Floats, Floats]:
        assert self._strays is not None
        strays, logs = self._strays
        return strays.mixed(self.route_logs(), logs)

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
        super().__init__(features, barrier, trips.sample_weights, n)
        self._routes = trips.routes
        self._weights = trips.sample_weights / n

    def route_logs(self) -> Floats:
        return self._routes.logs(self.sums)

    def use(self) -> sparse.csr_array:
        return self._routes.use

    def _gradient(self, membership: Floats | None, in_pivots: Floats | None) -> Gradient:
        counts = self._counts if membership is None else self._routes.weighted(self._weights * membership)
        value, in_reward = self._routes.evaluate(self.sums, counts, in_pivots)
        self._use = (counts[0] + np.abs(counts[0] - in_reward)) / 2  # Between the seen and the expected.
        return Gradient(value, in_reward)

    @cached
    def _counts(self) -> tuple[Floats, Floats, Floats]:
        return self._routes.weighted(self._weights)
