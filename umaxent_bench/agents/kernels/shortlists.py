"""For each step, the few states of a large map that explain its readings, found without the others."""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import inlined, kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Array, Floats, Integers

_FAN = 8  # Node n of the tree has the children from _FAN * n + 1.
_SHORT_ROW = 200  # A symbol with no more emitters than this is a better index than the tree.
_LOW, _HIGH, _SHARPNESS, _LOG_STD = range(4)


class SensorIndex(NamedTuple):
    """All the sensors at once: a tree of boxes around the Gaussians' means, and the channels by symbol."""

    boxes: Floats  # (nodes, D, 4): the least and greatest mean, the least 1 / std, and the least log std
    order: Integers  # The state of each leaf. The leaves are the last nodes.
    leaves: Integers  # The node of each state.
    channels: Rows  # The logs of each channel's symbols, one channel after another.


@kernel
def boxes_around(means: Floats, std: Floats, order: Integers) -> Floats:
    """`means` and `std` are (D, S). Neighbours in `order` should have like means."""
    dimensions, n_states = means.shape
    inner = 0
    width = 1
    while width < n_states:
        inner = inner + width
        width = width * _FAN
    boxes = np.empty((inner + n_states, dimensions, 4))
    for d in range(dimensions):
        for leaf in range(n_states):
            s = order[leaf]
            node = inner + leaf
            boxes[node, d, _LOW] = boxes[node, d, _HIGH] = means[d, s]
            boxes[node, d, _SHARPNESS] = 1 / std[d, s]
            boxes[node, d, _LOG_STD] = math.log(std[d, s])
        for node in range(inner - 1, -1, -1):
            low = math.inf
            high = -math.inf
            sharpness = math.inf
            log_std = math.inf
            for child in range(_FAN * node + 1, min(_FAN * node + _FAN + 1, len(boxes))):
                low = min(low, boxes[child, d, _LOW])
                high = max(high, boxes[child, d, _HIGH])
                sharpness = min(sharpness, boxes[child, d, _SHARPNESS])
                log_std = min(log_std, boxes[child, d, _LOG_STD])
            boxes[node, d, _LOW] = low
            boxes[node, d, _HIGH] = high
            boxes[node, d, _SHARPNESS] = sharpness
            boxes[node, d, _LOG_STD] = log_std
    return boxes


@inlined
def _gaussian_cost(boxes: Floats, node: int, readings: Floats, t: int, floors: Floats) -> float:
    """Return a lower bound on minus the log-density of any state in the node's box, less the floors."""
    cost = 0.0
    box = np.uint64(node)
    for d in range(np.uint64(len(floors))):
        reading = readings[np.uint64(t), d]
        if reading == reading:
            miss = max(boxes[box, d, _LOW] - reading, reading - boxes[box, d, _HIGH], 0.0)
            z = miss * boxes[box, d, _SHARPNESS]
            cost += z * z / 2 + boxes[box, d, _LOG_STD] - floors[d]
    return cost


@inlined
def _symbol_cost(channels: Rows, symbols: Integers, t: int, s: int) -> float:
    """Return minus the log-probability that this state shows the step's symbols."""
    row_starts, emitters, symbol_logs = channels
    cost = 0.0
    for k in range(symbols.shape[1]):
        if symbols[t, k] >= 0:
            first = np.int64(row_starts[symbols[t, k]])
            end = np.int64(row_starts[symbols[t, k] + 1])
            last = end
            while first < last:
                middle = (first + last) // 2
                first, last = (middle + 1, last) if emitters[middle] < s else (first, middle)
            cost -= symbol_logs[first] if first < end and emitters[first] == s else -math.inf
    return cost


