"""Starting a process that runs one tree's benchmarks, and talking to it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from umaxent_bench.core.inputs import Document

from .libraries import BuildError
from .trees import Tree

Message = Document
DIED = "the process died"
CAN_PIN = hasattr(os, "sched_setaffinity")
_START = """
import importlib, importlib.util, sys
spec = importlib.util.spec_from_file_location("_tracker", sys.argv.pop(1))
sys.modules["_tracker"] = importlib.util.module_from_spec(spec)
importlib.import_module("_tracker.plugin").main()
"""
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Collected(NamedTuple):
    benchmarks: dict[str, str]  # Each one's pytest id, by its name.
    errors: dict[str, str]  # By the file that could not be imported.


class Worker:
    """It lasts until the `stack` closes."""

    def __init__(self, tree: Tree, stack: ExitStack, is_profiled: bool = False) -> None:
        self._tree = tree
        self._output = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        # A benchmark's own child processes then import the same code.
        path = os.pathsep.join(filter(None, [*map(str, tree.import_path), os.environ.get("PYTHONPATH")]))
        environment = os.environ | _ONE_THREAD | {"PYTHONPATH": path}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Each round would compile every module again.
        if is_profiled:
            environment["NUMBA_ENABLE_SYS_MONITORING"] = (
                "1"  # From Python 3.12, kernels are otherwise unseen.
            )
        package = Path(__file__).parent / "worker" / "__init__.py"
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, package, json.dumps(asdict(tree), default=str)],
            cwd=tree.folder / tree.start,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            start_new_session=True,  # So that Ctrl-C does not pass for a benchmark that failed.
        )
        stack.callback(self._close)

    def collected(self) -> Collected:
        """This is its first reply."""
        reply = self.receive()
        if "benchmarks" not in reply:
            self._output.seek(0)
            last_words = " ".join(self._output.read().strip().splitlines()[-3:])
            return Collected({}, {"pytest": last_words.replace(f"{self._tree.folder}/", "") or DIED})
        return Collected(reply["benchmarks"], reply["errors"])

    def send(self, do: str, **details: object) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # If it has died, `receive` says so.
            self._process.stdin.write(json.dumps({"do": do, **details}).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> Message:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        return dict(json.loads(line)) if line else {"failure": DIED, "is_over": True}

    def use_cores(self, cores: set[int]) -> None:
        if CAN_PIN:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(self._process.pid, cores)

    def _close(self) -> None:
        """The last test has torn down every fixture, unless the command was interrupted."""
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()


def benchmarks_in(tree: Tree, only: str = "") -> dict[str, str]:
    """Return the pytest id of each benchmark whose name contains `only`, in any letter case."""
    with ExitStack() as stack:
        benchmarks, errors = Worker(tree, stack).collected()
    for file, error in errors.items():
        raise BuildError(f"{tree.label} does not import. In {file}: {error}")
    if not benchmarks:
        raise ValueError(
            f"there are no benchmarks in {' '.join(tree.paths) or 'this repository'}. A benchmark is a "
            "pytest test that takes the `benchmark` fixture, and calls benchmark(function, *arguments)"
        )
    return {name: benchmarks[name] for name in containing(only, list(benchmarks))}


def containing(only: str, names: list[str]) -> list[str]:
    if not (found := [name for name in names if only.casefold() in name.casefold()]):
        raise ValueError(f"--only is {only!r}, which is in none of these names: {', '.join(names)}")
    return found
