"""Forecasting where a pedestrian will be, from noisy positions with gaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

import umaxent_bench as ub
from umaxent_bench.agents.grids import Grid
from umaxent_bench.kernels.types import Floats

from .contract import Problem


@dataclass(frozen=True, kw_only=True, eq=False)
class ForecastProblem(Problem):
    grid: Grid
    exits: Floats  # (E, 2)
    training: list[Floats]  # Each (steps, 2), with NaN for a gap; as are the next.
    held_out: list[Floats]
    noise: float  # The standard deviation of each coordinate.
    seen: int  # A forecast may use this many steps of a held-out track,
    ahead: int  # and is for this many steps after the last of them.
    discount: float


class Forecasts(NamedTuple):
    positions: list[Floats]  # For each held-out track, (steps, 2), given all of it.
    forecasts: Floats  # (N, 2)
    converged: bool = True
    iterations: int | None = None
    fit: ub.IRLFit | ub.MixtureFit | None = None


def _from_fit(problem: ForecastProblem, fit: ub.IRLFit | ub.MixtureFit) -> Forecasts:
    places = problem.grid.places
    numbers = range(len(problem.held_out))
    whole = fit.infer(problem.held_out)
    begun = fit.infer([track[: problem.seen] for track in problem.held_out])
    forecasts = np.array([begun.forecast(i, problem.ahead)[-1] @ places for i in numbers])
    return Forecasts(
        [whole.smoothed(i) @ places for i in numbers], forecasts, fit.converged, fit.iterations, fit
    )


def _sensor(problem: ForecastProblem) -> ub.Gaussian:
    return ub.Gaussian(problem.grid.places, problem.noise)


def _mdp(problem: ForecastProblem, *features: Floats, ends: ArrayLike | None = None) -> ub.MDP:
    """Each feature is (S, A). Where tracks begin is learned too, as a Gaussian blob."""
    area = problem.grid
    scaled = (area.places - area.places.mean(axis=0)) / (area.places.std(axis=0) + area.cell)
    terms = np.hstack([scaled, scaled**2])
    start = ub.Parametric(lambda x: softmax(terms @ x), np.zeros(4), prior_std=problem.prior_std)
    discount = problem.discount if ends is None else 1.0
    return area.mdp(np.stack(features, axis=2), horizon=None, discount=discount, start=start, terminal=ends)


def _gait(problem: ForecastProblem) -> tuple[Floats, Floats]:
    """Return the features for moving, and for moving diagonally."""
    axes_moved = np.tile((problem.grid.moves != 0).sum(axis=1), (problem.grid.n_states, 1))
    return (axes_moved > 0).astype(float), (axes_moved > 1).astype(float)


def _progress(problem: ForecastProblem, goal: Floats) -> Floats:
    """Return the (S, A) metres by which each move nears a goal."""
    distance = np.linalg.norm(problem.grid.places - goal, axis=1)
    return np.asarray(distance[:, None] - (problem.grid.transitions() @ distance).reshape(len(distance), -1))


def _fitted(
    problem: ForecastProblem,
    fit: Callable[..., ub.IRLFit | ub.MixtureFit],
    mdp: ub.MDP | list[ub.MDP],
    **options: object,
) -> Forecasts:
    return _from_fit(
        problem, fit(mdp, problem.training, _sensor(problem), prior_std=problem.prior_std, **options)
    )


def random_walk(problem: ForecastProblem, tol: float = 1e-4) -> Forecasts:
    return _fitted(problem, ub.fit_irl, _mdp(problem, *_gait(problem)), tol=tol)


def one_reward(problem: ForecastProblem, tol: float = 1e-4) -> Forecasts:
    """Everyone is drawn to each exit alike."""
    mdp = _mdp(problem, *_gait(problem), *(_progress(problem, goal) for goal in problem.exits))
    return _fitted(problem, ub.fit_irl, mdp, tol=tol)


def hidden_destination(problem: ForecastProblem, tol: float = 1e-4, reward: bool = True) -> Forecasts:
    """Each track heads for one exit, or lingers. All weigh progress towards their own exit alike.

    With no `reward`, every weight is held at 0, and the kinds differ only in where they begin.
    """
    moving, diagonal = _gait(problem)
    mdps = [_mdp(problem, moving, diagonal, _progress(problem, goal), 0 * moving) for goal in problem.exits]
    lingering = _mdp(problem, 0 * moving, 0 * moving, 0 * moving, moving)
    fixed = None if reward else dict.fromkeys(range(4), 0.0)
    # Fleeing the opposite exit is a rival solution, so start from a liking for progress.
    return _fitted(problem, ub.fit_mixture, [*mdps, lingering], tol=tol, init=[0, 0, 1, 0], fixed=fixed)


def planned_exit(problem: ForecastProblem, tol: float = 1e-4, max_iter: int = 300) -> Forecasts:
    """Each track plans until it ends, at the cell nearest to one exit; or lingers on its way to any.

    No feature tells of progress, so it must come from planning against the costs of time and of moving.
    """
    places = problem.grid.places
    moving, diagonal = _gait(problem)
    ends = [int(np.linalg.norm(places - goal, axis=1).argmin()) for goal in problem.exits]
    time, none = np.ones(moving.shape), np.zeros(moving.shape)
    mdps = [_mdp(problem, time, moving, diagonal, none, none, ends=[end]) for end in ends]
    lingering = _mdp(problem, none, none, none, time, moving, ends=sorted(set(ends)))
    return _fitted(
        problem, ub.fit_mixture, [*mdps, lingering], tol=tol, init=[-3, 0, 0, -1, -3], max_iter=max_iter
    )
