"""The beam search across one gap: backwards from its second fix for bounds, and then forwards.

A gap is the time between two fixes. Its *sources* and *targets* are the places on the network near the first
and the second. Dijkstra's search (1959) from the targets gives each link the least cost of finishing. The
forward search uses that as an upper bound, as A* does (Hart, Nilsson and Raphael, 1968), and adds to the
lattice every path that may score within the beam of the best.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined

from .beam_parts import (
    EDGES,
    EDGES_A_NODE,
    MOST_SOURCES,
    NODES,
    Graph,
    Places,
    Roads,
    Room,
    Search,
    Stretches,
    add_edge,
    add_node,
)
from .candidates import MOST_CANDIDATES
from .heap import pop, push
from .lattice import DRIVEN, FixLogs
from .sensor import Sensor, log_travel, travel_bound

_SKIPPING = 0.5  # The share of the beam that a path which skips a fix has.
_NARROWINGS, _NARROWING = 6, 0.6
# A path may exceed what the top speed allows by this many standard deviations of the error in distance.
_SLACK = 8.0


class _Gap(NamedTuple):
    """From some sources, which share a fix, to the targets."""

    first: int  # The sources from `first` up to `beyond` are at the earlier fix.
    beyond: int
    fix: int
    clock: int
    elapsed: float
    typical: float  # The distance in metres at the usual speed.
    longest: float
    share: float  # The share of the beam's width that its paths may use.
    best_source: float
    peak: float  # The highest log density that any distance can have.
    log_typical: float
    from_x: float
    from_y: float
    from_slack: float  # How far a source may be from its fix.
    to_x: float
    to_y: float
    to_slack: float


@in_place
def _gap_from(
    sensor: Sensor,
    stretches: Stretches,
    fix_logs: FixLogs,
    earlier: int,
    fix: int,
    n_sources: int,
    n_targets: int,
    room: Room,
) -> _Gap:
    """If no source is at the `earlier` fix, `best_source` is -inf."""
    sources = room.sources
    first = 0
    while first < n_sources and sources.fixes[first] < earlier:
        first += 1
    beyond = first
    best = -math.inf
    from_slack = 0.0
    while beyond < n_sources and sources.fixes[beyond] == earlier:
        best = max(best, sources.scores[beyond])
        from_slack = max(from_slack, sources.distances[beyond])
        beyond += 1
    earlier = earlier if beyond > first else fix - 1
    clock = fix_logs.clocks[fix]
    elapsed = stretches.times[fix] - stretches.times[earlier]
    typical = sensor.speeds[clock] * elapsed
    share = 1.0 if earlier == fix - 1 else _SKIPPING
    return _Gap(
        first,
        beyond,
        fix,
        clock,
        elapsed,
        typical,
        share * stretches.top_speeds[fix] * elapsed + _SLACK * sensor.blur,
        share,
        best,
        -math.log(2.5 * sensor.blur),
        math.log(typical),
        stretches.positions[earlier, 0],
        stretches.positions[earlier, 1],
        from_slack,
        stretches.positions[fix, 0],
        stretches.positions[fix, 1],
        room.targets.distances[max(n_targets - 1, 0)],
    )


@inlined
def _bound(gap: _Gap, blur: float, room: Room, least_distance: float) -> float:
    """Return the highest log density that this distance, or any longer one, can have."""
    if least_distance > gap.longest:
        return -math.inf
    if least_distance < 3 * blur:
        return gap.peak
    return travel_bound(room.bounds[gap.clock], (least_distance - 2 * blur) / gap.typical) - gap.log_typical


@inlined
def _upper_bound(gap: _Gap, blur: float, room: Room, beam: float, x: float, y: float) -> float:
    """Return the most that a path through this point can score before its costs, with the beam added."""
    if gap.best_source == -math.inf:
        return -math.inf
    before = math.sqrt((x - gap.from_x) ** 2 + (y - gap.from_y) ** 2) - gap.from_slack
    after = math.sqrt((x - gap.to_x) ** 2 + (y - gap.to_y) ** 2) - gap.to_slack
    return gap.best_source + gap.share * beam + _bound(gap, blur, room, before + after)


@in_place
def cross_gap(
    roads: Roads,
    sensor: Sensor,
    search: Search,
    stretches: Stretches,
    fix_logs: FixLogs,
    fix: int,
    beam: float,
    n_sources: int,
    n_targets: int,
    room: Room,
    graph: Graph,
) -> bool:
    """Add the paths from the sources to the targets, and say whether there were any."""
    gaps = (
        _gap_from(sensor, stretches, fix_logs, fix - 1, fix, n_sources, n_targets, room),
        _gap_from(sensor, stretches, fix_logs, fix - 2, fix, n_sources, n_targets, room),
    )
    _list_by_link(room.sources, n_sources)
    _list_by_link(room.targets, n_targets)
    best, n_met = _search_backwards(roads, sensor, gaps, beam, n_targets, room)
    n_nodes = graph.sizes[NODES]
    n_edges = graph.sizes[EDGES]
    for _ in range(_NARROWINGS):
        reached = best
        for gap in gaps:
            if gap.beyond > gap.first and reached < math.inf:
                width = max(sensor.blur, search.resolutions[gap.clock] * gap.typical)
                reached = _search_forwards(
                    roads, sensor, gap, beam, width, reached, n_nodes, n_edges, room, graph
                )
        if reached < math.inf:
            break
        beam *= _NARROWING
        graph.sizes[NODES] = n_nodes
        graph.sizes[EDGES] = n_edges
        for k in range(n_targets):
            room.targets.nodes[k] = -1
            room.targets.scores[k] = -math.inf
    for k in range(n_met):
        room.to_go[room.met[k]] = math.inf
    for k in range(n_sources):
        room.sources.on_link[room.sources.links[k]] = -1
    has_arrived = False
    for k in range(n_targets):
        room.targets.on_link[room.targets.links[k]] = -1
        has_arrived |= room.targets.nodes[k] >= 0
    return has_arrived


@in_place
def _list_by_link(places: Places, count: int) -> None:
    for k in range(count):
        places.others[k] = places.on_link[places.links[k]]
        places.on_link[places.links[k]] = k


@in_place
def _search_backwards(
    roads: Roads, sensor: Sensor, gaps: tuple[_Gap, _Gap], beam: float, n_targets: int, room: Room
) -> tuple[float, int]:
    """Fill in `to_go` by Dijkstra's search. Return the score of some good path, and the links that it met."""
    streets = roads.streets
    turns = roads.turns
    sources = room.sources
    targets = room.targets
    to_go = room.to_go
    best = most = -math.inf
    size = n_met = int(np.int64(0))
    for k in range(n_targets):
        link = targets.links[k]
        best = _best_from(sensor, gaps, link, targets.offsets[k], room.errors[k], best, room)
        if -room.errors[k] < to_go[link]:
            room.met[n_met] = link
            n_met += to_go[link] == math.inf
            to_go[link] = -room.errors[k]
            room.metres_to_go[link] = targets.offsets[k]
            size = push(room.heap, size, to_go[link], link)
    for gap in gaps:
        most = max(most, _upper_bound(gap, sensor.blur, room, beam, gap.to_x, gap.to_y))
    while size and most - room.heap.keys[0] > best:
        cost, link = room.heap.keys[0], room.heap.items[0]
        size = pop(room.heap, size)
        if cost > to_go[link]:
            continue
        x = streets.points[streets.starts[link], 0]
        y = streets.points[streets.starts[link], 1]
        is_pruned = True
        for gap in gaps:
            is_pruned = is_pruned and not _upper_bound(gap, sensor.blur, room, beam, x, y) - cost > best
        if is_pruned:
            continue
        for entry in range(turns.in_starts[link], turns.in_starts[link + 1]):
            before = turns.in_links[entry]
            onward = cost + roads.costs[turns.in_turns[entry]]
            metres = room.metres_to_go[link] + streets.lengths[before]
            if sources.on_link[before] >= 0:
                best = _best_from(sensor, gaps, before, metres, -onward, best, room)
            if onward < to_go[before]:
                room.met[n_met] = before
                n_met += to_go[before] == math.inf
                to_go[before] = onward
                room.metres_to_go[before] = metres
                size = push(room.heap, size, onward, before)
    return best, n_met


