"""A lattice of routes, and the passes over it.

A *piece* is a run of one trip's fixes that roads join. Its lattice is a graph with no cycles, in which each
path from an origin to an end is one route with one placing of the fixes. An edge is a turn, or else an event
of the sensor's. A node's edges in all come before its edges out, and nodes are numbered within their piece.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, kernel
from umaxent_bench.kernels.extensions.lanes import lanes_of, load, splat, store, total
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .sensor import Sensor, log_error, log_travel

# An event's `turn`, with what its `values` are.
DRIVEN = -1  # To a fix: the distance, and the time taken.
SEEN = -2  # A fix beside a link: across, along, and the link's length.
SKIPPED = -3  # A fix that has nothing to do with the route.
INNER, ORIGIN, END = 0, 1, 2  # A node's role.
_LANES = 8
_ONES = (1.0,) * _LANES


class Edges(NamedTuple):
    sources: Integers
    targets: Integers
    turns: Integers
    fixes: Integers
    values: Floats  # (edges, 3), in single precision

    def chosen(self, numbers: Integers) -> "Edges":
        sources, targets, turns, fixes, values = self
        return Edges(
            sources[numbers], targets[numbers], turns[numbers], fixes[numbers], values.take(numbers, 0)
        )


class Layout(NamedTuple):
    """Where each piece's nodes, edges, origins, ends and pairs of those begin. The end varies fastest."""

    node_starts: Integers
    edge_starts: Integers
    origin_starts: Integers
    end_starts: Integers
    pair_starts: Integers
    origins: Integers
    ends: Integers


class FixLogs(NamedTuple):
    """For each fix."""

    clocks: Integers  # Of the gap before it.
    on_route: Floats  # The log of the probability that it is no outlier,
    skipped: Floats  # and of its density as one.


class Posterior(NamedTuple):
    logs: Floats  # Each piece's log-likelihood.
    of_edges: Floats
    of_pairs: Floats


@kernel
def sensor_logs(sensor: Sensor, fix_logs: FixLogs, edges: Edges) -> Floats:
    """Return the part of each edge's log weight that no reward changes."""
    logs = np.zeros(len(edges.turns))
    for e in range(len(logs)):
        fix = edges.fixes[e]
        first = np.float64(edges.values[e, 0])
        second = np.float64(edges.values[e, 1])
        if edges.turns[e] == DRIVEN:
            logs[e] = log_travel(sensor, fix_logs.clocks[fix], first, second)
        elif edges.turns[e] == SEEN:
            logs[e] = fix_logs.on_route[fix] + log_error(
                sensor, first, second, np.float64(edges.values[e, 2])
            )
        elif edges.turns[e] == SKIPPED:
            logs[e] = fix_logs.skipped[fix]
    return logs


