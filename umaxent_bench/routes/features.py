"""A network's turns with their features, as the domain of a reward."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Labels, Matrix, Pandas, Sparse
from umaxent_bench.core.labels import order_of, read_labels
from umaxent_bench.kernels.types import Array, Floats
from umaxent_bench.kernels.vectors import SAME_VALUE

from .network.network import Network

_MOST_IN_A_MATRIX = 500  # Weights. Past this, only the diagonal of their curvature is built.


class TurnFeatures(NamedTuple):
    """Dense products avoid BLAS, whose sums depend on its number of threads."""

    network: Network
    values: Sparse  # (K, turns), dense or a SciPy CSR array
    feature_names: Labels

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.network.before),)

    @property
    def key(self) -> tuple[str, ...]:
        return "from", "to"

    def numbered(self, column: str) -> None:
        return None

    @property
    def is_sparse(self) -> bool:
        return arrays.is_sparse(self.values)

    @property
    def ranges(self) -> Floats:
        """A constant feature counts the links of a route, so its size is its unit."""
        low, high = self.values.min(axis=1), self.values.max(axis=1)
        if self.is_sparse:
            low, high = low.toarray().ravel(), high.toarray().ravel()
        sizes = np.maximum(-low, high)
        return np.where(high - low > SAME_VALUE * sizes, high - low, np.where(sizes > 0, sizes, 1.0))

    def reward(self, weights: Floats) -> Floats:
        return np.asarray(
            weights @ self.values if self.is_sparse else np.einsum("k,kt->t", weights, self.values)
        )

    def totals(self, mass: Floats) -> Floats:
        return np.asarray(self.values @ mass if self.is_sparse else np.einsum("kt,t->k", self.values, mass))

    def second_moments(self, mass: Floats) -> Floats:
        """Return the sum of the features' outer products, weighted by `mass`; or, for many, its diagonal."""
        used = np.flatnonzero(mass > 0)
        values = self.values[:, used]
        weighted = values * mass[used]
        if len(self.feature_names) > _MOST_IN_A_MATRIX:
            return np.asarray((weighted * values).sum(axis=1))
        return np.asarray(
            (weighted @ values.T).toarray() if self.is_sparse else np.einsum("kt,jt->kj", weighted, values)
        )

    def feature_values(self, columns: Sequence[int]) -> Floats:
        limits.check("the turns times the features of a Smooth", self.shape[0] * len(columns), limits.CELLS)
        chosen = self.values[list(columns)]
        return np.asarray(chosen.toarray() if self.is_sparse else chosen).T

    def labels(self, name: str, by: str | ArrayLike) -> Array:
        if isinstance(by, str):
            return self.network.turn_column(name, by)
        return read_labels(name, by, self.network.turn_index.tolist(), "rows of city.turns")

    def in_order_of(self, names: Labels, name: str, other: str) -> TurnFeatures:
        order = order_of(self.feature_names, names, name, other)
        return TurnFeatures(self.network, self.values if order is None else self.values[order], names)


def is_for_tasks(city: Network, features: Matrix | Sequence[Matrix]) -> bool:
    """Say whether these are a list of tables, one for each task, and not the rows of one."""
    if not isinstance(features, (list, tuple)) or not features:
        return False
    first = features[0]
    if arrays.is_sparse(first) or np.ndim(first) == 2:
        return True
    return np.shape(first) == city.before.shape and len(features) != len(city.before)


def read_tables(city: Network, features: Matrix | Sequence[Matrix]) -> list[TurnFeatures]:
    """Read one table of features, or a list with one for each task, and put their columns in one order."""
    if not is_for_tasks(city, features):
        return [read_turn_features(city, features)]
    listed = cast(Sequence[Matrix], features)
    limits.check("the number of tasks that features lists", len(listed), limits.TASKS)
    tables = [read_turn_features(city, table, f"features[{number}]") for number, table in enumerate(listed)]
    named = (number for number, table in enumerate(tables) if not isinstance(table.feature_names, range))
    leader = next(named, 0)
    return [
        table.in_order_of(tables[leader].feature_names, f"features[{number}]", f"features[{leader}]")
        for number, table in enumerate(tables)
    ]


def read_turn_features(
    city: Network, features: Matrix | Sequence[Matrix], name: str = "features"
) -> TurnFeatures:
    names: Labels = ()
    if arrays.is_pandas(features):
        features, names = _from_pandas(city, features.to_frame() if features.ndim == 1 else features, name)
    if arrays.is_sparse(features):
        rows = arrays.sparse_rows(name, features.reshape(-1, 1) if features.ndim == 1 else features)
        table = arrays.to_scipy(rows, features.shape[-1] if features.ndim > 1 else 1)
        arrays.whole_number(f"the number of columns of {name}", table.shape[1])
    else:
        table = arrays.floats(name, features, {1: "(turns,)", 2: "(turns, K)"})
        table = table.reshape(len(table), -1)
    if table.shape[0] != len(city.before):
        raise ValueError(
            f"{name} has {table.shape[0]:,} rows, but needs one for each of the {len(city.before):,} rows of "
            f"city.turns"
        )
    names = names or range(table.shape[1])
    _refuse_unusable(city, table, names, name)
    return TurnFeatures(
        city, table.T.tocsr() if arrays.is_sparse(table) else np.ascontiguousarray(table.T), names
    )


def _from_pandas(city: Network, frame: Pandas, name: str) -> tuple[Sparse, list[Hashable]]:
    import pandas as pd
    from scipy import sparse

    if len(frame) == len(city.before) and not frame.index.equals(index := city.turn_index):
        frame = arrays.aligned(name, frame, index.tolist(), "rows of city.turns")
    for column, kind in frame.dtypes.items():
        if kind.kind not in "biuf" and frame[column].map(lambda cell: isinstance(cell, (str, list))).any():
            raise ValueError(
                f"{name}: the column {column!r} holds text; make a column of 0 and 1 for each value"
            )
    if not any(isinstance(kind, pd.SparseDtype) for kind in frame.dtypes):
        return frame.to_numpy(float, na_value=np.nan), frame.columns.tolist()
    columns = [
        sparse.csc_array(column.to_numpy(float, na_value=np.nan)[:, None]) for _, column in frame.items()
    ]
    return sparse.hstack(columns), frame.columns.tolist()


def _refuse_unusable(city: Network, table: Sparse, names: Labels, name: str) -> None:
    is_sparse = arrays.is_sparse(table)
    wrong = ~(np.abs(table.data if is_sparse else table) <= limits.MAGNITUDE)
    if wrong.any():
        turn, k = (
            [axis[wrong.argmax()] for axis in table.tocoo().coords] if is_sparse else arrays.first_true(wrong)
        )
        before, after = city.ids_of([city.before[turn], city.after[turn]])
        raise ValueError(
            f"{name}: {names[k]!r} is {table[turn, k]} for the turn from {before!r} to {after!r}"
        )
