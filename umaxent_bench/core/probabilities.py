"""Tables whose rows are probability distributions: channels, transitions and starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.kernels.sparse import Rows, compress, normalise, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from . import arrays
from .inputs import Labels, Matrix, Sparse

if TYPE_CHECKING:
    import pandas as pd

# Rows may miss 1 by what rounding each entry to three decimals explains.
_SLACK_PER_ENTRY, _MOST_SLACK = 0.0005, 0.02


class Layout(NamedTuple):
    """The form in which a table came, so that a learned one can go back in the same."""

    shape: tuple[int, ...]  # As a dense array.
    sparse: bool = False
    labels: tuple[Labels, Labels] | None = None  # A DataFrame's rows and columns.

    def present(self, rows: Rows) -> Floats | pd.DataFrame | Sparse:
        if self.sparse:
            return arrays.to_scipy(rows, self.shape[-1])
        dense = np.zeros((len(rows.starts) - 1, self.shape[-1]))
        dense[row_of_entry(rows), rows.columns] = rows.values
        if self.labels is None:
            return dense.reshape(self.shape)
        import pandas as pd

        return pd.DataFrame(dense, *self.labels)

    def entries(self, rows: Rows) -> list[str]:
        """Name each entry by its place."""
        places = np.unravel_index(row_of_entry(rows) * self.shape[-1] + rows.columns, self.shape)
        axes = self.labels or [range(size) for size in self.shape]
        return [
            ", ".join(str(axis[i]) for axis, i in zip(axes, place, strict=True))
            for place in zip(*places, strict=True)
        ]


def distributions(
    rows: Rows, place: Callable[[int], str], hint: Callable[[], str] = str, optional: Floats = NO_VECTOR
) -> Rows:
    """Renormalise rows in place, or describe the first that is not a probability distribution."""
    bad = normalise(rows.starts, rows.values, _SLACK_PER_ENTRY, _MOST_SLACK, optional)
    if bad < 0:
        return rows
    values = rows.values[rows.starts[bad] : rows.starts[bad + 1]]
    wrong = values[~(values >= 0) | np.isinf(values)]
    if len(wrong):
        raise arrays.OutOfRangeError(f"{place(bad)} holds {wrong[0]}, which is not a probability")
    raise arrays.OutOfRangeError(f"{place(bad)} sums to {values.sum():.6g}, not 1{hint()}")


def check_distribution(name: str, vector: Floats) -> None:
    distributions(compress(vector[None]), lambda _: name)


def sums_to_one(array: Floats | Sparse, axis: int) -> bool:
    return bool(np.all(np.abs(array.sum(axis=axis) - 1) <= _MOST_SLACK))


def read_channel(
    name: str, sources: Labels, of: str, n_actions: int | None, channel: Matrix
) -> tuple[Rows, Layout]:
    """Read a row for each of `sources` or, given `n_actions`, for each source and action."""
    labels = None
    size = len(sources)
    if arrays.is_pandas(channel) and channel.ndim == 2:
        if set(channel.columns) == set(sources) != set(channel.index):
            raise ValueError(f"{name} has the {of} as its columns, not its rows; pass its transpose")
        if channel.columns.has_duplicates:
            raise ValueError(f"{name} has two columns with the same label")
        channel = arrays.aligned(name, channel, sources, of)
        if n_actions is not None:  # Tracks give symbols by number.
            channel = arrays.aligned(name, channel, range(channel.shape[1]), "symbols", axis=1)
        labels = sources, channel.columns.tolist()
    else:
        arrays.refuse_shuffled(name, sources, of)
    if sparse := arrays.is_sparse(channel):
        rows = arrays.sparse_rows(name, channel)
        shape = channel.shape
        if n_actions and n_actions > 1 and shape[:-1] == (size * n_actions,):
            shape = (size, n_actions, shape[1])
    else:
        shapes = {2: f"({of}, symbols)"} | ({3: f"({of}, actions, symbols)"} if n_actions else {})
        channel = arrays.floats(name, channel, shapes)
        rows = compress(channel.reshape(-1, channel.shape[-1]))
        shape = channel.shape

    def hint() -> str:
        fits = len(shape) == 2 and shape[1] == size and sums_to_one(channel, axis=0)
        return ". Its columns sum to 1, so pass its transpose" if fits else ""

    def place(row: int) -> str:
        if len(shape) == 2:
            return f"{name} row {sources[row]!r}"
        return f"{name} row for state {row // shape[1]}, action {row % shape[1]}"

    if shape[0] != size:
        raise ValueError(f"{name} has {shape[0]} rows, but there are {size} {of}{hint()}")
    if len(shape) == 3 and shape[1] != n_actions:
        raise ValueError(f"{name} must have shape ({size}, {n_actions}, symbols), not {shape}")
    return distributions(rows, place, hint), Layout(shape, sparse, labels)


def read_start(n_states: int, start: ArrayLike) -> tuple[Rows, Layout]:
    if arrays.is_sparse(start) and start.shape in ((n_states,), (1, n_states)):
        start = start.toarray().ravel()
    first = arrays.vector("start", start, range(n_states), "states", fill=0)
    return distributions(compress(first[None]), lambda _: "start"), Layout((n_states,))
