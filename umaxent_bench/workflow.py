"""Run a suite, then report on it."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import cpu_count
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .experiments.contract import Method
from .models import arrays, limits
from .reporting.page import REPORT, report_files
from .reporting.results import CLAIMS, SUMMARY, TRIALS, Results, read_results, results_of
from .runner.folder import MANIFEST, Folder, locked_folder
from .runner.run import prepare
from .runner.store import opened_store
from .runner.suite import locate

PathLike = str | os.PathLike[str]


class Outcome(NamedTuple):
    results: Results
    folder: Path
    computed: int  # The other rows came from the store.


def run_suite(
    suite: PathLike,
    *,
    out: PathLike | None = None,
    methods: Mapping[str, Method] | None = None,
    trials: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Run a suite, write its result folder, and return one row for each fit.

    Rows that the folder already holds, from the same code and parameters, are not computed
    again. A method that fails leaves rows with an `error`, and one warning.

    Parameters
    ----------
    suite
        A built-in name, or the path of a TOML file.
    out
        The result folder; by default `runs/<suite>`.
    methods
        Names and callables `method(problem)`, added to the suite's own.
    trials, seed
        Override the suite's.
    jobs
        Worker processes; by default one a core. With 1, methods run in this process.
    scheduler
        The address of a Dask scheduler, whose workers are used instead.
    data
        The CSV file, for a suite that runs on real data.
    """
    results = execute(suite, out, methods, trials, seed, jobs, scheduler, data).results
    if failed := results.count("failed"):
        warnings.warn(f"{failed} fits failed; see the `error` column", stacklevel=2)
    return results.trials


def execute(
    suite: PathLike,
    out: PathLike | None,
    methods: Mapping[str, Method] | None,
    trials: int | None,
    seed: int | None,
    jobs: int | None,
    scheduler: str | None,
    data: PathLike | None,
) -> Outcome:
    if methods is not None and not isinstance(methods, Mapping):
        raise ValueError("methods must map names to callables")
    jobs = cpu_count() if jobs is None else arrays.whole_number("jobs", jobs)
    limits.check("jobs", jobs, max(limits.JOBS, cpu_count()))
    trials = None if trials is None else arrays.whole_number("trials", trials)
    seed = None if seed is None else arrays.whole_number("seed", seed, least=0)
    path = locate(suite if isinstance(suite, str) else Path(suite))
    run = prepare(path, methods or {}, None if data is None else Path(data), trials=trials, seed=seed)

    with locked_folder(Path("runs", path.stem) if out is None else Path(out)) as folder:
        folder.refuse_to_overwrite([MANIFEST, TRIALS, SUMMARY, CLAIMS, REPORT])
        console = Console(stderr=True)
        bar = Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=console, redirect_stdout=False
        )
        with opened_store(folder.private) as store, bar:
            task = bar.add_task("Fitting", total=None)
            rows, computed = run.rows(
                store, jobs, scheduler, lambda done, total: bar.update(task, completed=done, total=total)
            )
        results = results_of(run, rows)
        _write(folder, results, results.data_files())
    return Outcome(results, folder.path, computed)


def rebuild_report(path: Path) -> Results:
    read_results(path)  # Before the lock, which would leave a trace in a folder that is not ours.
    with locked_folder(path) as folder:
        results = read_results(path)
        kept = {
            name: (path / name).read_bytes() for name in (TRIALS, SUMMARY, CLAIMS) if (path / name).exists()
        }
        _write(folder, results, kept)
    return results


def _write(folder: Folder, results: Results, data_files: dict[str, bytes]) -> None:
    files = data_files | report_files(results)
    manifest = results.manifest | {"files": sorted([*files, MANIFEST])}
    folder.write(files | {MANIFEST: (json.dumps(manifest, indent=1, ensure_ascii=False) + "\n").encode()})
