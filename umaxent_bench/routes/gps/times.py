"""Finding the times in a frame, however they are held or spelled."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..network.places import column_named

_OTHER_NAMES = ("timestamp", "datetime", "t")


def times_in(name: str, frame: Any) -> Floats | None:
    """Return seconds, NaN where missing; or None if the frame has no times."""
    column = column_named(frame, "time")
    if column is None:
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        for level in levels:
            if level.dtype.kind in "mM" or str(level.name).casefold() == "time":
                return in_seconds(f"{name}: its index", level)
        dated = [label for label, kind in frame.dtypes.items() if kind.kind in "mM"]
        named = [label for other in _OTHER_NAMES if (label := column_named(frame, other)) is not None]
        if len(found := dict.fromkeys(named + dated)) > 1:
            raise ValueError(
                f"{name} has the columns {list(found)}; name the one with the fixes' times 'time'"
            )
        if not found:
            return None
        (column,) = found
    return in_seconds(f"{name}: the column {column!r}", frame[column])


def in_seconds(name: str, values: Any) -> Floats:
    """Read numbers, dates, durations, or text that spells any of those."""
    import pandas as pd

    if values.dtype.kind in "iuf":
        return np.array(values.to_numpy(float, na_value=np.nan))
    if values.dtype.kind in "mM":
        moments = values.array
        return np.where(moments.isna(), np.nan, moments.as_unit("us").asi8 / 1e6)
    text = (
        pd.Series(values)
        .astype(object)
        .map(lambda cell: None if pd.isna(cell) else str(cell).strip() or None)
    )
    with suppress(ValueError):
        return in_seconds(name, pd.to_numeric(text))
    with suppress(ValueError):
        return in_seconds(name, pd.to_datetime(text, format="ISO8601", utc=True))
    with suppress(ValueError):
        return in_seconds(name, pd.to_timedelta(text))
    return _spelled_dates(name, text)


def _spelled_dates(name: str, text: Any) -> Floats:
    """A day and a month may stand either way round, which matters only if it changes the gaps."""
    import pandas as pd

    readings = []
    for dayfirst in (True, False):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            readings.append(in_seconds(name, pd.to_datetime(text, dayfirst=dayfirst, utc=True)))
    if not readings:
        unread = text[pd.to_datetime(text, format="mixed", errors="coerce", utc=True).isna() & text.notna()]
        cause = (
            f"has {unread.iloc[0]!r}, which is no time" if len(unread) else "spells its dates in several ways"
        )
        raise ValueError(f"{name} {cause}. Use seconds, or dates such as 2024-03-01 08:15:00")
    shift = readings[0] - readings[-1]
    if np.nanmax(shift) > np.nanmin(shift):
        other = text.iloc[int(np.nanargmax(np.abs(shift)))]
        raise ValueError(
            f"{name} has {other!r}, in which the day or the month may come first. Put the year first"
        )
    return readings[0]
