"""Real GPS: Porto's taxis, and drives whose routes were checked."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from umaxent_bench import network
from umaxent_bench.routes.network.network import Network

from . import files
from .roads import City, read_columns

PORTO_SECONDS = 15
_SHARP = 0.7
_ROAD_KINDS = {
    "motorway": "motorway|trunk",
    "main_road": "primary|secondary",
    "side_street": "residential|living|unclassified|service",
}


class Drive(NamedTuple):
    name: str
    links: pd.DataFrame
    nodes: pd.DataFrame
    fixes: pd.DataFrame
    route: list[int]
    files: list[Path]


def read_porto(folder: Path) -> City:
    """The trips are raw, and in order of their start. The streets go through OSMnx, as a user's would."""
    streets = files.only(folder, "porto.graphml*")
    paths = [streets, files.only(streets.parent, "train.csv")]
    try:
        import osmnx
    except ImportError:
        raise ValueError("Porto's streets need OSMnx; install it with: pip install osmnx") from None
    nodes, links = osmnx.graph_to_gdfs(osmnx.add_edge_speeds(osmnx.load_graphml(streets)))
    city = network(links, nodes)
    rows = read_columns(paths[1], ["TIMESTAMP", "POLYLINE"]).sort_values("TIMESTAMP", kind="stable")
    trips = []
    for line in rows["POLYLINE"]:
        degrees = np.array(json.loads(line), float).reshape(-1, 2)
        trips.append(
            pd.DataFrame(
                {"lon": degrees[:, 0], "lat": degrees[:, 1], "time": PORTO_SECONDS * np.arange(len(degrees))}
            )
        )
    return City(city, porto_features(city), trips, [], paths)


def porto_features(city: Network) -> pd.DataFrame:
    turns = city.turns
    km = turns["length"] / 1000
    onward = ~turns["u_turn"]
    features: dict[str, pd.Series | float] = {"minutes": 60 * km / turns["speed_kph"], "km": km}
    features |= {
        name: km * turns["highway"].astype(str).str.contains(kinds) for name, kinds in _ROAD_KINDS.items()
    }
    features |= {
        "link": 1.0,
        "left_turn": onward & (turns["angle"] > _SHARP),
        "right_turn": onward & (turns["angle"] < -_SHARP),
        "u_turn": turns["u_turn"],
        "turning": turns["turning"],
    }
    return pd.DataFrame(features).astype(float)


def read_drives(folder: Path) -> list[Drive]:
    """Kubička and others' drives, each with a map of its own."""
    drives = []
    for track in files.find(folder, "*.track"):
        paths = [track.with_suffix(suffix) for suffix in (".arcs", ".nodes", ".track", ".route")]
        arcs, nodes, fixes, route = (
            files.numbers(path, columns, f"a drive's {path.suffix}")
            for path, columns in zip(paths, (2, 2, 3, 1), strict=True)
        )
        drives.append(
            Drive(
                track.stem,
                pd.DataFrame(arcs.astype(int), columns=["source", "target"]),
                pd.DataFrame(nodes, columns=["lon", "lat"]),
                pd.DataFrame(fixes, columns=["lon", "lat", "time"]),
                route[:, 0].astype(int).tolist(),
                paths,
            )
        )
    return drives


def thinned(fixes: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """Keep the first fix in each span of so many seconds, and the last of all."""
    times = fixes["time"].to_numpy()
    kept = np.diff((times - times[:1]) // seconds, prepend=-1) > 0
    kept[-1:] = True
    return fixes[kept]
