"""Planning for ever, with a discount.

The soft Bellman equation is solved by Newton's method, which is policy iteration (Puterman and Brumelle,
1979; Rust, 1987). Its speed does not depend on how near the discount is to 1.
"""

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.kernels.types import Floats

from ..kernels.planning import Plan, back_up
from .chains import long_run_shares
from .stationary import MOST_NEWTON_STEPS, StationaryPlanner


class DiscountedPlanner(StationaryPlanner):
    """Keeps V less its mean.

    A constant does not affect the policy, and at 1 / (1 - discount) it costs digits.
    """

    def occupancy(self) -> Floats:
        shares = long_run_shares(self.mdp, self.latest.log_policy[0])
        return np.asarray(shares[:, None] * self.latest.policy[0])

    def _solve(self, reward: Floats) -> Plan:
        """Newton's method on  V = backup(V),  which is soft policy iteration."""
        plan = self._plan_to_improve()
        discount = self.mdp.discount
        backed_up, values = plan.values
        back_up(self._onward, reward, discount, plan, None)
        for _ in range(MOST_NEWTON_STEPS):
            gap = backed_up - values
            gap -= gap.sum() / len(gap)
            size = np.abs(gap).max() / (1 + np.abs(values).max())
            if size > 1e-15:
                # Newton's step leaves about the square of the gap, so it need be no closer than that.
                tolerance = min(max(size, 1e-16 / size), 0.1) * (1 - discount)
                values += self._chain(plan).solve(gap, tolerance=tolerance)
                values -= values.sum() / len(gap)
                back_up(self._onward, reward, discount, plan, None)
            if not size > 1e-10:  # Convergence is quadratic, so that last step reached rounding error.
                self._warm_start = values if np.isfinite(size) else None
                return plan
        raise OutOfRangeError(
            f"discount is {discount!r}, too near 1 for this MDP's values to be computed. If the trips end, "
            "list their end states in terminal=, and use discount=1"
        )

    def _values(self) -> Floats:
        backed_up, values = self.latest.values
        return np.asarray(values + (backed_up - values).mean() / (1 - self.mdp.discount))
