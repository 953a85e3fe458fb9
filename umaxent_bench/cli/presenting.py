"""Showing a fit's progress, then writing and printing what it found."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import pandas as pd
import typer
from rich.console import Console

from umaxent_bench.bench.reporting.exports import to_csv
from umaxent_bench.core import limits
from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.writing import write_file
from umaxent_bench.estimation.fit import AnyFit, errors_of_term, with_labels
from umaxent_bench.estimation.terms.fitted import FittedTerms

from .options import FAILED

_PRINTED_ROWS = 100
_QUIET_SECONDS = 5
_ERRORS = {
    "hessian": "from the Hessian, which takes the model to be right",
    "opg": "from the outer products of the scores",
    "sandwich": "by the sandwich, which does not assume that the model is right",
    "draws": "from draws, since the posterior is far wider than its peak shows",
}


class Wanted(NamedTuple):
    errors: str | None  # Their kind.
    has_errors: bool  # Whether the estimator gives any.
    restarts: int
    seed: int
    out: Path | None
    plot: Path | None
    save: Path | None
    terms_out: Path | None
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
    fit: AnyFit,
    wanted: Wanted,
    tables: Mapping[Path, pd.DataFrame | bytes],
    of_terms: Callable[[FittedTerms], pd.DataFrame | bytes],
    names: Document | None,
    epilogue: str,
) -> None:
    """Files are written first, so that nothing which follows can lose the fit.

    `of_terms` makes the table of the terms, given their errors. It is written again once those are known.
    """
    for path, learned in tables.items():
        _write(path, learned)
    if wanted.save is not None:
        with_labels(fit, names).save(wanted.save)
    if wanted.terms_out is not None:
        with warnings.catch_warnings(action="ignore"):
            _write(wanted.terms_out, of_terms({}))
    with progress() as report:
        report("Checking the fit")
        table, notes = _checked(fit, wanted)
        if wanted.out is not None:
            _write(wanted.out, table.reset_index())
        term_errors = {}
        if wanted.errors and "standard_error" in table and (wanted.terms_out or wanted.plot):
            try:
                term_errors = {name: errors_of_term(fit, name, wanted.errors) for name in fit.terms}
            except OutOfRangeError as error:
                notes.append(f"Note: for the terms, {error}.")
        if wanted.terms_out is not None:
            _write(wanted.terms_out, of_terms(term_errors))
    if wanted.plot is not None:
        from umaxent_bench.bench.reporting.weights import plot_weights

        plot_weights(table, fit.terms, term_errors, wanted.plot)
    outcome = "Converged" if fit.converged else "Did not converge"
    print(f"{outcome} in {fit.iterations} iterations. Log-likelihood {fit.log_likelihood:.4f}\n")
    print(as_text(table), "", *notes, *filter(None, [epilogue]), sep="\n")
    raise typer.Exit(0 if fit.converged else FAILED)


def _write(path: Path, content: pd.DataFrame | bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    write_file(path, content if isinstance(content, bytes) else to_csv(content))


def _checked(fit: AnyFit, wanted: Wanted) -> tuple[pd.DataFrame, list[str]]:
    has_errors = wanted.errors and wanted.has_errors and fit.weights.size <= limits.DIAGNOSED_WEIGHTS
    shares = fit.weights.shape[:-1]
    try:
        table = fit.to_frame(errors=wanted.errors if wanted.errors and has_errors else False)
        notes = [f"The standard errors are {_ERRORS[table.attrs['errors']]}."] if has_errors else []
        notes += [fit.identifiability()] if wanted.errors and len(table) <= limits.DIAGNOSED_WEIGHTS else []
    except OutOfRangeError as error:  # The fit itself stands.
        table, notes = fit.to_frame(errors=False), [f"Note: {error}."]
    table = pd.concat([table.head(fit.weights.size), table.tail(sum(shares))]).rename_axis(columns=None)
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
