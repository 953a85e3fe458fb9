"""GPS fixes along a route: what each says about the links near it, and a trip's likelihood.

docs/maths.md gives the model. A trip is one pass up and down the elimination tree for each fix, with
a lane for each link on which it may have begun.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.elimination import Fill
from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.extensions.lanes import lanes_of, load, splat, store, total
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.types import Floats, Integers

from .path_sums import LANES, LOWER, ONES, UPPER, ancestors, ascend, assign_slots, descend

# The density, for a square metre, of a fix that has nothing to do with the route: one fix in a
# thousand, anywhere in four square kilometres.
LOG_OUTLIER = math.log(1e-3 / 4e6)
_WAITING_FIXES, _WAITING_STDS = 4, 3.0


class Candidates(NamedTuple):
    """Trips, their fixes, and the links near each fix, all end to end."""

    trip_starts: Integers  # Of each trip's fixes.
    fix_starts: Integers  # Of each fix's links.
    nodes: Integers  # Those links, by their place in the elimination.
    positions: Floats  # (fixes, 2)
    gaps: Floats  # From each fix to the further of its neighbours.
    pair_starts: Integers  # Of each trip's pairs of a last link and a first, the first varying fastest.


class Posteriors(NamedTuple):
    """Where a pass puts what it finds. With no `of_links`, it only runs forward."""

    trip_logs: Floats
    of_pairs: Floats
    of_links: Floats  # The chance that each fix is on each of its links.


@kernel
def waiting_fixes(trip_starts: Integers, positions: Floats, std: float) -> Integers:
    """Mark with 1 all but one fix of each run that stays in one place, and any exact repeat."""
    marks = np.zeros(len(positions), np.int64)
    for trip in range(len(trip_starts) - 1):
        first = trip_starts[trip]
        end = trip_starts[trip + 1]
        while first < end:
            x = positions[first, 0]
            y = positions[first, 1]
            last = first + 1
            while (
                last < end
                and math.hypot(positions[last, 0] - x, positions[last, 1] - y) < _WAITING_STDS * std
            ):
                x += (positions[last, 0] - x) / (last - first + 1)
                y += (positions[last, 1] - y) / (last - first + 1)
                last += 1
            if last - first >= _WAITING_FIXES:
                for fix in range(first, last):
                    marks[fix] = fix != (first + last) // 2
                if first == trip_starts[trip] or last == end:  # A trip keeps its own ends.
                    marks[(first + last) // 2] = 1
                    marks[first] = first != trip_starts[trip]
                    marks[last - 1] = last != end
                first = last
            else:
                same = first > trip_starts[trip] and positions[first - 1, 0] == positions[first, 0]
                marks[first] = same and positions[first - 1, 1] == positions[first, 1]
                first += 1
    return marks


@kernel
def link_densities(
    point_starts: Integers, points: Floats, links: Integers, positions: Floats, std: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Integrate each position's Gaussian density along its link.

    Return the integrals, the derivatives of their logs in `std`, the distances to the links, and how far
    along each link its nearest point is.
    """
    integrals, gradients, distances = np.empty(len(links)), np.empty(len(links)), np.empty(len(links))
    offsets = np.empty(len(links))
    for i in range(len(links)):
        integral = 0.0
        change = 0.0
        nearest = math.inf
        passed = 0.0
        for p in range(point_starts[links[i]], point_starts[links[i] + 1] - 1):
            run, rise = points[p + 1, 0] - points[p, 0], points[p + 1, 1] - points[p, 1]
            length = math.hypot(run, rise)
            x = positions[i, 0] - points[p, 0]
            y = positions[i, 1] - points[p, 1]
            across = (x * rise - y * run) / length / std
            along = (x * run + y * rise) / length / std
            # The piece is symmetric, so put it on the side where erfc keeps its digits.
            near = -min(along, length / std - along)
            far = near + length / std
            if math.hypot(across, max(near, 0.0)) < nearest:
                nearest = math.hypot(across, max(near, 0.0))
                offsets[i] = passed + min(max(along * std, 0.0), length)
            passed += length
            side = math.exp(-across * across / 2) / (std * math.sqrt(2 * math.pi))
            share = (math.erfc(near / math.sqrt(2)) - math.erfc(far / math.sqrt(2))) / 2
            edges = (near * math.exp(-near * near / 2) - far * math.exp(-far * far / 2)) / math.sqrt(
                2 * math.pi
            )
            integral += side * share
            change += side * (share * (across * across - 1) + edges) / std
        integrals[i] = integral
        gradients[i] = change / integral if integral > 0 else 0.0
        distances[i] = nearest * std
    return integrals, gradients, distances, offsets


class _Store(NamedTuple):
    """For each node, what earlier fixes sent up to it: `values` times exp(`scales`)."""

    values: Floats  # (nodes, LANES)
    scales: Floats


