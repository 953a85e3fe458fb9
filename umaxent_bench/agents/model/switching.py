"""Kinds that switch along a track, as one Markov chain over pairs of a kind and a state.

At each step the agent acts by the policy of its present kind, which plans as if it would last. It moves, and
on arrival draws its next kind from a table of switches, which may depend on the state that it has reached.
Ke and others (2025, "SWIRL") fit a like model to animals. Pair (k, s) has the number k * S + s.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.kernels.sparse import Rows, row_of_entry
from umaxent_bench.kernels.types import NO_MATRIX, Floats, Integers

from ..kernels.planning import Plan
from .copies import copied_sensor
from .mdp import MDP, changed
from .sensors import Sensors


class Switches(NamedTuple):
    usual: Floats  # (kinds, kinds), from the row's kind to the column's.
    by_state: Floats | None = (
        None  # (states, kinds, kinds), on arrival in each. With memory, each original one.
    )

    @property
    def table(self) -> Floats:
        """(states or 1, kinds, kinds)."""
        return self.usual[None] if self.by_state is None else self.by_state


class JointChain:
    """The pattern of the chain's moves. It holds while each kind's transitions keep their own."""

    def __init__(self, mdps: Sequence[MDP], n_tables: int) -> None:
        first, kinds = mdps[0], len(mdps)
        self._patterns = [mdp.pattern for mdp in mdps]
        self._sizes = [len(mdp.transition_rows.values) for mdp in mdps]
        limits.check(
            "the transitions' entries, times the kinds squared,", kinds * sum(self._sizes), limits.CELLS
        )
        cells = kinds * first.action_mask.size * (first.horizon or 1)
        limits.check("horizon * states * actions * kinds", cells, limits.CELLS)
        pairs = first.action_mask.size
        rows = np.concatenate(
            [kind * pairs + row_of_entry(mdp.transition_rows) for kind, mdp in enumerate(mdps)]
        )
        targets = np.concatenate([mdp.transition_rows.columns for mdp in mdps]).astype(np.int64)
        # Each entry of a kind's own transitions has a copy for each kind that may follow.
        following, entries = np.divmod(np.argsort(np.tile(rows, kinds), kind="stable"), len(rows))
        table = targets[entries] // first.copies if n_tables > 1 else 0
        self._entries: Integers = entries
        self._switches: Integers = (table * kinds + rows[entries] // pairs) * kinds + following
        self._shape = n_tables, kinds, kinds
        starts = np.searchsorted(rows[entries], np.arange(kinds * pairs + 1)).astype(np.uint64)
        columns = (following * first.n_states + targets[entries]).astype(np.uint32)
        ends = [np.zeros(mdp.n_states, bool) if mdp.ends is None else mdp.ends for mdp in mdps]
        self._template = changed(
            changed(first, n_states=kinds * first.n_states),
            transition_rows=Rows(starts, columns, np.ones(len(columns))),
            action_mask=np.concatenate([mdp.action_mask for mdp in mdps]),
            ends=np.concatenate(ends) if np.any(ends) else None,
            learned_tables={},
        )

    def suits(self, mdps: Sequence[MDP]) -> bool:
        return all(mdp.pattern is pattern for mdp, pattern in zip(mdps, self._patterns, strict=True))

    def joined(
        self, mdps: Sequence[MDP], plans: Sequence[Plan], shares: Floats, table: Floats
    ) -> tuple[MDP, Plan]:
        """Return the chain as an MDP and a plan for it. Its features mean nothing."""
        own = np.concatenate([mdp.transition_rows.values for mdp in mdps])
        moves = self._template.transition_rows._replace(
            values=own[self._entries] * table.ravel()[self._switches]
        )
        first = np.concatenate([share * mdp.start_vector for share, mdp in zip(shares, mdps, strict=True)])
        possible = np.flatnonzero(first)
        start = Rows(np.array([0, len(possible)], np.uint64), possible.astype(np.uint32), first[possible])
        policy = np.concatenate([plan.policy for plan in plans], axis=1)
        log_policy = np.concatenate([plan.log_policy for plan in plans], axis=1)
        mdp = changed(self._template, transition_rows=moves, start_rows=start)
        return mdp, Plan(policy, log_policy, NO_MATRIX, moves.values[None])

    def switch_counts(self, moved: Floats) -> Floats:
        """Add up counts of the chain's moves, by the entry of the table of switches that each used."""
        return (
            np.bincount(self._switches, moved, int(np.prod(self._shape))).reshape(self._shape).astype(float)
        )

    def move_counts(self, moved: Floats) -> list[Floats]:
        """Add up the same for each kind, by the entry of its own transitions."""
        counts = np.bincount(self._entries, moved, sum(self._sizes)).astype(float)
        return np.split(counts, np.cumsum(self._sizes)[:-1])


def states_of_pairs(n_states: int, kinds: int) -> Integers:
    return np.tile(np.arange(n_states), kinds)


def joint_sensors(sensors: Sensors, n_states: int, kinds: int) -> Sensors:
    return {
        key: copied_sensor(one, states_of_pairs(n_states, kinds), n_states) for key, one in sensors.items()
    }
