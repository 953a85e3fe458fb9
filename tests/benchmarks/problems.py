"""Seeded problems for every timing, built with NumPy alone so that peers can share them."""

import numpy as np
from scipy import sparse

from tests.oracles import Model

MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
PLACES = np.column_stack(np.divmod(np.arange(12), 4))
SQUARED_DISTANCES = ((PLACES[:, None] - PLACES) ** 2).sum(axis=2)
MISSED = np.where(np.isin(np.arange(12), [2, 3, 6, 7]), 0.6, 0.1)[:, None]


def grid_moves(height, width):
    """Sparse (S * 4, S) transitions: a move works with chance 0.9, or has another's result."""
    rows, columns = np.divmod(np.arange(height * width), width)
    results = np.column_stack(
        [
            np.clip(rows + down, 0, height - 1) * width + np.clip(columns + right, 0, width - 1)
            for down, right in MOVES
        ]
    )
    chances = np.tile(np.where(np.eye(4), 0.9, 0.1 / 3), (len(rows), 1)).ravel()
    places = np.arange(4 * len(rows)).repeat(4), results.repeat(4, axis=0).ravel()
    return sparse.csr_array((chances, places), shape=(4 * len(rows), len(rows)))


def blur(sigma):
    """The small world's channel: pings that blur and go missing."""
    named = np.exp(-SQUARED_DISTANCES / (2 * sigma**2))
    return np.hstack([(1 - MISSED) * named / named.sum(axis=1, keepdims=True), MISSED])


def small_truth(seed):
    """One goal; and in every problem but the first, a small reward in each state."""
    return np.eye(12)[11] + (seed > 0) * np.random.default_rng(seed).normal(0, 0.3, 12)


def small_world(n, horizon=10, seed=0):
    """Twelve states, and n sampled trajectories."""
    channel = blur(0.6)
    indicators = np.eye(12)[:, None].repeat(4, axis=1)
    model = Model(
        grid_moves(3, 4).toarray().reshape(12, 4, 12), np.full(12, 1 / 12), indicators, channel, horizon
    )
    states, actions, pings = model.sample(small_truth(seed), n, np.random.default_rng(seed))
    return model, *map(np.ascontiguousarray, (states, actions, pings))


def program(n, seed=0):
    """Features, counts and channel of a program with 20 elements, 8 features and 20 symbols."""
    rng = np.random.default_rng(seed)
    features, channel = rng.random((20, 8)), rng.dirichlet(np.full(20, 0.3), 20)
    truth = np.exp(features @ rng.uniform(-3, 3, 8))
    return features, rng.multinomial(n, truth / truth.sum() @ channel).astype(float), channel


def large_world(side):
    """Transitions, start, four smooth features, and a channel that names a cell or a neighbour."""
    moves, size = grid_moves(side, side), side * side
    rows, columns = np.divmod(np.arange(size), side)
    features = np.column_stack([wave(place / 3) for wave in (np.sin, np.cos) for place in (rows, columns)])
    channel = 0.6 * sparse.eye_array(size) + 0.1 * (moves[::4] + moves[1::4] + moves[2::4] + moves[3::4])
    return moves, np.full(size, 1 / size), features, sparse.csr_array(channel)


def large_truth(seed):
    return np.array([0.1, -0.05, 0.02, 0.08]) + (seed > 0) * np.random.default_rng(seed).normal(0, 0.05, 4)


def cell_places(side):
    return np.column_stack(np.divmod(np.arange(side * side), side)).astype(float)


def with_a_jump(pings, side):
    """The first track waits in a corner, and is seen for three steps at the far edge."""
    pings, middle = pings.copy(), pings.shape[1] // 2
    pings[0], pings[0, middle - 1 : middle + 2] = 0, side * (side - 1) + side // 2
    return pings


def tangled_world(size, n_actions, n_features):
    """Transitions, start and features, where each action leads to three random states."""
    rng, pairs = np.random.default_rng(0), n_actions * size
    chances, targets = rng.dirichlet(np.ones(3), pairs).ravel(), rng.integers(size, size=3 * pairs)
    moves = sparse.csr_array((chances, (np.arange(pairs).repeat(3), targets)), shape=(pairs, size))
    return moves, np.full(size, 1 / size), rng.normal(size=(size, n_features))


def dense_blur(side, sigma=3.0):
    """A channel with no zeros: each cell can be reported as any other."""
    odds = np.exp(-((cell_places(side)[:, None] - cell_places(side)) ** 2).sum(axis=2) / (2 * sigma**2))
    return odds / odds.sum(axis=1, keepdims=True)


def sparse_passes(moves, start, reward, horizon):
    """The backward and forward pass with SciPy. Returns the policy and the visits at each step."""
    values, policy = np.zeros(len(start)), np.empty((horizon, 4, len(start)))
    by_action = moves[np.arange(moves.shape[0]).reshape(-1, 4).T.ravel()]  # Long rows reduce faster.
    for t in reversed(range(horizon)):
        q = reward + (by_action @ values).reshape(4, -1)
        peak = q.max(axis=0)
        weights = np.exp(q - peak)
        total = weights.sum(axis=0)
        policy[t], values = weights / total, peak + np.log(total)
    visits, arriving = [start], by_action.T.tocsr()
    for t in range(horizon - 1):
        visits.append(arriving @ (visits[-1] * policy[t]).ravel())
    return policy.transpose(0, 2, 1), np.array(visits)


def sample_large_world(moves, start, reward, channel, horizon, n):
    rng, policy = np.random.default_rng(0), sparse_passes(moves, start, reward, horizon)[0]

    def pick(matrix, rows):  # Row i of a stochastic matrix spans i to i + 1 of the running total.
        return matrix.indices[np.searchsorted(matrix.data.cumsum(), rows + rng.random(n))]

    state, pings = rng.choice(len(start), n, p=start), np.empty((n, horizon), int)
    for t in range(horizon):
        pings[:, t] = pick(channel, state)
        action = (rng.random((n, 1)) > policy[t, state].cumsum(axis=1)[:, :-1]).sum(axis=1)
        state = pick(moves, 4 * state + action)
    return pings
