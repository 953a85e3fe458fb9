"""Building lattices, by a beam search from each fix to the next.

A node between two fixes is a link, with the distance driven since the first. Paths that reach a link after
much the same distance share a node, so a lattice stays small where its routes are countless. A search
backwards from the second fix tells which nodes can still lie on a path within the beam.

A path may skip one fix as an outlier. Where none reaches either of the next two fixes, the piece ends.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined, kernel
from umaxent_bench.kernels.types import Floats, Integers

from .candidates import MOST_CANDIDATES, Candidates, Streets, find_candidates, room_for_candidates
from .heap import Heap, pop, push
from .lattice import DRIVEN, END, INNER, ORIGIN, SEEN, SKIPPED, Edges, FixLogs
from .sensor import BOUNDS, CLOCKS, Sensor, fill_travel_bounds, log_error, log_travel, travel_bound
from .walks import TurnLists

_AT_AN_END = 3.0  # Nats more of beam in a piece's first and last gap, where G will favour some routes.
_SKIPPING = 0.5  # The share of the beam that a path which skips a fix has.
_MOST_NODES, _NODES_A_LINK, _EDGES_A_NODE = 2**14, 4, 3  # In one gap. Past these, its beam is narrowed.
_NARROWINGS, _NARROWING = 6, 0.6
_SLACK = 8.0  # In blurs, beyond what the top speed allows.
_MOST_SOURCES = 2 * MOST_CANDIDATES
_NODES, _EDGES = 0, 1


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


class _Places(NamedTuple):
    """Places on links at the time of a fix, each with its node and the log weight of the best path to it."""

    links: Integers
    offsets: Floats
    distances: Floats  # From that fix.
    fixes: Integers
    nodes: Integers
    scores: Floats
    others: Integers  # The next place on the same link, or -1.
    on_link: Integers  # For each of all the links, its first place, or -1.


class _Room(NamedTuple):
    """What one gap's searches work in. Between gaps, every array over links is as it began."""

    heap: Heap
    bounds: Floats  # (clocks, BOUNDS)
    sources: _Places
    targets: _Places
    errors: Floats  # The log density of the fix, from each target.
    to_go: Floats  # By link: the least cost from its start to a target, less that log density,
    metres_to_go: Floats  # and the length of that way.
    met: Integers  # The links that have a cost.
    waiting: Integers  # By link: its latest node that has no edges out yet, or -1.
    driven: Floats  # By node, from the gap's first: the distance to the start of its link,
    scores: Floats
    others: Integers  # and the node that waited on its link before it.


