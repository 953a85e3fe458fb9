"""Making a network from data frames: plain ones, or those of OSMnx and GeoPandas."""

from typing import Any

import numpy as np
import pandas as pd

from umaxent_bench.core import arrays, limits
from umaxent_bench.kernels.types import Floats, Integers

from .geometry import DEGREES, Geometry, Projection, transformed
from .network import Network, as_id

_END_NAMES = (("source", "target"), ("u", "v"))
_LONGEST_IN_DEGREES = 0.1  # Most links are shorter than this, in degrees, and longer in metres.
_FURTHEST_FROM_A_NODE = 500.0  # Metres, for the end of a link's geometry.


def network(links: Any, nodes: Any = None, *, turns: Any = None) -> Network:
    """Make a street network, for `fit_routes`.

    Parameters
    ----------
    links
        A DataFrame indexed by link id, with a row for each direction. Its ends are `source` and `target`,
        or OSMnx's `u` and `v`, as columns or in the index. A `geometry` column of lines gives a link's
        shape, which is otherwise straight. Other columns are attributes.
    nodes
        A DataFrame indexed by node id, with `x` and `y` in metres, or `lon` and `lat`. A GeoDataFrame's `crs`
        says what its `x` and `y` are. It is needed for angles, GPS and plots.
    turns
        A DataFrame with the link ids `from` and `to`, and any attributes: the only moves allowed. By
        default a link leads to every link that leaves its target.

    Returns
    -------
    A network. Its `turns` has a row for each turn, from which to make features: `from`, `to`, `u_turn`,
    `angle` (radians, left is positive), and the columns of the link entered. Where the links have no
    `length`, it is measured in metres. `plot(values)` colours the links.

    Examples
    --------
    >>> import pandas as pd
    >>> nodes = pd.DataFrame({"x": [0, 100, 100], "y": [0, 0, 50]}, index=["a", "b", "c"])
    >>> links = pd.DataFrame({"source": ["a", "b", "b"], "target": ["b", "c", "a"]}, index=["ab", "bc", "ba"])
    >>> ub.network(links, nodes).turns[["from", "to", "u_turn", "angle", "length"]].round(2)
      from  to  u_turn  angle  length
    0   ab  bc   False   1.57    50.0
    1   ab  ba    True   3.14   100.0
    2   ba  ab    True   3.14   100.0
    """
    table = _frame("links", links)
    limits.check("the number of links", len(table), limits.LINKS)
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()].tolist()[0]
        raise ValueError(f"links has the id {twice!r} twice; give each direction an id of its own")
    ends = _ends(table)
    if ends is None and (turns is None or (nodes is not None and "geometry" not in table)):
        raise ValueError(
            "links needs its ends, as source and target or as u and v; or give the turns and no nodes"
        )
    geometry = _geometry(links, nodes, ends)
    attributes = table.drop(columns="geometry", errors="ignore")
    if geometry is not None and "length" not in attributes:
        attributes = attributes.assign(length=geometry.lengths)

    node_codes = None if ends is None else pd.factorize(np.concatenate(ends))[0].reshape(2, -1)
    if turns is None:
        assert node_codes is not None
        before, after = _every_turn(*node_codes)
        own = None
    else:
        before, after, own = _given_turns(_frame("turns", turns), table.index)
    ids = table.index.to_flat_index()
    columns = {"from": ids[before].to_numpy(), "to": ids[after].to_numpy()} | (own or {})
    if node_codes is not None:
        columns.setdefault("u_turn", node_codes[1, after] == node_codes[0, before])
    if geometry is not None:
        columns.setdefault("angle", geometry.angles(before, after))
    for name in attributes:
        columns[f"{name}_link" if name in columns else name] = attributes[name].array.take(after)
    index = turns.index if turns is not None and turns.index.is_unique else None
    return Network(table.index, before, after, geometry, attributes, pd.DataFrame(columns, index))


