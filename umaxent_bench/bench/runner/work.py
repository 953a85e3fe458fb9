"""What a worker does: run methods on trials, and score them."""

import math
import os
import pickle
import sysconfig
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from umaxent_bench import ConvergenceWarning
from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.threads import one_thread

from ..experiments.contract import AnyExperiment, BlameError, MetricError, Setting, Trial
from ..methods.contract import NotApplicableError, Problem
from .plug_ins import Runnable
from .provenance import PACKAGE_FINGERPRINT
from .stopping import TimedOut, heeding_ctrl_c, timed, timed_out_message

Row = Document
# A row has its setting, then these keys, its metrics, and these outcomes.
KEYS = ("trial", "n", "method")
OUTCOMES = ("converged", "iterations", "seconds", "error", "digest")

# Warning filters and plug-in imports are process-wide, and a Dask worker may have many threads.
_ONE_AT_A_TIME = threading.Lock()
_NOT_THE_USERS = (
    f"{Path(__file__).parents[2]}{os.sep}",
    "<frozen",
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)


class Assignment(NamedTuple):
    setting: Setting
    trial: int
    method: str
    sizes: Sequence[int]


class Finished(NamedTuple):
    task: Assignment
    rows: list[Row]  # One for each size.
    seconds: float


@dataclass
class Job:
    experiment: AnyExperiment
    methods: dict[str, Runnable]
    seed: int
    time_limit: float | None = None
    may_exit: bool = False  # Whether this process is a worker that can be ended and replaced.
    _warm: set[str] = field(default_factory=set, init=False)
    _latest: tuple[Setting, int, Trial] | None = field(default=None, init=False)

    def run(self, tasks: Sequence[Assignment], only_warm_up: bool = False) -> list[Finished]:
        # Trials fill the cores, and one thread a fit keeps `seconds` comparable.
        with (
            _ONE_AT_A_TIME,
            warnings.catch_warnings(),
            one_thread(),
            _libraries().limit(limits=1),
            heeding_ctrl_c() as check,
        ):
            warnings.simplefilter("ignore", ConvergenceWarning)  # The rows record it.
            for task in tasks:
                self._warm_up(task, check)
            return [] if only_warm_up else [self._finish(task, check) for task in tasks]

    def failed(self, task: Assignment, error: str) -> Finished:
        rows: list[Row] = [{"converged": False, "error": error} for _ in task.sizes]
        with suppress(BlameError):
            rows = [
                row | {"digest": self._trial(task).digest(n)} for row, n in zip(rows, task.sizes, strict=True)
            ]
        return Finished(task, rows, 0.0)

    def _warm_up(self, task: Assignment, check: Callable[[], None]) -> None:
        """Run a built-in method once, unrecorded, so that no short fit's row pays for its imports."""
        if (
            task.method not in self._warm
            and self.methods[task.method].built_in
            and not self.experiment.long_fits
        ):
            self._warm.add(task.method)
            self._row(task, task.sizes[0], check)

    def _finish(self, task: Assignment, check: Callable[[], None]) -> Finished:
        began = time.perf_counter()
        with suppress(BlameError):
            self._trial(task).digest(task.sizes[-1])  # Draws the largest sample, which the others share.
        rows = [self._row(task, n, check) for n in task.sizes]
        return Finished(task, rows, time.perf_counter() - began)

    def _trial(self, task: Assignment) -> Trial:
        if self._latest is None or self._latest[:2] != task[:2]:
            with chdir(os.getcwd()):  # Puts back what a plug-in changes.
                self._latest = (
                    task.setting,
                    task.trial,
                    self.experiment.draw(self.seed, task.setting, task.trial),
                )
        return self._latest[2]

    def _row(self, task: Assignment, n: int, check: Callable[[], None]) -> Row:
        row: Row = {"converged": False}
        try:
            with chdir(os.getcwd()):
                self._fill(row, task, n)
        except TimedOut:
            row |= {"error": timed_out_message(self.time_limit or 0), "seconds": self.time_limit}
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if isinstance(error, NotApplicableError) and self.experiment.ranks:
                row |= {"converged": True, "applicable": False}
            else:
                row["error"] = _described(error) + (_place_of(error) if self.experiment.ranks else "")
        check()
        return row

    def _fill(self, row: Row, task: Assignment, n: int) -> None:
        trial = self._trial(task)
        method = self.methods[task.method]
        row["digest"] = trial.digest(n)
        own = () if self.experiment.seeds_methods_alike else (task.method,)
        problem = trial.problem(
            n, (self.seed, task.setting, task.trial, n, "method", *own), method.sees_truth
        )
        if method.prior_std is not None:
            assert isinstance(problem, Problem)
            problem = replace(problem, prior_std=method.prior_std)
        answer, row["seconds"] = timed(
            partial(method.function, problem, **method.options), self.time_limit, self.may_exit
        )
        if answer is None:
            raise ValueError("the method returned None")
        if answer is NotImplemented:
            raise NotApplicableError("the method does not apply here")
        try:
            scored = trial.score(answer, n)
        except MetricError as error:
            scored = error.scores
            row["error"] = _described(error) + _place_of(error)
        scores = {metric: float(value) for metric, value in scored.items() if value is not None}
        if any(map(math.isnan, scores.values())):
            raise ValueError("the method's answer scores NaN")
        iterations = getattr(answer, "iterations", None)
        row |= scores | {
            "converged": bool(getattr(answer, "converged", True)),
            "iterations": None if iterations is None else int(iterations),
        }
        if task.trial == 0 and (sketch := trial.sketch(answer)) is not None:
            row["sketch"] = sketch


@lru_cache(maxsize=1)
def _libraries() -> ThreadpoolController:
    """The BLAS libraries, whose sums depend on their number of threads."""
    import scipy.linalg  # noqa: F401  It brings one of its own.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _described(error: BaseException) -> str:
    """One line that any file can hold, whatever the exception says or does."""
    text = "ValueError" if isinstance(error, OutOfRangeError) else type(error).__name__
    with suppress(Exception):
        text = str(error) if isinstance(error, BlameError) else f"{text}: {error}"
    return " ".join(text.replace("\0", " ").split()).encode(errors="backslashreplace").decode()[:2000]


def _place_of(error: BaseException) -> str:
    """Name the last line of the user's own code that the error passed through."""
    while isinstance(error, BlameError) and error.__cause__ is not None:
        error = error.__cause__
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    theirs = [(file, line) for file, line in frames if not file.startswith(_NOT_THE_USERS)]
    return f" ({Path(theirs[-1][0]).name}, line {theirs[-1][1]})" if theirs else ""


def run_remotely(package: str, job: bytes, tasks: Sequence[Assignment]) -> list[Finished]:
    if package != PACKAGE_FINGERPRINT:
        raise ValueError(
            "a worker has other umaxent-bench code than this process; install the same, and restart it"
        )
    return _unpickled(job).run(tasks)


@lru_cache(maxsize=2)
def _unpickled(job: bytes) -> Job:
    unpickled: Job = pickle.loads(job)
    return unpickled
