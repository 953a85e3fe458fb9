"""A fitted model of route choice, as plain data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from umaxent_bench.estimation.terms.fitted import FittedTerms, add_terms
from umaxent_bench.kernels.types import Floats, Integers

from .features import TurnFeatures
from .gps.sensor import GPS
from .network.network import Network
from .sums import RouteSums


class RouteModel(NamedTuple):
    tasks: Sequence[TurnFeatures]
    has_tasks: bool  # Whether the caller listed tasks, even if only one.
    weights: Floats  # (kinds, K)
    shares: Floats  # (kinds,)
    terms: FittedTerms
    gps: GPS | None = None  # In plain numbers.
    left_out: Integers | None = None  # Counts of what each training trip lost.
    trip_ids: Any = None  # Those trips' keys, as a pandas index, if they came in a dict.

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
