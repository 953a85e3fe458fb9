"""The GPS as a user gives it, and the model of it that a fit begins with and then learns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.estimation.model.unknown import Parametric
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.lattice import DRIVEN, SEEN, SKIPPED
from ..kernels.sensor import (
    CLOCKS,
    TRAVEL_MEANS,
    TRAVEL_STDS,
    UNTIMED,
    UNTIMED_LAST,
    Sensor,
    error_densities,
    mixture_shares,
    travel_densities,
    weighted_quantile,
)

# The shares that each mixture begins with, which also count as so many imagined fixes.
# The error's components have these multiples of the middle standard deviation.
_MULTIPLES = np.array([0.25, 0.5, 1.0, 2.0, 4.0, 8.0])
_MIDDLE = 2
_ERROR_SHARES, _ERROR_STRENGTH = np.array([0.02, 0.15, 0.68, 0.11, 0.035, 0.005]), 10.0
_LOG_SPEEDS = np.log(TRAVEL_MEANS[4:])
_LADDER = np.exp(-((_LOG_SPEEDS / np.where(_LOG_SPEEDS < 0, 1.0, 0.55)) ** 2) / 2)
_TRAVEL_SHARES = np.concatenate([[0.03, 0.03, 0.02, 0.02], 0.89 * _LADDER / _LADDER.sum(), [0.01]])
_TRAVEL_STRENGTH = 20.0
# An outlier's distance from the fixes beside it is a mixture of Gaussians with these widths, in metres.
_OUTLIER_STDS = 50.0 * 3.0 ** np.arange(6)
_OUTLIER_SHARES, _OUTLIER_STRENGTHS = np.outer([1e-3, 1e-2], np.full(6, 1 / 6)), np.array([[200.0], [20.0]])
_PASSING_STRENGTHS = np.ones(2)  # Imagined trips that stop, and that are cut off in passing.
_EM_STEPS, _EM_STEPS_FOR_ENDS = 12, 100
_LEAST_STD = 1.0  # Metres, for a std that is learned.
_DRIFT = 1.25  # A std that moves by less than this factor changes neither the tidying nor the mixture.
_RADII = np.geomspace(0.2, 12, 100)
_RADIUS_TAILS = np.exp(-((_RADII[:, None] / _MULTIPLES) ** 2) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class GPS:
    """A sensor that gives positions along a route. A fit learns the tails of its error, and drivers' speeds.

    Parameters
    ----------
    std
        The usual standard deviation of a fix's error in each coordinate, in metres. It need only be right
        to within a factor of two. None learns it, and a `Parametric` is a guess from which to learn it.
    spacing
        The mean distance driven between fixes, in metres, for trips that have no times. None learns it.

    Examples
    --------
    >>> ub.GPS(), ub.GPS(20, spacing=500)
    (GPS(std=None, spacing=None), GPS(std=20.0, spacing=500.0))
    """

    std: float | Parametric | None = None
    spacing: float | None = None

    def __post_init__(self) -> None:
        if self.std is not None:
            metres = self.guess
            assert metres is not None
            if metres < 1e-3:
                raise ValueError(f"std is {metres}, but must be at least 0.001: it is in metres")
            limits.check("std, in metres,", metres, limits.GPS_STD)
            vars(self)["std"] = self.std if isinstance(self.std, Parametric) else metres
        if self.spacing is not None:
            vars(self)["spacing"] = arrays.positive_number("spacing", self.spacing)

    @property
    def guess(self) -> float | None:
        """The `std` as a number.

        :meta private:
        """
        std = (
            np.asarray(self.std.table_at(np.asarray(self.std.guess))).item()
            if isinstance(self.std, Parametric)
            else self.std
        )
        return None if std is None else arrays.positive_number("std", std)

    def __repr__(self) -> str:
        return f"GPS(std={self.std!r}, spacing={self.spacing!r})"


@dataclass(frozen=True, eq=False, repr=False)
class FittedGPS(GPS):
    """A fit's own, which also holds all that the fit learned of it."""

    sensor: Sensor | None = None


