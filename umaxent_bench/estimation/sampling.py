"""Draws from a fit's posterior, by Hamiltonian Monte Carlo in units that make it nearly round."""

import warnings

import numpy as np

from umaxent_bench.kernels.types import Floats, Mask

from .chain import Energy, run_chain
from .hessian import Hessian, movable
from .problem import Problem
from .search import ConvergenceWarning, Training

_LEAST_EFFECTIVE = 0.05  # As a share of the draws.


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

    value_at = problem.value_function()

    def point(place: Floats) -> Floats:
        x: Floats = mode + to_x.dot(place[:kept])
        if len(of_terms):
            x[of_terms] += stds * place[kept:]
        return x

    def with_gradient(place: Floats) -> tuple[float, Floats]:
        value, gradient = objective.evaluate(point(place))
        in_place = gradient.dot(to_x)
        if len(of_terms):
            in_place = np.concatenate([in_place, stds * gradient[of_terms]])
        return parameters.n * value, parameters.n * in_place

    energy = Energy(lambda place: parameters.n * value_at(point(place)), with_gradient)
    rng = np.random.default_rng(seed)
    places = run_chain(energy, kept + len(of_terms), kept, n, rng) if kept else np.zeros((n, 0))
    if (effective := _effective_draws(places)) < _LEAST_EFFECTIVE * n:
        warnings.warn(
            f"the draws did not mix: {n:,} of them are worth about {effective:.0f} independent ones. Draw "
            "more, or narrow the priors",
            ConvergenceWarning,
            stacklevel=4,
        )
    drawn = mode[: reported.size] + places @ to_x[: reported.size].T
    return np.hstack([[block.reported(x) for x in drawn[:, part]] for block, part in reported.blocks.items()])


def _rough_stds(problem: Problem, mode: Floats, among: Mask) -> Floats:
    """Of the terms' coefficients."""
    parameters = problem.parameters
    hessian = Hessian(problem, problem.objective(), mode, among)
    left = [1 - hessian.rough_shares(block, parameters.blocks[block]) for block in parameters.terms]
    return np.concatenate(
        [block.scale * np.sqrt(own) for block, own in zip(parameters.terms, left, strict=True)]
    )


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
