"""The shapes of a network's links, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..kernels.candidates import ROWS, Streets
from .projection import Projection, transformed

_CELL, _MOST_CELLS = 100.0, 10**7  # Of the spatial index: a side in metres, and how many the links may cross.
_SHORTEST = 1e-3  # Metres. A link whose ends coincide is given this length.
_LONGEST_STUB, _LEAST_KINK = 30.0, 0.05  # In metres and radians.


@dataclass(frozen=True, eq=False)
class Geometry:
    """Link `l` is the line through `points[starts[l]:starts[l + 1]]`, no two neighbours of which coincide."""

    starts: Integers
    points: Floats
    projection: Projection | None  # None if the reference system is not known.

    @classmethod
    def of_lines(cls, counts: Integers, points: Floats, projection: Projection | None) -> "Geometry":
        """Each line has `counts` points, of which any may repeat."""
        owners = np.arange(len(counts)).repeat(counts)
        moves = np.linalg.norm(np.diff(points, axis=0), axis=1) > _SHORTEST / 2
        kept = np.concatenate([[True], moves | (np.diff(owners) > 0)])
        points = points[kept]
        counts = np.bincount(owners[kept], minlength=len(counts))
        ends = counts.cumsum()
        lone = counts == 1
        points = np.insert(points, ends[lone], points[ends[lone] - 1] + [_SHORTEST, 0], axis=0)
        return cls(np.concatenate([[0], (counts + lone).cumsum()]), np.ascontiguousarray(points), projection)

    @cached
    def lengths(self) -> Floats:
        return np.asarray(np.add.reduceat(self._spans, self.starts[:-1]))

    @cached
    def opposites(self) -> Integers:
        """For each link, the one that runs back along the same line; or itself, if there is none."""
        first, last = self.points[self.starts[:-1]], self.points[self.starts[1:] - 1]
        forwards, backwards = (
            np.column_stack([*ends, self.lengths]) for ends in ((first, last), (last, first))
        )
        _, lines = np.unique(np.vstack([forwards, backwards]).round(1), axis=0, return_inverse=True)
        line_of, reversed_line_of = lines.reshape(2, -1)
        links = np.arange(len(first))
        link_along = np.full(lines.max() + 1, -1)
        link_along[line_of] = links
        found = link_along[reversed_line_of]
        return np.where((found >= 0) & (found[found] == links), found, links)

    @property
    def is_a_point(self) -> Mask:
        """Such a link has no heading. Rounded coordinates make many."""
        return self.lengths < 2 * _SHORTEST

    def lines(self) -> Sequence[Floats]:
        return np.split(self.points, self.starts[1:-1])

    def places_along(self, links: Integers, metres: Floats) -> Floats:
        """Return the points at these distances along these links, in the nodes' coordinates."""
        so_far = np.concatenate([[0], (self._spans + (self._spans == 0)).cumsum()[:-1]])  # Links lie 1 apart.
        wanted = so_far[self.starts[links]] + metres
        points = np.column_stack([np.interp(wanted, so_far, axis) for axis in self.points.T])
        return (
            points
            if self.projection is None
            else transformed(points, self.projection.plane, self.projection.source)
        )

    def angles(self, before: Integers, after: Integers) -> Floats:
        """Return the turn from each link to the next, in radians. Left is positive; straight back is π."""
        firsts, lasts = self._main_segments
        angles = _angles_between(self._steps[lasts[before]], self._steps[firsts[after]])
        is_a_point = self.is_a_point
        return np.where(
            is_a_point[before] | is_a_point[after], 0.0, np.where(angles < 1e-12 - np.pi, np.pi, angles)
        )

    def bends(self) -> Floats:
        """Return the radians that each link turns along its length, left or right."""
        firsts, lasts = self._main_segments
        so_far = self._kinks.cumsum()
        return np.asarray(so_far[lasts] - so_far[firsts])

    @cached
    def segments(self) -> tuple[Integers, Integers]:
        """The first point of each straight segment, and its link."""
        firsts = np.delete(np.arange(len(self.points)), self.starts[1:] - 1)
        return firsts, np.arange(len(self.starts) - 1).repeat(np.diff(self.starts) - 1)

    @cached
    def streets(self) -> Streets:
        """The lines with a spatial index, for kernels. A cell lists the links that have a mark in it."""
        firsts, owners = self.segments
        cell = max(_CELL, 2 * self.lengths.sum() / _MOST_CELLS)
        counts = np.ceil(self._spans[firsts] / (cell / 2)).astype(np.int64)
        segment = np.arange(len(firsts)).repeat(counts)
        shares = (np.arange(len(segment)) - (counts.cumsum() - counts)[segment] + 0.5) / counts[segment]
        marks = self.points[firsts[segment]] + shares[:, None] * self._steps[firsts[segment]]
        cells = np.floor(marks / cell).astype(np.int64) @ [ROWS, 1]
        order = np.argsort(cells, kind="stable")
        cells = cells[order]
        links = owners[segment[order]]
        distinct = np.concatenate([[True], (np.diff(cells) != 0) | (np.diff(links) != 0)])
        return Streets(
            self.starts, self.points, self._spans, self.lengths, cell, cells[distinct], links[distinct]
        )

    @cached
    def _steps(self) -> Floats:
        """From each point to the next of its link; 0 from its last."""
        steps = np.diff(self.points, axis=0, append=self.points[-1:])
        steps[self.starts[1:] - 1] = 0
        return steps

    @cached
    def _spans(self) -> Floats:
        return np.asarray(np.hypot(*self._steps.T))

    @cached
    def _kinks(self) -> Floats:
        """The radians turned at each point; 0 at a link's ends."""
        kinks = np.abs(_angles_between(np.roll(self._steps, 1, axis=0), self._steps))
        kinks[self.starts[:-1]] = kinks[self.starts[1:] - 1] = 0
        return kinks

    @cached
    def _main_segments(self) -> tuple[Integers, Integers]:
        """Each link's first and last segment, less any stub.

        A stub is a short, kinked end to a straight street. Merging the junctions of a dual carriageway draws
        one to their middle, and its heading is not the street's.
        """
        firsts = self.starts[:-1]
        lasts = self.starts[1:] - 2
        along = np.concatenate([[0], self._spans.cumsum()])
        bent = self._kinks.cumsum()

        def is_a_stub(segment: Integers, joint: Integers, inward: int) -> Integers:
            span = self._spans[segment]
            beyond = np.searchsorted(along, along[joint] + inward * 1.5 * span) - 1
            beside = joint - (inward < 0)
            beyond = np.clip(beyond, firsts, lasts)
            is_straight = np.abs(bent[beyond] - bent[beside]) < self._kinks[joint] / 3
            is_short = (span < _LONGEST_STUB) & (2.5 * span < self.lengths)
            return np.asarray(is_short & is_straight & (self._kinks[joint] > _LEAST_KINK), np.int64)

        return firsts + is_a_stub(firsts, firsts + 1, 1), lasts - is_a_stub(lasts, lasts, -1)


def _angles_between(arriving: Floats, leaving: Floats) -> Floats:
    left = arriving[:, 0] * leaving[:, 1] - arriving[:, 1] * leaving[:, 0]
    return np.asarray(np.arctan2(left, (arriving * leaving).sum(axis=1)))
