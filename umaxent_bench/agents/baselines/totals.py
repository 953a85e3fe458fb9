"""Feature totals of policies and of decoded states, and the fit that matches them."""

from __future__ import annotations

import numpy as np

from umaxent_bench.core.inputs import PriorStd
from umaxent_bench.estimation.problem import MAX_ITER
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.kernels.sparse import row_of_entry
from umaxent_bench.kernels.types import Floats, Integers

from ..fitting.irl import IRLFit
from ..fitting.matching import totals_problem
from ..kernels.tracks import state_totals
from ..model.mdp import MDP, reward_from
from ..model.tracks import GAP
from ..planning.noncausal import NonCausalPlanner
from ..planning.policies import follow, greedy_policy, uniform_policy


def matched(
    mdp: MDP,
    target: Floats,
    n: int,
    prior_std: PriorStd,
    tol: float,
    causal: bool = True,
    first: Floats | None = None,
) -> IRLFit:
    """As `match_features`. `causal=False` is Ziebart's 2008 model, and `first` replaces the MDP's start."""
    return IRLFit(
        *search(
            totals_problem(
                mdp, target, n, prior_std, tol, MAX_ITER, None if causal else NonCausalPlanner, first
            )
        )
    )


def totals_of_visits(mdp: MDP, visits: Floats) -> Floats:
    return mdp.feature_table.totals(
        (mdp.discounts @ visits.reshape(len(visits), -1)).reshape(visits.shape[1:])
    )


def best_response(mdp: MDP, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the (T, S * A) visits and feature totals of the optimal policy, or else the uniform one."""
    policy = uniform_policy(mdp)[None] if weights is None else greedy_policy(mdp, reward_from(mdp, weights))
    visits, mass = follow(mdp, policy)
    of_pairs = visits.repeat(mdp.n_actions, axis=1) * policy.reshape(len(policy), -1)
    return of_pairs, mdp.feature_table.totals(mass)


def totals_of_states(mdp: MDP, states: Integers, actions: Integers | None) -> Floats | None:
    """Return the mean features of any steps that are not gaps, scaled up to a whole trajectory.

    An action that was not recorded is shared among those that could have led to the next state.
    """
    discounts = mdp.discounts
    mass, stretch = state_totals(states, discounts, mdp.n_states, mdp.n_actions)
    if stretch and len(mdp.feature_table.rows.starts) > mdp.n_states + 1:
        kept = states != GAP
        weights = np.broadcast_to(discounts[: states.shape[1]], states.shape)[kept]
        following = np.pad(states[:, 1:], [(0, 0), (0, 1)], constant_values=GAP)
        taken = np.full(states.shape, GAP) if actions is None else actions
        steps, which = np.unique(
            np.column_stack([states[kept], taken[kept], following[kept]]), axis=0, return_inverse=True
        )
        mass = np.zeros(mdp.action_mask.shape)
        np.add.at(
            mass,
            steps[:, 0],
            np.bincount(which.ravel(), weights)[:, None] * _action_shares(mdp, *steps.T),
        )
    return stretch * mdp.feature_table.totals(mass) if stretch else None


def _action_shares(mdp: MDP, states: Integers, taken: Integers, following: Integers) -> Floats:
    size = mdp.n_states
    actions = np.arange(mdp.n_actions)
    keys = row_of_entry(mdp.transition_rows) * size + mdp.transition_rows.columns
    wanted = (states[:, None] * len(actions) + actions) * size + following[:, None]
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    allowed = mdp.action_mask[states] == 0
    odds = mdp.transition_rows.values[places] * (
        (keys[places] == wanted) & (following != GAP)[:, None] & allowed
    )
    odds = np.where(odds.any(axis=1, keepdims=True), odds, allowed)
    odds = np.where((taken != GAP)[:, None], actions == taken[:, None], odds)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