@kernel
def sum_over_routes(
    layout: Layout,
    edges: Edges,
    fixed_logs: Floats,
    rewards: Floats,
    pair_logs: Floats,
    pieces: Integers,
    found: Posterior,
) -> None:
    """Run forward and backward on some pieces. `pair_logs` has log G for each origin and end, or infinity.

    A route's probability is divided by G of its own two ends, so each origin has a lane.
    """
    most_nodes = most_edges = 0
    for piece in pieces:
        most_nodes = max(most_nodes, layout.node_starts[piece + 1] - layout.node_starts[piece])
        most_edges = max(most_edges, layout.edge_starts[piece + 1] - layout.edge_starts[piece])
    reached = np.empty(most_nodes)
    shares = np.empty(most_edges)
    came = np.empty((most_nodes, _LANES))
    onward = np.empty((most_nodes, _LANES))
    like = lanes_of(_ONES)
    mode = flush_subnormals()
    for piece in pieces:
        size = layout.node_starts[piece + 1] - layout.node_starts[piece]
        first = layout.edge_starts[piece]
        sources = edges.sources[first : layout.edge_starts[piece + 1]]
        targets = edges.targets[first : layout.edge_starts[piece + 1]]
        origins = layout.origins[layout.origin_starts[piece] : layout.origin_starts[piece + 1]]
        ends = layout.ends[layout.end_starts[piece] : layout.end_starts[piece + 1]]
        normalisers = pair_logs[layout.pair_starts[piece] : layout.pair_starts[piece + 1]]
        of_pairs = found.of_pairs[layout.pair_starts[piece] : layout.pair_starts[piece + 1]]
        for e in range(len(sources)):
            turn = edges.turns[first + e]
            found.of_edges[first + e] = 0.0
            shares[e] = rewards[turn] if turn >= 0 else fixed_logs[first + e]
        _share_out(sources, targets, origins, shares, reached[:size])

        groups = (len(origins) + _LANES - 1) // _LANES
        for group in range(groups):
            some = origins[group * _LANES : (group + 1) * _LANES]
            _trace_origins(sources, targets, some, shares, came[:size])
            for lane in range(len(some)):
                for end in range(len(ends)):
                    pair = (group * _LANES + lane) * len(ends) + end
                    of_pairs[pair] = np.log(came[ends[end], lane]) + reached[ends[end]] - normalisers[pair]
        found.logs[piece] = _normalise(of_pairs)

        for group in range(groups - 1, -1, -1):
            some = origins[group * _LANES : (group + 1) * _LANES]
            if group < groups - 1:
                _trace_origins(sources, targets, some, shares, came[:size])
            for node in range(size):
                store(onward, node, splat(0.0, like))
            for lane in range(len(some)):
                for end in range(len(ends)):
                    probability = of_pairs[(group * _LANES + lane) * len(ends) + end]
                    onward[ends[end], lane] = probability / max(came[ends[end], lane], 1e-300)
            for e in range(len(sources) - 1, -1, -1):
                back = shares[e] * load(onward, targets[e], like)
                store(onward, sources[e], load(onward, sources[e], like) + back)
                found.of_edges[first + e] += total(back * load(came, sources[e], like))
    restore_subnormals(mode)


@in_place
def _share_out(
    sources: Integers, targets: Integers, origins: Integers, logs: Floats, reached: Floats
) -> None:
    """Fill in the log of the sum over the paths to each node. Each edge's log becomes its share of that."""
    for node in range(len(reached)):
        reached[node] = -math.inf
    for origin in origins:
        reached[origin] = 0.0
    for e in range(len(sources)):
        new = logs[e] = logs[e] + reached[sources[e]]
        old = reached[targets[e]]
        reached[targets[e]] = (
            new if old == -math.inf else max(old, new) + math.log(1 + math.exp(-abs(old - new)))
        )
    for e in range(len(sources)):
        logs[e] = 1.0 if logs[e] == reached[targets[e]] else math.exp(logs[e] - reached[targets[e]])


@in_place
def _trace_origins(
    sources: Integers, targets: Integers, origins: Integers, shares: Floats, came: Floats
) -> None:
    """Fill in the share of each node's paths that come from each of these origins."""
    like = lanes_of(_ONES)
    for node in range(len(came)):
        store(came, node, splat(0.0, like))
    for lane in range(len(origins)):
        came[origins[lane], lane] = 1.0
    for e in range(len(sources)):
        store(came, targets[e], load(came, targets[e], like) + shares[e] * load(came, sources[e], like))


@in_place
def _normalise(logs: Floats) -> float:
    """Turn logs into probabilities, and return the log of their sum."""
    peak = -math.inf
    mass = 0.0
    for log in logs:
        peak = max(peak, log)
    for k in range(len(logs)):
        logs[k] = math.exp(logs[k] - peak) if peak > -math.inf else 0.0
        mass += logs[k]
    for k in range(len(logs)):
        logs[k] /= max(mass, 1.0)
    return float(peak + np.log(mass))


