"""The E-step: posterior counts of states and actions, by whichever kernel suits the data."""

import math
from functools import cached_property

import numpy as np

from ..kernels import lanes
from ..kernels.block_smoothing import Scratch, chain_moves, flow_counts, smooth_blocks
from ..kernels.jit import Floats, Integers
from ..kernels.log_smoothing import room_needed, smooth_in_logs
from ..kernels.planning import Plan
from ..models import limits
from ..models.mdp import MDP
from ..models.tracks import ImpossibleTrackError, Tracks

# The block kernel visits every state, but spends about this many times less on each.
_BLOCK_ADVANTAGE = 60
_FEW_STATES = 64
_BLOCK_CELLS = 10**8


class Smoother:
    """Holds the E-step's buffers, which are reused from one evaluation to the next.

    `padded` runs short trajectories on to the horizon, as EM's target needs; the likelihood and
    its gradient are the same either way. `leak` is the chance of a jump to a random state.
    """

    def __init__(self, mdp: MDP, tracks: Tracks, padded: bool = False, leak: float = 0.0) -> None:
        self.mdp, self.tracks, self._leak = mdp, tracks, leak
        self._shortest = (mdp.horizon or 0) if padded else 0
        self._steps = max(tracks.longest, self._shortest) + 1
        self.counts = np.empty((mdp.horizon or 1, mdp.n_states, mdp.n_actions))
        self._in_blocks = leak > 0 or self._suits_blocks()

    def run(self, plan: Plan) -> float:
        """Fill `counts` with the mean posterior, and return the summed log-likelihood."""
        log_likelihood = self._run_blocks(plan) if self._in_blocks else math.nan
        if math.isnan(log_likelihood):
            if self._leak:
                return -math.inf
            log_likelihood = self._run_logs(plan, self.tracks.offsets, self.counts, np.empty(0))
        return log_likelihood + self.tracks.log_constant

    def step_logs(self, plan: Plan) -> Floats:
        """Return each recorded step's log-probability given the steps before it."""
        logs = np.zeros(len(self.tracks.symbols))
        self._run_logs(plan, self.tracks.offsets, self.counts[:0], logs)
        return logs

    def posterior(self, plan: Plan, track: int) -> Floats:
        """Return one trajectory's (steps, S) posterior."""
        offsets = self.tracks.offsets[track : track + 2]
        shape = (int(offsets[1] - offsets[0]), self.mdp.n_states, self.mdp.n_actions)
        limits.check("a posterior's steps * states * actions", math.prod(shape), limits.CELLS)
        counts = np.empty(shape)
        self._run_logs(plan, offsets, counts, np.empty(0))
        return np.asarray(counts.sum(axis=2))

    def _suits_blocks(self) -> bool:
        tracks, n_states = self.tracks, self.mdp.n_states
        if max(2 * lanes.WIDTH * self._steps, 1 + tracks.n_symbols) * n_states > _BLOCK_CELLS:
            return False
        layers = 1 if tracks.actions is None else self.mdp.n_actions
        if len(self.counts) * layers * len(self.mdp._edges.targets) > _BLOCK_CELLS:
            return False
        if n_states <= _FEW_STATES:
            return True
        if tracks.step_logs is not None:
            return bool(np.isfinite(tracks.step_logs).mean() * _BLOCK_ADVANTAGE >= 1)
        support = np.append(np.diff(tracks.log_evidence.starts), n_states)  # A gap, -1, picks the last.
        sample = tracks.symbols[:: 1 + len(tracks.symbols) // 10**5]
        return bool(support[sample].mean() * _BLOCK_ADVANTAGE >= n_states)

    @cached_property
    def _block_buffers(self) -> tuple[Scratch, Floats, Floats, Floats]:
        times, n_states, n_actions = self.counts.shape
        layers = 1 if self.tracks.actions is None else n_actions
        scratch = Scratch(
            lanes.buffer(self._steps * n_states),
            lanes.buffer(self._steps * n_states + lanes.COLUMNS),
            lanes.buffer(2 * n_states),
            lanes.buffer(self._steps * layers),
            lanes.buffer(1),
            np.empty((self._steps, lanes.WIDTH), np.int32),
        )
        shape = (times, layers, len(self.mdp._edges.targets))
        return scratch, np.empty(shape), np.empty(shape), np.empty((times, n_states))

    def _run_blocks(self, plan: Plan) -> float:
        mdp, tracks, keep = self.mdp, self.tracks, 1 - self._leak
        scratch, moves, flows, loose = self._block_buffers
        chain_moves(mdp._transitions, mdp._edges, plan, keep, moves)
        log_likelihood = smooth_blocks(
            mdp._edges,
            mdp._start,
            moves,
            self._leak / mdp.n_states,
            tracks.table,
            tracks.offsets,
            tracks.symbols,
            tracks.actions,
            self._shortest,
            scratch,
            flows,
            loose,
        )
        flow_counts(mdp._transitions, mdp._edges, plan, keep, flows, loose, self.counts)
        return log_likelihood

    @cached_property
    def _room(self) -> int:
        tracks = self.tracks
        room = room_needed(
            tracks.log_evidence, tracks.offsets, tracks.symbols, self._shortest, self.mdp.n_states
        )
        limits.check("the longest trajectory's steps * possible states", room, limits.CELLS)
        return room

    def _run_logs(self, plan: Plan, offsets: Integers, counts: Floats, step_logs: Floats) -> float:
        tracks = self.tracks
        with np.errstate(divide="ignore"):
            log_outcomes, log_start = np.log(plan.outcomes), np.log(self.mdp._start)
        log_likelihood, track, step = smooth_in_logs(
            self.mdp._transitions,
            log_outcomes,
            log_start,
            plan.log_policy,
            tracks.log_evidence,
            offsets,
            tracks.symbols,
            tracks.symbols[:0] if tracks.actions is None else tracks.actions,
            self._shortest,
            self._room,
            counts,
            step_logs,
        )
        # A soft policy gives every action some chance, so no weights could explain this track.
        if track >= 0:
            raise ImpossibleTrackError(track, step)
        return log_likelihood
