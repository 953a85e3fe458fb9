"""The fastest E-step, for chains such as grids, where every move adds one of a few numbers to the state.

Each such shift is a band of the chain's matrix. Neighbouring states then share a SIMD register, so a
block needs few trajectories, and its alphas stay in the processor's cache.
"""

import math
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import in_place, kernel
from umaxent_bench.kernels.extensions.lanes import lanes_of, load, log, smallest, splat, store, total
from umaxent_bench.kernels.extensions.subnormals import flush_subnormals, restore_subnormals
from umaxent_bench.kernels.extensions.tiles import (
    RUN,
    add_tile,
    listed,
    load_tile,
    row_totals,
    spaced,
    store_tile,
    tile_of,
)
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .block_smoothing import SAFE_LOG, SMALL, TOO_LARGE, TOO_SMALL, lay_out, set_aside_overflows, weigh


class Bands(NamedTuple):
    """A vector over states is laid out as `margin` zeros and then its entries, `stride` numbers in all.

    So a shift past either end finds zeros. An array of such vectors ends with one more margin.
    """

    shifts: Integers  # (B,), a target less its source
    margin: int
    stride: int


class BandScratch(NamedTuple):
    """Room for B blocks of W trajectories of L steps. The first three are flat arrays of vectors over states.

    B is 1, or else enough for every trajectory.
    """

    alpha: Floats  # B * L * W vectors
    beta: Floats  # 2 * W
    ends: Floats  # 2 + T: the start, the posterior of the first step, and that of a last step at each time
    shrinks: Floats  # (B, L + 2, W): by which each step's evidence was rescaled; the last scale; its logs
    spare: Floats  # (2, W)
    cells: Integers  # (L, W), where each step's row of the evidence table starts


