"""Refusing a network that is so unlike streets that its factors would fill the memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Integers

if TYPE_CHECKING:
    from scipy import sparse

_FEW_LINKS = 2000  # However these are joined, their factors are small.
_LINKS_A_DISTRICT, _FEW_DISTRICTS = 50, 200


def check_junctions(turns_of_each_link: Integers) -> None:
    limits.check(
        "the number of turns at one end of a link", int(turns_of_each_link.max()), limits.TURNS_A_LINK
    )


def check_tangle(graph: sparse.csr_array) -> None:
    """Cut the links into districts around random seeds. On any flat map, a district borders about six others.

    Finding an order of elimination can take hours, and cannot be interrupted. This takes one search.
    """
    from scipy.sparse.csgraph import dijkstra

    size = graph.shape[0]
    if size <= _FEW_LINKS:
        return
    before, after = graph.nonzero()
    for count in {size // _LINKS_A_DISTRICT, min(size // _LINKS_A_DISTRICT, _FEW_DISTRICTS)}:
        seeds = np.random.default_rng(0).choice(size, count, replace=False)
        district = dijkstra(graph, False, seeds, return_predecessors=True, min_only=True)[2].astype(np.int64)
        borders = district[before] != district[after]
        pairs = np.sort([district[before[borders]], district[after[borders]]], axis=0)
        neighbours = round(2 * len(np.unique(pairs[0] * size + pairs[1])) / count)
        limits.check(
            "the network is too tangled: the mean number of districts that each of its districts borders",
            neighbours,
            limits.TANGLE,
        )
