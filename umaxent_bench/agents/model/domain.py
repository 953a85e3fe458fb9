"""An MDP's states and actions, as the domain of a reward."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.labels import read_labels
from umaxent_bench.kernels.types import Floats

from ..kernels.matching import linear_reward
from .mdp import MDP


class StatesAndActions(NamedTuple):
    mdp: MDP
    feature_names: Sequence[Any]  # Those of all the tasks, of which this one may name none.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mdp.action_mask.shape

    @property
    def key(self) -> tuple[str, ...]:
        return "state", "action"

    def numbered(self, column: str) -> Sequence[Hashable] | None:
        if column not in self.key:
            return None
        numbers = range(self.shape[self.key.index(column)])
        if self.mdp.cells is None:
            return numbers
        # Every grid numbers its moves alike, however many it has.
        return list(map(tuple, self.mdp.cells.tolist())) if column == "state" else list(numbers)

    def reward(self, weights: Floats) -> Floats:
        return linear_reward(self.mdp.feature_table.rows, weights, self.mdp.action_mask)

    def totals(self, mass: Floats) -> Floats:
        return self.mdp.feature_table.totals(mass)

    def feature_values(self, columns: Sequence[int]) -> Floats:
        table = arrays.to_scipy(self.mdp.feature_table.rows, self.mdp.n_features)[:, columns]
        limits.check(
            "the rows of features times those of a Smooth", table.shape[0] * len(columns), limits.CELLS
        )
        values: Floats = table.toarray()
        return values if len(values) == self.mdp.n_states else values.reshape(*self.shape, -1)

    def labels(self, name: str, by: Any) -> Any:
        n_states, n_actions = self.shape
        if isinstance(by, str):
            if by not in self.key:
                raise ValueError(f"{name} names the column {by!r}, but an MDP has only 'state' and 'action'")
            return np.indices(self.shape)[self.key.index(by)].ravel()
        if arrays.is_pandas(by) and by.ndim == 2:
            by = arrays.aligned(name, by, range(n_states), "states")
            by = arrays.aligned(name, by, range(n_actions), "actions", axis=1).to_numpy()
        elif isinstance(by, list) and all(isinstance(row, list) for row in by):
            by = np.array(by, object)
        if getattr(by, "shape", None) == self.shape:
            return read_labels(name, by.ravel(), range(by.size), "pairs of a state and an action")
        return read_labels(name, by, range(n_states), "states").repeat(n_actions)