@kernel
def _deposit(kept: _Store, nodes: Integers, x: Floats, scale: float) -> None:
    like = lanes_of(ONES)
    for i in range(len(nodes) if scale > -math.inf else 0):
        k = nodes[i]
        new = load(x, i, like)
        if kept.scales[k] > scale:
            store(kept.values, k, load(kept.values, k, like) + math.exp(scale - kept.scales[k]) * new)
        else:
            if kept.scales[k] > -math.inf:
                new = new + math.exp(kept.scales[k] - scale) * load(kept.values, k, like)
            store(kept.values, k, new)
            kept.scales[k] = scale


@kernel
def _withdraw(kept: _Store, nodes: Integers, pivots: Floats, y: Floats) -> float:
    """Fill `y` with what goes down to these nodes, and return its log scale."""
    like = lanes_of(ONES)
    scale = -math.inf
    for k in nodes:
        scale = max(scale, kept.scales[k])
    for i in range(len(nodes)):
        k = nodes[i]
        if kept.scales[k] == -math.inf:
            store(y, i, splat(0.0, like))
        else:
            share = 1.0 if kept.scales[k] == scale else math.exp(kept.scales[k] - scale)
            store(y, i, (share / pivots[k]) * load(kept.values, k, like))
    return scale


@kernel
def _observe(y: Floats, links: Integers, slots: Integers, evidence: Floats, floor: float, x: Floats) -> float:
    """Fill `x` with `y` times a fix's evidence, rescaled, and return the log of that scale."""
    like = lanes_of(ONES)
    mass = 0.0
    x.fill(0.0)
    for c in range(len(links)):
        mass += evidence[c] * total(load(y, slots[links[c]], like))
    if not mass > floor:
        return -math.inf
    for c in range(len(links)):
        store(x, slots[links[c]], (evidence[c] / mass) * load(y, slots[links[c]], like))
    return math.log(mass)


@kernel
def _nodes_near(
    fill: Fill, trips: Candidates, fix: int, circles: Floats, detour: float, slots: Integers, stack: Integers
) -> Integers:
    """Of the nodes above a fix's links, return those that a route to a neighbouring fix may pass."""
    nodes = ancestors(fill, trips.nodes[trips.fix_starts[fix] : trips.fix_starts[fix + 1]], slots, stack)
    x = trips.positions[fix, 0]
    y = trips.positions[fix, 1]
    reach = trips.gaps[fix] + detour
    count = 0
    for k in nodes:
        if (circles[k, 0] - x) ** 2 + (circles[k, 1] - y) ** 2 <= (reach + circles[k, 2]) ** 2:
            nodes[count] = k
            count = count + 1
    return nodes[:count]


