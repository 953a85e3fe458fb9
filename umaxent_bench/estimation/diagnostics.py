"""How far a fit can be trusted: its covariance, and what the data leave open."""

from itertools import compress
from typing import Any

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.labels import one_each
from umaxent_bench.kernels.types import Floats, Mask

from .sampling import posterior_draws
from .search import Training
from .table_blocks import Function, flat_values

KINDS = ("hessian", "opg", "sandwich")
_LISTED = 12


def unchanged(training: Training) -> Training:
    """Check that each Parametric's function still gives the table that was fitted."""
    estimation, x, tables = training
    for block, part in estimation.parameters.blocks.items():
        if isinstance(block, Function):
            try:
                pairs = [
                    (flat_values(now), flat_values(tables[learned_table]))
                    for learned_table, now in block.tables(x[part]).items()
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
    """Works in natural units of the free coordinates, and reports on the parameters as users know them."""

    def __init__(self, training: Training) -> None:
        from scipy.linalg import block_diag

        self._training, self._x, self._parameters = training, training.x, training.estimation.parameters
        limits.check("the number of parameters to diagnose", len(self._x), limits.DIAGNOSED_WEIGHTS)
        self._free, blocks = self._parameters.free(self._x), self._parameters.blocks.items()
        slopes = [block.reported_jacobian(self._x[part]) for block, part in blocks]
        self._scales = np.concatenate([scale for scale, _ in slopes])
        self._to_reported = block_diag(*(matrix for _, matrix in slopes))[:, self._free]
        prior = block_diag(*(block.prior_information(self._x[part]) for block, part in blocks))
        self._prior: Floats = prior[np.ix_(self._free, self._free)]

    def covariance(self, kind: str, groups: Any = None) -> Floats:
        """Directions with no information are left out, and the parameters that they move get infinity."""
        arrays.one_of("kind", kind, KINDS)
        if not self._training.estimation.maximises_likelihood:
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
        loose = self._flat_without_a_prior()
        basis = np.linalg.svd(loose)[2][len(loose) :] if len(loose) else np.eye(len(self._free))
        information = basis @ (information + information.T) @ basis.T / 2
        # Scaled to a unit diagonal first, since a rare entry's curvature can be tiny and still exact.
        sizes = np.sqrt(np.abs(information.diagonal())) + 1e-150
        curvatures, directions = np.linalg.eigh(information / sizes / sizes[:, None])
        directions = (directions.T / sizes) @ basis
        curved = curvatures > 0
        inverse = (directions[curved].T / curvatures[curved]) @ directions[curved]
        if score_covariance is not None:
            inverse = inverse @ (score_covariance + self._prior) @ inverse
        slopes = self._scales[:, None] * self._to_reported
        covariance: Floats = slopes @ inverse @ slopes.T
        bad = directions[~curved] / np.linalg.norm(directions[~curved], axis=1, keepdims=True)
        lost = np.flatnonzero(self._moved_by(np.vstack([loose, bad])))
        covariance[lost] = covariance[:, lost] = np.nan
        covariance[lost, lost] = np.inf
        return covariance

    def draws(self, n: int, seed: int) -> Floats:
        if not self._training.estimation.maximises_likelihood:
            raise ValueError("draws need a likelihood fit: use fit_irl with estimator='likelihood'")
        if len(self._free) and len(self._flat_without_a_prior()):
            raise ValueError("draws need a prior, since the data leave some parameters open; set prior_std")
        information = self._finite(self.observed) if len(self._free) else np.empty((0, 0))
        return posterior_draws(unchanged(self._training), self._free, information, n, seed)

    def undetermined(self) -> Mask:
        return self._moved_by(self._flat)

    def describe(self) -> str:
        parameters = self._parameters
        flat = self._flat
        total = len(self._free)
        noun = "parameter" if parameters.others else "weight"
        weights = parameters.weights
        if not total:
            return "Every weight is held, and nothing was learned."
        if not len(flat):
            return f"The data determine {f'the {noun}' if total == 1 else f'all {total} {noun}s'}."
        undetermined = self.undetermined()
        names = (str(name) for block in parameters.blocks for name in block.names())
        loose = list(compress(names, undetermined))
        listed = ", ".join(loose[:_LISTED]) + (
            f" and {len(loose) - _LISTED} more" if len(loose) > _LISTED else ""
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
        can_shift = weights.size > 1 and weights.held is None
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
        return unchanged(self._training).estimation.information(self._x, self._free)

    @cached
    def _flat(self) -> Floats:
        """Orthonormal rows along which no prediction changes."""
        if not len(self._free):
            return np.empty((0, 0))
        try:
            return unchanged(self._training).estimation.flat_directions(self._x, self._free)
        except (np.linalg.LinAlgError, arrays.OutOfRangeError):
            return self._finite(np.array(np.nan))

    def _finite(self, information: Floats) -> Floats:
        if not np.isfinite(information).all():
            cause = self._training.estimation.warning(self._training.tables, converged=False)
            raise ValueError(
                f"there are no standard errors, since {cause or 'the fit is at the edge of its range'}"
            )
        return information

    def _moved_by(self, directions: Floats) -> Mask:
        return np.asarray(np.linalg.norm(directions @ self._to_reported.T, axis=0) > 1e-4)

    def _products(self, of: Any) -> Floats:
        return unchanged(self._training).estimation.outer_products(self._x, self._free, of)

    def _clustered(self, groups: Any) -> Floats:
        import pandas as pd

        estimation = unchanged(self._training).estimation
        weights, labels = estimation.units()
        codes, _ = pd.factorize(one_each("groups", groups, len(weights), labels))
        if codes.min() < 0:
            raise ValueError(f"groups[{codes.argmin()}] is missing, but every trajectory needs a group")
        if len(np.unique(codes[weights > 0])) < 2:
            raise ValueError("groups has only one group, which cannot show how groups differ")
        scores = estimation.unit_scores(
            self._x, self._free, lambda logs: np.bincount(codes, weights * logs).astype(float)
        )
        return scores @ scores.T

    def _flat_without_a_prior(self) -> Floats:
        held = self._parameters.has_prior()[self._free]
        if held.all():
            return np.empty((0, len(held)))
        shares, mixes = np.linalg.eigh(self._flat[:, held] @ self._flat[:, held].T)
        return np.asarray(mixes.T[shares < 1e-8] @ self._flat)
