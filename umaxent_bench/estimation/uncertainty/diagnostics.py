"""How far a fit can be trusted: its covariance, and what the data leave open."""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Literal, Union

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import one_each
from umaxent_bench.kernels.types import Array, Floats, Mask

from ..derivatives import Derivatives, axes
from ..hessian import movable
from ..parameters.table_blocks import Function, flat_values
from ..search.driver import Training
from .covariances import Sandwich, Spread, inverse, levels_off
from .profile import profile_directions
from .redraws import MOST_TOGETHER
from .reward_errors import Deviations, conditional_deviations
from .sampling import Draws, for_sampling, posterior_draws

if TYPE_CHECKING:
    import pandas as pd

KINDS = ("auto", "hessian", "opg", "sandwich")
Groups = Union[Sequence[Hashable], np.ndarray, "pd.Series", None]
# docs/calibration.md has the simulations behind these.
_LEAST_UNITS, _UNITS_A_PARAMETER = 50, 10
# The sandwich is used only if the scores' variance is at least this share of the information, in every
# direction.
_LEAST_SHOWN = 1 / 3
_DRAWS, _LEAST_HELD = 300, 0.8  # The Hessian's 95% intervals must hold this share of the posterior's draws.
_LEAST_MEMBERS = 0.01  # A kind with fewer expected members than this is taken to have none.
_LISTED = 12


def unchanged(training: Training) -> Training:
    """Check that each Parametric's function still gives the table that was fitted."""
    problem, x, tables, _ = training
    for block, part in problem.parameters.blocks.items():
        if isinstance(block, Function):
            try:
                pairs = [
                    (flat_values(now), flat_values(tables[place]))
                    for place, now in block.tables(x[part]).items()
                ]
                same = all(
                    now.shape == then.shape and np.allclose(now, then, 1e-10, 0) for now, then in pairs
                )
            except ValueError:
                same = False
            if not same:
                raise ValueError(
                    f"this must call the function of the Parametric in {block.name} again, but that has "
                    "changed since the fit. If it uses a loop's variable, bind that, as in lambda x, k=k: "
                    "..."
                )
    return training


