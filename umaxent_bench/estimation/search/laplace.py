"""The correction that makes a fit with terms maximise the marginal posterior of its weights.

The joint mode of the weights and of many weakly determined effects gives biased weights. Integrating the
effects out by Laplace's method adds ½ log det H to the negative log posterior, where H is its Hessian in the
effects. This module finds the gradient of that addition from second differences of the objective's gradient.
Mixed-model software maximises the same function (Kristensen and others, 2016, "TMB: automatic
differentiation and Laplace approximation"). docs/maths.md has the formulas.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats, Mask
from umaxent_bench.kernels.vectors import reach

from ..hessian import Hessian

_STEP = 1e-3  # A finite difference moves no coordinate by more than this, in standardised units.
_MOST_EXACT, _RANDOM_DIRECTIONS = 12, 4  # With more effects than the first, the trace is estimated.
_SOLVE_ERROR, _MOST_PRODUCTS = 1e-3, 50


class Correction(NamedTuple):
    """Each array has an entry for every coordinate of the fit."""

    tilt: Floats  # The gradient of ½ log det H in the other parameters, as the effects follow them.
    shift: Floats  # The effects' posterior mean less their mode, given the other parameters.


def by_dense_hessian(hessian: Hessian, effects: Mask, root: Floats, across: Floats) -> Correction | None:
    """`root @ root.T` is the effects' covariance, and `across` the (coordinates, effects) part of H."""
    size = len(root)
    mixes = np.eye(size)
    if size > _MOST_EXACT:
        mixes = np.random.default_rng(0).choice([-1.0, 1.0], (_RANDOM_DIRECTIONS, size))
        mixes /= np.sqrt(_RANDOM_DIRECTIONS)
    directions = np.zeros((len(mixes), len(effects)))
    directions[:, effects] = mixes @ root.T
    gradient = _log_det_gradient(hessian, ((direction, direction) for direction in directions))
    if gradient is None:
        return None
    shift = np.zeros(len(effects))
    shift[effects] = -root @ (root.T @ gradient[effects])
    return Correction(gradient + across @ shift[effects], shift)


def by_probes(
    hessian: Hessian, effects: Mask, pairs: Iterable[tuple[Floats, Floats]], earlier: Correction | None
) -> Correction | None:
    """The outer products of the `pairs` must add up, in expectation, to the effects' covariance."""
    gradient = _log_det_gradient(hessian, pairs)
    if gradient is None:
        return None
    solved = hessian.solve(
        gradient,
        None if earlier is None else -earlier.shift,
        lambda reached, lately: lately < _SOLVE_ERROR * reached,
        _MOST_PRODUCTS,
        among=effects,
    )
    return Correction(solved.residual, -solved.solution) if solved.is_near else None


def _log_det_gradient(hessian: Hessian, pairs: Iterable[tuple[Floats, Floats]]) -> Floats | None:
    """Return ½ tr(H⁻¹ ∂H), which is half the objective's third derivative along each pair, added up.

    Return None if the model does not exist at some step.
    """
    total = np.zeros(len(hessian.ranges))
    for first, second in pairs:
        steps = [_STEP / max(reach(one, hessian.ranges), 1e-100) for one in (first, second)]
        a, b = steps[0] * first, steps[1] * second
        if first is second:
            change = hessian.gradient_change(a) + hessian.gradient_change(-a)
        else:
            change = hessian.gradient_change(a + b) - hessian.gradient_change(a) - hessian.gradient_change(b)
        total += change / (2 * steps[0] * steps[1])
    return total if np.isfinite(total).all() else None
