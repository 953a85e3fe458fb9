"""From the coordinates that a user has to metres on a plane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Floats

if TYPE_CHECKING:
    import pyproj

DEGREES = "EPSG:4326"


@dataclass(frozen=True, eq=False)
class Projection:
    """Each is a coordinate reference system. The `plane` is in metres, with left on the left."""

    source: str
    plane: str

    @classmethod
    def around(cls, source: pyproj.CRS | str, points: Floats) -> Projection:
        """Keep the source if it will do, and otherwise use a plane that touches the middle of the points."""
        import pyproj

        try:
            crs = pyproj.CRS(source)
        except pyproj.exceptions.CRSError:
            raise ValueError(f"the crs {source!r} is not a known reference system") from None
        if crs.geodetic_crs is None:
            raise ValueError(f"the crs {crs.name!r} is not tied to the Earth; for plain x and y, give none")
        middle = points[np.argsort(points[:, 0])[len(points) // 2]]  # A mean would fail across 180°.
        lon, lat = transformed(middle[None], crs, DEGREES)[0]
        if not (np.isfinite(lon) and abs(lat) <= 90):
            raise ValueError(
                f"nodes: {middle.tolist()} is no place on Earth; longitude and latitude may be swapped"
            )
        own = crs.to_wkt()
        touching = cls(own, f"+proj=sterea +lat_0={lat:.6f} +lon_0={lon:.6f} +ellps=WGS84 +units=m")
        if crs.is_projected:
            corners = touching.to_metres(middle + np.array([[0, 0], [100, 0], [0, 100]]))
            strides = (corners[1:] - corners[0]) / 100
            if np.allclose(strides @ strides.T, np.eye(2), atol=0.01) and np.linalg.det(strides) > 0:
                return cls(own, own)
        return touching

    def to_metres(self, points: Floats, crs: pyproj.CRS | str | None = None) -> Floats:
        """The points are in the source's coordinates, unless they have a `crs` of their own."""
        points = points if crs is None else transformed(points, crs, self.source)  # Its datum may differ.
        return transformed(points, self.source, self.plane)


def transformed(points: Floats, source: pyproj.CRS | str, target: pyproj.CRS | str) -> Floats:
    """A point that cannot be transformed becomes infinite."""
    import pyproj

    if source == target or not len(points):
        return points
    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    return np.column_stack(transformer.transform(*points.T.tolist()))
