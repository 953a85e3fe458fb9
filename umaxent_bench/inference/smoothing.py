"""Posterior counts of one agent's states and actions, by whichever kernel suits the data."""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.log_smoothing import Totals, room_needed, smooth_in_logs
from ..kernels.planning import Plan
from ..kernels.types import NO_MATRIX, NO_VECTOR, Floats
from ..models import limits
from ..models.mdp import MDP
from ..models.tracks import NO_ACTIONS, Tracks
from .evidence import Evidence
from .scaled import BandedPass, ScaledPass, Shape, best_shape

_NOTHING = Totals(
    np.empty((0, 0, 0)), NO_VECTOR, NO_VECTOR, NO_VECTOR, NO_MATRIX, NO_VECTOR, NO_VECTOR, NO_MATRIX
)
_FEW_CELLS = 2 * 10**4  # Below this, in the evidence and in one step of the chain, a scaled pass always does.
_LOG_COSTS = 100.0, 25.0  # Rough nanoseconds in logs, for a state and for an entry of the transitions.
_BRIEF_IN_LOGS = 10**6  # Steps times entries.
_MOST_ZEROS = 60  # For each entry of a large, sparse channel that is made dense.


class Agent(NamedTuple):
    mdp: MDP
    plan: Plan
    log_share: float = 0.0


class Counts(NamedTuple):
    """What an agent is expected to have done. `taken` is overwritten by the next E-step."""

    taken: Floats  # (T, S, A)
    first: Floats  # (S,), the states that it began in
    moved: Floats  # For each entry of the transitions; empty if not asked for.


class Posterior(NamedTuple):
    """Weighted sums over the tracks. The last two are what `Evidence.slopes` takes."""

    log_likelihood: float
    counts: Counts
    emitted: Floats
    acted: Floats


