"""Inputs that are matched to others by their labels: features, and an entry for each trajectory."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import NO_VECTOR, Array, Floats, Integers

from . import arrays
from .inputs import Labels, PerTrack

if TYPE_CHECKING:
    import pandas as pd


def in_order_of(name: str, given: PerTrack, labels: pd.Index | None) -> PerTrack:
    """Put what there is one of for each trajectory in the order of their `labels`, a pandas index or None."""
    if labels is not None:
        if isinstance(given, Mapping):
            import pandas as pd

            given = pd.Series(list(given.values()), pd.Index(list(given), tupleize_cols=labels.nlevels > 1))
        if arrays.is_pandas(given):
            return arrays.aligned(name, given, labels.tolist(), "trajectories")
        arrays.refuse_shuffled(name, labels.tolist(), "trajectories")
    elif arrays.is_pandas(given) and not given.index.is_monotonic_increasing:
        return arrays.aligned(name, given, range(len(given)), "trajectories")
    return given


def order_of(own: Labels, wanted: Labels, name: str, other: str) -> Integers | None:
    """Return where each wanted feature is among `own`, or None if they stand in that order already."""
    if len(own) == len(wanted) and (own == wanted or isinstance(own, range) or isinstance(wanted, range)):
        return None
    if len(own) != len(wanted):
        raise ValueError(f"{name} has {len(own)} features, but {other} has {len(wanted)}")
    place = {label: k for k, label in enumerate(own)}
    missing = [label for label in wanted if label not in place]
    if missing:
        raise ValueError(f"{name} lacks the feature {missing[0]!r}, which {other} has")
    return np.array([place[label] for label in wanted])


def place_of(name: str, key: Hashable, names: Labels, of: str) -> int:
    """Return the place of the one thing that `key` names or, unless the names are numbers, counts to."""
    listed = list(names)
    if not isinstance(key, bool):
        if listed.count(key) == 1:
            return listed.index(key)
        named_by_number = any(isinstance(one, numbers.Integral) for one in listed)
        if isinstance(key, numbers.Integral) and 0 <= int(key) < len(listed) and not named_by_number:
            return int(key)
    shown = ", ".join(map(repr, listed[:8])) + (", ..." if len(listed) > 8 else "")
    raise ValueError(f"{name} has the key {key!r}, which is not the name or number of one {of}: {shown}")


def read_labels(name: str, given: PerTrack, keys: Labels, of: str) -> Array:
    """Return a flat array with a label for each key, which a Series is matched to. A label may be a tuple."""
    import pandas as pd

    values = arrays.validated(name, given)
    if arrays.is_pandas(given) and given.ndim == 1:
        values = arrays.aligned(name, given, keys, of)
    if getattr(values, "ndim", 1) != 1 or len(values) != len(keys):
        found = f"shape {values.shape}" if hasattr(values, "shape") else f"{len(values):,}"
        raise ValueError(f"{name} needs a label for each of the {len(keys):,} {of}, but has {found}")
    return np.asarray(pd.Series(values).to_numpy())


def one_each(name: str, given: PerTrack, size: int, labels: pd.Index | None) -> Array:
    """Return an array with an entry for each trajectory, matched to their `labels` if they have any."""
    given = in_order_of(name, arrays.validated(name, given), labels)
    values = np.asarray(given, object) if isinstance(given, (list, tuple)) else np.asarray(given)
    if values.shape != (size,):
        raise ValueError(
            f"{name} must have shape ({size},), an entry for each trajectory, not {values.shape}"
        )
    return values


def read_sample_weight(
    sample_weight: PerTrack | None,
    size: int,
    labels: pd.Index | None,
    name: str = "sample_weight",
    may_be_zero: bool = False,
) -> Floats:
    if sample_weight is None:
        return NO_VECTOR
    given = in_order_of(name, sample_weight, labels)
    plain = given.to_numpy() if arrays.is_pandas(given) else given
    weights = arrays.vector(name, plain, range(size), "trajectories")
    if weights.min() < 0:
        raise ValueError(f"{name}[{weights.argmin()}] is {weights.min()}, which is negative")
    if not (weights.any() or may_be_zero):
        raise ValueError("sample_weight is all zero: there is no data")
    return weights


def by_task(given: PerTrack, n_tasks: int, listed_by: str = "mdp") -> list[tuple[int, Integers]]:
    task = arrays.floats("task", given, {1: "(N,)"})
    wrong = ~np.isin(task, np.arange(n_tasks))
    if wrong.any():
        raise ValueError(
            f"task[{wrong.argmax()}] is {task[wrong.argmax()]:g}, but the tasks are the whole numbers 0 to "
            f"{n_tasks - 1}, as {listed_by} lists them"
        )
    order = np.argsort(task, kind="stable")
    used, firsts = np.unique(task[order], return_index=True)
    return list(zip(used.astype(int).tolist(), np.split(order, firsts[1:]), strict=True))
