"""Turn what callers pass into private float arrays, or say what is wrong and where."""

from __future__ import annotations

import math
import numbers
import pickle
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import NO_VECTOR, Array, Floats
from umaxent_bench.kernels.vectors import largest

from . import limits
from .inputs import Labels, Pandas, Sparse

if TYPE_CHECKING:
    from scipy import sparse

SomeArray = TypeVar("SomeArray", bound=Array)

_PLAIN = frozenset({np.ndarray, list, tuple, float, int})

_FLOAT = np.dtype(np.float64)


class OutOfRangeError(ValueError):
    """A table has the right form, but holds a number that it may not."""


class DivergenceError(OutOfRangeError):
    """Under some reward, never arriving pays without bound.

    It carries a loop that shows this, whose gain is `gain + gradient @ (other - reward)` under any other
    reward. Only those that make it negative can be feasible.
    """

    def __init__(self, message: str, gain: float = 0.0, gradient: Floats = NO_VECTOR) -> None:
        super().__init__(message)
        self.gain = gain
        self.gradient = gradient


class Portable:
    """Is pickled as one string of bytes.

    Otherwise joblib hands a worker read-only views of large arrays, which no kernel was compiled for.
    """

    def __getstate__(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def is_pandas(value: object) -> TypeGuard[Pandas]:
    if type(value) is np.ndarray:
        return False
    pandas = sys.modules.get("pandas")  # Nobody can hold a DataFrame without having imported it.
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def is_sparse(value: object) -> TypeGuard[Sparse]:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and type(value) is not np.ndarray and bool(sparse.issparse(value))


def validated(name: str, value: object) -> Any:
    """The one door for array-like input. Return it, unless it has named axes that only its own library reads.

    Taken by position, such an object could be transposed or out of order, with nothing to show it.
    """
    if type(value) in _PLAIN or is_pandas(value):
        return value
    if hasattr(value, "columns") or isinstance(getattr(value, "dims", None), (tuple, Mapping)):
        kind = f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"
        raise ValueError(
            f"{name} is a {kind}, whose named axes would be ignored. Convert it to pandas, which is matched "
            "by label; or to a NumPy array, with its axes in the documented order"
        )
    return value


def is_sequence(name: str, value: object) -> TypeGuard[Iterable[object]]:
    """Say whether iterating over it gives its items in an order that means something."""
    return np.iterable(validated(name, value)) and not isinstance(value, (str, bytes, Mapping, Set))


def read_only(array: SomeArray) -> SomeArray:
    array.setflags(write=False)
    return array


def first_true(mask: ArrayLike) -> list[int]:
    """Return the place of the first entry that is True, as an index for each axis."""
    return [int(index) for index in np.unravel_index(np.argmax(mask), np.shape(mask))]


def whole_number(name: str, value: object, least: int = 1) -> int:
    if (
        not (type(value) is int or (isinstance(value, (int, np.integer)) and not isinstance(value, bool)))
        or value < least
    ):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def is_number(value: object) -> TypeGuard[float]:
    return type(value) is float or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def positive_number(name: str, value: object) -> float:
    if not (is_number(value) and 0 < value < math.inf):
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {value!r}")
    return value


def refuse_shuffled(name: str, labels: Labels, of: str) -> None:
    """An array has no labels. Beside shuffled numbers, position and label would disagree."""
    if (
        not isinstance(labels, range)
        and labels != (numbers := list(range(len(labels))))
        and set(labels) == set(numbers)
    ):
        raise ValueError(
            f"{name} has no labels, and the {of} are labelled out of order ({labels[0]}, {labels[1]}, ...), "
            "so they could be matched by label or by position. Sort the pandas input by its labels, or "
            f"label {name} too"
        )


def aligned(
    name: str, table: Pandas, labels: Labels, of: str, *, axis: int = 0, fill: float | None = None
) -> Pandas:
    """Order one axis of a pandas object by `labels`. Missing labels get `fill`, if there is one."""
    own = table.axes[axis]
    if own.has_duplicates:
        raise ValueError(f"{name} has the label {own[own.duplicated()].tolist()[0]!r} twice")
    known = set(labels)
    for label in own.tolist():
        if label not in known:
            hint = f", which are numbered 0 to {len(labels) - 1}" if isinstance(labels, range) else ""
            raise ValueError(
                f"{name} has the label {label!r}, which is not among the {of}{hint}. pandas inputs "
                "are matched by label; pass .to_numpy() to match by position"
            )
    if fill is None and len(own) < len(labels):
        missing = next(label for label in labels if label not in own)
        raise ValueError(f"{name} has no entry labelled {missing!r}, which is one of the {of}")
    return table.reindex(**{("index", "columns")[axis]: list(labels)}, fill_value=fill)


def floats(name: str, value: object, shapes: dict[int, str]) -> Floats:
    """Return a C-ordered float64 copy, whose number of dimensions is a key of `shapes`."""
    if type(value) is np.ndarray:
        if value.dtype is _FLOAT and value.ndim in shapes and 0 < value.size <= limits.CELLS:
            return value.copy()
    else:
        if is_sparse(validated(name, value)):
            raise ValueError(f"{name} must be a dense array; pass .toarray()")
        if isinstance(value, (list, tuple)) and value:
            validated(f"{name}[0]", value[0])
    try:
        given = np.asarray(value)
        if given.dtype.kind in "cmM" or (type(value) is not np.ndarray and np.ma.is_masked(value)):
            raise TypeError("it holds complex, time or masked values")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if given.ndim not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(shapes.values())}, not {given.shape}")
    if given.size == 0:
        raise ValueError(f"{name} is empty: there is no data in shape {given.shape}")
    if given.size > limits.CELLS:
        limits.check(f"the number of entries in {name}", given.size, limits.CELLS)
    try:
        return given.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}") from None


