"""A suite made ready to run, and the running of whatever its store lacks."""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import chdir, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..datasets import MissingDataError
from ..experiments.contract import Experiment, Setting
from ..models import limits
from ..worlds.catalogue import WORLDS
from .dispatch import dispatch
from .plug_ins import Function, resolved
from .pools import DaskPool, LocalPool, Pool
from .provenance import PACKAGE_FINGERPRINT, fingerprint, versions
from .store import Cell, Store
from .suite import Entry, Suite, read_suite
from .work import KEYS, OUTCOMES, Finished, Job, Row, Task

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
        suite, experiment, sizes = self.suite, self.job.experiment, self.suite.sizes or []
        settings, limit = experiment.settings(), suite.time_limit or math.inf
        common = fingerprint(
            PACKAGE_FINGERPRINT,
            versions(),
            suite.experiment,
            experiment.scenario_key(),
            suite.seed,
            self.data_fingerprint,
        )
        keys = {
            (*setting.values(), name): fingerprint(
                common, setting, experiment.code_of(setting), name, method.fingerprint
            )
            for setting in settings
            for name, method in self.job.methods.items()
        }

        def cell(setting: Setting, trial: int, method: str, n: int) -> Cell:
            return keys[*setting.values(), method], trial, n

        known = {
            cell: row
            for key in keys.values()
            for cell, row in store.rows(key).items()
            if row.get("seconds", 0) <= limit
        }
        tasks = [
            Task(setting, trial, method, missing)
            for setting in settings
            for trial in range(suite.trials)
            for method in self.job.methods
            if (missing := [n for n in sizes if cell(setting, trial, method, n) not in known])
        ]
        total, new = len(keys) * suite.trials * len(sizes), sum(len(task.sizes) for task in tasks)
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
            for n in sizes
            for method in self.job.methods
        ], new

    def _execute(
        self, tasks: list[Task], jobs: int, scheduler: str | None
    ) -> Generator[list[Finished], None, None]:
        if not tasks or (jobs == 1 and scheduler is None):
            yield from (self.job.run([task]) for task in tasks)
            return
        if scheduler is None:  # Compile here once, instead of once in each worker.
            self.job.run(list({task.method: task for task in reversed(tasks)}.values()), only_warm_up=True)
        pool: Pool = LocalPool(min(jobs, len(tasks))) if scheduler is None else DaskPool(scheduler)
        with closing(pool):
            yield from dispatch(self.job, tasks, pool)


class Callables(NamedTuple):
    """What a caller adds from Python, by name."""

    methods: Mapping[str, Function]
    worlds: Mapping[str, Function]
    metrics: Mapping[str, Function]


_OTHER_COLUMNS = (*KEYS, *OUTCOMES, "applicable", "sketch")


def prepare(path: Path, callables: Callables, data: Path | None, **overrides: Any) -> Run:
    """Check everything that can be checked before any work is done."""
    suite, experiment = read_suite(path, **overrides)
    _extend(experiment, suite, callables, path)
    listed = {*(entry.name for entry in suite.methods), *callables.methods}
    defaults = [
        Entry(name=name) for name in experiment.default_methods(bool(suite.methods)) if name not in listed
    ]
    methods = resolved("method", [*defaults, *suite.methods], callables.methods, experiment.methods, path)
    if not methods:
        raise ValueError(f"{path}: methods: there are none to run")

    data, data_fingerprint = data or (path.parent / suite.data if suite.data else None), None
    if experiment.data_needed:
        if data is None:
            raise ValueError(
                f"this suite needs --data PATH: {experiment.data_needed}; {experiment.data_source}"
            )
        try:
            data_fingerprint = fingerprint(*(file.read_bytes() for file in experiment.load(data)))
        except MissingDataError as error:
            raise MissingDataError(
                f"{error}. This suite needs {experiment.data_needed}; {experiment.data_source}"
            ) from None
        suite = suite.model_copy(update={"data": data.resolve().name})
    elif data is not None:
        raise ValueError(f"the {suite.experiment} experiment draws its own data, and reads no file")
    sizes = list(suite.sizes or experiment.default_sizes())
    if not sizes:
        raise ValueError(f"{path}: sizes: Field required")
    n_rows = len(experiment.settings()) * suite.trials * len(sizes) * len(methods)
    limits.check("settings * trials * sizes * methods", n_rows, limits.RESULT_ROWS)
    experiment.check_sizes(sizes)
    return Run(
        suite.model_copy(update={"sizes": sizes}),
        Job(experiment, methods, suite.seed, suite.time_limit),
        data_fingerprint,
    )


def _extend(experiment: Experiment[Any], suite: Suite, callables: Callables, path: Path) -> None:
    if not experiment.ranks:
        if suite.worlds or suite.metrics or callables.worlds or callables.metrics:
            raise ValueError(
                'worlds and metrics of your own need experiment = "arena", '
                f"but {path} has {suite.experiment!r}"
            )
        return
    entries = suite.worlds or ([] if callables.worlds else [Entry(name=name) for name in WORLDS])
    worlds = resolved("world", entries, callables.worlds, WORLDS, path)
    metrics = resolved("metric", suite.metrics, callables.metrics, {}, path)
    extended = [{name: one.extension() for name, one in found.items()} for found in (worlds, metrics)]
    with chdir(Path.cwd()):  # This calls each world once.
        experiment.extend(extended[0], extended[1], suite.seed)
    if taken := set(metrics) & {*_OTHER_COLUMNS, *experiment.metrics, *experiment.settings()[0]}:
        name = min(taken)
        raise ValueError(f"metric {name!r}: the rows already have a column of that name")
