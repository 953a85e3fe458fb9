"""What the data say of the priors' scales, under Laplace's approximation of the marginal likelihood.

In coordinates u that are scaled by the priors, let H be the likelihood's curvature and B = H / (1 + H). A
block's effective number of parameters is its part of B's trace. The marginal likelihood is flat in its scale
where that equals |u|² (MacKay, 1992). docs/maths.md has the derivation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import dot

from .blocks import Weights
from .derivatives import axes
from .hessian import Hessian, movable
from .problem import Problem

_FEW = 120  # Parameters, with terms, whose whole Hessian costs no more than some probes.
_ONE_PROBE = 3000  # Past this many parameters, one probe's errors average out.
_PROBES, _MOST_PRODUCTS, _TRACE_ERROR = 4, 50, 0.01


class Evidence(NamedTuple):
    """Of one block, at one scale."""

    squared_size: float  # |u|²
    effective: float  # Its number of parameters.
    information: float  # The sum of the squares of its rows of B: twice Fisher's, about the log variance.

    @property
    def change(self) -> float:
        """Fisher's scoring step, as a share of the prior's variance.

        MacKay's divides by `effective` instead, and so crawls where the data say little.
        """
        return max((self.squared_size - self.effective) / max(self.information, 1e-300), -1.0)

    @property
    def gain(self) -> float:
        """What that step should add to the log marginal likelihood."""
        if self.information <= 1e-300:
            return 0.0
        return self.change * ((self.squared_size - self.effective) / 2 - self.change * self.information / 4)


NO_EVIDENCE = Evidence(0.0, 0.0, 0.0)
Scales = Mapping[Any, float]  # By the key of a block.
Found = dict[Any, Evidence]


class Measured(NamedTuple):
    here: Found
    at: Callable[[Scales], Found] | None = None  # Predicts it at other scales, at no cost.


def measure(problem: Problem, x: Floats, blocks: Sequence[Weights], spent: Callable[[], None]) -> Measured:
    """`spent` is called for each evaluation."""
    parameters = problem.parameters
    among = movable(problem, x)
    live = [block for block in blocks if among[parameters.blocks[block]].any()]
    absent = dict.fromkeys((block.key for block in blocks), NO_EVIDENCE)
    if not live:
        return Measured(absent)
    if among.sum() > (_FEW if parameters.terms else limits.DIAGNOSED_WEIGHTS):
        return Measured(absent | _by_probes(problem, x, live, Hessian(problem, x, among, spent=spent)))
    free = np.flatnonzero(among)
    information = problem.derivatives(x, axes(parameters, free)).information()
    for _ in range(2 * len(free) if parameters.terms else 0):
        spent()
    if not np.isfinite(information).all():
        return Measured(absent)
    own = np.concatenate([np.arange(parameters.size)[parameters.blocks[block]] for block in live])
    curvature = (
        _profiled(information, np.isin(free, own)) * parameters.ranges[own] * parameters.ranges[own, None]
    )
    precision = np.concatenate([block.precision for block in live])
    # Scaled first, so that rounding in one block cannot swamp another.
    sizes, directions = np.linalg.eigh(
        (curvature - np.diag(precision)) / np.sqrt(np.outer(precision, precision))
    )
    directions *= np.sqrt(precision)[:, None]
    curvature = (directions * np.maximum(sizes, 0)) @ directions.T
    at = partial(_on_the_quadratic, live, curvature, curvature @ x[own] + precision * x[own])
    return Measured(absent | at({}), at)


def _profiled(information: Floats, own: Any) -> Floats:
    """Return the information about some coordinates, where the others are free to follow them."""
    information = (information + information.T) / 2
    across = information[np.ix_(own, ~own)]
    others = np.linalg.pinv(information[np.ix_(~own, ~own)], hermitian=True)
    return np.asarray(information[np.ix_(own, own)] - across @ others @ across.T)


def _on_the_quadratic(blocks: Sequence[Weights], curvature: Floats, pull: Floats, scales: Scales) -> Found:
    sizes = [block.size for block in blocks]
    std = np.repeat([scales.get(block.key, block.scale) for block in blocks], sizes)
    scaled = curvature * std * std[:, None]
    solved = np.linalg.solve(np.eye(len(std)) + scaled, np.column_stack([std * pull, scaled]))
    columns = solved[:, 0] ** 2, solved[:, 1:].diagonal(), np.square(solved[:, 1:]).sum(axis=1)
    totals = np.add.reduceat(np.column_stack(columns), np.cumsum([0, *sizes[:-1]]))
    return {block.key: Evidence(*own) for block, own in zip(blocks, totals.tolist(), strict=True)}


def _by_probes(problem: Problem, x: Floats, blocks: Sequence[Weights], hessian: Hessian) -> Found:
    """For random signs z, the mean of z · B z is B's trace (Hutchinson, 1989). The signs are seeded."""
    parts = [problem.parameters.blocks[block] for block in blocks]
    probes = 1 if min(block.size for block in blocks) > _ONE_PROBE else _PROBES
    totals = np.zeros((len(blocks), 2))
    rng = np.random.default_rng(0)
    for _ in range(probes):
        drawn = np.zeros(len(x))  # A draw from the priors, σ z,
        target = np.zeros(len(x))  # and z / σ.
        for block, part in zip(blocks, parts, strict=True):
            signs = 2.0 * rng.integers(2, size=block.size) - 1
            drawn[part] = signs * block.scale
            target[part] = signs / block.scale
        size = dot(target, drawn)

        def is_enough(solution: Floats, error: float, target: Floats = target, size: float = size) -> bool:
            return error < _TRACE_ERROR**2 * max(size - dot(target, solution), 1e-6)

        start = target / np.maximum(hessian.rough_diagonal, 1e-300)
        solution, residual, _ = hessian.solve(target, start, is_enough, _MOST_PRODUCTS)
        for total, block, part in zip(totals, blocks, parts, strict=True):
            determined = drawn[part] - solution[part]  # σ B z
            # The residual's share cancels the first order of the solve's error.
            total[0] += dot(target[part], determined) - dot(solution[part], residual[part])
            total[1] += dot(determined, determined) / block.scale**2
    found = {}
    for (effective, information), block, part in zip((totals / probes).tolist(), blocks, parts, strict=True):
        usable = math.isfinite(effective + information)
        squared_size = dot(x[part], x[part]) / block.scale**2
        effective = min(max(effective, information), block.size)  # B lies between B² and 1.
        found[block.key] = Evidence(squared_size, effective, information) if usable else NO_EVIDENCE
    return found
