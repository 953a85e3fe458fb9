"""The problem of estimating route preferences from GPS, with what is known so far of the sensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.types import Floats, Integers

from ..gps.fixes import Fixes
from ..gps.lattices import BEAM, LEFT_OUT, Lattices
from ..gps.sensor import GPS, Events, FittedGPS, learned_sensor, sensor_for, usual_std
from ..gps.tidying import Tidied, tidied
from ..kernels.sensor import Sensor
from ..model import RouteModel
from ..network.network import Network
from ..sums import RouteSums
from .gps_likelihood import SeenFixes
from .problem import RouteProblem

_FIRST_BEAM = 7.0  # The first lattices only give a start.


class Sensing(NamedTuple):
    """The fixes, and what is known so far of the sensor."""

    given: GPS
    sample_weights: Floats
    tasks: Sequence[tuple[int, Integers | None]]
    tidied: Tidied
    sensor: Sensor
    spacing: float = 0.0

    @classmethod
    def begun(
        cls, gps: GPS, fixes: Fixes, sample_weights: Floats, tasks: Sequence[tuple[int, Integers | None]]
    ) -> "Sensing":
        sensor = sensor_for(gps, GPS(), fixes.distances, sample_weights[fixes.trip_of])
        return cls(gps, sample_weights, tasks, *tidied(fixes, sensor, sample_weights, gps.spacing))

    def learned_from(self, events: Events) -> "Sensing":
        sensor = learned_sensor(self.sensor, events, not isinstance(self.given.std, float))
        found = self.tidied
        if sensor.scale != self.sensor.scale:
            found, _ = tidied(found.fixes, sensor, self.sample_weights, self.given.spacing)
        return self._replace(tidied=found, sensor=sensor, spacing=events.spacing())

    def first_parts(self, network: Network, kinds: int) -> list[SeenFixes]:
        sums = RouteSums(network, _neutral_reward(network))
        return self.parts(
            lambda _, numbers: [Lattices.built(sums, self.tidied, self.sensor, numbers, _FIRST_BEAM)] * kinds
        )

    def parts(self, lattices_of: Callable[[int, Integers | None], Sequence[Lattices]]) -> list[SeenFixes]:
        """`lattices_of` takes a task's place in the list and its trips, and gives each kind's."""
        parts = []
        for place, (task, numbers) in enumerate(self.tasks):
            kinds = lattices_of(place, numbers)
            weights = self.sample_weights * np.any([lattices.has_a_piece for lattices in kinds], axis=0)
            parts.append(SeenFixes(task, numbers, weights if numbers is None else weights[numbers], kinds))
        if not any(part.sample_weights.any() for part in parts):
            raise ValueError("trips: none has two fixes that a road joins, so there is no data")
        return parts

    def fitted_gps(self) -> FittedGPS:
        std = self.given.std if isinstance(self.given.std, float) else usual_std(self.sensor)
        return FittedGPS(std, self.given.spacing or self.spacing, self.sensor)


def _neutral_reward(network: Network) -> Floats:
    """A walk that turns at random, and dislikes length and sharp turns, is feasible on any network."""
    assert network.geometry is not None
    lengths = network.geometry.lengths
    goes_back = np.abs(network.geometry.angles(network.before, network.after)) > 3
    choices = np.bincount(network.before, np.exp(-3.0 * goes_back))[network.before]
    costs = (
        0.01 + lengths[network.after] / np.median(lengths) + 3 * goes_back + np.log(np.maximum(choices, 1))
    )
    return np.asarray(-costs)


@dataclass(eq=False, kw_only=True)
class GPSProblem(RouteProblem):
    sensing: Sensing
    is_settled: bool = False  # Until its lattices are the last, it is not worth solving closely.

    @property
    def is_rough(self) -> bool:
        return self.settings.is_rough or not self.is_settled

    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        of_tasks = self.likelihoods_at(tables)
        counts = np.empty((len(self.sensing.sample_weights), len(LEFT_OUT)), np.int64)
        for part, kinds in zip(self.data.parts, of_tasks, strict=True):
            own = np.arange(len(counts)) if part.numbers is None else part.numbers
            each = np.array([kind.lattices.left_out(kind.posterior) for kind in kinds])
            counts[own] = each[self.membership(kinds, tables).argmax(axis=0), own]
        return self._model(tables, terms, of_tasks)._replace(gps=self.sensing.fitted_gps(), left_out=counts)

    def matched_again(self, x: Floats) -> "GPSProblem":
        """Return the problem with the strays, the sensor and the lattices that suit these parameters."""
        tables = self.parameters.tables(x)
        of_tasks = self.likelihoods_at(tables)
        problem = self.with_strays_learned(of_tasks, tables) if self.has_strays else self
        memberships = [self.membership(kinds, tables) for kinds in of_tasks]
        # A stray may be no more than a poor signal, so it teaches the sensor nothing.
        events = [
            kind.lattices.events(kind.posterior, kind.among_all_trips(own * (1 - kind.stray_probabilities())))
            for kinds, membership in zip(of_tasks, memberships, strict=True)
            for kind, own in zip(kinds, membership, strict=True)
        ]
        sensing = self.sensing.learned_from(Events.joined(events))

        def lattices_of(place: int, numbers: Integers | None) -> list[Lattices]:
            among_all = np.ones((len(of_tasks[place]), len(sensing.sample_weights)))
            among_all[:, slice(None) if numbers is None else numbers] = memberships[place]
            return [
                Lattices.built(kind.sums, sensing.tidied, sensing.sensor, numbers, BEAM, own)
                for kind, own in zip(of_tasks[place], among_all, strict=True)
            ]

        parts = sensing.parts(lattices_of)
        return replace(problem.changed(parts=parts), sensing=sensing, is_settled=False)
