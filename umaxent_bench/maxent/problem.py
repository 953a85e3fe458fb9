"""Estimating a MaxEnt distribution from counts of symbols."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from umaxent_bench.core.inputs import Fixed, PriorStd
from umaxent_bench.estimation.arguments import checked_settings, read_parameters
from umaxent_bench.estimation.derivatives import Derivatives, null_directions
from umaxent_bench.estimation.model.kinds import ONE_KIND
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.estimation.pool import Pool, TaskData
from umaxent_bench.estimation.problem import Problem, Report
from umaxent_bench.estimation.search.stopping import ReportingSteps, reporting
from umaxent_bench.estimation.terms.contract import Terms, bind
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import (
    BRIEF_WORK,
    NEWTON,
    QUASI_NEWTON,
    Descent,
    Objective,
    SmallGradient,
    descend,
    minimise,
    squarem,
)
from umaxent_bench.kernels.sparse import Rows, multiply, multiply_left
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from .distribution import Distribution
from .domain import Elements
from .kernels.objective import ROUNDING, Program
from .likelihood import CountLikelihood, compiled_program
from .program import ObservedProgram

_M_STEP_EVALUATIONS = 5
_FEW_ENTRIES = 10**5


@dataclass(eq=False)
class ProgramProblem(Problem):
    """With only weights to learn, the whole search is compiled. EM solves the likelihood's equation."""

    data: ObservedProgram

    def model(self, tables: TableValues, terms: FittedTerms) -> Distribution:
        return _distribution(self.pool, self.data, tables)

    def objective(self) -> Objective:
        return super().objective() if self.parameters.others or self.parameters.terms else self._program()

    def _program(self) -> Program:
        features = self.data.features
        offsets = NO_VECTOR
        weights = self.parameters.weights
        if weights.fixed is not None:
            offsets = features @ np.nan_to_num(weights.fixed)
            features = np.ascontiguousarray(features[:, weights.estimated])
        return compiled_program(self.data, features, offsets, weights.ranges, weights.ridge)

    def is_brief(self) -> bool:
        is_compiled = not (self.parameters.others or self.parameters.terms)
        return is_compiled and self.data.features.size + len(self.data.channel.values) < _FEW_ENTRIES

    def own_search(self, start: Floats, tol: float, max_iter: int, report: Report | None) -> Descent | None:
        if self.parameters.others or self.parameters.terms:
            return None
        program, ranges = self._program(), self.parameters.ranges
        if self.settings.estimator == "likelihood" or self.data.exact:
            memory = NEWTON if self.data.exact and program.full_hessian else QUASI_NEWTON
            rule = SmallGradient(ranges, ROUNDING, tol)
            if report:
                return interpreted(minimise)(
                    program, start, ranges, reporting(rule, report), memory, max_iter
                )
            return descend(program, start, ranges, rule, memory, max_iter)
        # EM is compiled only if even its longest run is brief, since Ctrl-C cannot stop compiled code.
        is_compiled = not report and program.work() * _M_STEP_EVALUATIONS * max_iter <= 10 * BRIEF_WORK
        x, left, iterations, trail, _ = (squarem if is_compiled else interpreted(squarem))(
            ReportingSteps(program, report) if report else program, start, ranges, tol, max_iter
        )
        return x, left, iterations, trail, program.evaluate(x)[0]

    def derivatives(self, x: Floats, directions: Floats) -> Derivatives:
        return _CountDerivatives(self.objective, self.pool, self.parameters, x, directions, data=self.data)


def program_problem(
    data: ObservedProgram,
    terms: Terms,
    prior_std: PriorStd,
    fixed: Fixed,
    estimator: str,
    tol: float,
    max_iter: int,
) -> ProgramProblem:
    domains = [Elements(data.features, data.feature_names, data.elements)]
    task = TaskData([0], lambda: [CountLikelihood(data)], NO_VECTOR)  # Only a mixture weighs its units.
    pool = Pool(domains, [task], data.n, ONE_KIND, () if terms is None else bind(terms, domains))
    parameters = read_parameters(
        pool, data.ranges, prior_std, fixed, [data.learned_table] if data.learned_table else ()
    )
    dimensions = None if data.exact else parameters.reported_size
    settings = checked_settings(estimator, tol, max_iter, prior_std, parameters, ROUNDING, dimensions)
    return ProgramProblem(pool, parameters, settings, data)


def _distribution(pool: Pool, data: ObservedProgram, tables: TableValues) -> Distribution:
    return Distribution(pool.reward(0, 0, tables), tables.get(data.learned_table, data.channel), data.layout)


@dataclass(eq=False)
class _CountDerivatives(Derivatives):
    """Along the weights' own directions, the symbols' scores have a closed form."""

    data: ObservedProgram = field(kw_only=True)

    def information(self) -> Floats:
        if self.parameters.others or self.parameters.terms:
            return super().information()
        data = self.data
        p, _ = self._at(self.x)
        ratios = data.frequencies / np.maximum(self._symbol_probabilities(self.x), 1e-300)
        posterior = p * multiply(data.channel, ratios)
        centred = self._centred(p)
        hidden = data.n * (centred * (p - posterior)) @ centred.T
        return np.asarray(self._products(data.frequencies) + hidden + self.prior_information())

    def outer_products(self, of: Literal["steps", "units"]) -> Floats:
        return self._products(self.data.frequencies)

    def flat_directions(self) -> Floats:
        return null_directions(self._products(self._symbol_probabilities(self.x)), self.parameters.n)

    def scores_along(self, along: Floats) -> tuple[Floats, Floats]:
        changes = self.jacobian(lambda: self._symbol_probabilities, along)
        seen = self.data.frequencies > 0
        return changes[:, seen] / self._symbol_probabilities(self.x)[
            seen
        ], self.data.n * self.data.frequencies[seen]

    def sample_weights(self) -> Floats:
        raise ValueError("groups needs trajectories, and counts do not say which observation came from whom")

    def _products(self, seen: Floats) -> Floats:
        """Sum the outer products of the symbols' scores."""
        p, channel = self._at(self.x)
        features = () if self.parameters.terms else self._centred(p)
        exact = [multiply_left(p * feature, channel, len(self.data.symbols)) for feature in features]
        others = np.eye(len(self.directions))[len(exact) :]
        scores = np.array([*exact, *self.jacobian(lambda: self._symbol_probabilities, others)])
        scores *= np.sqrt(self.data.n * seen) / np.maximum(self._symbol_probabilities(self.x), 1e-300)
        return scores @ scores.T

    def _at(self, x: Floats) -> tuple[Floats, Rows]:
        model = _distribution(self.pool, self.data, self.parameters.tables(x))
        assert model.channel is not None
        return model.probabilities(), model.channel

    def _symbol_probabilities(self, x: Floats) -> Floats:
        return multiply_left(*self._at(x), len(self.data.symbols))

    def _centred(self, p: Floats) -> Floats:
        """Return the (K, X) centred features of the weights that are learned, in standardised units."""
        centred = (self.data.features - p @ self.data.features) / self.data.ranges
        return np.ascontiguousarray(self.parameters.weights.coordinates(centred.T))
