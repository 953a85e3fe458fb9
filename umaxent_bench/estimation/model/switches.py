"""The parameters of a table of switches between kinds, which may differ from state to state.

The usual table is an `Unknown`. In each state, the log odds of each switch against staying then differ from
the usual ones by an offset with a Gaussian prior, so a state that the data say little of keeps the usual
table.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.probabilities import read_channel
from umaxent_bench.kernels.types import Floats, Integers, Mask

from .table_gradient import TableGradient
from .unknown import LearnedTable, TableValues, Unknown, bound

OFFSETS = "switch offsets"
# The prior on the shared table has this probability of staying, and counts as this many steps.
_STAYING, _IMAGINED_STEPS = 0.9, 2.0
OFFSET_STD = 1.5  # So a switch may well be twenty times as likely in one state as is usual.


class LearnedSwitches(NamedTuple):
    kinds: int
    usual: LearnedTable
    n_states: int  # The number of states that have offsets of their own, or 0 if one table serves all.

    @classmethod
    def of(cls, kinds: int, n_states: int) -> "LearnedSwitches":
        guess = np.where(np.eye(kinds), _STAYING, (1 - _STAYING) / (kinds - 1))
        read = partial(read_channel, "switches", range(kinds), "kinds", None)
        table = bound("switches", Unknown(guess, strength=_IMAGINED_STEPS), read)[2]
        assert table is not None
        return cls(kinds, table, n_states)

    def tables(self, values: TableValues) -> tuple[Floats, Floats | None]:
        """Return the usual (kinds, kinds) table, and any (states, kinds, kinds) one."""
        usual = values[self.usual].values.reshape(self.kinds, self.kinds)
        if not self.n_states:
            return usual, None
        offsets = self.spread_out(values[OFFSETS])
        odds = usual * np.exp(offsets - offsets.max(axis=2, keepdims=True))
        return usual, odds / odds.sum(axis=2, keepdims=True)

    def spread_out(self, offsets: Floats) -> Floats:
        """Return (states, kinds, kinds), with 0 for staying."""
        every = np.zeros((self.n_states, self.kinds, self.kinds))
        every[:, self._is_a_switch] = offsets.reshape(self.n_states, -1)
        return every

    def reordered(self, offsets: Floats, order: Integers) -> Floats:
        return np.asarray(self.spread_out(offsets)[:, order][:, :, order][:, self._is_a_switch].ravel())

    def gradients(self, table: Floats, counts: Floats) -> dict[Hashable, TableGradient]:
        """Both arrays are (states or 1, kinds, kinds). `counts` has the expected number of each switch."""
        expected = table * counts.sum(axis=2, keepdims=True)
        found: dict[Hashable, TableGradient] = {
            self.usual: TableGradient((counts - expected).sum(axis=0).ravel(), expected.sum(axis=0).ravel())
        }
        if self.n_states:
            parts = counts - expected, expected * (1 - table)
            found[OFFSETS] = TableGradient(*(part[:, self._is_a_switch].ravel() for part in parts))
        return found

    def offset_names(self) -> list[str]:
        pairs = np.argwhere(self._is_a_switch).tolist()
        return [f"{OFFSETS}[{state}, {old}, {new}]" for state in range(self.n_states) for old, new in pairs]

    @property
    def _is_a_switch(self) -> Mask:
        return ~np.eye(self.kinds, dtype=bool)
