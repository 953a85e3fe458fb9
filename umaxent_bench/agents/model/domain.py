"""An MDP's states and actions, as the domain of a reward."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Sized
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Labels
from umaxent_bench.core.labels import read_labels
from umaxent_bench.kernels.types import Array, Floats

from ..kernels.matching import linear_reward
from .mdp import MDP


class StatesAndActions(NamedTuple):
    mdp: MDP
    feature_names: Labels  # Those of all the tasks, of which this one may name none.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mdp.action_mask.shape

    @property
    def key(self) -> tuple[str, ...]:
        return ("state", "action") if self.mdp.copies == 1 else ("state", "last_action", "action")

    def numbered(self, column: str) -> Sequence[Hashable] | None:
        mdp = self.mdp
        if column not in ("state", "action"):
            return None
        if mdp.cells is None:
            return range(mdp.n_original_states if column == "state" else mdp.n_actions)
        # Every grid numbers its moves alike, however many it has.
        return list(map(tuple, mdp.cells.tolist())) if column == "state" else list(range(mdp.n_actions))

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

    def labels(self, name: str, by: str | ArrayLike) -> Array:
        n_states, n_actions = self.shape
        if isinstance(by, str):
            if by not in self.key:
                advice = "; see with_memory" if by == "last_action" else ""
                columns = " and ".join(map(repr, self.key))
                raise ValueError(f"{name} names the column {by!r}, but this MDP has only {columns}{advice}")
            states, memories, actions = np.indices((self.mdp.n_original_states, self.mdp.copies, n_actions))
            return np.asarray({"state": states, "last_action": memories - 1, "action": actions}[by].ravel())
        if (
            isinstance(by, Sized) and len(by) == self.mdp.n_original_states
        ):  # With memory, labels may be by the original state.
            n_states = self.mdp.n_original_states
        if arrays.is_pandas(by) and by.ndim == 2:
            by = arrays.aligned(name, by, range(n_states), "states")
            by = arrays.aligned(name, by, range(n_actions), "actions", axis=1).to_numpy()
        elif isinstance(by, list) and all(isinstance(row, list) for row in by):
            by = np.array(by, object)
        if getattr(by, "shape", None) == (n_states, n_actions):
            table = read_labels(name, np.ravel(by), range(np.size(by)), "pairs of a state and an action")
        else:
            table = read_labels(name, by, range(n_states), "states").repeat(n_actions)
        return table.reshape(n_states, -1).repeat(self.shape[0] // n_states, axis=0).ravel()
