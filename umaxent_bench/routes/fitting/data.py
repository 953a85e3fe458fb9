"""The trips of a route fit, with all else that its likelihood takes as given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from umaxent_bench.estimation.pool import TaskData
from umaxent_bench.kernels.types import Floats

from ..features import TurnFeatures
from ..strays import Strays
from ..sums import RouteSums
from .barriers import MARGIN, NO_BARRIER, Barrier
from .likelihood import RouteLikelihood, Trips


@dataclass(frozen=True, eq=False)
class RouteData:
    features: Sequence[TurnFeatures]  # One table for each task.
    parts: Sequence[Trips]
    n_kinds: int
    n: float  # The total of the sample weights.
    barrier: Barrier = MARGIN
    strays: Strays | None = None  # They join once the weights are roughly right.
    stray_logs: Sequence[Sequence[Floats]] = ()  # By part and kind: each trip's log-likelihood as a stray.

    def changed(
        self, barrier: Barrier | None, parts: Sequence[Trips] | None, strays: Strays | None
    ) -> "RouteData":
        """Return the same, with whichever of these are not None."""
        new = replace(
            self, barrier=barrier or self.barrier, parts=parts or self.parts, strays=strays or self.strays
        )
        if new.strays is None or (self.strays is not None and not parts):
            return new
        return replace(new, stray_logs=[self._logs_as_strays(part, new.strays) for part in new.parts])

    def tasks(self) -> list[TaskData]:
        cells = self.n_kinds * self.features[0].network.elimination.size
        return [
            TaskData(
                [part.task] * self.n_kinds,
                partial(self._likelihoods, place),
                part.sample_weights,
                part.numbers,
                cells,
                kinds_share_nothing=True,
            )
            for place, part in enumerate(self.parts)
        ]

    def _likelihoods(self, place: int) -> list[RouteLikelihood]:
        part = self.parts[place]
        features = self.features[part.task]
        found = [part.likelihood(kind, features, self.barrier, self.n) for kind in range(self.n_kinds)]
        if self.strays is not None:
            for likelihood, logs in zip(found, self.stray_logs[place], strict=True):
                likelihood.mix_with(self.strays, logs)
        return found

    def _logs_as_strays(self, part: Trips, strays: Strays) -> list[Floats]:
        features = self.features[part.task]
        sums = RouteSums(features.network, strays.reward(features))
        found = []
        for kind in range(self.n_kinds):
            likelihood = part.likelihood(kind, features, NO_BARRIER, self.n)
            likelihood.sums = sums
            found.append(likelihood.route_logs() + strays.for_circling(sums, likelihood.use()))
        return found
