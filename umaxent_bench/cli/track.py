"""`umaxent-bench track`: find performance regressions in the git repository that it is run in."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import FAILED

if TYPE_CHECKING:
    from umaxent_bench.tracking.trees import Project

REGRESSION, INTERRUPTED = 1, 130
_MOST_LISTED = 5

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Track the speed of any git repository's pytest-benchmark tests.",
)

Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...", help="The benchmarks, as for pytest. They come from the working tree."
    ),
]
Only = Annotated[str, typer.Option(metavar="TEXT", help="Only the benchmarks whose names contain this.")]
Threshold = Annotated[float, typer.Option(help="The least change in time that counts: 0.1 is 10%.")]
History = Annotated[
    Path | None,
    typer.Option("--history", metavar="DIR", help="[default: results/history, in the repository]"),
]


@app.command()
def check(
    paths: Paths = None,
    base: Annotated[str, typer.Option(metavar="REF", help="The commit to compare with.")] = "HEAD",
    threshold: Threshold = 0.1,
    only: Only = "",
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write gate.md and gate.json here.")
    ] = None,
) -> None:
    """Compare the working tree with a commit. Exit with 1 on a regression, or 3 if a benchmark fails."""
    from umaxent_bench.tracking import gate
    from umaxent_bench.tracking.reports import escaped

    _write_report(report, None, None)
    try:
        _check_threshold(threshold)
        with _opened(paths, "are timed as part of the new side") as project:
            found = gate.check(project, project.repository.commit(base, "--base"), threshold, only)
    except ValueError as error:
        _write_report(report, f"# The gate could not run\n\n{escaped(str(error))}\n", None)
        raise
    print(found.as_text())
    _write_report(report, found.as_markdown(), found.as_json())
    raise typer.Exit(REGRESSION if found.has_a_regression else FAILED if found.objections() else 0)


@app.command()
def record(
    paths: Paths = None,
    ranges: Annotated[
        str,
        typer.Option(
            "--range", metavar="A..B", help="Commits, with both ends; ..B starts at the last one stored."
        ),
    ] = "HEAD",
    steps: Annotated[int | None, typer.Option(min=1, help="Take only so many, evenly spread.")] = None,
    only: Only = "",
    folder: History = None,
) -> None:
    """Time commits, and add them to the history. After an interrupt, the same command carries on."""
    from umaxent_bench.tracking.libraries import BuildError
    from umaxent_bench.tracking.processes import benchmarks_in
    from umaxent_bench.tracking.recording import Recorder, commits_in

    with _opened(paths, "are not timed") as project:
        folder = _history_folder(folder)
        commits = commits_in(project.repository, ranges, steps, folder)
        names, recorder = list(benchmarks_in(project.working_tree(), only)), Recorder(project, folder)
        recorded = 0
        for commit in commits:
            try:
                recorded += recorder.record(commit, names)
            except BuildError as error:
                print(f"Skipped {commit.short}: {error}")
        recorder.confirm(names)
    print(
        f"Recorded {recorded} of {len(commits)} commits in {folder}. To see them: umaxent-bench track history"
    )
    raise typer.Exit(0 if recorded else FAILED)


@app.command()
def history(
    only: Only = "",
    folder: History = None,
    out: Annotated[Path, typer.Option(metavar="HTML", help="The page.")] = Path("runs/history.html"),
) -> None:
    """List the steps in the history, and draw every benchmark on one page."""
    from umaxent_bench.core.writing import write_file
    from umaxent_bench.tracking.page import page_of

    page, steps = page_of(_history_folder(folder), only)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, page.encode())
    print(*steps, f"{len(steps)} steps. Page: {out}", sep="\n")


@app.command()
def bisect(
    good: Annotated[str, typer.Option(metavar="REF", help="A commit from before the change.")],
    paths: Paths = None,
    bad: Annotated[str, typer.Option(metavar="REF", help="A commit from after it.")] = "HEAD",
    threshold: Threshold = 0.1,
    only: Only = "",
) -> None:
    """Find the commit that changed a benchmark. The last line names it."""
    from umaxent_bench.tracking import bisection
    from umaxent_bench.tracking.processes import benchmarks_in

    _check_threshold(threshold)
    with _opened(paths, "are not timed") as project:
        ends = project.repository.commit(good, "--good"), project.repository.commit(bad, "--bad")
        is_found = bisection.bisect(
            project, *ends, list(benchmarks_in(project.working_tree(), only)), threshold
        )
    raise typer.Exit(0 if is_found else FAILED)


@contextmanager
def _opened(paths: list[str] | None, fate_of_changes: str) -> Iterator["Project"]:
    from umaxent_bench.tracking.trees import opened_project

    try:
        with opened_project(Path.cwd(), paths or ()) as project:
            if changed := project.changed_code():
                listed = ", ".join(map(str, changed[:_MOST_LISTED])) + ", ..." * (len(changed) > _MOST_LISTED)
                print(
                    f"Note: the working tree has uncommitted changes, which {fate_of_changes}: {listed}",
                    file=sys.stderr,
                )
            yield project
    except KeyboardInterrupt:
        print(
            "Interrupted. Your files and branches are as they were, and what was recorded is kept.",
            file=sys.stderr,
        )
        raise typer.Exit(INTERRUPTED) from None


def _check_threshold(threshold: float) -> None:
    if not (math.isfinite(threshold) and 0 < threshold <= 1):
        raise ValueError(
            f"--threshold is {threshold:g}, but must be above 0 and at most 1: for 5%, give 0.05"
        )


def _history_folder(given: Path | None) -> Path:
    from umaxent_bench.tracking.repository import Repository

    return given or Repository(Path.cwd()).root / "results" / "history"


def _write_report(folder: Path | None, markdown: str | None, json: str | None) -> None:
    """None removes the file, so that an old verdict cannot pass for this one's."""
    from umaxent_bench.core.writing import write_file

    if folder is None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {"gate.md": markdown, "gate.json": json}.items():
        if text is None:
            (folder / name).unlink(missing_ok=True)
        else:
            write_file(folder / name, text.encode())