def checked_gps(gps: object) -> GPS:
    if not isinstance(gps, GPS):
        raise ValueError(f"gps must be a GPS(), or None for exact routes, not {type(gps).__name__}")
    return gps


def quantile(values: Floats, weights: Floats, share: float) -> float:
    return weighted_quantile(values, weights, values.argsort(), share)


def guessed_std(distances: Floats, weights: Floats) -> float:
    """From each fix's distance to its nearest link. That may not be its own, so this errs low."""
    near = np.isfinite(distances) & (weights > 0)
    return (
        max(quantile(distances[near], weights[near], 0.5) / 0.6745, _LEAST_STD) if near.any() else _LEAST_STD
    )


def first_sensor(std: float) -> Sensor:
    """Its speeds are NaN, until some fixes show them."""
    unknown = np.full(len(CLOCKS), np.nan)
    shares = np.tile(_TRAVEL_SHARES, (len(CLOCKS), 1))
    return Sensor(
        std,
        std * _MULTIPLES,
        _ERROR_SHARES.copy(),
        math.sqrt(2) * std,
        unknown,
        unknown,
        shares,
        _OUTLIER_SHARES.copy(),
        np.full(2, 0.5),
    )


def sensor_for(gps: GPS, learned: GPS, distances: Floats, weights: Floats) -> Sensor:
    """What `gps` leaves open comes from the `learned` one; failing that, from the fixes."""
    if isinstance(gps, FittedGPS) and gps.sensor is not None:
        return gps.sensor
    known = learned.sensor if isinstance(learned, FittedGPS) else None
    std = gps.std if isinstance(gps.std, float) else None
    if known is None:
        return first_sensor(std or gps.guess or learned.guess or guessed_std(distances, weights))
    if std not in (None, learned.std):
        first = first_sensor(std or 0.0)
        known = first._replace(
            speeds=known.speeds,
            top_speeds=known.top_speeds,
            travel_shares=known.travel_shares,
            passing_shares=known.passing_shares,
        )
    if gps.spacing not in (None, learned.spacing):
        by_time = np.array(CLOCKS) < UNTIMED
        known = known._replace(
            speeds=np.where(by_time, known.speeds, np.nan),
            travel_shares=np.where(by_time[:, None], known.travel_shares, _TRAVEL_SHARES),
        )
    return known


def _middle_std(sensor: Sensor) -> float:
    return float(sensor.error_stds[_MIDDLE])


def radius_of(sensor: Sensor, share: float) -> float:
    """Return the distance from the true place within which this share of the fixes lies, outliers apart."""
    return _middle_std(sensor) * float(np.interp(share, 1 - _RADIUS_TAILS @ sensor.error_shares, _RADII))


def usual_std(sensor: Sensor) -> float:
    """Return that of the one Gaussian whose median error is the mixture's."""
    return radius_of(sensor, 0.5) / math.sqrt(2 * math.log(2))


def resolutions(sensor: Sensor) -> Floats:
    """Return, by clock, the share of the typical distance over which its density hardly changes."""
    shares = sensor.travel_shares[:, :-1]
    return np.asarray(0.4 * (shares @ (np.abs(TRAVEL_MEANS - 1) + TRAVEL_STDS)))


def outlier_densities(deviations: Floats) -> Floats:
    """Return each scale's, for fixes at these distances from those beside them."""
    return np.asarray(
        np.exp(-((deviations[:, None] / _OUTLIER_STDS) ** 2) / 2) / (2 * np.pi * _OUTLIER_STDS**2)
    )


class Events(NamedTuple):
    """Edges of lattices that are not turns, each with its probability times its trip's weight."""

    kinds: Integers
    values: Floats
    weights: Floats
    clocks: Integers  # These three are of their fixes.
    is_first: Integers
    deviations: Floats
    piece_weights: Floats
    # (pieces, 2 ends, 2): in proportion to a piece's likelihood if it stops there, and if it is passing.
    end_likelihoods: Floats

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def spacing(self) -> float:
        driven = self.kinds == DRIVEN
        weights = self.weights[driven]
        return max(float(np.sum(self.values[driven, 0] * weights) / (weights.sum() or 1.0)), 1.0)


