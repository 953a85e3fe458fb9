"""Reading the links' shapes from their own geometry and from their nodes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Array, Floats, Integers

from .geometry import Geometry
from .places import crs_of, points_in, shape_column, shapes_in
from .projection import Projection, transformed

_LONGEST_IN_DEGREES = 0.1  # Most segments are shorter than this, in degrees, and longer in metres.
_FURTHEST_FROM_A_NODE = 500.0  # Metres, for the end of a link's geometry.


def read_geometry(
    links: pd.DataFrame, nodes: pd.DataFrame | None, ends: tuple[Array, Array] | None
) -> Geometry | None:
    """A link with no line of its own is straight. Return None if that needs nodes, and there are none."""
    counts, own_points = _own_lines(links)
    curved = counts > 1
    own_points = own_points[curved.repeat(counts)]
    counts = np.where(curved, counts, 2)
    lasts = counts.cumsum() - 1
    tips = np.column_stack([lasts - counts + 1, lasts])
    points = np.empty((counts.sum(), 2))
    crs = crs_of(links)
    at_nodes = None
    if nodes is not None and ends is not None:
        if nodes.index.has_duplicates:
            raise ValueError(f"nodes has the id {nodes.index[nodes.index.duplicated()].tolist()[0]!r} twice")
        places, nodes_crs = points_in("nodes", nodes, prefers_degrees=False)
        if crs is not None and nodes_crs is not None:
            own_points = transformed(own_points, crs, nodes_crs)
        crs = nodes_crs or crs
        at_nodes = places[_node_rows(nodes.index, ends, links.index)]
        _refuse_unplaced("nodes", at_nodes.reshape(-1, 2), np.arange(1, 2 * len(links), 2), links.index)
        points[tips[~curved]] = at_nodes[~curved]
    elif not curved.all():
        if curved.any():
            raise ValueError(
                f"links: {links.index.tolist()[curved.argmin()]!r} has no geometry, so nodes is needed"
            )
        return None
    points[curved.repeat(counts)] = own_points
    _refuse_unplaced("links", points, lasts, links.index)

    projection = None if crs is None else Projection.around(crs, points)
    if projection is None:
        typical = np.median(np.linalg.norm(points[tips[:, 0] + 1] - points[tips[:, 0]], axis=1))
        if np.all(np.abs(points) <= [360, 90]) and 0 < typical < _LONGEST_IN_DEGREES:
            raise ValueError(
                "nodes: x and y look like degrees, but must be in metres. Name the columns lon and lat, or "
                "pass a GeoDataFrame that has a crs"
            )
    else:
        points = projection.to_metres(points)
        if at_nodes is not None:
            at_nodes = projection.to_metres(at_nodes.reshape(-1, 2)).reshape(-1, 2, 2)
        if not np.isfinite(points).all():
            raise ValueError("nodes: some are no place on Earth; longitude and latitude may be swapped")
    if at_nodes is not None:
        _orient(points, tips, at_nodes, links.index)
    elif ends is not None:
        _refuse_lines_that_do_not_meet(points[tips], ends, links.index)
    return Geometry.of_lines(counts, points, projection)


def _own_lines(links: pd.DataFrame) -> tuple[Integers, Floats]:
    """Return the number of points in each link's geometry, and all of them."""
    if (column := shape_column(links)) is None:
        return np.zeros(len(links), np.int64), np.empty((0, 2))
    import shapely

    shapes = shapes_in("links", links[column])
    for directed in (True, False):  # Parts may come in any order, and some may be drawn backwards.
        in_parts = shapely.get_type_id(shapes) == shapely.GeometryType.MULTILINESTRING
        shapes[in_parts] = shapely.line_merge(shapes[in_parts], directed=directed)
    counts = shapely.get_num_coordinates(shapes).astype(np.int64)
    lines = [shapely.GeometryType.LINESTRING, shapely.GeometryType.LINEARRING]
    wrong = (counts > 1) & ~np.isin(shapely.get_type_id(shapes), lines)
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            f"links: the geometry of {links.index.tolist()[row]!r} is a {shapes[row].geom_type} that does "
            "not make one line"
        )
    return counts, shapely.get_coordinates(shapes)


def _refuse_unplaced(name: str, points: Floats, lasts: Integers, ids: pd.Index) -> None:
    unplaced = ~(np.abs(points) < 1e9).all(axis=1)
    if unplaced.any():
        link = ids.tolist()[np.searchsorted(lasts, unplaced.argmax())]
        raise ValueError(f"{name}: a coordinate at link {link!r} is missing, or is not finite")


def _node_rows(index: pd.Index, ends: tuple[Array, Array], ids: pd.Index) -> Integers:
    rows = np.column_stack([index.get_indexer(end) for end in ends])
    if rows.min() < 0:
        link, end = arrays.first_true(rows < 0)
        raise ValueError(
            f"nodes has no row for {ends[end][link : link + 1].tolist()[0]!r}, at which link "
            f"{ids.tolist()[link]!r} ends. It must be indexed by node id"
        )
    return rows


def _orient(points: Floats, tips: Integers, at_nodes: Floats, ids: pd.Index) -> None:
    """Reverse in place each line that was drawn from its target, as one direction of a street often is."""
    misses = [
        np.linalg.norm(points[tips] - nodes, axis=2).max(axis=1) for nodes in (at_nodes, at_nodes[:, ::-1])
    ]
    astray = np.minimum(*misses) > _FURTHEST_FROM_A_NODE
    if astray.any():
        raise ValueError(
            f"links: the geometry of {ids.tolist()[astray.argmax()]!r} ends far from its nodes. They must "
            "be in the same coordinates"
        )
    for first, last in tips[misses[1] < misses[0]]:
        points[first : last + 1] = points[first : last + 1][::-1].copy()


def _refuse_lines_that_do_not_meet(tips: Floats, ends: tuple[Array, Array], ids: pd.Index) -> None:
    """With no nodes, a line that is drawn backwards shows only in how it meets the others."""
    nodes = pd.factorize(np.column_stack(ends).ravel())[0]
    places = tips.reshape(-1, 2)[np.unique(nodes, return_index=True)[1]][nodes].reshape(-1, 2, 2)
    as_drawn, reversed_ = (np.linalg.norm(own - places, axis=2) for own in (tips, tips[:, ::-1]))
    backwards = (reversed_ < as_drawn / 10).any(axis=1) & (ends[0] != ends[1])
    if backwards.any():
        raise ValueError(
            f"links: the geometry of {ids.tolist()[backwards.argmax()]!r}, or of a link that meets it, is "
            "drawn from its target to its source. Give the nodes too, which show which way each runs"
        )
