"""Estimating a model of agents from their tracks, by maximum likelihood."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from umaxent_bench.estimation.estimation import Estimation, Units, Varying, checked_settings, null_directions
from umaxent_bench.estimation.feasibility import feasible_point
from umaxent_bench.estimation.objective import Likelihood, Penalised
from umaxent_bench.estimation.parameters import Parameters, read_parameters
from umaxent_bench.estimation.unknown import TableValues
from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats, Integers

from ..inference.expectation import EStep
from ..inference.smoothing import Agent
from ..inference.tasks import agents_of, scores, total_log_likelihood, track_weights
from ..model.mdp import MDP
from ..model.population import Population
from ..model.sensors import Sensors
from ..model.tracks import Part, Sample
from .track_likelihood import TrackLikelihood, refuse_divergence
from .warm_start import rehearsed

_JACOBIAN_CELLS, _LEAST_BATCH = 2 * 10**7, 2 * 10**5
_TASKS_TRIED = 8
_MANY_TRACKS, _FEW_WEIGHTS, _REHEARSED_SHARE = 8000, 30, 17  # A prime, lest the tracks come in cycles.
_COLLAPSED = 1e-6  # Of a learned std, as a share of its guess.
_NEARLY_UNDISCOUNTED = 1 - 1e-6


def rounding_over(steps: float) -> float:
    return 1e-14 * max(steps, 4)


def parameters_of(population: Population, n: float, prior_std: Any, fixed: Any = None) -> Parameters:
    mdps = population.mdps
    ranges = mdps[0].feature_table.ranges
    if len(mdps) > 1:
        ranges = np.max([mdp.feature_table.ranges for mdp in mdps], axis=0)
    kinds = population.n_kinds if population.own_weights else None
    return read_parameters(
        population.feature_names, ranges, n, prior_std, fixed, population.learned_tables(), kinds
    )


class TrackEstimation(Estimation):
    def __init__(
        self,
        population: Population,
        sample: Sample,
        prior_std: Any,
        fixed: Any,
        estimator: str,
        tol: float,
        max_iter: int,
    ) -> None:
        self.population = population
        self.sample = sample
        self.parameters = parameters_of(population, sample.total_weight, prior_std, fixed)
        self.settings = checked_settings(estimator, tol, max_iter, prior_std, self.parameters)
        self.parts = [
            Part(task, tracks.compacted(), None) for task, tracks, _ in sample.parts if tracks.total_weight
        ]
        mdp = population.tasks[self.parts[0].task].mdps[0]
        self.rounding = rounding_over(_steps_summed(mdp, self.parts[0].tracks.longest))
        # A constant added to every state's weight changes nothing.
        shifts = (
            mdp.feature_table.layout is None and mdp.ends is None and self.parameters.weights.held is None
        )
        self.dimensions = self.parameters.size - shifts * population.n_kinds

    def likelihood(self) -> Likelihood:
        return TrackLikelihood(self.population, self.parts, self.sample.total_weight)

    def prepared(self, start: Floats, max_iter: int) -> tuple[Objective, Floats]:
        """A plain fit of a few weights to many tracks, from no start of the user's, is rehearsed."""
        tracks = self.parts[0].tracks
        parameters = self.parameters
        if (
            len(tracks) < _MANY_TRACKS
            or len(self.parts) > 1
            or parameters.others
            or not 0 < parameters.size <= _FEW_WEIGHTS
            or max_iter < _FEW_WEIGHTS
            or start.any()
            or not (
                parameters.weights.precision.all() or self.dimensions == parameters.size
            )  # It would drift.
        ):
            return self.objective(), start
        mdp = self.population.tasks[self.parts[0].task].mdps[0]
        if tracks.offsets[-1] < _MANY_TRACKS * (mdp.horizon or 10) / 2:  # Planning would be the dear part.
            return self.objective(), start
        few, _ = tracks.chosen(np.arange(0, len(tracks), _REHEARSED_SHARE), tracks.sample_weights)
        part = self.parts[0]._replace(tracks=few)
        ranges = parameters.ranges

        def information(x: Floats) -> Floats:
            """The complete data's is too steep wherever the noise hides much. The steps' scores are not."""
            batches = (part._replace(tracks=some) for some in few.batches(_LEAST_BATCH / 10))
            products = sum(self._products_in(batch, x, np.arange(len(x)), "steps") for batch in batches)
            products *= np.outer(ranges, ranges) / few.total_weight
            return np.asarray(products + np.diag(parameters.weights.ridge))

        few_objective = Penalised(TrackLikelihood(self.population, [part], few.total_weight), parameters)
        return rehearsed(self.objective(), few_objective, information, start, ranges)

    def model(self, tables: TableValues) -> Population:
        return self.population.filled(tables)

    def refuse(self, x: Floats) -> None:
        total_log_likelihood(self.model(self.parameters.tables(x)), self.sample)

    def improved_start(self, x: Floats) -> Floats:
        """Where slips make arrival certain, an agent that flees it has a flat likelihood.

        Start with one in a hurry.
        """
        if self.population.tasks[self.parts[0].task].mdps[0].ends is None:
            return x

        def attempt(tables: TableValues) -> None:
            for part in self.parts[:: 1 + len(self.parts) // _TASKS_TRIED]:
                refuse_divergence(self.model(tables), part.task, or_lingering=True)

        hurried = feasible_point(self.parameters, attempt, x)
        return x if hurried is None else hurried

    def warning(self, tables: TableValues, converged: bool) -> str | None:
        for learned_table, values in tables.items() if len(tables) > 1 else ():
            if (
                getattr(learned_table, "name", "").endswith("std")
                and np.min(values / learned_table.guess) < _COLLAPSED
            ):
                return (
                    f"the learned {learned_table.name} has collapsed to {values.min():.2g}: some readings "
                    "equal their mean exactly, so the likelihood has no maximum. Give that std a floor, as in "
                    "lambda x: 0.01 + np.exp(x)"
                )
        if not converged and any(_is_nearly_undiscounted(mdp) for mdp in self.population.mdps):
            return (
                "the fit did not converge, and a discount so near 1 leaves few digits in the values. If the "
                "trips end, list their end states in terminal=, and use discount=1"
            )
        return None

    def units(self) -> Units:
        return Units(track_weights(self.sample), self.sample.labels)

    def unit_logs(self) -> Callable[[TableValues], Floats]:
        return lambda tables: scores(self.model(tables), self.sample).log_likelihood

    def outer_products(self, x: Floats, free: Integers, of: Literal["steps", "units"]) -> Floats:
        products = np.zeros((len(free), len(free)))
        for batch in self._batches(len(free)):
            products += self._products_in(batch, x, free, of)
        return products

    def flat_directions(self, x: Floats, free: Integers) -> Floats:
        """Those along which no step's prediction changes. Each batch looks along what is flat so far.

        The Hessian would not do: away from the unpenalised optimum it is curved even along these.
        """
        products = np.zeros((len(free), len(free)))
        flat = np.eye(len(free))
        for batch in self._batches(len(free)):
            products += flat.T @ self._products_in(batch, x, free, "steps", flat) @ flat
            flat = null_directions(products, self.parameters.n)
            if not len(flat):
                break
        return flat

    def agents(self, model: Population) -> list[Agent]:
        """Return the agents of a model's one task, as they explain the data."""
        return agents_of(model, 0)

    def agents_in(self, batch: Part) -> Callable[[Floats], tuple[list[Agent], Sensors]]:
        """Return a function from a point to the agents and the sensors of the batch's task."""
        population = self.population._replace(tasks=[self.population.tasks[batch.task]])

        def agents_at(x: Floats) -> tuple[list[Agent], Sensors]:
            model = population.filled(self.parameters.tables(x))
            return self.agents(model), model.tasks[0].sensors

        return agents_at

    def batch_scores(self, batch: Part, x: Floats, free: Integers, of: str, along: Floats | None) -> Floats:
        """Return the Jacobian of the log-likelihoods `of` a batch's "steps" or "units"."""

        def logs() -> Varying:
            e_step = EStep(batch.tracks)
            agents_at = self.agents_in(batch)
            if of == "units":
                return lambda x: e_step.scores(*agents_at(x)).log_likelihood
            return lambda x: e_step.step_logs(*agents_at(x))

        return self.jacobian(logs, x, free, along)

    def _batches(self, n_free: int) -> Iterator[Part]:
        for task, tracks, _ in self.parts:
            mdp = self.population.tasks[task].mdps[0]
            worth_planning_for = max(_LEAST_BATCH, 10 * (mdp.horizon or 100) * mdp.n_actions)
            for some in tracks.batches(min(_JACOBIAN_CELLS / n_free, worth_planning_for)):
                yield Part(task, some, None)

    def _products_in(
        self, batch: Part, x: Floats, free: Integers, of: str, along: Floats | None = None
    ) -> Floats:
        slopes = self.batch_scores(batch, x, free, of, along)
        tracks = batch.tracks
        if len(tracks.sample_weights):
            slopes *= np.sqrt(
                tracks.sample_weights if of == "units" else tracks.sample_weights.repeat(tracks.lengths)
            )
        return slopes @ slopes.T


def _steps_summed(mdp: MDP, longest: int) -> float:
    """Return roughly over how many steps the rounding errors of a gradient add up."""
    return mdp.horizon or longest / (1e-2 if mdp.discount == 1 else (1 - mdp.discount) ** 0.5)


def _is_nearly_undiscounted(mdp: MDP) -> bool:
    return mdp.horizon is None and _NEARLY_UNDISCOUNTED < mdp.discount < 1
