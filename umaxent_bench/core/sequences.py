"""The one reader of tracks, in whatever container and with whatever spelling of a gap they come."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, cast

import numpy as np

from umaxent_bench.kernels.types import Array, Floats, Integers

from . import arrays, limits
from .inputs import Labels, Pandas, Sequences

if TYPE_CHECKING:
    import pandas as pd

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null")
_HOW_TO_MARK = (
    "Name the index 'step' to make the missing steps gaps, mark them with NaN, or pass .to_numpy() "
    "to close them up"
)


Container = Array | list[Any]  # An array with a row for each track, or a list of tracks in any form.


class Steps(NamedTuple):
    """Tracks end to end: number `i` is `values[offsets[i]:offsets[i + 1]]`. NaN is missing."""

    offsets: Integers
    values: Array  # (steps,) or (steps, columns), of integers or floats
    numbers: Integers | None = None  # Where these are some of the caller's tracks, which they are.

    def place(self, where: int) -> str:
        track = int(np.searchsorted(self.offsets, where, side="right")) - 1
        return f"trajectory {number_of(track, self.numbers)}, step {where - int(self.offsets[track])}"


def number_of(track: int, numbers: Integers | None) -> int:
    """Return the number by which the caller knows a track."""
    return int(track if numbers is None else numbers[track])


def read_steps(name: str, tracks: Container, columns: Labels | None, numbers: Integers | None) -> Steps:
    """Read a `container`, or those of its tracks that have these numbers.

    A track that is a DataFrame is matched to `columns`, if given.
    """
    if numbers is not None:
        tracks = [tracks[number] for number in numbers] if isinstance(tracks, list) else tracks[numbers]
    if not isinstance(tracks, list):
        values = tracks if _is_plain(tracks) else with_gaps(name, tracks)
        offsets = np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]
        return Steps(offsets, values.reshape(len(values) * values.shape[1], *values.shape[2:]), numbers)
    if any(map(arrays.is_pandas, tracks)):
        tracks = _by_index(name, tracks, columns, numbers)
    parts = [
        track if _is_plain(track) else with_gaps(f"{name}[{number_of(number, numbers)}]", track)
        for number, track in enumerate(tracks)
    ]
    shape = next((part.shape[1:] for part in parts if part.size), ())
    for number, part in enumerate(parts):
        if not 0 < part.ndim < 3:
            raise ValueError(
                f"{name}[{number_of(number, numbers)}] must be a sequence of steps, not of shape "
                f"{part.shape}. Put a single trajectory in a list of its own"
            )
        if part.shape[1:] != shape:
            if part.size != len(part) * np.prod(shape):
                raise ValueError(
                    f"{name}[{number_of(number, numbers)}] has steps of shape {part.shape[1:]}, but "
                    f"others have {shape}"
                )
            parts[number] = part.reshape(len(part), *shape)
    limits.check(f"the number of entries in {name}", sum(part.size for part in parts), limits.CELLS)
    return Steps(np.cumsum([0, *map(len, parts)], dtype=np.int64), np.concatenate(parts), numbers)


def container(name: str, tracks: Sequences) -> Container:
    """Return an array with a row for each track, or a list of tracks."""
    if arrays.is_pandas(tracks) and tracks.ndim == 2:
        if set(tracks.columns) != set(range(tracks.shape[1])):
            raise ValueError(
                f"{name} is a DataFrame whose columns are not the steps 0, 1, 2 and so on. Pivot a "
                "long-form table to one row per trajectory, or pass a list of sequences"
            )
        tracks = tracks.sort_index(axis=1).to_numpy()
    found: Container
    if arrays.is_sparse(tracks):
        raise ValueError(f"{name} must be dense, since a sparse array cannot tell a gap from a 0")
    if isinstance(tracks, np.ndarray) and tracks.ndim in (2, 3):
        limits.check(f"the number of entries in {name}", max(tracks.size, len(tracks)), limits.CELLS)
        found = tracks
    elif arrays.is_sequence(name, tracks):
        found = list(cast(Iterable[object], tracks))
    else:
        hint = ". A dict needs a dict of sensors as its channel" if isinstance(tracks, Mapping) else ""
        raise ValueError(f"{name} must be an (N, T) array or a list of sequences{hint}")
    if len(found) == 0:
        raise ValueError(f"{name} is empty: there is no data")
    return found


def refuse_misaligned(sensors: Mapping[str, Container], actions: Container | None) -> None:
    """Refuse pandas tracks of one trajectory that have other labels, which position would line up wrongly.

    An index named `step` says where each reading goes. Actions may lack the last label.
    """
    containers = {
        name: tracks for name, tracks in {**sensors, "actions": actions}.items() if type(tracks) is list
    }
    if len(containers) < 2:
        return
    for number, tracks in enumerate(zip(*containers.values(), strict=True)):
        indexes = [
            (name, track.index.get_level_values(-1))
            for name, track in zip(containers, tracks, strict=True)
            if arrays.is_pandas(track) and len(track)
        ]
        if all(str(index.name).casefold() == "step" for _, index in indexes):
            continue
        for (name, index), (other, others) in pairwise(indexes):
            own, theirs = (_labels_of_steps(one) for one in (index, others))
            if own[: len(theirs)] != theirs[: len(own)]:
                raise ValueError(
                    f"{name} and {other} have different labels in trajectory {number}, so their steps may "
                    "not line up. Give them one index, with NaN for what each lacks; or pass .to_numpy() to "
                    "match by position"
                )


def _labels_of_steps(index: pd.Index) -> list[Hashable]:
    is_stepped = str(index.name).casefold() == "step" and index.dtype.kind in "iu"
    return list(range(min(int(index.max()) + 1, limits.HORIZON))) if is_stepped else list(index.tolist())


def _is_plain(track: object) -> TypeGuard[Array]:
    return type(track) is np.ndarray and track.dtype.kind in "if"


def _is_missing(cell: object) -> bool:
    pandas = sys.modules.get("pandas")
    if (
        cell is None
        or cell is np.ma.masked
        or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT))
    ):
        return True
    return isinstance(cell, str) and cell.strip().casefold() in MISSING_WORDS


def with_gaps(name: str, given: object) -> Array:
    """Return an array with NaN for every spelling of a gap."""
    arrays.validated(name, given)
    try:
        if isinstance(given, (list, tuple)) and set(map(type, given)) - {int, float}:
            given = _listed_steps(given)
        array = np.asarray(given)
        if array.dtype.kind in "cmMV":
            raise TypeError("it holds complex or time values")
        mask = np.ma.getmaskarray(given) if isinstance(given, np.ma.MaskedArray) else None
        if array.dtype.kind in "OUS":
            missing = np.array([_is_missing(cell) for cell in array.ravel().tolist()], bool).reshape(
                array.shape
            )
            mask = missing if mask is None else mask | missing
            array = array.astype(object)
        if mask is not None:
            array = np.where(mask, np.nan, array)
        return array if array.dtype.kind == "i" else np.asarray(array, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a sequence of numbers, or of rows of numbers: {error}") from None


def _listed_steps(steps: Sequence[Any]) -> list[object]:
    """Keep the masks of a list's own items, and let one missing mark stand for a whole row."""
    steps = [np.nan if _is_missing(step) else step for step in steps]
    shape = next((np.shape(step) for step in steps if hasattr(step, "__len__")), ())
    if not shape:
        return steps
    return [
        np.full(shape, np.nan) if isinstance(step, float) and step != step else with_gaps("a step", step)
        for step in steps
    ]


