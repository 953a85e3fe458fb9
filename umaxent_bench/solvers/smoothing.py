"""The E-step: posterior counts of states and actions, by whichever kernel suits the data."""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.log_smoothing import Findings, room_needed, smooth_in_logs
from ..kernels.planning import Plan
from ..kernels.types import NO_MATRIX, NO_VECTOR, Floats
from ..models import limits
from ..models.process import Process
from ..models.tracks import NO_ACTIONS, Tracks
from .blocks import BandedBlocks, Blocks, Shape, best_shape
from .evidence import Evidence

_NOTHING = Findings(
    np.empty((0, 0, 0)), NO_VECTOR, NO_VECTOR, NO_VECTOR, NO_MATRIX, NO_VECTOR, NO_VECTOR, NO_MATRIX
)
_FEW_CELLS = 2 * 10**4  # Below this, in the evidence and in one step of the chain, blocks always do.
_LOG_COSTS = 100.0, 25.0  # Rough nanoseconds in logs, for a state and for an entry of the transitions.
_BRIEF_IN_LOGS = 10**6  # Steps times entries.
_MOST_ZEROS = 60  # For each entry of a large, sparse channel that is made dense.


class Counts(NamedTuple):
    """What an agent is expected to have done. `taken` is overwritten by the next E-step."""

    taken: Floats  # (T, S, A)
    first: Floats  # (S,), the states that it began in
    moved: Floats  # For each entry of the transitions; empty if not asked for.


