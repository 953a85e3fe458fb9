"""Finding the coordinates in a frame, for nodes, links and fixes alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Array, Floats

from .projection import DEGREES

if TYPE_CHECKING:
    import pandas as pd
    import pyproj

_SPELLINGS = {"lon": ("lon", "longitude", "lng"), "lat": ("lat", "latitude")}


def column_named(frame: pd.DataFrame, name: str) -> Hashable | None:
    """Return the label of this column, in any letter case, or None."""
    if name in frame.columns:
        return name
    spellings = _SPELLINGS.get(name, (name,))
    return next((one for one in frame.columns.tolist() if str(one).strip().casefold() in spellings), None)


def shape_column(frame: pd.DataFrame) -> pd.Series | Hashable:
    """Return the label of a GeoDataFrame's active geometry, or of a plain frame's; or None."""
    if hasattr(type(frame), "active_geometry_name") and frame.active_geometry_name in frame.columns:
        return frame.active_geometry_name
    if (named := column_named(frame, "geometry")) is not None:
        return named
    return next((label for label, kind in frame.dtypes.items() if kind.name == "geometry"), None)


def crs_of(frame: pd.DataFrame) -> pyproj.CRS | str | None:
    """A plain frame may say it in its `attrs`."""
    column = shape_column(frame)
    own = None if column is None else getattr(frame[column].array, "crs", None)
    if own is not None and own.is_engineering:  # A GeoPackage's srs_id of -1: plain x and y.
        own = None
    return own or frame.attrs.get("crs")


def shapes_in(name: str, column: pd.Series) -> Array:
    """Return an array of Shapely's shapes, with None for a missing one. Text is read as WKT."""
    import pandas as pd
    import shapely

    shapes = np.array(column.to_numpy(object))
    shapes[pd.isna(shapes)] = None
    for row in np.flatnonzero(~shapely.is_valid_input(shapes)).tolist():
        given = shapes[row]
        try:
            if isinstance(given, str):
                shapes[row] = shapely.from_wkt(given) if given.strip() else None
            else:
                points = np.asarray(given.coords, float)
                shapes[row] = shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0])
        except (AttributeError, TypeError, ValueError, IndexError, shapely.errors.ShapelyError):
            raise ValueError(
                f"{name}: the geometry of {column.index.tolist()[row]!r} is {given!r:.60}, which is not a "
                "shape, or one in WKT"
            ) from None
    return shapes


def points_in(
    name: str, frame: pd.DataFrame, prefers_degrees: bool
) -> tuple[Floats, pyproj.CRS | str | None]:
    """Return the (rows, 2) coordinates, NaN where missing, and their reference system if the frame says it.

    A geometry comes first, since `to_crs` leaves the old coordinates in x and y.
    """
    shapes = shape_column(frame)
    crs = crs_of(frame)
    metres, degrees = ([column_named(frame, axis) for axis in pair] for pair in (("x", "y"), ("lon", "lat")))
    has_metres = None not in metres
    has_degrees = None not in degrees
    if shapes is not None and (crs is not None or not (has_metres or has_degrees)):
        return _coordinates_of(name, frame[shapes]), crs
    if has_degrees and (prefers_degrees or not has_metres or frame[metres[0]].equals(frame[degrees[0]])):
        return _numbers(name, frame, degrees), DEGREES
    if has_metres or frame.columns.tolist() == [0, 1]:
        return _numbers(name, frame, metres if has_metres else [0, 1]), crs
    raise ValueError(f"{name} needs the columns x and y, or lon and lat, or a geometry of points")


def _coordinates_of(name: str, column: pd.Series) -> Floats:
    import shapely

    shapes = shapes_in(name, column)
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    wrong = present & (shapely.get_type_id(shapes) != shapely.GeometryType.POINT)
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{name}: the geometry of {column.index.tolist()[row]!r} is a {shapes[row].geom_type}, not a "
            "point"
        )
    points = np.full((len(shapes), 2), np.nan)
    points[present] = shapely.get_coordinates(shapes)
    return points


def _numbers(name: str, frame: pd.DataFrame, columns: list[Hashable]) -> Floats:
    points = np.empty((len(frame), 2))
    for axis, column in enumerate(columns):
        try:
            points[:, axis] = frame[column].to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: the column {column!r} must hold numbers: {error}") from None
    return points
