"""Minimise from several starts, warn of a solution that cannot be trusted, and freeze the best."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.progress import fit_progress
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import reach

from ..model.switches import OFFSETS
from ..model.unknown import TableValues
from ..parameters.table_blocks import Function
from ..problem import Callback, Problem, Report, roughly
from ..record import Record
from ..terms.contract import is_auto
from ..terms.fitted import FittedTerms, fitted_term
from .evidence import NO_EVIDENCE, MarginalLikelihood, Scales
from .peaks import on_the_best_peak
from .scales import choose_scales
from .solutions import Descending, Solution, numbering, refuse_if_infinite, solve_from
from .strategy import solve

# Looks at a solution, and goes on to solve better problems if its objective was only an approximation.
Check = Callable[[Descending], None]


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance, or the data do not bound its parameters.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=ub.ConvergenceWarning):
    ...     ub.fit_maxent([[0], [1]], [3, 7], prior_std=1, max_iter=1).converged
    False
    """


class Training(NamedTuple):
    """What the diagnostics need, beside the fitted model."""

    problem: Problem
    x: Floats
    tables: TableValues
    terms: FittedTerms


class Start(NamedTuple):
    x: Floats
    scales: Scales | None = None  # The scales of those terms for which `x` has coefficients.


def search(
    problem: Problem,
    start: Start | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callback | None = None,
    check: Check | None = None,
) -> tuple[Record, Any, Training]:
    """Solve from `start` and from `restarts` random points. Return the arguments of a `Fit`.

    Terms join once the rest is fitted, unless the start has them, so that they take up only what is left.
    """
    restarts = arrays.whole_number("restarts", restarts, 0)
    limits.check("restarts", restarts, limits.RESTARTS)
    seed = arrays.whole_number("seed", seed, 0)
    with nullcontext(callback) if callback or problem.is_brief() else fit_progress() as watch:
        descent, evidence = _descend(problem, start, restarts, seed, watch and numbering(watch), check)
    problem = descent.problem
    solution = descent.solution
    if problem.parameters.weights.tilt is not None:  # It served only to find the weights.
        problem = replace(problem, parameters=problem.parameters.with_tilt(None))
    x = in_order_of_share(problem, solution.x) if problem.pool.kinds.own_weights else solution.x
    tables = problem.parameters.tables(x)
    if trouble := problem.warning(tables, solution.converged) or _trouble(descent):
        warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
    record = _record(descent, x, evidence)
    return record, problem.model(tables, record.terms), Training(problem, x, tables, record.terms)


def _descend(
    problem: Problem,
    start: Start | None,
    restarts: int,
    seed: int,
    report: Report | None,
    check: Check | None,
) -> tuple[Descending, MarginalLikelihood]:
    whole = problem.parameters
    if start and start.scales:
        chosen = {term: scale for term, scale in start.scales.items() if is_auto(term.prior_std)}
        problem = roughly(replace(problem, parameters=whole.with_scales(chosen)))
    elif whole.terms:
        problem = replace(problem, parameters=whole.without_terms())
    x = _first_point(problem, seed) if start is None else start.x[: problem.parameters.size]
    solution = solve_from(problem, x, report)
    if not solution.converged:
        refuse_if_infinite(problem, solution)
    if start is None:  # A user's own start may be meant for a particular peak.
        solution = on_the_best_peak(problem, solution, report)
    descent = Descending(problem, _best_of_restarts(problem, solution, restarts, seed, report), report)
    if check:
        check(descent)
    evidence = NO_EVIDENCE
    if whole.terms or is_auto(problem.settings.prior_std):

        def refit(problem: Problem, start: Floats | None = None) -> None:
            descent.resume(problem, start)
            if check and not (problem.settings.is_rough and descent.solution.converged):
                check(descent)

        if len(descent.solution.x) < whole.size:
            problem = replace(descent.problem, parameters=whole)
            refit(roughly(problem), np.pad(descent.solution.x, (0, whole.size - len(x))))
        evidence = choose_scales(descent, refit)
    return descent, evidence


