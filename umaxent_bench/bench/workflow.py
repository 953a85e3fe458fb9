"""Run a suite, then report on it."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import cpu_count

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.progress import run_progress

from .reporting.beside import (
    check_fits_beside,
    joined,
    leaders_to_run_again,
    refuse_other_settings,
    same_trials_as,
    stored_results,
)
from .reporting.page import REPORT, report_files
from .reporting.results import CLAIMS, SUMMARY, TRIALS, Results, read_results, results_of
from .runner.folder import MANIFEST, Folder, locked_folder
from .runner.run import Callables, prepare
from .runner.store import opened_store
from .runner.suite import locate

PathLike = str | os.PathLike[str]
Named = Mapping[str, Callable[..., object]] | None


class Outcome(NamedTuple):
    results: Results
    folder: Path
    computed: int  # The other rows came from the store.


def run_suite(
    suite: PathLike,
    *,
    out: PathLike | None = None,
    methods: Named = None,
    worlds: Named = None,
    metrics: Named = None,
    experts: Named = None,
    beside: PathLike | None = None,
    division: str | None = None,
    trials: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data: PathLike | None = None,
    time_limit: float | None = None,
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
    worlds, metrics, experts
        For the arena: names and callables `world(rng)`, `metric(world, estimate)` and `expert(world, rng)`,
        added likewise.
    beside
        For the arena: a result folder. Its scenario is used, its methods are not run again, and its rows
        join the new ones. With another `seed`, its leaders are run again instead, on those fresh trials.
    division
        For the arena: the one division to run.
    trials, seed
        Override the suite's.
    jobs
        Worker processes; by default one a core. With 1, methods run in this process.
    scheduler
        The address of a Dask scheduler, whose workers are used instead.
    data
        The file or folder, for a suite that runs on real data.
    time_limit
        Seconds for one fit, after which it leaves a row that says so. Overrides the suite's.

    Returns
    -------
    DataFrame
        A row for each setting, trial, size and method, with its metrics, `converged`, `iterations`, `seconds`
        and `error`.

    Examples
    --------
    >>> rows = ub.run_suite("kld", trials=1, jobs=1, out="first-run")
    >>> {"method", "n", "kld", "converged"} <= set(rows.columns)
    True
    """
    results = execute(
        suite,
        out,
        trials,
        seed,
        jobs,
        scheduler,
        data,
        time_limit,
        beside,
        division,
        experts=experts,
        methods=methods,
        worlds=worlds,
        metrics=metrics,
    ).results
    if failed := results.count("failed"):
        warnings.warn(f"{failed} fits failed; see the `error` column", stacklevel=2)
    return results.trials


def execute(
    suite: PathLike,
    out: PathLike | None,
    trials: int | None,
    seed: int | None,
    jobs: int | None,
    scheduler: str | None,
    data: PathLike | None,
    time_limit: float | None,
    beside: PathLike | None = None,
    division: str | None = None,
    **given: Named,
) -> Outcome:
    for kind, named in given.items():
        if named is not None and not isinstance(named, Mapping):
            raise ValueError(f"{kind} must map names to callables")
    callables = Callables(*(given.get(kind) or {} for kind in Callables._fields))
    time_limit = None if time_limit is None else arrays.positive_number("time_limit", time_limit)
    jobs = cpu_count() if jobs is None else arrays.whole_number("jobs", jobs)
    limits.check("jobs", jobs, max(limits.JOBS, cpu_count()))
    trials = None if trials is None else arrays.whole_number("trials", trials)
    seed = None if seed is None else arrays.whole_number("seed", seed, least=0)
    path = locate(suite if isinstance(suite, str) else Path(suite))
    out = Path("runs", path.stem) if out is None else Path(out)
    overrides = {"trials": trials, "seed": seed, "time_limit": time_limit}
    stored = None if beside is None else stored_results(Path(beside), out)
    if stored:
        refuse_other_settings(path, stored, seed)
    rivals = leaders_to_run_again(stored, seed) if stored else []
    with chdir(Path.cwd()):  # Loading a plug-in may change it.
        run = prepare(
            path.absolute(),
            callables,
            None if data is None else Path(data).absolute(),
            set(stored.methods) - {entry.name for entry in rivals} if stored else (),
            rivals,
            division=division,
            **(same_trials_as(stored, overrides) if stored else overrides),
        )
    stored = None if rivals else stored  # Its trials are not these.
    if stored:
        check_fits_beside(run, stored)

    with locked_folder(out) as folder:
        folder.refuse_to_overwrite([MANIFEST, TRIALS, SUMMARY, CLAIMS, REPORT])
        with opened_store(folder.private) as store, run_progress(f"Fitting {path.stem}") as progress:
            outcomes = run.rows(store, jobs, scheduler, progress)
        results = results_of(run, outcomes)
        results = joined(stored, results) if stored else results
        _write(folder, results, results.data_files())
    return Outcome(results, folder.path, outcomes.computed)


def rebuild_report(path: Path, shown: Sequence[str] = ()) -> Results:
    """An arena's tables and figures have only the `shown` methods, if any are named."""
    read_results(path)  # Before the lock, which would leave a trace in a folder that is not ours.
    with locked_folder(path) as folder:
        results = read_results(path).showing(shown)
        kept = {
            name: (path / name).read_bytes() for name in (TRIALS, SUMMARY, CLAIMS) if (path / name).exists()
        }
        _write(folder, results, kept)
    return results


def _write(folder: Folder, results: Results, data_files: dict[str, bytes]) -> None:
    files = data_files | report_files(results)
    manifest = results.manifest | {"files": sorted([*files, MANIFEST])}
    folder.write(files | {MANIFEST: (json.dumps(manifest, indent=1, ensure_ascii=False) + "\n").encode()})
