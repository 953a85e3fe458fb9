"""A distance between rewards that ignores shaping and scale: a STARC metric (Skalse and others, 2024).

Each reward loses its nearest potential shaping and constant, by least squares over the available pairs of a
state and an action, and what is left is scaled to length 1. The distance is half that between the two: 0 for
rewards that rank policies alike, about 0.71 for unrelated ones, and 1 for opposites.
"""

import numpy as np
from scipy import sparse

from umaxent_bench import MDP
from umaxent_bench.kernels.types import Floats

MOST_STATES = 5000  # Past this, the factors of a tangled MDP would take minutes.
_RIDGE, _ROUNDING = 1e-9, 1e-7


class DistanceFrom:
    def __init__(self, mdp: MDP, truth: Floats) -> None:
        from scipy.sparse.linalg import splu

        self._available = mdp.available.ravel()
        leaving = sparse.kron(sparse.eye_array(mdp.n_states), np.ones((mdp.n_actions, 1)))
        shapings = sparse.hstack(
            [mdp.discount * mdp.transitions - leaving, np.ones((mdp.action_mask.size, 1))]
        )
        self._shapings = sparse.csr_array(shapings)[self._available]
        self._transposed = self._shapings.T.tocsr()
        self._factors = splu(
            (self._transposed @ self._shapings + _RIDGE * sparse.eye_array(mdp.n_states + 1)).tocsc()
        )
        self._truth = self._standardised(truth)

    def to(self, reward: Floats) -> float:
        """A reward that is all shaping prefers nothing, and counts as unrelated."""
        own = self._standardised(reward)
        return float(np.linalg.norm(own - self._truth) / 2 if own.any() else 0.5**0.5)

    def _standardised(self, reward: Floats) -> Floats:
        left = given = reward.ravel()[self._available]
        for _ in range(2):  # The second pass removes what the ridge left.
            left = left - self._shapings @ self._factors.solve(self._transposed @ left)
        length = np.linalg.norm(left)
        return np.asarray(left / length if length > _ROUNDING * np.linalg.norm(given) else 0 * left)
