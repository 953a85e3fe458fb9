"""The densities of the GPS model: of a fix's error, and of the distance driven between two fixes.

Each is a mixture of fixed shapes, so only their shares are learned. docs/maths.md gives the model.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.types import Floats, Integers

# The clocks that a gap may be measured by. With no times each gap is one unit, but a trip's last is often cut
# short, so it has shares of its own.
CLOCKS = TIMED, UNTIMED, UNTIMED_LAST = 0, 1, 2

# Gaussians of the distance driven, in units of the typical one: standing, creeping, two steady speeds, and a
# ladder of other speeds. The last share is that of a tail with no limit.
_LADDER = 2.0 ** (np.arange(-9, 10) / 3)
TRAVEL_MEANS = np.concatenate([[0.0, 0.0, 1.0, 1.0], _LADDER])
TRAVEL_STDS = np.concatenate([[0.0, 1 / 16, 0.02, 0.06], 0.12 * _LADDER])
BOUNDS, _BOUNDS_A_UNIT = 160, 16
_ROOT_TAU = math.sqrt(2 * math.pi)


class Sensor(NamedTuple):
    scale: float  # Roughly the standard deviation of the error, by which fixes are tidied. In metres,
    error_stds: Floats  # as are these.
    error_shares: Floats
    blur: float  # The standard deviation that two fixes' errors add to the distance between them.
    speeds: Floats  # By clock: the typical one, in metres for each of its units,
    top_speeds: Floats  # and one that no vehicle reaches.
    travel_shares: Floats  # (clocks, Gaussians + 1)
    outlier_shares: Floats  # (2, scales): of any other fix, and of a trip's first.
    passing_shares: Floats  # Of the trips that begin, and that end, part of the way through a journey.


@inlined
def _error_density(std: float, across: float, along: float, length: float) -> float:
    """Integrate a round Gaussian along a straight link."""
    # The link is symmetric, so put it on the side where erfc keeps its digits.
    near = -min(along, length - along) / std
    far = near + length / std
    if (across / std) ** 2 + max(near, 0.0) ** 2 > 50:
        return 0.0
    within = 2.0 if near < -5 else math.erfc(near / math.sqrt(2))
    if far < 7:
        within -= math.erfc(far / math.sqrt(2))
    return math.exp(-((across / std) ** 2) / 2) * within / (2 * std * _ROOT_TAU)


@in_place
def log_error(sensor: Sensor, across: float, along: float, length: float) -> float:
    density = 1e-300
    for k in range(len(sensor.error_stds)):
        density += sensor.error_shares[k] * _error_density(sensor.error_stds[k], across, along, length)
    return math.log(density)


@inlined
def _travel_density(k: int, distance: float, typical: float, blur: float) -> float:
    if k == len(TRAVEL_MEANS):
        unit = typical + blur
        return unit / (unit + distance) ** 2 if distance >= 0 else 0.0
    variance = (TRAVEL_STDS[k] * typical) ** 2 + blur * blur
    square = (distance - TRAVEL_MEANS[k] * typical) ** 2
    return (
        0.0
        if square > 40 * variance
        else math.exp(-square / (2 * variance)) / math.sqrt(variance) / _ROOT_TAU
    )


@in_place
def log_travel(sensor: Sensor, clock: int, distance: float, elapsed: float) -> float:
    typical = sensor.speeds[clock] * elapsed
    density = 1e-300
    for k in range(len(TRAVEL_MEANS) + 1):
        density += sensor.travel_shares[clock, k] * _travel_density(k, distance, typical, sensor.blur)
    return math.log(density)


@in_place
def fill_travel_bounds(sensor: Sensor, clock: int, bounds: Floats) -> None:
    """Tabulate the highest log density at each multiple of the typical distance, or at any beyond it."""
    highest = 1e-300
    for step in range(BOUNDS - 1, -1, -1):
        density = 0.0
        for k in range(1, len(TRAVEL_MEANS) + 1):
            density += sensor.travel_shares[clock, k] * _travel_density(k, step / _BOUNDS_A_UNIT, 1.0, 0.0)
        highest = max(highest, density)
        bounds[step] = math.log(highest)


@inlined
def travel_bound(bounds: Floats, multiple: float) -> float:
    return float(bounds[int(min(max(multiple * _BOUNDS_A_UNIT, 0.0), BOUNDS - 1))])


@kernel
def error_densities(stds: Floats, places: Floats) -> Floats:
    """For rows of across, along and length, return each Gaussian's density."""
    densities = np.empty((len(places), len(stds)))
    for row in range(len(places)):
        for k in range(len(stds)):
            densities[row, k] = _error_density(stds[k], places[row, 0], places[row, 1], places[row, 2])
    return densities


@kernel
def travel_densities(distances: Floats, typicals: Floats, blur: float) -> Floats:
    densities = np.empty((len(distances), len(TRAVEL_MEANS) + 1))
    for row in range(len(distances)):
        for k in range(len(TRAVEL_MEANS) + 1):
            densities[row, k] = _travel_density(k, distances[row], typicals[row], blur)
    return densities


@kernel
def mixture_shares(densities: Floats, weights: Floats, prior: Floats, start: Floats, steps: int) -> Floats:
    """Take steps of EM for the shares of a mixture's columns. `prior` counts imagined rows of each."""
    shares = start.copy()
    counts = np.empty(len(shares))
    for _ in range(steps):
        counts.fill(0.0)
        for row in range(len(densities)):
            density = 1e-300
            for k in range(len(shares)):
                density += shares[k] * densities[row, k]
            scale = weights[row] / density
            for k in range(len(shares)):
                counts[k] += scale * densities[row, k]
        total = 0.0
        for k in range(len(shares)):
            shares[k] = shares[k] * counts[k] + prior[k]
            total += shares[k]
        for k in range(len(shares)):
            shares[k] /= total
    return shares


@kernel
def weighted_quantile(values: Floats, weights: Floats, order: Integers, share: float) -> float:
    """`order` sorts the values."""
    left = 0.0
    for weight in weights:
        left += share * weight
    for row in order:
        left -= weights[row]
        if left <= 1e-9 * weights[row]:
            return float(values[row])
    return float(values[order[-1]])
