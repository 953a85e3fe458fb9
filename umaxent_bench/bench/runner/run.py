"""A suite made ready to run, and the running of whatever its store lacks."""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import chdir, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from umaxent_bench.core import limits

from ..datasets import MissingDataError
from ..experiments.contract import AnyExperiment, Setting
from ..worlds.catalogue import EVERY_WORLD, WORLDS
from ..worlds.experts import EXPERTS
from .dispatch import dispatch, run_here
from .plug_ins import Function, Runnable, resolved
from .pools import DaskPool, LocalPool, Workers
from .provenance import PACKAGE_FINGERPRINT, fingerprint, versions
from .store import Cell, Store
from .suite import Entry, Suite, read_suite, versioned_if_built_in
from .tuning import best_candidates, candidates
from .work import KEYS, OUTCOMES, Assignment, Finished, Job, Row

Progress = Callable[[int, int], None]  # Rows finished, and rows in all.


class Outcomes(NamedTuple):
    rows: list[Row]  # In a fixed order.
    computed: int  # The others came from the store.
    tuned: dict[str, dict[str, str]]  # The candidate that was chosen, by division and method.


@dataclass(frozen=True)
class Run:
    suite: Suite
    job: Job
    data_fingerprint: str | None

    def methods(self) -> dict[str, Runnable]:
        """Return the methods as the results name them. Where they are tuned, each is its first candidate."""
        if not self.job.experiment.tuning():
            return self.job.methods
        families: dict[str, Runnable] = {}
        for method in self.job.methods.values():
            families.setdefault(method.family, method)
        return families

    def rows(self, store: Store, jobs: int, scheduler: str | None, progress: Progress) -> Outcomes:
        experiment = self.job.experiment
        trials = range(self.suite.trials)
        compute = partial(self._rows, store=store, jobs=jobs, scheduler=scheduler, progress=progress)
        if not (tuning := experiment.tuning()):
            return Outcomes(*compute(trials, lambda _: self.job.methods), {})
        # Development trials have negative numbers, so no scored trial shares their seeds.
        tried, _ = compute(range(-tuning[0], 0), lambda _: self.job.methods)
        metrics = experiment.divisions()
        families = list(self.methods())
        scored = [(_division(row), metrics.get(_division(row)) or "regret", row) for row in tried]
        tuned = best_candidates(scored, self.job.methods)
        rows, new = compute(trials, lambda setting: [tuned[_division(setting)][name] for name in families])
        rows = [row | {"method": self.job.methods[row["method"]].family} for row in rows]
        return Outcomes(rows, new, tuned)

    def _rows(
        self,
        trials: range,
        tried_in: Callable[[Setting], Iterable[str]],
        store: Store,
        jobs: int,
        scheduler: str | None,
        progress: Progress,
    ) -> tuple[list[Row], int]:
        """Return every row, and how many had to be computed."""
        suite, experiment = self.suite, self.job.experiment
        settings = experiment.settings()
        limit = suite.time_limit or math.inf
        common = fingerprint(
            PACKAGE_FINGERPRINT,
            versions(),
            suite.experiment,
            experiment.scenario_key(),
            suite.seed,
            self.data_fingerprint,
        )

        def methods_in(setting: Setting) -> list[str]:
            return [
                name for name in tried_in(setting) if experiment.runs(setting, self.job.methods[name].family)
            ]

        keys = {
            (*setting.values(), name): fingerprint(
                common, setting, experiment.code_of(setting), name, self.job.methods[name].fingerprint
            )
            for setting in settings
            for name in methods_in(setting)
        }
        wanted = [
            (setting, trial, experiment.sizes_of(setting, suite.sizes or []), methods_in(setting))
            for setting in settings
            for trial in experiment.trials_of(setting, trials)
        ]

        def cell(setting: Setting, trial: int, method: str, n: int) -> Cell:
            return keys[*setting.values(), method], trial, n

        known = {
            cell: row
            for key in keys.values()
            for cell, row in store.rows(key).items()
            if row.get("seconds", 0) <= limit
        }
        tasks = [
            Assignment(setting, trial, method, missing)
            for setting, trial, sizes, methods in wanted
            for method in methods
            if (missing := [n for n in sizes if cell(setting, trial, method, n) not in known])
        ]
        total = sum(len(sizes) * len(methods) for _, _, sizes, methods in wanted)
        new = sum(len(task.sizes) for task in tasks)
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
            for setting, trial, sizes, methods in wanted
            for n in sizes
            for method in methods
        ], new

    def _execute(
        self, tasks: list[Assignment], jobs: int, scheduler: str | None
    ) -> Generator[list[Finished], None, None]:
        if not tasks or (jobs == 1 and scheduler is None):
            yield from run_here(self.job, tasks)
            return
        if scheduler is None:  # Compile here once, instead of once in each worker.
            self.job.run(list({task.method: task for task in reversed(tasks)}.values()), only_warm_up=True)
        pool: Workers = LocalPool(min(jobs, len(tasks))) if scheduler is None else DaskPool(scheduler)
        with closing(pool):
            yield from dispatch(self.job, tasks, pool)


