"""How far a fit can be trusted: its covariance, and what the data leave open."""

from itertools import compress
from typing import Any

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import one_each
from umaxent_bench.kernels.types import Floats, Mask

from .derivatives import Derivatives, axes
from .profile import profile_directions
from .sampling import posterior_draws
from .search import Training
from .table_blocks import Function, flat_values

KINDS = ("hessian", "opg", "sandwich")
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
    """Works in natural units of the free coordinates, and reports on the parameters as users know them.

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

    def covariance(self, kind: str, groups: Any = None) -> Floats:
        self._require_whole()
        return self._covariance(kind, groups)

    def standard_errors(self, kind: str, groups: Any = None) -> Floats:
        return np.asarray(
            self._padded(np.sqrt(np.maximum(self._covariance(kind, groups).diagonal(), 0)), np.nan)
        )

    def _covariance(self, kind: str, groups: Any) -> Floats:
        """Directions with no information are left out, and the parameters that they move get infinity."""
        arrays.one_of("kind", kind, KINDS)
        if not self._problem.maximises_likelihood:
            raise ValueError("standard errors need a likelihood fit: use fit_irl with estimator='likelihood'")
        if groups is not None and kind != "sandwich":
            raise ValueError(
                f"groups needs kind='sandwich', not {kind!r}, which takes every trajectory as independent"
            )
        if not len(self._free):
            return np.zeros((len(self._scales),) * 2)
        score_covariance = None
        if kind == "sandwich":
            score_covariance = self._products("units") if groups is None else self._clustered(groups)
        information = self._finite(self._products("steps") + self._prior if kind == "opg" else self.observed)
        unbounded = self._flat_without_a_prior()
        basis = np.linalg.svd(unbounded)[2][len(unbounded) :] if len(unbounded) else np.eye(len(self._free))
        information = basis @ (information + information.T) @ basis.T / 2
        # Scaled to a unit diagonal first, since a rare entry's curvature can be tiny and still exact.
        sizes = np.sqrt(np.abs(information.diagonal())) + 1e-150
        curvatures, directions = np.linalg.eigh(information / sizes / sizes[:, None])
        directions = (directions.T / sizes) @ basis
        curved = curvatures > 0
        inverse = (directions[curved].T / curvatures[curved]) @ directions[curved]
        if score_covariance is not None:
            inverse = inverse @ (score_covariance + self._prior) @ inverse
        jacobian = self._scales[:, None] * self._to_reported
        covariance: Floats = jacobian @ inverse @ jacobian.T
        bad = directions[~curved] / np.linalg.norm(directions[~curved], axis=1, keepdims=True)
        lost = np.flatnonzero(self._moved_by(np.vstack([unbounded, bad])))
        covariance[lost] = covariance[:, lost] = np.nan
        covariance[lost, lost] = np.inf
        return covariance

    def draws(self, n: int, seed: int) -> Floats:
        self._require_whole()
        if not self._problem.maximises_likelihood:
            raise ValueError("draws need a likelihood fit: use fit_irl with estimator='likelihood'")
        if len(self._free) and len(self._flat_without_a_prior()):
            raise ValueError("draws need a prior, since the data leave some parameters open; set prior_std")
        information = self._rough_information() if len(self._free) else np.empty((0, 0))
        return posterior_draws(unchanged(self._training), self._directions, information, n, seed)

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

    def _products(self, of: Any) -> Floats:
        return self._derivatives().outer_products(of)

    def _clustered(self, groups: Any) -> Floats:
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

    def _padded(self, of_kept: Any, fill: Any) -> Any:
        left_out = 0 if self._is_whole else self._reported - self._parameters.weights.size
        return np.pad(of_kept, (0, left_out), constant_values=fill)

    def _flat_without_a_prior(self) -> Floats:
        with_prior = self._parameters.has_prior()[self._free]
        if with_prior.all():
            return np.empty((0, len(with_prior)))
        shares, mixes = np.linalg.eigh(self._flat[:, with_prior] @ self._flat[:, with_prior].T)
        return np.asarray(mixes.T[shares < 1e-8] @ self._flat)
