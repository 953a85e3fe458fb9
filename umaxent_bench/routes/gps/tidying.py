"""From a log to the stretches of fixes that the model can use, with a count of what each trip lost.

The steps are those usual before map matching (Newson and Krumm, 2009). Fixes far from every link are dropped,
those of a waiting vehicle are thinned, and the trip is cut where it jumps faster than a vehicle can drive.
What remains between the cuts are the *stretches*.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.beam_parts import Stretches
from ..kernels.lattice import FixLogs
from ..kernels.sensor import TIMED, UNTIMED, UNTIMED_LAST, Sensor
from ..kernels.tidying import (
    MISSING,
    OFF_MAP,
    SPEED_MARGIN,
    USED,
    WAITING_RADIUS,
    WILD,
    Kept,
    cut_at_jumps,
    thin,
)
from .fixes import REACH, Fixes
from .sensor import outlier_densities, quantile

# The density, for a square metre, of a fix that is on no piece: one in a thousand, anywhere in 4 km².
LOG_UNEXPLAINED = math.log(1e-3 / 4e6)
_SLACK = 10.0  # A jump must exceed what the top speed allows by this many standard deviations.
# The top speed is at most the first multiple of the median speed, and at least the second of a given spacing.
_MOST_OF_THE_MEDIAN, _MOST_OF_THE_SPACING = 10.0, 8.0


class Tidied(NamedTuple):
    """The last four have an entry for each fix of the stretches."""

    fixes: Fixes
    # For each fix: USED, or why it was not, such as WAITING, OFF_MAP, WILD, REPEATED or MISSING.
    statuses: Integers
    reach: float
    stops: int
    stretches: Stretches
    trip_of_stretch: Integers
    numbers: Integers  # The number of each among `fixes`.
    clocks: Integers
    is_first: Integers
    deviations: Floats  # The distance from the middle of the two fixes beside it.

    def fix_logs(self, sensor: Sensor) -> FixLogs:
        shares = sensor.outlier_shares
        skipped = (outlier_densities(self.deviations) * shares[self.is_first]).sum(axis=1) + 1e-14
        return FixLogs(self.clocks, np.log1p(-shares.sum(axis=1))[self.is_first], np.log(skipped))


def tidied(
    fixes: Fixes, sensor: Sensor, weights: Floats, spacing: float | None, cuts_at_stops: bool = True
) -> tuple[Tidied, Sensor]:
    """`weights` are the trips'. The sensor that is returned has the speeds that it lacked."""
    std = sensor.scale
    reach = min(REACH * std, fixes.furthest)
    statuses = np.where(
        fixes.distances < reach, USED, np.where(np.isnan(fixes.positions[:, 0]), MISSING, OFF_MAP)
    )
    _refuse_if_off_the_map(statuses)
    kept, stops = thin(
        fixes.starts,
        fixes.positions,
        fixes.times,
        fixes.is_timed,
        WAITING_RADIUS * std,
        cuts_at_stops,
        statuses,
    )
    trips = fixes.trip_of[kept.numbers]
    positions = fixes.positions[kept.numbers]
    clocks = np.where(fixes.is_timed[trips], TIMED, UNTIMED)
    sensor = _with_speeds(sensor, positions, kept, clocks, weights[trips], spacing)
    top_speeds = sensor.top_speeds[clocks]
    is_wild, is_first = cut_at_jumps(positions, kept, top_speeds, _SLACK * std)

    stretch_of = is_first.cumsum()
    stands = ~is_wild & (np.bincount(stretch_of, ~is_wild)[stretch_of] > 1)
    statuses[kept.numbers[~stands]] = WILD
    statuses[kept.numbers[stands]] = USED  # The fix of a stop is in two stretches.
    trips, positions, clocks, is_first = (own[stands] for own in (trips, positions, clocks, is_first))
    is_last = np.append(is_first[1:], True)[: len(is_first)]
    clocks[is_last & (clocks == UNTIMED)] = UNTIMED_LAST
    places = np.arange(len(positions))
    middles = (
        positions[places + np.where(is_first, 1, -1)] + positions[places + np.where(is_last, -1, 1)]
    ) / 2
    starts = np.append(np.flatnonzero(is_first), len(is_first))
    stretches = Stretches(starts, positions, kept.times[stands], top_speeds[stands])
    deviations = np.hypot(*(positions - middles).T)
    found = Tidied(
        fixes,
        statuses,
        reach,
        stops,
        stretches,
        trips[is_first],
        kept.numbers[stands],
        clocks,
        is_first.astype(np.int64),
        deviations,
    )
    return found, sensor


def _refuse_if_off_the_map(statuses: Integers) -> None:
    off_map = np.count_nonzero(statuses == OFF_MAP)
    if off_map and not np.any(statuses == USED):
        raise ValueError(
            f"trips: {off_map:,} of {len(statuses):,} fixes are near no link. They must be in the nodes' "
            "coordinates, with x or longitude first, and gps must be in metres"
        )


def _with_speeds(
    sensor: Sensor, positions: Floats, kept: Kept, clocks: Integers, weights: Floats, spacing: float | None
) -> Sensor:
    """Guess them from the straight lines between fixes, with no unit of time assumed."""
    speeds = sensor.speeds.copy()
    top_speeds = sensor.top_speeds.copy()
    steps = np.hypot(*(positions[1:] - positions[:-1]).T)
    for clock, shared_by in ((TIMED, [TIMED]), (UNTIMED, [UNTIMED, UNTIMED_LAST])):
        if not (np.isnan(speeds[clock]) and np.any(clocks == clock)):
            continue
        own = ~kept.is_first[1:] & (clocks[1:] == clock)
        for narrower in (weights[1:] > 0, steps > 2 * sensor.blur):
            own = own & narrower if np.any(own & narrower) else own
        median = fast = 1.0
        if own.any():
            straight = np.maximum(steps[own], 1e-3) / np.diff(kept.times)[own]
            median, fast = (quantile(straight, weights[1:][own], share) for share in (0.5, 0.95))
        given = spacing if clock == UNTIMED else None
        speeds[shared_by] = given or 1.1 * median
        top_speeds[shared_by] = max(
            min(SPEED_MARGIN * fast, _MOST_OF_THE_MEDIAN * median), _MOST_OF_THE_SPACING * (given or 0.0)
        )
    return sensor._replace(speeds=speeds, top_speeds=top_speeds)