class Diagnosis:
    """Works in standardised units of the free coordinates, and reports on the parameters as users know them.

    It keeps the weights and the learned tables; or, if those are too many for a matrix, the weights alone.
    """

    def __init__(self, training: Training) -> None:
        from scipy.linalg import block_diag

        self._training = training
        self._problem = training.problem
        self._x = training.x
        self._parameters = parameters = training.problem.parameters
        limits.check(
            "the number of parameters to diagnose", parameters.weights.size, limits.DIAGNOSED_WEIGHTS
        )
        self._reported = parameters.reported_size
        self._is_whole = self._reported <= limits.DIAGNOSED_WEIGHTS
        blocks = [parameters.weights, *(parameters.others if self._is_whole else ())]
        free = parameters.free(self._x)
        self._free = free[free < parameters.blocks[blocks[-1]].stop]
        jacobians = [block.reported_jacobian(self._x[parameters.blocks[block]]) for block in blocks]
        self._scales = np.concatenate([scale for scale, _ in jacobians])
        self._to_reported = block_diag(*(matrix for _, matrix in jacobians))[:, self._free]

    def covariance(self, kind: str, groups: Groups) -> Floats:
        self._require_whole()
        return self._covariance(kind, groups)

    def standard_errors(self, kind: str, groups: Groups) -> Floats:
        return np.asarray(
            self._padded(np.sqrt(np.maximum(self._covariance(kind, groups).diagonal(), 0)), np.nan)
        )

    def deviations(self, kind: str, groups: Groups) -> Deviations:
        """Return the same covariance for every coordinate, the terms' included."""
        root, unbounded = self._spread(kind, groups)
        return Deviations([*root @ self._directions, *self._of_terms], [*unbounded @ self._directions])

    def kind_used(self, kind: str, groups: Groups) -> str:
        """Say what "auto" stands for in this fit."""
        if arrays.one_of("kind", kind, KINDS) != "auto":
            return kind
        if groups is not None:
            return "sandwich"
        if self._spread_of_draws is not None:
            return "draws"
        return "sandwich" if self._has_enough_units else "hessian"

    def _covariance(self, kind: str, groups: Groups) -> Floats:
        """The parameters that an unbounded direction moves get infinity."""
        root, unbounded = self._spread(kind, groups)
        reported = root @ (self._scales[:, None] * self._to_reported).T
        covariance: Floats = reported.T @ reported
        lost = np.flatnonzero(self._moved_by(unbounded) | self._collapsed_shares())
        covariance[lost] = covariance[:, lost] = np.nan
        covariance[lost, lost] = np.inf
        return covariance

    def _collapsed_shares(self) -> Mask:
        """Mark the shares that have reached 0 or 1, where curvature says nothing of their error."""
        marked = np.zeros(len(self._scales), bool)
        if (kinds := self._problem.pool.kinds).number > 1 and self._is_whole:
            shares = kinds.shares(self._training.tables).values
            marked[-kinds.number :] = self._parameters.n * np.minimum(shares, 1 - shares) < _LEAST_MEMBERS
        return marked

    def _spread(self, kind: str, groups: Groups) -> Spread:
        arrays.one_of("kind", kind, KINDS)
        if not self._problem.maximises_likelihood:
            raise ValueError("standard errors need a likelihood fit: use fit_irl with estimator='likelihood'")
        if groups is not None and kind not in ("auto", "sandwich"):
            raise ValueError(
                f"groups needs kind='sandwich', not {kind!r}, which takes every trajectory as independent"
            )
        if not len(self._free):
            return Spread(np.empty((0, 0)), np.empty((0, 0)))
        if kind == "opg":
            return inverse(self._finite(self._products("steps") + self._prior), self._flat_without_a_prior())
        if groups is not None:
            return Sandwich.of(self._by_hessian, self._clustered(groups) + self._prior).spread()
        if kind == "sandwich":
            return self._sandwich.spread()
        return self._by_hessian if kind == "hessian" else self._automatic

    @cached
    def _automatic(self) -> Spread:
        by_draws = self._spread_of_draws
        if not self._has_enough_units:
            return by_draws or self._by_hessian
        # Terms were fitted to these same units, which shrinks their scores, so these may only widen.
        least = 1.0 if self._has_terms else _LEAST_SHOWN
        sandwich = self._sandwich.guarded(least, self._derivatives().scores_along)
        if by_draws:
            return by_draws._replace(root=np.vstack([by_draws.root, sandwich.excess()]))
        return sandwich.spread()

    @property
    def _has_enough_units(self) -> bool:
        return self._parameters.n >= max(_LEAST_UNITS, _UNITS_A_PARAMETER * len(self._free))

    @property
    def _has_terms(self) -> bool:
        return bool(movable(self._problem, self._x)[self._reported :].any())

    @cached
    def _by_hessian(self) -> Spread:
        return inverse(self._finite(self.observed), self._flat_without_a_prior())

    @cached
    def _sandwich(self) -> Sandwich:
        return Sandwich.of(self._by_hessian, self._finite(self._products("units") + self._prior))

    @cached
    def _of_terms(self) -> Floats:
        return self._finite(conditional_deviations(unchanged(self._training).problem, self._x, self._free))

    @cached
    def _spread_of_draws(self) -> Spread | None:
        """The posterior's spread about the fit, where it reaches far beyond the curvature's; or else None.

        A few evaluations say whether that may be so, and only then are there any draws.
        """
        blocks = self._parameters.without_terms().blocks
        are_gaussian = all(block.gaussian_precision.all() for block in blocks)
        if not (0 < len(self._free) <= MOST_TOGETHER and are_gaussian) or self._has_terms:
            return None
        root, unbounded = self._by_hessian
        if len(unbounded) or not levels_off(self._problem, self._x, root, self._directions):
            return None
        rows = self._scales > 0  # Those that are not fixed.
        fitted = np.concatenate([block.reported(self._x[part]) for block, part in blocks.items()])
        drawn = Diagnosis(for_sampling(self._training)).draws(_DRAWS, 0).values
        offsets = (drawn - fitted)[:, rows] / self._scales[rows]
        held = np.mean(np.abs(offsets) < 1.96 * np.linalg.norm(root, axis=0), axis=0)
        if held.min() >= _LEAST_HELD:
            return None
        return Spread(offsets / np.sqrt(_DRAWS), unbounded)

    def draws(self, n: int, seed: int) -> Draws:
        self._require_whole()
        if not self._problem.maximises_likelihood:
            raise ValueError("draws need a likelihood fit: use fit_irl with estimator='likelihood'")
        if len(self._free) and len(self._flat_without_a_prior()):
            raise ValueError(
                "draws need a prior, since the data leave some parameters open; set prior_std, and give each "
                "Unknown a strength above 0"
            )
        information = self._rough_information() if len(self._free) else np.empty((0, 0))
        return posterior_draws(unchanged(self._training), self._free, self._directions, information, n, seed)

    def _rough_information(self) -> Floats:
        """One-sided differences will do if their error, which shows as asymmetry, leaves the peak a peak."""
        derivatives = self._derivatives()
        derivatives.one_sided = True
        rough = self._finite(derivatives.information())
        is_enough = np.linalg.eigvalsh(rough + rough.T)[0] > 10 * np.linalg.norm(rough - rough.T) > 0
        return rough if is_enough else self._finite(self.observed)

    def undetermined(self) -> Mask:
        return np.asarray(self._padded(self._moved_by(self._flat), False))

    def describe(self) -> str:
        self._require_whole()
        parameters = self._parameters
        flat = self._flat
        total = len(self._free)
        noun = "parameter" if parameters.others else "weight"
        weights = parameters.weights
        if not total:
            return "Every weight is fixed, and nothing was learned."
        if not len(flat):
            return f"The data determine {f'the {noun}' if total == 1 else f'all {total} {noun}s'}."
        undetermined = self.undetermined()
        names = (str(name) for block in (weights, *parameters.others) for name in block.names())
        affected = list(compress(names, undetermined))
        listed = ", ".join(affected[:_LISTED]) + (
            f" and {len(affected) - _LISTED} more" if len(affected) > _LISTED else ""
        )
        text = (
            f"The data cannot determine {len(flat)} of the {total} directions in which the {noun}s can "
            f"move. The {noun}s affected: {listed}."
        )
        of_coordinates = undetermined[len(weights.names()) - weights.size :]
        for block in parameters.others:
            if count := of_coordinates[parameters.blocks[block]].sum():
                text += f" Of {block.name}, that is {count} of {block.size}."
        shift = np.where(self._free < weights.size, parameters.ranges[self._free], 0.0)
        can_shift = weights.size > 1 and weights.fixed is None
        if can_shift and np.linalg.norm(flat @ shift) > (1 - 1e-6) * np.linalg.norm(shift):
            text += " Adding one constant to every weight changes nothing."
        in_weights = np.linalg.svd(flat[:, : weights.size], compute_uv=False)
        if np.any((in_weights > 1e-3) & (in_weights < 1 - 1e-6)):
            text += (
                " The reward and a learned table can stand in for each other; recorded actions, "
                "or a stronger guess, would help."
            )
        chooser = "The starting point" if len(self._flat_without_a_prior()) else "The prior"
        return f"{text} {chooser} alone sets the fit along {'it' if len(flat) == 1 else 'them'}."

    @cached
    def observed(self) -> Floats:
        """The observed information, with the priors'."""
        return self._derivatives().information()

    @cached
    def _flat(self) -> Floats:
        """Orthonormal rows along which no prediction changes."""
        if not len(self._free):
            return np.empty((0, 0))
        try:
            problem = unchanged(self._training).problem
            return problem.derivatives(self._x, axes(self._parameters, self._free)).flat_directions()
        except (np.linalg.LinAlgError, arrays.OutOfRangeError):
            return self._finite(np.array(np.nan))

    def _finite(self, information: Floats) -> Floats:
        if not np.isfinite(information).all():
            cause = self._problem.warning(self._training.tables, converged=False)
            cause = cause or "the fit is at the edge of its range, or is not at a peak"
            raise arrays.OutOfRangeError(f"there are no standard errors, since {cause}")
        return information

    def _moved_by(self, directions: Floats) -> Mask:
        return np.asarray(np.linalg.norm(directions @ self._to_reported.T, axis=0) > 1e-4)

    def _products(self, of: Literal["steps", "units"]) -> Floats:
        return self._derivatives().outer_products(of)

    def _clustered(self, groups: Groups) -> Floats:
        import pandas as pd

        derivatives = self._derivatives()
        weights = derivatives.sample_weights()
        codes, _ = pd.factorize(one_each("groups", groups, len(weights), derivatives.labels))
        if codes.min() < 0:
            raise ValueError(f"groups[{codes.argmin()}] is missing, but every trajectory needs a group")
        if (count := len(np.unique(codes[weights > 0]))) < 2:
            raise ValueError("groups has only one group, which cannot show how groups differ")
        scores = derivatives.unit_scores(lambda logs: np.bincount(codes, weights * logs).astype(float))
        return scores @ scores.T * (count / (count - 1))  # The fit has made the groups' scores add up to 0.

    def _derivatives(self) -> Derivatives:
        return unchanged(self._training).problem.derivatives(self._x, self._directions)

    @cached
    def _directions(self) -> Floats:
        return self._finite(profile_directions(unchanged(self._training).problem, self._x, self._free))

    @cached
    def _prior(self) -> Floats:
        return self._derivatives().prior_information()

    def _require_whole(self) -> None:
        limits.check("the number of parameters to diagnose", self._reported, limits.DIAGNOSED_WEIGHTS)

    def _padded(self, of_kept: Array, fill: float) -> Array:
        left_out = 0 if self._is_whole else self._reported - self._parameters.weights.size
        return np.pad(of_kept, (0, left_out), constant_values=fill)

    def _flat_without_a_prior(self) -> Floats:
        with_prior = self._parameters.has_prior()[self._free]
        if with_prior.all():
            return np.empty((0, len(with_prior)))
        shares, mixes = np.linalg.eigh(self._flat[:, with_prior] @ self._flat[:, with_prior].T)
        return np.asarray(mixes.T[shares < 1e-8] @ self._flat)
