"""Planning until a terminal state is reached, with no deadline.

This is a stochastic shortest path problem (Bertsekas and Tsitsiklis, 1991), solved by soft policy iteration.
If never arriving would pay without bound, the error carries a loop that shows it.
"""

import numpy as np

from umaxent_bench.core.arrays import DivergenceError, OutOfRangeError
from umaxent_bench.kernels.types import Floats, Mask

from ..kernels.planning import Plan, back_up
from ..model.mdp import MDP
from .chains import Chain
from .contract import onward_rows
from .stationary import MOST_NEWTON_STEPS, StationaryPlanner

_UNENDING_STEPS = 1e10  # An episode expected to last this long is taken never to end.
_DIVERGENT = (
    "never reaching a terminal state would pay without bound under this reward, since the agent also "
    "gains up to log(actions) a step from its freedom of choice. Give each step a larger cost, through a "
    "feature that is 1 in every state that is not terminal; or give a horizon, or a discount below 1"
)


class ArrivalPlanner(StationaryPlanner):
    """Policy iteration from a policy that is sure to arrive. Each step then arrives too, if V is finite."""

    def occupancy(self) -> Floats:
        mdp = self.mdp
        policy = self.latest.policy[0]
        stops = _ends_and_traps(mdp)
        chain = Chain(mdp.pattern, onward_rows(mdp, stops), policy, 1.0, stops)
        visits = chain.solve(mdp.start_vector, transposed=True)
        if not np.isfinite(visits).all() or visits[np.isinf(mdp.moves_to_an_end)].any():
            raise ValueError(
                "the agent may never reach a terminal state, so its expected visits are infinite. Give a "
                "horizon"
            )
        return np.asarray(visits[:, None] * policy)

    def refuse_lingering(self, reward: Floats) -> None:
        """Raise `DivergenceError` if the latest plan gains by putting off its arrival, even though it must
        arrive.
        """
        self._refuse_a_loop_that_pays(self.latest, _gains(self.latest, reward))

    def _stops_of(self, mdp: MDP) -> Mask | None:
        return _ends_and_traps(mdp) if mdp.discount == 1 else mdp.ends  # No such trap can be entered.

    def _solve(self, reward: Floats) -> Plan:
        plan = self._plan_to_improve()
        mdp = self.mdp
        if self._warm_start is not None or mdp.discount < 1:
            back_up(self._onward, reward, mdp.discount, plan, None)
            if self._improve(plan, reward):
                return plan
        for haste in (3.0, 0.0):  # Head for the nearest end; failing that, wander.
            plan.values[1] = -haste * np.nan_to_num(mdp.moves_to_an_end, posinf=0.0)
            back_up(self._onward, mdp.action_mask, mdp.discount, plan, None)
            if self._improve(plan, reward):
                return plan
        raise OutOfRangeError(
            "the terminal states are too hard to reach for values to be computed; give a horizon"
        )

    def _improve(self, plan: Plan, reward: Floats) -> bool:
        """Say whether the plan's policy led to the best one."""
        values = plan.values[1]
        discount = self.mdp.discount
        for _ in range(MOST_NEWTON_STEPS):
            gains = _gains(plan, reward)
            chain = self._chain(plan)
            if discount == 1 and not chain.solve(np.ones(len(values))).max() < _UNENDING_STEPS:
                self._refuse_a_loop_that_pays(plan, gains)
            better = chain.solve(gains)
            if not np.isfinite(better).all():
                return False
            change = np.abs(better - values).max()
            values[:] = better
            back_up(self._onward, reward, discount, plan, None)
            tolerance = 1e-11 * np.abs(values).max()
            if change <= 1e-7 + tolerance and np.abs(plan.values[0] - values).max() <= 1e-10 + tolerance:
                self._warm_start = values
                return True
        return False

    def _refuse_a_loop_that_pays(self, plan: Plan, gains: Floats) -> None:
        """Find what the policy gains a step until it arrives, most of which is where it lingers."""
        nearly_for_ever = self._chain(plan, discount=1 - 0.01 / _UNENDING_STEPS)
        shares = nearly_for_ever.solve(np.ones(len(gains)), transposed=True)
        shares[self._stops] = 0
        shares /= shares.sum() or 1.0
        if (gain := float(shares @ gains)) > -1e-7:
            raise DivergenceError(_DIVERGENT, gain, shares[:, None] * plan.policy[0])


def _gains(plan: Plan, reward: Floats) -> Floats:
    """Return each state's expected reward plus the entropy of its choice."""
    with np.errstate(invalid="ignore"):
        return np.asarray(
            np.sum(plan.policy[0] * (reward - plan.log_policy[0]), axis=1, where=plan.policy[0] > 0)
        )


def _ends_and_traps(mdp: MDP) -> Mask:
    return np.asarray((mdp.moves_to_an_end == 0) | np.isinf(mdp.moves_to_an_end))
