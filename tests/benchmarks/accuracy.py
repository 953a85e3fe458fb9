"""The gate's checks of accuracy. Both sides get the same data, and their errors are paired."""

import json
import shutil
import subprocess
from functools import partial
from typing import NamedTuple

import numpy as np

from tests.benchmarks.trees import ROOT
from umaxent_bench.bench.experiments.intervals import mean_interval

TOLERANCE, LEVEL = 0.02, 0.99  # As in `umaxent-bench compare`.
# Drawing would be half of such a short run. Up to ed6b03e, the workflow was at the top of the package.
_COMMAND = """
import importlib, os, runpy
inside = "bench." if os.path.exists("umaxent_bench/bench/workflow.py") else ""
importlib.import_module(f"umaxent_bench.{inside}workflow").report_files = lambda results: {}
runpy.run_module("umaxent_bench", run_name="__main__")
"""
_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Outcome(NamedTuple):
    verdict: str  # "same", "new", "regression", "failing" or "not compared"
    details: str


def _started(tree, *arguments):
    return subprocess.Popen([tree.python, "-c", _COMMAND, *arguments], cwd=tree.folder, **_PIPES)


def suite(file, needs, trials, base, new):
    """Run one suite file on both sides: the base's, if it has one, since newer code must read older files."""
    if not (base.folder / needs).exists():
        return Outcome("new", "")
    path = base.folder / file if (base.folder / file).exists() else ROOT / file
    folders = [tree.folder / ".bench" / "runs" / path.stem for tree in (base, new)]
    shutil.rmtree(folders[1], ignore_errors=True)  # Stored rows do not know of every library's version.
    runs = [
        _started(tree, "run", path, f"--trials={trials}", "--jobs=1", "--out", folder)
        for tree, folder in zip((base, new), folders, strict=True)
    ]
    messages = [run.communicate()[1][-500:] for run in runs]
    for side, verdict in ((1, "failing"), (0, "not compared")):
        if runs[side].returncode not in (0, 3):
            return Outcome(verdict, messages[side])
    comparing = _started(new, "compare", *folders)
    details = "".join(comparing.communicate())
    return Outcome({0: "same", 3: "regression"}.get(comparing.returncode, "not compared"), details)


def gps(base, new):
    runs = [
        subprocess.Popen(
            [tree.python, "-m", "tests.benchmarks.gps_accuracy", tree.folder], cwd=ROOT, **_PIPES
        )
        for tree in (base, new)
    ]
    outputs = [run.communicate() for run in runs]
    for side, verdict in ((1, "failing"), (0, "not compared")):
        if runs[side].returncode:
            return Outcome(verdict, outputs[side][1][-500:])
    before, after = (json.loads(printed) for printed, _ in outputs)
    return Outcome("new", "") if before is None else paired(np.array(before), np.array(after))


def paired(before, after):
    losses = (after - before) / ((after + before) / 2)
    low, high = mean_interval(losses, LEVEL)
    details = (
        f"Mean error on {len(before)} towns: {before.mean():.4f} to {after.mean():.4f}, "
        f"worse by {losses.mean():.3f} ({low:.3f} to {high:.3f})"
    )
    return Outcome("regression" if losses.mean() > TOLERANCE and low > 0 else "same", details)


CHECKS = {
    "accuracy/kld": partial(suite, "suites/kld.toml", "suites/kld.toml", 40),
    "accuracy/ile": partial(suite, "suites/ile.toml", "suites/ile.toml", 5),
    "accuracy/arena": partial(suite, "tests/benchmarks/arena.toml", "suites/arena.toml", 8),
    "accuracy/routes_by_gps": gps,
}
