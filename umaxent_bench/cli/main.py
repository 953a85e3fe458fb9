"""The `umaxent-bench` command."""

import io
import sys
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from umaxent_bench.bench.datasets import MissingDataError
from umaxent_bench.bench.runner.catalogue import built_in_suites, suites_folder

from .. import __version__
from . import fit, infer, routes, track
from .options import FAILED

BAD_INPUT, NO_DATA = 2, 4

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
fit.app.command()(routes.routes)
app.add_typer(fit.app, name="fit")
app.command()(infer.infer)
app.add_typer(track.app, name="track")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Maximum entropy and inverse reinforcement learning through a noisy sensor."""


@app.command("list")
def list_suites() -> None:
    """List the built-in suites."""
    for name, path in built_in_suites().items():
        print(f"{name:<12} {tomllib.loads(path.read_text(encoding='utf-8'))['title']}")
    print(f"To change one, copy its file from {suites_folder()}", file=sys.stderr)


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help="A built-in name, or the path of a TOML file.")],
    out: Annotated[Path | None, typer.Option(help="The result folder. [default: runs/SUITE]")] = None,
    trials: Annotated[int | None, typer.Option(help="Override the suite's number of trials.")] = None,
    seed: Annotated[int | None, typer.Option(help="Override the suite's seed.")] = None,
    jobs: Annotated[int | None, typer.Option(help="Worker processes. [default: one a core]")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    data: Annotated[Path | None, typer.Option(help="The file or folder, for a suite of real data.")] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="For one fit.")] = None,
    beside: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run only new methods, on this arena result's trials.")
    ] = None,
    division: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run only this one of an arena.")
    ] = None,
) -> None:
    """Run a suite, or carry on with one, and write its tables, figures and report."""
    from umaxent_bench.bench.reporting import tables
    from umaxent_bench.bench.reporting.page import REPORT
    from umaxent_bench.bench.workflow import execute

    results, folder, computed = execute(
        suite, out, trials, seed, jobs, scheduler, data, time_limit, beside, division
    )
    print(*filter(None, [results.experiment.remark(), tables.headline(results)]), sep="\n", end="\n\n")
    for (number, claim), cases in tables.verdicts(results).groupby(["number", "claim"]):
        print(f"Claim {number}. {claim}")
        for case in cases.itertuples():
            print(f"    {case.case}{case.case and ': '}{case.verdict}{case.why and '. '}{case.why}")
    fits, unconverged, failed = map(results.count, ("trials", "unconverged", "failed"))
    print(f"{fits:,} fits ({computed:,} computed now): {unconverged:,} did not converge, {failed:,} failed")
    print(f"Report: {folder / REPORT}")
    for method, error, count in tables.failures(results).head(10).itertuples(index=False):
        print(f"{method} failed {count:,} times: {error}", file=sys.stderr)
    raise typer.Exit(FAILED if failed else 0)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    show: Annotated[
        list[str] | None,
        typer.Option(metavar="METHOD", help="For an arena: show only these. May be repeated."),
    ] = None,
) -> None:
    """Rebuild a run's figures, tables and report, without solving again."""
    from umaxent_bench.bench.reporting.page import REPORT
    from umaxent_bench.bench.workflow import rebuild_report

    rebuild_report(folder, show or ())
    print(f"Report: {folder / REPORT}")


@app.command()
def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE_DIR")],
    new: Annotated[Path, typer.Argument(metavar="NEW_DIR")],
    tolerance: Annotated[float, typer.Option(help="The relative loss of accuracy to ignore.")] = 0.02,
) -> None:
    """Pair the trials of two runs, and fail if the new one is less accurate."""
    from umaxent_bench.bench.reporting import compare as comparing
    from umaxent_bench.bench.reporting.exports import number
    from umaxent_bench.bench.reporting.results import read_results

    comparison = comparing.compare(read_results(base), read_results(new), tolerance)
    print(comparison.table.to_string(index=False, float_format=number, na_rep=""))
    for note in comparison.notes:
        print(f"Note: {note}")
    for row in comparison.regressions.itertuples():
        print(f"Accuracy regression: {row.method}, {row.metric}")
    raise typer.Exit(FAILED if len(comparison.regressions) else 0)


@app.command()
def verify(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    stored: Annotated[Path, typer.Option(help="Holds a result folder with each run's name.")] = Path(
        "results"
    ),
) -> None:
    """Say whether runs agree with the stored results, and fail if they do not."""
    from umaxent_bench.bench.reporting.agreement import disagreements
    from umaxent_bench.bench.reporting.results import read_results

    differing = []
    for folder in folders:
        name = folder.resolve().name
        reasons = list(disagreements(read_results(stored / name), read_results(folder)))
        for reason in reasons:
            print(f"{name}: {reason}")
        differing += [name] * bool(reasons)
    if differing:
        print(f"This run does not agree with the stored results of {' and '.join(differing)}.")
        raise typer.Exit(FAILED)
    print("This run agrees with the stored results: the same verdicts, and the same numbers.")


@app.command()
def robustness(
    out: Annotated[Path, typer.Option(help="The result folder.")] = Path("runs/robustness"),
    scenarios: Annotated[int, typer.Option(help="How many to draw for each experiment.")] = 100,
    trials: Annotated[int | None, typer.Option(help="In each scenario. [default: 200 and 100]")] = None,
    seed: int = 0,
    jobs: Annotated[int | None, typer.Option(help="Worker processes. [default: one a core]")] = None,
) -> None:
    """Judge the paper's claims on scenarios that vary every reconstructed value."""
    from umaxent_bench.bench.robustness.study import PICTURE, run_study
    from umaxent_bench.bench.robustness.summary import in_words

    shares, counts = run_study(out, scenarios, trials, seed, jobs)
    print(*in_words(shares), sep="\n")
    print("{fits:,} fits: {unconverged:,} did not converge, {failed:,} failed".format(**counts))
    print(f"Picture: {out / PICTURE}")
    raise typer.Exit(FAILED if counts["failed"] else 0)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # A console that lacks a letter must not fail the command.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(prog_name="umaxent-bench")
    except (ValueError, OSError) as error:
        named_file = isinstance(error, OSError) and error.filename
        message = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and named_file else error
        )
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(NO_DATA if isinstance(error, MissingDataError) else BAD_INPUT)