def require_finite(name: str, array: Floats) -> Floats:
    fine = np.abs(array) <= limits.MAGNITUDE
    if not fine.all():
        place = first_true(~fine)
        raise OutOfRangeError(
            f"{name}{place} is {array[tuple(place)]}; entries must be finite, and at most "
            f"{limits.MAGNITUDE:g} in size"
        )
    return array


def vector(name: str, value: object, labels: Labels, of: str, fill: float | None = None) -> Floats:
    """Return one finite number for each label."""
    if is_pandas(value):
        value = aligned(name, value, labels, of, fill=fill)
    array = floats(name, value, {1: f"({of},)"})
    if len(array) != len(labels):
        raise ValueError(f"{name} has {len(array)} entries, but there are {len(labels)} {of}")
    return array if largest(array) <= limits.MAGNITUDE else require_finite(name, array)


def sparse_rows(name: str, matrix: Sparse) -> Rows:
    """Copy a SciPy sparse matrix, trusting none of its indices."""
    from scipy import sparse

    if matrix.ndim == 3:
        matrix = matrix.reshape(-1, matrix.shape[2])
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise ValueError(f"{name}, when sparse, must be two-dimensional and real")
    limits.check(f"the number of rows of {name}", matrix.shape[0], limits.CELLS)
    limits.check(f"the number of columns of {name}", matrix.shape[1], limits.STATES)
    try:
        copy = matrix.copy()
        if hasattr(copy, "check_format"):
            copy.check_format(full_check=True)
        entries = copy.tocoo()
        csr = sparse.csr_array((entries.data.astype(np.float64), entries.coords), shape=matrix.shape)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    csr.eliminate_zeros()
    csr.sort_indices()
    return Rows(csr.indptr.astype(np.uint64), csr.indices.astype(np.uint32), csr.data)


def to_scipy(rows: Rows, width: int) -> sparse.csr_array:
    from scipy import sparse

    parts = rows.values.copy(), rows.columns.astype(np.int64), rows.starts.astype(np.int64)
    return sparse.csr_array(parts, shape=(len(rows.starts) - 1, width))
