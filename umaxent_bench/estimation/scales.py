"""Choosing the scale of each prior that is "auto", by the marginal likelihood."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .blocks import Weights
from .evidence import Evidence, Found, Measured, Scales, measure
from .problem import Problem
from .solutions import Descending
from .terms.contract import LEAST_SCALE, MOST_SCALE, is_auto
from .unknown import WEIGHTS

_WEIGHT_BOUNDS = 1e-3, 1e3  # In the natural units of the widest and the narrowest feature.
_LEAST_TRIED = 1e-4  # For a term. Below this it is dropped.
_MOST_ROUNDS, _MOST_INNER_ROUNDS = 30, 200
_TRUSTED = 30.0  # The curvature is the present fit's, so a scale moves by this factor at most.
# A scale has settled if it would move by less than this share; a term's, also if that would gain so few nats.
_CLOSE_FOR_WEIGHTS, _CLOSE_FOR_TERMS, _LEAST_GAIN = 1e-4, 0.03, 0.1
_PRICE = 1.0  # In nats. A scale is one more parameter, and a term must earn that.
_WEAK = 20.0  # A term with more information than this about its scale is sure to.
_ROUGH_TOL = 0.2  # Over n: while the scales move, a gradient this small is lost in the data's own noise.


def chosen_blocks(problem: Problem) -> list[Weights]:
    parameters = problem.parameters
    weights = [parameters.weights] if is_auto(problem.settings.prior_std) and parameters.weights.size else []
    return weights + [block for block in parameters.terms if is_auto(block.key.prior_std)]


def working_tol(problem: Problem) -> float:
    """Return the tolerance for the fits between which the scales move."""
    keys = {block.key for block in chosen_blocks(problem)}
    is_rough = bool(keys) and WEIGHTS not in keys
    return max(problem.settings.tol, _ROUGH_TOL / problem.parameters.n if is_rough else 0.0)


def choose_scales(descent: Descending, refit: Callable[[Problem, float], None]) -> Found:
    """Refit until the scales settle, and return the evidence there. If they do not, it has not converged."""
    if not descent.problem.maximises_likelihood:
        raise ValueError("prior_std='auto' needs a likelihood: use fit_irl with estimator='likelihood'")
    tol = working_tol(descent.problem)
    steps = _Damper()
    dropped: set[Any] = set()
    for _ in range(_MOST_ROUNDS):
        problem = descent.problem
        blocks = [block for block in chosen_blocks(problem) if block.key not in dropped]
        measured = _measured(descent)
        if not descent.solution.converged:
            return measured.here
        wanted = _wanted(blocks, measured)
        if not all(_has_settled(block, wanted[block.key], measured.here[block.key]) for block in blocks):
            refit(
                _with_scales(problem, steps.taken({block.key: block.scale for block in blocks}, wanted)), tol
            )
        elif needless := _drop_one(descent, blocks, measured.here, tol):
            dropped.add(needless)
        else:
            if descent.solution.residual > problem.settings.tol:
                refit(problem, problem.settings.tol)
            return measured.here
    descent.solution = descent.solution._replace(converged=False)
    return measured.here


def _measured(descent: Descending) -> Measured:
    parameters = descent.problem.parameters
    weights = [block for block in chosen_blocks(descent.problem) if block is parameters.weights]
    return measure(descent.problem, descent.solution.x, [*weights, *parameters.terms], descent.spend)


def _with_scales(problem: Problem, scales: Scales) -> Problem:
    return replace(problem, parameters=problem.parameters.with_scales(scales))


def _wanted(blocks: list[Weights], measured: Measured) -> Scales:
    """Take one scoring step; or, where the evidence at other scales is free, go on to the end."""
    scales: Scales = {block.key: block.scale for block in blocks}
    found = measured.here
    steps = _Damper()
    for _ in range(_MOST_INNER_ROUNDS):
        stepped = {block.key: _stepped(block, scales[block.key], found[block.key]) for block in blocks}
        if measured.at is None or all(
            math.isclose(stepped[key], scales[key], rel_tol=1e-7) for key in scales
        ):
            return stepped
        scales = steps.taken(scales, stepped)
        found = found | measured.at(scales)
    return scales


def _stepped(block: Weights, scale: float, evidence: Evidence) -> float:
    least, most = _LEAST_TRIED, MOST_SCALE
    if block.key == WEIGHTS:
        least, most = _WEIGHT_BOUNDS[0] / block.ranges.max(), _WEIGHT_BOUNDS[1] / block.ranges.min()
    return float(
        min(
            max(scale * math.sqrt(1 + evidence.change), least, block.scale / _TRUSTED),
            most,
            block.scale * _TRUSTED,
        )
    )


def _has_settled(block: Weights, wanted: float, evidence: Evidence) -> bool:
    change = abs(math.log(wanted / block.scale))
    if block.key == WEIGHTS:
        return change < _CLOSE_FOR_WEIGHTS
    return change < _CLOSE_FOR_TERMS or evidence.gain < _LEAST_GAIN


def _drop_one(descent: Descending, blocks: list[Weights], found: Found, tol: float) -> Any:
    """Shrink to nothing a term that does not earn its price, if there is one, and return its key."""
    terms = [block for block in blocks if block.key != WEIGHTS and found[block.key].information < _WEAK]
    for block in sorted(terms, key=lambda block: found[block.key].information):
        without = _with_scales(descent.problem, {block.key: LEAST_SCALE})
        start = descent.solution.x.copy()
        start[descent.problem.parameters.blocks[block]] = 0
        other = descent.attempt(without, tol, start)
        _, effective, information = found[block.key]
        # The first two terms of half the log determinant, so that the term has the benefit of the doubt.
        occam = effective / 2 + information / 4
        if other.converged and without.parameters.n * (other.value - descent.solution.value) - occam < _PRICE:
            descent.accept(without, other)
            return block.key
    return None


class _Damper:
    """Shortens the steps of a scale that swings to and fro."""

    def __init__(self) -> None:
        self._latest: dict[Any, float] = {}
        self._shares: dict[Any, float] = {}

    def taken(self, scales: Scales, wanted: Mapping[Any, float]) -> Scales:
        moved = {}
        for key, scale in scales.items():
            step = math.log(wanted[key] / scale)
            latest = self._latest.get(key, 0.0)
            if step * latest < 0 and abs(step) > abs(latest) / 2:
                self._shares[key] = self._shares.get(key, 1.0) / 2
            self._latest[key] = step
            moved[key] = scale * math.exp(self._shares.get(key, 1.0) * step)
        return moved
