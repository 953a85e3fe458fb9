"""The likelihood of one task's tracks, as a function of an agent's reward and the learned tables.

Under a soft-optimal policy the states are a hidden Markov chain. The E-step gives their posterior counts, and
one pass back through the planner turns those into the exact gradient. docs/maths.md derives it.
"""

from collections.abc import Callable, Hashable

import numpy as np

from umaxent_bench.estimation.model.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.model.table_gradient import TableGradient
from umaxent_bench.estimation.model.unknown import TableValues
from umaxent_bench.kernels.types import Floats

from ..inference.expectation import EStep, Expectations, table_gradients
from ..inference.fused import FusedPass
from ..inference.sensor_gradients import Gradients
from ..inference.smoothing import Agent
from ..kernels.hessian import hessian
from ..kernels.matching import feature_variances
from ..model.mdp import MDP
from ..model.population import Task
from ..planning.contract import Planner, bare_plan

# Past this many weights, or this many multiply-adds, only an approximation of the Hessian's diagonal is
# built.
_HESSIAN_WEIGHTS, _HESSIAN_WORK, _DENSE_HESSIAN_WORK = 500, 5e7, 2e10


def affords_hessian(mdp: MDP) -> bool:
    """Sparse features overlap little, so the diagonal serves them. Dense ones are worth more work."""
    features = mdp.feature_table
    size = len(features.names)
    dense = len(features.rows.values) > 4 * len(features.rows.starts)
    work = (mdp.horizon or 10) * mdp.n_states * mdp.n_actions * size**2
    return size <= _HESSIAN_WEIGHTS and work <= (_DENSE_HESSIAN_WORK if dense else _HESSIAN_WORK)


class TrackLikelihood(Likelihood):
    """`task` has the stand-ins for what is learned, and `filled` gives it with plain tables.

    An evaluation uses the `fused` pass, if there is one, until that gives up. Otherwise it plans, and then
    runs the E-step.
    """

    def __init__(
        self,
        task: Task,
        kind: int,
        filled: Callable[[TableValues], Task],
        planner: Planner,
        e_step: EStep,
        full_hessian: bool,
        fused: FusedPass | None = None,
    ) -> None:
        self._task = task
        self._kind = kind
        self._filled = filled
        self._planner = planner
        self._e_step = e_step
        self._full_hessian = full_hessian
        self._fused = fused
        self._fused_in_use: FusedPass | None = None
        self._learned_of_mdp = task.mdps[kind].learned_tables
        self._learned_sensors = [key for key, sensor in task.sensors.items() if sensor.learned_tables]
        self._learns = bool(self._learned_of_mdp or self._learned_sensors)

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        mdps, self._sensors = self._filled(tables) if self._learns else self._task
        self._mdp, self._reward = mdps[self._kind], reward
        if self._fused and self._fused.plan(reward, self._sensors):
            self._fused_in_use = self._fused
        else:
            self._plan_in_full()

    def _plan_in_full(self) -> None:
        self._fused_in_use = None
        self._agent = Agent(self._mdp, self._planner.plan(self._mdp, self._reward))

    def log_likelihoods(self) -> Logs:
        if self._fused_in_use:
            if (logs := self._fused_in_use.log_likelihoods()) is not None:
                return Logs(logs)
            self._plan_in_full()
        return self._e_step.log_likelihoods(self._agent, self._sensors, bool(self._learned_sensors))

    def gradient(self, membership: Floats | None) -> Gradient:
        if self._fused_in_use:
            if found := self._fused_in_use.gradient(membership):
                value, in_reward, of_sensors = found
                return Gradient(value, in_reward, self._in_tables(None, of_sensors) if self._learns else {})
            self._plan_in_full()
        moves = "transition_rows" in self._learned_of_mdp
        value, self._counts, of_sensors = self._expect(moves, membership)
        if not value > -np.inf:
            return Gradient(value, np.zeros(self._mdp.action_mask.shape))
        in_reward, of_moves = table_gradients(self._planner, self._counts)
        return Gradient(value, in_reward, self._in_tables(of_moves, of_sensors) if self._learns else {})

    def curvature(self) -> Floats:
        if self._fused_in_use:
            return np.asarray(np.einsum("tsa,ts->sa", *self._fused_in_use.policy_and_visits()))
        return np.asarray(self._counts.taken.sum(axis=0))

    def weight_curvature(self) -> Floats:
        """Return the complete-data information: what the expected steps would say, if they were seen."""
        mdp = self._mdp
        features, no_ridge = mdp.feature_table.rows, np.zeros(mdp.n_features)
        if not self._full_hessian:
            return feature_variances(features, self.curvature(), no_ridge)
        if self._fused_in_use:
            policy, visits = self._fused_in_use.policy_and_visits()
            plan = bare_plan(mdp, policy)
            return hessian(mdp.transition_rows, features, plan, visits, mdp.discount, 1.0, no_ridge, None)
        return self._planner.information(self._counts.taken)

    def release(self) -> None:
        self._e_step.release()
        self._planner.forget()
        for name in ("_agent", "_counts", "_mdp", "_reward"):
            vars(self).pop(name, None)

    def _expect(self, moves: bool, membership: Floats | None) -> Expectations:
        return self._e_step.expect(self._agent, self._sensors, moves, self._learned_sensors, membership)

    def _in_tables(
        self, of_moves: TableGradient | None, of_sensors: Gradients
    ) -> dict[Hashable, TableGradient]:
        found = [(self._learned_of_mdp.get("transition_rows"), of_moves)]
        if learned_start := self._learned_of_mdp.get("start_rows"):
            first = self._agent.mdp.start_rows
            found.append((learned_start, TableGradient.of_counts(first, self._counts.first[first.columns])))
        for (key, field), gradient in of_sensors.items():
            found.append((self._task.sensors[key].learned_tables.get(field), gradient))
        total: dict[Hashable, TableGradient] = {}
        for table, own in found:
            if table and own:
                total[table] = own.plus(total.get(table))
        return total
