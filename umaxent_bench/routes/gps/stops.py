"""What counts as a stop or a silence, from a log's own scatter, speeds and gaps.

A needless cut does little harm, since a piece of a route is itself a route. A missed one joins two trips into
a detour. So the rules lean towards cutting.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.tidying import SILENT_GAPS, STOP_SECONDS, WAITING_RADIUS

_WINDOW = 5  # Fixes.
_STILL = 1.3  # While a vehicle stands, its fixes are no further apart for being further apart in time.
_LEAST_WINDOWS = 8
_RADIUS_IF_UNKNOWN, _RADII = 60.0, (30.0, 200.0)  # Metres.
_DIAMETERS = 3.0  # A stop lasts at least as long as the log's vehicles take to drive so many.
_LONGEST_STOP = 300.0


def stop_radii(owners: Integers, positions: Floats, n_vehicles: int) -> Floats:
    """Return each vehicle's radius, from how its fixes scatter while it stands; or else from the fleet's."""
    if len(owners) < _WINDOW:
        return np.full(n_vehicles, _RADIUS_IF_UNKNOWN)

    def mean_squares(lag: int) -> Floats:
        squares = np.sum((positions[lag:] - positions[:-lag]) ** 2, axis=1)
        return np.asarray(sliding_window_view(squares, _WINDOW - lag).mean(axis=1))

    near, far = mean_squares(1), mean_squares(2)
    is_still = (owners[: len(near)] == owners[_WINDOW - 1 :]) & (far <= _STILL * near)
    # Two independent errors differ by a mean square of four times the variance of each coordinate.
    radii, owners = WAITING_RADIUS * np.sqrt(near[is_still] / 4), owners[: len(near)][is_still]
    of_vehicles = np.split(radii, np.searchsorted(owners, np.arange(1, n_vehicles)))
    of_fleet = np.median(radii) if len(radii) >= _LEAST_WINDOWS else _RADIUS_IF_UNKNOWN
    medians = [np.median(own) if len(own) >= _LEAST_WINDOWS else of_fleet for own in of_vehicles]
    return np.asarray(np.clip(medians, *_RADII), float)


def stop_seconds(owners: Integers, positions: Floats, seconds: Floats, radii: Floats) -> Floats:
    """Return about a minute for each vehicle; or longer, where merely going slowly would look like a stop."""
    lag = max(round(STOP_SECONDS / 2 / usual_gap(owners, seconds)), 1)
    elapsed = seconds[lag:] - seconds[:-lag]
    own = (owners[lag:] == owners[:-lag]) & (elapsed > 0)
    speeds = np.hypot(*(positions[lag:] - positions[:-lag])[own].T) / elapsed[own]
    brisk = max(np.quantile(speeds, 0.9), 1e-9) if len(speeds) else np.inf
    return np.asarray(np.clip(2 * _DIAMETERS * radii / brisk, STOP_SECONDS, _LONGEST_STOP))


def silence_seconds(owners: Integers, seconds: Floats) -> float:
    return max(STOP_SECONDS, SILENT_GAPS * usual_gap(owners, seconds))


def usual_gap(owners: Integers, seconds: Floats) -> float:
    gaps = np.diff(seconds)[np.diff(owners) == 0]
    return float(np.median(gaps[gaps > 0])) if np.any(gaps > 0) else STOP_SECONDS
