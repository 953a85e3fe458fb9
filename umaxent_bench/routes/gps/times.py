"""Reading the times of fixes. Each spelling is recognised by its form, and read by one call to pandas.

timeline.py then checks the result against what a vehicle can do.
"""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from umaxent_bench.core.sequences import MISSING_WORDS
from umaxent_bench.kernels.types import Floats

from ..network.places import column_named

DAY = 86_400.0
NO_TIME = *MISSING_WORDS, "nat", r"\n", "0000-00-00", "0000-00-00 00:00:00"  # The last three are MySQL's.
_OTHER_NAMES = ("timestamp", "datetime", "t")
_MOST_UNREAD = 0.01  # Of the cells. Their rows are then incomplete.
_DIGITS_OF_A_DATE = {"%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}  # Each form, and what a year counts for in it.
_UNIX_UNITS = {1e17: 1e9, 1e14: 1e6, 1e11: 1e3}  # Past each size, so many make a second since 1970.


def times_in(name: str, frame: pd.DataFrame) -> Floats | None:
    """Return seconds, NaN where missing; or None if the frame has no times."""
    column = column_named(frame, "time")
    if column is None:
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        for level in levels:
            if level.dtype.kind in "mM" or str(level.name).casefold() == "time":
                return with_dates(name, in_seconds(f"{name}: its index", level), frame)
        dated = [label for label, kind in frame.dtypes.items() if kind.kind in "mM"]
        named = [label for other in _OTHER_NAMES if (label := column_named(frame, other)) is not None]
        if len(found := dict.fromkeys(named + dated)) > 1:
            raise ValueError(
                f"{name} has the columns {list(found)}; name the one with the fixes' times 'time'"
            )
        if not found:
            return None
        (column,) = found
    return with_dates(name, in_seconds(f"{name}: the column {column!r}", frame[column]), frame)


def are_times_of_day(seconds: Floats) -> bool:
    """A zone's offset can take one a little outside the day."""
    return not np.any((seconds < -DAY) | (seconds >= 2 * DAY))


def with_dates(name: str, seconds: Floats, frame: pd.DataFrame) -> Floats:
    """Add the frame's column `date`, if it has one and these are only times of day."""
    column = column_named(frame, "date")
    if column is None or not are_times_of_day(seconds):
        return seconds
    dates = frame[column]
    if dates.dtype.kind in "iuf" or dates.astype(str).str.fullmatch(r"\d{8}|nan|").all():
        digits = dates.astype(str).str.removesuffix(".0")
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
        if dates.isna().all():
            return seconds
    days = in_seconds(f"{name}: the column {column!r}", dates)
    # A column that holds the whole moment is not a date to add.
    return seconds + days if not np.any(days % 900 > 0) else seconds + DAY * np.floor(days / DAY)


def in_seconds(name: str, values: "pd.Series | pd.Index") -> Floats:
    """Read numbers, dates, durations, or text that spells any of those."""
    if values.dtype.kind in "iuf":
        return _from_numbers(np.array(values.to_numpy(float, na_value=np.nan)))
    if values.dtype.kind in "mM":
        moments = (pd.DatetimeIndex if values.dtype.kind == "M" else pd.TimedeltaIndex)(values)
        return np.where(moments.isna(), np.nan, moments.as_unit("us").asi8 / 1e6)
    codes, cells = pd.factorize(np.asarray(values, object))
    texts = pd.Series([str(cell).strip() for cell in cells], dtype=object)
    is_given = ~texts.str.casefold().isin(NO_TIME).to_numpy()
    seconds = np.full(len(texts) + 1, np.nan)  # The last is for the code of a missing cell.
    if is_given.any():
        seconds[:-1][is_given] = _from_text(name, texts[is_given])
    is_unread = np.append(is_given, False) & np.isnan(seconds)
    if is_unread[codes].mean() > _MOST_UNREAD:
        raise ValueError(
            f"{name} has {texts[is_unread.argmax()]!r}, which is no time, or is not spelled as the others "
            "are. Use seconds with a decimal point, or dates such as 2024-03-01 08:15:00"
        )
    return np.asarray(seconds[codes])


def _from_numbers(numbers: Floats) -> Floats:
    """A number is seconds, unless it is so large that it must be a date's digits or a finer Unix time."""
    known = numbers[np.isfinite(numbers)]
    size = float(np.median(known)) if len(known) else 0.0
    for form, year in _DIGITS_OF_A_DATE.items():
        if 1970 * year < size < 2100 * year:
            digits = pd.Series(numbers).map("{:.0f}".format)
            return in_seconds("", pd.to_datetime(digits, format=form, errors="coerce"))
    return numbers / next((unit for least, unit in _UNIX_UNITS.items() if size > least), 1.0)


def _from_text(name: str, texts: pd.Series) -> Floats:
    """Read the form that most of a sample has. Any other cell is NaN."""
    sample = texts.iloc[:: 1 + len(texts) // 100]

    def has_form(pattern: str) -> bool:
        return bool(sample.str.fullmatch(pattern, flags=re.IGNORECASE).mean() >= 0.5)

    if has_form(r"[-+]?[\d.,]+(e[-+]?\d+)?") and not has_form(r"\d+\.\d+\.\d+"):
        return in_seconds(name, pd.to_numeric(texts, errors="coerce"))
    if has_form(duration := r"(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?"):
        return in_seconds(name, pd.to_timedelta(texts.where(texts.str.fullmatch(duration)), errors="coerce"))
    if has_form(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d(:?\d\d)?)?"):
        return in_seconds(
            name, pd.to_datetime("1970-01-01 " + texts, format="mixed", errors="coerce", utc=True)
        )
    if has_form(r"\d{4}([-/.]\d\d?[-/.]\d\d?|\d{4})([ t].*)?"):
        texts = texts.str.replace(r" ?(UTC|GMT)$", "Z", regex=True)
        is_iso = has_form(r"\d{4}(-\d\d-\d\d|\d{4})([ t][\d:.]+ ?(z|utc|gmt|[-+][\d:]+)?)?")
        return _dates(name, texts, form="ISO8601" if is_iso else None)
    return _in_either_order(name, texts)


def _dates(name: str, texts: pd.Series, form: str | None = None, dayfirst: bool = False) -> Floats:
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        return in_seconds(
            name, pd.to_datetime(texts, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
        )
    return np.full(len(texts), np.nan)


def _in_either_order(name: str, texts: pd.Series) -> Floats:
    """A day and a month may stand either way round, which matters only if it changes the gaps."""
    one, other = sorted(
        (_dates(name, texts, dayfirst=dayfirst) for dayfirst in (True, False)),
        key=lambda seconds: np.isnan(seconds).sum(),
    )
    shift = one - other
    if np.isnan(one).sum() == np.isnan(other).sum() < len(one) and np.nanmax(shift) > np.nanmin(shift):
        raise ValueError(
            f"{name} has {texts.iloc[int(np.nanargmax(np.abs(shift)))]!r}, in which the day or the month may "
            "come first. Put the year first"
        )
    return one
