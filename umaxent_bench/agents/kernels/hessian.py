"""The Hessian of feature matching, which is also what complete data would say of the weights.

It is the expected covariance of the features' action values under the soft policy, by one backward pass. That
is the Fisher information of the maximum causal entropy model (Ziebart, 2010).
"""

import numpy as np

from umaxent_bench.kernels.extensions.jit import inlined, kernel
from umaxent_bench.kernels.extensions.lanes import lanes_of, load, splat, store
from umaxent_bench.kernels.extensions.runs import ONES, RUN, add_run, load_run
from umaxent_bench.kernels.sparse import Rows, entries_of
from umaxent_bench.kernels.types import Floats

from .planning import Plan

WIDTH = 16  # A K-vector is cut into chunks of this size, and an array holds all its first chunks first.
_ONES = (1.0,) * WIDTH


@inlined
def _add_products(offsets: Floats, masses: Floats, count: np.int64, size: int, sums: Floats) -> None:
    """Add to the lower triangle of `sums` the first `count` terms of  mass * outer(offset, offset).

    A block of four rows and two runs just fits in the registers.
    """
    flat = offsets.reshape(offsets.size)
    a_chunk = len(masses) * WIDTH
    for k in range(0, size, 4):
        for j in range(0, k + 4, 2 * RUN):
            own = np.uint64(k // WIDTH * a_chunk + k % WIDTH)
            other = j // WIDTH * a_chunk + j % WIDTH
            left_0 = left_1 = left_2 = left_3 = splat(0.0, lanes_of(ONES))
            right_0 = right_1 = right_2 = right_3 = left_0
            for term in range(np.uint64(count)):
                left = masses[term] * load_run(flat, other)
                right = masses[term] * load_run(flat, other + RUN)
                entry = flat[own]
                left_0, right_0 = left_0 + entry * left, right_0 + entry * right
                entry = flat[own + np.uint64(1)]
                left_1, right_1 = left_1 + entry * left, right_1 + entry * right
                entry = flat[own + np.uint64(2)]
                left_2, right_2 = left_2 + entry * left, right_2 + entry * right
                entry = flat[own + np.uint64(3)]
                left_3, right_3 = left_3 + entry * left, right_3 + entry * right
                own += np.uint64(WIDTH)
                other += WIDTH
            corner, a_row = k * len(sums) + j, len(sums)
            add_run(sums, corner, left_0)
            add_run(sums, corner + RUN, right_0)
            add_run(sums, corner + a_row, left_1)
            add_run(sums, corner + a_row + RUN, right_1)
            add_run(sums, corner + 2 * a_row, left_2)
            add_run(sums, corner + 2 * a_row + RUN, right_2)
            add_run(sums, corner + 3 * a_row, left_3)
            add_run(sums, corner + 3 * a_row + RUN, right_3)


@kernel
def hessian(
    transitions: Rows,
    features: Rows,
    plan: Plan,
    visits: Floats,
    discount: float,
    decay: float,
    ridge: Floats,
    tilts: Floats | None,
) -> Floats:
    """Return  sum_t decay^t sum_s visits Cov_a(grad Q) + diag(ridge),  as a (K, K) array.

    `decay` is the discount for the dual's Hessian, and 1 for the Fisher information. Tilted outcomes respond
    to the weights too, so their covariance is over the action and its outcome together. With features of the
    state alone, that is over the next state. `tilts` is the plan's outcomes, or None, which spares Numba from
    compiling for tilted ones.
    """
    starts, successors, _ = transitions
    policy, outcomes = plan.policy, plan.outcomes
    horizon, n_states, n_actions = policy.shape
    size = len(ridge)
    zero = splat(0.0, lanes_of(_ONES))
    n_pairs = n_states * n_actions
    per_pair = len(features.starts) == n_pairs + 1
    n_rows = len(features.starts) - 1
    n_terms = len(successors) if len(outcomes) > 1 else n_pairs
    chunks = (size + WIDTH - 1) // WIDTH
    dense = np.zeros((chunks * n_rows, WIDTH))
    for row in range(n_rows):
        for j in entries_of(features.starts, row):
            k = features.columns[j]
            dense[k // WIDTH * n_rows + row, k % WIDTH] = features.values[j]
    later, now = np.zeros((chunks * n_states, WIDTH)), np.zeros((chunks * n_states, WIDTH))
    offsets = np.empty((chunks * n_terms, WIDTH))
    masses = np.empty(n_terms)
    term_of = np.empty(n_states, np.int64)  # Of each next state, plus 1.
    sums = np.zeros((chunks * WIDTH, chunks * WIDTH))
    count = 0
    for t in range(horizon - 1, -1, -1):
        acting, present = policy[t], visits[t]
        weight = decay**t
        probabilities = outcomes[min(t, len(outcomes) - 1)]
        for chunk in range(chunks):
            ahead, terms, rows = (
                later[chunk * n_states :],
                offsets[chunk * n_terms :],
                dense[chunk * n_rows :],
            )
            for s in range(n_states):
                term_of[s] = 0
            count = 0
            for s in range(n_states):
                first = count
                value = zero
                for a in range(n_actions):
                    pair = s * n_actions + a
                    q = own = load(rows, pair if per_pair else s, zero)
                    mass = weight * present[s] * acting[s, a]
                    for j in entries_of(starts, pair):
                        q = q + discount * probabilities[j] * load(ahead, successors[j], zero)
                    value = value + acting[s, a] * q
                    if tilts is None or len(tilts) == 1:
                        masses[np.uint64(count)] = mass
                        store(terms, count, q)
                        count += 1
                        continue
                    for j in entries_of(starts, pair):
                        target = successors[j]
                        if per_pair or term_of[target] <= first:
                            masses[np.uint64(count)] = 0.0
                            store(terms, count, own + load(ahead, target, zero))
                            term_of[target] = count = count + 1
                        masses[np.uint64(term_of[target] - 1)] += mass * probabilities[j]
                store(now, chunk * n_states + s, value)
                for term in range(first, count):
                    store(terms, term, load(terms, term, zero) - value)
        if t < horizon - 1 or per_pair:  # At the last step, every action has the same features of the state.
            # Without the cast, Numba would compile it once more for the literal 0.
            _add_products(offsets, masses, np.int64(count), size, sums)
        later, now = now, later
    result = np.empty((size, size))
    for k in range(size):
        for j in range(k + 1):
            result[k, j] = result[j, k] = sums[k, j]
        result[k, k] += ridge[k]
    return result
