"""Three road networks: Borlänge and Shanghai with trips, and Sydney for timing."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench import network
from umaxent_bench.kernels.types import Array
from umaxent_bench.routes.network.network import Network
from umaxent_bench.routes.network.projection import DEGREES, Projection

from . import files

_LEFT, _BACK = -0.5236, 3.1  # Radians, in Borlänge's own angles, where left is negative.
_SHARP = 0.7
_MAIN_ROADS = "primary|secondary"
_SIDE_STREETS = "residential|living|unclassified"


class City(NamedTuple):
    network: Network
    features: pd.DataFrame
    trips: list[Array | pd.DataFrame]
    held_out: list[Array | pd.DataFrame]
    files: list[Path]


def _triplets(path: Path, name: str) -> pd.Series:
    """Read a sparse matrix, whose lines are a row, a column and a value."""
    rows, columns, values = files.numbers(path, 3, f"Borlänge's {name}").T
    return pd.Series(
        values, pd.MultiIndex.from_arrays([rows.astype(int), columns.astype(int)], names=["from", "to"])
    )


def read_borlange(folder: Path) -> City:
    """Each destination is a dummy link with no way out, at which its trips end."""
    incidence = files.only(folder, "linkIncidence.txt")
    others = "ATTRIBUTEestimatedtime.txt", "ATTRIBUTEturnangles.txt", "observationsForEstimBAI.txt"
    paths = [incidence, *map(incidence.with_name, others)]
    allowed, time, angle, observed = map(_triplets, paths, ("links", "times", "angles", "trips"))
    turns = allowed.index[allowed != 0]
    time, angle = (values.reindex(turns, fill_value=0.0).to_numpy() for values in (time, angle))
    features = pd.DataFrame(
        {
            "time": time,
            "left_turn": (angle > -_BACK) & (angle < _LEFT),
            "link": time > 0,
            "u_turn": np.abs(angle) > _BACK,
        }
    )
    ends = turns.to_frame(index=False)
    city = network(pd.DataFrame(index=range(1, ends.to_numpy().max() + 1)), turns=ends)
    # A trip's row begins with its destination.
    trips = [links.to_numpy(int)[1:] for _, links in observed[observed != 0].sort_index().groupby(level=0)]
    return City(city, features.astype(float), trips, [], paths)


def street_features(turns: pd.DataFrame) -> pd.DataFrame:
    """Lengths are in hundreds of metres."""
    length = turns["length"] / 100
    kind = turns["highway"].astype(str)
    onward = ~turns["u_turn"]
    features = {
        "length": length,
        "main_road": length * kind.str.contains(_MAIN_ROADS),
        "side_street": length * kind.str.contains(_SIDE_STREETS),
        "left_turn": onward & (turns["angle"] > _SHARP),
        "right_turn": onward & (turns["angle"] < -_SHARP),
        "u_turn": turns["u_turn"],
    }
    return pd.DataFrame(features).astype(float)


def read_columns(path: Path, columns: list[str], **options: object) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, usecols=columns, **options)
    except ValueError as error:
        raise ValueError(f"{path} is truncated, or lacks the columns {', '.join(columns)}: {error}") from None
    if table.empty or table.isna().any(axis=None):
        raise ValueError(f"{path} is truncated, or has an empty cell")
    return table


def read_shanghai(folder: Path) -> City:
    """The trips are those of the first published split. The network is in metres."""
    training = files.only(folder, "train_CV0_size10000.csv")
    home = training.parent.parent
    paths = [home / "edge.txt", home / "node.txt", training, training.with_name("test_CV0.csv")]
    links = read_columns(paths[0], ["n_id", "u", "v", "highway", "length"]).set_index("n_id")
    nodes = read_columns(paths[1], ["osmid", "x", "y"]).set_index("osmid")
    city = network(links, _in_metres(nodes))
    trips, held_out = (
        [np.array(path.split("_"), int) for path in read_columns(one, ["path"], dtype=str)["path"]]
        for one in paths[2:]
    )
    return City(city, street_features(city.turns), trips, held_out, paths)


def read_sydney(folder: Path) -> City:
    """It has no trips. Its coordinates are rounded to about 100 m, so `length` is the file's own."""
    roads = files.only(folder, "Sydney_net.tntp")
    paths = [roads, roads.with_name("Sydney_node.tntp")]
    columns = ["init_node", "term_node", "length", "free_flow_time"]
    links = read_columns(roads, columns, sep="\t", skiprows=8).set_axis(
        ["source", "target", "km", "minutes"], axis=1
    )
    city = network(links, _in_metres(read_columns(paths[1], ["node", "x", "y"], sep="\t").set_index("node")))
    turns = city.turns
    features = turns[["km", "u_turn"]].assign(
        turn=~turns["u_turn"] & (turns["angle"].abs() > _SHARP), link=1.0
    )
    return City(city, features.astype(float), [], [], paths)


def _in_metres(nodes: pd.DataFrame) -> pd.DataFrame:
    degrees = nodes[["x", "y"]].to_numpy(float)
    projection = Projection.around(DEGREES, degrees)
    return pd.DataFrame(projection.to_metres(degrees), nodes.index, ["x", "y"])
