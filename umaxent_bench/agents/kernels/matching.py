"""Feature matching: the convex dual of maximum causal entropy IRL.

Its gradient is the soft policy's feature totals less the target (Ziebart, Bagnell and Dey, 2010).
"""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import Curvature, dot

from .hessian import hessian
from .planning import Plan, back_up, visit


class Matching(NamedTuple):
    """Minimises  start . V_0 - weights . target + ridge . weights^2 / 2."""

    transitions: Rows
    features: Rows  # A row for each state, or for each state and action.
    action_mask: Floats  # (S, A): -inf for an unavailable action, or else 0
    start: Floats
    target: Floats
    discount: float
    ridge: Floats
    full_hessian: bool
    steadiness: Floats  # A Hessian is kept until some weight has moved by 1 / steadiness. Empty for never.
    kept: Floats  # (K + 1, K): that Hessian, and the weights that it is at
    weights: Floats  # This and the next three are outputs, from where it was last evaluated.
    plan: Plan
    visits: Floats  # (T, S)
    totals: Floats  # (S, A)

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        return _evaluate(self, weights)

    def curvature(self) -> Curvature:
        if not self.full_hessian:
            return np.empty((0, 0)), feature_variances(self.features, self.totals, self.ridge)
        return _hessian(self), np.empty(0)

    def work(self) -> float:
        size = len(self.ridge) if self.full_hessian else 0
        return len(self.visits) * (5.0 * len(self.transitions.values) + self.totals.size * size * size / 8)


@kernel
def _evaluate(dual: Matching, weights: Floats) -> tuple[float, Floats]:
    n_states, n_actions = dual.totals.shape
    has_moved = len(weights) == 0
    for k in range(len(weights)):
        has_moved |= dual.weights[k] != weights[k]
        dual.weights[k] = weights[k]
    if has_moved:
        reward = linear_reward(dual.features, weights, dual.action_mask)
        back_up(dual.transitions, reward, dual.discount, dual.plan, dual.plan.outcomes)
    totals = visit(dual.transitions, dual.start, dual.plan, dual.discount, dual.visits)
    for s in range(n_states):
        for a in range(n_actions):
            dual.totals[s, a] = totals[s, a]
    value = dot(dual.start, dual.plan.values[0])
    for k in range(len(weights)):
        value += (dual.ridge[k] * weights[k] / 2 - dual.target[k]) * weights[k]
    return value, excess(dual.features, totals, dual.target, dual.ridge, weights)


@kernel
def _hessian(dual: Matching) -> Floats:
    size = len(dual.steadiness)
    is_near = size > 0
    for k in range(size):
        is_near &= abs(dual.weights[k] - dual.kept[size, k]) * dual.steadiness[k] < 1
    if is_near:
        return dual.kept[:size].copy()
    discount = dual.discount
    plan = dual.plan
    block = hessian(
        dual.transitions, dual.features, plan, dual.visits, discount, discount, dual.ridge, plan.outcomes
    )
    for k in range(size):
        dual.kept[size, k] = dual.weights[k]
        for j in range(size):
            dual.kept[k, j] = block[k, j]
    return block


@kernel
def excess(features: Rows, mass: Floats, target: Floats, ridge: Floats, weights: Floats) -> Floats:
    """Return the dual's gradient, given the (S, A) totals of its plan."""
    gradient = feature_totals(features, mass, len(weights))
    for k in range(len(weights)):
        gradient[k] += ridge[k] * weights[k] - target[k]
    return gradient


@kernel
def linear_reward(features: Rows, weights: Floats, base: Floats) -> Floats:
    """Return the (S, A) `base` plus  features @ weights."""
    starts, columns, values = features
    n_states, n_actions = base.shape
    per_state = len(starts) == n_states + 1
    reward = np.empty((n_states, n_actions))
    linear = 0.0
    for s in range(n_states):
        for a in range(n_actions):
            row = s if per_state else s * n_actions + a
            if a == 0 or not per_state:
                linear = 0.0
                for j in range(starts[row], starts[row + 1]):
                    linear += values[j] * weights[columns[j]]
            reward[s, a] = base[s, a] + linear
    return reward


@kernel
def feature_totals(features: Rows, mass: Floats, size: int) -> Floats:
    """Return the sum over states and actions of `mass` times the feature vector."""
    starts, columns, values = features
    n_states, n_actions = mass.shape
    per_state = len(starts) == n_states + 1
    totals = np.zeros(size)
    for s in range(n_states):
        own = 0.0
        for a in range(n_actions):
            own += mass[s, a]
            if a == n_actions - 1 or not per_state:
                for j in entries_of(starts, s if per_state else s * n_actions + a):
                    totals[columns[j]] += own * values[j]
                own = 0.0
    return totals


@kernel
def feature_variances(features: Rows, mass: Floats, ridge: Floats) -> Floats:
    """Return a diagonal stand-in for the Hessian that ignores the correlation between steps."""
    starts, columns, values = features
    squares = np.empty(len(values))
    whole = 1e-300
    size = len(ridge)
    for j in range(len(values)):
        squares[j] = values[j] * values[j]
    for s in range(mass.shape[0]):
        for a in range(mass.shape[1]):
            whole += mass[s, a]
    first = feature_totals(features, mass, size)
    second = feature_totals(Rows(starts, columns, squares), mass, size)
    variances = np.empty(size)
    for k in range(size):
        variances[k] = second[k] - first[k] * first[k] / whole + ridge[k]
    return variances
