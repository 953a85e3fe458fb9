"""What a worker does: run methods on trials, and score them."""

import math
import pickle
import threading
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ..experiments.contract import Experiment, Setting, Trial
from ..solvers.fit import ConvergenceWarning
from .methods import Runnable
from .provenance import PACKAGE_FINGERPRINT

Row = dict[str, Any]

# Warning filters and plug-in imports are process-wide, and a Dask worker may have many threads.
_ONE_AT_A_TIME = threading.Lock()


class Task(NamedTuple):
    setting: Setting
    trial: int
    method: str
    sizes: Sequence[int]


class Finished(NamedTuple):
    task: Task
    rows: list[Row]  # One for each size.
    seconds: float


@dataclass
class Job:
    experiment: Experiment[Any]
    methods: dict[str, Runnable]
    seed: int
    _warm: set[str] = field(default_factory=set)
    _latest: tuple[Setting, int, Trial] | None = None

    def run(self, tasks: Sequence[Task]) -> list[Finished]:
        with _ONE_AT_A_TIME, warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The rows record it.
            return [self._finish(task) for task in tasks]

    def warm_up(self, task: Task) -> None:
        """Run a built-in method once, untimed, so that no row pays for compiling or loading."""
        if task.method not in self._warm and self.methods[task.method].built_in:
            self._warm.add(task.method)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                self._row(task, task.sizes[0])

    def failed(self, task: Task, error: str) -> Finished:
        trial = self._trial(task)
        return Finished(
            task, [{"converged": False, "error": error, "digest": trial.digest(n)} for n in task.sizes], 0.0
        )

    def _finish(self, task: Task) -> Finished:
        self.warm_up(task)
        began = time.perf_counter()
        self._trial(task).digest(task.sizes[-1])  # Draws the largest sample, which the others share.
        rows = [self._row(task, n) for n in task.sizes]
        return Finished(task, rows, time.perf_counter() - began)

    def _trial(self, task: Task) -> Trial:
        if self._latest is None or self._latest[:2] != task[:2]:
            self._latest = task.setting, task.trial, self.experiment.draw(self.seed, task.setting, task.trial)
        return self._latest[2]

    def _row(self, task: Task, n: int) -> Row:
        trial, method = self._trial(task), self.methods[task.method]
        seed = self.seed, task.setting, task.trial, n, "method", task.method
        problem = trial.problem(n, seed, method.sees_truth)
        row: Row = {"converged": False, "digest": trial.digest(n)}
        try:
            began = time.perf_counter()
            answer = method.function(problem, **method.options)
            row["seconds"] = time.perf_counter() - began
            if answer is None:
                raise ValueError("the method returned None")
            scores = {metric: float(value) for metric, value in trial.score(answer).items()}
            if any(map(math.isnan, scores.values())):
                raise ValueError("the method's answer scores NaN")
            iterations = getattr(answer, "iterations", None)
            iterations = None if iterations is None else int(iterations)
            return (
                row
                | scores
                | {"converged": bool(getattr(answer, "converged", True)), "iterations": iterations}
            )
        except (Exception, SystemExit) as error:
            return row | {"error": " ".join(f"{type(error).__name__}: {error}".split())}


def run_remotely(package: str, job: bytes, tasks: Sequence[Task]) -> list[Finished]:
    if package != PACKAGE_FINGERPRINT:
        raise ValueError(
            "a worker has other umaxent-bench code than this process; install the same, and restart it"
        )
    return _unpickled(job).run(tasks)


@lru_cache(maxsize=2)
def _unpickled(job: bytes) -> Job:
    unpickled: Job = pickle.loads(job)
    return unpickled
