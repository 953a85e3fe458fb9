"""The paper's terrain: a map with a tower, and the tower's noisy pings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench import grid
from umaxent_bench.core import limits
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats

if TYPE_CHECKING:
    from scipy import sparse

Cell = tuple[int, int]
OPEN = "."
TOWER = "T"
MOUNTAIN = "^"
REAL_HOUSE = "1"
OTHER_HOUSE = "2"
_SHADOW_WIDTH = 0.5**0.5  # Half a cell's diagonal.


@dataclass(frozen=True)
class Terrain:
    """States are the cells other than mountains, in row-major order."""

    rows: tuple[str, ...]
    missed: tuple[float, ...]  # For each state, the probability of no ping.

    @cached
    def cells(self) -> list[Cell]:
        return _cells(self.rows, lambda mark: mark != MOUNTAIN)

    def state(self, mark: str) -> int:
        return [self.rows[r][c] for r, c in self.cells].index(mark)

    def transitions(self, slip: float) -> sparse.csr_array:
        return grid(self.rows, walls=MOUNTAIN, slip=slip).transitions()

    def channel(self, sigma: float) -> Floats:
        """A ping names a nearby state, less accurately far from the tower. The last symbol is none."""
        named = np.exp(self._closeness / sigma**2)
        missed = np.array(self.missed)[:, None]
        return np.hstack([(1 - missed) * named / named.sum(axis=1, keepdims=True), missed])

    @cached
    def _closeness(self) -> Floats:
        places = np.array(self.cells, dtype=float)
        distance = np.linalg.norm(places - places[self.state(TOWER)], axis=1)
        blur = (1 + distance) / (1 + distance.mean())
        return np.asarray(-((places[:, None] - places) ** 2).sum(axis=2) / (2 * blur[:, None] ** 2))


def random_rows(rng: np.random.Generator, height: int, width: int) -> tuple[str, ...]:
    """One mountain cannot cut a grid of two or more rows and columns in two."""
    marks = [TOWER, MOUNTAIN, REAL_HOUSE, OTHER_HOUSE] + [OPEN] * int(height * width - 4)
    return tuple("".join(row) for row in rng.permutation(marks).reshape(height, width))


def _cells(rows: Sequence[str], wanted: Callable[[str], bool]) -> list[Cell]:
    return [(r, c) for r, row in enumerate(rows) for c, mark in enumerate(row) if wanted(mark)]


def parse_map(lines: Sequence[str]) -> tuple[str, ...]:
    """Return the rows of a map without their spaces, or say what is wrong with it."""
    rows = tuple("".join(line.upper().split()) for line in lines if line.strip())
    marks = "".join(rows)
    limits.check("the number of cells", len(marks), limits.MAP_CELLS)
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} has {len(row)} cells, but row 1 has {len(rows[0])}")
        if unknown := set(row) - {OPEN, TOWER, MOUNTAIN, REAL_HOUSE, OTHER_HOUSE}:
            mark = min(unknown)
            raise ValueError(
                f"row {number} has {mark!r}; use . (open), T (tower), ^ (mountain), 1 and 2 (safe houses)"
            )
    for mark in (TOWER, REAL_HOUSE, OTHER_HOUSE):
        if marks.count(mark) != 1:
            raise ValueError(f"there must be exactly one {mark!r}, not {marks.count(mark)}")
    return rows


def shadowed(rows: tuple[str, ...], in_view: float, in_shadow: float) -> Terrain:
    """A cell is in shadow if the line from the tower to it passes close to a mountain."""
    (tower,) = _cells(rows, TOWER.__eq__)
    mountains = np.array(_cells(rows, MOUNTAIN.__eq__), dtype=float).reshape(-1, 2) - tower

    def hidden(cell: Cell) -> bool:
        sight = np.subtract(cell, tower)
        along = mountains @ sight / max(sight @ sight, 1)
        aside = np.linalg.norm(mountains - along[:, None] * sight, axis=1)
        return bool(np.any((along > 0) & (along < 1) & (aside < _SHADOW_WIDTH - 1e-9)))

    return Terrain(
        rows, tuple(in_shadow if hidden(cell) else in_view for cell in _cells(rows, MOUNTAIN.__ne__))
    )
