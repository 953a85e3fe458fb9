"""The rounds around a search for route preferences, each of which solves a better problem than the last.

They add a barrier if the search meets the feasibility boundary, learn the share of strays, and match the
fixes again.
"""

from dataclasses import replace

from umaxent_bench.estimation.search.peaks import on_the_best_peak
from umaxent_bench.estimation.search.solutions import Descending, Solution
from umaxent_bench.estimation.search.strategy import FIRST_BURST

from ..gps.losses import refuse_a_broken_map
from .barriers import LEAST_NATS, MARGIN, LoopBarrier
from .gps_likelihood import SeenFixes
from .gps_problem import GPSProblem
from .problem import RouteProblem

# This caps a trip's share of the first barrier. It is about the log-likelihood of a route without its fixes.
_NATS_A_TRIP = 10.0
_LEAST_GAIN, _LEAST_GAIN_A_TRIP = 0.1, 1e-4  # In nats.
# This share of the priors' penalty lets each effective parameter move by a tenth of its standard error.
_LEAST_SHARE = 0.01
# Before the terms join, this many times the usual gain counts as settled, since they will move the weights
# again.
_BEFORE_THE_TERMS = 20.0
_FASTEST_SHRINKING = 0.2  # On Porto and in synthetic towns, no round gained more than this share of the last.
_SETTLED_STRAYS = 1e-4  # Nats.
_MOST_ROUNDS, _ROUNDS_BEFORE_SWINGING = 30, 8


def settle_routes(descent: Descending) -> None:
    """For exact routes: solve again until the share of strays, if there are any, stops moving the weights."""
    keep_feasible(descent)
    if not _problem(descent).has_strays:
        return
    if _problem(descent).data.strays is None:
        _add_strays(descent)
    for _ in range(_MOST_ROUNDS):
        if _gain_from(descent, _with_strays_learned(descent)) < _SETTLED_STRAYS:
            keep_feasible(descent)
            return
        keep_feasible(descent)
    descent.give_up(f"the share of strays was still changing after {_MOST_ROUNDS} rounds")


def match_until_settled(descent: Descending) -> None:
    """Solve again until new lattices, built at the solution, give the search nothing more to gain.

    The gains shrink about geometrically, so the last two predict the next, which is often not worth a round.
    With few trips, one route that enters and leaves the lattices can make the weights swing for ever. So in
    later rounds a swing of less than their standard error, which gains half a nat for each, is settled too.
    """
    gain = 0.0
    for number in range(_MOST_ROUNDS):
        keep_feasible(descent)
        if _problem(descent).has_strays and _problem(descent).data.strays is None:
            _add_strays(descent)
        problem = descent.problem
        assert isinstance(problem, GPSProblem)
        parameters = problem.parameters
        problem = problem.matched_again(descent.solution.x)
        refuse_a_broken_map([part.lattices for part in problem.data.parts if isinstance(part, SeenFixes)])
        earlier_gain, gain = gain, _gain_from(descent, problem)
        shrinking = max(gain / earlier_gain, _FASTEST_SHRINKING) if earlier_gain > max(gain, 0) else 1.0
        is_whole = len(parameters.terms) == len(problem.pool.terms)  # No term is still to join.
        least = _LEAST_GAIN + parameters.n * (
            _LEAST_GAIN_A_TRIP + _LEAST_SHARE * abs(parameters.penalty(descent.solution.x))
        )
        least += parameters.weights.size / 2 * (number >= _ROUNDS_BEFORE_SWINGING)
        if gain * shrinking < least * (1 if is_whole else _BEFORE_THE_TERMS):
            if is_whole:
                descent.resume(replace(problem, is_settled=True))
            keep_feasible(descent)
            return
    descent.give_up(f"the routes that match its fixes were still changing after {_MOST_ROUNDS} rounds")


def _problem(descent: Descending) -> RouteProblem:
    assert isinstance(descent.problem, RouteProblem)
    return descent.problem


def _gain_from(descent: Descending, problem: RouteProblem) -> float:
    """Move on to this problem, and return the nats that solving it gained."""
    before = problem.objective().evaluate(descent.solution.x)[0]
    descent.spend()
    descent.resume(problem)
    return problem.parameters.n * (before - descent.solution.value)


def _with_strays_learned(descent: Descending) -> RouteProblem:
    problem = _problem(descent)
    tables = problem.parameters.tables(descent.solution.x)
    return problem.with_strays_learned(problem.likelihoods_at(tables), tables)


def _add_strays(descent: Descending) -> None:
    """Until now a kind may have been spent on the strays, so a mixture gets a second start."""
    descent.resume(problem := _with_strays_learned(descent))
    descent.accept(problem, on_the_best_peak(problem, descent.solution, None))
    keep_feasible(descent)


def keep_feasible(descent: Descending) -> None:
    """If the search met the feasibility boundary, go on behind a barrier, which is thinned in stages."""
    problem = _problem(descent)
    if problem.settings.max_iter <= FIRST_BURST or _is_inside(problem, descent.solution):
        return
    if problem.data.barrier is MARGIN:
        barrier = LoopBarrier.against(problem.parameters.n * min(abs(descent.solution.value), _NATS_A_TRIP))
        descent.resume(problem.changed(barrier))
        while barrier.nats > LEAST_NATS:
            barrier = LoopBarrier(barrier.nats / 10)
            descent.resume(problem.changed(barrier))
    plain = problem.changed(MARGIN)
    solution = descent.attempt(plain)
    if _is_inside(plain, solution):  # The solution lies inside after all, so it needs no barrier.
        descent.accept(plain, solution)


def _is_inside(problem: RouteProblem, solution: Solution) -> bool:
    return solution.converged and problem.is_inside(problem.parameters.tables(solution.x))
