"""`umaxent-bench fit`: the solvers on people's own CSV tables."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd

    from ..solvers.fit import Fit

_PRINTED_ROWS = 100
_QUIET_SECONDS = 5

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Fit a model to your own CSV tables.")


class Estimator(StrEnum):
    likelihood = "likelihood"
    em = "em"


def _table(columns: str) -> Any:
    return typer.Option(metavar="CSV", help=f"Columns: {columns}")


PriorStd = Annotated[
    str, typer.Option(metavar="NUMBER|none", help="Standard deviation of the prior on each weight.")
]
EstimatorOption = Annotated[Estimator, typer.Option(help="em is the paper's algorithm.")]
Tol = Annotated[float, typer.Option(help="The largest residual that counts as converged.")]
MaxIter = Annotated[int, typer.Option(help="The most evaluations of the residual.")]
Errors = Annotated[bool, typer.Option(help="Standard errors cost about four evaluations a weight.")]
Restarts = Annotated[int, typer.Option(min=0, help="Fit again from this many random points.")]
Seed = Annotated[int, typer.Option(min=0, help="For the restarts.")]
Out = Annotated[Path | None, typer.Option(metavar="CSV", help="Write the weights here.")]
Plot = Annotated[Path | None, typer.Option(metavar="PNG|PDF|SVG", help="Draw the weights here.")]


@app.command()
def maxent(
    features: Annotated[Path, _table("element, and one for each feature.")],
    counts: Annotated[Path, _table("observation, count. Without count, each row counts once.")],
    prior_std: PriorStd,
    channel: Annotated[
        Path | None, _table("element, observation, probability; or element, and one for each symbol.")
    ] = None,
    estimator: EstimatorOption = Estimator.likelihood,
    tol: Tol = 1e-8,
    max_iter: MaxIter = 10_000,
    errors: Errors = True,
    restarts: Restarts = 0,
    seed: Seed = 0,
    out: Out = None,
    plot: Plot = None,
) -> None:
    """Fit a distribution over elements to counts of noisy observations."""
    import pandas as pd

    from ..models.named import read_program
    from ..solvers.maxent import fit_maxent

    _check_outputs([features, counts, channel], out, plot)
    matrix, tally, emissions, elements = read_program(features, counts, channel)
    with _progress() as callback:
        fit = fit_maxent(
            matrix,
            tally,
            emissions,
            prior_std=_prior(prior_std),
            estimator=estimator.value,
            tol=tol,
            max_iter=max_iter,
            callback=callback,
        )
    distribution = pd.DataFrame(
        {"probability": fit.distribution}, index=pd.Index(elements.labels, name="element")
    )
    likeliest_first = distribution.sort_values("probability", ascending=False, kind="stable")
    _present(fit, errors, restarts, seed, out, plot, f"\n{_text(likeliest_first)}")


@app.command()
def irl(
    transitions: Annotated[Path, _table("state, action, next_state, probability.")],
    trajectories: Annotated[Path, _table("trajectory, step (from 0), observation, and optionally action.")],
    horizon: Annotated[str, typer.Option(metavar="STEPS|none", help="The agent's deadline.")],
    prior_std: PriorStd,
    channel: Annotated[
        Path | None, _table("state, observation, probability; or state, and one for each symbol.")
    ] = None,
    features: Annotated[
        Path | None, _table("state, optionally action, and one for each feature. [default: one a state]")
    ] = None,
    start: Annotated[Path | None, _table("state, probability. [default: uniform]")] = None,
    discount: Annotated[float, typer.Option(help="Must be below 1 with no horizon.")] = 1.0,
    estimator: EstimatorOption = Estimator.likelihood,
    tol: Tol = 1e-6,
    max_iter: MaxIter = 10_000,
    errors: Errors = True,
    restarts: Restarts = 0,
    seed: Seed = 0,
    out: Out = None,
    plot: Plot = None,
) -> None:
    """Fit an agent's reward to noisy trajectories."""
    import numpy as np

    from ..models.named import read_channel, read_mdp, read_trajectories
    from ..models.tracks import GAP
    from ..solvers.irl import fit_irl

    _check_outputs([transitions, trajectories, channel, features, start], out, plot)
    mdp, states, actions = read_mdp(
        transitions, start, features, _number_or_none("--horizon", horizon, int), discount
    )
    emissions, symbols = (None, states) if channel is None else read_channel(channel, "state", states)
    data = read_trajectories(trajectories, symbols, actions, mdp.horizon)
    if data.steps.min() > 0:
        print(
            f"Note: steps count from 0, so every step before {data.steps.min()} is taken as a gap",
            file=sys.stderr,
        )
    with _progress() as callback, data.naming_impossible_steps():
        fit = fit_irl(
            mdp,
            data.observations,
            emissions,
            actions=data.actions,
            prior_std=_prior(prior_std),
            estimator=estimator.value,
            tol=tol,
            max_iter=max_iter,
            callback=callback,
        )
    epilogue = ""
    if data.actions is not None and channel is None:
        seen, taken = np.concatenate(data.observations), np.concatenate(data.actions)
        steps = np.concatenate([np.arange(len(track)) for track in data.observations]) * (
            mdp.horizon is not None
        )
        choices = fit._plan.log_policy[steps, seen, taken][(seen != GAP) & (taken != GAP)]
        epilogue = f"\nLog-likelihood of the {len(choices):,} recorded choices alone: {choices.sum():.4f}"
    _present(fit, errors, restarts, seed, out, plot, epilogue)


