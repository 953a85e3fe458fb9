"""One .npz file of plain arrays and a JSON header that refers to them by name."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import IO, TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.kernels.extensions.interrupts import deferring_ctrl_c
from umaxent_bench.kernels.sparse import Rows

from . import arrays, limits
from .inputs import Document
from .probabilities import Layout

if TYPE_CHECKING:
    import pandas as pd


class Archive(dict[str, Any]):
    def put(self, array: ArrayLike | None) -> str:
        self[name := f"array{len(self)}"] = np.asarray(array)
        return name

    def put_labels(self, index: pd.Index) -> str | list[Hashable]:
        """Numbers and dates go into an array, which keeps their type. Other labels go into the header."""
        is_plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM"
        return self.put(index.to_numpy()) if is_plain else index.tolist()

    def labels(self, entry: Any) -> pd.Index:
        return self[entry] if isinstance(entry, str) else labels(entry)

    def put_table(self, rows: Rows | None, layout: Layout | None) -> Document | None:
        if rows is None or layout is None:
            return None
        labels = layout.labels and [list(axis) for axis in layout.labels]
        return {
            "rows": [self.put(part) for part in rows],
            "shape": layout.shape,
            "sparse": layout.sparse,
            "labels": labels,
        }

    def table(self, entry: Mapping[str, Any] | None) -> Any:
        """Return a table in the form that a user would pass it."""
        from scipy import sparse

        if entry is None:
            return None
        starts, columns, values = (self[name] for name in entry["rows"])
        shape = tuple(entry["shape"])
        if not entry["sparse"]:
            limits.check("the size of a table", (len(starts) - 1) * shape[-1], limits.CELLS)
        parts = values, columns.astype(np.int64), starts.astype(np.int64)
        matrix = sparse.csr_array(parts, shape=(len(starts) - 1, shape[-1]))
        axes = entry["labels"] and tuple(labels(axis) for axis in entry["labels"])
        return Layout(shape, entry["sparse"], axes).present(arrays.sparse_rows("a table", matrix))

    def packed(self, header: Document) -> bytes:
        text = json.dumps(header, default=_plain).encode()
        buffer = io.BytesIO()
        with deferring_ctrl_c():  # An interrupted zipfile raises a ValueError as it closes.
            np.savez_compressed(buffer, **self, header=np.frombuffer(text, np.uint8))
        return buffer.getvalue()


def unpacked(file: IO[bytes]) -> tuple[Document, Archive]:
    if file.read(2) != b"PK":
        raise ValueError("it is not an .npz file")
    archive = Archive()
    with zipfile.ZipFile(file) as members:
        for member in members.infolist():
            with members.open(member) as array:
                version = np.lib.format.read_magic(array)
                read = (
                    np.lib.format.read_array_header_1_0
                    if version == (1, 0)
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, kind = read(array)
            # NumPy would allocate whatever the header claims, before reading a byte.
            if np.prod(shape, dtype=float) * kind.itemsize > min(member.file_size, 8 * limits.CELLS):
                raise ValueError(f"{member.filename} claims the shape {shape}, which it does not hold")
            with members.open(member) as array:
                archive[member.filename.removesuffix(".npy")] = np.lib.format.read_array(
                    array, allow_pickle=False
                )
    return json.loads(archive["header"].tobytes()), archive


def labels(listed: Iterable[object]) -> list[Hashable]:
    return [_label(entry) for entry in listed]


def _label(entry: Any) -> Hashable:
    """JSON turned each tuple into a list, and `_plain` turned pandas' scalars and the like into dicts."""
    if isinstance(entry, list):
        return tuple(labels(entry))
    if not isinstance(entry, dict):
        return cast(Hashable, entry)
    import pandas as pd

    readers: dict[str, Callable[..., Hashable]] = {
        "interval": pd.Interval,
        "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
        "timestamp": lambda text, zone: pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text),
        "timedelta": pd.Timedelta,
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "decimal": Decimal,
        "bytes": bytes.fromhex,
    }
    ((kind, parts),) = entry.items()
    return readers[kind](*labels(parts))


def _plain(label: object) -> object:
    """Return what JSON can hold. A label of a type that is not listed here is kept as its text."""
    if isinstance(label, (np.generic, np.ndarray)) and label.dtype.kind not in "mM":
        return label.tolist()
    import pandas as pd

    if isinstance(label, pd.Interval):
        return {"interval": [label.left, label.right, label.closed]}
    if isinstance(label, pd.Period):
        return {"period": [label.ordinal, label.freqstr]}
    if isinstance(label, (datetime, np.datetime64)):
        moment = pd.Timestamp(label)
        # A zone with a name has it in `key` or, from pytz, in `zone`. The text holds the offset of any other.
        zone = getattr(moment.tz, "key", getattr(moment.tz, "zone", None))
        return {"timestamp": [moment.isoformat(), zone]}
    if isinstance(label, (timedelta, np.timedelta64)):
        return {"timedelta": [str(pd.Timedelta(label))]}
    if isinstance(label, (date, time)):
        return {"date" if isinstance(label, date) else "time": [label.isoformat()]}
    if isinstance(label, bytes):
        return {"bytes": [label.hex()]}
    return {"decimal": [str(label)]} if isinstance(label, Decimal) else str(label)
