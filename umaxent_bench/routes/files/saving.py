"""The network and the features of a saved route fit. The links' own attributes are not kept."""

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive, labels
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.probabilities import Layout, read_start
from umaxent_bench.estimation.record import Record
from umaxent_bench.estimation.terms.fitted import check_sizes
from umaxent_bench.kernels.types import Floats

from ..features import TurnFeatures, read_turn_features
from ..gps.lattices import LEFT_OUT
from ..gps.sensor import GPS, FittedGPS, first_sensor
from ..kernels.sensor import Sensor
from ..model import RouteModel
from ..network.geometry import Geometry
from ..network.network import Ends, Network
from ..network.projection import Projection
from ..strays import Strays


def write(model: RouteModel, archive: Archive) -> Document:
    network, shape = model.network, model.network.geometry
    names = model.tasks[0].feature_names
    sensor = model.gps.sensor if isinstance(model.gps, FittedGPS) else None
    return {
        "link_ids": network.ids.tolist(),
        "link_id_names": list(network.ids.names),
        "turns": archive.put([network.before, network.after]),
        "geometry": shape and [archive.put(np.diff(shape.starts)), archive.put(shape.points)],
        "projection": shape and shape.projection and [shape.projection.source, shape.projection.plane],
        "features": [_write_table(table, archive) for table in model.tasks],
        "has_tasks": model.has_tasks,
        "shares": archive.put(model.shares),
        "feature_names": None if isinstance(names, range) else names,
        "gps": model.gps and [model.gps.std, model.gps.spacing],
        "sensor": sensor and {name: archive.put(values) for name, values in sensor._asdict().items()},
        "nodes": network.ends and [archive.put_labels(network.ends.ids), archive.put(network.ends[1:])],
        "trip_ids": None if model.trip_ids is None else archive.put_labels(model.trip_ids),
        "left_out": None if model.left_out is None else archive.put(model.left_out),
        "strays": model.strays
        and {
            "weights": archive.put(model.strays.weights),
            "stop": model.strays.stop,
            "share": model.strays.share,
            "probabilities": archive.put(model.stray_probabilities),
        },
    }


def read(header: Document, archive: Archive, record: Record) -> RouteModel:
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
    geometry = _geometry(header, archive, len(ids))
    city = Network(
        ids, bare.before, bare.after, geometry, _ends(header, archive, len(ids)), bare.links, bare.turns
    )
    tasks = [
        read_turn_features(city, archive[entry] if isinstance(entry, str) else archive.table(entry))
        for entry in header["features"]
    ]
    weights = np.atleast_2d(record.weights).copy()
    shares = np.ones(1) if header["shares"] is None else archive[header["shares"]]
    shares = Layout((len(weights),)).present(read_start(len(weights), shares)[0])
    feature_names = labels(header["feature_names"] or ()) or range(weights.shape[1])
    if {len(feature_names), *(len(table.feature_names) for table in tasks)} != {
        weights.shape[1]
    } or not tasks:
        raise ValueError("its weights and features do not fit one another")
    tasks = [table._replace(feature_names=feature_names) for table in tasks]
    check_sizes(record.terms, tasks, len(shares))
    trip_ids = None if header["trip_ids"] is None else pd.Index(archive.labels(header["trip_ids"]))
    left_out = None
    if header["left_out"]:
        counts = archive[header["left_out"]].astype(np.int64)
        # Format 2 had fewer columns.
        left_out = np.pad(counts, [(0, 0), (0, len(LEFT_OUT) - counts.shape[1])])
        if trip_ids is not None and len(trip_ids) != len(left_out):
            raise ValueError("its trips and their ids do not fit one another")
    gps = header["gps"] and GPS(*header["gps"])
    if header["sensor"]:
        gps = FittedGPS(gps.std, gps.spacing, _sensor(header, archive))
    model = RouteModel(
        tasks, bool(header["has_tasks"]), weights, shares, record.terms, gps, left_out, trip_ids
    )
    return model if header["strays"] is None else _with_strays(model, header["strays"], archive)


def _with_strays(model: RouteModel, entry: Document, archive: Archive) -> RouteModel:
    weights, probabilities = (
        arrays.require_finite(name, arrays.floats(name, archive[entry[name]], {1: "(n,)"}))
        for name in ("weights", "probabilities")
    )
    strays = Strays(weights, float(entry["stop"]), float(entry["share"]))
    n_trips = 0 if model.left_out is None else len(model.left_out)
    sizes_fit = len(weights) == model.weights.shape[1] and len(probabilities) == n_trips
    if not (sizes_fit and 0 < strays.stop < 1 and 0 < strays.share < 1):
        raise ValueError("its strays are not valid")
    return model._replace(strays=strays, stray_probabilities=probabilities)


def _sensor(header: Document, archive: Archive) -> Sensor:
    parts = list[Floats | float]()
    for name, like in first_sensor(1.0)._asdict().items():
        if name == "passing_shares" and name not in header["sensor"]:  # Before format 5, no trip was cut off.
            parts.append(np.zeros(2))
            continue
        values = np.array(archive[header["sensor"][name]], float)
        in_range = (
            (values >= 0) & (values < 1) if name == "passing_shares" else (values > 0) & (values < 1e100)
        )
        is_valid = in_range | (np.isnan(values) & np.isnan(like))
        if values.shape != np.shape(like) or not is_valid.all():
            raise ValueError(f"its GPS's {name} are not valid")
        parts.append(values if values.ndim else float(values))
    return Sensor._make(parts)


def _ends(header: Document, archive: Archive, n_links: int) -> Ends | None:
    import pandas as pd

    if header["nodes"] is None:
        return None
    ids = pd.Index(archive.labels(header["nodes"][0]), tupleize_cols=False)
    ends = archive[header["nodes"][1]].astype(np.int64, casting="safe")
    if ends.shape != (2, n_links) or ends.min() < 0 or ends.max() >= len(ids):
        raise ValueError("its links and their nodes do not fit one another")
    return Ends(ids, *ends)


def _write_table(table: TurnFeatures, archive: Archive) -> object:
    values = table.values.T
    if table.is_sparse:
        return archive.put_table(arrays.sparse_rows("features", values), Layout(values.shape, sparse=True))
    return archive.put(values)


def _geometry(header: Document, archive: Archive, n_links: int) -> Geometry | None:
    if header["geometry"] is None:
        return None
    counts, points = (archive[name] for name in header["geometry"])
    points = arrays.require_finite("points", arrays.floats("points", points, {2: "(points, 2)"}))
    if counts.shape != (n_links,) or counts.min() < 2 or points.shape != (counts.sum(), 2):
        raise ValueError("its links and their shapes do not fit one another")
    return Geometry.of_lines(
        counts, points, header["projection"] and Projection(*map(str, header["projection"]))
    )