def learned_sensor(sensor: Sensor, events: Events, moves_the_middle: bool) -> Sensor:
    """Take the M-step."""
    seen = events.kinds == SEEN
    for _ in range(8):
        densities = error_densities(sensor.error_stds, events.values[seen])
        shares = mixture_shares(
            densities, events.weights[seen], _ERROR_STRENGTH * _ERROR_SHARES, sensor.error_shares, _EM_STEPS
        )
        sensor = sensor._replace(error_shares=shares)
        std = usual_std(sensor)
        wanted = min(max(std, _LEAST_STD), limits.GPS_STD)
        if not moves_the_middle or 1 / _DRIFT < wanted / _middle_std(sensor) < _DRIFT:
            break
        sensor = sensor._replace(error_stds=wanted * _MULTIPLES, error_shares=_ERROR_SHARES.copy())
    if not 1 / _DRIFT < wanted / sensor.scale < _DRIFT:
        sensor = sensor._replace(scale=wanted)
    blur = math.sqrt(2) * std
    speeds, travel_shares = _learned_travel(sensor, events, blur)
    outlier_shares = _learned_outliers(sensor, events)
    return sensor._replace(
        blur=blur,
        speeds=speeds,
        travel_shares=travel_shares,
        outlier_shares=outlier_shares,
        passing_shares=_learned_passing(events),
    )


def _learned_passing(events: Events) -> Floats:
    shares = [
        mixture_shares(
            np.ascontiguousarray(events.end_likelihoods[:, end]),
            events.piece_weights,
            _PASSING_STRENGTHS,
            np.full(2, 0.5),
            _EM_STEPS_FOR_ENDS,
        )
        for end in range(2)
    ]
    return np.array(shares)[:, 1].copy()


def _learned_travel(sensor: Sensor, events: Events, blur: float) -> tuple[Floats, Floats]:
    """The faster the driving, the likelier that a route ends in any one gap.

    So each piece's likelihood has a factor of the speed, which here tilts the gaps towards the longer ones.
    """
    speeds = sensor.speeds.copy()
    shares = sensor.travel_shares.copy()
    driven = events.kinds == DRIVEN
    counts = np.bincount(events.clocks[driven], events.weights[driven], len(CLOCKS))
    pieces = np.bincount(events.clocks, events.weights * events.is_first, len(CLOCKS))
    for clock in np.flatnonzero(counts):
        own = driven & (events.clocks == clock)
        weights = events.weights[own]
        distances, elapsed = events.values[own, 0], events.values[own, 1]
        own_speeds = np.clip(distances / elapsed, 1e-9, 3 * speeds[clock])
        tilt = min(pieces[clock] / counts[clock], 1.0)
        weights = weights * (1 - tilt + tilt * own_speeds * counts[clock] / np.sum(weights * own_speeds))
        moving = distances > 2 * blur
        if moving.any() and clock != UNTIMED_LAST:
            speeds[clock] = quantile((distances / elapsed)[moving], weights[moving], 0.5)
        speeds[UNTIMED_LAST] = speeds[UNTIMED]
        densities = travel_densities(distances, speeds[clock] * elapsed, blur)
        shares[clock] = mixture_shares(
            densities, weights, _TRAVEL_STRENGTH * _TRAVEL_SHARES, shares[clock], _EM_STEPS
        )
    return speeds, shares


def _learned_outliers(sensor: Sensor, events: Events) -> Floats:
    skipped = events.kinds == SKIPPED
    groups = events.is_first[skipped]
    odds = outlier_densities(events.deviations[skipped]) * sensor.outlier_shares[groups]
    odds *= (events.weights[skipped] / (odds.sum(axis=1) + 1e-300))[:, None]
    counts = np.array([odds[groups == group].sum(axis=0) for group in range(2)])
    totals = np.bincount(events.is_first, events.weights * (events.kinds != DRIVEN), 2)
    return np.asarray(
        (counts + _OUTLIER_STRENGTHS * _OUTLIER_SHARES) / (totals[:, None] + _OUTLIER_STRENGTHS)
    )
