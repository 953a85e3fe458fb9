"""From agents' plans and plain sensors to the log-likelihood of one task's tracks, and its gradients.

It knows nothing of parameters. Each track comes from one of some agents, with given shares; a plain
fit has one agent.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.estimation.table_gradient import TableGradient
from umaxent_bench.kernels.sparse import row_sums
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..kernels.tracks import running_shares
from ..model.sensors import Sensors
from ..model.tracks import Tracks
from ..planning.contract import Planner
from .evidence import Evidence
from .sensor_gradients import Gradients, added
from .shortlists import BATCH_CELLS, quickest_evidence
from .smoothing import Agent, Counts, Smoother


class Expectations(NamedTuple):
    """Weighted sums over the trajectories, times the E-step's `unit`."""

    log_likelihood: float
    counts: list[Counts]  # For each agent.
    sensor_gradients: Gradients

    def plus(self, other: "Expectations") -> "Expectations":
        return Expectations(
            self.log_likelihood + other.log_likelihood,
            [Counts(*map(np.add, *pair)) for pair in zip(self.counts, other.counts, strict=True)],
            added(self.sensor_gradients, other.sensor_gradients),
        )


class Scores(NamedTuple):
    log_likelihood: Floats  # (N,)
    membership: Floats  # (agents, N), the chances of whose each is; 0 for an impossible one


class _Batch(NamedTuple):
    smoothers: list[Smoother]  # For each agent.
    evidence: Evidence

    @property
    def tracks(self) -> Tracks:
        return self.smoothers[0].tracks


class EStep:
    """Tracks, with the buffers and the evidence that can be kept from one evaluation to the next.

    Each track counts for `unit` times its weight; by default, so that the sums are means.
    """

    def __init__(
        self, tracks: Tracks, unit: float | None = None, shortest: int = 0, beam_only: bool = False
    ) -> None:
        self.tracks = tracks
        self._shortest = shortest
        self._beam_only = beam_only
        self._unit = unit or 1 / (tracks.total_weight or 1.0)
        self._sensors: Sensors | None = None
        self._whole: list[_Batch] = []

    def expect(
        self, agents: Sequence[Agent], sensors: Sensors, moves: bool = False, learned: Sequence[Any] = ()
    ) -> Expectations:
        """`moves` asks for the transitions' counts, and `learned` names the sensors whose gradients are
        wanted.
        """
        total = None
        for batch in self._batches(agents, sensors, bool(learned)):
            found = self._expect_in(batch, agents, moves, learned)
            total = found if total is None else total.plus(found)
        assert total is not None
        return total

    def _expect_in(
        self, batch: _Batch, agents: Sequence[Agent], moves: bool, learned: Sequence[Any]
    ) -> Expectations:
        smoothers, evidence = batch
        sample_weights = smoothers[0].tracks.sample_weights
        if len(agents) == 1:
            value, own, gradients = smoothers[0].expect(
                agents[0], evidence, sample_weights, self._unit, moves, learned
            )
            counts = [own]
        else:
            logs, membership = mixed(_joint_logs(agents, batch))
            shares = sample_weights * membership if len(sample_weights) else membership
            posteriors = [
                smoother.expect(agent, evidence, share, self._unit, moves, learned)
                for agent, smoother, share in zip(agents, smoothers, shares, strict=True)
            ]
            value = self._unit * weighted_sum(logs, sample_weights)
            counts = [one.counts for one in posteriors]
            gradients = reduce(added, [one.sensor_gradients for one in posteriors])
        if len(evidence.constants):
            value += self._unit * weighted_sum(_constant_of_each(batch), sample_weights)
        return Expectations(value, counts, gradients)

    def scores(self, agents: Sequence[Agent], sensors: Sensors) -> Scores:
        """Score each trajectory, whatever its weight."""
        logs, memberships = [], []
        for batch in self._batches(agents, sensors):
            own, membership = mixed(_joint_logs(agents, batch))
            logs.append(own + _constant_of_each(batch) if len(batch.evidence.constants) else own)
            memberships.append(membership)
        if len(logs) == 1:
            return Scores(logs[0], memberships[0])
        return Scores(np.concatenate(logs), np.hstack(memberships))

    def log_likelihood(self, agents: Sequence[Agent], sensors: Sensors) -> float:
        """Return the weighted sum."""
        if len(agents) > 1 or len(self.tracks.sample_weights):
            return weighted_sum(self.scores(agents, sensors).log_likelihood, self.tracks.sample_weights)
        total = 0.0
        for (smoother,), evidence in self._batches(agents, sensors):
            total += smoother.log_likelihood(agents[0], evidence)
            total += float(evidence.constants.sum()) if len(evidence.constants) else 0.0
        return total

    def impossible_steps(self, agents: Sequence[Agent], sensors: Sensors) -> list[tuple[int, int]]:
        """Return each impossible trajectory that has any weight, and its first impossible step."""
        offsets, sample_weights = self.tracks.offsets, self.tracks.sample_weights
        steps = np.flatnonzero(self.step_logs(agents, sensors) == -np.inf)
        tracks, firsts = np.unique(np.searchsorted(offsets, steps, side="right") - 1, return_index=True)
        places = zip(tracks.tolist(), (steps[firsts] - offsets[tracks]).tolist(), strict=True)
        return [
            (track, step) for track, step in places if not len(sample_weights) or sample_weights[track] > 0
        ]

    def step_logs(self, agents: Sequence[Agent], sensors: Sensors) -> Floats:
        """Return each step's log-probability, given the steps before it."""
        parts = []
        for batch in self._batches(agents, sensors):
            own = [
                one.step_logs(agent, batch.evidence)
                for agent, one in zip(agents, batch.smoothers, strict=True)
            ]
            logs = own[0] if len(agents) == 1 else _mixed_steps(agents, np.array(own), batch.tracks)
            parts.append(logs + batch.evidence.constants if len(batch.evidence.constants) else logs)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _batches(
        self, agents: Sequence[Agent], sensors: Sensors, is_learned: bool = False
    ) -> Iterable[_Batch]:
        if sensors is self._sensors:
            return self._whole
        evidence_of, cells = quickest_evidence(agents[0].mdp, sensors, self.tracks, is_learned)

        def smoothers(tracks: Tracks) -> list[Smoother]:
            return [Smoother(tracks, self._shortest, self._beam_only) for _ in agents]

        if cells and cells * self.tracks.offsets[-1] > BATCH_CELLS:
            batches = self.tracks.batches(BATCH_CELLS / cells)
            return (_Batch(smoothers(some), evidence_of(some)) for some in batches)
        kept = self._whole[0].smoothers if self._whole else smoothers(self.tracks)
        self._sensors = sensors
        self._whole = [_Batch(kept, evidence_of(self.tracks))]
        return self._whole