class Smoother:
    """Holds the E-step's buffers for some tracks, which are reused from one evaluation to the next.

    `shortest` runs short trajectories on, as EM's target needs; the likelihood and its gradient are
    the same either way. `leak` is the chance of a jump to a random state. Only with `in_logs` is
    `moved` exact; otherwise it includes moves past a trajectory's end, which cancel in any fit.
    """

    def __init__(self, tracks: Tracks, shortest: int = 0, leak: float = 0.0, in_logs: bool = False) -> None:
        self.tracks, self._shortest, self._leak, self._in_logs = tracks, shortest, leak, in_logs
        self._blocks: Blocks | None = None
        self._counts: Floats | None = None

    def expect(
        self,
        process: Process,
        plan: Plan,
        evidence: Evidence,
        weights: Floats,
        unit: float,
        moves: bool = False,
        emissions: bool = False,
    ) -> tuple[float, Counts, Floats, Floats]:
        """Return weighted sums: the log-likelihood, the counts, and the two that `Evidence.slopes` takes."""
        if self._counts is None:
            self._counts = np.empty(plan.policy.shape)
        counts, first, value = self._counts, np.empty(process.n_states), math.nan
        moved, emitted, acted = (
            np.zeros(len(process.transitions.values)) if moves else NO_VECTOR,
            NO_VECTOR,
            NO_MATRIX,
        )
        if blocks := self._blocks_for(process, evidence):
            emitted = np.empty(len(evidence.table)) if emissions else emitted
            value = blocks.run(process, plan, evidence, weights, unit, counts, first, moved, emitted)
            emitted = evidence.from_table(emitted) if emissions else emitted
        if math.isnan(value):
            counts[:] = first[:] = 0.0
            if emissions:
                emitted, acted = np.zeros(len(evidence.log_rows.values)), np.zeros(evidence.by_action.shape)
            findings = _NOTHING._replace(
                counts=counts, began=first, moved=moved, emitted=emitted, acted=acted
            )
            value = self._run_logs(process, plan, evidence, findings, weights, unit)
            emitted = evidence.from_rows(emitted) if emissions else emitted
        if len(evidence.constants):
            constants = self._by_track(evidence.constants)
            value += unit * float(constants @ weights if len(weights) else constants.sum())
        return value, Counts(counts, first, moved), emitted, acted

    def log_likelihood(self, process: Process, plan: Plan, evidence: Evidence) -> float:
        blocks = self._blocks_for(process, evidence)
        if not blocks or math.isnan(value := blocks.run(process, plan, evidence, NO_VECTOR, 1.0)):
            value = self._run_logs(process, plan, evidence, _NOTHING)
        return value + float(evidence.constants.sum()) if len(evidence.constants) else value

    def track_logs(self, process: Process, plan: Plan, evidence: Evidence) -> Floats:
        """Return each trajectory's log-likelihood, which is -inf for an impossible one."""
        logs, blocks = np.full(len(self.tracks), -np.inf), self._blocks_for(process, evidence)
        if not blocks or math.isnan(blocks.run(process, plan, evidence, NO_VECTOR, 1.0, track_logs=logs)):
            self._run_logs(process, plan, evidence, _NOTHING._replace(track_logs=logs))
        return logs + self._by_track(evidence.constants) if len(evidence.constants) else logs

    def step_logs(self, process: Process, plan: Plan, evidence: Evidence) -> Floats:
        """Return each step's log-probability given the steps before it, up to a first impossible one."""
        logs, blocks = np.zeros(len(evidence.symbols)), self._blocks_for(process, evidence)
        if not blocks or math.isnan(blocks.run(process, plan, evidence, NO_VECTOR, 1.0, step_chances=logs)):
            logs.fill(0.0)
            self._run_logs(process, plan, evidence, _NOTHING._replace(step_logs=logs))
        else:
            np.log(logs, out=logs)
        return logs + evidence.constants if len(evidence.constants) else logs

    def beliefs(self, process: Process, plan: Plan, evidence: Evidence, smoothed: bool) -> Floats:
        """Return a lone trajectory's (steps, S) beliefs. Filtered ones do not heed their step's action."""
        shape = self.tracks.longest, process.n_states
        limits.check("a belief's steps * states", math.prod(shape), limits.CELLS)
        large = shape[0] * len(process.transitions.values) > _BRIEF_IN_LOGS
        if large and (blocks := self._blocks_for(process, evidence, width=1)):
            counts = np.empty(plan.policy.shape) if smoothed else None
            if not math.isnan(blocks.run(process, plan, evidence, NO_VECTOR, 1.0, counts)):
                beliefs = blocks.beliefs()
                return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))
        findings = _NOTHING._replace(
            beliefs=np.zeros(shape), counts=np.zeros((int(smoothed), *plan.policy.shape[1:]))
        )
        self._run_logs(process, plan, evidence, findings)
        return findings.beliefs

    def _by_track(self, values: Floats) -> Floats:
        tracks = self.tracks
        return np.bincount(np.arange(len(tracks)).repeat(tracks.lengths), values, len(tracks)).astype(float)

    def _blocks_for(self, process: Process, evidence: Evidence, width: int | None = None) -> Blocks | None:
        if self._in_logs or len(evidence.by_action):
            return None
        if self._blocks is None or self._blocks.edges is not process.edges:
            shape = best_shape(process, self.tracks, self._shortest, self._leak)
            self._in_logs = not (self._leak or self._suits_blocks(process, evidence, shape))
            shape = Shape(width, shape.nanoseconds) if width else shape
            kind = BandedBlocks if shape.banded else Blocks
            self._blocks = (
                None if self._in_logs else kind(process, self.tracks, shape, self._shortest, self._leak)
            )
        return self._blocks

    def _suits_blocks(self, process: Process, evidence: Evidence, shape: Shape) -> bool:
        tracks, cells = self.tracks, (1 + evidence.n_symbols) * process.n_states
        layers = 1 if tracks.actions is None else process.n_actions + 1
        if shape.nanoseconds == math.inf:
            return False
        if cells + layers * len(process.edges.targets) <= _FEW_CELLS:
            return True
        entries, support = evidence.extent()
        if cells > min(max(_MOST_ZEROS * entries, 10**6), limits.CELLS):
            return False
        unrecorded = 1.0 if tracks.actions is None else np.mean(tracks.actions < 0)
        leaving = len(process.transitions.values) / process.n_states * max(unrecorded, 1 / process.n_actions)
        padding = max(self._shortest * len(tracks) - len(evidence.symbols), 0) + len(tracks)
        states = len(evidence.symbols) * support + padding * min(4 * support, process.n_states)
        return bool(shape.nanoseconds <= states * (_LOG_COSTS[0] + _LOG_COSTS[1] * leaving))

    def _run_logs(
        self,
        process: Process,
        plan: Plan,
        evidence: Evidence,
        findings: Findings,
        weights: Floats = NO_VECTOR,
        unit: float = 1.0,
    ) -> float:
        if self._leak:  # This kernel has no jumps, and with them only absurd weights underflow.
            return -math.inf
        tracks = self.tracks
        room = room_needed(
            evidence.log_rows, tracks.offsets, evidence.symbols, self._shortest, process.n_states
        )
        limits.check("the longest trajectory's steps * possible states", room, limits.CELLS)
        with np.errstate(divide="ignore"):
            log_outcomes, log_start = np.log(plan.outcomes), np.log(process.start)
        return smooth_in_logs(
            process.transitions,
            log_outcomes,
            log_start,
            plan.log_policy,
            evidence.log_rows,
            evidence.by_action,
            tracks.offsets,
            evidence.symbols,
            NO_ACTIONS if tracks.actions is None else tracks.actions,
            weights,
            unit,
            self._shortest,
            room,
            findings,
        )
