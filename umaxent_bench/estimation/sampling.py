"""Draws from a fit's posterior, by Hamiltonian Monte Carlo in units that make it nearly round."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats, Mask

from .hessian import Hessian, movable
from .problem import Problem
from .search import ConvergenceWarning, Training

_ACCEPTANCE = 0.85
_MOST_LEAPS = 64
_LEAST_EFFECTIVE = 0.05  # As a share of the draws.


class _State(NamedTuple):
    place: Floats
    energy: float  # Minus the log posterior.
    gradient: Floats


def posterior_draws(training: Training, directions: Floats, information: Floats, n: int, seed: int) -> Floats:
    """Return (n, parameters) draws, as users know the parameters.

    `information` is along `directions`, at the mode. The chain moves the terms too, but does not keep them.
    """
    problem, mode, *_ = training
    parameters = problem.parameters
    objective = problem.objective()
    sizes, mixes = np.linalg.eigh((information + information.T) / 2)
    if not sizes.min(initial=1.0) > 0:
        raise ValueError("there are no draws, since the fit is not at a peak of the posterior; set prior_std")
    to_x = directions.T @ (mixes / np.sqrt(sizes))
    kept = len(directions)
    reported = parameters.without_terms()
    among = movable(problem, mode)
    of_terms = reported.size + np.flatnonzero(among[reported.size :])
    stds = _rough_stds(problem, mode, among)[of_terms - reported.size] if len(of_terms) else np.empty(0)

    def at(place: Floats) -> _State:
        x = mode + to_x @ place[:kept]
        x[of_terms] += stds * place[kept:]
        value, gradient = objective.evaluate(x)
        in_place = np.concatenate([gradient @ to_x, stds * gradient[of_terms]])
        return _State(place, parameters.n * value, parameters.n * in_place)

    rng = np.random.default_rng(seed)
    places = _chain(at, kept + len(of_terms), kept, n, rng) if kept else np.zeros((n, 0))
    if (effective := _effective_draws(places)) < _LEAST_EFFECTIVE * n:
        warnings.warn(
            f"the draws did not mix: {n:,} of them are worth about {effective:.0f} independent ones. Draw "
            "more, or narrow the priors",
            ConvergenceWarning,
            stacklevel=4,
        )
    blocks = reported.blocks.items()
    return np.array(
        [
            np.concatenate([block.reported(x[part]) for block, part in blocks])
            for x in mode[: reported.size] + places @ to_x[: reported.size].T
        ]
    )


def _rough_stds(problem: Problem, mode: Floats, among: Mask) -> Floats:
    """Of the terms' coefficients."""
    parameters = problem.parameters
    hessian = Hessian(problem, problem.objective(), mode, among)
    left = [1 - hessian.rough_shares(block, parameters.blocks[block]) for block in parameters.terms]
    return np.concatenate(
        [block.scale * np.sqrt(own) for block, own in zip(parameters.terms, left, strict=True)]
    )


def _chain(at: Callable[[Floats], _State], size: int, kept: int, n: int, rng: np.random.Generator) -> Floats:
    """Warm up, which tunes the step, and then draw the first `kept` coordinates."""
    warm_up = min(max(n // 2, 40), 500)
    step = size**-0.25
    state = at(np.zeros(size))
    places = np.empty((n, kept))
    for number in range(-warm_up, n):
        # A quarter turn of a round posterior forgets where it began. Varying it avoids resonance.
        duration = math.pi / 2 * rng.uniform(0.7, 1.3)
        leaps = min(math.ceil(duration / step), _MOST_LEAPS)
        proposal, probability = _leapfrog(
            at, state, rng.normal(size=size), min(step, duration / leaps), leaps
        )
        state = proposal if rng.random() < probability else state
        if number < 0:
            step = min(
                step * math.exp(2 * (probability - _ACCEPTANCE) / math.sqrt(number + warm_up + 4)), 1.5
            )
        else:
            places[number] = state.place[:kept]
    return places


def _leapfrog(
    at: Callable[[Floats], _State], start: _State, momentum: Floats, step: float, leaps: int
) -> tuple[_State, float]:
    """Return where the path ends, and the chance of accepting that."""
    state = start
    before = start.energy + momentum @ momentum / 2
    for _ in range(leaps):
        momentum = momentum - step / 2 * state.gradient
        state = at(state.place + step * momentum)
        if not state.energy < before + 1e3:  # The model does not exist here, or the path has diverged.
            return start, 0.0
        momentum = momentum - step / 2 * state.gradient
    return state, math.exp(min(float(before - state.energy - momentum @ momentum / 2), 0.0))


def _effective_draws(places: Floats) -> float:
    """Return the least over the coordinates, by Geyer's (1992) initial positive sequence."""
    n = len(places)
    centred = places - places.mean(axis=0)
    if n < 4 or not places.size:
        return n
    if not np.ptp(places, axis=0).all():
        return 1.0
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * n, axis=0)) ** 2, axis=0)[: n - n % 2]
    pairs = (covariances[::2] + covariances[1::2]) / covariances[0]
    lag = 2 * (pairs * np.cumprod(pairs > 0, axis=0)).sum(axis=0) - 1
    return float(n / max(lag.max(), 1.0))
