"""Estimating route preferences from GPS: list the routes, optimise, learn the sensor, and repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.estimation.kinds import mixed
from umaxent_bench.estimation.problem import Report, roughly
from umaxent_bench.estimation.solutions import Descending
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.estimation.unknown import TableValues
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats, Integers

from ..gps.fixes import Fixes
from ..gps.lattices import BEAM, LEFT_OUT, Lattices
from ..gps.sensor import GPS, Events, FittedGPS, learned_sensor, sensor_for, usual_std
from ..gps.tidying import Tidied, tidied
from ..kernels.sensor import Sensor
from ..model import RouteModel
from ..network.network import Network
from ..sums import RouteSums
from .gps_likelihood import GPSLikelihood, SeenFixes
from .problem import RouteProblem, keep_feasible

_FIRST_BEAM = 7.0  # The first lattices only give a start.
_LEAST_GAIN, _LEAST_GAIN_A_TRIP = 0.1, 1e-4  # In nats.
_LEAST_SHARE = 0.01  # Of the priors' penalty: each effective parameter may move by a tenth of its error.
_BEFORE_THE_TERMS = 20.0
_MOST_ROUNDS = 30


class Sensing(NamedTuple):
    """The fixes, and what is known so far of the sensor."""

    given: GPS
    sample_weights: Floats
    tasks: Sequence[tuple[int, Any]]
    tidied: Tidied
    sensor: Sensor
    spacing: float = 0.0

    @classmethod
    def begun(
        cls, gps: GPS, fixes: Fixes, sample_weights: Floats, tasks: Sequence[tuple[int, Any]]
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

    def parts(self, lattices_of: Callable[[int, Any], Sequence[Lattices]]) -> list[SeenFixes]:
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

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        return RouteProblem.solve(self if self.is_settled else roughly(self), start, tol, max_iter, report)

    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        counts = np.empty((len(self.sensing.sample_weights), len(LEFT_OUT)), np.int64)
        for part, kinds in zip(self.parts, self.likelihoods_at(tables), strict=True):
            own = np.arange(len(counts)) if part.numbers is None else part.numbers
            each = np.array([kind.lattices.left_out(kind.posterior) for kind in kinds])
            counts[own] = each[self._membership(kinds, tables).argmax(axis=0), own]
        return super().model(tables, terms)._replace(gps=self.sensing.fitted_gps(), left_out=counts)

    def matched_again(self, x: Floats) -> "GPSProblem":
        """Return the problem with the sensor, and then the lattices, that suit these parameters."""
        tables = self.parameters.tables(x)
        of_tasks = self.likelihoods_at(tables)
        memberships = [self._membership(kinds, tables) for kinds in of_tasks]
        events = [
            kind.lattices.events(kind.posterior, kind.among_all_trips(own))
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
        return replace(self.changed(parts=parts), sensing=sensing, is_settled=False)

    def _membership(self, kinds: Sequence[GPSLikelihood], tables: TableValues) -> Floats:
        return mixed(self.pool.joint_logs(kinds, tables).own)[1]


def match_until_settled(descent: Descending) -> None:
    """Solve again until new lattices, built at the solution, give the search nothing more to gain."""
    for _ in range(_MOST_ROUNDS):
        keep_feasible(descent)
        problem = descent.problem
        assert isinstance(problem, GPSProblem)
        n = problem.parameters.n
        problem = problem.matched_again(descent.solution.x)
        before = problem.objective().evaluate(descent.solution.x)[0]
        descent.spend()
        descent.resume(problem)
        is_whole = len(problem.parameters.terms) == len(problem.pool.terms)  # No term is still to join.
        least = (
            _LEAST_GAIN / n
            + _LEAST_GAIN_A_TRIP
            + _LEAST_SHARE * problem.parameters.penalty(descent.solution.x)
        )
        if before - descent.solution.value < least * (1 if is_whole else _BEFORE_THE_TERMS):
            if is_whole:
                descent.resume(replace(problem, is_settled=True))
            keep_feasible(descent)
            return
    descent.give_up(f"the routes that match its fixes were still changing after {_MOST_ROUNDS} rounds")
