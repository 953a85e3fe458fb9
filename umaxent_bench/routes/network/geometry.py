"""The shapes of a network's links, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers

_LONGEST_PIECE = 60.0  # Metres, in the spatial index.
_MOST_PIECES = 10**7
_SHORTEST = 1e-3  # Metres. A link whose ends coincide is given this length.
DEGREES = "EPSG:4326"


@dataclass(frozen=True, eq=False)
class Projection:
    """From the coordinates that the user has to metres on a plane that touches the network's middle."""

    source: str  # A coordinate reference system, as is the next.
    plane: str

    @classmethod
    def around(cls, source: Any, points: Floats) -> "Projection | None":
        """Return None for coordinates that are true metres already."""
        import pyproj

        crs = pyproj.CRS(source)
        middle = points[np.argsort(points[:, 0])[len(points) // 2]]  # A mean would fail across 180°.
        lon, lat = pyproj.Transformer.from_crs(crs, DEGREES, always_xy=True).transform(*middle)
        if not (np.isfinite(lon) and abs(lat) <= 90):
            raise ValueError(
                f"nodes: {middle.tolist()} is no place on Earth; longitude and latitude may be swapped"
            )
        plane = cls(crs.to_wkt(), f"+proj=sterea +lat_0={lat:.6f} +lon_0={lon:.6f} +ellps=WGS84 +units=m")
        if crs.is_projected:
            strides = plane.to_metres(middle + np.array([[0, 0], [100, 0], [0, 100]]))
            if np.allclose(np.linalg.norm(strides[1:] - strides[0], axis=1), 100, rtol=0.005):
                return None
        return plane

    def to_metres(self, points: Floats) -> Floats:
        return transformed(points, self.source, self.plane)


def transformed(points: Floats, source: Any, target: Any) -> Floats:
    """A point that cannot be transformed becomes infinite."""
    import pyproj

    return np.column_stack(
        pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*points.T.tolist())
    )


@dataclass(frozen=True, eq=False)
class Geometry:
    """Link `l` is the line through `points[starts[l]:starts[l + 1]]`, no two neighbours of which coincide."""

    starts: Integers
    points: Floats
    projection: Projection | None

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
        firsts, owners = self.pieces
        spans = np.linalg.norm(self.points[firsts + 1] - self.points[firsts], axis=1)
        return np.bincount(owners, spans).astype(float)

    @cached
    def circles(self) -> Floats:
        """(links, 3): an x, y and radius that enclose each."""
        low, high = (extreme.reduceat(self.points, self.starts[:-1]) for extreme in (np.minimum, np.maximum))
        return np.column_stack([(low + high) / 2, np.linalg.norm(high - low, axis=1) / 2])

    def lines(self) -> Sequence[Floats]:
        return np.split(self.points, self.starts[1:-1])

    def angles(self, before: Integers, after: Integers) -> Floats:
        """Return the turn from each link to the next, in radians.

        Left is positive, and straight back is π.
        """
        arriving = (self.points[self.starts[1:] - 1] - self.points[self.starts[1:] - 2])[before]
        leaving = (self.points[self.starts[:-1] + 1] - self.points[self.starts[:-1]])[after]
        left = arriving[:, 0] * leaving[:, 1] - arriving[:, 1] * leaving[:, 0]
        angles = np.arctan2(left, (arriving * leaving).sum(axis=1))
        is_a_point = self.lengths < 2 * _SHORTEST
        return np.where(
            is_a_point[before] | is_a_point[after], 0.0, np.where(angles < 1e-12 - np.pi, np.pi, angles)
        )

    def links_near(self, positions: Floats, radius: float) -> tuple[Integers, Integers]:
        """Return, in order, pairs of a position's number and a link. They include all within `radius`."""
        from scipy.spatial import KDTree

        tree, owners, reach = self._index
        found = KDTree(positions).sparse_distance_matrix(tree, radius + reach, output_type="ndarray")
        numbers, links = np.divmod(
            np.unique(found["i"] * len(self.lengths) + owners[found["j"]]), len(self.lengths)
        )
        return numbers, links

    @cached
    def pieces(self) -> tuple[Integers, Integers]:
        """The first point of each straight piece, and its link."""
        firsts = np.delete(np.arange(len(self.points)), self.starts[1:] - 1)
        return firsts, np.arange(len(self.starts) - 1).repeat(np.diff(self.starts) - 1)

    @cached
    def _index(self) -> tuple[Any, Integers, float]:
        """A tree of the middles of short pieces, the link of each, and how far they reach."""
        from scipy.spatial import KDTree

        firsts, owners = self.pieces
        longest = max(_LONGEST_PIECE, self.lengths.sum() / _MOST_PIECES)
        spans = self.points[firsts + 1] - self.points[firsts]
        counts = np.ceil(np.linalg.norm(spans, axis=1) / longest).astype(np.int64)
        piece = np.arange(len(firsts)).repeat(counts)
        shares = (np.arange(len(piece)) - (counts.cumsum() - counts)[piece] + 0.5) / counts[piece]
        return KDTree(self.points[firsts[piece]] + shares[:, None] * spans[piece]), owners[piece], longest / 2
