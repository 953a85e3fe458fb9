"""`umaxent-bench fit routes`: route preferences from people's own CSV tables."""

from pathlib import Path
from typing import Annotated, Any

import typer

from . import options, terms
from .options import table


def _output(what: str, metavar: str = "CSV") -> Any:
    return typer.Option(metavar=metavar, help=what)


def routes(
    links: Annotated[Path, table("link, source, target, and any attributes. A row for each direction.")],
    feature: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            help="A column of the links; COLUMN=VALUE, which is 1 where that holds; or link (1 for each), "
            "u_turn, left_turn, right_turn or length. Repeat it for each feature.",
        ),
    ],
    prior_std: options.PriorStd,
    nodes: Annotated[Path | None, table("node, and x and y in metres, or lon and lat.")] = None,
    trips: Annotated[
        Path | None, table("trip, step, link. An empty link is a stretch that was not seen.")
    ] = None,
    fixes: Annotated[
        Path | None, table("trip, step, and the nodes' two coordinates. In place of --trips.")
    ] = None,
    gps_std: Annotated[float | None, typer.Option(metavar="METRES", help="The error of a fix.")] = None,
    learn_std: Annotated[bool, typer.Option("--learn-std", help="Take --gps-std as a guess.")] = False,
    spacing: Annotated[
        float | None, typer.Option(metavar="METRES", help="Between fixes. [default: learned]")
    ] = None,
    effects: Annotated[list[str] | None, terms.effects_option("link|turn|COLUMN")] = None,
    kind_effects: Annotated[
        list[str] | None, terms.effects_option("link|turn|COLUMN", "Give each kind of driver")
    ] = None,
    smooth: terms.Smooth = None,
    kinds: Annotated[int | None, typer.Option(help="How many kinds of driver there are.")] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of the trips that says which task, such as peak or off-peak, each is in. The "
            "links have it too, and a row for each task.",
        ),
    ] = None,
    fixed: options.Fixed = None,
    tol: options.Tol = 1e-6,
    max_iter: options.MaxIter = 1000,
    errors: options.Errors = True,
    restarts: options.Restarts = 0,
    seed: options.Seed = 0,
    out: options.Out = None,
    plot: options.Plot = None,
    routes_out: Annotated[Path | None, _output("Write each trip's most probable route here.")] = None,
    flows_out: Annotated[
        Path | None, _output("Write the model's flows between those routes' ends here.")
    ] = None,
    map_out: Annotated[
        Path | None, typer.Option("--map", metavar="PNG|PDF|SVG", help="Draw those flows here.")
    ] = None,
    terms_out: terms.TermsOut = None,
    save: options.Save = None,
) -> None:
    """Fit drivers' preferences to exact routes, or to raw GPS."""
    import numpy as np

    from umaxent_bench.estimation.unknown import Parametric
    from umaxent_bench.routes.files.tables import read_streets, read_trips
    from umaxent_bench.routes.fitting.fit import fit_routes
    from umaxent_bench.routes.gps.sensor import GPS

    from .presenting import Wanted, each_iteration, present, progress

    if (trips is None) == (fixes is None):
        raise ValueError("give either --trips or --fixes")
    if (gps_std is None) != (fixes is None) or (trips and (spacing or learn_std)):
        raise ValueError("--fixes needs --gps-std; and that, --learn-std and --spacing need --fixes")
    if map_out and not nodes:
        raise ValueError("--map needs --nodes")
    options.check_picture("--map", map_out)
    options.check_outputs(
        [links, nodes, trips, fixes], [out, routes_out, flows_out, map_out, terms_out, save], plot
    )
    gps = None if gps_std is None else GPS(gps_std, spacing)
    prior = options.prior_std_of(prior_std)
    if gps and learn_std:
        gps = GPS(Parametric(np.exp, np.log(gps.std), prior_std=1.0), spacing)
    with progress() as report:
        names = list(dict.fromkeys(feature))
        labels = [
            word.strip() for text in (*(effects or ()), *(kind_effects or ())) for word in text.split(",")
        ]
        streets = read_streets(links, nodes, names, labels, task)
        columns = {name: [name] for name in streets.labels} | {"link": ["to"], "turn": ["from", "to"]}
        data = read_trips(trips or fixes or links, streets, fixes is not None)
        with data.naming_impossible_steps():
            fit = fit_routes(
                streets.network,
                streets.features if task else streets.features[0],
                data.trips,
                gps,
                prior_std=prior,
                terms=terms.terms_of(names, columns, effects, smooth, terms_out, kind_effects),
                kinds=kinds,
                task=data.tasks,
                fixed=options.fixed_weights(fixed, names),
                tol=tol,
                max_iter=max_iter,
                callback=each_iteration(report),
                restarts=restarts,
                seed=seed,
            )
        tables = {}
        if routes_out or flows_out or map_out:
            matched, flows = _matched_and_flows(fit, data, report)
            tables = {
                path: found
                for path, found in [(routes_out, matched), (flows_out, flows.reset_index())]
                if path
            }
            if map_out:
                from umaxent_bench.bench.reporting.weights import plot_flows

                plot_flows(fit.network, flows, map_out)
    if terms_out:
        tasks = streets.tasks.labels if streets.tasks else ()
        tables[terms_out] = terms.terms_table(fit, fit.network.turns[["from", "to"]], task, tasks)
    wanted = Wanted(errors, True, restarts, seed, out, plot, save, prior == "auto")
    present(fit, wanted, tables, None, _about_the_fixes(fit, data))


def _matched_and_flows(fit: Any, data: Any, report: Any) -> tuple[Any, Any]:
    import pandas as pd

    seen = fit.infer(data.trips, fit.gps, task=data.tasks)
    routes = {}
    for number, name in enumerate(data.names.labels):
        report(f"Finding the route of trip {number + 1:,} of {len(seen):,}")
        if seen.log_likelihood[number] > -float("inf"):
            routes[name] = seen.path(number)
    rows = [(name, step, link) for name, route in routes.items() for step, link in enumerate(route)]
    origins, destinations = ([route[end] for route in routes.values()] for end in (0, -1))
    task = None if data.tasks is None else data.tasks[seen.log_likelihood > -float("inf")]
    flows = fit.flows(origins, destinations, task=task)
    return pd.DataFrame(rows, columns=["trip", "step", "link"]), flows.rename("flow").round(6)


def _about_the_fixes(fit: Any, data: Any) -> str:
    from umaxent_bench.core.tables import Names

    if fit.gps is None:
        return ""
    lost = [
        name for name, is_lost in zip(data.names.labels, fit.left_out["unconnected"], strict=True) if is_lost
    ]
    which = f": {Names('trips', lost)}" if lost else ""
    return (
        f"\nFixes are {fit.gps.spacing:.0f} m apart, with an error of {fit.gps.std:.1f} m.\n"
        f"{repr(fit).splitlines()[-1].capitalize()}{which}."
    )
