"""From an agent's plan and plain sensors to the log-likelihood of one task's tracks, and its gradients."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.estimation.model.likelihood import Logs
from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.kernels.sparse import row_sums
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..model.sensors import Sensors
from ..model.tracks import SensorKey, Tracks
from ..planning.contract import Planner
from .evidence import Evidence
from .narrowing import Narrowing
from .sensor_gradients import Gradients, added
from .shortlists import BATCH_CELLS, quickest_evidence
from .smoothing import Agent, Counts, Smoother


class Expectations(NamedTuple):
    """Weighted sums over the trajectories, times the E-step's `unit`."""

    log_likelihood: float
    counts: Counts
    sensor_gradients: Gradients

    def plus(self, other: "Expectations") -> "Expectations":
        return Expectations(
            self.log_likelihood + other.log_likelihood,
            Counts(*map(np.add, self.counts, other.counts)),
            added(self.sensor_gradients, other.sensor_gradients),
        )


class _KeptEvidence:
    """The evidence of all the tracks under the latest sensors, where it fits in memory."""

    sensors: Sensors | None = None
    evidence: Evidence


class EStep:
    """Tracks, with the buffers and the evidence that can be kept from one evaluation to the next.

    Each track counts for `unit` times its weight; by default, so that the sums are means.
    """

    def __init__(
        self,
        tracks: Tracks,
        unit: float | None = None,
        shortest: int = 0,
        beam_only: bool = False,
        narrowing: Narrowing | None = None,
    ) -> None:
        self.tracks = tracks
        self._shortest = shortest
        self._beam_only = beam_only
        self._narrowing = narrowing
        self._unit = unit or 1 / (tracks.total_weight or 1.0)
        self._smoother = Smoother(tracks, shortest, beam_only)
        self._kept = _KeptEvidence()

    def sibling(self) -> "EStep":
        """Return one for another agent, which shares the evidence."""
        other = EStep(self.tracks, self._unit, self._shortest, self._beam_only)
        other._kept = self._kept
        return other

    def release(self) -> None:
        self._smoother = Smoother(self.tracks, self._shortest, self._beam_only)
        vars(self._kept).clear()

    def expect(
        self,
        agent: Agent,
        sensors: Sensors,
        moves: bool = False,
        learned: Sequence[SensorKey] = (),
        membership: Floats | None = None,
    ) -> Expectations:
        """`moves` asks for the transitions' counts, and `learned` for the gradients of those sensors.

        `membership` multiplies each track's sample weight.
        """
        total = None
        first = 0
        for smoother, evidence in self._batches(agent, sensors, bool(learned)):
            tracks = smoother.tracks
            sample_weights = tracks.sample_weights
            if membership is not None:
                own = membership[first : first + len(tracks)]
                sample_weights = sample_weights * own if len(sample_weights) else own
                first += len(tracks)
            if self._narrowing and smoother is self._smoother:
                found = self._narrowing.expect(smoother, agent, evidence, sample_weights, self._unit)
            else:
                found = smoother.expect(agent, evidence, sample_weights, self._unit, moves, learned)
            value, counts, gradients = found
            if len(evidence.constants):
                value += self._unit * weighted_sum(_constant_of_each(tracks, evidence), sample_weights)
            own_total = Expectations(value, counts, gradients)
            total = own_total if total is None else total.plus(own_total)
        assert total is not None
        return total

    def log_likelihoods(self, agent: Agent, sensors: Sensors, is_learned: bool = False) -> Logs:
        """Score each trajectory, whatever its weight."""
        parts = []
        for smoother, evidence in self._batches(agent, sensors, is_learned):
            shared = _constant_of_each(smoother.tracks, evidence) if len(evidence.constants) else 0.0
            parts.append(Logs(smoother.track_logs(agent, evidence), shared))
        return _end_to_end(parts)

    def log_likelihood(self, agent: Agent, sensors: Sensors) -> float:
        """Return the weighted sum."""
        if len(self.tracks.sample_weights):
            return weighted_sum(self.log_likelihoods(agent, sensors).total, self.tracks.sample_weights)
        total = 0.0
        for smoother, evidence in self._batches(agent, sensors):
            total += smoother.log_likelihood(agent, evidence)
            total += float(evidence.constants.sum()) if len(evidence.constants) else 0.0
        return total

    def step_logs(self, agent: Agent, sensors: Sensors) -> Logs:
        """Return each step's log-probability, given the steps before it."""
        parts = []
        for smoother, evidence in self._batches(agent, sensors):
            shared = evidence.constants if len(evidence.constants) else 0.0
            parts.append(Logs(smoother.step_logs(agent, evidence), shared))
        return _end_to_end(parts)

    def _batches(
        self, agent: Agent, sensors: Sensors, is_learned: bool = False
    ) -> Iterable[tuple[Smoother, Evidence]]:
        kept = self._kept
        if sensors is not kept.sensors:
            evidence_of, cells = quickest_evidence(agent.mdp, sensors, self.tracks, is_learned)
            if cells and cells * self.tracks.offsets[-1] > BATCH_CELLS:
                batches = self.tracks.batches(BATCH_CELLS / cells)
                return (
                    (Smoother(some, self._shortest, self._beam_only), evidence_of(some)) for some in batches
                )
            kept.evidence = evidence_of(self.tracks)
            kept.sensors = sensors
        return ((self._smoother, kept.evidence),)


def _end_to_end(parts: Sequence[Logs]) -> Logs:
    if len(parts) == 1:
        return parts[0]
    shared = [np.broadcast_to(part.shared, len(part.own)) for part in parts]
    return Logs(np.concatenate([part.own for part in parts]), np.concatenate(shared))


def weighted_sum(logs: Floats, sample_weights: Floats) -> float:
    """A trajectory of no weight may be impossible."""
    return float(
        sample_weights[sample_weights > 0] @ logs[sample_weights > 0] if len(sample_weights) else logs.sum()
    )


def _constant_of_each(tracks: Tracks, evidence: Evidence) -> Floats:
    """What the evidence leaves out of each track's log-likelihood. It is the same for every agent."""
    of_step = np.arange(len(tracks)).repeat(tracks.lengths)
    return np.bincount(of_step, evidence.constants, len(tracks)).astype(float)


def table_gradients(planner: Planner, counts: Counts) -> tuple[Floats, TableGradient | None]:
    """Return the gradient in the (S, A) reward and, if moves were counted, the gradient in the transitions.

    The agent plans with the transitions, so its choices are evidence about them too.
    """
    if not len(counts.moved):
        return planner.pull_back(counts.taken, NO_VECTOR), None
    mdp = planner.mdp
    moved = counts.moved if mdp.ends is None else counts.moved * ~mdp.ends[mdp.pattern.sources]
    in_moves = moved.copy()
    transitions = mdp.transition_rows
    in_reward = planner.pull_back(counts.taken, in_moves)
    return in_reward, TableGradient(in_moves, row_sums(transitions.starts, moved) * transitions.values)