def _by_index(
    name: str, tracks: list[Pandas], columns: Labels | None, numbers: Integers | None
) -> list[Pandas]:
    """Turn pandas tracks into arrays, so that no step which an index leaves out is closed up."""
    indexes = {
        i: track.index.get_level_values(-1) for i, track in enumerate(tracks) if arrays.is_pandas(track)
    }
    stepped = {
        i
        for i, index in indexes.items()
        if len(index) and index.dtype.kind in "iu" and str(index.name).casefold() == "step"
    }
    cells = sum((float(indexes[i].max()) + 1) * tracks[i].size / len(tracks[i]) for i in stepped)
    limits.check(f"the number of entries in {name}, with its gaps,", int(cells), limits.CELLS)
    numbered = [index.to_numpy() for index in indexes.values() if len(index) and index.dtype.kind in "iu"]
    together = np.concatenate(numbered) if numbered else np.zeros(1)
    distinct = len(np.unique(together)) == len(together)
    # The groups of one long table keep its row numbers, which say nothing about steps.
    row_numbers = len(numbered) > 1 and distinct and np.ptp(together) == len(together) - 1
    staggered = not distinct and len({index[0] for index in numbered}) > 1
    strides = {i: _strides(index) for i, index in indexes.items() if index.dtype.kind not in "iu"}
    a_step = min((own[own > 0].min(initial=np.inf) for own in strides.values()), default=1.0)

    def plain(i: int) -> Array:
        track = tracks[i]
        index = indexes[i]
        own_name = f"{name}[{number_of(i, numbers)}]"
        if not track.index.is_monotonic_increasing:
            raise ValueError(
                f"{own_name} has an unsorted index; sort it, or pass .to_numpy() to keep this order"
            )
        if track.ndim == 2 and columns is not None and track.shape[1] == len(columns) > 1:
            track = arrays.aligned(own_name, track, columns, "columns that it should have", axis=1)
        values = with_gaps(own_name, track.to_numpy())
        if i in stepped:
            if index[0] < 0 or index[-1] >= limits.HORIZON or index.has_duplicates:
                raise ValueError(f"{own_name} must have distinct steps, from 0 to below {limits.HORIZON:,}")
            spaced = np.full((index[-1] + 1, *values.shape[1:]), np.nan)
            spaced[index] = values
            return spaced
        if i in strides:
            has_holes = bool(np.any(strides[i] > 1.5 * a_step) or (0 in strides[i] and strides[i].any()))
        else:
            has_holes = not row_numbers and bool(np.any(np.diff(index.to_numpy()) > 1))
        if has_holes:
            raise ValueError(f"{own_name} has an index that leaves out steps. {_HOW_TO_MARK}")
        if i not in strides and len(index) and not row_numbers and staggered and index[0] > 0:
            raise ValueError(
                f"{own_name} has an index that starts at {index[0]}, unlike others. {_HOW_TO_MARK}"
            )
        return values

    return [plain(i) if i in indexes else track for i, track in enumerate(tracks)]


def _strides(index: pd.Index) -> Floats:
    """Return the steps of an index of numbers, dates or times, however they are held.

    Other labels have none.
    """
    import pandas as pd

    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.dtype.kind in "fmM":
        return np.asarray(
            np.diff(index.to_numpy(float) if index.dtype.kind == "f" else index.as_unit("us").asi8).astype(
                float
            )
        )
    for read in (pd.to_numeric, partial(pd.to_datetime, format="ISO8601", utc=True), pd.to_timedelta):
        with suppress(ValueError, TypeError, OverflowError):
            found = read(pd.Index(list(map(str, index)), object))
            return _strides(found.astype(float) if found.dtype.kind in "iu" else found)
    return np.empty(0)
