"""Checking times against the world: a misread column puts a vehicle where no vehicle could be."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers, Mask

from .times import DAY, are_times_of_day

_HOUR = 3600.0
_SLOWEST, _FASTEST = 0.3, 100.0  # Metres a second.
_LAG = 4  # A speed is taken over this many fixes, so that their errors matter less.
_FAR = 200.0  # Metres, which is well beyond a fix's error.
_LEAST_STEPS = 20  # A log with fewer steps is not judged.
# Times are too coarse if distinct ones are this many seconds apart, and this share of the steps are ties.
_COARSE, _MOST_TIES = 30.0, 0.2
# Two vehicles share an id if this share of the fixes lie in zigzags of at least this length.
_ZIGZAG_RUN, _MOST_ZIGZAGS = 6, 0.2
_REMEDY = "Give seconds, or dates such as 2024-03-01 08:15:00"


class _Steps(NamedTuple):
    """From each fix to a later one of the same vehicle."""

    firsts: Integers
    seconds: Floats
    metres: Floats


class _Log(NamedTuple):
    owners: Integers
    seconds: Floats
    positions: Floats

    def chosen(self, rows: Integers | Mask) -> "_Log":
        return _Log(self.owners[rows], self.seconds[rows], self.positions[rows])

    def steps(self, lag: int = 1) -> _Steps:
        firsts = np.flatnonzero(self.owners[lag:] == self.owners[:-lag])
        metres = np.hypot(*(self.positions[firsts + lag] - self.positions[firsts]).T)
        return _Steps(firsts, self.seconds[firsts + lag] - self.seconds[firsts], metres)


def check_timeline(name: str, owners: Integers, seconds: Floats, positions: Floats) -> None:
    """Refuse times that cannot be right. `owners` numbers each row's vehicle or trip; rows are as given."""
    whole = _Log(owners, seconds, positions)
    whole = whole.chosen(np.isfinite(seconds) & np.isfinite(positions).all(axis=1))
    as_given = whole.chosen(np.argsort(whole.owners, kind="stable"))
    log = whole.chosen(np.lexsort((whole.seconds, whole.owners)))
    steps = log.steps()
    if len(steps.firsts) < _LEAST_STEPS or np.ptp(log.positions, axis=0).max() < 2 * _FAR:
        return
    if not np.any(steps.seconds > 0):
        raise ValueError(f"{name}: every fix of a trip has the same time. {_REMEDY}")
    usual_gap = float(np.median(steps.seconds[steps.seconds > 0]))
    cause = (
        _clock_digits(log.seconds)
        or _too_coarse(steps, usual_gap)
        or _wrong_unit(log, steps, usual_gap)
        or _set_back(as_given.steps(), usual_gap)
        or _past_midnight(log, as_given, usual_gap)
        or _in_two_places(log, steps)
    )
    if cause:
        raise ValueError(f"{name}: {cause}")


