"""The most probable route of a trip seen by GPS.

One route can afford to heed two things that the sum over all routes leaves out: the order of the fixes
on one link, and how much of the first and last links was driven.
"""

import math
from itertools import pairwise

import numpy as np
from scipy.special import log_ndtr

from umaxent_bench.kernels.types import Floats, Integers

from ..choice import BestRoutes
from ..kernels.gps import LOG_OUTLIER
from .trips import GPSTrips

_LONGEST_SKIP = 8  # Outliers in a row, unless no route can be found without more.
_MARGIN = 40.0  # Nats by which a fix's link may trail the best, and still be searched for.

Step = tuple[int, bool]  # The candidate that came before, and whether the route left its link.


class Decoder:
    """Runs Viterbi's algorithm over each fix's candidate links, with a search between them."""

    def __init__(self, trips: GPSTrips) -> None:
        geometry = trips.sums.network.geometry
        assert geometry is not None
        self._trips = trips
        self._best = BestRoutes(trips.unseen)
        self._lengths = geometry.lengths

    def route(self, trip: int, of_pairs: Floats) -> list[int]:
        """`of_pairs` is the chance of each pair of ends."""
        trips, candidates, links = self._trips, self._trips.trips.candidates, self._trips.trips.links
        bounds = candidates.fix_starts[candidates.trip_starts[trip] : candidates.trip_starts[trip + 1] + 1]
        layers = [np.arange(*ends) for ends in pairwise(bounds)]
        pairs = slice(*candidates.pair_starts[trip : trip + 2])
        shape = (len(layers[-1]), len(layers[0]))
        # A route's chance is divided by G of its two ends. Part that into a term for each, at the likeliest
        # pair.
        sums = trips.pair_logs[pairs].reshape(shape)
        last, first = np.unravel_index(of_pairs[pairs].argmax(), shape)
        ends = [
            own + side * (self._lengths[links[layer]] - trips.offsets[layer]) / trips.spacing
            for own, side, layer in [(sums[last], 1, layers[0]), (sums[:, first], -1, layers[-1])]
        ]
        stop, steps = self._search(layers, ends, _LONGEST_SKIP)
        if stop not in steps:
            stop, steps = self._search(layers, ends, len(layers))
        route = [int(links[stop])]
        while stop in steps:
            stop, moved = steps[stop]
            if moved:
                route += [*self._best.route(int(links[stop]), route[-1])[-2::-1], int(links[stop])]
        return route[::-1]

    def _search(
        self, layers: list[Integers], ends: list[Floats], longest_skip: int
    ) -> tuple[int, dict[int, Step]]:
        """Return the best candidate of the last fix, and the step that led to each."""
        trips = self._trips
        links = self._trips.trips.links
        steps = dict[int, Step]()
        misfits = [-np.log(np.maximum(trips.evidence[layer], 1e-300)) for layer in layers]
        costs = [ends[0] + misfits[0]]
        for fix, layer in enumerate(layers[1:], 1):
            earlier = range(max(fix - longest_skip, 0), fix)
            sources = np.concatenate([layers[j] for j in earlier])
            so_far = np.concatenate([costs[j] - (fix - 1 - j) * LOG_OUTLIER for j in earlier])
            moving, moved_from = self._best.costs(links[sources], so_far, links[layer], _MARGIN)
            ahead = (trips.offsets[layer] - trips.offsets[sources, None]) / (trips.std * math.sqrt(2))
            staying = np.full(ahead.shape, math.inf)
            same = links[sources, None] == links[layer]
            staying[same] = so_far[same.nonzero()[0]] - log_ndtr(ahead[same])
            moves = moving < staying.min(axis=0)
            best = np.minimum(moving, staying.min(axis=0))
            reached = best < math.inf
            before = np.where(moves, moved_from, staying.argmin(axis=0))
            found = zip(sources[before[reached]].tolist(), moves[reached].tolist(), strict=True)
            steps.update(zip(layer[reached].tolist(), found, strict=True))
            costs.append(best + misfits[fix])
        total = costs[-1] + ends[1]
        return int(layers[-1][total.argmin()]) if total.min() < math.inf else -1, steps