def _division(setting: Setting) -> str:
    return str(setting.get("division", "all"))


class Callables(NamedTuple):
    """What a caller adds from Python, by name."""

    methods: Mapping[str, Function]
    worlds: Mapping[str, Function]
    metrics: Mapping[str, Function]
    experts: Mapping[str, Function]


_OTHER_COLUMNS = (*KEYS, *OUTCOMES, "applicable", "sketch")


def prepare(
    path: Path,
    callables: Callables,
    data: Path | None,
    stored: Collection[str] = (),
    rivals: Sequence[Entry] = (),
    division: str | None = None,
    **overrides: object,
) -> Run:
    """Check everything that can be checked before any work is done.

    The `stored` methods are not run again, and the `rivals` join the suite's own.
    """
    suite, experiment = read_suite(path, division, **overrides)
    if "version" in suite.scenario:
        suite, experiment = versioned_if_built_in(
            suite, bool(callables.worlds or callables.experts), str(path)
        )
    _extend(experiment, suite, callables, path)
    own = {entry.name for entry in suite.methods}
    suite = suite.model_copy(
        update={"methods": [*(one for one in rivals if one.name not in own), *suite.methods]}
    )
    listed = {*(entry.name for entry in suite.methods), *callables.methods}
    defaults = [
        Entry(name=name) for name in experiment.default_methods(bool(suite.methods)) if name not in listed
    ]
    methods = resolved("method", [*defaults, *suite.methods], callables.methods, experiment.methods, path)
    methods = {
        name: one for name, one in methods.items() if not (one.built_in and {name, one.family} & {*stored})
    }
    if not methods:
        raise ValueError(f"{path}: methods: there are none to run")
    if tuning := experiment.tuning():
        methods = candidates(methods, tuning[1])

    data = data or (path.parent / suite.data if suite.data else None)
    data_fingerprint = None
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


def _extend(experiment: AnyExperiment, suite: Suite, callables: Callables, path: Path) -> None:
    if not experiment.ranks:
        if suite.worlds or suite.metrics or suite.experts or any(callables[1:]):
            raise ValueError(
                'experts, worlds and metrics of your own need experiment = "arena", '
                f"but {path} has {suite.experiment!r}"
            )
        return
    entries = suite.worlds or ([] if callables.worlds else [Entry(name=name) for name in WORLDS])
    worlds = resolved("world", entries, callables.worlds, EVERY_WORLD, path)
    metrics = resolved("metric", suite.metrics, callables.metrics, {}, path)
    own = {*(entry.name for entry in suite.experts), *callables.experts}
    entries = [*(Entry(name=name) for name in EXPERTS if name not in own), *suite.experts]
    experts = resolved("expert", entries, callables.experts, EXPERTS, path)
    extended = [
        {name: one.extension() for name, one in found.items()} for found in (worlds, experts, metrics)
    ]
    with chdir(Path.cwd()):  # This calls each world once.
        experiment.extend(extended[0], extended[1], extended[2], suite.seed)
    if taken := set(metrics) & {*_OTHER_COLUMNS, *experiment.metrics, *experiment.settings()[0]}:
        name = min(taken)
        raise ValueError(f"metric {name!r}: the rows already have a column of that name")
