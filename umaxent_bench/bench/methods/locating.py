"""Locating a walker from signal strengths, with no survey. Each returns (steps, 2) places for each walk."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

import umaxent_bench as ub
from umaxent_bench.agents.grids import Grid
from umaxent_bench.kernels.types import Floats

from .contract import Problem


@dataclass(frozen=True, kw_only=True, eq=False)
class LocatingProblem(Problem):
    grid: Grid
    receivers: Floats  # (D, 2)
    signals: list[Floats]  # For each walk, (steps, D) dBm, with NaN for a gap.
    discount: float
    guess: tuple[float, float, float]  # The signal at 1 m, the path-loss exponent, and the noise.


class Located(NamedTuple):
    places: list[Floats]
    converged: bool = True
    iterations: int | None = None
    bic: float | None = None


def strongest_receiver(problem: LocatingProblem) -> Located:
    """Where nothing is heard, stay at the last place."""
    places = []
    for walk in problem.signals:
        heard = np.flatnonzero(~np.isnan(walk).all(axis=1))
        latest = heard[np.maximum(np.searchsorted(heard, np.arange(len(walk)), side="right") - 1, 0)]
        places.append(problem.receivers[np.nanargmax(walk[latest], axis=1)])
    return Located(places)


def weighted_centroid(problem: LocatingProblem, decibels: float = 4.0, steps: float = 2.0) -> Located:
    """Average the receivers' places, each e times less for every `decibels` that it is weaker.

    The path is then smoothed by a Gaussian window of `steps`.
    """
    places = []
    for walk in problem.signals:
        pull = np.nan_to_num(np.exp((walk - np.nanmax(walk)) / decibels))
        shares = pull / np.maximum(pull.sum(axis=1, keepdims=True), 1e-300)
        smoothed = gaussian_filter1d(shares, steps, axis=0, mode="constant") + 1e-300
        places.append(smoothed @ problem.receivers / smoothed.sum(axis=1, keepdims=True))
    return Located(places)


def path_loss(
    problem: LocatingProblem, learn: bool = True, each: tuple[str, ...] = (), reward: bool = True
) -> Located:
    """A receiver at distance d reads  gain - 10 exponent log10 sqrt(d² + 1),  plus Gaussian noise.

    `each` names those of "gain", "exponent" and "noise" that every receiver has its own of. With no
    `reward`, the walker makes every move alike.
    """
    if unknown := set(each) - {"gain", "exponent", "noise"}:
        raise ValueError(f"each may name gain, exponent and noise, not {min(unknown)!r}")
    area, (gain, exponent, noise) = problem.grid, problem.guess
    gains, exponents, noises = (
        len(problem.receivers) if name in each else 1 for name in ("gain", "exponent", "noise")
    )
    fading = 5 * np.log10(((area.places[:, None] - problem.receivers) ** 2).sum(axis=2) + 1)
    sensor = ub.Gaussian(gain - exponent * fading, noise)
    if learn:
        guess, widths = np.repeat([[gain, exponent], [20.0, 1.0]], [gains, exponents], axis=1)
        sensor = ub.Gaussian(
            ub.Parametric(lambda x: x[:gains] - x[gains:] * fading, guess, prior_std=widths),
            ub.Parametric(np.exp, np.full(noises, np.log(noise)), prior_std=1.0),
        )
    axes_moved = (area.moves != 0).sum(axis=1)
    features = np.broadcast_to(
        np.column_stack([axes_moved > 0, axes_moved > 1]), (area.n_states, area.n_actions, 2)
    )
    mdp = area.mdp(features, horizon=None, discount=problem.discount)
    fixed = None if reward else {0: 0.0, 1: 0.0}
    fit = ub.fit_irl(mdp, problem.signals, sensor, prior_std=problem.prior_std, fixed=fixed)
    seen = fit.infer(problem.signals)
    return Located(
        [seen.smoothed(walk) @ area.places for walk in range(len(seen))],
        fit.converged,
        fit.iterations,
        fit.bic,
    )
