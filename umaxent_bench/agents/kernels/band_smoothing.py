"""The fastest E-step, for chains such as grids, where every move adds one of a few numbers to the state.

It is scaled forward-backward (Rabiner, 1989), with the chain's matrix stored by diagonals.

Each such shift is a band of the chain's matrix. Neighbouring states then share a SIMD register. The moves of
a group of bands stay in registers too, while a block of trajectories passes through them.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, inlined
from umaxent_bench.kernels.extensions.lanes import Lanes, lanes_of, splat, total
from umaxent_bench.kernels.extensions.runs import ONES, RUN, add_run, load_run, store_run
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .block_smoothing import SAFE_LOG, SMALL, TOO_LARGE, TOO_SMALL, lay_out, weigh

GROUP = 5  # A grid's bands: the four ways, and staying.
_CHECKED_EVERY = 8  # Steps. An alpha's sum never grows, so a look now and then bounds those between.


class Bands(NamedTuple):
    """A vector over states is laid out as `margin` zeros and then its entries, `stride` numbers in all.

    So a shift past either end finds zeros. An array of such vectors ends with one more margin.
    """

    shifts: Integers  # (B,), a target less its source. Empty bands fill the last group.
    margin: int
    stride: int


class BandScratch(NamedTuple):
    """Room for B blocks of W trajectories of L steps. The first three are flat arrays of vectors over states.

    B is 1, or else enough for every trajectory.
    """

    alpha: Floats  # B * L * W vectors
    beta: Floats  # 2 * W
    # These 2 + T vectors hold the start distribution, the sum of the first step's backward messages, and for
    # each time the posterior over states of the tracks that end then.
    ends: Floats
    shrinks: Floats  # (B, L + 2, W): by which each step's evidence was rescaled; the last scale; its logs
    spare: Floats  # (2, W)
    cells: Integers  # (L, W), where each step's row of the evidence table starts


def find_bands(sources: Integers, targets: Integers, n_states: int) -> tuple[Bands, Integers]:
    """Return the bands of these moves, and each move's place in an array that has a vector for each band."""
    offsets = targets.astype(np.int64) - sources + n_states
    is_used = np.bincount(offsets) > 0
    used = is_used.nonzero()[0] - n_states
    shifts = np.zeros(math.ceil(len(used) / GROUP) * GROUP, np.int64)
    shifts[: len(used)] = used
    margin = math.ceil(max(-used[0], used[-1]) / RUN) * RUN
    stride = margin + math.ceil(n_states / RUN) * RUN
    places = (is_used.cumsum() - 1)[offsets] * stride + margin + sources
    return Bands(shifts, margin, stride), places.astype(np.uint32)


@inlined
def _advance(
    bands: Bands,
    moves: Floats,
    chain: int,
    alpha: Floats,
    row: int,
    table: Floats,
    seen: Integers,
    live: int,
    is_plain: np.bool_,
) -> None:
    """Fill a block's alphas from `row` on, from those of the step before, whose moves begin at `chain`."""
    shifts, margin, stride = bands
    before = -len(seen) * stride
    for band in range(0, len(shifts), GROUP):
        a, b, c, d, e = shifts[band], shifts[band + 1], shifts[band + 2], shifts[band + 3], shifts[band + 4]
        for s in range(0, stride - margin, RUN):
            edge = chain + band * stride + s
            along_a = load_run(moves, edge - a)
            along_b = load_run(moves, edge + stride - b)
            along_c = load_run(moves, edge + 2 * stride - c)
            along_d = load_run(moves, edge + 3 * stride - d)
            along_e = load_run(moves, edge + 4 * stride - e)
            for lane in range(live):
                here = row + lane * stride + s
                source = here + before
                belief = along_a * load_run(alpha, source - a) + along_b * load_run(alpha, source - b)
                belief = belief + along_c * load_run(alpha, source - c)
                belief = belief + along_d * load_run(alpha, source - d)
                belief = belief + along_e * load_run(alpha, source - e)
                belief = belief * load_run(table, seen[np.uint64(lane)] + s)
                if not is_plain and band:
                    add_run(alpha, here, belief)
                else:
                    store_run(alpha, here, belief)


