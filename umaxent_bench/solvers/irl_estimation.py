"""The estimations behind an IRL fit: from feature totals, or from tracks."""

from functools import partial
from typing import Any

import numpy as np

from ..kernels.extensions.jit import interpreted
from ..kernels.matching import Matching, hessian
from ..kernels.optimise import QUASI_NEWTON, Objective, Solution, minimise, squarem
from ..kernels.types import Floats, Integers
from ..models.tracks import Tracks
from ..models.unknown import precisions
from .core import Core
from .estimation import Estimation, Report, Scores, Varying, checked_settings, flat_directions
from .likelihood import TrackLikelihood
from .matching import ExpectationMaximisation, match, matching, rounding_over
from .parameters import Parameters, Penalised
from .planning import state_visits
from .population import Population

_JACOBIAN_CELLS, _LEAST_BATCH = 2 * 10**7, 2 * 10**5


class IRLEstimation(Estimation):
    def __init__(
        self, population: Population, n: float, prior_std: Any, estimator: str, tol: float, max_iter: int
    ) -> None:
        self.population, features = population, population.processes[0].features
        names, precision = features.names, precisions(prior_std, features.names, "features")
        spread = (
            np.max([one.features.spread for one in population.processes], axis=0)
            if population.shares_slot
            else features.spread
        )
        if population.own_weights:
            kinds = len(population.processes)
            names = [f"kind {kind}: {name}" for kind in range(kinds) for name in names]
            spread, precision = np.tile(spread, kinds), np.tile(precision, kinds)
        self.parameters = Parameters(names, spread, precision, n, list(population.slots()))
        self.settings = checked_settings(estimator, tol, max_iter, self.parameters)

    def model(self, x: Floats) -> Population:
        return self.population.filled(x[: self.parameters.n_weights], self.parameters.tables(x))


class TargetEstimation(IRLEstimation):
    """`first` replaces the MDP's start."""

    maximises_likelihood = False

    def __init__(
        self,
        population: Population,
        target: Floats,
        n: float,
        prior_std: Any,
        tol: float,
        max_iter: int,
        first: Floats | None = None,
    ) -> None:
        super().__init__(population, n, prior_std, "em", tol, max_iter)
        (self._process,), self._target, self._first = population.processes, target, first
        self.rounding = rounding_over(self._process.horizon or 0)

    def objective(self) -> Matching:
        return matching(
            self._process, self._target, self.parameters.ridge, self.population.causal, self._first
        )

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Solution:
        return match(self.objective(), start, self.parameters.spread, tol, max_iter)

    def log_likelihood(self, x: Floats) -> None:
        return None

    def outer_products(self, x: Floats, free: Integers, scores: Scores) -> Floats:
        ((process, plan, _),), spread = self.model(x).agents, self.parameters.spread
        visits = state_visits(process, plan)
        fisher = hessian(
            process.transitions, process.features.rows, plan, visits, process.discount, 1.0, 0 * x
        )
        return np.asarray(self.parameters.n * fisher / spread / spread[:, None])


class TrackEstimation(IRLEstimation):
    """`em_options` are those of `ExpectationMaximisation`."""

    def __init__(
        self,
        population: Population,
        tracks: Tracks,
        prior_std: Any,
        estimator: str,
        tol: float,
        max_iter: int,
        **em_options: Any,
    ) -> None:
        super().__init__(population, tracks.total_weight, prior_std, estimator, tol, max_iter)
        self.tracks, self._em_options, self.maximises_likelihood = (
            tracks,
            em_options,
            estimator == "likelihood",
        )
        process, self._compact = population.processes[0], tracks.compacted()
        if process.horizon is None and not self.maximises_likelihood:
            raise ValueError("estimator='em' needs an MDP with a horizon; use estimator='likelihood'")
        self.rounding = rounding_over(process.horizon or tracks.longest / (1 - process.discount) ** 0.5)
        if self.maximises_likelihood:  # A constant added to every state's weight changes nothing.
            self.dimensions = self.parameters.size - (process.features.layout is None) * len(
                population.processes
            )
        elif population.causal and not em_options.get("leak"):
            self.dimensions = 0

    def objective(self) -> Objective:
        return Penalised(TrackLikelihood(self.population, self._compact), self.parameters)

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Solution:
        spread = self.parameters.spread
        if self.maximises_likelihood:
            objective = self.watched(self.objective(), report)
            return interpreted(minimise)(objective, start, spread, self.rounding, QUASI_NEWTON, tol, max_iter)
        em = ExpectationMaximisation(
            self.population, self._compact, self.parameters.ridge, **self._em_options
        )
        return interpreted(squarem)(self.watched(em, report), start, spread, tol, max_iter)

    def log_likelihood(self, x: Floats) -> float:
        model = self.model(x)
        return Core(self.tracks, leak=self._em_options.get("leak", 0.0)).log_likelihood(
            model.agents, model.sensors
        )

    def outer_products(self, x: Floats, free: Integers, scores: Scores) -> Floats:
        """Identifiability asks only what is flat, so each batch looks along what is flat so far."""
        products, along, process = np.zeros((len(free), len(free))), None, self.population.processes[0]
        worth_planning_for = max(_LEAST_BATCH, 10 * (process.horizon or 100) * process.n_actions)
        for number, batch in enumerate(
            self._compact.batches(min(_JACOBIAN_CELLS / len(free), worth_planning_for))
        ):
            if (
                number
                and scores == "expected"
                and not len(along := flat_directions(products, self.parameters.n))
            ):
                break
            slopes = self.jacobian(partial(self._logs_of, batch, scores), x, free, along)
            if len(batch.weights):
                slopes *= np.sqrt(
                    batch.weights if scores == "trajectories" else batch.weights.repeat(batch.lengths)
                )
            products += slopes @ slopes.T if along is None else along.T @ (slopes @ slopes.T) @ along
        return products

    def _logs_of(self, tracks: Tracks, scores: Scores) -> Varying:
        core = Core(tracks, leak=self._em_options.get("leak", 0.0))

        def logs(x: Floats) -> Floats:
            model = self.model(x)
            if scores == "trajectories":
                return core.track_logs(model.agents, model.sensors)[0]
            return core.step_logs(model.agents, model.sensors)

        return logs
