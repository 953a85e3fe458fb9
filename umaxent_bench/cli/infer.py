"""`umaxent-bench infer`: a saved fit meets a file of tracks."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options

if TYPE_CHECKING:
    from umaxent_bench.agents.model.sensors import Gaussian
    from umaxent_bench.agents.model.tracks import SensorKey
    from umaxent_bench.core.inputs import Sparse
    from umaxent_bench.core.tables import Names
    from umaxent_bench.kernels.types import Floats


def infer(
    fit: Annotated[Path, typer.Argument(metavar="NPZ", help="A fit from `fit irl --save`, or from Python.")],
    trajectories: Annotated[Path, options.table("as for `fit irl`.")],
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="[default: standard output]")] = None,
) -> None:
    """Write each step's most probable state, given its whole trajectory, with its probability."""
    import numpy as np
    import pandas as pd

    from umaxent_bench.agents.files.track_tables import read_trajectories
    from umaxent_bench.agents.fitting.agent_fit import AgentFit
    from umaxent_bench.bench.reporting.exports import to_csv
    from umaxent_bench.core.tables import Names
    from umaxent_bench.core.writing import write_file
    from umaxent_bench.estimation.fit import labels_of, model_of
    from umaxent_bench.loading import load

    from .presenting import progress

    options.check_outputs([fit, trajectories], [out])
    with progress() as report:
        model: Any = load(fit)
        if not isinstance(model, AgentFit):
            raise ValueError(f"{fit} is a {type(model).__name__}, which has no states to infer")
        population = model_of(model)
        names = labels_of(model) or {}
        mdp = population.mdps[0]
        tasks = None
        if any(other.action_mask.shape != mdp.action_mask.shape for other in population.mdps):
            raise ValueError(f"{fit} has tasks of different sizes, which only fit.infer in Python takes")
        if population.has_tasks:
            numbers = map(str, range(len(population.tasks)))
            tasks = names.get("task_column", "task"), Names("tasks", names.get("tasks") or numbers)
        states = names.get("states") or [str(state) for state in range(mdp.n_original_states)]
        actions = Names("actions", names.get("actions") or map(str, range(mdp.n_actions)))
        sensors = {key: sensor.public() for key, sensor in population.tasks[0].sensors.items()}
        symbols = dict(names.get("symbols", ()))
        horizons = [other.horizon or 0 for other in population.mdps]
        data = read_trajectories(
            trajectories,
            {key: _reading(key, one, symbols.get(key), states) for key, one in sensors.items()},
            actions,
            max(horizons) if all(horizons) else None,
            tasks,
        )
        seen = model.infer(data.readings, actions=data.actions, task=data.tasks)
        found = []
        impossible = seen.log_likelihood == -np.inf
        for number, track in enumerate(next(iter(data.observations.values()))):
            beliefs = np.full((len(track), 1), np.nan) if impossible[number] else seen.smoothed(number)
            if not impossible[number]:  # With memory, each state has a copy for each last action.
                beliefs = beliefs.reshape(len(track), len(states), mdp.copies).sum(axis=2)
            found.append(
                (
                    np.full(len(track), number),
                    np.arange(len(track)),
                    beliefs.argmax(axis=1),
                    beliefs.max(axis=1),
                )
            )
            if number % 1000 == 0:
                report(f"Trajectory {number:,} of {len(seen):,}")
    tracks, steps, best, probabilities = map(np.concatenate, zip(*found, strict=True))
    labels = np.array(data.names.labels, object)
    likeliest = np.where(impossible[tracks], "", np.array(states, object)[best])
    table = to_csv(
        pd.DataFrame(
            {"trajectory": labels[tracks], "step": steps, "state": likeliest, "probability": probabilities}
        ),
        "%.6g",
    )
    if out is None:
        print(table.decode(), end="")
    else:
        write_file(out, table)
        print(f"{len(seen):,} trajectories, log-likelihood {seen.log_likelihood.sum():.4f}. Wrote {out}")
    if impossible.any():
        print(
            f"Warning: under this fit, {impossible.sum():,} are impossible and have no states: "
            f"{Names('trajectories', labels[impossible])}",
            file=sys.stderr,
        )
        raise typer.Exit(options.FAILED)


def _reading(
    key: SensorKey, sensor: Floats | Sparse | Gaussian | None, symbols: list[str] | None, states: list[str]
) -> Names | list[str]:
    """A fit from Python has numbers for names. A Gaussian's columns are its means', or <sensor>_0..."""
    import numpy as np

    from umaxent_bench.agents.model.sensors import Gaussian
    from umaxent_bench.core.tables import Names

    if not isinstance(sensor, Gaussian):
        return Names(
            "channel's symbols", symbols or (states if sensor is None else map(str, range(sensor.shape[-1])))
        )
    if hasattr(sensor.means, "columns"):
        return [str(column) for column in sensor.means.columns]
    name = "observation" if key is None else str(key)
    count = np.atleast_2d(np.transpose(np.asarray(sensor.means))).shape[0]
    return [name] if count == 1 else [f"{name}_{column}" for column in range(count)]