@kernel
def shortlists(
    index: SensorIndex, readings: Floats, symbols: Integers, depths: Floats, peaks: Floats, rests: Floats
) -> tuple[Integers, Integers, Floats]:
    """Return the fields of `Rows`: for each step, the states within its depth of the best, and their logs.

    `readings` is (steps, D), and `symbols` (steps, channels) holds rows of the channels, or -1. Each
    step's best log goes to `peaks`, and is taken from the others. `rests` bounds those left out.
    """
    boxes, order, leaves, channels = index
    row_starts, emitters, _ = channels
    steps, dimensions = readings.shape
    inner = len(boxes) - len(order)
    starts = np.zeros(steps + 1, np.uint64)
    columns = np.empty(1024, np.uint32)
    values = np.empty(1024)
    found = np.empty(len(order), np.uint32)
    costs = np.empty(len(order))
    stack = np.empty(30 * _FAN, np.int64)
    stacked_costs = np.empty(30 * _FAN)
    floors = np.empty(dimensions)
    size = 0

    for t in range(steps):
        # Each reading's least cost is taken out by itself, so that a wild one cannot round away the others.
        peaks[t] = 0.0
        has_reading = False
        for d in range(dimensions):
            if not math.isnan(readings[t, d]):
                miss = max(boxes[0, d, _LOW] - readings[t, d], readings[t, d] - boxes[0, d, _HIGH], 0.0)
                z = miss * boxes[0, d, _SHARPNESS]
                floors[d] = z * z / 2 + boxes[0, d, _LOG_STD]
                has_reading = True
                peaks[t] -= floors[d] + math.log(2 * math.pi) / 2
        # The entries of the symbol that has fewest.
        first = 0
        end = len(order) + 1
        for k in range(symbols.shape[1]):
            row = symbols[t, k]
            if row >= 0 and np.int64(row_starts[row + 1] - row_starts[row]) < end - first:
                first = int(np.int64(row_starts[row]))
                end = int(np.int64(row_starts[row + 1]))

        count = 0
        best = math.inf
        depth = math.inf
        if end - first <= (min(_SHORT_ROW, len(order)) if has_reading else len(order)):
            for j in range(first, end):
                s = emitters[j]
                found[count] = s
                costs[count] = _gaussian_cost(boxes, leaves[s], readings, t, floors)
                costs[count] += _symbol_cost(channels, symbols, t, s)
                best = costs[count] if costs[count] < best else best
                count = count + 1
        elif has_reading:
            stack[0] = 0
            stacked_costs[0] = 0.0
            height = 1
            depth = depths[t]
            while height:
                height -= 1
                node = stack[height]
                bottom = height
                if not stacked_costs[height] <= best + depth:
                    continue
                for child in range(_FAN * node + 1, min(_FAN * node + _FAN + 1, len(boxes))):
                    cost = _gaussian_cost(boxes, child, readings, t, floors)
                    if not (cost <= best + depth and cost < math.inf):
                        continue
                    if child >= inner:
                        s = order[np.uint64(child - inner)]
                        cost += _symbol_cost(channels, symbols, t, s)
                        found[np.uint64(count)] = s
                        costs[np.uint64(count)] = cost
                        best = min(best, cost)
                        count = count + 1
                        continue
                    place = height  # The cheapest box goes on top, so that `best` falls early.
                    while place > bottom and stacked_costs[place - 1] < cost:
                        stack[place] = stack[place - 1]
                        stacked_costs[place] = stacked_costs[place - 1]
                        place -= 1
                    stack[place] = child
                    stacked_costs[place] = cost
                    height = height + 1

        if size + count > len(columns):
            capacity = max(size + count, min(4 * size, (size + count) * steps // (t + 1) * 9 // 8))
            columns, values = _enlarged(columns, values, size, max(capacity, size + size // 8))
        for i in range(count):
            columns[np.uint64(size)] = found[i]
            values[np.uint64(size)] = best - costs[i]
            size += (costs[i] <= best + depth) & (costs[i] < math.inf)
        starts[t + 1] = size
        rests[t] = -depth if best < math.inf else -math.inf
        peaks[t] = peaks[t] - best if best < math.inf else 0.0
    return starts, columns[:size], values[:size]


@kernel
def probable_entries(
    starts: Integers, posterior: Floats, least: float, rests: Floats
) -> tuple[Integers, Integers, Floats]:
    """Keep the entries with at least this share of their row. Return the new starts, those, and the rests."""
    kept_starts = np.zeros(len(starts), np.uint64)
    kept = np.empty(len(posterior), np.int64)
    kept_rests = np.empty(len(rests))
    count = 0
    for row in range(len(rests)):
        whole = 0.0
        for j in range(starts[row], starts[row + 1]):
            whole += posterior[j]
        for j in range(starts[row], starts[row + 1]):
            kept[count] = j
            count += posterior[j] >= least * whole
        kept_starts[row + 1] = count
        kept_rests[row] = -math.inf if whole > 0 else rests[row]
    return kept_starts, kept[:count], kept_rests


@kernel
def _enlarged(columns: Integers, values: Floats, size: int, capacity: int) -> tuple[Array, Floats]:
    more_columns = np.empty(capacity, np.uint32)
    more_values = np.empty(capacity)
    for j in range(size):
        more_columns[j] = columns[j]
        more_values[j] = values[j]
    return more_columns, more_values
