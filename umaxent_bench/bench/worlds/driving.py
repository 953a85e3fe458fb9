"""Synthetic GPS, laid on given routes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.routes.network.network import Network
from umaxent_bench.routes.trips import Route

if TYPE_CHECKING:
    import pandas as pd

_TAIL = 4.0
_SPEED_STD = 0.4  # Of the log of the speed, from link to link.


def drive(
    network: Network,
    route: Route,
    seconds: float,
    speed: float,
    noise: float,
    rng: np.random.Generator,
    tails: float = 0.0,
) -> pd.DataFrame:
    """Return x, y and time: a fix at each end, somewhere on its link, and one every so many `seconds`.

    The share `tails` of the fixes errs four times as much.
    """
    import pandas as pd

    geometry = network.geometry
    links = network.codes("route", route)
    assert geometry is not None
    lengths = geometry.lengths[links]
    durations = lengths / speed * rng.lognormal(-(_SPEED_STD**2) / 2, _SPEED_STD, len(links))
    clock, driven = (np.concatenate([[0], steps.cumsum()]) for steps in (durations, lengths))
    begin, end = sorted([rng.uniform(clock[0], clock[1]), rng.uniform(clock[-2], clock[-1])])
    distances = np.interp(times := np.append(np.arange(begin, end, seconds), end), clock, driven)
    lines = [geometry.points[geometry.starts[link] : geometry.starts[link + 1]] for link in links]
    along = [
        start + np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
        for start, line in zip(driven, lines, strict=False)
    ]
    places = [np.interp(distances, np.concatenate(along), axis) for axis in np.concatenate(lines).T]
    stds = noise * np.where(rng.random((len(times), 1)) < tails, _TAIL, 1.0) if tails else noise
    return pd.DataFrame(
        np.column_stack([rng.normal(np.column_stack(places), stds), times]), columns=["x", "y", "time"]
    )


def shift(
    network: Network,
    routes: Sequence[Sequence[Hashable]],
    wait: float,
    seconds: float,
    speed: float,
    noise: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return one vehicle's log of these routes, each of which begins on the link where the last one ended.

    It stands in the middle of that link for `wait` seconds, and its logger goes on. Links must be straight.
    """
    import pandas as pd

    geometry = network.geometry
    assert geometry is not None
    clock, places = [0.0], []
    for route in routes:
        links = network.codes("route", route)
        lengths = geometry.lengths[links]
        reached = np.append(lengths[:-1], lengths[-1] / 2)
        driven = reached - np.eye(len(links))[0] * lengths[0] / 2
        places += [geometry.places_along(links[:1], lengths[:1] / 2), geometry.places_along(links, reached)]
        durations = driven / speed * rng.lognormal(-(_SPEED_STD**2) / 2, _SPEED_STD, len(links))
        clock += (clock[-1] + np.append(durations, wait).cumsum()).tolist()
    times = np.arange(0, clock[-2], seconds)
    true = np.column_stack([np.interp(times, clock[:-1], axis) for axis in np.concatenate(places).T])
    return pd.DataFrame(np.column_stack([rng.normal(true, noise), times]), columns=["x", "y", "time"])
