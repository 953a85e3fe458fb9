"""A fitted model of route choice, as plain data."""

from collections.abc import Sequence
from typing import NamedTuple

from umaxent_bench.estimation.terms.fitted import FittedTerms, add_terms
from umaxent_bench.kernels.types import Floats, Integers

from .features import TurnFeatures
from .network.network import Network
from .sums import RouteSums
from .trips import GPS


class RouteModel(NamedTuple):
    tasks: Sequence[TurnFeatures]
    has_tasks: bool  # Whether the caller listed tasks, even if only one.
    weights: Floats  # (kinds, K)
    shares: Floats  # (kinds,)
    terms: FittedTerms
    gps: GPS | None = None  # In plain numbers.
    left_out: Integers | None = None  # (trips, 5), counts of what the training fixes lost.

    @property
    def network(self) -> Network:
        return self.tasks[0].network

    def rewards(self, task: int) -> list[Floats]:
        """Return each kind's."""
        return [
            add_terms(self.tasks[task].reward(weights), self.terms, task, kind)
            for kind, weights in enumerate(self.weights)
        ]

    def sums(self, task: int) -> list[RouteSums]:
        return [RouteSums(self.network, reward) for reward in self.rewards(task)]
