"""What the beam search is given, the room in which it works, and the graph that it grows."""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import inlined, kernel
from umaxent_bench.kernels.types import Floats, Integers

from .candidates import MOST_CANDIDATES, Streets
from .heap import Heap
from .lattice import INNER, Edges
from .sensor import BOUNDS, CLOCKS
from .walks import TurnLists

# If one gap would need more nodes or edges than these allow, its beam is narrowed.
MOST_NODES, NODES_A_LINK, EDGES_A_NODE = 2**14, 4, 3
MOST_SOURCES = 2 * MOST_CANDIDATES
NODES, EDGES = 0, 1


class Roads(NamedTuple):
    streets: Streets
    turns: TurnLists
    costs: Floats  # Minus each turn's reward, under a potential that leaves none negative.


class Stretches(NamedTuple):
    """Runs of two or more fixes, end to end, with no jump or stop inside one."""

    starts: Integers
    positions: Floats
    times: Floats
    top_speeds: Floats


class Search(NamedTuple):
    reach: float  # From a fix to its furthest candidate.
    beam: float  # In nats.
    resolutions: Floats  # By clock: distances within this share of the typical one may be merged.


class Graph(NamedTuple):
    """Lattices as they grow."""

    sizes: Integers  # How many nodes and edges are in use.
    roles: Integers
    links: Integers
    edges: Edges


class Places(NamedTuple):
    """Places on links at the time of a fix, each with its node and the log weight of the best path to it."""

    links: Integers
    offsets: Floats
    distances: Floats  # From that fix.
    fixes: Integers
    nodes: Integers
    scores: Floats
    others: Integers  # The next place on the same link, or -1.
    on_link: Integers  # For each of all the links, its first place, or -1.


class Room(NamedTuple):
    """What one gap's searches work in. Between gaps, every array over links is as it began."""

    heap: Heap
    bounds: Floats  # (clocks, BOUNDS)
    sources: Places
    targets: Places
    errors: Floats  # The log density of the fix, from each target.
    to_go: Floats  # By link: the least cost from its start to a target, less that log density,
    metres_to_go: Floats  # and the length of that way.
    met: Integers  # The links that have a cost.
    waiting: Integers  # By link: its latest node that has no edges out yet, or -1.
    driven: Floats  # By node, from the gap's first: the distance to the start of its link,
    scores: Floats
    others: Integers  # and the node that waited on its link before it.


@inlined
def add_node(graph: Graph, link: int) -> int:
    node = graph.sizes[NODES]
    graph.sizes[NODES] += 1
    graph.roles[node] = INNER
    graph.links[node] = link
    return int(node)


@inlined
def add_edge(
    graph: Graph, source: int, target: int, turn: int, fix: int, first: float, second: float, third: float
) -> None:
    edges = graph.edges
    e = graph.sizes[EDGES]
    graph.sizes[EDGES] += 1
    edges.sources[e] = source
    edges.targets[e] = target
    edges.turns[e] = turn
    edges.fixes[e] = fix
    edges.values[e, 0] = first
    edges.values[e, 1] = second
    edges.values[e, 2] = third


@kernel
def new_graph(sizes: Integers, n_nodes: int, n_edges: int) -> Graph:
    numbers = np.empty((4, n_edges), np.int32)
    edges = Edges(numbers[0], numbers[1], numbers[2], numbers[3], np.empty((n_edges, 3), np.float32))
    return Graph(sizes, np.empty(n_nodes, np.int32), np.empty(n_nodes, np.int32), edges)


@kernel
def enlarged(old: Graph, spare: int) -> Graph:
    n_nodes = old.sizes[NODES]
    n_edges = old.sizes[EDGES]
    new = new_graph(old.sizes, 2 * n_nodes + spare, 2 * n_edges + EDGES_A_NODE * spare)
    for node in range(n_nodes):
        new.roles[node] = old.roles[node]
        new.links[node] = old.links[node]
    for e in range(n_edges):
        new.edges.sources[e] = old.edges.sources[e]
        new.edges.targets[e] = old.edges.targets[e]
        new.edges.turns[e] = old.edges.turns[e]
        new.edges.fixes[e] = old.edges.fixes[e]
        for column in range(3):
            new.edges.values[e, column] = old.edges.values[e, column]
    return new


@kernel
def _new_places(n_links: int) -> Places:
    whole = np.empty((4, MOST_SOURCES), np.int64)
    real = np.empty((3, MOST_SOURCES))
    return Places(whole[0], real[0], real[1], whole[1], whole[2], real[2], whole[3], np.full(n_links, -1))


@kernel
def new_room(n_links: int, n_turns: int, most: int) -> Room:
    nodes = most + MOST_SOURCES + MOST_CANDIDATES
    size = max(n_turns + MOST_CANDIDATES, nodes)
    return Room(
        Heap(np.empty(size), np.empty(size, np.int64)),
        np.empty((len(CLOCKS), BOUNDS)),
        _new_places(n_links),
        _new_places(n_links),
        np.empty(MOST_CANDIDATES),
        np.full(n_links, math.inf),
        np.empty(n_links),
        np.empty(n_links + 1, np.int64),
        np.full(n_links, -1),
        np.empty(nodes),
        np.empty(nodes),
        np.empty(nodes, np.int64),
    )
