"""`umaxent-bench fit`: the solvers on people's own CSV tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from . import options, terms
from .options import Estimator, table

if TYPE_CHECKING:
    from umaxent_bench.agents.files.track_tables import Trajectories
    from umaxent_bench.agents.fitting.irl import IRLFit
    from umaxent_bench.estimation.model.unknown import Learnable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Fit a model to your own CSV tables.")


@app.command()
def maxent(
    features: Annotated[Path, table("element, and one for each feature.")],
    counts: Annotated[Path, table("observation, count. Without count, each row counts once.")],
    prior_std: options.PriorStd,
    channel: Annotated[
        Path | None, table("element, observation, probability; or element, and one for each symbol.")
    ] = None,
    effects: Annotated[list[str] | None, terms.effects_option("element")] = None,
    smooth: terms.Smooth = None,
    learn: options.Learn = None,
    fixed: options.Fixed = None,
    estimator: options.EstimatorOption = Estimator.likelihood,
    tol: options.Tol = 1e-8,
    max_iter: options.MaxIter = 10_000,
    errors: options.Errors = True,
    error_kind: options.ErrorKindOption = options.ErrorKind.auto,
    restarts: options.Restarts = 0,
    seed: options.Seed = 0,
    out: options.Out = None,
    plot: options.Plot = None,
    tables_out: options.TablesOut = None,
    terms_out: terms.TermsOut = None,
    save: options.Save = None,
) -> None:
    """Fit a distribution over elements to counts of noisy observations."""
    import pandas as pd

    from umaxent_bench.core.model_tables import long_form
    from umaxent_bench.estimation.model.unknown import guessed
    from umaxent_bench.maxent.fit import fit_maxent
    from umaxent_bench.maxent.tables import read_program

    from .presenting import Wanted, as_text, each_iteration, present, progress

    strengths = options.strengths_of(learn, ["channel"] if channel else [], tables_out)
    written = tables_out and tables_out / "channel.csv"
    options.check_outputs([features, counts, channel], [out, save, written, terms_out], plot, tables_out)
    with progress() as report:
        matrix, tally, emissions, elements, symbols = read_program(features, counts, channel)
        fit = fit_maxent(
            matrix,
            tally,
            guessed("channel", emissions, strengths),
            terms=terms.terms_of(
                matrix.columns.tolist(), {"element": ["element"]}, effects, smooth, terms_out
            ),
            fixed=options.fixed_weights(fixed, matrix.columns.tolist()),
            prior_std=options.prior_std_of(prior_std),
            estimator=estimator.value,
            tol=tol,
            max_iter=max_iter,
            callback=each_iteration(report),
            restarts=restarts,
            seed=seed,
        )
    tables = {written: long_form(fit.channel, element=elements, observation=symbols)} if written else {}
    of_terms = partial(terms.terms_table, fit.terms, pd.DataFrame({"element": elements.labels}), None, ())
    distribution = pd.DataFrame(
        {"probability": fit.distribution}, index=pd.Index(elements.labels, name="element")
    )
    likeliest_first = distribution.sort_values("probability", ascending=False, kind="stable")
    names = {"elements": elements.labels, "symbols": [[None, symbols.labels]]}
    present(
        fit,
        Wanted(
            error_kind.value if errors else None,
            True,
            restarts,
            seed,
            out,
            plot,
            save,
            terms_out,
            options.prior_std_of(prior_std) == "auto",
        ),
        tables,
        of_terms,
        names,
        f"\n{as_text(likeliest_first)}",
    )


@app.command()
def irl(
    transitions: Annotated[Path, table("state, action, next_state, probability.")],
    trajectories: Annotated[Path, table("trajectory, step (from 0), observation, and optionally action.")],
    horizon: Annotated[str, typer.Option(metavar="STEPS|none", help="The agent's deadline.")],
    prior_std: options.PriorStd,
    channel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]CSV",
            help="Columns: state, observation, probability; or state, and one for each symbol. For several "
            "sensors, repeat it with each one's NAME, which is its column of the trajectories.",
        ),
    ] = None,
    features: Annotated[
        Path | None, table("state, optionally action, and one for each feature. [default: one a state]")
    ] = None,
    start: Annotated[Path | None, table("state, probability. [default: uniform]")] = None,
    discount: Annotated[float, typer.Option(help="Must be below 1 with no horizon and no --terminal.")] = 1.0,
    terminal: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STATE|CSV",
            help="A state at which an episode ends; may be repeated. Or a table with the column state.",
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of the trajectories that says which task each is in. Any of the transitions, "
            "start, features and terminal that differ between tasks have it too.",
        ),
    ] = None,
    memory: Annotated[
        bool, typer.Option("--memory", help="The agent remembers its last action, which --effects can name.")
    ] = False,
    effects: Annotated[list[str] | None, terms.effects_option("state|action|last_action[,...]")] = None,
    smooth: terms.Smooth = None,
    learn: options.Learn = None,
    fixed: options.Fixed = None,
    estimator: options.EstimatorOption = Estimator.likelihood,
    tol: options.Tol = 1e-6,
    max_iter: options.MaxIter = 10_000,
    errors: options.Errors = True,
    error_kind: options.ErrorKindOption = options.ErrorKind.auto,
    restarts: options.Restarts = 0,
    seed: options.Seed = 0,
    out: options.Out = None,
    plot: options.Plot = None,
    tables_out: options.TablesOut = None,
    terms_out: terms.TermsOut = None,
    save: options.Save = None,
) -> None:
    """Fit an agent's reward to noisy trajectories. It can learn the transitions, start and channels."""
    import pandas as pd

    from umaxent_bench.agents.files.mdp_tables import Paths, read_mdps
    from umaxent_bench.agents.files.track_tables import read_trajectories
    from umaxent_bench.agents.fitting.irl import fit_irl
    from umaxent_bench.agents.model.memory import with_memory
    from umaxent_bench.core.model_tables import long_form, read_channel_table
    from umaxent_bench.estimation.model.unknown import guessed

    from .presenting import Wanted, each_iteration, present, progress

    files = options.sensor_files(channel or [])
    strengths = options.strengths_of(
        learn, [*(key or "channel" for key in files), "transitions", "start"], tables_out
    )
    if memory and tables_out:
        raise ValueError("--tables-out does not take --memory; use --save")
    end_states, ends_file = options.end_states_of(terminal or [])
    written = {name: tables_out / f"{name}.csv" for name in strengths} if tables_out else {}
    options.check_outputs(
        [transitions, trajectories, *files.values(), features, start, ends_file],
        [out, save, terms_out, *written.values()],
        plot,
        tables_out,
    )
    with progress() as report:
        steps = options.number_or_none("--horizon", horizon, int)
        paths = Paths(transitions, start, features, ends_file)
        mdps, states, actions, tasks = read_mdps(paths, end_states, task, steps, discount, strengths)
        read = {key: read_channel_table(path, "state", states) for key, path in files.items()} or {
            None: (None, states)
        }
        sensors = {key: guessed(key or "channel", matrix, strengths) for key, (matrix, _) in read.items()}
        symbols = {key: names for key, (_, names) in read.items()}
        data = read_trajectories(
            trajectories, symbols, actions, steps, (task, tasks) if task and tasks else None
        )
        feature_names = list(map(str, mdps[0].feature_table.names))
        axes = {"state": states.labels, "last_action": ["", *actions.labels], "action": actions.labels}
        sensor = sensors.get(None, sensors)
        if memory:
            mdps, sensor = [with_memory(mdp)[0] for mdp in mdps], with_memory(mdps[0], sensor)[1]
        else:
            del axes["last_action"]
        columns = {name: [name] for name in axes}
        with data.naming_impossible_steps():
            fit = fit_irl(
                mdps if tasks else mdps[0],
                data.readings,
                sensor,
                actions=data.actions,
                task=data.tasks,
                terms=terms.terms_of(feature_names, columns, effects, smooth, terms_out),
                fixed=options.fixed_weights(fixed, feature_names),
                prior_std=options.prior_std_of(prior_std),
                estimator=estimator.value,
                tol=tol,
                max_iter=max_iter,
                callback=each_iteration(report),
                restarts=restarts,
                seed=seed,
            )

    def learned(name: str) -> Learnable:
        if name in ("transitions", "start"):
            ends = {"state": states} | (
                {"action": actions, "next_state": states} if name == "transitions" else {}
            )
            if tasks is None:
                return long_form(getattr(fit.mdp, name), **ends)
            tables = [long_form(getattr(mdp, name), **ends) for mdp in cast(Sequence[object], fit.mdp)]
            return pd.concat(tables, keys=tasks.labels, names=[task, None]).reset_index(0)
        key = None if None in files else name
        return long_form(
            channels[key] if isinstance(channels := fit.channel, dict) else channels,
            state=states,
            observation=symbols[key],
        )

    names = {
        "states": states.labels,
        "actions": actions.labels,
        "symbols": [[key, one.labels] for key, one in symbols.items()],
    } | ({"task_column": task, "tasks": tasks.labels} if tasks else {})
    wanted = Wanted(
        error_kind.value if errors else None,
        estimator == Estimator.likelihood,
        restarts,
        seed,
        out,
        plot,
        save,
        terms_out,
        options.prior_std_of(prior_std) == "auto",
    )
    epilogue = "" if files or tasks or memory or data.actions is None else _choices_alone(fit, data)
    tables = {path: learned(name) for name, path in written.items()}
    entries = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame()
    of_terms = partial(terms.terms_table, fit.terms, entries, task, tasks.labels if tasks else ())
    present(fit, wanted, tables, of_terms, names, epilogue)


def _choices_alone(fit: IRLFit, data: Trajectories) -> str:
    import numpy as np

    from umaxent_bench.agents.fitting.irl import plan_of
    from umaxent_bench.agents.model.tracks import GAP

    tracks, log_policy = data.observations[None], plan_of(fit).log_policy
    assert data.actions is not None
    seen, taken = np.concatenate(tracks), np.concatenate(data.actions)
    steps = np.concatenate([np.arange(len(track)) for track in tracks]) * (len(log_policy) > 1)
    choices = log_policy[steps, seen, taken][(seen != GAP) & (taken != GAP)]
    return f"\nLog-likelihood of the {len(choices):,} recorded choices alone: {choices.sum():.4f}"