@kernel
def follow_trips(
    fill: Fill,
    factors: Floats,
    circles: Floats,
    trips: Candidates,
    chosen: Integers,
    detours: Floats,
    evidence: Floats,
    pair_logs: Floats,
    weights: Floats,
    floor: float,
    found: Posteriors,
    adjoint: Floats,
) -> None:
    """Find the log-likelihood of the `chosen` trips. Their weighted gradient goes to the factors' `adjoint`.

    `circles` has an x, y and radius that enclose each node's link. Routes may stray about a trip's
    `detours` from its fixes. `pair_logs` holds log G for each pair of ends, and infinity if there is no
    route. A fix whose chance is below `floor` is taken as impossible.
    """
    n_nodes = len(fill.starts) - 1
    pivots = factors[2 * len(fill.rows) :]
    nothing = np.empty((0, LANES))
    slots = np.full(n_nodes, -1, np.int32)
    stack = np.empty(n_nodes, np.int64)
    like = lanes_of(ONES)
    kept = _Store(np.empty((n_nodes, LANES)), np.full(n_nodes, -math.inf))
    lower = np.uint64(LOWER)
    upper = np.uint64(UPPER)
    backwards = len(found.of_links) > 0
    in_use = np.bool_(True)
    free = np.bool_(False)
    mode = flush_subnormals()
    for trip in chosen:
        first = trips.trip_starts[trip]
        n_fixes = trips.trip_starts[trip + 1] - trips.trip_starts[trip]
        fix_starts = trips.fix_starts[first : first + n_fixes + 1]
        bounds = np.zeros(n_fixes + 1, np.int64)
        widest = 0
        for i in range(n_fixes):
            size = len(_nodes_near(fill, trips, first + i, circles, detours[trip], slots, stack))
            bounds[i + 1] = bounds[i] + size
            widest = max(widest, size)
        # Going forward only, every fix uses the same rows.
        rows = bounds[n_fixes] if backwards else widest
        all_nodes = np.empty(bounds[n_fixes], np.int64)
        xs = np.empty((rows, LANES))
        ys = np.empty((rows, LANES))
        x_scales, y_scales = np.zeros(n_fixes), np.zeros(n_fixes)
        n_origins = fix_starts[1] - fix_starts[0]
        pair = trips.pair_starts[trip]
        y_back, x_back = np.zeros((widest, LANES)), np.empty((widest, LANES))
        trip_log = -math.inf
        back_scale = 0.0

        for i in range(n_fixes):
            nodes = all_nodes[bounds[i] : bounds[i + 1]]
            top = bounds[i] if backwards else 0
            near = _nodes_near(fill, trips, first + i, circles, detours[trip], slots, stack)
            for row in range(len(nodes)):
                nodes[row] = near[row]
            x = xs[top : top + len(nodes)]
            y = ys[top : top + len(nodes)]
            links = trips.nodes[fix_starts[i] : fix_starts[i + 1]]
            seen = evidence[fix_starts[i] : fix_starts[i + 1]]
            assign_slots(nodes, slots, in_use)
            if i == 0:
                x.fill(0.0)
                for lane in range(n_origins):
                    x[slots[links[lane]], lane] = seen[lane]
            else:
                y_scales[i] = _withdraw(kept, nodes, pivots, y) + (i - 1) * LOG_OUTLIER
                descend(fill, factors, lower, nodes, slots, y, nothing, 0.0, adjoint)
                x_scales[i] = y_scales[i] + _observe(y, links, slots, seen, floor, x)
            if i < n_fixes - 1:
                ascend(fill, factors, upper, nodes, slots, x, nothing, 0.0, adjoint)
                _deposit(kept, nodes, x, x_scales[i] - i * LOG_OUTLIER)
            elif x_scales[i] > -math.inf:
                ends = slice(pair, pair + len(links) * n_origins)
                log_sum = _sum_over_ends(x, links, slots, pair_logs[ends], found.of_pairs[ends])
                trip_log = x_scales[i] + log_sum
                for c in range(len(links) if backwards else 0):
                    for lane in range(n_origins):
                        if x[slots[links[c]], lane] > 0:
                            relative = math.exp(min(-pair_logs[pair + c * n_origins + lane] - log_sum, 600.0))
                            y_back[slots[links[c]], lane] = seen[c] * relative
                back_scale = -x_scales[i]
            assign_slots(nodes, slots, free)
        for k in all_nodes:
            kept.scales[k] = -math.inf
        found.trip_logs[trip] = trip_log
        if not (backwards and trip_log > -math.inf):
            continue

        for i in range(n_fixes - 1, -1, -1):
            nodes = all_nodes[bounds[i] : bounds[i + 1]]
            x = xs[bounds[i] : bounds[i + 1]]
            y = ys[bounds[i] : bounds[i + 1]]
            links = trips.nodes[fix_starts[i] : fix_starts[i + 1]]
            seen = evidence[fix_starts[i] : fix_starts[i + 1]]
            assign_slots(nodes, slots, in_use)
            if i < n_fixes - 1:
                scale = _withdraw(kept, nodes, pivots, x_back) - i * LOG_OUTLIER
                share = weights[trip] * math.exp(min(scale + x_scales[i], 700.0))
                descend(fill, factors, upper, nodes, slots, x_back, x, share, adjoint)
                back_scale = scale + _observe(x_back, links, slots, seen, 1e-300, y_back[: len(nodes)])
            share = math.exp(min(back_scale + y_scales[i], 700.0))
            for c in range(len(links)):
                slot = slots[links[c]]
                both = y_back[slot, c] if i == 0 else total(load(y_back, slot, like) * load(y, slot, like))
                found.of_links[fix_starts[i] + c] = share * both
            if i > 0:
                ascend(fill, factors, lower, nodes, slots, y_back, y, weights[trip] * share, adjoint)
                _deposit(kept, nodes, y_back, back_scale + (i - 1) * LOG_OUTLIER)
            assign_slots(nodes, slots, free)
        for k in all_nodes:
            kept.scales[k] = -math.inf
    restore_subnormals(mode)


@kernel
def _sum_over_ends(
    x: Floats, links: Integers, slots: Integers, pair_logs: Floats, posterior: Floats
) -> float:
    """Return the log of the sum of  x / G  over the pairs of ends, and fill in each pair's share of it."""
    n_origins = len(pair_logs) // len(links)
    peak = -math.inf
    mass = 0.0
    for pair in range(len(pair_logs)):
        posterior[pair] = np.log(x[slots[links[pair // n_origins]], pair % n_origins]) - pair_logs[pair]
        peak = max(peak, posterior[pair])
    for pair in range(len(pair_logs)):
        posterior[pair] = math.exp(posterior[pair] - peak) if peak > -math.inf else 0.0
        mass += posterior[pair]
    for pair in range(len(pair_logs)):
        posterior[pair] /= max(mass, 1.0)
    return float(peak + np.log(mass))