@in_place
def count_turns(
    edge_starts: Integers, turns: Integers, of_edges: Floats, weights: Floats, counts: Floats
) -> None:
    """Add each piece's expected use of each turn, times its weight."""
    for piece in range(len(weights)):
        for e in range(edge_starts[piece], edge_starts[piece + 1] if weights[piece] else 0):
            if turns[e] >= 0:
                counts[turns[e]] += weights[piece] * of_edges[e]


@kernel
def prune(
    layout: Layout, edges: Edges, roles: Integers, of_edges: Floats, least: Floats, least_at_an_end: Floats
) -> tuple[Mask, Mask]:
    """Return the nodes and the edges that are at all probable, and renumber those edges' nodes in place.

    The thresholds are by piece. A node that is kept keeps its likeliest edge in, so that it stays joined to
    an origin.
    """
    kept_nodes = np.zeros(len(roles), np.bool_)
    kept_edges = np.zeros(len(of_edges), np.bool_)
    likeliest = np.zeros(len(roles))
    numbers = np.empty(len(roles), np.int32)
    for piece in range(len(layout.node_starts) - 1):
        offset = layout.node_starts[piece]
        first = layout.edge_starts[piece]
        beyond = layout.edge_starts[piece + 1]
        for e in range(first, beyond):
            likeliest[offset + edges.targets[e]] = max(likeliest[offset + edges.targets[e]], of_edges[e])
        for e in range(beyond - 1, first - 1, -1):
            source = offset + edges.sources[e]
            target = offset + edges.targets[e]
            if roles[target] == END:
                kept_nodes[target] = of_edges[e] > least_at_an_end[piece]
            is_probable = of_edges[e] > (least_at_an_end if roles[source] == ORIGIN else least)[piece]
            if kept_nodes[target] and (is_probable or of_edges[e] == likeliest[target]):
                kept_edges[e] = kept_nodes[source] = True
        count = 0
        for node in range(offset, layout.node_starts[piece + 1]):
            numbers[node] = count
            count += kept_nodes[node]
        for e in range(first, beyond):
            edges.sources[e] = numbers[offset + edges.sources[e]]
            edges.targets[e] = numbers[offset + edges.targets[e]]
    return kept_nodes, kept_edges


@kernel
def likeliest_paths(
    layout: Layout, edges: Edges, fixed_logs: Floats, rewards: Floats, pair_logs: Floats
) -> Mask:
    """Mark the edges of each piece's most probable path, by Viterbi's algorithm from each origin."""
    marked = np.zeros(len(fixed_logs), np.bool_)
    for piece in range(len(layout.node_starts) - 1):
        size = layout.node_starts[piece + 1] - layout.node_starts[piece]
        ends = layout.ends[layout.end_starts[piece] : layout.end_starts[piece + 1]]
        scores = np.empty(size)
        ways_in = np.empty(size, np.int64)
        best_ways_in = np.empty(size, np.int64)
        best = -math.inf
        node = -1
        pair = layout.pair_starts[piece]
        for origin in layout.origins[layout.origin_starts[piece] : layout.origin_starts[piece + 1]]:
            scores.fill(-math.inf)
            scores[origin] = 0.0
            ways_in[origin] = -1
            for e in range(layout.edge_starts[piece], layout.edge_starts[piece + 1]):
                turn = edges.turns[e]
                score = scores[edges.sources[e]] + (rewards[turn] if turn >= 0 else fixed_logs[e])
                if score > scores[edges.targets[e]]:
                    scores[edges.targets[e]] = score
                    ways_in[edges.targets[e]] = e
            before = best
            for end in ends:
                if scores[end] - pair_logs[pair] > best:
                    best = scores[end] - pair_logs[pair]
                    node = int(np.int64(end))
                pair += 1
            if best > before:
                ways_in, best_ways_in = best_ways_in, ways_in
        while node >= 0 and best_ways_in[node] >= 0:
            marked[best_ways_in[node]] = True
            node = int(np.int64(edges.sources[best_ways_in[node]]))
    return marked