@in_place
def _best_from(
    sensor: Sensor,
    gaps: tuple[_Gap, _Gap],
    link: int,
    metres: float,
    rest: float,
    best: float,
    room: Room,
) -> float:
    """Try each source on a link whose start is `metres` from a target, by a way that scores `rest`."""
    sources = room.sources
    k = sources.on_link[link]
    while k >= 0:
        gap = gaps[gaps[0].fix - 1 - sources.fixes[k]]
        distance = metres - sources.offsets[k]
        score = sources.scores[k] + rest
        if distance > -_SLACK * sensor.blur and score + _bound(gap, sensor.blur, room, distance) > best:
            best = max(best, score + log_travel(sensor, gap.clock, distance, gap.elapsed))
        k = sources.others[k]
    return best


@in_place
def _search_forwards(
    roads: Roads,
    sensor: Sensor,
    gap: _Gap,
    beam: float,
    width: float,
    best: float,
    first_node: int,
    first_edge: int,
    room: Room,
    graph: Graph,
) -> float:
    """Add nodes in order of distance. Return the best score yet, or infinity if there were too many."""
    streets = roads.streets
    turns = roads.turns
    sources = room.sources
    targets = room.targets
    most = len(room.driven) - MOST_SOURCES - MOST_CANDIDATES
    beam *= gap.share
    source = gap.first
    size = int(np.int64(0))
    is_full = False
    while (source < gap.beyond or size) and not is_full:
        if source < gap.beyond:
            node = sources.nodes[source]
            link = sources.links[source]
            driven = -sources.offsets[source]
            score = sources.scores[source]
            source += 1
        else:
            own = room.heap.items[0]
            size = pop(room.heap, size)
            node = first_node + own
            link = int(np.int64(graph.links[node]))
            driven = room.driven[own]
            score = room.scores[own]
            _stop_waiting(room, link, own)

        k = targets.on_link[link]
        while k >= 0:
            distance = driven + targets.offsets[k]
            seen = score + room.errors[k]
            if (
                distance > -_SLACK * sensor.blur
                and seen + _bound(gap, sensor.blur, room, distance) > best - beam
            ):
                travel = log_travel(sensor, gap.clock, distance, gap.elapsed)
                if seen + travel > best - beam:
                    if targets.nodes[k] < 0:
                        targets.nodes[k] = add_node(graph, link)
                    add_edge(graph, node, targets.nodes[k], DRIVEN, gap.fix, distance, gap.elapsed, 0.0)
                    targets.scores[k] = max(targets.scores[k], score + travel)
                    best = max(best, seen + travel)
            k = targets.others[k]

        driven += streets.lengths[link]
        tip = streets.starts[link + 1] - 1
        left = math.sqrt((streets.points[tip, 0] - gap.to_x) ** 2 + (streets.points[tip, 1] - gap.to_y) ** 2)
        least = best - beam - _bound(gap, sensor.blur, room, driven + max(left - gap.to_slack, 0.0))
        for entry in range(turns.out_starts[link], turns.out_starts[link + 1]):
            after = turns.out_links[entry]
            onward = score - roads.costs[turns.out_turns[entry]]
            if not onward - room.to_go[after] > least:
                continue
            is_full = (
                graph.sizes[NODES] - first_node >= most
                or graph.sizes[EDGES] - first_edge >= EDGES_A_NODE * most
            )
            if is_full:
                break
            own = room.waiting[after]
            while own >= 0 and abs(room.driven[own] - driven) > width / 2:
                own = room.others[own]
            if own < 0:
                own = add_node(graph, after) - first_node
                room.driven[own] = driven
                room.scores[own] = onward
                room.others[own] = room.waiting[after]
                room.waiting[after] = own
                size = push(room.heap, size, driven, own)
            else:
                room.driven[own] += (driven - room.driven[own]) / (1 + math.exp(room.scores[own] - onward))
                room.scores[own] = max(room.scores[own], onward)
            add_edge(graph, node, first_node + own, turns.out_turns[entry], gap.fix, 0.0, 0.0, 0.0)
        is_full = is_full or graph.sizes[EDGES] - first_edge >= EDGES_A_NODE * most
    for k in range(size):
        room.waiting[graph.links[first_node + room.heap.items[k]]] = -1
    return math.inf if is_full else best


@inlined
def _stop_waiting(room: Room, link: int, own: int) -> None:
    later = room.waiting[link]
    if later == own:
        room.waiting[link] = room.others[own]
    else:
        while room.others[later] != own:
            later = room.others[later]
        room.others[later] = room.others[own]
