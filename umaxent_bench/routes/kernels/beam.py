"""Building lattices, by a beam search from each fix to the next.

The model of the fixes extends the hidden Markov map matching of Newson and Krumm (2009), which keeps only the
best route.

A node between two fixes is a link, with the distance driven since the first. Paths that reach a link after
much the same distance share a node, so a lattice stays small where its routes are countless. A search
backwards from the second fix tells which nodes can still lie on a path within the beam.

A path may skip one fix as an outlier. Where none reaches either of the next two fixes, the piece ends.
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.types import Integers

from .beam_parts import (
    EDGES,
    EDGES_A_NODE,
    MOST_NODES,
    MOST_SOURCES,
    NODES,
    NODES_A_LINK,
    Graph,
    Places,
    Roads,
    Room,
    Search,
    Stretches,
    add_edge,
    add_node,
    enlarged,
    new_graph,
    new_room,
)
from .candidates import Candidates, Streets, find_candidates, room_for_candidates
from .gaps import cross_gap
from .lattice import END, ORIGIN, SEEN, SKIPPED, FixLogs
from .sensor import Sensor, fill_travel_bounds, log_error

_AT_AN_END = 3.0  # Nats more of beam in a piece's first and last gap, where G will favour some routes.


@kernel
def build_lattices(
    roads: Roads, sensor: Sensor, search: Search, stretches: Stretches, fix_logs: FixLogs, chosen: Integers
) -> tuple[Graph, Integers]:
    """Build those of some stretches. Also return each piece's first and last fix, and where it ends."""
    n_links = len(roads.streets.lengths)
    most = min(MOST_NODES, NODES_A_LINK * n_links + MOST_SOURCES)
    room = new_room(n_links, len(roads.costs), most)
    for clock in range(len(room.bounds)):
        if sensor.speeds[clock] > 0:
            fill_travel_bounds(sensor, clock, room.bounds[clock])
    near = room_for_candidates(n_links)
    graph = new_graph(np.zeros(2, np.int64), int(np.int64(0)), int(np.int64(0)))
    n_fixes = 0
    for stretch in chosen:
        n_fixes += stretches.starts[stretch + 1] - stretches.starts[stretch]
    pieces = np.empty((n_fixes // 2, 4), np.int64)
    n_pieces = 0
    for stretch in chosen:
        start = stretches.starts[stretch]
        end = stretches.starts[stretch + 1]
        while start < end - 1:
            offset = nodes = ends = graph.sizes[NODES]
            edges = first_edge = graph.sizes[EDGES]
            last = start
            n_sources = int(np.int64(0))
            for fix in range(start, end):
                spare = most + 2 * MOST_SOURCES
                if graph.sizes[NODES] + spare > len(graph.roles) or graph.sizes[
                    EDGES
                ] + EDGES_A_NODE * spare > len(graph.edges.turns):
                    graph = enlarged(graph, spare)
                beam = search.beam + _AT_AN_END * (fix == start + 1 or fix == end - 1)
                n_targets = _find_targets(roads.streets, sensor, stretches, fix, search, near, room)
                if fix > start and cross_gap(
                    roads, sensor, search, stretches, fix_logs, fix, beam, n_sources, n_targets, room, graph
                ):
                    last = fix
                if fix <= start + 1:
                    _add_origins(start, fix, n_targets, room, graph)
                before = graph.sizes[NODES]
                n_sources = _move_on(roads.streets, fix_logs, fix, n_sources, n_targets, near, room, graph)
                if last == fix:
                    ends = before
                    nodes = graph.sizes[NODES]
                    edges = graph.sizes[EDGES]
                if n_sources == 0:
                    break
            graph.sizes[NODES] = nodes if last > start else offset
            graph.sizes[EDGES] = edges if last > start else first_edge
            if last > start:
                _close_piece(graph, offset, first_edge, ends)
                pieces[n_pieces, 0] = start
                pieces[n_pieces, 1] = last
                pieces[n_pieces, 2] = nodes
                pieces[n_pieces, 3] = edges
                n_pieces += 1
            start = last + 1
    return graph, pieces[:n_pieces]


@in_place
def _close_piece(graph: Graph, offset: int, first_edge: int, ends: int) -> None:
    """A piece may end at its last fix, or at the one before if the last is skipped."""
    edges = graph.edges
    for e in range(first_edge, graph.sizes[EDGES]):
        if edges.targets[e] >= ends:
            graph.roles[edges.targets[e]] = END
        edges.sources[e] -= offset
        edges.targets[e] -= offset


@in_place
def _find_targets(
    streets: Streets,
    sensor: Sensor,
    stretches: Stretches,
    fix: int,
    search: Search,
    near: Candidates,
    room: Room,
) -> int:
    """Keep, in `near` too, the candidates that explain the fix well enough to be within the beam."""
    found = find_candidates(
        streets, stretches.positions[fix, 0], stretches.positions[fix, 1], search.reach, near
    )
    targets = room.targets
    best = -math.inf
    count = 0
    for k in range(found):
        length = streets.lengths[near.links[k]]
        error = log_error(sensor, near.across[k], near.along[k], length)
        best = max(best, error)
        if error > best - search.beam:
            near.across[count] = near.across[k]
            near.along[count] = near.along[k]
            room.errors[count] = error
            targets.links[count] = near.links[k]
            targets.offsets[count] = min(max(near.along[k], 0.0), length)
            targets.distances[count] = near.distances[k]
            targets.nodes[count] = -1
            targets.scores[count] = -math.inf
            count += 1
    return count


@in_place
def _add_origins(start: int, fix: int, n_targets: int, room: Room, graph: Graph) -> None:
    """A piece may begin at its first fix, or at its second if the first is skipped.

    Only G can say how likely that is, so the search takes it to be nearly as good as the best path.
    """
    targets = room.targets
    best = -math.inf
    for k in range(n_targets):
        best = max(best, targets.scores[k])
    for k in range(n_targets):
        origin = add_node(graph, targets.links[k])
        graph.roles[origin] = ORIGIN
        if fix == start:
            targets.nodes[k] = origin
        else:
            if targets.nodes[k] < 0:
                targets.nodes[k] = add_node(graph, targets.links[k])
            add_edge(graph, origin, targets.nodes[k], SKIPPED, start, 0.0, 0.0, 0.0)
        targets.scores[k] = max(targets.scores[k], best - _AT_AN_END if best > -math.inf else 0.0)


@in_place
def _move_on(
    streets: Streets,
    fix_logs: FixLogs,
    fix: int,
    n_sources: int,
    n_targets: int,
    near: Candidates,
    room: Room,
    graph: Graph,
) -> int:
    """The next gap's sources are the targets that were reached, and the old sources if they skip this fix."""
    sources = room.sources
    targets = room.targets
    count = 0
    for k in range(n_sources):
        if sources.fixes[k] == fix - 1:
            node = add_node(graph, sources.links[k])
            add_edge(graph, sources.nodes[k], node, SKIPPED, fix, 0.0, 0.0, 0.0)
            score = sources.scores[k] + fix_logs.skipped[fix]
            _copy_place(sources, k, sources, count, sources.fixes[k], node, score)
            count += 1
    for k in range(n_targets):
        if targets.nodes[k] >= 0:
            link = targets.links[k]
            node = add_node(graph, link)
            add_edge(
                graph, targets.nodes[k], node, SEEN, fix, near.across[k], near.along[k], streets.lengths[link]
            )
            _copy_place(targets, k, sources, count, fix, node, targets.scores[k] + room.errors[k])
            count += 1
    return count


@inlined
def _copy_place(old: Places, k: int, new: Places, place: int, fix: int, node: int, score: float) -> None:
    new.links[place] = old.links[k]
    new.offsets[place] = old.offsets[k]
    new.distances[place] = old.distances[k]
    new.fixes[place] = fix
    new.nodes[place] = node
    new.scores[place] = score
