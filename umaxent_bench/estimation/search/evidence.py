"""What the data say of the priors' scales, under Laplace's approximation of the marginal likelihood.

In coordinates u that are scaled by the priors, let H be the likelihood's curvature and B = H / (1 + H). A
block's effective number of parameters is its part of B's trace. The marginal likelihood is flat in its scale
where that equals |u|² (MacKay, 1992). For a term, u is the posterior mean, since with sparse data the mode
is far smaller. docs/maths.md has the derivation.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.inputs import Labels
from umaxent_bench.kernels.types import Floats, Mask
from umaxent_bench.kernels.vectors import dot

from ..derivatives import axes
from ..hessian import Hessian, movable
from ..model.unknown import WEIGHTS
from ..objective import Penalised
from ..parameters.blocks import Weights
from ..pool import PooledLikelihood
from ..problem import Problem
from . import laplace

# Up to this many parameters, building the whole Hessian costs no more than estimating its trace by random
# probes.
_FEW = 120
_PROBES, _ONE_PROBE = 3, 500  # Past this many parameters in a block, one probe's errors average out.
_MOST_PRODUCTS, _TRACE_ERROR = 50, 0.005
_SLACK = 1.5  # Bounds on a trace are widened by this factor, to allow for the sampling error of a probe.
_NEGLIGIBLE_COUNT = 0.05  # With fewer effective parameters in all the terms, the correction is taken as 0.
# Bounds on (posterior mean - mode) / mode. It is a first-order estimate, and beyond them the scales diverge.
_SHIFT_BOUNDS = -0.3, 0.5
# This bounds the eigenvalues of the information's correlation matrix, which is singular if two terms are the
# same.
_LEAST_CURVATURE = 0.1

Scales = Mapping[Any, float]  # By the key of a block.


class MarginalLikelihood(NamedTuple):
    """Each array has an entry for each block."""

    keys: Labels
    squared_size: Floats  # |u|²
    effective: Floats  # Each block's effective number of parameters.
    # The sums of squares of B's parts: twice Fisher's information about the logs of the priors' variances.
    information: Floats

    @property
    def effective_in_terms(self) -> float:
        return float(self.effective[[key != WEIGHTS for key in self.keys]].sum())

    def scoring_step(
        self, bounds: Mapping[Any, tuple[float, float]], apart: bool = False
    ) -> tuple[Scales, float]:
        """Return by what factor, within `bounds`, to change each scale; and the log evidence that would gain.

        MacKay's own step has `effective` in place of the information. It ends at the same point, but crawls
        where the data say little, or where one term can stand in for another. With `apart`, each block takes
        an even share of the step that it would take alone.
        """
        from scipy.optimize import lsq_linear

        own = [
            place
            for place, key in enumerate(self.keys)
            if key in bounds and self.information[place, place] > 0
        ]
        if not own:
            return {}, 0.0
        sizes = np.sqrt(self.information.diagonal()[own])
        correlations = self.information[np.ix_(own, own)] / np.outer(sizes, sizes)
        if apart:
            correlations = np.eye(len(own)) * len(own)
        curvatures, mixes = np.linalg.eigh(correlations)
        roots = np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE))
        root = roots[:, None] * mixes.T
        score = (self.squared_size - self.effective)[own] / sizes
        least, most = (np.array([bounds[self.keys[place]] for place in own]).T ** 2 - 1) * sizes
        step = lsq_linear(root, mixes.T @ score / roots, (least, np.nextafter(most, np.inf)), "bvls").x
        factors = np.sqrt(1 + step / sizes).tolist()
        gain = step @ score / 2 - np.sum((root @ step) ** 2) / 4
        return {self.keys[place]: factor for place, factor in zip(own, factors, strict=True)}, float(gain)


NO_EVIDENCE = MarginalLikelihood((), np.empty(0), np.empty(0), np.empty((0, 0)))


class Measured(NamedTuple):
    here: MarginalLikelihood
    # It predicts the marginal likelihood at other scales, with no further evaluation.
    at: Callable[[Scales], MarginalLikelihood] | None = None
    tilt: Floats | None = None  # The gradient, in the weights, of what integrating out the terms adds.


@dataclass
class Probed:
    """What the probes of one round leave for the next."""

    solutions: dict[Hashable, Floats] = field(default_factory=dict)  # By a block's key and a probe's number.
    # For each block, the effective number of parameters from the last valid probe, over its estimate from the
    # diagonal.
    borne_out: dict[Hashable, float] = field(default_factory=dict)
    correction: laplace.Correction | None = None  # From the last round whose probes met no saddle.


def measure(
    problem: Problem,
    x: Floats,
    blocks: Sequence[Weights],
    spent: Callable[[], None],
    probed: Probed,
    corrects: bool = True,
) -> Measured:
    """A block whose prior leaves it no room is left out.

    `spent` is called for each evaluation, and `probed` is brought up to date. Unless it `corrects`, the
    terms' posterior is taken to be Gaussian.
    """
    parameters = problem.parameters
    among = movable(problem, x)
    live = [block for block in blocks if among[parameters.blocks[block]].any()]
    if not live:
        return Measured(NO_EVIDENCE)
    effects = among & (np.arange(parameters.size) >= parameters.reported_size)
    if among.sum() > (_FEW if parameters.terms else limits.DIAGNOSED_WEIGHTS):
        # Units that change kind make a mixture's own curvature negative in places, which a probe cannot mend.
        objective = Penalised(PooledLikelihood(problem.pool, holds_membership=True), parameters)
        hessian = Hessian(problem, objective, x, among, spent=spent)
        evidence, pairs = _by_probes(problem, x, live, hessian, probed)
        # This Hessian fixes the posterior membership of each kind, so a mixture's correction would be wrong.
        if problem.pool.kinds.own_weights or not (corrects and _needs_correction(evidence)):
            return Measured(evidence)
        if pairs:
            found = laplace.by_probes(hessian, effects, pairs, probed.correction)
            probed.correction = found or probed.correction
        return _corrected(Measured(evidence), problem, x, live, probed.correction)
    free = np.flatnonzero(among)
    derivatives = problem.derivatives(x, axes(parameters, free))
    derivatives.one_sided = bool(parameters.terms)  # The terms' scales are wanted only to 5%.
    information = derivatives.information()
    for _ in range(1 + len(free) if parameters.terms else 0):
        spent()
    if not np.isfinite(information).all():
        return Measured(NO_EVIDENCE)
    information = (information + information.T) / 2 * np.outer(*[parameters.ranges[free]] * 2)
    own = np.concatenate([np.arange(parameters.size)[parameters.blocks[block]] for block in live])
    precision = np.concatenate([block.precision for block in live])
    sizes, directions = _data_curvature(
        _profiled(information, np.isin(free, own), parameters.ranges[free]), precision
    )
    directions *= np.sqrt(precision)[:, None]
    curvature = (directions * sizes) @ directions.T
    at = partial(_on_the_quadratic, live, curvature, curvature @ x[own] + precision * x[own])
    measured = Measured(at({}), at)
    if not (corrects and _needs_correction(measured.here)):
        return measured
    across = np.zeros((parameters.size, effects.sum()))
    across[free] = information[:, effects[free]]
    precision = precision[effects[own]]
    sizes, directions = _data_curvature(across[effects], precision)
    root = (directions / np.sqrt(1 + sizes)) @ directions.T / np.sqrt(precision)[:, None]
    hessian = Hessian(problem, derivatives.objective(), x, among, spent=spent)
    return _corrected(measured, problem, x, live, laplace.by_dense_hessian(hessian, effects, root, across))


def _data_curvature(information: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues, raised to at least 0, and eigenvectors of the likelihood's part, in u.

    It is scaled first, so that rounding in one block cannot swamp another.
    """
    scaled = (information - np.diag(precision)) / np.sqrt(np.outer(precision, precision))
    sizes, directions = np.linalg.eigh(scaled)
    return np.maximum(sizes, 0), directions


