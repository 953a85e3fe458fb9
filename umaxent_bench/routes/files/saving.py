"""The network and the features of a saved route fit. The links' own attributes are not kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive, labels
from umaxent_bench.estimation.record import Record

from ..network.geometry import Geometry, Projection
from ..network.network import Network
from ..trips import GPS, RouteModel, read_turn_features


def write(model: RouteModel, archive: Archive) -> dict[str, Any]:
    network, shape = model.network, model.network.geometry
    return {
        "link_ids": network.ids.tolist(),
        "link_id_names": list(network.ids.names),
        "turns": archive.put([network.before, network.after]),
        "geometry": shape and [archive.put(np.diff(shape.starts)), archive.put(shape.points)],
        "projection": shape and shape.projection and [shape.projection.source, shape.projection.plane],
        "features": archive.put(model.features.values.T),
        "feature_names": None if isinstance(model.features.names, range) else model.features.names,
        "gps": model.gps and [model.gps.std, model.gps.spacing],
        "left_out": None if model.left_out is None else archive.put(model.left_out),
    }


def read(header: Mapping[str, Any], archive: Archive, record: Record) -> RouteModel:
    import pandas as pd

    from ..network.frames import network

    listed = labels(header["link_ids"])
    names = header["link_id_names"]
    ids = (
        pd.MultiIndex.from_tuples(listed, names=names)
        if len(names) > 1
        else pd.Index(listed, name=names[0], tupleize_cols=False)
    )
    turns = pd.DataFrame(
        {
            end: [listed[link] for link in links]
            for end, links in zip(("from", "to"), archive[header["turns"]], strict=True)
        }
    )
    bare = network(pd.DataFrame(index=ids), turns=turns)
    city = Network(ids, bare.before, bare.after, _geometry(header, archive, len(ids)), bare.links, bare.turns)
    features = read_turn_features(city, archive[header["features"]])
    features = features._replace(names=labels(header["feature_names"] or ()) or features.names)
    if not len(features.names) == len(features.values) == len(record.weights) == record.weights.size:
        raise ValueError("its weights and features do not fit one another")
    left_out = header["left_out"] and archive[header["left_out"]].astype(np.int64).reshape(-1, 5)
    return RouteModel(city, features, record.weights.copy(), header["gps"] and GPS(*header["gps"]), left_out)


def _geometry(header: Mapping[str, Any], archive: Archive, n_links: int) -> Geometry | None:
    if header["geometry"] is None:
        return None
    counts, points = (archive[name] for name in header["geometry"])
    points = arrays.require_finite("points", arrays.floats("points", points, {2: "(points, 2)"}))
    if counts.shape != (n_links,) or counts.min() < 2 or points.shape != (counts.sum(), 2):
        raise ValueError("its links and their shapes do not fit one another")
    return Geometry.of_lines(
        counts, points, header["projection"] and Projection(*map(str, header["projection"]))
    )