def _frame(name: str, given: Any) -> pd.DataFrame:
    if not isinstance(given, pd.DataFrame):
        hint = ". For a graph, use osmnx.graph_to_gdfs" if hasattr(given, "edges") else ""
        raise ValueError(f"{name} must be a pandas DataFrame, not {type(given).__name__}{hint}")
    if len(given) == 0:
        raise ValueError(f"{name} has no rows")
    if given.columns.has_duplicates:
        raise ValueError(f"{name} has two columns named {given.columns[given.columns.duplicated()][0]!r}")
    return pd.DataFrame(given).copy()


def _ends(links: pd.DataFrame) -> tuple[Any, Any] | None:
    for names in _END_NAMES:
        if all(name in links or name in links.index.names for name in names):
            found = [links[name] if name in links else links.index.get_level_values(name) for name in names]
            for name, nodes in zip(names, found, strict=True):
                if (missing := np.asarray(pd.isna(nodes))).any():
                    raise ValueError(
                        f"links: the {name} of {links.index.tolist()[missing.argmax()]!r} is missing"
                    )
            return found[0].to_numpy(), found[1].to_numpy()
    return None


def _every_turn(sources: Integers, targets: Integers) -> tuple[Integers, Integers]:
    leaving = np.argsort(sources, kind="stable")
    firsts = np.searchsorted(sources[leaving], targets)
    counts = np.searchsorted(sources[leaving], targets, side="right") - firsts
    limits.check("the number of turns", int(counts.sum()), limits.TURNS)
    if not counts.any():
        raise ValueError(
            "links: none begins where another ends, so there is no turn. Are the node ids spelled alike?"
        )
    before = np.arange(len(sources)).repeat(counts)
    return before, leaving[np.arange(len(before)) + (firsts - counts.cumsum() + counts)[before]]


def _given_turns(turns: pd.DataFrame, ids: pd.Index) -> tuple[Integers, Integers, dict[Any, Any]]:
    if "from" not in turns or "to" not in turns:
        raise ValueError("turns needs the columns from and to, which hold link ids")
    limits.check("the number of turns", len(turns), limits.TURNS)
    code_of = {one: code for code, one in enumerate(ids.tolist())}
    codes = []
    for end in ("from", "to"):
        listed = turns[end].tolist()
        codes.append(np.array([code_of.get(as_id(one), -1) for one in listed], np.int64))
        if codes[-1].min() < 0:
            row = int(codes[-1].argmin())
            raise ValueError(f"turns: row {row} has {end} {listed[row]!r}, which is not the id of a link")
    repeated = pd.Index(codes[0] * len(ids) + codes[1]).duplicated()
    if repeated.any():
        raise ValueError(f"turns: row {repeated.argmax()} repeats an earlier turn")
    return codes[0], codes[1], {name: turns[name].array for name in turns if name not in ("from", "to")}


def _crs_of(frame: Any) -> Any:
    """A plain frame may say it in its `attrs`."""
    own = frame.crs if hasattr(type(frame), "crs") and "geometry" in frame else None
    return own or frame.attrs.get("crs")


def _node_places(nodes: Any) -> tuple[Floats, Any]:
    """Return the (nodes, 2) coordinates, and the reference system that they are in, if that is known."""
    table = _frame("nodes", nodes)
    crs = _crs_of(nodes)
    if table.index.has_duplicates:
        raise ValueError(f"nodes has the id {table.index[table.index.duplicated()].tolist()[0]!r} twice")
    has_metres = "x" in table and "y" in table
    has_degrees = "lon" in table and "lat" in table
    # After to_crs, a GeoDataFrame's x and y still hold the old coordinates.
    if "geometry" in table and (crs is not None or not (has_metres or has_degrees)):
        places: Any = [
            point.coords[0][:2] if hasattr(point, "coords") else (np.nan,) * 2 for point in table["geometry"]
        ]
    elif has_degrees and not (has_metres and np.any(table["x"] != table["lon"])):
        places = table[["lon", "lat"]]
        crs = DEGREES
    elif has_metres:
        places = table[["x", "y"]]
    else:
        raise ValueError("nodes needs the columns x and y, in metres, or lon and lat")
    return arrays.floats("nodes", places, {2: "(nodes, 2)"}), crs