def _needs_correction(evidence: MarginalLikelihood) -> bool:
    return evidence.effective_in_terms > _NEGLIGIBLE_COUNT


def _corrected(
    measured: Measured,
    problem: Problem,
    x: Floats,
    blocks: Sequence[Weights],
    correction: laplace.Correction | None,
) -> Measured:
    """Put the posterior mean in place of the mode in each |u|². At other scales, the ratio is kept.

    Where that ratio is large, it flattens the marginal likelihood about as much, so the information is cut
    to match. That only lengthens the steps towards the same scales.
    """
    if correction is None:
        return measured
    parts = [problem.parameters.blocks[block] for block in blocks]
    # Only the shift along the mode counts. The rest holds most of the probes' noise, which would not cancel.
    along = [dot(x[part], correction.shift[part]) / max(dot(x[part], x[part]), 1e-300) for part in parts]
    factors = (1 + np.clip(along, *_SHIFT_BOUNDS)) ** 2

    def adjusted(evidence: MarginalLikelihood) -> MarginalLikelihood:
        cuts = np.sqrt(np.maximum(factors, 1.0))
        information = evidence.information / np.outer(cuts, cuts)
        return evidence._replace(squared_size=factors * evidence.squared_size, information=information)

    here, at, _ = measured
    tilt = correction.tilt[: problem.parameters.weights.size].copy()
    return Measured(adjusted(here), None if at is None else lambda scales: adjusted(at(scales)), tilt)


