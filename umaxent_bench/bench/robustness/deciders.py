"""Which of a scenario's values decide whether a claim holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench.kernels.types import Mask

_MOST = 2
_LEVEL = 0.05
_SHUFFLES = 2000
_LEAST_SHARE = 0.15  # Of the scenarios, on either side of a split.


class Split(NamedTuple):
    value: str
    inside: str  # In words, as "prior under 2".
    outside: str
    members: Mask  # (scenarios,) booleans


def deciders(values: pd.DataFrame, holds: Mask) -> list[Split]:
    """Return up to two splits of the scenarios. The claim holds more often inside each than outside.

    The first explains the most variance of `holds`, and the second the most of what is left. A split counts
    only if the best of all splits seldom does as well on shuffled verdicts.
    """
    rng = np.random.default_rng(0)
    splits = [split for split in _splits(values) if _LEAST_SHARE <= split.members.mean() <= 1 - _LEAST_SHARE]
    left = np.asarray(holds, float) - np.mean(holds)
    found: list[Split] = []
    while splits and len(found) < _MOST and np.abs(left).max() > 1e-9:
        sides = np.array([split.members for split in splits], float)
        sides = (sides - sides.mean(axis=1, keepdims=True)) / sides.std(axis=1, keepdims=True)
        strengths = sides @ left
        best = int(np.abs(strengths).argmax())
        by_luck = np.abs(sides @ rng.permuted(np.tile(left, (_SHUFFLES, 1)), axis=1).T).max(axis=0)
        if np.mean(by_luck >= abs(strengths[best]) - 1e-9) >= _LEVEL:
            break
        value, inside, outside, members = splits[best]
        found.append(splits[best] if strengths[best] > 0 else Split(value, outside, inside, ~members))
        left = left - sides[best] * strengths[best] / len(left)
        splits = [split for split in splits if split.value != value]
    return found


def _splits(values: pd.DataFrame) -> Iterator[Split]:
    for name, column in values.items():
        if pd.api.types.is_numeric_dtype(column):
            for cut in sorted({float(f"{value:.2g}") for value in column}):
                yield Split(
                    name, f"{name} under {cut:g}", f"{name} {cut:g} or more", (column < cut).to_numpy()
                )
        else:
            for choice in sorted(column.unique()):
                others = sorted(set(column) - {choice})
                outside = others[0] if len(others) == 1 else "any other"
                yield Split(name, f"{name}: {choice}", f"{name}: {outside}", (column == choice).to_numpy())
