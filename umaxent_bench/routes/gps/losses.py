"""Telling a user what their trips lost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Floats, Integers

from ..trips import Faults, Listed
from .lattices import LEFT_OUT, Lattices

if TYPE_CHECKING:
    import pandas as pd

_NOTABLE = 0.1  # A share of the fixes that is too large to leave out without a warning.
# A map is refused if these shares of the trips break and of their gaps are not joined, given at least this
# many trips.
_MOST_BROKEN, _MOST_UNJOINED, _FEW_TRIPS = 0.5, 0.04, 3
_OF_EXACT_ROUTES = "off_map", "unconnected", "breaks"
WHERE_TO_LOOK = ". See fit.left_out"


def left_out_frame(
    counts: Integers, stray: Floats | None, ids: pd.Index | None, by_gps: bool
) -> pd.DataFrame:
    """`stray` has each trip's probability of being one, or is None in a model that has no strays."""
    import pandas as pd

    frame = pd.DataFrame(counts, ids, LEFT_OUT, copy=True).astype({"unconnected": bool})
    frame = frame[list(LEFT_OUT if by_gps else _OF_EXACT_ROUTES)].assign(
        stray=0.0 if stray is None else stray
    )
    return frame.rename_axis("trip") if frame.index.nlevels == 1 else frame


def counts_of_faults(faults: Faults) -> Integers:
    counts = np.zeros((len(faults.empty), len(LEFT_OUT)), np.int64)
    for column, own in zip(_OF_EXACT_ROUTES, (faults.unknown, faults.empty, faults.breaks), strict=True):
        counts[:, LEFT_OUT.index(column)] = own
    return counts


def refuse_a_broken_map(of_tasks: Sequence[Sequence[Lattices]]) -> None:
    """Each task has lattices for each kind. The small pieces between breaks would fit well, and mislead."""
    gaps = of_tasks[0][0].unjoined()[0]
    unjoined = np.min([lattices.unjoined()[1] for kinds in of_tasks for lattices in kinds], axis=0)
    broken, trips = np.count_nonzero(unjoined), np.count_nonzero(gaps)
    if broken > max(_MOST_BROKEN * trips, _FEW_TRIPS) and unjoined.sum() > _MOST_UNJOINED * gaps.sum():
        raise ValueError(
            f"city: the map breaks {broken:,} of the {trips:,} trips, since no road leads from one fix to "
            f"the next at {unjoined.sum():,} places. It may have one row for a two-way street, its one-way "
            "streets may point the wrong way, or its links may not meet"
        )


def in_words(counts: Integers) -> str:
    fixes, waiting, off_map, outliers, unconnected, repeated, breaks = counts.sum(axis=0).tolist()
    return (
        f"left out, of {fixes:,} fixes: {waiting:,} waiting, {repeated:,} repeated, {off_map:,} off the map, "
        f"{outliers:,} outliers; {breaks:,} breaks; and {unconnected:,} of {len(counts):,} trips, as "
        "unconnected"
    )


def worth_a_warning(counts: Integers, listed: Listed) -> str | None:
    fixes, waiting, off_map, outliers, unconnected, repeated, _ = counts.sum(axis=0).tolist()
    notes = []
    if unconnected:
        first = listed.id_of(int(counts[:, LEFT_OUT.index("unconnected")].argmax()))
        notes.append(
            f"{unconnected:,} of {len(counts):,} trips were left out, such as trip {first!r}: they have no "
            "two fixes that a road joins"
        )
    if off_map + outliers > _NOTABLE * (fixes - waiting - repeated):
        notes.append(f"of {fixes:,} fixes, {off_map:,} are off the map and {outliers:,} are outliers")
    return "; ".join(notes) or None