def _first_point(problem: Problem, seed: int) -> Floats:
    """Equal weights for every kind are a stationary point, so kinds start apart."""
    x = problem.improved_start(np.zeros(problem.parameters.size))
    kinds = problem.pool.kinds
    if kinds.own_weights and kinds.number > 1:
        weights = problem.parameters.weights
        apart = np.random.default_rng(seed).normal(size=(kinds.number, weights.size // kinds.number))
        x[: weights.size] += 0.1 * (apart - apart.mean(axis=0)).ravel() / weights.ranges
    return x


def in_order_of_share(problem: Problem, x: Floats) -> Floats:
    """Kinds with weights of their own mean the same in any order, so a fit shows the largest first."""
    kinds = problem.pool.kinds
    if not kinds.own_weights:
        return x
    parameters = problem.parameters
    shares = parameters.others[-1]
    order = np.argsort(-x[parameters.blocks[shares]], kind="stable")
    x = x.copy()
    for block in (parameters.weights, shares, *(own for own in parameters.terms if own.term.per_kind)):
        part = parameters.blocks[block]
        x[part] = x[part].reshape(kinds.number, block.size // kinds.number)[order].ravel()
    if switches := kinds.learned_switches:
        places = {block.name: part for block, part in parameters.blocks.items()}
        usual = places[switches.usual.name]
        x[usual] = x[usual].reshape(kinds.number, kinds.number)[order][:, order].ravel()
        if switches.n_states:
            x[places[OFFSETS]] = switches.reordered(x[places[OFFSETS]], order)
    return x


def _best_of_restarts(
    problem: Problem, best: Solution, restarts: int, seed: int, report: Report | None
) -> Solution:
    if restarts:
        rng = np.random.default_rng(seed)
        for _ in range(restarts):
            other = solve_from(problem, problem.improved_start(problem.parameters.scattered(rng)), report)
            # A tie, to within what the tolerance leaves open, goes to the earlier start.
            if (not other.converged, other.value + problem.settings.tol / 10) < (
                not best.converged,
                best.value,
            ):
                best = other
    return best


def _record(descent: Descending, x: Floats, evidence: MarginalLikelihood) -> Record:
    problem = descent.problem
    parameters = problem.parameters
    weights = parameters.weights
    names: list[Iterable[Hashable]] = [weights.names()]
    n_free: float = weights.n_free
    learned = {}
    parametric = []
    for block in parameters.others:
        learned[block.name] = block.reported(x[parameters.blocks[block]])
        names.append(block.names())
        n_free += block.n_free
        if isinstance(block, Function):
            parametric.append(block.name)
    terms = {}
    for own in parameters.terms:
        term = own.term
        effective = float(evidence.effective[evidence.keys.index(term)]) if term in evidence.keys else 0.0
        scale = float(f"{own.scale:.15g}") if is_auto(term.prior_std) else float(term.prior_std)
        terms[term.name] = fitted_term(term, x[parameters.blocks[own]], scale, effective)
        n_free += effective
    values = weights.reported(x[: weights.size] if learned or terms else x)
    kinds = problem.pool.kinds
    prior_std = problem.settings.prior_std
    if isinstance(prior_std, str):
        prior_std = weights.scale if weights.size else None
    return Record(
        arrays.read_only(values.reshape(kinds.number, -1) if kinds.own_weights else values),
        descent.solution.converged,
        descent.iterations,
        descent.solution.residual,
        problem.log_likelihood(descent.solution.x, descent.solution.value),
        prior_std,
        n_free,
        parameters.n,
        names,
        () if weights.fixed is None else np.flatnonzero(~np.isnan(weights.fixed)).tolist(),
        learned,
        parametric,
        None,
        terms,
    )


def _trouble(descent: Descending) -> str | None:
    if descent.why_given_up:
        return f"the fit did not converge: {descent.why_given_up}"
    problem, solution = descent.problem, descent.solution
    parameters, settings = problem.parameters, problem.settings
    lacks_prior = not isinstance(settings.prior_std, (float, int)) and not parameters.weights.precision.all()
    if not solution.converged:
        tol, max_iter = settings.tol, settings.max_iter
        advice = "raise max_iter" if solution.iterations >= max_iter else "rescale the features, or raise tol"
        advice += ", or set prior_std" if lacks_prior else ""
        if solution.iterations < max_iter and parameters.calls_a_function:
            advice += ". A Parametric may have met the edge of its range: let it take a log or a logit"
        return (
            f"the fit did not converge: its residual is {solution.residual:.3g} after {solution.iterations} "
            f"iterations, and tol is {tol:g}; {advice}"
        )
    if lacks_prior and _is_unbounded(problem, solution):
        return "the data do not bound the weights: the fit keeps improving as they grow. Set prior_std"
    return None


def _is_unbounded(problem: Problem, solution: Solution) -> bool:
    """Near a finite solution, asking for more accuracy barely moves the weights. Here it does."""
    if solution.residual < 1e-13:
        return False
    size, ranges = problem.parameters.weights.size, problem.parameters.ranges
    weights = solution.x[:size]
    further = solve(problem, solution.x, solution.residual * 1e-3, 50)[0][:size]
    return reach(further - weights, ranges) > 1 and reach(further, ranges) > max(reach(weights, ranges), 8)


def rival_solutions(problem: Problem, x: Floats, restarts: int, seed: int) -> Iterator[Document]:
    """Solve again from `x`, then from random points, and number the solutions."""
    parameters = problem.parameters
    objective = problem.objective()
    rng = np.random.default_rng(seed)

    def same(left: Floats, right: Floats) -> bool:
        if reach(left - right, parameters.ranges) < 0.05:
            return True
        # Two points in one flat valley are one solution, but mirror images have a ridge between them.
        values = [objective.evaluate(point)[0] for point in (left, (left + right) / 2, right)]
        return max(values) - min(values) < 100 * problem.settings.tol

    distinct: list[Floats] = []
    for number in range(restarts + 1):
        solution = solve_from(problem, problem.improved_start(parameters.scattered(rng)) if number else x)
        which = None
        point = in_order_of_share(problem, solution.x)
        if solution.converged:
            which = next((i for i, known in enumerate(distinct) if same(known, point)), len(distinct))
            if which == len(distinct):
                distinct.append(point)
        yield {
            "solution": which,
            "converged": solution.converged,
            "objective": -parameters.n * solution.value,
            "log_likelihood": problem.log_likelihood(point, solution.value),
            "weights": parameters.weights.reported(point[: parameters.weights.size]),
        }
