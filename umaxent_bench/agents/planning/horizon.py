"""Planning with a deadline: one backward pass."""

import numpy as np

from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats

from ..kernels.chain_planning import Slots, plan_in_slots, pull_back_in_slots
from ..kernels.hessian import hessian
from ..kernels.planning import Plan, back_up, reward_gradient, visit
from ..model.mdp import MDP
from .contract import Planner, empty_plan

_MANY_STATES = 1000


class HorizonPlanner(Planner):
    _moves_before: Rows | None = None
    _slots: Slots | None = None

    @staticmethod
    def empty_plan(mdp: MDP) -> Plan:
        return empty_plan(mdp)

    def occupancy(self) -> Floats:
        visits = np.empty(self.latest.policy.shape[:2])
        visit(self._onward, self.mdp.start_vector, self._until_the_end(), 1.0, visits)
        return visits[..., None] * self.latest.policy

    def _solve(self, reward: Floats) -> Plan:
        mdp = self.mdp
        plan = self.latest if hasattr(self, "latest") else self.empty_plan(mdp)
        if len(plan.outcomes) == 1 and plan.outcomes.base is not mdp.transition_rows.values:
            plan = plan._replace(outcomes=mdp.transition_rows.values[None])
        if self._repays_slots(plan):
            self._slots = self._slots or mdp.pattern.slots(self._onward)
            plan_in_slots(self._slots, reward, mdp.discount, mdp.pattern.slot_scratch(), plan)
        else:
            self._slots = None
            back_up(self._onward, reward, mdp.discount, plan)
        self._moves_before = self._onward
        return plan

    def _repays_slots(self, plan: Plan) -> bool:
        """Laying a large map out in slots takes as long as a few plans, so it waits for a second one."""
        is_causal, is_large = len(plan.outcomes) == 1, self.mdp.n_states >= _MANY_STATES
        return is_causal and is_large and self._onward is self._moves_before and self.mdp.pattern.suits_slots

    def forget(self) -> None:
        super().forget()
        self._moves_before = self._slots = None

    def _pull_back(self, taken: Floats, in_moves: Floats) -> Floats:
        policy, _, values, _ = self.latest
        gradient = np.zeros(taken.shape[1:])
        if self._slots and not len(in_moves):
            scratch = self.mdp.pattern.slot_scratch()
            pull_back_in_slots(self._slots, self.mdp.discount, scratch, policy, taken, gradient)
        else:
            reward_gradient(self._onward, policy, values, taken, self.mdp.discount, in_moves, gradient)
        return gradient

    def _information(self, visits: Floats) -> Floats:
        mdp = self.mdp
        no_ridge = np.zeros(self.mdp.n_features)
        return hessian(
            self._onward, mdp.feature_table.rows, self._until_the_end(), visits, mdp.discount, 1.0, no_ridge
        )

    def _until_the_end(self) -> Plan:
        return (
            self.latest if self._stops is None else self.latest._replace(outcomes=self._onward.values[None])
        )
