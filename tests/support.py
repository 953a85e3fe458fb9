"""Helpers that do use the package."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import umaxent_bench as ub
from umaxent_bench.agents.model.population import read_tasks
from umaxent_bench.agents.model.recordings import read_tracks

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "umaxent_bench"]


def mdp_of(model):
    return ub.MDP(
        model.transitions, model.start, model.features, horizon=model.horizon, discount=model.discount
    )


def mdp_of_tables(tables, features=None):
    timing = {"horizon": tables.horizon, "discount": tables.discount, "terminal": tables.terminal}
    return ub.MDP(tables.transitions, tables.start, features, **timing, available=np.isfinite(tables.reward))


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def parts_of(mdp, observations, channel=None, actions=None):
    """Return the internal sensors and tracks."""
    (task,) = read_tasks(mdp, channel)
    return task.sensors, read_tracks(task, observations, actions)


def chain(size):
    """Sparse transitions that step left or right along a line."""
    states = np.arange(size)
    targets = np.column_stack([np.maximum(states - 1, 0), np.minimum(states + 1, size - 1)]).ravel()
    return sparse.csr_array((np.ones(2 * size), (np.arange(2 * size), targets)), shape=(2 * size, size))


def suite_file(folder, name="kld", methods=None, **changes):
    """Write a small copy of a built-in suite. Each change replaces a one-line `key = value`."""
    text = (ROOT / "suites" / f"{name}.toml").read_text(encoding="utf-8")
    changes = {"trials": 3, "sizes": [4, 64], **changes}
    lines = []
    for line in (text if methods is None else text.partition("[[methods]]")[0] + methods).splitlines():
        key = line.partition(" = ")[0]
        lines.append(f"{key} = {changes[key]}" if key in changes else line)
    path = folder / "suite.toml"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def arena_file(folder, text=""):
    (folder / "arena.toml").write_text(
        f"format = 1\nexperiment = 'arena'\ntrials = 2\nsizes = [16]\n{text}", encoding="utf-8"
    )
    return folder / "arena.toml"


def plug_in(folder, source, name="mine", call="mine.py:method", extra=""):
    """Write a plug-in's file, and return its entry for a suite."""
    (folder / "mine.py").write_text(source)
    return f"[[methods]]\nname = '''{name}'''\ncall = '{call}'\n{extra}\n"


def trials_of(folder):
    return pd.read_csv(folder / "trials.csv", dtype=str).drop(columns="seconds")


def python(code, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def real_data(name):
    path = Path(os.environ.get("UMAXENT_BENCH_DATA", "")) / name
    if not (os.environ.get("UMAXENT_BENCH_DATA") and path.exists()):
        pytest.skip(f"set UMAXENT_BENCH_DATA to a folder that holds {name}; see docs/real-data.md")
    return path
