"""The prior on which way a trip faces at its two ends, where a street runs both ways.

A route's probability is conditioned on its first and last links, and a fix shows only the street. A trip that
really ends there may face either way. One that the log cuts off in passing faces the way that is easier to
reach from its origin: each direction in proportion to G, the sum over its routes. Taking the two directions
as equally likely would explain such a trip's detours by U-turns that never happened, and bias the weights.

So the prior is a mixture of the two cases, whose share is learned for each end. The first link is treated as
the last is. The prior is fixed when a lattice is built, like the rest of the sensor's model.
"""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..sums import Pairs, RouteSums


class Directions(NamedTuple):
    """Both arrays are (2, pairs of ends), for the first link and for the last, as multiples of one half."""

    in_passing: Floats  # The probability of that link's direction, if the trip was cut off there.
    prior: Floats  # The same, under the mixture.

    @classmethod
    def under(cls, sums: RouteSums, pairs: Pairs, passing_shares: Floats) -> "Directions":
        network = sums.network
        assert network.geometry is not None
        opposite = network.geometry.opposites
        origins = np.concatenate([pairs.origins, opposite[pairs.origins], pairs.origins])
        destinations = np.concatenate([pairs.destinations, pairs.destinations, opposite[pairs.destinations]])
        joined = network.connects(origins, destinations)
        logs = np.full(len(origins), -np.inf)
        logs[joined] = sums.solve(Pairs(network, origins[joined], destinations[joined])).logs
        own, reversed_ends = np.split(logs.reshape(3, -1), [1])
        in_passing = 2 * np.exp(own - np.logaddexp(own, reversed_ends))
        return cls(in_passing, 1 + passing_shares[:, None] * (in_passing - 1))