def weighted_sum(logs: Floats, sample_weights: Floats) -> float:
    """A trajectory of no weight may be impossible."""
    return float(
        sample_weights[sample_weights > 0] @ logs[sample_weights > 0] if len(sample_weights) else logs.sum()
    )


def _constant_of_each(batch: _Batch) -> Floats:
    """What the evidence leaves out of each track's log-likelihood. It is the same for every agent."""
    tracks = batch.tracks
    of_step = np.arange(len(tracks)).repeat(tracks.lengths)
    return np.bincount(of_step, batch.evidence.constants, len(tracks)).astype(float)


def _joint_logs(agents: Sequence[Agent], batch: _Batch) -> Floats:
    joint = np.empty((len(agents), len(batch.tracks)))
    for row, agent, smoother in zip(joint, agents, batch.smoothers, strict=True):
        np.add(agent.log_share, smoother.track_logs(agent, batch.evidence), out=row)
    return joint


def _mixed_steps(agents: Sequence[Agent], logs: Floats, tracks: Tracks) -> Floats:
    """From each agent's (agents, steps) logs, return the mixture's."""
    joint = np.empty(logs.shape)
    running_shares(logs, np.array([agent.log_share for agent in agents]), tracks.offsets, joint)
    return mixed(joint)[0]


def mixed(joint: Floats) -> tuple[Floats, Floats]:
    """Return logsumexp over the first axis, and the shares of it, which are 0 where it is -inf."""
    if len(joint) == 1:
        return joint[0], (joint > -np.inf).astype(float)
    peak = joint.max(axis=0)
    odds = np.exp(joint - np.where(peak > -np.inf, peak, 0.0))
    total = np.maximum(odds.sum(axis=0), 1.0)
    return peak + np.log(total), odds / total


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
