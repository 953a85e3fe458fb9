"""A suite made ready to run, and the running of whatever its store lacks."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..experiments.contract import Method, Setting
from ..models import limits
from . import methods
from .dispatch import dispatch
from .pools import DaskPool, LocalPool, Pool
from .provenance import PACKAGE_FINGERPRINT, fingerprint, versions
from .store import Cell, Store
from .suite import Suite, read_suite
from .work import Finished, Job, Row, Task

Progress = Callable[[int, int], None]  # Rows finished, and rows in all.


@dataclass(frozen=True)
class Run:
    suite: Suite
    job: Job
    data_fingerprint: str | None

    def rows(
        self, store: Store, jobs: int, scheduler: str | None, progress: Progress
    ) -> tuple[list[Row], int]:
        """Return every row, in a fixed order, and how many had to be computed."""
        suite, settings = self.suite, self.job.experiment.settings()
        common = fingerprint(
            PACKAGE_FINGERPRINT,
            versions(),
            suite.experiment,
            suite.scenario,
            suite.seed,
            self.data_fingerprint,
        )
        keys = {
            (*setting.values(), name): fingerprint(common, setting, name, method.fingerprint)
            for setting in settings
            for name, method in self.job.methods.items()
        }

        def cell(setting: Setting, trial: int, method: str, n: int) -> Cell:
            return keys[*setting.values(), method], trial, n

        known = {cell: row for key in keys.values() for cell, row in store.rows(key).items()}
        tasks = [
            Task(setting, trial, method, missing)
            for setting in settings
            for trial in range(suite.trials)
            for method in self.job.methods
            if (missing := [n for n in suite.sizes if cell(setting, trial, method, n) not in known])
        ]
        total, new = len(keys) * suite.trials * len(suite.sizes), sum(len(task.sizes) for task in tasks)
        done = total - new
        progress(done, total)
        with closing(self._execute(tasks, jobs, scheduler)) as batches:
            for batch in batches:
                rows = {
                    cell(*task[:3], n): row
                    for task, rows, _ in batch
                    for n, row in zip(task.sizes, rows, strict=True)
                }
                store.add((cell, row) for cell, row in rows.items() if "error" not in row)
                known |= rows
                done += len(rows)
                progress(done, total)
        return [
            {**setting, "trial": trial, "n": n, "method": method, **known[cell(setting, trial, method, n)]}
            for setting in settings
            for trial in range(suite.trials)
            for n in suite.sizes
            for method in self.job.methods
        ], new

    def _execute(
        self, tasks: list[Task], jobs: int, scheduler: str | None
    ) -> Generator[list[Finished], None, None]:
        if not tasks or (jobs == 1 and scheduler is None):
            yield from (self.job.run([task]) for task in tasks)
            return
        if scheduler is None:  # Compile here once, instead of once in each worker.
            for task in {task.method: task for task in reversed(tasks)}.values():
                self.job.warm_up(task)
        pool: Pool = LocalPool(min(jobs, len(tasks))) if scheduler is None else DaskPool(scheduler)
        with closing(pool):
            yield from dispatch(self.job, tasks, pool)


def prepare(path: Path, callables: Mapping[str, Method], data: Path | None, **overrides: Any) -> Run:
    """Check everything that can be checked before any work is done."""
    suite, experiment = read_suite(path, **overrides)
    names = [*(entry.name for entry in suite.methods), *callables]
    if not names:
        raise ValueError(f"{path}: methods: there are none to run")
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{path}: methods: two are named {name!r}")
    n_rows = len(experiment.settings()) * suite.trials * len(suite.sizes) * len(names)
    limits.check("settings * trials * sizes * methods", n_rows, limits.RESULT_ROWS)

    data, data_fingerprint = data or (path.parent / suite.data if suite.data else None), None
    if experiment.data_needed:
        if data is None:
            raise ValueError(f"this suite needs --data PATH: a CSV file of {experiment.data_needed}")
        experiment.load(data)
        suite, data_fingerprint = suite.model_copy(update={"data": data.name}), fingerprint(data.read_bytes())
    elif data is not None:
        raise ValueError(f"the {suite.experiment} experiment draws its own data, and reads no file")
    experiment.check_sizes(suite.sizes)

    runnables = {}
    entries = {entry.name: entry for entry in suite.methods}
    for name in names:
        try:
            if name in entries:
                runnables[name] = methods.from_entry(entries[name], experiment.methods, path.parent)
            else:
                runnables[name] = methods.from_callable(name, callables[name])
        except ValueError as error:
            raise ValueError(f"{f'{path}: ' if name in entries else ''}method {name!r}: {error}") from error
    return Run(suite, Job(experiment, runnables, suite.seed), data_fingerprint)
