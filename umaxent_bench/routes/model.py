"""A fitted model of route choice, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from umaxent_bench.estimation.terms.fitted import FittedTerms, add_terms
from umaxent_bench.kernels.types import Floats, Integers

from .features import TurnFeatures
from .gps.sensor import GPS
from .network.network import Network
from .strays import Strays
from .sums import RouteSums

if TYPE_CHECKING:
    import pandas as pd


class RouteModel(NamedTuple):
    tasks: Sequence[TurnFeatures]
    has_tasks: bool  # Whether the caller listed tasks, even if only one.
    weights: Floats  # (kinds, K)
    shares: Floats  # (kinds,)
    terms: FittedTerms
    gps: GPS | None = None  # In plain numbers.
    left_out: Integers | None = None  # Counts of what each training trip lost.
    trip_ids: pd.Index | None = None  # Those trips' keys, as a pandas index, if they came in a dict.
    strays: Strays | None = None
    stray_probabilities: Floats | None = None  # Of the training trips.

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

    def stray_sums(self, task: int) -> list[RouteSums]:
        """Return those of the strays, in a list that is empty if there are none."""
        return [] if self.strays is None else [RouteSums(self.network, self.strays.reward(self.tasks[task]))]

    def shares_with_strays(self) -> Floats:
        """Return each kind's share of all the trips, and then that of any strays."""
        if self.strays is None:
            return self.shares
        return np.append(self.shares * (1 - self.strays.share), self.strays.share)
