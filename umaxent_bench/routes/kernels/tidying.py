"""What a log's own times and places show, with no map: repeats, waits, stops, wild fixes and jumps."""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.types import Floats, Integers, Mask

USED, WAITING, OFF_MAP, WILD, REPEATED, MISSING = range(6)  # What becomes of a fix.
STOP_SECONDS = 60.0
WAITING_RADIUS = 3.5  # In standard deviations of a fix's error.
# A vehicle is waiting once it has this many fixes in one place, and they are then thinned.
_WAITING_FIXES = 4
_OFF_MAP_FIXES = 3  # This many fixes in a row that are off the map show that the vehicle has left it.
_CLOSE_SECONDS, _CLOSE_METRES = 3.5, 50.0  # Closer fixes share much of their error, and add little.
SILENT_GAPS = 4.5  # A silence is also this many times as long as the trip's other gaps.
_MOST_WILD = 3  # In a row.
# A trip's first or last fix is an outlier if reaching it needs this multiple of the top speed.
_AT_AN_END = 2.0
SPEED_MARGIN = 2.5  # From a fast speed to one that no vehicle reaches.


class Kept(NamedTuple):
    """The fixes that are left, in order."""

    numbers: Integers  # The row of each in the log.
    times: Floats  # The times, with the waits taken out.
    is_first: Mask  # Whether a new stretch begins here.


@inlined
def _distance(positions: Floats, one: int, other: int) -> float:
    return math.sqrt(
        (positions[one, 0] - positions[other, 0]) ** 2 + (positions[one, 1] - positions[other, 1]) ** 2
    )


@in_place
def _stay(positions: Floats, fixes: Integers, first: int, end: int, radius: float) -> tuple[int, int]:
    """Return where the run that stays near `fixes[first]` ends, and the place of its most central fix.

    The longer the run, the more strays in a row it forgives.
    """
    x = positions[fixes[first], 0]
    y = positions[fixes[first], 1]
    members = 1
    beyond = place = first + 1
    while place < end and place - beyond < (1 if members < 3 else 2 if members < 10 else 4):
        east = positions[fixes[place], 0] - x
        north = positions[fixes[place], 1] - y
        place += 1
        if east * east + north * north < radius * radius:
            members += 1
            x += east / members
            y += north / members
            beyond = place
    central = first
    least = math.inf
    for place in range(first, beyond):
        square = (positions[fixes[place], 0] - x) ** 2 + (positions[fixes[place], 1] - y) ** 2
        if square < least:
            central = place
            least = square
    return beyond, central


@kernel
def find_stops(starts: Integers, positions: Floats, times: Floats, radii: Floats, seconds: Floats) -> Mask:
    """Mark each fix that ends a gap during which the vehicle was stopped. The last two are by stretch."""
    fixes = np.arange(len(times))
    stopped = np.zeros(len(times), np.bool_)
    for stretch in range(len(starts) - 1):
        first = starts[stretch]
        while first < starts[stretch + 1]:
            beyond, _ = _stay(positions, fixes, first, starts[stretch + 1], radii[stretch])
            is_a_stop = times[beyond - 1] - times[first] >= seconds[stretch]
            for fix in range(first + 1, beyond if is_a_stop else 0):
                stopped[fix] = True
            first = beyond if is_a_stop else first + 1
    return stopped


@kernel
def thin(
    starts: Integers,
    positions: Floats,
    times: Floats,
    is_timed: Mask,
    radius: float,
    cuts_at_stops: bool,
    statuses: Integers,
) -> tuple[Kept, int]:
    """Drop repeats and waits, marking their `statuses`. Also count the stops and silences."""
    size = 2 * len(times)
    kept = Kept(np.empty(size, np.int64), np.empty(size), np.empty(size, np.bool_))
    fixes = np.empty(len(times), np.int64)
    count = int(np.int64(0))
    stops = 0
    for trip in range(len(starts) - 1):
        first = starts[trip]
        silence = _silence(times, first, starts[trip + 1]) if is_timed[trip] else math.inf
        while first < starts[trip + 1]:
            length, first = _next_stretch(positions, times, first, starts[trip + 1], statuses, fixes)
            count, more = _thin_stretch(
                positions, times, fixes[:length], radius, silence, cuts_at_stops, statuses, kept, count
            )
            stops += more
    return Kept(kept.numbers[:count], kept.times[:count], kept.is_first[:count]), stops


@inlined
def _silence(times: Floats, first: int, end: int) -> float:
    """The usual gap is the geometric mean, which a few long ones hardly move."""
    logs = 0.0
    gaps = 0
    for fix in range(first + 1, end):
        if times[fix] > times[fix - 1]:
            logs += math.log(times[fix] - times[fix - 1])
            gaps += 1
    return max(STOP_SECONDS, SILENT_GAPS * math.exp(logs / max(gaps, 1)))


@in_place
def _next_stretch(
    positions: Floats, times: Floats, first: int, end: int, statuses: Integers, fixes: Integers
) -> tuple[int, int]:
    """List the fixes up to where the vehicle leaves the map. Return their number, and where to go on.

    Of several at one time, it keeps the nearest to the fix before.
    """
    count = off_map = 0
    for fix in range(first, end):
        if statuses[fix] == OFF_MAP:
            off_map += 1
            if off_map == _OFF_MAP_FIXES:
                return count, fix + 1
        elif statuses[fix] == USED:
            off_map = 0
            if count and times[fix] == times[fixes[count - 1]]:
                rival = fixes[count - 1]
                beside = fixes[count - 2] if count > 1 else fix
                while (
                    count == 1
                    and beside < end - 1
                    and (times[beside] == times[fix] or statuses[beside] != USED)
                ):
                    beside += 1
                is_nearer = _distance(positions, fix, beside) < _distance(positions, rival, beside)
                statuses[rival if is_nearer else fix] = REPEATED
                fixes[count - 1] = fix if is_nearer else rival
            else:
                fixes[count] = fix
                count += 1
    return count, end