@inlined
def _retreat(
    bands: Bands,
    moves: Floats,
    flows: Floats,
    chain: int,
    alpha: Floats,
    row: int,
    beta: Floats,
    now: int,
    later: int,
    table: Floats,
    emitted: Floats,
    seen: Integers,
    live: int,
    is_plain: np.bool_,
) -> None:
    """Fill a block's betas, times their evidence, from those of the step after; and add up its flows."""
    shifts, margin, stride = bands
    for band in range(0, len(shifts), GROUP):
        a, b, c, d, e = shifts[band], shifts[band + 1], shifts[band + 2], shifts[band + 3], shifts[band + 4]
        for s in range(0, stride - margin, RUN):
            edge = chain + band * stride + s
            along_a, flow_a = load_run(moves, edge), load_run(flows, edge)
            along_b, flow_b = load_run(moves, edge + stride), load_run(flows, edge + stride)
            along_c, flow_c = load_run(moves, edge + 2 * stride), load_run(flows, edge + 2 * stride)
            along_d, flow_d = load_run(moves, edge + 3 * stride), load_run(flows, edge + 3 * stride)
            along_e, flow_e = load_run(moves, edge + 4 * stride), load_run(flows, edge + 4 * stride)
            for lane in range(live):
                own = lane * stride + s
                belief = load_run(alpha, row + own)
                target = load_run(beta, later + own + a)
                backward, flow_a = along_a * target, flow_a + belief * target
                target = load_run(beta, later + own + b)
                backward, flow_b = backward + along_b * target, flow_b + belief * target
                target = load_run(beta, later + own + c)
                backward, flow_c = backward + along_c * target, flow_c + belief * target
                target = load_run(beta, later + own + d)
                backward, flow_d = backward + along_d * target, flow_d + belief * target
                target = load_run(beta, later + own + e)
                backward, flow_e = backward + along_e * target, flow_e + belief * target
                cell = seen[np.uint64(lane)] + s
                if not is_plain and len(emitted):
                    add_run(emitted, cell, belief * backward)
                if not is_plain and band:
                    add_run(beta, now + own, backward * load_run(table, cell))
                else:
                    store_run(beta, now + own, backward * load_run(table, cell))
            store_run(flows, edge, flow_a)
            store_run(flows, edge + stride, flow_b)
            store_run(flows, edge + 2 * stride, flow_c)
            store_run(flows, edge + 3 * stride, flow_d)
            store_run(flows, edge + 4 * stride, flow_e)


@inlined
def _sum_of(vectors: Floats, first: int, size: int, zero: Lanes) -> float:
    sums = zero
    for s in range(first, first + size, RUN):
        sums = sums + load_run(vectors, s)
    return total(sums)


@inlined
def _rescale(vectors: Floats, first: int, size: int, factor: float) -> None:
    for s in range(first, first + size, RUN):
        store_run(vectors, s, factor * load_run(vectors, s))


