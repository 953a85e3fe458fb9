"""Draws from a fit's posterior, by Hamiltonian Monte Carlo in units that make it nearly round.

The parameters are whitened by the Hessian at the fit, which then serves as the mass matrix (Neal, 2011).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..hessian import Hessian, movable
from ..parameters.table_blocks import Logits
from ..parameters.vector import Parameters
from ..problem import Problem
from ..search.driver import Training
from ..search.solutions import solve_from
from .hamiltonian import Energy, run_chain
from .redraws import redraws_of


class Draws(NamedTuple):
    values: Floats  # (n, parameters), as users know the parameters.
    effective: float  # How many independent draws they are worth.


def for_sampling(training: Training) -> Training:
    """Return the problem whose objective is the posterior's density in the coordinates, at its peak.

    A mixture's shares are uniform a priori. That adds nothing to a fit, but in their logits it is one
    imagined unit of each kind.
    """
    problem, x, tables, terms = training
    parameters = problem.parameters
    if (kinds := problem.pool.kinds.number) > 1:
        *others, shares = parameters.others
        assert isinstance(shares, Logits)
        x, part = x.copy(), parameters.blocks[shares]
        x[part] = shares.coordinates((parameters.n * shares.reported(x[part]) + 1) / (parameters.n + kinds))
        others.append(shares.with_strength(kinds))
        parameters = Parameters(parameters.weights, others, parameters.n, parameters.terms)
        x = solve_from(replace(problem, parameters=parameters), x).x
        tables = parameters.tables(x)
    return Training(replace(problem, parameters=parameters), x, tables, terms)


def posterior_draws(
    training: Training, free: Integers, directions: Floats, information: Floats, n: int, seed: int
) -> Draws:
    """Draw from the posterior of a `training` that `for_sampling` has prepared.

    `information` is at the mode, along `directions`, of which there is one for each of the `free`
    coordinates. The chain moves the terms too, but does not keep them.
    """
    problem, mode, *_ = training
    parameters = problem.parameters
    objective = problem.objective()
    sizes, mixes = np.linalg.eigh((information + information.T) / 2)
    if parameters.has_prior()[free].all():  # The posterior is then proper, and any units will serve.
        sizes = np.abs(sizes)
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
    size = kept + len(of_terms)
    precisions = np.concatenate([block.gaussian_precision for block in reported.blocks])[free]
    redraws = redraws_of(precisions, parameters.ranges[free], mode[free], to_x[free], size)
    places = run_chain(energy, size, kept, n, rng, redraws) if kept else np.zeros((n, 0))
    drawn = mode[: reported.size] + places @ to_x[: reported.size].T
    values = np.hstack(
        [[block.reported(x) for x in drawn[:, part]] for block, part in reported.blocks.items()]
    )
    return Draws(values, _effective_draws(places))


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
