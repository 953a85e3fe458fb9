"""A term that is a smooth function of the features: a Gaussian process, by its leading eigenfunctions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.archives import Archive
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.labels import place_of
from umaxent_bench.kernels.types import Floats, Integers

from ..model.likelihood import Domain
from .contract import AUTO, Basis, Design, Scale, Term, checked_flag, checked_scale

_MOST_ANCHORS, _RANK = 256, 64
_ROWS_A_TIME = 4096
_WILD = 10.0  # A value is an outlier beyond this many median absolute deviations.


@dataclass(frozen=True, init=False, eq=False)
class Smooth(Term):
    """A term of the reward that is any smooth function of some features. It carries over to a new map.

    It is a Gaussian process with a Matérn 3/2 kernel, on features scaled to a standard deviation of 1, wild
    values apart. Far from the features of the training map it returns to 0.

    Parameters
    ----------
    features
        The names or numbers of features. By default, all of them.
    prior_std
        The standard deviation of the function's values, before any data. "auto" chooses it by the marginal
        likelihood.
    per_kind
        In a mixture, whether each kind has its own. By default they share the term.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning. MIT Press.

    Examples
    --------
    The middle values are the commonest, which no weight on x can say:

    >>> counts = [5, 40, 240, 400, 240, 40, 5]
    >>> fit = ub.fit_maxent(np.arange(7)[:, None], counts, prior_std=2, terms={"shape": ub.Smooth()})
    >>> fit.distribution.round(2), fit.terms["shape"].values.shape
    (array([0.01, 0.04, 0.25, 0.41, 0.25, 0.04, 0.01]), (7,))
    """

    features: tuple[Hashable, ...]
    prior_std: Scale
    per_kind: bool

    def __init__(self, *features: Hashable, prior_std: Scale = AUTO, per_kind: bool = False) -> None:
        for feature in features:
            if isinstance(feature, bool) or not isinstance(feature, (str, tuple, numbers.Integral)):
                raise ValueError(
                    "Smooth takes the names or numbers of features, one by one, not a "
                    f"{type(feature).__name__}"
                )
        vars(self).update(
            features=features, prior_std=checked_scale(prior_std), per_kind=checked_flag(per_kind)
        )

    def basis(self, name: str, domains: Sequence[Domain]) -> SmoothBasis:
        """For use inside the package.

        :meta private:
        """
        from scipy.spatial.distance import pdist

        names = domains[0].feature_names
        named = {place_of(name, feature, names, "feature") for feature in self.features}
        columns = sorted(named) or list(range(len(names)))
        limits.check(f"the number of features of {name}", len(columns), limits.SMOOTHED_FEATURES)
        points = np.unique(np.vstack([_distinct(domain, columns)[0] for domain in domains]), axis=0)
        varies = np.ptp(points, axis=0) > 1e-12 * np.abs(points).max(axis=0)
        # A feature that was constant says nothing of how far apart its other values are.
        per_unit = np.divide(1, [_spread(own) for own in points.T], np.zeros(len(columns)), where=varies)
        anchors = points[np.linspace(0, len(points) - 1, min(len(points), _MOST_ANCHORS)).round().astype(int)]
        per_unit /= (np.median(pdist(anchors * per_unit)) if len(anchors) > 1 else 0.0) or 1.0
        variances, directions = np.linalg.eigh(_matern(anchors, anchors, per_unit))
        kept = np.flatnonzero(variances > 1e-10 * variances[-1])[-_RANK:]
        mixing = np.ascontiguousarray(directions[:, kept] / np.sqrt(variances[kept]))
        return SmoothBasis(columns, per_unit, anchors, mixing)


def _spread(values: Floats) -> float:
    """Return the standard deviation without any wild values, such as the -9999 that stands for unknown."""
    middle = np.quantile(values, 0.5, method="lower")
    deviations = np.abs(values - middle)
    # In a feature that is mostly one value, the others set the scale. Rounding errors do not.
    others = deviations[deviations > 1e-12 * max(abs(middle), np.quantile(deviations, 0.9, method="lower"))]
    if not len(others):
        return 0.0
    return float(values[deviations <= _WILD * np.quantile(others, 0.5, method="lower")].std())


def _distinct(domain: Domain, columns: Sequence[int]) -> tuple[Floats, Integers]:
    """Return the distinct rows of these features, and the number of each row among them, in its own shape."""
    values = domain.feature_values(columns)
    points, rows = np.unique(values.reshape(-1, len(columns)), axis=0, return_inverse=True)
    return points, rows.reshape(values.shape[:-1])


def _matern(points: Floats, anchors: Floats, per_unit: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    distances = math.sqrt(3) * cdist((points - anchors[0]) * per_unit, (anchors - anchors[0]) * per_unit)
    return np.asarray((1 + distances) * np.exp(-distances))


@dataclass(frozen=True, eq=False)
class SmoothBasis(Basis):
    """Nyström's approximation: the kernel's eigenvectors at some anchors, extended to any point."""

    columns: Sequence[int]
    per_unit: Floats  # Lengths of the kernel in a unit of each feature.
    anchors: Floats  # (anchors, features)
    mixing: Floats  # (anchors, size)

    @property
    def size(self) -> int:
        return int(self.mixing.shape[1])

    def design(self, name: str, domain: Domain) -> Design:
        points, rows = _distinct(domain, self.columns)
        limits.check(
            f"the distinct rows of features times the rank of {name}", len(points) * self.size, limits.CELLS
        )
        table = np.empty((len(points), self.size))
        for first in range(0, len(points), _ROWS_A_TIME):
            some = slice(first, first + _ROWS_A_TIME)
            np.einsum(
                "pa,ac->pc", _matern(points[some], self.anchors, self.per_unit), self.mixing, out=table[some]
            )
        return Design(self.size, rows, table)

    def shown(self, coefficients: Floats, values: Sequence[Floats]) -> Floats | list[Floats]:
        return values[0] if len(values) == 1 else list(values)

    def write(self, archive: Archive) -> Document:
        tables = {name: archive.put(getattr(self, name)) for name in ("per_unit", "anchors", "mixing")}
        return {"columns": self.columns, **tables}

    @classmethod
    def read(cls, entry: Document, archive: Archive) -> Self:
        per_unit, anchors, mixing = (
            arrays.require_finite(name, arrays.floats(name, archive[entry[name]], {axes: f"of {axes} axes"}))
            for name, axes in (("per_unit", 1), ("anchors", 2), ("mixing", 2))
        )
        columns = [arrays.whole_number("a term's feature", column, least=0) for column in entry["columns"]]
        if anchors.shape != (len(mixing), len(columns)) or len(per_unit) != len(columns):
            raise ValueError("a smooth term's tables do not fit one another")
        return cls(columns, per_unit, anchors, mixing)
