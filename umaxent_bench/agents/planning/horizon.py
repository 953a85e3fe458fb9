"""Planning with a deadline, by one backward pass of soft value iteration (Ziebart, 2010)."""

import numpy as np

from umaxent_bench.kernels.types import Floats

from ..kernels.hessian import hessian
from ..kernels.planning import Plan, back_up, reward_gradient, visit
from ..model.mdp import MDP
from .contract import Planner, empty_plan


class HorizonPlanner(Planner):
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
        back_up(self._onward, reward, mdp.discount, plan, _tilts(plan))
        return plan

    def _pull_back(self, taken: Floats, in_moves: Floats) -> Floats:
        policy, _, values, _ = self.latest
        gradient = np.zeros(taken.shape[1:])
        reward_gradient(self._onward, policy, values, taken, self.mdp.discount, in_moves, gradient)
        return gradient

    def _information(self, visits: Floats) -> Floats:
        mdp = self.mdp
        no_ridge = np.zeros(self.mdp.n_features)
        plan, features = self._until_the_end(), mdp.feature_table.rows
        return hessian(self._onward, features, plan, visits, mdp.discount, 1.0, no_ridge, _tilts(plan))

    def _until_the_end(self) -> Plan:
        return (
            self.latest if self._stops is None else self.latest._replace(outcomes=self._onward.values[None])
        )


def _tilts(plan: Plan) -> Floats | None:
    """Only a non-causal plan has outcomes of its own for each step."""
    return plan.outcomes if len(plan.outcomes) > 1 else None
