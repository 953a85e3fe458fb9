"""Inverse learning error: the true value that is lost by acting on a learned reward."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Floats

from ..kernels.planning import greedy
from ..model.mdp import MDP, checked_mdp, reward_from
from .chains import Chain
from .contract import collected_once, onward_rows
from .policies import TIE

_WARM_UP_SWEEPS = 26  # Of value iteration, after which one exact solve usually suffices.


class Regret:
    """Scores learned rewards against one true (S, A) reward, with no horizon."""

    def __init__(self, mdp: MDP, true_reward: Floats, discount: float) -> None:
        self._mdp = mdp
        self._discount = discount
        self._moves = mdp.transition_rows if mdp.ends is None else onward_rows(mdp, mdp.ends)
        q = self._optimal(true_reward)[0]
        self._losses = np.where(q > -np.inf, q.max(axis=1, keepdims=True) - q, 0.0)

    def errors(self, learned_reward: Floats) -> tuple[float, float]:
        """Return the error of following the learned policy for ever, and for one step only."""
        policy = self._optimal(learned_reward)[1]
        losses = (policy * self._losses).sum(axis=1)
        # V* - V^policy is the discounted sum of one-step losses, which avoids a cancellation.
        return float(np.abs(self._values(policy, losses)).sum()), float(losses.sum())

    def _values(self, policy: Floats, gains: Floats) -> Floats:
        return Chain(self._mdp.pattern, self._moves, policy, self._discount, self._mdp.ends).solve(gains)

    def _optimal(self, reward: Floats) -> tuple[Floats, Floats]:
        """Return Q* and the policy that mixes tied actions evenly, by policy iteration."""
        mdp, discount = self._mdp, self._discount
        allowed = reward + mdp.action_mask
        if mdp.ends is not None:
            allowed = collected_once(mdp, allowed, mdp.ends)
            reward = np.where(mdp.action_mask == 0, allowed, 0.0)

        def swept(values: Floats, tie: float = 0.0, sweeps: int = 1) -> tuple[Floats, Floats]:
            policy = np.empty((1, *allowed.shape))
            return greedy(self._moves, allowed, values, discount, tie, sweeps, policy), policy[0]

        policy = swept(np.zeros(mdp.n_states), sweeps=_WARM_UP_SWEEPS)[1]
        worth = -np.inf
        while True:
            values = self._values(policy, (policy * reward).sum(axis=1))
            improved = swept(values)[1]
            # Rounding can swap tied actions for ever, so a value that stops rising ends it too.
            if np.array_equal(improved, policy) or not values.sum() > worth:
                return swept(values, TIE)
            policy = improved
            worth = values.sum()


def inverse_learning_error(
    mdp: MDP, true_weights: ArrayLike, learned_weights: ArrayLike, *, discount: float = 0.95
) -> float:
    """Return the true value that is lost by acting on a learned reward.

    It is the sum over the states of the optimal value less that of the policy which is optimal for the
    learned reward. Both values use the true reward and no horizon. Tied actions are mixed evenly.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    true_weights : (K,) array
        Those of the true reward.
    learned_weights : (K,) array
        Those of the learned one.
    discount : float
        For both values.

    Returns
    -------
    float
        It is 0 if the learned reward leads to an optimal policy.

    References
    ----------
    Bogert, Gui and Doshi (2022). IRL with Partial Observations using the Principle of Uncertain Maximum
    Entropy. arXiv:2208.06988.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp({"a": "A", "b": "B"}, horizon=5)
    >>> ub.inverse_learning_error(mdp, [0, 1], [0, 3]), round(ub.inverse_learning_error(mdp, [0, 1], [1, 0]))
    (0.0, 56)
    """
    features = checked_mdp(mdp).feature_table
    discount = 0.0 if discount == 0 else arrays.positive_number("discount", discount)
    if discount >= 1:
        raise ValueError(
            f"discount is {discount}, but must be below 1: these values have no horizon, so they "
            "would be infinite"
        )
    truth = reward_from(mdp, features.vector("true_weights", true_weights))
    learned = reward_from(mdp, features.vector("learned_weights", learned_weights))
    return Regret(mdp, truth, discount).errors(learned)[0]
