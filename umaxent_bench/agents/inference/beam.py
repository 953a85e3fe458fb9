"""Runs the E-step that follows the belief, and widens the beam of each track that needs it.

It is forward-backward with beam pruning (Pal, Sutton and McCallum, 2006), to which we add a bound on the
pruned probability. A track whose bound is too large is done again with a wider beam.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers, Mask

from ..kernels.beam_smoothing import Pruning, Readings, Totals, room_needed, smooth_beams
from ..kernels.planning import Plan
from ..model.mdp import MDP
from ..model.tracks import NO_ACTIONS, SensorKey, Tracks
from .evidence import Evidence
from .sensor_gradients import Gradients, added

NOTHING = Totals(
    np.empty((0, 0, 0)), NO_VECTOR, NO_VECTOR, NO_VECTOR, NO_MATRIX, NO_VECTOR, NO_VECTOR, NO_MATRIX
)
_DEPTH, _WIDENING, _DEEPEST = 28.0, 3.0, 1e4  # In nats. Past the deepest, nothing is left out.
_TOLERANCE = 1e-9
_FEW_STATES = 100  # So few that pruning would save nothing.
_WIDENED_CELLS = 10**7  # Of the tracks that are done again at once, were every state listed.
_STATE_NANOSECONDS, _USUAL_BEAM, _MOST_PARTS = 150, 80, 16
_SUMS = "counts", "began", "moved", "emitted"  # The totals that tracks share.


def first_depth(n_states: int, longest: int) -> float:
    """Each step adds to the pruned mass, so longer tracks begin with a wider beam."""
    return math.inf if n_states <= _FEW_STATES else _DEPTH + math.log(max(longest, 1))


class BeamPass(NamedTuple):
    """Its methods add to `totals`, and return the weighted log-likelihood and the gradients of `learned`."""

    mdp: MDP
    plan: Plan
    shortest: int = 0
    unit: float = 1.0
    learned: Sequence[SensorKey] = ()

    def run(
        self,
        tracks: Tracks,
        sample_weights: Floats,
        evidence: Evidence,
        totals: Totals,
        depth: float | None = None,
    ) -> tuple[float, Gradients]:
        mdp = self.mdp
        rows = evidence.log_rows
        over_tolerance = np.zeros(len(tracks), bool)
        depth = depth or first_depth(mdp.n_states, tracks.longest)
        room = room_needed(rows, tracks.offsets, evidence.symbols, self.shortest, mdp.n_states)
        limits.check("the longest trajectory's steps * possible states", room, limits.CELLS)
        actions = NO_ACTIONS if tracks.actions is None else tracks.actions
        readings = Readings(
            rows, evidence.rest, evidence.by_action, tracks.offsets, evidence.symbols, actions
        )
        if self.learned:
            totals = totals._replace(
                emitted=np.zeros(len(rows.values)), acted=np.zeros(evidence.by_action.shape)
            )
        pruning = Pruning(depth, _TOLERANCE)
        value = self._run_in_parts(readings, sample_weights, pruning, room, totals, over_tolerance)
        gradients = evidence.gradients(totals.emitted, totals.acted, self.learned) if self.learned else {}
        if not over_tolerance.any():
            return value, gradients
        if depth == math.inf:  # Only a model that holds a NaN is still over it.
            return -math.inf, gradients
        wider = _WIDENING * depth if _WIDENING * depth < _DEEPEST else math.inf
        more, more_gradients = self.run_some(
            np.flatnonzero(over_tolerance), tracks, sample_weights, evidence, totals, wider
        )
        return value + more, added(gradients, more_gradients)

    def run_some(
        self,
        numbers: Integers,
        tracks: Tracks,
        sample_weights: Floats,
        evidence: Evidence,
        totals: Totals,
        depth: float | None = None,
    ) -> tuple[float, Gradients]:
        """Do only the tracks with these numbers, and overwrite their own rows of `totals`."""
        n_states = self.mdp.n_states
        value = 0.0
        gradients = Gradients()
        depth = depth or first_depth(n_states, tracks.longest)
        at_once = max(_WIDENED_CELLS // (n_states * max(tracks.longest, 1)), 1)
        for first in range(0, len(numbers), at_once):
            chosen = numbers[first : first + at_once]
            some, steps = tracks.chosen(chosen, sample_weights)
            own = totals._replace(
                emitted=NO_VECTOR,
                track_logs=np.full(len(chosen) if len(totals.track_logs) else 0, -np.inf),
                step_logs=np.zeros(len(steps) if len(totals.step_logs) else 0),
                beliefs=np.full(
                    (len(steps) if len(totals.beliefs) else 0, n_states),
                    0.0 if len(totals.counts) else -np.inf,
                ),
            )
            more, more_gradients = self.run(some, some.sample_weights, evidence.of(some, depth), own, depth)
            value = value + more
            gradients = added(gradients, more_gradients)
            for whole, rows, part in (
                (totals.track_logs, chosen, own.track_logs),
                (totals.step_logs, steps, own.step_logs),
                (totals.beliefs, steps, own.beliefs),
            ):
                if len(whole):
                    whole[rows] = part
        return value, gradients

    def _run_in_parts(
        self,
        readings: Readings,
        sample_weights: Floats,
        pruning: Pruning,
        room: int,
        totals: Totals,
        over_tolerance: Mask,
    ) -> float:
        """The parts, and the order in which they are added, do not depend on the number of threads."""
        mdp = self.mdp
        model = mdp.transition_rows, mdp.start_vector, self.plan
        n_tracks = len(over_tolerance)
        parts = 1 if n_tracks < 2 else _parts_worth_having(readings, sample_weights, totals, mdp.n_states)
        if parts == 1:
            weighing = sample_weights, self.unit, self.shortest
            return smooth_beams(*model, readings, *weighing, pruning, room, totals, over_tolerance)
        size = -(-n_tracks // parts)

        def part(first: int) -> tuple[float, Totals]:
            chosen = slice(first, first + size)
            own = totals._replace(track_logs=totals.track_logs[chosen])
            if first:
                own = own._replace(**{name: np.zeros(getattr(totals, name).shape) for name in _SUMS})
            some = readings._replace(offsets=readings.offsets[first : first + size + 1])
            weighing = sample_weights[chosen], self.unit, self.shortest
            return smooth_beams(*model, some, *weighing, pruning, room, own, over_tolerance[chosen]), own

        found = in_parallel(part, range(0, n_tracks, size))
        for _, own in found[1:]:
            for name in _SUMS:
                getattr(totals, name)[...] += getattr(own, name)
        return sum(value for value, _ in found)


def _parts_worth_having(readings: Readings, sample_weights: Floats, totals: Totals, n_states: int) -> int:
    """Each has sums of its own to clear and add, which must stay a small share of the work."""
    listed = len(readings.evidence.values) / max(len(readings.evidence.starts) - 1, 1)
    work = len(readings.symbols) * min(listed, _USUAL_BEAM) * _STATE_NANOSECONDS
    work *= np.mean(sample_weights > 0) if len(sample_weights) else 1.0
    overhead = 4 * totals.counts.size + 30 * n_states + 5e5
    return int(2 ** int(math.log2(min(max(math.sqrt(work / overhead / 1.5), 1), _MOST_PARTS))))