def _profiled(information: Floats, own: Mask, ranges: Floats) -> Floats:
    """Return the information about some coordinates, where the others are free to follow them."""
    across = information[np.ix_(own, ~own)] / ranges[~own]
    in_natural_units = information[np.ix_(~own, ~own)] / np.outer(ranges[~own], ranges[~own])
    others = np.linalg.pinv(in_natural_units, hermitian=True)
    return np.asarray(information[np.ix_(own, own)] - across @ others @ across.T)


def _on_the_quadratic(
    blocks: Sequence[Weights], curvature: Floats, pull: Floats, scales: Scales
) -> MarginalLikelihood:
    sizes = [block.size for block in blocks]
    firsts = np.cumsum([0, *sizes[:-1]])
    std = np.repeat([scales.get(block.key, block.scale) for block in blocks], sizes)
    scaled = curvature * std * std[:, None]
    solved = np.linalg.solve(np.eye(len(std)) + scaled, np.column_stack([std * pull, scaled]))
    u, b = solved[:, 0], solved[:, 1:]
    return MarginalLikelihood(
        [block.key for block in blocks],
        np.add.reduceat(u * u, firsts),
        np.add.reduceat(b.diagonal(), firsts),
        np.add.reduceat(np.add.reduceat(b * b, firsts), firsts, axis=1),
    )


def _by_probes(
    problem: Problem, x: Floats, blocks: Sequence[Weights], hessian: Hessian, probed: Probed
) -> tuple[MarginalLikelihood, list[tuple[Floats, Floats]]]:
    """For seeded random signs z in one block, the mean of z · B z is its trace (Hutchinson, 1989).

    Also return pairs of vectors whose outer products estimate the terms' covariance; or none, if a probe of
    a term met a saddle.
    """
    pairs = []
    are_sound = True
    parts = [problem.parameters.blocks[block] for block in blocks]
    effective = np.zeros(len(blocks))
    information = np.zeros((len(blocks), len(blocks)))
    for number, (block, part) in enumerate(zip(blocks, parts, strict=True)):
        rng = np.random.default_rng(part.start)
        probes = 1 if block.size > _ONE_PROBE else _PROBES
        for probe in range(probes):
            signs = 2.0 * rng.integers(2, size=block.size) - 1
            trace, solution = _probe(
                hessian, len(x), part, signs / block.scale, probed.solutions.get((block.key, probe))
            )
            probed.solutions[block.key, probe] = solution.astype(np.float32)
            if block.key != WEIGHTS:
                pull = np.zeros(len(x))
                pull[part] = signs * (block.scale / probes)
                pairs.append((solution.copy(), pull))
            solution[part] -= block.scale * signs  # Now - σ B z.
            effective[number] += trace / probes
            for other, own in enumerate(parts):
                information[number, other] += (
                    dot(solution[own], solution[own]) / blocks[other].scale ** 2 / probes
                )
        shares = hessian.rough_shares(block, part)
        # B lies between B² and 1, unless the likelihood is far from concave here.
        if information[number, number] < _SLACK * effective[number]:
            probed.borne_out[block.key] = effective[number] / max(shares.sum(), effective[number])
        else:  # The rough count takes coordinates as independent, and can be several times too high.
            are_sound &= block.key == WEIGHTS
            borne_out = probed.borne_out.get(block.key, 1.0)
            effective[number] = borne_out * shares.sum()
            information[number] = borne_out * np.sum(shares**2) * (np.arange(len(blocks)) == number)
    sizes = np.array(
        [dot(x[part], x[part]) / block.scale**2 for block, part in zip(blocks, parts, strict=True)]
    )
    # Each part between two blocks was measured twice. A solve's error only adds to it.
    roots = np.sqrt(information.diagonal())
    information = np.minimum(np.minimum(information, information.T), np.outer(roots, roots))
    return MarginalLikelihood(
        [block.key for block in blocks], sizes, effective, information
    ), pairs if are_sound else []


def _probe(
    hessian: Hessian, size: int, part: slice, pull: Floats, start: Floats | None
) -> tuple[float, Floats]:
    """Given z / σ in one block, return z · B z, and the Hessian's inverse times that pull."""
    target = np.zeros(size)
    target[part] = pull

    def is_enough(reached: float, lately: float) -> bool:
        return lately < _TRACE_ERROR * (len(pull) - reached)

    # A rough search leaves a few directions that curve up. They show late, and hardly change a trace.
    found = hessian.solve(target, start, is_enough, _MOST_PRODUCTS)
    return len(pull) - found.reached if found.is_near else math.nan, found.solution
