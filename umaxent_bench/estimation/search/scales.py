"""Choosing the scale of each prior that is "auto", by the marginal likelihood.

The marginal likelihood is Laplace's approximation (MacKay, 1992). Each round takes a Fisher scoring step in
the logs of the scales, and fits again. A term that does not raise it by a nat is dropped.

Each round also renews the correction of the weights for the terms, which laplace.py describes.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from ..model.unknown import WEIGHTS
from ..parameters.blocks import Tilt, Weights
from ..parameters.vector import FIRST_SCALE
from ..problem import Problem, roughly
from ..terms.contract import LEAST_SCALE, MOST_SCALE, is_auto
from .evidence import MarginalLikelihood, Measured, Probed, Scales, measure
from .solutions import Descending

# The weights' scale stays within these multiples of the reciprocals of the widest and the narrowest feature's
# range.
_WEIGHT_BOUNDS = 1e-3, 1e3
_LEAST_TRIED = 1e-4  # A term whose scale would fall below this is dropped.
_MOST_ROUNDS, _MOST_INNER_ROUNDS = 30, 200
# A step is halved each time that its scale oscillates. Below this share, the search for the scales is stuck.
_LEAST_SHARE = 0.2
_FACTOR, _TERM_SHRINKAGE, _TRUSTED_SCALE = 30.0, 4.0, 0.5
# The scales have settled when none would change by more than the first share. With terms, the second share is
# enough, and so is a predicted gain of less than the third, in nats.
_CLOSE, _ROUGHLY_CLOSE, _LEAST_GAIN = 1e-4, 0.05, 0.25
# If a scale grows by more than this factor, the correction that was found before would push the weights too
# far.
_STALE_RATIO = 2.0
# A scale is one more parameter, so its term must raise the marginal likelihood by this many nats.
_PENALTY_FOR_A_SCALE = 1.0
# Above this Fisher information for its log variance, a term is kept without a refit to test its removal.
_WEAK_INFORMATION = 20.0


def _chosen_blocks(problem: Problem) -> list[Weights]:
    parameters = problem.parameters
    weights = [parameters.weights] if is_auto(problem.settings.prior_std) and parameters.weights.size else []
    return weights + [block for block in parameters.terms if is_auto(block.term.prior_std)]


def choose_scales(descent: Descending, refit: Callable[[Problem], None]) -> MarginalLikelihood:
    """Refit until the scales settle, and return the evidence there. If they do not, it has not converged."""
    if not descent.problem.maximises_likelihood:
        raise ValueError("prior_std='auto' needs a likelihood: use fit_irl with estimator='likelihood'")
    start = descent.problem, descent.solution
    measured, have_settled = _settle(descent, refit, corrects=True)
    if not have_settled and descent.problem.parameters.terms and start[1].converged:
        # The correction is of first order, and runs away where the data bound the effects on one side only.
        descent.accept(*start)
        measured, have_settled = _settle(descent, refit, corrects=False)
    if descent.problem.settings.is_rough:
        refit(roughly(_with_tilt(descent, measured), False))
    if not have_settled:
        descent.give_up("the scales of its priors did not settle. Give each prior_std")
    return measured.here


def _settle(descent: Descending, refit: Callable[[Problem], None], corrects: bool) -> tuple[Measured, bool]:
    steps = _Damper()
    looks_ahead = True
    probed = Probed()
    for _ in range(_MOST_ROUNDS):
        problem = descent.problem
        blocks = [
            block
            for block in _chosen_blocks(problem)
            if block.key == WEIGHTS or block.scale > 2 * LEAST_SCALE
        ]
        of_weights = [block for block in blocks if block.key == WEIGHTS]
        every = [*of_weights, *problem.parameters.terms]
        measured = measure(problem, descent.solution.x, every, descent.spend, probed, corrects)
        if not descent.solution.converged:
            break
        scales = {block.key: block.scale for block in blocks}
        if looks_ahead and measured.at is not None and steps.is_stuck():
            # The predicted marginal likelihood is alternating between two peaks, so plain steps are taken
            # from now on.
            looks_ahead, steps = False, _Damper()
        measured = measured if looks_ahead else measured._replace(at=None)
        wanted, gain = _wanted(blocks, measured)
        if not _have_settled(scales, wanted, gain, bool(problem.parameters.terms), measured.at is not None):
            taken = steps.taken(scales, wanted)
            if any(taken[key] > _STALE_RATIO * scale for key, scale in scales.items()):
                measured = measured._replace(tilt=None)
            refit(_with_scales(_with_tilt(descent, measured), taken))
        elif not _drop_needless(descent, blocks, measured.here):
            return measured, True
    return measured, False


def _with_tilt(descent: Descending, measured: Measured) -> Problem:
    parameters = descent.problem.parameters
    origin = descent.solution.x[: parameters.weights.size].copy()
    # Half the log determinant is at least half the terms' effective count, and can never fall below 0.
    depth = measured.here.effective_in_terms / 2
    tilt = None if measured.tilt is None else Tilt(measured.tilt / parameters.n, origin, depth / parameters.n)
    return replace(descent.problem, parameters=parameters.with_tilt(tilt))


def _with_scales(problem: Problem, scales: Scales) -> Problem:
    return replace(problem, parameters=problem.parameters.with_scales(scales))


def _wanted(blocks: list[Weights], measured: Measured) -> tuple[Scales, float]:
    """Return the next scales, and what the first step towards them should gain.

    It is one scoring step; or, where the evidence at other scales is free, as many as it takes.
    """
    scales: Scales = {block.key: block.scale for block in blocks}
    bounds = {block.key: _trusted(block) for block in blocks}
    # Near scales of 0, a few directions hold all the information, and any term could explain those.
    apart = all(math.isclose(block.scale, FIRST_SCALE) for block in blocks if block.key != WEIGHTS)
    evidence = measured.here
    steps = _Damper()
    gains: list[float] = []
    for _ in range(_MOST_INNER_ROUNDS):
        room = {key: (least / scales[key], most / scales[key]) for key, (least, most) in bounds.items()}
        factors, gain = evidence.scoring_step(room, apart and not gains)
        gains.append(gain)
        stepped = {key: scale * factors.get(key, 1.0) for key, scale in scales.items()}
        if measured.at is None or all(abs(factor - 1) < 1e-7 for factor in factors.values()):
            break
        scales = steps.taken(scales, stepped)
        evidence = measured.at(scales)
    return stepped, gains[0]


def _trusted(block: Weights) -> tuple[float, float]:
    """Return how far a scale may go in one round, since the curvature is that of the present fit."""
    scale = block.scale
    if block.key != WEIGHTS:
        return max(scale / _TERM_SHRINKAGE, _LEAST_TRIED), min(
            max(scale * _FACTOR, _TRUSTED_SCALE), MOST_SCALE
        )
    narrowest, widest = _WEIGHT_BOUNDS[0] / block.ranges.max(), _WEIGHT_BOUNDS[1] / block.ranges.min()
    return float(max(scale / _FACTOR, min(narrowest, scale))), float(min(scale * _FACTOR, max(widest, scale)))


def _have_settled(scales: Scales, wanted: Scales, gain: float, has_terms: bool, is_exact: bool) -> bool:
    change = max((abs(math.log(wanted[key] / scale)) for key, scale in scales.items()), default=0.0)
    if is_exact and not has_terms:
        return change < _CLOSE
    # From a scale near 0, a small gain may only mean that the way to the peak begins flat.
    is_near = not is_exact or all(wanted[key] < 2 * scale for key, scale in scales.items())
    return change < _ROUGHLY_CLOSE or (is_near and gain < _LEAST_GAIN)


def _drop_needless(descent: Descending, blocks: list[Weights], evidence: MarginalLikelihood) -> bool:
    """Shrink to nothing a term that does not earn its price, and say whether there was one."""
    information = dict(zip(evidence.keys, evidence.information.diagonal(), strict=True))
    effective = dict(zip(evidence.keys, evidence.effective, strict=True))
    weak = [
        block
        for block in blocks
        if block.key != WEIGHTS and information.get(block.key, 0) < _WEAK_INFORMATION
    ]
    for block in sorted(weak, key=lambda block: information.get(block.key, 0)):
        key = block.key
        without = _with_scales(descent.problem, {key: LEAST_SCALE})
        start = descent.solution.x.copy()
        start[descent.problem.parameters.blocks[block]] = 0
        other = descent.attempt(without, start)
        # The Occam factor is cut off after two terms of its series, which favours keeping the term.
        occam = effective.get(key, 0) / 2 + information.get(key, 0) / 4
        if (
            other.converged
            and without.parameters.n * (other.value - descent.solution.value) - occam < _PENALTY_FOR_A_SCALE
        ):
            descent.accept(without, other)
            return True
    return False


class _Damper:
    """Shortens the steps of a scale that swings to and fro."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, float] = {}
        self._shares: dict[Hashable, float] = {}

    def is_stuck(self) -> bool:
        return min(self._shares.values(), default=1.0) < _LEAST_SHARE

    def taken(self, scales: Scales, wanted: Mapping[Hashable, float]) -> Scales:
        moved = {}
        for key, scale in scales.items():
            step = math.log(wanted[key] / scale)
            latest = self._latest.get(key, 0.0)
            if step * latest < 0 and abs(step) > abs(latest) / 2:
                self._shares[key] = self._shares.get(key, 1.0) / 2
            self._latest[key] = step
            moved[key] = scale * math.exp(self._shares.get(key, 1.0) * step)
        return moved
