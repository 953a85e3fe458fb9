"""Tables of links, with their lines, for GIS tools."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from umaxent_bench.kernels.types import Integers

from .geometry import Geometry
from .projection import DEGREES, transformed


def geopandas() -> Any:
    try:
        import geopandas
    except ImportError:
        raise ValueError("this needs GeoPandas; install it with: pip install geopandas") from None
    return geopandas


def with_lines(table: Any, geometry: Geometry, links: Integers) -> Any:
    """Give each row its link's line, in the coordinates that the network was given in."""
    import shapely

    projection = geometry.projection
    points = geometry.points
    if projection is not None:
        points = transformed(points, projection.plane, projection.source)
    lines = shapely.linestrings(
        points, indices=np.arange(len(geometry.lengths)).repeat(np.diff(geometry.starts))
    )
    table = table.reset_index(drop=True).rename(columns=str)
    # No GIS format has a type for OSMnx's ids, which are tuples.
    table = table.assign(**{name: table[name].map(_plain) for name in table if table[name].dtype == object})
    return geopandas().GeoDataFrame(table, geometry=lines[links], crs=projection and projection.source)


def _plain(cell: Any) -> Any:
    return str(cell) if isinstance(cell, (tuple, list)) else cell


def as_a_file(table: Any, name: str) -> bytes:
    """Return a GeoDataFrame in the format that this name says. GeoJSON is in degrees, if they are known."""
    if name.casefold().endswith(".geojson") and table.crs is not None:
        table = table.to_crs(DEGREES)
    with tempfile.TemporaryDirectory() as folder:
        table.to_file(Path(folder, name))
        return Path(folder, name).read_bytes()
