"""Making a network from data frames: plain ones, or those of OSMnx and GeoPandas."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from umaxent_bench.core import limits
from umaxent_bench.kernels.types import Array, Integers

from .lines import read_geometry
from .network import Ends, Network, as_id
from .places import column_named, shape_column
from .tangles import check_junctions

_END_NAMES = (("source", "target"), ("u", "v"))
_LEAST_U_TURN = 2.2  # Radians. Round a small roundabout, a link leads back to its source without one.


def network(
    links: pd.DataFrame, nodes: pd.DataFrame | None = None, *, turns: pd.DataFrame | None = None
) -> Network:
    """Make a street network, for `fit_routes`.

    Parameters
    ----------
    links : DataFrame
        A DataFrame indexed by link id, with a row for each direction. Its ends are `source` and `target`,
        or OSMnx's `u` and `v`, as columns or in the index. A geometry of lines, or of WKT, gives a link's
        shape, which is otherwise straight. Other columns are attributes.
    nodes : DataFrame, optional
        A DataFrame indexed by node id, with `x` and `y` in metres, or `lon` and `lat`; or a GeoDataFrame
        of points. It is needed for angles, GPS and plots.
    turns : DataFrame, optional
        A DataFrame with the link ids `from` and `to`, and any attributes: the only moves allowed. By
        default a link leads to every link that leaves its target.

    Returns
    -------
    Network
        Its `turns` has a row for each turn, from which to make features: `from`, `to`, `u_turn`, `angle`
        (radians, left is positive), `turning`, and the columns of the link entered. `turning` is the radians
        turned either way: at the junction, unless it is a U-turn, and along the link entered. Where the links
        have no `length`, it is measured in metres.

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
    shapes = shape_column(links)
    if ends is None and (turns is None or (nodes is not None and shapes is None)):
        raise ValueError(
            "links needs its ends, as source and target or as u and v; or give the turns and no nodes"
        )
    if nodes is not None:
        _frame("nodes", nodes)
    geometry = read_geometry(links, nodes, ends)
    attributes = table if shapes is None else table.drop(columns=shapes)
    if geometry is not None and "length" not in attributes:
        attributes = attributes.assign(length=geometry.lengths)

    junctions = None
    if ends is not None:
        codes, names = pd.factorize(np.concatenate(ends))
        junctions = Ends(pd.Index(names, tupleize_cols=False), *codes.reshape(2, -1))
    if turns is None:
        assert junctions is not None
        _refuse_undirected(table, junctions)
        before, after = _every_turn(junctions.sources, junctions.targets)
        own = None
    else:
        before, after, own = _given_turns(_frame("turns", turns), table.index)
    ids = table.index.to_flat_index()
    columns = {"from": ids[before].to_numpy(), "to": ids[after].to_numpy()} | (own or {})
    angles = None if geometry is None else geometry.angles(before, after)
    if junctions is not None:
        goes_back = before != after
        if geometry is not None and angles is not None:
            has_no_angle = geometry.is_a_point[before] | geometry.is_a_point[after]
            goes_back = np.where(has_no_angle, goes_back, np.abs(angles) > _LEAST_U_TURN)
        columns.setdefault("u_turn", (junctions.targets[after] == junctions.sources[before]) & goes_back)
    if geometry is not None and angles is not None:
        is_a_u_turn = np.asarray(columns.get("u_turn", np.abs(angles) > np.pi - 1e-6), bool)
        columns.setdefault("angle", angles)
        columns.setdefault("turning", np.where(is_a_u_turn, 0.0, np.abs(angles)) + geometry.bends()[after])
    for name in attributes:
        columns[f"{name}_link" if name in columns else name] = attributes[name].array.take(after)
    index = turns.index if turns is not None and turns.index.is_unique else None
    return Network(table.index, before, after, geometry, junctions, attributes, pd.DataFrame(columns, index))


def _frame(name: str, given: object) -> pd.DataFrame:
    if not isinstance(given, pd.DataFrame):
        hint = ". For a graph, use osmnx.graph_to_gdfs" if hasattr(given, "edges") else ""
        raise ValueError(f"{name} must be a pandas DataFrame, not {type(given).__name__}{hint}")
    if len(given) == 0:
        raise ValueError(f"{name} has no rows")
    if given.columns.has_duplicates:
        raise ValueError(f"{name} has two columns named {given.columns[given.columns.duplicated()][0]!r}")
    return pd.DataFrame(given).copy()


def _ends(links: pd.DataFrame) -> tuple[Array, Array] | None:
    for names in _END_NAMES:
        if all(name in links or name in links.index.names for name in names):
            found = [links[name] if name in links else links.index.get_level_values(name) for name in names]
            for name, nodes in zip(names, found, strict=True):
                if (missing := np.asarray(pd.isna(nodes))).any():
                    raise ValueError(
                        f"links: the {name} of {links.index.tolist()[missing.argmax()]!r} is missing"
                    )
                if (
                    nodes.dtype.kind == "f"
                    and (np.abs(nodes) >= 2 ** (np.finfo(nodes.to_numpy().dtype).nmant + 1)).any()
                ):
                    raise ValueError(
                        f"links: the {name} ids are floats that are too large to be exact. Read them as "
                        "integers or as text"
                    )
            # Otherwise NumPy would join signed and unsigned ids as floats, which merges large ones.
            kind = None if found[0].dtype == found[1].dtype else object
            return found[0].to_numpy(kind), found[1].to_numpy(kind)
    return None


def _refuse_undirected(links: pd.DataFrame, ends: Ends) -> None:
    """A few two-way streets may have one direction closed. If most do, the reverse rows are missing."""
    if (column := column_named(links, "oneway")) is None:
        return
    is_two_way = links[column].astype(str).str.casefold().isin(["false", "no", "0", "0.0"]).to_numpy()
    size = len(ends.ids)
    has_reverse = np.isin(ends.targets * size + ends.sources, ends.sources * size + ends.targets)
    lacking = is_two_way & ~has_reverse
    if lacking.sum() > max(1, (is_two_way & has_reverse).sum()):
        raise ValueError(
            f"links: {lacking.sum():,} two-way streets, such as {links.index.tolist()[lacking.argmax()]!r}, "
            "have no row for the other direction, as in an undirected graph. Use the directed graph; or, if "
            f"they are one-way, correct the column {column!r}"
        )


def _every_turn(sources: Integers, targets: Integers) -> tuple[Integers, Integers]:
    leaving = np.argsort(sources, kind="stable")
    firsts = np.searchsorted(sources[leaving], targets)
    counts = np.searchsorted(sources[leaving], targets, side="right") - firsts
    check_junctions(np.maximum(counts, np.bincount(targets, minlength=sources.max() + 1)[sources]))
    limits.check("the number of turns", int(counts.sum()), limits.TURNS)
    if not counts.any():
        raise ValueError(
            "links: none begins where another ends, so there is no turn. Are the node ids spelled alike?"
        )
    before = np.arange(len(sources)).repeat(counts)
    return before, leaving[np.arange(len(before)) + (firsts - counts.cumsum() + counts)[before]]


def _given_turns(turns: pd.DataFrame, ids: pd.Index) -> tuple[Integers, Integers, dict[Hashable, Array]]:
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
    check_junctions(np.concatenate([np.bincount(own) for own in codes]))
    repeated = pd.Index(codes[0] * len(ids) + codes[1]).duplicated()
    if repeated.any():
        raise ValueError(f"turns: row {repeated.argmax()} repeats an earlier turn")
    return codes[0], codes[1], {name: turns[name].array for name in turns if name not in ("from", "to")}
