"""What the planners with no deadline share. Their policy is the same at every step."""

import numpy as np

from umaxent_bench.kernels.sparse import multiply, multiply_left, row_of_entry
from umaxent_bench.kernels.types import Floats

from ..kernels.planning import Plan
from .chains import Chain
from .contract import Planner, empty_plan

MOST_NEWTON_STEPS = 1000
_ROUGH = 1e-3  # The information only preconditions a search, so this relative error does no harm.


class StationaryPlanner(Planner):
    """A plan's two rows of values are V after one backup, and V before it."""

    _warm_start: Floats | None = None

    def _plan_to_improve(self) -> Plan:
        plan = empty_plan(self.mdp)
        if self._warm_start is not None:
            plan.values[1] = self._warm_start
        return plan

    def _chain(self, plan: Plan, discount: float | None = None) -> Chain:
        discount = self.mdp.discount if discount is None else discount
        return Chain(self.mdp.pattern, self._onward, plan.policy[0], discount, self._stops)

    def _values(self) -> Floats:
        return np.asarray(self.latest.values[1])

    def _pull_back(self, taken: Floats, in_moves: Floats) -> Floats:
        moves, discount = self._onward, self.mdp.discount
        surplus = taken[0].sum(axis=1) - discount * multiply_left(taken.ravel(), moves, self.mdp.n_states)
        demand = self._chain(self.latest).solve(surplus, transposed=True)
        gradient: Floats = taken[0] - demand[:, None] * self.latest.policy[0]
        if len(in_moves):
            ahead = moves.values * self._values()[moves.columns]
            in_moves += discount * gradient.ravel()[row_of_entry(moves)] * ahead
        return gradient

    def _information(self, visits: Floats) -> Floats:
        mdp = self.mdp
        policy = self.latest.policy[0]
        chain = self._chain(self.latest)
        features = mdp.feature_table.dense(mdp.n_actions, mdp.n_states)
        expected = np.einsum("sa,sak->ks", policy, features)
        if self._stops is None:  # A constant changes no choice, and would cost digits.
            expected -= expected.mean(axis=1, keepdims=True)
        tolerance = _ROUGH * (1 - mdp.discount)
        totals = [chain.solve(feature.copy(), tolerance=tolerance) for feature in expected]
        ahead = np.array([multiply(self._onward, total) for total in totals])
        q = features + mdp.discount * ahead.T.reshape(features.shape)
        advantages = q - np.einsum("sa,sak->sk", policy, q)[:, None]
        scores = (advantages * np.sqrt(visits[0][:, None] * policy)[..., None]).reshape(-1, mdp.n_features)
        return np.asarray(scores.T @ scores)
