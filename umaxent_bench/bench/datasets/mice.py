"""Tracks of mice in the maze, as a table with one row for each decision."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.tables import Names, read_table
from umaxent_bench.kernels.types import Integers

from ..worlds.maze import HOME, N_PLACES, NEXT_PLACE


class Decisions(NamedTuple):
    places: Integers  # (tracks, steps), as is the next.
    actions: Integers


def read_mice(path: Path) -> tuple[Decisions, Decisions]:
    """Return the training tracks and the held-out ones."""
    table = read_table(path, ["trajectory", "step", "state", "action", "held_out"])

    def numbered(column: str, count: int) -> Integers:
        return table.codes(column, Names(f"{column} values", map(str, range(count))))

    tracks = table.codes("trajectory", table.names("trajectories", "trajectory", "step"))
    lengths = np.bincount(tracks)
    if lengths.min() < lengths.max():
        table.fail(f"its tracks have from {lengths.min()} to {lengths.max()} steps; it may be truncated")
    steps = numbered("step", int(lengths[0]))
    table.refuse_repeats("trajectory and step", tracks, steps)
    order = np.lexsort((steps, tracks)).reshape(len(lengths), -1)
    places, actions = numbered("state", N_PLACES)[order], numbered("action", NEXT_PLACE.shape[1])[order]
    held_out = (table.numbers("held_out") != 0)[order]

    expected = np.insert(NEXT_PLACE[places, actions][:, :-1], 0, HOME, axis=1)
    in_file = np.argsort(order.ravel())
    table.refuse((places != expected).ravel()[in_file], "state", "which is not where the last action leads")
    table.refuse((held_out != held_out[:, :1]).ravel()[in_file], "held_out", "unlike the track's first step")
    scored = held_out[:, 0]
    if min(scored.sum(), (~scored).sum()) < 2:
        table.fail("held_out must mark at least two tracks, and leave at least two")
    return Decisions(places[~scored], actions[~scored]), Decisions(places[scored], actions[scored])