class Smoother:
    """Holds the buffers for some tracks, which are reused from one evaluation to the next.

    Its log-likelihoods leave out the evidence's constants. `shortest` runs short trajectories on, as
    EM's target needs; the likelihood and its gradient are the same either way. Only with `in_logs` is
    `moved` exact; otherwise it includes moves past a trajectory's end, which cancel in any fit.
    """

    def __init__(self, tracks: Tracks, shortest: int = 0, in_logs: bool = False) -> None:
        self.tracks, self._shortest, self._in_logs = tracks, shortest, in_logs
        self._scaled: ScaledPass | None = None
        self._taken: Floats | None = None

    def expect(
        self,
        agent: Agent,
        evidence: Evidence,
        weights: Floats,
        unit: float,
        moves: bool = False,
        emissions: bool = False,
    ) -> Posterior:
        mdp, plan, _ = agent
        if self._taken is None:
            self._taken = np.empty(plan.policy.shape)
        taken, first, value = self._taken, np.empty(mdp.n_states), math.nan
        moved = np.zeros(len(mdp.transition_rows.values)) if moves else NO_VECTOR
        emitted, acted = NO_VECTOR, NO_MATRIX
        if scaled := self._scaled_pass(mdp, evidence):
            emitted = np.empty(len(evidence.table)) if emissions else emitted
            value = scaled.run(mdp, plan, evidence, weights, unit, taken, first, moved, emitted)
            emitted = evidence.from_table(emitted) if emissions else emitted
        if math.isnan(value):
            taken[:] = first[:] = 0.0
            if emissions:
                emitted, acted = np.zeros(len(evidence.log_rows.values)), np.zeros(evidence.by_action.shape)
            totals = _NOTHING._replace(counts=taken, began=first, moved=moved, emitted=emitted, acted=acted)
            value = self._run_logs(agent, evidence, totals, weights, unit)
            emitted = evidence.from_rows(emitted) if emissions else emitted
        return Posterior(value, Counts(taken, first, moved), emitted, acted)

    def log_likelihood(self, agent: Agent, evidence: Evidence) -> float:
        value = self._run_scaled(agent, evidence)
        return self._run_logs(agent, evidence, _NOTHING) if math.isnan(value) else value

    def track_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return each trajectory's log-likelihood, which is -inf for an impossible one."""
        logs = np.full(len(self.tracks), -np.inf)
        if math.isnan(self._run_scaled(agent, evidence, track_logs=logs)):
            self._run_logs(agent, evidence, _NOTHING._replace(track_logs=logs))
        return logs

    def step_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return each step's log-probability given the steps before it, up to a first impossible one."""
        logs = np.zeros(len(evidence.symbols))
        if not math.isnan(self._run_scaled(agent, evidence, step_chances=logs)):
            return np.log(logs, out=logs)
        logs.fill(0.0)
        self._run_logs(agent, evidence, _NOTHING._replace(step_logs=logs))
        return logs

    def smoothed(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return a lone trajectory's (steps, S) posterior."""
        beliefs = self._scaled_beliefs(agent, evidence, smoothed=True)
        if beliefs is None:
            beliefs = np.zeros((self.tracks.longest, evidence.n_states))
            counts = np.zeros((1, *agent.plan.policy.shape[1:]))
            self._run_logs(agent, evidence, _NOTHING._replace(beliefs=beliefs, counts=counts))
        return beliefs

    def filtered_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return the logs of a lone trajectory's (steps, S) beliefs, before each step's action is heeded."""
        beliefs = self._scaled_beliefs(agent, evidence, smoothed=False)
        if beliefs is not None:
            with np.errstate(divide="ignore"):
                return np.log(beliefs, out=beliefs)
        logs = np.full((self.tracks.longest, evidence.n_states), -np.inf)
        self._run_logs(agent, evidence, _NOTHING._replace(beliefs=logs))
        return logs

    def _scaled_beliefs(self, agent: Agent, evidence: Evidence, smoothed: bool) -> Floats | None:
        mdp, plan, _ = agent
        limits.check("a belief's steps * states", self.tracks.longest * mdp.n_states, limits.CELLS)
        if self.tracks.longest * len(mdp.transition_rows.values) <= _BRIEF_IN_LOGS:
            return None
        scaled, counts = (
            self._scaled_pass(mdp, evidence, width=1),
            np.empty(plan.policy.shape) if smoothed else None,
        )
        if not scaled or math.isnan(scaled.run(mdp, plan, evidence, NO_VECTOR, 1.0, counts)):
            return None
        beliefs = scaled.beliefs()
        return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))

    def _run_scaled(
        self,
        agent: Agent,
        evidence: Evidence,
        track_logs: Floats = NO_VECTOR,
        step_chances: Floats = NO_VECTOR,
    ) -> float:
        """Run forward only. NaN means that the logs must do it."""
        mdp, plan, _ = agent
        scaled = self._scaled_pass(mdp, evidence)
        if scaled is None:
            return math.nan
        return scaled.run(
            mdp, plan, evidence, NO_VECTOR, 1.0, track_logs=track_logs, step_chances=step_chances
        )

    def _scaled_pass(self, mdp: MDP, evidence: Evidence, width: int | None = None) -> ScaledPass | None:
        if self._in_logs or len(evidence.by_action):
            return None
        if self._scaled is None or self._scaled.pattern is not mdp.pattern:
            shape = best_shape(mdp, self.tracks, self._shortest)
            self._in_logs = not self._suits_scaling(mdp, evidence, shape)
            shape = Shape(width, shape.nanoseconds) if width else shape
            kind = BandedPass if shape.banded else ScaledPass
            self._scaled = None if self._in_logs else kind(mdp, self.tracks, shape, self._shortest)
        return self._scaled

    def _suits_scaling(self, mdp: MDP, evidence: Evidence, shape: Shape) -> bool:
        tracks, cells = self.tracks, (1 + evidence.n_symbols) * mdp.n_states
        layers = 1 if tracks.actions is None else mdp.n_actions + 1
        if shape.nanoseconds == math.inf:
            return False
        if cells + layers * len(mdp.pattern.edges.targets) <= _FEW_CELLS:
            return True
        entries, support = evidence.extent()
        if cells > min(max(_MOST_ZEROS * entries, 10**6), limits.CELLS):
            return False
        unrecorded = 1.0 if tracks.actions is None else np.mean(tracks.actions < 0)
        leaving = len(mdp.transition_rows.values) / mdp.n_states * max(unrecorded, 1 / mdp.n_actions)
        padding = max(self._shortest * len(tracks) - len(evidence.symbols), 0) + len(tracks)
        states = len(evidence.symbols) * support + padding * min(4 * support, mdp.n_states)
        return bool(shape.nanoseconds <= states * (_LOG_COSTS[0] + _LOG_COSTS[1] * leaving))

    def _run_logs(
        self, agent: Agent, evidence: Evidence, totals: Totals, weights: Floats = NO_VECTOR, unit: float = 1.0
    ) -> float:
        (mdp, plan, _), tracks = agent, self.tracks
        room = room_needed(evidence.log_rows, tracks.offsets, evidence.symbols, self._shortest, mdp.n_states)
        limits.check("the longest trajectory's steps * possible states", room, limits.CELLS)
        with np.errstate(divide="ignore"):
            log_outcomes, log_start = np.log(plan.outcomes), np.log(mdp.start_vector)
        return smooth_in_logs(
            mdp.transition_rows,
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
            totals,
        )
