"""The features of an MDP's states and actions, of which a reward is a weighted sum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Labels, Matrix
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows, compress, identity
from umaxent_bench.kernels.types import Floats, Integers
from umaxent_bench.kernels.vectors import SAME_VALUE

from ..kernels.matching import feature_totals

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Features:
    rows: Rows  # One for each state, or for each state and action.
    names: Labels
    ranges: Floats  # Each feature's range: the standardised unit of its weight is 1 / range.
    layout: Layout | None  # None for one indicator a state.

    def vector(self, name: str, values: ArrayLike) -> Floats:
        return arrays.vector(name, values, self.names, "features")

    def totals(self, mass: Floats) -> Floats:
        """Return the sum of the features, weighted by an (S, A) mass."""
        return feature_totals(self.rows, mass, len(self.names))

    def picked(self, columns: Integers) -> Features:
        """Return these features alone, in this order."""
        rows = arrays.sparse_rows("features", arrays.to_scipy(self.rows, len(self.names))[:, columns])
        layout = self.layout or Layout((len(self.names), 0), sparse=True)
        layout = layout._replace(shape=(*layout.shape[:-1], len(columns)))
        return Features(rows, [self.names[k] for k in columns], self.ranges[columns], layout)

    def dense(self, n_actions: int, n_states: int) -> Floats:
        """Return (S, A, K)."""
        table = Layout((len(self.rows.starts) - 1, len(self.names))).present(self.rows)
        return np.broadcast_to(
            table.reshape(n_states, -1, len(self.names)), (n_states, n_actions, len(self.names))
        )


def read_features(features: Matrix | None, n_states: int, n_actions: int) -> Features:
    if features is None:
        return Features(identity(n_states), range(n_states), np.ones(n_states), None)
    names = None
    if arrays.is_pandas(features) and features.ndim == 2:
        names = features.columns.tolist()
        features = _by_label(features, n_states, n_actions)
    if is_sparse := arrays.is_sparse(features):
        rows = arrays.sparse_rows("features", features)
        shape = features.shape
        wrong = ~(np.abs(rows.values) <= limits.MAGNITUDE)
        if wrong.any():
            j = wrong.argmax()
            row = np.searchsorted(rows.starts, j, side="right") - 1
            raise ValueError(
                f"features[{row}, {rows.columns[j]}] is {rows.values[j]}; entries must be finite"
            )
    else:
        dense = arrays.floats("features", features, {2: "(S, K)", 3: "(S, A, K)"})
        rows = compress(arrays.require_finite("features", dense).reshape(-1, dense.shape[-1]))
        shape = dense.shape
    if shape[:-1] == (n_states * n_actions,) and n_actions > 1:
        shape = (n_states, n_actions, shape[1])
    if shape[:-1] not in ((n_states,), (n_states, n_actions)) or not shape[-1]:
        raise ValueError(
            f"features must have shape ({n_states}, K) or ({n_states}, {n_actions}, K), not {shape}"
        )
    return Features(rows, names or range(shape[-1]), _ranges(rows, shape[-1]), Layout(shape, is_sparse))


def _by_label(frame: pd.DataFrame, n_states: int, n_actions: int) -> pd.DataFrame:
    if frame.index.nlevels == 2:
        pairs = [(s, a) for s in range(n_states) for a in range(n_actions)]
        return arrays.aligned("features", frame, pairs, "pairs of a state and an action")
    if len(frame) == n_states * n_actions:
        return arrays.aligned("features", frame, range(len(frame)), "rows s * A + a")
    return arrays.aligned("features", frame, range(n_states), "states")


def _ranges(rows: Rows, size: int) -> Floats:
    """A constant feature has no range, and gets its own size instead, or 1."""
    has_zeros = np.bincount(rows.columns, minlength=size) < len(rows.starts) - 1
    low = np.where(has_zeros, 0.0, np.inf)
    high = np.where(has_zeros, 0.0, -np.inf)
    np.minimum.at(low, rows.columns, rows.values)
    np.maximum.at(high, rows.columns, rows.values)
    varies = high - low > SAME_VALUE * np.maximum(np.abs(low), np.abs(high))
    return np.where(varies, high - low, np.where(high == 0, 1.0, np.abs(high)))
