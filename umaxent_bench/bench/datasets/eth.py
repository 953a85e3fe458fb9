"""The ETH walking pedestrians: positions 0.4 s apart, and the scene's exits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats

from . import files

SECONDS_A_STEP = 0.4


class Scene(NamedTuple):
    tracks: list[Floats]  # (steps, 2) x and y, in metres
    exits: Floats  # (E, 2)
    files: list[Path]


def read_scene(path: Path) -> Scene:
    """Read obsmat.txt, whose columns begin frame, person, x, z, y, and destinations.txt beside it."""
    observed = files.only(path, "obsmat.txt") if path.is_dir() else path
    table = files.numbers(observed, 8, "an ETH obsmat.txt")
    exits = observed.with_name("destinations.txt")
    table = table[np.lexsort((table[:, 0], table[:, 1]))]
    strides = np.diff(table[:, 0])[np.diff(table[:, 1]) == 0]
    if not len(strides) or strides.min() <= 0 or np.any(table[:, :2] % 1):
        raise ValueError(
            f"{observed} is not an ETH obsmat.txt: it should have whole frames, once for each person"
        )
    # A person who is lost for a while starts a new track.
    ends = np.flatnonzero((np.diff(table[:, 1]) != 0) | (np.diff(table[:, 0]) > 1.5 * np.median(strides))) + 1
    return Scene(
        np.split(table[:, [2, 4]], ends), files.numbers(exits, 2, "a list of exits"), [observed, exits]
    )
