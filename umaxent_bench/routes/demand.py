"""Pairs of origins and destinations, which are links or nodes, as the ends of routes.

A route model joins links. To join nodes, each origin gets a *connector*, an imaginary link that leads to all
the links that leave it, and each destination one to which all its incoming links lead.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .features import TurnFeatures
from .network.network import Network

# Ids: one, or one for each pair.
Places: TypeAlias = Hashable | Sequence[Hashable] | np.ndarray | pd.Series | pd.Index


class Demand(NamedTuple):
    city: Network
    network: Network  # The city, with any connectors after its own links and turns.
    firsts: Integers  # Links of that network, as are the next.
    lasts: Integers
    labels: pd.Index | None  # Of the pairs.
    names: tuple[pd.Index, Integers, Integers]  # The ids of the places, and each pair's two among them.

    @property
    def is_joined(self) -> Mask:
        return self.network.connects(self.firsts, self.lasts)

    def described(self, pair: int) -> str:
        ids, *ends = self.names
        origin, destination = ids[[own[pair] for own in ends]].tolist()
        noun = "link" if self.network is self.city else "node"
        return f"origins[{pair}], {noun} {origin!r}, to destinations[{pair}], {noun} {destination!r}"

    def link_ids(self, route: Sequence[int] | Integers) -> list[Hashable]:
        return self.city.ids_of([link for link in route if link < len(self.city.ids)])

    def with_connectors(self, rewards: Floats, of_first_links: Floats) -> Floats:
        """Extend the city's rewards. Leaving a connector pays for the link entered, and arriving is free."""
        entered = self.network.after[len(rewards) :]
        return np.append(rewards, np.append(of_first_links, 0.0)[np.minimum(entered, len(of_first_links))])


def read_demand(city: Network, origins: Places, destinations: Places, between: str) -> Demand:
    series = [ends for ends in (origins, destinations) if isinstance(ends, pd.Series)]
    if len(series) == 2 and 1 not in map(len, series) and not series[0].index.equals(series[1].index):
        destinations = arrays.aligned("destinations", destinations, series[0].index.tolist(), "origins")
    by_node = arrays.one_of("between", between, ("links", "nodes")) == "nodes"
    if by_node and city.ends is None:
        raise ValueError("between='nodes' needs a network whose links have a source and a target")
    firsts, lasts = (
        city.codes(name, ends, by_node)
        for name, ends in (("origins", origins), ("destinations", destinations))
    )
    if len(firsts) != len(lasts) and 1 not in (len(firsts), len(lasts)):
        raise ValueError(f"origins has {len(firsts)} {between}, but destinations has {len(lasts)}")
    size = max(len(firsts), len(lasts)) * (min(len(firsts), len(lasts)) > 0)
    labels = next((ends.index for ends in series if len(ends) == size), None)
    firsts, lasts = np.resize(firsts, size), np.resize(lasts, size)
    if not by_node or city.ends is None:
        return Demand(city, city, firsts, lasts, labels, (city.ids, firsts, lasts))

    n_links = len(city.ids)
    of_origins, of_destinations = np.full((2, len(city.ends.ids)), -1)
    sources, targets = np.unique(firsts), np.unique(lasts)
    of_origins[sources] = n_links + np.arange(len(sources))
    of_destinations[targets] = n_links + len(sources) + np.arange(len(targets))
    leaving = np.flatnonzero(of_origins[city.ends.sources] >= 0)
    arriving = np.flatnonzero(of_destinations[city.ends.targets] >= 0)
    before = np.concatenate([city.before, of_origins[city.ends.sources[leaving]], arriving])
    after = np.concatenate([city.after, leaving, of_destinations[city.ends.targets[arriving]]])
    ids = pd.RangeIndex(n_links + len(sources) + len(targets))
    network = Network(ids, before, after, None, None, pd.DataFrame(), pd.DataFrame())
    # A trip from a node to itself stays on its connector, and so uses no link.
    ends = of_origins[firsts], np.where(firsts == lasts, of_origins[firsts], of_destinations[lasts])
    return Demand(city, network, *ends, labels, (city.ends.ids, firsts, lasts))


def first_link_rewards(
    features: TurnFeatures, weights: Floats, terms: FittedTerms, task: int, kind: int
) -> Floats:
    """Return the reward for beginning on each link: that of all the features and terms of the link itself.

    Those are the ones that are the same for every turn into a link. Where no turn enters a link, a feature is
    taken from the links' column of its name, if there is one.
    """
    network = features.network
    entered, a_turn_in = np.unique(network.after, return_index=True)
    links = network.links

    def of_links(of_turns: Floats, name: Hashable = None) -> Floats:
        values = np.zeros(len(network.ids))
        if name in links and links[name].dtype.kind in "biuf":
            column = links[name].to_numpy(float, na_value=0.0)
            values = column.copy() if np.array_equal(column[network.after], of_turns) else values
        values[entered] = of_turns[a_turn_in]
        return values * np.array_equal(values[network.after], of_turns)

    rewards = np.zeros(len(network.ids))
    for k, name in enumerate(features.feature_names):
        rewards += weights[k] * of_links(features.feature_values([k])[:, 0], name)
    for term in terms.values():
        rewards += of_links(
            term.rewards[task] if term.coefficients.ndim == 1 else term.rewards[task][:, kind]
        )
    return rewards
