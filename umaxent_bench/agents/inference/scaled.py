"""Runs the fast E-step, in scaled arithmetic. It shapes the blocks of tracks, and shares them out.

The E-step is the forward-backward algorithm with each step's probabilities rescaled (Rabiner, 1989). Several
tracks go through it at once, in SIMD registers. A cost model chooses how many, and whether the chain is
stored by edges or by bands. A track that might still underflow is left to the beam.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.extensions import lanes
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from ..kernels.band_smoothing import BandScratch, smooth_bands
from ..kernels.block_smoothing import Scratch, chain_moves, flow_counts, smooth_blocks
from ..kernels.planning import Plan
from ..model.mdp import MDP
from ..model.tracks import Tracks
from .evidence import TabledEvidence

# For each width, rough nanoseconds that one step of a block spends on a state and on an edge.
_COSTS = {
    lanes.WIDTH: (38.0, 12.0) if lanes.HAS_WIDE_REGISTERS else (14.0, 6.0),
    8: (12.0, 5.0),
    1: (6.0, 3.0),
}
# By bands, a step of one track spends this on a state, and this on each band at each state; and a step of
# a block spends the last on each band at each state.
_BANDED_COSTS = 0.6, 0.22, 0.7
_CACHED_STATES, _BAND_WIDTHS = 2400, (8, 16)  # These keep one step of a block in the L1 cache.
# With fewer states, the padding around the bands costs more than they save, unless the tracks are too few to
# fill a block.
_FEWEST_BANDED_STATES = 17
_MOST_CELLS, _HELD_CELLS = 10**8, 10**6
_SAMPLED = 4096
_TINY = 2 * 10**6  # Below this many edges times steps, comparing widths would cost more than it could save.
_MOST_PARTS, _LEAST_PART_NANOSECONDS = 16, 2e6
_LEAST_SPAN_ENTRIES, _MOST_TRIES = 250_000, 3
_Found = tuple[float, int]


class Shape(NamedTuple):
    width: int
    nanoseconds: float  # Of one E-step, roughly.
    banded: bool = False


def best_shape(mdp: MDP, tracks: Tracks, shortest: int) -> Shape:
    n_tracks = len(tracks)
    n_states = mdp.n_states
    n_edges = len(mdp.pattern.edges.targets)
    layers = 1 if tracks.actions is None else mdp.n_actions + 1
    steps = max(tracks.longest, shortest) + 1
    times = mdp.horizon or 1
    fewest, most = _BAND_WIDTHS
    suits_bands = layers == 1 and (n_states >= _FEWEST_BANDED_STATES or n_tracks < fewest)
    bands = mdp.pattern.bands[0]
    padded = bands.stride - bands.margin
    n_bands = len(bands.shifts)
    band_width = min(max(_CACHED_STATES // padded // fewest, 1) * fewest, most, n_tracks or 1)

    def step(width: int) -> float:
        return n_states * _COSTS[width][0] + min(layers, width, n_tracks) * n_edges * _COSTS[width][1]

    def banded_step(width: int) -> float:
        a_state, an_edge, shared = _BANDED_COSTS
        return padded * (width * a_state + n_bands * (width * an_edge + shared)) if suits_bands else math.inf

    if layers * n_edges * (steps * max(n_tracks, 32) + times) < _TINY and layers < 8:
        width = 8 if n_tracks <= 8 else lanes.WIDTH
        banded = banded_step(band_width) / band_width < step(width) / min(width, n_tracks or 1)
        return Shape(band_width if banded else width, 0.0, banded)
    lengths = np.maximum(tracks.lengths[:_SAMPLED], shortest) + 1

    def shape(width: int, a_step: float, cells: int, moves: int, banded: bool = False) -> Shape:
        if times * moves > _MOST_CELLS or width * steps * cells > _MOST_CELLS * (2 if width == 1 else 0.25):
            return Shape(width, math.inf)
        block_steps = np.maximum.reduceat(lengths, np.arange(0, len(lengths), width)).sum()
        return Shape(width, float(block_steps * n_tracks / len(lengths) * a_step + 4 * times * moves), banded)

    shapes = [shape(width, step(width), 2 * n_states, layers * n_edges) for width in _COSTS]
    shapes += [
        shape(width, banded_step(width), bands.stride, n_bands * bands.stride, banded=True)
        for width in (band_width, 1)
    ]
    return min(shapes, key=lambda shape: shape.nanoseconds)


class ScaledPass:
    """`moves` holds the chain at each time, and `sums` its flows and the mass that ended."""

    is_banded = False
    sets_aside = False  # Whether some tracks are left to the beam from now on.

    def __init__(self, mdp: MDP, tracks: Tracks, shape: Shape, shortest: int) -> None:
        self.pattern = mdp.pattern
        self._tracks = tracks
        self._shortest = shortest
        self._width = shape.width
        self._n_states = mdp.n_states
        self._steps = max(tracks.longest, shortest, 1) + (tracks.actions is not None)
        self._edge_of_entry, chain = self._lay_out_chain(mdp)
        # Aligning a buffer takes longer than it saves a few short tracks.
        self._buffer: Callable[..., Floats] = (
            np.empty if shape.nanoseconds == 0 and len(tracks) <= 8 else _aligned
        )
        self.moves = self._buffer(chain)
        # The tracks are split into parts for the threads. Each part clears and adds sums of its own, which
        # must stay a small share of its work.
        worth = shape.nanoseconds / max(_LEAST_PART_NANOSECONDS, 30 * self.moves.size)
        self._most_parts = 1
        if worth >= 2:
            self._most_parts = 2 ** int(math.log2(max(min(worth, len(tracks) / shape.width, _MOST_PARTS), 1)))
        # A large chain is built in ranges of steps, one for each thread.
        size = max(_LEAST_SPAN_ENTRIES // len(mdp.transition_rows.values), 1)
        self._spans = [slice(t, t + size) for t in range(0, chain[0], size)] if chain[0] >= 2 * size else []
        self._idle, self._set_aside = [tuple(self._scratch())], np.zeros(len(tracks), bool)
        self._sums = [
            (self._buffer(chain), np.empty((chain[0], self._n_states))) for _ in range(self._most_parts)
        ]
        self.sums = self._sums[0]
        self._began = np.empty(self._n_states)

    def run(
        self,
        mdp: MDP,
        plan: Plan,
        evidence: TabledEvidence,
        sample_weights: Floats,
        unit: float,
        counts: Floats | None = None,
        began: Floats | None = None,
        moved: Floats = NO_VECTOR,
        emitted: Floats = NO_VECTOR,
        track_logs: Floats = NO_VECTOR,
        step_probabilities: Floats = NO_VECTOR,
        is_repeat: bool = False,
    ) -> tuple[float, Integers | None]:
        """As `smooth_blocks`, and with `counts` (T, S, A), as `flow_counts` after it.

        Also return the numbers of any tracks that were set aside, which the beam must do. `is_repeat` says
        that the last run had this same plan and evidence, and set none aside.
        """
        starts, _, _ = mdp.transition_rows
        chain = starts, self._edge_of_entry, plan.policy, plan.outcomes
        if self._spans and not is_repeat:
            in_parallel(lambda span: chain_moves(*_during(chain, span), self.moves[span]), self._spans)
        elif not is_repeat:
            chain_moves(*chain, self.moves)
        outputs = emitted, track_logs, step_probabilities, began
        found = self.smooth(
            mdp.start_vector, evidence, sample_weights, unit, counts is None, is_repeat, *outputs
        )
        flows, ended = self.sums
        if counts is not None and self._spans and not len(moved):
            in_parallel(
                lambda span: flow_counts(
                    *_during(chain, span), flows[span], ended[span], counts[span], moved
                ),
                self._spans,
            )
        elif counts is not None:
            flow_counts(*chain, flows, ended, counts, moved)
        return found

    def smooth(
        self,
        start: Floats,
        evidence: TabledEvidence,
        sample_weights: Floats,
        unit: float,
        forward_only: bool,
        is_repeat: bool = False,
        emitted: Floats = NO_VECTOR,
        track_logs: Floats = NO_VECTOR,
        step_probabilities: Floats = NO_VECTOR,
        began: Floats | None = None,
    ) -> tuple[float, Integers | None]:
        """Run forward-backward on the chain in `moves`, and leave its expected transitions in `sums`."""
        smooth, model = self._kernel(start, evidence, is_repeat)
        shared = *model, unit, self._shortest, forward_only, step_probabilities
        sums = *self.sums, self._began if began is None else began, emitted
        aside = self._set_aside
        for _ in range(_MOST_TRIES):
            if self._most_parts == 1:
                value, n_aside = smooth(
                    *shared, self._tracks.offsets, sample_weights, track_logs, aside, self._idle[0], *sums
                )
            else:
                value, n_aside = self._run_in_parts(
                    partial(smooth, *shared), sample_weights, track_logs, sums
                )
            if value == value:
                break
        else:  # The model itself holds a NaN.
            return -math.inf, np.empty(0, int)
        if not n_aside:
            return value, None
        numbers = np.flatnonzero(aside)
        # If few tracks underflowed, their readings are the cause, so they stay with the beam. If many did,
        # the cause is extreme weights, which the search will leave.
        self.sets_aside = n_aside <= 1 + len(aside) // 16
        if not self.sets_aside:
            aside.fill(False)
        return value, numbers

    def _run_in_parts(
        self,
        smooth: Callable[..., _Found],
        sample_weights: Floats,
        track_logs: Floats,
        sums: tuple[Floats, ...],
    ) -> _Found:
        """The parts, and the order in which they are added, do not depend on the number of threads."""
        offsets, width, parts = self._tracks.offsets, self._width, self._most_parts
        while parts > 1 and parts * len(sums[-1]) > _MOST_CELLS / 10:
            parts //= 2
        size = -(-len(self._tracks) // (parts * width)) * width

        def part(first: int) -> tuple[_Found, tuple[Floats, ...]]:
            own = (*self._sums[first // size], *map(np.empty_like, sums[2:])) if first else sums
            try:
                scratch = self._idle.pop()
            except IndexError:
                scratch = tuple(self._scratch())
            chosen = slice(first, first + size)
            of_each = sample_weights[chosen], track_logs[chosen], self._set_aside[chosen]
            found = smooth(offsets[first : first + size + 1], *of_each, scratch, *own)
            self._idle.append(scratch)
            return found, own

        found = in_parallel(part, range(0, len(self._tracks), size))

        def add_up(place: tuple[int, slice]) -> None:
            number, span = place
            for _, own in found[1:]:
                sums[number][span] += own[number][span]

        in_parallel(add_up, [(0, span) for span in self._spans])
        for number in range(bool(self._spans), len(sums)):
            add_up((number, slice(None)))
        return sum(value for (value, _), _ in found), sum(count for (_, count), _ in found)

    def beliefs(self) -> Floats:
        """Return the (steps, S) alphas or posterior that a run of one trajectory, at width 1, left."""
        alpha, *_ = self._idle[-1]
        return np.asarray(alpha, float)[: self._tracks.longest * self._n_states].reshape(-1, self._n_states)

    def _lay_out_chain(self, mdp: MDP) -> tuple[Integers, tuple[int, ...]]:
        """Return the edge of each entry of the transitions, and the shape of an array over edges."""
        layers = 1 if self._tracks.actions is None else mdp.n_actions + 1
        return self.pattern.edges.of_entry, (mdp.horizon or 1, layers, len(self.pattern.edges.targets))

    def _kernel(
        self, start: Floats, evidence: TabledEvidence, is_repeat: bool
    ) -> tuple[Callable[..., _Found], tuple[object, ...]]:
        """Return the kernel, and its first arguments. Numba takes a plain tuple sooner than a named one."""
        chain = (1.0,) * self._width, tuple(self.pattern.edges), start, self.moves
        return smooth_blocks, (*chain, evidence.table, evidence.symbols, self._tracks.actions)

    def _scratch(self) -> Scratch | BandScratch:
        width, steps = self._width, self._steps
        room = 0 if self._tracks.actions is None else min(width, self.moves.shape[1])
        cells = steps * self._n_states + lanes.COLUMNS
        ends = 2 * self._n_states + 2
        rows = lanes.buffer(2 * cells + ends + steps * room, width)
        alpha = rows[:cells]
        evidence = rows[cells : 2 * cells]
        rest = rows[2 * cells :]
        places = np.empty((steps, width), np.int32)
        layers = np.empty((steps, 1 + room), np.int32)
        return Scratch(alpha, evidence, rest[2:ends], rest[:2], places, layers, rest[ends:])


class BandedPass(ScaledPass):
    is_banded = True
    _holds_all = False  # Whether the scratch has room for every block.

    def _lay_out_chain(self, mdp: MDP) -> tuple[Integers, tuple[int, ...]]:
        (shifts, margin, stride), edge_of_entry = mdp.pattern.bands
        self._bands = shifts, margin, stride
        return edge_of_entry, (mdp.horizon or 1, 1, len(shifts) * stride + margin)

    def _kernel(
        self, start: Floats, evidence: TabledEvidence, is_repeat: bool
    ) -> tuple[Callable[..., _Found], tuple[object, ...]]:
        resumes = is_repeat and self._holds_all
        if is_repeat and not resumes:
            self._hold_all()
        return smooth_bands, (self._bands, start, self.moves, evidence.table, evidence.symbols, resumes)

    def _hold_all(self) -> None:
        """A mixture scores its tracks, and then weighs them. From now on one forward pass may serve both."""
        if self._most_parts == 1 and len(self._tracks) * self._steps * self._bands[2] <= _HELD_CELLS:
            self._holds_all = True
            self._idle = [tuple(self._scratch())]

    def _scratch(self) -> BandScratch:
        (_, margin, stride), steps, rows = self._bands, self._steps, self._width
        blocks = -(-len(self._tracks) // rows) if self._holds_all else 1
        betas = blocks * steps * rows * stride
        ends = betas + 2 * rows * stride
        last = ends + (2 + len(self.moves)) * stride + margin
        flat = self._buffer((last + (2 + blocks * (steps + 2)) * rows,))
        flat.fill(0.0)
        scales = flat[last:].reshape(-1, rows)
        shrinks = scales[2:].reshape(blocks, -1, rows)
        vectors = flat[: betas + margin], flat[betas : ends + margin], flat[ends:last]
        return BandScratch(*vectors, shrinks, scales[:2], np.empty((steps, rows), np.int32))


def _during(
    chain: tuple[Integers, Integers, Floats, Floats], span: slice
) -> tuple[Integers, Integers, Floats, Floats]:
    starts, edge_of_entry, policy, outcomes = chain
    return starts, edge_of_entry, policy[span], outcomes[span] if len(outcomes) > 1 else outcomes


def _aligned(shape: tuple[int, ...]) -> Floats:
    return lanes.buffer(math.prod(shape), 1).reshape(shape)
