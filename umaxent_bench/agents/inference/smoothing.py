"""Posterior counts of one agent's states and actions, by whichever kernel suits the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import NO_VECTOR, Floats, Integers

from ..kernels.beam_smoothing import Totals
from ..kernels.planning import Plan
from ..model.mdp import MDP
from ..model.tracks import SensorKey, Tracks
from .beam import NOTHING, BeamPass
from .evidence import Evidence, StepEvidence, TabledEvidence
from .scaled import BandedPass, ScaledPass, Shape, best_shape
from .sensor_gradients import Gradients, added

_FEW_CELLS = 2 * 10**4  # Below this, in the evidence and in one step of the chain, a scaled pass always does.
# Rough nanoseconds in the beam: for a state that a reading allows, one that is kept, and each move from it.
_BEAM_COSTS = 4.0, 80.0, 8.0
_BRIEF_IN_A_BEAM = 10**6  # Steps times entries.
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
    """Weighted sums over the tracks."""

    log_likelihood: float
    counts: Counts
    sensor_gradients: Gradients


class Smoother:
    """Holds the buffers for some tracks, which are reused from one evaluation to the next.

    Where a scaled kernel suits them, the beam does only the tracks which that sets aside.
    Log-likelihoods leave out the evidence's constants. `shortest` runs short trajectories on, as
    EM's target needs; the likelihood and its gradient are the same either way. Only with `beam_only` is
    `moved` exact; otherwise it includes moves past a trajectory's end, which cancel in any fit.
    """

    def __init__(self, tracks: Tracks, shortest: int = 0, beam_only: bool = False) -> None:
        self.tracks = tracks
        self._shortest = shortest
        self._beam_only = beam_only
        self._scaled: ScaledPass | None = None
        self._taken: Floats | None = None
        self._scored: tuple[Agent, Evidence] | None = None  # If the last run did only that, with no beam.

    def expect(
        self,
        agent: Agent,
        evidence: Evidence,
        sample_weights: Floats,
        unit: float,
        moves: bool = False,
        learned: Sequence[SensorKey] = (),
    ) -> Posterior:
        """`moves` asks for the transitions' counts, and `learned` for the gradients of those sensors."""
        mdp, plan, _ = agent
        is_repeat = self._scored is not None and self._scored[0] is agent and self._scored[1] is evidence
        if self._taken is None:
            self._taken = np.empty(plan.policy.shape)
        taken = self._taken
        first = np.empty(mdp.n_states)
        moved = np.zeros(len(mdp.transition_rows.values)) if moves else NO_VECTOR
        value = 0.0
        gradients = {}
        left = None
        if isinstance(evidence, TabledEvidence) and (scaled := self.scaled_pass(mdp, evidence)):
            emitted = np.empty(len(evidence.table)) if learned else NO_VECTOR
            value, left = scaled.run(
                mdp, plan, evidence, sample_weights, unit, taken, first, moved, emitted, is_repeat=is_repeat
            )
            if learned:
                gradients = evidence.table_gradients(emitted, learned)
            if left is None:
                return Posterior(value, Counts(taken, first, moved), gradients)
        else:
            taken[:] = first[:] = 0.0
        totals = NOTHING._replace(counts=taken, began=first, moved=moved)
        more, more_gradients = self._follow(agent, evidence, totals, left, sample_weights, unit, learned)
        return Posterior(value + more, Counts(taken, first, moved), added(gradients, more_gradients))

    def no_counts(self, agent: Agent) -> Counts:
        """Return zeros, in the buffer that `expect` uses."""
        if self._taken is None:
            self._taken = np.empty(agent.plan.policy.shape)
        self._taken.fill(0.0)
        return Counts(self._taken, np.zeros(agent.mdp.n_states), NO_VECTOR)

    def add_by_beam(
        self,
        agent: Agent,
        evidence: Evidence,
        sample_weights: Floats,
        unit: float,
        counts: Counts,
        listed: Floats,
    ) -> float:
        """Add to `counts`; and to `listed`, unless empty, the posterior, laid out as `log_rows`."""
        totals = NOTHING._replace(counts=counts.taken, began=counts.first, emitted=listed)
        return self._follow(agent, evidence, totals, None, sample_weights, unit)[0]

    def log_likelihood(self, agent: Agent, evidence: Evidence) -> float:
        return self._run_forward(agent, evidence, NOTHING)

    def track_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return each trajectory's log-likelihood, which is -inf for an impossible one."""
        logs = np.full(len(self.tracks), -np.inf)
        self._run_forward(agent, evidence, NOTHING._replace(track_logs=logs))
        return logs

    def step_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return each step's log-probability given the steps before it, up to a first impossible one."""
        logs = np.zeros(len(evidence.symbols))
        self._run_forward(agent, evidence, NOTHING._replace(step_logs=logs))
        return logs

    def posteriors(self, agent: Agent, evidence: StepEvidence) -> tuple[float, Floats]:
        """Return the log-likelihood, and the (steps, S) posterior of all the steps, both weighted."""
        mdp, plan, _ = agent
        sample_weights = self.tracks.sample_weights
        value = 0.0
        left = None
        emitted = np.zeros(len(evidence.table))
        counts = np.zeros(plan.policy.shape)
        beliefs = evidence.unpadded(emitted)
        if scaled := self.scaled_pass(mdp, evidence):
            value, left = scaled.run(mdp, plan, evidence, sample_weights, 1.0, counts, emitted=emitted)
        if not scaled or left is not None:
            totals = NOTHING._replace(counts=counts, beliefs=beliefs)
            value += self._follow(agent, evidence, totals, left, sample_weights)[0]
        return value, beliefs

    def smoothed(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return a lone trajectory's (steps, S) posterior."""
        beliefs = self._scaled_beliefs(agent, evidence, smoothed=True)
        if beliefs is None:
            beliefs = np.zeros((self.tracks.longest, evidence.n_states))
            counts = np.zeros((1, *agent.plan.policy.shape[1:]))
            self._follow(agent, evidence, NOTHING._replace(beliefs=beliefs, counts=counts))
        return beliefs

    def filtered_logs(self, agent: Agent, evidence: Evidence) -> Floats:
        """Return the logs of a lone trajectory's (steps, S) beliefs, before each step's action is heeded."""
        beliefs = self._scaled_beliefs(agent, evidence, smoothed=False)
        if beliefs is not None:
            with np.errstate(divide="ignore"):
                return np.log(beliefs, out=beliefs)
        logs = np.full((self.tracks.longest, evidence.n_states), -np.inf)
        self._follow(agent, evidence, NOTHING._replace(beliefs=logs))
        return logs

    def _scaled_beliefs(self, agent: Agent, evidence: Evidence, smoothed: bool) -> Floats | None:
        mdp, plan, _ = agent
        limits.check("a belief's steps * states", self.tracks.longest * mdp.n_states, limits.CELLS)
        is_brief = self.tracks.longest * len(mdp.transition_rows.values) <= _BRIEF_IN_A_BEAM
        if is_brief or not isinstance(evidence, TabledEvidence):
            return None
        scaled = self.scaled_pass(mdp, evidence, width=1)
        counts = np.empty(plan.policy.shape) if smoothed else None
        if not scaled or scaled.run(mdp, plan, evidence, NO_VECTOR, 1.0, counts)[1] is not None:
            return None
        beliefs = scaled.beliefs()
        return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))

    def _run_forward(self, agent: Agent, evidence: Evidence, totals: Totals) -> float:
        mdp, plan, _ = agent
        value = 0.0
        left = None
        if isinstance(evidence, TabledEvidence) and (scaled := self.scaled_pass(mdp, evidence)):
            steps = totals.step_logs
            value, left = scaled.run(
                mdp, plan, evidence, NO_VECTOR, 1.0, track_logs=totals.track_logs, step_probabilities=steps
            )
            if len(steps):
                with np.errstate(divide="ignore", invalid="ignore"):  # Only in tracks that are left.
                    np.log(steps, out=steps)
            if left is None:
                self._scored = agent, evidence
                return value
        return value + self._follow(agent, evidence, totals, left)[0]

    def _follow(
        self,
        agent: Agent,
        evidence: Evidence,
        totals: Totals,
        numbers: Integers | None = None,
        sample_weights: Floats = NO_VECTOR,
        unit: float = 1.0,
        learned: Sequence[SensorKey] = (),
    ) -> tuple[float, Gradients]:
        """Run the beam along the tracks that have these numbers, or along all."""
        beam = BeamPass(agent.mdp, agent.plan, self._shortest, unit, learned)
        if numbers is None:
            return beam.run(self.tracks, sample_weights, evidence, totals)
        return beam.run_some(numbers, self.tracks, sample_weights, evidence, totals)

    def scaled_pass(self, mdp: MDP, evidence: TabledEvidence, width: int | None = None) -> ScaledPass | None:
        """Return the scaled pass for these tracks, or None if the beam suits them better."""
        self._scored = None
        if self._beam_only or len(evidence.by_action):
            return None
        if self._scaled is None or self._scaled.pattern is not mdp.pattern:
            shape = best_shape(mdp, self.tracks, self._shortest)
            self._beam_only = not self._suits_scaling(mdp, evidence, shape)
            shape = Shape(width, shape.nanoseconds) if width else shape
            kind = BandedPass if shape.banded else ScaledPass
            self._scaled = None if self._beam_only else kind(mdp, self.tracks, shape, self._shortest)
        return self._scaled

    def _suits_scaling(self, mdp: MDP, evidence: TabledEvidence, shape: Shape) -> bool:
        tracks = self.tracks
        cells = (1 + evidence.n_symbols) * mdp.n_states
        layers = 1 if tracks.actions is None else mdp.n_actions + 1
        if shape.nanoseconds == math.inf:
            return False
        if cells + layers * len(mdp.pattern.edges.targets) <= _FEW_CELLS:
            return True
        entries, possible, plausible = evidence.extent()
        if cells > min(max(_MOST_ZEROS * entries, 10**6), limits.CELLS):
            return False
        unrecorded = 1.0 if tracks.actions is None else np.mean(tracks.actions < 0)
        leaving = len(mdp.transition_rows.values) / mdp.n_states * max(unrecorded, 1 / mdp.n_actions)
        steps = len(evidence.symbols)
        padding = max(self._shortest * len(tracks) - steps, 0) + len(tracks)
        kept = steps * plausible + padding * min(4 * plausible, mdp.n_states)
        allowed, a_state, a_move = _BEAM_COSTS
        return bool(shape.nanoseconds <= steps * possible * allowed + kept * (a_state + a_move * leaving))
