"""What a soft-optimal agent does, given its weights or its reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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


def planned(mdp: MDP, weights: Any, reward: Any = None) -> Planner:
    """Check a caller's arguments, and return a planner that holds their plan."""
    planner = planner_for(checked_mdp(mdp))
    if (weights is None) == (reward is None):
        raise ValueError("give either weights, or a table as reward=, and not both")
    if reward is None:
        features = mdp.feature_table
        planner.plan(mdp, linear_reward(features.rows, features.vector("weights", weights), mdp.action_mask))
    else:
        planner.plan(mdp, read_reward(mdp, reward) + mdp.action_mask)
    return planner


def planned_kinds(
    mdp: MDP | Sequence[MDP], weights: Any, reward: Any, switches: Any, shares: Any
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

    def of_each_kind(name: str, given: Any) -> list[Any]:
        if given is None or (is_listed and name == "weights"):
            return [given] * kinds
        if np.ndim(given) < 2 or len(given) != kinds:
            raise ValueError(f"{name} needs a first axis with each of the {kinds} kinds")
        return [row for _, row in given.iterrows()] if arrays.is_pandas(given) else list(given)

    own = zip(mdps, of_each_kind("weights", weights), of_each_kind("reward", reward), strict=True)
    plans = [planned(*arguments).latest for arguments in own]
    return mdps, *JointChain(mdps, len(table)).joined(mdps, plans, first, table)


def shown_policy(mdp: MDP, plan: Plan) -> Floats:
    """With no horizon, there is no axis of time."""
    return plan.policy.view() if mdp.horizon else plan.policy[0]


def soft_policy(mdp: MDP, weights: Any = None, *, reward: Any = None) -> Floats:
    """Return the maximum causal entropy policy: (T, S, A), or (S, A) with no horizon.

    Q_t = r + discount P V_{t+1},   V_t = logsumexp_a Q_t,   policy_t = exp(Q_t - V_t).

    The reward r comes from (K,) `weights`, or is given as an (S,) or (S, A) `reward`. In a terminal
    state there is no choice, and the policy is uniform.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=2)
    >>> ub.soft_policy(mdp, [2.0])[0, 1].round(2)  # Up, down, left and right, from the middle.
    array([0.1 , 0.1 , 0.1 , 0.71])
    """
    return shown_policy(mdp, planned(mdp, weights, reward).latest)


def occupancy(mdp: MDP, weights: Any = None, *, reward: Any = None) -> Floats:
    """Return the soft policy's expected visits to each step, state and action, (T, S, A).

    With no horizon it is (S, A): the expected visits until arrival or, with no terminal state, the
    shares of all time in the long run. A terminal state is counted once, on arrival. The arguments are
    those of `soft_policy`.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp(horizon=None, start="A", terminal="B")
    >>> ub.occupancy(mdp, reward=[-3, -3, 0]).sum(axis=1).round(2)
    array([1.18, 1.11, 1.  ])
    """
    return planned(mdp, weights, reward).occupancy()
