"""Tables of links, with their lines, for GIS tools."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np

from umaxent_bench.kernels.types import Integers

from .geometry import Geometry
from .projection import DEGREES, transformed

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd


def geopandas() -> ModuleType:
    try:
        import geopandas
    except ImportError:
        raise ValueError("this needs GeoPandas; install it with: pip install geopandas") from None
    return cast(ModuleType, geopandas)


def with_lines(table: pd.DataFrame, geometry: Geometry, links: Integers) -> gpd.GeoDataFrame:
    """Give each row its link's line, in degrees if its place on Earth is known, as GeoJSON requires."""
    import shapely

    projection = geometry.projection
    points = geometry.points
    if projection is not None:
        points = transformed(points, projection.plane, DEGREES)
    lines = shapely.linestrings(
        points, indices=np.arange(len(geometry.lengths)).repeat(np.diff(geometry.starts))
    )
    table = table.reset_index(drop=True).rename(columns=str)
    # No GIS format has a type for OSMnx's ids, which are tuples.
    table = table.assign(**{name: table[name].map(_plain) for name in table if table[name].dtype == object})
    return geopandas().GeoDataFrame(table, geometry=lines[links], crs=projection and DEGREES)


def _plain(cell: object) -> object:
    return str(cell) if isinstance(cell, (tuple, list)) else cell


def as_a_file(table: pd.DataFrame, name: Path, geometry: Geometry) -> bytes:
    """Return a GeoDataFrame in the format that this name says. A GeoPackage has the network's coordinates."""
    suffix = name.suffix.casefold()
    if suffix == ".gpkg" and geometry.projection is not None:
        table = table.to_crs(geometry.projection.source)
    # GDAL reads a meaning into some characters of a file's name, and GeoPackages reserve some names of
    # layers.
    is_plain = re.fullmatch(r"(?!gpkg|sqlite_|rtree_)\w[\w -]*", name.stem, re.IGNORECASE)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"draft{suffix}")
        table.to_file(draft, layer=name.stem if is_plain else "links")
        return draft.read_bytes()
