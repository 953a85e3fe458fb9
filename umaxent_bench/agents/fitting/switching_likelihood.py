"""The likelihood of tracks along which the kind may switch.

The kind is a hidden Markov chain beside the state, as in switching IRL (Ke and others, 2025).

The E-step runs once for all the kinds, on the chain over pairs of a kind and a state. Each kind then carries
its own part of the counts back through its own plan. So every kind reports the same log-likelihood, that of
the whole chain, and mixing those by any shares leaves it as it is.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.estimation.model.kinds import Kinds
from umaxent_bench.estimation.model.likelihood import Gradient, Logs
from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..inference.expectation import EStep, Expectations
from ..inference.smoothing import Agent, Counts
from ..model.copies import entries_of_sensor
from ..model.population import Task
from ..model.sensors import Sensors
from ..model.switching import JointChain, Switches, joint_sensors, states_of_pairs
from ..planning.contract import Planner
from .track_likelihood import TrackLikelihood


class _Expected(NamedTuple):
    of_kinds: Sequence[Expectations]  # The first has the sensors' gradients.
    in_tables: dict[Hashable, TableGradient]  # Those of the shares and the switches.


class SharedChain:
    """What the kinds of one task have in common. It works each result out when the first of them asks."""

    def __init__(self, kinds: Kinds, e_step: EStep) -> None:
        assert kinds.learned_switches is not None
        self._kinds = kinds
        self._switches = kinds.learned_switches
        self._e_step = e_step
        self._agents: dict[int, Agent] = {}
        self._layout: JointChain | None = None
        self._sensors: Sensors = {}
        self._joint_sensors: Sensors = {}
        self._joint: Agent | None = None
        self._logs: Logs | None = None
        self._expected: _Expected | None = None

    def set_agent(self, kind: int, agent: Agent, sensors: Sensors, tables: TableValues) -> None:
        self._agents[kind], self._tables = agent, tables
        if sensors is not self._sensors:
            self._sensors = sensors
            self._joint_sensors = joint_sensors(sensors, agent.mdp.n_states, self._kinds.number)
        self._forget()

    def log_likelihoods(self, learns_a_sensor: bool) -> Logs:
        if self._logs is None:
            self._logs = self._e_step.log_likelihoods(
                self._joint_agent(), self._joint_sensors, learns_a_sensor
            )
        return self._logs

    def expected(self, learned_sensors: Sequence[object]) -> _Expected:
        if self._expected is None:
            found = self._e_step.expect(self._joint_agent(), self._joint_sensors, True, learned_sensors)
            self._expected = self._shared_out(found)
        return self._expected

    def release(self) -> None:
        self._e_step.release()
        self._agents.clear()
        self._forget()

    def _forget(self) -> None:
        self._joint = self._logs = self._expected = None

    def _table(self) -> Floats:
        return Switches(*self._switches.tables(self._tables)).table

    def _joint_agent(self) -> Agent:
        if self._joint is None:
            mdps, plans, _ = zip(*(self._agents[kind] for kind in range(self._kinds.number)), strict=True)
            if self._layout is None or not self._layout.suits(mdps):
                self._layout = JointChain(mdps, len(self._table()))
            shares = self._kinds.shares(self._tables).values
            self._joint = Agent(*self._layout.joined(mdps, plans, shares, self._table()))
        return self._joint

    def _shared_out(self, found: Expectations) -> _Expected:
        assert self._layout is not None
        value, (taken, first, moved), in_joint_sensors = found
        kinds, n_states = self._kinds.number, self._agents[0].mdp.n_states
        in_sensors = {}
        for (key, field), gradient in in_joint_sensors.items():
            entries = entries_of_sensor(self._sensors[key], field, states_of_pairs(n_states, kinds), n_states)
            in_sensors[key, field] = TableGradient(
                *(np.bincount(entries, part).astype(float) for part in gradient)
            )
        counts = zip(
            np.split(taken, kinds, axis=1),
            np.split(first, kinds),
            self._layout.move_counts(moved),
            strict=True,
        )
        of_kinds = [
            Expectations(value, Counts(np.ascontiguousarray(own), began, moves), {} if kind else in_sensors)
            for kind, (own, began, moves) in enumerate(counts)
        ]
        in_tables = self._switches.gradients(self._table(), self._layout.switch_counts(moved))
        began = first.reshape(kinds, -1).sum(axis=1)
        in_tables[self._kinds.learned_shares] = TableGradient.of_counts(
            self._kinds.shares(self._tables), began
        )
        return _Expected(of_kinds, in_tables)


class SwitchingLikelihood(TrackLikelihood):
    def __init__(
        self,
        task: Task,
        kind: int,
        filled: Callable[[TableValues], Task],
        planner: Planner,
        e_step: EStep,
        full_hessian: bool,
        chain: SharedChain,
    ) -> None:
        super().__init__(task, kind, filled, planner, e_step, full_hessian)
        self._chain = chain

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        super().set_reward(reward, tables)
        self._chain.set_agent(self._kind, self._agent, self._sensors, tables)

    def log_likelihoods(self) -> Logs:
        return self._chain.log_likelihoods(bool(self._learned_sensors))

    def gradient(self, membership: Floats | None) -> Gradient:
        found = super().gradient(None)
        if self._kind:
            return found
        return found._replace(
            in_tables={**found.in_tables, **self._chain.expected(self._learned_sensors).in_tables}
        )

    def release(self) -> None:
        super().release()
        self._chain.release()

    def _expect(self, moves: bool, membership: Floats | None) -> Expectations:
        own = self._chain.expected(self._learned_sensors).of_kinds[self._kind]
        return own if moves else own._replace(counts=own.counts._replace(moved=NO_VECTOR))
