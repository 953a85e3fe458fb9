"""Mixtures: each unit of the data comes from one of several hidden kinds."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.probabilities import read_start
from umaxent_bench.kernels.mixing import LEAST_SHARE, add_log_shares, mix
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats

from .likelihood import Logs
from .switches import LearnedSwitches
from .unknown import WEIGHTS, LearnedTable, TableValues, Unknown, bound

EVERYONE = Rows(np.array([0, 1], np.uint64), np.zeros(1, np.uint32), np.ones(1))


class Kinds(NamedTuple):
    """The kinds share the terms. Unless they have `own_weights`, they differ only in their domains."""

    number: int = 1
    own_weights: bool = False
    learned_shares: LearnedTable | None = None
    learned_switches: LearnedSwitches | None = (
        None  # With these, the shares are those at a unit's first step.
    )

    def shares(self, tables: TableValues) -> Rows:
        return EVERYONE if self.learned_shares is None else tables[self.learned_shares]

    def weights(self, tables: TableValues, kind: int) -> Floats:
        every: Floats = tables[WEIGHTS]
        return every.reshape(self.number, -1)[kind] if self.own_weights else every


ONE_KIND: Kinds = Kinds()


def read_kinds(number: int | None, own_weights: bool = True) -> Kinds:
    number = arrays.whole_number("kinds", number)
    limits.check("kinds", number, limits.KINDS)
    even = Unknown(np.full(number, 1 / number), strength=0)
    return Kinds(number, own_weights, bound("shares", even, partial(read_start, number))[2])


def log_shares(shares: Floats) -> Floats:
    return np.log(np.maximum(shares, LEAST_SHARE))


def joint_logs(of_kinds: Sequence[Logs], shares: Floats) -> Logs:
    """Return the (kinds, units) logs of share times likelihood."""
    joint = np.array([logs.own for logs in of_kinds])
    add_log_shares(shares, joint)
    return Logs(joint, of_kinds[0].shared)


def mixed(joint: Floats) -> tuple[Floats, Floats]:
    """From the (kinds, units) logs of share times likelihood, return the log-likelihoods and memberships.

    An impossible unit is a member of no kind.
    """
    if len(joint) == 1:
        return joint[0], (joint > -np.inf).astype(float)
    logs, membership = np.empty(joint.shape[1]), np.empty(joint.shape)
    mix(np.ascontiguousarray(joint), logs, membership)
    return logs, membership
