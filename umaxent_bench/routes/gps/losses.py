"""Telling a user what their trips lost."""

from typing import Any

from umaxent_bench.kernels.types import Integers

from ..trips import Listed
from .lattices import LEFT_OUT

_NOTABLE = 0.1  # A share of the fixes that is too large to leave out without a warning.
WHERE_TO_LOOK = ". See fit.left_out"


def left_out_frame(counts: Integers, ids: Any) -> Any:
    import pandas as pd

    frame = pd.DataFrame(counts, ids, LEFT_OUT, copy=True).astype({"unconnected": bool})
    return frame.rename_axis("trip") if frame.index.nlevels == 1 else frame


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
    return "; ".join(notes) + WHERE_TO_LOOK if notes else None