@kernel
def build_lattices(
    roads: Roads, sensor: Sensor, search: Search, stretches: Stretches, fix_logs: FixLogs, chosen: Integers
) -> tuple[Graph, Integers]:
    """Build those of some stretches. Also return each piece's first and last fix, and where it ends."""
    n_links = len(roads.streets.lengths)
    most = min(_MOST_NODES, _NODES_A_LINK * n_links + _MOST_SOURCES)
    room = _new_room(n_links, len(roads.costs), most)
    for clock in range(len(room.bounds)):
        if sensor.speeds[clock] > 0:
            fill_travel_bounds(sensor, clock, room.bounds[clock])
    near = room_for_candidates(n_links)
    graph = _new_graph(np.zeros(2, np.int64), int(np.int64(0)), int(np.int64(0)))
    n_fixes = 0
    for stretch in chosen:
        n_fixes += stretches.starts[stretch + 1] - stretches.starts[stretch]
    pieces = np.empty((n_fixes // 2, 4), np.int64)
    n_pieces = 0
    for stretch in chosen:
        start = stretches.starts[stretch]
        end = stretches.starts[stretch + 1]
        while start < end - 1:
            offset = nodes = ends = graph.sizes[_NODES]
            edges = first_edge = graph.sizes[_EDGES]
            last = start
            n_sources = int(np.int64(0))
            for fix in range(start, end):
                spare = most + 2 * _MOST_SOURCES
                if graph.sizes[_NODES] + spare > len(graph.roles) or graph.sizes[
                    _EDGES
                ] + _EDGES_A_NODE * spare > len(graph.edges.turns):
                    graph = _enlarged(graph, spare)
                beam = search.beam + _AT_AN_END * (fix == start + 1 or fix == end - 1)
                n_targets = _find_targets(roads.streets, sensor, stretches, fix, search, near, room)
                if fix > start and _cross_gap(
                    roads, sensor, search, stretches, fix_logs, fix, beam, n_sources, n_targets, room, graph
                ):
                    last = fix
                if fix <= start + 1:
                    _add_origins(start, fix, n_targets, room, graph)
                before = graph.sizes[_NODES]
                n_sources = _move_on(roads.streets, fix_logs, fix, n_sources, n_targets, near, room, graph)
                if last == fix:
                    ends = before
                    nodes = graph.sizes[_NODES]
                    edges = graph.sizes[_EDGES]
                if n_sources == 0:
                    break
            graph.sizes[_NODES] = nodes if last > start else offset
            graph.sizes[_EDGES] = edges if last > start else first_edge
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
    for e in range(first_edge, graph.sizes[_EDGES]):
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
    room: _Room,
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
def _add_origins(start: int, fix: int, n_targets: int, room: _Room, graph: Graph) -> None:
    """A piece may begin at its first fix, or at its second if the first is skipped.

    Only G can say how likely that is, so the search takes it to be nearly as good as the best path.
    """
    targets = room.targets
    best = -math.inf
    for k in range(n_targets):
        best = max(best, targets.scores[k])
    for k in range(n_targets):
        origin = _add_node(graph, targets.links[k])
        graph.roles[origin] = ORIGIN
        if fix == start:
            targets.nodes[k] = origin
        else:
            if targets.nodes[k] < 0:
                targets.nodes[k] = _add_node(graph, targets.links[k])
            _add_edge(graph, origin, targets.nodes[k], SKIPPED, start, 0.0, 0.0, 0.0)
        targets.scores[k] = max(targets.scores[k], best - _AT_AN_END if best > -math.inf else 0.0)


@in_place
def _move_on(
    streets: Streets,
    fix_logs: FixLogs,
    fix: int,
    n_sources: int,
    n_targets: int,
    near: Candidates,
    room: _Room,
    graph: Graph,
) -> int:
    """The next gap's sources are the targets that were reached, and the old sources if they skip this fix."""
    sources = room.sources
    targets = room.targets
    count = 0
    for k in range(n_sources):
        if sources.fixes[k] == fix - 1:
            node = _add_node(graph, sources.links[k])
            _add_edge(graph, sources.nodes[k], node, SKIPPED, fix, 0.0, 0.0, 0.0)
            score = sources.scores[k] + fix_logs.skipped[fix]
            _copy_place(sources, k, sources, count, sources.fixes[k], node, score)
            count += 1
    for k in range(n_targets):
        if targets.nodes[k] >= 0:
            link = targets.links[k]
            node = _add_node(graph, link)
            _add_edge(
                graph, targets.nodes[k], node, SEEN, fix, near.across[k], near.along[k], streets.lengths[link]
            )
            _copy_place(targets, k, sources, count, fix, node, targets.scores[k] + room.errors[k])
            count += 1
    return count


@inlined
def _copy_place(old: _Places, k: int, new: _Places, place: int, fix: int, node: int, score: float) -> None:
    new.links[place] = old.links[k]
    new.offsets[place] = old.offsets[k]
    new.distances[place] = old.distances[k]
    new.fixes[place] = fix
    new.nodes[place] = node
    new.scores[place] = score


class _Gap(NamedTuple):
    """From some sources, which share a fix, to the targets."""

    first: int  # Among the sources.
    beyond: int
    fix: int
    clock: int
    elapsed: float
    typical: float  # Distance.
    longest: float
    share: float  # Of the beam.
    best_source: float
    peak: float  # The highest log density that any distance can have,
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
    room: _Room,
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
def _bound(gap: _Gap, blur: float, room: _Room, least_distance: float) -> float:
    """Return the highest log density that this distance, or any longer one, can have."""
    if least_distance > gap.longest:
        return -math.inf
    if least_distance < 3 * blur:
        return gap.peak
    return travel_bound(room.bounds[gap.clock], (least_distance - 2 * blur) / gap.typical) - gap.log_typical


@inlined
def _hope(gap: _Gap, blur: float, room: _Room, beam: float, x: float, y: float) -> float:
    """Return the most that a path through this point can score before its costs, with the beam added."""
    if gap.best_source == -math.inf:
        return -math.inf
    before = math.sqrt((x - gap.from_x) ** 2 + (y - gap.from_y) ** 2) - gap.from_slack
    after = math.sqrt((x - gap.to_x) ** 2 + (y - gap.to_y) ** 2) - gap.to_slack
    return gap.best_source + gap.share * beam + _bound(gap, blur, room, before + after)


@in_place
def _cross_gap(
    roads: Roads,
    sensor: Sensor,
    search: Search,
    stretches: Stretches,
    fix_logs: FixLogs,
    fix: int,
    beam: float,
    n_sources: int,
    n_targets: int,
    room: _Room,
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
    n_nodes = graph.sizes[_NODES]
    n_edges = graph.sizes[_EDGES]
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
        graph.sizes[_NODES] = n_nodes
        graph.sizes[_EDGES] = n_edges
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
def _list_by_link(places: _Places, count: int) -> None:
    for k in range(count):
        places.others[k] = places.on_link[places.links[k]]
        places.on_link[places.links[k]] = k


@in_place
def _search_backwards(
    roads: Roads, sensor: Sensor, gaps: tuple[_Gap, _Gap], beam: float, n_targets: int, room: _Room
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
        most = max(most, _hope(gap, sensor.blur, room, beam, gap.to_x, gap.to_y))
    while size and most - room.heap.keys[0] > best:
        cost, link = room.heap.keys[0], room.heap.items[0]
        size = pop(room.heap, size)
        if cost > to_go[link]:
            continue
        x = streets.points[streets.starts[link], 0]
        y = streets.points[streets.starts[link], 1]
        is_hopeless = True
        for gap in gaps:
            is_hopeless = is_hopeless and not _hope(gap, sensor.blur, room, beam, x, y) - cost > best
        if is_hopeless:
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
    room: _Room,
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
    room: _Room,
    graph: Graph,
) -> float:
    """Add nodes in order of distance. Return the best score yet, or infinity if there were too many."""
    streets = roads.streets
    turns = roads.turns
    sources = room.sources
    targets = room.targets
    most = len(room.driven) - _MOST_SOURCES - MOST_CANDIDATES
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
                        targets.nodes[k] = _add_node(graph, link)
                    _add_edge(graph, node, targets.nodes[k], DRIVEN, gap.fix, distance, gap.elapsed, 0.0)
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
                graph.sizes[_NODES] - first_node >= most
                or graph.sizes[_EDGES] - first_edge >= _EDGES_A_NODE * most
            )
            if is_full:
                break
            own = room.waiting[after]
            while own >= 0 and abs(room.driven[own] - driven) > width / 2:
                own = room.others[own]
            if own < 0:
                own = _add_node(graph, after) - first_node
                room.driven[own] = driven
                room.scores[own] = onward
                room.others[own] = room.waiting[after]
                room.waiting[after] = own
                size = push(room.heap, size, driven, own)
            else:
                room.driven[own] += (driven - room.driven[own]) / (1 + math.exp(room.scores[own] - onward))
                room.scores[own] = max(room.scores[own], onward)
            _add_edge(graph, node, first_node + own, turns.out_turns[entry], gap.fix, 0.0, 0.0, 0.0)
        is_full = is_full or graph.sizes[_EDGES] - first_edge >= _EDGES_A_NODE * most
    for k in range(size):
        room.waiting[graph.links[first_node + room.heap.items[k]]] = -1
    return math.inf if is_full else best


@inlined
def _stop_waiting(room: _Room, link: int, own: int) -> None:
    later = room.waiting[link]
    if later == own:
        room.waiting[link] = room.others[own]
    else:
        while room.others[later] != own:
            later = room.others[later]
        room.others[later] = room.others[own]


@inlined
def _add_node(graph: Graph, link: int) -> int:
    node = graph.sizes[_NODES]
    graph.sizes[_NODES] += 1
    graph.roles[node] = INNER
    graph.links[node] = link
    return int(node)


@inlined
def _add_edge(
    graph: Graph, source: int, target: int, turn: int, fix: int, first: float, second: float, third: float
) -> None:
    edges = graph.edges
    e = graph.sizes[_EDGES]
    graph.sizes[_EDGES] += 1
    edges.sources[e] = source
    edges.targets[e] = target
    edges.turns[e] = turn
    edges.fixes[e] = fix
    edges.values[e, 0] = first
    edges.values[e, 1] = second
    edges.values[e, 2] = third


@kernel
def _new_graph(sizes: Integers, n_nodes: int, n_edges: int) -> Graph:
    numbers = np.empty((4, n_edges), np.int32)
    edges = Edges(numbers[0], numbers[1], numbers[2], numbers[3], np.empty((n_edges, 3), np.float32))
    return Graph(sizes, np.empty(n_nodes, np.int32), np.empty(n_nodes, np.int32), edges)


@kernel
def _enlarged(old: Graph, spare: int) -> Graph:
    n_nodes = old.sizes[_NODES]
    n_edges = old.sizes[_EDGES]
    new = _new_graph(old.sizes, 2 * n_nodes + spare, 2 * n_edges + _EDGES_A_NODE * spare)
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
def _new_places(n_links: int) -> _Places:
    whole = np.empty((4, _MOST_SOURCES), np.int64)
    real = np.empty((3, _MOST_SOURCES))
    return _Places(whole[0], real[0], real[1], whole[1], whole[2], real[2], whole[3], np.full(n_links, -1))


@kernel
def _new_room(n_links: int, n_turns: int, most: int) -> _Room:
    nodes = most + _MOST_SOURCES + MOST_CANDIDATES
    size = max(n_turns + MOST_CANDIDATES, nodes)
    return _Room(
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
