"""A second start, for a likelihood that may have a higher peak than the one that the search found.

Candidates for the weights are screened cheaply, and the whole problem is solved again only from one that
looks likely to lead somewhere better. A fit of one kind screens them on a subsample of its data. A mixture
tries each in place of its smallest kind, which is the vertex exchange of Böhning (1985).
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError, read_only
from umaxent_bench.kernels.types import Floats

from ..model.kinds import log_shares, mixed
from ..parameters.blocks import Weights
from ..problem import Problem, Report
from .solutions import Solution, solve_from
from .strategy import quasi_newton, solve

_MOST_WEIGHTS = 30  # Among more, a few random candidates cannot find another peak.
_CANDIDATES = 24
_WIDEST = 10.0  # In standardised units. It bounds the candidates' size where the prior does not.
_SAME_DIRECTION = 0.7  # A cosine.
# The tolerance is divided by √n, as is the noise in a mean gradient.
_ROUGH_TOL, _ROUGH_EVALUATIONS = 0.2, 30
# A peak that is lower than the known one by this many nats on the subsample is not tried on all the data.
_MOST_DEFICIT = 3.0
# These are the rounds of EM for the shares, and the nats that an exchange must gain.
_SHARE_ROUNDS, _LEAST_GAIN = 10, 1.0


class _Effort(NamedTuple):
    tracks: int  # In the subsample.
    solves: int  # On the subsample.
    trail: float  # Nats by which a candidate may trail the known peak on the subsample, and still be tried.


# On a small map a thorough search takes milliseconds, which goes unnoticed in a small fit and is little
# beside a fit to many tracks. Between the two, a brief one keeps it under 30% of the fit's time. On a large
# map a thorough one would take thirty times as long as the fit.
_THOROUGH, _BRIEF = _Effort(128, 5, math.inf), _Effort(32, 3, 3.0)
_BRIEF_FROM, _BRIEF_BELOW = 1000, 6000  # Tracks.
_LARGE_MAP = 10**5  # Steps times states times actions.


def on_the_best_peak(problem: Problem, solution: Solution, report: Report | None) -> Solution:
    """Return a solution on a higher peak if one is found, and otherwise this one."""
    kinds = problem.pool.kinds
    size = problem.parameters.weights.size // (kinds.number if kinds.own_weights else 1)
    if not (solution.converged and problem.maximises_likelihood and 0 < size <= _MOST_WEIGHTS):
        return solution
    if kinds.number == 1:
        starts = _from_a_subsample(problem, solution)
    elif kinds.own_weights and not kinds.learned_switches:
        starts = _by_exchanging_a_kind(problem, solution)
    else:
        return solution
    n, settings = problem.parameters.n, problem.settings
    for start in starts:
        x, _, _, _, value = solve(problem, start, _ROUGH_TOL / math.sqrt(n), settings.max_iter)
        if value < solution.value - settings.tol:
            other = solve_from(problem, x, report)
            if other.converged:
                solution = other._replace(iterations=solution.iterations + other.iterations)
    return solution


@cache
def _directions(size: int) -> Floats:
    """Return unit vectors that are spread evenly: each is the farthest of many from those before it."""
    if size == 1:
        return np.array([[1.0], [-1.0]])
    many = np.random.default_rng(0).normal(size=(8 * _CANDIDATES, size))
    many /= np.linalg.norm(many, axis=1, keepdims=True)
    chosen = [0]
    while len(chosen) < min(_CANDIDATES, 8 * size):
        chosen.append(int((many @ many[chosen].T).max(axis=1).argmin()))
    return np.asarray(read_only(many[chosen]))


def _candidates(weights: Weights, directions: Floats) -> Floats:
    """Return a row along each direction, a little smaller than a typical draw from the prior."""
    size = directions.shape[1]
    stds = np.maximum(weights.precision, (weights.ranges / _WIDEST) ** 2)[:size] ** -0.5
    return np.asarray(directions * (0.8 * math.sqrt(size) * stds))


def _from_a_subsample(problem: Problem, solution: Solution) -> Iterator[Floats]:
    """Solve on a subsample from the best few candidates, and yield each new peak that may be the highest."""
    is_large = any(task.cells > _LARGE_MAP for task in problem.pool.tasks)
    effort = _BRIEF if is_large or _BRIEF_FROM <= problem.parameters.n < _BRIEF_BELOW else _THOROUGH
    small = problem.subsample(effort.tracks, solution.x)
    if small is None:
        return
    size, count = small.parameters.size, small.pool.n
    objective = small.objective()
    value_at = small.value_function()
    directions = _directions(size)
    candidates = _candidates(small.parameters.weights, directions)
    own_value = value_at(solution.x[:size])
    peaks = [(solution.x[:size], own_value)]
    values = np.array([value_at(one) for one in candidates])
    values[count * (values - own_value) > effort.trail] = math.inf
    own = solution.x[:size] / np.abs(candidates).max(axis=0)
    # These would lead back to the known peak.
    values[directions @ own > _SAME_DIRECTION * np.linalg.norm(own)] = math.inf
    for number in _best_apart(values, directions, effort.solves):
        weights, _, _, _, value = quasi_newton(
            small, objective, candidates[number], _ROUGH_TOL / math.sqrt(count), _ROUGH_EVALUATIONS, None
        )
        gain = count * (own_value - value)
        if not gain > -_MOST_DEFICIT:
            continue
        # A subsample's own peak gains about half a nat for each weight, and loses as much on all the data.
        if gain < 2 * size and any(_is_convex_between(value_at, (weights, value), peak) for peak in peaks):
            continue
        peaks.append((weights, value))
        start = np.concatenate([weights, solution.x[size:]])
        if count * (problem.value_function()(start) - solution.value) < size:
            yield start


def _best_apart(values: Floats, directions: Floats, count: int) -> list[int]:
    """Return the numbers of the best feasible candidates, no two of which point the same way."""
    chosen = list[int]()
    left = values.copy()
    while len(chosen) < count and left.min() < math.inf:
        chosen.append(int(left.argmin()))
        left[directions @ directions[chosen[-1]] > _SAME_DIRECTION] = math.inf
    return chosen


def _is_convex_between(
    value_at: Callable[[Floats], float], far: tuple[Floats, float], near: tuple[Floats, float]
) -> bool:
    """Each end is a point and its value. Two peaks have a ridge between them, which rises above the chord."""
    return all(
        value_at(near[0] + share * (far[0] - near[0])) <= near[1] + share * (far[1] - near[1]) + 1e-9
        for share in (0.4, 0.15, 0.7)
    )


def _by_exchanging_a_kind(problem: Problem, solution: Solution) -> Iterator[Floats]:
    """Yield a start in which a candidate replaces the smallest kind, if that alone explains the data better.

    A mixture's usual mistake is to split on the wrong side of the main kind, so the smallest kind's mirror
    image is a candidate too.
    """
    parameters, pool = problem.parameters, problem.pool
    shares = pool.kinds.shares(parameters.tables(solution.x)).values
    weights = solution.x[: parameters.weights.size].reshape(len(shares), -1)
    smallest = int(shares.argmin())
    mean = shares @ weights
    away = weights[smallest] - mean
    near_the_mean = [mean - away, mean - away / 2, mean - away / 4, mean / 2, mean * 2]
    directions = _directions(len(mean))
    candidates = np.vstack([near_the_mean, _candidates(parameters.weights, directions)])
    starts = np.tile(solution.x, (len(candidates), 1))
    starts[:, smallest * len(mean) : (smallest + 1) * len(mean)] = candidates

    own = [(kind, solution.x) for kind in range(len(shares))]
    logs = _unit_logs(problem, own + [(smallest, start) for start in starts])
    counts = np.concatenate([task.sample_weights for task in pool.tasks])
    logs, counts = logs[:, counts > 0], counts[counts > 0]
    of_kinds = logs[: len(shares)].copy()
    best = float(counts @ mixed(of_kinds + log_shares(shares)[:, None])[0]) + _LEAST_GAIN
    best_start = None
    for start, of_candidate in zip(starts, logs[len(shares) :], strict=True):
        of_kinds[smallest] = of_candidate
        new_shares, total = _best_shares(of_kinds, counts)
        total -= parameters.n * (parameters.penalty(start) - parameters.penalty(solution.x))
        if total > best:
            block = parameters.others[-1]
            start[parameters.blocks[block]] = block.coordinates(new_shares)
            best, best_start = total, start
    if best_start is not None:
        yield best_start


def _unit_logs(problem: Problem, trials: list[tuple[int, Floats]]) -> Floats:
    """Return each unit's log-likelihood under each kind at each point, or -inf where that is not feasible."""
    points = [(kind, problem.parameters.tables(x)) for kind, x in trials]
    of_tasks = []
    for task in problem.pool.tasks:
        likelihoods = task.likelihoods()
        logs = np.full((len(points), len(task.sample_weights)), -np.inf)
        for row, (kind, tables) in zip(logs, points, strict=True):
            try:
                problem.pool.set_reward(task, kind, likelihoods[kind], tables)
                row[:] = likelihoods[kind].log_likelihoods().own
            except OutOfRangeError:
                continue
        of_tasks.append(logs)
    return np.hstack(of_tasks)


def _best_shares(logs: Floats, counts: Floats) -> tuple[Floats, float]:
    """Fit the shares of these (kinds, units) log-likelihoods by EM, and also return the total."""
    peak = logs.max(axis=0)
    if not np.isfinite(peak).all():
        return np.full(len(logs), 1 / len(logs)), -math.inf
    likelihoods = np.exp(logs - peak)
    shares = np.full(len(logs), 1 / len(logs))
    for _ in range(_SHARE_ROUNDS):
        shares = shares * (likelihoods @ (counts / (shares @ likelihoods))) / counts.sum()
    return shares, float(counts @ (np.log(shares @ likelihoods) + peak))
