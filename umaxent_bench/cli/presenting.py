"""Showing a fit's progress, then writing and printing what it found."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import pandas as pd
import typer
from rich.console import Console

from umaxent_bench.bench.reporting.exports import to_csv
from umaxent_bench.core import limits
from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.core.writing import write_file
from umaxent_bench.estimation.fit import Fit, with_labels

from .options import FAILED

_PRINTED_ROWS = 100
_QUIET_SECONDS = 5


class Wanted(NamedTuple):
    errors: bool
    has_errors: bool  # Whether the estimator gives any.
    restarts: int
    seed: int
    out: Path | None
    plot: Path | None
    save: Path | None
    chose_prior: bool


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; in a log, a line every few seconds."""
    console = Console(stderr=True)
    reported = monotonic()

    def report(text: str) -> None:
        nonlocal reported
        status.update(text)
        if not console.is_terminal and monotonic() - reported > _QUIET_SECONDS:
            print(text, file=sys.stderr)
            reported = monotonic()

    with console.status("Reading the tables") as status, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield report
    for warning in caught:
        text = str(warning.message).replace("See fit.left_out", "--left-out writes what each trip lost")
        print(f"Warning: {text}", file=sys.stderr)


def each_iteration(report: Callable[[str], None]) -> Callable[[int, float], None]:
    return lambda iterations, residual: report(f"Iteration {iterations}, residual {residual:.2g}")


def as_text(table: pd.DataFrame) -> str:
    return str(
        table.reset_index().to_string(index=False, float_format="{:.6g}".format, max_rows=_PRINTED_ROWS)
    )


def present(
    fit: Fit[Any], wanted: Wanted, tables: Mapping[Path, pd.DataFrame | bytes], names: Any, epilogue: str
) -> None:
    """Files are written first, so that nothing which follows can lose the fit."""
    for path, learned in tables.items():
        path.parent.mkdir(exist_ok=True)
        write_file(path, learned if isinstance(learned, bytes) else to_csv(learned))
    if wanted.save is not None:
        with_labels(fit, names).save(wanted.save)
    with progress() as report:
        report("Checking the fit")
        table, notes = _checked(fit, wanted)
    if wanted.out is not None:
        write_file(wanted.out, to_csv(table.reset_index()))
    if wanted.plot is not None:
        from umaxent_bench.bench.reporting.weights import plot_weights

        plot_weights(table, wanted.plot)
    outcome = "Converged" if fit.converged else "Did not converge"
    print(f"{outcome} in {fit.iterations} iterations. Log-likelihood {fit.log_likelihood:.4f}\n")
    print(as_text(table), "", *notes, *filter(None, [epilogue]), sep="\n")
    raise typer.Exit(0 if fit.converged else FAILED)


def _checked(fit: Fit[Any], wanted: Wanted) -> tuple[pd.DataFrame, list[str]]:
    has_errors = wanted.errors and wanted.has_errors and fit.weights.size <= limits.DIAGNOSED_WEIGHTS
    shares = fit.weights.shape[:-1]
    try:
        table = fit.to_frame(errors=has_errors)
        notes = [fit.identifiability()] if wanted.errors and len(table) <= limits.DIAGNOSED_WEIGHTS else []
    except OutOfRangeError as error:  # The fit itself stands.
        table, notes = fit.to_frame(errors=False), [f"Note: {error}."]
    table = pd.concat([table.head(fit.weights.size), table.tail(sum(shares))])
    notes += [f"Term {name!r}: {term!r}." for name, term in fit.terms.items()]
    if wanted.chose_prior and fit.prior_std:
        notes.append(f"The prior's standard deviation was chosen as {fit.prior_std:.4g}.")
    if wanted.errors and not has_errors:
        notes.append(
            f"Standard errors need --estimator likelihood, and at most {limits.DIAGNOSED_WEIGHTS:,} weights."
        )
    if wanted.restarts:
        found = fit.restarts(wanted.restarts, seed=wanted.seed)
        solutions = found.groupby("solution").agg(
            starts=("objective", "size"), objective=("objective", "max")
        )
        unconverged = (~found["converged"]).sum()
        notes.append(
            f"\nSolutions from this fit and {wanted.restarts} restarts, "
            f"of which {unconverged} did not converge:"
        )
        notes.append(as_text(solutions))
    return table, notes
