"""The MDPs and sensors of a saved fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from umaxent_bench.core.archives import Archive, labels
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.probabilities import distributions
from umaxent_bench.estimation.record import Record
from umaxent_bench.estimation.terms.fitted import check_sizes
from umaxent_bench.kernels.sparse import compress

from ..model import sensors
from ..model.mdp import MDP, changed
from ..model.population import Population, Task, shares_of
from ..model.sensors import Channel
from ..model.switching import Switches
from ..planning.noncausal import NonCausalPlanner


def write(model: Population, archive: Archive) -> Document:
    distinct = {id(task.sensors): task.sensors for task in model.tasks}
    numbers = {key: number for number, key in enumerate(distinct)}
    return {
        "has_tasks": model.has_tasks,
        "own_weights": model.own_weights,
        "causal": model.planner is None,
        "shares": archive.put(model.shares.values),
        "switches": model.switches and [None if own is None else archive.put(own) for own in model.switches],
        "tasks": [
            {
                "mdps": [_write_mdp(mdp, archive) for mdp in task.mdps[: 1 if model.own_weights else None]],
                "sensors": numbers[id(task.sensors)],
            }
            for task in model.tasks
        ],
        "sensors": [
            [[key, _write_sensor(one, archive)] for key, one in some.items()] for some in distinct.values()
        ],
    }


def read(header: Document, archive: Archive, record: Record) -> Population:
    shares = distributions(shares_of(archive[header["shares"]]), lambda _: "shares")
    kinds = len(shares.values)
    own = bool(header["own_weights"])
    tasks = []
    seen_by = dict[object, sensors.Sensors]()
    for entry in header["tasks"]:
        mdps = [_read_mdp(mdp, archive) for mdp in entry["mdps"]] * (kinds if own else 1)
        shapes = {(mdp.n_states, mdp.n_actions, mdp.horizon, mdp.n_features) for mdp in mdps}
        if (
            len(mdps) != kinds
            or len(shapes) != 1
            or record.weights.size != mdps[0].n_features * (kinds if own else 1)
        ):
            raise ValueError("its weights, shares and MDPs do not fit one another")
        key = entry["sensors"], mdps[0].n_states, mdps[0].n_actions
        if key not in seen_by:
            given = {labels([name])[0]: _read_sensor(one, archive) for name, one in header["sensors"][key[0]]}
            seen_by[key] = sensors.read_sensors(given.get(None, given), mdps[0])
        tasks.append(Task(mdps, seen_by[key]))
    _check_labels(record.labels or {}, tasks)
    causal = bool(header["causal"]) or not all(task.mdps[0].horizon for task in tasks)
    model = Population(
        tasks,
        bool(header["has_tasks"]),
        own,
        None if causal else NonCausalPlanner,
        shares,
        record.weights.flatten(),
        record.terms,
        _read_switches(header.get("switches"), archive, kinds, tasks),
    )
    check_sizes(record.terms, model.domains(), kinds)
    return model


def _read_switches(
    names: list[str | None] | None, archive: Archive, kinds: int, tasks: list[Task]
) -> Switches | None:
    if names is None:
        return None
    usual, by_state = (None if name is None else np.array(archive[name], float) for name in names)
    if usual is None or usual.shape != (kinds, kinds):
        raise ValueError("its switches and its kinds do not fit one another")
    for task in tasks:
        if by_state is not None and by_state.shape != (task.mdps[0].n_original_states, kinds, kinds):
            raise ValueError("its switches and its states do not fit one another")
    found = Switches(usual, by_state)
    for table in (usual, found.table):
        distributions(compress(table.reshape(-1, kinds)), lambda _: "a row of its switches")
    return found


def _check_labels(names: Document, tasks: list[Task]) -> None:
    mdp = tasks[0].mdps[0]
    seen_by = tasks[0].sensors
    sizes = [
        (names.get("states"), mdp.n_original_states),
        (names.get("actions"), mdp.n_actions),
        (names.get("tasks"), len(tasks)),
    ]
    sizes += [(symbols, getattr(seen_by[key], "n_symbols", 0)) for key, symbols in names.get("symbols", ())]
    for listed, size in sizes:
        if listed is not None and (len(listed) != size or not all(isinstance(name, str) for name in listed)):
            raise ValueError("its states, actions or symbols and their names do not fit one another")


def _write_mdp(mdp: MDP, archive: Archive) -> Document:
    features = mdp.feature_table
    return {
        "transitions": archive.put_table(mdp.transition_rows, mdp.transition_layout._replace(sparse=True)),
        "sparse": mdp.transition_layout.sparse,
        "start": archive.put(mdp.start_vector),
        "features": archive.put_table(features.rows, features.layout),
        "feature_names": None if isinstance(features.names, range) else features.names,
        "available": archive.put(mdp.available),
        "terminal": mdp.terminal.tolist(),
        "horizon": mdp.horizon,
        "discount": mdp.discount,
        "has_memory": mdp.copies > 1,
        "cells": None if mdp.cells is None else archive.put(mdp.cells),
    }


def _read_mdp(entry: Document, archive: Archive) -> MDP:
    mdp = MDP(
        archive.table(entry["transitions"]),
        archive[entry["start"]],
        archive.table(entry["features"]),
        horizon=entry["horizon"],
        discount=entry["discount"],
        available=archive[entry["available"]],
        terminal=entry["terminal"] or None,
    )
    features = mdp.feature_table
    names = entry["feature_names"]
    if names is not None and len(names) != mdp.n_features:
        raise ValueError("its features and their names do not fit one another")
    cells = archive[entry["cells"]].astype(int, casting="same_kind") if entry.get("cells") else None
    copies = mdp.n_actions + 1 if entry.get("has_memory") else 1
    if mdp.n_states % copies or (cells is not None and cells.shape != (mdp.n_states // copies, 2)):
        raise ValueError("its states and their cells do not fit one another")
    return changed(
        mdp,
        cells=cells,
        copies=copies,
        feature_table=features if names is None else replace(features, names=labels(names)),
        transition_layout=mdp.transition_layout._replace(sparse=bool(entry["sparse"])),
    )


def _write_sensor(sensor: sensors.Sensor, archive: Archive) -> Document:
    if isinstance(sensor, sensors.SymbolSensor):
        return {"channel": archive.put_table(sensor.rows, sensor.layout)}
    axes = sensor.layouts[0].labels
    given = sensor.public()
    return {
        "means": archive.put(np.asarray(given.means)),
        "std": archive.put(np.asarray(given.std)),
        "columns": axes and axes[1],
    }


def _read_sensor(entry: Document, archive: Archive) -> Channel:
    if "channel" in entry:
        return archive.table(entry["channel"])
    means = archive[entry["means"]]
    if entry["columns"]:
        import pandas as pd

        means = pd.DataFrame(means, columns=labels(entry["columns"]))
    return sensors.Gaussian(means, archive[entry["std"]])
