"""The Position Annotated BLE RSSI Dataset: walks past Bluetooth receivers."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.types import Floats

from . import files


class Walks(NamedTuple):
    receivers: Floats  # (D, 2)
    signals: list[Floats]  # For each walk, (steps, D) mean dBm; NaN where a receiver heard nothing.
    positions: list[Floats]  # (steps, 2), measured by camera, for scoring only
    files: list[Path]
    impossible: int  # Readings of 0 dBm or more, which were left out.


def read_walks(folder: Path, seconds: float) -> Walks:
    if folder.is_file():
        raise ValueError(f"{folder} is a file, but this suite needs the folder that holds cnf/ and trk/")
    devices = files.only(folder, "tetam.dev")
    paths = files.find(devices.parent.parent, "*_all_sensors.mbd")
    receivers = _receivers(devices)
    signals, positions, dropped = zip(*(_walk(path, list(receivers), seconds) for path in paths), strict=True)
    return Walks(
        np.array(list(receivers.values())), list(signals), list(positions), [devices, *paths], sum(dropped)
    )


def _receivers(path: Path) -> dict[str, Floats]:
    lines = dict(line.partition(":")[::2] for line in files.text_of(path).splitlines())
    try:
        return {
            name: np.array(entry[0], float).reshape(3)[:2]
            for name, entry in json.loads(lines["Dongles"]).items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(
            f"{path} is truncated, or lacks a line 'Dongles:' with each receiver's place"
        ) from None


def _walk(path: Path, receivers: list[str], seconds: float) -> tuple[Floats, Floats, int]:
    """A line is time, receiver, beacon, signal, x, y, and more."""
    lines = [
        (number, line.split(","))
        for number, line in enumerate(files.text_of(path).splitlines(), 1)
        if line.strip()
    ]
    table = np.empty((len(lines), 5))
    for row, (number, cells) in zip(table, lines, strict=True):
        try:
            row[:] = float(cells[0]), receivers.index(cells[1]), *map(float, cells[3:6])
        except (ValueError, IndexError):
            row[:] = np.nan
        if len(cells) != len(lines[0][1]) or not np.isfinite(row).all():
            raise ValueError(
                f"{path}, line {number} is truncated, or is not a time, a known receiver, a beacon, "
                "a signal, x and y"
            )
    steps = ((table[:, 0] - table[:, 0].min()) // seconds).astype(np.int64)
    if steps.max() > 100 * len(steps):
        raise ValueError(
            f"{path}: its {len(steps):,} readings span {steps.max():,} steps, so it is not one walk"
        )

    def means(groups: np.ndarray, values: Floats, count: int) -> Floats:
        sizes = np.bincount(groups, minlength=count)
        return np.asarray(np.bincount(groups, values, count) / np.where(sizes, sizes, np.nan))

    count = int(steps.max()) + 1
    possible = table[:, 2] < 0  # No receiver hears more than the beacon sends.
    cells = steps * len(receivers) + table[:, 1].astype(np.int64)
    signals = means(cells[possible], table[possible, 2], count * len(receivers)).reshape(count, -1)
    return (
        signals,
        np.column_stack([means(steps, table[:, k], count) for k in (3, 4)]),
        int(np.sum(~possible)),
    )
