"""Refusing a changed network in which some loop costs almost nothing, so that drivers would circle it."""

import numpy as np

from umaxent_bench.core.spelling import places_among
from umaxent_bench.kernels.types import Floats

from .network.network import Network
from .sums import RouteSums

_LEAST_PIVOT = 0.5  # Below this, a route that meets the loop goes round it once or more, on average.
# This many of the cheapest loops are examined, and a loop must have gained this many nats to be refused.
_MOST_LOOPS, _LEAST_GAIN = 100, 0.05
_MOST_NAMED = 8


def refuse_cheap_loops(new: RouteSums, old: Network, old_rewards: Floats) -> None:
    """A loop that was as cheap on the old network is the fit's own, and stands."""
    factors, network = new.plain, new.network
    cheapest = np.argsort(factors.pivots)[:_MOST_LOOPS]
    cheapest = cheapest[factors.pivots[cheapest] < _LEAST_PIVOT]
    if factors.overflows or not len(cheapest):
        return
    places = places_among("city", old.ids.tolist(), network.ids.tolist())
    before, after = places[network.before], places[network.after]
    turns = np.where(np.minimum(before, after) < 0, -1, old.find_turns(before, after))
    gains = np.minimum(new.rewards - np.append(old_rewards, -np.inf)[turns], 1.0)
    for node in cheapest.tolist():
        use = factors.loop_use(node)
        if np.sum(use * gains) > _LEAST_GAIN:
            of_links = np.bincount(network.after, use)
            links = np.argsort(-of_links, kind="stable")[:_MOST_NAMED]
            named = network.ids_of(np.sort(links[of_links[links] > of_links.max() / 3]))
            raise ValueError(
                f"city: under this fit's weights, the loop through the links {named} costs almost nothing, "
                f"so a route that meets it would go round {1 / factors.pivots[node] - 1:.0f} times. Check "
                "those links' features, or fit with a feature that is 1 for every turn"
            )
