"""Synthetic GPS, laid on given routes."""

from typing import Any

import numpy as np

from umaxent_bench.kernels.types import Floats
from umaxent_bench.routes.network.network import Network

_SPEED_STD = 0.4  # Of the log of the speed, from link to link.


def drive(
    network: Network, route: Any, seconds: float, speed: float, noise: float, rng: np.random.Generator
) -> Floats:
    """Return (fixes, 2) metres: one at each end, somewhere on its link, and one every so many `seconds`."""
    geometry = network.geometry
    links = network.codes("route", route)
    assert geometry is not None
    lengths = geometry.lengths[links]
    durations = lengths / speed * rng.lognormal(-(_SPEED_STD**2) / 2, _SPEED_STD, len(links))
    clock, driven = (np.concatenate([[0], steps.cumsum()]) for steps in (durations, lengths))
    begin, end = sorted([rng.uniform(clock[0], clock[1]), rng.uniform(clock[-2], clock[-1])])
    distances = np.interp([*np.arange(begin, end, seconds), end], clock, driven)
    lines = [geometry.points[geometry.starts[link] : geometry.starts[link + 1]] for link in links]
    along = [
        start + np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
        for start, line in zip(driven, lines, strict=False)
    ]
    places = [np.interp(distances, np.concatenate(along), axis) for axis in np.concatenate(lines).T]
    return rng.normal(np.column_stack(places), noise)
