"""Inverse learning error: the true value that is lost by acting on a learned reward."""

from typing import Any

import numpy as np

from ..kernels.chains import greedy, sweep
from ..kernels.jit import Floats
from ..models import arrays
from ..models.mdp import MDP, require_mdp
from .planning import solve_chain

TIE = 1e-9
_WARM_UP_SWEEPS = 25  # Of value iteration, after which one exact solve usually suffices.


class Regret:
    """Scores learned rewards against one true (S, A) reward, with no horizon."""

    def __init__(self, mdp: MDP, true_reward: Floats, discount: float) -> None:
        self._mdp, self._reward, self._discount = mdp, true_reward, discount
        self._q = self._optimal(true_reward)[0]
        self._values = self._q.max(axis=1)

    def errors(self, learned_reward: Floats) -> tuple[float, float]:
        """Return the error of following the learned policy for ever, and for one step only."""
        policy = self._optimal(learned_reward)[1]
        losses = (policy * (self._values[:, None] - self._q)).sum(axis=1)
        # V* - V^policy is the discounted sum of one-step losses, which avoids a cancellation.
        return float(np.abs(solve_chain(self._mdp, policy, self._discount, losses)).sum()), float(
            losses.sum()
        )

    def _optimal(self, reward: Floats) -> tuple[Floats, Floats]:
        """Return Q* and the policy that mixes tied actions evenly, by policy iteration."""
        mdp, discount = self._mdp, self._discount
        values = sweep(mdp._transitions, reward, discount, _WARM_UP_SWEEPS)
        policy, worth = greedy(mdp._transitions, reward, values, discount, 0.0)[1], -np.inf
        while True:
            values = solve_chain(mdp, policy, discount, (policy * reward).sum(axis=1))
            improved = greedy(mdp._transitions, reward, values, discount, 0.0)[1]
            # Rounding can swap tied actions for ever, so a value that stops rising ends it too.
            if np.array_equal(improved, policy) or not values.sum() > worth:
                return greedy(mdp._transitions, reward, values, discount, TIE)
            policy, worth = improved, values.sum()


def inverse_learning_error(
    mdp: MDP, true_weights: Any, learned_weights: Any, *, discount: float = 0.95
) -> float:
    """Return  sum_s |V*(s) - V^π(s)|,  where π is optimal for the learned reward.

    Both values use the true reward, `discount` and no horizon. Tied actions are mixed evenly.
    """
    require_mdp(mdp)
    discount = arrays.positive_number("discount", discount)
    if discount >= 1:
        raise ValueError(
            f"discount is {discount}, but must be below 1: these values have no horizon, so they "
            "would be infinite"
        )
    truth = mdp._reward(mdp._per_feature("true_weights", true_weights))
    learned = mdp._reward(mdp._per_feature("learned_weights", learned_weights))
    return Regret(mdp, truth, discount).errors(learned)[0]