@kernel
def find_bands(transitions: Rows, n_states: int) -> tuple[Integers, int, int, Integers]:
    """Return the fields of `Bands`, and each entry's place in an array that has a vector for each band."""
    starts, targets, _ = transitions
    n_actions = (len(starts) - 1) // n_states
    n_bands = 0
    margin = 0
    band_of, shifts = np.zeros(2 * n_states, np.int64), np.empty(2 * n_states, np.int64)
    for s in range(n_states):
        for j in range(starts[s * n_actions], starts[(s + 1) * n_actions]):
            shift = int(np.int64(targets[j])) - s
            if not band_of[n_states + shift]:
                shifts[n_bands] = shift
                band_of[n_states + shift] = n_bands + 1
                n_bands = n_bands + 1
                margin = max(margin, -(-abs(shift) // RUN) * RUN)
    stride = margin - (-n_states // RUN) * RUN
    places = np.empty(len(targets), np.uint32)
    for s in range(n_states):
        for j in range(starts[s * n_actions], starts[(s + 1) * n_actions]):
            places[j] = (band_of[n_states + np.int64(targets[j]) - s] - 1) * stride + margin + s
    return shifts[:n_bands], margin, stride, places


@in_place
def smooth_bands(
    ones: tuple[float, ...],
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
    alpha, beta, ends, every_shrink, spare, cells = scratch
    width = len(ones)
    n_states = len(start)
    n_tracks = len(offsets) - 1
    last_time = len(moves) - 1
    zero = splat(0.0, lanes_of(ones))
    a_step = width * stride
    apart = spaced(stride, zero)
    alike = spaced(0, zero)
    one = splat(1.0, zero)
    blank = tile_of(zero)
    flows.fill(0.0)
    ends.fill(0.0)
    emitted.fill(0.0)
    for s in range(n_states):
        ends[margin + s] = start[s]
    log_likelihood = 0.0
    n_aside = 0
    mode = flush_subnormals()

    for first in range(0, n_tracks, width):
        steps = lay_out(offsets, symbols, first, shortest, np.int64(0), n_states, cells)
        block = first // width % len(every_shrink)
        shrinks = every_shrink[block]
        origin = block * len(cells) * a_step + margin
        scale = load(shrinks, len(cells), one) if resumes else one
        logs = load(shrinks, len(cells) + 1, one) if resumes else zero
        for t in range(0 if resumes else steps):
            row = origin + t * a_step
            chain = min(t - 1, last_time) * moves.shape[2] + margin
            before = scale
            shrink = one
            rescale = smallest(scale) < SMALL
            sums = blank
            seen = listed(cells, t, one)
            if rescale:
                logs = logs + log(before)
                shrink = one / before
            store(shrinks, t, shrink)
            for s in range(0, n_states, RUN):
                predicted = blank if t else load_tile(ends, alike, margin + s)
                for band in range(len(shifts) if t else 0):
                    source = s - shifts[np.uint64(band)]
                    probabilities = load_tile(moves, alike, chain + band * stride + source)
                    predicted = predicted + probabilities * load_tile(alpha, apart, row - a_step + source)
                evidence = load_tile(table, seen, s)
                if rescale:
                    evidence = evidence * tile_of(load(shrinks, t, one))
                store_tile(alpha, apart, row + s, predicted * evidence)
                sums = sums + predicted * evidence
            scale = row_totals(sums)
            if not smallest(scale) > TOO_SMALL:
                store(spare, 1, scale)
                for lane in range(min(width, n_tracks - first)):
                    if not spare[1, lane] > TOO_SMALL:
                        set_aside[first + lane] = True
                        spare[1, lane] = 1.0
                        for s in range(n_states):
                            alpha[row + lane * stride + s] = start[s]
                scale = load(spare, 1, one)
            if len(step_probabilities):
                store(spare, 1, scale / (before * shrink))
                for lane in range(min(width, n_tracks - first)):
                    if offsets[first + lane] + t < offsets[first + lane + 1]:
                        step_probabilities[offsets[first + lane] + t] = spare[1, lane]

        store(shrinks, len(cells), scale)
        store(shrinks, len(cells) + 1, logs)
        logs = logs + log(scale)
        store(spare, 1, logs)
        n_aside += weigh(first, unit, sample_weights, track_logs, set_aside, spare)
        log_likelihood += total(logs * load(spare, 0, one))
        if forward_only and smallest(logs) > SAFE_LOG:
            continue
        store(spare, 0, load(spare, 0, one) / scale)
        all_betas = zero

        for t in range(steps - 1, -1, -1):
            row = origin + t * a_step
            when = min(t, last_time)
            seen = listed(cells, t, one)
            here = (t & 1) * a_step + margin
            ahead = (~t & 1) * a_step + margin
            chain = when * moves.shape[2] + margin
            sums = blank
            rescaled = smallest(one / load(shrinks, t, one)) < 1
            for s in range(0, n_states, RUN):
                belief = load_tile(alpha, apart, row + s)
                backward = blank
                if t == steps - 1:
                    backward = tile_of(load(spare, 0, one))
                    add_tile(ends, alike, (2 + when) * stride + margin + s, belief * backward)
                for band in range(len(shifts) if t < steps - 1 else 0):
                    edge = chain + band * stride + s
                    target = load_tile(beta, apart, ahead + s + shifts[np.uint64(band)])
                    backward = backward + load_tile(moves, alike, edge) * target
                    add_tile(flows, alike, edge, belief * target)
                sums = sums + backward
                if t == 0:
                    add_tile(ends, alike, stride + margin + s, belief * backward)
                if len(emitted):
                    add_tile(emitted, seen, s, belief * backward)
                evidence = load_tile(table, seen, s)
                if rescaled:
                    evidence = evidence * tile_of(load(shrinks, t, one))
                store_tile(beta, apart, here + s, backward * evidence)
            all_betas = all_betas + row_totals(sums)
        if not total(all_betas) < TOO_LARGE * width:
            store(spare, 0, all_betas)
            set_aside_overflows(first, spare, set_aside)
            log_likelihood = math.nan

    restore_subnormals(mode)
    for s in range(n_states):
        began[s] = ends[stride + margin + s]
    for t in range(len(ended)):
        for s in range(n_states):
            ended[t, s] = ends[(2 + t) * stride + margin + s]
    return log_likelihood, n_aside
