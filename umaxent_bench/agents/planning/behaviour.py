"""What a soft-optimal agent does, given its weights or its reward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.probabilities import Layout, distributions
from umaxent_bench.kernels.sparse import compress
from umaxent_bench.kernels.types import Floats

from ..kernels.matching import linear_reward
from ..kernels.planning import Plan
from ..model.mdp import MDP, checked_mdp, read_reward
from ..model.population import read_kinds_mdps
from ..model.switching import JointChain
from .catalogue import planner_for
from .contract import Planner


def planned(mdp: MDP, weights: ArrayLike | None, reward: ArrayLike | None = None) -> Planner:
    """Check a caller's arguments, and return a planner that holds their plan."""
    planner = planner_for(checked_mdp(mdp))
    if (weights is None) == (reward is None):
        raise ValueError("give either weights, or a table as reward=, and not both")
    if weights is not None:
        features = mdp.feature_table
        planner.plan(mdp, linear_reward(features.rows, features.vector("weights", weights), mdp.action_mask))
    elif reward is not None:
        planner.plan(mdp, read_reward(mdp, reward) + mdp.action_mask)
    return planner


def planned_kinds(
    mdp: MDP | Sequence[MDP],
    weights: ArrayLike | None,
    reward: ArrayLike | None,
    switches: ArrayLike | None,
    shares: ArrayLike | None,
) -> tuple[Sequence[MDP], MDP, Plan]:
    """Check a caller's kinds. Return each one's MDP, and the chain of all as an MDP with its plan."""
    if switches is None:
        switches = np.eye(len(arrays.floats("shares", shares, {1: "(kinds,)"})))
    table = arrays.floats("switches", switches, {2: "(kinds, kinds)", 3: "(S, kinds, kinds)"})
    kinds = table.shape[-1]
    is_listed = isinstance(mdp, Sequence)
    mdps = read_kinds_mdps(mdp) if isinstance(mdp, Sequence) else [checked_mdp(mdp)] * kinds
    shape = (mdps[0].n_original_states, len(mdps), len(mdps))[-table.ndim :]
    if table.shape != shape:
        raise ValueError(f"switches must have shape {shape}, not {table.shape}")
    rows = distributions(compress(table.reshape(-1, kinds)), lambda row: f"switches: row {row % kinds}")
    table = Layout((table.size // kinds**2, kinds, kinds)).present(rows)
    first = arrays.vector(
        "shares", np.full(kinds, 1 / kinds) if shares is None else shares, range(kinds), "kinds"
    )
    first = Layout((kinds,)).present(distributions(compress(first[None]), lambda _: "shares"))

    def of_each_kind(name: str, given: ArrayLike | None) -> list[ArrayLike | None]:
        if given is None or (is_listed and name == "weights"):
            return [given] * kinds
        if np.ndim(given) < 2 or np.shape(given)[0] != kinds:
            raise ValueError(f"{name} needs a first axis with each of the {kinds} kinds")
        return [row for _, row in given.iterrows()] if arrays.is_pandas(given) else list(np.asarray(given))

    own = zip(mdps, of_each_kind("weights", weights), of_each_kind("reward", reward), strict=True)
    plans = [planned(*arguments).latest for arguments in own]
    return mdps, *JointChain(mdps, len(table)).joined(mdps, plans, first, table)


def shown_policy(mdp: MDP, plan: Plan) -> Floats:
    """With no horizon, there is no axis of time."""
    return plan.policy.view() if mdp.horizon else plan.policy[0]


def soft_policy(mdp: MDP, weights: ArrayLike | None = None, *, reward: ArrayLike | None = None) -> Floats:
    """Return the maximum causal entropy policy, which prefers better actions but does not always take them.

    An action's probability is `exp(Q - V)`, where `Q` is the reward plus the discounted mean of the next
    `V`, and `V` is the log of the sum of `exp(Q)`. In a terminal state there is no choice, and the policy
    is uniform.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    weights : (K,) array
        One for each feature.
    reward : (S,) or (S, A) array
        In place of the weights.

    Returns
    -------
    (T, S, A) array
        The probability of each action. With no horizon it is (S, A).

    References
    ----------
    Ziebart, Bagnell and Dey (2010). Modeling Interaction via the Principle of Maximum Causal Entropy.
    ICML.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=2)
    >>> ub.soft_policy(mdp, [2.0])[0, 1].round(2)  # Up, down, left and right, from the middle.
    array([0.1 , 0.1 , 0.1 , 0.71])
    """
    return shown_policy(mdp, planned(mdp, weights, reward).latest)


def occupancy(mdp: MDP, weights: ArrayLike | None = None, *, reward: ArrayLike | None = None) -> Floats:
    """Return the soft policy's expected visits to each step, state and action.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    weights : (K,) array
        One for each feature.
    reward : (S,) or (S, A) array
        In place of the weights.

    Returns
    -------
    (T, S, A) array
        With no horizon it is (S, A): the expected visits until arrival or, with no terminal state, the shares
        of all time in the long run. A terminal state is counted once, on arrival.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp(horizon=None, start="A", terminal="B")
    >>> ub.occupancy(mdp, reward=[-3, -3, 0]).sum(axis=1).round(2)
    array([1.18, 1.11, 1.  ])
    """
    return planned(mdp, weights, reward).occupancy()