@in_place
def smooth_bands(
    bands: Bands,
    start: Floats,
    moves: Floats,
    table: Floats,
    symbols: Integers,
    resumes: bool,
    unit: float,
    shortest: int,
    forward_only: bool,
    step_probabilities: Floats,
    offsets: Integers,
    sample_weights: Floats,
    track_logs: Floats,
    set_aside: Mask,
    scratch: BandScratch,
    flows: Floats,
    ended: Floats,
    began: Floats,
    emitted: Floats,
) -> tuple[float, int]:
    """As `smooth_blocks`, with no actions.

    At each time, `moves` and `flows` hold a vector over sources for each band. With `resumes`, the scratch
    already holds every block's forward pass.
    """
    shifts, margin, stride = bands
    # A constant `is_plain` gets a copy of each inner loop that has no branch, and is an eighth faster.
    is_one_group = len(shifts) == GROUP
    alpha, beta, ends, every_shrink, spare, cells = scratch
    most_steps, width = cells.shape
    n_states = len(start)
    size = stride - margin
    n_tracks = len(offsets) - 1
    last_time = len(moves) - 1
    zero = splat(0.0, lanes_of(ONES))
    a_step = width * stride
    for s in range(0, flows.size, RUN):
        store_run(flows, s, zero)
    ends.fill(0.0)
    for s in range(0, len(emitted) - RUN + 1, RUN):
        store_run(emitted, s, zero)
    emitted[-RUN:].fill(0.0)
    for s in range(n_states):
        ends[margin + s] = start[s]
    log_likelihood = 0.0
    n_aside = 0
    mode = flush_subnormals()

    for first in range(0, n_tracks, width):
        live = min(width, n_tracks - first)
        steps = lay_out(offsets, symbols, first, shortest, np.int64(0), n_states, cells)
        block = first // width % len(every_shrink)
        shrinks = every_shrink[block]
        scales, logs = shrinks[most_steps], shrinks[most_steps + 1]
        origin = block * most_steps * a_step + margin
        for lane in range(0 if resumes else live):
            scales[lane], logs[lane] = 1.0, 0.0
            for s in range(0, size, RUN):
                belief = load_run(ends, margin + s) * load_run(table, cells[0, lane] + s)
                store_run(alpha, origin + lane * stride + s, belief)
        for t in range(0 if resumes else steps):
            row = origin + t * a_step
            if t:
                chain = min(t - 1, last_time) * moves.shape[2] + margin
                forward = bands, moves, chain, alpha, row, table, cells[t], live
                if is_one_group:
                    _advance(*forward, np.True_)
                else:
                    _advance(*forward, np.False_)
            shrinks[t].fill(1.0)
            is_checked = t == steps - 1 or (t + 1) % _CHECKED_EVERY == 0 or len(step_probabilities) > 0
            for lane in range(live if is_checked else 0):
                scale = _sum_of(alpha, row + lane * stride, size, zero)
                place = offsets[first + lane] + t
                if len(step_probabilities) and place < offsets[first + lane + 1]:
                    step_probabilities[place] = scale / scales[lane]
                if not scale > TOO_SMALL:
                    set_aside[first + lane] = True
                    scale = 1.0
                elif scale < SMALL:
                    _rescale(alpha, row + lane * stride, size, 1 / scale)
                    shrinks[t, lane] = 1 / scale
                    logs[lane] += math.log(scale)
                    scale = 1.0
                scales[lane] = scale

        least = 0.0
        for lane in range(live):
            spare[1, lane] = logs[lane] + math.log(scales[lane])
            least = min(least, spare[1, lane])
        n_aside += weigh(first, unit, sample_weights, track_logs, set_aside, spare)
        for lane in range(live):
            log_likelihood += spare[0, lane] * spare[1, lane]
        if forward_only and least > SAFE_LOG:
            continue

        for t in range(steps - 1, -1, -1):
            row = origin + t * a_step
            when = min(t, last_time)
            now = (t & 1) * a_step + margin
            if t < steps - 1:
                chain = when * moves.shape[2] + margin
                later = (~t & 1) * a_step + margin
                back = (
                    bands,
                    moves,
                    flows,
                    chain,
                    alpha,
                    row,
                    beta,
                    now,
                    later,
                    table,
                    emitted,
                    cells[t],
                    live,
                )
                if is_one_group and not len(emitted):
                    _retreat(*back, np.True_)
                else:
                    _retreat(*back, np.False_)
            for lane in range(live if t == steps - 1 else 0):
                ending = spare[0, lane] / scales[lane]
                for s in range(0, size, RUN):
                    posterior = ending * load_run(alpha, row + lane * stride + s)
                    add_run(ends, (2 + when) * stride + margin + s, posterior)
                    if len(emitted):
                        add_run(emitted, cells[t, lane] + s, posterior)
                    store_run(beta, now + lane * stride + s, ending * load_run(table, cells[t, lane] + s))
            for lane in range(live):  # Only a rescaling can make a beta grow.
                if shrinks[t, lane] != 1:
                    _rescale(beta, now + lane * stride, size, shrinks[t, lane])
                    if not _sum_of(beta, now + lane * stride, size, zero) < TOO_LARGE:
                        set_aside[first + lane] = True
                        log_likelihood = math.nan
        for lane in range(live):
            for s in range(0, size, RUN):
                add_run(ends, stride + margin + s, load_run(beta, margin + lane * stride + s))

    restore_subnormals(mode)
    for s in range(n_states):
        began[s] = start[s] * ends[stride + margin + s]
        if began[s] != began[s]:
            log_likelihood = math.nan
    for t in range(len(ended)):
        for s in range(n_states):
            ended[t, s] = ends[(2 + t) * stride + margin + s]
    return log_likelihood, n_aside