def _number_or_none(flag: str, text: str, kind: Callable[[str], Any]) -> Any:
    try:
        return None if text.strip().casefold() == "none" else kind(text)
    except ValueError:
        raise ValueError(
            f"{flag} must be a {'whole ' if kind is int else ''}number or 'none', not {text!r}"
        ) from None


def _prior(text: str) -> Any:
    return _number_or_none("--prior-std", text, float)


def _check_outputs(inputs: list[Path | None], out: Path | None, plot: Path | None) -> None:
    """Refuse before the fit, which may be long."""
    if plot is not None and plot.suffix.casefold() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot must end in .png, .pdf or .svg, not {plot.name!r}")
    taken = [path.resolve() for path in inputs if path is not None]
    for path in filter(None, (out, plot)):
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; choose another name")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} must name a file in a folder that exists")
        taken.append(path.resolve())


@contextmanager
def _progress() -> Iterator[Callable[[int, float], None]]:
    """A spinner on a terminal; in a log, a line every few seconds."""
    from time import monotonic

    from rich.console import Console

    console, reported = Console(stderr=True), monotonic()

    def report(iterations: int, residual: float) -> None:
        nonlocal reported
        text = f"Iteration {iterations}, residual {residual:.2g}"
        status.update(text)
        if not console.is_terminal and monotonic() - reported > _QUIET_SECONDS:
            print(text, file=sys.stderr)
            reported = monotonic()

    with console.status("Fitting") as status, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield report
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)


def _text(table: "pd.DataFrame") -> str:
    return str(
        table.reset_index().to_string(index=False, float_format="{:.6g}".format, max_rows=_PRINTED_ROWS)
    )


def _present(
    fit: "Fit", errors: bool, restarts: int, seed: int, out: Path | None, plot: Path | None, epilogue: str
) -> None:
    from rich.console import Console

    from ..models import limits
    from ..reporting.exports import to_csv

    diagnosed, notes = errors and len(fit.weights) <= limits.DIAGNOSED_WEIGHTS, []
    with Console(stderr=True).status("Checking the fit"):
        table = fit.to_frame(errors=diagnosed and fit._estimation.maximises_likelihood)
        if diagnosed:
            notes.append(fit.identifiability())
        if errors and "standard_error" not in table:
            notes.append(
                "Standard errors need --estimator likelihood, and at most "
                f"{limits.DIAGNOSED_WEIGHTS:,} weights."
            )
        if restarts:
            found = fit.restarts(restarts, seed=seed)
            solutions = found.groupby("solution").agg(
                starts=("objective", "size"), objective=("objective", "max")
            )
            notes.append(
                f"\nSolutions from this fit and {restarts} restarts, of which "
                f"{(~found['converged']).sum()} did not converge:"
            )
            notes.append(_text(solutions))
    outcome = "Converged" if fit.converged else "Did not converge"
    print(f"{outcome} in {fit.iterations} iterations. Log-likelihood {fit.log_likelihood:.4f}\n")
    print(_text(table), "", *notes, *filter(None, [epilogue]), sep="\n")
    if out is not None:
        out.write_bytes(to_csv(table.reset_index()))
    if plot is not None:
        from ..reporting.weights import plot_weights

        plot_weights(table, plot)
    raise typer.Exit(0 if fit.converged else 3)
