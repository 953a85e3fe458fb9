"""Tables whose rows are probability distributions: channels, transitions and starts."""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ..kernels.sparse import Rows, compress, normalise, row_of_entry
from ..kernels.types import NO_VECTOR, Floats, Mask
from . import arrays

# Rows may miss 1 by what rounding each entry to three decimals explains.
_SLACK_PER_ENTRY, _MOST_SLACK = 0.0005, 0.02


class Layout(NamedTuple):
    """The form in which a table came, so that a learned one can go back in the same."""

    shape: tuple[int, ...]  # As a dense array.
    sparse: bool = False
    labels: tuple[Sequence[Any], Sequence[Any]] | None = None  # A DataFrame's rows and columns.

    def present(self, rows: Rows) -> Any:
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


def sums_to_one(array: Any, axis: int) -> bool:
    return bool(np.all(np.abs(array.sum(axis=axis) - 1) <= _MOST_SLACK))


def read_channel(
    name: str, sources: Sequence[Any], of: str, n_actions: int | None, channel: Any
) -> tuple[Rows, Layout]:
    """Read a row for each of `sources` or, given `n_actions`, for each source and action."""
    labels, size = None, len(sources)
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
        rows, shape = arrays.sparse_rows(name, channel), channel.shape
        if n_actions and n_actions > 1 and shape[:-1] == (size * n_actions,):
            shape = (size, n_actions, shape[1])
    else:
        shapes = {2: f"({of}, symbols)"} | ({3: f"({of}, actions, symbols)"} if n_actions else {})
        channel = arrays.floats(name, channel, shapes)
        rows, shape = compress(channel.reshape(-1, channel.shape[-1])), channel.shape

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


def read_transitions(available: Any, terminal: Any, transitions: Any) -> tuple[Rows, Layout]:
    """An action that is not `available` may have a row of zeros. A terminal state leads to itself."""
    listed = isinstance(transitions, (list, tuple)) or getattr(transitions, "dtype", None) == np.dtype(object)
    if listed and any(map(arrays.is_sparse, transitions)):
        transitions = _interleaved(list(transitions))
    if is_sparse := arrays.is_sparse(transitions):
        rows, n_states = arrays.sparse_rows("transitions", transitions), transitions.shape[-1]
        pairs = len(rows.starts) - 1
        if not pairs or not n_states or pairs % n_states:
            raise ValueError(f"sparse transitions must have shape (S * A, S), not {transitions.shape}")
        shape = transitions.shape if transitions.ndim == 3 else (n_states, pairs // n_states, n_states)
    else:
        transitions = arrays.floats("transitions", transitions, {3: "(S, A, S)"})
        rows, shape = compress(transitions.reshape(-1, transitions.shape[2])), transitions.shape
    if shape[0] != shape[2]:
        turn = ". For (A, S, S), pass its transpose(1, 0, 2)" if shape[1] == shape[2] else ""
        raise ValueError(f"transitions must have shape (S, A, S), not {shape}{turn}")

    def hint() -> str:
        turned = not is_sparse and sums_to_one(transitions, axis=0)
        return ". It sums to 1 along its first axis, so pass its transpose" if turned else ""

    def place(row: int) -> str:
        return f"transitions row for state {row // shape[1]}, action {row % shape[1]}"

    ends = read_ends(terminal, shape[0])
    if terminal is not None:
        rows = _with_ends_staying(rows, ends)
    optional = NO_VECTOR if available is None else read_barrier(available, ends, shape[1]).ravel()
    return distributions(rows, place, hint, optional), Layout(shape, is_sparse)


def _with_ends_staying(rows: Rows, ends: Mask) -> Rows:
    n_actions, pairs = (len(rows.starts) - 1) // len(ends), row_of_entry(rows)
    kept, staying = ~ends[pairs // n_actions], np.flatnonzero(ends.repeat(n_actions))
    pairs = np.concatenate([pairs[kept], staying])
    order = np.argsort(pairs, kind="stable")
    return Rows(
        np.searchsorted(pairs[order], np.arange(len(rows.starts))).astype(np.uint64),
        np.concatenate([rows.columns[kept], staying // n_actions])[order].astype(np.uint32),
        np.concatenate([rows.values[kept], np.ones(len(staying))])[order],
    )


def read_ends(terminal: Any, n_states: int) -> Mask:
    """Return (S,) booleans, from the numbers of the terminal states or from such booleans."""
    ends = np.zeros(n_states, bool)
    if terminal is None:
        return ends
    if arrays.is_pandas(terminal) and np.asarray(terminal).dtype == bool:
        terminal = arrays.aligned("terminal", terminal, range(n_states), "states", fill=False)
    given = sorted(terminal) if isinstance(terminal, Set) else terminal
    if np.size(given) == 0:
        return ends
    states = np.atleast_1d(arrays.floats("terminal", given, {0: "()", 1: "(states,)"}))
    if np.asarray(given).dtype == bool:
        if len(states) != n_states:
            raise ValueError(f"terminal has {len(states)} booleans, but there are {n_states} states")
        return np.asarray(states == 1)
    if len(states) == n_states > 2 and np.isin(states, (0, 1)).all():
        raise ValueError("terminal lists states by number, but looks like a mask; pass it as booleans")
    wrong = ~np.isin(states, np.arange(n_states))
    if wrong.any():
        raise ValueError(
            f"terminal[{wrong.argmax()}] is {states[wrong.argmax()]:g}, but the states are the whole numbers "
            f"0 to {n_states - 1}"
        )
    ends[states.astype(np.int64)] = True
    return ends


def _interleaved(matrices: list[Any]) -> Any:
    """Turn an (S, S) matrix for each action into one with row s * A + a."""
    from scipy import sparse

    shapes = [np.shape(matrix) for matrix in matrices]
    for action, shape in enumerate(shapes):
        if shape != (*shapes[0][:1], *shapes[0][:1]):
            raise ValueError(f"transitions[{action}] has shape {shape}, but each action's must be (S, S)")
    stacked = sparse.vstack([sparse.coo_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def read_barrier(available: Any, ends: Mask, n_actions: int) -> Floats:
    """Return what is added to an (S, A) reward: -inf for an unavailable action, or else 0."""
    n_states = len(ends)
    if available is None:
        return np.zeros((n_states, n_actions))
    if arrays.is_pandas(available) and available.ndim == 2:
        available = arrays.aligned("available", available, range(n_states), "states")
        available = arrays.aligned("available", available, range(n_actions), "actions", axis=1)
    mask = arrays.floats("available", available, {2: "(S, A)"})
    if mask.shape != (n_states, n_actions):
        raise ValueError(f"available must have shape ({n_states}, {n_actions}), not {mask.shape}")
    wrong = (mask != 0) & (mask != 1)
    if wrong.any():
        place = arrays.first_true(wrong)
        raise ValueError(f"available{place} is {mask[tuple(place)]}, but must be True or False")
    stuck = ~mask.any(axis=1)
    if (stuck & ~ends).any():
        raise ValueError(
            f"available: state {(stuck & ~ends).argmax()} has no action. List an end state in terminal=, "
            "or give it an action that leads back to itself"
        )
    mask[stuck] = 1
    return np.where(mask == 1, 0.0, -np.inf)


def read_start(n_states: int, start: Any) -> tuple[Rows, Layout]:
    if arrays.is_sparse(start) and start.shape in ((n_states,), (1, n_states)):
        start = start.toarray().ravel()
    first = arrays.vector("start", start, range(n_states), "states", fill=0)
    return distributions(compress(first[None]), lambda _: "start"), Layout((n_states,))