def _geometry(links: Any, nodes: Any, ends: tuple[Any, Any] | None) -> Geometry | None:
    shapes = links["geometry"].tolist() if "geometry" in links else [None] * len(links)
    lines = {
        number: _line(shape, links.index[number]) for number, shape in enumerate(shapes) if not pd.isna(shape)
    }
    lines = {number: line for number, line in lines.items() if len(line) > 1}
    counts = np.full(len(links), 2)
    crs = _crs_of(links)
    counts[list(lines)] = [len(line) for line in lines.values()]
    lasts = counts.cumsum() - 1
    points = np.empty((counts.sum(), 2))
    tips = np.column_stack([lasts - counts + 1, lasts])
    curved = np.isin(np.arange(len(links)), list(lines))
    points[curved.repeat(counts)] = np.concatenate([np.empty((0, 2)), *lines.values()])
    at_nodes = None
    if nodes is not None and ends is not None:
        places, own_crs = _node_places(nodes)
        if lines and crs is not None and own_crs is not None and crs != own_crs:
            points[curved.repeat(counts)] = transformed(points[curved.repeat(counts)], crs, own_crs)
        at_nodes = places[_node_rows(nodes.index, ends, links.index)]
        crs = own_crs or crs
        points[tips[~curved]] = at_nodes[~curved]
    elif not curved.all():
        return None
    unplaced = ~(np.abs(points) < 1e9).all(axis=1)
    if unplaced.any():
        link = links.index.tolist()[np.searchsorted(lasts, unplaced.argmax())]
        raise ValueError(f"nodes: a coordinate of link {link!r} or of its nodes is missing, or is not finite")

    projection = None if crs is None else Projection.around(crs, points)
    typical = np.median(np.linalg.norm(np.diff(points[tips], axis=1), axis=2))
    if crs is None and np.all(np.abs(points) <= [360, 90]) and 0 < typical < _LONGEST_IN_DEGREES:
        raise ValueError(
            "nodes: x and y look like degrees, but must be in metres. Name the columns lon and lat, or "
            "pass a GeoDataFrame that has a crs"
        )
    if projection is not None:
        points = projection.to_metres(points)
        at_nodes = (
            None if at_nodes is None else projection.to_metres(at_nodes.reshape(-1, 2)).reshape(-1, 2, 2)
        )
        if not np.isfinite(points).all():
            raise ValueError("nodes: some are no place on Earth; longitude and latitude may be swapped")
    if at_nodes is not None:
        _orient(points, tips, at_nodes, links.index)
    return Geometry.of_lines(counts, points, projection)


def _line(shape: Any, link: Any) -> Floats:
    try:
        parts = shape.geoms if hasattr(shape, "geoms") else [shape]
        return np.array([point[:2] for part in parts for point in part.coords], float).reshape(-1, 2)
    except (AttributeError, TypeError, ValueError, NotImplementedError):
        raise ValueError(
            f"links: the geometry of {link!r} is a {type(shape).__name__}, not a line with .coords"
        ) from None


def _node_rows(index: pd.Index, ends: tuple[Any, Any], ids: pd.Index) -> Integers:
    rows = np.column_stack([index.get_indexer(end) for end in ends])
    if rows.min() < 0:
        link, end = arrays.first_true(rows < 0)
        raise ValueError(
            f"nodes has no row for {ends[end][link : link + 1].tolist()[0]!r}, at which link "
            f"{ids.tolist()[link]!r} ends. It must be indexed by node id"
        )
    return rows


def _orient(points: Floats, tips: Integers, at_nodes: Floats, ids: pd.Index) -> None:
    """Reverse in place each line that was drawn from its target, as the two directions of a street often
    are.
    """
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
