"""An agent that remembers its last action, as an ordinary MDP over pairs of a state and that action."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows, row_of_entry
from umaxent_bench.kernels.types import Integers

from .copies import copied_rows, copied_sensor, copied_stand_in
from .mdp import MDP, changed, checked_mdp
from .sensors import Channel, read_sensors


def with_memory(mdp: MDP, channel: Channel = None) -> tuple[MDP, Channel]:
    """Return the same problem for an agent that remembers its last action.

    Its reward can then depend on that action, as when an animal seldom turns back. `Effects` can name
    "last_action", which is -1 at the first step, and "state" still means the original state. The tracks, the
    features and their weights need no change.

    Parameters
    ----------
    mdp
        An MDP with S states and A actions.
    channel
        Its sensor, as for `fit_irl`. None means that the tracks are its states.

    Returns
    -------
    mdp : MDP
        It has S * (A + 1) states. State s after action a has the number s * (A + 1) + 1 + a, so the original
        state of any number is `number // (A + 1)`.
    sensor
        To pass as the `channel`. It gives the same readings as before.

    Examples
    --------
    These walkers mostly repeat their last move. Actions 2 and 3 go left and right.

    >>> mdp, sensor = ub.with_memory(ub.grid(".....").mdp(horizon=5))
    >>> tracks, moves = [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]] * 20, [[3] * 4, [2] * 4] * 20
    >>> habit = {"habit": ub.Effects("last_action", "action", prior_std=2)}
    >>> fit = ub.fit_irl(mdp, tracks, sensor, actions=moves, prior_std=1, terms=habit)
    >>> fit.terms["habit"].values.nlargest(2).sort_index().index.tolist()
    [(2, 2), (3, 3)]
    """
    if checked_mdp(mdp).copies > 1:
        raise ValueError("mdp remembers its last action already")
    n_states, n_actions = mdp.action_mask.shape
    copies = n_actions + 1
    size = n_states * copies
    limits.check("the number of states with memory", size, limits.STATES)
    limits.check(
        "horizon * states * actions, with memory,", (mdp.horizon or 1) * size * n_actions, limits.CELLS
    )
    limits.check(
        "the transitions' entries with memory", copies * len(mdp.transition_rows.values), limits.CELLS
    )
    originals = np.arange(size) // copies

    copy_moves, copy_start = partial(_moves, originals, n_actions), partial(_start, copies)
    layout = Layout((size, n_actions, size), sparse=True)
    copiers = {"transition_rows": (copy_moves, layout), "start_rows": (copy_start, Layout((size,)))}
    features = mdp.feature_table
    of_features = features.layout or Layout((n_states, n_states), sparse=True)
    remembering = changed(
        changed(mdp, n_states=size),
        copies=copies,
        transition_rows=copy_moves(mdp.transition_rows),
        transition_layout=layout,
        start_rows=copy_start(mdp.start_rows),
        action_mask=mdp.action_mask[originals],
        ends=None if mdp.ends is None else mdp.ends[originals],
        feature_table=replace(
            features,
            rows=copied_rows(originals, n_states, features.rows),
            layout=of_features._replace(shape=(size, *of_features.shape[1:])),
        ),
        learned_tables={
            name: copied_stand_in(one, *copiers[name]) for name, one in mdp.learned_tables.items()
        },
    )
    sensors = {
        key: copied_sensor(one, originals, n_states) for key, one in read_sensors(channel, mdp).items()
    }
    # One that is to be learned has no plain form, since the copies of its rows are tied.
    shown = {key: one if one.learned_tables else one.public() for key, one in sensors.items()}
    return remembering, shown if isinstance(channel, Mapping) else shown[None]


def _moves(originals: Integers, n_actions: int, moves: Rows) -> Rows:
    copies = n_actions + 1
    copied = copied_rows(originals, len(originals) // copies, moves)
    taken = row_of_entry(copied) % n_actions
    return copied._replace(columns=(copied.columns * copies + 1 + taken).astype(np.uint32))


def _start(copies: int, start: Rows) -> Rows:
    return start._replace(columns=start.columns * np.uint32(copies))