def _clock_digits(seconds: Floats) -> str | None:
    """A count of seconds would sometimes end in 60 to 99."""
    if not (seconds.min() >= 0 and seconds.max() < 240_000 and np.all(seconds % 100 < 60)):
        return None
    distinct = np.unique(seconds)
    if (
        len(np.unique(distinct // 100)) < 10
        or len(np.unique(distinct % 100)) < 3
        or np.any(distinct % 1e4 >= 6e3)
    ):
        return None
    return f"times such as {distinct[-1]:.0f} look like hours, minutes and seconds run together. {_REMEDY}"


def _too_coarse(steps: _Steps, usual_gap: float) -> str | None:
    ties = np.mean((steps.seconds == 0) & (steps.metres > 0))
    if usual_gap < _COARSE or ties < _MOST_TIES:
        return None
    return (
        f"the times are too coarse: they move in steps of {usual_gap:g} s, and {ties:.0%} of the fixes share "
        "theirs with the one before. Give times to the second; or leave them out, and keep each trip's rows "
        "in order. If the fixes are of several vehicles, give each its own id"
    )


def _wrong_unit(log: _Log, steps: _Steps, usual_gap: float) -> str | None:
    lagged = log.steps(_LAG)
    lagged = lagged if len(lagged.firsts) >= _LEAST_STEPS else steps
    speeds = lagged.metres[lagged.seconds > 0] / lagged.seconds[lagged.seconds > 0]
    moving = speeds[speeds > 0]
    # The column counts the fixes, so it has no unit to check.
    is_a_count = usual_gap == 1 and np.all(log.seconds % 1 == 0)
    if not len(moving) or is_a_count:
        return None
    if (usual := np.median(moving)) > _FASTEST:
        return (
            f"read as seconds, the times imply a speed of {usual:,.0f} m/s. They may be days, as a "
            f"spreadsheet or a Julian date counts them, or minutes. {_REMEDY}"
        )
    if (top := np.quantile(moving, 0.99)) < _SLOWEST:
        return (
            f"read as seconds, the times imply speeds of at most {top:.2g} m/s. They may be milliseconds. "
            f"{_REMEDY}"
        )
    return None


def _set_back(as_given: _Steps, usual_gap: float) -> str | None:
    """Look for a vehicle that drives on, row after row, while its clock goes back by an hour."""
    elapsed = as_given.seconds + _HOUR
    goes_on = (elapsed > 0) & (elapsed < 2.5 * usual_gap) & (as_given.metres < _FASTEST / 2 * elapsed)
    if usual_gap > _HOUR / 10 or np.mean(as_given.seconds >= 0) < 0.9 or not goes_on.any():
        return None
    return (
        "the times jump back by an hour, as local time does when the clocks change. Give them in UTC, or "
        "with their offset from it"
    )


def _past_midnight(log: _Log, as_given: _Log, usual_gap: float) -> str | None:
    """Look for a vehicle whose last fix of the day leads on to its first, though its rows run otherwise."""
    if not are_times_of_day(log.seconds):
        return None
    _, firsts, counts = np.unique(log.owners, return_index=True, return_counts=True)
    lasts = firsts + counts - 1
    elapsed = log.seconds[firsts] + DAY - log.seconds[lasts]
    wraps = (elapsed > 0) & (elapsed < 2.5 * usual_gap) & (as_given.seconds[firsts] != log.seconds[firsts])
    given = as_given.steps()
    goes_back = (given.seconds < 2.5 * usual_gap - DAY) & (np.mean(given.seconds >= 0) > 0.9)
    if not (wraps.any() or goes_back.any()):
        return None
    return "the times of day pass midnight. Add a column named date, or give each time with its date"


def _in_two_places(log: _Log, steps: _Steps) -> str | None:
    """Two tracks that share their times give a zigzag, in which each fix is far from both its neighbours.

    A few such fixes are left to the fit, which sets them aside, unless they mark a change of the clocks.
    """
    before, across = np.zeros(len(log.seconds)), np.full(len(log.seconds), np.inf)
    before[steps.firsts + 1] = steps.metres
    skipping = log.steps(2)
    across[skipping.firsts + 1] = skipping.metres
    is_sharp = np.minimum(before, np.roll(before, -1)) > _FAR + 2 * across
    in_a_run = np.convolve(is_sharp, np.ones(_ZIGZAG_RUN), "same") == _ZIGZAG_RUN
    if not in_a_run.any():
        return None
    moments = log.seconds[in_a_run]
    if np.ptp(moments) < _HOUR and moments.min() > 10 * DAY and np.all(moments % DAY < 4 * _HOUR):
        return (
            "a vehicle is in two places at once during one hour of the night, as when local time repeats an "
            "hour at a change of the clocks. Give the times in UTC, or with their offset from it"
        )
    if in_a_run.mean() > _MOST_ZIGZAGS:
        return (
            f"a vehicle is in two places at once at {in_a_run.mean():.0%} of the fixes. Two vehicles may "
            "share an id, or times of day may lack their date"
        )
    return None