@in_place
def _thin_stretch(
    positions: Floats,
    times: Floats,
    fixes: Integers,
    radius: float,
    silence: float,
    cuts_at_stops: bool,
    statuses: Integers,
    kept: Kept,
    count: int,
) -> tuple[int, int]:
    end = len(fixes)
    is_timed = silence < math.inf
    first = stops = 0
    waited = 0.0
    arrived = math.inf  # When the fixes began to crowd, which may be before the stay's own first fix.
    while first < end:
        beyond, central = _stay(positions, fixes, first, end, radius)
        if first == 0 and beyond == end:  # A trip keeps its own ends.
            beyond = max(end - 1, 1)
        is_crowded = beyond - first >= _WAITING_FIXES
        arrived = min(arrived, times[fixes[first]]) if is_crowded else math.inf
        if (
            not is_crowded or _distance(positions, fixes[first], fixes[central]) > radius / 2
        ):  # It is passing.
            beyond = first + 1
        central = first if first == 0 or beyond == first + 1 else end - 1 if beyond == end else central
        for place in range(first, beyond):
            statuses[fixes[place]] = WAITING
        fix = fixes[central]
        is_silent = first > 0 and times[fixes[first]] - times[fixes[first - 1]] >= silence
        if first > 0 and beyond == first + 1 and not is_silent:
            step = _distance(positions, fix, kept.numbers[count - 1])
            is_soon = is_timed and times[fix] - waited - kept.times[count - 1] < _CLOSE_SECONDS
            is_close = (is_soon and step < _CLOSE_METRES) or (is_crowded and step < radius / 2)
            if step == 0 or (is_close and beyond < end):
                first = beyond
                continue
        if central > first:
            waited += _wait(positions, times, fixes[first - 1], fixes[first], fix)
        is_a_stop = is_timed and first > 0 and beyond < end
        is_a_stop = is_a_stop and beyond > first + 1 and times[fixes[beyond - 1]] - arrived >= STOP_SECONDS
        arrived = arrived if beyond == first + 1 else math.inf
        stops += is_silent or is_a_stop
        for copy in range(2 if is_a_stop and cuts_at_stops else 1):
            kept.numbers[count] = fix
            kept.times[count] = times[fix] - waited
            kept.is_first[count] = first == 0 or copy == 1 or (is_silent and cuts_at_stops)
            count += 1
        statuses[fix] = USED
        if central < beyond - 1:
            waited += _wait(positions, times, fixes[beyond], fixes[beyond - 1], fix)
        first = beyond
    return count, stops


@inlined
def _wait(positions: Floats, times: Floats, outside: int, border: int, central: int) -> float:
    """Return the time between a stay's border and its middle, less what driving as outside it would take."""
    pace = abs(times[outside] - times[border]) / max(_distance(positions, outside, border), 1e-3)
    return max(abs(times[central] - times[border]) - pace * _distance(positions, central, border), 0.0)


@kernel
def cut_at_jumps(positions: Floats, kept: Kept, top_speeds: Floats, slack: float) -> tuple[Mask, Mask]:
    """Return which fixes are wild, and at which a stretch now begins. `positions` are those of the kept.

    Where a vehicle keeps up a high speed, its entries of `top_speeds` are raised.
    """
    times = kept.times
    is_wild = np.zeros(len(times), np.bool_)
    is_first = kept.is_first.copy()
    first = 0
    while first < len(times):
        end = first + 1
        while end < len(times) and not kept.is_first[end]:
            end += 1
        for middle in range(first + 1, end - 1):
            steady = _distance(positions, middle - 1, middle + 1) / (times[middle + 1] - times[middle - 1])
            for fix in (middle, middle + 1):
                steady = min(steady, _distance(positions, fix - 1, fix) / (times[fix] - times[fix - 1]))
            for fix in range(max(middle - 1, first), min(middle + 3, end)):
                top_speeds[fix] = max(top_speeds[fix], SPEED_MARGIN * steady)
        for fix in (min(first + 1, end - 1), end - 1):  # The map is the better judge of a lone fix at an end.
            top_speeds[fix] *= _AT_AN_END if end - first > 2 else 1.0
        earlier = -1  # The last two fixes that stand.
        latest = first
        fix = first + 1
        while fix < end:
            top = top_speeds[fix]
            if not _joins(positions, times, latest, fix, top, slack):
                back = fix + 1
                usual = top / SPEED_MARGIN
                while back < end and back - fix <= _MOST_WILD:
                    is_a_return = not _joins(positions, times, back - 1, back, top, slack)
                    speed = top if is_a_return else usual
                    if (is_a_return or back == fix + 1) and _joins(
                        positions, times, latest, back, speed, slack
                    ):
                        break
                    back += 1
                if back < end and back - fix <= _MOST_WILD:
                    for wild in range(fix, back):
                        is_wild[wild] = True
                    fix = back
                elif earlier >= 0 and _joins(positions, times, earlier, fix, usual, slack):
                    is_wild[latest] = True
                    latest = earlier
                else:
                    is_first[fix] = True
                    latest = -1
            earlier = latest
            latest = fix
            fix += 1
        first = end
    return is_wild, is_first


@inlined
def _joins(positions: Floats, times: Floats, one: int, later: int, speed: float, slack: float) -> bool:
    return bool(_distance(positions, one, later) <= speed * (times[later] - times[one]) + slack)
