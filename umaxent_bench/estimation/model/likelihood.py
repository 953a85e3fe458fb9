"""The two things that a subject gives to a fit: the rows that a reward is over, and a likelihood of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core.inputs import Labels
from umaxent_bench.kernels.types import Array, Floats

from .table_gradient import TableGradient
from .unknown import TableValues


class Domain(Protocol):
    """Whatever has a reward: a program's elements, an MDP's states and actions, or a network's turns.

    A reward is an array with an entry for each.
    """

    @property
    def feature_names(self) -> Labels: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """The reward's."""

    @property
    def key(self) -> tuple[str, ...]:
        """The columns of labels that tell its entries apart."""

    def numbered(self, column: str) -> Sequence[Hashable] | None:
        """If this column's labels are positions, return what each stands for, such as a grid's cell.

        A `range` means that nothing more is known of them. None means that the labels are names.
        """

    def reward(self, weights: Floats) -> Floats:
        """Return the linear reward, in a new array. It is -inf for an entry that is ruled out."""

    def totals(self, mass: Floats) -> Floats:
        """Return the sum of the features, weighted by an array of the reward's shape."""

    def feature_values(self, columns: Sequence[int]) -> Floats:
        """Return these features along a last axis. The others are the reward's, or its first few."""

    def labels(self, name: str, by: str | ArrayLike) -> Array:
        """Return a flat array with each entry's label: `by` names a column, or is a user's own labels."""


class Logs(NamedTuple):
    """The units' log-likelihoods, in two parts that add up to them."""

    own: Floats
    shared: float | Floats = (
        0.0  # The same under any reward. It is kept apart since, if huge, it would swamp the rest.
    )

    @property
    def total(self) -> Floats:
        return np.asarray(self.own + self.shared)


class Gradient(NamedTuple):
    """Of the mean log-likelihood."""

    value: float
    in_reward: Floats
    in_tables: Mapping[Hashable, TableGradient] = {}  # Keyed as `TableValues`.
    barrier: float = 0.0  # A penalty that keeps the search feasible. Only `in_reward` includes it.


class Likelihood(ABC):
    """The likelihood of one task's data under one reward. It knows no terms, no priors and no kinds.

    The data are independent units, such as trajectories. In the mean, each counts for its sample weight over
    the total of all tasks. It may keep buffers, so only one thread may use it.
    """

    @abstractmethod
    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        """Move to this reward and these learned tables.

        Where the model does not exist, raise `OutOfRangeError`, and the search steps back. If a loop pays
        without bound, raise `DivergenceError` with its gradient in the reward.
        """

    @abstractmethod
    def log_likelihoods(self) -> Logs:
        """Return each unit's, which is -inf for an impossible one."""

    @abstractmethod
    def gradient(self, membership: Floats | None) -> Gradient:
        """In a mixture, each unit counts only for its `membership` of this kind."""

    @abstractmethod
    def curvature(self) -> Floats:
        """Return roughly minus the second derivative in each entry of the reward, at the last gradient."""

    def weight_curvature(self) -> Floats | None:
        """Return the same for the linear weights, as a matrix or its diagonal. It only speeds the search."""
        return None

    def hold_membership(self) -> None:
        """If it is a mixture itself, keep each unit shared out as the next evaluation shares it."""
        return

    def release(self) -> None:
        """Free what the next `set_reward` can make again."""
        return
