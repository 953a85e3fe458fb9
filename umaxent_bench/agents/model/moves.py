"""Reading an MDP's moves: its transitions, its available actions and its terminal states."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Matrix, Sparse
from umaxent_bench.core.probabilities import Layout, distributions, sums_to_one
from umaxent_bench.kernels.sparse import Rows, compress, row_of_entry
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Mask


def read_transitions(
    available: ArrayLike | None, terminal: ArrayLike | None, transitions: Matrix
) -> tuple[Rows, Layout]:
    """An action that is not `available` may have a row of zeros. A terminal state leads to itself."""
    listed = isinstance(transitions, (list, tuple)) or getattr(transitions, "dtype", None) == np.dtype(object)
    if listed and any(map(arrays.is_sparse, matrices := list(cast(Iterable[Matrix], transitions)))):
        transitions = _interleaved(matrices)
    if is_sparse := arrays.is_sparse(transitions):
        rows = arrays.sparse_rows("transitions", transitions)
        n_states = transitions.shape[-1]
        pairs = len(rows.starts) - 1
        if not pairs or not n_states or pairs % n_states:
            raise ValueError(f"sparse transitions must have shape (S * A, S), not {transitions.shape}")
        shape = transitions.shape if transitions.ndim == 3 else (n_states, pairs // n_states, n_states)
    else:
        transitions = arrays.floats("transitions", transitions, {3: "(S, A, S)"})
        rows = compress(transitions.reshape(-1, transitions.shape[2]))
        shape = transitions.shape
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
    optional = NO_VECTOR if available is None else read_action_mask(available, ends, shape[1]).ravel()
    return distributions(rows, place, hint, optional), Layout(shape, is_sparse)


def _with_ends_staying(rows: Rows, ends: Mask) -> Rows:
    n_actions = (len(rows.starts) - 1) // len(ends)
    pairs = row_of_entry(rows)
    kept = ~ends[pairs // n_actions]
    staying = np.flatnonzero(ends.repeat(n_actions))
    pairs = np.concatenate([pairs[kept], staying])
    order = np.argsort(pairs, kind="stable")
    return Rows(
        np.searchsorted(pairs[order], np.arange(len(rows.starts))).astype(np.uint64),
        np.concatenate([rows.columns[kept], staying // n_actions])[order].astype(np.uint32),
        np.concatenate([rows.values[kept], np.ones(len(staying))])[order],
    )


def read_ends(terminal: ArrayLike | None, n_states: int) -> Mask:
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


def _interleaved(matrices: list[Sparse]) -> Sparse:
    """Turn an (S, S) matrix for each action into one with row s * A + a."""
    from scipy import sparse

    shapes = [np.shape(matrix) for matrix in matrices]
    for action, shape in enumerate(shapes):
        if shape != (*shapes[0][:1], *shapes[0][:1]):
            raise ValueError(f"transitions[{action}] has shape {shape}, but each action's must be (S, S)")
    stacked = sparse.vstack([sparse.coo_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def read_action_mask(available: ArrayLike | None, ends: Mask, n_actions: int) -> Floats:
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
