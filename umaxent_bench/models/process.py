"""The one internal view of an MDP: its checked arrays, in the form that kernels take."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernels.band_smoothing import Bands, find_bands
from ..kernels.block_smoothing import Edges
from ..kernels.matching import linear_reward
from ..kernels.sparse import Rows, row_of_entry, same_pattern
from ..kernels.types import Floats, Integers
from .features import Features
from .probabilities import Layout
from .unknown import Filling, Slot


@dataclass(frozen=True, eq=False)
class Process:
    """Any layer may read these, and none may write to them. A learned table holds its guess."""

    n_states: int
    n_actions: int
    horizon: int | None
    discount: float
    transitions: Rows  # Row s * A + a.
    layout: Layout  # In which they were given.
    first: Rows  # The start, as one row.
    barrier: Floats  # (S, A), to add to a reward: -inf for an unavailable action, or else 0.
    features: Features
    slots: Mapping[str, Slot]  # The fields that are to be learned.

    @cached_property
    def start(self) -> Floats:
        start = np.zeros(self.n_states)
        start[self.first.columns] = self.first.values
        return start

    @cached_property
    def discounts(self) -> Floats:
        """The weight of each step up to the horizon."""
        return self.discount ** np.arange(float(self.horizon or 1))

    @cached_property
    def edges(self) -> Edges:
        sources = row_of_entry(self.transitions) // self.n_actions
        pairs, of_entry = np.unique(sources * self.n_states + self.transitions.columns, return_inverse=True)
        sources, targets = np.divmod(pairs, self.n_states)
        order = np.argsort(targets, kind="stable")
        states = np.arange(self.n_states + 1)
        return Edges(
            np.searchsorted(sources, states).astype(np.uint64),
            targets.astype(np.uint32),
            np.searchsorted(targets[order], states).astype(np.uint64),
            order.astype(np.uint32),
            sources[order].astype(np.uint32),
            of_entry.astype(np.uint32),
        )

    @cached_property
    def bands(self) -> tuple[Bands, Integers]:
        """The moves by their shift, and where among the bands each entry of the transitions lies."""
        shifts, margin, stride, places = find_bands(self.transitions, self.n_states)
        return Bands(shifts, margin, stride), places

    def reward(self, weights: Floats) -> Floats:
        """Return the (S, A) linear reward, which is finite even for an unavailable action."""
        return linear_reward(self.features.rows, weights, np.zeros(self.barrier.shape))

    def filled(self, tables: Filling) -> "Process":
        """Return a plain process, with these values for its learned tables."""
        if not self.slots:
            return self
        plain = copy.copy(self)
        vars(plain).update({field: tables[slot.given] for field, slot in self.slots.items()}, slots={})
        vars(plain).pop("start", None)
        if same_pattern(plain.transitions, self.transitions):
            vars(plain).update(edges=self.edges, bands=self.bands)
        else:
            vars(plain).pop("edges", None)
            vars(plain).pop("bands", None)
        return plain
