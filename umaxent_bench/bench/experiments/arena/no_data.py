"""The control that knows how a world is drawn, and ignores the data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from umaxent_bench.kernels.types import Floats

from ...methods.contract import Estimate, IRLProblem, sees_truth
from ...methods.rebuilt import FeatureRows
from ...worlds.world import World

_MOST_CELLS = 300_000  # Of features, over all the draws.
_NEIGHBOURS = 32


class MeanReward:
    """The mean reward, over these draws, of each row of features. A row never drawn takes its neighbours'."""

    def __init__(self, draws: Iterable[World]) -> None:
        features, rewards = list[Floats](), list[Floats]()
        for world in draws:
            for own in (world, *world.elsewhere):
                rows = FeatureRows(own.mdp).own
                reward = own.reward.reshape(len(rows), -1)
                if not features or (rows.shape[1], reward.shape[1]) == (
                    features[0].shape[1],
                    rewards[0].shape[1],
                ):
                    features.append(rows)
                    rewards.append(reward)
            if sum(rows.size for rows in features) > _MOST_CELLS:
                break
        self._points, which = np.unique(np.vstack(features), axis=0, return_inverse=True)
        totals = [np.bincount(which.ravel(), column) for column in np.vstack(rewards).T]
        self._means = np.column_stack(totals) / np.bincount(which.ravel())[:, None]

    def of(self, rows: Floats, n_actions: int) -> Floats:
        """Return the (S, A) reward, or 0 in a draw of another shape."""
        if rows.shape[1] != self._points.shape[1]:
            return np.zeros((len(rows) * self._means.shape[1] // n_actions, n_actions))
        distances = cdist(rows, self._points, "sqeuclidean")
        count = min(_NEIGHBOURS, len(self._points))
        near = self._means[np.argpartition(distances, count - 1, axis=1)[:, :count]].mean(axis=1)
        same = self._means[distances.argmin(axis=1)]
        return np.asarray(
            np.where(distances.min(axis=1, keepdims=True) == 0, same, near).reshape(-1, n_actions)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ControlProblem(IRLProblem):
    mean_reward: Callable[[], MeanReward]


@sees_truth
def no_data(problem: ControlProblem) -> Estimate:
    mean, rows = problem.mean_reward(), FeatureRows(problem.mdp)
    return Estimate(reward_of=lambda features: mean.of(rows.of(features), problem.mdp.n_actions))
